"""Where `cached` keeps values: in memory, or in an SQLite file that also lists the trials."""

import contextlib
import io
import json
import os
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from streamopt.objectives.results import Result
from streamopt.spaces.dimensions import stable_name
from streamopt.support.arrays import Floats

if TYPE_CHECKING:
    from sqlite3 import Connection

VERSION = 2
"""The format, kept as SQLite's `user_version`. Version 1 left that at 0."""

_SYNC_SECONDS = 1.0  # A value outlives a kill at once, and a power cut after the next sync.

_TABLES = (
    "CREATE TABLE trials (position INTEGER PRIMARY KEY, key BLOB NOT NULL,"
    " source INTEGER NOT NULL, value BLOB NOT NULL, candidate, extras TEXT,"
    " violation REAL NOT NULL DEFAULT 0, iteration INTEGER)",
    "CREATE INDEX trials_by_key ON trials (key)",
    "CREATE TABLE IF NOT EXISTS owners (owner BLOB PRIMARY KEY, latest_state BLOB)",
)
_FROM_VERSION_1 = (
    "INSERT INTO trials (key, source, value) SELECT key, 0, value FROM evaluations ORDER BY rowid",
    "DROP TABLE evaluations",
)


@attrs.frozen(eq=False)
class Entry:
    """One evaluation.

    Attributes:
        candidate: An array or a dict, in which an option that JSON cannot hold is its name.
            None if format 1 stored the entry, until a run asks for it again.
        value: What the function returned, as an array of one or more numbers.
        source: Alike for the entries of one run, and of later runs that confirmed its values.
        extras: If the function returned a `Result`, its extras and its `constraints`.
        violation: How far the candidate broke the problem's own constraints.
        iteration: That of the step under way, if the call was part of a run.
    """

    candidate: Any
    value: Floats
    source: int
    extras: Mapping[str, Any] = attrs.field(factory=dict)
    violation: float = 0.0
    iteration: int | None = None

    @classmethod
    def of(cls, candidate: Any, result: Any, source: int, *context: Any) -> "Entry":
        """From one checked result: numbers, or a `Result`. `context` fills the last fields."""
        if not isinstance(result, Result):
            return cls(candidate, np.array(result, ndmin=1), source, {}, *context)
        extras = {**result.extras, "constraints": result.constraints}
        return cls(candidate, np.array(result.value, ndmin=1), source, extras, *context)

    @property
    def result(self) -> Any:
        """What `of` was given."""
        value = self.value.item() if self.value.size == 1 else self.value
        return Result(value, self.excesses, **self.metrics) if self.extras else value

    @property
    def excesses(self) -> Floats:
        return np.array(self.extras.get("constraints", ()), float)

    @property
    def metrics(self) -> dict[str, Any]:
        return {name: each for name, each in self.extras.items() if name != "constraints"}

    @property
    def numbers(self) -> Floats:
        """All that a run depends on."""
        return np.append(self.value, self.excesses)


def read_store(path: str | os.PathLike[str]) -> list[Entry]:
    """Every entry of a store, in the order in which the evaluations ended."""
    file = Path(path).expanduser().resolve(strict=True)
    with _named_in_errors(file), contextlib.closing(_connect(file)) as database:
        columns = "candidate, value, source, extras, violation, iteration"
        query = f"SELECT {columns} FROM trials ORDER BY position"
        if _version(database, file) < VERSION:
            query = "SELECT NULL, value, 0, NULL FROM evaluations ORDER BY rowid"
        return [
            Entry(_decoded(candidate), _floats(value), source, json.loads(extras or "{}"), *rest)
            for candidate, value, source, extras, *rest in database.execute(query)
        ]


