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
from streamopt.support.arrays import Array, read_only
from streamopt.support.values import FrozenDict

NO_MEMORY = FrozenDict()
_BACKSTOP = max_iterations(10_000)  # Every method ends by itself long before, unless steered.


class _Reported:
    """A field that is worked out when read. Unlike a property, it gives way to a stored value."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.index = name, REPORTED.index(name) if name in REPORTED else None

    def __get__(self, snapshot: Any, owner: type) -> Any:
        if snapshot is None:
            return self
        stored = snapshot.__dict__
        if "pieces" in stored:
            return stored["pieces"].fields[self.name]
        s = stored["state"]
        return s.improved if self.index is None else s.report()[self.index]


class _Unstored:
    """Fields that a step leaves out, since few are read.

    One equation's come from its state, and a running batch's from its `pieces`.
    """

    best, best_value, lower, upper, step_size, error = (_Reported() for _ in REPORTED)
    best_iteration: Any = _Reported()
    violation: float = 0.0
    stopped_by: tuple[str, ...] = ()

    @property
    def state(self) -> Any:
        """Steps change a state in place, so each reader gets a copy."""
        stored = vars(self)
        state = stored["state"] if "state" in stored else stored["pieces"].state
        return state.copy() if isinstance(state, State) else state

    @state.setter
    def state(self, state: Any) -> None:
        vars(self)["state"] = state


class _UnstoredCodes:
    codes: Any = _Reported()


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
        return (
            size
            if type(size) is float
            else float(np.fmax.reduce(np.asarray(size), None, initial=math.nan))
        )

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
        if self.status is Status.NO_SIGN_CHANGE and s.f_best == 0.0:
            cause += ", but that 0 is on a stretch where f may only have rounded to zero"
        return f"{self.status}: {cause}"

    @classmethod
    def migrated(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        if version > 1:
            return fields
        return fields | {"state": named_state(fields["run"].algorithm, fields["state"])}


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
class RootBatchSnapshot(RootSnapshot, _UnstoredCodes):
    """Many searches at once. The fields of `RootSnapshot` are arrays of the batch's shape.

    `status` is converged once every element has ended, well or not. `evaluations` counts the
    points of all elements. Given pandas inputs, the arrays carry their labels, until saved.

    Attributes:
        codes: `statuses` as small integers.
        elementwise: Whether f can be given a part of the batch.
    """

    saved_as: ClassVar[str] = "root batch"
    readouts: ClassVar[tuple[str, ...]] = (*RootSnapshot.readouts, "codes", "elementwise")

    codes: Array = attrs.field(repr=False)
    elementwise: bool = attrs.field(repr=False)

    @functools.cached_property
    def statuses(self) -> Any:
        """Each element's status, as a string."""
        names = np.array([str(status) for status in STATUSES])
        return labelled(read_only(names[self.codes]), self.best)

    @property
    def converged(self) -> Any:
        """Which elements have found a root."""
        return labelled(np.equal(self.codes, int(CONVERGED)), self.best)

    def has_reached(self, target: float) -> bool:
        """Whether every element that is still running has abs(f) <= target."""
        return bool(np.all((np.abs(self.best_value) <= target) | (self.codes >= CONVERGED)))

    def __getstate__(self) -> dict[str, Any]:
        fields = super().__getstate__()
        return fields | {name: np.asarray(fields[name]) for name in REPORTED}


class LabelledBest(Snapshot):
    """A snapshot whose `best` has the labels of a pandas `x0`, until it is saved."""

    def __getstate__(self) -> dict[str, Any]:
        fields = super().__getstate__()
        return fields | {"best": np.asarray(self.best)} if hasattr(self.best, "axes") else fields


def by_label(value: Any, like: Any) -> Any:
    """`value` in the order of `like`, if both have labels."""
    return value.reindex_like(like) if hasattr(value, "axes") and like is not None else value


def labelled(array: Array, like: Any) -> Any:
    """`array` with the labels of `like`, if that is a series or a frame."""
    return type(like)(array, *like.axes, copy=False) if hasattr(like, "axes") else array
