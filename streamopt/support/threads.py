"""Spread compiled work over threads. Callers fix the blocks, so results ignore the count."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from streamopt.support import checks

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

Block = TypeVar("Block")
Result = TypeVar("Result")

_local = threading.local()
_turn = threading.RLock()


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    """Within this block, compiled work started by this thread uses at most `count` threads.

    The default is every core that the process may use. Results never depend on the count.
    Once `parallel=True` code has started Numba's workqueue layer, which is not safe in threads,
    one thread is used. Numba's TBB and OpenMP layers have no such limit.

    Args:
        count: The most threads, at least 1.

    Returns:
        A context manager.
    """
    before = getattr(_local, "count", None)
    _local.count = checks.whole("count", count, least=1)
    try:
        yield
    finally:
        _local.count = before


def thread_count() -> int:
    return getattr(_local, "count", None) or _usable_cores()


def map_blocks(work: Callable[[Block], Result], blocks: Sequence[Block]) -> list[Result]:
    """`[work(block) for block in blocks]`, shared among threads. `work` should release the GIL."""
    helpers = min(thread_count(), len(blocks)) - 1
    if helpers < 1 or _is_on_workqueue():  # `work` may call a user's code: see `taking_turns`.
        return [work(block) for block in blocks]
    results: list[Any] = [None] * len(blocks)
    # The pool may hold a task for a while after it ends, so tasks own nothing but this list.
    pending = [(results, index, work, block) for index, block in enumerate(blocks)][::-1]
    futures = [in_background(_drain, pending) for _ in range(helpers)]
    try:
        _drain(pending)
    finally:
        # Cancelling helpers that never began means that a nested call cannot deadlock.
        for future in futures:
            if not future.cancel():
                future.result()
    return results


def in_background(work: Callable[..., Result], *args: Any) -> "Future[Result]":
    """Start `work` on the package's one pool of threads, or do it now if Python is closing that."""
    from concurrent.futures import Future

    if threading.main_thread().is_alive():
        with contextlib.suppress(RuntimeError):  # The main thread has only just ended.
            return _pool(os.getpid()).submit(work, *args)
    future: Future[Result] = Future()
    try:
        future.set_result(work(*args))
    except Exception as error:
        future.set_exception(error)
    return future


def taking_turns(function: Callable[..., Result]) -> Callable[..., Result]:
    """`function`, called by one thread at a time wherever two could abort the process.

    Numba's workqueue layer does that if two threads enter a user's `parallel=True` code. The layer
    starts when such code is compiled, so a first call always runs alone.
    """
    has_run = False

    def call(*args: Any) -> Result:
        nonlocal has_run
        if has_run and not _is_on_workqueue():
            return function(*args)
        with _turn:
            if not has_run or _is_on_workqueue():
                result, has_run = function(*args), True
                return result
        return function(*args)

    return call


def _is_on_workqueue() -> bool:
    try:
        return bool(sys.modules["numba"].threading_layer() == "workqueue")
    except (KeyError, ValueError):  # No layer has started.
        return False


def _drain(pending: list[Any]) -> None:
    try:
        while True:
            try:
                results, index, work, block = pending.pop()
            except IndexError:
                return
            results[index] = work(block)
    finally:
        pending.clear()  # After an error or Ctrl-C, the other threads stop too.


@functools.cache
def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache
def _pool(process_id: int) -> "ThreadPoolExecutor":
    """One pool for each process, since threads do not survive a fork."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max(_usable_cores(), 8), thread_name_prefix="streamopt")
