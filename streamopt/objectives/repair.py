"""Move candidates onto the edges of the constraints, along which chance alone makes no headway.

The moves are Newton's, with the slopes updated as in Broyden (1965). Keeping to the edges that
the parent is on follows Arnold (2016), "An active-set evolution strategy for optimization with
known constraints". Only the constraints are called, and only real genes move.
"""

import math
from typing import Self, TypeAlias

import numpy as np

from streamopt.objectives.problem import Problem
from streamopt.spaces.box import Box
from streamopt.support.arrays import Bools, Floats, Ints
from streamopt.support.compilation import jitable, kernel
from streamopt.support.draws import new_source, uniform
from streamopt.support.linalg import cholesky, dot

COLUMN, SIDE, BOUND, EXACT = range(4)
"""The rows of a table of edges. An excess is SIDE * (the value in COLUMN - BOUND)."""

GENE, LOW, HIGH, UNIT = range(4)
"""The rows of a table of real genes. Distances, moves and slopes are in their units."""

_BLOCK = 2**18  # Numbers in one batch of probes, so that memory stays linear in the genes.
_MOST_MOVES = 12  # Broyden converges faster than linearly: a row that needs more is stuck.
_DAMPING = 1e-9  # Edges may be parallel.
_ROUNDING = 1e-15  # Relative: a few units in the last place.

_PRECISION, _SAFE_MOVE = 1e-10, 1e-7
"""Relative to the candidate's distance from the anchor: how closely an edge is met, and a last
move onto equalities that is too short to need a check."""

_NEAR = 0.1
"""The anchor counts as on an edge that is within this share of that distance."""

_RELEASE = 0.25
"""The share of candidates that may leave one of the anchor's edges."""

Progress: TypeAlias = tuple[Floats, Floats, Floats, Floats, Floats, Floats, Bools]
"""For each row: best genes and violation; last genes, move, excesses and slopes; edges held."""


