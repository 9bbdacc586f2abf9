"""Starts for point masses and tight clusters among other rows, which k-means cannot see.

A scan along each sorted column finds the run of values that lie closest together, compared with
the runs on either side of it.
"""

import math
from typing import NamedTuple

import numpy as np

from streamopt.mixtures.densities import CORRELATED, stacked
from streamopt.mixtures.mixture import Mixture, remade
from streamopt.mixtures.summary import DataSummary
from streamopt.mixtures.surplus import closest_pairs, merged
from streamopt.mixtures.tables import Table
from streamopt.support.arrays import Floats
from streamopt.support.compilation import kernel

_SCANNED = 2**20  # Numbers. A larger table is thinned to so many.
_SHORTEST = 4  # Rows in a run. Fewer could not repay a component's parameters.
_WIDEST = 0.05  # Of the column's scale. EM finds anything wider unaided.
_AS_NARROW = 25  # As a ratio of variances. A run may be only the core of its cluster.
_MOST = 3  # Spikes to try.


class Spike(NamedTuple):
    """The share of the rows that crowd together in one column, and their moments in all."""

    column: int
    weight: float
    mean: Floats
    variances: Floats

    def is_in(self, mixture: Mixture, least: Floats) -> bool:
        """Whether a component is already about as narrow in that column, at that place."""
        layers, j = stacked(mixture), self.column
        own = layers[:, min(j, layers.shape[1] - 1), min(j, layers.shape[2] - 1)]
        reach = own + (mixture.means[:, j] - self.mean[j]) ** 2
        return bool((reach < _AS_NARROW * max(self.variances[j], least[j])).any())

    def added_to(self, mixture: Mixture) -> Mixture:
        """`mixture` with its two closest components merged, to make room for this one."""
        pair = closest_pairs(mixture)[0]
        mixture, c, kind = merged(mixture, pair), pair[1], mixture.covariance_type
        weights, means, layers = (
            mixture.weights * (1 - self.weight),
            mixture.means.copy(),
            stacked(mixture).copy(),
        )
        weights[c], means[c] = self.weight, self.mean
        layers[c] = (
            np.diag(self.variances)
            if kind in CORRELATED
            else self.variances
            if kind == "diag"
            else self.variances.mean()
        )
        return remade(mixture, weights, means, layers)


def spikes_in(table: Table, summary: DataSummary) -> list[Spike]:
    """The most surprising runs, if chance would hardly give them."""
    stride = max(1, math.ceil(summary.count * len(summary.scale) / _SCANNED))
    (parts,) = table.total(lambda block: ([block.weighty().rows[::stride].copy()],))
    rows, found = np.concatenate(parts), []
    for j in np.flatnonzero(summary.varies).tolist():
        ordered = np.sort(rows[:, j])
        ordered = ordered[: ordered.searchsorted(np.inf)]
        step = summary.spacing[j] * min(
            1, 2 * summary.values[j] / (1 + np.count_nonzero(np.diff(ordered)))
        )
        for _ in range(_MOST):
            surprise, low, high = _densest(ordered, step, _WIDEST * summary.scale[j])
            if surprise < 2 * math.log(len(rows)):
                break
            found.append((surprise, j, low, high))
            # Its tails go too, or they would be the next.
            ordered = ordered[abs(ordered - (low + high) / 2) > 3 * (high - low)]
    spikes = []
    for _, j, low, high in sorted(found, reverse=True)[:_MOST]:
        own = rows[(low <= rows[:, j]) & (rows[:, j] <= high)]
        own = np.where(np.isnan(own), summary.centre, own)
        # Medians, since in the other columns the rows that fell there by chance lie anywhere.
        middle = np.median(own, axis=0)
        deviations = np.maximum(1.5 * np.median(abs(own - middle), axis=0), summary.resolution)
        deviations[j] = own[:, j].std()
        spikes.append(Spike(j, len(own) / (len(rows) + 1), middle, deviations**2))
    return spikes


@kernel(allocates=False)
def _densest(x: Floats, step: float, widest: float) -> tuple[float, float, float]:
    """The most surprising run: its log-likelihood ratio to its denser flank, and its ends."""
    n, size, best = len(x), _SHORTEST, (0.0, 0.0, 0.0)
    while 3 * size <= n:
        for at in range(0, n - size + 1, size // 4):
            if x[at + size - 1] - x[at] > widest:
                continue
            before, after = at - 2 * size, at + 2 * size  # A run away, clear of the spike's edges.
            left = x[before + size - 1] - x[before] if before >= 0 else math.inf
            right = x[after + size - 1] - x[after] if after + size <= n else math.inf
            ratio = (min(left, right) + step) / (x[at + size - 1] - x[at] + step)
            if 1 < ratio < math.inf and size * (ratio - 1) > best[0]:
                surprise = size * (math.log(ratio) - 1 + 1 / ratio)
                if surprise > best[0]:
                    best = surprise, x[at], x[at + size - 1]
        size *= 2
    return best
