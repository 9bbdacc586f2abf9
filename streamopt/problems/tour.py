"""The travelling salesman, annealed by 2-opt and 3-opt moves over lists of near neighbours.

A move is written as in Lin and Kernighan (1973): it removes the edges t1-t2, t3-t4 and t5-t6,
and adds t2-t3, t4-t5 and t6-t1. A 2-opt move has t4 = t5 = t6.

Near neighbours never lead out of a cluster. So a sweep may open with moves among the ports, the
ends of the edges that are too long for the lists, which get lists of their nearest fellow ports.
"""

import math
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from streamopt.annealing.metropolis import AcceptanceRange
from streamopt.annealing.proposals.built_in import BuiltIn, BuiltInProposal, compiled_sweep
from streamopt.objectives.calling import vectorized
from streamopt.problems.tables import finite_array, point_rows, square_array
from streamopt.spaces.permutation import Permutation
from streamopt.support.arrays import Array, Floats, Ints, digest, read_only
from streamopt.support.compilation import jitable, kernel
from streamopt.support.draws import below, bits

_PLANE, _POINTS, _SYMMETRIC, _DIRECTED = range(4)
_NO_MOVE, _REVERSAL, _TWO_REVERSALS, _SEGMENT_SWAP = range(4)
_STYLES = np.repeat([_REVERSAL, _TWO_REVERSALS, _SEGMENT_SWAP], [3, 2, 3])

_NEIGHBOURS = 12
_WIDTH = _NEIGHBOURS + 2
_RANKS = (np.linspace(0, 1, 64, endpoint=False) ** 2 * _NEIGHBOURS).astype(np.int64)
"""Which neighbour each value of six random bits picks: the nearer, the likelier."""

_MOVES_PER_PORT = 100

_inlined = jitable(forceinline=True, allocates=False)


@_inlined
def _at(array: Array, index: Any) -> Any:
    return array.flat[np.uint64(index)]  # An unsigned index needs no test for wrapping round.


@_inlined
def _in_plane(table: Floats, a: Any, b: Any) -> float:
    x, y = _at(table, 2 * a) - _at(table, 2 * b), _at(table, 2 * a + 1) - _at(table, 2 * b + 1)
    return math.sqrt(x * x + y * y)


@jitable(allocates=False)
def _distance(table: Floats, form: int, a: Any, b: Any) -> Any:
    if form > _POINTS:
        return table[a, b]
    total = 0.0
    for axis in range(table.shape[1]):
        total += (table[a, axis] - table[b, axis]) ** 2
    return math.sqrt(total)


@_inlined
def _either(condition: Any, one: Any, other: Any) -> Any:
    """A choice of integers with no branch, which the processor could only guess at."""
    return other ^ ((one ^ other) & -np.int64(condition))


@_inlined
def _wrapped(place: Any, n: int) -> Any:
    return place if np.uint64(place) < np.uint64(n) else place % n


@_inlined
def _propose(state: Any, source: Array) -> Any:
    order, places, turn, ports, near, _, form = state
    n, draw = len(order), np.int64(bits(source) >> np.uint64(1))
    turn[0] += 1
    # Each style of move comes in a run, so that the processor can predict the branches.
    style = _SEGMENT_SWAP if form == _DIRECTED else _STYLES[(turn[0] >> 7) & 7]
    way = -1 if form == _DIRECTED else 2 * (draw & 1) - 1
    at2, lists = ((draw >> 32) * n) >> 31, 0
    if turn[0] < _MOVES_PER_PORT * len(ports):
        at2 = np.int64(_at(places, _at(ports, ((draw >> 32) * len(ports)) >> 31)))
        lists = n * int(draw >> 24 & 1)  # The usual lists shift a port, and its own rejoin it.
    t1, t2 = _at(order, _wrapped(at2 - way, n)), _at(order, at2)
    entry = _WIDTH * (lists + t2) + _RANKS[(draw >> 4) & 63]
    following = _at(order, _wrapped(at2 + way, n))
    for _ in range(2):  # Pass over the two cities that are joined to t2 already.
        entry += (_at(near, entry) == t1) | (_at(near, entry) == following)
    t3 = _at(near, entry)
    if (draw >> 10) & 255 == 0:
        t3 = np.uint32(below(source, n))  # So that no edge is out of reach.
    if (t3 == t1) | (t3 == t2):
        return t1, t2, t3, t3, t3, t3, _NO_MOVE
    at3 = np.int64(_at(places, t3))
    t4 = _at(order, _wrapped(at3 + (way if style == _SEGMENT_SWAP else -way), n))
    if style == _REVERSAL:
        return t1, t2, t3, t4, t4, t4, style
    t5 = _at(near, _WIDTH * (lists + t4) + _RANKS[(draw >> 18) & 63])
    at5 = np.int64(_at(places, t5))
    inside = np.uint64(way * (at5 - at2)) < np.uint64(way * (at3 - at2))
    if style == _SEGMENT_SWAP:
        at5 = _either(inside, at5, at2)  # Where t5 would not close a tour, move t2 alone.
        return t1, t2, t3, t4, _at(order, at5), _at(order, _wrapped(at5 + way, n)), style
    t6 = _at(order, _wrapped(at5 + _either(inside, way, -way), n))
    closes = (t5 != t1) & (t5 != t3) & (t5 != t4)
    return (
        t1,
        t2,
        t3,
        t4,
        np.uint32(_either(closes, t5, t4)),
        np.uint32(_either(closes, t6, t4)),
        style,
    )


