"""Stages that watch a run without changing it: generators over any iterable of snapshots."""

import functools
import logging
import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

from streamopt.core import checks
from streamopt.core.record import brief
from streamopt.core.snapshot import S, Snapshot
from streamopt.core.status import RUNNING
from streamopt.pipeline.stopping import Predicate, Rule, as_rule


def close(snapshots: object) -> None:
    """Let upstream stages finish now. A `Stream` has no `close`, so it stays open."""
    closer = getattr(snapshots, "close", None)
    if closer is not None:
        closer()


class Observer(ABC):
    """A stage from snapshots to snapshots. It closes what is upstream when it ends."""

    @abstractmethod
    def __call__(self, snapshots: Iterable[S], /) -> Iterator[S]: ...


class until(Observer):
    """End with the first snapshot on which a rule fires or the run is no longer running.

    That snapshot is yielded, with the reasons in `stopped_by`.
    """

    def __init__(self, *rules: Predicate) -> None:
        self.rule = any_of(rules)

    def __call__(self, snapshots: Iterable[S], /) -> Generator[S, None, None]:
        rule = self.rule.afresh()
        fires = rule.holds
        try:
            for snapshot in snapshots:
                if fires(snapshot) or snapshot.status != RUNNING:
                    break
                yield snapshot
            else:
                return
        finally:
            close(snapshots)
        yield stopped(snapshot, rule)


_NEVER = Rule("never", lambda snapshot: False)


def any_of(rules: Iterable[Predicate]) -> Rule:
    parts = [as_rule(rule) for rule in rules]
    return functools.reduce(operator.or_, parts) if parts else _NEVER


def stopped(snapshot: S, rule: Rule) -> S:
    """`snapshot` with the reasons for which `rule` or its status ends the run."""
    reasons = rule.reasons(snapshot)
    if snapshot.status != RUNNING:
        reasons += (str(snapshot.status),)
    # A predicate with state of its own may not fire a second time.
    return snapshot.changed(stopped_by=snapshot.stopped_by + (reasons or (rule.name,)))


class every(Observer):
    """Pass one snapshot in each `n` iterations, and always the first and the final one."""

    def __init__(self, n: int) -> None:
        self.n = checks.whole("n", n, least=1)

    def __call__(self, snapshots: Iterable[S], /) -> Generator[S, None, None]:
        n, due, held = self.n, -1, None
        try:
            for snapshot in snapshots:
                if snapshot.iteration >= due or snapshot.status != RUNNING or snapshot.stopped_by:
                    due, held = (snapshot.iteration // n + 1) * n, None
                    yield snapshot
                else:
                    held = snapshot
        finally:
            close(snapshots)
        if held is not None:
            yield held


class improvements(Observer):
    """Pass the snapshots whose `best` is new, and always the first and the final one."""

    def __call__(self, snapshots: Iterable[S], /) -> Generator[S, None, None]:
        seen, held = None, None
        try:
            for snapshot in snapshots:
                improved_at = snapshot.best_iteration
                if improved_at != seen or snapshot.status != RUNNING or snapshot.stopped_by:
                    seen, held = improved_at, None
                    yield snapshot
                else:
                    held = snapshot
        finally:
            close(snapshots)
        if held is not None:
            yield held


class tap(Observer):
    """Call `function` on each snapshot, for its effect."""

    def __init__(self, function: Callable[[Any], object]) -> None:
        self.function = checks.function("tap's argument", function)

    def __call__(self, snapshots: Iterable[S], /) -> Generator[S, None, None]:
        function = self.function
        try:
            for snapshot in snapshots:
                function(snapshot)
                yield snapshot
        finally:
            close(snapshots)


class log(Observer):
    """Log a line each `every` iterations, and for the first and the final snapshot.

    Lines go to the `streamopt` logger at level INFO, or to standard error if the program has
    set up no logging. Every snapshot passes through.
    """

    def __init__(self, every: int = 1, logger: logging.Logger | None = None) -> None:
        self.every = checks.whole("every", every, least=1)
        self.logger = logger or _LOGGER

    def __call__(self, snapshots: Iterable[S], /) -> Generator[S, None, None]:
        n, due, held = self.every, -1, None
        try:
            for snapshot in snapshots:
                if snapshot.iteration >= due or snapshot.status != RUNNING or snapshot.stopped_by:
                    due, held = (snapshot.iteration // n + 1) * n, None
                    self._write(snapshot)
                else:
                    held = snapshot
                yield snapshot
        finally:
            close(snapshots)
            if held is not None:
                self._write(held)

    def _write(self, snapshot: Snapshot) -> None:
        if not self.logger.isEnabledFor(logging.INFO):
            return
        if self.logger.hasHandlers():
            self.logger.info("%s", _line(snapshot), extra={"snapshot": snapshot})
        else:
            print(_line(snapshot), file=sys.stderr)


_LOGGER = logging.getLogger("streamopt")
if _LOGGER.level == logging.NOTSET:
    _LOGGER.setLevel(logging.INFO)  # Whoever adds the stage wants its lines.


def _line(snapshot: Snapshot) -> str:
    fields = ["iteration", "evaluations", "best_value", *snapshot.schedulable]
    if snapshot.violation:
        fields.append("violation")
    if snapshot.stopped_by:
        fields.append("stopped_by")
    elif snapshot.status != RUNNING:
        fields.append("status")
    shown = (f"{name}={brief(getattr(snapshot, name))}" for name in fields)
    return f"{snapshot.run.algorithm} {' '.join(shown)}"
