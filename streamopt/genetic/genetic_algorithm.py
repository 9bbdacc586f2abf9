"""The genetic algorithm: select parents, cross them, mutate, evaluate, and let the best survive.

Holland (1975), "Adaptation in Natural and Artificial Systems"; Goldberg (1989), "Genetic
Algorithms in Search, Optimization, and Machine Learning". `GeneticMethod` is the generation that
every genetic method shares, and `GeneticAlgorithm` adds survival by one objective.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

import attrs
import numpy as np

from streamopt.core.constructor import optimiser
from streamopt.core.population import Population, PopulationMethod
from streamopt.core.randomness import drawing
from streamopt.core.search import SearchSnapshot
from streamopt.core.snapshot import CONVERGED, Run
from streamopt.genetic.catalogue import Operator, resolved
from streamopt.genetic.genes import gene_radii, gene_type, mean_distance, widened
from streamopt.objectives.repair import Repair
from streamopt.pipeline.stopping import max_iterations, stalled
from streamopt.spaces.box import Box
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, Ints, read_only
from streamopt.support.compilation import kernel
from streamopt.support.distinct import distinct_rows
from streamopt.support.values import same

if TYPE_CHECKING:
    from numpy.random import Generator

BARREN_MUTANTS, BARREN_GENERATIONS = 5000, 10_000
"""After either with nobody new, a run has converged. Else `max_evaluations` could never fire."""

_EDGE_PERIOD = 10
"""Children are always moved onto equalities, but onto the inequalities that they break only in one
generation of so many: that finds the edges, and adds little to the calls of the constraints."""


@attrs.frozen(slots=False, kw_only=True, init=False)
class GeneticSnapshot(SearchSnapshot):
    """A generation.

    Attributes:
        population: The genes of each member. `attrs.evolve` and `changed` take it for `genes`.
        genes: `population` as it is stored, with bits and permutations in narrow integers.
        values: The objective at each member.
        violations: How far each member breaks the constraints.
        crossover_rate: The chance that a pair of parents is crossed.
        mutation_rate: The chance that a child is mutated.
        gene_rate: The chance for each gene of a mutated child. At least one is always picked.
        barren: Generations in a row that made no new individual.
        radii: Half the range of each gene, or 0 where genes have no order.
    """

    saved_as: ClassVar[str] = "genetic"
    schedulable: ClassVar[tuple[str, ...]] = ("crossover_rate", "mutation_rate", "gene_rate")
    readouts: ClassVar[tuple[str, ...]] = ("radii",)

    genes: Array
    values: Floats
    violations: Floats = attrs.field(repr=False)
    crossover_rate: float
    mutation_rate: float
    gene_rate: float
    barren: int = attrs.field(default=0, repr=False)
    radii: Floats = attrs.field(repr=False)

    def __init__(self, **fields: Any) -> None:
        self.__attrs_init__(**_with_genes(fields))

    def changed(self, **changes: Any) -> Self:
        return super().changed(**_with_genes(changes))

    @property
    def population(self) -> Array:
        """The genes of each member, one to a row, from the best to the worst."""
        return self.genes if self.genes.dtype.kind == "f" else read_only(widened(self.genes))

    @property
    def diversity(self) -> float:
        """The mean distance between two members, from 0 for clones to 1. Computed when read.

        Ordered genes count as a share of their range, and others as equal or not.
        """
        return mean_distance(self.genes, self.radii)

    def default_rule(self) -> Callable[[Self], bool]:
        genes = len(self.radii)
        return stalled(100 + genes) | max_iterations(1000 + 50 * genes)


def _with_genes(fields: dict[str, Any]) -> dict[str, Any]:
    """`fields`, with any `population` under the name by which it is stored."""
    if "population" in fields:
        fields["genes"] = np.array(fields.pop("population"))
    return fields


G = TypeVar("G", bound=GeneticSnapshot)


class Pool(NamedTuple):
    """The members and their offspring, before evaluation.

    Attributes:
        genes: A row for each member, then for each child.
        new: The children's rows that equal no earlier row, and so need a value.
        firsts: For each row, the first that equals it.
        constraint_calls: What repairing the children took.
    """

    genes: Array
    new: Ints
    firsts: Ints
    constraint_calls: int


@attrs.frozen(slots=False, eq=False, kw_only=True)
class GeneticMethod(PopulationMethod[G], Generic[G]):
    """What genetic methods share. Each supplies `selection_costs` and `survive`.

    Args:
        population: How many members each generation has.
        selection: The name of one of `so.operators`, or a function like them.
        crossover: Likewise. The default suits the space.
        mutation: Likewise. The default suits the space.
        crossover_rate: The chance that a pair of parents is crossed.
        mutation_rate: The chance that a child is mutated.
        gene_rate: The chance for each gene of a mutated child; by default 1 / genes. At least
            one gene is always picked, so 0 means exactly one.
        x0: One candidate or several, or another run's snapshot or `population`, for the first
            generation. Too few are filled up at random. Of too many, the best are kept.
    """

    opening_settings: ClassVar[tuple[str, ...]] = ("crossover_rate", "mutation_rate", "gene_rate")

    population: int = checks.field(checks.whole, 100, least=2)
    selection: str | Operator | None = None
    crossover: str | Operator | None = None
    mutation: str | Operator | None = None
    crossover_rate: float = checks.field(checks.number, 0.9, low=0, high=1)
    mutation_rate: float = checks.field(checks.number, 0.5, low=0, high=1)
    gene_rate: float | None = checks.field(checks.number, None, low=0, high=1)
    x0: object = attrs.field(default=None, repr=False)
    _operators: list[Operator] = attrs.field(init=False, repr=False)
    _repairs: list[Repair | None] = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        """Fit the settings to the space, and keep them in the form that the steps use."""
        space, count, settings = self.problem.space, self.population, vars(self)
        if isinstance(space, Box):
            space.require_bounds()
        bytes_each = space.size * (8 * np.dtype(gene_type(space)).itemsize + 24) + 256
        checks.fits_in_memory(f"a population of {count:,}", count * bytes_each, "use a smaller one")
        kinds = "selection", "crossover", "mutation"
        settings["_operators"] = [resolved(kind, settings[kind], space) for kind in kinds]
        repairs = [Repair.of(self.problem, gene_radii(space), edges) for edges in (False, True)]
        settings["_repairs"] = repairs if any(repairs) else []
        if self.gene_rate is None:
            settings["gene_rate"] = min(0.5, 1 / space.size)
        settings["x0"] = space.decode(space.genes_of(() if self.x0 is None else self.x0))

    @cached_property
    def offspring_count(self) -> int:
        return self.population

    # The start

    def initial(self, run: Run) -> G:
        space = self.problem.space
        kind: Any = self.snapshot_type
        snapshot: G = kind(
            iteration=-1,
            run=run,
            genes=np.empty((0, space.size), gene_type(space)),
            values=np.empty(0),
            violations=np.empty(0),
            radii=gene_radii(space),
            **{rate: getattr(self, rate) for rate in kind.schedulable},
        )
        return snapshot

    def _founders(self, rng: "Generator") -> Array:
        """The genes of the first generation: `x0`, and random individuals for the other places."""
        space = self.problem.space
        given = space.genes_of(self.x0)
        return self._stored(given, space.sample(rng, max(self.population - len(given), 0)))

    # The step: `propose` selects, crosses and mutates; the base class evaluates what it returns;
    # and `select` lets the best survive.

    def propose(self, snapshot: G) -> tuple[Array, Pool]:
        with drawing(snapshot.run.seed, snapshot.iteration) as rng:
            count = len(snapshot.genes)
            genes = self._variation(snapshot, rng) if count else self._founders(rng)
        pool = self._pool(genes, count)
        if self._repairs:
            pool = self._repaired(snapshot, pool)
        return genes.take(pool.new, axis=0), pool

    def _pool(self, genes: Array, members: int, calls: int = 0) -> Pool:
        if members:
            # Children that differ only in inactive genes are the same candidate.
            space: Any = self.problem.space
            seen = space.canonical(genes) if getattr(space, "conditions", None) else genes
            return Pool(genes, *distinct_rows(seen, start=members), calls)
        return Pool(genes, np.arange(len(genes)), np.arange(len(genes)), calls)

    def _repaired(self, s: G, pool: Pool) -> Pool:
        """`pool`, with its new rows moved onto the constraints. Those of `x0` stay as given."""
        genes, members = pool.genes, len(s.genes)
        rows = pool.new if members else pool.new[len(self.x0) :]  # type: ignore[arg-type]
        repair = self._repairs[s.iteration % _EDGE_PERIOD == _EDGE_PERIOD - 1]
        if repair is None or not len(rows):
            return pool
        genes[rows], calls = repair(genes[rows], genes[0], scattered=True)
        genes[members:] = genes[pool.firsts[members:]]
        return self._pool(genes, members, calls)

    def _variation(self, snapshot: G, rng: "Generator") -> Array:
        """The genes of the members, followed by those of their offspring."""
        select, cross, mutate = self._operators
        crossover_rate, mutation_rate, gene_rate = _checked_rates(snapshot)
        space, members, count = self.problem.space, snapshot.genes, self.offspring_count
        pairs = (count + 1) // 2
        genes = np.empty((len(members) + 2 * pairs, space.size), members.dtype)
        genes[: len(members)], offspring = members, genes[len(members) :]

        parents = select(self.selection_costs(snapshot), 2 * pairs, rng)
        members.take(parents, 0, offspring, "clip")  # The default mode would copy twice.

        # Parents come in random order, so chance need only say how many rows each operator gets:
        # first those that are only crossed, then crossed and mutated, then only mutated.
        if mated := rng.binomial(pairs, crossover_rate):
            cross(offspring[:mated], offspring[mated : 2 * mated], space, rng)

        crossed = min(2 * mated, count)
        begin = crossed - rng.binomial(crossed, mutation_rate)
        end = crossed + rng.binomial(count - crossed, mutation_rate)
        if begin < end:
            mutate(offspring[begin:end], gene_rate, space, rng)
        return genes[: len(members) + count]

    def select(
        self, snapshot: G, genes: Array, extra: Pool, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        offspring = Population(genes, values, violations, self.problem.maximize)
        changes = self.survive(snapshot, *self.contenders(snapshot, offspring, extra))
        if extra.constraint_calls:
            changes["constraint_calls"] = extra.constraint_calls
        barren = changes["barren"] = 0 if len(genes) else snapshot.barren + 1
        mutants = barren * self.offspring_count * snapshot.mutation_rate
        if mutants >= BARREN_MUTANTS or barren >= BARREN_GENERATIONS:
            changes["status"] = CONVERGED
        return changes

    def contenders(
        self, snapshot: G, offspring: Population, pool: Pool
    ) -> tuple[Population, Population]:
        """The offspring and the members that compete for places: under plus replacement, all."""
        return offspring, self._stored_members(snapshot)

    @abstractmethod
    def selection_costs(self, snapshot: G) -> Floats:
        """What selection sees of each member: lower is better, and `inf` is invalid."""

    @abstractmethod
    def survive(self, snapshot: G, offspring: Population, members: Population) -> dict[str, Any]:
        """The fields that hold the survivors, from the best to the worst.

        Offspring win ties, so that a run drifts across plateaus.
        """

    # Members, for `islands`, `inject`, `repair` and `steer`

    def members(self, snapshot: G) -> Population:
        return attrs.evolve(self._stored_members(snapshot), genes=snapshot.population)

    def admit(self, snapshot: G, migrants: Population) -> G:
        """`snapshot`, once the migrants that it lacks have competed as offspring do."""
        space, members = self.problem.space, self._stored_members(snapshot)
        arrived = space.snapped(migrants.genes) if isinstance(space, Box) else migrants.genes
        genes = self._stored(members.genes, arrived)
        new, _ = distinct_rows(genes, start=len(members))
        migrants = migrants[new - len(members)]
        offspring = Population(genes[new], migrants.values, migrants.violations, members.maximize)
        return snapshot.changed(**self.survive(snapshot, offspring, members))

    def with_members(self, snapshot: G, members: Population) -> G:
        """`snapshot` with these members in place of its own, ranked anew."""
        members = attrs.evolve(members, genes=self._stored(members.genes))
        return snapshot.changed(**self.survive(snapshot, members, members[:0]))

    def steered(self, before: G, after: G) -> G:
        genes, after = np.asarray(after.genes), after.changed(genes=before.genes)
        if not same(genes, before.genes):
            return self.with_genes(after, self.members(before), genes)
        if same((after.values, after.violations), (before.values, before.violations)):
            return after
        values, violations = np.array(after.values, float), np.array(after.violations, float)
        if (values.shape, violations.shape) != (before.values.shape, before.violations.shape):
            raise ValueError("values and violations must keep their shapes: see so.inject")
        members = attrs.evolve(self.members(before), values=values, violations=violations)
        return self.with_members(after, members)

    def _stored_members(self, s: G) -> Population:
        return Population(s.genes, s.values, s.violations, self.problem.maximize)

    def _stored(self, *parts: Array) -> Array:
        """Rows of genes, joined in the type that a snapshot holds."""
        return np.concatenate(parts).astype(gene_type(self.problem.space), order="C", copy=False)


@attrs.frozen(slots=False, eq=False, kw_only=True)
class GeneticAlgorithm(GeneticMethod[GeneticSnapshot]):
    """A genetic algorithm on bounded reals, integers and choices, `Bits`, or a `Permutation`.

    A child that equals a member or a sibling is not evaluated again, so the number of
    evaluations in a generation, and of candidates that `ask` gives, varies. Under plus
    replacement it is dropped, and a new child wins a tie with a member.

    Args:
        replacement: `"plus"` keeps the best of the members and the children. `"generational"`
            keeps the children and the elite, and is the default if `elite` is given.
        elite: How many of the best members outlive their generation; 1 if not given.

    >>> import streamopt as so
    >>> ones = so.genetic_algorithm(sum, so.Bits(8), maximize=True, seed=1)
    >>> so.solve(ones, so.reached(8)).best
    array([1, 1, 1, 1, 1, 1, 1, 1])
    """

    name: ClassVar[str] = "genetic_algorithm"
    snapshot_type = GeneticSnapshot

    replacement: Literal["plus", "generational"] | None = None
    elite: int | None = checks.field(checks.whole, None)

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        checks.one_of("replacement", self.replacement, ("generational", "plus", None))
        if self.elite is not None and self.replacement == "plus":
            raise ValueError("elite belongs to generational replacement: plus keeps all the best")
        if self.offspring_count < 1:
            raise ValueError(f"elite must be less than the population of {self.population}")

    @cached_property
    def generational(self) -> bool:
        return self.replacement == "generational" or self.elite is not None

    @cached_property
    def offspring_count(self) -> int:
        return self.population - (self.generational if self.elite is None else self.elite)

    def selection_costs(self, snapshot: GeneticSnapshot) -> Floats:
        return _selection_costs(snapshot.values, snapshot.violations, self.problem.sign)

    def contenders(
        self, snapshot: GeneticSnapshot, offspring: Population, pool: Pool
    ) -> tuple[Population, Population]:
        members = self._stored_members(snapshot)
        if not self.generational:
            return offspring, members
        elite = members[: self.population - self.offspring_count]
        return _with_repeats(offspring, members, pool), elite

    def survive(
        self, snapshot: GeneticSnapshot, offspring: Population, members: Population
    ) -> dict[str, Any]:
        kept = offspring.best(self.population, members)
        return {"genes": kept.genes, "values": kept.values, "violations": kept.violations}


genetic_algorithm = optimiser(GeneticAlgorithm)


def _checked_rates(s: GeneticSnapshot) -> tuple[float, float, float]:
    """A schedule may have set a rate to anything."""
    rates = crossover, mutation, gene = s.crossover_rate, s.mutation_rate, s.gene_rate
    if not (0 <= crossover <= 1 and 0 <= mutation <= 1 and 0 <= gene <= 1):
        for name, rate in zip(s.schedulable, rates, strict=False):
            checks.number(name, rate, 0.0, 1.0)
    return rates


def _with_repeats(offspring: Population, members: Population, pool: Pool) -> Population:
    """Every child in the pool. One that was not evaluated takes the value of its first equal."""
    count, known = len(members), np.empty((2, len(pool.genes)))
    known[:, :count] = members.values, members.violations
    known[:, pool.new] = offspring.values, offspring.violations
    values, violations = known.take(pool.firsts[count:], axis=1)
    return Population(pool.genes[count:], values, violations, members.maximize)


@kernel
def _selection_costs(values: Floats, violations: Floats, sign: float) -> Floats:
    """Costs, or places in the order if some member is infeasible: no penalty suits every scale."""
    feasible, place = True, 0.0
    for violation in violations:
        feasible &= violation == 0
    costs = np.empty(len(values))
    for i in range(len(values)):
        place += i == 0 or values[i] != values[i - 1] or violations[i] != violations[i - 1]
        cost = sign * values[i]
        costs[i] = (cost if feasible else place) if cost < math.inf else math.inf
    return costs
