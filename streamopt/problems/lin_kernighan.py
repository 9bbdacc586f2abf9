"""Deep moves for a tour: a double bridge, then Lin-Kernighan chains of 3-opt steps to mend it.

The large steps are those of Martin, Otto and Felten (1991), and the chains those of Lin and
Kernighan (1973), with whole 3-opt moves as links after Helsgaun (2000). A link removes the edges
t1-t2, t3-t4 and t5-t6, and adds t2-t3, t4-t5 and t6-t1. A 2-opt link has t4 = t5 = t6.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamopt.annealing.proposals.built_in import ENTRIES, PRICED, compound_sweep
from streamopt.support.arrays import Array, Floats, Ints
from streamopt.support.compilation import jitable
from streamopt.support.draws import below

PLANE, POINTS, SYMMETRIC, DIRECTED = range(4)
"""What a tour's table holds: two coordinates, any number of them, or a matrix of either kind."""

NO_MOVE, REVERSAL, TWO_REVERSALS, SEGMENT_SWAP, SEGMENT_TURNS = range(5)
"""The ways to join a tour up again."""

_DEPTH = 6
"""Links in a chain. Longer ones seldom close with a gain."""

_WALK = 20
"""Steps between neighbours from one cut of a double bridge to the next: near, but not trivial."""

_SPANS = 7
"""Each cut is the longest of 2**k edges in a row, for a k below this: so clusters get reordered."""

_SHORT, _REVERSED_PER_MOVE = 1000, 16
"""Moves join cities only this many places apart, while reversals are over their allowance.

So a sweep takes linear time, though a reversal may be half as long as the tour.
"""

_ROUNDING = 1e-12
"""A gain this small beside the edges removed may be none."""

inlined = jitable(forceinline=True, allocates=False)
_called = jitable(forceinline=False, allocates=False)
"""Unless told not to, Numba also inlines all that an inlined rule calls: seconds of compiling."""


class Route(NamedTuple):
    """A tour as moves see it.

    Attributes:
        order, places: The city at each place, and the place of each city.
        counters: The moves priced, the cities reversed, the entries in `journal` (-1 to keep
            none), and the two ends of `queue`.
        journal: The first place and the length of each reversal that may yet be undone.
        queue, waiting: The cities at which to try a chain, and whether each is among them.
        touched: For each city, the value of the first counter when a chain last rejoined it.
        links: The cities of the chain under way.
        near, lengths: Each city's neighbours. Chains try those with a finite length, in order.
    """

    order: Array
    places: Array
    counters: Ints
    journal: Array
    queue: Array
    waiting: Array
    touched: Ints
    links: Ints
    near: Array
    lengths: Floats
    table: Floats
    form: int


_REVERSED, _HEAD, _TAIL = range(2, 5)
"""The counters after `PRICED` and `ENTRIES`."""


def route_of(order: Ints, journal: Array, constants: tuple[Any, ...]) -> Route:
    """A private route. It keeps a journal if that has any room."""
    n, counters = len(order), np.array([0, 0 if len(journal) else -1, 0, 0, 0], np.int64)
    places = np.empty(n, np.uint32)
    places[order] = np.arange(n)
    queue = np.empty(n, np.uint32), np.zeros(n, bool)
    chain = np.zeros(n, np.int64), np.empty(6 * _DEPTH, np.int64)
    return Route(order.astype(np.uint32), places, counters, journal, *queue, *chain, *constants)


@inlined
def at(array: Array, index: Any) -> Any:
    return array.flat[np.uint64(index)]  # An unsigned index needs no test for wrapping round.


@inlined
def index_at(array: Array, index: Any) -> Any:
    """`at` for cities and places. With one type for them all, each rule is compiled once."""
    return np.int64(array.flat[np.uint64(index)])


@inlined
def distance(table: Floats, form: int, a: Any, b: Any) -> Any:
    if form == PLANE:
        x, y = at(table, 2 * a) - at(table, 2 * b), at(table, 2 * a + 1) - at(table, 2 * b + 1)
        return math.sqrt(x * x + y * y)
    if form == POINTS:
        return _distance_in_space(table, a, b)
    return at(table, a * len(table) + b)


@_called
def _distance_in_space(table: Floats, a: Any, b: Any) -> Any:
    total, axis, width = 0.0, 0, table.shape[1]
    while axis < width and total < math.inf:  # A plain loop would be unrolled at every use.
        gap = at(table, a * width + axis) - at(table, b * width + axis)
        total, axis = total + gap * gap, axis + 1
    return math.sqrt(total)


@inlined
def wrapped(place: Any, n: int) -> Any:
    """For a place less than one round out of range."""
    return place + n * (place < 0) - n * (place >= n)


@inlined
def _beside(route: Route, city: Any, way: int) -> Any:
    place = index_at(route.places, city) + way
    return index_at(route.order, wrapped(place, len(route.order)))


