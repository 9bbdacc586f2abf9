"""Derivatives by forward differences: where to probe, and what the probes give.

Nocedal and Wright (2006), "Numerical optimization", chapter 8. `steps` has a row for each probe.
"""

import math

import numpy as np

from streamopt.support.arrays import Floats

EPSILON = 2.0**-52

_LEAST_WIDTH = 1e3 * EPSILON
"""As a share of the coordinate, so that rounding leaves a step three digits."""

_ERROR_BALANCE = 4
"""A step of a few roots of the cost's error balances rounding against a curvature of 1."""

_LEAST_REACH, _MOST_REACH = 1e-5, 10
"""A conjugate step stays within these multiples of the axis steps, lest the model be wrong."""


def difference_widths(
    x: Floats, low: Floats, high: Floats, units: Floats, precision: float
) -> Floats:
    """The root of the relative error, in units. At a quarter of the range, one side has room."""
    widths = np.sqrt(precision + EPSILON * abs(x) / units) * units
    fitting: Floats = np.minimum(np.maximum(widths, _LEAST_WIDTH * abs(x)), high / 4 - low / 4)
    return fitting


def axis_steps(x: Floats, high: Floats, widths: Floats) -> Floats:
    """A step along each axis: forward, or back where a bound is in the way."""
    return np.diag(np.where(x + widths <= high, widths, -widths))


def conjugate_steps(factor: Floats, error: float, widths: Floats) -> Floats:
    """A step along each column of `factor`, so that ill-conditioning costs no accuracy."""
    steps = factor.T * (_ERROR_BALANCE * math.sqrt(error))
    reach = (abs(steps) / widths).max(axis=1, keepdims=True)
    steps *= np.minimum(np.maximum(reach, _LEAST_REACH), _MOST_REACH) / reach
    return steps


def jacobian_from(steps: Floats, differences: Floats, units: Floats) -> Floats:
    """A row of derivatives for each output. A probe that failed counts as level."""
    differences = np.where(np.isfinite(differences), differences, 0.0)
    jacobian: Floats = np.linalg.solve(steps / units, differences).T / units
    return jacobian
