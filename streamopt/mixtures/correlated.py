"""Kernels for full and tied covariances, each over one block of rows.

Rows are copied into transposed tiles, so that SIMD runs along them whatever their width. Columns
are padded with zeros to a multiple of four, so that products can be taken in patches that fit
the registers. Missing values get their conditional moments (Ghahramani and Jordan 1994).
"""

import math

import numpy as np

from streamopt.core.arrays import Array, Floats, Ints
from streamopt.core.compilation import kernel, rule

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

ELONGATION = 1e5
"""A component's unit of variance is at least its own over this, or rounding would hide a floor."""

_TILE = 256
_STRIDE = _TILE + 8  # At a power of two, a tile's columns would evict each other from the cache.

_inlined = rule(fastmath=True, forceinline=True, _nrt=False)


@kernel(fastmath=True)
def factorise(weights: Floats, covariances: Floats, units: Floats) -> tuple[Floats, Floats, float]:
    """Inverse Cholesky factors, each component's log-density at its mean, and the tightness.

    Tightness is the sum of `units` over variances, along all axes of all components. It is not
    finite if a covariance is singular.
    """
    count, d = len(covariances), len(units)
    padded = (d + 3) // 4 * 4
    whitening, lower = np.zeros((count, padded, padded)), np.zeros((1, d, d))
    peaks = np.zeros(len(weights))
    tightness = 0.0
    for c in range(count):
        for i in range(d):
            for j in range(i + 1):
                rest = covariances[c, i, j]
                for t in range(j):
                    rest -= lower[0, i, t] * lower[0, j, t]
                lower[0, i, j] = rest / lower[0, j, j] if j < i else math.sqrt(rest)
            whitening[c, i, i] = 1 / lower[0, i, i]
            for j in range(i):
                factor = lower[0, i, j] * whitening[c, i, i]
                for t in range(j + 1):
                    whitening[c, i, t] -= factor * whitening[c, j, t]
            for j in range(i + 1):
                unit = max(units[j], covariances[c, j, j] / ELONGATION)
                tightness += whitening[c, i, j] * whitening[c, i, j] * unit
    for c in range(len(weights)):
        peaks[c] = math.log(weights[c]) - d * LOG_ROOT_TWO_PI
        for i in range(d):
            peaks[c] += math.log(whitening[c % count, i, i])
    return whitening, peaks, tightness


@kernel(fastmath=True)
def log_densities(
    rows: Floats, means: Floats, whitening: Floats, peaks: Floats, gaps: tuple[Ints, Floats] | None
) -> Floats:
    """log(weight * density), by component and row.

    `gaps` holds each row's pattern of missing values, and the precision matrices.
    """
    (n, d), padded = rows.shape, whitening.shape[1]
    result = np.empty((len(means), n))
    tile, centred = np.empty((d, _STRIDE)), np.zeros((padded, _STRIDE))
    white = np.empty((4, _STRIDE))
    if gaps is not None:
        absent, swept = np.empty(d, np.int64), np.empty((d, d))
    for first in range(0, n, _TILE):
        part = rows[first : first + _TILE]
        size = len(part)
        for r in range(size):
            for j in range(d):
                tile[j, r] = part[r, j]
        for c in range(len(means)):
            out, peak, own = result[c, first:], peaks[c], c % len(whitening)
            for r in range(size):
                out[r] = peak
            for j in range(d):
                mean = means[c, j]
                for r in range(size):
                    centred[j, r] = tile[j, r] - mean
            if gaps is not None:
                patterns, precision, start = gaps[0][first:], gaps[1][own], 0
                while start < size:
                    stop, _, gain = _impute(
                        centred, patterns, start, size, precision, absent, swept
                    )
                    for r in range(start, stop):
                        out[r] += gain
                    start = stop
            _subtract_half_squares(out, whitening[own], centred, size, white)
    return result


