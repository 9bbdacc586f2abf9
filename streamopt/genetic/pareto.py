"""What methods with several objectives share: the front, its hypervolume, and the best so far."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import attrs
import numpy as np
from numpy.typing import ArrayLike

from streamopt.core.population import Population
from streamopt.core.search import record_best
from streamopt.core.snapshot import Run
from streamopt.core.stream import Measures
from streamopt.genetic.genetic_algorithm import GeneticMethod, GeneticSnapshot
from streamopt.genetic.volumes import by_objective, checked_reference, dominated_volume
from streamopt.objectives.constraints import Constraints
from streamopt.objectives.problem import ObjectiveLike, as_problem
from streamopt.spaces.reading import SpaceLike
from streamopt.support import checks
from streamopt.support.arrays import Array, Bools, Floats, Ints
from streamopt.support.compilation import kernel
from streamopt.support.distinct import distinct_rows
from streamopt.support.inputs import as_array
from streamopt.support.values import FrozenDict

Survival: TypeAlias = tuple[Ints, Ints, dict[str, Any]]

_ROUNDING = 1e-13
"""Volumes this close, relative to their size, may differ only by rounding."""

_BLIND, _NEARER = 1e-6, 0.9
"""Of volumes that single precision cannot tell apart, that of a clearly nearer front is larger."""

_BULGE = 0.05
"""A knee saves at least this share of one objective's range, over the best end of the front."""


@attrs.frozen(slots=False, kw_only=True, init=False)
class ParetoSnapshot(GeneticSnapshot):
    """A generation of `nsga2` or `nsga3`. `values` has a column for each objective.

    `best` is the `front` with the greatest hypervolume so far, and `best_value` that volume, so
    `run.maximize` is always true. Until a member is feasible, `best` holds the least violating.
    Where `reference` is too near or too far to tell two fronts apart, they are compared up to a
    point just beyond both. The front follows the members, so `steer` refuses to set it.
    `resume` checks the objective at one member of `best`, and the constraints at all.

    Attributes:
        front: The feasible members that no other dominates, as candidates, from the best
            to the worst in the first objective.
        front_values: Their values, one to a row.
        best_front_values: The values of `best` once it is feasible, likewise.
        hypervolume: The volume that `front` dominates, up to `reference`.
        reference: The worst value of each objective that counts. It never changes once set.
        signs: For each objective, -1 if it is maximised and otherwise 1.
        scales: For `nsga3`, the relative extent that it takes the front to have in each objective.
    """

    saved_as: ClassVar[str] = "pareto"
    readouts: ClassVar[tuple[str, ...]] = (
        *GeneticSnapshot.readouts,
        *(
            "front",
            "front_values",
            "best_front_values",
            "hypervolume",
            "reference",
            "signs",
            "scales",
        ),
    )

    front: Any = ()
    front_values: Floats = attrs.field(factory=lambda: np.empty((0, 0)))
    best_front_values: Floats = attrs.field(factory=lambda: np.empty((0, 0)), repr=False)
    hypervolume: float = 0.0
    reference: Floats | None = None
    signs: Floats | None = attrs.field(default=None, repr=False)
    scales: Floats | None = attrs.field(default=None, repr=False)

    def choose(self, weights: ArrayLike | None = None) -> Any:
        """One member of `front`. Each objective is measured as a share of its range on the front.

        Args:
            weights: How much each objective matters. The choice has the least weighted shortfall
                in its worst objective, so it may lie on a concave part too. By default it is the
                knee, where the front bulges most; a front with no bulge gets equal weights.

        Returns:
            The candidate.
        """
        if not len(self.front):
            raise ValueError("there is no front to choose from: no member is feasible")
        signs = self.signs
        if signs is None:  # As in a checkpoint from before they were kept.
            signs = np.where(
                np.median(self.front_values, axis=0) > np.asarray(self.reference), -1.0, 1.0
            )
        shares = _shares(signs * self.front_values)
        totals = shares.sum(axis=1)
        if weights is None and totals.min() < totals[shares.argmin(axis=0)].min() - _BULGE:
            return self.front[totals.argmin()]
        weights = by_objective("weights", weights)
        given = np.ones(len(signs)) if weights is None else as_array("weights", weights)
        if given.shape != signs.shape or not (given.min() >= 0 and 0 < given.sum() < math.inf):
            raise ValueError(
                f"weights must be {len(signs)} numbers from 0 up, not all 0, but are {weights!r}"
            )
        return self.front[np.lexsort([totals, (given * shares).max(axis=1)])[0]]