@_inlined
def _delta(state: Any, move: Any) -> Any:
    table, form = state[5:]
    t1, t2, t3, t4, t5, t6, style = move
    if style == _NO_MOVE:
        return math.inf
    if form != _PLANE:
        change = 0.0
        for city, new, old in ((t2, t3, t1), (t4, t5, t3), (t6, t1, t5)):
            change += _distance(table, form, city, new) - _distance(table, form, city, old)
        return change
    change = _in_plane(table, t2, t3) - _in_plane(table, t2, t1)
    change += _in_plane(table, t6, t1) - _in_plane(table, t4, t3)
    if style != _REVERSAL:
        change += _in_plane(table, t4, t5) - _in_plane(table, t6, t5)
    return change


@jitable(allocates=False)
def _reverse(state: Any, before: Any, first: Any, last: Any) -> None:
    """Reverse the path from `first` to `last`, which is entered from `before`."""
    order, places, _, _, _, _, form = state
    n = len(order)
    if order[_wrapped(places[before] + 1, n)] != first:
        first, last = last, first
    left, right = np.int64(places[first]), np.int64(places[last])
    length = right - left + 1 + n * (right < left)
    if 2 * length > n and form != _DIRECTED:
        # Reversing all the rest gives the same tour, the other way round.
        left, right, length = right + 1, left - 1, n - length
    swaps = length // 2
    while swaps:
        left, right = _wrapped(left, n), _wrapped(right, n)
        run = min(swaps, n - left, right + 1)
        for offset in range(run):
            i, j = np.uint64(left + offset), np.uint64(right - offset)
            a, b = order[j], order[i]
            order[i], order[j] = a, b
            places[a], places[b] = i, j
        left, right, swaps = left + run, right - run, swaps - run


@_inlined
def _apply(state: Any, move: Any) -> None:
    t1, t2, t3, t4, t5, t6, style = move
    if style == _SEGMENT_SWAP:
        _reverse(state, t1, t2, t3)
        _reverse(state, t1, t3, t6)
        _reverse(state, t3, t5, t2)
    elif style != _NO_MOVE:
        _reverse(state, t1, t2, t4)
        _reverse(state, t1, t4, t6)


@kernel
def _edges(order: Ints, table: Floats, form: int) -> Floats:
    """The length of the edge into each place of a tour."""
    edges = np.empty(len(order))
    for place in range(len(order)):
        edges[place] = _distance(table, form, order[place - 1], order[place])
    return edges


@kernel
def _least_in_rows(table: Floats, cities: Ints, count: int) -> tuple[Floats, Ints]:
    """`KDTree.query` for a matrix, in which each city counts as its own nearest."""
    lengths, near = np.empty((len(cities), count + 1)), np.empty((len(cities), count + 1), np.int64)
    for i in range(len(cities)):
        for j in range(len(cities)):
            length, rank = -math.inf if i == j else table[cities[i], cities[j]], min(j, count)
            while rank and length < lengths[i, rank - 1]:
                lengths[i, rank], near[i, rank] = lengths[i, rank - 1], near[i, rank - 1]
                rank -= 1
            lengths[i, rank], near[i, rank] = length, j
    return lengths, near


def _nearest(cities: Ints, table: Floats, form: int) -> tuple[Array, Floats]:
    """For each of `cities`, a list of the nearest among them, and their distances."""
    count = min(_WIDTH + 1, len(cities))
    if form <= _POINTS:
        from scipy.spatial import KDTree

        lengths, near = KDTree(table[cities]).query(table[cities], range(1, count + 1))
    else:
        lengths, near = _least_in_rows(table, cities, count)
    # The nearest is the city itself. Too few others are repeated to fill the list.
    ranks = np.resize(np.arange(count > 1, count), _WIDTH)
    return cities[near[:, ranks]].astype(np.uint32), np.nan_to_num(lengths[:, ranks], neginf=0)


