"""What the genetic algorithms share: a population, and breeding it by three operators."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import attrs
import numpy as np

from streamopt.core import checks
from streamopt.core.arrays import Array, Floats, Ints
from streamopt.core.population import PopulationMethod
from streamopt.core.randomness import drawing
from streamopt.core.search import SearchSnapshot
from streamopt.core.snapshot import Run
from streamopt.core.spaces import Box
from streamopt.core.status import CONVERGED
from streamopt.genetic.genes import (
    copied,
    first_copies,
    gene_radii,
    gene_type,
    given_genes,
    mean_distance,
)
from streamopt.genetic.operators.catalogue import resolved
from streamopt.pipeline.stopping import max_iterations, stalled

if TYPE_CHECKING:
    from numpy.random import Generator

BARREN_LIMIT = 100
"""A run that breeds nobody new for this long has converged, or `max_evaluations` would hang."""


@attrs.frozen(slots=False, kw_only=True)
class GeneticSnapshot(SearchSnapshot):
    """A generation.

    Attributes:
        population: The genes of each member, one to a row, from the best to the worst.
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

    population: Array
    values: Floats
    violations: Floats = attrs.field(repr=False)
    crossover_rate: float
    mutation_rate: float
    gene_rate: float
    barren: int = attrs.field(default=0, repr=False)
    radii: Floats = attrs.field(repr=False)

    @property
    def diversity(self) -> float:
        """The mean distance between two members, from 0 for clones to 1. Computed when read."""
        return mean_distance(self.population, self.radii)

    def default_rule(self) -> Callable[[Self], bool]:
        genes = len(self.radii)
        return stalled(100 + genes) | max_iterations(1000 + 50 * genes)


G = TypeVar("G", bound=GeneticSnapshot)


class Brood(NamedTuple):
    """A population and its children.

    Attributes:
        genes: A row for each member, then for each child.
        firsts: For each child, the first row that equals it.
        new: The rows that equal no earlier row, and so need a value.
    """

    genes: Array
    firsts: Ints
    new: Ints


class Pool(NamedTuple):
    """Evaluated individuals, each a row of `genes`, from which a population is picked."""

    genes: Array
    rows: Ints
    values: Floats
    violations: Floats

    def picked(self, which: Ints) -> "Pool":
        values = self.values.take(which, axis=0)
        return Pool(self.genes, self.rows[which], values, self.violations[which])

    def members(self) -> dict[str, Any]:
        """The snapshot's fields for a population of these individuals."""
        population = self.genes.take(self.rows, axis=0)
        return {"population": population, "values": self.values, "violations": self.violations}


