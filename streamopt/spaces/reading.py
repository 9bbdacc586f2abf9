"""The forms in which users write a space."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from streamopt.spaces.box import Box
from streamopt.spaces.dimensions import Dimension
from streamopt.spaces.space import Space
from streamopt.support.arrays import Array, ArrayConvertible


class Bounds(Protocol):
    """SciPy's `Bounds`, and its constraint objects."""

    @property
    def lb(self) -> Any: ...

    @property
    def ub(self) -> Any: ...


Coordinate: TypeAlias = Dimension | Sequence[float | None] | Array
"""A dimension, or a (low, high) pair in which None means no bound."""

SpaceLike: TypeAlias = (
    Space | Dimension | Iterable[Coordinate] | Mapping[str, object] | Bounds | ArrayConvertible
)


def as_space(space: SpaceLike) -> Space:
    """A `Space` from any form that users write: pairs, dimensions, a dict or SciPy's `Bounds`."""
    if isinstance(space, Space):
        return space
    if isinstance(space, Mapping):
        return Box(list(space.values()), list(space))
    if isinstance(space, Dimension):
        return Box([space])
    if hasattr(space, "lb") and hasattr(space, "ub"):
        return Box(np.column_stack(np.broadcast_arrays(space.lb, space.ub)).tolist())
    if hasattr(space, "__array__"):
        return Box(np.atleast_1d(np.asarray(space)).tolist())
    if not isinstance(space, Iterable) or isinstance(space, str):
        raise TypeError(
            f"space must be a list of (low, high) pairs, a dict, Bits or Permutation, not {space!r}"
        )
    return Box(list(space))
