"""The laws that every stream obeys, as Hypothesis properties. Each raises `AssertionError`."""

import copy
import io
import pickle
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, pairwise
from typing import Any

import attrs
import hypothesis
import numpy as np
from hypothesis import strategies as st

from streamopt.core.record import Record
from streamopt.core.snapshot import RUNNING, Status
from streamopt.core.stream import Stream
from streamopt.pipeline.files import read, write
from streamopt.pipeline.resuming import resume
from streamopt.spaces.reading import as_space
from streamopt.support import checks
from streamopt.support.threads import threads
from streamopt.support.values import same
from streamopt.testing.properties import for_all, global_random_state, require, require_equal
from streamopt.testing.strategies import KnownOptimum, objectives, seeds
from streamopt.testing.subjects import Factory, Subject, Trial, as_subject, contains

Law = Callable[[Subject, Trial, int], None]


def pure(subject: Subject, trial: Trial, steps: int) -> None:
    """A step gives the same result each time, and changes no snapshot."""
    stream = subject.build(trial)
    snapshots, copies = [], []
    for snapshot in islice(stream, steps + 1):
        snapshots.append(snapshot)
        copies.append(copy.deepcopy(snapshot))
    for before, after in reversed(list(pairwise(snapshots))):
        require_equal(stream.step(before), after, "a second call of the step gave another result")
    for snapshot, original in zip(snapshots, copies, strict=True):
        require_equal(snapshot, original, "a step changed an earlier snapshot")
        for each in (snapshot, original):
            require(not any(a.flags.writeable for a in _arrays(each)), "an array is writable")
    ended = attrs.evolve(snapshots[-1], status=Status.CONVERGED)
    expected = attrs.evolve(ended, iteration=ended.iteration + 1)
    require_equal(stream.step(ended), expected, "a step changed a run that had ended")


def replayable(subject: Subject, trial: Trial, steps: int) -> None:
    """A seed fixes the run, an unseeded run records its seed, and no global state is used."""
    state = global_random_state()
    in_turn = zip(subject.build(trial), subject.build(trial), strict=True)
    for one, other in islice(in_turn, steps + 1):
        require_equal(one, other, "two streams with one seed differ")
    if subject.seeded:
        unseeded = _nth(subject.build(Trial(None)), steps)
        require(unseeded.run.seed is not None, "an unseeded run did not record its seed")
        replayed = _nth(subject.build(Trial(unseeded.run.seed)), steps)
        require_equal(unseeded, replayed, "the recorded seed did not replay the run")
    require(same(state, global_random_state()), "the run used a global random state")


def resumable(subject: Subject, trial: Trial, steps: int) -> None:
    """A run goes on bit for bit from a stored snapshot, in a stream built with any seed."""
    whole = list(islice(subject.build(trial), steps + 4))
    copies = [through_a_file(whole[steps])]
    if "<locals>" not in type(whole[steps]).__qualname__:  # No class made in a function pickles.
        copies.append(pickle.loads(pickle.dumps(whole[steps])))
    for stored in copies:
        require(not any(a.flags.writeable for a in _arrays(stored)), "a stored array is writable")
        rest = resume(stored)(subject.build(Trial(12345)))
        for expected, resumed in zip(whole[steps:], rest, strict=False):
            require_equal(expected, resumed, "the resumed run differs")


def lazy(subject: Subject, trial: Trial, steps: int) -> None:
    """Building and reading evaluate nothing, and a stream keeps no earlier snapshot."""
    stream = subject.build(trial)
    require(not trial.seen, "building the stream evaluated the objective")
    earlier = [weakref.ref(snapshot) for snapshot in islice(stream, steps + 3)][1:-1]
    spent, latest = len(trial.seen), stream.latest
    require(latest is not None and latest.iteration == steps + 2, "a step is not one iteration")
    require(len(repr(latest).splitlines()) <= 40, "the repr does not fit a screen")
    require(len(trial.seen) == spent, "reading a snapshot evaluated the objective")
    require(not any(ref() is not None for ref in earlier), "an earlier snapshot is still held")


def honest(subject: Subject, trial: Trial, steps: int) -> None:
    """`best_value` is the value of `best`, the counts are true, and the invariant holds."""
    before = None
    for snapshot in islice(subject.build(trial), steps + 1):
        where = f"at iteration {snapshot.iteration}"
        if subject.counts_points and trial.seen:
            require(
                snapshot.evaluations == len(trial.seen),
                f"{where}, evaluations is {snapshot.evaluations}, not {len(trial.seen)}",
            )
        if subject.value_of is not None and snapshot.status in (RUNNING, Status.CONVERGED):
            truth = subject.value_of(snapshot.best)
            require(
                np.allclose(snapshot.best_value, truth, rtol=1e-9, atol=0, equal_nan=True),
                f"{where}, best_value is {snapshot.best_value}, but best is worth {truth}",
            )
        require(snapshot.best_iteration <= snapshot.iteration, "best_iteration is in the future")
        if before is not None and subject.invariant is not None:
            require(subject.invariant(before, snapshot), f"{where}, the invariant broke")
        before = snapshot


