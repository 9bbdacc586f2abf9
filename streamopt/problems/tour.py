"""The travelling salesman, annealed over lists of near neighbours.

A cold sweep makes the deep moves of `lin_kernighan.py`. A hot or a short one makes single 2-opt
and 3-opt moves, in the same notation.
"""

import math
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from streamopt.annealing.chains import Chain, Sweep, Swept
from streamopt.annealing.metropolis import SAMPLE, AcceptanceRange, acceptance_at, inverse
from streamopt.annealing.proposals.built_in import PRICED, BuiltIn, BuiltInProposal, compiled_sweep
from streamopt.objectives.calling import vectorized
from streamopt.problems.lin_kernighan import (
    DIRECTED,
    NO_MOVE,
    PLANE,
    POINTS,
    REVERSAL,
    SEGMENT_SWAP,
    SYMMETRIC,
    TWO_REVERSALS,
    Route,
    deep_sweep,
    distance,
    index_at,
    inlined,
    rejoin,
    route_of,
    wrapped,
)
from streamopt.problems.tables import finite_array, point_rows, square_array
from streamopt.spaces.permutation import Permutation
from streamopt.support.arrays import Array, Floats, Ints, digest, read_only
from streamopt.support.compilation import kernel
from streamopt.support.draws import below, bits

_STYLES = np.repeat([REVERSAL, TWO_REVERSALS, SEGMENT_SWAP], [3, 2, 3])

_NEIGHBOURS = 12
_WIDTH = _NEIGHBOURS + 2
_RANKS = (np.linspace(0, 1, 64, endpoint=False) ** 2 * _NEIGHBOURS).astype(np.int64)
"""Which neighbour each value of six random bits picks: the nearer, the likelier."""

_NEAREST, _CANDIDATES = 5, 9
"""A chain tries this many nearest cities, and up to this many in all with those in other ways."""

_POOL, _THINNING = 24, 8
"""Neighbours are chosen among the nearest of all cities, of every eighth, of every 64th..."""

_LONG, _PORT_SCALES = 2, 3
"""An edge this many times longer than its end's nearest cities joins two ports of clusters."""

_BLOCK = 2048
"""Cities whose lists are made at once, to bound memory."""

_HOTTEST, _MOLTEN = 1 / 4, 1 / 3
"""In spreads of a list's lengths: the hottest automatic temperature, and deep sweep."""

_MOST_DETOURS = 10**9
"""Detours to check, in a second or two, before copies of a city in a matrix may count as one."""

_DEEP_SWEEP = 5000
"""A sweep of fewer moves would end before it had mended a few double bridges."""


@inlined
def _either(condition: Any, one: Any, other: Any) -> Any:
    """A choice of integers with no branch, which the processor could only guess at."""
    return other ^ ((one ^ other) & -np.int64(condition))


@inlined
def _propose(route: Route, source: Array) -> Any:
    order, places, near, form = route.order, route.places, route.near, route.form
    n, draw = len(order), np.int64(bits(source) >> np.uint64(1))
    route.counters[PRICED] += 1
    # Each style of move comes in a run, so that the processor can predict the branches.
    style = SEGMENT_SWAP if form == DIRECTED else _STYLES[(route.counters[PRICED] >> 7) & 7]
    way = -1 if form == DIRECTED else 2 * (draw & 1) - 1
    at2 = ((draw >> 32) * n) >> 31
    t1, t2 = index_at(order, wrapped(at2 - way, n)), index_at(order, at2)
    entry = _WIDTH * t2 + _RANKS[(draw >> 4) & 63]
    following = index_at(order, wrapped(at2 + way, n))
    for _ in range(2):  # Pass over the two cities that are joined to t2 already.
        entry += (index_at(near, entry) == t1) | (index_at(near, entry) == following)
    t3 = index_at(near, entry)
    if (draw >> 10) & 255 == 0:
        t3 = below(source, n)  # So that no edge is out of reach.
    if (t3 == t1) | (t3 == t2):
        return t1, t2, t3, t3, t3, t3, NO_MOVE
    at3 = index_at(places, t3)
    t4 = index_at(order, wrapped(at3 + (way if style == SEGMENT_SWAP else -way), n))
    if style == REVERSAL:
        return t1, t2, t3, t4, t4, t4, style
    t5 = index_at(near, _WIDTH * t4 + _RANKS[(draw >> 18) & 63])
    at5 = index_at(places, t5)
    inside = np.uint64(way * (at5 - at2)) < np.uint64(way * (at3 - at2))
    if style == SEGMENT_SWAP:
        at5 = _either(inside, at5, at2)  # Where t5 would not close a tour, move t2 alone.
        return t1, t2, t3, t4, index_at(order, at5), index_at(order, wrapped(at5 + way, n)), style
    t6 = index_at(order, wrapped(at5 + _either(inside, way, -way), n))
    closes = (t5 != t1) & (t5 != t3) & (t5 != t4)
    t5, t6 = _either(closes, t5, t4), _either(closes, t6, t4)
    return t1, t2, t3, t4, t5, t6, style


