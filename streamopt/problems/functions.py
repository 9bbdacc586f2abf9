"""The usual test functions, each over its customary box. The least value of each is 0."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from streamopt.core.randomness import drawing
from streamopt.objectives.calling import vectorized
from streamopt.objectives.problem import Problem
from streamopt.support import checks
from streamopt.support.arrays import Floats

_SCHWEFEL_PEAK = 420.9687463599821
"""Where x sin(sqrt(x)) is greatest within the box."""


def sphere(n: int) -> Problem:
    """The sum of squares.

    Args:
        n: The number of coordinates.

    Returns:
        The problem, with each coordinate in [-5, 5].
    """
    return _problem("sphere", _sphere, n, 5.0)


def ellipsoid(n: int, condition: float = 1e6, rotated: bool = False) -> Problem:
    """Squares with weights from 1 to `condition`, along the coordinates or a fixed rotation.

    Args:
        n: The number of coordinates.
        condition: The ratio of the largest weight to the smallest.
        rotated: Whether the axes differ from the coordinates.

    Returns:
        The problem, with each coordinate in [-5, 5].
    """
    n, condition = checks.whole("n", n, least=1), checks.positive("condition", condition)
    weights, axes = condition ** np.linspace(0, 1, n), None
    if rotated:
        checks.fits_in_memory("this rotation", 32 * n * n, "give rotated=False")
        with drawing(0, 0) as rng:
            axes = np.linalg.qr(rng.standard_normal((n, n)))[0]
    name = f"{'rotated ' * rotated}ellipsoid {condition}"
    return _problem(name, partial(_ellipsoid, weights, axes), n, 5.0)


def rosenbrock(n: int) -> Problem:
    """A narrow, bent valley that leads to (1, ..., 1).

    Args:
        n: The number of coordinates.

    Returns:
        The problem, with each coordinate in [-5, 5].
    """
    return _problem("rosenbrock", _rosenbrock, checks.whole("n", n, least=2), 5.0)


def rastrigin(n: int) -> Problem:
    """A bowl with a local minimum near every whole point.

    Args:
        n: The number of coordinates.

    Returns:
        The problem, with each coordinate in [-5.12, 5.12].
    """
    return _problem("rastrigin", _rastrigin, n, 5.12)


def ackley(n: int) -> Problem:
    """A narrow funnel in a rippled plain.

    Args:
        n: The number of coordinates.

    Returns:
        The problem, with each coordinate in [-32.768, 32.768].
    """
    return _problem("ackley", _ackley, n, 32.768)


def griewank(n: int) -> Problem:
    """A wide bowl with fine ripples that couple the coordinates.

    Args:
        n: The number of coordinates.

    Returns:
        The problem, with each coordinate in [-600, 600].
    """
    return _problem("griewank", _griewank, n, 600.0)


def schwefel(n: int) -> Problem:
    """Deceptive: the minimum, near (420.97, ...), is far from the next best.

    Args:
        n: The number of coordinates.

    Returns:
        The problem, with each coordinate in [-500, 500].
    """
    return _problem("schwefel", _schwefel, n, 500.0)


def _problem(name: str, function: Callable[[Floats], Floats], n: int, bound: float) -> Problem:
    box = [(-bound, bound)] * checks.whole("n", n, least=1)
    return Problem(vectorized(function), box, data=name)


def _sphere(x: Floats) -> Floats:
    squares: Floats = np.vecdot(x, x)
    return squares


def _ellipsoid(weights: Floats, axes: Floats | None, x: Floats) -> Floats:
    along = x if axes is None else x @ axes
    return (along * along) @ weights


def _rosenbrock(x: Floats) -> Floats:
    return 100 * _sphere(x[:, 1:] - x[:, :-1] ** 2) + _sphere(1 - x[:, :-1])


def _rastrigin(x: Floats) -> Floats:
    return _sphere(x) + 20 * _sphere(np.sin(np.pi * x))


def _ackley(x: Floats) -> Floats:
    # Written so that nothing cancels near the minimum.
    n = x.shape[1]
    funnel: Floats = np.expm1(-0.2 * np.sqrt(_sphere(x) / n))
    ripples: Floats = np.expm1(-2 * _sphere(np.sin(np.pi * x)) / n)
    return -20 * funnel - math.e * ripples


def _griewank(x: Floats) -> Floats:
    ripples: Floats = np.cos(x / np.sqrt(np.arange(1, x.shape[1] + 1))).prod(axis=1)
    return _sphere(x) / 4000 + (1 - ripples)


def _schwefel(x: Floats) -> Floats:
    peak = _SCHWEFEL_PEAK * math.sin(math.sqrt(_SCHWEFEL_PEAK))
    total: Floats = np.sum(peak - x * np.sin(np.sqrt(np.abs(x))), axis=1)
    return total
