"""Differential evolution that adapts its own scale factor and crossover rate.

Storn and Price (1997); the current-to-pbest mutation of Zhang and Sanderson (2009), "JADE"; and
the success history of Tanabe and Fukunaga (2013), "SHADE". Successes count alike, whatever
their gain, so that only the order of the values matters.
"""

import math
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from streamopt.core.population import Population, PopulationMethod
from streamopt.core.randomness import Seed, resolve_seed
from streamopt.core.snapshot import CONVERGED, Run
from streamopt.core.stream import Stream
from streamopt.evolution.frame import (
    CHOICE,
    HIGH,
    LOW,
    WHOLE,
    Frame,
    any_option,
    require_box,
    rounded,
)
from streamopt.evolution.generation import (
    EvolutionSnapshot,
    Standing,
    collapsed,
    progress,
    standing,
    with_migrants,
)
from streamopt.evolution.repair import Repair
from streamopt.objectives.problem import box_problem
from streamopt.support import checks
from streamopt.support.arrays import Array, Bools, Floats
from streamopt.support.compilation import jitable, kernel
from streamopt.support.draws import below, new_source, normal, uniform
from streamopt.support.ranking import best_first, outranks, ranked

_SCALE, _CROSSOVER = range(2)
_HISTORY = 6


@attrs.frozen(slots=False, kw_only=True)
class DifferentialSnapshot(EvolutionSnapshot):
    """The state of differential evolution. `population` is sorted, best first.

    Attributes:
        archive: Members that were lately replaced, which still lend directions.
        successes: Rows of (scale factor, crossover rate) that worked in recent generations.
    """

    saved_as: ClassVar[str] = "differential_evolution"

    archive: Floats = attrs.field(repr=False)
    successes: Floats = attrs.field(repr=False)


@attrs.frozen(slots=False, eq=False)
class DifferentialEvolution(PopulationMethod[DifferentialSnapshot]):
    """The settings of `differential_evolution`, with `start`, `ask` and `tell`."""

    name: ClassVar[str] = "differential_evolution"
    restart_strategy: ClassVar[str] = "bipop"
    snapshot_type: ClassVar[type[DifferentialSnapshot]] = DifferentialSnapshot

    x0: Any = attrs.field(default=None, kw_only=True)
    population: int | None = attrs.field(default=None, kw_only=True)
    frame: Frame = attrs.field(init=False, repr=False)
    repair: Repair | None = attrs.field(init=False, repr=False)
    offspring: int = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        box = require_box(self.name, self.problem)
        box.require_bounds("give finite bounds, or use cma_es with x0 and sigma")
        usual = min(max(40, 6 * box.size), 300)
        count = usual if self.population is None else checks.whole("population", self.population, 4)
        checks.fits_in_memory("this population", 56 * count * box.size, "use a smaller one")
        frame = Frame(self.name, self.problem, self.x0, None)
        vars(self).update(
            frame=frame, repair=Repair.of(self.problem, frame.limits), offspring=count
        )

    def restarted(self, growth: float = 1.0, narrowing: float = 1.0) -> Self:
        """Settings for a new run with the population scaled. It always spans the whole box."""
        return attrs.evolve(self, x0=None, population=int(growth * self.offspring))

    def initial(self, run: Run) -> DifferentialSnapshot:
        genes = self.frame.starts(run.seed, self.offspring)
        return DifferentialSnapshot(
            iteration=-1,
            run=run,
            offspring=self.offspring,
            population=genes,
            archive=genes,
            successes=np.full((_HISTORY, 2), 0.5),
        )

    def propose(self, snapshot: DifferentialSnapshot) -> tuple[Array, Any]:
        s = snapshot
        if s.iteration < 0:
            return s.population.copy(), None
        seed: Any = s.run.seed
        limits = self.frame.limits
        genes, controls = _trials(seed, s.iteration, s.population, s.archive, s.successes, limits)
        return (self.repair(genes, s.population[0]) if self.repair else genes), controls

    def select(
        self,
        snapshot: DifferentialSnapshot,
        genes: Array,
        extra: Any,
        values: Floats,
        violations: Floats,
    ) -> dict[str, Any]:
        s, sign = snapshot, self.problem.sign
        if s.iteration < 0:
            order = ranked(values, violations, sign)
            return {
                "population": genes[order],
                "values": values[order],
                "violations": violations[order],
            }
        genes, values, violations, archive, successes, stands = _survivors(
            genes, values, violations, extra, sign,
            s.population, s.values, s.violations, s.archive, s.successes,
        )  # fmt: skip
        changes = progress(s, stands, patience=30)
        if collapsed(genes, genes, self.frame.limits, True):
            changes["status"] = CONVERGED
        changes.update(
            population=genes, values=values, violations=violations,
            archive=archive, successes=successes,
        )  # fmt: skip
        return changes

    def admit(self, snapshot: DifferentialSnapshot, migrants: Population) -> DifferentialSnapshot:
        """Let migrants replace the worst members, if they are better."""
        changes, _ = with_migrants(self.members(snapshot), migrants)
        return snapshot.changed(**changes)