@inlined
def _delta(route: Route, move: Any) -> Any:
    table, form = route.table, route.form
    t1, t2, t3, t4, t5, t6, style = move
    if style == NO_MOVE:
        return math.inf
    change = distance(table, form, t2, t3) - distance(table, form, t2, t1)
    change += distance(table, form, t6, t1) - distance(table, form, t4, t3)
    if style != REVERSAL:
        change += distance(table, form, t4, t5) - distance(table, form, t6, t5)
    return change


@kernel
def _edges(order: Ints, table: Floats, form: int) -> Floats:
    """The length of the edge into each place of a tour."""
    edges = np.empty(len(order))
    for place in range(len(order)):
        edges[place] = distance(table, form, order[place - 1], order[place])
    return edges


@kernel
def _introduce(ports: Ints, near: Array, lengths: Floats, table: Floats, form: int) -> None:
    """Put the nearest fellow ports into each port's list, in order, after its nearest cities."""
    for port in ports:
        for other in ports:
            length, rank = distance(table, form, port, other), _WIDTH - 1
            if not lengths[port, _NEAREST - 1] < length < lengths[port, rank]:
                continue
            while length < lengths[port, rank - 1]:
                near[port, rank], lengths[port, rank] = (
                    near[port, rank - 1],
                    lengths[port, rank - 1],
                )
                rank -= 1
            near[port, rank], lengths[port, rank] = other, length


@kernel
def _choose(city: int, pools: Ints, table: Floats, form: int, near: Array, lengths: Floats) -> None:
    """Fill in the lists of `city` and those after it, each from its pool, which is in order.

    First come the nearest, and those that no other choice lies on the way to (as in Toussaint's
    relative neighbourhood graph): they lead out of a cluster or a row. The next nearest follow.
    """
    for pool in pools:
        count = 0
        for is_filling in (False, True):
            for other in pool:
                if count == (_WIDTH if is_filling else _CANDIDATES):
                    break
                length, is_new, is_hidden = distance(table, form, city, other), other != city, False
                for k in range(count):
                    between = distance(table, form, np.int64(near[city, k]), other)
                    is_new &= near[city, k] != other
                    is_hidden |= between < length or between == 0
                if is_new and (is_filling or count < _NEAREST or not is_hidden):
                    near[city, count] = other
                    lengths[city, count] = math.inf if is_filling else length
                    count += 1
        for k in range(count, _WIDTH):  # Too few others are repeated to fill the list.
            near[city, k], lengths[city, k] = near[city, k - count] if count else city, math.inf
        city += 1


def _neighbours(table: Floats, form: int, order: Ints) -> tuple[Array, Floats, float]:
    """The `near` and `lengths` of a `Route`, and how much the nearest usually differ in length."""
    from scipy.spatial import KDTree

    n, levels = len(table), [order]
    while len(levels[-1]) > _POOL:
        levels.append(levels[-1][::_THINNING])
    trees = [KDTree(table[cities]) if form <= POINTS else None for cities in levels]
    near, lengths, spreads = np.empty((n, _WIDTH), np.uint32), np.empty((n, _WIDTH)), []
    for begin in range(0, n, _BLOCK):
        rows, found, pools = table[begin : begin + _BLOCK], [], []
        for cities, tree in zip(levels, trees, strict=True):
            count = min(_POOL, len(cities))
            if tree is None:
                ranks = np.argpartition(rows[:, cities], count - 1)[:, :count]
                found.append(np.take_along_axis(rows, cities[ranks], 1))
            else:
                distances, ranks = tree.query(rows, range(1, count + 1))
                found.append(distances)
            pools.append(cities[ranks])
        pool = np.take_along_axis(np.hstack(pools), np.argsort(np.hstack(found), kind="stable"), 1)
        _choose(begin, pool, table, form, near, lengths)
        spreads.append(np.ptp(np.sort(found[0])[:, min(n - 1, 1) : _WIDTH + 1], axis=1))
    return near, lengths, float(np.median(np.concatenate(spreads)))


