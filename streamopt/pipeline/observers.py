"""Stages that watch a run without changing it: generators over any iterable of snapshots."""

import functools
import inspect
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable
from types import GeneratorType
from typing import Any
from weakref import WeakKeyDictionary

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


def require_snapshots(stage: str, snapshots: object) -> None:
    if isinstance(snapshots, Snapshot | Rule | dict):
        raise TypeError(
            f"{stage} needs snapshots, not a {type(snapshots).__name__}: a pipeline has a stream "
            "first, stop rules inside so.until(...), and last, solve or history at its end"
        )


class Plan:
    """What the stages of one pipeline know of each other, whatever their order.

    Attributes:
        source: What the first observing stage was given, usually a `Stream`.
        rules: The stop rules of `solve` and each `until`, added as they begin. So a stage that
            is beginning sees those after it, and one that has had a snapshot sees all.
    """

    def __init__(self, source: object) -> None:
        self.source = source
        self.rules: list[Rule] = []


# Kept beside the generators, since wrapping them would slow every snapshot.
_PLANS: WeakKeyDictionary[object, Plan] = WeakKeyDictionary()


def plan_of(snapshots: object) -> Plan:
    known = _PLANS.get(snapshots) if type(snapshots) is GeneratorType else None
    return known or Plan(snapshots)


class Observer(ABC):
    """A stage from snapshots to snapshots. It closes what is upstream when it ends."""

    def __call__(self, snapshots: Iterable[S], /) -> Generator[S, None, None]:
        require_snapshots(type(self).__name__, snapshots)
        plan = plan_of(snapshots)
        observed = self.observe(snapshots, plan)
        _PLANS[observed] = plan
        return observed

    @abstractmethod
    def observe(self, snapshots: Iterable[S], plan: Plan) -> Generator[S, None, None]: ...


class until(Observer):
    """End with the first snapshot on which a rule fires or the run is no longer running.

    That snapshot is yielded, with the reasons in `stopped_by`.
    """

    def __init__(self, *rules: Predicate) -> None:
        self.rule = any_of(rules)

    def observe(self, snapshots: Iterable[S], plan: Plan) -> Generator[S, None, None]:
        rule = self.rule.afresh()
        plan.rules.append(rule)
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

    def observe(self, snapshots: Iterable[S], plan: Plan) -> Generator[S, None, None]:
        n = self.n
        return _thinned(snapshots, lambda snapshot: snapshot.iteration // n)


class improvements(Observer):
    """Pass the snapshots whose `best` is new, and always the first and the final one."""

    def observe(self, snapshots: Iterable[S], plan: Plan) -> Generator[S, None, None]:
        mark: Callable[[Any], object] = operator.attrgetter("best_iteration")
        if plan.rules:
            # A later stop rule would wait for ever on a run that has stopped improving.
            ends = any_of(plan.rules).holds
            mark = lambda s: object() if ends(s) else s.best_iteration  # noqa: E731
        yield from _thinned(snapshots, mark)


def _thinned(snapshots: Iterable[S], mark: Callable[[S], object]) -> Generator[S, None, None]:
    """The first snapshot, the final one, and each at which `mark` changes."""
    seen, held = object(), None
    try:
        for snapshot in snapshots:
            if (now := mark(snapshot)) != seen or snapshot.status != RUNNING or snapshot.stopped_by:
                seen, held = now, None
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

    def observe(self, snapshots: Iterable[S], plan: Plan) -> Generator[S, None, None]:
        function = self.function
        try:
            for snapshot in snapshots:
                function(snapshot)
                yield snapshot
        finally:
            close(snapshots)


class invariant(Observer):
    """Raise `AssertionError` at the first iteration where `predicate` is false.

    A predicate with one required parameter gets each snapshot, and one with two gets each
    consecutive pair. The error's `.snapshot` is the one that broke it.
    """

    def __init__(self, predicate: Callable[..., Any]) -> None:
        self.predicate = checks.function("invariant's argument", predicate)
        parameters = inspect.signature(predicate).parameters.values()
        self.on_pairs = (
            sum(
                each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
                for each in parameters
            )
            == 2
        )

    def observe(self, snapshots: Iterable[S], plan: Plan) -> Generator[S, None, None]:
        holds, on_pairs, before = self.predicate, self.on_pairs, None
        try:
            for snapshot in snapshots:
                if not (before is None or holds(before, snapshot) if on_pairs else holds(snapshot)):
                    name = getattr(holds, "__name__", None) or brief(holds)
                    error = AssertionError(
                        f"invariant {name} broke at iteration {snapshot.iteration}: {snapshot!r}"
                    )
                    vars(error)["snapshot"] = snapshot
                    raise error
                before = snapshot
                yield snapshot
        finally:
            close(snapshots)
