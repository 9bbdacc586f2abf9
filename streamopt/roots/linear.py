"""The linear model of some residuals, r + J p, and the steps that it suggests.

These are kernels because on a few unknowns each call to NumPy costs more than all its arithmetic.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from streamopt.roots.state import EPS
from streamopt.spaces.box import DISCRETE, HIGH, LOW
from streamopt.support.arrays import Floats, Ints
from streamopt.support.compilation import jitable, kernel

F = TypeVar("F", bound=Callable[..., Any])
Vector: TypeAlias = Annotated[Floats, "float64", 1, "in"]
Matrix: TypeAlias = Annotated[Floats, "float64", 2, "in"]
Indices: TypeAlias = Annotated[Ints, "intp", 1, "in"]
Output: TypeAlias = Annotated[Floats, "float64", 2, "out"]

_FAINTEST = 1e-60  # Of scaled slopes and radii, whose fourth powers must not underflow.


def typed_kernel(function: F) -> F:
    """A kernel that compiles once, from its annotations, for arrays of any layout or flags."""

    def numba_type(types: Any, annotation: Any) -> Any:
        if annotation is float:
            return types.float64
        item, axes, use = annotation.__metadata__
        return types.Array(getattr(types, item), axes, "A", readonly=use == "in")

    given = [each for name, each in function.__annotations__.items() if name != "return"]
    return kernel(signature=lambda types: tuple(numba_type(types, a) for a in given))(function)


class Model(NamedTuple):
    """The model at a point, along the unknowns that no bound holds back."""

    step: Floats  # Gauss-Newton's, undamped.
    damped: Floats  # The step within the radius.
    gain: float  # The share of the weighted sum of squares that `step` would remove.
    slope: float  # The length of the gradient, between 0 and about 1 in scaled units.
    regularity: float  # The least singular value as a share of the greatest; 0 if singular.


def norm(vector: Floats) -> float:
    """The Euclidean length, with no overflow or underflow of the squares."""
    square = float(vector.dot(vector))
    return math.sqrt(square) if 1e-280 < square < 1e280 else math.hypot(*vector.tolist())


@typed_kernel
def column_norms(matrix: Matrix, weights: Vector) -> Floats:
    """The lengths of the columns, once each row is weighed."""
    lengths = np.empty(matrix.shape[1])
    for j in range(len(lengths)):
        lengths[j] = weighted_norm(weights, matrix[:, j])
    return lengths


@jitable(allocates=False)
def weighted_norm(weights: Floats, vector: Floats) -> float:
    """`norm(weights * vector)`, for kernels."""
    square = length = 0.0
    for i in range(len(vector)):
        square += (weights[i] * vector[i]) * (weights[i] * vector[i])
    if 1e-280 < square < 1e280:
        return math.sqrt(square)
    for i in range(len(vector)):
        length = math.hypot(length, weights[i] * vector[i])
    return length


@typed_kernel
def linear_model(
    jacobian: Matrix,
    r: Vector,
    unwanted: Vector,
    weights: Vector,
    scales: Vector,
    x: Vector,
    limits: Matrix,
    precision: float,
    radius: float,
) -> tuple[Floats, Floats, float, float, float]:
    """The fields of a `Model`. The damping suits r, but its step would take away `unwanted`.

    Raises:
        numpy.linalg.LinAlgError: If W J / D is not finite.
    """
    matrix, units, movable = np.empty((len(x), len(r))).T, np.empty(len(x)), 0
    for j in range(len(x)):
        unit, gradient = 1 / scales[j] if scales[j] > 0 else 0.0, 0.0
        if not limits[LOW, j] < x[j] < limits[HIGH, j]:
            for i in range(len(r)):
                gradient += (weights[i] * r[i]) * (weights[i] * jacobian[i, j] * unit)
        is_held = x[j] <= limits[LOW, j] if gradient > 0 else x[j] >= limits[HIGH, j]
        is_movable = not (is_held or limits[DISCRETE, j])
        units[j], movable = unit * is_movable, movable + is_movable
        for i in range(len(r)):
            matrix[i, j] = weights[i] * jacobian[i, j] * units[j]
    u, sigma, vt = decomposed(matrix, precision)

    size = weighted_norm(weights, r) or 1.0
    along, away = np.empty(len(sigma)), np.empty(len(sigma))
    for k in range(len(sigma)):
        own = other = 0.0
        for i in range(len(r)):
            own += weights[i] * r[i] * u[i, k]
            other += weights[i] * unwanted[i] * u[i, k]
        along[k], away[k] = own / size, other
    damping = _damping(sigma, along, radius / size)

    step, damped = np.empty(len(x)), np.empty(len(x))
    for j in range(len(x)):
        step[j] = damped[j] = 0.0
    gain, slope, least, greatest, rank = 0.0, 0.0, 1.0, 0.0, 0
    for k in range(len(sigma)):
        s = sigma[k]
        if s:
            gain, slope = gain + along[k] * along[k], math.hypot(slope, s * along[k])
            least, greatest, rank = s, greatest or s, rank + 1
            for j in range(len(x)):
                step[j] -= size * along[k] / s * (vt[k, j] * units[j])
                damped[j] -= away[k] * (s / (s * s + damping)) * (vt[k, j] * units[j])
    return step, damped, gain, slope, least / (greatest or 1.0) if rank >= movable else 0.0


@jitable
def decomposed(matrix: Floats, precision: float) -> tuple[Floats, Floats, Floats]:
    """The SVD, with 0 for each slope that is within the errors of the columns that it combines."""
    u, sigma, vt = np.linalg.svd(matrix, False)
    squares, greatest = np.empty(matrix.shape[1]), sigma[0]
    for j in range(len(squares)):
        squares[j] = 0.0
        for k in range(len(sigma)):
            squares[j] += (sigma[k] * vt[k, j]) * (sigma[k] * vt[k, j])
    for k in range(len(sigma)):
        error = 0.0
        for j in range(len(squares)):
            error += vt[k, j] * vt[k, j] * squares[j]
        if sigma[k] <= precision * math.sqrt(error) + EPS * greatest + _FAINTEST:
            sigma[k] = 0.0
    return u, sigma, vt


@jitable(allocates=False)
def _damping(sigma: Floats, along: Floats, radius: float) -> float:
    """The lambda that gives the step about the length `radius`: Newton's method on 1 / length."""
    if not radius > _FAINTEST:
        return math.inf
    damping = 0.0
    for _ in range(30):
        square = slope = 0.0
        for k in range(len(sigma)):
            if sigma[k]:
                shifted = sigma[k] * sigma[k] + damping
                part = sigma[k] * along[k] / shifted
                square, slope = square + part * part, slope + part * part / shifted
        excess = math.sqrt(square) / radius - 1
        if excess <= 0.1:
            break
        damping += excess * square / slope
    return damping


@typed_kernel
def length_and_ratio(
    jacobian: Matrix, r: Vector, weights: Vector, scales: Vector, p: Vector, found: Vector
) -> tuple[float, float]:
    """|D p|, and the fall in the weighted sum of squares as a share of what the model predicts."""
    size, actual, predicted = weighted_norm(weights, r) or 1.0, 0.0, 0.0
    for i in range(len(r)):
        weight, change = weights[i] / size, 0.0
        for j in range(len(p)):
            change += jacobian[i, j] * p[j]
        before, after, change = weight * r[i], weight * found[i], weight * change
        actual += (before - after) * (before + after)
        predicted -= change * (2 * before + change)
    return weighted_norm(scales, p), actual / predicted if predicted > 0 else -1.0
