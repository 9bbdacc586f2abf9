"""The laws that show within a few steps of any stream. Each raises `AssertionError`."""

import copy
import io
import pickle
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, pairwise
from typing import Any

import attrs
import numpy as np

from streamopt.core.record import Record
from streamopt.core.snapshot import RUNNING, Status
from streamopt.core.stream import Stream
from streamopt.pipeline.files import read, write
from streamopt.pipeline.resuming import resume
from streamopt.support.threads import threads
from streamopt.support.values import brief, same
from streamopt.testing.properties import global_random_state, require, require_equal
from streamopt.testing.report import WHOLE, Gaps
from streamopt.testing.subjects import Subject, Trial

HIDDEN_STATE = "something that a step needs, such as a count or a generator, is not in the snapshot"
OWN_GENERATOR = "its draws do not all come from so.drawing(s.run.seed, s.iteration)"
NOT_CLIPPED = "a point is not clipped to its own bounds as the last thing before it is evaluated"
ABSOLUTE = "a step size, tolerance or threshold is an absolute constant"
_NO_SPY = "the objective is not wrapped in trial.spy"


def pure(subject: Subject, trial: Trial, steps: int) -> None:
    """A step gives the same result each time, and changes no snapshot."""
    stream = subject.build(attrs.evolve(trial, spoils=False))
    snapshots = repeatable(stream, islice(stream, steps + 1))
    ended = attrs.evolve(snapshots[-1], status=Status.CONVERGED)
    expected = attrs.evolve(ended, iteration=ended.iteration + 1)
    require_equal(stream.step(ended), expected, "a step changed a run that had ended")
    if trial.seen:
        require_equal(
            _nth(subject.build(attrs.evolve(trial, spoils=False)), steps),
            snapshots[-1],
            "a second stream differs",
            f"{HIDDEN_STATE}, or {OWN_GENERATOR}",
        )
        finding = "the run changes if the objective overwrites its argument, as it may"
        cause = "it is handed an array that is still in use: hand it a copy"
        try:
            spoilt = _nth(subject.build(trial), steps)
        except Exception as error:
            raise AssertionError(f"{finding}; most likely {cause}") from error
        require(spoilt == snapshots[-1], finding, cause)


def repeatable(stream: Stream[Any], run: Iterable[Any]) -> list[Any]:
    """The snapshots of `run`, once each step of `stream` has been taken again, out of order."""
    snapshots, copies = [], []
    for snapshot in run:
        snapshots.append(snapshot)
        copies.append(copy.deepcopy(snapshot))
    pairs = list(pairwise(snapshots))
    # Forwards, a failure shows at its first iteration. Backwards, so does a memory of the last.
    for before, after in pairs + pairs[-2::-1][:3]:
        require_equal(
            stream.step(before),
            after,
            "a second call of the step gave another result",
            f"{HIDDEN_STATE}, or {OWN_GENERATOR}",
        )
    for snapshot, original in zip(snapshots, copies, strict=True):
        cause = "it changes a list or a dict in place"
        require_equal(snapshot, original, "a step changed an earlier snapshot", cause)
        _require_locked(snapshot, original)
    return snapshots


def replayable(subject: Subject, trial: Trial, steps: int) -> Gaps:
    """A seed fixes the run, an unseeded run records its seed, and no global state is used."""
    with no_global_draws():
        in_turn = zip(subject.build(trial), subject.build(trial), strict=True)
        for one, other in islice(in_turn, steps + 1):
            require_equal(one, other, "two streams with one seed differ", OWN_GENERATOR)
        if not subject.seeded:
            return {"run.seed": "the stream takes no seed"}
        unseeded = _nth(subject.build(Trial(None)), steps)
        cause = "so.resolve_seed(seed) is not what goes into so.Run"
        require(unseeded.run.seed is not None, "an unseeded run did not record its seed", cause)
        replayed = _nth(subject.build(Trial(unseeded.run.seed)), steps)
        require_equal(unseeded, replayed, "the recorded seed gave a run that differs", cause)
    return None


@contextmanager
def no_global_draws() -> Iterator[None]:
    state = global_random_state()
    yield
    cause = "it calls a function of np.random or random, not a method of the generator it is lent"
    require(same(state, global_random_state()), "the run used a global random state", cause)


def resumable(subject: Subject, trial: Trial, steps: int) -> None:
    """A run goes on bit for bit from a stored snapshot, in a stream built with any seed."""
    require_resumes(subject, list(islice(subject.build(trial), steps, steps + 4)))


def require_resumes(subject: Subject, run: Sequence[Any]) -> None:
    """A new stream must give the rest of `run` from a stored copy of its first snapshot."""
    copies = [through_a_file(run[0])]
    if "<locals>" not in type(run[0]).__qualname__:  # No class made in a function pickles.
        copies.append(pickle.loads(pickle.dumps(run[0])))
    for stored in copies:
        _require_locked(stored)
        rest = resume(stored)(subject.build(Trial(12345)))
        for expected, resumed in zip(run, rest, strict=False):
            cause = f"{HIDDEN_STATE}, or the seed is not read from s.run.seed"
            require_equal(expected, resumed, "the resumed run differs", cause)


def lazy(subject: Subject, trial: Trial, steps: int) -> Gaps:
    """Building and reading evaluate nothing, and a stream keeps no earlier snapshot."""
    stream = subject.build(trial)
    cause = "the stream is given its first snapshot, not a function that makes it"
    require(not trial.seen, "building the stream evaluated the objective", cause)
    earlier = [weakref.ref(snapshot) for snapshot in islice(stream, steps + 3)][1:-1]
    spent, latest = len(trial.seen), stream.latest
    require(
        latest is not None and latest.iteration == steps + 2,
        "a step is not one iteration",
        "the start is not at iteration 0, or a step does not add 1",
    )
    require(len(repr(latest).splitlines()) <= 40, "the repr does not fit a screen")
    require(len(trial.seen) == spent, "reading a snapshot evaluated the objective")
    require(
        not any(ref() is not None for ref in earlier),
        "an earlier snapshot is still held",
        "a list, a cache or a later snapshot refers to it",
    )
    return None if trial.seen else {"evaluations": _NO_SPY}


