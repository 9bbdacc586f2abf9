"""The (mu + lambda) and (mu, lambda) strategies, which evolve their own step sizes.

Beyer and Schwefel (2002), "Evolution strategies: a comprehensive introduction". The
coordinate-independent mutation learns as in Beyer and Sendhoff (2008), "Covariance matrix
adaptation revisited: the CMSA evolution strategy".
"""

from typing import Any, ClassVar, Literal

import attrs
import numpy as np

from streamopt.core.population import Population, PopulationMethod
from streamopt.core.randomness import Seed, drawing, resolve_seed
from streamopt.core.snapshot import CONVERGED, Run, Status
from streamopt.core.stream import Stream
from streamopt.evolution.cholesky import WORST_CONDITION, condition_of, refreshed
from streamopt.evolution.frame import Frame
from streamopt.evolution.generation import (
    PLATEAU_GROWTH,
    EvolutionSnapshot,
    Standing,
    collapsed,
    progress,
    standing,
    with_migrants,
)
from streamopt.evolution.repair import Repair
from streamopt.evolution.variation import (
    CORRELATED,
    INDEPENDENT,
    MUTATIONS,
    RECOMBINATIONS,
    bred,
    strategy_shape,
)
from streamopt.objectives.problem import box_problem
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, Ints
from streamopt.support.compilation import kernel
from streamopt.support.ranking import best_first

_RETRIES = 5


@attrs.frozen(slots=False, kw_only=True)
class StrategySnapshot(EvolutionSnapshot):
    """The state of a classic evolution strategy. `population` holds the parents, best first.

    Attributes:
        sigma: The step size. Under self-adaptation it follows the best parent's largest.
        mutation: The kind of mutation, which gives `strategies` its meaning.
        strategies: For each parent, its step sizes relative to `sigma`, then angles or skews.
        factor: The Cholesky factor of the shared covariance, if the mutation has one.
        retried_at: The iterations at which a collapsed `sigma` was last reset.
    """

    saved_as: ClassVar[str] = "evolution_strategy"
    schedulable: ClassVar[tuple[str, ...]] = ("sigma",)

    sigma: float
    mutation: str
    strategies: Floats = attrs.field(repr=False)
    factor: Floats = attrs.field(repr=False)
    retried_at: tuple[int, ...] = attrs.field(default=(), repr=False)


