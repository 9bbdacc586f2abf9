"""Copy, lock and size a user's own state, whatever its type."""

import copy
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

_IMMUTABLE = frozenset({int, float, bool, str, complex, type(None), np.int64, np.float64})


def copied(state: Any) -> Any:
    """A deep copy whose arrays are writable."""
    if type(state) is np.ndarray and not state.dtype.hasobject:
        return state.copy(order="K")
    if type(state) in (list, dict) and not _nested_parts(state):
        return state.copy()
    return copy.deepcopy(state)


def locked(state: T) -> T:
    """`state`, with the arrays in its lists, tuples and dicts made read-only."""
    pending, seen = [state], set()
    while pending:
        part = pending.pop()
        if isinstance(part, np.ndarray):
            part.setflags(write=False)
        elif id(part) not in seen:
            seen.add(id(part))
            pending += _nested_parts(part)
    return state


def size_of(state: Any) -> int:
    """A rough count of the things that a move could change."""
    if isinstance(state, np.ndarray):
        return len(state) if state.ndim else 1
    parts = vars(state) if hasattr(state, "__dict__") else state
    if not isinstance(parts, list | tuple | dict):
        return 1
    sized = (each for each in _nested_parts(parts) if isinstance(each, list | dict | np.ndarray))
    return max([len(parts), *(len(each) for each in sized if getattr(each, "ndim", 1))])


def _nested_parts(state: Any) -> list[Any]:
    """What a list, tuple or dict holds, or nothing if all of that is immutable."""
    if not isinstance(state, list | tuple | dict):
        return []
    parts = state.values() if isinstance(state, dict) else state
    return [] if _IMMUTABLE.issuperset(map(type, parts)) else list(parts)
