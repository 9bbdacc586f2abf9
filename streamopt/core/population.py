"""The shape of every population method: propose genes, evaluate them, select."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

import attrs
import numpy as np
from numpy.typing import ArrayLike

from streamopt.core.randomness import Seed, resolve_seed
from streamopt.core.search import SearchSnapshot, end_step, record_best
from streamopt.core.snapshot import RUNNING, Run
from streamopt.core.stream import Algorithm
from streamopt.objectives.problem import Problem
from streamopt.objectives.results import Evaluation, Told
from streamopt.support.arrays import Array, Floats, Ints, stacked
from streamopt.support.ranking import best_of_both, new_best, ranked

P = TypeVar("P", bound=SearchSnapshot)


@attrs.frozen(eq=False)
class Population:
    """Evaluated individuals. They rank by validity, then by violation, then by value.

    Attributes:
        genes: A row for each individual.
        values: The objective at each.
        violations: How far each breaks the constraints.
        maximize: Whether higher values are better.

    >>> parents = Population([[0.0], [1.0]], [5.0, 1.0], [0.0, 0.0])
    >>> parents.merge(Population([[2.0], [3.0]], [3.0, 0.0], [0.0, 0.1])).best(2).values
    array([1., 3.])
    """

    genes: Array = attrs.field(converter=np.asarray)
    values: Floats = attrs.field(converter=np.asarray)
    violations: Floats = attrs.field(converter=np.asarray)
    maximize: bool = False

    def __len__(self) -> int:
        return len(self.genes)

    def __getitem__(self, rows: Array | slice) -> "Population":
        genes, values, violations = self.genes, self.values, self.violations
        if isinstance(rows, np.ndarray) and rows.dtype.kind == "i":
            # `take` copies short rows several times faster than indexing does.
            genes, values = genes.take(rows, axis=0), values.take(rows, axis=0)
            return Population(genes, values, violations[rows], self.maximize)
        return Population(genes[rows], values[rows], violations[rows], self.maximize)

    def order(self) -> Ints:
        """The indices from the best to the worst. Ties keep their order."""
        # Copies, or Numba would compile for each mix of locked and writable arrays.
        values, violations = self.values.astype(float), self.violations.astype(float)
        return ranked(values, violations, -1.0 if self.maximize else 1.0)

    def best(self, n: int, rivals: "Population | None" = None) -> "Population":
        """The best `n`, from the best down.

        Args:
            n: How many to keep.
            rivals: Others that compete, and lose ties. It equals `merge(rivals).best(n)`, and is
                quicker if they are in order, as earlier survivors are.

        Returns:
            The survivors.
        """
        if rivals is None:
            return self[self.order()[:n]]
        ours, theirs = self._columns(), rivals._columns()
        sign, fits = -1.0 if self.maximize else 1.0, n >= 0 and _fit_one_kernel(ours, theirs)
        if fits and (kept := best_of_both(*ours, *theirs, sign, n)):
            return Population(*kept, self.maximize)
        return self.merge(rivals).best(n)

    def challenged(self, rivals: "Population") -> "Population":
        """Row for row, the better of each individual and its rival. With none, the rivals."""
        if (n := len(self)) == 0:
            return attrs.evolve(rivals, maximize=self.maximize)
        pool = self.merge(rivals)
        winners = np.argsort(pool.order()).reshape(2, n).argmin(axis=0)
        return pool[winners * n + np.arange(n)]

    @property
    def fields(self) -> dict[str, Array]:
        """These individuals as the fields of a `PopulationSnapshot`."""
        return {"population": self.genes, "values": self.values, "violations": self.violations}

    def merge(self, other: "Population") -> "Population":
        """These individuals, and then the other's."""
        genes, values, violations = map(stacked, self._columns(), other._columns())
        return Population(genes, values, violations, self.maximize)

    def _columns(self) -> tuple[Array, Floats, Floats]:
        return self.genes, self.values, self.violations


