"""Kernels for full and tied covariances, each over one block of rows.

`gaps` is None, or holds each row's pattern of missing values and the precision matrices.
"""

import math

import numpy as np

from streamopt.mixtures.gaps import impute
from streamopt.mixtures.tiles import LOG_ROOT_TWO_PI, STRIDE, TILE, four, inlined, load, padded
from streamopt.support.arrays import Floats, Ints
from streamopt.support.compilation import kernel

ELONGATION = 1e5
"""A component's unit of variance is at least its own over this, or rounding would hide a floor."""


@kernel(fastmath=True)
def factorise(weights: Floats, covariances: Floats, units: Floats) -> tuple[Floats, Floats, float]:
    """Inverse Cholesky factors, each component's log-density at its mean, and the tightness.

    Tightness is the sum of `units` over variances, along all axes of all components. It is not
    finite if a covariance is singular.
    """
    count, d = len(covariances), len(units)
    width = padded(d)
    whitening, lower = np.zeros((count, width, width)), np.zeros((1, d, d))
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
    result: Floats,
    rows: Floats,
    means: Floats,
    whitening: Floats,
    peaks: Floats,
    gaps: tuple[Ints, Floats] | None,
) -> None:
    """Fill `result` with log(weight * density), by component and row."""
    (n, d), width = rows.shape, whitening.shape[1]
    tile, centred = np.zeros((d, STRIDE)), np.zeros((width, STRIDE))
    white = np.zeros((4, STRIDE))
    if gaps is not None:
        absent, swept = np.empty(d, np.int64), np.zeros((d, d))
    for first in range(0, n, TILE):
        size = load(tile, rows[first : first + TILE])
        for c in range(len(means)):
            out, peak, own = result[c, first:], peaks[c], c % len(whitening)
            for r in range(size):
                out[r] = peak
            _centre(centred, tile, means[c], size)
            if gaps is not None:
                patterns, precision, start = gaps[0][first:], gaps[1][own], 0
                while start < size:
                    stop, _, gain = impute(centred, patterns, start, size, precision, absent, swept)
                    for r in range(start, stop):
                        out[r] += gain
                    start = stop
            _subtract_half_squares(out, whitening[own], centred, size, white)


@kernel(fastmath=True)
def moments(
    rows: Floats, shares: Floats, means: Floats, gaps: tuple[Ints, Floats] | None
) -> Floats:
    """Each component's sums of 1, x and the lower triangle of xx', with x taken from its mean."""
    (n, d), k = rows.shape, len(means)
    width = padded(d)
    result = np.zeros((k, 2 + width, width))
    tile, centred = np.zeros((d, STRIDE)), np.zeros((width, STRIDE))
    weighted, kept, members = np.zeros((2, STRIDE)), np.zeros(TILE), np.empty(TILE, np.uint8)
    if gaps is not None:
        absent, swept = np.empty(d, np.int64), np.zeros((d, d))
        patterns = np.empty(TILE, np.int64)
    for first in range(0, n, TILE):
        size = load(tile, rows[first : first + TILE])
        for c in range(k):
            own, found = shares[c, first:], 0
            for r in range(size):
                found += own[r] > 0
            if 3 * found > size:
                found = size
                _centre(centred, tile, means[c], size)
                if gaps is not None:
                    for r in range(size):
                        members[r] = r
            else:  # Where components are distinct, most rows have no share in most of them.
                found = 0
                for r in range(size):
                    members[np.uint64(found)] = r
                    found += own[r] > 0
                for r in range(found):
                    kept[r] = own[members[r]]
                    for j in range(d):
                        centred[j, r] = tile[j, members[r]] - means[c, j]
                own = kept
            if gaps is not None:
                for r in range(found):
                    patterns[r] = gaps[0][first + members[r]]
                precision, start = gaps[1][c % len(gaps[1])], 0
                while start < found:
                    stop, lost, _ = impute(
                        centred, patterns, start, found, precision, absent, swept
                    )
                    share = 0.0
                    for r in range(start, stop):
                        share += own[r]
                    for a in range(lost):
                        for b in range(lost):
                            result[c, 2 + absent[a], absent[b]] += share * swept[a, absent[b]]
                    start = stop
            if found:
                _add_moments(result[c], centred, own, d, found, weighted)
    return result


@kernel(fastmath=True)
def whitened(rows: Floats, origin: Floats, w: Floats) -> Floats:
    """(rows - origin) @ w. BLAS would start threads of its own inside ours."""
    (n, d), width = rows.shape, len(w)
    result, x = np.zeros((n, d)), np.zeros((1, width))
    for r in range(n):
        for j in range(d):
            x[0, j] = rows[r, j] - origin[j]
        for j in range(0, d, 4):
            part = four(x, 0, j)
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
            w0, w1 = four(w, i, j), four(w, i + 1, j)
            w2, w3 = four(w, i + 2, j), four(w, i + 3, j)
            for r in range(size):
                column = x[j, r], x[j + 1, r], x[j + 2, r], x[j + 3, r]
                z[0, r] = _plus_dot(z[0, r], w0, column)
                z[1, r] = _plus_dot(z[1, r], w1, column)
                z[2, r] = _plus_dot(z[2, r], w2, column)
                z[3, r] = _plus_dot(z[3, r], w3, column)
        w0, w1, w2, w3 = four(w, i, i), four(w, i + 1, i), four(w, i + 2, i), four(w, i + 3, i)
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
    total: Floats, x: Floats, shares: Floats, d: int, size: int, weighted: Floats
) -> None:
    """Add to the sums of 1, of x and, in patches of two by four, of xx'."""
    for i in range(0, d, 2):
        for r in range(size):
            weighted[0, r], weighted[1, r] = shares[r] * x[i, r], shares[r] * x[i + 1, r]
        count = upper = lower = 0.0
        for r in range(size):
            count, upper, lower = count + shares[r], upper + weighted[0, r], lower + weighted[1, r]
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