@kernel
def _trials(
    seed: int,
    iteration: int,
    population: Floats,
    archive: Floats,
    successes: Floats,
    limits: Floats,
) -> tuple[Floats, Floats]:
    """A rival for each member, and the scale factor and crossover rate that made it."""
    (count, size), source = population.shape, new_source(seed, iteration, 0)
    trials, controls = np.empty((count, size)), np.empty((count, 2))
    for k in range(count):
        remembered, scale = below(source, len(successes)), 0.0
        while scale <= 0:
            cauchy = math.tan(math.pi * (uniform(source) - 0.5))
            scale = min(successes[remembered, _SCALE] + 0.1 * cauchy, 1.0)
        crossover = min(max(successes[remembered, _CROSSOVER] + 0.1 * normal(source), 0.0), 1.0)
        controls[k, _SCALE], controls[k, _CROSSOVER] = scale, crossover

        leader, one, other = below(source, max(2, count // 10)), k, k
        while one == k:
            one = below(source, count)
        while other in (k, one):
            other = below(source, 2 * count)
        certain = below(source, size)
        for i in range(size):
            gene = population[k, i]
            away = population[other, i] if other < count else archive[other - count, i]
            donor = gene + scale * (population[leader, i] - gene + (population[one, i] - away))
            if limits[i, WHOLE]:
                donor = _whole(source, donor, limits, i)
            elif not limits[i, LOW] <= donor <= limits[i, HIGH]:
                # Halfway to the bound: this reaches a face, but does not pile members up on it.
                donor = gene / 2 + limits[i, LOW if donor < gene else HIGH] / 2
            crossed = (uniform(source) < crossover) | (i == certain)
            trials[k, i] = donor if crossed else gene
    return trials, controls


@jitable(allocates=False)
def _whole(source: Array, donor: float, limits: Floats, i: int) -> float:
    """`donor` rounded at random, and now and then moved, since no difference revives a value."""
    if uniform(source) * len(limits) < 0.2:
        if limits[i, CHOICE]:
            return any_option(source, limits, i)
        donor += normal(source)
    return rounded(donor + uniform(source) - 0.5, limits, i)


@kernel
def _survivors(
    trials: Floats,
    trial_values: Floats,
    trial_violations: Floats,
    controls: Floats,
    sign: float,
    members: Floats,
    member_values: Floats,
    member_violations: Floats,
    archive: Floats,
    successes: Floats,
) -> tuple[Floats, Floats, Floats, Floats, Floats, Standing]:
    """Each member or its rival, sorted; the new archive and successes; the `standing`."""
    count, size = members.shape
    values, violations = np.empty(count), np.empty(count)
    replaced, won = np.empty(count, np.bool_), np.empty(count, np.bool_)
    new_archive = np.empty((count, size))
    for k in range(count):
        old, new = sign * member_values[k], sign * trial_values[k]
        replaced[k] = not outranks(old, member_violations[k], new, trial_violations[k])
        values[k] = trial_values[k] if replaced[k] else member_values[k]
        violations[k] = trial_violations[k] if replaced[k] else member_violations[k]
        won[k] = outranks(new, trial_violations[k], old, member_violations[k])
        for i in range(size):
            new_archive[k, i] = members[k, i] if won[k] else archive[k, i]

    order = best_first(values, violations, sign)
    genes, sorted_values, sorted_violations = (
        np.empty((count, size)), np.empty(count), np.empty(count)
    )  # fmt: skip
    for place in range(count):
        k = order[place]
        sorted_values[place], sorted_violations[place] = values[k], violations[k]
        for i in range(size):
            genes[place, i] = trials[k, i] if replaced[k] else members[k, i]
    stands = standing(values, violations, sign, order)
    successes = _remembered(successes, controls, won)
    return genes, sorted_values, sorted_violations, new_archive, successes, stands


@jitable
def _remembered(successes: Floats, controls: Floats, won: Bools) -> Floats:
    """`successes`, with the mean controls of the winners in place of the oldest."""
    history = np.empty(successes.shape)
    for column in range(2):
        total = squares = 0.0
        for k in range(len(won)):
            total += won[k] * controls[k, column]
            squares += won[k] * controls[k, column] * controls[k, column]
        # The Lehmer mean leans to large values, as small ones succeed often but gain little.
        history[0, column] = squares / total if total else successes[-1, column]
        for age in range(1, len(history)):
            history[age, column] = successes[age - 1, column]
    return history


def differential_evolution(
    objective: Any,
    space: Any = None,
    *,
    x0: Any = None,
    population: int | None = None,
    seed: Seed = None,
    maximize: bool | None = None,
    constraints: Any = None,
) -> Stream[DifferentialSnapshot]:
    """Differential evolution, with no control parameters to tune.

    It suits bounded problems with many peaks, above all if coordinates interact little.
    One step is one generation.

    Args:
        objective: A function of one candidate, or a `Problem`.
        space: The box to search, with finite bounds.
        x0: A candidate to put in the first population.
        population: The number of members. By default 6 n, but from 40 to 300.
        seed: Fixes the run.
        maximize: Whether higher values are better.
        constraints: Functions with g(x) <= 0 where feasible, or SciPy's constraints.
    """
    problem = box_problem(objective, space, maximize, constraints, x0)
    return DifferentialEvolution(problem, x0=x0, population=population).stream(resolve_seed(seed))
