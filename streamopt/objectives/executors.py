"""Evaluate a batch of candidates on an executor, a Dask client or a pool of our own."""

import contextlib
import numbers
import os
import pickle
import platform
import queue
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar

import attrs
import numpy as np

from streamopt.objectives import results, workers
from streamopt.objectives.calling import Objective, Outcome, as_objective, picked
from streamopt.objectives.recording import ledger, with_trials
from streamopt.objectives.workers import Late, Pool, Task, WorkerDied
from streamopt.support import checks
from streamopt.support.arrays import Floats

Result = TypeVar("Result")

_VECTORIZED_TASKS = 16


class Client(Protocol):
    """A `distributed.Client`."""

    def get_executor(self) -> Any: ...


ExecutorLike: TypeAlias = int | Executor | Client
"""A number of processes, any `concurrent.futures.Executor`, or a Dask `Client`."""


def parallel(
    function: Callable[[Any], Any],
    executor: ExecutorLike,
    retries: int = 0,
    timeout: float | None = None,
    batch: int | None = None,
) -> Objective:
    """Evaluate each generation on `executor`. The run is the same as a serial one.

    Args:
        function: The objective. A `ProcessPoolExecutor` needs one that pickles.
        executor: A number of processes, which take lambdas and are replaced if they hang or die.
            Or any `concurrent.futures.Executor` or a Dask `Client`, which is left open.
        retries: How often to try again after an exception, a timeout or a worker's death.
        timeout: Seconds that a task may run, not counting its wait for a worker. A late task
            raises `TimeoutError`, and its process is killed. A thread can only be left behind.
        batch: Candidates in each task: 1, or a sixteenth of them for a vectorised function.

    Returns:
        The wrapped objective.
    """
    layer = _Parallel(
        as_executor(executor),
        checks.whole("retries", retries),
        None if timeout is None else checks.positive("timeout", timeout),
        None if batch is None else checks.whole("batch", batch, least=1),
    )
    return as_objective(function).with_layer(layer)


def on_executor(
    function: Any, executor: Executor, on_submit: Callable[[Future[Any]], None] | None = None
) -> Objective:
    """`parallel`, keeping any retries and timeout already set, and telling of each task."""
    objective = as_objective(function)
    layers = (each for each in objective.layers if isinstance(each, _Parallel))
    layer = next(layers, _Parallel(executor, 0, None, None))
    return objective.with_layer(attrs.evolve(layer, executor=executor, on_submit=on_submit))


def as_executor(executor: Any) -> Executor:
    """An `Executor` from whatever `parallel` takes."""
    if isinstance(executor, numbers.Number):
        return Pool(checks.whole("the number of workers", executor, least=1))
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise TypeError(
            "executor must be a number of workers, a concurrent.futures.Executor or a Dask "
            f"Client, not {executor!r}"
        )
    checked: Executor = _OnDask(executor) if hasattr(executor, "get_executor") else executor
    return checked


def map_on(
    executor: Executor | None, work: Callable[..., Result], *arguments: Iterable[Any]
) -> list[Result]:
    """`list(map(work, *arguments))` on what `as_executor` gave, or here if that is None."""
    if executor is None:
        return list(map(work, *arguments))
    tasks = [partial(work, *each) for each in zip(*arguments, strict=True)]
    if (trials := ledger()) is None:
        return _all_of(executor, tasks)
    recorded = _all_of(executor, [partial(with_trials, task) for task in tasks])
    trials += (trial for _, theirs in recorded for trial in theirs)
    return [result for result, _ in recorded]


