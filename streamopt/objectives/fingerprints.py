"""Digests that tell one candidate, or one function with all its data, from another."""

import copyreg
import hashlib
import logging
import os
import pickle
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from streamopt.objectives.calling import Objective
from streamopt.support.compilation import is_compiled

_THIS_PROCESS = os.urandom(16)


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


def of_function(function: Any) -> bytes:
    """A digest of the user's code and data that `function` can reach, as they are now."""
    hashed = hashlib.sha256()
    # Buffers go straight to the hash, so that a large array is never copied.
    sink = SimpleNamespace(write=hashed.update)
    walk = _Walk(sink, protocol=5, buffer_callback=lambda buffer: hashed.update(buffer.raw()))
    try:
        walk.dump(function)
    except RuntimeError as error:  # Too deeply nested, or changed by another thread.
        logging.getLogger("streamopt").warning("stored values cannot be reused: %r", error)
        return os.urandom(32)
    return hashed.digest()


class _Walk(pickle.Pickler):
    """Pickle's walk over an object, made to enter code and never to fail. Nothing loads it."""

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
        parts = _parts(value)
        if parts is not None:
            # As state, the parts may lead back to `value`.
            return str, (getattr(value, "__qualname__", ""),), parts
        try:
            registered = copyreg.dispatch_table.get(type(value))
            reduced = registered(value) if registered else value.__reduce_ex__(5)
        except Exception:  # A lock, an open file or a connection.
            reduced = type(value).__name__
        if isinstance(reduced, str):
            return str, (reduced,)
        return str, (), (*reduced[:3], *(list(items or ()) for items in reduced[3:5]))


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
            return value.__module__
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
    names = sorted(set(_names(function.__code__)))
    scopes, used = [function.__globals__], []
    for scope in scopes:
        for name in filter(scope.__contains__, names):
            used.append((name, value := scope[name]))
            is_own_module = isinstance(value, ModuleType) and not _is_library(value.__name__)
            if is_own_module and not any(vars(value) is each for each in scopes):
                scopes.append(vars(value))
    return used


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
