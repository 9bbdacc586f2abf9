"""NSGA-II (Deb, Pratap, Agarwal and Meyarivan 2002): a front of trade-offs among objectives."""

import functools
import math
from typing import Any, ClassVar

import attrs
import numpy as np
from numpy.typing import ArrayLike

from streamopt.core.randomness import Seed, resolve_seed
from streamopt.core.search import INVALID_LIMIT, record_best
from streamopt.core.snapshot import Run, Status
from streamopt.core.stream import Stream
from streamopt.genetic.breeding import Breeder, Brood, GeneticSnapshot
from streamopt.genetic.operators.catalogue import Operator
from streamopt.genetic.pareto import pareto_order
from streamopt.genetic.volume import dominated_volume, hypervolume
from streamopt.objectives.problem import as_problem
from streamopt.support.arrays import Array, Floats, Ints, read_only, stacked
from streamopt.support.distinct import distinct_rows
from streamopt.support.values import FrozenDict

_ROUNDING = 1e-13
"""Volumes this close, relative to their size, may differ only by rounding."""


@attrs.frozen(slots=False, kw_only=True)
class ParetoSnapshot(GeneticSnapshot):
    """A generation of `nsga2`. `values` has a column for each objective.

    `best` is the `front` with the greatest hypervolume so far, and `best_value` that volume, so
    `run.maximize` is always true. Until a member is feasible, `best` holds the least violating.

    Attributes:
        front: The feasible members that no other dominates, as candidates, from the best
            to the worst in the first objective.
        front_values: Their values, one to a row.
        best_front_values: The values of `best` once it is feasible, likewise.
        hypervolume: The volume that `front` dominates, up to `reference`.
        reference: The worst value of each objective that counts. It never changes once set.
    """

    saved_as: ClassVar[str] = "pareto"

    front: Any = ()
    front_values: Floats = attrs.field(factory=lambda: np.empty((0, 0)))
    best_front_values: Floats = attrs.field(factory=lambda: np.empty((0, 0)), repr=False)
    hypervolume: float = 0.0
    reference: Floats | None = None


def _checked_reference(reference: Any) -> Floats | None:
    if reference is None:
        return None
    hypervolume([], reference)
    return read_only(np.array(reference, float))


def _checked_directions(maximize: Any) -> tuple[bool, ...] | None:
    if maximize is not None and not all(flag in (True, False) for flag in maximize):
        raise TypeError(f"maximize must be one flag, or one for each objective, not {maximize!r}")
    return None if maximize is None else tuple(map(bool, maximize))


