"""A portfolio's first points, which tell whether the objective is stepped, separable or noisy."""

import math

import numpy as np

from streamopt.core.randomness import drawing
from streamopt.hybrids.archive import keys_of
from streamopt.hybrids.turns import PortfolioSnapshot, Task
from streamopt.local.sqp import extents, real_coordinates
from streamopt.spaces.box import Box
from streamopt.support.arrays import Array, Floats

_ROUNDING = 1e-11
"""Values that differ by less than this share of their size are taken as equal."""

_NUDGE = 1e-6
"""A move of this many units changes a smooth value even in single precision."""

_TIES_BY, _TIES_AMONG = 100, 20
"""After so many evaluations of a stepped objective, two of so many best ones are equal."""

LEAST_BUDGET = 10
"""With fewer evaluations, none can be spared to learn the objective's nature."""


def survey(task: Task, seed: int | None) -> Array:
    """The origin and any other starts.

    In a box there follow a random point, two that mix its halves with the origin's, and that
    random point again with its real coordinates nudged.
    """
    space, origin = task.problem.space, task.origin(seed)
    opening = [origin, *task.starts[1:]]
    if not isinstance(space, Box):
        return np.array(opening)
    other, half = task.anywhere(seed), np.zeros(space.size, bool)
    reals = real_coordinates(space)
    with drawing(seed, -1, lane=3) as rng:
        half[rng.permutation(np.flatnonzero(origin != other))[::2]] = True
        nudged = other.copy()
        nudged[reals] += _NUDGE * extents(space, origin)[reals] * rng.uniform(1, 2, len(reals))
    mixed = np.where(half, origin, other), np.where(half, other, origin)
    return np.array([*opening, other, *mixed, space.snapped(nudged)])


def findings(task: Task, genes: Array, values: Floats) -> dict[str, bool]:
    """What the values of a `survey` show. A stepped objective has thereby repeated a value."""
    space = task.problem.space
    if not isinstance(space, Box):
        return {"surveyed": False}
    first, (other, mixed, complement, nudged) = values.item(0), values[-4:].tolist()
    moved = len(set(keys_of(space, genes[[-4, -1]]))) == 2
    corners = first, other, mixed, complement
    # With no bounds the units are a guess, and may be too small for any move to show.
    is_telling = moved and (space.bounded or len(set(corners)) > 1)
    stepped = is_telling and math.isfinite(other) and nudged == other
    adds_up = (
        abs(first + other - mixed - complement) <= _ROUNDING * max(map(abs, corners)) < math.inf
    )
    # Where a half has no effect, the sum holds whatever the objective.
    separable = adds_up and (len(set(corners)) > 2 or space.size == 1)
    return {"surveyed": stepped, "stepped": stepped, "separable": separable}


def noise_found(s: PortfolioSnapshot) -> dict[str, bool]:
    """What it shows that the latest point was evaluated twice, if both values are valid."""
    values = s.archive.results[s.archive.keys == s.archive.keys[-1], 0]
    first, again = values.item(0), values.item(-1)
    if not math.isfinite(first + again):
        return {}
    return {"surveyed": True, "noisy": abs(first - again) > _ROUNDING * abs(first)}


def differs(s: PortfolioSnapshot, genes: Array, value: float) -> bool:
    """Whether one of the best points has these genes, and another value."""
    rows = s.archive.rows
    values = rows[(rows[:, :-2] == genes).all(axis=1), -2]
    return any(abs(each - value) > _ROUNDING * abs(value) for each in values.tolist())


def has_ties(s: PortfolioSnapshot) -> bool:
    """Whether two of the best points have one value, as on steps they come to."""
    rows = s.archive.rows[:_TIES_AMONG]
    same = rows[:-1] == rows[1:]
    return bool((same[:, -2] & ~same.all(axis=1)).any())


def was_only_level(s: PortfolioSnapshot) -> bool:
    """Whether what the survey took for a step was a plateau of a smooth objective."""
    return s.stepped and s.evaluations >= _TIES_BY and not has_ties(s)
