"""From log-densities to responsibilities: the share that each component has in each row."""

import math

import numpy as np

from streamopt.mixtures.tiles import inlined
from streamopt.support.arrays import Floats
from streamopt.support.compilation import kernel

NEGLIGIBLE = -40.0
"""A share below exp(-40) is lost in rounding, so a fit may skip it."""

UNDERFLOW = -708.0

_ROOT_HALF = int(np.sqrt(0.5).view(np.int64))  # As bits.


@kernel(fastmath=True)
def normalise(
    shares: Floats, scores: Floats, weights: Floats, labels: Floats, hard: bool, cutoff: float
) -> float:
    """Turn log-densities into weighted responsibilities. Returns the total of `scores`."""
    k, n = shares.shape
    totals = np.zeros(n)
    for r in range(len(labels)):
        if labels[r] >= 0:
            for c in range(k):
                if c != labels[r]:
                    shares[c, r] = -math.inf
    for r in range(n):
        scores[r] = -math.inf
    for c in range(k):
        for r in range(n):
            scores[r] = shares[c, r] if shares[c, r] > scores[r] else scores[r]
    for c in range(k):
        if hard:
            for r in range(n):
                shares[c, r] = 1 - totals[r] if shares[c, r] == scores[r] else 0.0
                totals[r] += shares[c, r]
        else:
            for r in range(n):
                share = _exp(shares[c, r] - scores[r], cutoff)
                shares[c, r] = share
                totals[r] += share
    for r in range(n):
        scores[r] += _log(totals[r])
    for r in range(n):
        totals[r] = (weights[r] if len(weights) else 1.0) / totals[r]
    for c in range(k):
        for r in range(n):
            shares[c, r] *= totals[r]
    value = 0.0
    for r in range(n):  # Apart from the stores, as `tiles` explains.
        value += (weights[r] if len(weights) else 1.0) * scores[r]
    return value


@inlined
def _exp(x: float, cutoff: float) -> float:
    """exp(x) for x <= 0, or 0 below `cutoff`. A call to the C library would not vectorise."""
    power = (x if x > cutoff else cutoff) * (1 / math.log(2))
    whole = np.rint(power)
    rest = (power - whole) * math.log(2)
    square = rest * rest
    even = ((square + 840) * square + 75600) * square + 665280  # The Padé approximant of order 6.
    odd = ((42 * square + 10080) * square + 332640) * rest
    scale = np.int64((np.int64(np.int32(whole)) + 1023) << 52).view(np.float64)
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
