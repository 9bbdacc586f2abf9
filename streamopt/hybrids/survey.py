"""A portfolio's first batch: a few points that tell if the objective is noisy, or separable."""

import math

import numpy as np

from streamopt.core.randomness import drawing
from streamopt.hybrids.turns import Task
from streamopt.spaces.box import Box
from streamopt.support.arrays import Array, Floats

_ROUNDING = 1e-11
"""Values that differ by less than this share of their size are taken as equal."""


def survey(task: Task, seed: int | None) -> Array:
    """The origin, any other starts, and the origin again.

    In a box there follow a random point, and two that mix its halves with the origin's.
    """
    space, origin = task.problem.space, task.origin(seed)
    opening = [origin, *task.starts[1:], origin]
    if not isinstance(space, Box):
        return np.array(opening)
    other, half = task.anywhere(seed), np.zeros(space.size, bool)
    with drawing(seed, -1, lane=3) as rng:
        half[rng.permutation(np.flatnonzero(origin != other))[::2]] = True
    mixed = np.where(half, origin, other), np.where(half, other, origin)
    return np.array([*opening, other, *mixed])


def findings(task: Task, values: Floats) -> dict[str, bool]:
    """What the values of a `survey` show: whether they repeat, and whether the halves add up."""
    values = np.delete(values, range(1, len(task.starts)))
    first, again, *others = values.tolist()
    noisy = abs(first - again) > _ROUNDING * abs(first)
    if not others or noisy:
        return {"noisy": noisy}
    other, mixed, complement = others
    interaction = abs(first + other - mixed - complement)
    return {"separable": interaction <= _ROUNDING * float(abs(values).max()) < math.inf}