def _checked_directions(maximize: bool | Sequence[bool] | None) -> tuple[bool, ...] | bool | None:
    if maximize is None:
        return None
    given = by_objective("maximize", maximize)
    flags = tuple(checks.flag("maximize", each) for each in np.atleast_1d(given).tolist())
    return flags if np.ndim(given) else flags[0]


@attrs.frozen(slots=False, eq=False, kw_only=True)
class ParetoMethod(GeneticMethod[ParetoSnapshot]):
    """A genetic method for several objectives. Each supplies `survivors`, and nothing else.

    Args:
        reference: The worst value of each objective that adds to the hypervolume. By default,
            a tenth of the range beyond the first generation that has a feasible member, outliers
            aside. It steers no search. `resume` and `islands` refuse another.
        maximize: Whether higher values are better: one flag, or one for each objective.
            By default, as the problem says.
    """

    several_objectives: ClassVar[bool] = True
    snapshot_type = ParetoSnapshot

    reference: Floats | None = attrs.field(default=None, converter=checked_reference)
    maximize: tuple[bool, ...] | bool | None = attrs.field(
        default=None, converter=_checked_directions
    )

    @abstractmethod
    def survivors(self, snapshot: ParetoSnapshot, costs: Floats) -> Survival:
        """Choose among the feasible contenders, whose costs are in lexicographic order.

        Returns:
            The rows of up to `population` survivors, from the best to the worst; for every row
            the number of its front, which is 0 if no other dominates it; and any fields to set.
        """

    @property
    def signs(self) -> Any:
        """The factors that turn values into costs."""
        return self.problem.sign if self.maximize is None else np.where(self.maximize, -1.0, 1.0)

    def describe(self, seed: int | None) -> Run:
        run = super().describe(seed)
        flags = tuple(np.atleast_1d(self.signs < 0).tolist())
        directions = f"maximize={flags if len(set(flags)) > 1 else flags[0]}"
        reference = "" if self.reference is None else f"reference={self.reference.tolist()}"
        return run.changed(maximize=True, data=f"{run.data} {directions} {reference}".strip())

    def remeasured(self, saved: ParetoSnapshot, nudge: float) -> Measures:
        """The values of one member of the best front, and the greatest violation on it."""
        problem, front = self.problem, saved.best
        if problem.objective is None or front is None:
            return None
        now = problem.measure(front[0], nudge)
        if saved.violation:  # The values of an infeasible best are not kept.
            return saved.violation, now[-1]
        others = problem.violations(problem.space.genes_of(front[1:]))
        now[-1] = others.max(initial=now[-1])
        return np.append(saved.best_front_values[0], 0.0), now

    def selection_costs(self, snapshot: ParetoSnapshot) -> Floats:
        places = np.arange(1.0, len(snapshot.values) + 1)
        places[~_valid(snapshot.values)] = math.inf
        return places

    def survive(
        self, snapshot: ParetoSnapshot, offspring: Population, members: Population
    ) -> dict[str, Any]:
        self._require_objectives(snapshot, offspring.values)
        contenders = offspring.merge(members)
        valid = _valid(contenders.values)
        costs = self.signs * contenders.values.reshape(len(contenders), -1)
        rows, front, changes = self._ranked(
            snapshot, costs, np.where(valid, contenders.violations, np.nan)
        )
        kept = contenders[rows]
        changes |= {"genes": kept.genes, "values": kept.values, "violations": kept.violations}
        if len(front) == 0:
            return changes | {"front": (), "front_values": np.empty((0, 0)), "hypervolume": 0.0}
        reference = snapshot.reference if self.reference is None else self.reference
        if reference is None:
            reference = self.signs * _default_reference(costs[valid], costs[front])
        if snapshot.signs is None:
            changes["signs"] = self.signs * np.ones(len(reference))
        return changes | self._front_fields(contenders, front, reference)

    def _ranked(self, s: ParetoSnapshot, costs: Floats, violations: Floats) -> Survival:
        """The rows that survive; those of them on the first front, by their first cost; and fields.

        The infeasible take any places left, by least violation. A NaN violation comes last.
        """
        feasible, others = _lexicographic(costs), violations.nonzero()[0]
        if len(others):
            feasible = feasible[violations[feasible] == 0]
        chosen, fronts, changes = self.survivors(s, costs.take(feasible, axis=0))
        rows, leading = feasible[chosen], np.zeros(len(feasible), bool)
        leading[chosen] = fronts[chosen] == 0
        if (left := self.population - len(rows)) > 0:
            rows = np.concatenate([rows, others[violations[others].argsort(kind="stable")[:left]]])
        return rows, feasible[leading], changes

    def _front_fields(self, everyone: Population, rows: Ints, reference: Floats) -> dict[str, Any]:
        # The first generation may hold an individual twice, and then both may live on.
        genes = everyone.genes.take(rows, axis=0)
        if len(distinct := distinct_rows(genes)[0]) < len(rows):
            genes, rows = genes[distinct], rows[distinct]
        values, signs = everyone.values.take(rows, axis=0), self.signs
        return {
            "front": self._solutions(genes),
            "front_values": values,
            "hypervolume": dominated_volume(signs * values, signs * reference),
            "reference": reference,
        }

    def recorded(
        self,
        snapshot: ParetoSnapshot,
        genes: Array,
        values: Floats,
        violations: Floats,
        changes: dict[str, Any],
    ) -> ParetoSnapshot:
        failures = len(values) - int(np.count_nonzero(_valid(values)))
        calls = changes.get("constraint_calls", 0) + len(values) * bool(self.problem.constraints)
        changes["constraint_calls"] = snapshot.constraint_calls + calls
        return self.scored(snapshot.changed(**changes), len(values), failures)

    def scored(self, s: ParetoSnapshot, evaluations: int = 0, failures: int = 0) -> ParetoSnapshot:
        """`record_best` for a generation: the candidate is its front, and the value its volume."""
        front, volume, violation = s.front, s.hypervolume, s.violations.item(0)
        if len(front) == 0:
            valid = _valid(s.values[:1]).item()
            front, volume = (self._solutions(s.genes[:1]), 0.0) if valid else (None, math.nan)
        elif s.violation == 0 and math.isclose(volume, s.best_value, rel_tol=_ROUNDING):
            # Short of the reference every volume is 0, and far past it all differences round away.
            if _is_larger(self.signs * s.front_values, self.signs * s.best_front_values):
                s, volume = s.changed(best=None), max(volume, s.best_value)
            else:
                volume = s.best_value
        counts = {"evaluations": evaluations, "failures": failures, "iteration": s.iteration}
        after = record_best(s, front, volume, violation, **counts)
        return after if after.best is s.best else after.changed(best_front_values=s.front_values)

    def injected(self, snapshot: ParetoSnapshot, candidates: Sequence[Any]) -> ParetoSnapshot:
        return self.scored(super().injected(snapshot, candidates))

    def with_members(self, snapshot: ParetoSnapshot, members: Population) -> ParetoSnapshot:
        return self.scored(super().with_members(snapshot, members))

    def _solutions(self, genes: Array) -> Any:
        candidates = self.problem.space.decode(genes)
        return tuple(map(FrozenDict, candidates)) if type(candidates) is list else candidates

    def _require_objectives(self, snapshot: ParetoSnapshot, values: Floats) -> None:
        if values.ndim == 1 or values.shape[1] == 0:
            if _valid(values).any():
                raise TypeError(
                    f"{self.name} needs several objectives: for one, use genetic_algorithm"
                )
            return
        earlier = snapshot.values[0] if snapshot.values.ndim == 2 else None
        flags = self.maximize if isinstance(self.maximize, tuple) else None
        sized = {"reference": self.reference, "maximize": flags, "each earlier value": earlier}
        for name, given in sized.items():
            if given is not None and len(given) != values.shape[1]:
                raise ValueError(f"{name} has {len(given)} items, for {values.shape[1]} objectives")


