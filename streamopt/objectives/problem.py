"""One problem definition, which serves every optimiser."""

import functools
from collections.abc import Mapping
from typing import Any, TypeAlias

import attrs
import numpy as np

from streamopt.objectives.calling import Function, Objective, as_objective
from streamopt.objectives.constraints import Constraint, Constraints, as_constraints
from streamopt.spaces.box import Box
from streamopt.spaces.dimensions import Choice
from streamopt.spaces.reading import SpaceLike, as_space
from streamopt.spaces.space import Space
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats
from streamopt.support.values import described


def _optional_objective(function: Function | None) -> Objective | None:
    return None if function is None else as_objective(function)


def direction(maximize: bool | None) -> bool:
    """`maximize=` as a flag, where None means the default: to minimise."""
    return maximize is not None and checks.flag("maximize", maximize)


@attrs.frozen(slots=False, eq=False)
class Problem:
    """An objective over a space, with its constraints and direction.

    Attributes:
        objective: A function of one candidate, or None for a run driven by ask and tell.
        space: Pairs of bounds, a list or dict of dimensions, `Bits` or `Permutation`.
        constraints: Functions with g(x) <= 0 where feasible, or SciPy's constraints.
        maximize: Whether higher values are better.
        data: A digest of the data behind the objective, so that `resume` can refuse another's.
    """

    objective: Objective | None = attrs.field(converter=_optional_objective)
    space: Space = attrs.field(converter=as_space)
    constraints: tuple[Constraint, ...] = attrs.field(
        default=(), converter=as_constraints, kw_only=True
    )
    maximize: bool = attrs.field(default=False, converter=direction, kw_only=True)
    data: str = attrs.field(default="", kw_only=True, repr=False)

    @property
    def sign(self) -> float:
        """The factor that turns values into costs, where lower is better."""
        return -1.0 if self.maximize else 1.0

    @functools.cached_property
    def traits(self) -> tuple[tuple[str, str], ...]:
        """What the space's digest leaves out, and a run must still keep to."""
        space, traits = self.space, {"number of constraints": str(len(self.constraints))}
        if isinstance(space, Box) and space.names:
            for name, each in zip(space.names, space.dimensions, strict=True):
                if isinstance(each, Choice):
                    traits[f"list of options for {name!r}"] = described(each.options)
        return tuple(traits.items())

    @functools.cached_property
    def guards(self) -> tuple[Constraint, ...]:
        """The constraints outside which the objective is never called, and counts as NaN."""
        return tuple(filter(None, (each.guard() for each in self.constraints)))

    def measure(self, candidate: Any, nudge: float = 0.0) -> Floats:
        """The values and then the violation of one candidate, after a relative move of `nudge`."""
        genes = self.space.encode(candidate, "the saved best")[None]
        if nudge and isinstance(self.space, Box):
            genes = self.space.snapped(genes * (1 + nudge))
        return np.append(self.values(genes, several=True), self.violations(genes))

    def values(self, genes: Array, several: bool = False) -> Floats:
        """The objective at each row of genes: shape (n,), or perhaps (n, m) if `several`."""
        if self.objective is None:
            raise ValueError("this problem has no objective: drive it by ask and tell")
        if len(genes) == 0:
            return np.empty(0)
        values = (
            self._guarded(self.objective, genes)
            if self.guards
            else self.objective.at(self.space, genes)
        )
        if values.ndim != 1 and not several:
            raise TypeError(
                f"{self.objective.name} must return one number, but it returned "
                f"{values[0].tolist()}: for several objectives use nsga2"
            )
        return values

    def begin_run(self) -> None:
        """Tell the wrappers that remember values that the functions may have changed since."""
        for function in filter(None, [self.objective, *(c.function for c in self.constraints)]):
            for layer in function.layers:
                if hasattr(layer, "begin_run"):
                    layer.begin_run()

    def excesses(self, genes: Array) -> Floats:
        """Every constraint at each row of genes, shape (n, m): at most 0 where it holds."""
        columns = [each.excess(self.space, genes) for each in self.constraints]
        return np.concatenate(columns, axis=1) if columns else np.empty((len(genes), 0))

    def violations(self, genes: Array) -> Floats:
        """How far each row of genes breaks the constraints; 0 where it is feasible."""
        if not self.constraints or len(genes) == 0:
            return np.zeros(len(genes))
        return total_violation(self.excesses(genes))

    def _guarded(self, objective: Objective, genes: Array) -> Floats:
        excesses = np.hstack([guard.excess(self.space, genes) for guard in self.guards])
        allowed = (excesses <= 0).all(axis=1)
        found = objective.at(self.space, genes[allowed]) if allowed.any() else np.empty(0)
        values = np.full((len(genes), *found.shape[1:]), np.nan, found.dtype)
        values[allowed] = found
        return values


def total_violation(excesses: Floats) -> Floats:
    """The sum of each row's positive excesses. A NaN counts as infinitely far."""
    total: Floats = np.fmin(np.add.reduce(np.maximum(excesses, 0.0), axis=1), np.inf)
    return total


ObjectiveLike: TypeAlias = Function | Problem | None
"""What an optimiser takes first. None is for a run that is driven by ask and tell."""


def as_problem(
    objective: ObjectiveLike,
    space: SpaceLike | None,
    maximize: bool | None = None,
    constraints: Constraints = None,
) -> Problem:
    """The `(objective, space)` or single `Problem` that every optimiser takes."""
    if not isinstance(objective, Problem):
        if space is None:
            raise TypeError("give a space after the objective, such as [(low, high), ...]")
        return Problem(objective, space, constraints=constraints, maximize=maximize)
    if space is not None:
        raise TypeError("a Problem has its own space: give no other")
    if maximize is None and constraints is None:
        return objective
    return attrs.evolve(
        objective,
        constraints=objective.constraints + as_constraints(constraints),
        maximize=objective.maximize if maximize is None else maximize,
    )


def box_problem(
    objective: ObjectiveLike,
    space: SpaceLike | None,
    maximize: bool | None,
    constraints: Constraints,
    x0: Any,
) -> Problem:
    """As `as_problem`, but `x0` with no space stands for an unbounded box."""
    if space is None and x0 is not None and not isinstance(objective, Problem):
        x0, unbounded = getattr(x0, "best", x0), (-np.inf, np.inf)
        named = isinstance(x0, Mapping)
        space = (
            dict.fromkeys(x0, unbounded)
            if named
            else [unbounded] * (np.shape(x0)[-1] if np.ndim(x0) else 1)
        )
    return as_problem(objective, space, maximize, constraints)