@attrs.frozen(slots=False, eq=False, kw_only=True)
class NSGA2(Breeder[ParetoSnapshot]):
    """The settings of `nsga2`, for ask and tell: a `Problem`, then the same options.

    `maximize`, a flag for each objective, overrides the problem's one direction.
    """

    name: ClassVar[str] = "nsga2"
    several_objectives: ClassVar[bool] = True
    snapshot_type = ParetoSnapshot

    reference: Floats | None = attrs.field(default=None, converter=_checked_reference)
    maximize: tuple[bool, ...] | None = attrs.field(default=None, converter=_checked_directions)

    @property
    def signs(self) -> Any:
        """The factors that turn values into costs."""
        return self.problem.sign if self.maximize is None else np.where(self.maximize, -1.0, 1.0)

    def describe(self, seed: int | None) -> Run:
        run = super().describe(seed)
        flags = self.maximize or (run.maximize,)
        directions = f"maximize={flags if len(set(flags)) > 1 else flags[0]}"
        reference = "" if self.reference is None else f"reference={self.reference.tolist()}"
        return run.changed(maximize=True, data=f"{run.data} {directions} {reference}".strip())

    def costs(self, snapshot: ParetoSnapshot) -> Floats:
        places = np.arange(1.0, len(snapshot.values) + 1)
        places[~_valid(snapshot.values)] = math.inf
        return places

    def joined(
        self, snapshot: ParetoSnapshot, genes: Array, rows: Ints, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        rows = np.concatenate([rows, np.arange(len(snapshot.values))])
        values = stacked(values, snapshot.values)
        violations = np.concatenate([violations, snapshot.violations])
        valid, costs = _valid(values), self.signs * values.reshape(len(values), -1)
        order, front = pareto_order(costs, np.where(valid, violations, math.nan), self.population)
        changes = {
            "genes": genes.take(rows[order], axis=0),
            "values": values.take(order, axis=0),
            "violations": violations[order],
        }
        if len(front) == 0:
            return changes
        reference = snapshot.reference if self.reference is None else self.reference
        if reference is None:
            reference = self.signs * _default_reference(costs[valid], costs[front])
        # The first generation may hold an individual twice, and then both may live on.
        leaders = genes.take(rows[front], axis=0)
        distinct, _ = distinct_rows(leaders)
        front_values = values.take(front[distinct], axis=0)
        return changes | {
            "front": self._solutions(leaders.take(distinct, axis=0)),
            "front_values": front_values,
            "hypervolume": dominated_volume(front_values, reference, self.signs),
            "reference": reference,
        }

    def advance(
        self,
        snapshot: ParetoSnapshot,
        genes: Array,
        extra: Brood,
        values: Floats,
        violations: Floats,
    ) -> ParetoSnapshot:
        failures = len(values) - np.count_nonzero(_valid(values))
        if failures < len(values):
            self._require_objectives(snapshot, values)
        following = snapshot.changed(
            **self.select(snapshot, genes, extra, values, violations),
            iteration=snapshot.iteration + 1,
            evaluations=snapshot.evaluations + len(values),
            failures=snapshot.failures + int(failures),
        )
        return self.scored(snapshot, following)

    def scored(self, before: ParetoSnapshot, after: ParetoSnapshot) -> ParetoSnapshot:
        """`after`, with its `best` and its status brought up to date."""
        if not np.isfinite(after.values[0]).all():
            hopeless = after.evaluations >= INVALID_LIMIT
            after = after.changed(status=Status.NO_VALID_VALUE) if hopeless else after
        elif self._improved(before, after):
            after = after.changed(
                best=after.front if len(after.front) else self._solutions(after.genes[:1]),
                best_value=max(after.hypervolume, before.best_value),
                best_front_values=after.front_values,
                violation=after.violations.item(0),
                best_iteration=after.iteration,
            )
        return record_best(after, None, math.nan, evaluations=0, iteration=after.iteration)

    def _improved(self, before: ParetoSnapshot, after: ParetoSnapshot) -> bool:
        if before.best is None or before.violation > 0:
            return before.best is None or after.violations.item(0) < before.violation
        if not math.isclose(after.hypervolume, before.best_value, rel_tol=_ROUNDING):
            return bool(after.hypervolume > before.best_value)
        # Short of the reference every volume is 0, and far past it all differences round away.
        return _is_larger(self.signs * after.front_values, self.signs * before.best_front_values)

    def _solutions(self, genes: Array) -> Any:
        candidates = self.problem.space.decode(genes)
        return tuple(map(FrozenDict, candidates)) if type(candidates) is list else candidates

    def _require_objectives(self, snapshot: ParetoSnapshot, values: Floats) -> None:
        if values.ndim == 1 or values.shape[1] == 0:
            raise TypeError("nsga2 needs several objectives: for one, use genetic_algorithm")
        earlier = snapshot.values[0] if snapshot.values.ndim == 2 else None
        sized = {
            "reference": self.reference,
            "maximize": self.maximize,
            "each earlier value": earlier,
        }
        for name, given in sized.items():
            if given is not None and len(given) != values.shape[1]:
                raise ValueError(f"{name} has {len(given)} items, for {values.shape[1]} objectives")


def _valid(values: Floats) -> Array:
    """Which rows are finite throughout. NumPy reduces along short rows slowly."""
    finite = np.isfinite(values)
    return finite if finite.ndim == 1 else functools.reduce(np.logical_and, finite.T)


def _is_larger(front: Floats, other: Floats) -> bool:
    """Whether one front of costs has more hypervolume, up to a reference just beyond both."""
    both = np.concatenate([front, other]) / 2
    extent = np.ptp(both, axis=0)
    shares = (both - both.min(axis=0)) / np.where(extent, extent, 1.0)
    reference = np.full(len(extent), 1.1)
    one, another = (dominated_volume(part, reference, 1) for part in np.split(shares, [len(front)]))
    return one > another * (1 + _ROUNDING)


def _default_reference(costs: Floats, front: Floats) -> Floats:
    """A tenth of the range beyond the worst cost. Outliers would drown later gains in rounding."""
    best, middle, worst = np.quantile(costs, [0, 0.5, 1], axis=0, method="lower")
    with np.errstate(over="ignore"):
        fence = np.where(middle > best, middle + 10 * (middle - best), worst)
        worst = np.maximum(np.minimum(worst, fence), front.max(axis=0))
        extent = np.where(worst > best, worst - best, np.where(worst, abs(worst), 1.0))
        reference: Floats = np.nan_to_num(worst + extent / 10)
    return reference


def nsga2(
    objective: Any,
    space: Any = None,
    *,
    population: int = 100,
    selection: str | Operator | None = None,
    crossover: str | Operator | None = None,
    mutation: str | Operator | None = None,
    reference: ArrayLike | None = None,
    crossover_rate: float = 0.9,
    mutation_rate: float = 0.5,
    gene_rate: float | None = None,
    x0: Any = None,
    seed: Seed = None,
    maximize: Any = None,
    constraints: Any = None,
) -> Stream[ParetoSnapshot]:
    """A stream of generations for an objective that returns several values.

    Members rank by violation, then by front, then by the room around them. The options are
    those of `genetic_algorithm`, with plus replacement, and these two.

    Args:
        reference: The worst value of each objective that adds to the hypervolume. By default,
            just beyond the first generation that has a feasible member. It steers no search.
        maximize: Whether higher values are better: one flag, or one for each objective.

    >>> import streamopt as so
    >>> trade_off = nsga2(lambda x: (x[0], (x[0] - 3) ** 2), [so.Integer(0, 9)], seed=1)
    >>> so.solve(trade_off).front.ravel()
    array([0, 1, 2, 3])
    """
    each = np.ndim(maximize) > 0
    return NSGA2(
        as_problem(objective, space, None if each else maximize, constraints),
        population=population,
        selection=selection,
        crossover=crossover,
        mutation=mutation,
        reference=reference,
        crossover_rate=crossover_rate,
        mutation_rate=mutation_rate,
        gene_rate=gene_rate,
        x0=x0,
        maximize=maximize if each else None,
    ).stream(resolve_seed(seed))
