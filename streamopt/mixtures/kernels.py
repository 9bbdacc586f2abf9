"""The arithmetic of a Gaussian mixture's E-step and M-step, on one block of rows at a time.

Covariances come stacked: (k, d, d) if full, (1, d, d) if tied, (k, 1, d) if diagonal and
(k, 1, 1) if spherical. An axis of length one is an axis over which the estimate is pooled.

The moments of component c are its count at [c, 0, 0], its sums at [c, 1] and its sums of products
at [c, 2:]. They are taken about its mean, so that no digits cancel, and those of blocks add.

Rows are held in transposed tiles, so that SIMD runs along them at any width. Columns are padded
with zeros to a multiple of four, so that products can be taken in patches that fit the registers.
No `fastmath` loop may both sum and store. Whether it is vectorised would depend on where the arrays
lie in memory, and so would the last bits of its sum.
"""

import math
from typing import Any, Protocol, TypeAlias

import attrs
import numpy as np

from streamopt.mixtures.categories import Layout
from streamopt.mixtures.tables import ABSENT, RowBlock
from streamopt.support.arrays import Array, Bools, Floats, Ints, read_only
from streamopt.support.compilation import jitable, kernel
from streamopt.support.linalg import cholesky

CORRELATED = ("full", "tied")
WEIGHTS, MEANS, COVARIANCES = range(3)  # The rows of the mask `fixed`.
VARIANCE, CURVATURE, HEIGHT = range(3)  # The factors of a diagonal covariance.

ELONGATION = 1e5
"""A component's unit of variance is at least its own over this, or rounding would hide a floor."""

NEGLIGIBLE = -40.0  # A responsibility below exp(-40) is lost in rounding, so a fit may skip it.
UNDERFLOW = -708.0
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

TILE = 256
STRIDE = TILE + 8  # At a power of two, a tile's columns would evict each other from the cache.
_BAND = 32  # Rows that stay in the cache while they are transposed.
_TIED_COLUMNS, _TIED_MEANS = 8, 200  # The sizes past which `Tied` repays its extra passes.
_TIED_REACH = 100  # Deviations from the origin within which it keeps enough digits.
_ROOT_HALF = int(np.sqrt(0.5).view(np.int64))  # As bits.
# A mean that jumps far takes the variance's digits with it. Erring high keeps it positive.
_ROUNDING = 2.0**-46

_STACKING: dict[str, Any] = {
    "diag": np.s_[:, None],
    "spherical": np.s_[:, None, None],
    "tied": np.s_[None],
}
UNSTACKING: dict[str, Any] = {
    "full": np.s_[...],
    "diag": np.s_[:, 0],
    "spherical": np.s_[:, 0, 0],
    "tied": 0,
}

_LEAST_PROBABILITY = 1e-100  # So that a row of categories that no component has seen is possible.

Statistics: TypeAlias = tuple[float, Floats, Any]
"""A log-likelihood, the expected moments, and the expected count of each category, if any."""

inlined = jitable(fastmath=True, forceinline=True, allocates=False)


class Gaussians(Protocol):
    """What the kernels read of a `Mixture`."""

    @property
    def weights(self) -> Floats: ...
    @property
    def means(self) -> Floats: ...
    @property
    def covariances(self) -> Floats: ...
    @property
    def covariance_type(self) -> str: ...
    @property
    def frequencies(self) -> Floats: ...
    @property
    def layout(self) -> Layout: ...


def stacked(mixture: Gaussians) -> Floats:
    """The covariances with three axes."""
    layers = mixture.covariances
    return layers if layers.ndim == 3 else layers[_STACKING[mixture.covariance_type]]


def factorised(mixture: Gaussians, units: Floats, missing: bool) -> tuple["Densities", float]:
    """The quickest exact form for rows with or without missing values, and the tightness.

    Tightness is the sum of `units` over variances, along all axes of all components. It is not
    finite if a covariance is singular.
    """
    kind, means, logs = mixture.covariance_type, mixture.means, None
    if mixture.frequencies.size:
        unpacking = mixture.layout.unpacking
        logs = _logs_by_code(mixture.frequencies, unpacking), unpacking
    if kind not in CORRELATED:
        factors, peaks, tightness = _factorise_independent(mixture.weights, stacked(mixture), units)
        return Independent(means, factors, peaks, logs, missing or None), tightness
    factors, peaks, tightness = _factorise_correlated(mixture.weights, stacked(mixture), units)
    if missing and tightness < math.inf:
        return Incomplete(means, factors, peaks, logs), tightness
    if kind == "tied" and means.shape[1] > _TIED_COLUMNS and means.size >= _TIED_MEANS:
        tied = Tied(means, factors, peaks, logs)
        if np.abs(tied.white.means).max() < _TIED_REACH:
            return tied, tightness
    return Correlated(means, factors, peaks, logs), tightness


