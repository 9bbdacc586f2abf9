"""A table with a row for each evaluation, from a run or from a store."""

import functools
import math
import os
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from streamopt.core.snapshot import Snapshot
from streamopt.objectives.recording import Trial, recording
from streamopt.objectives.results import total_violation
from streamopt.objectives.store import Entry, read_store
from streamopt.pipeline.sinks import finite_flow, keep_latest, plain_column

OWN_COLUMNS = ("value", "violation", "iteration")


def trials(
    snapshots: Iterable[Snapshot] | Snapshot | str | os.PathLike[str],
) -> dict[str, list[Any]]:
    """Run to the end and return a row for each evaluation, in order.

    An exception on the way, or Ctrl-C, carries the rows so far as `.trials`.

    Args:
        snapshots: A pipeline that ends, the path of a `cached` store, or a `Study`'s snapshot.

    Returns:
        A dict of columns, which pandas and polars accept: each coordinate by name (`x0`, `x1`...
        if unnamed), `value`, `violation`, `iteration` and each `Result`'s extras. What a row lacks
        is None.

    >>> import streamopt as so
    >>> table = so.pipe(so.one_plus_one(sum, [(0, 1)]), so.until(so.max_iterations(2)), so.trials)
    >>> list(table), table["iteration"]
    (['x0', 'value', 'violation', 'iteration'], [0, 1, 2])
    """
    if isinstance(snapshots, str | os.PathLike):
        entries = read_store(snapshots)
        return _table([*map(_trial, entries)], [each.iteration for each in entries])
    if isinstance(snapshots, Snapshot) and hasattr(snapshots, "observations"):
        if len(observed := snapshots.observations) < snapshots.evaluations:
            raise ValueError("an asynchronous run keeps no table: end its pipeline with so.trials")
        return _table([Trial(*each[:-1]) for each in observed], [each[-1] for each in observed])
    flow, snapshot = finite_flow("trials", snapshots), None  # type: ignore[arg-type]
    rows: list[Trial] = []
    iterations: list[int] = []
    earlier = None
    try:
        with recording(rows):
            for snapshot in flow.snapshots("trials"):
                iterations += [snapshot.iteration] * (len(rows) - len(iterations))
                # A run that was resumed has spent some evaluations already.
                unseen = snapshot.evaluations - len(rows)
                if unseen > (earlier := unseen if earlier is None else earlier):
                    raise TypeError(
                        f"trials needs an optimiser that evaluates whole candidates, which "
                        f"{snapshot.run.algorithm} here does not: use so.history"
                    )
    except BaseException as error:
        keep_latest(error, flow, snapshot)
        iterations += [snapshot.iteration + 1 if snapshot else 0] * (len(rows) - len(iterations))
        vars(error)["trials"] = _table(rows, iterations)
        raise
    finally:
        flow.close()
    return _table(rows, iterations)


def _trial(entry: Entry) -> Trial:
    value = entry.value.item() if entry.value.size == 1 else entry.value
    violation = entry.violation + total_violation(entry.excesses[None]).item()
    return Trial(entry.candidate, value, violation, entry.metrics)


def _table(rows: Sequence[Trial], iterations: list[Any]) -> dict[str, list[Any]]:
    values = [row.value for row in rows]
    if width := max((len(value) for value in values if type(value) is not float), default=0):
        values = [value if np.ndim(value) else [math.nan] * width for value in values]
    own = dict(zip(OWN_COLUMNS, (values, [row.violation for row in rows], iterations), strict=True))
    coordinates = _columns([_by_name(row.candidate) for row in rows], own)
    table = coordinates | own | _columns([row.extras for row in rows], coordinates | own)
    return {name: plain_column(column) for name, column in table.items()}


def _by_name(candidate: Any) -> Mapping[str, Any]:
    if candidate is None or isinstance(candidate, Mapping):
        return candidate or {}
    coordinates = np.ravel(candidate).tolist()
    return dict(zip(_positions(len(coordinates)), coordinates, strict=True))


@functools.lru_cache(maxsize=1)
def _positions(size: int) -> list[str]:
    return [f"x{i}" for i in range(size)]


def _columns(rows: Sequence[Mapping[str, Any]], taken: Mapping[str, Any]) -> dict[str, list[Any]]:
    """A column for each name in any row."""
    names = dict.fromkeys(chain.from_iterable(rows))
    return {column_name(name, taken): [row.get(name) for row in rows] for name in names}


def column_name(name: str, taken: Container[str]) -> str:
    """A name that is taken gets an underscore."""
    return f"{name}_" if name in taken else name
