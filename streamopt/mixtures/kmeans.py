"""First guesses at the clusters, by k-means on the sample.

Seeds come from greedy k-means++ (Arthur and Vassilvitskii 2007), or at random. Columns are first
weighed by their overall variance, so that their units do not matter. That hides a column along
which clusters lie far apart, so each further try weighs them by the variance within the clusters
of the try before. Clusters that lie side by side at a slant show along the principal axes.
"""

import math
from typing import NamedTuple

import numpy as np

from streamopt.core.randomness import drawing
from streamopt.mixtures.categories import Layout
from streamopt.mixtures.densities import CORRELATED
from streamopt.mixtures.summary import DataSummary
from streamopt.mixtures.tables import ABSENT
from streamopt.support.arrays import Array, Bools, Floats
from streamopt.support.compilation import jitable, kernel

STARTS = ("k-means++", "random")
CHAIN = 3
"""How many tries follow from each other."""

_SAME_LOOSENESS, _SAME_CENTRE = 0.1, 0.25  # Guesses so alike would lead EM to one maximum.
_SLANTED = 0.25  # Unless some axis has less variance than this, the columns hide nothing.
_COMMON = 16  # Categories of one column that k-means tells apart.
_STILL_FALLING = 0.998  # Once a step keeps more of the cost, EM can do the rest.


class Guess(NamedTuple):
    """Centres, and how the rows lie about them.

    Attributes:
        variances: Along each column, or with `axes` along each row of that.
        looseness: The logarithm of the volume that those make.
        frequencies: About how often each category comes with each centre.
    """

    means: Floats
    variances: Floats
    looseness: float = 0.0
    frequencies: Floats = ABSENT
    axes: Floats | None = None

    def covariance(self) -> Floats:
        axes = self.axes
        return np.diag(self.variances) if axes is None else axes.T * self.variances @ axes

    def resembles(self, other: "Guess") -> bool:
        """Whether each centre is within a quarter of a deviation of one of the other's."""
        if abs(self.looseness - other.looseness) > _SAME_LOOSENESS or self.axes is not other.axes:
            return False
        variances = self.variances if self.axes is None else self.covariance().diagonal()
        apart = ((self.means[:, None] - other.means) ** 2 / variances).sum(axis=2)
        if self.frequencies.size:
            apart += ((self.frequencies[:, None] - other.frequencies) ** 2).sum(axis=2)
        return bool(apart.min(axis=1).max() < _SAME_CENTRE**2)


