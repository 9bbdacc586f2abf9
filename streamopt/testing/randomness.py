"""The law that each step draws anew."""

from collections.abc import Callable
from itertools import islice, pairwise
from typing import Any
from unittest import mock

import numpy as np
from toolz import dissoc

from streamopt.core.randomness import drawing
from streamopt.core.snapshot import RUNNING
from streamopt.core.stream import Stream
from streamopt.support.values import same
from streamopt.testing.laws import OWN_GENERATOR
from streamopt.testing.properties import require
from streamopt.testing.report import WHOLE, Gaps
from streamopt.testing.subjects import Subject, Trial

_PROBES = 8
_LEAP = 10_007  # Iterations: past any block or epoch that rightly shares one generator.


def fresh(subject: Subject, trial: Trial, steps: int) -> Gaps:
    """A step's draws depend on the seed, and are not those of every other step.

    Where the generators can be watched they are compared. Where they cannot, a step must not
    depend on the seed while it ignores every count of how far the run has come.
    """
    stream = subject.build(trial)
    run = _running(stream)
    if len(run) < _PROBES // 2:
        return {WHOLE: f"the run ended within {len(run)} steps"}
    counters = [name for name in run[0].__getstate__() if _counts_up(run, name)]

    def later(s: Any) -> Any:
        leaps = dict.fromkeys(counters, 1) | {"iteration": _LEAP, "evaluations": _LEAP}
        return s.changed(**{name: getattr(s, name) + leap for name, leap in leaps.items()})

    def outcome(s: Any) -> Any:
        trial.seen.clear()
        fields = stream.step(s).__getstate__()
        return [*trial.seen] or dissoc(fields, *counters, "evaluations", "best_iteration", "run")

    def lent(s: Any) -> set[str]:
        return _generators(stream, s)

    if all(states := [lent(s) for s in run]):
        reuses = all(each == states[0] for each in states) and _alike(lent, run[0], later(run[0]))
        if subject.seeded:
            other = subject.build(Trial((trial.seed or 0) + 1))
            ignores = states == [_generators(other, s) for s in _running(other)]
            require(not ignores, "the steps draw the same numbers from any seed", OWN_GENERATOR)
    else:
        reseeded = [s.changed(run=s.run.changed(seed=(s.run.seed or 0) ^ 1)) for s in run]
        drew = sum(not _alike(outcome, *pair) for pair in zip(run, reseeded, strict=True))
        reuses = drew > len(run) / 2 and all(_alike(outcome, s, later(s)) for s in run)
    require(not reuses, "every step draws the same numbers", OWN_GENERATOR)
    return None


def _running(stream: Stream[Any]) -> list[Any]:
    return [snapshot for snapshot in islice(stream, _PROBES) if snapshot.status == RUNNING]


def _counts_up(run: list[Any], name: str) -> bool:
    values = [getattr(snapshot, name, None) for snapshot in run]
    return all(type(each) is int for each in values) and all(
        a < b
        for a, b in pairwise(map(int, values))  # type: ignore[arg-type]
    )


def _alike(read: Callable[[Any], Any], snapshot: Any, altered: Any) -> bool:
    expected = read(snapshot)
    try:
        return same(expected, read(altered))
    except Exception:  # The step has noticed the change, which is all that is asked.
        return False


def _generators(stream: Stream[Any], snapshot: Any) -> set[str]:
    """The first state of each generator that a step gets from `drawing` or `default_rng`."""
    states = set()

    def watched(make: Callable[..., Any]) -> Callable[..., Any]:
        def made(*args: Any, **options: Any) -> Any:
            rng = make(*args, **options)
            states.add(repr(rng.bit_generator.state))
            return rng

        return made

    with (
        mock.patch.object(drawing, "__enter__", watched(drawing.__enter__)),
        mock.patch.object(np.random, "default_rng", watched(np.random.default_rng)),
    ):
        stream.step(snapshot)
    return states
