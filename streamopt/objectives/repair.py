"""Move candidates onto the edges of the constraints, along which chance alone makes no headway.

The moves are Newton's, with the slopes updated as in Broyden (1965). Keeping to the edges that
the parent is on follows Arnold (2016), "An active-set evolution strategy for optimization with
known constraints". Only the constraints are called. Reals move first. Integers and bits take up
what they leave of an equality.
"""

import math
from typing import Any, Self, TypeAlias

import attrs
import numpy as np

from streamopt.objectives.problem import Problem
from streamopt.spaces.box import Box
from streamopt.spaces.ladders import LogIntegers, ladder_of
from streamopt.support.arrays import Bools, Floats, Ints
from streamopt.support.compilation import jitable, kernel
from streamopt.support.draws import new_source, uniform
from streamopt.support.linalg import cholesky, dot

COLUMN, SIDE, BOUND, EXACT = range(4)
"""The rows of a table of edges. An excess is SIDE * (the value in COLUMN - BOUND)."""

GENE, LOW, HIGH, UNIT, WHOLE = range(5)
"""The rows of a table of the genes that move. Distances, moves and slopes are in their units."""

_BLOCK = 2**18  # Numbers in one batch of probes, so that memory stays linear in the genes.
_MOST_MOVES = 12  # Broyden converges faster than linearly: a row that needs more is stuck.
_MOST_STRETCH = 4.0  # A parabola that differs more from the secant is not to be trusted.
_PASSES = 20  # Over the integers, in one move: enough for the margins of a 5 by 6 table.
_DAMPING = 1e-9  # Edges may be parallel.
_ROUNDING = 1e-15  # Relative: a few units in the last place.

_PRECISION, _SAFE_MOVE = 1e-10, 1e-7
"""Relative to the candidate's distance from the anchor: how closely an edge is met, and a last
move onto equalities that is too short to need a check."""

_NEAR = 0.1
"""The anchor counts as on an edge that is within this share of that distance."""

_RELEASE = 0.25
"""The share of candidates that may leave one of the anchor's edges."""

Progress: TypeAlias = tuple[Floats, Floats, Floats, Floats, Floats, Floats, Bools, Floats]
"""For each row: best genes and violation; last genes, move, excesses and slopes; edges held; and
the trail for `_muller`."""


