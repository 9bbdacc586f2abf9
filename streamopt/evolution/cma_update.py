"""The compiled halves of a CMA-ES generation: sampling, and learning from the ranked samples.

A sample is mean + sigma * scales * (factor @ z), for a standard normal z. With an empty factor
the search is diagonal. Paths are kept in units of the current scales.
"""

import math

import numpy as np

from streamopt.evolution.cholesky import dot, solve
from streamopt.evolution.cma_rates import DECAY, FACTOR, GAIN, NEUTRAL, RATE, SCALES, SIGMA
from streamopt.evolution.frame import DEVIATION, HIGH, LOW, WHOLE, moved, rounded
from streamopt.evolution.generation import PLATEAU_GROWTH, Standing, resolution, standing
from streamopt.support.arrays import Floats, Ints
from streamopt.support.compilation import jitable, kernel
from streamopt.support.draws import new_source, normal
from streamopt.support.ranking import best_first

_GROUP = 16
"""The most draws that are made orthogonal to each other, which bounds the cost of doing so."""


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
    genes, draws, squares = np.empty((count, size)), np.empty((count, size)), np.empty(count)
    group = 0
    for k in range(count):
        square = 0.0
        for i in range(size):
            draws[k, i] = z = normal(source)
            square += z * z
        # Turned at right angles to its group, a draw is still normal, but probes a new direction.
        if k - group in (size, _GROUP):
            group = k
        for other in range(group, k):
            overlap = dot(draws, k, draws, other, size) / squares[other]
            for i in range(size):
                draws[k, i] -= overlap * draws[other, i]
        squares[k], stretch = square, math.sqrt(square / dot(draws, k, draws, k, size))
        for i in range(size):
            draws[k, i] *= stretch
    for i in range(len(factor)):
        for k in range(0, count, 4):
            a, b, c, d = _four_from(k, count)
            step_a = step_b = step_c = step_d = 0.0
            for j in range(i + 1):
                step_a += factor[i, j] * draws[a, j]
                step_b += factor[i, j] * draws[b, j]
                step_c += factor[i, j] * draws[c, j]
                step_d += factor[i, j] * draws[d, j]
            genes[a, i], genes[b, i], genes[c, i], genes[d, i] = step_a, step_b, step_c, step_d
    for k in range(count):
        for i in range(size):
            step = sigma * scales[i] * (genes[k, i] if len(factor) else draws[k, i])
            genes[k, i] = rounded(moved(mean[i], step, limits, i)[0], limits, i)
    return genes, draws


