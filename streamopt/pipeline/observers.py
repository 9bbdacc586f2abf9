"""Stages that watch a run without changing it. Each returns a stage, made with `@observer`."""

import time
from collections.abc import Callable, Iterator
from itertools import accumulate, chain, count, islice, repeat
from typing import Any, TypeVar

from streamopt.core.snapshot import RUNNING, S, Snapshot
from streamopt.pipeline.flow import Flow, Stage, observer
from streamopt.pipeline.rules import NEVER, Predicate, Rule, any_of, snapshots_in
from streamopt.support import checks
from streamopt.support.values import brief

T = TypeVar("T")

_LEAST_SILENT_SECONDS = 1.0
_LEAST_SILENCE, _LEAST_SILENCE_IF_FINITE = 100, 10_000
"""Iterations that `improvements` always holds back: of a stream, and of what may end by itself."""


def until(*rules: Predicate) -> Stage:
    """End with the first snapshot on which a rule fires or the run is no longer running.

    That snapshot is yielded, with the reasons in `stopped_by`. After `zip`, a window or a `map`,
    a function gets each item as it is, and a built-in rule fires if it does on any snapshot in
    the item. The run is over when every one of them has ended.

    Args:
        *rules: Stop rules, or functions of a snapshot.

    Returns:
        The stage.
    """
    return _until(any_of(rules))


@observer
def _until(rule: Rule, flow: Flow[Any]) -> Iterator[Any]:
    flow.rules.append(rule := rule.afresh())
    fires = rule.holds
    for item in noted(rule, flow.items):
        if isinstance(item, Snapshot):
            if fires(item) or item.status != RUNNING:
                flow.close()
                yield stopped(item, rule)
                return
        elif rule.for_item(item) or _have_ended(snapshots_in(item)):
            flow.close()
            yield item
            return
        yield item


def noted(rule: Rule, items: Iterator[T]) -> Iterator[T]:
    """`items`, with what `rule` remembers carried from each snapshot to the next."""

    def carried(before: Any, item: Any) -> Any:
        if type(item) is tuple:
            return tuple(map(carried, chain(before or (), repeat(None)), item))
        return rule.noted(item, before or item) if isinstance(item, Snapshot) else item

    return islice(accumulate(chain([None], items), carried), 1, None) if rule.remembers else items


def stopped(snapshot: S, rule: Rule) -> S:
    """`snapshot` with the reasons for which `rule` or its status ends the run."""
    reasons = rule.reasons(snapshot)
    if snapshot.status != RUNNING:
        reasons += (str(snapshot.status),)
    # A predicate with state of its own may not fire a second time.
    return snapshot.changed(stopped_by=snapshot.stopped_by + (reasons or (str(rule),)))


def _have_ended(snapshots: list[Snapshot]) -> bool:
    return bool(snapshots) and all(each.status != RUNNING for each in snapshots)


def every(n: int) -> Stage:
    """Pass one snapshot in each `n` iterations, and always the first and the final one.

    Args:
        n: The number of iterations, or of items if they are not snapshots.

    Returns:
        The stage.
    """
    return _every(checks.whole("n", n, least=1))


@observer
def _every(n: int, flow: Flow[Any]) -> Iterator[Any]:
    seen, held, places = None, _NOTHING, count()
    for item in flow.items:
        if isinstance(item, Snapshot):
            now = item.iteration // n
            is_held = now == seen and item.status == RUNNING and not item.stopped_by
        else:
            is_held = (now := next(places) // n) == seen
        if not is_held:
            seen, held = now, _NOTHING
            yield item
        else:
            held = item
    if held is not _NOTHING:
        yield held


_NOTHING = object()


def improvements() -> Stage:
    """Pass the snapshots whose `best` is new, and always the first and the final one.

    A run may never improve again, so this also passes the snapshot on which a later rule fires.
    If it sees no rule and no sink, since a foreign stage hides them, it passes one each time a
    run has doubled in length, over a second or more, without a gain.

    Returns:
        The stage.
    """
    return _improvements()


@observer
def _improvements(flow: Flow[S]) -> Iterator[S]:
    later = any_of(flow.rules)
    snapshots = flow.snapshots("improvements")
    silence = _LEAST_SILENCE if flow.stream else _LEAST_SILENCE_IF_FINITE
    silence_ends = not flow.rules
    seen, held, due, due_time = None, None, 0, 0.0
    for s in snapshots:
        is_final = s.status != RUNNING or s.stopped_by or (later is not NEVER and later.holds(s))
        is_overdue = silence_ends and s.iteration >= due and time.monotonic() >= due_time
        if is_final or is_overdue or s.best_iteration != seen:
            seen, held = s.best_iteration, None
            due = s.iteration + max(s.iteration, silence)
            due_time = time.monotonic() + _LEAST_SILENT_SECONDS
            yield s
        else:
            held = s
    if held is not None:
        yield held


def tap(function: Callable[[Any], object]) -> Stage:
    """Call `function` on each snapshot, for its effect.

    Args:
        function: Takes a snapshot. Its result is ignored.

    Returns:
        The stage.
    """
    return _tap(checks.function("tap's argument", function))


@observer
def _tap(function: Callable[[T], object], flow: Flow[T]) -> Iterator[T]:
    for item in flow.items:
        function(item)
        yield item


def invariant(predicate: Callable[..., Any]) -> Stage:
    """Raise `AssertionError` at the first iteration where `predicate` is false.

    The error's `.snapshot` is the one that broke it.

    Args:
        predicate: With one required parameter it gets each snapshot, and with two each
            consecutive pair.

    Returns:
        The stage.
    """
    required = checks.required_positionals(checks.function("invariant's argument", predicate))
    return _invariant(predicate, len(required) == 2)


@observer
def _invariant(holds: Callable[..., Any], on_pairs: bool, flow: Flow[T]) -> Iterator[T]:
    before = None
    for item in flow.items:
        if not (before is None or holds(before, item) if on_pairs else holds(item)):
            name = getattr(holds, "__name__", None) or brief(holds)
            where = f" at iteration {item.iteration}" if isinstance(item, Snapshot) else ""
            error = AssertionError(f"invariant {name} broke{where}: {item!r}")
            vars(error)["snapshot"] = item
            raise error
        before = item
        yield item
