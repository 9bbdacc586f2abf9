"""`toolz.pipe` with types, so that a pipeline keeps its snapshot class under a type checker."""

from collections.abc import Callable as F
from typing import Any, TypeVar, overload

T0 = TypeVar("T0")
T1 = TypeVar("T1")
T2 = TypeVar("T2")
T3 = TypeVar("T3")
T4 = TypeVar("T4")
T5 = TypeVar("T5")
T6 = TypeVar("T6")
T7 = TypeVar("T7")
T8 = TypeVar("T8")
T9 = TypeVar("T9")
T10 = TypeVar("T10")


# fmt: off
@overload
def pipe(data: T0, /) -> T0: ...
@overload
def pipe(data: T0, a: F[[T0], T1], /) -> T1: ...
@overload
def pipe(data: T0, a: F[[T0], T1], b: F[[T1], T2], /) -> T2: ...
@overload
def pipe(data: T0, a: F[[T0], T1], b: F[[T1], T2], c: F[[T2], T3], /) -> T3: ...
@overload
def pipe(data: T0, a: F[[T0], T1], b: F[[T1], T2], c: F[[T2], T3], d: F[[T3], T4], /) -> T4: ...
@overload
def pipe(data: T0, a: F[[T0], T1], b: F[[T1], T2], c: F[[T2], T3], d: F[[T3], T4],
         e: F[[T4], T5], /) -> T5: ...
@overload
def pipe(data: T0, a: F[[T0], T1], b: F[[T1], T2], c: F[[T2], T3], d: F[[T3], T4],
         e: F[[T4], T5], f: F[[T5], T6], /) -> T6: ...
@overload
def pipe(data: T0, a: F[[T0], T1], b: F[[T1], T2], c: F[[T2], T3], d: F[[T3], T4],
         e: F[[T4], T5], f: F[[T5], T6], g: F[[T6], T7], /) -> T7: ...
@overload
def pipe(data: T0, a: F[[T0], T1], b: F[[T1], T2], c: F[[T2], T3], d: F[[T3], T4],
         e: F[[T4], T5], f: F[[T5], T6], g: F[[T6], T7], h: F[[T7], T8], /) -> T8: ...
@overload
def pipe(data: T0, a: F[[T0], T1], b: F[[T1], T2], c: F[[T2], T3], d: F[[T3], T4],
         e: F[[T4], T5], f: F[[T5], T6], g: F[[T6], T7], h: F[[T7], T8],
         i: F[[T8], T9], /) -> T9: ...
@overload
def pipe(data: T0, a: F[[T0], T1], b: F[[T1], T2], c: F[[T2], T3], d: F[[T3], T4],
         e: F[[T4], T5], f: F[[T5], T6], g: F[[T6], T7], h: F[[T7], T8],
         i: F[[T8], T9], j: F[[T9], T10], /) -> T10: ...
# fmt: on
def pipe(data: Any, /, *stages: F[[Any], Any]) -> Any:
    """Send `data` through `stages`, from left to right. Up to ten stages are typed.

    Args:
        data: Usually a stream.
        *stages: Functions of one argument.

    Returns:
        What the last stage returns.

    >>> pipe(range(4), sum, str)
    '6'
    """
    import toolz

    return toolz.pipe(data, *stages)
