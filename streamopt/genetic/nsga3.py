"""NSGA-III: survival by non-dominated sorting, and then by niches around reference directions.

Deb and Jain (2014), "An evolutionary many-objective optimization algorithm using reference-point-
based nondominated sorting approach". A niche goes to the point that is best by the penalty-based
boundary intersection of Zhang and Li (2007), and not merely to the nearest: with many objectives,
dominance alone hardly drives the search.
"""

import contextlib
import functools
import math
from itertools import combinations_with_replacement, count
from typing import ClassVar

import attrs
import numpy as np

from streamopt.core.constructor import optimiser
from streamopt.genetic.genes import encoding
from streamopt.genetic.nsga2 import non_dominated_sort
from streamopt.genetic.operators import simulated_binary
from streamopt.genetic.pareto import ParetoMethod, ParetoSnapshot, Survival, posed_with_directions
from streamopt.support.arrays import Floats, Ints, read_only
from streamopt.support.compilation import kernel

_ETA = 30.0  # The paper's: on a wide front parents lie far apart, and children should stay near.
_THETA = 5.0  # Zhang and Li's penalty on the distance from a direction.
_DRIFT = 0.02  # Found by trial: slower than a front shrinks when one good point takes it over.
_NEGLIGIBLE = 1e-3  # A point whose other costs are within this share of the ranges is on an axis.


@attrs.frozen(slots=False, eq=False, kw_only=True)
class NSGA3(ParetoMethod):
    """NSGA-III, which finds a front of trade-offs among three to fifteen objectives.

    Members rank by violation, then by front, then by how few others share their direction.
    There is one evenly spread direction for each member of the population.

    >>> import streamopt as so
    >>> final = so.solve(so.nsga3(so.problems.dtlz2(5), seed=1), so.max_iterations(100))
    >>> final.front_values.shape
    (100, 5)
    """

    name: ClassVar[str] = "nsga3"

    def __attrs_post_init__(self) -> None:
        if self.crossover is None and encoding(self.problem.space) == "numbers":
            vars(self)["crossover"] = functools.partial(simulated_binary, eta=_ETA)
        super().__attrs_post_init__()

    def survivors(self, snapshot: ParetoSnapshot, costs: Floats) -> Survival:
        fronts = non_dominated_sort(costs)
        if not len(costs):
            return fronts, fronts, {}
        directions = reference_directions(costs.shape[1], self.population)
        normalised, scales = _normalised(costs, fronts, snapshot.scales)
        niches, along, off = _associate(normalised, directions)
        by_merit = np.lexsort([along + _THETA * off, fronts])
        places = _places(costs, fronts, niches, by_merit)
        return (
            by_merit[places.argsort(kind="stable")[: self.population]],
            fronts,
            {"scales": scales},
        )


nsga3 = optimiser(NSGA3, pose=posed_with_directions)


@functools.lru_cache(maxsize=16)
def reference_directions(objectives: int, size: int) -> Floats:
    """`size` unit vectors, as columns, evenly spread among those with no negative entry.

    They are the finest lattice of Das and Dennis (1998) that fits. Each place left goes to the
    point that is farthest from all so far, of the next lattice or of an inner layer.
    """
    parts = next(h for h in count(1) if math.comb(h + objectives, h + 1) > size)
    coarse, fine = _lattice(objectives, parts)[:size], _lattice(objectives, parts + 1)
    spare = np.vstack([fine, (coarse + 1 / objectives) / 2, (fine + 1 / objectives) / 2])
    coarse, spare = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (coarse, spare))
    chosen, cosines = list(coarse), _associate(spare, read_only(coarse.T.copy()))[1]
    while len(chosen) < size:
        chosen.append(spare[cosines.argmin()])
        cosines = np.maximum(cosines, spare @ chosen[-1])
    return read_only(np.array(chosen).T.copy())


def _lattice(objectives: int, parts: int) -> Floats:
    """Every way to share out `parts` equal parts of 1 among the objectives."""
    takers = np.array(list(combinations_with_replacement(range(objectives), parts)))
    shares: Floats = (takers[:, :, None] == np.arange(objectives)).mean(axis=1)
    return shares


def _normalised(costs: Floats, fronts: Ints, old: Floats | None) -> tuple[Floats, Floats]:
    """Costs from the ideal point over the new scales, and those scales: 0 while one is unknown.

    Scales begin as the ranges, and drift towards the `_intercepts`. If they followed at once, a
    front that had shrunk to a corner would look well spread, and stay there.
    """
    with np.errstate(all="ignore"):
        shifted = costs / 2 - costs.min(axis=0) / 2  # Halves keep the differences finite.
        scales = shifted.max(axis=0) if old is None or not old.all() else old
        now = _intercepts(shifted[fronts == 0])
        scales = np.where(now > 0, scales * (now / scales) ** _DRIFT, scales)
        return np.minimum(shifted / np.where(scales > 0, scales, 1.0), 1e100), scales


def _intercepts(front: Floats) -> Floats:
    """Where the plane through the extreme points meets the axes, or else the front's ranges.

    Unlike a range, these are not upset by a point that is far off in one objective and barely best
    in another.
    """
    ranges: Floats = front.max(axis=0)
    with contextlib.suppress(np.linalg.LinAlgError):
        shares = front / ranges
        intercepts = 1 / np.linalg.solve(shares[_extremes(shares)], np.ones(len(ranges)))
        if (intercepts > _NEGLIGIBLE**2).all():
            ranges *= np.minimum(intercepts, 1.0)
    return ranges


@kernel
def _extremes(front: Floats) -> Ints:
    """For each axis the point nearest to it, and of those that are on it the nearest to 0."""
    objectives = front.shape[1]
    extremes = np.zeros(objectives, np.int64)
    for axis in range(objectives):
        least = math.inf
        for k in range(len(front)):
            score = front[k, axis] * _NEGLIGIBLE
            for j in range(objectives):
                score = max(score, front[k, j] * (j != axis))
            if score < least:
                extremes[axis], least = k, score
    return extremes


@kernel(fastmath=True)
def _associate(points: Floats, directions: Floats) -> tuple[Ints, Floats, Floats]:
    """Each point's nearest direction, how far along it the point is, and how far off it."""
    niches, along, off = (
        np.zeros(len(points), np.int64),
        np.empty(len(points)),
        np.empty(len(points)),
    )
    products = np.empty(directions.shape[1])
    for k in range(len(points)):
        square, products[:] = 0.0, 0.0
        for j in range(points.shape[1]):
            cost = points[k, j]
            square += cost * cost
            for i in range(len(products)):
                products[i] += cost * directions[j, i]
        longest = -1.0
        for i in range(len(products)):
            if products[i] > longest:
                niches[k], longest = i, products[i]
        along[k], off[k] = longest, math.sqrt(max(square - longest * longest, 0.0))
    return niches, along, off


@kernel
def _places(costs: Floats, fronts: Ints, niches: Ints, order: Ints) -> Ints:
    """For the points in `order`, a key: the front, and then how many of the niche came before.

    A copy of another point's costs comes last in its front.
    """
    filled, places = np.zeros(niches.max() + 1, np.int64), np.empty(len(order), np.int64)
    for place, k in enumerate(order):
        copy = k > 0
        for j in range(costs.shape[1]):
            copy &= costs[k, j] == costs[k - 1, j]
        places[place] = (2 * fronts[k] + copy) * len(order) + filled[niches[k]]
        filled[niches[k]] += not copy
    return places
