"""The snapshots of one equation and of a batch."""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from streamopt.core.snapshot import Snapshot, Status
from streamopt.pipeline.stopping import max_iterations
from streamopt.roots.state import CONVERGED, IMPROVED, REPORTED, STATUSES, report
from streamopt.support.arrays import Array, Bools, read_only

_BACKSTOP = max_iterations(10_000)  # Every method ends by itself long before, unless steered.


@attrs.frozen(slots=False, kw_only=True)
class RootSnapshot(Snapshot):
    """A search for a root. `best` is the estimate x, and `best_value` is f(x) - target.

    Both are NaN once the search has failed.

    Attributes:
        lower: The bracket's lower end; NaN for a method that keeps none.
        upper: Its upper end.
        step_size: How far the latest point lay from the estimate before it.
        error: An estimate of the distance to the root: the bracket's width, or else the last step.
        state: What the method remembers.
    """

    saved_as: ClassVar[str] = "root"

    lower: Any = math.nan
    upper: Any = math.nan
    step_size: Any = math.nan
    error: Any = math.nan
    state: Any = attrs.field(default=(), repr=False)

    def cost_of(self, value: Any) -> float:
        """The size of the residual; in a batch, the largest of those that have not failed."""
        return abs(value) if np.ndim(value) == 0 else np.fmax.reduce(abs(value), axis=None)  # type: ignore[no-any-return]

    def has_reached(self, target: float) -> bool:
        return bool(abs(self.best_value) <= target)

    def default_rule(self) -> Callable[[Self], bool]:
        return _BACKSTOP

    def failure(self, at_default_limit: bool) -> str | None:
        if at_default_limit:
            return f"no root within {self.iteration} iterations"
        if self.status not in _CAUSES:
            return None
        _, x, best, f_best, other, f_other, *_ = self.state
        if self.lower != self.lower and self.upper != self.upper:
            x = best
        ends = f"f({best!r}) = {f_best!r} and f({other!r}) = {f_other!r}"
        return f"{self.status}: " + _CAUSES[self.status].format(x=x, fx=f_best, ends=ends)


class _Derived:
    """A field that is worked out when it is read, unless the snapshot holds it."""

    def __init__(self, value_of: Callable[[Any], Any]) -> None:
        self.value_of = value_of

    def __get__(self, snapshot: Any, owner: type) -> Any:
        return self if snapshot is None else self.value_of(snapshot)


def _reported(index: int) -> _Derived:
    return _Derived(lambda snapshot: report(snapshot.state, snapshot._bracketed)[index])


# Storing every field would take a scalar step as long as its rule does, and few are ever read.
_UNSTORED = {
    **{name: _reported(index) for index, name in enumerate(REPORTED)},
    "best_iteration": _Derived(lambda snapshot: snapshot.state[IMPROVED]),
    "violation": 0.0,
    "stopped_by": (),
}
for _name, _field in _UNSTORED.items():
    setattr(RootSnapshot, _name, _field)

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
