"""Never evaluate the same candidate twice, even across a kill."""

import contextlib
import functools
import hashlib
import os
import pickle
import threading
from collections import OrderedDict
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from types import CodeType
from typing import TYPE_CHECKING, Any

import numpy as np

from streamopt.core import checks
from streamopt.core.objectives import Objective, Outcome, as_objective, picked

if TYPE_CHECKING:
    from sqlite3 import Connection

_SETTINGS = (float, int, str, tuple, np.ndarray, np.generic, os.PathLike)
_THIS_PROCESS = os.urandom(16)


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
            finished evaluations are kept. Entries belong to the function's code and to the
            numbers, strings and arrays bound to it. Delete the file when a global, a file or
            another function that it uses changes.
    """
    objective, size = as_objective(function), checks.whole("size", size, least=1)
    if store is None:
        return objective.with_layer(_Cache(size, None, b""))
    path = Path(store).expanduser().resolve()
    return objective.with_layer(_Cache(size, path, _identity(objective.function)))


class _Cache:
    """Keys are digests of candidates, and entries the bytes of their values."""

    depth = 2

    def __init__(self, size: int, store: Path | None, identity: bytes) -> None:
        self.size, self.store, self.identity = size, store, identity
        self.recent: OrderedDict[bytes, bytes] = OrderedDict()
        self.lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Cache, (self.size, self.store, self.identity)

    def outcomes(self, inner: Objective, candidates: Any) -> Generator[Outcome, None, None]:
        places: dict[bytes, list[int]] = {}
        for index, candidate in enumerate(candidates):
            key = hashlib.sha256(self.identity + _fingerprint(candidate)).digest()
            places.setdefault(key, []).append(index)
        with self._database() as database:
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
                database.execute(
                    "CREATE TABLE IF NOT EXISTS evaluations (key BLOB PRIMARY KEY, value BLOB)"
                )
                yield database
        except sqlite3.Error as error:
            error.add_note(f"in the store of cached evaluations, {self.store}")
            raise


def _values(entries: Iterable[bytes]) -> Any:
    rows = np.array([np.frombuffer(entry, "<f8") for entry in entries])
    return rows[:, 0] if rows.shape[1] == 1 else rows


def _fingerprint(value: Any) -> bytes:
    """Bytes that differ for different values, and where possible are alike in every process."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return f"{value.dtype.str}{value.shape}".encode() + value.tobytes()
    if type(value) in (float, int, bool, str, type(None)):
        return repr(value).encode()
    if isinstance(value, dict):
        return repr(sorted((repr(key), _fingerprint(each)) for key, each in value.items())).encode()
    try:
        return pickle.dumps(value, protocol=4)
    except Exception:
        return _THIS_PROCESS + str(id(value)).encode()


def _identity(function: Any) -> bytes:
    """What ties stored values to one function, so that another's are never served."""
    if isinstance(function, functools.partial):
        arguments = _fingerprint(dict(enumerate(function.args)) | function.keywords)
        return hashlib.sha256(_identity(function.func) + arguments).digest()
    function = getattr(function, "py_func", function)
    if not hasattr(function, "__qualname__"):
        function = function.__call__
    enclosed = [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
    enclosed += getattr(function, "__defaults__", None) or ()
    enclosed += getattr(getattr(function, "__self__", None), "__dict__", {}).values()
    # Lists and dicts are left out: they are often counters or logs, which differ in each run.
    settings = [_fingerprint(each) for each in enclosed if isinstance(each, _SETTINGS)]
    code = _instructions(getattr(function, "__code__", None))
    return hashlib.sha256(
        repr((getattr(function, "__qualname__", ""), code, settings)).encode()
    ).digest()


def _instructions(code: Any) -> Any:
    """A function's code, without its place in a file or anything that varies by process."""
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, [_instructions(each) for each in code.co_consts]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code
