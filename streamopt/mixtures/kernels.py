"""The arithmetic of EM that every kind of covariance shares. `densities` describes the arrays."""

import math

import numpy as np

from streamopt.mixtures.tiles import inlined
from streamopt.support.arrays import Array, Bools, Floats
from streamopt.support.compilation import kernel

WEIGHTS, MEANS, COVARIANCES = range(3)  # The rows of the mask `fixed`.

NEGLIGIBLE = -40.0  # A responsibility below exp(-40) is lost in rounding, so a fit may skip it.
UNDERFLOW = -708.0
_ROOT_HALF = int(np.sqrt(0.5).view(np.int64))  # As bits.
# A mean that jumps far takes the variance's digits with it. Erring high keeps it positive.
_ROUNDING = 2.0**-46

_LEAST_PROBABILITY = 1e-100  # So that a row of categories that no component has seen is possible.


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
    for r in range(n):  # Apart from the stores, as `tiles` explains.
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
        pooled = (count if layers == k else total / layers) * (d // max(width, 1))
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


# Categorical columns. Components go four at a time, so that each code is read once for all four.
# Tables by packed code hold component c's entry at [c // 4, 4 * code + c % 4].


@kernel
def logs_by_code(frequencies: Floats, unpacking: Array) -> Floats:
    """Log-probabilities by packed code. A missing value adds 0."""
    k, size = frequencies.shape
    logs, packed = np.zeros((size + 1, k)), np.zeros(((k + 3) // 4, 4 * len(unpacking)))
    for c in range(k):
        for code in range(size):
            logs[code, c] = math.log(max(frequencies[c, code], _LEAST_PROBABILITY))
        for code in range(len(unpacking)):
            for j in range(unpacking.shape[1]):
                packed[c // 4, 4 * code + c % 4] += logs[unpacking[code, j], c]
    return packed


@kernel(allocates=False)
def add_categories(joint: Floats, codes: Array, logs: Floats) -> None:
    k = len(joint)
    for c in range(0, k, 4):
        own = logs[c // 4]
        for r in range(len(codes)):
            a0 = a1 = a2 = a3 = 0.0
            for j in range(codes.shape[1]):
                at = 4 * np.int64(codes[r, j])
                a0, a1, a2, a3 = a0 + own[at], a1 + own[at + 1], a2 + own[at + 2], a3 + own[at + 3]
            joint[c, r] += a0
            if c + 1 < k:
                joint[c + 1, r] += a1
            if c + 2 < k:
                joint[c + 2, r] += a2
            if c + 3 < k:
                joint[c + 3, r] += a3


@kernel
def count_categories(codes: Array, responsibilities: Floats, unpacking: Array) -> Floats:
    """The sums of the responsibilities, by component and code. The last is for missing values."""
    k = len(responsibilities)
    packed = np.zeros(((k + 3) // 4, 4 * len(unpacking)))
    for c in range(0, k, 4):
        own = packed[c // 4]
        r0, r1 = responsibilities[c], responsibilities[min(c + 1, k - 1)]
        r2, r3 = responsibilities[min(c + 2, k - 1)], responsibilities[min(c + 3, k - 1)]
        for r in range(len(codes)):
            a0, a1, a2, a3 = r0[r], r1[r], r2[r], r3[r]
            for j in range(codes.shape[1]):
                at = 4 * np.int64(codes[r, j])
                own[at] += a0
                own[at + 1] += a1
                own[at + 2] += a2
                own[at + 3] += a3
    counts = np.zeros((k, unpacking[-1, 0] + 1))
    for code in range(len(unpacking)):
        for j in range(unpacking.shape[1]):
            for c in range(k):
                counts[c, unpacking[code, j]] += packed[c // 4, 4 * code + c % 4]
    return counts
