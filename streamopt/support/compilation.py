"""Compile plain functions on first use, so that importing the package never loads Numba.

A `jitable` is plain Python that compiled code may also call. A `kernel` is an entry point that
always runs compiled, without the GIL, from Numba's disk cache where it can.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numpy as np

from streamopt.support import numba_internals
from streamopt.support.arrays import digest

F = TypeVar("F", bound=Callable[..., Any])

FAST_MATH = frozenset({"reassoc", "contract", "arcp", "nsz"})
"""Lets sums vectorise, and unlike `fastmath=True` keeps NaN and infinity meaningful."""

_unregistered: list[tuple[Callable[..., Any], dict[str, Any]]] = []
_lock = threading.RLock()


@overload
def jitable(function: F, /) -> F: ...
@overload
def jitable(**options: Any) -> Callable[[F], F]: ...
def jitable(function: Any = None, /, **options: Any) -> Any:
    """Let kernels call a function, which stays plain Python. `options` are those of `jit`."""
    if function is None:
        return functools.partial(jitable, **options)
    _unregistered.append((function, options))
    return function


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile a function at its first call. `options` are those of `jit`.

    Kernels call jitables, not other kernels.
    """
    if function is None:
        return functools.partial(kernel, **options)
    compiled: Any = None

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            with _lock:
                compiled = compiled or jit(function, **options)
        return compiled(*args)

    return call


def jit(function: F, *, cache: bool = True, signature: Any = None, **options: Any) -> F:
    """The Numba dispatcher for `function`.

    A function that takes or closes over a user's `njit` callback never hits the disk cache
    and writes a new file in each process: give it `cache=False`, or a `signature` (a function
    from `numba.types` to a signature) that types the callback explicitly.

    `options` are Numba's, and two of ours. `allocates=False` promises that the function makes no
    array, and `called_from_python=False` that only compiled code calls it.
    """
    import numba
    from numba.extending import register_jitable

    with _lock:
        while _unregistered:
            shared, own_options = _unregistered.pop()
            register_jitable(**_options(**own_options))(shared)
    dispatcher = numba.njit(nogil=True, **_options(**options))(function)
    if numba.config.DISABLE_JIT:
        # Compiled arithmetic wraps, overflows and divides by zero in silence.
        return np.errstate(all="ignore")(function)
    if cache:
        # With no writable folder for a cache, compile in each process.
        with contextlib.suppress(RuntimeError):
            dispatcher.enable_caching()
            # Numba watches only the kernel's own file, and would miss an edit to a shared jitable.
            numba_internals.stamp_cache(dispatcher, _source_digest())
    if signature is not None:
        dispatcher.compile(signature(numba.types))
        dispatcher.disable_compile()
    return cast(F, dispatcher)


def is_compiled(function: object) -> bool:
    """Whether `function` was made by `numba.njit`."""
    extending = sys.modules.get("numba.extending")
    return extending is not None and bool(extending.is_jitted(function))


def _options(
    fastmath: bool = False, allocates: bool = True, called_from_python: bool = True, **others: Any
) -> dict[str, Any]:
    chosen = {"error_model": "numpy", "fastmath": set(FAST_MATH) if fastmath else False}
    return chosen | numba_internals.flags(allocates, called_from_python) | others


@functools.cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest(*(source.read_bytes() for source in sources))
