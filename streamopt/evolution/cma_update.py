"""The compiled halves of a CMA-ES generation: sampling, and learning from the ranked samples.

A sample is mean + sigma * scales * (factor @ z), for a standard normal z. With an empty factor
the search is diagonal. Paths are kept in units of the current scales.
"""

import math

import numpy as np

from streamopt.core.arrays import Floats, Ints
from streamopt.core.compilation import kernel, rule
from streamopt.core.draws import new_source, normal
from streamopt.core.ranking import best_first
from streamopt.evolution.cholesky import dot, solve
from streamopt.evolution.frame import DEVIATION, HIGH, LOW, WHOLE, moved, rounded
from streamopt.evolution.generation import resolution, standing

SIGMA_PATH, FACTOR_PATH, SCALES_PATH = range(3)
"""The rows of `paths`."""


@kernel(fastmath=True)
def sampled(
    seed: int,
    iteration: int,
    count: int,
    mean: Floats,
    sigma: float,
    scales: Floats,
    factor: Floats,
    limits: Floats,
) -> tuple[Floats, Floats]:
    """Genes within the limits, and the normal draws behind them."""
    size, source = len(mean), new_source(seed, iteration, 0)
    genes, draws = np.empty((count, size)), np.empty((count, size))
    for k in range(count):
        for i in range(size):
            draws[k, i] = normal(source)
    _orthogonalise(draws)
    for i in range(size):
        for k in range(count):
            step = dot(factor, i, draws, k, i + 1) if len(factor) else draws[k, i]
            genes[k, i] = rounded(moved(mean[i], sigma * scales[i] * step, limits, i)[0], limits, i)
    return genes, draws


@rule(fastmath=True)
def _orthogonalise(draws: Floats) -> None:
    """Turn draws at right angles within small groups, and keep their lengths.

    Each is still standard normal, but fewer of them probe the same direction.
    """
    count, size = draws.shape
    squares = np.empty(count)
    for k in range(count):
        squares[k] = dot(draws, k, draws, k, size)
        for other in range(k - k % min(size, 16), k):
            overlap = dot(draws, k, draws, other, size) / squares[other]
            for i in range(size):
                draws[k, i] -= overlap * draws[other, i]
        stretch = math.sqrt(squares[k] / dot(draws, k, draws, k, size))
        for i in range(size):
            draws[k, i] *= stretch


@rule
def rank_weights(count: int) -> tuple[Floats, float, float]:
    """Weights by rank, which sum to 1 and to -1 on either side of zero, and each side's mass."""
    weights = np.empty(count)
    good = bad = good_squares = bad_squares = 0.0
    for k in range(count):
        weights[k] = weight = math.log((count + 1) / (2 * k + 2))
        if weight > 0:
            good, good_squares = good + weight, good_squares + weight * weight
        else:
            bad, bad_squares = bad - weight, bad_squares + weight * weight
    for k in range(count):
        weights[k] /= good if weights[k] > 0 else bad
    return weights, good * good / good_squares, bad * bad / bad_squares


@rule
def learning_rates(
    size: int, freedom: float, count: int, mass: float, bad_mass: float
) -> tuple[float, float, float, float]:
    """The rates for a path, for the good samples and for the bad ones, and the path's decay.

    `freedom` is the number of parameters to learn for each coordinate.
    """
    path = 1 / (2 * (freedom + 1) * (size + 1.0) ** 0.75 + mass / 2)
    good = min(1 - path, path * (mass + 1 / mass - 2 + count / (2 * count + 10)))
    bad = good * min(1 + path / good, 1 + 2 * bad_mass / (mass + 2))
    return path, good, bad, min(1.0, math.sqrt(mass * path) / 2)


