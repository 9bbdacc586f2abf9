"""Copy, lock and size a user's own state, whatever its type."""

import copy
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

_IMMUTABLE = frozenset({int, float, bool, str, complex, type(None), np.int64, np.float64})


def copied(state: Any) -> Any:
    """A deep copy whose arrays are writable."""
    if type(state) is np.ndarray and not state.dtype.hasobject:
        return state.copy(order="K")
    # `deepcopy` would visit each number of a flat list, at fifty times the cost.
    flat = {id(leaf): leaf.copy() for leaf in _leaves(state) if type(leaf) in (list, dict)}
    return copy.deepcopy(state, flat)


def locked(state: T) -> T:
    """`state`, with the arrays in its lists, tuples and dicts made read-only."""
    for leaf in _leaves(state):
        if isinstance(leaf, np.ndarray):
            leaf.setflags(write=False)
    return state


def size_of(state: Any) -> int:
    """A rough count of the things that a move could change: the longest length in `state`."""
    parts = vars(state) if hasattr(state, "__dict__") else state
    sized = (
        each for each in (parts, *_leaves(parts)) if isinstance(each, list | dict | np.ndarray)
    )
    return max((len(each) for each in sized if getattr(each, "ndim", 1)), default=1)


def _leaves(state: Any) -> Iterator[Any]:
    """What nested lists, tuples and dicts hold. One of immutable items is itself a leaf."""
    pending, seen = [state], set()
    while pending:
        part = pending.pop()
        if id(part) in seen:
            continue
        seen.add(id(part))
        items = part.values() if isinstance(part, dict) else part
        if isinstance(part, list | tuple | dict) and not _IMMUTABLE.issuperset(map(type, items)):
            pending += items
        else:
            yield part