class KMeans:
    """Makes guesses of `k` centres for one data set."""

    def __init__(self, summary: DataSummary, k: int, covariance: str, layout: Layout) -> None:
        self._summary, self._k, self._layout = summary, k, layout
        self._alike, self._may_turn = covariance == "spherical", covariance in CORRELATED
        _, rows, weights, labels, codes = summary.sample
        self._spread = summary.common(summary.spread) if self._alike else summary.spread
        self._columns = ((rows - summary.centre) / self._spread).T.copy()
        weights = weights if len(weights) else np.ones(len(rows))
        self._weights = weights / weights.sum()
        # A column of few values would look ever tighter as the clusters split along it.
        self._least = (np.minimum(summary.spacing, 2 * summary.spread) / self._spread) ** 2 / 12
        self._counted = self._informative() if self._may_turn else summary.varies
        if layout.size:  # Each common category is a column of 0 and 1, whose weight hardly adapts.
            self._common, indicators = _indicators(codes, layout)
            self._columns = np.vstack([self._columns, indicators])
            self._least = np.append(self._least, np.ones(len(indicators)))
            self._counted = np.append(self._counted, np.ones(len(indicators), bool))
        # Labelled components are seeded first, at their means, so that the rest avoid them.
        known = np.unique(labels[labels >= 0]).astype(int).tolist() if len(labels) else []
        self._places = np.argsort(known + [c for c in range(k) if c not in known])
        self._pins, self._known = np.full(len(labels), -1.0), len(known)
        for place, c in enumerate(known):
            self._pins[labels == c] = place

    def tries(
        self,
        start: str,
        seed: int,
        count: int,
        lane: int = 0,
        steps: int = 20,
        turned: bool = False,
    ) -> list[Guess]:
        """A chain of `count` guesses, each refined by up to `steps` of Lloyd's algorithm.

        With `turned`, principal axes stand in for the columns. If those cannot help, it is empty.
        """
        k, d, guesses = self._k, len(self._spread), []
        trials = 1 if start == "random" else 2 + int(math.log(k))
        with drawing(seed, 0, lane) as rng:
            all_draws = rng.random((count, k, trials))
            # Further chains begin with the columns weighed at random, for variety.
            metric = rng.lognormal(0, 0 if self._alike or lane == 0 else 1, len(self._columns))
        columns, axes = self._turned() if turned else (self._columns, None)
        if turned and axes is None:
            return []
        counted = self._counted
        metric *= counted
        seeds = np.zeros((k, len(columns)))
        for place in range(self._known):
            own = self._weights * (self._pins == place)
            seeds[place] = np.nan_to_num(columns) @ own / own.sum()
        for draws in all_draws:
            centres, variances = seeds.copy(), self._least.copy()
            _seed_centres(centres, columns, self._weights, metric, draws, self._known)
            _lloyd(centres, columns, self._weights, metric, self._pins, steps, variances)
            if self._alike:
                variances[:d] = variances[:d] @ counted[:d] / d or 1.0
            metric = counted / variances
            guesses.append(self._guess(centres[self._places], variances, axes))
        return guesses

    def _guess(self, centres: Floats, variances: Floats, axes: Floats | None) -> Guess:
        """In the data's own units."""
        d, frequencies = len(self._spread), ABSENT
        looseness = round(float(np.log(variances) @ self._counted), 9)
        if self._layout.size:
            frequencies = np.zeros((self._k, self._layout.size))
            frequencies[:, self._common] = centres[:, d:]
        if axes is None:
            offsets, variances = centres[:, :d] * self._spread, variances[:d] * self._spread**2
        else:
            offsets, variances = centres[:, :d] @ axes, variances[:d]
        return Guess(self._summary.centre + offsets, variances, looseness, frequencies, axes)

    def _turned(self) -> tuple[Floats, Floats | None]:
        """The sample along its principal axes, in their deviations, and those axes if they help."""
        columns, axes = self._columns.copy(), np.diag(self._spread)
        own = np.flatnonzero(self._counted[: len(axes)])
        if len(own) < 2 or not self._may_turn:
            return columns, None
        filled = np.nan_to_num(columns[own])
        variances, vectors = np.linalg.eigh(filled * self._weights @ filled.T)
        if variances[0] > _SLANTED:
            return columns, None
        deviations = np.sqrt(np.maximum(variances, self._least[own].min()))
        columns[own], axes[own] = (
            (vectors / deviations).T @ filled,
            (vectors * deviations).T @ axes[own],
        )
        return columns, axes

    def _informative(self) -> Bools:
        """The columns that are no linear function of earlier ones, and so should have a say."""
        summary, (d, n) = self._summary, self._columns.shape
        if summary.has_missing or not 1 < d < n:
            return summary.varies
        residuals = np.abs(np.diagonal(np.linalg.qr(self._columns.T, "raw")[0])) / math.sqrt(n)
        adds_something: Bools = residuals * summary.spread > 1e-6 * summary.scale
        return summary.varies & adds_something


def _indicators(codes: Array, layout: Layout) -> tuple[Array, Floats]:
    """The codes of each column's commonest categories, and whether each row has them, or NaN."""
    unpacked = layout.unpacking[codes]
    codes = np.hstack([unpacked[:, j, : len(pack)] for j, pack in enumerate(layout.packs)])
    counts = np.bincount(codes.ravel(), minlength=layout.size)
    common = [
        span.start + np.argsort(-counts[span], stable=True)[:_COMMON] for span in layout.spans
    ]
    own = codes.T.repeat([len(each) for each in common], axis=0)
    chosen = np.concatenate(common)
    return chosen, np.where(own == layout.size, np.nan, own == chosen[:, None])


