"""Processes that can be killed, so that a call that hangs or crashes costs only itself."""

import contextlib
import functools
import os
import pickle
import queue
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    wait,
)
from typing import Any, NoReturn

Task = Callable[[], Any]

CAN_FORK = sys.platform == "linux"
"""On macOS, the system's own libraries may crash after a fork."""

_ORPHAN_SECONDS = 1.0  # How soon a process notices that its parent was killed.


class WorkerDied(RuntimeError):
    """The process that ran a task ended before the task did."""


class Late(TimeoutError):
    """A task ran past its time."""

    @classmethod
    def after(cls, seconds: float) -> "Late":
        return cls(f"no result after {seconds:g} seconds")


def dumps(value: Any) -> bytes:
    """A pickle that names code where it can, and otherwise holds it, as for a lambda."""
    try:
        return pickle.dumps(value)
    except Exception:
        return _by_value(value)


class Pool(Executor):
    """An executor of `workers` processes, which takes lambdas and needs no `__main__` guard.

    A task whose process dies raises `WorkerDied`. Cancelling a task that has begun kills its
    process. Either way a new process takes the place, and no other task is touched. Processes
    start when first needed, and end with the pool or the program.
    """

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._unfinished: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._dismiss = weakref.finalize(self, self._jobs.put, None)
        _pools.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, (self.workers,)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self.submit_within(None, functools.partial(function, *args, **kwargs))

    def submit_within(self, timeout: float | None, task: Task) -> Future[Any]:
        """As `submit`, but the task is killed, and raises `Late`, once it has run for `timeout`."""
        future: Future[Any] = Future()
        with self._lock:
            if not self._dismiss.alive:
                raise RuntimeError("cannot submit to a pool that was shut down")
            self._unfinished.add(future)
            self._jobs.put((future, task, timeout))
            if len(self._threads) < self.workers:
                self._threads.append(
                    threading.Thread(target=_serve, args=[self._jobs], daemon=True)
                )
                self._threads[-1].start()
                _end_pools_at_exit()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._dismiss()
        for future in list(self._unfinished) if cancel_futures else ():
            future.cancel()
        for thread in self._threads if wait else ():
            thread.join()


_Job = tuple[Future[Any], Task, float | None]

_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()


def _end_pools_at_exit() -> None:
    """Loky waits for every task at exit, earlier than `atexit`. Such hooks run last to first."""

    def end(owner: int = os.getpid()) -> None:
        for pool in list(_pools) if os.getpid() == owner else ():
            pool.shutdown(cancel_futures=True)

    with contextlib.suppress(RuntimeError):  # The exit has begun.
        threading._register_atexit(end)  # type: ignore[attr-defined]


def _serve(jobs: "queue.SimpleQueue[_Job | None]") -> None:
    worker = _Worker()
    for future, task, timeout in iter(jobs.get, None):
        # The future stays pending while its task runs, so that it can still be cancelled.
        try:
            settle = functools.partial(future.set_result, worker.run(task, timeout, future))
        except BaseException as error:
            settle = functools.partial(future.set_exception, error)
        if future.set_running_or_notify_cancel():
            settle()
        del future, task, settle
    jobs.put(None)
    worker.end(kill=False)


class _Worker:
    """One process. It has an executor to itself, since a death breaks a whole executor."""

    executor: Any = None

    def run(self, task: Task, timeout: float | None, wanted: Future[Any]) -> Any:
        if wanted.cancelled():
            raise CancelledError
        cancelled: Future[None] = Future()
        wanted.add_done_callback(lambda _: cancelled.set_result(None))
        # Loading comes apart, as starting and importing are neither the task's time nor its fault.
        load = functools.partial(_load, _by_value(task))
        try:
            self._call(load, None, cancelled)
        except BrokenExecutor:  # It may have died while idle.
            self._call(load, None, cancelled)
        try:
            return self._call(_run_loaded, timeout, cancelled)
        except BrokenExecutor as error:
            raise WorkerDied("the worker's process died") from error

    def end(self, kill: bool) -> None:
        if self.executor is not None:
            self.executor.shutdown(wait=True, kill_workers=kill)
            self.executor = None

    def _call(self, task: Task, timeout: float | None, cancelled: Future[None]) -> Any:
        import loky  # type: ignore[import-untyped]

        if is_new := self.executor is None:
            self.executor = loky.ProcessPoolExecutor(1, initializer=_watch, initargs=[os.getpid()])
        try:
            running = self.executor.submit(task)
            if is_new:  # Each executor's first task adds loky's hook again.
                _end_pools_at_exit()
            if running in wait([running, cancelled], timeout, FIRST_COMPLETED).done:
                return running.result()
        except BrokenExecutor:
            self.end(kill=True)
            raise
        self.end(kill=True)
        raise CancelledError if cancelled.done() else Late.after(timeout or 0)


def _by_value(value: Any) -> bytes:
    import loky

    return pickle.dumps(loky.wrap_non_picklable_objects(value, keep_wrapper=False))


_loaded: list[Task] = []


def _load(task: bytes) -> None:
    _loaded[:] = [pickle.loads(task)]


def _run_loaded() -> Any:
    try:
        return _loaded.pop()()
    finally:
        _flush()


def _watch(parent: int) -> None:
    """End this process once its parent is gone."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_ORPHAN_SECONDS)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


_local = threading.local()


def run_in_fork(task: Task, timeout: float) -> Any:
    """Run `task` in a copy of this process, which is killed if it is late.

    For the workers of other pools, which their own death would break. A fork has whatever the
    pool's initializer set up, and serves this thread's next tasks too, so that what they load or
    compile is kept.
    """
    message = dumps((task, timeout))
    pid, pipe = vars(_local).pop("fork", None) or _fork()
    try:
        pipe.send_bytes(message)
        pipe.recv_bytes()  # Loaded: the task's time begins.
        if not pipe.poll(timeout):
            raise Late.after(timeout)
        has_raised, result = pickle.loads(pipe.recv_bytes())
    except BaseException as error:
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.killpg(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        pipe.close()
        if isinstance(error, EOFError | ConnectionError):
            raise WorkerDied("the worker's process died") from None
        raise
    _local.fork = pid, pipe
    if has_raised:
        raise result
    return result


def _fork() -> tuple[int, Any]:
    from multiprocessing import Pipe

    ours, theirs = Pipe()
    _flush()
    if (pid := os.fork()) == 0:
        ours.close()
        _serve_parent(theirs)
    os.setpgid(pid, pid)  # A group of its own, so that programs that it starts die with it.
    theirs.close()
    return pid, ours


def _serve_parent(pipe: Any) -> NoReturn:
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        while True:
            task, timeout = pickle.loads(pipe.recv_bytes())
            pipe.send_bytes(b"")
            # Should the parent be killed meanwhile, the alarm ends a call that hangs.
            signal.alarm(int(min(2 * timeout + 1 + _ORPHAN_SECONDS, 2**31 - 1)))
            try:
                answer = False, task()
            except BaseException as error:
                answer = True, error
            signal.alarm(0)
            _flush()
            pipe.send_bytes(dumps(answer))
    finally:
        os._exit(0)
