"""The genetic algorithm (Holland 1975; Goldberg 1989), on any space and with any operators."""

import math
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.randomness import Seed, resolve_seed
from streamopt.core.stream import Stream
from streamopt.genetic.breeding import Breeder, Brood, GeneticSnapshot
from streamopt.genetic.operators.catalogue import Operator
from streamopt.objectives.problem import as_problem
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, Ints
from streamopt.support.compilation import kernel
from streamopt.support.ranking import best_first, outranks


def _checked_elite(elite: Any) -> int | None:
    return None if elite is None else checks.whole("elite", elite)


@attrs.frozen(slots=False, eq=False, kw_only=True)
class GeneticAlgorithm(Breeder[GeneticSnapshot]):
    """The settings of `genetic_algorithm`, for ask and tell: a `Problem`, then the same options.

    `ask` gives only the individuals that have no value yet, so their number varies.
    """

    name: ClassVar[str] = "genetic_algorithm"
    snapshot_type = GeneticSnapshot

    replacement: str | None = None
    elite: int | None = attrs.field(default=None, converter=_checked_elite)

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        checks.one_of("replacement", self.replacement, ("generational", "plus", None))
        if self.elite is not None and self.replacement == "plus":
            raise ValueError("elite belongs to generational replacement: plus keeps all the best")
        if self.offspring < 1:
            raise ValueError(f"elite must be less than the population of {self.population}")

    @property
    def generational(self) -> bool:
        return self.replacement == "generational" or self.elite is not None

    @property
    def offspring(self) -> int:
        return self.population - (self.generational if self.elite is None else self.elite)

    def costs(self, snapshot: GeneticSnapshot) -> Floats:
        return _selection_costs(snapshot.values, snapshot.violations, self.problem.sign)

    def replaced(
        self, snapshot: GeneticSnapshot, brood: Brood, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        if not self.generational:
            return super().replaced(snapshot, brood, values, violations)
        members, elite = len(snapshot.values), self.population - self.offspring
        known = np.empty((2, len(brood.genes)))
        known[:, :members] = snapshot.values, snapshot.violations
        known[:, brood.new] = values, violations
        rows = brood.firsts[members:]
        values, violations = known.take(rows, axis=1)
        elders = snapshot.changed(
            values=snapshot.values[:elite], violations=snapshot.violations[:elite]
        )
        return self.joined(elders, brood.genes, rows, values, violations)

    def joined(
        self,
        snapshot: GeneticSnapshot,
        genes: Array,
        rows: Ints,
        values: Floats,
        violations: Floats,
    ) -> dict[str, Any]:
        sign, count = self.problem.sign, self.population
        rows, values, violations = _fittest(
            rows, values, violations, snapshot.values, snapshot.violations, sign, count
        )
        return {"genes": genes.take(rows, axis=0), "values": values, "violations": violations}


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


@kernel
def _fittest(
    rows: Ints,
    values: Floats,
    violations: Floats,
    member_values: Floats,
    member_violations: Floats,
    sign: float,
    count: int,
) -> tuple[Ints, Floats, Floats]:
    """The rows, values and violations of the best `count` of the newcomers and the members."""
    order = best_first(values, violations, sign)
    count = min(count, len(rows) + len(member_values))
    kept, kept_values, kept_violations = np.empty(count, np.int64), np.empty(count), np.empty(count)
    member = 0
    # The members are in order already, so the two lists need only be merged.
    for place in range(count):
        i = order[place - member] if place - member < len(order) else -1
        if i < 0 or (
            member < len(member_values)
            and outranks(
                sign * member_values[member],
                member_violations[member],
                sign * values[i],
                violations[i],
            )
        ):
            chosen = member, member_values[member], member_violations[member]
            member += 1
        else:
            chosen = rows[i], values[i], violations[i]
        kept[place], kept_values[place], kept_violations[place] = chosen
    return kept, kept_values, kept_violations


def genetic_algorithm(
    objective: Any,
    space: Any = None,
    *,
    population: int = 100,
    selection: str | Operator | None = None,
    crossover: str | Operator | None = None,
    mutation: str | Operator | None = None,
    replacement: str | None = None,
    elite: int | None = None,
    crossover_rate: float = 0.9,
    mutation_rate: float = 0.5,
    gene_rate: float | None = None,
    x0: Any = None,
    seed: Seed = None,
    maximize: bool | None = None,
    constraints: Any = None,
) -> Stream[GeneticSnapshot]:
    """A stream of generations. A child that equals a member or a sibling is not evaluated again.

    Args:
        objective: A function of one candidate, or a `Problem`.
        space: Bounded reals, integers and choices, `Bits`, or a `Permutation`.
        population: How many members each generation has.
        selection: The name of one of `so.operators`, or a function like them.
        crossover: Likewise. The default suits the space.
        mutation: Likewise. The default suits the space.
        replacement: `"plus"` keeps the best of the members and the children. `"generational"`
            keeps the children and the elite, and is the default if `elite` is given.
        elite: How many of the best members outlive their generation; 1 if not given.
        crossover_rate: The chance that a pair of parents is crossed.
        mutation_rate: The chance that a child is mutated.
        gene_rate: The chance for each gene of a mutated child; by default 1 / genes. At least
            one gene is always picked, so 0 means exactly one.
        x0: One candidate or several for the first generation. The rest are random.
        seed: Fixes the run.
        maximize: Whether higher values are better.
        constraints: Functions with g(x) <= 0 where feasible, or SciPy's constraints.

    >>> import streamopt as so
    >>> ones = genetic_algorithm(sum, so.Bits(8), maximize=True, seed=1)
    >>> so.solve(ones, so.reached(8)).best
    array([1, 1, 1, 1, 1, 1, 1, 1])
    """
    return GeneticAlgorithm(
        as_problem(objective, space, maximize, constraints),
        population=population,
        selection=selection,
        crossover=crossover,
        mutation=mutation,
        replacement=replacement,
        elite=elite,
        crossover_rate=crossover_rate,
        mutation_rate=mutation_rate,
        gene_rate=gene_rate,
        x0=x0,
    ).stream(resolve_seed(seed))
