"""NSGA-II: survival by non-dominated sorting, and then by crowding distance.

Deb, Pratap, Agarwal and Meyarivan (2002), "A fast and elitist multiobjective genetic algorithm:
NSGA-II". Variation is the genetic algorithm's, and `pareto.py` keeps the front.
"""

import warnings
from typing import ClassVar

import attrs
import numpy as np

from streamopt.core.constructor import optimiser
from streamopt.genetic.pareto import ParetoMethod, ParetoSnapshot, Survival, posed_with_directions
from streamopt.support.arrays import Floats, Ints
from streamopt.support.compilation import jitable, kernel

_MANY = 4  # From so many objectives on, nearly all members are on the front.
_FEW = 20  # With m > 2 objectives, comparing all pairs is quicker up to _FEW^(m - 1) points.


@attrs.frozen(slots=False, eq=False, kw_only=True)
class NSGA2(ParetoMethod):
    """NSGA-II, which finds a front of trade-offs for an objective that returns several values.

    Members rank by violation, then by front, then by crowding distance. The best of the members
    and their children survive. Equal values count once in the crowding distance, so copies push
    no distinct trade-off off the front. From four objectives on, use `nsga3`.

    >>> import streamopt as so
    >>> trade_off = so.nsga2(lambda x: (x[0], (x[0] - 3) ** 2), [so.Integer(0, 9)], seed=1)
    >>> so.solve(trade_off).front.ravel()
    array([0, 1, 2, 3])
    """

    name: ClassVar[str] = "nsga2"

    def survivors(self, snapshot: ParetoSnapshot, costs: Floats) -> Survival:
        if snapshot.iteration < 0 and costs.shape[1] >= _MANY:
            warnings.warn(
                f"with {_MANY} or more objectives, nsga3 finds better fronts", stacklevel=1
            )
        fronts = non_dominated_sort(costs)
        distances = crowding_distance(costs, fronts)
        # The crowded comparison, as one key: a distance is worth less than a whole front.
        places = fronts - distances / (2 * costs.shape[1] + 2)
        return places.argsort(kind="stable")[: self.population], fronts, {}


nsga2 = optimiser(NSGA2, pose=posed_with_directions)


def non_dominated_sort(costs: Floats) -> Ints:
    """Each point's front: 0 if none dominates it, 1 if only those do, and so on.

    `costs` are in lexicographic order, in which only an earlier point can dominate a later one.
    """
    count, objectives = costs.shape
    few = objectives > 2 and count < _FEW ** (objectives - 1)
    return _sort_by_pairs(costs.T.copy()) if few else _sort_by_search(costs)


@kernel
def _sort_by_pairs(columns: Floats) -> Ints:
    """A point's front follows the last that dominates it. These n² comparisons vectorise."""
    objectives, count = columns.shape
    numbers, following = np.zeros(count, np.int64), np.empty(count, np.int64)
    for point in range(1, count):
        for rival in range(point):
            following[rival] = numbers[rival] + 1
        repeated, number = columns[0, point] == columns[0, point - 1], 0
        for j in range(1, objectives):
            cost = columns[j, point]
            repeated &= cost == columns[j, point - 1]
            for rival in range(point):
                following[rival] *= columns[j, rival] <= cost
        for rival in range(point):
            number = max(number, following[rival])
        numbers[point] = number - repeated
    return numbers


@kernel
def _sort_by_search(costs: Floats) -> Ints:
    """The efficient sort with binary search of Zhang, Tian, Cheng and Jin (2015).

    It keeps of each front only the points that could be the first to dominate a later one: one for
    two objectives, and about the square root of the front for three.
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


def crowding_distance(costs: Floats, fronts: Ints) -> Floats:
    """The sum over objectives of the gap between a point's neighbours, as a share of its front.

    The ends of a front get more than any such sum, in place of the paper's infinity. Of equal
    points only the first counts, or copies would hide each other's distance and push distinct
    points off the front. `costs` are in lexicographic order.
    """
    return _crowding_distance(costs, fronts, costs.T[1:].copy().argsort(kind="stable"))


@kernel
def _crowding_distance(costs: Floats, fronts: Ints, orders: Ints) -> Floats:
    """`orders` sort the points by each objective but the first, by which they are sorted."""
    count, objectives = costs.shape
    distance = np.zeros(count)
    first, last, previous = np.empty((3, count), np.int64)
    repeated, order = np.zeros(count, np.bool_), np.empty(count, np.int64)
    for point in range(1, count):
        repeated[point] = costs[point, 0] == costs[point - 1, 0] and _covers(
            costs, point, point - 1
        )
    for j in range(objectives):
        distinct = 0
        for k in range(count):
            point = orders[j - 1, k] if j else k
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
                distance[point] += gap
                distance[previous[front]] += gap
            if extent > 0 and (point == first[front] or point == last[front]):
                distance[point] = objectives + 1
            previous[front] = point
    return distance
