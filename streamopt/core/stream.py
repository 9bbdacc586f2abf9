"""A stream iterates a pure step for ever. Steering stages wrap that step."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Generic, Self

from streamopt.core import checks
from streamopt.core.record import FrozenDict, Record
from streamopt.core.snapshot import Run, S, Snapshot
from streamopt.core.status import RUNNING

_STAGE_NAMES: set[str | None] = set()


class Algorithm(ABC, Generic[S]):
    """The frozen settings of a method: all that a run needs besides its seed."""

    snapshot_type: ClassVar[type[Snapshot]]

    @abstractmethod
    def describe(self, seed: int | None) -> Run:
        """The `run` record of a run from `seed`. `resume` refuses a snapshot that differs."""

    @abstractmethod
    def first(self, seed: Any) -> S:
        """The snapshot at iteration 0."""

    @abstractmethod
    def step(self, snapshot: S) -> S:
        """The next snapshot. Randomness comes from `snapshot.run.seed` and the iteration."""

    def default_stages(self) -> "tuple[Steering, ...]":
        """Steering that the stream starts with, such as an automatic schedule."""
        return ()

    def stream(self, seed: int | None) -> "Stream[S]":
        stream = Stream(self.step, partial(self.first, seed))
        stream.algorithm, stream.seed = self, seed
        stages = self.default_stages()
        return stream.with_stages(stages) if stages else stream


class Stream(Generic[S]):
    """The infinite iterator `start, step(start), step(step(start)), ...`.

    Unlike a generator it survives an exception in `step`, and stages never close it, so
    a second pipeline carries on from where the first one stopped.

    Args:
        step: A pure function from one snapshot to the next.
        start: The first snapshot, or a function that the first `next` calls to make it.

    Attributes:
        latest: The snapshot last yielded; None before the first.
        algorithm: The settings of a built-in stream.
        stages: The steering stages applied so far, innermost first.

    >>> from itertools import islice
    >>> halve = lambda s: s.changed(iteration=s.iteration + 1, best=s.best / 2)
    >>> [s.best for s in islice(Stream(halve, Snapshot(best=8.0)), 3)]
    [8.0, 4.0, 2.0]
    """

    algorithm: Any = None
    seed: int | None = None
    latest: S | None = None
    stages: "tuple[Steering, ...]" = ()
    _unsteered: "Stream[S] | None" = None
    _resumed: S | None = None

    def __init__(self, step: Callable[[S], S], start: S | Callable[[], S]) -> None:
        self._step = checks.function("step", step)
        self._start = start

    def step(self, snapshot: S) -> S:
        """The snapshot after `snapshot`. Once a run has ended, only `iteration` advances."""
        if snapshot.status == RUNNING:
            return self._step(snapshot)
        return snapshot.changed(iteration=snapshot.iteration + 1)

    def first(self) -> S:
        """The snapshot that the stream opens with."""
        if self._resumed is not None:
            return _without_absent_stages(self._resumed, self.stages)
        first = self._start() if callable(self._start) else self._start
        if not isinstance(first, Snapshot):
            raise TypeError(f"a stream starts from a subclass of so.Snapshot, not {first!r}")
        return first

    def describe(self, seed: int | None) -> Run | None:
        """The `run` record, unless only a user's start function could tell."""
        start = (self._unsteered or self)._start
        if self.algorithm is None:
            return start.run if isinstance(start, Snapshot) else None
        run: Run = self.algorithm.describe(seed)
        return run

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> S:
        latest = self.latest
        try:
            if latest is None:
                latest = self.first()
            else:
                # Going round `step` saves a call, which shows in the quickest algorithms.
                latest = self._step(latest) if latest.status is RUNNING else self.step(latest)
            self.latest = latest
        except StopIteration as error:
            # Let through, it would pass for the end of the stream.
            raise RuntimeError("the step raised StopIteration") from error
        return latest

    def __repr__(self) -> str:
        name = (self.describe(self.seed) or Run()).algorithm
        place = "not started" if self.latest is None else f"at iteration {self.latest.iteration}"
        return f"<Stream of {name}, {place}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # A steered step is a closure, so send the stages and wrap the step again on arrival.
        unsteered = self._unsteered or self
        state = {name: getattr(self, name) for name in ("algorithm", "seed", "_resumed")}
        return _unpickled, (unsteered._step, unsteered._start, state, self.stages, self.latest)

    def with_stages(self, stages: "tuple[Steering, ...]") -> "Stream[S]":
        """A new stream of the same algorithm and start, steered by exactly `stages`."""
        unsteered = self._unsteered or self
        step, start = unsteered._step, unsteered._start
        for count in range(len(stages) + 1):
            stream = Stream(step, start)
            stream.algorithm, stream.seed = self.algorithm, self.seed
            stream.stages, stream._unsteered = stages[:count], unsteered
            if count < len(stages):
                step, start = stages[count].wrap(stream)
        stream._resumed = self._resumed
        return stream

    def resumed(self, snapshot: S) -> "Stream[S]":
        """A new stream with the same step, which opens with `snapshot` whatever stages follow."""
        stream = self.with_stages(self.stages)
        stream._resumed = snapshot
        return stream

    def rebuilt(self, algorithm: Algorithm[S], seed: int | None) -> "Stream[S]":
        """A new stream with the same stages, over other settings or another seed."""
        return algorithm.stream(seed).with_stages(self.stages)


def _without_absent_stages(snapshot: S, stages: "tuple[Steering, ...]") -> S:
    """A fork must not stop by the record of a stage that it lacks, which would never change."""
    absent = _STAGE_NAMES - {stage.name for stage in stages}
    kept = {
        key: value
        for key, value in snapshot.memory.items()
        if not (key in absent and isinstance(value, Record))
    }
    return (
        snapshot if len(kept) == len(snapshot.memory) else snapshot.changed(memory=FrozenDict(kept))
    )


def _unpickled(
    step: Any, start: Any, state: dict[str, Any], stages: Any, latest: S | None
) -> Stream[S]:
    unsteered: Stream[S] = Stream(step, start)
    vars(unsteered).update(state)
    stream = unsteered.with_stages(stages)
    stream.latest = latest
    return stream


class Steering(ABC):
    """A stage that changes a run by wrapping its step: from `Stream` to `Stream`."""

    name: ClassVar[str]
    """Also the key in `memory` of the stage's own record, if it keeps one."""

    def __init_subclass__(cls) -> None:
        _STAGE_NAMES.add(vars(cls).get("name"))

    @property
    def controls(self) -> str | None:
        """The field that this stage sets. It replaces an earlier stage that sets the same."""
        return None

    @abstractmethod
    def wrap(self, inner: Stream[S]) -> tuple[Callable[[S], S], Callable[[], S]]:
        """The new step and start, made from `inner.step` and `inner.first`.

        The step must accept a snapshot that this stage has not seen, as `resume` may give one.
        """

    def __call__(self, stream: Stream[S], /) -> Stream[S]:
        require_stream(self.name, stream)
        if stream.latest is not None:
            raise ValueError(
                f"{self.name} cannot steer a stream that has started: apply it to a new stream, "
                "or put so.resume(stream.latest) before it"
            )
        kept = [s for s in stream.stages if s.controls is None or s.controls != self.controls]
        return stream.with_stages((*kept, self))


def require_stream(stage: str, stream: object) -> None:
    if not isinstance(stream, Stream):
        raise TypeError(
            f"{stage} steers the run, so it needs a Stream, not a {type(stream).__name__}: "
            "move it before until, every, log and every other stage that only observes"
        )
