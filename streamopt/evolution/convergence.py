"""How a run knows that it is over, and the snapshot that all four methods keep for that."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeAlias

import attrs

from streamopt.core.population import PopulationSnapshot
from streamopt.core.snapshot import CONVERGED
from streamopt.evolution.bounds import DEVIATION
from streamopt.pipeline.stopping import max_evaluations, stalled
from streamopt.spaces.box import DISCRETE
from streamopt.support.arrays import Floats, Ints
from streamopt.support.compilation import jitable, kernel
from streamopt.support.ranking import outranks

RESOLUTION = 1e-14
"""Numbers this close, relative to their size, differ only by rounding."""

PLATEAU_GROWTH = 1.6
"""A plateau gives no direction, so each generation on it looks this much further afield."""

Standing: TypeAlias = tuple[float, float, bool]
"""A generation's median cost and violation, and whether its best 70% tie."""

_CREEP = 1e-10
"""A relative gain that is too small to count as progress."""

_PLATEAU_PATIENCE = 100
"""Flat generations for a run that began on a plateau, and may yet find its edge."""

_FIRST_SCOUT = 256
"""Late enough that most searches have found their scale, or are over."""


class stagnant(stalled):
    """Stalled by the median member, which luck barely moves."""

    def improved_at(self, snapshot: Any) -> Any:
        return snapshot.record_iteration


@attrs.frozen(slots=False, kw_only=True)
class EvolutionSnapshot(PopulationSnapshot):
    """The snapshot of an evolution strategy.

    Attributes:
        offspring: The number of candidates that the next step evaluates.
        record: The cost and violation of the best median member of any generation.
        record_iteration: When that was set. Unlike `best_iteration`, luck barely moves it.
        flat_generations: Generations since then in which most members tied.
        returns: How often the search has settled away from `best`, and gone back to it.
        scout_at: The iteration after which a search that lacks a bound next sends out a scout.
        landmark: The best genes when a scout last failed, from which the next takes its direction.
        doublings: How many scouts in a row have beaten `best`.
        settled: Whether the run has converged, unless that scout finds otherwise.
    """

    saved_as: ClassVar[str] = "evolution"
    readouts: ClassVar[tuple[str, ...]] = ("values", "violations")

    offspring: int
    record: tuple[float, float] = attrs.field(default=(math.inf, math.inf), repr=False)
    record_iteration: int = attrs.field(default=0, repr=False)
    flat_generations: int = attrs.field(default=0, repr=False)
    returns: int = attrs.field(default=0, repr=False)
    scout_at: int = attrs.field(default=_FIRST_SCOUT, repr=False)
    landmark: Floats | None = attrs.field(default=None, repr=False)
    doublings: int = attrs.field(default=0, repr=False)
    settled: bool = attrs.field(default=False, repr=False)

    def default_rule(self) -> Callable[[Self], bool]:
        count, size = self.offspring, self.population.shape[1]
        patience = 100 + int(max(2000, 100 * size**1.5) / count)
        return stagnant(patience) | max_evaluations(max(1000 * (size + 5) ** 2, 2000 * count))


@jitable(allocates=False)
def standing(values: Floats, violations: Floats, sign: float, order: Ints) -> Standing:
    """The `Standing` of a generation that `order` ranks from the best down."""
    best, middle, most = order[0], order[len(order) // 2], order[7 * len(order) // 10]
    if not sign * values[best] < math.inf:
        flat = tie(violations[best], violations[most])
    elif violations[most] > 0:
        flat = tie(violations[best], violations[most]) and tie(values[best], values[most])
    else:
        flat = tie(values[best], values[most])
    return sign * values[middle], violations[middle], flat


@jitable
def resolution(gene: float, first_deviation: float) -> float:
    """The least deviation worth searching with.

    Near zero only the first deviation gives a scale, and that may be far too wide.
    """
    return RESOLUTION * max(abs(gene), 1e-26 * first_deviation)


@jitable
def tie(one: float, other: float) -> bool:
    """Whether two numbers differ only by rounding."""
    return one == other or abs(one - other) < RESOLUTION * abs(one)


@kernel
def collapsed(genes: Floats, centre: Floats, limits: Floats, discrete_too: bool) -> bool:
    """Whether all genes are within rounding of the first row of `centre`, and some are real."""
    real = False
    for k in range(len(genes)):
        for i in range(genes.shape[1]):
            if discrete_too or not limits[DISCRETE, i]:
                if abs(genes[k, i] - centre[0, i]) > resolution(centre[0, i], limits[DEVIATION, i]):
                    return False
                real |= not limits[DISCRETE, i] and limits[DEVIATION, i] > 0
    return real


def stagnation(snapshot: EvolutionSnapshot, stands: Standing, patience: int = 10) -> dict[str, Any]:
    """The new record, or one more flat generation. `patience` of those is convergence."""
    cost, violation, flat = stands
    if outranks(cost + _CREEP * abs(cost), violation * (1 + _CREEP), *snapshot.record):
        iteration = snapshot.iteration + 1
        return {"record": (cost, violation), "record_iteration": iteration, "flat_generations": 0}
    if not (flat and cost < math.inf):
        return {}
    count = snapshot.flat_generations + 1
    if snapshot.record_iteration == 0:
        patience = max(patience, _PLATEAU_PATIENCE)
    return {"flat_generations": count} | ({"status": CONVERGED} if count >= patience else {})