@kernel(fastmath=True)
def _seed_centres(
    centres: Floats, columns: Floats, weights: Floats, metric: Floats, draws: Floats, known: int
) -> None:
    """Draw the centres past the `known` ones from the rows, one for each row of `draws`.

    Given several draws for a centre, remote rows are likelier and the best is kept. Given one,
    any row that is not yet a centre is as likely.
    """
    (d, n), trials = columns.shape, draws.shape[1]
    nearest, tried, kept, odds = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    candidate = np.zeros(d)
    for c in range(len(centres)):
        total, least = 0.0, math.inf
        for r in range(n):
            is_remote = trials > 1 or nearest[r] == 0
            total += weights[r] * (nearest[r] if c and is_remote else 1.0)
            odds[r] = total
        for trial in range(trials):
            row, level = 0, draws[c, trial] * total
            for r in range(n - 1):
                row += odds[r] <= level
            for j in range(d):
                x = centres[c, j] if c < known else columns[j, row]
                candidate[j] = 0.0 if math.isnan(x) else x
            _measure(tried, columns, candidate, metric)
            cost = 0.0
            for r in range(n):
                tried[r] = nearest[r] if (c > 0) & (nearest[r] < tried[r]) else tried[r]
            for r in range(n):  # Apart from the stores, as `tiles` explains.
                cost += weights[r] * tried[r]
            if cost < least * (1 - 1e-9):
                least, kept, tried = cost, tried, kept
                for j in range(d):
                    centres[c, j] = candidate[j]
        nearest, kept = kept, nearest


@kernel(fastmath=True)
def _lloyd(
    centres: Floats,
    columns: Floats,
    weights: Floats,
    metric: Floats,
    pins: Floats,
    steps: int,
    variances: Floats,
) -> None:
    """Move `centres` by Lloyd's algorithm, and add each column's variance about them."""
    (d, n), k = columns.shape, len(centres)
    nearest, distances, owners = np.zeros(n), np.zeros(n), np.zeros(n)
    before = math.inf
    for step in range(steps + 1):
        for c in range(k):
            _measure(distances, columns, centres[c], metric)
            for r in range(n):
                closer = (c == 0) | (distances[r] < nearest[r])
                owners[r] = c if closer else owners[r]
                nearest[r] = distances[r] if closer else nearest[r]
        sums, counts, cost = np.zeros((k, d)), np.zeros((k, d)), 0.0
        for r in range(n):
            owners[r] = pins[r] if r < len(pins) and pins[r] >= 0 else owners[r]
            owner, weight = np.uint64(owners[r]), weights[r]
            for j in range(d):
                if not math.isnan(columns[j, r]):
                    sums[owner, j] += weight * columns[j, r]
                    counts[owner, j] += weight
        for r in range(n):
            cost += weights[r] * nearest[r]
        if step == steps or cost >= _STILL_FALLING * before:
            break
        before = cost
        for c in range(k):
            for j in range(d):
                if counts[c, j] > 0:
                    centres[c, j] = sums[c, j] / counts[c, j]
    for j in range(d):
        square = 0.0
        for r in range(n):
            x = columns[j, r] - centres[np.uint64(owners[r]), j]
            square += 0.0 if math.isnan(x) else weights[r] * x * x
        variances[j] += square


@jitable(fastmath=True, allocates=False)
def _measure(distances: Floats, columns: Floats, centre: Floats, metric: Floats) -> None:
    for r in range(len(distances)):
        distances[r] = 0.0
    for j in range(len(columns)):
        middle, factor = centre[j], metric[j]
        for r in range(len(distances)):
            x = columns[j, r] - middle
            distances[r] += 0.0 if math.isnan(x) else factor * x * x
