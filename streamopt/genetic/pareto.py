"""Pareto fronts and crowding, for costs with one row for each point, where lower is better.

The sort is the efficient non-dominated sort with binary search of Zhang, Tian, Cheng and Jin
(2015). It takes n log n time for two objectives, and up to n squared for more.
"""

import math

import numpy as np

from streamopt.core.arrays import Floats, Ints
from streamopt.core.compilation import kernel, rule


def pareto_order(costs: Floats, violations: Floats) -> tuple[Ints, int]:
    """Indices by violation, then front, then room; and how many are in the first feasible front.

    A violation of NaN comes last.
    """
    feasible, others = (violations == 0).nonzero()[0], violations.nonzero()[0]
    costs = costs.take(feasible, axis=0)
    fronts = front_numbers(costs)
    leaders = feasible[np.lexsort((-crowding_distances(costs, fronts), fronts))]
    order = np.concatenate([leaders, others[violations[others].argsort(kind="stable")]])
    return order, len(fronts) - int(np.count_nonzero(fronts))


def front_numbers(costs: Floats) -> Ints:
    """0 for the points that none dominates, 1 for those that only they dominate, and so on."""
    order = np.lexsort(costs.T[::-1])
    numbers = np.empty(len(costs), np.int64)
    numbers[order] = _sorted_front_numbers(costs.take(order, axis=0))
    return numbers


@kernel
def _sorted_front_numbers(costs: Floats) -> Ints:
    """In lexicographic order, only an earlier point can dominate a later one."""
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
                # With two objectives, a front's latest point dominates if any of them does.
                rival = earlier[rival] if costs.shape[1] > 2 else -1
            low, high = (middle + 1, high) if rival >= 0 else (low, middle)
        earlier[point] = latest[low] if low < fronts else -1
        latest[low], numbers[point] = point, low
        fronts += low == fronts
    return numbers


@rule(forceinline=True, _nrt=False)
def _dominates(costs: Floats, one: int, other: int) -> bool:
    better = worse = False
    for j in range(costs.shape[1]):
        better |= costs[one, j] < costs[other, j]
        worse |= costs[one, j] > costs[other, j]
    return better and not worse


def crowding_distances(costs: Floats, fronts: Ints) -> Floats:
    """The room around each point within its front: infinite at the ends, 0 among equals."""
    distances = np.zeros(len(costs))
    for column in costs.T:
        _add_gaps(column / 2, column.argsort(kind="stable"), fronts, distances)
    return distances


@kernel
def _add_gaps(costs: Floats, order: Ints, fronts: Ints, distances: Floats) -> None:
    """Add the gap between each point's neighbours in one objective, over the front's extent."""
    first, last = np.empty(len(order), np.int64), np.empty(len(order), np.int64)
    for k in range(len(order)):
        point, mirrored = order[k], order[len(order) - 1 - k]
        first[fronts[mirrored]], last[fronts[point]] = mirrored, point
    previous = np.empty(len(order), np.int64)
    for point in order:
        front = fronts[point]
        extent = costs[last[front]] - costs[first[front]]
        if extent > 0 and point != first[front]:
            gap = (costs[point] - costs[previous[front]]) / extent
            distances[point] += gap
            distances[previous[front]] += gap
        if extent > 0 and (point == first[front] or point == last[front]):
            distances[point] = math.inf
        previous[front] = point
