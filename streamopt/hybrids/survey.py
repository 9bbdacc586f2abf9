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
    """The origin twice; then, in a box, a random point and two that mix the halves of both."""
    space, origin = task.problem.space, task.origin(seed)
    if not isinstance(space, Box):
        return np.array([origin, origin])
    other, half = task.anywhere(seed), np.zeros(space.size, bool)
    with drawing(seed, -1, lane=3) as rng:
        half[rng.permutation(np.flatnonzero(origin != other))[::2]] = True
    mixed = np.where(half, origin, other), np.where(half, other, origin)
    return np.array([origin, origin, other, *mixed])


def findings(values: Floats) -> dict[str, bool]:
    """What the values of a `survey` show: whether they repeat, and whether the halves add up."""
    first, again, *others = values.tolist()
    noisy = abs(first - again) > _ROUNDING * abs(first)
    if not others or noisy:
        return {"noisy": noisy}
    other, mixed, complement = others
    interaction = abs(first + other - mixed - complement)
    return {"separable": interaction <= _ROUNDING * float(abs(values).max()) < math.inf}
