"""Stages that consume a run and return what is wanted of it."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar

import attrs
import numpy as np

from streamopt.core.snapshot import RUNNING, Failed, S, Snapshot
from streamopt.core.stream import Stream, keep_snapshot
from streamopt.pipeline.flow import Flow
from streamopt.pipeline.observers import noted, stopped
from streamopt.pipeline.rules import NEVER, Predicate, any_of
from streamopt.pipeline.stopping import DefaultRule, default_rule
from streamopt.support import checks

T = TypeVar("T")

_CONSUMED = "there were no snapshots: was this pipeline already consumed?"


def last(snapshots: Iterable[T]) -> T:
    """Run to the end. An exception on the way, or Ctrl-C, carries the latest `.snapshot`.

    Args:
        snapshots: A pipeline that ends.

    Returns:
        The final snapshot.
    """
    flow, final = finite_flow("last", snapshots), deque[T](maxlen=1)
    try:
        final.extend(flow.items)
    except BaseException as error:
        keep_latest(error, flow, final[0] if final else None)
        raise
    finally:
        flow.close()
    if not final:
        raise ValueError(_CONSUMED)
    return final[0]


def solve(snapshots: Iterable[S], *rules: Predicate) -> S:
    """`until` then `last`, with a check of the result.

    Args:
        snapshots: A stream, or a pipeline over one.
        *rules: Stop rules. With none, or `reached` alone, the family's default rule is added,
            which always ends.

    Returns:
        The final snapshot.

    Raises:
        Failed: If the run failed, or its best is not to be trusted.
    """
    given = any_of(rules).afresh() if rules else NEVER
    adds_default = given is NEVER or given.may_never_fire
    flow, snapshot = None, None
    if isinstance(snapshots, Stream):
        snapshots.algorithm.anticipate((given,))
    else:
        flow = Flow.of(snapshots, "solve")
        flow.rules.append(given | DefaultRule() if adds_default else given)
    run = iter(snapshots) if flow is None else _one_run(flow)
    try:
        if (snapshot := next(run, None)) is None:
            raise ValueError(_CONSUMED)
        rule = default_rule(snapshot) if given is NEVER else given
        if adds_default and given is not NEVER:
            rule |= default_rule(snapshot)
        if rule.remembers:
            # Through an iterator, which lets go of the first snapshot: it may be large.
            snapshot = next(run := noted(rule, chain(iter([snapshot]), run)))
        fires, following = rule.holds, run.__next__  # Called so, it costs less than in a `for`.
        while snapshot.status == RUNNING and not fires(snapshot):
            try:
                snapshot = following()
            except StopIteration:
                return _trusted(snapshot, False)
    except BaseException as error:
        keep_latest(error, flow or Flow(snapshots), snapshot)
        raise
    finally:
        if flow is not None:
            flow.close()
    by_default = adds_default and snapshot.status == RUNNING and not given.holds(snapshot)
    return _trusted(stopped(snapshot, rule), by_default)


def _one_run(flow: Flow[S]) -> Iterator[S]:
    """A foreign stage may have mixed runs, of which the one to end first need not be the best."""
    before = None
    for snapshot in flow.snapshots("solve"):
        if before is not None and (
            (snapshot.run is not before.run and snapshot.run != before.run)
            or (snapshot.iteration <= before.iteration and snapshot != before)
        ):
            raise ValueError(
                f"solve got snapshots of two runs, of {before.run.algorithm} and "
                f"{snapshot.run.algorithm}: join streams with so.race or so.then"
            )
        yield (before := snapshot)


def _trusted(snapshot: S, at_default_limit: bool) -> S:
    failure = snapshot.failure(at_default_limit)
    if failure is not None:
        raise Failed(f"{snapshot.run.algorithm} failed: {failure}", snapshot)
    return snapshot


class history:
    """Run to the end and return a dict of columns, which pandas and polars accept.

    Args:
        *fields: Names of fields, dotted if need be, or "seconds" for the time since the pipeline
            began. With no column given, every scalar field.
        **measures: Further columns, each a function of the snapshot.
    """

    def __init__(self, *fields: str, **measures: Callable[[Any], Any]) -> None:
        if not all(isinstance(field, str) for field in fields):
            raise TypeError("history takes names of fields: write so.history('best_value')")
        self.fields = fields
        self.measures = {name: checks.function(name, each) for name, each in measures.items()}

    def __call__(self, snapshots: Iterable[Any], /) -> dict[str, list[Any]]:
        flow, began, item = finite_flow("history", snapshots), time.monotonic(), None
        columns = {name: _reader(name, began) for name in self.fields} | self.measures
        table: dict[str, list[Any]] = {name: [] for name in columns}
        try:
            for item in flow.items if columns else flow.snapshots("history with no columns"):
                if not columns:
                    columns = {name: attrgetter(name) for name in _scalar_fields(item)}
                    table = {name: [] for name in columns}
                for name, read in columns.items():
                    table[name].append(read(item))
        except BaseException as error:
            keep_latest(error, flow, item)
            raise
        finally:
            flow.close()
        return {name: plain_column(column) for name, column in table.items()}


def _reader(field: str, began: float) -> Callable[[Any], Any]:
    if field == "seconds":
        return lambda snapshot: getattr(snapshot, field, time.monotonic() - began)
    return attrgetter(field)


def _scalar_fields(snapshot: Snapshot) -> list[str]:
    shown = (field.name for field in attrs.fields(type(snapshot)) if field.repr)
    return [name for name in shown if np.isscalar(getattr(snapshot, name))]


def plain_column(column: list[Any]) -> list[Any]:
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


def finite_flow(sink: str, snapshots: Iterable[T]) -> Flow[T]:
    if isinstance(snapshots, Stream):
        raise ValueError(f"a Stream never ends: put so.until(...) before {sink}, or use so.solve")
    flow = Flow.of(snapshots, sink)
    flow.rules.append(NEVER)  # Tells the stages before that nothing waits to stop the run.
    return flow


def keep_latest(error: BaseException, flow: Flow[Any], seen: object) -> None:
    # The stream may be far ahead of the last snapshot that `every` let through.
    if "snapshot" not in vars(error):
        keep_snapshot(error, flow.stream.latest if flow.stream else seen)