@attrs.frozen(slots=False, eq=False, kw_only=True)
class Breeder(PopulationMethod[G], Generic[G]):
    """The settings and steps of any genetic method. Each supplies `costs` and `generation`."""

    population: int = 100
    selection: Any = None
    crossover: Any = None
    mutation: Any = None
    crossover_rate: float = 0.9
    mutation_rate: float = 0.5
    gene_rate: float | None = None
    x0: Any = attrs.field(default=None, repr=False)

    def __attrs_post_init__(self) -> None:
        """Check each setting, and replace it by the form that the steps use."""
        space, settings = self.problem.space, vars(self)
        if isinstance(space, Box):
            space.require_bounds()
        count = settings["population"] = checks.whole("population", self.population, least=2)
        bytes_each = space.size * (8 * np.dtype(gene_type(space)).itemsize + 24) + 256
        checks.fits_in_memory(f"a population of {count:,}", count * bytes_each, "use a smaller one")
        for kind in ("selection", "crossover", "mutation"):
            settings[kind] = resolved(kind, settings[kind], space)
        if self.gene_rate is None:
            settings["gene_rate"] = min(0.5, 1 / space.size)
        for rate in GeneticSnapshot.schedulable:
            settings[rate] = checks.number(rate, settings[rate], 0, 1)
        given = settings["x0"] = space.decode(given_genes(self.x0, space))
        if len(given) > count:
            raise ValueError(f"x0 has {len(given)} candidates, but the population is {count}")

    @abstractmethod
    def costs(self, snapshot: G) -> Floats:
        """What selection sees of each member: lower is better, and `inf` is invalid."""

    @abstractmethod
    def generation(self, snapshot: G, pool: Pool) -> dict[str, Any]:
        """The fields that change when the best of `pool` become the population."""

    @property
    def offspring(self) -> int:
        return self.population

    def contenders(self, brood: Brood, pool: Pool) -> Pool:
        """Those who compete for a place. By default, all the new children and the members."""
        return pool

    def initial(self, run: Run) -> G:
        space = self.problem.space
        kind: Any = self.snapshot_type
        snapshot: G = kind(
            iteration=-1,
            run=run,
            population=np.empty((0, space.size), gene_type(space)),
            values=np.empty(0),
            violations=np.empty(0),
            radii=gene_radii(space),
            **{rate: getattr(self, rate) for rate in kind.schedulable},
        )
        return snapshot

    def propose(self, snapshot: G) -> tuple[Array, Brood]:
        space = self.problem.space
        with drawing(snapshot.run.seed, snapshot.iteration) as rng:
            if len(snapshot.population):
                brood = _brood(self._bred(snapshot, rng), len(snapshot.population))
                return brood.genes.take(brood.new, axis=0), brood
            given = given_genes(self.x0, space)
            drawn = space.sample(rng, self.population - len(given))
        genes, rows = copied(np.concatenate([given, drawn]), space), np.arange(self.population)
        return genes, Brood(genes, rows, rows)

    def select(
        self, snapshot: G, genes: Array, extra: Brood, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        pool = _pool(snapshot, extra, values, violations)
        changes = self.generation(snapshot, self.contenders(extra, pool))
        changes["barren"] = 0 if len(genes) else snapshot.barren + 1
        if changes["barren"] >= BARREN_LIMIT:
            changes["status"] = CONVERGED
        return changes

    def admit(self, snapshot: G, genes: Array, values: Floats, violations: Floats) -> G:
        space, members = self.problem.space, len(snapshot.population)
        genes = space.snapped(genes) if isinstance(space, Box) else genes
        brood = _brood(copied(np.concatenate([snapshot.population, genes]), space), members)
        pool = _pool(snapshot, brood, values[brood.new - members], violations[brood.new - members])
        return snapshot.changed(**self.generation(snapshot, pool))

    def _bred(self, snapshot: G, rng: "Generator") -> Array:
        """The genes of the members, followed by those of their children."""
        space, members, count = self.problem.space, len(snapshot.population), self.offspring
        crossover_rate = checks.number("crossover_rate", snapshot.crossover_rate, 0, 1)
        mutation_rate = checks.number("mutation_rate", snapshot.mutation_rate, 0, 1)
        pairs = (count + 1) // 2
        genes: Array = np.empty((members + 2 * pairs, space.size), gene_type(space))
        parents, children = genes[:members], genes[members:]
        parents[:] = snapshot.population
        chosen = self.selection(self.costs(snapshot), 2 * pairs, rng)
        parents.take(chosen, axis=0, out=children, mode="clip")  # The default mode buffers.
        # Parents come in random order, so chance need only say how many rows each operator gets:
        # first those that are only crossed, then crossed and mutated, then only mutated.
        if half := rng.binomial(pairs, crossover_rate):
            first, second = children[:half], children[half : 2 * half]
            first[:], second[:] = self.crossover(first, second, space, rng)
        crossed = min(2 * half, count)
        begin = crossed - rng.binomial(crossed, mutation_rate)
        mutants = children[begin : crossed + rng.binomial(count - crossed, mutation_rate)]
        if len(mutants):
            mutants[:] = self.mutation(mutants, snapshot.gene_rate, space, rng)
        return genes[: members + count]


def _brood(genes: Array, members: int) -> Brood:
    firsts = first_copies(genes)[members:]
    return Brood(genes, firsts, firsts[firsts == np.arange(members, len(genes))])


def _pool(snapshot: GeneticSnapshot, brood: Brood, values: Floats, violations: Floats) -> Pool:
    """The new children, then the members. Thus children win ties, and drift across plateaus."""
    both = [values, snapshot.values]
    if values.ndim != snapshot.values.ndim:
        # A batch that is empty, or that failed throughout, hides the number of objectives.
        width = max(each.shape[1:] for each in both)
        both = [np.broadcast_to(each.T, (*width, len(each))).T for each in both]
    rows = np.concatenate([brood.new, np.arange(len(snapshot.values))])
    violations = np.concatenate([violations, snapshot.violations])
    return Pool(brood.genes, rows, np.concatenate(both), violations)