@inlined
def _ahead(route: Route, start: Any, city: Any, way: int) -> Any:
    """How many steps it takes from `start` to `city`."""
    steps = way * (index_at(route.places, city) - index_at(route.places, start))
    return steps + len(route.order) * (steps < 0)


@_called
def _flip(order: Array, places: Array, left: Any, length: Any) -> None:
    """Reverse `length` places from `left` on, round the end."""
    n, right, swaps = len(order), left + length - 1, length // 2
    while swaps:
        left, right = wrapped(left, n), wrapped(right, n)
        run = min(swaps, n - left, right + 1)
        for offset in range(run):
            i, j = np.uint64(left + offset), np.uint64(right - offset)
            a, b = order[j], order[i]
            order[i], order[j] = a, b
            places[a], places[b] = i, j
        left, right, swaps = left + run, right - run, swaps - run


@_called
def _reverse(route: Route, before: Any, first: Any, last: Any) -> None:
    """Reverse the path from `first` to `last`, which is entered from `before`."""
    n, counters = len(route.order), route.counters
    if _beside(route, before, 1) != first:
        first, last = last, first
    left, length = np.int64(route.places[first]), _ahead(route, first, last, 1) + 1
    if 2 * length > n and route.form != DIRECTED:
        # Reversing all the rest gives the same tour, the other way round.
        left, length = wrapped(left + length, n), n - length
    _flip(route.order, route.places, left, length)
    counters[_REVERSED] += length
    entry = counters[ENTRIES]
    if entry >= 0:
        route.journal[entry, 0], route.journal[entry, 1] = left, length
        counters[ENTRIES] += 1


@_called
def rejoin(route: Route, move: Any) -> None:
    t1, t2, t3, t4, t5, t6, style = move
    if style == SEGMENT_SWAP:
        _reverse(route, t1, t2, t3)
        _reverse(route, t1, t3, t6)
        _reverse(route, t3, t5, t2)
    elif style == SEGMENT_TURNS:
        _reverse(route, t1, t2, t6)
        _reverse(route, t2, t5, t3)
    elif style != NO_MOVE:
        _reverse(route, t1, t2, t4)
        if style == TWO_REVERSALS:
            _reverse(route, t1, t4, t6)


@_called
def _undo(route: Route, kept: int) -> None:
    """Take back all reversals but the first `kept`."""
    for entry in range(route.counters[ENTRIES] - 1, kept - 1, -1):
        left, length = np.int64(route.journal[entry, 0]), np.int64(route.journal[entry, 1])
        _flip(route.order, route.places, left, length)
    route.counters[ENTRIES] = kept


@inlined
def _reach(route: Route) -> int:
    """How many places apart a move may now join cities."""
    is_over = route.counters[_REVERSED] > _REVERSED_PER_MOVE * route.counters[PRICED]
    return _SHORT if is_over else len(route.order)


@inlined
def _best_link(route: Route, t1: Any, t2: Any, gained: float, chain: int, limit: int) -> Any:
    """The first link that closes with a gain, or else the best to go on from.

    `gained` is the chain's gain with t1-t2 removed. It returns the link, the same gain with t6-t1
    removed, and the gain of the closed tour if there is one.
    """
    table, form, n, reach = route.table, route.form, len(route.order), _reach(route)
    way, width = 1 if _beside(route, t1, 1) == t2 else -1, route.near.shape[1]
    best, most, priced = (t1, t2, t2, t2, t2, t2, NO_MOVE), 0.0, route.counters[PRICED]
    for i in range(t2 * width, (t2 + 1) * width):
        g1 = gained - at(route.lengths, i)
        if g1 <= 0:
            break
        t3 = index_at(route.near, i)
        to3 = _ahead(route, t2, t3, way)
        if to3 <= 1 or to3 == n - 1 or reach < to3 < n - reach:
            continue
        for closes in range(form != DIRECTED, -1, -1):  # Whether t4-t1 would close a tour.
            t4 = _beside(route, t3, -way if closes else way)
            g2 = g1 + distance(table, form, t4, t3)
            if closes and priced < limit:
                priced += 1
                gain = g2 - distance(table, form, t4, t1)
                if gain > _ROUNDING * g2:
                    route.counters[PRICED] = priced
                    return (t1, t2, t3, t4, t4, t4, REVERSAL), g2, gain
            to4 = to3 + 1 - 2 * closes
            for j in range(t4 * width, (t4 + 1) * width):
                g3 = g2 - at(route.lengths, j)
                if g3 <= 0:
                    break
                t5 = index_at(route.near, j)
                to5 = _ahead(route, t2, t5, way)
                is_inside = to5 < to3
                if abs(to5 - to4) <= 1 or to5 == n - 1 or reach < to5 < n - reach:
                    continue
                if not (closes or is_inside):
                    continue
                for turns in range(1 + (not closes and to5 > 0 and form != DIRECTED)):
                    if priced == limit:
                        break
                    priced += 1
                    t6 = _beside(route, t5, way if is_inside and not turns else -way)
                    g4 = g3 + distance(table, form, t6, t5)
                    style = TWO_REVERSALS if closes else SEGMENT_SWAP + turns
                    gain = g4 - distance(table, form, t6, t1)
                    if gain > _ROUNDING * g4:
                        route.counters[PRICED] = priced
                        return (t1, t2, t3, t4, t5, t6, style), g4, gain
                    if g4 > most and at(route.touched, t5) != chain != at(route.touched, t3):
                        best, most = (t1, t2, t3, t4, t5, t6, style), g4
    route.counters[PRICED] = priced
    return best, most, 0.0