@attrs.define(eq=False)
class Densities:
    """A mixture as the kernels take it. Each subclass serves one kind of covariance and of row."""

    means: Floats
    factors: Floats
    peaks: Floats
    logs: tuple[Floats, Array] | None = None  # Of any packed categories, with their unpacking.
    missing: Any = None  # None if no value is, since Numba compiles away what a None rules out.

    def joint(self, rows: Floats) -> Floats:
        """log(weight * density) of the numeric columns, by component and row."""
        raise NotImplementedError

    def moments(self, rows: Floats, responsibilities: Floats) -> Floats:
        raise NotImplementedError

    def whole_joint(self, block: RowBlock) -> Floats:
        """`joint` for all columns. Within a component, each categorical one is independent."""
        joint = self.joint(block.rows)
        if self.logs is not None:
            _add_categories(joint, block.codes, self.logs[0])
        return joint

    def statistics(self, hard: bool, block: RowBlock) -> Statistics:
        """The E-step on one block."""
        _, rows, weights, labels, codes = block = block.weighty()
        responsibilities = self.whole_joint(block)
        value = normalise(responsibilities, np.empty(len(rows)), weights, labels, hard, NEGLIGIBLE)
        counts: Any = 0
        if self.logs is not None:
            counts = _count_categories(codes, responsibilities, self.logs[1])
        return value, self.moments(rows, responsibilities), counts

    def posterior(self, block: RowBlock) -> tuple[Floats, Floats]:
        """Each row's log-density, and the responsibilities by component and row."""
        responsibilities, scores = self.whole_joint(block), np.empty(len(block.rows))
        normalise(responsibilities, scores, ABSENT, ABSENT, False, UNDERFLOW)
        return scores, responsibilities


class Independent(Densities):
    """Diagonal and spherical covariances. A missing value simply drops out of a density."""

    def joint(self, rows: Floats) -> Floats:
        result = np.empty((len(self.means), len(rows)))
        _independent_log_densities(result, rows, self.means, self.factors, self.peaks, self.missing)
        return result

    def moments(self, rows: Floats, responsibilities: Floats) -> Floats:
        return _independent_moments(rows, responsibilities, self.means, self.factors, self.missing)


class Correlated(Densities):
    """Full and tied covariances. Any `missing` holds each row's pattern, and the precisions."""

    def joint(self, rows: Floats) -> Floats:
        result = np.empty((len(self.means), len(rows)))
        _correlated_log_densities(result, rows, self.means, self.factors, self.peaks, self.missing)
        return result

    def moments(self, rows: Floats, responsibilities: Floats) -> Floats:
        return _correlated_moments(rows, responsibilities, self.means, self.missing)


class Incomplete(Densities):
    """Sorts a block so that rows that lack the same columns share their algebra."""

    def __init__(self, means: Floats, whitening: Floats, peaks: Floats, logs: Any) -> None:
        super().__init__(means, whitening, peaks, logs)
        self.precisions = whitening.mT @ whitening

    def joint(self, rows: Floats) -> Floats:
        order, densities = self._sorted(rows)
        return densities.joint(read_only(rows[order])).take(order.argsort(), axis=1)

    def statistics(self, hard: bool, block: RowBlock) -> Statistics:
        block = block.weighty()
        order, densities = self._sorted(block.rows)
        return densities.statistics(hard, block.take(order))

    def _sorted(self, rows: Floats) -> tuple[Ints, Correlated]:
        order, patterns = _grouped(rows)
        missing = patterns, self.precisions
        return order, Correlated(self.means, self.factors, self.peaks, self.logs, missing)


