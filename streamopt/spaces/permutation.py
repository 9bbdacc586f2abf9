"""The space of orderings."""

from typing import TYPE_CHECKING, Any

import numpy as np

from streamopt.spaces.space import Space
from streamopt.support import checks
from streamopt.support.arrays import Array, digest
from streamopt.support.inputs import as_array

if TYPE_CHECKING:
    from numpy.random import Generator


class Permutation(Space):
    """Orderings of 0 ... n - 1. The objective gets an integer array.

    Args:
        n: The number of items.
    """

    def __init__(self, n: int) -> None:
        self.size = checks.whole("n", n, least=1)

    def __repr__(self) -> str:
        return f"Permutation({self.size})"

    @property
    def digest(self) -> str:
        return digest("permutation", self.size)

    def sample(self, rng: "Generator", count: int) -> Array:
        return rng.permuted(np.tile(np.arange(self.size), (count, 1)), axis=1)

    def decode(self, genes: Array) -> Array:
        return genes.astype(np.int64)

    def encode(self, candidate: Any, name: str = "x0") -> Array:
        order = np.atleast_1d(as_array(name, candidate))
        if not np.array_equal(np.sort(order), np.arange(self.size)):
            raise ValueError(f"{name} must hold each of 0 ... {self.size - 1} once")
        return order.astype(np.int64)

    def holds(self, genes: Array) -> bool:
        return genes.shape[1:] == (self.size,) and (np.sort(genes) == np.arange(self.size)).all()