@kernel(fastmath=True)
def moments(
    rows: Floats, shares: Floats, means: Floats, gaps: tuple[Ints, Floats] | None
) -> tuple[Floats, Floats, Floats]:
    """Each component's sums of 1, x and the lower triangle of xx', with x taken from its mean."""
    (n, d), k = rows.shape, len(means)
    padded = (d + 3) // 4 * 4
    counts, sums, squares = np.zeros(k), np.zeros((k, d)), np.zeros((k, padded, padded))
    tile, roots = np.zeros((padded, _STRIDE)), np.empty(_TILE)
    members = np.empty(n, np.uint32)
    if gaps is not None:
        absent, swept = np.empty(d, np.int64), np.empty((d, d))
        patterns = np.empty(_TILE, np.int64)
    for c in range(k):
        found = 0  # Most rows have no share in most components.
        for r in range(n):
            members[np.uint64(found)] = r
            found += shares[c, r] > 0
        for first in range(0, found, _TILE):
            chosen, size = members[first:], min(_TILE, found - first)
            for r in range(size):
                roots[r] = shares[c, chosen[r]]
            for j in range(d):
                for r in range(size):
                    tile[j, r] = rows[chosen[r], j]
                mean = means[c, j]
                for r in range(size):
                    tile[j, r] -= mean
            if gaps is not None:
                for r in range(size):
                    patterns[r] = gaps[0][chosen[r]]
                precision, start = gaps[1][c % len(gaps[1])], 0
                while start < size:
                    stop, lost, _ = _impute(tile, patterns, start, size, precision, absent, swept)
                    share = 0.0
                    for r in range(start, stop):
                        share += roots[r]
                    for a in range(lost):
                        for b in range(lost):
                            squares[c, absent[a], absent[b]] += share * swept[a, absent[b]]
                    start = stop
            total = 0.0
            for r in range(size):
                total += roots[r]
                roots[r] = math.sqrt(roots[r])
            counts[c] += total
            for j in range(d):
                total = 0.0
                for r in range(size):
                    tile[j, r] *= roots[r]
                    total += tile[j, r] * roots[r]
                sums[c, j] += total
            _add_products(squares[c], tile, d, size)
    return counts, sums, squares


@_inlined
def _subtract_half_squares(out: Floats, w: Floats, x: Floats, size: int, z: Floats) -> None:
    """out -= |wx|**2 / 2, for lower triangular w."""
    for i in range(0, len(w), 4):
        for r in range(size):
            z[0, r] = z[1, r] = z[2, r] = z[3, r] = 0.0
        for j in range(0, i, 4):
            w0, w1, w2, w3 = (
                _four(w, i, j),
                _four(w, i + 1, j),
                _four(w, i + 2, j),
                _four(w, i + 3, j),
            )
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


@_inlined
def _four(matrix: Floats, i: int, j: int) -> tuple[float, ...]:
    return matrix[i, j], matrix[i, j + 1], matrix[i, j + 2], matrix[i, j + 3]


@_inlined
def _plus_dot(total: float, a: tuple[float, ...], b: tuple[float, ...]) -> float:
    return total + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


@_inlined
def _add_products(total: Floats, x: Floats, d: int, size: int) -> None:
    """total += xx', in the patches of two by four that cover the lower triangle."""
    for i in range(0, d, 2):
        for j in range(0, i + 1, 4):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
            for r in range(size):
                a, b = x[i, r], x[i + 1, r]
                x0, x1, x2, x3 = x[j, r], x[j + 1, r], x[j + 2, r], x[j + 3, r]
                a0, a1, a2, a3 = a0 + a * x0, a1 + a * x1, a2 + a * x2, a3 + a * x3
                b0, b1, b2, b3 = b0 + b * x0, b1 + b * x1, b2 + b * x2, b3 + b * x3
            patch = a0, a1, a2, a3, b0, b1, b2, b3
            for t in range(8):
                total[i + t // 4, j + t % 4] += patch[t]


@rule(fastmath=True, _nrt=False)
def _impute(
    x: Floats,
    patterns: Ints,
    start: int,
    size: int,
    precision: Floats,
    absent: Array,
    swept: Floats,
) -> tuple[int, int, float]:
    """Put conditional means in the gaps of the centred rows that share the pattern at `start`.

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
        gain -= 0.5 * math.log(pivot)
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


@kernel(fastmath=True)
def gap_patterns(rows: Floats) -> Ints:
    """For each row, a 64-bit hash of which values it lacks."""
    patterns = np.empty(len(rows), np.int64)
    for r in range(len(rows)):
        pattern = 0
        for j in range(rows.shape[1]):
            pattern = ((pattern ^ (pattern >> 29)) + math.isnan(rows[r, j])) * 0x2545F4914F6CDD1D
        patterns[r] = pattern
    return patterns
