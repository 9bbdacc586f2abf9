"""A portfolio's first batch: a few points that tell if the objective is noisy, or separable."""

import math

import numpy as np

from streamopt.core.randomness import child_seed, drawing
from streamopt.hybrids.turns import PortfolioSnapshot, Task
from streamopt.spaces.box import Box
from streamopt.support.arrays import Array, Floats

_ROUNDING = 1e-11
"""Values that differ by less than this share of their size are taken as equal."""


def survey(task: Task, s: PortfolioSnapshot) -> Array:
    """The origin, any other starts, and the origin again. A later survey has the best as origin.

    In a box there follow a random point, and two that mix its halves with the origin's.
    """
    space, seed = task.problem.space, s.run.seed
    if s.best_cost < math.inf:
        origin, starts, seed = space.encode(s.best), task.starts[:0], child_seed(seed or 0, "again")
    else:
        origin, starts = task.origin(seed), task.starts[1:]
    opening = [origin, *starts, origin]
    if not isinstance(space, Box):
        return np.array(opening)
    other, half = task.anywhere(seed), np.zeros(space.size, bool)
    with drawing(seed, -1, lane=3) as rng:
        half[rng.permutation(np.flatnonzero(origin != other))[::2]] = True
    mixed = np.where(half, origin, other), np.where(half, other, origin)
    return np.array([*opening, other, *mixed])


def findings(task: Task, values: Floats) -> dict[str, bool]:
    """What the values of a `survey` show: whether they repeat, and whether the halves add up."""
    rest = 4 if isinstance(task.problem.space, Box) else 1
    first, again, *others = np.delete(values, slice(1, -rest)).tolist()
    if not (math.isfinite(first) and math.isfinite(again)):
        return {"surveyed": False}
    noisy = bool(abs(first - again) > _ROUNDING * abs(first))
    if not others or noisy:
        return {"surveyed": True, "noisy": noisy}
    other, mixed, complement = others
    interaction = abs(first + other - mixed - complement)
    size = float(np.abs([first, *others]).max())
    return {"surveyed": True, "separable": interaction <= _ROUNDING * size < math.inf}
