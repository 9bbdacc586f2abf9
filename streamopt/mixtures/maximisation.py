"""The M-step of a Gaussian mixture, and how far it moved.

Covariances come stacked: (k, d, d) if full, (1, d, d) if tied, (k, 1, d) if diagonal and
(k, 1, 1) if spherical. An axis of length one is an axis over which the estimate is pooled.
"""

import math

from streamopt.support.arrays import Bools, Floats
from streamopt.support.compilation import kernel

WEIGHTS, MEANS, COVARIANCES = range(3)

# A mean that jumps far takes the variance's digits with it. Erring high keeps it positive.
_ROUNDING = 2.0**-46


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
        pooled = (count if layers == k else total) * (d // width)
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
            variance = stacked[
                c if layers > 1 else 0, j if height > 1 else 0, j if width > 1 else 0
            ]
            change = means[c, j] - other_means[c, j]
            total += change / variance * change
            for i in range(height if c < layers and j < width else 0):
                change = stacked[c, i, j] - other_stacked[c, i, j]
                total += change / variance * (change / stacked[c, i, i if height > 1 else j])
    return math.sqrt(total)