def in_bounds(subject: Subject, trial: Trial, steps: int) -> None:
    """The objective never sees a point outside the space."""
    if subject.inside is not None:
        final = _nth(subject.build(trial), steps)
        for point in trial.seen or [final.best]:
            require(subject.inside(point), f"{point} is outside the space")


def unit_free(subject: Subject, trial: Trial, steps: int) -> None:
    """Rescaling the objective or the space gives the rescaled solution."""
    if subject.unscaled is None:
        return
    plain = _nth(subject.build(trial), steps)
    expected = subject.unscaled(plain.best, trial)
    for x_scale, f_scale in [(2.0**-40, 2.0**60), (2.0**30, 2.0**-70)]:
        rescaled = Trial(trial.seed, x_scale, f_scale)
        final = _nth(subject.build(rescaled), steps)
        found = subject.unscaled(final.best, rescaled)
        require(
            final.status == plain.status
            and np.allclose(found, expected, rtol=1e-8, atol=0, equal_nan=True),
            f"with x times {x_scale} and f times {f_scale}, best is {found}, not {expected}",
        )


def thread_free(subject: Subject, trial: Trial, steps: int) -> None:
    """Results do not depend on the number of threads."""
    with threads(1):
        alone = _nth(subject.build(trial), steps)
    with threads(3):
        require_equal(alone, _nth(subject.build(trial), steps), "one and three threads differ")


LAWS: dict[str, Law] = {
    law.__name__: law
    for law in (pure, replayable, resumable, lazy, honest, in_bounds, unit_free, thread_free)
}


def check_law(name: str, subject: Subject | Factory, examples: int = 8, **known: Any) -> None:
    """Check one law.

    Args:
        name: A key of `LAWS`.
        subject: A function from a seed to a new stream, or a `Subject`.
        examples: How many draws to try.
        **known: Fields of `Subject`, such as `value_of`.
    """
    checks.one_of("the law", name, LAWS)
    described = as_subject(subject, **known)

    @for_all(examples, seed=seeds(), steps=st.integers(0, described.steps))
    @hypothesis.example(seed=0, steps=described.steps)
    def holds(seed: int, steps: int) -> None:
        _apply(name, described, seed, steps)


def check_laws(subject: Subject | Factory, examples: int = 8, **known: Any) -> None:
    """Check every law, over seeds and numbers of steps that Hypothesis draws.

    Args:
        subject: A function from a seed to a new stream, or a `Subject`.
        examples: How many draws to try for each law.
        **known: Fields of `Subject`, such as `value_of`. A stream that has a `Problem`
            supplies `value_of` and `inside` itself.
    """
    described = as_subject(subject, **known)
    for name in LAWS:
        check_law(name, described, examples)


def check_optimiser(
    optimiser: Callable[..., Stream[Any]],
    problems: st.SearchStrategy[KnownOptimum] | None = None,
    examples: int = 20,
    steps: int = 5,
) -> None:
    """Check every law on drawn problems, watching each point that the objective is given.

    Args:
        optimiser: A function `(objective, space, seed=, maximize=) -> Stream`.
        problems: By default `strategies.objectives()`, which are over boxes of real numbers.
        examples: How many problems to try.
        steps: How many steps to take on each.
    """

    @for_all(examples, problem=objectives() if problems is None else problems, seed=seeds())
    def holds(problem: KnownOptimum, seed: int) -> None:
        def build(trial: Trial) -> Stream[Any]:
            objective = trial.spy(lambda x: trial.f_scale * problem.objective(x))
            return optimiser(objective, problem.space, seed=trial.seed, maximize=problem.maximize)

        space = as_space(problem.space)
        subject = Subject(
            build,
            value_of=problem.objective,
            inside=partial(contains, space),
            unscaled=lambda best, trial: space.encode(best),
        )
        for name in LAWS:
            _apply(name, subject, seed, steps)


def _apply(name: str, subject: Subject, seed: int, steps: int) -> None:
    try:
        LAWS[name](subject, Trial(seed), steps)
    except AssertionError as error:
        error.add_note(f"This breaks the law {name!r}. {LAWS[name].__doc__}")
        raise


def through_a_file(snapshot: Any) -> Any:
    """`snapshot` after a round trip through the checkpoint format, in memory."""
    file = io.BytesIO()
    write(snapshot, file, allow_pickle=True)
    return read(file, allow_pickle=True)


def _nth(stream: Stream[Any], steps: int) -> Any:
    return next(islice(stream, steps, None))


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
