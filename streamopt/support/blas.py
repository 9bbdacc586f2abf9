"""Keep BLAS to one thread while matrices are small.

NumPy and SciPy each bring a pool of threads that spin after a call. Used by turns, the two pools
fight for the cores, and a small model takes three times as long as on one thread.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.Lock()
_limits: list[Any] = []
"""One for each user at present. Only the first knows the setting to go back to."""


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so the last thread to leave lifts it."""
    with _lock:
        _limits.append(None if _limits else _pools().limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            if (limit := _limits.pop()) is not None:
                limit.restore_original_limits()


@functools.cache
def _pools() -> Any:
    import scipy.linalg  # noqa: F401  # Only a pool that is loaded can be found.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
