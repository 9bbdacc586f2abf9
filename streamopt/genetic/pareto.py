"""Pareto fronts and crowding, for costs with one row for each point, where lower is better.

The sort is the efficient non-dominated sort with binary search of Zhang, Tian, Cheng and Jin
(2015). It keeps of each front only the points that could be the first to dominate a later one:
one for two objectives, and about the square root of the front for three.
"""

import numpy as np

from streamopt.support.arrays import Floats, Ints
from streamopt.support.compilation import jitable, kernel


def pareto_order(costs: Floats, violations: Floats, count: int) -> tuple[Ints, Ints]:
    """The best `count` indices by violation, then front, then room. NaN violations come last.

    Also those of them that are feasible and that none dominates, by their first cost.
    """
    feasible, others = (violations == 0).nonzero()[0], violations.nonzero()[0]
    feasible = feasible[np.lexsort(costs.take(feasible, axis=0).T[::-1])]
    costs = costs.take(feasible, axis=0)
    fronts = _front_numbers(costs)
    orders = costs.T.copy().argsort(kind="stable")
    best = _crowded_places(costs, orders, fronts).argsort(kind="stable")[:count]
    order = feasible[best]
    if len(order) < count:
        order = np.concatenate([order, others[violations[others].argsort(kind="stable")]])[:count]
    leading = np.zeros(len(feasible), bool)
    leading[best] = fronts[best] == 0
    return order, feasible[leading]


@kernel
def _front_numbers(costs: Floats) -> Ints:
    """0 for the points that none dominates, 1 for those that only they dominate, and so on.

    `costs` are in lexicographic order, in which only an earlier point can dominate a later one.
    """
    count = len(costs)
    numbers = np.empty(count, np.int64)
    # Each front is a linked list, from its latest point back to its first.
    latest, earlier = np.empty(count, np.int64), np.empty(count, np.int64)
    fronts = 0
    for point in range(count):
        low, high = 0, fronts
        while low < high:
            middle = (low + high) // 2
            rival = latest[middle]
            while rival >= 0 and not _dominates(costs, rival, point):
                rival = earlier[rival]
            low, high = (middle + 1, high) if rival >= 0 else (low, middle)
        earlier[point] = latest[low] if low < fronts else -1
        latest[low], numbers[point] = point, low
        fronts += low == fronts
        # No later point has a lower first cost, so this one can stand in for those that it covers.
        kept = point
        while earlier[kept] >= 0:
            rival = earlier[kept]
            if _covers(costs, point, rival):
                earlier[kept] = earlier[rival]
            else:
                kept = rival
    return numbers


@jitable(forceinline=True, allocates=False)
def _dominates(costs: Floats, one: int, other: int) -> bool:
    better = worse = False
    for j in range(costs.shape[1]):
        better |= costs[one, j] < costs[other, j]
        worse |= costs[one, j] > costs[other, j]
    return better and not worse


@jitable(forceinline=True, allocates=False)
def _covers(costs: Floats, one: int, other: int) -> bool:
    """Whether `one` is at least as good in every cost but the first."""
    worse = False
    for j in range(1, costs.shape[1]):
        worse |= costs[one, j] > costs[other, j]
    return not worse


@kernel
def _crowded_places(costs: Floats, orders: Ints, fronts: Ints) -> Floats:
    """Each point's front number, less a fraction that grows with its crowding distance.

    That is the sum over objectives of the gap between its neighbours, as a share of the front's
    extent. The ends of a front beat any such sum. `orders` sort the points by each objective.

    Of equal points only the first counts, or copies would hide each
    other's room and push distinct points off the front.
    """
    count, objectives = costs.shape
    room = np.zeros(count)
    first, last, previous = np.empty((3, count), np.int64)
    repeated, order = np.zeros(count, np.bool_), np.empty(count, np.int64)
    for point in range(1, count):
        repeated[point] = costs[point, 0] == costs[point - 1, 0] and _covers(
            costs, point, point - 1
        )
    for j in range(objectives):
        distinct = 0
        for point in orders[j]:
            order[distinct] = point
            distinct += not repeated[point]
        for k in range(distinct):
            point, mirrored = order[k], order[distinct - 1 - k]
            first[fronts[mirrored]], last[fronts[point]] = mirrored, point
        for point in order[:distinct]:
            front = fronts[point]
            # Halves keep the differences finite.
            extent = costs[last[front], j] / 2 - costs[first[front], j] / 2
            if extent > 0 and point != first[front]:
                gap = (costs[point, j] / 2 - costs[previous[front], j] / 2) / extent
                room[point] += gap
                room[previous[front]] += gap
            if extent > 0 and (point == first[front] or point == last[front]):
                room[point] = objectives + 1
            previous[front] = point
    for point in range(count):
        room[point] = fronts[point] - room[point] / (2 * objectives + 2)
    return room