class Memory:
    """The `size` most recently used entries."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._recent: OrderedDict[bytes, Entry] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, (self.size,)

    def find(self, key: bytes, candidate: Any) -> list[Entry]:
        with self._lock:
            if key not in self._recent:
                return []
            self._recent.move_to_end(key)
            return [self._recent[key]]

    def add(self, keys: Sequence[bytes], entries: Sequence[Entry]) -> None:
        with self._lock:
            for key, entry in zip(keys, entries, strict=True):
                self._recent[key] = Entry(None, entry.value, entry.source, entry.extras)
            while len(self._recent) > self.size:
                self._recent.popitem(last=False)


class Store:
    """The `size` newest entries, in a file that threads and processes may share."""

    def __init__(self, size: int, path: Path) -> None:
        self.size, self.path = size, path
        self._lock = threading.RLock()
        self._database: Connection | None = None
        self._synced = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.size, self.path)

    def find(self, key: bytes, candidate: Any) -> list[Entry]:
        """The entries under `key`, newest first."""
        with self._transaction() as database:
            rows = database.execute(
                "SELECT source, value, extras, candidate IS NULL FROM trials WHERE key = ?"
                " ORDER BY position DESC",
                (key,),
            ).fetchall()
            if any(lacks_candidate for *_, lacks_candidate in rows):
                update = "UPDATE trials SET candidate = ? WHERE key = ?"
                database.execute(update, (_encoded(candidate), key))
        return [
            Entry(candidate, _floats(value), source, json.loads(extras or "{}"))
            for source, value, extras, _ in rows
        ]

    def add(self, keys: Sequence[bytes], entries: Sequence[Entry]) -> None:
        rows = [
            (
                key,
                e.source,
                e.value.astype("<f8").tobytes(),
                *map(_encoded, (e.candidate, e.extras)),
                e.violation,
                e.iteration,
            )
            for key, e in zip(keys, entries, strict=True)
        ]
        with self._transaction() as database:
            database.executemany("INSERT INTO trials VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", rows)
            database.execute(
                "DELETE FROM trials WHERE position <= (SELECT max(position) FROM trials) - ?",
                (self.size,),
            )
            if time.monotonic() - self._synced > _SYNC_SECONDS:
                database.commit()
                database.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                self._synced = time.monotonic()

    def extremes(self, source: int) -> list[Any]:
        """The candidates with a source's least and greatest value, of which one is its best."""
        with self._transaction() as database:
            query = "SELECT value, candidate FROM trials WHERE source = ? AND candidate NOT NULL"
            rows = [(_floats(v)[0], c) for v, c in database.execute(query, (source,))]
        rows = [row for row in rows if np.isfinite(row[0])]
        return [_decoded(end(rows, key=itemgetter(0))[1]) for end in (min, max) if rows]

    def owner(self, state: bytes) -> bytes | None:
        """The fingerprint of the function that brought itself to `state`, if one did."""
        with self._transaction() as database:
            query = "SELECT owner FROM owners WHERE latest_state = ?"
            rows = database.execute(query, (state,)).fetchall()
        return bytes(rows[0][0]) if rows else None

    def follow(self, owner: bytes, state: bytes) -> None:
        """Note that a function has brought itself to `state`, as by counting its calls."""
        with self._transaction() as database:
            database.execute("REPLACE INTO owners VALUES (?, ?)", (owner, state))

    def close(self) -> None:
        """Let go of the file, until its next use."""
        with self._lock:
            if self._database is not None:
                self._close()
                self._database = None

    @contextlib.contextmanager
    def _transaction(self) -> "Iterator[Connection]":
        with self._lock, _named_in_errors(self.path):
            if self._database is None:  # Opening costs more than many quick evaluations.
                self._database = _opened(self.path)
                self._close = weakref.finalize(self, self._database.close)
                _in_use.add(self)
            with self._database:
                yield self._database


_in_use: "weakref.WeakSet[Store]" = weakref.WeakSet()


def _close_all() -> None:
    for store in list(_in_use):
        store.close()


if hasattr(os, "register_at_fork"):  # SQLite's locks go wrong if a connection crosses a fork.
    os.register_at_fork(before=_close_all)


def _connect(path: Path) -> "Connection":
    import sqlite3

    return sqlite3.connect(path, timeout=60, check_same_thread=False)


def _opened(path: Path) -> "Connection":
    """A connection to a store of the present format, which is made or migrated if need be."""
    import sqlite3

    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as on_error:
        database = on_error.enter_context(contextlib.closing(_connect(path)))
        is_current = _version(database, path) == VERSION
        with contextlib.suppress(sqlite3.OperationalError):  # Another opener is at it.
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        if not is_current:
            _migrate(database, path)
        on_error.pop_all()
    return database


def _migrate(database: "Connection", path: Path) -> None:
    with database:
        database.execute("BEGIN IMMEDIATE")
        if _version(database, path) < VERSION:  # Another opener may have come first.
            is_old = database.execute("PRAGMA table_info(evaluations)").fetchall()
            for statement in _TABLES + (_FROM_VERSION_1 if is_old else ()):
                database.execute(statement)
            database.execute(f"PRAGMA user_version = {VERSION}")


def _version(database: "Connection", path: Path) -> int:
    version: int = database.execute("PRAGMA user_version").fetchall()[0][0]
    if version > VERSION:
        raise ValueError(f"the store {path} has format {version}: upgrade streamopt to read it")
    return version


@contextlib.contextmanager
def _named_in_errors(path: Path) -> Iterator[None]:
    import sqlite3

    try:
        yield
    except sqlite3.Error as error:
        error.add_note(f"in the store of cached evaluations, {path}")
        raise


def _floats(value: bytes) -> Floats:
    return np.frombuffer(value, "<f8")


def _encoded(value: Any) -> bytes | str:
    """An array in NumPy's format and all else as JSON, so that reading a store runs no code."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        np.save(file := io.BytesIO(), value)
        return file.getvalue()
    return json.dumps(stored_form(value))


def stored_form(value: Any) -> Any:
    """`value` as a store gives it back."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): stored_form(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(stored_form, value))
    return value if isinstance(value, str | int | float | None) else stable_name(value)


def _decoded(stored: bytes | str | None) -> Any:
    if isinstance(stored, bytes):
        return np.load(io.BytesIO(stored))
    return None if stored is None else json.loads(stored)
