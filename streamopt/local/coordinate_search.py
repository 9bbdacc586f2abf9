"""Brent-STEP: a global search along every coordinate at once, for nearly separable objectives.

After Baudiš and Pošík (2015), "Global line search algorithm hybridized with quadratic
interpolation and its extension to separable functions". A step is a round, which evaluates one
point on each line through the best point, or else evaluates the point that joins a round's gains.
On a line, that is Brent's parabolic step where one promises a gain, and otherwise STEP's split.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.population import PopulationMethod
from streamopt.core.randomness import drawing
from streamopt.core.search import SearchSnapshot
from streamopt.core.snapshot import CONVERGED, Run
from streamopt.support.arrays import Array, Floats, Ints

_NOTABLE = 1e-4
"""A gain counts as progress from this share of a line's median height. Tuned on BBOB."""

_ROUNDING = 2.0**-50
"""A gain below this share of the best cost could not be seen."""

_AMBITION = 10 * _NOTABLE
"""STEP aims this share of the median height below the best. Tuned on BBOB."""

_INVALID_HEIGHT = 2
"""An invalid point counts as so many median heights: poor, but no bar to the gaps beside it."""

_SPLIT = 0.4, 0.6
"""Where to split a gap: near its middle, but at random, so that another run sees other points."""

_LOPSIDED = 5
"""A well is lopsided if one of its gaps is this many times the other. Tuned on BBOB."""

_MOST_POINTS = 500
"""A line is split no further once it has these, which bounds the work of a round."""


