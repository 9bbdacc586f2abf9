"""Expectation maximisation (Dempster, Laird and Rubin 1977), whatever the model.

The E-step takes expectations of what is hidden, under the current parameters. The M-step finds
the parameters that those expectations make likeliest.

A small gain proves little, since EM can crawl. Near a maximum its steps shrink by a steady rate,
so the rest of the way is about step / (1 - rate). Convergence is judged on that.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import attrs

from streamopt.core.search import record_best
from streamopt.core.snapshot import CONVERGED, RUNNING, Snapshot, Status
from streamopt.core.stream import Algorithm
from streamopt.pipeline.squarem import FixedPointMap
from streamopt.pipeline.stopping import max_evaluations
from streamopt.support.values import FrozenDict

DEFAULT_LIMIT = max_evaluations(10_000)

_ROUNDING = 1e-13  # The relative error to allow in a log-likelihood.
_MINUTE = 1e-4  # Of `tol`. With no gain, a step so short is rounding noise.


@attrs.frozen(slots=False, kw_only=True)
class EMSnapshot(Snapshot):
    """The state of EM. `best_value` is a log-likelihood, and `evaluations` counts E-steps.

    Attributes:
        current: The parameters of this iteration. While EM climbs, `best` is the same.
        current_value: Their log-likelihood.
        proposed: The M-step from `current`, where the next iteration goes. `steer` may change it.
        movement: The length of the last step, free of units.
        distance: The estimated distance to the limit, in the same measure.
        slowest_rate: The slowest rate of convergence that `accelerated` has met.
        start: The parameters that a `start(rng)` drew for this run; otherwise None.
        tol: The distance at which the run converges. A resume with a smaller one carries on.
    """

    saved_as: ClassVar[str] = "em"
    readouts: ClassVar[tuple[str, ...]] = ("current", "current_value", "distance", "start", "tol")

    current: Any = attrs.field(default=None, repr=False)
    current_value: float = -math.inf
    proposed: Any = attrs.field(default=None, repr=False)
    movement: float = 0.0
    distance: float = math.inf
    slowest_rate: float = attrs.field(default=0.0, repr=False)
    start: Any = attrs.field(default=None, repr=False)
    tol: float | None = attrs.field(default=None, repr=False)

    def default_rule(self) -> Callable[[Self], bool]:
        return DEFAULT_LIMIT

    def failure(self, at_default_limit: bool) -> str | None:
        if self.status == Status.DIVERGED:
            return (
                f"{self.status}: the log-likelihood fell from {self.best_value} to "
                f"{self.current_value}, so the M-step does not maximise what the E-step measures"
            )
        return super().failure(at_default_limit)


E = TypeVar("E", bound=EMSnapshot)


class Expectation(NamedTuple):
    """What an E-step finds.

    Attributes:
        parameters: Where it was taken, after any mending by the model.
        log_likelihood: That of `parameters`.
        statistics: The expectations that the M-step needs.
        violation: 1 if `parameters` are unsound, so that any sound ones outrank them.
        fields: The model's own fields of the snapshot.
    """

    parameters: Any
    log_likelihood: float
    statistics: Any
    violation: float = 0.0
    fields: Mapping[str, Any] = FrozenDict()


class EM(Algorithm[E], FixedPointMap[E]):
    """The step that all models share. A model gives its E-step and its M-step."""

    tol: float
    invalid: ClassVar[Status]
    """The status of a run that meets a point with no finite log-likelihood."""

    @abstractmethod
    def e_step(self, parameters: Any, snapshot: E) -> Expectation:
        """The expectations under `parameters`, which the run reaches from `snapshot`."""

    @abstractmethod
    def m_step(self, expectation: Expectation) -> Any:
        """The parameters that maximise the expected log-likelihood."""

    @abstractmethod
    def verdict(self, snapshot: E) -> Status:
        """The status of a run that has stopped moving."""

    @property
    def negligible_gain(self) -> float:
        """A run that still gains more has not converged, however short its steps."""
        return self.tol

    def opening(self, start: Any, blank: E) -> E:
        """The snapshot at iteration 0, which is a step from a blank one to `start`."""
        return self.step(blank.changed(iteration=-1, proposed=start, tol=self.tol))

    def resumed(self, saved: E) -> E:
        saved = super().resumed(saved)
        was = saved.distance if saved.tol is None else saved.tol
        goes_on = saved.status == CONVERGED and self.tol < was
        return saved.changed(tol=self.tol, status=RUNNING if goes_on else saved.status)

    def step(self, snapshot: E) -> E:
        expectation = self.e_step(snapshot.proposed, snapshot)
        if not math.isfinite(expectation.log_likelihood):
            return self._failed(snapshot, expectation)
        proposed = self.m_step(expectation)
        movement, distance, has_settled = self._convergence(snapshot, expectation, proposed)
        current, value, _, violation, own = expectation
        # Near the limit the parameters still improve, though rounding hides the gain.
        is_tie = violation == snapshot.violation and _is_no_lower(value, snapshot.best_value)
        following = record_best(
            snapshot,
            current,
            value,
            violation,
            best=current if is_tie else snapshot.best,
            current=current,
            current_value=value,
            proposed=proposed,
            movement=movement,
            distance=distance,
            **own,
        )
        return following.changed(status=self.verdict(following)) if has_settled else following

    def mapped(self, snapshot: E, point: Any) -> E | None:
        current, value, _, _, own = expectation = self.e_step(point, snapshot)
        if not math.isfinite(value):
            return None
        proposed = self.m_step(expectation)
        return snapshot.changed(current=current, current_value=value, proposed=proposed, **own)

    def is_no_worse(self, result: E, plain: E) -> bool:
        return _is_no_lower(result.current_value, plain.current_value)

    def _convergence(self, s: E, expectation: Expectation, ahead: Any) -> tuple[float, float, bool]:
        """The length of the step from `s`, the distance left, and whether the run has settled."""
        if s.current is None:
            return 0.0, math.inf, False
        movement = self.separation(expectation.parameters, s.current, s)
        rate = movement / s.movement if movement < s.movement else float(movement > 0)
        rate = max(rate, s.slowest_rate)
        distance = movement / (1 - rate) if rate < 1 else math.inf
        gain = expectation.log_likelihood - s.current_value
        if gain > 0 or self.tol == 0:
            return movement, distance, distance <= self.tol and gain <= self.negligible_gain
        # With no gain, steps are rounding noise if minute, or if short and going nowhere.
        is_flat = -gain <= self.negligible_gain + _ROUNDING * abs(expectation.log_likelihood)
        is_noise = movement <= _MINUTE * self.tol or (
            is_flat
            and rate >= 1
            and movement**2 <= self.tol
            and self.separation(s.current, ahead, s) <= movement
        )
        return movement, distance, distance <= self.tol or is_noise

    def _failed(self, s: E, expectation: Expectation) -> E:
        """The last snapshot. Its point is the best only if the run began there."""
        current, value, _, violation, own = expectation
        s = s.changed(current=current, current_value=value, proposed=current, **own)
        claim = value if s.best is None else math.nan
        return record_best(s, current, claim, violation, status=self.invalid)


def _is_no_lower(value: float, other: float) -> bool:
    return value >= other - _ROUNDING * abs(other)