def posed_with_directions(
    settings: Callable[..., ParetoMethod],
    objective: ObjectiveLike,
    space: SpaceLike | None,
    maximize: Any,
    constraints: Constraints,
    **options: Any,
) -> ParetoMethod:
    """The `pose` of a `ParetoMethod`: a `Problem` holds one direction, and the settings several."""
    one, each = (maximize, None) if np.ndim(maximize) == 0 else (None, maximize)
    return settings(as_problem(objective, space, one, constraints), maximize=each, **options)


def _lexicographic(costs: Floats) -> Ints:
    """`lexsort` by the columns from the first, which is quicker if few rows tie in that one."""
    order = costs[:, 0].argsort()
    return order if _ties_broken(costs, order) else np.lexsort(costs.T[::-1])


@kernel
def _ties_broken(costs: Floats, order: Ints) -> bool:
    """Finish the sort by insertion. Equal rows keep their order. False at a NaN, or if slow."""
    moves_left, last = 8 * len(order), costs.shape[1] - 1
    for k in range(1, len(order)):
        while k > 0:
            before, row, j = order[k - 1], order[k], 0
            while j < last and costs[before, j] == costs[row, j]:
                j += 1
            one, other = costs[before, j], costs[row, j]
            if math.isnan(one) or math.isnan(other):
                return False
            if one < other or (one == other and before < row):
                break
            order[k - 1], order[k], k, moves_left = row, before, k - 1, moves_left - 1
        if moves_left < 0:
            return False
    return True


