"""What every optimiser's snapshot keeps: the best so far and the counts."""

import math
from typing import Any, ClassVar

import attrs

from streamopt.core.arrays import Array, Floats
from streamopt.core.problem import Problem
from streamopt.core.ranking import new_best
from streamopt.core.snapshot import Snapshot
from streamopt.core.status import Status

INVALID_LIMIT = 500
"""A run fails once it has made this many evaluations without one valid value."""


@attrs.frozen(slots=False, kw_only=True)
class SearchSnapshot(Snapshot):
    """The snapshot of an optimiser.

    Attributes:
        failures: Evaluations that gave NaN, or raised under `tolerant`.
    """

    saved_as: ClassVar[str] = "search"

    failures: int = 0

    @property
    def best_cost(self) -> float:
        """`best_value` with the sign that makes lower better."""
        return float(self.run.sign * self.best_value)

    def failure(self, at_default_limit: bool) -> str | None:
        if not self.best_cost < math.inf:
            return f"{Status.NO_VALID_VALUE} in {self.evaluations} evaluations"
        return super().failure(at_default_limit)


def tallied(
    snapshot: SearchSnapshot, problem: Problem, genes: Array, values: Floats, violations: Floats
) -> dict[str, Any]:
    """The shared fields that change in a step which evaluated `genes`."""
    sign, iteration = problem.sign, snapshot.iteration + 1
    best, failures = new_best(values, violations, sign, snapshot.best_value, snapshot.violation)
    changes: dict[str, Any] = {
        "iteration": iteration,
        "evaluations": snapshot.evaluations + len(values),
        "failures": snapshot.failures + failures,
    }
    if snapshot.best is None and len(values):
        best = max(best, 0)
    if best >= 0:
        changes["best"] = problem.space.solution(genes[best])
        changes["best_value"] = values.item(best)
        changes["violation"] = violations.item(best)
        changes["best_iteration"] = iteration
    if (
        not sign * changes.get("best_value", snapshot.best_value) < math.inf
        and changes["evaluations"] >= INVALID_LIMIT
    ):
        changes["status"] = Status.NO_VALID_VALUE
    return changes