class Tied(Densities):
    """Does the work of order d**2 once for a row, not once for each component.

    It measures all rows from one origin, which costs digits unless the means are close to it.
    """

    def __init__(self, means: Floats, whitening: Floats, peaks: Floats, logs: Any) -> None:
        super().__init__(means, whitening[0].T.copy(), peaks, logs)
        halves = np.full((len(means), 3, len(self.factors)), 0.5)
        self.white = Independent(self._whitened(means), halves, peaks)

    def joint(self, rows: Floats) -> Floats:
        return self.white.joint(self._whitened(rows))

    def moments(self, rows: Floats, responsibilities: Floats) -> Floats:
        """The first component gets all the sums of products, which the M-step pools anyway."""
        (k, d), offsets = self.means.shape, self.means - self.means[0]
        result = np.zeros((k, 2 + d, d))
        own = _independent_moments(rows, responsibilities, self.means, self.white.factors, None)
        result[:, :2] = own[:, :2]
        pooled = _correlated_moments(rows, responsibilities.sum(axis=0)[None], self.means[:1], None)
        moved = np.einsum("ci,cj->ij", offsets, result[:, 1] + result[:, :1, 0] * offsets / 2)
        result[0, 2:] = pooled[0, 2 : 2 + d, :d] - moved - moved.T
        return result

    def _whitened(self, rows: Floats) -> Floats:
        return read_only(_whiten(rows, self.means[0], self.factors))


# The E-step: from log-densities to responsibilities.


@kernel(fastmath=True)
def normalise(
    responsibilities: Floats,
    scores: Floats,
    weights: Floats,
    labels: Floats,
    hard: bool,
    cutoff: float,
) -> float:
    """Turn log-densities into weighted responsibilities. Returns the total of `scores`."""
    k, n = responsibilities.shape
    totals = np.zeros(n)
    for r in range(len(labels)):
        if labels[r] >= 0:
            for c in range(k):
                if c != labels[r]:
                    responsibilities[c, r] = -math.inf
    for r in range(n):
        scores[r] = -math.inf
    for c in range(k):
        for r in range(n):
            scores[r] = responsibilities[c, r] if responsibilities[c, r] > scores[r] else scores[r]
    for c in range(k):
        if hard:
            for r in range(n):
                responsibilities[c, r] = (
                    1 - totals[r] if responsibilities[c, r] == scores[r] else 0.0
                )
                totals[r] += responsibilities[c, r]
        else:
            for r in range(n):
                odds = _exp(responsibilities[c, r] - scores[r], cutoff)
                responsibilities[c, r] = odds
                totals[r] += odds
    for r in range(n):
        scores[r] += _log(totals[r])
    for r in range(n):
        totals[r] = (weights[r] if len(weights) else 1.0) / totals[r]
    for c in range(k):
        for r in range(n):
            responsibilities[c, r] *= totals[r]
    value = 0.0
    for r in range(n):  # Apart from the stores, as the top of the file explains.
        value += (weights[r] if len(weights) else 1.0) * scores[r]
    return value


@inlined
def _exp(x: float, cutoff: float) -> float:
    """exp(x) for x <= 0, or 0 below `cutoff`. A call to the C library would not vectorise."""
    power = (x if x > cutoff else cutoff) * (1 / math.log(2))
    exponent = np.rint(power)
    rest = (power - exponent) * math.log(2)
    square = rest * rest
    even = ((square + 840) * square + 75600) * square + 665280  # The Padé approximant of order 6.
    odd = ((42 * square + 10080) * square + 332640) * rest
    scale = np.int64((np.int64(np.int32(exponent)) + 1023) << 52).view(np.float64)
    return (even + odd) / (even - odd) * scale if x > cutoff else 0.0


@inlined
def _log(x: float) -> float:
    """log(x) for x >= 1, in a form that vectorises."""
    bits = np.float64(x).view(np.int64)
    power = (bits - _ROOT_HALF) >> 52
    rest = np.int64(bits - (power << 52)).view(np.float64)
    ratio = (rest - 1) / (rest + 1)
    series = 0.0
    for term in range(10):  # log(rest) is 2 artanh(ratio).
        series = series * (ratio * ratio) + 2 / (19 - 2 * term)
    return float(np.int32(power) * math.log(2) + ratio * series)


# The M-step, and how far it moved.


