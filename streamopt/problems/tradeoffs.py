"""Test problems with several objectives, all minimised, whose true fronts are known.

Zitzler, Deb and Thiele (2000), "Comparison of multiobjective evolutionary algorithms";
Deb, Thiele, Laumanns and Zitzler (2002), "Scalable multi-objective optimization test problems".
"""

from functools import partial

import numpy as np

from streamopt.objectives.calling import vectorized
from streamopt.objectives.problem import Problem
from streamopt.support import checks
from streamopt.support.arrays import Floats

_ZDT_SIZES = {1: 30, 2: 30, 3: 30, 4: 10, 6: 10}


def zdt(number: int, n: int | None = None) -> Problem:
    """A two-objective problem whose front lies where all but the first coordinate are 0.

    Args:
        number: 1 has a convex front, 2 a concave one, 3 one in five pieces, 4 many false
            ones, and 6 one that is unevenly reached.
        n: The number of coordinates; by default the paper's.

    Returns:
        The problem.
    """
    checks.one_of("number", number, _ZDT_SIZES)
    n = checks.whole("n", _ZDT_SIZES[number] if n is None else n, least=2)
    space = [(0, 1)] + [(-5, 5) if number == 4 else (0, 1)] * (n - 1)
    return Problem(vectorized(partial(_zdt, number)), space, data=f"zdt{number}")


def _zdt(number: int, x: Floats) -> Floats:
    first, rest = x[:, 0], x[:, 1:]
    if number == 4:
        distance = 1 + (10 + rest**2 - 10 * np.cos(4 * np.pi * rest)).sum(axis=1)
    elif number == 6:
        first = 1 - np.exp(-4 * first) * np.sin(6 * np.pi * first) ** 6
        distance = 1 + 9 * rest.mean(axis=1) ** 0.25
    else:
        distance = 1 + 9 * rest.mean(axis=1)
    second = distance * (1 - (first / distance) ** (2 if number in (2, 6) else 0.5))
    if number == 3:
        second -= first * np.sin(10 * np.pi * first)
    return np.column_stack([first, second])


def dtlz2(objectives: int = 3, n: int | None = None) -> Problem:
    """A problem whose front is the positive part of the unit sphere.

    Args:
        objectives: How many there are.
        n: The number of coordinates; by default nine more.

    Returns:
        The problem.
    """
    objectives = checks.whole("objectives", objectives, least=2)
    n = checks.whole("n", objectives + 9 if n is None else n, least=objectives)
    return Problem(
        vectorized(partial(_dtlz2, objectives)), [(0, 1)] * n, data=f"dtlz2/{objectives}"
    )


def _dtlz2(objectives: int, x: Floats) -> Floats:
    angles = x[:, : objectives - 1] * (np.pi / 2)
    radius = 1 + ((x[:, objectives - 1 :] - 0.5) ** 2).sum(axis=1)
    values = np.cumprod(np.column_stack([radius, np.cos(angles)]), axis=1)
    values[:, :-1] *= np.sin(angles)
    return values[:, ::-1]
