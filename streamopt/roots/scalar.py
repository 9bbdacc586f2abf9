"""Drive a method on one equation, in plain Python."""

import numbers
from collections.abc import Callable
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.record import assembled, brief
from streamopt.core.snapshot import Failed, Run
from streamopt.core.status import CONVERGED, RUNNING
from streamopt.core.stream import Algorithm
from streamopt.roots.snapshots import RootSnapshot
from streamopt.roots.state import NAN, STATUSES, Rules, Starts, State, Tolerances, report

Function = Callable[[Any], Any]

_BLANK = vars(RootSnapshot())
_NO_SLOPES = (0.0, 0.0)


@attrs.frozen(slots=False)
class ScalarSearch(Algorithm[RootSnapshot]):
    """The settings of a search for one root. `f` has its `args` and `target` bound in."""

    snapshot_type: ClassVar[type[RootSnapshot]] = RootSnapshot

    run: Run
    rules: Rules
    f: Function
    derivatives: tuple[Function, ...]
    starts: Starts
    tolerances: Tolerances

    def describe(self, seed: int | None) -> Run:
        return self.run

    def first(self, seed: None) -> RootSnapshot:
        return self._snapshot(*self._begin())

    def step(self, snapshot: RootSnapshot) -> RootSnapshot:
        fields = snapshot.__dict__.copy()
        state = fields["state"]
        _, advance, choose, _, bracketed = self.rules
        x = state[1]
        slopes = self._slopes(x) if self.derivatives else _NO_SLOPES
        state = advance(state, _value(self.f, x), slopes, choose, self.tolerances)
        fields["iteration"] += 1
        fields["evaluations"] += 1
        return _showing(fields, state, bracketed)

    def finish(self) -> RootSnapshot:
        """What `solve` gives on the stream of a method with no derivatives, but directly."""
        state, evaluations = self._begin()
        _, advance, choose, _, _ = self.rules
        f, tolerances = self.f, self.tolerances
        while not state[0]:
            state = advance(state, _value(f, state[1]), _NO_SLOPES, choose, tolerances)
        final = self._snapshot(state, evaluations, int(state[7]))
        final.__dict__["stopped_by"] = (str(final.status),)
        if final.status is not CONVERGED:
            raise Failed(f"{self.run.algorithm} failed: {final.failure(False)}", final)
        return final

    def _begin(self) -> tuple[State, int]:
        """The state at iteration 0, and the evaluations that it took."""
        begin, advance, choose, evaluates_ends, _ = self.rules
        f, starts, tolerances = self.f, self.starts, self.tolerances
        if evaluates_ends:
            fa, fb = _value(f, starts[0], ()), _value(f, starts[1], ())
            state, evaluations = begin(starts, fa, fb, tolerances), 2
        else:
            state, evaluations = begin(starts, NAN, NAN, tolerances), 0
        while state[7] < 0.0 and not state[0]:
            x = state[1]
            state = advance(state, _value(f, x, ()), self._slopes(x), choose, tolerances)
            evaluations += 1
        return state, evaluations

    def _slopes(self, x: Any) -> tuple[Any, Any]:
        given = self.derivatives
        return _value(given[0], x) if given else 0.0, _value(given[1], x) if given[1:] else 0.0

    def _snapshot(self, state: State, evaluations: int, iteration: int = 0) -> RootSnapshot:
        fields = _BLANK.copy()
        fields["run"], fields["iteration"] = self.run, iteration
        fields["evaluations"] = evaluations + iteration
        return _showing(fields, state, self.rules.bracketed)


def _showing(fields: dict[str, Any], state: State, bracketed: bool) -> RootSnapshot:
    (
        fields["best"],
        fields["best_value"],
        fields["lower"],
        fields["upper"],
        fields["step_size"],
        fields["error"],
    ) = report(state, bracketed)
    fields["state"], fields["best_iteration"] = state, int(state[8])
    fields["status"] = STATUSES[int(state[0])] if state[0] else RUNNING
    return assembled(RootSnapshot, fields)


def _value(
    f: Function, x: Any, undefined: tuple[type[Exception], ...] = (ZeroDivisionError, OverflowError)
) -> Any:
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
        value = array.item()
    value = complex(value)
    if type(x) is complex:
        return value
    return NAN if value.imag else value.real
