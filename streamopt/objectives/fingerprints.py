"""Digests that tell one candidate, or one function with all its data, from another."""

import abc
import copyreg
import functools
import gc
import hashlib
import io
import itertools
import logging
import operator
import os
import pickle
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

import attrs
import numpy as np

from streamopt.objectives.calling import Objective
from streamopt.support.compilation import is_compiled

_THIS_PROCESS = os.urandom(16)

_LARGE_BUFFER = 2**14  # Bytes. Arrays of this size are read only once in a run.
_GLANCE_OBJECTS = 400  # With the next two, this keeps a glance to a fraction of a millisecond.
_GLANCE_ITEMS = 32  # Of each container.
_GLANCE_NUMBERS = 256  # Of each array.

_HOLD_NO_DATA = (
    type(threading.Lock()),
    type(threading.RLock()),
    threading.local,
    type(vars(abc.ABC)["_abc_impl"]),
    weakref.ref,
)

_MODULES_IN_STORES = {
    "streamopt.objectives.constraints": "streamopt.core.constraints",
    "streamopt.objectives.problem": "streamopt.core.problem",
    "streamopt.spaces.box": "streamopt.core.spaces",
    "streamopt.spaces.dimensions": "streamopt.core.dimensions",
    "streamopt.spaces.permutation": "streamopt.core.spaces",
    "streamopt.spaces.space": "streamopt.core.spaces",
    "streamopt.support.values": "streamopt.core.record",
}
"""Keys in stores hold the module of each of our classes, by these names."""