class _TourMoves(BuiltInProposal):
    """Moves among the distinct cities. `sites` gives each city's row of `table`."""

    kernel = compiled_sweep("tour", _propose, _delta, rejoin)
    changing = 3

    def __init__(self, table: Floats, form: int, first: Ints, sites: Ints) -> None:
        n = len(sites)
        self.space, self.values = Permutation(n), (0, n - 1)
        self.default_moves = max(60 * len(table), 50_000)
        self.table, self.form, self._sites = table, form, sites
        self._first = self.solution(first)
        near, lengths, spread = _neighbours(table, form, first)
        self._constants = near, lengths, table, form
        # Rises far above the spread of a list, as from forbidden edges, must not set the scale.
        self._spread = spread = spread or math.inf
        # Where few moves close well, even a molten tour accepts few: hence the hottest.
        self.acceptance_range = AcceptanceRange(0.02, 0.0002, 1.5 * spread, _HOTTEST * spread)

    def first_point(self, rng: np.random.Generator) -> Ints:
        return self._first

    def sweep(self, chain: Chain, sweep: Sweep) -> Swept:
        if len(self.table) < len(self._sites):
            chain = self.chain_at(self.solution(self._visits(chain.state)))
        is_molten = sweep.beta * self._spread * _MOLTEN < 1
        if is_molten or sweep.moves < _DEEP_SWEEP:
            return super().sweep(chain, sweep)
        # Schedules read the changes of single moves, so a descent by those comes first.
        single = super().sweep(chain, sweep._replace(moves=SAMPLE, beta=inverse(0)))
        rest = sweep._replace(moves=sweep.moves - SAMPLE)
        journal = np.empty((4 * rest.moves, 2), np.int32)  # No move reverses more often.
        order = self._visits(single.chain.state).copy()  # A read-only one would compile anew.
        route = route_of(order, journal, self._with_ports(order, sweep))
        deep = self.compounded(single.chain, rest, deep_sweep, route)
        accepted = round(sweep.moves * acceptance_at(sweep.beta, single.changes))
        return deep._replace(accepted=accepted, changes=single.changes)

    def _with_ports(self, order: Ints, sweep: Sweep) -> tuple[Any, ...]:
        """The constants, with the ends of the longest edges listed as each other's neighbours."""
        near, lengths, table, form = self._constants
        edges = _edges(order, table, form)
        long = np.flatnonzero(edges > _LONG * lengths[order, _NEAREST - 1])
        if len(long) == 0:
            return self._constants
        # All pairs are measured. More or fewer edges by turns suit clusters of any scale.
        count = (math.isqrt(sweep.moves) // 2) >> (sweep.key[1] % _PORT_SCALES)
        long = long[np.argsort(-edges[long], kind="stable")[:count]]
        constants = near.copy(), lengths.copy(), table, form
        _introduce(np.union1d(order[long], order[long - 1]), *constants)
        return constants

    def opened(self, solution: Ints) -> Route:
        return route_of(self._visits(solution), np.empty((0, 2), np.int32), self._constants)

    def _visits(self, solution: Ints) -> Ints:
        """The sites, in the order of their first visits."""
        if len(self.table) == len(self._sites):
            return solution
        return np.argsort(np.unique(self._sites[solution], return_index=True)[1])

    def solution(self, first: Array) -> Ints:
        if len(self.table) == len(self._sites):
            return first.astype(np.int64)
        return np.argsort(np.argsort(first)[self._sites], kind="stable")

    def energies(self, rows: Ints) -> Floats:
        return np.array([_edges(self._sites[row], self.table, self.form).sum() for row in rows])


@attrs.frozen(slots=False, eq=False)
class Tour(BuiltIn):
    """The problem that `tour` returns. `points` is None if it was given distances."""

    points: Floats | None = attrs.field(kw_only=True, repr=False)


def tour(points: ArrayLike | None = None, *, distances: ArrayLike | None = None) -> Tour:
    """The shortest closed tour. A solution lists the cities in the order of their visits.

    Annealing counts as an evaluation each exchange of edges that it prices. A sweep of under 5,000
    moves, or one hot enough to melt the tour, makes single 2-opt and 3-opt moves, and `acceptance`
    and `changes` always describe those. Copies of a city count as one; in a matrix, only if a
    quick check shows that no path through them is a short cut.

    Args:
        points: One row of coordinates for each city. Memory is linear in their number. They
            must span between 1e-140 and 1e150, since distances square them.
        distances: In place of points, a square matrix with the cost from city i to city j at
            `[i, j]`. It may be asymmetric. The diagonal is ignored.

    Returns:
        The problem, for any optimiser.
    """
    if (points is None) == (distances is None):
        raise TypeError("give tour either points or distances=")
    rows = None if points is None else read_only(point_rows(points))
    table = _costs(distances) if rows is None else rows
    moves = _between(table) if rows is None else _through(rows)
    data = digest("tour", table, moves.form)
    return Tour(vectorized(moves.objective), moves.space, data=data, proposal=moves, points=rows)


def _through(points: Floats) -> _TourMoves:
    from scipy.spatial import KDTree

    if _looks_like_distances(points):
        raise ValueError(
            "these points look like a matrix of distances: write tour(distances=...). If they are "
            "coordinates, add a column of zeros"
        )
    _, firsts, kinds = np.unique(points, axis=0, return_index=True, return_inverse=True)
    # A shortest tour visits copies of a city in a row, so they count as one.
    firsts, sites = np.unique(firsts[kinds.ravel()], return_inverse=True)
    table = points[firsts]
    # The tree's order keeps close cities together. From a random one, reversals would be long.
    first = KDTree(table, leafsize=2).indices.astype(np.int64)
    return _TourMoves(table, PLANE if points.shape[1] == 2 else POINTS, first, sites)


def _looks_like_distances(table: Floats) -> bool:
    """Whether it is square, not negative, and symmetric or with one value on its diagonal."""
    if not 2 < len(table) == table.shape[1] or table.min() < 0 or np.ptp(table) == 0:
        return False
    on_the_spot = np.ptp(table.diagonal()) == 0 and (len(table) > 3 or table[0, 0] == 0)
    return bool(np.triu(table, 1).any() and (on_the_spot or np.allclose(table, table.T, atol=0)))


def _costs(distances: Any) -> Floats:
    distances = square_array("distances", distances)
    table = finite_array("distances", np.where(np.eye(len(distances), dtype=bool), 0, distances))
    if len(table) > 3 and np.triu(table).any() != np.tril(table).any():
        raise ValueError(
            "half of distances is zero, so travel one way would be free: for a triangular chart "
            "give D + D.T. If you mean it, add 1 to every distance"
        )
    return table


def _between(table: Floats) -> _TourMoves:
    form = SYMMETRIC if np.array_equal(table, table.T) else DIRECTED
    firsts, sites = np.unique(_originals(table), return_inverse=True)
    table = table if len(firsts) == len(table) else table[np.ix_(firsts, firsts)]
    return _TourMoves(table, form, _greedy(table), sites)


def _originals(table: Floats) -> Ints:
    """Each city's first copy, unless a second visit to it could be a short cut."""
    cities, firsts = np.arange(len(table)), np.argmax(table == 0, axis=1)
    for city in np.flatnonzero(firsts < cities):
        first = firsts[city]
        if (table[city] != table[first]).any() or (table[:, city] != table[:, first]).any():
            firsts[city] = city
    copied, kept = np.unique(firsts[firsts < cities]), np.flatnonzero(firsts == cities)
    if not 0 < len(copied) * len(kept) ** 2 <= _MOST_DETOURS:
        return cities
    direct = table[np.ix_(kept, kept)]
    direct -= 1e-12 * abs(direct)  # Rounding makes no short cut.
    hubs = [c for c in copied if (table[kept, c, None] + table[c, kept] < direct).any()]
    return np.where(np.isin(firsts, hubs), cities, firsts)


def _greedy(table: Floats) -> Ints:
    """The tour that always goes on to the nearest new city."""
    order, visited = np.zeros(len(table), np.int64), np.zeros(len(table))
    for place in range(1, len(table)):
        visited[order[place - 1]] = np.inf
        order[place] = np.argmin(table[order[place - 1]] + visited)
    return order
