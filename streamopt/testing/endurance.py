"""The laws that only a long run shows."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import attrs
import numpy as np

from streamopt.core.snapshot import RUNNING
from streamopt.testing import laws
from streamopt.testing.properties import require
from streamopt.testing.report import Gaps
from streamopt.testing.subjects import Subject, Trial

LONG = 300
"""Steps in a long run: well past the round numbers at which methods restart or change phase."""

_MOST_EVALUATIONS = 60_000  # About a second of a quick objective.
_LARGEST_ARCHIVE = 2500  # Steps: a store of 2,048 items, which gains one in each, has long filled.


def limited(run: Iterable[Any], steps: int, evaluations: int = _MOST_EVALUATIONS) -> Iterator[Any]:
    """`run`, up to its end or to either limit."""
    for snapshot in islice(run, steps + 1):
        yield snapshot
        if snapshot.status != RUNNING or snapshot.evaluations >= evaluations:
            return


def lasting(subject: Subject, trial: Trial, steps: int) -> Gaps:
    """Hundreds of steps on, a run is still pure, honest, in bounds and resumable."""
    with laws.no_global_draws():
        stream = subject.build(trial)
        run = laws.repeatable(stream, laws.audited(subject, trial, limited(stream, LONG)))
    laws.require_inside(subject, trial.seen)
    laws.require_resumes(subject, run[len(run) * 3 // 4 :])
    if (last := run[-1]).status == RUNNING and last.iteration < LONG:
        return {"late steps": f"{last.iteration} steps took {last.evaluations} evaluations"}
    return None


def bounded(subject: Subject, trial: Trial, steps: int) -> None:
    """A snapshot does not grow for ever. An archive may fill, and a restart may enlarge it."""
    sizes: list[dict[str, int]] = []
    for snapshot in limited(subject.build(trial), _LARGEST_ARCHIVE, 5 * _MOST_EVALUATIONS):
        trial.seen.clear()
        sizes.append({name: _size(value) for name, value in snapshot.__getstate__().items()})
        if len(sizes) % (LONG // 2) == 0 and not _growing(sizes, times=1):
            return
        if snapshot.evaluations >= _MOST_EVALUATIONS and not _growing(sizes):
            return
    for name in _growing(sizes):
        require(
            False,
            f"the snapshot's {name} grew from {sizes[0].get(name, 0)} items to {sizes[-1][name]} "
            f"in {len(sizes) - 1} steps, and was still growing",
            "it is a history: give it a limit, or leave that to so.history",
        )


def _growing(sizes: list[dict[str, int]], times: int = 5) -> list[str]:
    """The fields that set a new record of size in each of `times` parts of the later half."""

    def grows(name: str) -> bool:
        records = np.diff(np.maximum.accumulate([each.get(name, 0) for each in sizes])) > 0
        return all(part.any() for part in np.array_split(records[len(records) // 2 :], times))

    return list(filter(grows, sizes[-1]))


def _size(value: Any) -> int:
    """How many numbers and other items `value` holds, however deep."""
    total, waiting, met = 0, [value], {}
    while waiting:
        item = waiting.pop()
        if isinstance(item, np.ndarray | str | bytes):
            total += item.size if isinstance(item, np.ndarray) else len(item)
        elif not (parts := _parts(item)):
            total += 1
        elif id(item) in met:
            total += len(parts)
        else:
            met[id(item)] = item
            waiting.extend(parts)
    return total


def _parts(item: Any) -> Collection[Any]:
    if isinstance(item, int | float) or callable(item):
        return ()
    if isinstance(item, Mapping):
        return item.values()
    if attrs.has(type(item)):
        return attrs.astuple(item, recurse=False)
    return item if isinstance(item, Collection) else getattr(item, "__dict__", {}).values()
