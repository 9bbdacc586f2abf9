"""Brent-STEP: a global search along every coordinate at once, for nearly separable objectives.

After Baudiš and Pošík (2015), "Global line search algorithm hybridized with quadratic
interpolation and its extension to separable functions". A step is a round, which evaluates one
point on each line through the best point, or else evaluates the point that joins a round's gains.
On a line, that is Brent's parabolic step where one promises a gain, and otherwise STEP's split.
"""

import math
from typing import TYPE_CHECKING, Any, ClassVar

import attrs
import numpy as np

from streamopt.core.population import PopulationMethod
from streamopt.core.randomness import drawing
from streamopt.core.search import SearchSnapshot
from streamopt.core.snapshot import CONVERGED, Run
from streamopt.support.arrays import Array, Floats

if TYPE_CHECKING:
    from numpy.random import Generator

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
        lines: For each coordinate, a row of sorted genes and a row of their heights above the
            lowest. Heights outlive a move along another line, as they do if the cost is a sum.
        batch: The genes to evaluate next.
        joining: Whether that is the point that joins several gains.
        patience: How many rounds may pass without progress.
        idle: How many have.
    """

    saved_as: ClassVar[str] = "line_searches"

    point: Floats
    lines: tuple[Floats, ...] = attrs.field(repr=False)
    batch: Floats = attrs.field(repr=False)
    joining: bool = False
    patience: int
    idle: int = 0


@attrs.frozen(slots=False, eq=False)
class CoordinateSearch(PopulationMethod[CoordinateSnapshot]):
    """The search from `x0`, in a bounded box, until `patience` rounds bring no progress."""

    name: ClassVar[str] = "line_searches"
    snapshot_type: ClassVar[type[CoordinateSnapshot]] = CoordinateSnapshot

    x0: Any = attrs.field(kw_only=True)
    patience: int = attrs.field(kw_only=True)

    def initial(self, run: Run) -> CoordinateSnapshot:
        point = self.problem.space.encode(self.x0)
        lines = tuple(np.array([[gene], [0.0]]) for gene in point)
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
            point = genes[rises.argmin()] if rises.min() < 0 else s.point
            if s.iteration < 0 or s.joining:
                return self._next_round(s, point, s.lines, s.idle)
            lines, joined, progressed = _after_round(s, genes, rises)
            idle = 0 if progressed else s.idle + 1
            if (joined == point).all():
                return self._next_round(s, point, lines, idle)
        batch = joined[None]
        return {"point": point, "lines": lines, "idle": idle, "batch": batch, "joining": True}

    def _next_round(
        self, s: CoordinateSnapshot, point: Floats, lines: tuple[Floats, ...], idle: int
    ) -> dict[str, Any]:
        """The fields that propose a point on each line that still has one to offer."""
        box: Any = self.problem.space
        rounding = _ROUNDING * abs(s.best_cost)
        with drawing(s.run.seed, s.iteration) as rng:
            targets = np.array([
                _next_gene(line, box.low[i], box.high[i], box.discrete[i], rounding, rng)
                for i, line in enumerate(lines)
            ])  # fmt: skip
        live = np.flatnonzero(~np.isnan(targets) & (targets != point))
        batch = np.tile(point, (len(live), 1))
        batch[np.arange(len(live)), live] = targets[live]
        fields = {"point": point, "lines": lines, "idle": idle, "batch": batch, "joining": False}
        return fields if len(live) and idle < s.patience else fields | {"status": CONVERGED}


def _after_round(
    s: CoordinateSnapshot, genes: Floats, rises: Floats
) -> tuple[tuple[Floats, ...], Floats, bool]:
    """The lines with their new points, the point that joins the gains, and if one was notable."""
    lines, joined, progressed = list(s.lines), s.point.copy(), False
    for row, i in enumerate((genes != s.point).argmax(axis=1).tolist()):
        gene, rise = genes[row, i], rises[row]
        if rise < 0:
            joined[i] = gene
            progressed = progressed or rise < -_NOTABLE * _median(lines[i][1])
        lines[i] = _with_point(lines[i], gene, rise)
    return tuple(lines), joined, progressed


def _with_point(line: Floats, gene: float, rise: float) -> Floats:
    place = line[0].searchsorted(gene)
    line = np.concatenate([line[:, :place], [[gene], [rise]], line[:, place:]], axis=1)
    line[1] -= min(rise, 0.0)
    line.setflags(write=False)
    return line


def _median(heights: Floats) -> float:
    finite = np.sort(heights[heights < math.inf])
    return float(finite[len(finite) // 2]) if len(finite) else 0.0


def _next_gene(
    line: Floats, low: float, high: float, discrete: bool, rounding: float, rng: "Generator"
) -> float:
    """Where to look next on a line: its ends, a parabola's vertex, or a gap. NaN if nowhere."""
    genes, heights = line
    if genes[0] > low or genes[-1] < high:
        return low if genes[0] > low else high
    typical, gaps = _median(heights), np.diff(genes)
    heights = np.where(heights < math.inf, heights, _INVALID_HEIGHT * typical)
    if len(genes) > 2:
        gene, depth = _parabolic_step(genes, heights, gaps)
        gene = np.rint(gene) if discrete else gene
        # Slight gains get every other round only, so that the global search goes on.
        least = rounding if len(genes) % 2 == 0 else _NOTABLE * typical
        if depth > least and gene not in genes:
            return gene
    # STEP (Swarzberg 1994) splits the gap in which the gentlest parabola would reach its aim.
    roots = np.sqrt(heights + (_AMBITION * typical or 1.0))
    ease = gaps / (roots[:-1] + roots[1:]) * (gaps > (1 if discrete else 0))
    if not ease.any() or len(genes) >= _MOST_POINTS:
        return math.nan
    i = ease.argmax()
    gene = genes[i] + gaps[i] * rng.uniform(*_SPLIT)
    return float(np.rint(gene) if discrete else gene)


def _parabolic_step(genes: Floats, heights: Floats, gaps: Floats) -> tuple[float, float]:
    """Of the parabolas through three neighbours that form a well, the lowest vertex and depth."""
    slopes = np.diff(heights) / gaps
    left, right = slopes[:-1], slopes[1:]
    curvatures = (right - left) / (gaps[:-1] + gaps[1:])
    shifts = -(left / curvatures + gaps[:-1]) / 2
    depths = np.where((left <= 0) & (right > 0), curvatures * shifts * shifts - heights[1:-1], 0.0)
    i = depths.argmax()
    shift, (before, after) = shifts[i], gaps[i : i + 2]
    # A far neighbour that never moves would slow the convergence, so replace it.
    if after > _LOPSIDED * before:
        shift = max(shift, 2 * before)
    elif before > _LOPSIDED * after:
        shift = min(shift, -2 * after)
    return genes[i + 1] + shift, depths[i]
