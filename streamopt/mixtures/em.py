"""Expectation maximisation (Dempster, Laird and Rubin 1977), whatever the model.

A small gain proves little, since EM can crawl. Near a maximum its steps shrink by a steady rate,
so the rest of the way is about step / (1 - rate). Convergence is judged on that.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

import attrs

from streamopt.core.snapshot import RUNNING, Snapshot, Status
from streamopt.core.stream import Algorithm
from streamopt.pipeline.stopping import max_evaluations
from streamopt.support.arrays import Floats

ROUNDING = 1e-13
"""The relative error to allow in a log-likelihood."""

DEFAULT_LIMIT = max_evaluations(10_000)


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
    """

    saved_as: ClassVar[str] = "em"

    current: Any = attrs.field(default=None, repr=False)
    current_value: float = -math.inf
    proposed: Any = attrs.field(default=None, repr=False)
    movement: float = 0.0
    distance: float = math.inf
    slowest_rate: float = attrs.field(default=0.0, repr=False)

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


class EM(Algorithm[E]):
    """The step that all models share. A model says what one visit to a point finds."""

    tol: float
    invalid: ClassVar[Status]
    """The status of a run that meets a point with no finite log-likelihood."""

    @abstractmethod
    def visit(self, parameters: Any, snapshot: E) -> dict[str, Any]:
        """One E-step and one M-step, as the fields `current`, `current_value`, `proposed`..."""

    @abstractmethod
    def admitted(self, parameters: Any, snapshot: E) -> Any:
        """`parameters` as a visit would take them, or None if they are no place to jump to."""

    @abstractmethod
    def flat(self, parameters: Any) -> Floats:
        """`parameters` as one vector."""

    @abstractmethod
    def shaped(self, vector: Floats, like: Any) -> Any:
        """The inverse of `flat`."""

    @abstractmethod
    def separation(self, parameters: Any, other: Any) -> float:
        """A Euclidean distance, in units that `parameters` sets."""

    @abstractmethod
    def verdict(self, snapshot: E) -> Status:
        """The status of a run that has stopped moving."""

    @property
    def negligible_gain(self) -> float:
        """A run that still gains more has not converged, however short its steps."""
        return self.tol

    def opening(self, parameters: Any, blank: E) -> E:
        """The snapshot at iteration 0."""
        found = self.visit(parameters, blank)
        value = found["current_value"]
        return blank.changed(
            **found,
            evaluations=blank.evaluations + 1,
            best=found["current"],
            best_value=value,
            violation=float(bool(found.get("collapsed"))),
            status=RUNNING if math.isfinite(value) else self.invalid,
        )

    def step(self, snapshot: E) -> E:
        found = self.visit(snapshot.proposed, snapshot)
        current, value = found["current"], found["current_value"]
        found["iteration"] = snapshot.iteration + 1
        found["evaluations"] = snapshot.evaluations + 1
        if not math.isfinite(value):
            return snapshot.changed(**found, status=self.invalid)
        violation = 1.0 if found.get("collapsed") else 0.0
        # Close to the limit the parameters still improve, though rounding hides the gain.
        if violation < snapshot.violation or (
            violation == snapshot.violation and value >= snapshot.best_value - ROUNDING * abs(value)
        ):
            found["best"] = current
            if violation < snapshot.violation or value > snapshot.best_value:
                found["best_value"], found["violation"] = value, violation
                found["best_iteration"] = found["iteration"]
        found["movement"] = movement = self.separation(current, snapshot.current)
        rate = movement / snapshot.movement if movement < snapshot.movement else float(movement > 0)
        rate = max(rate, snapshot.slowest_rate)
        found["distance"] = movement / (1 - rate) if rate < 1 else math.inf
        following = snapshot.changed(**found)
        if self._has_settled(following, value - snapshot.current_value, rate):
            return following.changed(status=self.verdict(following))
        return following

    def _has_settled(self, snapshot: E, gain: float, rate: float) -> bool:
        if gain > 0 or self.tol == 0:
            return snapshot.distance <= self.tol and gain <= self.negligible_gain
        # With no gain, steps that are minute or no longer shrink are rounding noise.
        is_flat = -gain <= self.negligible_gain + ROUNDING * abs(snapshot.current_value)
        is_minute = snapshot.movement <= 1e-4 * self.tol
        return snapshot.distance <= self.tol or is_minute or (is_flat and rate >= 1)