class Repair:
    """The edges of a problem: its equalities, and if asked its inequalities too."""

    def __init__(self, problem: Problem, box: Box, units: Floats, inequalities: bool) -> None:
        self.box, self.inequalities = box, inequalities
        self.constraints = [
            each for each in problem.constraints if inequalities or np.any(each.lower == each.upper)
        ]
        real = np.flatnonzero(~box.discrete & (units > 0))
        self.reals = np.vstack([real, box.walls[:, real], units[real]])
        self._tables: dict[tuple[int, ...], Floats] = {}

    @classmethod
    def of(cls, problem: Problem, units: Floats, inequalities: bool = False) -> Self | None:
        """None if there is no edge to meet, or no gene to move."""
        if not (problem.constraints and isinstance(problem.space, Box)):
            return None
        repair = cls(problem, problem.space, units, inequalities)
        return repair if repair.constraints and repair.reals.size else None

    def __call__(
        self,
        genes: Floats,
        anchor: Floats,
        draws: tuple[int, int] | None = None,
        scattered: bool = False,
    ) -> tuple[Floats, int]:
        """Move each row onto the constraints that it breaks, unless that is worse.

        Args:
            genes: The candidates.
            anchor: A point near them, at which slopes are measured.
            draws: A seed and an iteration. If given, most rows keep to the anchor's edges.
            scattered: Whether rows may lie far apart. Those that the anchor's slopes do not bring
                onto the equalities then try again with their own.

        Returns:
            The new genes, and the number of points at which the constraints were called.
        """
        # Copies, or Numba would compile for each mix of locked and writable arrays.
        genes, anchors = genes.copy(), anchor[None].copy()
        distances = _distances(genes, anchors, self.reals)
        genes, calls, missed = self._approached(genes, anchors, distances, draws)
        if scattered and missed.any():
            again = genes[missed]
            genes[missed], more, _ = self._approached(again, again, distances[missed], None)
            calls += more
        return genes, calls

    def _approached(
        self, genes: Floats, anchors: Floats, distances: Floats, draws: tuple[int, int] | None
    ) -> tuple[Floats, int, Bools]:
        """The best genes on the way to the edges, the calls, and which rows missed an equality."""
        (count, size), reals = genes.shape, self.reals
        (values, edges), total = self._values(genes), len(anchors) * (reals.shape[1] + 2)
        calls, missed, block = count + total, np.zeros(count, bool), max(_BLOCK // size, 1)
        probed = [
            self._values(_probes(anchors, distances, reals, begin, min(begin + block, total)))[0]
            for begin in range(0, total, block)
        ]
        if any(each.shape[1] != values.shape[1] for each in probed):  # A whole batch has failed.
            return genes, calls, missed
        around = probed[0] if len(probed) == 1 else np.concatenate(probed)
        progress, rows = _begun(genes, anchors, around, distances, edges, reals, *draws or (0, -2))
        for left in range(_MOST_MOVES, -1, -1):
            rows, trials = _moved(progress, rows, values, distances, edges, reals, left, missed)
            if not len(rows):
                break
            (values, now), calls = self._values(trials), calls + len(rows)
            if now is not edges:
                break
        return progress[0], calls, missed

    def _values(self, genes: Floats) -> tuple[Floats, Floats]:
        """What the constraints' functions give, side by side, and the table of edges for that."""
        parts = [each._values(self.box, genes) for each in self.constraints]
        if (widths := tuple([each.shape[1] for each in parts])) not in self._tables:
            self._tables[widths] = self._edges(widths)
        return parts[0] if len(parts) == 1 else np.hstack(parts), self._tables[widths]

    def _edges(self, widths: tuple[int, ...]) -> Floats:
        edges, first = [], 0
        for each, width in zip(self.constraints, widths, strict=True):
            for low, high, column in np.broadcast(each.lower, each.upper, first + np.arange(width)):
                if low == high:
                    edges.append((column, 1, high, True))
                elif self.inequalities:
                    edges += [(column, -1, low, False), (column, 1, high, False)]
            first += width
        return (
            np.array([each for each in edges if np.isfinite(each[BOUND])], float)
            .reshape(-1, 4)
            .T.copy()
        )


@kernel
def _distances(genes: Floats, anchors: Floats, reals: Floats) -> Floats:
    distances, gaps = np.empty(len(genes)), np.empty((1, reals.shape[1]))
    for k in range(len(genes)):
        for i in range(reals.shape[1]):
            gene = int(reals[GENE, i])
            gaps[0, i] = (genes[k, gene] - anchors[0, gene]) / reals[UNIT, i]
        distances[k] = _length(gaps, 0)
    return distances


@kernel
def _probes(anchors: Floats, distances: Floats, reals: Floats, begin: int, end: int) -> Floats:
    """Some of these rows: each anchor with each real gene nudged in turn, then twice as it is."""
    probes, size, reach = (
        np.empty((end - begin, anchors.shape[1])),
        reals.shape[1],
        _reach(distances),
    )
    for row in range(end - begin):
        k, i = divmod(begin + row, size + 2)
        for gene in range(anchors.shape[1]):
            probes[row, gene] = anchors[k, gene]
        if i < size:
            gene = int(reals[GENE, i])
            probes[row, gene] = _nudged(anchors[k, gene], reach, reals, i)
    return probes


@jitable(allocates=False)
def _reach(distances: Floats) -> float:
    """The step of a finite difference: small beside the way to go, which is taken as at most 1."""
    farthest = 0.0
    for distance in distances:
        farthest = max(farthest, distance)
    return 1e-4 * min(farthest or 1.0, 1.0)


@jitable(allocates=False)
def _nudged(gene: float, reach: float, reals: Floats, i: int) -> float:
    low, high, step = reals[LOW, i], reals[HIGH, i], max(1e-7 * abs(gene), reach * reals[UNIT, i])
    return float(min(gene + step, high) if high - gene > gene - low else max(gene - step, low))


@kernel
def _begun(
    genes: Floats,
    anchors: Floats,
    around: Floats,
    distances: Floats,
    edges: Floats,
    reals: Floats,
    seed: int,
    iteration: int,
) -> tuple[Progress, Ints]:
    """The slopes, from the values `around` the anchors, and the rows that are to move.

    From iteration -1 on, rows hold the edges that their anchor is on, though some release one.
    """
    count, many, size = len(genes), edges.shape[1], reals.shape[1]
    slopes, held = np.empty((count, many, size)), np.zeros((count, many), np.bool_)
    source, reach, steady = new_source(seed, iteration, 2), _reach(distances), True
    for k in range(count):
        own, near = min(k, len(anchors) - 1), 0
        probes = around[own * (size + 2) :]
        for j in range(many):
            column, swing = int(edges[COLUMN, j]), 0.0
            centre, again = probes[size, column], probes[size + 1, column]
            for i in range(size):
                gene, change = anchors[own, int(reals[GENE, i])], probes[i, column] - centre
                slope = change * (reals[UNIT, i] / (_nudged(gene, reach, reals, i) - gene))
                slopes[k, j, i] = edges[SIDE, j] * slope if math.isfinite(slope) else 0.0
                swing = max(swing, abs(slopes[k, j, i]))
            # Noise has no slope, and would make `tell` see other genes than `ask` gave.
            steady &= not abs(centre - again) > _ROUNDING * (abs(centre) + swing)
            if iteration >= -1 and not edges[EXACT, j]:
                excess = edges[SIDE, j] * (centre - edges[BOUND, j])
                held[k, j] = excess > -_NEAR * distances[k] * _length(slopes[k], j)
                near += held[k, j]
        released = int(uniform(source) / _RELEASE * near)
        for j in range(many):
            if held[k, j]:
                held[k, j], released = released != 0, released - 1
    violations, excesses = np.full(count, math.inf), np.zeros((count, many))
    progress = (
        genes.copy(),
        violations,
        genes.copy(),
        np.zeros((count, size)),
        excesses,
        slopes,
        held,
    )
    return progress, np.arange(count if steady else 0)


@kernel
def _moved(
    progress: Progress,
    rows: Ints,
    values: Floats,
    distances: Floats,
    edges: Floats,
    reals: Floats,
    moves_left: int,
    missed: Bools,
) -> tuple[Ints, Floats]:
    """Take in the `values` of the rows' last genes. Returns the rows that move on, and where to."""
    best, violations, genes, moves, excesses, slopes, held = progress
    many, size = edges.shape[1], reals.shape[1]
    going, trials, count = np.empty_like(rows), np.empty((len(rows), genes.shape[1])), 0
    ease, normals, gaps = np.empty((1, size)), np.empty((many, size)), np.empty(many)
    for place, k in enumerate(rows):
        violation = _learn(values[place], edges, moves, k, excesses[k], slopes[k])
        if not violation < math.inf:
            continue
        if violation <= violations[k]:
            violations[k] = violation
            _copy(genes[k], best[k])

        for i in range(size):
            ease[0, i] = genes[k, int(reals[GENE, i])] / reals[UNIT, i]
        slack = _PRECISION * distances[k] + _ROUNDING * _length(ease, 0)
        # A gene next to a bound is probably best there, so the others make the move.
        for i in range(size):
            gene = genes[k, int(reals[GENE, i])]
            room = min(gene - reals[LOW, i], reals[HIGH, i] - gene) / reals[UNIT, i]
            ease[0, i] = math.sqrt(room / distances[k]) if room < distances[k] else 1.0

        # Aim at the equalities, and just inside the inequalities that are held or crossed.
        used, broken, only_exact, missed[k] = 0, False, True, False
        for j in range(many):
            exact, excess, steepness = edges[EXACT, j] > 0, excesses[k, j], _length(slopes[k], j)
            held[k, j] |= exact or excess > 0
            broken |= excess > 0 and not exact
            only_exact &= exact or not held[k, j]
            missed[k] |= exact and abs(excess) > (slack + _SAFE_MOVE * distances[k]) * steepness
            for i in range(size):
                normals[used, i] = slopes[k, j, i] * ease[0, i]
            length = _length(normals, used)
            if held[k, j] and 0 < length < math.inf:
                for i in range(size):
                    normals[used, i] /= length
                gaps[used] = -(excess + (0.0 if exact else slack * steepness)) / length
                used += 1
        if not (used and moves_left and _shortest(normals[:used], gaps, moves[k])):
            continue
        for i in range(size):
            moves[k, i] *= ease[0, i]
        length = _length(moves, k)
        if length <= (0.0 if broken else slack) or not math.isfinite(length):
            continue
        for i in range(size):
            gene, start = int(reals[GENE, i]), genes[k, int(reals[GENE, i])]
            end = min(max(start + moves[k, i] * reals[UNIT, i], reals[LOW, i]), reals[HIGH, i])
            genes[k, gene], moves[k, i] = end, (end - start) / reals[UNIT, i]
        if only_exact and length < _SAFE_MOVE * distances[k] and violation == violations[k]:
            _copy(genes[k], best[k])
        elif _length(moves, k) > 0:
            _copy(genes[k], trials[count])
            going[count], count = k, count + 1
    return going[:count], trials[:count]


@jitable(allocates=False)
def _learn(
    values: Floats, edges: Floats, moves: Floats, k: int, excesses: Floats, slopes: Floats
) -> float:
    """Update the excesses, and the slopes by the least that explains row `k`'s move.

    Returns the violation.
    """
    violation, length = 0.0, _length(moves, k)
    for j in range(len(excesses)):
        excess = edges[SIDE, j] * (values[int(edges[COLUMN, j])] - edges[BOUND, j])
        surprise = (excess - excesses[j] - dot(slopes, j, moves, k, moves.shape[1])) / length
        if math.isfinite(surprise):
            for i in range(moves.shape[1]):
                slopes[j, i] += surprise * (moves[k, i] / length)
        excesses[j] = excess
        violation += 0.0 if excess <= 0 and not edges[EXACT, j] else abs(excess)
    return violation


@jitable
def _shortest(normals: Floats, gaps: Floats, move: Floats) -> bool:
    """Put in `move` the shortest one that comes closest to closing the gaps along unit normals."""
    count, size = normals.shape
    # Damped normal equations, in the smaller of their two forms. The last row is the right side.
    few, order = count < size, min(count, size)
    system = np.zeros((order + 1, order))
    for a in range(order):
        system[a, a] = _DAMPING
        for c in range(max(count, size)):
            for b in range(a + 1):
                system[a, b] += (
                    normals[a, c] * normals[b, c] if few else normals[c, a] * normals[c, b]
                )
            system[order, a] = gaps[a] if few else system[order, a] + normals[c, a] * gaps[c]
    if not cholesky(system):
        return False
    for a in range(order - 1, -1, -1):
        system[order, a] /= system[a, a]
        for b in range(a):
            system[order, b] -= system[a, b] * system[order, a]
    for i in range(size):
        move[i] = 0.0 if few else system[order, i]
        for a in range(order * few):
            move[i] += system[order, a] * normals[a, i]
    return True


@jitable(allocates=False)
def _length(vectors: Floats, row: int) -> float:
    """The norm of a row, in any units: no square overflows or vanishes."""
    largest = square = 0.0
    for each in vectors[row]:
        largest = max(largest, abs(each))
    for each in vectors[row]:
        square += (each / largest) ** 2
    return largest * math.sqrt(square) if largest else 0.0


@jitable(allocates=False)
def _copy(source: Floats, target: Floats) -> None:
    """A slice assignment is slow to compile."""
    for i in range(len(source)):
        target[i] = source[i]
