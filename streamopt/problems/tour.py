"""The travelling salesman, annealed by 2-opt and 3-opt moves over lists of near neighbours.

A move is written as in Lin and Kernighan (1973): it removes the edges t1-t2, t3-t4 and t5-t6,
and adds t2-t3, t4-t5 and t6-t1. A 2-opt move has t4 = t5 = t6.
"""

import math
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from streamopt.annealing.built_in import BuiltIn, BuiltInMoves, compiled_sweep
from streamopt.core.arrays import Array, Floats, Ints, digest, read_only
from streamopt.core.compilation import kernel, rule
from streamopt.core.draws import bits
from streamopt.core.objectives import vectorized
from streamopt.core.spaces import Permutation
from streamopt.problems.tables import finite_array, point_rows, require_square

_POINTS, _SYMMETRIC, _DIRECTED = range(3)
_NO_MOVE, _REVERSALS, _SEGMENT_SWAP = range(3)

_NEIGHBOURS = 12
_RANKS = (np.linspace(0, 1, 64, endpoint=False) ** 2 * _NEIGHBOURS).astype(np.int64)
"""Which neighbour each value of six random bits picks: the nearer, the likelier."""

_inlined = rule(forceinline=True, _nrt=False)


@_inlined
def _distance(table: Floats, form: int, a: Any, b: Any) -> Any:
    a, b = np.uint64(a), np.uint64(b)  # Unsigned indices need no test for wrapping round.
    if form != _POINTS:
        return table[a, b]
    total = (table[a, 0] - table[b, 0]) ** 2 + (table[a, 1] - table[b, 1]) ** 2
    for axis in range(2, table.shape[1]):
        total += (table[a, axis] - table[b, axis]) ** 2
    return math.sqrt(total)


@_inlined
def _wrapped(place: Any, n: int) -> Any:
    """`place % n`, for a place less than one turn out of range."""
    return place + n * (place < 0) - n * (place >= n)


@_inlined
def _beside(state: Any, city: Any, way: Any) -> Any:
    order, places = state[:2]
    return np.int64(order[np.uint64(_wrapped(places[np.uint64(city)] + way, len(order)))])


@_inlined
def _ahead(state: Any, origin: Any, city: Any, way: Any) -> Any:
    """How many steps lead from `origin` to `city`."""
    places = state[1]
    return _wrapped(way * (places[np.uint64(city)] - places[np.uint64(origin)]), len(places))


@_inlined
def _propose(state: Any, source: Array) -> Any:
    order, _, near, _, form = state
    n, draw = len(order), np.int64(bits(source) >> np.uint64(1))
    t2 = ((draw >> 32) * n) >> 31
    way = -1 if form == _DIRECTED else 2 * (draw & 1) - 1
    t1, style = _beside(state, t2, -way), (draw >> 1) & 7
    rank = _RANKS[(draw >> 4) & 63]
    t3 = np.int64(near[t2, rank])
    for _ in range(2):  # Pass over the two cities that are joined to t2 already.
        rank += (t3 == t1) | (t3 == _beside(state, t2, way))
        t3 = np.int64(near[t2, rank])
    if (draw >> 10) & 63 == 0:
        t3 = np.int64(bits(source) >> np.uint64(1)) % n  # So that no edge is out of reach.
    if (t3 == t1) | (t3 == t2):
        return t1, t2, t3, t3, t3, t3, _NO_MOVE
    swapping = (style < 3) | (form == _DIRECTED)
    t4 = _beside(state, t3, way if swapping else -way)
    t5 = np.int64(near[t4, _RANKS[(draw >> 16) & 63]])
    inside = _ahead(state, t2, t5, way) < _ahead(state, t2, t3, way)
    if swapping:
        t5 = t5 if inside else t2
        return t1, t2, t3, t4, t5, _beside(state, t5, way), _SEGMENT_SWAP
    if (style < 5) | (t5 == t1) | (t5 == t3) | (t5 == t4):
        return t1, t2, t3, t4, t4, t4, _REVERSALS
    return t1, t2, t3, t4, t5, _beside(state, t5, way if inside else -way), _REVERSALS