def _fit_one_kernel(ours: Sequence[Array], theirs: Sequence[Array]) -> bool:
    """Whether both have genes of one width and type, and one value and violation for each row."""
    (genes, values, violations), (rivals, rival_values, rival_violations) = ours, theirs
    return (
        genes.dtype == rivals.dtype
        and genes.ndim == rivals.ndim == 2
        and genes.shape[1] == rivals.shape[1]
        and values.shape == violations.shape == (len(genes),)
        and rival_values.shape == rival_violations.shape == (len(rivals),)
    )


@attrs.frozen(slots=False, kw_only=True)
class PopulationSnapshot(SearchSnapshot):
    """The snapshot of a method that keeps its members, so that others can join or replace them.

    Attributes:
        population: Genes, one row for each member.
        values: The objective at each member.
        violations: How far each member breaks the constraints.
    """

    saved_as: ClassVar[str] = "population"

    population: Array = attrs.field(factory=lambda: np.empty((0, 0)))
    values: Floats = attrs.field(factory=lambda: np.empty(0))
    violations: Floats = attrs.field(factory=lambda: np.empty(0), repr=False)


@attrs.frozen(slots=False, eq=False)
class PopulationMethod(Algorithm[P], Generic[P]):
    """Frozen settings with pure `start`, `ask` and `tell`, which `step` joins by evaluating.

    A method supplies `initial`, `propose` and `select`.

    Args:
        problem: The `Problem` to solve. For ask and tell, its objective may be None.
    """

    problem: Problem

    @abstractmethod
    def initial(self, run: Run) -> P:
        """The state before any evaluation. `start` gives it iteration -1."""

    @abstractmethod
    def propose(self, snapshot: P) -> tuple[Array, Any]:
        """The genes to evaluate next, all in bounds, and whatever else `select` will need."""

    @abstractmethod
    def select(
        self, snapshot: P, genes: Array, extra: Any, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        """The method's own fields that change, given the proposal and its values."""

    def first(self, seed: int) -> P:
        return self.step(self.start(seed))

    def step(self, snapshot: P) -> P:
        genes, extra = self.propose(snapshot)
        found = self.problem.evaluate(genes, self.several_objectives)
        return self.advance_with(snapshot, genes, extra, found)

    def advance_with(self, snapshot: P, genes: Array, extra: Any, found: Evaluation) -> P:
        """`advance`. A method overrides this if it needs each constraint's own value."""
        return self.advance(snapshot, genes, extra, found.values, found.violations)

    def advance(
        self, snapshot: P, genes: Array, extra: Any, values: Floats, violations: Floats
    ) -> P:
        """The next snapshot, once a proposal has its values."""
        changes = self.select(snapshot, genes, extra, values, violations)
        changes["iteration"] = snapshot.iteration + 1
        return self.recorded(snapshot, genes, values, violations, changes)

    def recorded(
        self, snapshot: P, genes: Array, values: Floats, violations: Floats, changes: dict[str, Any]
    ) -> P:
        """`record_best` for a step that evaluated `genes`, and makes `changes`."""
        s, spent = snapshot, len(values)
        i, failed = new_best(values, violations, self.problem.sign, s.best_value, s.violation)
        best = None
        if i >= 0 or (s.best is None and spent):
            i = max(i, 0)
            best = self.problem.space.solution(genes[i]), values.item(i), violations.item(i)
        calls = changes.pop("constraint_calls", 0) + (spent if self.problem.constraints else 0)
        return end_step(s, best, (spent, failed, calls), changes)

    # Ask and tell

    def start(self, seed: Seed = None) -> P:
        """The snapshot to `ask` first. The first `tell` gives iteration 0."""
        return self.initial(self.describe(resolve_seed(seed))).changed(iteration=-1)

    def ask(self, snapshot: P) -> Any:
        """The candidates to evaluate: rows of an array, or dicts for a named space."""
        self._own_run.require_like(snapshot.run, "ask")
        return self.problem.space.decode(self.propose(snapshot)[0])

    def tell(self, snapshot: P, values: Told, violations: ArrayLike | None = None) -> P:
        """The next snapshot, given the values of `ask(snapshot)` in order. NaN marks a failure.

        A value may be a `Result`. `violations` adds to those of the constraints; at most 0 is
        feasible.
        """
        self._own_run.require_like(snapshot.run, "tell")
        if snapshot.status != RUNNING:
            return snapshot.changed(iteration=snapshot.iteration + 1)
        genes, extra = self.propose(snapshot)
        found = self.problem.told(genes, values, violations, self.several_objectives)
        return self.advance_with(snapshot, genes, extra, found)

    @functools.cached_property
    def _own_run(self) -> Run:
        return self.describe(None)

    def as_proposal(self, snapshot: P, genes: Array) -> tuple[Array, Any] | None:
        """For a `Study`: what `propose` would give had it drawn `genes`, if that is known."""
        return None

    # Members, for `islands`, `inject`, `repair` and `steer`

    def members(self, snapshot: P) -> Population:
        """The individuals that the next step builds on: a kept population, or else the best."""
        s, maximize = snapshot, self.problem.maximize
        if isinstance(s, PopulationSnapshot):
            return Population(s.population, s.values, s.violations, maximize)
        genes = self.problem.space.encode(s.best)[None]
        return Population(genes, [s.best_value], [s.violation], maximize)

    def with_members(self, snapshot: P, members: Population) -> P:
        """`snapshot` with its members replaced, row for row. `best` yields only to a better."""
        if not isinstance(snapshot, PopulationSnapshot):
            if len(members) == 1:
                return self.admit(snapshot, members)
            raise TypeError(f"{self.name} has no members to replace: see so.PopulationSnapshot")
        values, violations = members.values, members.violations
        return snapshot.changed(population=members.genes, values=values, violations=violations)

    def admit(self, snapshot: P, migrants: Population) -> P:
        """`snapshot` with evaluated migrants in the rows of worse members, at no evaluation."""
        if isinstance(snapshot, PopulationSnapshot):
            count = len(snapshot.values)
            pool = self.members(snapshot).merge(migrants)
            kept, dropped = np.split(pool.order(), [count])
            rows = np.arange(count)
            rows[dropped[dropped < count]] = kept[kept >= count]
            snapshot = self.with_members(snapshot, pool[rows])
        top = migrants.best(1)
        best = self.problem.space.solution(top.genes[0]), top.values.item(), top.violations.item()
        return record_best(snapshot, *best, evaluations=0, iteration=snapshot.iteration)

    def injected(self, snapshot: P, candidates: Sequence[Any]) -> P:
        return self.admit(
            *self.evaluated(snapshot, self.problem.space.genes_of(candidates, "injected"))
        )

    def repaired(self, snapshot: P, repair: Callable[[Any], Any]) -> P:
        space, members = self.problem.space, self.members(snapshot)
        return self.with_genes(snapshot, members, space.mapped(repair, members.genes))

    def steered(self, before: P, after: P) -> P:
        if not isinstance(after, PopulationSnapshot):
            return after
        return self.with_genes(after, self.members(before), self.members(after).genes)

    def restarted(self, growth: float = 1.0, narrowing: float = 1.0) -> Self:
        size = getattr(self, "population", None)
        if growth == 1 or not isinstance(size, int):
            return super().restarted(growth, narrowing)
        return attrs.evolve(self, population=int(growth * size))  # type: ignore[call-arg]

    def with_genes(self, snapshot: P, old: Population, genes: Array) -> P:
        """`snapshot` with `genes` for members. Those that `old` does not hold are evaluated."""
        if genes is old.genes or np.array_equal(genes, old.genes):
            return snapshot
        if genes.shape != old.genes.shape:
            raise ValueError(f"the population must keep its shape {old.genes.shape}: see so.inject")
        rows, new = np.arange(len(old)), np.flatnonzero((genes != old.genes).any(axis=1))
        rows[new] = len(old) + np.arange(len(new))
        snapshot, fresh = self.evaluated(snapshot, self.problem.space.checked(genes[new]))
        return self.with_members(snapshot, old.merge(fresh)[rows])

    def evaluated(self, snapshot: P, genes: Array) -> tuple[P, Population]:
        """Evaluate between two steps: the counts and the best go on, and the iteration does not."""
        values, violations, *_ = self.problem.evaluate(genes, self.several_objectives)
        after = self.recorded(
            snapshot, genes, values, violations, {"iteration": snapshot.iteration}
        )
        return after, Population(genes, values, violations, self.problem.maximize)