def of_candidate(value: Any) -> bytes:
    """Bytes that differ for different values, and where possible are alike in every process."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return f"{value.dtype.str}{value.shape}".encode() + value.tobytes()
    if type(value) in (float, int, bool, str, type(None)):
        return repr(value).encode()
    if isinstance(value, dict):
        return repr(sorted((repr(key), of_candidate(each)) for key, each in value.items())).encode()
    try:
        return pickle.dumps(value, protocol=4)
    except Exception:
        return _THIS_PROCESS + str(id(value)).encode()


@attrs.frozen
class Fingerprint:
    """The user's code and data that a function can reach.

    Attributes:
        digests: The digest, and then, if it differs, the looser one that format 1 stored under.
        bulk: A digest of the large arrays alone.
        state: A digest of `bulk` and all the rest.
        blind_to: What could not be read. If anything, no other digest equals this one.
        size: The bytes outside the large arrays.
        seconds: How long the reading took.
    """

    digests: tuple[bytes, ...]
    bulk: bytes
    state: bytes
    blind_to: str
    size: int
    seconds: float

    def warn_if_blind(self) -> None:
        if self.blind_to:
            logging.getLogger("streamopt").warning(
                "the store cannot reuse values between runs, as the function reaches what it "
                "cannot read (%s): make or open that inside the function",
                self.blind_to,
            )


def of_function(function: Any, earlier: Fingerprint | None = None) -> Fingerprint:
    """With `earlier`, only `state` is renewed, and large arrays are taken to be unchanged."""
    began, walk = time.perf_counter(), _Walk(reads_bulk=earlier is None)
    try:
        walk.dump(function)
    except RuntimeError as error:  # Too deeply nested, or changed by another thread.
        walk.unread.add(repr(error))
        walk.read(os.urandom(32))
    unknown = os.urandom(32) if walk.unread else b""
    bulk = earlier.bulk if earlier else walk.bulk.digest()
    state = hashlib.sha256(bulk + walk.rest.digest() + unknown).digest()
    digests = [loose := walk.hashed.digest()]
    if further := walk.further + unknown:
        digests.insert(0, hashlib.sha256(loose + further).digest())
    blind_to, seconds = ", ".join(sorted(walk.unread)), time.perf_counter() - began
    return Fingerprint(
        earlier.digests if earlier else tuple(digests), bulk, state, blind_to, walk.size, seconds
    )


class Glance:
    """The objects nearest to a function. Two glances differ if one was replaced or edited."""

    def __init__(self, function: Any) -> None:
        self.objects, self.contents = [function], []
        seen = {id(function)}
        for value in self.objects:  # Breadth first: the list grows as it is read.
            if isinstance(value, np.ndarray):
                sample = value.flat[:: value.size // _GLANCE_NUMBERS + 1]
                self.contents.append((value.shape, sample.tobytes()))
            elif type(value) not in (float, int, str) and len(seen) < _GLANCE_OBJECTS:
                size, near = _neighbours(value)
                self.contents.append(((size, *map(id, near)), b""))
                self.objects += {id(each): each for each in near if id(each) not in seen}.values()
                seen.update(map(id, near))

    def __eq__(self, other: Any) -> bool:
        # Holding the objects keeps their ids from being used again.
        is_alike = isinstance(other, Glance) and self.contents == other.contents
        return is_alike and all(map(operator.is_, self.objects, other.objects))


def _neighbours(value: Any) -> tuple[int, list[Any]]:
    """The length of a container or 0, and some of the objects that `value` holds."""
    near: Iterable[Any] = ()
    if isinstance(value, dict | list | tuple | set | deque):
        items = value.values() if isinstance(value, dict) else value
        return len(value), list(itertools.islice(items, _GLANCE_ITEMS))
    if isinstance(value, FunctionType):
        used = () if _is_library(value.__module__) else (each for _, each in _used(value))
        cells = map(_contents, value.__closure__ or ())
        near = value.__code__, value.__defaults__, value.__kwdefaults__, *cells, *used
    elif isinstance(value, Objective):
        near = [value.function]
    elif isinstance(value, type):
        near = () if _is_library(value.__module__) else (*vars(value).values(), *value.__bases__)
    elif not (isinstance(value, ModuleType | logging.Logger) or is_compiled(value)):
        getattr(value, "__dict__", None)  # Python makes this lazily, which would pass for an edit.
        near = gc.get_referents(value)[:_GLANCE_ITEMS]
    return 0, list(near)


class _Walk(pickle.Pickler):
    """Pickle's walk over an object, made to enter code and never to fail. Nothing loads it.

    What goes into `hashed` is fixed, since stores hold it. Anything more goes into `further`.
    """

    def __init__(self, reads_bulk: bool) -> None:
        self.reads_bulk, self.size, self.further = reads_bulk, 0, b""
        self.hashed, self.bulk, self.rest = (hashlib.sha256() for _ in range(3))
        self.unread: set[str] = set()
        # Buffers go straight to the hash, so that a large array is never copied.
        super().__init__(SimpleNamespace(write=self.read), 5, buffer_callback=self.read_buffer)

    def read(self, data: Any) -> None:
        self.hashed.update(data)
        self.rest.update(data)
        self.size += len(data)

    def read_buffer(self, buffer: pickle.PickleBuffer) -> None:
        if len(data := buffer.raw()) < _LARGE_BUFFER:
            self.read(data)
        elif self.reads_bulk:
            self.hashed.update(data)
            self.bulk.update(data)

    def persistent_id(self, value: Any) -> Any:
        # The order of a set varies by process, and so does which equal constants are one object.
        kind = type(value)
        if kind in (set, frozenset):
            return sorted(map(repr, value))
        if kind in (str, bytes):
            return repr(value).encode()
        return list(value) if kind is tuple else None

    def reducer_override(self, value: Any) -> Any:
        if value is str:
            return NotImplemented
        if isinstance(value, np.memmap) and self.reads_bulk:
            self.further += (contents := _contents_of_file(value))
            self.bulk.update(contents)
        parts = _parts(value)
        if parts is not None:
            # As state, the parts may lead back to `value`.
            return str, (getattr(value, "__qualname__", ""),), parts
        try:
            registered = copyreg.dispatch_table.get(type(value))
            reduced = registered(value) if registered else value.__reduce_ex__(5)
        except Exception:  # A lock, an open file or a connection.
            reduced = type(value).__name__
            if isinstance(value, MappingProxyType):
                self.further += (contents := of_function(dict(value)).digests[0])
                self.rest.update(contents)
            elif not isinstance(value, _HOLD_NO_DATA) and not _is_output(value):
                self.unread.add(reduced)
        if isinstance(reduced, str):
            return str, (reduced,)
        return str, (), (*reduced[:3], *(list(items or ()) for items in reduced[3:5]))


def _contents_of_file(array: "np.memmap[Any, Any]") -> bytes:
    hashed = hashlib.sha256(str(array.dtype).encode())
    for piece in np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], order="C"):
        hashed.update(np.asarray(piece).tobytes())
    return hashed.digest()


def _is_output(value: Any) -> bool:
    return isinstance(value, io.IOBase) and (value.closed or not value.readable())


def _parts(value: Any) -> Any:
    """What stands for a value that pickle would only name, or would tie to this process."""
    if isinstance(value, FunctionType):
        enclosed = [_contents(cell) for cell in value.__closure__ or ()]
        used = None if _is_library(value.__module__) else _used(value)
        return value.__code__, value.__defaults__, value.__kwdefaults__, enclosed, used
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_consts
    if isinstance(value, type):
        if _is_library(value.__module__):
            return _MODULES_IN_STORES.get(value.__module__, value.__module__)
        own = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith("__")}
        return own, value.__bases__
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    if isinstance(value, property):
        return (value.fget,)
    if isinstance(value, np.memmap):
        return value.filename, value.offset, value.shape
    if isinstance(value, Objective):
        return value.function
    if isinstance(value, ModuleType):
        return value.__name__
    if is_compiled(value):
        return value.py_func
    return getattr(value, "__wrapped__", None) if hasattr(type(value), "cache_info") else None


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # Not assigned yet.
        return None


def _used(function: FunctionType) -> list[tuple[str, Any]]:
    """The globals that the code names, and what it names in those that are the user's modules."""
    names = _names_in(function.__code__)
    scopes, used = [function.__globals__], []
    for scope in scopes:
        for name in filter(scope.__contains__, names):
            used.append((name, value := scope[name]))
            is_own_module = isinstance(value, ModuleType) and not _is_library(value.__name__)
            if is_own_module and not any(vars(value) is each for each in scopes):
                scopes.append(vars(value))
    return used


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> list[str]:
    return sorted(set(_names(code)))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_library(module: str | None) -> bool:
    package = str(module).partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    installed = "site-packages" in file or "dist-packages" in file
    return installed or package == "streamopt" or package in sys.stdlib_module_names