def _all_of(executor: Executor, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    gathered: list[Any] = [None] * len(tasks)
    finished = _completed(lambda index: executor.submit(tasks[index]), len(tasks))
    with contextlib.closing(finished):
        for index, result in finished:
            if isinstance(result, _Raised):
                raise result.error
            gathered[index] = result
    return gathered


@attrs.frozen
class _OnDask(Executor):
    """Gives the client's own futures. Those of `get_executor` lose a dead worker's results."""

    client: Any

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # Bound here, or Dask would search the arguments for tasks and keys of its own.
        return self.client.submit(partial(function, *args, **kwargs), pure=False)


@attrs.frozen
class _Parallel:
    executor: Executor
    retries: int
    timeout: float | None
    batch: int | None
    on_submit: Callable[[Future[Any]], None] | None = None

    depth = 1

    def outcomes(self, inner: Objective, candidates: Any) -> Generator[Outcome, None, None]:
        count = len(candidates)
        row_lengths = inner.row_lengths
        size = self.batch or (-(-count // _VECTORIZED_TASKS) if inner.vectorized else 1) or 1
        batches = [list(range(begin, min(begin + size, count))) for begin in range(0, count, size)]

        def submit(index: int) -> Future[Any]:
            task = partial(_attempt, inner, picked(candidates, batches[index]))
            future = _submit_within(self.executor, self.timeout, task)
            if self.on_submit is not None:
                self.on_submit(future)
            return future

        with contextlib.closing(_completed(submit, len(batches), self.retries)) as finished:
            for index, result in finished:
                indices = batches[index]
                if isinstance(result, _Lost):
                    lost = picked(candidates, indices)
                    inner.blame(result.error, lost[0] if len(lost) == 1 else lost)
                elif inner.vectorized and not isinstance(result, _Raised):
                    row_lengths |= _row_lengths(result[0])  # A worker's own note stays there.
                yield indices, result.error if isinstance(result, _Raised) else result


def _row_lengths(result: Any) -> set[int]:
    parts = (result.value, result.constraints) if isinstance(result, results.Result) else [result]
    return set(map(np.size, parts))


def _completed(
    submit: Callable[[int], Future[Any]], count: int, retries: int = 0
) -> Generator[tuple[int, Any], None, None]:
    """Each task's index and result as it ends. A fault of the executor is raised."""
    pending: dict[Future[Any], tuple[int, int, bool]] = {}
    finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
    suspects: list[tuple[int, int]] = []

    def start(index: int, attempt: int, is_alone: bool) -> None:
        future = submit(index)
        pending[future] = index, attempt, is_alone
        future.add_done_callback(finished.put)

    try:
        for index in range(count):
            start(index, 0, count == 1)
        while pending or suspects:
            if not pending:
                start(*suspects.pop(), True)
            index, attempt, is_alone = pending.pop(future := finished.get())
            result = _result_of(future)
            if isinstance(result, _Lost) and _is_killed_worker(result.error) and not is_alone:
                # Dask blames every task that a dead worker held. Only one that runs alone is sure.
                suspects.append((index, attempt))
            elif isinstance(result, _Raised) and attempt < retries:
                start(index, attempt + 1, is_alone)
            else:
                yield index, result
    except BrokenExecutor:
        # The pool is failing these itself. On Python 3.11, a cancelled one would stop it short
        # of ending its workers.
        pending.clear()
        raise
    finally:
        for future in pending:
            future.cancel()


def _result_of(future: Future[Any]) -> Any:
    try:
        return future.result()
    except Exception as error:
        if isinstance(error, Late | WorkerDied) or _is_killed_worker(error):
            return _Lost(error)
        raise


def _is_killed_worker(error: Exception) -> bool:
    return isinstance(error, getattr(sys.modules.get("distributed"), "KilledWorker", ()))


def _submit_within(executor: Executor, timeout: float | None, task: Task) -> Future[Any]:
    if timeout is None:
        return executor.submit(task)
    if isinstance(executor, Pool):
        return executor.submit_within(timeout, task)
    # Only the worker knows when a task begins.
    return executor.submit(_run_within, timeout, task, _this_process())


def _this_process() -> tuple[str, int]:
    return platform.node(), os.getpid()


def _run_within(timeout: float, task: Task, driver: tuple[str, int]) -> Any:
    is_thread = driver == _this_process()
    run = workers.run_in_fork if workers.CAN_FORK and not is_thread else _run_in_thread
    try:
        return run(task, timeout)
    except (Late, WorkerDied) as error:
        return _Lost(error)


def _run_in_thread(task: Task, timeout: float) -> Any:
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        return future.result(timeout)
    except TimeoutError:
        raise Late.after(timeout) from None


def _attempt(objective: Objective, candidates: Any) -> "Floats | _Raised":
    result = objective.attempt(candidates)
    return _Raised(result) if isinstance(result, Exception) else result


class _Raised:
    """An exception that a task is to blame for, on its way back from a worker."""

    def __init__(self, error: Exception) -> None:
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        error = self.error
        notes = list(getattr(error, "__notes__", ()))
        if error.__traceback__:
            notes.append("on the worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
        try:
            pickle.loads(message := workers.dumps(error))
        except Exception:
            # One that fails to unpickle, as many with their own __init__ do, would break the pool.
            message = pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))
        return type(self).arrived, (message, notes)

    @classmethod
    def arrived(cls, message: bytes, notes: list[str]) -> "_Raised":
        error = pickle.loads(message)
        error.__notes__ = notes
        return cls(error)


class _Lost(_Raised):
    """The end of a task that was late or took its worker down, and so could not report."""
