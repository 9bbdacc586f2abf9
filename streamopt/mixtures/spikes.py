"""Starts for point masses and tight clusters among other rows, which k-means cannot see.

A scan along each sorted column finds the run of values that lie closest together, compared with
the runs on either side of it.
"""

import math
from typing import NamedTuple

import numpy as np

from streamopt.mixtures.densities import CORRELATED, stacked
from streamopt.mixtures.mixture import Mixture, remade, variances_of
from streamopt.mixtures.options import COLLAPSE
from streamopt.mixtures.summary import DataSummary
from streamopt.mixtures.surplus import closest_pairs, merged
from streamopt.mixtures.tables import Table
from streamopt.support.arrays import Floats
from streamopt.support.compilation import kernel

_SCANNED = 2**20  # Numbers. A larger table is thinned to so many.
_SHORTEST = 4  # Rows in a run. Fewer could not repay a component's parameters.
_WIDEST = 0.05  # Of the column's scale. EM finds anything wider unaided.
_ON_A_POINT = 6 * math.sqrt(COLLAPSE)  # Of the column's scale: what a collapsed component spans.
_MOST = 3  # Runs in one column.


class Spike(NamedTuple):
    """`size` of the `among` values in one column of `rows` crowd between `low` and `high`."""

    surprise: float
    column: int
    low: float
    high: float
    blur: float
    size: int
    among: int
    rows: Floats

    def is_in(self, mixture: Mixture) -> bool:
        """Whether the mixture expects about as many values there, as at a cluster's own peak."""
        (k, d), j = mixture.means.shape, self.column
        widths = np.sqrt(2 * np.broadcast_to(variances_of(mixture), (k, d))[:, j])
        ends = np.array([[self.low - self.blur / 2], [self.high + self.blur / 2]])
        below, above = np.vectorize(math.erf, [float])((ends - mixture.means[:, j]) / widths)
        expected = max(self.among * float(mixture.weights @ (above - below)) / 2, 1e-100)
        surprise = self.size * math.log(self.size / expected) - self.size + expected
        return expected > self.size or surprise < math.log(self.among)

    def added_to(self, mixture: Mixture, summary: DataSummary) -> Mixture:
        """`mixture` with its two closest components merged, to make room for this one."""
        values = self.rows[:, self.column]
        own = self.rows[(self.low <= values) & (values <= self.high)]
        own = np.where(np.isnan(own), summary.centre, own)
        # Medians, since in the other columns the rows that fell there by chance lie anywhere.
        middle = np.median(own, axis=0)
        variances = np.maximum(1.5 * np.median(abs(own - middle), axis=0), summary.resolution) ** 2
        variances[self.column] = own[:, self.column].var()
        pair, share = closest_pairs(mixture)[0], len(own) / (len(values) + 1)
        mixture, c = merged(mixture, pair), pair[1]
        weights, means = mixture.weights * (1 - share), mixture.means.copy()
        weights[c], means[c], layers = share, middle, stacked(mixture).copy()
        if mixture.covariance_type in CORRELATED:
            layers[c] = np.diag(variances)
        else:
            layers[c] = variances if mixture.covariance_type == "diag" else variances.mean()
        return remade(mixture, weights, means, layers)


def spikes_in(table: Table, summary: DataSummary) -> list[Spike]:
    """The runs that chance would hardly give, from the most surprising."""
    stride = max(1, math.ceil(summary.count * len(summary.scale) / _SCANNED))
    (parts,) = table.total(lambda block: ([block.weighty().rows[::stride].copy()],))
    rows, found = np.concatenate(parts), []
    chance = 2 * math.log(len(rows))
    for j in np.flatnonzero(summary.varies).tolist():
        ordered = np.sort(rows[:, j])
        ordered = whole = ordered[: ordered.searchsorted(np.inf)]
        distinct = 1 + np.count_nonzero(ordered[1:] != ordered[:-1])
        step = summary.spacing[j] * min(1, 2 * summary.values[j] / distinct)
        for _ in range(_MOST):
            surprise, low, high = _densest(ordered, step, _WIDEST * summary.scale[j], chance)
            if surprise == chance:
                break
            size = int(whole.searchsorted(high, "right") - whole.searchsorted(low))
            blur = max(step, _ON_A_POINT * summary.scale[j])
            found.append(Spike(surprise, j, low, high, blur, size, len(whole), rows))
            # Its tails go too, or they would be the next.
            tail = 2.5 * (high - low)
            ordered = np.delete(
                ordered,
                slice(ordered.searchsorted(low - tail), ordered.searchsorted(high + tail, "right")),
            )
    return sorted(found, key=lambda spike: -spike.surprise)


@kernel(allocates=False)
def _densest(x: Floats, step: float, widest: float, chance: float) -> tuple[float, float, float]:
    """The most surprising run's log-likelihood ratio to its denser flank, and its ends."""
    n, size, best = len(x), _SHORTEST, (chance, 0.0, 0.0)
    while 3 * size <= n:
        least = math.exp(min(best[0] / size, 700.0))  # No smaller ratio could be more surprising.
        for at in range(0, n - size + 1, size // 4):
            width = x[at + size - 1] - x[at]
            if width > widest:
                continue
            before, after = at - 2 * size, at + 2 * size  # A run away, clear of the spike's edges.
            left = x[before + size - 1] - x[before] if before >= 0 else math.inf
            right = x[after + size - 1] - x[after] if after + size <= n else math.inf
            flank = min(left, right) + step
            if least * (width + step) < flank < math.inf:
                ratio = flank / (width + step)
                surprise = size * (math.log(ratio) - 1 + 1 / ratio)
                if surprise > best[0]:
                    best = surprise, x[at], x[at + size - 1]
        size *= 2
    return best
