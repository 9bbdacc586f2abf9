"""Move one block of a batch on, and share many such tasks among threads.

A task is a generator. It evaluates the functions itself and yields its compiled work, so that
another thread can do that work while a Python function stays on the caller's thread.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from streamopt.roots.equations import Equations
from streamopt.roots.kernels import kernels_of
from streamopt.roots.state import COUNT, Method, Starts, Tolerances, X
from streamopt.support.arrays import Array
from streamopt.support.threads import map_blocks, thread_count

Task: TypeAlias = Iterator[Callable[[], object]]

WORTH_A_THREAD = 2048
"""Elements whose step takes longer than handing it over."""


class Block:
    """The elements in `part`, with a row of `states` each. Those in `where` ask for f at `x`."""

    def __init__(
        self,
        method: Method,
        equations: Equations,
        tolerances: Tolerances,
        part: slice,
        states: Array,
        elementwise: bool,
    ) -> None:
        self.method, self.equations, self.tolerances = method, equations, tolerances
        self.part, self.states, self.elementwise = part, states, elementwise
        self.where = np.arange(part.start, part.stop)
        self.x, self._zeros = np.zeros((2, len(states)), states.dtype)
        self.evaluations = 0

    def begin(self, starts: Starts) -> Task:
        """Fill `states` for iteration 0."""
        a, b, x0, x1 = (each[self.part].copy() for each in starts)
        fa = fb = self._zeros
        if self.method.evaluates_ends:
            fa, fb = self._evaluate(0, a), self._evaluate(0, b)
        yield from self._run(kernels_of(self.method).begin, (a, b, x0, x1), fa, fb)
        while len(self.where) and self.states[self.where[0] - self.part.start, COUNT].real < 0:
            yield from self.advance()

    def resume(self, states: Array, codes: Array) -> Task:
        """Take one step from the whole batch's earlier `states`."""

        def load() -> None:
            rows = np.flatnonzero(codes[self.part] == 0)
            self.states[:] = states[self.part]
            self.where, self.x = rows + self.part.start, self.states[rows, X]

        yield load
        if len(self.where):
            yield from self.advance()

    def finish(self, starts: Starts) -> Task:
        yield from self.begin(starts)
        while len(self.where):
            yield from self.advance()

    def advance(self) -> Task:
        given = len(self.equations.functions)
        values = (self._evaluate(k, self.x) if k < given else self._zeros for k in range(3))
        return self._run(kernels_of(self.method).advance, *values)

    def _evaluate(self, order: int, x: Array) -> Array:
        if order == 0:
            self.evaluations += len(x) if self.elementwise else len(self.states)
        return self.equations.evaluate(order, x, self.where, self.elementwise)

    def _run(self, kernel: Callable[..., int], *values: Any) -> Task:
        def work() -> None:
            where, x = self.where, self.x
            running = kernel(self.states, self.part.start, where, x, *values, self.tolerances)
            self.where, self.x = where[:running], x[:running]

        if len(self.where) < WORTH_A_THREAD:
            work()
        else:
            yield work


def run_tasks(tasks: Sequence[Task], compiled: bool) -> None:
    """Run every task to its end. Only this thread calls functions that are not `compiled`."""
    if compiled:
        map_blocks(_run_alone, tasks)
    elif len(tasks) > 1 and thread_count() > 1:
        _overlap(deque(tasks))
    else:
        for task in tasks:
            _run_alone(task)


def _run_alone(task: Task) -> None:
    for work in task:
        work()


def _overlap(tasks: deque[Task]) -> None:
    """Evaluate for one task while a second thread works for the others."""
    from concurrent.futures import Future, ThreadPoolExecutor

    waiting: deque[tuple[Task, Future[object]]] = deque()
    with ThreadPoolExecutor(1, thread_name_prefix="streamopt") as pool:
        while tasks or waiting:
            if tasks and len(waiting) < 4:
                task = tasks.popleft()
            else:
                task, future = waiting.popleft()
                future.result()
            if work := next(task, None):
                waiting.append((task, pool.submit(work)))
