"""Kernels for diagonal and spherical covariances. A missing value simply drops out of a density.

`gaps` is True or None, since Numba compiles away the branches that a None rules out.
"""

import math

import numpy as np

from streamopt.mixtures.tiles import LOG_ROOT_TWO_PI, STRIDE, TILE, four, inlined, load, padded
from streamopt.support.arrays import Floats
from streamopt.support.compilation import kernel

VARIANCE, CURVATURE, HEIGHT = range(3)


@kernel
def factorise(weights: Floats, variances: Floats, units: Floats) -> tuple[Floats, Floats, float]:
    """As `correlated.factorise`, but the factors describe each column's own log-density."""
    k, d = len(weights), len(units)
    factors, peaks = np.zeros((k, 3, padded(d))), np.zeros(k)
    tightness = 0.0
    for c in range(k):
        peaks[c] = math.log(weights[c])
        for j in range(d):
            variance = variances[c, 0, j % variances.shape[2]]
            factors[c, VARIANCE, j], factors[c, CURVATURE, j] = variance, 0.5 / variance
            factors[c, HEIGHT, j] = -0.5 * math.log(variance) - LOG_ROOT_TWO_PI
            peaks[c] += factors[c, HEIGHT, j]
            tightness += units[j] / variance if variance > 0 else math.inf
    return factors, peaks, tightness


@kernel(fastmath=True)
def log_densities(
    result: Floats, rows: Floats, means: Floats, factors: Floats, peaks: Floats, gaps: bool | None
) -> None:
    """Fill `result` with log(weight * density), by component and row."""
    (n, d), width = rows.shape, factors.shape[2]
    tile, mean = np.zeros((width, STRIDE)), np.zeros((1, width))
    for first in range(0, n, TILE):
        size = load(tile, rows[first : first + TILE])
        for c in range(len(means)):
            out, peak, own = result[c, first:], peaks[c], factors[c]
            for r in range(size):
                out[r] = peak
            for j in range(d):
                mean[0, j] = means[c, j]
            for j in range(0, d, 4):
                m, w, h = four(mean, 0, j), four(own, CURVATURE, j), four(own, HEIGHT, j)
                for r in range(size):
                    out[r] -= (
                        _drop(tile[j, r] - m[0], w[0], h[0], gaps)
                        + _drop(tile[j + 1, r] - m[1], w[1], h[1], gaps)
                        + _drop(tile[j + 2, r] - m[2], w[2], h[2], gaps)
                        + _drop(tile[j + 3, r] - m[3], w[3], h[3], gaps)
                    )


@inlined
def _drop(x: float, curvature: float, height: float, gaps: bool | None) -> float:
    return height if gaps is not None and math.isnan(x) else curvature * x * x


@kernel(fastmath=True)
def moments(
    rows: Floats, shares: Floats, means: Floats, factors: Floats, gaps: bool | None
) -> Floats:
    """Each component's sums of 1, x and x**2, with x taken from its mean."""
    (n, d), k = rows.shape, len(means)
    result, tile = np.zeros((k, 3, d)), np.zeros((d, STRIDE))
    for first in range(0, n, TILE):
        size = load(tile, rows[first : first + TILE])
        for c in range(k):
            own, count = shares[c, first:], 0.0
            for r in range(size):
                count += own[r]
            result[c, 0, 0] += count
            for j in range(d):
                mean, variance, total, square = means[c, j], factors[c, VARIANCE, j], 0.0, 0.0
                for r in range(size):
                    x = tile[j, r] - mean
                    is_gap = gaps is not None and math.isnan(x)
                    total += 0.0 if is_gap else own[r] * x
                    square += own[r] * variance if is_gap else own[r] * x * x
                result[c, 1, j] += total
                result[c, 2, j] += square
    return result