@kernel(allocates=False)
def maximise(
    new_weights: Floats,
    new_means: Floats,
    new_stacked: Floats,
    moments: Floats,
    weights: Floats,
    means: Floats,
    stacked: Floats,
    fixed: Bools,
) -> None:
    """Turn zeros into the likeliest weights, means and covariances, given the E-step's `moments`.

    `fixed` marks what to keep, by parameter and component. An empty component keeps its shape.
    """
    (k, d), (layers, height, width) = means.shape, stacked.shape
    total = free_count = free_weight = 0.0
    for c in range(k):
        total += moments[c, 0, 0]
        if not fixed[WEIGHTS, c]:
            free_count += moments[c, 0, 0]
            free_weight += weights[c]
    for c in range(k):
        count, layer = moments[c, 0, 0], c % layers
        keep = fixed[WEIGHTS, c] or free_count == 0
        new_weights[c] = weights[c] if keep else free_weight * count / free_count
        inertia = math.inf if fixed[MEANS, c] or count == 0 else count
        for j in range(d):
            new_means[c, j] = means[c, j] + moments[c, 1, j] / inertia
        pooled = (count if layers == k else total) * (d // max(width, 1))
        for i in range(height):
            for j in range(i + 1 if height > 1 else d):
                row, column = (i if height > 1 else j), j % width
                moved = moments[c, 1, row] / inertia * moments[c, 1, j]
                moved *= 1 - _ROUNDING if row == j else 1.0
                if fixed[COVARIANCES, c] or pooled == 0:
                    new_stacked[layer, i, column] = stacked[layer, i, column]
                else:
                    new_stacked[layer, i, column] += (moments[c, 2 + i, j] - moved) / pooled
                if height > 1:
                    new_stacked[layer, j, i] = new_stacked[layer, i, j]


@kernel(allocates=False)
def separation(
    weights: Floats,
    means: Floats,
    stacked: Floats,
    other_weights: Floats,
    other_means: Floats,
    other_stacked: Floats,
) -> float:
    """The Euclidean distance between two mixtures, in standard deviations of the first."""
    (k, d), (layers, height, width) = means.shape, stacked.shape
    total = 0.0
    for c in range(k):
        change = weights[c] - other_weights[c]
        total += change * change
        for j in range(d):
            variance = stacked[c if layers > 1 else 0, j if height > 1 else 0, min(j, width - 1)]
            change = means[c, j] - other_means[c, j]
            total += change / variance * change
            for i in range(height if c < layers and j < width else 0):
                change = stacked[c, i, j] - other_stacked[c, i, j]
                total += change / variance * (change / stacked[c, i, i if height > 1 else j])
    return math.sqrt(total)


@kernel(allocates=False)
def mismatch(means: Floats, stacked: Floats, other_means: Floats, other_stacked: Floats) -> float:
    """How far the worst matched component is from its nearest in another mixture, in deviations."""
    (k, d), (layers, height, width) = means.shape, stacked.shape
    worst = 0.0
    for a in range(k):
        nearest = math.inf
        for b in range(k):
            total = 0.0
            for j in range(d):
                i, column = min(j, height - 1), min(j, width - 1)
                own, other = stacked[a % layers, i, column], other_stacked[b % layers, i, column]
                shift = means[a, j] - other_means[b, j]
                total += (
                    shift / min(own, other) * shift
                    + (own - other) / own * (own - other) / other / 4
                )
            nearest = min(nearest, total)
        worst = max(worst, nearest)
    return math.sqrt(worst)


@kernel
def exceed(stacked: Floats, variances: Floats) -> bool:
    """Whether every covariance is greater, in every direction, than a diagonal of `variances`."""
    layers, height, width = stacked.shape
    rest = np.zeros((height, height))
    for c in range(layers):
        for j in range(width):
            for i in range(height):
                rest[i, min(j, height - 1)] = stacked[c, i, j]
            rest[min(j, height - 1), min(j, height - 1)] -= variances[j]
            if (height == 1 or j == width - 1) and not cholesky(rest):
                return False
    return True


# Categorical columns. Components go four at a time, so that each code is read once for all four.


@kernel
def _logs_by_code(frequencies: Floats, unpacking: Array) -> Floats:
    """Log-probabilities by packed code and component. A missing value adds 0."""
    k, size = frequencies.shape
    logs, packed = np.zeros((size + 1, k)), np.zeros((len(unpacking), _padded(k)))
    for c in range(k):
        for code in range(size):
            logs[code, c] = math.log(max(frequencies[c, code], _LEAST_PROBABILITY))
        for code in range(len(unpacking)):
            for j in range(unpacking.shape[1]):
                packed[code, c] += logs[unpacking[code, j], c]
    return packed


@kernel(allocates=False)
def _add_categories(joint: Floats, codes: Array, logs: Floats) -> None:
    k = len(joint)
    for c in range(0, k, 4):
        own = logs[:, c:]
        for r in range(len(codes)):
            a0 = a1 = a2 = a3 = 0.0
            for j in range(codes.shape[1]):
                p = _four(own, codes[r, j], 0)
                a0, a1, a2, a3 = a0 + p[0], a1 + p[1], a2 + p[2], a3 + p[3]
            joint[c, r] += a0
            if c + 1 < k:
                joint[c + 1, r] += a1
            if c + 2 < k:
                joint[c + 2, r] += a2
            if c + 3 < k:
                joint[c + 3, r] += a3


@kernel
def _count_categories(codes: Array, responsibilities: Floats, unpacking: Array) -> Floats:
    """The sums of the responsibilities, by component and code. The last is for missing values."""
    k = len(responsibilities)
    packed = np.zeros((len(unpacking), _padded(k)))
    for c in range(0, k, 4):
        own = packed[:, c:]
        r0, r1 = responsibilities[c], responsibilities[min(c + 1, k - 1)]
        r2, r3 = responsibilities[min(c + 2, k - 1)], responsibilities[min(c + 3, k - 1)]
        for r in range(len(codes)):
            a0, a1, a2, a3 = r0[r], r1[r], r2[r], r3[r]
            for j in range(codes.shape[1]):
                code = codes[r, j]
                own[code, 0] += a0
                own[code, 1] += a1
                own[code, 2] += a2
                own[code, 3] += a3
    counts = np.zeros((k, unpacking[-1, 0] + 1))
    for code in range(len(unpacking)):
        for j in range(unpacking.shape[1]):
            for c in range(k):
                counts[c, unpacking[code, j]] += packed[code, c]
    return counts


# Diagonal and spherical covariances.


@kernel
def _factorise_independent(
    weights: Floats, variances: Floats, units: Floats
) -> tuple[Floats, Floats, float]:
    """As for full covariances, but the factors describe each column's own log-density."""
    k, d = len(weights), len(units)
    factors, peaks = np.zeros((k, 3, _padded(d))), np.zeros(k)
    tightness = 0.0
    for c in range(k):
        peaks[c] = np.log(weights[c])
        for j in range(d):
            variance = variances[c, 0, j % variances.shape[2]]
            factors[c, VARIANCE, j], factors[c, CURVATURE, j] = variance, 0.5 / variance
            factors[c, HEIGHT, j] = -0.5 * np.log(variance) - LOG_ROOT_TWO_PI
            peaks[c] += factors[c, HEIGHT, j]
            tightness += units[j] / variance if variance > 0 else math.inf
    return factors, peaks, tightness


@kernel(fastmath=True)
def _independent_log_densities(
    result: Floats,
    rows: Floats,
    means: Floats,
    factors: Floats,
    peaks: Floats,
    missing: bool | None,
) -> None:
    """Fill `result` with log(weight * density), by component and row."""
    (n, d), width = rows.shape, factors.shape[2]
    tile, mean = np.zeros((width, STRIDE)), np.zeros((1, width))
    for first in range(0, n, TILE):
        size = _load(tile, rows[first : first + TILE])
        for c in range(len(means)):
            out, peak, own = result[c, first:], peaks[c], factors[c]
            for r in range(size):
                out[r] = peak
            for j in range(d):
                mean[0, j] = means[c, j]
            for j in range(0, d, 4):
                m, w, h = _four(mean, 0, j), _four(own, CURVATURE, j), _four(own, HEIGHT, j)
                for r in range(size):
                    out[r] -= (
                        _drop(tile[j, r] - m[0], w[0], h[0], missing)
                        + _drop(tile[j + 1, r] - m[1], w[1], h[1], missing)
                        + _drop(tile[j + 2, r] - m[2], w[2], h[2], missing)
                        + _drop(tile[j + 3, r] - m[3], w[3], h[3], missing)
                    )


@inlined
def _drop(x: float, curvature: float, height: float, missing: bool | None) -> float:
    return height if missing is not None and math.isnan(x) else curvature * x * x


@kernel(fastmath=True)
def _independent_moments(
    rows: Floats, responsibilities: Floats, means: Floats, factors: Floats, missing: bool | None
) -> Floats:
    """Each component's sums of 1, x and x**2, with x taken from its mean."""
    (n, d), k = rows.shape, len(means)
    result, tile = np.zeros((k, 3, max(d, 1))), np.zeros((d, STRIDE))
    for first in range(0, n, TILE):
        size = _load(tile, rows[first : first + TILE])
        for c in range(k):
            own, count = responsibilities[c, first:], 0.0
            for r in range(size):
                count += own[r]
            result[c, 0, 0] += count
            for j in range(d):
                mean, variance, total, square = means[c, j], factors[c, VARIANCE, j], 0.0, 0.0
                for r in range(size):
                    x = tile[j, r] - mean
                    is_missing = missing is not None and math.isnan(x)
                    total += 0.0 if is_missing else own[r] * x
                    square += own[r] * variance if is_missing else own[r] * x * x
                result[c, 1, j] += total
                result[c, 2, j] += square
    return result


# Full and tied covariances.


@kernel(fastmath=True)
def _factorise_correlated(
    weights: Floats, covariances: Floats, units: Floats
) -> tuple[Floats, Floats, float]:
    """Inverse Cholesky factors, each component's log-density at its mean, and the tightness."""
    count, d = len(covariances), len(units)
    width = _padded(d)
    whitening, lower = np.zeros((count, width, width)), np.zeros((d, d))
    peaks = np.zeros(len(weights))
    tightness = 0.0
    for c in range(count):
        for i in range(d):
            for j in range(i + 1):
                lower[i, j] = covariances[c, i, j]
        scale = 1.0 if cholesky(lower) else math.nan  # Which spreads to every result.
        for i in range(d):
            whitening[c, i, i] = scale / lower[i, i]
            for j in range(i):
                factor = lower[i, j] * whitening[c, i, i]
                for t in range(j + 1):
                    whitening[c, i, t] -= factor * whitening[c, j, t]
            for j in range(i + 1):
                unit = max(units[j], covariances[c, j, j] / ELONGATION)
                tightness += whitening[c, i, j] * whitening[c, i, j] * unit
    for c in range(len(weights)):
        peaks[c] = np.log(weights[c]) - d * LOG_ROOT_TWO_PI
        for i in range(d):
            peaks[c] += np.log(whitening[c % count, i, i])
    return whitening, peaks, tightness


@kernel(fastmath=True)
def _correlated_log_densities(
    result: Floats,
    rows: Floats,
    means: Floats,
    whitening: Floats,
    peaks: Floats,
    missing: tuple[Ints, Floats] | None,
) -> None:
    """Fill `result` with log(weight * density), by component and row."""
    (n, d), width = rows.shape, whitening.shape[1]
    tile, centred = np.zeros((d, STRIDE)), np.zeros((width, STRIDE))
    white = np.zeros((4, STRIDE))
    if missing is not None:
        absent, swept = np.empty(d, np.int64), np.zeros((d, d))
    for first in range(0, n, TILE):
        size = _load(tile, rows[first : first + TILE])
        for c in range(len(means)):
            out, peak, own = result[c, first:], peaks[c], c % len(whitening)
            for r in range(size):
                out[r] = peak
            _centre(centred, tile, means[c], size)
            if missing is not None:
                patterns, precision, start = missing[0][first:], missing[1][own], 0
                while start < size:
                    stop, _, gain = _impute(
                        centred, patterns, start, size, precision, absent, swept
                    )
                    for r in range(start, stop):
                        out[r] += gain
                    start = stop
            _subtract_half_squares(out, whitening[own], centred, size, white)


@kernel(fastmath=True)
def _correlated_moments(
    rows: Floats, responsibilities: Floats, means: Floats, missing: tuple[Ints, Floats] | None
) -> Floats:
    """Each component's sums of 1, x and the lower triangle of xx', with x taken from its mean."""
    (n, d), k = rows.shape, len(means)
    width = _padded(d)
    result = np.zeros((k, 2 + width, width))
    tile, centred = np.zeros((d, STRIDE)), np.zeros((width, STRIDE))
    weighted, kept, members = np.zeros((2, STRIDE)), np.zeros(TILE), np.empty(TILE, np.uint8)
    if missing is not None:
        absent, swept = np.empty(d, np.int64), np.zeros((d, d))
        patterns = np.empty(TILE, np.int64)
    for first in range(0, n, TILE):
        size = _load(tile, rows[first : first + TILE])
        for c in range(k):
            own, found = responsibilities[c, first:], 0
            for r in range(size):
                found += own[r] > 0
            if 3 * found > size:
                found = size
                _centre(centred, tile, means[c], size)
                if missing is not None:
                    for r in range(size):
                        members[r] = r
            else:  # Where components are distinct, each has no part in most rows.
                found = 0
                for r in range(size):
                    members[np.uint64(found)] = r
                    found += own[r] > 0
                for r in range(found):
                    kept[r] = own[members[r]]
                    for j in range(d):
                        centred[j, r] = tile[j, members[r]] - means[c, j]
                own = kept
            if missing is not None:
                for r in range(found):
                    patterns[r] = missing[0][first + int(members[r])]
                precision, start = missing[1][c % len(missing[1])], 0
                while start < found:
                    stop, lost, _ = _impute(
                        centred, patterns, start, found, precision, absent, swept
                    )
                    count = 0.0
                    for r in range(start, stop):
                        count += own[r]
                    for a in range(lost):
                        for b in range(lost):
                            result[c, 2 + absent[a], absent[b]] += count * swept[a, absent[b]]
                    start = stop
            if found:
                _add_moments(result[c], centred, own, d, found, weighted)
    return result


@kernel(fastmath=True)
def _whiten(rows: Floats, origin: Floats, w: Floats) -> Floats:
    """(rows - origin) @ w. BLAS would start threads of its own inside ours."""
    (n, d), width = rows.shape, len(w)
    result, x = np.zeros((n, d)), np.zeros((1, width))
    for r in range(n):
        for j in range(d):
            x[0, j] = rows[r, j] - origin[j]
        for j in range(0, d, 4):
            part = _four(x, 0, j)
            for i in range(d):
                column = w[j, i], w[j + 1, i], w[j + 2, i], w[j + 3, i]
                result[r, i] = _plus_dot(result[r, i], part, column)
    return result


@inlined
def _centre(centred: Floats, tile: Floats, mean: Floats, size: int) -> None:
    for j in range(len(tile)):
        middle = mean[j]
        for r in range(size):
            centred[j, r] = tile[j, r] - middle


@inlined
def _subtract_half_squares(out: Floats, w: Floats, x: Floats, size: int, z: Floats) -> None:
    """out -= |wx|**2 / 2, for lower triangular w."""
    for i in range(0, len(w), 4):
        for r in range(size):
            z[0, r] = z[1, r] = z[2, r] = z[3, r] = 0.0
        for j in range(0, i, 4):
            w0, w1 = _four(w, i, j), _four(w, i + 1, j)
            w2, w3 = _four(w, i + 2, j), _four(w, i + 3, j)
            for r in range(size):
                column = x[j, r], x[j + 1, r], x[j + 2, r], x[j + 3, r]
                z[0, r] = _plus_dot(z[0, r], w0, column)
                z[1, r] = _plus_dot(z[1, r], w1, column)
                z[2, r] = _plus_dot(z[2, r], w2, column)
                z[3, r] = _plus_dot(z[3, r], w3, column)
        w0, w1, w2, w3 = _four(w, i, i), _four(w, i + 1, i), _four(w, i + 2, i), _four(w, i + 3, i)
        for r in range(size):
            x0, x1, x2, x3 = x[i, r], x[i + 1, r], x[i + 2, r], x[i + 3, r]
            z0 = z[0, r] + w0[0] * x0
            z1 = z[1, r] + w1[0] * x0 + w1[1] * x1
            z2 = z[2, r] + w2[0] * x0 + w2[1] * x1 + w2[2] * x2
            z3 = _plus_dot(z[3, r], w3, (x0, x1, x2, x3))
            out[r] -= 0.5 * (z0 * z0 + z1 * z1 + z2 * z2 + z3 * z3)


@inlined
def _plus_dot(total: float, a: tuple[float, ...], b: tuple[float, ...]) -> float:
    return total + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


@inlined
def _add_moments(
    total: Floats, x: Floats, responsibilities: Floats, d: int, size: int, weighted: Floats
) -> None:
    """Add to the sums of 1, of x and, in patches of two by four, of xx'."""
    for i in range(0, d, 2):
        for r in range(size):
            weighted[0, r], weighted[1, r] = (
                responsibilities[r] * x[i, r],
                responsibilities[r] * x[i + 1, r],
            )
        count = upper = lower = 0.0
        for r in range(size):
            count, upper, lower = (
                count + responsibilities[r],
                upper + weighted[0, r],
                lower + weighted[1, r],
            )
        total[1, i] += upper
        total[1, i + 1] += lower
        for j in range(0, i + 1, 4):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
            for r in range(size):
                a, b = weighted[0, r], weighted[1, r]
                x0, x1, x2, x3 = x[j, r], x[j + 1, r], x[j + 2, r], x[j + 3, r]
                a0, a1, a2, a3 = a0 + a * x0, a1 + a * x1, a2 + a * x2, a3 + a * x3
                b0, b1, b2, b3 = b0 + b * x0, b1 + b * x1, b2 + b * x2, b3 + b * x3
            patch = a0, a1, a2, a3, b0, b1, b2, b3
            for t in range(8):
                total[2 + i + t // 4, j + t % 4] += patch[t]
    total[0, 0] += count


# Missing values under a full covariance (Ghahramani and Jordan 1994).


def _grouped(rows: Floats) -> tuple[Ints, Ints]:
    """An order that groups rows which lack the same columns, and their patterns in that order."""
    patterns = np.empty(len(rows), np.int64)
    _hash_patterns(patterns, rows)
    order = (patterns >> 48).astype(np.int16).argsort(kind="stable")  # A radix sort.
    return order, patterns[order]


@kernel
def _hash_patterns(patterns: Ints, rows: Floats) -> None:
    for r in range(len(rows)):
        pattern = np.int64(0)
        for j in range(rows.shape[1]):
            pattern = ((pattern ^ (pattern >> 29)) + math.isnan(rows[r, j])) * 0x2545F4914F6CDD1D
        patterns[r] = pattern


@jitable(fastmath=True, allocates=False)
def _impute(
    x: Floats,
    patterns: Ints,
    start: int,
    size: int,
    precision: Floats,
    absent: Array,
    swept: Floats,
) -> tuple[int, int, float]:
    """Impute conditional means to the centred rows that share the pattern at `start`.

    Returns where those rows stop, how many columns they lack, and what turns a filled row's
    log-density into that of its observed part. `absent` gets the lacking columns, and those
    columns of `swept` their conditional covariance.
    """
    d, stop, lost = len(absent), start + 1, 0
    while stop < size and patterns[stop] == patterns[start]:
        stop += 1
    for j in range(d):
        if math.isnan(x[j, start]):
            absent[lost] = j
            for t in range(d):
                swept[lost, t] = precision[j, t]
            lost += 1
    gain = lost * LOG_ROOT_TWO_PI
    for a in range(lost):  # Gauss-Jordan elimination, in place.
        pivot, swept[a, absent[a]] = swept[a, absent[a]], 1.0
        gain -= 0.5 * np.log(pivot)
        for t in range(d):
            swept[a, t] /= pivot
        for b in range(lost):
            if b != a:
                factor, swept[b, absent[a]] = swept[b, absent[a]], 0.0
                for t in range(d):
                    swept[b, t] -= factor * swept[a, t]
    low, high = np.uint64(start), np.uint64(stop)  # Unsigned, or the loops would not vectorise.
    for a in range(lost):
        j, skipped = absent[a], 0
        for r in range(low, high):
            x[j, r] = 0.0
        for t in range(d):
            if skipped < lost and t == absent[skipped]:
                skipped += 1
            else:
                slope = swept[a, t]
                for r in range(low, high):
                    x[j, r] -= slope * x[t, r]
    return stop, lost, gain


# Tiles.


@inlined
def _padded(columns: int) -> int:
    return (columns + 3) // 4 * 4


@inlined
def _load(tile: Floats, rows: Floats) -> int:
    """Copy `rows` into the columns of `tile`, and return how many there are."""
    for first in range(0, len(rows), _BAND):
        band = rows[first : first + _BAND]
        for j in range(rows.shape[1]):
            for r in range(len(band)):
                tile[j, np.uint64(first + r)] = band[r, j]
    return len(rows)


@inlined
def _four(matrix: Floats, i: int, j: int) -> tuple[float, ...]:
    return matrix[i, j], matrix[i, j + 1], matrix[i, j + 2], matrix[i, j + 3]
