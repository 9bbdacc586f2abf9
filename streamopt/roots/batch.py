"""Drive a method on many equations, in blocks that fit the processor's cache.

The work on a block is a task: a generator that evaluates the functions itself and yields its
compiled work, so that another thread can do that while a Python function stays on the caller's.
"""

import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any, ClassVar, TypeAlias

import attrs
import numpy as np

from streamopt.core.snapshot import CONVERGED, Run
from streamopt.roots.equations import Equations, items_at
from streamopt.roots.snapshots import RootBatchSnapshot, RootSnapshot
from streamopt.roots.state import (
    REPORTED,
    RUNNING,
    Bracket,
    Method,
    Report,
    Starts,
    Tolerances,
    record_type,
)
from streamopt.roots.steering import RootSearch
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, Ints, read_only
from streamopt.support.compilation import kernel
from streamopt.support.threads import in_background, map_blocks, thread_count

Work: TypeAlias = Callable[[], object]
Task: TypeAlias = Iterator[Work]

BLOCK = 2**16
WORTH_A_THREAD = 2048
"""Elements whose step takes longer than handing it over."""
OPEN_TASKS = 4
"""Enough to keep both the caller and a helper busy. Each may hold a block of states."""


@attrs.frozen(slots=False, eq=False)
class BatchSearch(RootSearch):
    """The settings of a search for many roots. `starts` holds flat arrays."""

    snapshot_type: ClassVar[type[RootSnapshot]] = RootBatchSnapshot

    run: Run
    method: Method
    equations: Equations
    starts: Starts
    tolerances: Tolerances

    @property
    def number(self) -> np.dtype[Any]:
        return self.equations.inside.dtype

    @functools.cached_property
    def record(self) -> np.dtype[Any]:
        return record_type(self.method.state, self.number)

    def first(self, seed: None) -> RootSnapshot:
        count = self.equations.inside.size
        checks.fits_in_memory(
            f"a stream of {count:,} equations",
            3 * count * self.record.itemsize,
            "use find_root, which keeps no snapshots, or split the batch",
        )
        return self._sweep(lambda block: block.begin(self.starts), *self.equations.probe())

    def step(self, snapshot: Any) -> RootSnapshot:
        following = self._sweep(
            lambda block: block.step(snapshot), snapshot.elementwise, snapshot.evaluations
        )
        return following.changed(iteration=snapshot.iteration + 1, memory=snapshot.memory)

    def finish(self) -> RootSnapshot:
        """What `solve` gives on the stream, but with each block run to its end in turn."""
        final = self._sweep(
            lambda block: block.finish(self.starts), *self.equations.probe(), keep=False
        )
        return final.changed(stopped_by=(str(CONVERGED),))

    def _begun_again(self, snapshot: Any, starts: Starts, moved: Any) -> RootSnapshot:
        if not len(snapshot.state):
            raise ValueError("steer cannot move a batch whose every element has ended")
        a, b, x0, x1 = (
            np.broadcast_to(np.asarray(each, self.number), moved.shape).reshape(-1)
            for each in starts
        )
        return self._sweep(
            lambda block: block.begin_again(snapshot, (a, b, x0, x1), moved.reshape(-1)),
            snapshot.elementwise,
            snapshot.evaluations,
        )

    def _sweep(
        self, task: Callable[["Block"], Task], elementwise: bool, spent: int, keep: bool = True
    ) -> RootSnapshot:
        """The snapshot after `task` on each block. Unless they `keep`, states go with a block."""
        equations, record = self.equations, self.record
        count, kind = equations.inside.size, equations.inside.dtype
        estimates, lengths = np.empty((2, count), kind), np.empty((4, count))
        codes = np.empty(count, np.uint8)
        totals, report_all = [(spent, 0, 0)], _report_kernel(self.method.state.report)
        # As bytes, the states compare equal even where they hold NaN.
        kept = np.empty(count * record.itemsize if keep else 0, np.uint8)

        def reported(part: slice) -> Task:
            states = kept.view(record)[part] if keep else np.empty(len(codes[part]), record)
            block = Block(self, part, states, elementwise)
            yield from task(block)
            outputs = part.start, estimates, lengths, codes
            yield lambda: totals.append((block.evaluations, *report_all(states, *outputs)))

        size = BLOCK if elementwise else count
        parts = (slice(start, min(start + size, count)) for start in range(0, count, size))
        _run_tasks([reported(part) for part in parts], compiled=bool(equations.loops))

        evaluations, iterations, improvements = zip(*totals, strict=True)
        arrays = zip(REPORTED, (*read_only(estimates), *read_only(lengths)), strict=True)
        fields: dict[str, Any] = {name: array.reshape(equations.shape) for name, array in arrays}
        if codes.all():
            fields["status"] = CONVERGED
        else:
            fields["state"] = read_only(kept)
        return RootBatchSnapshot(
            iteration=int(max(iterations)),
            evaluations=sum(evaluations),
            best_iteration=int(max(improvements)),
            run=self.run,
            codes=read_only(codes).reshape(equations.shape),
            elementwise=elementwise,
            **fields,
        )


