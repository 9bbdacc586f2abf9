"""Where a search starts and how widely, from its `x0` and `sigma`."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from streamopt.core.randomness import drawing
from streamopt.objectives.problem import Problem
from streamopt.spaces.box import FAR, Box
from streamopt.support import checks
from streamopt.support.arrays import Floats

StartLike: TypeAlias = ArrayLike | Mapping[str, Any] | None
SigmaLike: TypeAlias = ArrayLike | Mapping[str, float] | None


class Start:
    """The checked `x0` and `sigma` of a method.

    Attributes:
        given: The genes of `x0` as a row; no rows for a random start.
        deviations: The first deviation of each gene.
    """

    def __init__(self, box: Box, x0: StartLike, sigma: SigmaLike) -> None:
        self.box = box
        self.given = np.empty((0, box.size)) if x0 is None else box.encode(x0)[None]
        if x0 is None or sigma is None:
            box.require_bounds("give finite bounds, or x0 and sigma")
        widths = box.walls[1] - box.walls[0]
        self.deviations = widths / 4 if sigma is None else np.minimum(_read(box, sigma), widths)

    def genes(self, seed: int | None, count: int) -> Floats:
        """`count` rows: `x0` and then uniform ones, or `x0` throughout if there are no bounds."""
        if not self.box.bounded:
            return np.tile(self.given[0], (count, 1))
        with drawing(seed, -1, lane=1) as rng:
            genes = self.box.sample(rng, count).clip(-FAR, FAR)
        genes[: len(self.given)] = self.given
        return genes

    def again(self, narrowing: float) -> dict[str, Any]:
        """The `x0` and `sigma` of a later run, which starts anywhere if there are bounds."""
        return {
            "x0": None if self.box.bounded else self.box.solution(self.given[0]),
            # A fixed gene has no deviation, but `sigma` must be positive.
            "sigma": np.where(self.deviations > 0, narrowing * self.deviations, 1.0),
        }


def require_box(name: str, problem: Problem) -> Box:
    if not isinstance(problem.space, Box):
        raise TypeError(
            f"{name} cannot search {problem.space}: use genetic_algorithm or simulated_annealing"
        )
    return problem.space


def _read(box: Box, sigma: Any) -> Floats:
    if isinstance(sigma, Mapping):
        if box.names is None or set(sigma) != set(box.names):
            raise ValueError(f"sigma has the keys {list(sigma)}, but the space has {box.names}")
        sigma = [sigma[name] for name in box.names]
    if np.ndim(sigma) == 0:
        return np.full(box.size, checks.positive("sigma", np.asarray(sigma).item()))
    if np.shape(sigma) != (box.size,):
        raise ValueError(f"sigma has shape {np.shape(sigma)}, but the space has {box.size}")
    return np.array([checks.positive(f"sigma of {box.label(i)}", s) for i, s in enumerate(sigma)])
