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
"""No search hits an equality exactly. This is relative to how much its function varies."""

_SPREAD_PROBES = 8  # Enough for an order of magnitude.
_ROUNDING = 1e-15  # Relative: a few units in the last place.
_GOLDEN = 0.618033988749895  # Its multiples are never alike, so that their effects don't cancel.


@attrs.frozen(eq=False)
class Constraint:
    """`lower <= function(x) <= upper`, for each value that the function returns.

    The objective is not called where a value that is marked in `keep_feasible` is out of bounds.
    """

    function: Objective
    lower: Any = -np.inf
    upper: Any = 0.0
    keep_feasible: Any = False
    _spreads: dict[Space, Floats] = attrs.field(factory=dict, init=False, repr=False)

    def excess(self, space: Space, genes: Array) -> Floats:
        """A row for each candidate and a column for each finite bound; at most 0 where it holds."""
        values = self._values(space, genes)
        if type(self.upper) is float:
            return values
        lower, upper, _ = np.broadcast_arrays(self.lower, self.upper, values[0])
        below, above = np.isfinite(lower), np.isfinite(upper)
        if (equal := lower == upper).any():
            side = np.where(equal, abs(upper), 0)
            scale = np.fmin(self._spread(space, genes, values), np.where(upper == 0, 1, side))
            slack = equal * np.maximum(EQUALITY_TOLERANCE * scale, _ROUNDING * side)
            lower, upper = lower - slack, upper + slack
        with np.errstate(invalid="ignore"):  # An infinite value meets a bound that is not kept.
            return np.hstack([(lower - values)[:, below], (values - upper)[:, above]])

    def guard(self) -> "Constraint | None":
        """The part that must hold before the objective is called. As in SciPy, no equality."""
        if not np.any(kept := self.keep_feasible & (self.lower != self.upper)):
            return None
        lower, upper = np.where(kept, self.lower, -np.inf), np.where(kept, self.upper, np.inf)
        return Constraint(self.function, lower, upper)

    def _values(self, space: Space, genes: Array) -> Floats:
        return self.function.widened(self.function.at(space, genes).reshape(len(genes), -1))

    def _spread(self, space: Space, genes: Array, values: Floats) -> Floats:
        """How much each value varies over the space, which sets its scale in any units.

        An unbounded space has no size, so there each candidate's own size stands in.
        """
        if isinstance(space, Box) and not space.bounded:
            nudged = space.snapped(genes + EQUALITY_TOLERANCE * _reach(space, genes))
            return abs(self._values(space, nudged) - values) / EQUALITY_TOLERANCE
        if space not in self._spreads:
            probes = space.sample(np.random.Generator(np.random.Philox(key=0)), _SPREAD_PROBES)
            found = self._values(space, probes)
            spread = np.fmax.reduce(found) - np.fmin.reduce(found)
            self._spreads[space] = np.where(spread > 0, spread, np.inf)
        return self._spreads[space]


def _reach(box: Box, genes: Array) -> Floats:
    """A move of about each gene's own size, or its distance from a bound if that is less."""
    sizes = np.minimum(abs(genes), np.minimum(genes - box.low, box.high - genes))
    # A gene that must be zero has no digits to count, and can only vanish beside the others.
    least = _ROUNDING / EQUALITY_TOLERANCE * abs(genes).max(axis=1, keepdims=True)
    sizes = np.where(box.log, 1.0, np.maximum(sizes, least))
    reach: Floats = sizes * (_GOLDEN * np.arange(1, box.size + 1) % 1)
    return reach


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
        kind = checks.one_of("a constraint's type", str(given.get("type")).lower(), ("ineq", "eq"))
        function, args = checks.function("a constraint's fun", given.get("fun")), given.get("args")
        upper = np.inf if kind == "ineq" else 0.0
        return _between(_WithArguments(function, () if args is None else tuple(args)), 0.0, upper)
    if hasattr(given, "lb") and hasattr(given, "ub"):
        function = given.A.dot if hasattr(given, "A") else getattr(given, "fun", np.asarray)
        return _between(function, given.lb, given.ub, getattr(given, "keep_feasible", False))
    return Constraint(as_objective(given, "constraint"))


def _between(function: Any, lower: Any, upper: Any, keep_feasible: Any = False) -> Constraint:
    lower, upper = np.array(lower, dtype=float), np.array(upper, dtype=float)
    if not np.all(lower <= upper):
        raise ValueError(f"a constraint's bounds leave no room: {lower} to {upper}")
    return Constraint(
        as_objective(function, "constraint"), lower, upper, np.array(keep_feasible, bool)
    )


@attrs.frozen
class _WithArguments:
    function: Any
    args: tuple[Any, ...]

    def __call__(self, candidate: Any) -> Any:
        return self.function(candidate, *self.args)