class Block:
    """The elements in `part`, with their `states`. Those in `where` ask for f at `x`."""

    def __init__(self, search: BatchSearch, part: slice, states: Array, elementwise: bool) -> None:
        self.search, self.part, self.states, self.elementwise = search, part, states, elementwise
        self.where = np.arange(part.start, part.stop)
        self.x, self._zeros = np.zeros((2, len(states)), search.number)
        self.evaluations = 0
        self._begin_all, self._advance_all = _kernels(search.method)

    def begin(self, starts: Starts) -> Task:
        """Bring the elements in `where` to iteration 0."""
        a, b, x0, x1 = (items_at(each, self.where).copy() for each in starts)
        fa = fb = self._zeros
        if self.search.method.state is Bracket:
            fa, fb = self._evaluate(0, a), self._evaluate(0, b)
        yield from self._run(self._begin_all, (a, b, x0, x1), fa, fb)
        while len(self.where) and self.states["count"][self.where[0] - self.part.start] < 0:
            yield from self._advance()

    def begin_again(self, snapshot: RootBatchSnapshot, starts: Starts, moved: Array) -> Task:
        self._load(snapshot, chosen := moved[self.part])
        if len(self.where):
            yield from self.begin(starts)
            self.states["count"][chosen] = self.states["improved"][chosen] = snapshot.iteration

    def step(self, snapshot: RootBatchSnapshot) -> Task:
        yield lambda: self._load(snapshot, snapshot.codes.reshape(-1)[self.part] == RUNNING)
        if len(self.where):
            yield from self._advance()

    def finish(self, starts: Starts) -> Task:
        yield from self.begin(starts)
        while len(self.where):
            yield from self._advance()

    def _load(self, snapshot: RootBatchSnapshot, chosen: Array) -> None:
        """Copy the snapshot's states, to go on with those `chosen`."""
        saved, rows = snapshot.state.view(self.states.dtype)[self.part], np.flatnonzero(chosen)
        self.states.view(np.uint8)[:] = saved.view(np.uint8)  # Records would copy field by field.
        self.where, self.x = rows + self.part.start, self.states["x"][rows]

    def _advance(self) -> Task:
        given = len(self.search.equations.functions)
        values = (self._evaluate(k, self.x) if k < given else self._zeros for k in range(3))
        return self._run(self._advance_all, *values)

    def _evaluate(self, order: int, x: Array) -> Array:
        if order == 0:
            self.evaluations += len(x) if self.elementwise else len(self.states)
        return self.search.equations.evaluate(order, x, self.where, self.elementwise)

    def _run(self, loop: Callable[..., int], *values: Any) -> Task:
        def work() -> None:
            where, x = self.where, self.x
            running = loop(self.states, self.part.start, where, x, values, self.search.tolerances)
            self.where, self.x = where[:running], x[:running]

        if len(self.where) < WORTH_A_THREAD:
            work()
        else:
            yield work


@functools.cache
def _kernels(method: Method) -> tuple[Callable[..., int], Callable[..., int]]:
    """The method's `begin` and `advance`, as loops over the elements in `where`.

    Each moves those still running to the front of `where`, with their points in `x`, and returns
    how many there are. The first state is that of the element `offset`.
    """
    begin, advance, formula = method.begin, method.advance, method.formula

    def begin_all(
        states: Array, offset: int, where: Ints, x: Array, given: Any, tol: Tolerances
    ) -> int:
        (a, b, x0, x1), fa, fb = given
        running = 0
        for j in range(len(where)):
            s = states[where[j] - offset]
            begin(s, (a[j], b[j], x0[j], x1[j]), fa[j], fb[j], tol)
            where[running], x[running] = where[j], s.x
            running += s.code == RUNNING
        return running

    def advance_all(
        states: Array, offset: int, where: Ints, x: Array, given: Any, tol: Tolerances
    ) -> int:
        fx, first, second = given
        running = 0
        for j in range(len(where)):
            s = states[np.uint64(where[j] - offset)]  # Unsigned, it needs no test for wrapping.
            advance(s, fx[j], (first[j], second[j]), formula, tol)
            where[np.uint64(running)], x[np.uint64(running)] = where[j], s.x
            running += s.code == RUNNING
        return running

    return kernel(allocates=False)(begin_all), kernel(allocates=False)(advance_all)


@functools.cache
def _report_kernel(report: Callable[[Any], Report]) -> Callable[..., tuple[int, int]]:
    """A loop that writes a block's reports, and returns its latest iteration and improvement."""

    def report_all(
        states: Array, offset: int, estimates: Array, lengths: Floats, codes: Array
    ) -> tuple[int, int]:
        count = improved = 0
        for row in range(len(states)):
            s, i = states[row], np.uint64(offset + row)
            estimates[0, i], estimates[1, i], lower, upper, step_size, error = report(s)
            lengths[0, i], lengths[1, i] = lower, upper
            lengths[2, i], lengths[3, i] = step_size, error
            codes[i], count, improved = s.code, max(count, s.count), max(improved, s.improved)
        return count, improved

    return kernel(allocates=False)(report_all)


def _run_tasks(tasks: Sequence[Task], compiled: bool) -> None:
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
    """Evaluate for one task while a second thread works for the others, in turn."""
    to_do: SimpleQueue[tuple[Task, Work] | None] = SimpleQueue()
    done: SimpleQueue[Task | None] = SimpleQueue()

    def serve() -> None:
        try:
            for task, work in iter(to_do.get, None):
                work()
                done.put(task)
        finally:
            done.put(None)

    helper, waiting = in_background(serve), 0
    try:
        while tasks or waiting:
            if tasks and waiting < OPEN_TASKS:
                task = tasks.popleft()
            elif (served := done.get()) is None:
                break  # The helper has raised an error.
            else:
                task, waiting = served, waiting - 1
            if work := next(task, None):
                to_do.put((task, work))
                waiting += 1
    finally:
        to_do.put(None)
        if not helper.cancel():
            helper.result()