class Repair:
    """The edges of a problem: its equalities, and if asked its inequalities too."""

    integers: "Repair | None" = None

    def __init__(
        self, problem: Problem, box: Box, units: Floats, inequalities: bool, whole: bool
    ) -> None:
        self.inequalities, self.whole = inequalities, whole
        self.constraints = [
            each for each in problem.constraints if inequalities or np.any(each.lower == each.upper)
        ]
        moving = np.flatnonzero((box.discrete == whole) & ~box.categorical & (units > 0))
        # Integers on a log scale move as plain ones: from one rung to the next they have no slope.
        ladders = ((i, ladder_of(box.dimensions[i])) for i in moving.tolist() if whole)
        self.logs = {i: each for i, each in ladders if isinstance(each, LogIntegers)}
        if self.logs:
            plain: list[Any] = list(box.dimensions)
            for i in self.logs:
                plain[i] = attrs.evolve(plain[i], log=False)
            box = Box(plain, box.names)
        self.box = box
        table = (box.low, box.high, np.ones(box.size)) if whole else (*box.walls, units)
        self.free = np.vstack([moving, np.array([*table, box.discrete])[:, moving]])
        self._tables: dict[tuple[int, ...], Floats] = {}

    @classmethod
    def of(
        cls, problem: Problem, units: Floats, inequalities: bool = False, whole: bool = False
    ) -> Self | None:
        """It moves the genes that have `units`, or if `whole` only integers. None if it cannot."""
        if not (problem.constraints and isinstance(problem.space, Box)):
            return None
        repair = cls(problem, problem.space, units, inequalities, whole)
        integers = repair.integers = None if whole else cls.of(problem, units, whole=True)
        return repair if repair.constraints and repair.free.size else integers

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
            draws: A seed and an iteration. If given, most rows keep to the anchor's edges, and
                the same integers are mended in another way in each iteration.
            scattered: Whether rows may lie far apart. Those that the anchor's slopes do not bring
                onto the equalities then try again with their own.

        Returns:
            The new genes, and the number of points at which the constraints were called.
        """
        count, extra = len(genes), int(self.inequalities)
        rows = np.concatenate([genes, anchor[None]], dtype=float)  # A copy, never locked.
        for i, ladder in self.logs.items():
            rows[:, i] = ladder.values(rows[:, i])
        values, edges = self._values(rows[: count + extra])
        if self.inequalities and _clear_of_edges(values, edges):
            return genes, count + extra
        genes, anchors = rows[:count], rows[count:]
        distances = _distances(genes, anchors, self.free)
        genes, calls, missed = self._approached(genes, anchors, distances, values, edges, draws)
        if scattered and not self.whole and missed.any():
            again = genes[missed]
            genes[missed], more, missed[missed] = self._approached(
                again, again, distances[missed], *self._values(again), None
            )
            calls += more
        if self.integers and missed.any():
            genes[missed], more = self.integers(genes[missed], anchor, draws)
            calls += more
        for i, ladder in self.logs.items():
            genes[:, i] = ladder.genes(genes[:, i])
        return genes, calls + extra

    def _approached(
        self,
        genes: Floats,
        anchors: Floats,
        distances: Floats,
        values: Floats,
        edges: Floats,
        draws: tuple[int, int] | None,
    ) -> tuple[Floats, int, Bools]:
        """The best genes on the way to the edges, the calls, and which rows missed an equality."""
        (count, size), free = genes.shape, self.free
        total = len(anchors) * (free.shape[1] + 2)
        calls, missed, block = count + total, np.zeros(count, bool), max(_BLOCK // size, 1)
        probed = [
            self._values(_probes(anchors, distances, free, begin, min(begin + block, total)))[0]
            for begin in range(0, total, block)
        ]
        if any(each.shape[1] != values.shape[1] for each in probed):  # A whole batch has failed.
            return genes, calls, missed
        around = probed[0] if len(probed) == 1 else np.concatenate(probed)
        seed, iteration = draws or (0, -2)
        progress, rows = _begun(genes, anchors, around, distances, edges, free, seed, iteration)
        for left in range(_MOST_MOVES, -1, -1):
            rows, trials = _moved(
                progress, rows, values, distances, edges, free, left, missed, iteration
            )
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
def _clear_of_edges(values: Floats, edges: Floats) -> bool:
    """Whether the last row, the anchor, is farther inside every edge than any row is from it."""
    inside = True
    for k in range(len(values)):
        for j in range(edges.shape[1]):
            anchor, excess = _excess(values, -1, edges, j), _excess(values, k, edges, j)
            inside &= not edges[EXACT, j] and 2 * anchor <= excess <= 0
    return inside


@jitable(forceinline=True, allocates=False)
def _excess(values: Floats, k: int, edges: Floats, j: int) -> float:
    return float(edges[SIDE, j] * (values[k, int(edges[COLUMN, j])] - edges[BOUND, j]))


@kernel
def _distances(genes: Floats, anchors: Floats, free: Floats) -> Floats:
    distances, gaps = np.empty(len(genes)), np.empty((1, free.shape[1]))
    for k in range(len(genes)):
        for i in range(free.shape[1]):
            gene = int(free[GENE, i])
            gaps[0, i] = (genes[k, gene] - anchors[0, gene]) / free[UNIT, i]
        distances[k] = _length(gaps, 0)
    return distances


@kernel
def _probes(anchors: Floats, distances: Floats, free: Floats, begin: int, end: int) -> Floats:
    """Some of these rows: each anchor with each real gene nudged in turn, then twice as it is."""
    probes, size, reach = (
        np.empty((end - begin, anchors.shape[1])),
        free.shape[1],
        _reach(distances),
    )
    for row in range(end - begin):
        k, i = divmod(begin + row, size + 2)
        for gene in range(anchors.shape[1]):
            probes[row, gene] = anchors[k, gene]
        if i < size:
            gene = int(free[GENE, i])
            probes[row, gene] = _nudged(anchors[k, gene], reach, free, i)
    return probes


@jitable(allocates=False)
def _reach(distances: Floats) -> float:
    """The step of a finite difference: small beside the way to go, which is taken as at most 1."""
    farthest = 0.0
    for distance in distances:
        farthest = max(farthest, distance)
    return 1e-4 * min(farthest or 1.0, 1.0)


@jitable(allocates=False)
def _nudged(gene: float, reach: float, free: Floats, i: int) -> float:
    low, high, step = free[LOW, i], free[HIGH, i], max(1e-7 * abs(gene), reach * free[UNIT, i])
    step = 1.0 if free[WHOLE, i] else step
    return float(min(gene + step, high) if high - gene > gene - low else max(gene - step, low))


@kernel
def _begun(
    genes: Floats,
    anchors: Floats,
    around: Floats,
    distances: Floats,
    edges: Floats,
    free: Floats,
    seed: int,
    iteration: int,
) -> tuple[Progress, Ints]:
    """The slopes, from the values `around` the anchors, and the rows that are to move.

    From iteration -1 on, rows hold the edges that their anchor is on, though some release one.
    """
    count, many, size = len(genes), edges.shape[1], free.shape[1]
    slopes, held = np.empty((count, many, size)), np.zeros((count, many), np.bool_)
    source, reach, steady = new_source(seed, iteration, 2), _reach(distances), True
    for k in range(count):
        own, near = min(k, len(anchors) - 1), 0
        probes = around[own * (size + 2) :]
        for j in range(many):
            column, swing = int(edges[COLUMN, j]), 0.0
            centre, again = probes[size, column], probes[size + 1, column]
            for i in range(size):
                gene, change = anchors[own, int(free[GENE, i])], probes[i, column] - centre
                slope = change * (free[UNIT, i] / (_nudged(gene, reach, free, i) - gene))
                slopes[k, j, i] = edges[SIDE, j] * slope if math.isfinite(slope) else 0.0
                swing = max(swing, abs(slopes[k, j, i]))
            # Noise has no slope, and would make `tell` see other genes than `ask` gave.
            steady &= not abs(centre - again) > _ROUNDING * (abs(centre) + swing)
            if iteration >= -1 and not edges[EXACT, j]:
                excess = _excess(probes, size, edges, j)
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
        np.full((count, 3), math.nan),
    )
    return progress, np.arange(count if steady else 0)


@kernel
def _moved(
    progress: Progress,
    rows: Ints,
    values: Floats,
    distances: Floats,
    edges: Floats,
    free: Floats,
    moves_left: int,
    missed: Bools,
    iteration: int,
) -> tuple[Ints, Floats]:
    """Take in the `values` of the rows' last genes. Returns the rows that move on, and where to."""
    best, violations, genes, moves, excesses, slopes, held, trails = progress
    many, size, whole = edges.shape[1], free.shape[1], free[WHOLE, 0] > 0
    going, trials, count = np.empty_like(rows), np.empty((len(rows), genes.shape[1])), 0
    ease, normals, gaps = np.empty((1, size)), np.empty((many, size)), np.empty(many)
    for place, k in enumerate(rows):
        violation = _learn(values, place, edges, moves, k, excesses[k], slopes[k])
        if not violation < math.inf:
            continue
        if violation <= violations[k]:
            violations[k] = violation
            _copy(genes[k], best[k])

        for i in range(size):
            ease[0, i] = genes[k, int(free[GENE, i])] / free[UNIT, i]
        slack = _PRECISION * distances[k] + _ROUNDING * _length(ease, 0)
        # A gene next to a bound is probably best there, so the others make the move.
        for i in range(size):
            gene = genes[k, int(free[GENE, i])]
            room = min(gene - free[LOW, i], free[HIGH, i] - gene) / free[UNIT, i]
            cramped = room < distances[k] and not whole
            ease[0, i] = math.sqrt(room / distances[k]) if cramped else 1.0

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
        if not (used and moves_left):
            continue
        if whole:
            _whole_steps(normals[:used], gaps, moves[k], genes[k], free, iteration)
        elif not _shortest(normals[:used], gaps, moves[k]):
            continue
        stretch = _muller(excesses[k, 0], trails, k) if many == 1 and not whole else 1.0
        for i in range(size):
            moves[k, i] *= ease[0, i] * stretch
        length = _length(moves, k)
        if length <= (0.0 if broken else slack) or not math.isfinite(length):
            continue
        for i in range(size):
            gene, start = int(free[GENE, i]), genes[k, int(free[GENE, i])]
            end = min(max(start + moves[k, i] * free[UNIT, i], free[LOW, i]), free[HIGH, i])
            genes[k, gene], moves[k, i] = end, (end - start) / free[UNIT, i]
        if only_exact and length < _SAFE_MOVE * distances[k] and violation == violations[k]:
            _copy(genes[k], best[k])
        elif _length(moves, k) > 0:
            _copy(genes[k], trials[count])
            going[count], count = k, count + 1
    return going[:count], trials[:count]


