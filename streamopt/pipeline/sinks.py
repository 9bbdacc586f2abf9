"""Stages that consume a run and return what is wanted of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from operator import attrgetter
from typing import Any, TypeVar

import attrs
import numpy as np

from streamopt.core import checks
from streamopt.core.snapshot import Failed, Run, S, Snapshot
from streamopt.core.status import RUNNING
from streamopt.core.stream import Stream
from streamopt.pipeline.observers import any_of, close, plan_of, require_snapshots, stopped
from streamopt.pipeline.stopping import Predicate, Rule, as_rule, max_iterations

T = TypeVar("T")

_FALLBACK_RULE = max_iterations(100_000)


def last(snapshots: Iterable[T]) -> T:
    """Run to the end and return the final snapshot.

    After Ctrl-C, the `KeyboardInterrupt` carries the latest one as `.snapshot`.
    """
    _require_an_end("last", snapshots)
    snapshot = None
    try:
        for snapshot in snapshots:  # noqa: B007
            pass
    except KeyboardInterrupt as interrupt:
        _keep(interrupt, snapshots, snapshot)
        raise
    finally:
        close(snapshots)
    if snapshot is None:
        raise ValueError("there were no snapshots: was this pipeline already consumed?")
    return snapshot


def solve(snapshots: Iterable[S], *rules: Predicate) -> S:
    """`until` then `last`, raising `Failed` unless the result can be trusted.

    With no rule, or `reached` alone, the family's default rule is added, which always ends.
    """
    given = any_of(rules).afresh() if rules else None
    adds_default = given is None or given.may_never_fire
    if not isinstance(snapshots, Stream):
        require_snapshots("solve", snapshots)
        planned = plan_of(snapshots).rules
        if given is not None:
            planned.append(given)
        if adds_default:
            planned.append(Rule("default", DefaultRule()))
    iterator: Iterator[S] = iter(snapshots)
    snapshot = None
    try:
        snapshot = next(iterator, None)
        if snapshot is None:
            raise ValueError("there were no snapshots: was this pipeline already consumed?")
        rule = given
        if rule is None or adds_default:
            default = default_rule(snapshot)
            rule = default if rule is None else rule | default
        fires = rule.holds
        if snapshot.status == RUNNING and not fires(snapshot):
            for snapshot in iterator:
                if snapshot.status != RUNNING or fires(snapshot):
                    break
            else:
                return _trusted(snapshot, False)
    except KeyboardInterrupt as interrupt:
        _keep(interrupt, snapshots, snapshot)
        raise
    finally:
        close(snapshots)
    by_default = rule is not given and (given is None or not given.holds(snapshot))
    return _trusted(stopped(snapshot, rule), by_default and snapshot.status == RUNNING)


def default_rule(first: Snapshot) -> Rule:
    """The family's default rule, unless a stage such as `restarts` remembers its own."""
    source = first
    for remembered in first.memory.values():
        if hasattr(remembered, "default_rule"):
            source = remembered
    own = source.default_rule()
    return _FALLBACK_RULE if own is None else as_rule(own)


class DefaultRule:
    """The default rule of whichever run a snapshot belongs to, built once for each run."""

    def __init__(self) -> None:
        self._latest: tuple[Run, Predicate] | None = None

    def __call__(self, snapshot: Snapshot) -> Any:
        latest = self._latest
        if latest is None or latest[0] is not snapshot.run:
            self._latest = latest = snapshot.run, default_rule(snapshot).holds
        return latest[1](snapshot)


def _trusted(snapshot: S, at_default_limit: bool) -> S:
    failure = snapshot.failure(at_default_limit)
    if failure is not None:
        raise Failed(f"{snapshot.run.algorithm} failed: {failure}", snapshot)
    return snapshot


class history:
    """Run to the end and return a dict of columns, which pandas and polars accept.

    Args:
        *fields: Names of fields, dotted if need be. With no column given, every scalar field.
        **measures: Further columns, each a function of the snapshot.
    """

    def __init__(self, *fields: str, **measures: Callable[[Any], Any]) -> None:
        if not all(isinstance(field, str) for field in fields):
            raise TypeError("history takes names of fields: write so.history('best_value')")
        self.columns = {field: attrgetter(field) for field in fields} | {
            name: checks.function(name, measure) for name, measure in measures.items()
        }

    def __call__(self, snapshots: Iterable[Snapshot], /) -> dict[str, list[Any]]:
        _require_an_end("history", snapshots)
        columns = self.columns
        table: dict[str, list[Any]] = {name: [] for name in columns}
        snapshot = None
        try:
            for snapshot in snapshots:
                if not columns:
                    columns = {name: attrgetter(name) for name in _scalar_fields(snapshot)}
                    table = {name: [] for name in columns}
                for name, read in columns.items():
                    table[name].append(read(snapshot))
        except KeyboardInterrupt as interrupt:
            _keep(interrupt, snapshots, snapshot)
            raise
        finally:
            close(snapshots)
        return {name: _plain_column(column) for name, column in table.items()}


def _scalar_fields(snapshot: Snapshot) -> list[str]:
    shown = (field.name for field in attrs.fields(type(snapshot)) if field.repr)
    return [name for name in shown if np.isscalar(getattr(snapshot, name))]


def _plain_column(column: list[Any]) -> list[Any]:
    kinds = set(map(type, column))
    if kinds == {int, float}:
        return [float(value) for value in column]  # polars takes a column's type from its head.
    return column if kinds <= {int, float, str} else [_plain(value) for value in column]


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, tuple) else value


def _require_an_end(sink: str, snapshots: object) -> None:
    require_snapshots(sink, snapshots)
    if isinstance(snapshots, Stream):
        raise ValueError(f"a Stream never ends: put so.until(...) before {sink}, or use so.solve")


def _keep(interrupt: KeyboardInterrupt, snapshots: object, seen: object) -> None:
    # The stream may be far ahead of the last snapshot that `every` let through.
    source = plan_of(snapshots).source
    vars(interrupt)["snapshot"] = source.latest if isinstance(source, Stream) else seen
    interrupt.add_note(
        "The latest snapshot is this exception's .snapshot (sys.last_value.snapshot)"
    )
