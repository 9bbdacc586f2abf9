"""The state of a run at one iteration, as frozen data."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

import attrs

from streamopt.core.record import FrozenDict, Record, brief
from streamopt.core.status import CONVERGED, RUNNING, Status


@attrs.frozen(slots=False)
class Run(Record):
    """What all of a run's snapshots share. `space` and `data` are digests."""

    saved_as: ClassVar[str] = "run"

    algorithm: str = "custom"
    seed: int | None = None
    maximize: bool = False
    space: str = attrs.field(default="", repr=False)
    data: str = attrs.field(default="", repr=False)

    @property
    def sign(self) -> float:
        """The factor that turns values into costs, where lower is better."""
        return -1.0 if self.maximize else 1.0


@attrs.frozen(slots=False, kw_only=True)
class Snapshot(Record):
    """The fields that every stage may rely on. Each algorithm subclasses it and adds its own.

    Attributes:
        iteration: Steps taken; 0 for the initial state.
        evaluations: Points evaluated so far.
        best: The best solution ever seen, in the user's own types.
        best_value: Its value, in the user's own sign.
        violation: How far `best` breaks the constraints; 0 when it is feasible.
        best_iteration: When `best` last improved.
        status: Running, converged, or the cause of a failure.
        stopped_by: On the last snapshot of `until`, each rule or status that ended it.
        run: The algorithm's name, the seed, the direction, and digests of space and data.
        memory: What steering stages remember.
    """

    saved_as: ClassVar[str] = "snapshot"
    schedulable: ClassVar[tuple[str, ...]] = ()
    """The fields that `cooling` may set."""

    iteration: int = 0
    evaluations: int = 0
    best: Any = None
    best_value: Any = math.nan
    violation: float = 0.0
    best_iteration: int = 0
    status: Status = RUNNING
    stopped_by: tuple[str, ...] = ()
    run: Run = Run()
    memory: FrozenDict = attrs.field(default=FrozenDict(), converter=FrozenDict)

    def has_reached(self, target: float) -> bool:
        """Whether `best` is feasible and at least as good as `target`."""
        value = self.best_value
        return (value >= target if self.run.maximize else value <= target) and self.violation == 0

    def default_rule(self) -> Callable[[Self], bool] | None:
        """The stop rule, sure to fire, that `solve` uses. It is the same all through a run."""
        return None

    def failure(self, at_default_limit: bool) -> str | None:
        """Why `solve` must not return this as a result, or None if it may."""
        if self.status not in (RUNNING, CONVERGED):
            return f"{self.status}, after {self.evaluations} evaluations"
        if self.violation > 0:
            return f"{Status.INFEASIBLE}: the least violation is {brief(self.violation)}"
        return None


S = TypeVar("S", bound=Snapshot)


class Failed(Exception):
    """A run ended with no result to trust. `snapshot` is its last state."""

    def __init__(self, message: str, snapshot: Snapshot) -> None:
        super().__init__(message, snapshot)
        self.snapshot = snapshot

    def __str__(self) -> str:
        return str(self.args[0])
