"""Evaluate a batch of candidates on a `concurrent.futures.Executor`."""

import pickle
import queue
import threading
import traceback
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

import attrs

from streamopt.objectives.calling import Objective, Outcome, as_objective, picked
from streamopt.support import checks
from streamopt.support.arrays import Floats

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

_VECTORIZED_TASKS = 16


def parallel(
    function: Callable[[Any], Any],
    executor: "Executor",
    retries: int = 0,
    timeout: float | None = None,
    batch: int | None = None,
) -> Objective:
    """Evaluate each generation on `executor`. The run is the same as a serial one.

    Args:
        function: The objective. A process pool needs one that pickles.
        executor: Any `concurrent.futures.Executor`, or a Dask `Client`. It is left open.
        retries: How often to try again after an exception or a timeout.
        timeout: Seconds that a task may run, not counting its wait for a worker. A late task
            raises `TimeoutError` and frees its worker, but Python cannot kill the call itself.
        batch: Candidates in each task: 1, or a sixteenth of them for a vectorised function.
    """
    layer = _Parallel(
        as_executor(executor),
        checks.whole("retries", retries),
        None if timeout is None else checks.positive("timeout", timeout),
        None if batch is None else checks.whole("batch", batch, least=1),
    )
    return as_objective(function).with_layer(layer)


def as_executor(executor: Any) -> "Executor":
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures.Executor, not {executor!r}")
    checked: Executor = executor
    return checked


@attrs.frozen
class _Parallel:
    executor: "Executor"
    retries: int
    timeout: float | None
    batch: int | None

    depth = 1

    def outcomes(self, inner: Objective, candidates: Any) -> Generator[Outcome, None, None]:
        count = len(candidates)
        size = self.batch or (-(-count // _VECTORIZED_TASKS) if inner.vectorized else 1)
        pending: dict[Future[Any], tuple[list[int], int]] = {}
        finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()

        def submit(indices: list[int], attempt: int) -> None:
            task = picked(candidates, indices)
            future = self.executor.submit(_run_task, inner, task, self.timeout, attempt)
            pending[future] = indices, attempt
            future.add_done_callback(finished.put)

        try:
            for begin in range(0, count, size):
                submit(list(range(begin, min(begin + size, count))), 0)
            while pending:
                future = finished.get()
                indices, attempt = pending.pop(future)
                values = _values_of(future)
                if isinstance(values, Exception) and attempt < self.retries:
                    submit(indices, attempt + 1)
                else:
                    yield indices, values
        finally:
            for future in pending:
                future.cancel()


def _values_of(future: "Future[Any]") -> Floats | Exception:
    """What the candidates are to blame for is returned. A fault of the executor is raised."""
    error = future.exception()
    # Dask's word that one task has crashed several workers in turn.
    if isinstance(error, Exception) and type(error).__name__ == "KilledWorker":
        return error
    result: Floats | _Raised = future.result()
    return result.error if isinstance(result, _Raised) else result


def _run_task(
    objective: Objective, candidates: Any, timeout: float | None, attempt: int
) -> "Floats | _Raised":
    """Runs on the worker. `attempt` stops an executor from answering a retry from its cache."""
    if timeout is None:
        result = objective.attempt(candidates)
    else:
        result = _attempt_within(timeout, objective, candidates)
    return _Raised(result) if isinstance(result, Exception) else result


def _attempt_within(timeout: float, objective: Objective, candidates: Any) -> Floats | Exception:
    # Only the worker knows when a task begins. A daemon thread can be left behind if it hangs.
    from concurrent.futures import Future

    future: Future[Floats | Exception] = Future()
    private = picked(candidates, list(range(len(candidates))))

    def attempt() -> None:
        try:
            future.set_result(objective.attempt(private))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    try:
        return future.result(timeout)
    except TimeoutError:
        late = TimeoutError(f"no result after {timeout:g} seconds")
        objective.blame(late, candidates[0] if len(candidates) == 1 else candidates)
        return late


class _Raised:
    """An exception on its way back from a worker."""

    def __init__(self, error: Exception) -> None:
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        error = self.error
        trace = "".join(traceback.format_tb(error.__traceback__))
        try:
            arriving = pickle.loads(pickle.dumps(error))
        except Exception:
            # One that fails to unpickle, as many with their own __init__ do, would break the pool.
            arriving = RuntimeError(f"{type(error).__name__}: {error}")
        arriving.__notes__ = [*getattr(error, "__notes__", ()), f"on the worker:\n{trace}"]
        return _Raised, (arriving,)
