"""What the genetic algorithms share: a population, and breeding it by three operators."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import attrs
import numpy as np

from streamopt.core.population import Population, PopulationMethod
from streamopt.core.randomness import drawing
from streamopt.core.search import SearchSnapshot
from streamopt.core.snapshot import CONVERGED, Run
from streamopt.genetic.genes import gene_radii, gene_type, given_genes, mean_distance, widened
from streamopt.genetic.operators.catalogue import Operator, resolved
from streamopt.pipeline.stopping import max_iterations, stalled
from streamopt.spaces.box import Box
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, Ints, read_only
from streamopt.support.distinct import distinct_rows

if TYPE_CHECKING:
    from numpy.random import Generator

BARREN_MUTANTS, BARREN_GENERATIONS = 5000, 10_000
"""After either with nobody new, a run has converged. Else `max_evaluations` could never fire."""


@attrs.frozen(slots=False, kw_only=True)
class GeneticSnapshot(SearchSnapshot):
    """A generation.

    Attributes:
        genes: `population` as it is stored, with bits and permutations in narrow integers.
        values: The objective at each member.
        violations: How far each member breaks the constraints.
        crossover_rate: The chance that a pair of parents is crossed.
        mutation_rate: The chance that a child is mutated.
        gene_rate: The chance for each gene of a mutated child. At least one is always picked.
        barren: Generations in a row that bred no new individual.
        radii: Half the range of each gene, or 0 where genes have no order.
    """

    saved_as: ClassVar[str] = "genetic"
    schedulable: ClassVar[tuple[str, ...]] = ("crossover_rate", "mutation_rate", "gene_rate")

    genes: Array
    values: Floats
    violations: Floats = attrs.field(repr=False)
    crossover_rate: float
    mutation_rate: float
    gene_rate: float
    barren: int = attrs.field(default=0, repr=False)
    radii: Floats = attrs.field(repr=False)

    @property
    def population(self) -> Array:
        """The genes of each member, one to a row, from the best to the worst."""
        return self.genes if self.genes.dtype.kind == "f" else read_only(widened(self.genes))

    @property
    def diversity(self) -> float:
        """The mean distance between two members, from 0 for clones to 1. Computed when read."""
        return mean_distance(self.genes, self.radii)

    def default_rule(self) -> Callable[[Self], bool]:
        genes = len(self.radii)
        return stalled(100 + genes) | max_iterations(1000 + 50 * genes)


G = TypeVar("G", bound=GeneticSnapshot)


class Brood(NamedTuple):
    """A population and its children.

    Attributes:
        genes: A row for each member, then for each child.
        new: The children's rows that equal no earlier row, and so need a value.
        firsts: For each row, the first that equals it.
    """

    genes: Array
    new: Ints
    firsts: Ints


@attrs.frozen(slots=False, eq=False, kw_only=True)
class Breeder(PopulationMethod[G], Generic[G]):
    """The settings and steps of any genetic method. Each supplies `costs` and `joined`."""

    population: int = 100
    selection: str | Operator | None = None
    crossover: str | Operator | None = None
    mutation: str | Operator | None = None
    crossover_rate: float = 0.9
    mutation_rate: float = 0.5
    gene_rate: float | None = None
    x0: Any = attrs.field(default=None, repr=False)
    _operators: list[Operator] = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        """Check each setting, and keep it in the form that the steps use."""
        space, settings = self.problem.space, vars(self)
        if isinstance(space, Box):
            space.require_bounds()
        count = settings["population"] = checks.whole("population", self.population, least=2)
        bytes_each = space.size * (8 * np.dtype(gene_type(space)).itemsize + 24) + 256
        checks.fits_in_memory(f"a population of {count:,}", count * bytes_each, "use a smaller one")
        kinds = "selection", "crossover", "mutation"
        settings["_operators"] = [resolved(kind, settings[kind], space) for kind in kinds]
        if self.gene_rate is None:
            settings["gene_rate"] = min(0.5, 1 / space.size)
        settings.update(zip(GeneticSnapshot.schedulable, _checked_rates(self), strict=True))
        given = settings["x0"] = space.decode(given_genes(self.x0, space))
        if len(given) > count:
            raise ValueError(f"x0 has {len(given)} candidates, but the population is {count}")

    @abstractmethod
    def costs(self, snapshot: G) -> Floats:
        """What selection sees of each member: lower is better, and `inf` is invalid."""

    @abstractmethod
    def joined(
        self, snapshot: G, genes: Array, rows: Ints, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        """The fields that change when newcomers compete with the members for their places.

        `genes` opens with the members, and the newcomers are its `rows`. They win ties, so that
        a run drifts across plateaus.
        """

    def replaced(
        self, snapshot: G, brood: Brood, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        """The fields of the next generation; by default through plus replacement."""
        return self.joined(snapshot, brood.genes, brood.new, values, violations)

    @property
    def offspring(self) -> int:
        return self.population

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

    def propose(self, snapshot: G) -> tuple[Array, Brood]:
        space, members = self.problem.space, len(snapshot.genes)
        with drawing(snapshot.run.seed, snapshot.iteration) as rng:
            if members:
                genes = self._bred(snapshot, rng)
                brood = Brood(genes, *distinct_rows(genes, members))
                return genes.take(brood.new, axis=0), brood
            given = given_genes(self.x0, space)
            genes = self._stacked(given, space.sample(rng, self.population - len(given)))
        return genes, Brood(genes, np.arange(len(genes)), np.arange(len(genes)))

    def select(
        self, snapshot: G, genes: Array, extra: Brood, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        changes = self.replaced(snapshot, extra, values, violations)
        barren = changes["barren"] = 0 if len(genes) else snapshot.barren + 1
        mutants = barren * self.offspring * snapshot.mutation_rate
        if mutants >= BARREN_MUTANTS or barren >= BARREN_GENERATIONS:
            changes["status"] = CONVERGED
        return changes

    def members(self, snapshot: G) -> Population:
        s = snapshot
        return Population(s.population, s.values, s.violations, self.problem.maximize)

    def admit(self, snapshot: G, migrants: Population) -> G:
        genes, values, violations = migrants.genes, migrants.values, migrants.violations
        space, members = self.problem.space, len(snapshot.genes)
        genes = space.snapped(genes) if isinstance(space, Box) else genes
        genes = self._stacked(snapshot.genes, genes)
        new, _ = distinct_rows(genes, members)
        changes = self.joined(
            snapshot, genes, new, values[new - members], violations[new - members]
        )
        return snapshot.changed(**changes)

    def _stacked(self, *parts: Array) -> Array:
        return np.concatenate(parts).astype(gene_type(self.problem.space), order="C", copy=False)

    def _bred(self, snapshot: G, rng: "Generator") -> Array:
        """The genes of the members, followed by those of their children."""
        select, cross, mutate = self._operators
        space, members, count = self.problem.space, len(snapshot.genes), self.offspring
        crossover_rate, mutation_rate, gene_rate = _checked_rates(snapshot)
        pairs = (count + 1) // 2
        genes: Array = np.empty((members + 2 * pairs, space.size), gene_type(space))
        parents, children = genes[:members], genes[members:]
        parents[:] = snapshot.genes
        chosen = select(self.costs(snapshot), 2 * pairs, rng)
        parents.take(chosen, 0, children, "clip")  # The default mode would copy twice.
        # Parents come in random order, so chance need only say how many rows each operator gets:
        # first those that are only crossed, then crossed and mutated, then only mutated.
        if half := rng.binomial(pairs, crossover_rate):
            cross(children[:half], children[half : 2 * half], space, rng)
        crossed = min(2 * half, count)
        begin = crossed - rng.binomial(crossed, mutation_rate)
        end = crossed + rng.binomial(count - crossed, mutation_rate)
        if begin < end:
            mutate(children[begin:end], gene_rate, space, rng)
        return genes[: members + count]


def _checked_rates(holder: object) -> list[float]:
    return [
        checks.number(name, getattr(holder, name), 0, 1) for name in GeneticSnapshot.schedulable
    ]