class _TourMoves(BuiltInProposal):
    kernel = compiled_sweep("tour", _propose, _delta, _apply)

    def __init__(self, table: Floats, form: int, first: Ints) -> None:
        n = len(table)
        self.space, self.values = Permutation(n), (0, n - 1)
        self.default_moves = max(60 * n, 5000)
        self.constants, self._first = (table, form), first
        self._near, lengths = _nearest(np.arange(n), table, form)
        self._reach = lengths.max(axis=1)
        # Rises far above the spread of a list, as from forbidden edges, must not set the scale.
        spread = float(np.median(np.ptp(lengths, axis=1))) or math.inf
        # Directed costs may have no geometry. Then few moves close well, even on a molten tour.
        hottest = spread / 4 if form == _DIRECTED else math.inf
        self.acceptance_range = AcceptanceRange(0.02, 0.0002, by_size=1.5 * spread, hottest=hottest)

    def first_point(self, rng: np.random.Generator) -> Ints:
        return self._first

    def opened(self, solution: Ints, iteration: int) -> tuple[Array, ...]:
        places = np.empty(len(solution), np.uint32)
        places[solution] = np.arange(len(solution))
        ports, near = self._ports(solution, iteration), self._near
        if len(ports):
            near = np.stack([near, near])
            near[1, ports] = _nearest(ports, *self.constants)[0]
        return solution.astype(np.uint32), places, np.zeros(1, np.int64), ports, near.ravel()

    def _ports(self, order: Ints, iteration: int) -> Ints:
        """The ends of the longest edges that a list misses: more or fewer, to suit any scale."""
        edges, reach = _edges(order, *self.constants), self._reach[order]
        beyond = edges - np.minimum(reach, np.append(reach[-1], reach[:-1]))
        long = (beyond > 0).nonzero()[0]
        most = min(len(long), len(order) // 8)
        # Listing ports can take half as long as a sweep, so much of the tour must be at stake.
        if most == 0 or beyond[long].sum() < 0.03 * edges.sum():
            return order[:0]
        count = most >> (iteration % max(most.bit_length() - 2, 1))
        long = long[np.argsort(-edges[long], kind="stable")[:count]]
        ports: Ints = np.union1d(order[long], order[long - 1])
        return ports

    def energies(self, rows: Ints) -> Floats:
        return np.array([_edges(row, *self.constants).sum() for row in rows])


@attrs.frozen(slots=False, eq=False)
class Tour(BuiltIn):
    """The problem that `tour` returns. `points` is None if it was given distances."""

    points: Floats | None = attrs.field(kw_only=True, repr=False)


def tour(points: ArrayLike | None = None, *, distances: ArrayLike | None = None) -> Tour:
    """The shortest closed tour. A solution lists the cities in the order of their visits.

    Args:
        points: One row of coordinates for each city. Memory is linear in their number.
        distances: In place of points, a square matrix with the cost from city i to city j at
            `[i, j]`. It may be asymmetric. The diagonal is ignored.

    Returns:
        The problem, for any optimiser.
    """
    if (points is None) == (distances is None):
        raise TypeError("give tour either points or distances=")
    rows = None if points is None else read_only(point_rows(points))
    moves = _between(distances) if rows is None else _through(rows)
    data = digest("tour", *moves.constants)
    return Tour(vectorized(moves.objective), moves.space, data=data, proposal=moves, points=rows)


def _through(points: Floats) -> _TourMoves:
    from scipy.spatial import KDTree

    if _looks_like_distances(points):
        raise ValueError(
            "these points look like a matrix of distances: write tour(distances=...). If they are "
            "coordinates, add a column of zeros"
        )
    # The tree's order keeps close cities together. From a random one, reversals would be long.
    first = KDTree(points, leafsize=2).indices.astype(np.int64)
    return _TourMoves(points.copy(), _PLANE if points.shape[1] == 2 else _POINTS, first)


def _looks_like_distances(table: Floats) -> bool:
    """Whether it is square, not negative, and symmetric or with one value on its diagonal."""
    if not 2 < len(table) == table.shape[1] or table.min() < 0 or np.ptp(table) == 0:
        return False
    on_the_spot = np.ptp(table.diagonal()) == 0 and (len(table) > 3 or table[0, 0] == 0)
    return bool(np.triu(table, 1).any() and (on_the_spot or np.allclose(table, table.T, atol=0)))


def _between(distances: Any) -> _TourMoves:
    distances = square_array("distances", distances)
    table = finite_array("distances", np.where(np.eye(len(distances), dtype=bool), 0, distances))
    form = _SYMMETRIC if np.array_equal(table, table.T) else _DIRECTED
    return _TourMoves(table, form, _greedy(table))


def _greedy(table: Floats) -> Ints:
    """The tour that always goes on to the nearest new city."""
    order, visited = np.zeros(len(table), np.int64), np.zeros(len(table))
    for place in range(1, len(table)):
        visited[order[place - 1]] = np.inf
        order[place] = np.argmin(table[order[place - 1]] + visited)
    return order
