"""Equal circles, as large as possible, in a square or in a circle.

Packing circles is spreading points. A candidate is a pattern of points in [-1, 1]^2, which gets
the largest circles that fit once it is shrunk clear of the wall. So every candidate is feasible.
"""

import math
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from streamopt.objectives.calling import vectorized
from streamopt.objectives.problem import Problem
from streamopt.support import checks
from streamopt.support.arrays import Floats
from streamopt.support.compilation import jitable, kernel

Container = Literal["square", "circle"]


def circle_packing(n: int, container: Container = "square") -> Problem:
    """Maximise the radius of `n` equal circles in a square of side 1, or a circle of radius 1.

    Args:
        n: The number of circles, at least 2.
        container: "square" or "circle".

    Returns:
        The problem, whose value is the radius. `packed_circles` turns a solution into centres.
    """
    n = checks.whole("n", n, least=2)
    radii = vectorized(partial(_radii, is_round=_is_round(container)))
    return Problem(radii, [(-1, 1)] * (2 * n), maximize=True, data=container)


def packed_circles(solution: ArrayLike, container: Container = "square") -> tuple[Floats, float]:
    """The centres and the radius that a solution of `circle_packing` stands for.

    Args:
        solution: A candidate of that problem, such as a run's `best`.
        container: The same as the problem's. It is centred on the origin.

    Returns:
        The centres, a row for each circle, and the radius.

    >>> centres, radius = packed_circles([-1, 0, 1, 0], "circle")
    >>> centres.tolist(), radius
    ([[-0.5, 0.0], [0.5, 0.0]], 0.5)
    """
    is_round, pattern = _is_round(container), np.array(solution, dtype=float).reshape(1, -1)
    radius = float(_radii(pattern, is_round)[0])
    points = np.array([_inside(x, y, is_round) for x, y in pattern.reshape(-1, 2)])
    return points * ((1.0 if is_round else 0.5) - radius), radius


def _is_round(container: Container) -> bool:
    return checks.one_of("container", container, ("square", "circle")) == "circle"


def _radii(patterns: Floats, is_round: bool) -> Floats:
    gaps = _least_gaps(np.ascontiguousarray(patterns, dtype=float), is_round)
    return gaps / (2 + gaps) * (1.0 if is_round else 0.5)


@jitable
def _inside(x: float, y: float, is_round: bool) -> tuple[float, float]:
    """The nearest point of the unit disc, or of the square around it."""
    if is_round:
        length = max(1.0, math.sqrt(x * x + y * y))
        return x / length, y / length
    return min(max(x, -1.0), 1.0), min(max(y, -1.0), 1.0)


@kernel
def _least_gaps(patterns: Floats, is_round: bool) -> Floats:
    count = patterns.shape[1] // 2
    gaps, xs, ys = np.empty(len(patterns)), np.empty(count), np.empty(count)
    for k in range(len(patterns)):
        least = math.inf
        for i in range(count):
            xs[i], ys[i] = x, y = _inside(patterns[k, 2 * i], patterns[k, 2 * i + 1], is_round)
            for j in range(i):
                least = min(least, (x - xs[j]) ** 2 + (y - ys[j]) ** 2)
        gaps[k] = math.sqrt(least)
    return gaps
