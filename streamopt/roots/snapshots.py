"""The snapshots of one equation and of a batch."""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from streamopt.core.snapshot import Snapshot, Status
from streamopt.pipeline.stopping import max_iterations
from streamopt.roots.migration import named_state
from streamopt.roots.state import CONVERGED, REPORTED, STATUSES, OpenState, State
from streamopt.support.arrays import Array, Bools, read_only

_BACKSTOP = max_iterations(10_000)  # Every method ends by itself long before, unless steered.


class _Reported:
    """One item of the state's report. Unlike a property, it gives way to a stored value."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.index = REPORTED.index(name)

    def __get__(self, snapshot: Any, owner: type) -> Any:
        return self if snapshot is None else snapshot.state.report()[self.index]


class _Unstored:
    """Fields that a scalar step leaves out: storing them costs a quarter more, and few are read."""

    best, best_value, lower, upper, step_size, error = (_Reported() for _ in REPORTED)
    violation: float = 0.0
    stopped_by: tuple[str, ...] = ()


@attrs.frozen(slots=False, kw_only=True)
class RootSnapshot(Snapshot, _Unstored):
    """A search for a root. `best` is the estimate x, and `best_value` is f(x) - target.

    Both are NaN once the search has failed.

    Attributes:
        lower: The bracket's lower end; NaN for a method that keeps none.
        upper: Its upper end.
        step_size: How far the latest point lay from the estimate before it.
        error: An estimate of the distance to the root: the bracket's width, or else the last step.
        state: What the method remembers, by name. A running batch holds its records as bytes.
    """

    saved_as: ClassVar[str] = "root"
    keeps_best: ClassVar[bool] = False
    readouts: ClassVar[tuple[str, ...]] = (
        "best_value",
        "violation",
        "best_iteration",
        "step_size",
        "error",
        "state",
    )

    lower: Any = math.nan
    upper: Any = math.nan
    step_size: Any = math.nan
    error: Any = math.nan
    state: Any = attrs.field(default=(), repr=False)

    def cost_of(self, value: Any) -> float:
        """The size of the residual; in a batch, the largest of those that have not failed."""
        size = abs(value)
        return size if type(size) is float else float(np.fmax.reduce(size, None, initial=math.nan))

    def has_reached(self, target: float) -> bool:
        return bool(abs(self.best_value) <= target)

    def default_rule(self) -> Callable[[Self], bool]:
        return _BACKSTOP

    def failure(self, at_default_limit: bool) -> str | None:
        if at_default_limit:
            return f"no root within {self.iteration} iterations"
        if self.status is Status.CONVERGED:
            return None
        if self.status not in _CAUSES or not isinstance(self.state, State):
            return super().failure(at_default_limit)
        s = self.state
        x = s.best if isinstance(s, OpenState) else s.x
        ends = f"f({s.best!r}) = {s.f_best!r} and f({s.other!r}) = {s.f_other!r}"
        cause = _CAUSES[self.status].format(x=x, fx=s.f_best, ends=ends)
        return f"{self.status}: {cause}"

    @classmethod
    def migrated(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        state = fields["state"]
        is_named = isinstance(state, State) or getattr(state, "dtype", None) == np.uint8
        if is_named or not len(state):
            return fields
        return fields | {"state": named_state(fields["run"].algorithm, state)}


_CAUSES = {
    Status.NO_SIGN_CHANGE: "{ends}",
    Status.POLE: "f changes sign by growing without bound, not at a root: {ends}",
    Status.JUMP: "f changes sign without nearing zero (ftol= can accept that): {ends}",
    Status.NAN_VALUE: "NaN, an overflow or a value that is not real came up at x = {x!r}",
    Status.DIVERGED: "the steps ran away to x = {x!r}; start nearer, or give a bracket",
    Status.CYCLE: "the steps keep returning to f({x!r}) = {fx!r}; give a bracket",
    Status.ZERO_DERIVATIVE: "f is flat at f({x!r}) = {fx!r}; start elsewhere, or give a bracket",
    Status.NO_PROGRESS: "the steps wander, lately to f({x!r}) = {fx!r}; there may be no root",
}


@attrs.frozen(slots=False, kw_only=True)
class RootBatchSnapshot(RootSnapshot):
    """Many searches at once. The fields of `RootSnapshot` are arrays of the batch's shape.

    `status` is converged once every element has ended, well or not. `evaluations` counts the
    points of all elements.

    Attributes:
        codes: `statuses` as small integers.
        elementwise: Whether f can be given a part of the batch.
    """

    saved_as: ClassVar[str] = "root batch"
    readouts: ClassVar[tuple[str, ...]] = (*RootSnapshot.readouts, "codes", "elementwise")

    codes: Array = attrs.field(repr=False)
    elementwise: bool = attrs.field(repr=False)

    @functools.cached_property
    def statuses(self) -> Array:
        """Each element's status, as a string."""
        return read_only(np.array([str(status) for status in STATUSES])[self.codes])

    @property
    def converged(self) -> Bools:
        """Which elements have found a root."""
        return np.equal(self.codes, int(CONVERGED))

    def has_reached(self, target: float) -> bool:
        """Whether every element that is still running has abs(f) <= target."""
        return bool(np.all((np.abs(self.best_value) <= target) | (self.codes >= CONVERGED)))
