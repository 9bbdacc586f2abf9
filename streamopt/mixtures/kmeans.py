"""First guesses at the clusters, by k-means on the sample.

Seeds come from greedy k-means++ (Arthur and Vassilvitskii 2007), or at random. Columns are first
weighed by their overall variance, so that their units do not matter. That hides a column along
which clusters lie far apart, so each further try weighs them by the variance within the clusters
of the try before.
"""

import math
from typing import NamedTuple

import numpy as np

from streamopt.core.randomness import drawing
from streamopt.mixtures.kernels import CORRELATED
from streamopt.mixtures.summary import DataSummary
from streamopt.support.arrays import Bools, Floats
from streamopt.support.compilation import jitable, kernel

STARTS = ("k-means++", "random")
CHAIN = 3
"""How many tries follow from each other."""

_SAME_LOOSENESS, _SAME_CENTRE = 0.1, 0.25  # Guesses so alike would lead EM to one maximum.
_STILL_FALLING = 0.998  # Once a step keeps more of the cost, EM can do the rest.


class Guess(NamedTuple):
    """Centres, each column's variance about them, and the sum of those variances' logarithms."""

    centres: Floats
    variances: Floats
    looseness: float

    def resembles(self, other: "Guess") -> bool:
        """Whether each centre is within a quarter of a deviation of one of the other's."""
        if abs(self.looseness - other.looseness) > _SAME_LOOSENESS:
            return False
        offsets = (self.centres[:, None] - other.centres) ** 2 / self.variances
        return bool(offsets.sum(axis=2).min(axis=1).max() < _SAME_CENTRE**2)


class KMeans:
    """Makes guesses of `k` centres for one data set."""

    def __init__(self, summary: DataSummary, k: int, covariance: str) -> None:
        self._summary, self._alike = summary, covariance == "spherical"
        _, rows, weights, labels = summary.sample
        self._spread = summary.common(summary.spread) if self._alike else summary.spread
        self._columns = ((rows - summary.centre) / self._spread).T.copy()
        weights = weights if len(weights) else np.ones(len(rows))
        self._weights = weights / weights.sum()
        # A column of few values would look ever tighter as the clusters split along it.
        self._least = (np.minimum(summary.spacing, 2 * summary.spread) / self._spread) ** 2 / 12
        self._counted = self._informative() if covariance in CORRELATED else summary.varies
        # Labelled components are seeded first, at their means, so that the rest avoid them.
        known = np.unique(labels[labels >= 0]).astype(int).tolist() if len(labels) else []
        self._places = np.argsort(known + [c for c in range(k) if c not in known])
        self._pins, self._seeds = np.full(len(labels), -1.0), np.zeros((k, len(self._spread)))
        for place, c in enumerate(known):
            own = labels == c
            self._pins[own] = place
            self._seeds[place] = np.nan_to_num(self._columns[:, own]) @ weights[own]
            self._seeds[place] /= weights[own].sum()
        self._known = len(known)

    def tries(
        self, start: str, seed: int, count: int, lane: int = 0, steps: int = 20
    ) -> list[Guess]:
        """A chain of `count` guesses, each refined by up to `steps` of Lloyd's algorithm."""
        (k, d), guesses = self._seeds.shape, []
        trials = 1 if start == "random" else 2 + int(math.log(k))
        with drawing(seed, 0, lane) as rng:
            all_draws = rng.random((count, k, trials))
            # Further chains begin with the columns weighed at random, for variety.
            metric = np.ones(d) if self._alike or lane == 0 else rng.lognormal(size=d)
        metric *= self._counted
        for draws in all_draws:
            centres, variances = self._seeds.copy(), self._least.copy()
            _seed_centres(centres, self._columns, self._weights, metric, draws, self._known)
            _lloyd(centres, self._columns, self._weights, metric, self._pins, steps, variances)
            if self._alike:
                variances[:] = variances @ self._counted / len(variances) or 1.0
            metric = self._counted / variances
            centres = self._summary.centre + centres[self._places] * self._spread
            looseness = round(float(np.log(variances) @ self._counted), 9)
            guesses.append(Guess(centres, variances * self._spread**2, looseness))
        return guesses

    def _informative(self) -> Bools:
        """The columns that are no linear function of earlier ones, and so should have a say."""
        summary, (d, n) = self._summary, self._columns.shape
        if summary.has_missing or not 1 < d < n:
            return summary.varies
        residuals = np.abs(np.diagonal(np.linalg.qr(self._columns.T, "raw")[0])) / math.sqrt(n)
        adds_something: Bools = residuals * summary.spread > 1e-6 * summary.scale
        return summary.varies & adds_something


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
            for r in range(n):  # Apart from the stores, as `kernels` explains.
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
