"""Kernels for diagonal and spherical covariances. A missing value simply drops out of a density."""

import math

import numpy as np

from streamopt.core.arrays import Floats
from streamopt.core.compilation import kernel
from streamopt.mixtures.correlated import LOG_ROOT_TWO_PI

_TILE = 128


@kernel(fastmath=True)
def factorise(weights: Floats, variances: Floats, units: Floats) -> tuple[Floats, Floats, float]:
    """As `correlated.factorise`. Each column's factors are its variance and its log-density."""
    k, d = len(weights), len(units)
    factors, peaks = np.empty((k, 2, d)), np.empty(k)
    tightness = 0.0
    for c in range(k):
        peaks[c] = math.log(weights[c])
        for j in range(d):
            variance = variances[c, 0, j % variances.shape[2]]
            factors[c, 0, j] = variance
            factors[c, 1, j] = -0.5 * math.log(variance) - LOG_ROOT_TWO_PI
            peaks[c] += factors[c, 1, j]
            tightness += units[j] / variance if variance > 0 else math.inf
    return factors, peaks, tightness


@kernel(fastmath=True)
def log_densities(rows: Floats, means: Floats, factors: Floats, peaks: Floats) -> Floats:
    """log(weight * density), by component and row."""
    n, d = rows.shape
    result, tile = np.empty((len(means), n)), np.empty((d, _TILE + 8))
    for first in range(0, n, _TILE):
        part = rows[first : first + _TILE]
        size = len(part)
        for r in range(size):
            for j in range(d):
                tile[j, r] = part[r, j]
        for c in range(len(means)):
            out, peak = result[c, first:], peaks[c]
            for r in range(size):
                out[r] = peak
            for j in range(d):
                mean, curvature, height = means[c, j], 0.5 / factors[c, 0, j], factors[c, 1, j]
                for r in range(size):
                    x = tile[j, r] - mean
                    out[r] -= height if math.isnan(x) else curvature * x * x
    return result


@kernel(fastmath=True)
def moments(
    rows: Floats, shares: Floats, means: Floats, factors: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each component's sums of 1, x and x**2, with x taken from its mean."""
    (n, d), k = rows.shape, len(means)
    counts, sums, squares = np.zeros(k), np.zeros((k, d)), np.zeros((k, 1, d))
    for r in range(n):
        for c in range(k):
            share = shares[c, r]
            if share > 0:
                counts[c] += share
                for j in range(d):
                    x, variance = rows[r, j] - means[c, j], factors[c, 0, j]
                    sums[c, j] += share * (0.0 if math.isnan(x) else x)
                    squares[c, 0, j] += share * (variance if math.isnan(x) else x * x)
    return counts, sums, squares
