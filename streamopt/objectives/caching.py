"""Never evaluate the same candidate twice, even across a kill."""

import contextlib
import hashlib
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from streamopt.objectives import fingerprints
from streamopt.objectives.calling import Objective, Outcome, as_objective, picked
from streamopt.support import checks

if TYPE_CHECKING:
    from sqlite3 import Connection

_TABLES = """
CREATE TABLE IF NOT EXISTS evaluations (key BLOB PRIMARY KEY, value BLOB);
CREATE TABLE IF NOT EXISTS owners (owner BLOB PRIMARY KEY, latest_state BLOB);
"""


def cached(
    function: Callable[[Any], Any],
    size: int = 100_000,
    store: str | os.PathLike[str] | None = None,
) -> Objective:
    """Remember the values of a deterministic function. Exceptions are not remembered.

    A cache hit still counts in `evaluations`, so the run is the same with or without the cache.

    Args:
        function: The objective.
        size: The most candidates to remember, in memory and in the store each.
        store: An SQLite file that takes each value as it arrives, so that a killed generation's
            finished evaluations are kept. Entries belong to the function's code and to your
            code and data that it reaches. Delete the store when a file, a program or an
            installed library that it uses changes.
    """
    objective, size = as_objective(function), checks.whole("size", size, least=1)
    path = None if store is None else Path(store).expanduser().resolve()
    return objective.with_layer(_Cache(size, path))


class _Cache:
    """Keys are digests of candidates, and entries the bytes of their values."""

    depth = 2

    def __init__(self, size: int, store: Path | None) -> None:
        self.size, self.store = size, store
        self.recent: OrderedDict[bytes, bytes] = OrderedDict()
        self.lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Cache, (self.size, self.store)

    def outcomes(self, inner: Objective, candidates: Any) -> Generator[Outcome, None, None]:
        with self._database() as database, _owner(inner.function, database) as owner:
            places: dict[bytes, list[int]] = {}
            for index, candidate in enumerate(candidates):
                key = hashlib.sha256(owner + fingerprints.of_candidate(candidate)).digest()
                places.setdefault(key, []).append(index)
            missing = []
            for key, indices in places.items():
                entry = self._recall(key, database)
                if entry is None:
                    missing.append(key)
                else:
                    yield indices, _values([entry] * len(indices))
            if not missing:
                return
            fresh = inner.outcomes(picked(candidates, [places[key][0] for key in missing]))
            with contextlib.closing(fresh):
                for positions, values in fresh:
                    keys = [missing[position] for position in positions]
                    indices = [index for key in keys for index in places[key]]
                    if isinstance(values, Exception):
                        yield indices, values
                        continue
                    entries = {
                        k: v.astype("<f8").tobytes() for k, v in zip(keys, values, strict=True)
                    }
                    self._remember(entries, database)
                    yield indices, _values(entries[key] for key in keys for _ in places[key])

    def _recall(self, key: bytes, database: "Connection | None") -> bytes | None:
        with self.lock:
            if key in self.recent:
                self.recent.move_to_end(key)
                return self.recent[key]
        if database is None:
            return None
        row = database.execute("SELECT value FROM evaluations WHERE key = ?", (key,)).fetchone()
        return None if row is None else bytes(row[0])

    def _remember(self, entries: dict[bytes, bytes], database: "Connection | None") -> None:
        with self.lock:
            self.recent.update(entries)
            while len(self.recent) > self.size:
                self.recent.popitem(last=False)
        if database is not None:
            with database:
                database.executemany("REPLACE INTO evaluations VALUES (?, ?)", entries.items())
                database.execute(
                    "DELETE FROM evaluations "
                    "WHERE rowid <= (SELECT max(rowid) FROM evaluations) - ?",
                    (self.size,),
                )

    @contextlib.contextmanager
    def _database(self) -> "Iterator[Connection | None]":
        if self.store is None:
            yield None
            return
        import sqlite3

        self.store.parent.mkdir(parents=True, exist_ok=True)
        try:
            with contextlib.closing(sqlite3.connect(self.store, timeout=60)) as database:
                # With a log, a value outlives a kill at once, and only closing waits for the disk.
                with contextlib.suppress(sqlite3.OperationalError):  # Another opener is at it.
                    database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
                database.executescript(_TABLES)
                yield database
        except sqlite3.Error as error:
            error.add_note(f"in the store of cached evaluations, {self.store}")
            raise


@contextlib.contextmanager
def _owner(function: Any, database: "Connection | None") -> Iterator[bytes]:
    """What ties stored values to one function and its data, so that no other's are served.

    What changes within the block is the function's own doing, such as a counter or a log, so the
    state that it ends in keeps the same owner. Any other change makes a new one.
    """
    if database is None:
        yield b""
        return
    before = fingerprints.of_function(function)
    row = database.execute("SELECT owner FROM owners WHERE latest_state = ?", (before,)).fetchone()
    owner = before if row is None else row[0]
    try:
        yield owner
    finally:
        if (after := fingerprints.of_function(function)) != before:
            with database:
                database.execute("REPLACE INTO owners VALUES (?, ?)", (owner, after))


def _values(entries: Iterable[bytes]) -> Any:
    rows = np.array([np.frombuffer(entry, "<f8") for entry in entries])
    return rows[:, 0] if rows.shape[1] == 1 else rows
