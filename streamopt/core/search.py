"""What every search keeps, whatever its method: the best so far and the counts."""

import math
from typing import Any, ClassVar

import attrs

from streamopt.core.record import with_changes
from streamopt.core.snapshot import COMPLETE, RUNNING, S, Snapshot, Status
from streamopt.support.ranking import outranks

INVALID_LIMIT = 500
"""A run with no valid value fails after this many evaluations that do not lower its violation."""

_PATIENCE_OUTSIDE = 20
"""So many times as long while it is infeasible: a hot or wide search nears its region in leaps."""


@attrs.frozen(slots=False, kw_only=True)
class SearchSnapshot(Snapshot):
    """The snapshot of an optimiser.

    Attributes:
        failures: Evaluations that gave NaN, or raised under `tolerant`.
        constraint_calls: Points at which the constraints were found, those of any repair included.
    """

    saved_as: ClassVar[str] = "search"

    failures: int = 0
    constraint_calls: int = attrs.field(default=0, repr=False)

    @property
    def best_cost(self) -> float:
        """`best_value` on the scale where lower is better."""
        return float(self.cost_of(self.best_value))

    def failure(self, at_default_limit: bool) -> str | None:
        if not self.best_cost < math.inf:
            return f"{Status.NO_VALID_VALUE} in {self.evaluations} evaluations"
        return super().failure(at_default_limit)


def record_best(
    snapshot: S,
    candidate: Any,
    value: float,
    violation: float = 0.0,
    /,
    *,
    evaluations: int = 1,
    failures: int = 0,
    constraint_calls: int = 0,
    **changes: Any,
) -> S:
    """End a step: advance the iteration and the counts, and keep the better of two bests.

    A run fails here if it has long found no valid value, or ends with no feasible one.

    Args:
        snapshot: The snapshot that the step began with.
        candidate: The best solution that the step met.
        value: Its value, in the user's own sign.
        violation: How far it breaks the constraints.
        evaluations: The step's evaluations.
        failures: How many of those gave NaN.
        constraint_calls: At how many points the step found the constraints.
        **changes: Other fields to set. With `iteration`, that is set and not advanced.

    Returns:
        The next snapshot.

    >>> after = record_best(Snapshot(best="a", best_value=3.0), "b", 2.0, evaluations=10)
    >>> after.best, after.best_iteration, after.evaluations
    ('b', 1, 10)
    """
    counts = evaluations, failures, constraint_calls
    return end_step(snapshot, (candidate, value, violation), counts, changes)


def end_step(
    s: S,
    best: tuple[Any, float, float] | None,
    counts: tuple[int, int, int],
    changes: dict[str, Any],
) -> S:
    """`record_best` for a step that has its changes in a dict already, which this fills in.

    `best` is None if the step met nothing better.
    """
    evaluations, failures, constraint_calls = counts
    iteration = changes.setdefault("iteration", s.iteration + 1)
    changes["evaluations"] = total = s.evaluations + evaluations
    if failures and isinstance(s, SearchSnapshot):
        changes["failures"] = s.failures + failures
    if constraint_calls and isinstance(s, SearchSnapshot):
        changes["constraint_calls"] = s.constraint_calls + constraint_calls
    cost, violation = s.cost_of(s.best_value), s.violation
    if best is not None:
        met = s.cost_of(best[1]), best[2]
        if outranks(*met, cost, violation) or (s.best is None and best[0] is not None):
            changes["best"], changes["best_value"], changes["violation"] = best
            changes["best_iteration"], (cost, violation) = iteration, met
    if violation or not cost < math.inf:
        # While the violation falls, the search may yet reach where the objective is defined.
        fell_at = changes.get("best_iteration", s.best_iteration)
        is_constrained = violation or constraint_calls
        idle = total * (iteration - fell_at) / max(iteration, 1) if is_constrained else total
        idle /= _PATIENCE_OUTSIDE if 0 < violation < math.inf else 1
        changes["status"] = _verdict(changes.get("status", s.status), cost, idle)
    return with_changes(s, changes)


def _verdict(status: Status, cost: float, idle_evaluations: float) -> Status:
    """The status of a run whose best is invalid or infeasible."""
    if cost < math.inf:
        return Status.INFEASIBLE if status in COMPLETE else status
    gives_up = status in COMPLETE or (status == RUNNING and idle_evaluations >= INVALID_LIMIT)
    return Status.NO_VALID_VALUE if gives_up else status