def honest(subject: Subject, trial: Trial, steps: int) -> Gaps:
    """`best_value` is the value of `best`, the counts are true, and the invariant holds."""
    list(audited(subject, trial, islice(subject.build(trial), steps + 1)))
    gaps = {
        "best_value": subject.value_of is None and "it needs value_of=",
        "invariant": subject.invariant is None and "it needs invariant=",
        "evaluations": (not subject.counts_points and "counts_points is False")
        or (not trial.seen and _NO_SPY),
    }
    return {part: reason for part, reason in gaps.items() if reason}


def audited(subject: Subject, trial: Trial, run: Iterable[Any]) -> Iterator[Any]:
    """The snapshots of `run`, each checked for honesty as it passes."""
    before = None
    for s in run:
        where, least = f"at iteration {s.iteration}", 0 if before is None else before.evaluations
        miscount = "the count is not raised by the number of points that each step evaluates"
        require(s.evaluations >= least, f"{where}, evaluations fell to {s.evaluations}", miscount)
        if subject.counts_points and trial.seen:
            finding = f"{where}, evaluations is {s.evaluations}, not {len(trial.seen)}"
            require(s.evaluations == len(trial.seen), finding, miscount)
        if subject.value_of is not None and s.status in (RUNNING, Status.CONVERGED):
            truth = subject.value_of(s.best)
            require(
                np.allclose(s.best_value, truth, rtol=1e-9, atol=0, equal_nan=True),
                f"{where}, best_value is {s.best_value}, but best is worth {truth}",
                "the two are not set together, or the value has lost the user's sign",
            )
        require(s.best_iteration <= s.iteration, f"{where}, best_iteration is in the future")
        if before is not None and subject.invariant is not None:
            require(
                subject.invariant(before, s),
                f"{where}, the invariant broke, as best_value went from {before.best_value} to "
                f"{s.best_value}",
                "the new state replaces the old with no comparison, or with one the wrong way",
            )
        yield (before := s)


def in_bounds(subject: Subject, trial: Trial, steps: int) -> Gaps:
    """The objective never sees a point outside the space."""
    if subject.inside is None:
        return {WHOLE: "it needs inside="}
    bests = [snapshot.best for snapshot in islice(subject.build(trial), steps + 1)]
    require_inside(subject, trial.seen or bests)
    return None if trial.seen else {"points other than best": _NO_SPY}


def require_inside(subject: Subject, points: Iterable[Any]) -> None:
    for point in points:
        if subject.inside is not None and not subject.inside(point):
            require(False, f"{brief(point)} is outside the space", NOT_CLIPPED)


def unit_free(subject: Subject, trial: Trial, steps: int) -> Gaps:
    """Rescaling the objective or the space gives the rescaled solution."""
    if subject.unscaled is None:
        return {WHOLE: "it needs unscaled=, and a Subject that applies the trial's scales"}
    plain = _nth(subject.build(trial), steps)
    gaps = {
        name: f"the subject does not apply trial.{name}"
        for name, doubled in [
            ("x_scale", Trial(trial.seed, 2, 1)),
            ("f_scale", Trial(trial.seed, 1, 2)),
        ]
        if _nth(subject.build(doubled), steps) == plain
    }
    if len(gaps) == 2:
        return {WHOLE: "the subject applies neither trial.x_scale nor trial.f_scale"}
    expected = subject.unscaled(plain.best, trial)
    for x_power, f_power in [(-40, 60), (30, -70)]:
        rescaled = Trial(trial.seed, 2.0**x_power, 2.0**f_power)
        final = _nth(subject.build(rescaled), steps)
        found = subject.unscaled(final.best, rescaled)
        require(
            final.status == plain.status
            and np.allclose(found, expected, rtol=1e-8, atol=0, equal_nan=True),
            f"with x times 2**{x_power} and f times 2**{f_power}, the run is '{final.status}' at "
            f"{found}, not '{plain.status}' at {expected}",
            ABSOLUTE,
        )
    return gaps


def thread_free(subject: Subject, trial: Trial, steps: int) -> None:
    """Results do not depend on the number of threads."""
    with threads(1):
        alone = _nth(subject.build(trial), steps)
    with threads(3):
        shared = _nth(subject.build(trial), steps)
    cause = "blocks, sums or draws are split by the number of threads"
    require_equal(alone, shared, "one and three threads differ", cause)


def through_a_file(snapshot: Any) -> Any:
    """`snapshot` after a round trip through the checkpoint format, in memory."""
    file = io.BytesIO()
    write(snapshot, file, allow_pickle=True)
    return read(file, allow_pickle=True)


def _nth(stream: Stream[Any], steps: int) -> Any:
    return next(islice(stream, steps, None))


def _require_locked(*snapshots: Any) -> None:
    require(
        not any(array.flags.writeable for array in _arrays(snapshots)),
        "an array in a snapshot is writable",
        "it lies in a tuple or a dict that was given to changed: use attrs.evolve",
    )


def _arrays(value: Any) -> Iterator[np.ndarray[Any, Any]]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, Record):
        yield from _arrays(value.__getstate__())
    elif isinstance(value, tuple):
        for part in value:
            yield from _arrays(part)
    elif isinstance(value, dict):
        yield from _arrays(tuple(value.values()))
