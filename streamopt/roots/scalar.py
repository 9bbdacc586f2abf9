"""Drive a method on one equation, in plain Python."""

import numbers
from collections.abc import Callable
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.record import assembled
from streamopt.core.snapshot import Failed, Run
from streamopt.core.stream import Algorithm
from streamopt.roots.snapshots import RootSnapshot
from streamopt.roots.state import (
    CODE,
    CONVERGED,
    COUNT,
    NAN,
    STATUSES,
    Method,
    Starts,
    State,
    Tolerances,
    X,
)
from streamopt.support.values import FrozenDict, brief

Function = Callable[[Any], Any]

_NO_MEMORY = FrozenDict()
_NO_SLOPES = (0.0, 0.0)
_STOPPED_BY = [(str(status),) for status in STATUSES]


@attrs.frozen(slots=False)
class ScalarSearch(Algorithm[RootSnapshot]):
    """The settings of a search for one root. `f` has its `args` and `target` bound in."""

    snapshot_type: ClassVar[type[RootSnapshot]] = RootSnapshot

    run: Run
    method: Method
    f: Function
    derivatives: tuple[Function, ...]
    starts: Starts
    tolerances: Tolerances

    def describe(self, seed: int | None) -> Run:
        return self.run

    def first(self, seed: None) -> RootSnapshot:
        state, evaluations = self._begin()
        return self._snapshot(state, 0, evaluations, _NO_MEMORY)

    def step(self, snapshot: RootSnapshot) -> RootSnapshot:
        method, state = self.method, snapshot.state
        advance, x = method.advance, state[X]
        slopes = self._slopes(x) if self.derivatives else _NO_SLOPES
        state = advance(state, _value(self.f, x), slopes, method.choose, self.tolerances)
        return self._snapshot(
            state, snapshot.iteration + 1, snapshot.evaluations + 1, snapshot.memory
        )

    def finish(self) -> RootSnapshot:
        """What `solve` gives on the stream of a method with no derivatives, but directly."""
        method, f, tolerances = self.method, self.f, self.tolerances
        advance, choose = method.advance, method.choose
        state, evaluations = self._begin()
        while not state[CODE]:
            state = advance(state, _value(f, state[X]), _NO_SLOPES, choose, tolerances)
        steps = state[COUNT]
        final = self._snapshot(state, steps, evaluations + steps, _NO_MEMORY)
        final.__dict__["stopped_by"] = _STOPPED_BY[state[CODE]]
        if state[CODE] != CONVERGED:
            raise Failed(f"{method.run.algorithm} failed: {final.failure(False)}", final)
        return final

    def _begin(self) -> tuple[State, int]:
        """The state at iteration 0, and the evaluations that it took."""
        method, f, starts, tolerances = self.method, self.f, self.starts, self.tolerances
        fa, fb, evaluations = NAN, NAN, 0
        if method.evaluates_ends:
            fa, fb, evaluations = _value(f, starts[0], ()), _value(f, starts[1], ()), 2
        state = method.begin(starts, fa, fb, tolerances)
        while state[COUNT] < 0 and not state[CODE]:
            x = state[X]
            state = method.advance(
                state, _value(f, x, ()), self._slopes(x), method.choose, tolerances
            )
            evaluations += 1
        return state, evaluations

    def _slopes(self, x: Any) -> tuple[Any, Any]:
        given = self.derivatives
        return _value(given[0], x) if given else 0.0, _value(given[1], x) if given[1:] else 0.0

    def _snapshot(
        self, state: State, iteration: int, evaluations: int, memory: FrozenDict
    ) -> RootSnapshot:
        """`RootSnapshot` derives its other fields from these."""
        fields = {
            "iteration": iteration,
            "evaluations": evaluations,
            "status": STATUSES[state[CODE]],
            "run": self.run,
            "memory": memory,
            "state": state,
            "_bracketed": self.method.bracketed,
        }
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
