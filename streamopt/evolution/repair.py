"""Move candidates onto the edges of the constraints, along which chance alone makes no headway.

The moves are Newton's, with the slopes updated as in Broyden (1965). Keeping to the edges that
the parent is on follows Arnold (2016), "An active-set evolution strategy for optimization with
known constraints". Only the constraints are called, and only real genes move.
"""

from typing import Self

import attrs
import numpy as np

from streamopt.objectives.constraints import Constraint
from streamopt.objectives.problem import Problem
from streamopt.objectives.results import total_violation
from streamopt.spaces.box import Box
from streamopt.support.arrays import Bools, Floats

_BLOCK = 128  # Probes at a time, so that memory stays linear in the number of genes.
_MOST_MOVES = 12  # Broyden converges faster than linearly: a row that needs more is stuck.
_PRECISION = 1e-10
"""How closely an edge is met, relative to the candidate's distance from the anchor."""

_NEAR = 0.1
"""The anchor counts as on an edge that is within this share of that distance."""

_RELEASE = 0.25
"""The share of candidates that may leave one of the anchor's edges."""


class Repair:
    """The edges of a problem. Distances and slopes are in `units`, one for each gene."""

    def __init__(self, problem: Problem, box: Box, units: Floats, inequalities: bool) -> None:
        equal, unequal = [], []
        for each in problem.constraints:
            tight = np.equal(each.lower, each.upper)
            if tight.any():
                equal.append(Constraint(each.function, upper=np.where(tight, each.upper, np.inf)))
            if inequalities and not tight.all():
                lower = np.where(tight, -np.inf, each.lower)
                loose = Constraint(each.function, lower, np.where(tight, np.inf, each.upper))
                unequal.append(loose if tight.any() else each)
        self.equalities = attrs.evolve(problem, constraints=equal)
        self.all = attrs.evolve(problem, constraints=equal + unequal)
        self.real = np.flatnonzero(~box.discrete & (units > 0))
        (self.low, self.high), self.units = box.walls[:, self.real], units[self.real]

    @classmethod
    def of(
        cls, problem: Problem, box: Box, units: Floats, inequalities: bool = False
    ) -> Self | None:
        """None if there is no edge to meet, or no gene to move."""
        repair = cls(problem, box, units, inequalities)
        return repair if repair.all.constraints and len(repair.real) else None

    def __call__(self, genes: Floats, anchor: Floats, chances: Floats | None = None) -> Floats:
        """`genes`, with each row moved onto the constraints that it breaks, unless that is worse.

        Slopes are measured at `anchor`. Given `chances`, a uniform draw for each row, the rows
        also keep to the edges that `anchor` is on.
        """
        with np.errstate(over="ignore"):
            distances = _lengths((genes - anchor)[:, self.real] / self.units)
        # A noisy constraint has no slope, and would make `tell` see other genes than `ask` gave.
        at_anchor, again = (self.all.excesses(anchor[None])[0] for _ in range(2))
        if not np.array_equal(at_anchor, again):
            return genes
        slopes = self._slopes(anchor, at_anchor, distances.max())
        excesses = self.all.excesses(genes)
        exact = np.arange(len(slopes)) < self.equalities.excesses(anchor[None]).shape[1]
        held = exact | (excesses > 0)
        if chances is not None:
            with np.errstate(all="ignore"):
                near = ~exact & (at_anchor > -_NEAR * distances * _lengths(slopes).T)
            released = np.floor(chances / _RELEASE * near.sum(axis=1))
            held |= near & (near.cumsum(axis=1) - 1 != released[:, None])
        moved, remaining = self._approached(genes, excesses, slopes, exact, held, distances)
        before, after = (total_violation(np.where(exact, abs(e), e)) for e in (excesses, remaining))
        return np.where((after <= before)[:, None], moved, genes)

    def _slopes(self, anchor: Floats, at_anchor: Floats, distance: float) -> Floats:
        """A row for each excess, by finite differences: zero where these fail."""
        start = anchor[self.real]
        steps = np.maximum(1e-7 * abs(start), 1e-4 * min(distance, 1.0) * self.units)
        ends = np.where(self.high - start > start - self.low, start + steps, start - steps)
        ends = ends.clip(self.low, self.high)
        found = np.empty((len(start), len(at_anchor)))
        for begin in range(0, len(start), _BLOCK):
            block = np.arange(begin, min(begin + _BLOCK, len(start)))
            probes = np.tile(anchor, (len(block), 1))
            probes[block - begin, self.real[block]] = ends[block]
            found[block] = self.all.excesses(probes)
        with np.errstate(all="ignore"):
            slopes = (found - at_anchor).T * (self.units / (ends - start))
        return np.where(np.isfinite(slopes), slopes, 0.0)

    def _approached(
        self,
        genes: Floats,
        excesses: Floats,
        slopes: Floats,
        exact: Bools,
        held: Bools,
        distances: Floats,
    ) -> tuple[Floats, Floats]:
        """Genes on the `exact` edges and just inside those `held` or crossed; their excesses."""
        genes, excesses = genes.copy(), excesses.copy()
        rows = np.flatnonzero(held.any(axis=1) & np.isfinite(excesses).all(axis=1))
        slopes = np.tile(slopes, (len(rows), 1, 1))
        for _ in range(_MOST_MOVES):
            start, excess, distance = genes[rows][:, self.real], excesses[rows], distances[rows]
            held[rows] |= excess > 0
            with np.errstate(all="ignore"):
                slack = _PRECISION * distance + 1e-15 * _lengths(start / self.units)
                misses = excess + ~exact * slack * _lengths(slopes)[:, :, 0]
                # A gene next to a bound is probably best there, so the others make the move.
                room = np.minimum(start - self.low, self.high - start) / self.units
                ease = np.sqrt(np.fmin(room / distance, 1.0))
                move = ease * _shortest(slopes * ease[:, None] * held[rows, :, None], -misses)
                length = _lengths(move)[:, 0]
            broken = ((excess > 0) & ~exact).any(axis=1)
            going = (length > np.where(broken, 0, slack[:, 0])) & (length < np.inf)
            rows, slopes, start, excess = rows[going], slopes[going], start[going], excess[going]
            if not len(rows):
                break
            end = (start + move[going] * self.units).clip(self.low, self.high)
            genes[rows[:, None], self.real] = end
            excesses[rows] = self.all.excesses(genes[rows])
            with np.errstate(all="ignore"):
                slopes += _correction(slopes, (end - start) / self.units, excesses[rows] - excess)
        return genes, excesses