@jitable(fastmath=True, forceinline=True)
def _four_from(k: int, count: int) -> tuple[int, int, int, int]:
    """Four rows from `k` on, padded with `k`. Short rows go twice as fast when taken in fours."""
    return k, k + (k + 1 < count), k + 2 * (k + 2 < count), k + 3 * (k + 3 < count)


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
    old_paths: Floats,
    old_pending: Floats,
    limits: Floats,
    weights: Floats,
    rates: Floats,
    least_whole: float,
) -> tuple[Floats, float, Floats, Floats, Floats, float, Standing]:
    """The new mean, sigma, scales, paths and pending change; the spread; the `standing`."""
    count, size = draws.shape
    order = best_first(values, violations, sign)
    new_mean, new_scales = np.empty(size), np.empty(size)
    paths, whitened = np.empty((3, size)), np.empty((3, size))

    # The path for sigma follows the mean of the best draws, whose expected length is known.
    square = 0.0
    for i in range(size):
        shift = 0.0
        for k in range(count // 2):
            shift += weights[SIGMA, k] * draws[order[k], i]
        path = (1 - rates[SIGMA, DECAY]) * old_paths[SIGMA, i] + rates[SIGMA, GAIN] * shift
        whitened[SIGMA, i], paths[SIGMA, i], square = shift, path, square + path * path
    filled = _filled(rates[SIGMA, DECAY], generation)
    excess = math.sqrt(square) / rates[SIGMA, NEUTRAL] - math.sqrt(filled)
    growth = math.exp(min(1.0, rates[SIGMA, RATE] * excess))

    # While sigma is far too small the other paths wait, lest they stretch the shape instead.
    heeded = square < filled * size * (2 + 4 / (size + 1))
    narrowed = False
    for i in range(size):
        step = dot(factor, i, whitened, SIGMA, i + 1) if len(factor) else whitened[SIGMA, i]
        new_mean[i], direction = moved(mean[i], sigma * scales[i] * step, limits, i)
        new_scales[i] = direction * scales[i]
        narrowed |= sigma * abs(scales[i]) < 0.1 * limits[i, DEVIATION]
        for row in range(FACTOR, SCALES + 1):
            faded = (1 - rates[row, DECAY]) * old_paths[row, i]
            paths[row, i] = whitened[row, i] = faded + heeded * rates[row, GAIN] * step
    for row in range(FACTOR, SCALES + 1):
        solve(factor, whitened, row)

    pending, stretch = _changes(old_pending, whitened, draws, order, weights, rates, generation)
    # The more correlated the search, the less it may be stretched along the axes.
    damping = 2 * max(1.0, condition - 1)
    for i in range(size):
        ratio = math.exp(stretch[i] / damping)
        new_scales[i] *= ratio
        paths[FACTOR, i] /= ratio
        paths[SCALES, i] /= ratio

    stands = standing(values, violations, sign, order)
    if stands[2] and not narrowed:
        growth = PLATEAU_GROWTH
    sigma, spread = _confine(new_mean, sigma * growth, new_scales, limits, least_whole)
    return new_mean, sigma, new_scales, paths, pending, spread, stands


@jitable(fastmath=True)
def _changes(
    old_pending: Floats,
    whitened: Floats,
    draws: Floats,
    order: Ints,
    weights: Floats,
    rates: Floats,
    generation: int,
) -> tuple[Floats, Floats]:
    """How the covariance of z should change: as a lower triangle added to the pending one, and
    as a diagonal at the faster rates of the scales.
    """
    (count, size), correlated = draws.shape, len(old_pending)
    pending, diagonal = np.empty((correlated, correlated)), np.empty(size)
    own = np.empty((2, count))
    for k in range(count):
        # A bad draw counts as if of average length, so that a long one cannot remove too much.
        square = size if k < count // 2 else dot(draws, order[k], draws, order[k], size)
        shortening = size / square if square > 0 else 0.0
        own[0, order[k]] = weights[FACTOR, k] * shortening
        own[1, order[k]] = weights[SCALES, k] * shortening
    unit = rates[SCALES, NEUTRAL] + rates[SCALES, RATE] * _filled(rates[SCALES, DECAY], generation)
    for i in range(size):
        total = rates[SCALES, RATE] * whitened[SCALES, i] * whitened[SCALES, i] - unit
        for k in range(count):
            total += own[1, k] * draws[k, i] * draws[k, i]
        diagonal[i] = total
    unit = rates[FACTOR, NEUTRAL] + rates[FACTOR, RATE] * _filled(rates[FACTOR, DECAY], generation)
    for i in range(correlated):
        weight = rates[FACTOR, RATE] * whitened[FACTOR, i]
        for j in range(size):
            pending[i, j] = old_pending[i, j] + weight * whitened[FACTOR, j] if j <= i else 0.0
        pending[i, i] -= unit
        for k in range(0, count, 4):
            a, b, c, d = _four_from(k, count)
            of_a, of_b = own[0, a] * draws[a, i], own[0, b] * draws[b, i] * (b > a)
            of_c, of_d = own[0, c] * draws[c, i] * (c > a), own[0, d] * draws[d, i] * (d > a)
            for j in range(i + 1):
                pending[i, j] += (
                    of_a * draws[a, j]
                    + of_b * draws[b, j]
                    + of_c * draws[c, j]
                    + of_d * draws[d, j]
                )
    return pending, diagonal


@jitable(fastmath=True)
def _filled(decay: float, generation: int) -> float:
    """The variance that a path, which starts at zero, has reached under random selection."""
    return 1 - math.pow(1 - decay, 2.0 * generation)


@jitable(fastmath=True)
def _confine(
    mean: Floats, sigma: float, scales: Floats, limits: Floats, least_whole: float
) -> tuple[float, float]:
    """Keep deviations under a third of the box, and wide enough for an integer to change.

    Returns the largest deviation, leaving `scales` relative to it, and the spread: the widest
    real coordinate's deviation over its resolution, or NaN if none is real.
    """
    largest, spread = 0.0, math.nan
    for i in range(len(scales)):
        least = least_whole if limits[i, WHOLE] else 1e-100 * limits[i, DEVIATION]
        deviation = min(max(sigma * abs(scales[i]), least), (limits[i, HIGH] - limits[i, LOW]) / 3)
        scales[i], largest = math.copysign(deviation, scales[i]), max(largest, deviation)
        own_spread = deviation / resolution(mean[i], limits[i, DEVIATION])
        if not limits[i, WHOLE] and not own_spread <= spread:
            spread = own_spread
    for i in range(len(scales)):
        scales[i] /= largest
    return largest or sigma, spread
