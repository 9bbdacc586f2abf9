"""Check a stage. One that steers must leave a lawful stream; one that observes has its own laws."""

import copy
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any, TypeAlias

import attrs
import numpy as np

from streamopt.core.snapshot import CONVERGED, RUNNING, Snapshot
from streamopt.core.stream import Stream
from streamopt.evolution import cma_es
from streamopt.pipeline.flow import close
from streamopt.pipeline.rules import snapshots_in
from streamopt.support import checks
from streamopt.support.values import brief, same
from streamopt.testing.endurance import limited
from streamopt.testing.properties import require, require_equal
from streamopt.testing.report import WHOLE, Gaps, Report, checked
from streamopt.testing.streams import laws_of
from streamopt.testing.subjects import Factory, Subject, Trial, as_subject

AnyStage: TypeAlias = Callable[[Any], Iterable[Any]]

_LENGTH = 120  # Snapshots shown to an observer: a few of any usual period or patience.
_NO_SNAPSHOTS: Gaps = {WHOLE: "the stage yields no bare snapshots"}


def check_stage(
    stage: AnyStage,
    subject: Subject | Factory | None = None,
    examples: int = 4,
    *,
    skip: Collection[str] = (),
) -> Report:
    """Check a stage that observes or steers.

    A steering stage must leave a stream that obeys the laws. An observing stage has its own:

    - `reusable`: it does the same to a second run; so give `so.checkpoint` a spare path and
      `overwrite=True`.
    - `lazy`: it reads nothing before it is needed.
    - `faithful`: snapshots come out once each, in order and unchanged, but for `memory` and a
      reason to end.
    - `passes_final`: the last snapshot that it reads comes out.
    - `closes`, `raises`: it closes its input however it ends, and lets an error through.
    - `resumable`: after a resume it passes the same snapshots as in an unbroken run.
    - `bounded`: it does not keep every snapshot.

    Args:
        stage: What you would put in `so.pipe`. It is used many times.
        subject: A function from a seed to a stream that the stage fits, or a `Subject`. By
            default CMA-ES on a rugged function.
        examples: How many draws to try for each law of a steered stream.
        skip: The names of laws to leave out.

    Returns:
        The report.
    """
    checks.function("the stage", stage)
    inner = _RUGGED if subject is None else as_subject(subject)
    try:
        steers = isinstance(stage(_unreadable(inner.build(Trial(0)))), Stream)
    except _Broken:
        steers = False
    if steers:
        steered = attrs.evolve(inner, build=lambda trial: stage(inner.build(trial)))  # type: ignore[arg-type,return-value]
        return checked(laws_of(steered, examples), skip)
    run = list(limited(inner.build(Trial(0)), _LENGTH))
    observed = _Observed(stage, run)
    laws = ("reusable", "lazy", "faithful", "passes_final", "closes", "raises", "resumable")
    return checked({name: getattr(observed, name) for name in (*laws, "bounded")}, skip)


def _rastrigin(x: Any) -> float:
    return float(np.sum(x**2 + 10 * (1 - np.cos(2 * np.pi * x))))


_RUGGED = Subject(
    lambda trial: cma_es(trial.spy(_rastrigin), [(-4, 6)] * 5, seed=trial.seed),
    value_of=_rastrigin,
    inside=lambda x: bool(np.all((x >= -4) & (x <= 6))),
)


class _Broken(Exception):
    """What a stream raises, in place of an objective's error."""


def _unreadable(stream: Stream[Any]) -> Stream[Any]:
    """`stream`, made to raise if it is read, since an eager stage would read it for ever."""

    class Unread(Stream[Any]):
        def __next__(self) -> Any:
            raise _Broken

    return Unread.of(stream.algorithm, stream.seed, stream.stages, stream.saved)


class _Source(Iterator[Any]):
    """Copies of some snapshots, with a record of how they were read."""

    def __init__(self, snapshots: Sequence[Any], breaks: bool = False) -> None:
        self.snapshots, self.breaks = snapshots, breaks
        self.given: list[weakref.ref[Any]] = []
        self.is_closed = self.is_spent = False

    def __next__(self) -> Any:
        if self.is_closed or len(self.given) == len(self.snapshots):
            self.is_spent = not self.is_closed
            raise _Broken if self.breaks and self.is_spent else StopIteration
        snapshot = copy.copy(self.snapshots[len(self.given)])
        self.given.append(weakref.ref(snapshot))
        return snapshot

    def close(self) -> None:
        self.is_closed = True

    @property
    def latest(self) -> Any:
        return self.snapshots[len(self.given) - 1]