@_inlined
def _delta(state: Any, move: Any) -> Any:
    table, form = state[3:]
    t1, t2, t3, t4, t5, t6, kind = move
    added = (
        _distance(table, form, t2, t3)
        + _distance(table, form, t4, t5)
        + _distance(table, form, t6, t1)
    )
    removed = (
        _distance(table, form, t2, t1)
        + _distance(table, form, t4, t3)
        + _distance(table, form, t6, t5)
    )
    return math.inf if kind == _NO_MOVE else added - removed


@rule(_nrt=False)
def _reverse(state: Any, before: Any, first: Any, last: Any) -> None:
    """Reverse the path from `first` to `last`, which is entered from `before`."""
    order, places, _, _, form = state
    n = len(order)
    if _beside(state, before, 1) != first:
        first, last = last, first
    left, right = np.int64(places[first]), np.int64(places[last])
    length = _wrapped(right - left, n) + 1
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
            places[np.uint32(a)], places[np.uint32(b)] = i, j
        left, right, swaps = left + run, right - run, swaps - run


@_inlined
def _apply(state: Any, move: Any) -> None:
    t1, t2, t3, t4, t5, t6, kind = move
    if kind == _SEGMENT_SWAP:
        _reverse(state, t1, t2, t3)
        _reverse(state, t1, t3, t6)
        _reverse(state, t3, t5, t2)
    elif kind == _REVERSALS:
        _reverse(state, t1, t2, t4)
        _reverse(state, t1, t4, t6)


@kernel
def _lengths(orders: Ints, table: Floats, form: int) -> Floats:
    lengths = np.zeros(len(orders))
    for row in range(len(orders)):
        for place in range(orders.shape[1]):
            lengths[row] += _distance(table, form, orders[row, place - 1], orders[row, place])
    return lengths


class _TourMoves(BuiltInMoves):
    kernel = compiled_sweep("tour", _propose, _delta, _apply)
    useful_rates = (0.08, 0.004)

    def __init__(self, table: Floats, form: int, near: Array, first: Ints) -> None:
        n = len(table)
        self.space, self.values = Permutation(n), (0, n - 1)
        self.moves = max(10 * n, 5000)
        # A small tour repeats its neighbours to fill the lists.
        near = near[:, np.arange(_NEIGHBOURS + 2) % near.shape[1]].astype(np.int32, order="C")
        self.constants, self._first = (near, table, form), first

    def first_solution(self, rng: "np.random.Generator") -> Ints:
        return self._first

    def opened(self, solution: Ints) -> tuple[Array, ...]:
        places = np.empty(len(solution), np.int32)
        places[solution] = np.arange(len(solution))
        return solution.astype(np.int32), places

    def energies(self, rows: Ints) -> Floats:
        return _lengths(rows, *self.constants[1:])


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
    """
    if (points is None) == (distances is None):
        raise TypeError("give tour either points or distances=")
    rows = None if points is None else read_only(point_rows(points))
    moves = _between(distances) if rows is None else _through(rows)
    data = digest("tour", *moves.constants[1:])
    return Tour(vectorized(moves.objective), moves.space, data=data, moves=moves, points=rows)


def _through(points: Floats) -> _TourMoves:
    from scipy.spatial import KDTree

    table = np.pad(points, [(0, 0), (0, points.shape[1] == 1)])
    tree = KDTree(table, leafsize=2)
    ranks = range(min(2, len(table)), min(_NEIGHBOURS + 3, len(table)) + 1)
    # The tree's order keeps close cities together. From a random one, reversals would be long.
    return _TourMoves(
        table, _POINTS, tree.query(table, list(ranks))[1], tree.indices.astype(np.int64)
    )


def _between(distances: Any) -> _TourMoves:
    require_square("distances", np.shape(distances))
    table = finite_array("distances", np.where(np.eye(len(distances), dtype=bool), 0, distances))
    count = max(min(_NEIGHBOURS + 2, len(table) - 1), 1)
    np.fill_diagonal(table, np.inf)
    near = np.array([np.argsort(row, kind="stable")[:count].copy() for row in table])
    np.fill_diagonal(table, 0)
    form = _SYMMETRIC if np.array_equal(table, table.T) else _DIRECTED
    return _TourMoves(table, form, near, np.arange(len(table)))
