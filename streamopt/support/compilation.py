"""Compile plain functions on first use, so that importing the package never loads Numba.

A `jitable` is plain Python that compiled code may also call. A `kernel` is an entry point that
always runs compiled, without the GIL, from Numba's disk cache where it can.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numpy as np

from streamopt.support import numba_internals
from streamopt.support.arrays import digest
from streamopt.support.threads import taking_turns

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
    """Let kernels call a function, which stays plain Python. `options` are those of `jit`.

    It must not be recursive, as it is compiled only into its callers.
    """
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
    array, and `called_from_python=False` that only compiled code calls it. A jitable that says
    nothing of `allocates` takes its caller's word.
    """
    with _lock:
        import numba
        from numba.extending import register_jitable

        pipeline = numba_internals.jitable_pipeline()
        while _unregistered:
            shared, own_options = _unregistered.pop()
            register_jitable(pipeline_class=pipeline, **_options(**own_options))(shared)
    for callback in _callbacks(function, set()):
        numba_internals.keep_own_arithmetic(callback)
    options.setdefault("nogil", True)
    dispatcher = numba.njit(pipeline_class=numba_internals.pipeline(), **_options(**options))(
        function
    )
    if numba.config.DISABLE_JIT:
        # Compiled arithmetic wraps, overflows and divides by zero in silence.
        return np.errstate(all="ignore")(function)
    if cache and _sources() == _IMPORTED_SOURCES:  # Otherwise the files are not the code that runs.
        # With no writable folder for a cache, compile in each process.
        with contextlib.suppress(RuntimeError, OSError):
            stamp = _source_digest()
            dispatcher.enable_caching()
            # Numba watches only the kernel's own file, and would miss an edit to a shared jitable.
            numba_internals.stamp_cache(dispatcher, stamp)
    if signature is not None:
        dispatcher.compile(signature(numba.types))
        dispatcher.disable_compile()
    return cast(F, dispatcher)


def per_callbacks(build: F) -> F:
    """Remember the loop that `build` compiles round the `njit` functions among its arguments.

    It is built again once one of them is recompiled. It is for Python to call, from any thread.
    """

    @functools.lru_cache(maxsize=64)
    def built(recompilations: tuple[int, ...], *args: Any) -> Any:
        loop = build(*args)
        return taking_turns(loop) if callable(loop) else loop

    latest: tuple[Any, ...] = None, (), None

    @functools.wraps(build)
    def find(*args: Any) -> Any:
        nonlocal latest
        # Counting recompilations takes as long as a small batch, so first see if any can have been.
        asked, compilations, loop = latest
        if args == asked and all(_oldest(each) is oldest for each, oldest in compilations):
            return loop
        callbacks = list(filter(is_compiled, args))
        loop = built(tuple(map(_recompilations, callbacks)), *args)
        latest = args, [(each, _oldest(each)) for each in callbacks], loop
        return loop

    return cast(F, find)


def _oldest(function: Any) -> object:
    """An `njit` function's first compilation, which `recompile` replaces."""
    return next(iter(function.overloads.values()), None)


def _recompilations(function: Any) -> int:
    """How many more times than once the signatures of an `njit` function have been compiled."""
    _, hits, misses = function.stats
    counts = (*hits.items(), *misses.items())
    # Argument types that failed to compile are counted too, and a declared signature is no tuple.
    kept = (n for types, n in counts if not isinstance(types, tuple) or types in function.overloads)
    return int(sum(kept) - len(function.overloads))


def is_compiled(function: object) -> bool:
    """Whether `function` was made by `numba.njit`."""
    extending = sys.modules.get("numba.extending")
    # Another thread may be half-way through importing Numba.
    return (
        extending is not None and hasattr(extending, "is_jitted") and extending.is_jitted(function)
    )


def _callbacks(value: Any, seen: set[int]) -> Iterator[Any]:
    """The `njit` functions that `value` closes over, directly or through plain functions."""
    if is_compiled(value):
        yield value
    elif id(value) not in seen:
        seen.add(id(value))
        cells = getattr(value, "__closure__", None) or ()
        for each in value if isinstance(value, tuple) else (cell.cell_contents for cell in cells):
            yield from _callbacks(each, seen)


def _options(
    fastmath: bool = False,
    allocates: bool | None = None,
    called_from_python: bool = True,
    **others: Any,
) -> dict[str, Any]:
    chosen = {"error_model": "numpy", "fastmath": set(FAST_MATH) if fastmath else False}
    return chosen | numba_internals.flags(allocates, called_from_python) | others


def _sources() -> dict[str, tuple[int, int]]:
    """The size and time of each of the package's files."""
    found = {}
    for folder, inner, names in os.walk(Path(__file__).parents[1]):
        inner[:] = [name for name in inner if name != "__pycache__"]
        for path in (os.path.join(folder, name) for name in names if name.endswith(".py")):
            with contextlib.suppress(OSError):  # An upgrade is under way.
                status = os.stat(path)
                found[path] = status.st_size, status.st_mtime_ns
    return found


_IMPORTED_SOURCES = _sources()


@functools.cache
def _source_digest() -> str:
    return digest(*(Path(source).read_bytes() for source in sorted(_IMPORTED_SOURCES)))
