"""Bayesian optimisation: where to evaluate next, given any evaluated and pending points.

Jones, Schonlau and Welch (1998), "Efficient global optimization of expensive black-box
functions", with lies for pending points after Ginsbourger, Le Riche and Carraro (2010).
After a Latin hypercube, each point has the greatest expected improvement among mutants of the
best so far. Numbers without a reason were tuned on four scikit-learn tasks.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from streamopt.core.population import Population
from streamopt.hybrids.gaussian_process import GaussianProcess, fitted
from streamopt.local.regression import regression_optimum
from streamopt.spaces.box import Box
from streamopt.spaces.space import Space
from streamopt.support.arrays import Floats

if TYPE_CHECKING:
    from numpy.random import Generator

Sieve = Callable[[Floats], Floats]
"""Keeps the distinct rows of genes that are neither known nor pending."""

_MOST_COORDINATES, _MOST_OPTIONS = 30, 1000
"""Beyond these, a few hundred points teach a model too little."""

_MOST_POINTS = 80
"""The model sees only so many of the best, which bounds its cost."""

_APART = 0.01
"""The least distance in the cube from a pending point, or from one on a step."""

_PARENTS = 8
_COARSE, _RANDOM, _FINE = 250, 50, 150  # Candidates of each kind.
_COARSE_STEP, _FINE_STEP, _STEP_RANGE = 0.3, 0.1, 15  # The widest steps, and widest over least.
_REDRAW_CHANCE = 0.3  # That a choice moves, where a number would.
_OPTION_DISTANCE = 0.5  # Of each of two options from the middle, in a cube of side 1.
_GOOD_SHARE = 0.15  # Of the points, whose heights the warp leaves nearly linear.


def can_model(space: Space) -> bool:
    """Whether the space is a bounded box, and small enough to model."""
    if not (isinstance(space, Box) and space.bounded):
        return False
    free, options = (space.low < space.high).sum(), space.high[space.categorical].sum()
    return bool(0 < free <= _MOST_COORDINATES and options < _MOST_OPTIONS)


def most_promising(
    box: Box, known: Population, pending: Floats, count: int, unseen: Sieve, rng: "Generator"
) -> Floats:
    """Up to `count` rows of genes; none while all that is known is level."""
    best = known.best(_MOST_POINTS)
    heights, taken = _heights(best), pending
    if not heights.any():
        return pending[:0]
    cube = Cube(box, around=best.genes if len(best) < len(known) else None)
    points = cube.features(best.genes)
    # Beside a point whose value has been seen twice, the value is likely the same again.
    tied = best.genes[np.isin(heights, heights[1:][heights[1:] == heights[:-1]])]

    def open_to_us(genes: Floats) -> Floats:
        return cube.apart(cube.apart(unseen(genes), taken), tied)

    if not (box.categorical.any() or box.conditions):
        taken = np.vstack([taken, open_to_us(cube.genes(regression_optimum(points, heights)))])
    if missing := len(pending) + count - len(taken):
        process = fitted(points, _warped(heights), cube.owners)
    for _ in range(missing):
        lied = process.awaiting(cube.features(taken))
        taken = np.vstack([taken, _by_improvement(cube, lied, best.genes, open_to_us, rng)])
    return taken[len(pending) :]


def latin_hypercube(box: Box, count: int, rng: "Generator") -> Floats:
    """Genes that fall once in each of `count` equal slices of every coordinate."""
    cube = Cube(box)
    slices = rng.permuted(np.tile(np.arange(count)[:, None], len(cube.free)), axis=0)
    return cube.genes((slices + rng.random(slices.shape)) / count)


class Cube:
    """A box's free coordinates scaled to [0, 1]; or only its part `around` some genes."""

    def __init__(self, box: Box, around: Floats | None = None) -> None:
        low, high = box.padded
        if around is not None:
            least, most = around.min(axis=0), around.max(axis=0)
            margins = most / 2 - least / 2 + box.discrete
            narrows = (margins > 0) & ~box.categorical
            with np.errstate(over="ignore"):
                low = np.where(narrows, np.maximum(low, least - margins), low)
                high = np.where(narrows, np.minimum(high, most + margins), high)
        self.box, self.free = box, np.flatnonzero(box.low < box.high)
        self.low, self.high = low[self.free], high[self.free]
        self.choices = box.categorical[self.free]
        widths = np.where(self.choices, box.high[self.free] + 1, 1).astype(np.int64)
        self.owners = np.repeat(np.arange(len(widths)), widths)
        self.options = np.arange(widths.sum()) - (widths.cumsum() - widths)[self.owners]

    def places(self, genes: Floats) -> Floats:
        """Where rows of genes lie in the cube."""
        return (genes[:, self.free] / 2 - self.low / 2) / (self.high / 2 - self.low / 2)

    def genes(self, places: Floats) -> Floats:
        """The genes nearest to places."""
        genes, places = np.tile(self.box.low, (len(places), 1)), places.clip(0, 1)
        genes[:, self.free] = self.low * (1 - places) + self.high * places
        return self.box.snapped(genes)

    def features(self, genes: Floats) -> Floats:
        """Places, with a column for each option. Inactive names have one place, so add nothing."""
        genes, owners = self.box.canonical(genes), self.owners
        is_chosen = genes[:, self.free[owners]] == self.options
        places = self.places(genes)[:, owners]
        return np.where(self.choices[owners], _OPTION_DISTANCE * is_chosen, places)

    def apart(self, genes: Floats, others: Floats) -> Floats:
        """The rows of `genes` that differ from all `others` by a whole gene, or by `_APART`."""
        if not len(others):
            return genes
        from scipy.spatial.distance import cdist

        units = np.where(self.box.discrete[self.free], 0.5, _APART * self.high - _APART * self.low)
        ours, theirs = (self.box.canonical(each)[:, self.free] / units for each in (genes, others))
        kept: Floats = genes[cdist(ours, theirs, "chebyshev").min(axis=1) > 1]
        return kept

    def mutants(self, parents: Floats, count: int, step: float, rng: "Generator") -> Floats:
        """Copies of parents with some genes moved, by steps of every scale up to `step`."""
        places = self.places(parents)[rng.integers(len(parents), size=count)]
        half_cells = self.box.discrete[self.free] / 4 / (self.high / 2 - self.low / 2)
        steps = np.maximum(step * _STEP_RANGE ** -rng.random((count, 1)), half_cells)
        moved = np.where(
            self.choices, rng.random(places.shape), places + steps * rng.normal(size=places.shape)
        )
        chances = rng.uniform(1 / len(self.free), 1, (count, 1))
        moves = rng.random(places.shape) < chances * np.where(self.choices, _REDRAW_CHANCE, 1)
        return self.genes(np.where(moves, moved, places))