@attrs.frozen(slots=False, eq=False)
class EvolutionStrategy(PopulationMethod[StrategySnapshot]):
    """The settings of `evolution_strategy`, with `start`, `ask` and `tell`.

    `offspring` and `mutation` shape the first snapshot; steps follow the snapshot.
    """

    name: ClassVar[str] = "evolution_strategy"
    snapshot_type: ClassVar[type[StrategySnapshot]] = StrategySnapshot

    x0: Any = attrs.field(default=None, kw_only=True)
    sigma: Any = attrs.field(default=None, kw_only=True)
    parents: int = attrs.field(default=15, kw_only=True)
    offspring: int | None = attrs.field(default=None, kw_only=True)
    selection: str = attrs.field(default="comma", kw_only=True)
    mutation: str = attrs.field(default="per_coordinate", kw_only=True)
    recombination: Any = attrs.field(default="auto", kw_only=True)
    frame: Frame = attrs.field(init=False, repr=False)
    repair: Repair | None = attrs.field(init=False, repr=False)
    mixing: tuple[int, int] = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        checks.one_of("selection", self.selection, ("comma", "plus"))
        mutation = MUTATIONS.index(checks.one_of("mutation", self.mutation, MUTATIONS))
        parents = checks.whole("parents", self.parents, least=1)
        count = 7 * parents if self.offspring is None else self.offspring
        count = checks.whole("offspring", count, least=1)
        if self.selection == "comma" and count <= parents:
            raise ValueError(
                f"comma selection needs more offspring than parents, not {count} for "
                f"{parents}: give more offspring, or selection='plus'"
            )
        frame = Frame(self.name, self.problem, self.x0, self.sigma)
        size = frame.box.size
        numbers = (parents + count) * (2 * size + sum(strategy_shape(mutation, size)))
        numbers += 3 * size**2 * (mutation == INDEPENDENT)
        checks.fits_in_memory(
            "this strategy", 16 * numbers, "use fewer offspring, or mutation='per_coordinate'"
        )
        mixing = _mixing(self.recombination, mutation)
        # Steps that cannot align with an inequality would collapse against it.
        repair = Repair.of(self.problem, frame.limits, inequalities=True)
        vars(self).update(
            parents=parents, offspring=count, frame=frame, repair=repair, mixing=mixing
        )

    def initial(self, run: Run) -> StrategySnapshot:
        frame, mutation = self.frame, MUTATIONS.index(self.mutation)
        steps, others = strategy_shape(mutation, frame.box.size)
        return self.snapshot_type(
            iteration=-1,
            run=run,
            offspring=self.offspring or 0,
            population=frame.starts(run.seed, 1),
            sigma=frame.sigma,
            mutation=self.mutation,
            strategies=np.repeat([[1.0, 0.0]], [steps, others], axis=1),
            factor=np.eye(frame.box.size if mutation == INDEPENDENT else 0),
        )

    def propose(self, snapshot: StrategySnapshot) -> tuple[Array, tuple[Floats, Floats]]:
        s, frame = snapshot, self.frame
        seed: Any = s.run.seed
        count = s.offspring if s.iteration >= 0 else max(s.offspring, self.parents)
        scale = max(s.sigma / frame.sigma, 1e-200)  # A schedule may bring sigma to zero.
        genes, strategies, draws = bred(
            seed, s.iteration, count, s.population, s.strategies, scale,
            frame.reach, s.factor, frame.limits, MUTATIONS.index(s.mutation), *self.mixing,
        )  # fmt: skip
        if s.iteration < 0 and frame.origin is None:
            genes = frame.starts(seed, count)
        elif s.iteration < 0:
            genes[0] = frame.origin
        elif self.repair:
            with drawing(seed, s.iteration) as rng:
                chances = rng.random(count)
            genes = self.repair(genes, s.population[0], chances)
        return genes, (strategies, draws)

    def select(
        self,
        snapshot: StrategySnapshot,
        genes: Array,
        extra: tuple[Floats, Floats],
        values: Floats,
        violations: Floats,
    ) -> dict[str, Any]:
        s, (strategies, draws) = snapshot, extra
        rivals = len(s.values) if self.selection == "plus" else 0
        steps, _ = strategy_shape(MUTATIONS.index(s.mutation), genes.shape[1])
        population, strategies, values, violations, kept, largest, stands = _survivors(
            genes, strategies, values, violations, self.problem.sign, self.parents, steps,
            s.population, s.strategies, s.values, s.violations, rivals,
        )  # fmt: skip
        changes = progress(s, stands, patience=10 + (300 + 30 * genes.shape[1]) // len(genes))
        changes.update(
            population=population, values=values, violations=violations,
            strategies=strategies, sigma=s.sigma * largest,
        )  # fmt: skip
        if s.iteration < 0:
            return changes
        if stands[2] and s.record_iteration == 0 and s.mutation != "fixed":
            changes["sigma"] *= PLATEAU_GROWTH
        if len(s.factor):
            changes |= _learned(s.factor, draws[kept[kept < len(genes)]], len(kept))
        if changes["sigma"] > self.frame.runaway:
            changes["status"] = Status.DIVERGED
        elif collapsed(genes, s.population, self.frame.limits, False):
            changes |= self._after_collapse(s, strategies[:, :steps])
        return changes

    def _after_collapse(self, s: StrategySnapshot, steps: Floats) -> dict[str, Any]:
        """Steps also collapse against a constraint that defies repair, so there try afresh."""
        in_vain = tuple(each for each in s.retried_at if each > s.record_iteration)
        if not self.problem.constraints or len(in_vain) >= _RETRIES:
            return {"status": CONVERGED}
        steps.fill(1.0)
        return {"sigma": self.frame.sigma, "retried_at": (*in_vain, s.iteration + 1)}

    def admit(self, snapshot: StrategySnapshot, migrants: Population) -> StrategySnapshot:
        """Let migrants replace worse parents. They take on the best parent's step sizes."""
        changes, kept = with_migrants(self.members(snapshot), migrants)
        strategies = snapshot.strategies[np.where(kept < len(kept), kept, 0)]
        return snapshot.changed(**changes, strategies=strategies)


def _mixing(recombination: Any, mutation: int) -> tuple[int, int]:
    """The codes of the recombinations of genes and of strategy parameters."""
    if recombination == "auto":
        # Mixing coordinate by coordinate would undo a learned rotation.
        rotated = mutation in (CORRELATED, INDEPENDENT)
        recombination = "intermediate" if rotated else ("discrete", "global_intermediate")
    pair = recombination if isinstance(recombination, tuple | list) else [recombination] * 2
    if len(pair) != 2:
        raise ValueError(f"recombination must be one name or a pair, not {recombination!r}")
    genes, strategies = (
        checks.one_of("recombination", each or "none", RECOMBINATIONS) for each in pair
    )
    return RECOMBINATIONS.index(genes), RECOMBINATIONS.index(strategies)


@kernel
def _survivors(
    children: Floats,
    child_strategies: Floats,
    child_values: Floats,
    child_violations: Floats,
    sign: float,
    places: int,
    steps: int,
    parents: Floats,
    parent_strategies: Floats,
    parent_values: Floats,
    parent_violations: Floats,
    rivals: int,
) -> tuple[Floats, Floats, Floats, Floats, Ints, float, Standing]:
    """The best of the children and the first `rivals` parents. A child wins a tie.

    Returns their columns; their indices, children first; the largest step size of the best,
    by which all step sizes have been divided; and the `standing` of all contestants.
    """
    count = len(children)
    pool = np.empty((2, count + rivals))
    for k in range(count + rivals):
        pool[0, k] = child_values[k] if k < count else parent_values[k - count]
        pool[1, k] = child_violations[k] if k < count else parent_violations[k - count]
    order = best_first(pool[0], pool[1], sign)
    places, width = min(places, len(order)), child_strategies.shape[1]
    genes, strategies = np.empty((places, children.shape[1])), np.empty((places, width))
    values, violations = np.empty(places), np.empty(places)
    for place in range(places):
        k = order[place]
        values[place], violations[place] = pool[0, k], pool[1, k]
        for i in range(children.shape[1]):
            genes[place, i] = children[k, i] if k < count else parents[k - count, i]
        for i in range(width):
            strategies[place, i] = (
                child_strategies[k, i] if k < count else parent_strategies[k - count, i]
            )
    largest = 0.0
    for i in range(steps):
        largest = max(largest, strategies[0, i])
    for place in range(places):
        for i in range(steps):
            strategies[place, i] /= largest
    stands = standing(pool[0], pool[1], sign, order)
    return genes, strategies, values, violations, order[:places], largest, stands


def _learned(factor: Floats, draws: Floats, parents: int) -> dict[str, Any]:
    """The shared covariance, moved towards that of the selected children's directions."""
    size = len(factor)
    memory = 1 + size * (size + 1) / (2 * parents)
    change = (draws.T @ draws - len(draws) * np.eye(size)) / (parents * memory)
    lengths = np.ones(size)
    unit_rows = refreshed(factor, change, lengths, np.empty((0, size)))
    changes: dict[str, Any] = {"factor": unit_rows * (lengths / lengths.max())[:, None]}
    return changes if condition_of(unit_rows) < WORST_CONDITION else changes | {"status": CONVERGED}


def evolution_strategy(
    objective: Any,
    space: Any = None,
    *,
    parents: int = 15,
    offspring: int | None = None,
    selection: Literal["comma", "plus"] = "comma",
    mutation: str = "per_coordinate",
    recombination: str | tuple[str, str] | None = "auto",
    x0: Any = None,
    sigma: Any = None,
    seed: Seed = None,
    maximize: bool | None = None,
    constraints: Any = None,
) -> Stream[StrategySnapshot]:
    """A classic evolution strategy. One step is one generation.

    Args:
        objective: A function of one candidate, or a `Problem`.
        space: The box to search. It may be left out if `x0` and `sigma` are given.
        parents: How many members survive each generation: mu.
        offspring: How many children they have: lambda. By default 7 for each parent.
        selection: "comma" picks parents among the children; "plus" lets old parents compete.
        mutation: "fixed" keeps `sigma`. "one_step" and "per_coordinate" evolve step sizes.
            "correlated" also evolves rotation angles, and "directed" a skew for each coordinate.
            "coordinate_independent" evolves one step size and learns a shared covariance.
        recombination: "none", "discrete", "intermediate", "global_discrete" or
            "global_intermediate"; or a pair, for the genes and for the strategy parameters.
            "auto" is ("discrete", "global_intermediate"), or "intermediate" if the mutation
            learns a rotation.
        x0: The first parent. By default the first generation is spread over the box.
        sigma: The first deviation, of all genes or of each. By default a quarter of the box.
        seed: Fixes the run.
        maximize: Whether higher values are better.
        constraints: Functions with g(x) <= 0 where feasible, or SciPy's constraints.
    """
    settings = EvolutionStrategy(
        box_problem(objective, space, maximize, constraints, x0),
        x0=x0,
        sigma=sigma,
        parents=parents,
        offspring=offspring,
        selection=selection,
        mutation=mutation,
        recombination=recombination,
    )
    return settings.stream(resolve_seed(seed))
