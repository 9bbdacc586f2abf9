"""The equations of a CMA-ES generation: its rates, its sampling and its update.

Symbols and equation numbers are those of Hansen (2016), "The CMA evolution strategy: a tutorial".
As in Akimoto and Hansen (2020), the covariance is C = D A A' D, where the diagonal D (`scales`)
learns faster than the correlations, from a path p_d of its own. A is their Cholesky `factor`,
and is empty in a diagonal search. The paths p_c and p_d are kept in units of D.
"""

import functools
import math
from typing import NamedTuple, TypeAlias

import numpy as np

from streamopt.evolution.bounds import DEVIATION, HIGH_WALL, LOW_WALL, moved, rounded
from streamopt.evolution.convergence import PLATEAU_GROWTH, Standing, resolution, standing
from streamopt.spaces.box import DISCRETE
from streamopt.support.arrays import Array, Floats, Ints
from streamopt.support.compilation import jitable, kernel
from streamopt.support.draws import new_source, normal
from streamopt.support.linalg import dot, forward_substitute
from streamopt.support.ranking import best_first

SIGMA, FACTOR, SCALES = range(3)
"""What learns: the rows of `paths` (p_sigma, p_c and p_d), and of the weights."""

_GROUP = 16
"""The most draws that are made orthogonal to each other, which bounds the cost of doing so."""

_NARROWED = 0.1
"""Below this share of its first deviation, a search that ties has converged: it is no plateau."""

Adapted: TypeAlias = tuple[Floats, float, Floats, Floats, Floats]
"""What every generation changes: a snapshot's mean, sigma, scales, paths and pending."""


class Rates(NamedTuple):
    """The constants of an update. A path fades at the rate c, and gains sqrt(c (2 - c) mu_eff)."""

    c_sigma: float
    gain_sigma: float
    sigma_rate: float  # c_sigma / d_sigma
    chi_n: float  # E|N(0, I)|
    c_c: float
    gain_c: float
    c_1: float
    c_mu_sum: float  # c_mu times the sum of all weights
    c_d: float  # This and the next three are to the scales what the last four are to the factor.
    gain_d: float
    c_1_d: float
    c_mu_sum_d: float
    least_integer: float  # The deviation below which an integer would freeze.


_RECORD = np.dtype((np.record, [(name, float) for name in Rates._fields]))
"""`Rates` reach a kernel as an array of one record, which is quicker to pass than a named tuple."""


