"""Drive a method on one equation, in plain Python."""

import numbers
from collections.abc import Callable
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.snapshot import CONVERGED, Failed, Run
from streamopt.core.stream import Measures
from streamopt.roots.snapshots import NO_MEMORY, RootSnapshot
from streamopt.roots.state import (
    NAN,
    STATUSES,
    Bracket,
    Method,
    OpenState,
    Starts,
    State,
    Tolerances,
)
from streamopt.roots.steering import RootSearch
from streamopt.support.inputs import as_array
from streamopt.support.values import FrozenDict, brief

Function = Callable[[Any], Any]

_new = object.__new__
_NO_SLOPES = (0.0, 0.0)
_UNDEFINED = (ZeroDivisionError, OverflowError)
_OUTSIDE_DOMAIN = (*_UNDEFINED, ValueError)  # As from math.log, where an open step may land.
_STOPPED_BY = [(str(status),) for status in STATUSES]


@attrs.frozen
class ScalarSearch(RootSearch):
    """The settings of a search for one root. `f` has its `args` and `target` bound in."""

    snapshot_type: ClassVar[type[RootSnapshot]] = RootSnapshot

    run: Run
    method: Method
    f: Function
    derivatives: tuple[Function, ...]
    starts: Starts
    tolerances: Tolerances
    growth: "ScalarSearch | None" = None

    @property
    def number(self) -> np.dtype[Any]:
        return np.dtype(type(self.starts[2]))

    def first(self, seed: None) -> RootSnapshot:
        s, evaluations = self._begin(*self._opening()) if self.growth else self._begin(self.starts)
        return self._snapshot(s, 0, evaluations, NO_MEMORY)

    def step(self, snapshot: RootSnapshot) -> RootSnapshot:
        method, s = self.method, snapshot.__dict__["state"].copy()
        fx = _value(self.f, s.x, _OUTSIDE_DOMAIN if type(s) is OpenState else _UNDEFINED)
        slopes = self._slopes(s.x) if self.derivatives and fx == fx else _NO_SLOPES
        method.advance(s, fx, slopes, method.formula, self.tolerances)
        return self._snapshot(s, snapshot.iteration + 1, snapshot.evaluations + 1, snapshot.memory)

    def finish(self) -> RootSnapshot:
        """What `solve` gives on the stream of a method with no derivatives, but directly."""
        final = self.ended()
        if final.status is not CONVERGED:
            raise Failed(f"{self.run.algorithm} failed: {final.failure(False)}", final)
        return final

    def ended(self) -> RootSnapshot:
        method, f, tolerances = self.method, self.f, self.tolerances
        advance, formula = method.advance, method.formula
        s, evaluations = self._begin(*self._opening()) if self.growth else self._begin(self.starts)
        while not s.code:
            advance(s, _value(f, s.x), _NO_SLOPES, formula, tolerances)
        final = self._snapshot(s, s.count, evaluations + s.count, NO_MEMORY)
        final.__dict__["stopped_by"] = _STOPPED_BY[s.code]
        return final

    def remeasured(self, saved: RootSnapshot, nudge: float) -> Measures:
        s = saved.state
        return s.f_best, _value(self.f, s.best * (1.0 + nudge), _OUTSIDE_DOMAIN)

    def _begun_again(self, snapshot: Any, starts: Starts, moved: Any) -> RootSnapshot:
        a, b, x0, x1 = (self.number.type(each).item() for each in starts)
        s, spent = self._begin((a, b, x0, x1))
        s.count = s.improved = snapshot.iteration
        return self._snapshot(s, snapshot.iteration, snapshot.evaluations + spent, snapshot.memory)

    def _begin(self, starts: Starts, evaluations: int = 0) -> tuple[State, int]:
        """The state at iteration 0, and the evaluations that it took."""
        method, f, tolerances = self.method, self.f, self.tolerances
        s, fa, fb = method.state(), NAN, NAN
        if method.state is Bracket:
            fa, fb = _value(f, starts[0], ()), _value(f, starts[1], ())
            evaluations += 2
        method.begin(s, starts, fa, fb, tolerances)
        while s.count < 0 and not s.code:
            method.advance(s, _value(f, s.x, ()), self._slopes(s.x), method.formula, tolerances)
            evaluations += 1
        return s, evaluations

    def _slopes(self, x: Any) -> tuple[Any, Any]:
        count, given = len(self.derivatives), self.derivatives
        return _value(given[0], x) if count else 0.0, _value(given[1], x) if count > 1 else 0.0

    def _snapshot(
        self, s: State, iteration: int, evaluations: int, memory: FrozenDict
    ) -> RootSnapshot:
        """The snapshot reads its other fields from the state."""
        snapshot = _new(RootSnapshot)
        fields = snapshot.__dict__  # Filling this is quicker than `assembled`.
        fields["iteration"], fields["evaluations"] = iteration, evaluations
        fields["status"], fields["state"] = STATUSES[s.code], s
        fields["run"], fields["memory"] = self.run, memory
        return snapshot


def _value(f: Function, x: Any, undefined: tuple[type[Exception], ...] = _UNDEFINED) -> Any:
    """f(x) as a number of x's type. Python raises `undefined` where NumPy gives inf or NaN."""
    try:
        value = f(x) if x or not undefined else _at_zero(f, x)
    except undefined:
        return NAN
    except Exception as error:
        error.add_note(f"raised at x = {x!r}")
        raise
    return value if type(value) is float else _number(value, x)


def _at_zero(f: Function, zero: Any) -> Any:
    """Methods try zero of their own accord, so a formula that is undefined there is no error."""
    try:
        with np.errstate(all="ignore"):
            return f(zero)
    except ValueError:
        return NAN


def _number(value: Any, x: Any) -> Any:
    if isinstance(value, float | int):
        return float(value)
    if not isinstance(value, numbers.Number):
        array = np.asarray(value)
        if array.dtype.kind not in "fiubc":
            raise TypeError(f"f must return a number, but at x = {x!r} it returned {brief(value)}")
        if array.size != 1:
            raise ValueError(
                f"f returned {array.size} values at the one point x = {x!r}: to solve a batch, "
                "pass the arrays that f uses through args=, or give the starts as arrays"
            )
        value = as_array("f", value).item()
    value = complex(value)
    if type(x) is complex:
        return value
    return NAN if value.imag else value.real
