"""A global search along every coordinate at once, for objectives that are nearly separable.

After Baudiš and Pošík (2015), "Global line search algorithm hybridized with quadratic
interpolation and its extension to separable functions". A step evaluates one point on each line
through the best point, or else the point that joins the improvements of the step before.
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
"""A gain counts as progress from this share of a line's median height."""

_LOPSIDED = 5
_LONGEST = 500
"""The most points on one line."""


@attrs.frozen(slots=False, kw_only=True)
class LinesSnapshot(SearchSnapshot):
    """The state of the line searches.

    Attributes:
        point: The genes of the best point, through which every line runs.
        lines: For each coordinate, a row of sorted genes and a row of their heights above the
            lowest. Heights outlive a move along another line, as they do if the cost is a sum.
        batch: The genes to evaluate next.
        joining: Whether that is the point that joins several improvements.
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
class LineSearches(PopulationMethod[LinesSnapshot]):
    """The search from `x0`, in a bounded box."""

    name: ClassVar[str] = "line_searches"
    snapshot_type: ClassVar[type[LinesSnapshot]] = LinesSnapshot

    x0: Any = attrs.field(default=None, kw_only=True)
    patience: int = attrs.field(default=50, kw_only=True)

    def initial(self, run: Run) -> LinesSnapshot:
        point = self.problem.space.encode(self.x0)
        lines = tuple(np.array([[gene], [0.0]]) for gene in point)
        return LinesSnapshot(
            iteration=-1, run=run, point=point, lines=lines, batch=point[None],
            patience=self.patience,
        )  # fmt: skip

    def propose(self, snapshot: LinesSnapshot) -> tuple[Array, Any]:
        return snapshot.batch, None

    def select(
        self, snapshot: LinesSnapshot, genes: Array, extra: Any, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        s, lines, idle = snapshot, list(snapshot.lines), snapshot.idle + 1
        costs = np.where(violations > 0, math.inf, np.fmin(self.problem.sign * values, math.inf))
        if s.iteration < 0:
            return self._round(s) if math.isfinite(costs[0]) else {"status": CONVERGED}
        with np.errstate(all="ignore"):
            rises, moves = costs - s.best_cost, genes != s.point
            point = genes[rises.argmin()] if rises.min() < 0 else s.point
            if s.joining:
                return self._round(s.changed(point=point, joining=False))
            joined = s.point.copy()
            for row, i in enumerate(moves.argmax(axis=1).tolist()):
                if rises[row] < 0:
                    joined[i] = genes[row, i]
                    if rises[row] < -_NOTABLE * _median(lines[i][1]):
                        idle = 0
                lines[i] = _with_point(lines[i], s.point[i], genes[row, i], rises[row])
        s = s.changed(point=point, lines=tuple(lines), idle=idle)
        if (joined != point).any():
            return vars(s.changed(batch=joined[None], joining=True)).copy()
        return self._round(s)

    def _round(self, s: LinesSnapshot) -> dict[str, Any]:
        box: Any = self.problem.space
        with drawing(s.run.seed, s.iteration) as rng, np.errstate(all="ignore"):
            targets = np.array([
                _next_gene(line, box.low[i], box.high[i], box.discrete[i], abs(s.best_cost), rng)
                for i, line in enumerate(s.lines)
            ])  # fmt: skip
        live = np.flatnonzero(~np.isnan(targets) & (targets != s.point))
        batch = np.tile(s.point, (len(live), 1))
        batch[np.arange(len(live)), live] = targets[live]
        over = not len(live) or s.idle >= s.patience
        return vars(s.changed(batch=batch, status=CONVERGED if over else s.status)).copy()


def _with_point(line: Floats, origin: float, gene: float, rise: float) -> Floats:
    place = line[0].searchsorted(gene)
    line = np.concatenate([line[:, :place], [[gene], [rise]], line[:, place:]], axis=1)
    line[1] -= min(rise, 0.0)
    line.setflags(write=False)
    return line


def _median(heights: Floats) -> float:
    finite = np.sort(heights[heights < math.inf])
    return float(finite[len(finite) // 2]) if len(finite) else 0.0


def _next_gene(
    line: Floats, low: float, high: float, whole: bool, size: float, rng: "Generator"
) -> float:
    """Where to look next on a line, or NaN if nowhere. `size` is that of the best cost."""
    genes, heights = line
    if genes[0] > low or genes[-1] < high:
        return low if genes[0] > low else high
    typical, gaps = _median(heights), np.diff(genes)
    heights = np.where(heights < math.inf, heights, 2 * typical)
    if len(genes) > 2:
        gene, depth = _deepest_well(genes, heights, gaps)
        gene = np.rint(gene) if whole else gene
        least = 2.0**-50 * size if len(genes) % 2 == 0 else _NOTABLE * typical
        if depth > least and gene not in genes:
            return gene
    # Split the gap in which the gentlest parabola would reach below the best (Swarzberg 1994).
    roots = np.sqrt(heights + (10 * _NOTABLE * typical or 1.0))
    ease = gaps / (roots[:-1] + roots[1:]) * (gaps > whole)
    if not ease.any() or len(genes) >= _LONGEST:
        return math.nan
    i = ease.argmax()
    gene = genes[i] + gaps[i] * rng.uniform(0.4, 0.6)
    return float(np.rint(gene) if whole else gene)


def _deepest_well(genes: Floats, heights: Floats, gaps: Floats) -> tuple[float, float]:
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