def _valid(values: Floats) -> Bools:
    """Which rows are finite throughout. NumPy reduces along short rows slowly."""
    finite: Bools = np.isfinite(values)
    return finite if finite.ndim == 1 else functools.reduce(np.logical_and, finite.T)


def _shares(costs: Floats) -> Floats:
    """Each cost as a share of its objective's range. Halves keep the differences finite."""
    extent = np.ptp(halves := costs / 2, axis=0)
    shares: Floats = (halves - halves.min(axis=0)) / np.where(extent, extent, 1.0)
    return shares


def _is_larger(front: Floats, other: Floats) -> bool:
    """Whether one front of costs has more hypervolume, up to a reference just beyond both."""
    both = np.asfortranarray(np.concatenate([front, other]))  # NumPy is slow along short rows.
    shares, reference, count = _shares(both), np.full(front.shape[1], 1.1), len(front)
    one, another = (dominated_volume(part, reference) for part in (shares[:count], shares[count:]))
    # An estimate is blind near the ideal point, where all the gains are if the fronts have tails.
    nearer = shares[:count].mean() < _NEARER * shares[count:].mean()
    return one > another * (1 - _BLIND if nearer else 1 + _ROUNDING)


def _default_reference(costs: Floats, front: Floats) -> Floats:
    """A tenth of the range beyond the worst cost. Outliers would drown later gains in rounding."""
    best, middle, worst = np.quantile(costs, [0, 0.5, 1], axis=0, method="lower")
    with np.errstate(over="ignore"):
        fence = np.where(middle > best, middle + 10 * (middle - best), worst)
        worst = np.maximum(np.minimum(worst, fence), front.max(axis=0))
        extent = np.where(worst > best, worst - best, np.where(worst, abs(worst), 1.0))
        reference: Floats = np.nan_to_num(worst + extent / 10)
    return reference