@kernel(fastmath=True)
def adapted(
    values: Floats,
    violations: Floats,
    sign: float,
    draws: Floats,
    generation: int,
    mean: Floats,
    sigma: float,
    scales: Floats,
    factor: Floats,
    condition: float,
    paths: Floats,
    pending: Floats,
    limits: Floats,
) -> tuple[Floats, float, Floats, Floats, Floats, float, tuple[float, float, bool]]:
    """The new mean, sigma, scales, paths and pending change; the `_spread`; the `standing`."""
    count, size = draws.shape
    order = best_first(values, violations, sign)
    weights, mass, bad_mass = rank_weights(count)
    full = learning_rates(size, (size + 1) / 2, count, mass, bad_mass)
    diagonal = learning_rates(size, 1.0, count, mass, bad_mass)
    decay = (mass + 2) / (size + mass + 5)

    # The path for sigma follows the mean of the best draws, whose expected length is known.
    shift, new_paths = np.zeros((1, size)), np.empty((3, size))
    for k in range(count // 2):
        for i in range(size):
            shift[0, i] += weights[k] * draws[order[k], i]
    for i in range(size):
        new_paths[SIGMA_PATH, i] = _faded(paths[SIGMA_PATH, i], shift[0, i], decay, mass)
    length = math.sqrt(dot(new_paths, SIGMA_PATH, new_paths, SIGMA_PATH, size))
    filled = _filled(decay, generation)
    expected = math.sqrt(size) * (1 - 1 / (4 * size) + 1 / (21 * size * size))
    damping = 1 + decay + 2 * max(0.0, math.sqrt((mass - 1) / (size + 1)) - 1)
    growth = math.exp(min(1.0, decay / damping * (length / expected - math.sqrt(filled))))

    # While sigma is far too small the other paths wait, lest they stretch the shape instead.
    heeded = mass if length * length < filled * size * (2 + 4 / (size + 1)) else 0.0
    new_mean, new_scales, whitened = np.empty(size), np.empty(size), np.empty((3, size))
    for i in range(size):
        step = dot(factor, i, shift, 0, i + 1) if len(factor) else shift[0, i]
        new_mean[i], direction = moved(mean[i], sigma * scales[i] * step, limits, i)
        new_scales[i] = direction * scales[i]
        whitened[FACTOR_PATH, i] = _faded(paths[FACTOR_PATH, i], step, full[3], heeded)
        whitened[SCALES_PATH, i] = _faded(paths[SCALES_PATH, i], step, diagonal[3], heeded)
        new_paths[FACTOR_PATH, i] = whitened[FACTOR_PATH, i]
        new_paths[SCALES_PATH, i] = whitened[SCALES_PATH, i]
    for row in range(FACTOR_PATH, SCALES_PATH + 1):
        solve(factor, whitened, row)

    # Bad draws count as if of average length, so that a long one cannot remove too much.
    for k in range(count // 2, count):
        weights[k] *= size / max(dot(draws, order[k], draws, order[k], size), 1e-100)
    new_pending = _with_change(pending, whitened, draws, order, weights, full, generation)
    stretch = _diagonal_change(whitened, draws, order, weights, diagonal, generation)
    for i in range(size):
        # The more correlated the search, the less it may be stretched along the axes.
        ratio = math.exp(stretch[i] / (2 * max(1.0, condition - 1)))
        new_scales[i] *= ratio
        new_paths[FACTOR_PATH, i] /= ratio
        new_paths[SCALES_PATH, i] /= ratio

    cost, violation, flat = standing(values, violations, sign, order)
    if flat and not _narrowed(sigma, scales, limits):
        growth = 1.6  # A plateau gives no direction, so look further afield.
    sigma = _confine(sigma * growth, new_scales, limits, min(0.2, mass / size))
    spread = _spread(new_mean, sigma, new_scales, limits)
    return new_mean, sigma, new_scales, new_paths, new_pending, spread, (cost, violation, flat)


@rule(fastmath=True)
def _faded(path: float, step: float, decay: float, mass: float) -> float:
    return (1 - decay) * path + math.sqrt(decay * (2 - decay) * mass) * step


@rule(fastmath=True)
def _filled(decay: float, generation: int) -> float:
    """The variance that a path, which starts at zero, has reached under random selection."""
    return 1 - math.pow(1 - decay, 2.0 * generation)


@rule(fastmath=True)
def _with_change(
    pending: Floats,
    whitened: Floats,
    draws: Floats,
    order: Ints,
    weights: Floats,
    rates: tuple[float, float, float, float],
    generation: int,
) -> Floats:
    """`pending` plus this generation's change to the covariance of z, as a lower triangle."""
    path, good, bad, decay = rates
    size = len(pending)
    total = np.empty((size, size))
    unit = path * _filled(decay, generation) + good - bad
    for i in range(size):
        weight = path * whitened[FACTOR_PATH, i]
        for j in range(size):
            total[i, j] = pending[i, j] + weight * whitened[FACTOR_PATH, j] if j <= i else 0.0
        total[i, i] -= unit
        for k in range(len(order)):
            row = order[k]
            weight = (good if weights[k] > 0 else bad) * weights[k] * draws[row, i]
            for j in range(i + 1):
                total[i, j] += weight * draws[row, j]
    return total


@rule(fastmath=True)
def _diagonal_change(
    whitened: Floats,
    draws: Floats,
    order: Ints,
    weights: Floats,
    rates: tuple[float, float, float, float],
    generation: int,
) -> Floats:
    """The diagonal of the same change, at the faster rates that so few parameters allow."""
    path, good, bad, decay = rates
    change = np.empty(draws.shape[1])
    unit = path * _filled(decay, generation) + good - bad
    for i in range(len(change)):
        change[i] = path * whitened[SCALES_PATH, i] * whitened[SCALES_PATH, i] - unit
    for k in range(len(order)):
        row, weight = order[k], (good if weights[k] > 0 else bad) * weights[k]
        for i in range(len(change)):
            change[i] += weight * draws[row, i] * draws[row, i]
    return change


@rule(_nrt=False)
def _narrowed(sigma: float, scales: Floats, limits: Floats) -> bool:
    """Whether some coordinate has closed in, so that ties come from rounding, not a plateau."""
    narrowed = False
    for i in range(len(scales)):
        narrowed |= sigma * abs(scales[i]) < 0.1 * limits[i, DEVIATION]
    return narrowed


@rule(_nrt=False)
def _confine(sigma: float, scales: Floats, limits: Floats, least_whole: float) -> float:
    """Keep deviations under a third of the box, and wide enough for an integer to change.

    Returns the largest deviation as the new sigma, and leaves `scales` relative to it.
    """
    largest = 0.0
    for i in range(len(scales)):
        least = least_whole if limits[i, WHOLE] else 1e-100 * limits[i, DEVIATION]
        deviation = min(max(sigma * abs(scales[i]), least), (limits[i, HIGH] - limits[i, LOW]) / 3)
        scales[i] = math.copysign(deviation, scales[i])
        largest = max(largest, deviation)
    for i in range(len(scales)):
        scales[i] /= largest
    return largest if len(scales) else sigma


@rule(_nrt=False)
def _spread(mean: Floats, sigma: float, scales: Floats, limits: Floats) -> float:
    """The widest real coordinate's deviation over its resolution; NaN if none is real."""
    widest = math.nan
    for i in range(len(mean)):
        spread = sigma * abs(scales[i]) / resolution(mean[i], limits[i, DEVIATION])
        if not limits[i, WHOLE] and not spread <= widest:
            widest = spread
    return widest