def _by_improvement(
    cube: Cube, process: GaussianProcess, best: Floats, unseen: Sieve, rng: "Generator"
) -> Floats:
    """A row for the best of a coarse and then a fine generation of mutants, if any is unseen."""

    def fittest(*groups: Floats) -> Floats:
        genes = unseen(np.vstack(groups))
        return genes[np.argsort(-process.improvement(cube.features(genes)))[:_PARENTS]]

    anywhere = cube.genes(rng.random((_RANDOM, len(cube.free))))
    genes = fittest(cube.mutants(best[:_PARENTS], _COARSE, _COARSE_STEP, rng), anywhere)
    return fittest(genes, cube.mutants(genes, _FINE, _FINE_STEP, rng))[:1] if len(genes) else genes


def _heights(known: Population) -> Floats:
    """Costs above the best, up to 1. Infeasible and invalid points lie above that, by rank."""
    costs = -known.values if known.maximize else known.values
    sound = np.isfinite(costs) & (known.violations == 0)
    heights = np.ones(len(costs))
    if sound.any():
        rises = costs[sound] / 2 - costs[sound].min() / 2
        heights[sound] = rises / (rises.max() or 1.0)
    broken = np.where(np.isfinite(costs), known.violations, math.inf)[~sound]
    heights[~sound] += np.searchsorted(np.sort(broken), broken) / len(costs)
    return heights - heights.min()  # type: ignore[no-any-return]


def _warped(heights: Floats) -> Floats:
    """Standard scores of logarithms, so that a few dreadful values do not flatten the good ones."""
    logs = np.log(heights + np.quantile(heights[heights > 0], _GOOD_SHARE))
    scores: Floats = (logs - logs.mean()) / logs.std()
    return scores
