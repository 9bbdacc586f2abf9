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
from streamopt.genetic.operators import polynomial
from streamopt.genetic.pareto import ParetoMethod, ParetoSnapshot, Survival, posed_with_directions
from streamopt.support.arrays import Bools, Floats, Ints, read_only
from streamopt.support.compilation import kernel

_OPERATORS = {"crossover": "differential", "mutation": functools.partial(polynomial, eta=7.0)}
"""Children stay near a parent, so mutation must leave false fronts. Trials gave its reach."""

_SCOUTS = 0.25
"""The share of places open to dominated points that are the best of their niche. Without them, a
part of the front that is slow to improve dies out. With no limit, they crowd out a thin front."""

_THETA, _AXIS_THETA = 5.0, 100.0
"""Zhang and Li's penalty on the distance from a direction; and, after Yuan, Xu, Wang and Yao
(2016), a greater one on the axes, without which a convex front shrinks from its ends."""

_DRIFT = 0.05  # Found by trial: slower than a front shrinks when one good point takes it over.
_DRIFT_PERIOD = 5  # Scales move so slowly that they need not be measured in every generation.
_LEAST_RATIO = 0.01  # Or a front that is flat for a moment would take a scale down for good.
_SETTLED = 30  # Until this generation a front may be flat by chance.
_STALE = 1e-4  # A front that fills less of one scale shows that an outlier set that scale.
_NEGLIGIBLE = 1e-3  # A point whose other costs are within this share of the ranges is on an axis.


@attrs.frozen(slots=False, eq=False, kw_only=True)
class NSGA3(ParetoMethod):
    """NSGA-III, which finds a front of trade-offs among three to fifteen objectives.

    Members rank by violation, and then by front. There is one evenly spread direction for each
    member of the population, and the best in each survives, in up to a quarter of the places even
    if it is dominated. Each place left goes to the member at the widest angle from all survivors.
    Best means the least distance along the direction plus five times that from it, and the scales
    of the objectives follow the front only slowly. These rules differ from Deb and Jain's.
    On numbers, the crossover is `differential`, and the mutation `polynomial` with `eta=7`.

    >>> import streamopt as so
    >>> final = so.solve(so.nsga3(so.problems.dtlz2(5), seed=1), so.max_iterations(100))
    >>> final.front_values.shape
    (100, 5)
    """

    name: ClassVar[str] = "nsga3"

    def __attrs_post_init__(self) -> None:
        if encoding(self.problem.space) == "numbers":
            for kind, operator in _OPERATORS.items():
                if getattr(self, kind) is None:
                    vars(self)[kind] = operator
        super().__attrs_post_init__()

    def survivors(self, snapshot: ParetoSnapshot, costs: Floats) -> Survival:
        fronts = non_dominated_sort(costs)
        if not len(costs):
            return fronts, fronts, {}
        directions = reference_directions(costs.shape[1], self.population)
        normalised, scales = _normalised(costs, fronts, snapshot)
        niches, along, off = _associate(np.ascontiguousarray(normalised.T), directions)
        on_axis = (directions.max(axis=0) == 1)[niches]
        by_merit = np.lexsort([along + np.where(on_axis, _AXIS_THETA, _THETA) * off, fronts])
        wins = _niche_winners(fronts, niches, by_merit, self.population)
        if len(rows := by_merit[wins]) < self.population:
            units = normalised / (np.hypot(along, off)[:, None] + 1e-150)
            rows = _filled_up(units.copy(), fronts, rows, by_merit[~wins], self.population)
        if fronts[rows].any():  # A survivor may have outlived all that dominated it.
            kept = np.sort(rows)
            fronts[kept] = non_dominated_sort(costs[kept])
        # The ends lead their front, and so breed most: few children of others land there.
        rows = rows[(2 * fronts[rows] - on_axis[rows]).argsort(kind="stable")]
        return rows, fronts, {"scales": scales}


nsga3 = optimiser(NSGA3, pose=posed_with_directions)


@functools.lru_cache(maxsize=16)
def reference_directions(objectives: int, size: int) -> Floats:
    """`size` unit vectors, as columns, evenly spread among those with no negative entry.

    They are the finest lattice of Das and Dennis (1998) that fits. Each place left goes to the
    point that is farthest from all so far, of the next lattice or of an inner layer.
    Too few for an axis each share out the axes, since an objective left out would lose its scale.
    """
    if size < objectives:
        shared = np.arange(objectives)[:, None] % size == np.arange(size)
        return read_only(shared / np.sqrt(shared.sum(axis=0)))
    parts = next(h for h in count(1) if math.comb(h + objectives, h + 1) > size)
    coarse, fine = _lattice(objectives, parts), _lattice(objectives, parts + 1)
    spare = np.vstack([fine, (coarse + 1 / objectives) / 2, (fine + 1 / objectives) / 2])
    coarse, spare = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (coarse, spare))
    chosen, cosines = list(coarse), _associate(spare.T.copy(), read_only(coarse.T.copy()))[1]
    while len(chosen) < size:
        chosen.append(spare[cosines.argmin()])
        cosines = np.maximum(cosines, spare @ chosen[-1])
    return read_only(np.array(chosen).T.copy())


