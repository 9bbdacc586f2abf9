"""Differential evolution that adapts its own scale factor and crossover rate.

Storn and Price (1997); the current-to-pbest mutation of Zhang and Sanderson (2009), "JADE"; and
the success history of Tanabe and Fukunaga (2013), "SHADE". Successes count alike, whatever
their gain, so that only the order of the values matters.
"""

import math
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from streamopt.core.constructor import optimiser, posed_from_x0
from streamopt.core.population import Population
from streamopt.core.snapshot import CONVERGED, Run
from streamopt.evolution.bounds import HIGH_WALL, LOW_WALL, any_option, rounded
from streamopt.evolution.convergence import (
    EvolutionSnapshot,
    Standing,
    collapsed,
    stagnation,
    standing,
)
from streamopt.evolution.method import EvolutionMethod
from streamopt.spaces.box import CATEGORICAL, DISCRETE
from streamopt.support import checks
from streamopt.support.arrays import Array, Bools, Floats
from streamopt.support.compilation import jitable, kernel
from streamopt.support.draws import below, new_source, normal, uniform
from streamopt.support.ranking import best_first, outranks

F, CR = range(2)
"""The columns of `successes`: the scale factor and the crossover rate."""

_HISTORY = 6  # H: a short memory follows the changing needs of a run.
_SCATTER = 0.1  # JADE's spread of F and CR around their remembered values.
_LEADERS = 10  # 1 / p: x_pbest is one of the best tenth.
_REVIVAL = 0.2  # Over n: the chance that a discrete gene is moved at random.
_PATIENCE = 30  # Members tie long before they meet, so a flat population gets time.


@attrs.frozen(slots=False, kw_only=True)
class DifferentialSnapshot(EvolutionSnapshot):
    """The state of differential evolution. `population` is sorted, best first.

    Attributes:
        archive: Members that were lately replaced, which still lend directions.
        successes: Rows of (scale factor, crossover rate) that worked in recent generations.
    """

    saved_as: ClassVar[str] = "differential_evolution"
    readouts: ClassVar[tuple[str, ...]] = (*EvolutionSnapshot.readouts, "offspring")

    archive: Floats = attrs.field(repr=False)
    successes: Floats = attrs.field(repr=False)


@attrs.frozen(slots=False, eq=False)
class DifferentialEvolution(EvolutionMethod[DifferentialSnapshot]):
    """Differential evolution, with no control parameters to tune.

    It suits bounded problems with many peaks, above all if coordinates interact little.
    One step is one generation.

    Args:
        space: The box to search, with finite bounds.
        x0: A candidate, several, or a snapshot, for the first population. Random members fill
            it up, and of too many the best stay.
        population: The number of members. By default 6 n, but from 40 to 300.
    """

    name: ClassVar[str] = "differential_evolution"
    restart_strategy: ClassVar[str] = "bipop"
    snapshot_type: ClassVar[type[DifferentialSnapshot]] = DifferentialSnapshot

    population: int | None = attrs.field(default=None, kw_only=True)
    offspring: int = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        box = self.box
        box.require_bounds("give finite bounds, or use cma_es with x0 and sigma")
        usual = min(max(40, 6 * box.size), 300)
        count = usual if self.population is None else checks.whole("population", self.population, 4)
        checks.fits_in_memory("this population", 56 * count * box.size, "use a smaller one")
        self._set_up(sigma=None)
        vars(self).update(offspring=count)

    def initial(self, run: Run) -> DifferentialSnapshot:
        genes = self.origin.genes(run.seed, max(self.offspring, len(self.origin.given)))
        return DifferentialSnapshot(
            iteration=-1,
            run=run,
            offspring=self.offspring,
            population=genes,
            archive=genes[: self.offspring],
            successes=np.full((_HISTORY, 2), 0.5),
        )

    def propose(self, snapshot: DifferentialSnapshot) -> tuple[Array, Any]:
        """Make a trial for each member, and keep the F and CR behind it."""
        s = snapshot
        if s.iteration < 0:
            return s.population.copy(), None
        seed: Any = s.run.seed
        limits = self.bounds.limits
        genes, controls = _trials(seed, s.iteration, s.population, s.archive, s.successes, limits)
        genes, calls = self.repair(genes, s.population[0]) if self.repair else (genes, 0)
        return genes, (controls, calls)

    def select(
        self,
        snapshot: DifferentialSnapshot,
        genes: Array,
        extra: Any,
        values: Floats,
        violations: Floats,
    ) -> dict[str, Any]:
        """Let each trial replace its member unless it is worse, and remember what succeeded."""
        s, sign = snapshot, self.problem.sign
        if s.iteration < 0:
            first = Population(genes, values, violations, self.problem.maximize).best(s.offspring)
            return {
                "population": first.genes,
                "values": first.values,
                "violations": first.violations,
            }
        controls, calls = extra
        genes, values, violations, archive, successes, stands = _selection(
            genes, values, violations, controls, sign,
            s.population, s.values, s.violations, s.archive, s.successes,
        )  # fmt: skip
        changes = stagnation(s, stands, _PATIENCE)
        changes.update(population=genes, values=values, violations=violations)
        changes.update(archive=archive, successes=successes, constraint_calls=calls)
        if collapsed(genes, genes, self.bounds.limits, True):
            changes["status"] = CONVERGED
        return changes

    def admit(self, snapshot: DifferentialSnapshot, migrants: Population) -> DifferentialSnapshot:
        """Let migrants replace the worst members, if they are better."""
        members = self.members(snapshot)
        return self.with_members(snapshot, members.merge(migrants).best(len(members)))

    def with_members(
        self, snapshot: DifferentialSnapshot, members: Population
    ) -> DifferentialSnapshot:
        """`snapshot` with new members, ranked anew, since the first rows lead the others."""
        return super().with_members(snapshot, members.best(len(members)))

    def restarted(self, growth: float = 1.0, narrowing: float = 1.0) -> Self:
        """Settings for a new run with the population scaled. It always spans the whole box."""
        return attrs.evolve(self, x0=None, population=int(growth * self.offspring))


