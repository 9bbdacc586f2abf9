"""An algorithm is a pure step, a stream iterates it for ever, and steering stages wrap it."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from types import EllipsisType
from typing import Any, ClassVar, Generic, Self, TypeAlias

from numpy.typing import ArrayLike

from streamopt.core.randomness import Seed, resolve_seed
from streamopt.core.record import Record
from streamopt.core.snapshot import RUNNING, Failed, Run, S, Snapshot
from streamopt.objectives.problem import Problem
from streamopt.support import checks
from streamopt.support.values import described

IDLE_LIMIT = 2**20
"""Snapshots that a finished run yields, in a second or so, before it takes its reader as stuck."""


Measures: TypeAlias = tuple[ArrayLike, ArrayLike] | None


class Algorithm(ABC, Generic[S]):
    """The frozen settings of a method: all that a run needs besides its seed.

    A subclass writes `first` and `step`. The other methods are hooks with sound defaults.
    """

    name: ClassVar[str] = "custom"
    snapshot_type: ClassVar[type[Snapshot] | None] = None
    several_objectives: ClassVar[bool] = False
    restart_strategy: ClassVar[str] = "plain"
    opening_settings: ClassVar[tuple[str, ...]] = ("population",)
    """Settings that shape only the first snapshot, so that `resume` refuses a change to them."""

    problem: Problem | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # Unnamed algorithms must not pass for each other in a checkpoint.
        if cls.name in (Algorithm.name, *(base.__name__ for base in cls.__mro__)):
            cls.name = vars(cls).get("name", cls.__name__)

    @abstractmethod
    def first(self, seed: Any) -> S:
        """The snapshot at iteration 0, whose `run` is `describe(seed)`."""

    @abstractmethod
    def step(self, snapshot: S) -> S:
        """The next snapshot. Randomness comes from `snapshot.run.seed` and the iteration."""

    def stream(self, seed: int | None) -> "Stream[S]":
        """The run from `seed`, which is None if the algorithm draws nothing."""
        return Stream.of(self, seed, self.default_stages())

    def describe(self, seed: int | None) -> Run:
        """The `run` record of a run from `seed`. `resume` refuses a snapshot that differs."""
        given = {name: getattr(self, name, None) for name in self.opening_settings}
        settings = tuple((k, None if v is None else described(v)) for k, v in given.items())
        if (p := self.problem) is None:
            return Run(self.name, seed, settings=settings)
        return Run(self.name, seed, p.maximize, p.space.digest, p.data, p.traits + settings)

    def default_stages(self) -> "tuple[Steering, ...]":
        """Steering that the stream starts with, such as an automatic schedule."""
        return ()

    def suited_to(self, saved: S) -> "Algorithm[S]":
        """For `resume`: these settings, with what the user left open settled as in `saved`."""
        return self

    def resumed(self, saved: S) -> S:
        """For `resume`: the snapshot to open with, or an error if these settings cannot go on."""
        if not isinstance(saved, self.snapshot_type or Snapshot):
            raise ValueError(f"{self.name} cannot resume from a {type(saved).__name__}")
        return saved

    def remeasured(self, saved: S, nudge: float) -> Measures:
        """For `resume`: the numbers saved for `best`, and the same found afresh, uncounted.

        `nudge` is a relative move to give the point first. None means that nothing can be checked.
        """
        problem = self.problem
        if not (problem and problem.objective) or saved.best is None:
            return None
        return (saved.best_value, saved.violation), problem.measure(saved.best, nudge)

    def restarted(self, growth: float = 1.0, narrowing: float = 1.0) -> Self:
        """For `restarts`: settings with the population and the first step size scaled."""
        if growth != 1:
            raise ValueError(f"{self.name} has no `population` setting to grow: use plain restarts")
        return self

    def anticipate(self, rules: Sequence[Any]) -> None:
        """For a step that starts work ahead of time: the stop rules of its present pipeline."""

    def steered(self, before: S, after: S) -> S:
        """For `steer`: `after`, with whatever follows from its changes brought up to date."""
        return after

    def injected(self, snapshot: S, candidates: Sequence[Any]) -> S:
        """For `inject`: `snapshot`, with `candidates` evaluated and taken in."""
        raise TypeError(f"{self.name} has no members to inject candidates among")

    def repaired(self, snapshot: S, repair: Callable[[Any], Any]) -> S:
        """For `repair`: `snapshot`, with each member replaced by its repair, at its true value."""
        raise TypeError(f"{self.name} has no members to repair")


class Functions(Algorithm[S]):
    """The algorithm of `Stream(step, start)`."""

    name = "custom"

    def __init__(self, step: Callable[[S], S], start: Any, problem: Problem | None) -> None:
        self.function, self.start, self.problem = checks.function("step", step), start, problem

    def first(self, seed: int | None) -> S:
        first: S = self.start
        if callable(first):
            first = first() if seed is None else first(seed)
        if not isinstance(first, Snapshot):
            raise TypeError(f"a stream starts from a subclass of so.Snapshot, not {first!r}")
        seed = first.run.seed if seed is None else int(seed)
        run = first.run if self.problem is None else self.describe(seed)
        run = run.changed(algorithm=first.run.algorithm, seed=seed)
        return first if run == first.run else first.changed(run=run)

    def step(self, snapshot: S) -> S:
        return self.function(snapshot)

    def resumed(self, saved: S) -> S:
        if self.problem is not None:
            expected = self.describe(None).changed(algorithm=saved.run.algorithm)
            expected.require_like(saved.run, "resume")
        return saved


class Stream(Generic[S]):
    """The infinite iterator `start, step(start), step(step(start)), ...`.

    Unlike a generator it survives an exception in `step`, and stages never close it, so
    a second pipeline carries on from where the first one stopped.

    Args:
        step: A pure function from one snapshot to the next.
        start: The first snapshot, or a function that the first `next` calls to make it.
        seed: If given, even as None, the start is `start(seed)` and the seed goes in its `run`.
            `restarts`, `then` and `race` can then give the stream other seeds.
        problem: What the stream optimises, which `polished` needs to know.

    Attributes:
        latest: The snapshot last yielded; None before the first.
        algorithm: The settings behind the stream.
        stages: The steering stages applied so far, innermost first.
        saved: What `resume` has put in place of the start.

    >>> from itertools import islice
    >>> halve = lambda s: s.changed(iteration=s.iteration + 1, best=s.best / 2)
    >>> [s.best for s in islice(Stream(halve, Snapshot(best=8.0)), 3)]
    [8.0, 4.0, 2.0]
    """

    algorithm: Any
    seed: int | None
    stages: "tuple[Steering, ...]" = ()
    saved: "Callable[[Stream[S]], S] | None" = None
    latest: S | None = None
    _start: Callable[[], S] | None = None  # A steering stage's.
    _idle = 0

    def __init__(
        self,
        step: Callable[[S], S],
        start: S | Callable[..., S],
        seed: Seed | EllipsisType = ...,
        problem: Problem | None = None,
    ) -> None:
        self.algorithm = Functions(step, start, problem)
        self.seed = None if isinstance(seed, EllipsisType) else resolve_seed(seed)
        self._step = step

    @classmethod
    def of(
        cls,
        algorithm: Algorithm[S],
        seed: int | None,
        stages: "tuple[Steering, ...]" = (),
        saved: "Callable[[Stream[S]], S] | None" = None,
    ) -> "Stream[S]":
        """A new stream from its parts."""
        stream = cls.__new__(cls)
        stream.algorithm, stream.seed, stream.stages, stream.saved = algorithm, seed, stages, saved
        if stages:
            stream._step, stream._start = stages[-1].wrap(cls.of(algorithm, seed, stages[:-1]))
        else:
            stream._step = algorithm.step
        return stream

    def first(self) -> S:
        """The snapshot that the stream opens with."""
        if self.saved is not None:
            return self.saved(self)
        return self.algorithm.first(self.seed) if self._start is None else self._start()

    def step(self, snapshot: S) -> S:
        """The snapshot after `snapshot`. Once a run has ended, only `iteration` advances."""
        if snapshot.status == RUNNING:
            return self._step(snapshot)
        return snapshot.changed(iteration=snapshot.iteration + 1)

    def describe(self) -> Run | None:
        """The `run` record, unless only a user's start function could tell."""
        if not isinstance(algorithm := self.algorithm, Functions):
            return algorithm.describe(self.seed)  # type: ignore[no-any-return]
        return None if callable(algorithm.start) else algorithm.first(self.seed).run

    def settings(self, snapshot: S) -> Any:
        """The algorithm as it steps from `snapshot`: a stage such as `restarts` may change it."""
        algorithm = self.algorithm
        for stage in self.stages:
            algorithm = stage.settings(algorithm, snapshot)
        return algorithm

    def with_stages(self, stages: "tuple[Steering, ...]") -> "Stream[S]":
        """A new stream of the same algorithm and start, steered by exactly `stages`."""
        return Stream.of(self.algorithm, self.seed, stages, self.saved)

    def rebuilt(self, algorithm: Algorithm[S], seed: int | None) -> "Stream[S]":
        """A new stream with the same stages, over other settings or another seed."""
        return Stream.of(algorithm, seed, self.stages)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> S:
        latest = self.latest
        try:
            if latest is None:
                if self.algorithm.problem is not None:
                    self.algorithm.problem.begin_run(
                        partial(_iteration_under_way, weakref.ref(self))
                    )
                self.latest = self.first()
            elif latest.status is RUNNING or latest.status == RUNNING:
                self.latest = self._step(latest)
            else:
                self.latest = self._idled(latest)
        except StopIteration as error:
            # Let through, it would pass for the end of the stream.
            raise RuntimeError("the step raised StopIteration") from error
        except BaseException as error:
            keep_snapshot(error, latest)
            raise
        return self.latest

    def _idled(self, latest: S) -> S:
        self._idle += 1
        if self._idle > IDLE_LIMIT:
            raise RuntimeError(
                f"the run ended as '{latest.status}' after {latest.evaluations} evaluations, and "
                f"has repeated itself {IDLE_LIMIT:,} times: stop it with so.until(...)"
            )
        return self.step(latest)

    def __repr__(self) -> str:
        place = "not started" if self.latest is None else f"at iteration {self.latest.iteration}"
        return f"<Stream of {(self.describe() or Run()).algorithm}, {place}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # A steered step is a closure, so send the stages and wrap the step again on arrival.
        parts = self.algorithm, self.seed, self.stages, self.saved
        return Stream.of, parts, {"latest": self.latest}


