"""A portfolio's first points, which tell whether the objective is stepped, separable or noisy."""

import math
from typing import Any

import numpy as np

from streamopt.core.randomness import drawing
from streamopt.hybrids.archive import keys_of
from streamopt.hybrids.bayesian import can_model
from streamopt.hybrids.turns import PortfolioSnapshot, Task
from streamopt.local.sqp import extents, real_coordinates
from streamopt.spaces.box import Box
from streamopt.support.arrays import Array, Floats

_ROUNDING = 1e-11
"""Values that differ by less than this share of their size are taken as equal."""

_NUDGE = 1e-6
"""A move of this many units changes a smooth value even in single precision."""

HAIR, _STEEPEST = 1e-14, 1e4
"""Over a move of so many units, a value that changes by more than so many times its size for each
unit has jumped: by noise, or at a cliff."""

_OUTLIERS = 10
"""So many of the largest distinct values, or a tenth of all, may be penalties."""

_SHORT = 100
"""Under this budget, a line search in a mixed space would not finish."""

_TIES_BY, _TIES_AMONG = 100, 20
"""After so many evaluations of a stepped objective, two of so many best ones are equal."""

LEAST_BUDGET = 10
"""With fewer evaluations, none can be spared to learn the objective's nature."""


def survey(task: Task, seed: int | None) -> Array:
    """The origin and any other starts.

    In a box there follow a random point, two that mix its halves with the origin's, and that
    random point again with its real coordinates nudged. A short mixed search needs none of them.
    """
    space, origin = task.problem.space, task.origin(seed)
    opening = [origin, *task.starts[1:]]
    if not _is_surveyed(task):
        return np.array(opening)
    other, half = task.anywhere(seed), np.zeros(space.size, bool)
    with drawing(seed, -1, lane=3) as rng:
        half[rng.permutation(np.flatnonzero(origin != other))[::2]] = True
    mixed = np.where(half, origin, other), np.where(half, other, origin)
    return np.array([*opening, other, *mixed, nudged(space, other, _NUDGE, seed, origin)])


def _is_surveyed(task: Task) -> bool:
    space: Any = task.problem.space
    is_short = task.budget < _SHORT and not task.problem.constraints
    return isinstance(space, Box) and not (is_short and can_model(space) and space.discrete.any())


def nudged(box: Any, genes: Array, size: float, seed: int | None, origin: Any = None) -> Array:
    """`genes` with each real one moved by about `size` units, and by at least a few last digits."""
    if not len(reals := real_coordinates(box)):
        return genes
    moved, x = genes.copy(), genes[reals]
    units = extents(box, genes if origin is None else origin)[reals]
    with drawing(seed, -1, lane=7) as rng:
        steps = np.maximum(size * units, 8 * np.spacing(abs(x))) * rng.uniform(1, 2, len(x))
        steps *= rng.choice([-1, 1], len(x))
    is_inside = (box.low[reals] - x <= steps) & (steps <= box.high[reals] - x)
    moved[reals] += np.where(is_inside, steps, -steps)
    snapped: Array = box.snapped(moved)
    return snapped


def findings(task: Task, genes: Array, values: Floats) -> dict[str, bool]:
    """What the values of a `survey` show."""
    space: Any = task.problem.space
    if not _is_surveyed(task):
        return {"surveyed": False}
    first, (other, mixed, complement, beside) = values.item(0), values[-4:].tolist()
    moved = len(set(keys_of(space, genes[[-4, -1]]))) == 2
    corners = first, other, mixed, complement
    # With no bounds the units are a guess, and may be too small for any move to show.
    is_telling = moved and (space.bounded or len(set(corners)) > 1)
    stepped = is_telling and math.isfinite(other) and beside == other
    adds_up = (
        abs(first + other - mixed - complement) <= _ROUNDING * max(map(abs, corners)) < math.inf
    )
    # Where a half has no effect, the sum holds whatever the objective.
    separable = adds_up and (len(set(corners)) > 2 or space.size == 1)
    return {"surveyed": False, "stepped": stepped, "separable": separable}


def noise_found(task: Task, s: PortfolioSnapshot) -> dict[str, bool]:
    """What the latest value shows, beside that of the same point or of one a hair away."""
    box: Any = task.problem.space
    values = s.archive.results[:, 0]
    same = values[s.archive.keys == s.archive.keys[-1]].tolist()
    if not math.isfinite(value := same[-1]):
        return {}
    if len(same) > 1 and (s.rough or not len(real_coordinates(box))):
        return {"surveyed": True, "noisy": abs(same[-2] - value) > _ROUNDING * abs(value)}
    rows = s.archive.rows[np.isfinite(s.archive.rows[:, -2])]
    point = s.current.batch[0]
    with np.errstate(all="ignore"):
        distances = np.nanmax(abs(rows[:, :-2] - point) / extents(box, point), axis=1)
    nearest = np.where(distances > 0, distances, math.inf).argmin()
    # Near a zero the value itself gives no size.
    sizes = np.unique(abs(values[np.isfinite(values)]))[::-1]
    scale = max(abs(value), sizes[: max(_OUTLIERS, len(sizes) // 10) + 1].item(-1))
    rough = abs(value - rows.item(nearest, -2)) > _STEEPEST * distances.item(nearest) * scale
    stepped = s.stepped or (not _is_surveyed(task) and has_ties(s))
    # On steps the best value is a common one, so the point that jumped is the one to repeat.
    # The very last evaluation is kept for the best.
    repeat_now = rough and (not s.surveyed or (stepped and task.left(s) > 1))
    return {"surveyed": not repeat_now, "rough": rough, "stepped": stepped}


def differs(s: PortfolioSnapshot, genes: Array, value: float) -> bool:
    """Whether one of the best points has these genes, and another value."""
    rows = s.archive.rows
    values = rows[(rows[:, :-2] == genes).all(axis=1), -2]
    return any(abs(each - value) > _ROUNDING * abs(value) for each in values.tolist())


def has_ties(s: PortfolioSnapshot) -> bool:
    """Whether two of the best points, more than a hair apart, have one value, as on steps."""
    rows = s.archive.rows[:_TIES_AMONG]
    is_near = np.isclose(rows[:-1, :-2], rows[1:, :-2], rtol=_ROUNDING, atol=0).all(axis=1)
    return bool(((rows[:-1, -2] == rows[1:, -2]) & ~is_near).any())


def was_only_level(s: PortfolioSnapshot) -> bool:
    """Whether what the survey took for a step was a plateau of a smooth objective."""
    return s.stepped and s.evaluations >= _TIES_BY and not has_ties(s)