@attrs.frozen
class _Observed:
    """The laws of an observing stage, over the snapshots of one run."""

    stage: AnyStage
    run: list[Any]

    def ended(self, count: int | None = None) -> list[Any]:
        """The first `count` snapshots, as `until` would end them."""
        *earlier, last = self.run[:count]
        return [*earlier, last.changed(stopped_by=("a rule",))]

    def lazy(self) -> None:
        """Building reads nothing, and nothing is read before it is needed."""
        items = self.stage(source := _Source(self.ended()))
        cause = "it collects its input, or looks ahead, where a generator would yield at once"
        require(not source.given, "building the stage read from the stream", cause)
        late = 0
        for item in items:
            late += len(source.given) == len(self.run)
            newest = max((s.iteration for s in snapshots_in(item)), default=None)
            require(
                newest in (None, source.latest.iteration) and late <= 2,
                f"it read up to iteration {source.latest.iteration} before it gave "
                + (brief(item) if newest is None else f"iteration {newest}"),
                cause,
            )

    def reusable(self) -> None:
        """The same stage does the same to a second run. This law must be the first to use it."""
        items = self.stage(_Source(self.ended()))
        if not isinstance(items, Iterable) or isinstance(items, dict):
            raise TypeError(f"a stage returns an iterator, not {brief(items)}: is this a sink?")
        first = list(items)
        try:
            second = list(self.stage(_Source(self.ended())))
        except Exception as error:
            raise AssertionError(
                f"used again, it raised {type(error).__name__}; most likely it claims a file for "
                "one run (if by design, check lambda run: make_stage(new_path())(run))"
            ) from error
        require(
            same(first, second),
            f"used again, it gave {_described(second)}, not {_described(first)}",
            "it keeps its state in the stage or in a global, not inside the generator",
        )

    def faithful(self) -> Gaps:
        """Snapshots come out once each, in order, and as the run made them, `memory` aside."""
        run, originals = self.ended(), copy.deepcopy(self.ended())
        items = list(self.stage(iter(run)))
        cause = "it tries to steer, which only so.steer or a so.Steering can do"
        for snapshot, original in zip(run, originals, strict=True):
            require_equal(snapshot, original, "it changed a snapshot in place", cause)
        if not _are_snapshots(items):
            return {"what it yields": "those are no bare snapshots"}
        for before, after in pairwise(item.iteration for item in items):
            finding = f"iteration {after} came out after iteration {before}"
            require(before < after, finding, "the final snapshot is yielded by two branches")
        by_iteration = {snapshot.iteration: snapshot for snapshot in run}
        for item in items:
            require(item.iteration in by_iteration, f"it made up iteration {item.iteration}", cause)
            made = by_iteration[item.iteration]
            status = made.status if item is items[-1] else item.status  # It may end the run.
            plain = item.changed(memory=made.memory, stopped_by=made.stopped_by, status=status)
            require_equal(plain, made, "it yields a snapshot that differs from the run's", cause)
        return None

    def passes_final(self) -> Gaps:
        """The last snapshot that it reads comes out, with the reason why the run ended."""
        if not _are_snapshots(list(self.stage(_Source(self.ended())))):
            return _NO_SNAPSHOTS
        for count in [*range(1, min(len(self.run), 25)), len(self.run)]:
            *earlier, last = self.run[:count]
            for run in (self.ended(count), [*earlier, last.changed(status=CONVERGED)]):
                items, read = list(self.stage(source := _Source(run))), source.latest
                require(
                    items
                    and items[-1].iteration == read.iteration
                    and set(items[-1].stopped_by) >= set(read.stopped_by)
                    and read.status in (RUNNING, items[-1].status),
                    f"of a run that ended at {read.iteration}, it gave {_described(items)}",
                    "it drops a snapshot that has stopped_by or a final status, or stops before "
                    "it yields, and so.last would get an earlier one",
                )
        return None

    def closes(self) -> None:
        """However it ends, it closes what is upstream, so that a checkpoint there is written."""
        for count in (1, 3, None):
            items = iter(self.stage(source := _Source(self.ended())))
            list(islice(items, count))
            close(items)
            how = "it ended" if count is None else f"it was closed after {count} items"
            require(
                source.is_closed or len(source.given) == len(self.run),
                f"{how}, and left its input open",
                "it lacks @so.observer",
            )

    def raises(self) -> None:
        """An error upstream gets through."""
        source = _Source(self.run[: min(5, len(self.run) - 1)], breaks=True)
        with suppress(_Broken):
            list(self.stage(source))
            finding = "an error in the stream passed for the end of the run"
            require(not source.is_spent, finding, "an except, or a return in finally, hides it")

    def resumable(self) -> Gaps:
        """After a resume at any snapshot, it passes the same ones as in an unbroken run."""
        run = self.ended()
        whole = list(self.stage(source := _Source(run)))
        if not _are_snapshots(whole):
            return _NO_SNAPSHOTS
        for place in range(1, len(source.given) - 1):
            saved = run[place].iteration
            # A checkpoint after the stage has what the stage put in `memory`.
            opening = next((s for s in whole if s.iteration == saved), run[place])
            rest = self.stage(_Source([opening, *run[place + 1 :]]))
            found, expected = ([s for s in each if s.iteration > saved] for each in (rest, whole))
            require(
                [s.iteration for s in found] == [s.iteration for s in expected],
                f"resumed at iteration {saved}, it gave {_described(found)}, not "
                f"{_described(expected)}",
                "it counts for itself, where it should read iteration or best_iteration",
            )
        return None

    def bounded(self) -> None:
        """It does not hold on to every snapshot."""
        last = self.run[-1].changed(status=RUNNING)
        more = [last.changed(iteration=last.iteration + n) for n in range(1, 10 * _LENGTH)]
        source = _Source([*self.run[:-1], last, *more])
        for _ in self.stage(source):
            held = sum(each() is not None for each in source.given)
            finding = f"it holds {held} of the {len(source.given)} snapshots that it has read"
            require(held < 9 * _LENGTH, finding, "a list grows where a deque with a limit would do")


def _are_snapshots(items: list[Any]) -> bool:
    return all(isinstance(item, Snapshot) for item in items)


def _described(items: list[Any]) -> str:
    if not items or not _are_snapshots(items):
        return brief(items) if items else "nothing"
    numbers = [str(item.iteration) for item in items]
    return "iterations " + ", ".join(
        numbers if len(items) < 7 else [*numbers[:4], "...", numbers[-1]]
    )
