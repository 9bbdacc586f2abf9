"""Stages that feed back into a run, and so wrap its step."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import attrs

from streamopt.core.population import PopulationSnapshot
from streamopt.core.snapshot import S, Snapshot
from streamopt.core.stream import StageRecord, Steering, Stream
from streamopt.pipeline.schedules import ScheduleLike, as_schedule
from streamopt.support import checks
from streamopt.support.values import same


class Adjustment(Steering):
    """Steering that adjusts each snapshot, the first included, before it is yielded."""

    def check(self, inner: Stream[Any]) -> None:
        """Refuse a stream that this stage does not fit."""

    @abstractmethod
    def adjust(self, inner: Stream[S], snapshot: S) -> S:
        """The snapshot to yield in place of one that `inner` has made."""

    def wrap(self, inner: Stream[S]) -> tuple[Callable[[S], S], Callable[[], S]]:
        self.check(inner)
        adjust, step = self.adjust, inner.step
        return lambda snapshot: adjust(inner, step(snapshot)), lambda: adjust(inner, inner.first())


class cooling(Adjustment):
    """Set `field` from `schedule` in each snapshot. The next step uses that value.

    It replaces any earlier schedule for the field, an automatic one included.

    Args:
        schedule: A built-in schedule, a function of the snapshot, a sequence or a constant.
        field: One of the snapshot class's `schedulable` fields.
    """

    name = "cooling"

    def __init__(self, schedule: ScheduleLike, field: str = "temperature") -> None:
        self.schedule, self.field = as_schedule(schedule), field
        # A fork must not hand one kind of schedule what another kind remembered.
        self._key = f"{self.schedule.saved_as} {field}"

    @property
    def controls(self) -> str:
        return self.field

    def check(self, inner: Stream[Any]) -> None:
        if inner.algorithm.snapshot_type is not None:
            self._require_field(inner.algorithm.snapshot_type)

    def adjust(self, inner: Stream[S], snapshot: S) -> S:
        if self.field not in snapshot.schedulable:
            self._require_field(type(snapshot))
        value, remembered = self.schedule.advance(snapshot, snapshot.memory.get(self._key))
        if type(value) is not float or not value >= 0:
            value = checks.number(f"the scheduled {self.field}", value, low=0)
        if remembered is None:
            return snapshot.changed(**{self.field: value})
        memory = snapshot.memory.set(self._key, remembered)
        return snapshot.changed(**{self.field: value}, memory=memory)

    def _require_field(self, kind: type[Snapshot]) -> None:
        if self.field not in kind.schedulable:
            options = " or ".join(f"field={name!r}" for name in kind.schedulable)
            raise ValueError(
                f"cooling cannot set {self.field!r} on {kind.__name__}: "
                + (
                    f"give {options}"
                    if options
                    else "it has no such field, so drop the stage "
                    "(in islands, a race or a chain, apply it to each stream)"
                )
            )


class steer(Adjustment):
    """Replace each snapshot by `function(snapshot)`, from which the run goes on.

    A change takes effect or is refused. Members whose genes change are evaluated again.

    Args:
        function: A pure function that returns a snapshot of the same class: see `attrs.evolve`.
    """

    name = "steer"

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = checks.function("steer's argument", function)

    def adjust(self, inner: Stream[S], snapshot: S) -> S:
        steered: S = self.function(snapshot)
        if type(steered) is not type(snapshot):
            raise TypeError(
                f"steer's function must return a {type(snapshot).__name__}, not "
                f"{type(steered).__name__}: use attrs.evolve, or so.tap to only look"
            )
        if steered is snapshot:
            return steered
        for field in snapshot.readouts:
            if not same(getattr(steered, field), getattr(snapshot, field)):
                raise ValueError(
                    f"steer cannot set {field!r}: a {type(snapshot).__name__} only reports it, "
                    "so the run would not follow"
                )
        steered = inner.settings(snapshot).steered(snapshot, steered)
        if isinstance(steered, PopulationSnapshot) and isinstance(snapshot, PopulationSnapshot):
            is_stale = steered.values is snapshot.values
            if is_stale and not same(steered.population, snapshot.population):
                raise ValueError("steer changed `population`, so it must set `values` to match")
        return steered


@attrs.frozen(slots=False)
class Watched(StageRecord):
    """What `watch` keeps in `memory["watch"]`.

    Attributes:
        score: The measure at its last improvement.
        iteration: When that was.
        best: The snapshot's `best` at that time.
        latest: The measure now.
    """

    saved_as: ClassVar[str] = "watched"

    score: float
    iteration: int
    best: Any
    latest: float


class watch(Adjustment):
    """Keep the best of `measure` in `memory["watch"]`, and make `stalled` follow it.

    Args:
        measure: A function of the snapshot, such as a score on held-out data.
        min_improvement: A gain must exceed this to count.
        maximize: Whether a higher measure is better. By default, as for the run's `best_value`.
    """

    name = "watch"

    def __init__(
        self,
        measure: Callable[[Any], float],
        min_improvement: float = 0.0,
        maximize: bool | None = None,
    ) -> None:
        self.measure = checks.function("measure", measure)
        self.min_improvement = checks.number("min_improvement", min_improvement, low=0)
        self.maximize = None if maximize is None else checks.flag("maximize", maximize)

    def check(self, inner: Stream[Any]) -> None:
        if any(isinstance(stage, watch) for stage in inner.stages):
            raise ValueError("stalled can follow one watch only: join the measures into one")

    def adjust(self, inner: Stream[S], snapshot: S) -> S:
        score = float(self.measure(snapshot))
        kept: Watched | None = snapshot.memory.get("watch")
        sign = 1 if (snapshot.run.maximize if self.maximize is None else self.maximize) else -1
        if (
            kept is None
            or sign * (score - kept.score) > self.min_improvement
            or (math.isnan(kept.score) and not math.isnan(score))
        ):
            kept = Watched(score, snapshot.iteration, snapshot.best, score)
        else:
            kept = kept.changed(latest=score)
        return snapshot.changed(memory=snapshot.memory.set("watch", kept))
