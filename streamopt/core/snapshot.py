"""The state of a run at one iteration, as frozen data."""

import math
from collections.abc import Callable
from enum import StrEnum
from operator import attrgetter
from typing import Any, ClassVar, Self, TypeVar

import attrs

from streamopt.core.record import Record
from streamopt.support.values import FrozenDict, brief


class Status(StrEnum):
    """A snapshot's `status`. Members equal their strings.

    "exhausted" means that a budget is spent or a source has ended. All after it are failures.
    """

    RUNNING = "running"
    CONVERGED = "converged"
    EXHAUSTED = "exhausted"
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

COMPLETE = (CONVERGED, Status.EXHAUSTED)
"""The ways for a run to end that are no failure."""


@attrs.frozen(slots=False)
class Run(Record):
    """What all of a run's snapshots share.

    Attributes:
        algorithm: The algorithm's name.
        seed: What fixes the run's draws; None if it makes none.
        maximize: Whether higher values are better.
        space: A digest of the space.
        data: A digest of the data.
        settings: By name, descriptions of whatever else must stay the same throughout.
    """

    saved_as: ClassVar[str] = "run"

    algorithm: str = "custom"
    seed: int | None = attrs.field(default=None, converter=attrs.converters.optional(int))
    maximize: bool = False
    space: str = attrs.field(default="", repr=False)
    data: str = attrs.field(default="", repr=False)
    settings: tuple[tuple[str, str | None], ...] = attrs.field(default=(), repr=False)

    @property
    def sign(self) -> float:
        """The factor that turns values into costs, where lower is better."""
        return -1.0 if self.maximize else 1.0

    def require_like(self, saved: "Run", verb: str) -> None:
        """Refuse a snapshot of another run, seeds aside. A setting not given now is let by."""
        if _TRAITS(self) == _TRAITS(saved):
            return
        was = saved._traits()
        for trait, now in self._traits().items():
            if now is not None and was.get(trait, now) != now:
                raise ValueError(
                    f"cannot {verb} with another {trait}: it was {was[trait]}, and is now {now}"
                )

    def _traits(self) -> dict[str, object]:
        names = ("algorithm", "space", "data set", "direction (maximize)")
        *own, settings = _TRAITS(self)
        return dict([*zip(names, own, strict=True), *settings])


_TRAITS = attrgetter("algorithm", "space", "data", "maximize", "settings")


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
    readouts: ClassVar[tuple[str, ...]] = ()
    """The fields that only report: no step reads them, so `steer` refuses to change them."""
    keeps_best: ClassVar[bool] = True
    """False where `best` is only the latest estimate, as for a root: a better value is no proof."""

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

    def cost_of(self, value: Any) -> float:
        """A value such as `best_value`, on the scale where lower is better."""
        return -value if self.run.maximize else value  # type: ignore[no-any-return]

    def has_reached(self, target: float) -> bool:
        """Whether `best` is feasible and at least as good as `target`."""
        value = self.best_value
        return (value >= target if self.run.maximize else value <= target) and self.violation == 0

    def default_rule(self) -> Callable[[Self], bool] | None:
        """The stop rule, sure to fire, that `solve` uses. It is the same all through a run."""
        return None

    def failure(self, at_default_limit: bool) -> str | None:
        """Why `solve` must not return this as a result, or None if it may."""
        if self.status not in (RUNNING, *COMPLETE):
            return f"{self.status}, after {self.evaluations} evaluations"
        if self.violation > 0:
            return f"{Status.INFEASIBLE}: the least violation is {brief(self.violation)}"
        return None


S = TypeVar("S", bound=Snapshot)


class Failed(Exception):
    """A run ended with no result to trust.

    Args:
        message: The cause.
        snapshot: The run's last state, which the exception keeps as `snapshot`.
    """

    def __init__(self, message: str, snapshot: Snapshot) -> None:
        super().__init__(message, snapshot)
        self.snapshot = snapshot

    def __str__(self) -> str:
        return str(self.args[0])
