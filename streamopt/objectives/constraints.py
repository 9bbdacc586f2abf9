"""Constraints in every accepted form, as functions whose values must be at most zero."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from streamopt.objectives.calling import Function, Objective, as_objective
from streamopt.spaces.box import Box
from streamopt.spaces.reading import Bounds
from streamopt.spaces.space import Space
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats

EQUALITY_TOLERANCE = 1e-6
"""No search hits an equality exactly. This is relative to its right side, or to `_size` at zero."""

_SIZE_PROBES = 8  # Enough for an order of magnitude.


@attrs.frozen(eq=False)
class Constraint:
    """`lower <= function(x) <= upper`, for each value that the function returns."""

    function: Objective
    lower: Any = -np.inf
    upper: Any = 0.0
    _sizes: dict[Space, Floats] = attrs.field(factory=dict, init=False, repr=False)

    def excess(self, space: Space, genes: Array) -> Floats:
        """A row for each candidate and a column for each finite bound; at most 0 where it holds."""
        values = self.function.at(space, genes).reshape(len(genes), -1)
        if type(self.upper) is float:
            return values
        lower, upper, _ = np.broadcast_arrays(self.lower, self.upper, values[0])
        values = np.broadcast_to(values, (len(values), len(lower)))
        slack = np.where(lower == upper, EQUALITY_TOLERANCE * abs(upper), 0)
        if (at_zero := (lower == 0) & (upper == 0)).any():
            slack = np.where(at_zero, EQUALITY_TOLERANCE * self._size(space), slack)
        below, above = np.isfinite(lower), np.isfinite(upper)
        return np.hstack(
            [(lower - slack)[below] - values[:, below], values[:, above] - (upper + slack)[above]]
        )

    def _size(self, space: Space) -> Floats | float:
        """How large each value gets at a few fixed points, capped at 1.

        Without it, an equality in small units would hold everywhere.
        """
        if isinstance(space, Box) and not space.bounded:
            return 1.0
        if space not in self._sizes:
            genes = space.sample(np.random.Generator(np.random.Philox(key=0)), _SIZE_PROBES)
            largest = np.fmax.reduce(abs(self.function.at(space, genes)).reshape(len(genes), -1))
            self._sizes[space] = np.where((largest > 0) & (largest < 1), largest, 1.0)
        return self._sizes[space]


ConstraintLike: TypeAlias = Function | Constraint | Bounds | Mapping[str, Any]
"""A function with g(x) <= 0 where x is feasible, or one of SciPy's objects or dicts."""

Constraints: TypeAlias = ConstraintLike | Sequence[ConstraintLike] | None


def as_constraints(constraints: Constraints) -> tuple[Constraint, ...]:
    """From functions (g(x) <= 0 is feasible) and SciPy's objects and dicts, one or a list."""
    if constraints is None:
        return ()
    listed = constraints if isinstance(constraints, list | tuple) else [constraints]
    return tuple(map(_as_constraint, listed))


def _as_constraint(given: Any) -> Constraint:
    if isinstance(given, Constraint):
        return given
    if isinstance(given, Mapping):
        kind = checks.one_of("a constraint's type", given.get("type"), ("ineq", "eq"))
        function, args = checks.function("a constraint's fun", given.get("fun")), given.get("args")
        upper = np.inf if kind == "ineq" else 0.0
        return _between(_WithArguments(function, () if args is None else tuple(args)), 0.0, upper)
    if hasattr(given, "lb") and hasattr(given, "ub"):
        if hasattr(given, "A"):
            return _between(given.A.dot, given.lb, given.ub)
        return _between(getattr(given, "fun", np.asarray), given.lb, given.ub)
    return Constraint(as_objective(given, "constraint"))


def _between(function: Any, lower: Any, upper: Any) -> Constraint:
    lower, upper = np.array(lower, dtype=float), np.array(upper, dtype=float)
    if not np.all(lower <= upper):
        raise ValueError(f"a constraint's bounds leave no room: {lower} to {upper}")
    return Constraint(as_objective(function, "constraint"), lower, upper)


@attrs.frozen
class _WithArguments:
    function: Any
    args: tuple[Any, ...]

    def __call__(self, candidate: Any) -> Any:
        return self.function(candidate, *self.args)