@attrs.frozen(slots=False, kw_only=True)
class CoordinateSnapshot(SearchSnapshot):
    """The state of a coordinate search.

    Attributes:
        point: The genes of the best point, through which every line runs.
        lines: A table of sorted genes and one of their heights above the lowest, with a row for
            each coordinate, padded with NaN. Heights outlive a move along another line, as they
            do if the cost is a sum.
        batch: The genes to evaluate next.
        joining: Whether that is the point that joins several gains.
        patience: How many rounds may pass without progress.
        idle: How many have.
    """

    saved_as: ClassVar[str] = "line_searches"

    point: Floats
    lines: Floats = attrs.field(repr=False)
    batch: Floats = attrs.field(repr=False)
    joining: bool = False
    patience: int
    idle: int = 0

    @classmethod
    def migrated(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        """Earlier files have an array for each line."""
        lines = fields["lines"]
        return fields | {"lines": _padded(lines)} if isinstance(lines, tuple) else fields


@attrs.frozen(slots=False, eq=False)
class CoordinateSearch(PopulationMethod[CoordinateSnapshot]):
    """The search from `x0`, in a bounded box, until `patience` rounds bring no progress."""

    name: ClassVar[str] = "line_searches"
    snapshot_type: ClassVar[type[CoordinateSnapshot]] = CoordinateSnapshot

    x0: Any = attrs.field(kw_only=True)
    patience: int = attrs.field(kw_only=True)

    def initial(self, run: Run) -> CoordinateSnapshot:
        point = self.problem.space.encode(self.x0)
        lines = _padded([np.array([[gene], [0.0]]) for gene in point])
        return CoordinateSnapshot(
            iteration=-1, run=run, point=point, lines=lines, batch=point[None],
            patience=self.patience,
        )  # fmt: skip

    def propose(self, snapshot: CoordinateSnapshot) -> tuple[Array, Any]:
        return snapshot.batch, None

    def select(
        self,
        snapshot: CoordinateSnapshot,
        genes: Array,
        extra: Any,
        values: Floats,
        violations: Floats,
    ) -> dict[str, Any]:
        s = snapshot
        costs = np.where(violations > 0, math.inf, np.fmin(self.problem.sign * values, math.inf))
        if s.iteration < 0 and not math.isfinite(costs[0]):
            return {"status": CONVERGED}
        with np.errstate(all="ignore"):
            rises = costs - s.best_cost
            point = genes[best] if rises[best := rises.argmin()] < 0 else s.point
            if s.iteration < 0 or s.joining:
                return self._next_round(s, point, s.lines, _medians(s.lines[1]), s.idle)
            moved = genes != s.point
            axes, tried = moved.argmax(axis=1), genes[moved]
            lines = _with_points(s.lines, axes, tried, rises)
            typical, fell = _medians(lines[1]), rises < 0
            progressed = np.count_nonzero(rises < -_NOTABLE * typical[axes])
            idle = 0 if progressed else s.idle + 1
            if np.count_nonzero(fell) < 2:
                return self._next_round(s, point, lines, typical, idle)
        batch = s.point[None].copy()
        batch[0, axes[fell]] = tried[fell]
        return {"point": point, "lines": lines, "idle": idle, "batch": batch, "joining": True}

    def _next_round(
        self, s: CoordinateSnapshot, point: Floats, lines: Floats, typical: Floats, idle: int
    ) -> dict[str, Any]:
        """The fields that propose a point on each line that still has one to offer."""
        with drawing(s.run.seed, s.iteration) as rng:
            splits = rng.uniform(*_SPLIT, len(point))
        targets = self._next_genes(lines, typical, _ROUNDING * abs(s.best_cost), splits)
        live = (abs(targets - point) > 0).nonzero()[0]
        batch = point[None].repeat(len(live), axis=0)
        batch[np.arange(len(live)), live] = targets[live]
        fields = {"point": point, "lines": lines, "idle": idle, "batch": batch, "joining": False}
        return fields if len(live) and idle < s.patience else fields | {"status": CONVERGED}

    def _next_genes(
        self, lines: Floats, typical: Floats, rounding: float, splits: Floats
    ) -> Floats:
        """Where to look on each line: its ends, a parabola's vertex, or a gap. NaN if nowhere."""
        box: Any = self.problem.space
        genes, heights, each = lines[0], lines[1], np.arange(box.size)
        counts, gaps = np.isnan(genes).argmax(axis=1), genes[:, 1:] - genes[:, :-1]
        if np.count_nonzero(invalid := heights == math.inf):
            heights = np.where(invalid, _INVALID_HEIGHT * typical[:, None], heights)

        # STEP (Swarzberg 1994) splits the gap in which the gentlest parabola would reach its aim.
        roots = np.sqrt(heights + (_AMBITION * typical + (typical == 0))[:, None])
        ease = np.where(gaps > box.discrete[:, None], gaps / (roots[:, :-1] + roots[:, 1:]), 0.0)
        at = each, ease.argmax(axis=1)
        can_split = (ease[at] > 0) & (counts < _MOST_POINTS)
        targets = np.where(can_split, genes[at] + gaps[at] * splits, math.nan)

        vertices, depths = _parabolic_steps(genes, heights, gaps)
        # Slight gains get every other round only, so that the global search goes on.
        if np.count_nonzero(gains := depths > np.where(counts & 1, _NOTABLE * typical, rounding)):
            vertices = box.snapped(vertices)
            targets = np.where(gains & (genes != vertices[:, None]).all(axis=1), vertices, targets)
        targets = np.where(genes[each, counts - 1] < box.high, box.high, targets)
        snapped: Floats = box.snapped(np.where(genes[:, 0] > box.low, box.low, targets))
        return snapped


def _padded(lines: Sequence[Floats]) -> Floats:
    """One table of lines, with room for a parabola and an end in NaN."""
    table = np.full((2, len(lines), 2 + max(line.shape[1] for line in lines)), math.nan)
    for i, line in enumerate(lines):
        table[:, i, : line.shape[1]] = line
    return table


def _with_points(lines: Floats, axes: Ints, genes: Floats, rises: Floats) -> Floats:
    """`lines` with a new point on each of `axes`."""
    wider = np.empty((2, lines.shape[1], lines.shape[2] + 1))
    wider[..., :-1], wider[..., -1] = lines, math.nan
    for i, gene, rise in zip(axes.tolist(), genes.tolist(), rises.tolist(), strict=True):
        place = lines[0, i].searchsorted(gene)
        wider[:, i, place + 1 :] = lines[:, i, place:]
        wider[0, i, place], wider[1, i, place] = gene, rise
        if rise < 0:
            wider[1, i] -= rise
    return wider


def _medians(heights: Floats) -> Floats:
    """Of the finite heights on each line; 0 if it has none."""
    ranked = np.sort(heights, axis=1)
    counts = (ranked < math.inf).argmin(axis=1)
    return np.where(counts, ranked[np.arange(len(ranked)), counts // 2], 0.0)


def _parabolic_steps(genes: Floats, heights: Floats, gaps: Floats) -> tuple[Floats, Floats]:
    """For each line, the vertex and depth of the deepest well through three neighbours."""
    slopes = (heights[:, 1:] - heights[:, :-1]) / gaps
    left, right, before, after = slopes[:, :-1], slopes[:, 1:], gaps[:, :-1], gaps[:, 1:]
    curvatures = (right - left) / (before + after)
    shifts = (left / curvatures + before) * -0.5
    depths = np.where((left <= 0) & (right > 0), curvatures * shifts * shifts - heights[:, 1:-1], 0)
    at = np.arange(len(genes)), depths.argmax(axis=1)
    shift, before, after = shifts[at], before[at], after[at]
    # A far neighbour that never moves would slow the convergence, so replace it.
    shift = np.where(after > _LOPSIDED * before, np.maximum(shift, 2 * before), shift)
    shift = np.where(before > _LOPSIDED * after, np.minimum(shift, -2 * after), shift)
    return genes[:, 1:][at] + shift, depths[at]
