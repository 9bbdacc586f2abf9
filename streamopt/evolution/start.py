"""Where a search starts and how widely, from its `x0` and `sigma`."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from streamopt.core.randomness import drawing
from streamopt.core.snapshot import Snapshot
from streamopt.spaces.box import FAR, Box
from streamopt.support import checks
from streamopt.support.arrays import Floats
from streamopt.support.inputs import index_of

StartLike: TypeAlias = ArrayLike | Mapping[str, Any] | Sequence[Mapping[str, Any]] | Snapshot | None
SigmaLike: TypeAlias = ArrayLike | Mapping[str, float] | None

_AGREEMENT = 1e-12
"""Members this close in a gene, relative to its size, have converged, and so show no scale."""

_REOPENING = 0.01
"""Such a gene gets this share of its size or its usual deviation: near, yet free to move."""

_LEAST_INTEGER = 0.3
"""The first deviation at which an integer still changes in a tenth of the samples."""


class Start:
    """The checked `x0` and `sigma` of a method.

    Attributes:
        given: A row of genes for each distinct candidate of `x0`; none for a random start.
        deviations: The first deviation of each gene.
    """

    def __init__(self, box: Box, x0: StartLike, sigma: SigmaLike) -> None:
        self.box, self.given = box, _given(box, x0)
        spread = sigma is None and (len(self.given) > 1 or isinstance(x0, Snapshot))
        if x0 is None or (sigma is None and not spread):
            box.require_bounds("give finite bounds, or x0 and sigma")
        widths = box.walls[1] - box.walls[0]
        usual = widths / 4 if sigma is None else np.minimum(_read(box, sigma), widths)
        self.deviations = np.minimum(_spread(box, self.given, usual), widths) if spread else usual
        self._afresh = usual if box.bounded else self.deviations

    def genes(self, seed: int | None, count: int) -> Floats:
        """`count` rows: those given and then uniform ones, or with no bounds the first given."""
        if not self.box.bounded:
            return np.tile(self.given[0], (count, 1))
        with drawing(seed, -1, lane=1) as rng:
            genes = self.box.sample(rng, count).clip(-FAR, FAR)
        genes[: len(self.given)] = self.given[:count]
        return genes

    def again(self, narrowing: float) -> dict[str, Any]:
        """The `x0` and `sigma` of a later run, which starts anywhere if there are bounds."""
        return {
            "x0": None if self.box.bounded else self.box.solution(self.given[0]),
            # A fixed gene has no deviation, but `sigma` must be positive.
            "sigma": np.where(self._afresh > 0, narrowing * self._afresh, 1.0),
        }


def _given(box: Box, x0: StartLike) -> Floats:
    if x0 is None:
        return np.empty((0, box.size))
    genes = box.genes_of(x0)
    if isinstance(x0, Snapshot) and x0.best is not None and np.ndim(x0.best_value) == 0:
        # A population need not hold the best that its run has seen.
        genes = np.vstack([box.encode(x0.best), genes])
    if not len(genes):
        raise ValueError("x0 holds no candidate")
    distinct = {row.tobytes(): row for row in genes}
    return np.array(list(distinct.values()), dtype=float)


def _spread(box: Box, genes: Floats, usual: Floats) -> Floats:
    """The deviation of each gene among some members, or a small one where they agree."""
    sizes = np.abs(genes).max(axis=0)
    sizes[sizes == 0] = 1.0
    shares = (genes / sizes).std(axis=0)  # Relative, so that no square overflows.
    reopened = _REOPENING * np.minimum(usual, np.maximum(sizes, 1.0))
    spread: Floats = np.where(shares > _AGREEMENT, shares * sizes, reopened)
    return spread.clip(min=_LEAST_INTEGER * box.discrete)


def _read(box: Box, sigma: Any) -> Floats:
    if box.names and index_of(sigma) is not None:
        sigma = dict(sigma.items())
    if isinstance(sigma, Mapping):
        if box.names is None or set(sigma) != set(box.names):
            raise ValueError(f"sigma has the keys {list(sigma)}, but the space has {box.names}")
        sigma = [sigma[name] for name in box.names]
    if np.ndim(sigma) == 0:
        return np.full(box.size, checks.positive("sigma", np.asarray(sigma).item()))
    if np.shape(sigma) != (box.size,):
        raise ValueError(f"sigma has shape {np.shape(sigma)}, but the space has {box.size}")
    return np.array([checks.positive(f"sigma of {box.label(i)}", s) for i, s in enumerate(sigma)])