def _lengths(vectors: Floats) -> Floats:
    lengths: Floats = np.hypot.reduce(vectors, axis=-1, keepdims=True, initial=0.0)
    return lengths


def _shortest(slopes: Floats, changes: Floats) -> Floats:
    """For each matrix of slopes, the shortest move that comes closest to making the changes."""
    lengths = _lengths(slopes)
    usable = (lengths > 0) & (lengths < np.inf)
    normals = np.where(usable, slopes / lengths, 0.0)
    gaps = np.where(usable, changes[:, :, None] / lengths, 0.0)
    # Damped normal equations, as edges may be parallel. The smaller of the two forms will do.
    count, size = normals.shape[1:]
    across = normals.transpose(0, 2, 1)
    if count < size:
        move = across @ np.linalg.solve(normals @ across + 1e-9 * np.eye(count), gaps)
    else:
        move = np.linalg.solve(across @ normals + 1e-9 * np.eye(size), across @ gaps)
    return move[:, :, 0]


def _correction(slopes: Floats, moves: Floats, changes: Floats) -> Floats:
    """The least change to each matrix of slopes that explains what its move brought."""
    surprise = changes[:, :, None] - slopes @ moves[:, :, None]
    correction = surprise * (moves / _lengths(moves) ** 2)[:, None]
    return np.where(np.isfinite(correction), correction, 0.0)