differential_evolution = optimiser(DifferentialEvolution, pose=posed_from_x0)


@kernel
def _trials(
    seed: int,
    iteration: int,
    population: Floats,
    archive: Floats,
    successes: Floats,
    limits: Floats,
) -> tuple[Floats, Floats]:
    """A trial for each member x, and the F and CR that made it.

    The donor is current-to-pbest/1, x + F (x_pbest - x + x_r1 - x_r2), and crossover is binomial.
    """
    (count, size), source = population.shape, new_source(seed, iteration, 0)
    trials, controls = np.empty((count, size)), np.empty((count, 2))
    for k in range(count):
        f, cr = _controls(source, successes)
        controls[k, F], controls[k, CR] = f, cr
        pbest, r1, r2 = below(source, max(2, count // _LEADERS)), k, k
        while r1 == k:
            r1 = below(source, count)
        while r2 in (k, r1):
            r2 = below(source, 2 * count)
        j_rand = below(source, size)
        for i in range(size):
            x = population[k, i]
            x_r2 = population[r2, i] if r2 < count else archive[r2 - count, i]
            donor = x + f * (population[pbest, i] - x + (population[r1, i] - x_r2))
            if limits[DISCRETE, i]:
                donor = _discrete(source, donor, limits, i)
            elif not limits[LOW_WALL, i] <= donor <= limits[HIGH_WALL, i]:
                # Halfway to the bound: this reaches a face, but does not pile members up on it.
                donor = x / 2 + limits[LOW_WALL if donor < x else HIGH_WALL, i] / 2
            crossed = (uniform(source) < cr) | (i == j_rand)
            trials[k, i] = donor if crossed else x
    return trials, controls


@jitable(forceinline=True, allocates=False)
def _controls(source: Array, successes: Floats) -> tuple[float, float]:
    """A Cauchy F in (0, 1] and a normal CR in [0, 1], around one remembered success."""
    r, f = below(source, len(successes)), 0.0
    while f <= 0:
        f = min(successes[r, F] + _SCATTER * math.tan(math.pi * (uniform(source) - 0.5)), 1.0)
    return f, min(max(successes[r, CR] + _SCATTER * normal(source), 0.0), 1.0)


@jitable(allocates=False)
def _discrete(source: Array, donor: float, limits: Floats, i: int) -> float:
    """`donor` rounded at random, and now and then moved, since no difference revives a value."""
    if uniform(source) * limits.shape[1] < _REVIVAL:
        if limits[CATEGORICAL, i]:
            return any_option(source, limits, i)
        donor += normal(source)
    return rounded(donor + uniform(source) - 0.5, limits, i)


@kernel
def _selection(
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
    """Each member or its trial, sorted; the new archive and successes; the `standing`."""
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