def _lattice(objectives: int, parts: int) -> Floats:
    """Every way to share out `parts` equal parts of 1 among the objectives."""
    takers = np.array(list(combinations_with_replacement(range(objectives), parts)))
    shares: Floats = (takers[:, :, None] == np.arange(objectives)).mean(axis=1)
    return shares


def _normalised(costs: Floats, fronts: Ints, s: ParetoSnapshot) -> tuple[Floats, Floats]:
    """Costs from the ideal point over the new scales, and those scales: 0 while one is unknown.

    Scales begin as the ranges, and drift towards the `_intercepts`. If they followed at once, a
    front that had shrunk to a corner would look well spread, and stay there. Only a scale that
    stays far too large, as an outlier leaves it, falls at once.
    """
    with np.errstate(all="ignore"):
        halves = np.asfortranarray(costs) / 2  # Differences stay finite, and columns are quick.
        shifted = halves - halves.min(axis=0)
        scales = shifted.max(axis=0) if s.scales is None or not s.scales.all() else s.scales
        if s.iteration % _DRIFT_PERIOD == 0:
            now = _intercepts(shifted[fronts == 0])
            ratios = np.where(now > 0, now / scales, 1.0)
            lags = ratios / min(ratios.max(), 1.0)
            stale = (lags < _STALE) & (s.iteration >= _SETTLED)
            scales = scales * np.where(stale, lags, np.maximum(ratios, _LEAST_RATIO) ** _DRIFT)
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
def _associate(columns: Floats, directions: Floats) -> tuple[Ints, Floats, Floats]:
    """For points as `columns`: the nearest direction, the way along it, and the way off it."""
    count = columns.shape[1]
    niches, along, off = np.zeros(count, np.int64), np.full(count, -1.0), np.empty(count)
    products = np.zeros(count)
    for i in range(directions.shape[1]):
        for j in range(len(columns)):
            share = directions[j, i]
            if share:
                for k in range(count):
                    products[k] += share * columns[j, k]
        for k in range(count):
            niches[k] = i if products[k] > along[k] else niches[k]
            along[k], products[k] = max(along[k], products[k]), 0.0
    for k in range(count):
        for j in range(len(columns)):
            products[k] += columns[j, k] ** 2
        off[k] = math.sqrt(max(products[k] - along[k] ** 2, 0.0))
    return niches, along, off


@kernel
def _niche_winners(fronts: Ints, niches: Ints, order: Ints, size: int) -> Bools:
    """For the points in `order`, whether each is the first of its niche, and has a place."""
    wins, filled = np.zeros(len(order), np.bool_), np.zeros(size, np.bool_)
    scouts = math.ceil(_SCOUTS * size)
    for place, k in enumerate(order):
        if not filled[niches[k]] and (fronts[k] == 0 or scouts > 0):
            wins[place] = filled[niches[k]] = True
            scouts -= fronts[k] > 0
    return wins


@kernel(fastmath=True)
def _filled_up(units: Floats, fronts: Ints, winners: Ints, rest: Ints, size: int) -> Ints:
    """`winners`, and then from `rest`, front by front, the one at the widest angle from all so far.

    Counts of niches would let them huddle, wherever the front meets few directions.
    """
    rows = np.empty(min(size, len(units)), np.int64)
    others, cosines = np.empty((units.shape[1], len(rest))), np.empty(len(rest))
    # A cosine is worth less than a front, so one key holds both.
    nearest, behind = np.zeros(len(rest)), np.empty(len(rest))
    for i, k in enumerate(rest):
        behind[i] = 2 * fronts[k]
        for j in range(len(others)):
            others[j, i] = units[k, j]
    for place in range(len(rows)):
        if place < len(winners):
            rows[place] = winners[place]
        else:
            best = nearest.argmin()
            rows[place], behind[best] = rest[best], 1e300
        for i in range(len(rest)):
            cosines[i] = behind[i]
        for j in range(len(others)):
            unit = units[rows[place], j]
            for i in range(len(rest)):
                cosines[i] += unit * others[j, i]
        for i in range(len(rest)):
            nearest[i] = max(nearest[i], cosines[i])
    return rows