@jitable(allocates=False)
def _learn(
    values: Floats,
    place: int,
    edges: Floats,
    moves: Floats,
    k: int,
    excesses: Floats,
    slopes: Floats,
) -> float:
    """Update the excesses, and the slopes by the least that explains row `k`'s move.

    Returns the violation.
    """
    violation, length = 0.0, _length(moves, k)
    for j in range(len(excesses)):
        excess = _excess(values, place, edges, j)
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
def _muller(excess: float, trails: Floats, k: int) -> float:
    """What turns the secant's move into Muller's (1956): with one edge, moves lie on a line.

    A trail is the last excess, the change that the secant foresaw, and the ratio of two moves.
    """
    change, ratio = excess - trails[k, 0], trails[k, 2]
    bend, step = (1 - trails[k, 1] / change) * ratio / (1 + ratio), -excess / change
    stretch = 2 / (1 + bend + np.sqrt((1 + bend) ** 2 + 4 * bend * step))
    stretch = stretch if 1 / _MOST_STRETCH < stretch < _MOST_STRETCH else 1.0
    trails[k, 0], trails[k, 1], trails[k, 2] = excess, -excess * stretch, step * stretch
    return float(stretch)


@jitable
def _whole_steps(
    normals: Floats, gaps: Floats, move: Floats, genes: Floats, free: Floats, seed: int
) -> None:
    """`_shortest` for integers: each closes its share of the gaps, and then any that is left.

    Often no single step narrows the gaps. So the middle passes round at random, and the genes
    wander until the gaps close. The genes join the `seed`, so that rows differ.
    """
    size = len(move)
    for i in range(size):
        move[i], seed = 0.0, (seed * 31 + int(genes[int(free[GENE, i])])) % 1_000_003
    source = new_source(seed, 0, 2)
    for turn in range(_PASSES * size):
        i, pull, square, is_open = (seed + turn) % size, 0.0, 0.0, False
        for j in range(len(normals)):
            pull, square = pull + normals[j, i] * gaps[j], square + normals[j, i] ** 2
            is_open |= abs(gaps[j]) > _SAFE_MOVE
        if not is_open:
            break
        if square:
            gene = genes[int(free[GENE, i])] + move[i]
            offset = uniform(source) if 2 <= turn // size < _PASSES - 2 else 0.5
            step = np.floor(pull / square / max(size - turn, 1) + offset)
            step = min(max(step, free[LOW, i] - gene), free[HIGH, i] - gene)
            move[i] += step
            for j in range(len(normals)):
                gaps[j] -= step * normals[j, i]


@jitable(allocates=False)
def _length(vectors: Floats, row: int) -> float:
    """The norm of a row, in any units: no square overflows or vanishes."""
    square = dot(vectors, row, vectors, row, vectors.shape[1])
    if 1e-280 < square < 1e280:
        return math.sqrt(square)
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
