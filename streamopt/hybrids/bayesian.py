"""Bayesian optimisation: where to evaluate next, given any evaluated and pending points.

Jones, Schonlau and Welch (1998), "Efficient global optimization of expensive black-box
functions", with lies for pending points after Ginsbourger, Le Riche and Carraro (2010).
After a Latin hypercube, each point has the greatest expected improvement among mutants of the
best so far. Numbers without a reason were tuned with those of the process.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from streamopt.core.population import Population
from streamopt.hybrids.gaussian_process import fitted
from streamopt.local.regression import regression_optimum
from streamopt.spaces.box import Box
from streamopt.spaces.space import Space
from streamopt.support.arrays import Floats
from streamopt.support.blas import one_blas_thread

if TYPE_CHECKING:
    from numpy.random import Generator

Sieve = Callable[[Floats], Floats]
"""Keeps the distinct rows of genes that are neither known nor pending."""

_MOST_COORDINATES = 30
"""Beyond this, a few hundred points teach a model too little."""

_MOST_POINTS = 80
"""The model sees only so many of the best, which bounds its cost."""

_APART = 0.01
"""The least distance in the cube from a pending point, or from one on a step."""

_PARENTS = 8
_COARSE, _RANDOM, _FINE = 150, 30, 70  # Candidates of each kind.
_COARSE_STEP, _FINE_STEP, _STEP_RANGE = 0.5, 0.1, 15  # The widest steps, and widest over least.
_REDRAW_CHANCE = 0.3  # That a choice moves, where a number would.
_GOOD_SHARE = 0.4  # Of the points, whose heights the warp leaves nearly linear.

_DESIGN_WIDTH = 0.6
"""The share of each range that the first points cover. People put bounds beyond what is sensible,
and the model goes there soon enough if the values lead that way."""

_DOUBT, _FEW = 1.9, 30
"""A fit to few points is too sure of itself, so its deviations are widened. With more points they
narrow in proportion, so that the search closes in."""

_LAST_REACH = 0.15
"""How far from the best, in the cube, the last point of a budget may lie. The first is free."""


def can_model(space: Space) -> bool:
    """Whether the space is a bounded box, and small enough to model."""
    return is_small_box(space) and space.bounded  # type: ignore[attr-defined]


def is_small_box(space: Space) -> bool:
    """Whether a model can cover the space, or at least its part around some points."""
    return isinstance(space, Box) and bool(0 < (space.low < space.high).sum() <= _MOST_COORDINATES)


@one_blas_thread()
def most_promising(
    box: Box,
    known: Population,
    pending: Floats,
    count: int,
    progress: float,
    unseen: Sieve,
    rng: "Generator",
) -> Floats:
    """Up to `count` rows of genes, with this share of the budget spent; none if all is level."""
    # With no bounds, the cube would grow without end around the model's own wildest tries.
    best = known.best(_MOST_POINTS if box.bounded else min(_MOST_POINTS, len(known) // 2 + 1))
    heights, taken = _heights(best), pending
    if not heights.any():
        return pending[:0]
    cube = Cube(box, around=best.genes if len(best) < len(known) or not box.bounded else None)
    # The model forgets the poor points beyond its most, and would go back to them.
    progress = 1 if len(known) > _MOST_POINTS else progress
    points, reach = cube.features(best.genes), _LAST_REACH ** min(max(progress, 0), 1)
    # Beside a point whose value has been seen twice, the value is likely the same again.
    tied = best.genes[np.isin(heights, heights[1:][heights[1:] == heights[:-1]])]

    def open_to_us(genes: Floats) -> Floats:
        return cube.apart(cube.apart(unseen(genes), taken), tied)

    def fittest(*groups: Floats) -> Floats:
        genes = open_to_us(cube.near(best.genes[0], np.vstack(groups), reach))
        gains = lied.improvement(cube.features(genes), _DOUBT * min(1.0, _FEW / len(points)))
        return genes[np.argsort(-gains)[:_PARENTS]]

    if not (box.categorical.any() or box.conditions):
        taken = np.vstack([taken, open_to_us(cube.genes(regression_optimum(points, heights)))])
    if missing := len(pending) + count - len(taken):
        process = fitted(points, _warped(heights), cube.choices)
    for _ in range(missing):
        lied = process.awaiting(cube.features(taken))
        anywhere = cube.genes(rng.random((_RANDOM, len(cube.free))))
        genes = fittest(cube.mutants(best.genes[:_PARENTS], _COARSE, _COARSE_STEP, rng), anywhere)
        if len(genes):
            genes = fittest(genes, cube.mutants(genes, _FINE, _FINE_STEP, rng))
        taken = np.vstack([taken, genes[:1]])
    return taken[len(pending) :]


def latin_hypercube(box: Box, count: int, rng: "Generator") -> Floats:
    """Genes that fall once in each of `count` equal slices of the middle of every coordinate."""
    cube = Cube(box)
    slices = rng.permuted(np.tile(np.arange(count)[:, None], len(cube.free)), axis=0)
    widths = np.where(cube.choices, 1.0, _DESIGN_WIDTH)
    return cube.genes(0.5 + widths * ((slices + rng.random(slices.shape)) / count - 0.5))


class Cube:
    """A box's free coordinates scaled to [0, 1]; or only its part `around` some genes."""

    def __init__(self, box: Box, around: Floats | None = None) -> None:
        low, high = box.padded
        if around is not None:
            least, most = around.min(axis=0), around.max(axis=0)
            margins = most / 2 - least / 2 + box.discrete
            margins = np.where(
                (margins > 0) | (high / 2 - low / 2 < math.inf), margins, 1 + abs(least)
            )
            narrows = (margins > 0) & ~box.categorical
            with np.errstate(over="ignore"):
                low = np.where(narrows, np.maximum(box.walls[0], least - margins), low)
                high = np.where(narrows, np.minimum(box.walls[1], most + margins), high)
        self.box, self.free = box, np.flatnonzero(box.low < box.high)
        self.low, self.high = low[self.free], high[self.free]
        self.choices = box.categorical[self.free]

    def places(self, genes: Floats) -> Floats:
        """Where rows of genes lie in the cube."""
        return (genes[:, self.free] / 2 - self.low / 2) / (self.high / 2 - self.low / 2)

    def genes(self, places: Floats) -> Floats:
        """The genes nearest to places."""
        genes, places = np.tile(self.box.low, (len(places), 1)), places.clip(0, 1)
        genes[:, self.free] = self.low * (1 - places) + self.high * places
        return self.box.snapped(genes)

    def features(self, genes: Floats) -> Floats:
        """Places at which inactive names rest, so that they add no distance."""
        return self.places(self.box.canonical(genes)).clip(0, 1)

    def near(self, centre: Floats, genes: Floats, reach: float) -> Floats:
        """`genes`, with each number brought within `reach` of `centre`, or to a neighbour of it."""
        reaches = np.full(len(centre), math.inf)
        with np.errstate(over="ignore"):
            reaches[self.free] = np.where(self.choices, math.inf, reach * (self.high - self.low))
            reaches = np.maximum(reaches, self.box.discrete)
            return self.box.snapped(genes.clip(centre - reaches, centre + reaches))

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
        genes = parents[rng.integers(len(parents), size=count)]
        places = self.places(genes)
        half_cells = self.box.discrete[self.free] / 4 / (self.high / 2 - self.low / 2)
        steps = np.maximum(step * _STEP_RANGE ** -rng.random((count, 1)), half_cells)
        moved = np.where(
            self.choices, rng.random(places.shape), places + steps * rng.normal(size=places.shape)
        )
        chances = rng.uniform(1 / len(self.free), 1, (count, 1))
        moves = rng.random(places.shape) < chances * np.where(self.choices, _REDRAW_CHANCE, 1)
        # The way through the cube rounds, so a gene that stays does not take it.
        genes[:, self.free] = np.where(moves, self.genes(moved)[:, self.free], genes[:, self.free])
        return genes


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
    """Logarithms, lest a few dreadful values flatten the good ones.

    The worst is 0, which the process expects far from all points: else corners would draw it.
    """
    logs = np.log(heights + np.quantile(heights[heights > 0], _GOOD_SHARE))
    scores: Floats = (logs - logs.max()) / logs.std()
    return scores
