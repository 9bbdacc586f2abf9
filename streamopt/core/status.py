"""How a run stands: running, converged, or failed for a named cause."""

from enum import StrEnum


class Status(StrEnum):
    """A snapshot's `status`. Members equal their strings. All but the first two are failures."""

    RUNNING = "running"
    CONVERGED = "converged"
    NO_VALID_VALUE = "no valid value"
    INFEASIBLE = "no feasible point"
    DIVERGED = "diverged"
    DEGENERATE = "degenerate"
    NO_SIGN_CHANGE = "no sign change"
    POLE = "pole"
    JUMP = "jump"
    NAN_VALUE = "nan value"
    CYCLE = "cycle"
    ZERO_DERIVATIVE = "zero derivative"
    NO_PROGRESS = "no progress"


# Looking a member up on its enum is slow enough to show in a stage's cost.
RUNNING = Status.RUNNING
CONVERGED = Status.CONVERGED
