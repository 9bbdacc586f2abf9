"""Constraints in every accepted form, as functions whose values must be at most zero."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from streamopt.objectives.calling import Function, Objective, as_objective, vectorized
from streamopt.spaces.box import Box
from streamopt.spaces.reading import Bounds
from streamopt.spaces.space import Space
from streamopt.support import checks
from streamopt.support.arrays import Array, Bools, Floats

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
    _known: dict[Any, Any] = attrs.field(factory=dict, init=False, repr=False)

    def excess(self, space: Space, genes: Array) -> Floats:
        """A row for each candidate and a column for each finite bound; at most 0 where it holds."""
        values = self._values(space, genes)
        if type(self.upper) is float:
            return values
        if (sides := self._known.get(key := (space, values.shape[1]))) is None:
            sides = self._known[key] = self._sides(space, values.shape[1])
        columns, signs, bounds, pending = sides
        if pending is not None:
            spread = self._spread_near(space, genes, values).take(columns, axis=1)
            bounds = bounds + pending * _slack(bounds, spread)
        excess: Floats = values.take(columns, axis=1) * signs - bounds
        return excess

    def guard(self) -> "Constraint | None":
        """The part that must hold before the objective is called. As in SciPy, no equality."""
        if not np.any(kept := self.keep_feasible & (self.lower != self.upper)):
            return None
        lower, upper = np.where(kept, self.lower, -np.inf), np.where(kept, self.upper, np.inf)
        return Constraint(self.function, lower, upper)

    def _values(self, space: Space, genes: Array) -> Floats:
        return self.function.widened(self.function.at(space, genes).reshape(len(genes), -1))

    def _sides(self, space: Space, width: int) -> tuple[Array, Floats, Floats, Bools | None]:
        """For each finite bound its value's column, its sign, and itself with that sign.

        Last come those that still need an equality's slack, if that depends on the candidate.
        """
        lower, upper, columns = np.broadcast_arrays(self.lower, self.upper, np.arange(width))
        kept = np.isfinite(bounds := np.concatenate([-lower, upper]))
        signs, bounds = np.repeat([-1.0, 1.0], len(lower))[kept], bounds[kept]
        columns, equal = np.tile(columns, 2)[kept], np.tile(lower == upper, 2)[kept]
        if not equal.any():
            return columns, signs, bounds, None
        if isinstance(space, Box) and not space.bounded:
            return columns, signs, bounds, equal
        spread = self._spread_over(space).take(columns, mode="clip")
        return columns, signs, bounds + equal * _slack(bounds, spread), None

    def _spread_over(self, space: Space) -> Floats:
        """How much each value varies over the space, which sets its scale in any units."""
        probes = space.sample(np.random.Generator(np.random.Philox(key=0)), _SPREAD_PROBES)
        found = self._values(space, probes)
        spread = np.fmax.reduce(found) - np.fmin.reduce(found)
        return np.where(spread > 0, spread, np.inf)

    def _spread_near(self, box: Any, genes: Array, values: Floats) -> Floats:
        """An unbounded space has no size, so there each candidate's own size stands in."""
        nudged = box.snapped(genes + EQUALITY_TOLERANCE * _reach(box, genes))
        return abs(self._values(box, nudged) - values) / EQUALITY_TOLERANCE


def _slack(sides: Floats, spread: Floats) -> Floats:
    """How far an equality with this right side gives, if its function varies by `spread`."""
    scale = np.fmin(spread, np.where(sides == 0, 1, abs(sides)))
    return np.maximum(EQUALITY_TOLERANCE * scale, _ROUNDING * abs(sides))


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
        if args is not None:
            function = _WithArguments(function, tuple(args))
        return _between(function, 0.0, upper)
    if hasattr(given, "lb") and hasattr(given, "ub"):
        function = getattr(given, "fun", None) or vectorized(_Times(getattr(given, "A", None)))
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
class _Times:
    """A matrix, or with None the identity, times each row. A row rounds alike in any batch."""

    matrix: Any = attrs.field(eq=id)

    def __call__(self, rows: Array) -> Any:
        if isinstance(self.matrix, np.ndarray):
            return np.matmul(np.asarray(self.matrix), rows[:, :, None])[:, :, 0]
        return rows if self.matrix is None else (self.matrix @ rows.T).T


@attrs.frozen
class _WithArguments:
    function: Any
    args: tuple[Any, ...]

    def __call__(self, candidate: Any) -> Any:
        return self.function(candidate, *self.args)