@functools.lru_cache(maxsize=64)
def parameters(n: int, count: int) -> tuple[Floats, Array, int]:
    """The weights, the `Rates`, and the generations in which the factor changes by about 1 / n."""
    n = max(n, 1)
    raw = np.log((count + 1) / 2 / np.arange(1, count + 1))  # (eq. 49)
    good, bad = np.maximum(raw, 0), np.maximum(-raw, 0)
    good, bad = good / good.sum(), bad / bad.sum()
    mu_eff, mu_eff_minus = 1 / float(good @ good), 1 / float(bad @ bad)

    def gain(c: float) -> float:
        return math.sqrt(c * (2 - c) * mu_eff)

    c_sigma = (mu_eff + 2) / (n + mu_eff + 5)  # (eq. 55)
    d_sigma = 1 + c_sigma + 2 * max(0.0, math.sqrt((mu_eff - 1) / (n + 1)) - 1)
    chi_n = math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2))
    weights, constants = [good], [c_sigma, gain(c_sigma), c_sigma / d_sigma, chi_n]
    # Akimoto and Hansen's rates: the fewer unknowns for each coordinate, the faster they learn.
    for unknowns in ((n + 1) / 2, 1):
        c_1 = 1 / (2 * (unknowns + 1) * (n + 1) ** 0.75 + mu_eff / 2)
        c_mu = min(1 - c_1, c_1 * (mu_eff + 1 / mu_eff - 2 + count / (2 * count + 10)))
        c_c = math.sqrt(mu_eff * c_1) / 2
        alpha = min(1 + c_1 / c_mu, 1 + 2 * mu_eff_minus / (mu_eff + 2))  # (eqs. 50, 51)
        weights.append(c_mu * (good - alpha * bad))  # c_mu times (eq. 53)
        constants += [c_c, gain(c_c), c_1, c_mu * (1 - alpha)]

    rates = Rates._make([*constants, min(0.2, mu_eff / n)])
    interval = max(1, round(1 / (n * (rates.c_1 + weights[FACTOR][: count // 2].sum()))))
    return np.array(weights), np.array([rates], _RECORD), interval


@kernel(fastmath=True)
def sample(
    seed: int,
    iteration: int,
    count: int,
    mean: Floats,
    sigma: float,
    scales: Floats,
    factor: Floats,
    limits: Floats,
) -> tuple[Floats, Floats]:
    """Genes x within the limits, and the normal draws z behind them."""
    size, source = len(mean), new_source(seed, iteration, 0)
    x, z, squares = np.empty((count, size)), np.empty((count, size)), np.empty(count)

    # Orthogonal normal draws (eq. 38)
    group = 0
    for k in range(count):
        square = 0.0
        for i in range(size):
            z[k, i] = draw = normal(source)
            square += draw * draw
        # Turned at right angles to its group, a draw is still normal, but probes a new direction.
        if k - group in (size, _GROUP):
            group = k
        for other in range(group, k):
            overlap = dot(z, k, z, other, size) / squares[other]
            for i in range(size):
                z[k, i] -= overlap * z[other, i]
        squares[k], stretch = square, math.sqrt(square / dot(z, k, z, k, size))
        for i in range(size):
            z[k, i] *= stretch

    # Correlate them (eq. 39), and step from the mean (eq. 40)
    _correlate(factor, z, x)
    for k in range(count):
        for i in range(size):
            step = sigma * scales[i] * (x[k, i] if len(factor) else z[k, i])
            x[k, i] = rounded(moved(mean[i], step, limits, i)[0], limits, i)
    return x, z


@kernel(fastmath=True)
def update(
    old: Adapted,
    factor: Floats,
    condition: float,
    z: Floats,
    results: tuple[Floats, Floats, float],
    generation: int,
    limits: Floats,
    weights: Floats,
    record: Array,
) -> tuple[Adapted, float, Standing]:
    """Learn from the values, violations and sign of the draws `z`. See `_confine` for `spread`."""
    (_, sigma, _, old_paths, pending), (values, violations, sign) = old, results
    rates, n = record[0], z.shape[1]
    mean, scales = np.empty(n), np.empty(n)
    paths, whitened = np.empty((3, n)), np.empty((3, n))  # The latter: <z>_w, and A^-1 of p_c, p_d.

    # Selection, recombination and step-size control (eqs. 41, 43, 44)
    order = best_first(values, violations, sign)
    square = _cumulate_p_sigma(z, order, weights, rates, old_paths, paths, whitened)
    filled = _filled(rates.c_sigma, generation)
    excess = math.sqrt(square) / rates.chi_n - math.sqrt(filled)
    growth = math.exp(min(1.0, rates.sigma_rate * excess))
    # While sigma is far too small the other paths wait, lest they stretch the shape instead.
    h_sigma = square < filled * n * (2 + 4 / (n + 1))

    # The mean, and covariance matrix adaptation (eqs. 42, 45 to 47)
    narrowed = _move_mean(old, factor, limits, rates, h_sigma, mean, scales, paths, whitened)
    pending, stretch = _rank_one_and_mu(pending, whitened, z, order, weights, rates, generation)
    # Diagonal decoding. The more correlated the search, the less it may stretch along the axes.
    beta = 2 * max(1.0, condition - 1)
    for i in range(n):
        ratio = math.exp(stretch[i] / beta)
        scales[i] *= ratio
        paths[FACTOR, i] /= ratio
        paths[SCALES, i] /= ratio

    stands = standing(values, violations, sign, order)
    _, _, flat = stands
    if flat and not narrowed:
        growth = PLATEAU_GROWTH
    sigma, spread = _confine(mean, sigma * growth, scales, limits, rates.least_integer)
    return (mean, sigma, scales, paths, pending), spread, stands


@jitable(fastmath=True, allocates=False)
def _correlate(factor: Floats, z: Floats, y: Floats) -> None:
    """Put A z in each row of `y`."""
    for i in range(len(factor)):
        for k in range(0, len(z), 4):
            a, b, c, d = _four_from(k, len(z))
            step_a = step_b = step_c = step_d = 0.0
            for j in range(i + 1):
                step_a += factor[i, j] * z[a, j]
                step_b += factor[i, j] * z[b, j]
                step_c += factor[i, j] * z[c, j]
                step_d += factor[i, j] * z[d, j]
            y[a, i], y[b, i], y[c, i], y[d, i] = step_a, step_b, step_c, step_d


@jitable(fastmath=True, forceinline=True)
def _four_from(k: int, count: int) -> tuple[int, int, int, int]:
    """Four rows from `k` on, padded with `k`. Short rows go twice as fast when taken in fours."""
    return k, k + (k + 1 < count), k + 2 * (k + 2 < count), k + 3 * (k + 3 < count)


@jitable(fastmath=True, allocates=False)
def _cumulate_p_sigma(
    z: Floats, order: Ints, weights: Floats, rates: Rates, old: Floats, paths: Floats, out: Floats
) -> float:
    """Put <z>_w in `out` (eq. 41) and p_sigma in `paths` (eq. 43). Returns |p_sigma|^2."""
    square = 0.0
    for i in range(z.shape[1]):
        z_w = 0.0
        for k in range(len(z) // 2):
            z_w += weights[SIGMA, k] * z[order[k], i]
        p_sigma = (1 - rates.c_sigma) * old[SIGMA, i] + rates.gain_sigma * z_w
        out[SIGMA, i], paths[SIGMA, i], square = z_w, p_sigma, square + p_sigma * p_sigma
    return square


@jitable(fastmath=True, allocates=False)
def _move_mean(
    old: Adapted,
    factor: Floats,
    limits: Floats,
    rates: Rates,
    h_sigma: bool,
    new_mean: Floats,
    new_scales: Floats,
    paths: Floats,
    whitened: Floats,
) -> bool:
    """Step the mean by <y>_w (eq. 42), and add that step to p_c and p_d in `paths` (eq. 45).

    The new scales are negated where the mean met a mirror. Returns whether any has narrowed.
    """
    mean, sigma, scales, old_paths, _ = old
    narrowed = False
    for i in range(len(mean)):
        y_w = dot(factor, i, whitened, SIGMA, i + 1) if len(factor) else whitened[SIGMA, i]
        new_mean[i], direction = moved(mean[i], sigma * scales[i] * y_w, limits, i)
        new_scales[i] = direction * scales[i]
        narrowed |= sigma * abs(scales[i]) < _NARROWED * limits[DEVIATION, i]
        p_c = (1 - rates.c_c) * old_paths[FACTOR, i] + h_sigma * rates.gain_c * y_w
        paths[FACTOR, i] = whitened[FACTOR, i] = p_c
        p_d = (1 - rates.c_d) * old_paths[SCALES, i] + h_sigma * rates.gain_d * y_w
        paths[SCALES, i] = whitened[SCALES, i] = p_d
    for row in range(FACTOR, SCALES + 1):
        forward_substitute(factor, whitened, row)
    return narrowed


@jitable(fastmath=True)
def _rank_one_and_mu(
    old_pending: Floats,
    whitened: Floats,
    z: Floats,
    order: Ints,
    weights: Floats,
    rates: Rates,
    generation: int,
) -> tuple[Floats, Floats]:
    """How the covariance of z should change (eq. 47).

    Returns that as a lower triangle added to the pending one, and as a diagonal for the scales.
    """
    (count, size), correlated = z.shape, len(old_pending)
    pending, diagonal = np.empty((correlated, correlated)), np.empty(size)
    w = np.empty((2, count))
    for k in range(count):
        # A bad draw counts as of average length, lest a long one remove too much (eq. 46).
        square = size if k < count // 2 else dot(z, order[k], z, order[k], size)
        shortening = size / square if square > 0 else 0.0
        w[0, order[k]] = weights[FACTOR, k] * shortening
        w[1, order[k]] = weights[SCALES, k] * shortening
    unit = rates.c_mu_sum_d + rates.c_1_d * _filled(rates.c_d, generation)
    for i in range(size):
        total = rates.c_1_d * whitened[SCALES, i] * whitened[SCALES, i] - unit
        for k in range(count):
            total += w[1, k] * z[k, i] * z[k, i]
        diagonal[i] = total
    unit = rates.c_mu_sum + rates.c_1 * _filled(rates.c_c, generation)
    for i in range(correlated):
        weight = rates.c_1 * whitened[FACTOR, i]
        for j in range(size):
            pending[i, j] = old_pending[i, j] + weight * whitened[FACTOR, j] if j <= i else 0.0
        pending[i, i] -= unit
        for k in range(0, count, 4):
            a, b, c, d = _four_from(k, count)
            of_a, of_b = w[0, a] * z[a, i], w[0, b] * z[b, i] * (b > a)
            of_c, of_d = w[0, c] * z[c, i] * (c > a), w[0, d] * z[d, i] * (d > a)
            for j in range(i + 1):
                pending[i, j] += of_a * z[a, j] + of_b * z[b, j] + of_c * z[c, j] + of_d * z[d, j]
    return pending, diagonal


@jitable(fastmath=True)
def _filled(c: float, generation: int) -> float:
    """The variance that a path, which starts at zero, has reached under random selection."""
    return 1 - math.pow(1 - c, 2.0 * generation)


@jitable(fastmath=True)
def _confine(
    mean: Floats, sigma: float, scales: Floats, limits: Floats, least_integer: float
) -> tuple[float, float]:
    """Keep deviations under a third of the box, and wide enough for an integer to change.

    Returns the largest deviation, leaving `scales` relative to it, and the spread: the widest
    real coordinate's deviation over its resolution, or NaN if none is real.
    """
    largest, spread = 0.0, math.nan
    for i in range(len(scales)):
        least = least_integer if limits[DISCRETE, i] else 1e-100 * limits[DEVIATION, i]
        most = (limits[HIGH_WALL, i] - limits[LOW_WALL, i]) / 3
        deviation = min(max(sigma * abs(scales[i]), least), most)
        scales[i], largest = math.copysign(deviation, scales[i]), max(largest, deviation)
        own_spread = deviation / resolution(mean[i], limits[DEVIATION, i])
        if not limits[DISCRETE, i] and not own_spread <= spread:
            spread = own_spread
    for i in range(len(scales)):
        scales[i] /= largest
    return largest or sigma, spread