@inlined
def _enqueue(route: Route, city: Any) -> None:
    if not route.waiting[city]:
        route.waiting[city] = True
        route.queue[route.counters[_TAIL] % len(route.queue)] = city
        route.counters[_TAIL] += 1


@inlined
def _chain(route: Route, t1: Any, t2: Any, limit: int) -> float:
    """Make links until the tour is shorter, and return by how much; or else take them back."""
    kept, chain = route.counters[ENTRIES], route.counters[PRICED]
    gained = distance(route.table, route.form, t2, t1)
    for depth in range(_DEPTH):
        link, gained, gain = _best_link(route, t1, t2, gained, chain, limit)
        if link[6] == NO_MOVE or (not gain and depth == _DEPTH - 1):
            break
        rejoin(route, link)
        for k, city in enumerate(link[:6]):
            route.touched[city], route.links[6 * depth + k] = chain, city
        if gain:
            for k in range(6 * depth + 6):
                _enqueue(route, route.links[k])
            return float(gain)
        t2 = link[5]
    _undo(route, kept)
    return 0.0


@_called
def _longest_after(route: Route, city: Any, span: int) -> Any:
    """The start of the longest of the `span` edges that follow `city`."""
    found, longest = city, -math.inf
    for _ in range(span):
        following = _beside(route, city, 1)
        length = distance(route.table, route.form, city, following)
        if length > longest:
            found, longest = city, length
        city = following
    return found


@_called
def _kick(route: Route, source: Array) -> float:
    """Cut four edges near each other, and put the paths between them in the opposite order."""
    table, form, n, reach = route.table, route.form, len(route.order), _reach(route)
    span = 1 << below(source, _SPANS)
    first = city = _longest_after(route, below(source, n), span)
    cuts = route.links  # As numbers of places after the first.
    for k in range(3):
        city = _beside(route, city, 1)
        for _ in range(_WALK + below(source, 2)):
            step = np.int64(route.near[city, below(source, route.near.shape[1])])
            if not reach < _ahead(route, first, step, 1) < n - reach:
                city = step
        city = _longest_after(route, city, span)
        cuts[k] = _ahead(route, first, city, 1)
    low, high = min(cuts[0], cuts[1], cuts[2]), max(cuts[0], cuts[1], cuts[2])
    middle = cuts[0] + cuts[1] + cuts[2] - low - high
    a1, b0 = first, _beside(route, first, 1)
    if not 0 < low < middle < high:
        _enqueue(route, a1)
        return 0.0
    b1, c0 = _beside(route, a1, low), _beside(route, b0, low)
    c1, d0 = _beside(route, a1, middle), _beside(route, b0, middle)
    d1, a0 = _beside(route, a1, high), _beside(route, b0, high)
    for before, start, end in ((a1, b0, d1), (a1, d1, d0), (d1, c1, c0), (c1, b1, b0)):
        _reverse(route, before, start, end)
    change = 0.0
    for city, new, old in ((a1, d0, b0), (d1, c0, a0), (c1, b0, d0), (b1, a0, c0)):
        change += distance(table, form, city, new) - distance(table, form, city, old)
        _enqueue(route, city)
        _enqueue(route, old)
    return change


@_called
def _large_step(route: Route, source: Array, sign: float, limit: int) -> float:
    """Kick the tour, mend it until no chain gains, and return the change in its length."""
    counters = route.counters
    counters[PRICED] += 1
    change = kick = _kick(route, source)
    while counters[_HEAD] < counters[_TAIL]:
        t2 = np.int64(route.queue[counters[_HEAD] % len(route.queue)])
        counters[_HEAD] += 1
        route.waiting[t2] = False
        for way in range(1, -2 * (route.form != DIRECTED), -2):
            gain = _chain(route, _beside(route, t2, way), t2, limit)
            if gain:
                change -= gain
                break
    return change if abs(change) > _ROUNDING * abs(kick) else 0.0


deep_sweep = compound_sweep("tour", _large_step, _undo)