def _iteration_under_way(stream: "weakref.ref[Stream[Any]]") -> int | None:
    if (alive := stream()) is None:
        return None
    return 0 if alive.latest is None else int(alive.latest.iteration) + 1


class Steering(ABC):
    """A stage that changes a run by wrapping its step: from `Stream` to `Stream`."""

    name: ClassVar[str] = "this stage"
    """Also the key in `memory` of the stage's `StageRecord`, if it keeps one."""

    @property
    def controls(self) -> str | None:
        """The field that this stage sets. It replaces an earlier stage that sets the same."""
        return None

    @abstractmethod
    def wrap(self, inner: Stream[S]) -> tuple[Callable[[S], S], Callable[[], S]]:
        """The new step and start, made from `inner.step` and `inner.first`.

        The step must accept a snapshot that this stage has not seen, as `resume` may give one.
        """

    def settings(self, algorithm: Algorithm[S], snapshot: S) -> Algorithm[S]:
        """The settings with which this stage steps from `snapshot`, if it changes them."""
        return algorithm

    def __call__(self, stream: Stream[S], /) -> Stream[S]:
        require_unstarted(self.name, stream)
        kept = [s for s in stream.stages if s.controls is None or s.controls != self.controls]
        return stream.with_stages((*kept, self))


class StageRecord(Record):
    """What a steering stage keeps in `memory`, under its name. A fork without it drops this."""

    def default_rule(self) -> Callable[[Any], bool] | None:
        """A stop rule for `solve` to use in place of the snapshot's own."""
        return None


def require_stream(stage: str, stream: object) -> None:
    if not isinstance(stream, Stream):
        raise TypeError(
            f"{stage} steers the run, so it needs a Stream, not a {type(stream).__name__}: "
            "move it before until, every, log and every other stage that only observes"
        )


def require_unstarted(stage: str, stream: Stream[Any]) -> None:
    require_stream(stage, stream)
    if stream.latest is not None:
        raise ValueError(
            f"{stage} cannot steer a stream that has started: apply it to a new stream, "
            "or put so.resume(stream.latest) before it"
        )


def keep_snapshot(error: BaseException, latest: object) -> None:
    """Let the exception that ends a run carry the work done so far. `Failed` has its own."""
    if latest is not None and not isinstance(error, Failed):
        if "snapshot" not in vars(error):
            error.add_note(
                "The latest snapshot is this exception's .snapshot (sys.last_value.snapshot)"
            )
        vars(error)["snapshot"] = latest
