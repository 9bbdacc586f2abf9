"""Keep every worker busy: a stream over a `Study`, whose step is the next result to arrive."""

import math
import queue
import threading
import weakref
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from typing import Any

import attrs
import numpy as np

from streamopt.core.population import PopulationMethod
from streamopt.core.snapshot import RUNNING, Run
from streamopt.core.stream import Algorithm, Measures, Stream
from streamopt.hybrids.joining import new_stream
from streamopt.hybrids.study import Study, StudySnapshot
from streamopt.objectives.executors import ExecutorLike, as_executor, on_executor
from streamopt.objectives.problem import Problem
from streamopt.objectives.results import Evaluation
from streamopt.pipeline.rules import any_of
from streamopt.support import checks
from streamopt.support.arrays import Array

_POLL_SECONDS = 0.05  # How late a limit on time may act while every worker is silent.


class Asynchronous(Algorithm[StudySnapshot]):
    """The settings of `asynchronous`, and the evaluations that it has in flight."""

    name = "asynchronous"
    snapshot_type = StudySnapshot
    problem: Problem

    def __init__(self, study: Study, executor: Executor, workers: int) -> None:
        self.study, self.workers, self.problem = study, workers, study.method.problem
        self._flights = _Flights(study.method, executor)
        self._rules: Sequence[Any] = ()
        weakref.finalize(self, self._flights.keep, set())

    @property
    def several_objectives(self) -> bool:  # type: ignore[override]
        return self.study.method.several_objectives

    def describe(self, seed: int | None) -> Run:
        return self.study.describe(seed)

    def first(self, seed: int) -> StudySnapshot:
        return self.step(self.study.start(seed))

    def step(self, snapshot: StudySnapshot) -> StudySnapshot:
        stop = any_of(self._rules)
        left = stop.limits.get("evaluations", math.inf) - snapshot.evaluations
        if left <= 0:  # A stage such as `every` has held the stop back.
            return snapshot.changed(iteration=snapshot.iteration + 1)
        wanted = int(min(self.workers, left))
        s, _ = self.study.suggest(snapshot, max(wanted - len(snapshot.pending), 0))
        if not s.pending:
            return s.changed(iteration=s.iteration + 1)
        self._flights.launch(s.pending_genes[:wanted])
        while (arrival := self._flights.landed(_POLL_SECONDS)) is None:
            if not stop.replayable and stop.holds(s):
                return s
        genes, found = arrival
        self.study.method.problem.record(genes, found)
        place = np.flatnonzero((s.pending_genes == genes).all(axis=1))[:1]
        s = self.study.observed(s, genes, found, place)
        if s.status != RUNNING:
            self._flights.keep(set())
        return s

    def anticipate(self, rules: Sequence[Any]) -> None:
        self._rules = rules

    def resumed(self, saved: StudySnapshot) -> StudySnapshot:
        return self.study.resumed(super().resumed(saved), "resume")

    def remeasured(self, saved: StudySnapshot, nudge: float) -> Measures:
        # The objective may run only on the workers.
        objective = on_executor(self.problem.objective, self._flights.executor)
        method = attrs.evolve(
            self.study.method, problem=attrs.evolve(self.problem, objective=objective)
        )
        return method.remeasured(saved.current if self.several_objectives else saved, nudge)


class _Flights:
    """Evaluations under way. Each has a thread here, which runs the wrappers and waits."""

    def __init__(self, method: PopulationMethod[Any], executor: Executor) -> None:
        self.problem, self.executor = method.problem, executor
        self.several = method.several_objectives
        self._flights: dict[bytes, _Flight] = {}
        self.arrivals: queue.SimpleQueue[_Flight] = queue.SimpleQueue()

    def launch(self, genes: Array) -> None:
        """Have exactly these rows under way."""
        self.keep({row.tobytes() for row in genes})
        for row in genes:
            if row.tobytes() not in self._flights:
                self._flights[row.tobytes()] = _Flight(self, row)

    def keep(self, keys: set[bytes]) -> None:
        """Give up all flights but these."""
        for key in self._flights.keys() - keys:
            for task in self._flights.pop(key).tasks:
                task.cancel()

    def landed(self, timeout: float) -> tuple[Array, Evaluation] | None:
        """The next genes and their result, if one comes in time."""
        while True:
            try:
                flight = self.arrivals.get(timeout=timeout)
            except queue.Empty:
                return None
            if self._flights.get(flight.key) is flight:
                return flight.genes, self._flights.pop(flight.key).result.result()


class _Flight:
    """One evaluation. It is sent and reports in the executor's order, not the threads'."""

    def __init__(self, flights: _Flights, row: Array) -> None:
        self.key, self.genes, self._arrivals = row.tobytes(), row[None].copy(), flights.arrivals
        self.tasks: list[Future[Any]] = []
        self.result: Future[Evaluation] = Future()
        self._is_sent = threading.Event()
        problem = flights.problem
        objective = on_executor(problem.objective, flights.executor, self._sent)
        remote = attrs.evolve(problem, objective=objective)
        threading.Thread(target=self._fly, args=[remote, flights.several], daemon=True).start()
        self._is_sent.wait()

    def _fly(self, problem: Problem, several: bool) -> None:
        try:
            self.result.set_result(problem.evaluate(self.genes, several))
        except BaseException as error:
            self.result.set_exception(error)
        self._arrivals.put(self)
        self._is_sent.set()

    def _sent(self, task: Future[Any]) -> None:
        self.tasks.append(task)
        task.add_done_callback(self._ended)
        self._is_sent.set()

    def _ended(self, task: Future[Any]) -> None:
        # A failure may yet be tried again, so that one is reported by the thread.
        if (
            not task.cancelled()
            and task.exception() is None
            and isinstance(task.result(), np.ndarray)
        ):
            self._arrivals.put(self)


def asynchronous(
    stream: Stream[Any], executor: ExecutorLike, workers: int | None = None
) -> Stream[StudySnapshot]:
    """Keep `workers` evaluations in flight, and yield a snapshot as each ends.

    Only the order of arrival is impure: the same order gives the same run. A resumed run submits
    again what was pending.

    Args:
        stream: A new stream of a population method, such as `portfolio` or `cma_es`.
        executor: Whatever `parallel` takes.
        workers: How many evaluations to keep in flight. By default `executor`, if that is a number.

    Returns:
        A stream of the study's snapshots.
    """
    stream = new_stream("asynchronous", stream)
    study = Study(stream.algorithm)
    if stream.stages:
        raise ValueError(f"asynchronous takes a method's bare stream: drop {stream.stages[0].name}")
    if study.method.problem.objective is None:
        raise ValueError("asynchronous needs an objective: to evaluate by hand, use so.Study")
    pool = as_executor(executor)
    if workers is None and not isinstance(executor, int):
        raise TypeError("give workers=, the number of evaluations to keep in flight")
    count = checks.whole("workers", executor if workers is None else workers, least=1)
    return Asynchronous(study, pool, count).stream(stream.seed)
