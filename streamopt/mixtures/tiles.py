"""The Gaussians' log-densities and moments, which take nearly all of a large fit's time.

Rows are held in transposed tiles, so that SIMD runs along them at any width. Columns are padded
with zeros to a multiple of four, so that products can be taken in patches that fit the registers.
No `fastmath` loop may both sum and store. Whether it is vectorised would depend on where the arrays
lie in memory, and so would the last bits of its sum.
"""

import math

import numpy as np

from streamopt.support.arrays import Array, Floats, Ints
from streamopt.support.compilation import jitable, kernel
from streamopt.support.linalg import cholesky

VARIANCE, CURVATURE, HEIGHT = range(3)  # The factors of a diagonal covariance.

ELONGATION = 1e5
"""A component's unit of variance is at least its own over this, or rounding would hide a floor."""

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

TILE = 256
STRIDE = TILE + 8  # At a power of two, a tile's columns would evict each other from the cache.
_BAND = 32  # Rows that stay in the cache while they are transposed.

inlined = jitable(fastmath=True, forceinline=True, allocates=False)


# Diagonal and spherical covariances.


@kernel
def factorise_independent(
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
def independent_log_densities(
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
def independent_moments(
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


def factorise_correlated(
    weights: Floats, covariances: Floats, units: Floats
) -> tuple[Floats, Floats, float]:
    """Inverse Cholesky factors, each component's log-density at its mean, and the tightness."""
    d, width = len(units), _padded(len(units))
    whitening, peaks = np.zeros((len(covariances), width, width)), np.empty(len(weights))
    return (
        whitening,
        peaks,
        _invert(whitening, peaks, np.zeros((d, d)), weights, covariances, units),
    )


@kernel(fastmath=True, allocates=False)
def _invert(
    whitening: Floats,
    peaks: Floats,
    lower: Floats,
    weights: Floats,
    covariances: Floats,
    units: Floats,
) -> float:
    count, d, tightness = len(covariances), len(units), 0.0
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
    return tightness


@kernel(fastmath=True)
def correlated_log_densities(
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


def correlated_moments(
    rows: Floats, responsibilities: Floats, means: Floats, missing: tuple[Ints, Floats] | None
) -> Floats:
    """Each component's sums of 1, x and the lower triangle of xx', with x taken from its mean."""
    width = _padded(rows.shape[1])
    result = np.zeros((len(means), 2 + width, width))
    _sum_correlated(result, np.empty(TILE, np.uint8), rows, responsibilities, means, missing)
    return result


@kernel(fastmath=True)
def _sum_correlated(
    result: Floats,
    members: Array,
    rows: Floats,
    responsibilities: Floats,
    means: Floats,
    missing: tuple[Ints, Floats] | None,
) -> None:
    (n, d), (k, _, width) = rows.shape, result.shape
    tile, centred = np.zeros((d, STRIDE)), np.zeros((width, STRIDE))
    weighted, kept = np.zeros((2, STRIDE)), np.zeros(TILE)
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


@kernel(fastmath=True)
def whiten(rows: Floats, origin: Floats, w: Floats) -> Floats:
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


def grouped(rows: Floats) -> tuple[Ints, Ints]:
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
