"""Drive a method on many equations, in blocks that fit the processor's cache.

The work on a block is a task: a generator that evaluates the functions itself and yields its
compiled work, so that another thread can do that while a Python function stays on the caller's.
"""

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from queue import Empty, SimpleQueue
from typing import Any, ClassVar, TypeAlias

import attrs
import numpy as np

from streamopt.core.record import assembled
from streamopt.core.snapshot import CONVERGED, Run, Status
from streamopt.core.stream import Measures
from streamopt.roots.equations import Calls, Equations, NeedsWholeBatch, items_at
from streamopt.roots.snapshots import NO_MEMORY, RootBatchSnapshot, RootSnapshot, labelled
from streamopt.roots.state import (
    CONVERGED as ROOT,
    JUMP,
    POLE,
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
from streamopt.support.compilation import jitable, kernel
from streamopt.support.threads import in_background, map_blocks, thread_count

Work: TypeAlias = Callable[[], object]
Task: TypeAlias = Iterator[Work]

BLOCK = 2**16
WORTH_A_THREAD = 2048
"""Elements whose step takes longer than handing it over."""
OPEN_TASKS = 4
"""Enough to keep both the caller and a helper busy. Each may hold a block of states."""

COUPLED = (
    "f's value for one element depends on the points of the others, so this is no batch of "
    "separate equations: solve it with so.newton_system"
)


@attrs.frozen(slots=False, eq=False)
class BatchSearch(RootSearch):
    """The settings of a search for many roots. `starts` holds flat arrays.

    Results take their labels from `like`, if there is one.
    """

    snapshot_type: ClassVar[type[RootSnapshot]] = RootBatchSnapshot

    run: Run
    method: Method
    equations: Equations
    starts: Starts
    tolerances: Tolerances
    growth: "BatchSearch | None" = None
    like: Any = None

    @property
    def number(self) -> np.dtype[Any]:
        return self.equations.inside.dtype

    @property
    def record(self) -> np.dtype[Any]:
        return _record_type(self.method, self.number)

    @functools.cached_property
    def _typed(self) -> tuple[Equations, int]:
        return self.equations.with_floats()

    def first(self, seed: None) -> RootSnapshot:
        count = self.equations.inside.size
        checks.fits_in_memory(
            f"a stream of {count:,} equations",
            3 * count * self.record.itemsize,
            "use find_root, which keeps no snapshots, or split the batch",
        )
        return self._confirmed(self._begun, True, self._typed[1], iteration=0)

    def step(self, snapshot: Any) -> RootSnapshot:
        def stepped(calls: Calls) -> Pieces:
            pieces = vars(snapshot).get("pieces")
            if pieces is None or calls.elementwise != snapshot.elementwise:
                pieces = self._split(snapshot, calls.elementwise)
            blocks = [Block(self, before.where) for before in pieces.blocks]
            _run_tasks([*map(Block.advance, blocks, repeat(calls), pieces.blocks)], calls)
            return Pieces.of(self, blocks, pieces.ended)

        fields = {"iteration": snapshot.iteration + 1, "memory": snapshot.memory}
        return self._confirmed(stepped, snapshot.elementwise, snapshot.evaluations, **fields)

    def finish(self) -> RootSnapshot:
        """What `solve` gives on the stream, but with each block run to its end in turn."""
        return self._confirmed(self._finished, True, self._typed[1], stopped_by=(str(CONVERGED),))

    ended = finish

    def resumed(self, saved: RootSnapshot) -> RootSnapshot:
        saved = super().resumed(saved)
        return saved.changed(**{k: labelled(getattr(saved, k), self.like) for k in REPORTED})

    def remeasured(self, saved: Any, nudge: float) -> Measures:
        x, values = np.ravel(saved.best), np.ravel(saved.best_value)
        if not len(where := np.flatnonzero(~np.isnan(x))):
            return None
        calls = Calls(self._typed[0], False, [])
        return values[where], calls(x[where] * (1.0 + nudge), where)

    def _begun_again(self, snapshot: Any, starts: Starts, moved: Any) -> RootSnapshot:
        if not len(snapshot.state):
            raise ValueError("steer cannot move a batch whose every element has ended")
        flat: Any = [
            np.broadcast_to(np.asarray(each, self.number), moved.shape).reshape(-1)
            for each in starts
        ]

        def begun_again(calls: Calls) -> Pieces:
            states, where = snapshot.state.copy().view(self.record), np.flatnonzero(moved)
            _run_alone((block := Block(self, where)).begin(calls, flat))
            block.states["count"] = block.states["improved"] = snapshot.iteration
            states[where] = block.states
            return self._split(snapshot.changed(state=states.view(np.uint8)), calls.elementwise)

        return self._confirmed(begun_again, snapshot.elementwise, snapshot.evaluations)

    def _confirmed(
        self, sweep: Callable[[Calls], "Pieces"], elementwise: bool, spent: int, **fields: Any
    ) -> RootSnapshot:
        """The snapshot after `sweep`, checked by a call on the whole batch if it is the last.

        If f turns out to need the whole batch, the work is done again in that way.
        """
        calls, pieces = Calls(self._typed[0], elementwise, [spent]), None
        with contextlib.suppress(NeedsWholeBatch):
            pieces = sweep(calls)
        if pieces is None:
            calls.elementwise = False
            pieces = sweep(calls)
        while not (pieces.blocks or all(map(calls.bear_out, pieces.table.evidence()))):
            if not calls.elementwise:
                raise ValueError(COUPLED)
            calls.elementwise = False
            pieces = self._finished(calls)
        shared = {"run": self.run, "status": Status.RUNNING, "memory": NO_MEMORY, "iteration": 0}
        fields |= {"evaluations": sum(calls.counts), "elementwise": calls.elementwise}
        if pieces.blocks:
            return assembled(RootBatchSnapshot, shared | fields | {"pieces": pieces})
        shared |= {"status": CONVERGED, "state": (), "iteration": pieces.table.latest[0]}
        return assembled(RootBatchSnapshot, shared | pieces.fields | fields)

    def _begun(self, calls: Calls) -> "Pieces":
        starts, parts = self._starts(calls), self._parts(calls.elementwise)
        blocks = [Block(self, np.arange(part.start, part.stop)) for part in parts]
        _run_tasks([block.begin(calls, starts) for block in blocks], calls)
        return Pieces.of(self, blocks, ())

    def _finished(self, calls: Calls) -> "Pieces":
        starts, pieces = self._starts(calls), Pieces(self, (), ())
        table = pieces.table

        def finished(part: range) -> Task:
            block = Block(self, np.arange(part.start, part.stop))
            yield from block.begin(calls, starts)
            while len(block.where):
                yield from block.advance(calls)
            yield lambda: table.write(block.elements, block.states)

        _run_tasks([finished(part) for part in self._parts(calls.elementwise)], calls)
        return pieces

    def _split(self, snapshot: Any, elementwise: bool) -> "Pieces":
        """The pieces of a snapshot that has only its `state`."""
        states, blocks = snapshot.state.view(self.record), []
        for part in self._parts(elementwise):
            block = Block(self, np.arange(part.start, part.stop), states[part.start : part.stop])
            has_ended = block.states["code"] != RUNNING
            block.rows = np.argsort(has_ended, kind="stable")
            running = block.rows[: len(part) - has_ended.sum()]
            block.where, block.x = block.elements[running], block.states["x"][running]
            blocks.append(block)
        return Pieces.of(self, blocks, ())

    def _starts(self, calls: Calls) -> Starts:
        starts, spent = self._opening() if self.growth else (self.starts, 0)
        calls.counts.append(spent)
        return starts

    def _parts(self, elementwise: bool) -> list[range]:
        count = self.equations.inside.size
        size = BLOCK if elementwise else count
        return [range(start, min(start + size, count)) for start in range(0, count, size)]


class Block:
    """Some `elements` of the batch, with their `states`. Those in `where` ask for f at `x`.

    `rows` indexes the states: first those of `where`, and then those that have ended.
    """

    ended: tuple[tuple[Ints, Array], ...] = ()

    def __init__(self, search: BatchSearch, elements: Ints, states: Array | None = None) -> None:
        self.search, self.elements = search, elements
        self.states = np.empty(len(elements), search.record) if states is None else states
        self.where, self.rows = elements.copy(), np.arange(len(elements))
        self.x = np.empty(len(elements), search.number)

    def begin(self, calls: Calls, starts: Starts) -> Task:
        """Bring the elements to iteration 0."""
        a, b, x0, x1 = (items_at(each, self.where).copy() for each in starts)
        fa = fb = a
        if self.search.method.state is Bracket:
            fa, fb = calls(a, self.where), calls(b, self.where)
        yield from self._run(_kernels(self.search.method)[0], ((a, b, x0, x1), fa, fb))
        while len(self.where) and self.states["count"][self.rows[0]] < 0:
            yield from self.advance(calls)

    def advance(self, calls: Calls, before: "Block | None" = None) -> Task:
        """Step in place; or else from what is running in `before`, which stays as it is."""
        source = before or self
        fx, *slopes = calls.with_slopes(source.x, self.where, len(calls.equations.functions))
        first, second, *_ = *slopes, fx[:0], fx[:0]
        given = fx, first, second, source.states, source.rows, before is not None
        yield from self._run(_kernels(self.search.method)[1], given, before is not None)

    def set_aside(self) -> None:
        """Fill `ended`, with a copy unless no element is left running."""
        if not len(self.where):
            self.ended = ((self.elements, self.states),)
        elif len(rows := self.rows[len(self.where) :]):
            self.ended = ((self.elements.take(rows), self.states.take(rows)),)

    def _run(self, loop: Callable[..., int], given: Any, sets_aside: bool = False) -> Task:
        def work() -> None:
            where, x = self.where, self.x
            running = loop(self.states, self.rows, where, x, given, self.search.tolerances)
            self.where, self.x = where[:running], x[:running]
            if sets_aside:
                self.set_aside()

        if len(self.where) < WORTH_A_THREAD:
            work()
        else:
            yield work


@attrs.frozen(slots=False, eq=False)
class Pieces:
    """A batch's states, as steps leave them. Only a reader pays for putting them together.

    Attributes:
        search: The settings.
        blocks: Those in which an element is running. No step changes them.
        ended: Pairs of elements and their final states, which later snapshots share.
    """

    search: BatchSearch
    blocks: tuple[Block, ...]
    ended: tuple[tuple[Ints, Array], ...]

    @classmethod
    def of(cls, search: BatchSearch, blocks: Sequence[Block], ended: Any) -> "Pieces":
        for block in blocks:
            if not block.ended:
                block.set_aside()
            ended += block.ended
        return cls(search, tuple(block for block in blocks if len(block.where)), ended)

    def _all(self) -> list[tuple[Ints, Array]]:
        return [*self.ended, *((block.elements, block.states) for block in self.blocks)]

    @functools.cached_property
    def table(self) -> "Table":
        table = Table(self.search)
        if len(table.codes) > BLOCK:
            map_blocks(lambda piece: table.write(*piece), self._all())
        else:
            for piece in self._all():
                table.write(*piece)
        return table

    @functools.cached_property
    def fields(self) -> dict[str, Any]:
        table, shape, like = self.table, self.search.equations.shape, self.search.like
        arrays = zip(
            REPORTED, (*read_only(table.estimates), *read_only(table.lengths)), strict=True
        )
        fields = {name: labelled(array.reshape(shape), like) for name, array in arrays}
        codes = read_only(table.codes).reshape(shape)
        return fields | {"codes": codes, "best_iteration": table.latest[1]}

    @functools.cached_property
    def state(self) -> Array:
        """The records as bytes, which compare equal even where they hold NaN."""
        size = self.search.record.itemsize
        state = np.empty(self.search.equations.inside.size * size, np.uint8)
        for elements, states in self._all():
            state.view(f"V{size}")[elements] = states.view(np.uint8).view(f"V{size}")
        return read_only(state)


class Table:
    """The reports of a batch's elements, as threads write them."""

    def __init__(self, search: BatchSearch) -> None:
        count, self._loop = search.equations.inside.size, _report_kernel(search.method.state.report)
        self.estimates, self.lengths = np.empty((2, count), search.number), np.empty((4, count))
        self.codes = np.empty(count, np.uint8)
        self._iterations: list[tuple[int, int]] = [(0, 0)]
        self._failed: list[tuple[Ints, Array]] = []

    def write(self, elements: Ints, states: Array) -> None:
        *iterations, worst = self._loop(states, elements, self.estimates, self.lengths, self.codes)
        self._iterations.append((iterations[0], iterations[1]))
        if worst > ROOT:
            rows = np.flatnonzero(states["code"] > ROOT)
            self._failed.append((elements[rows], states.take(rows)))

    @property
    def latest(self) -> list[int]:
        """The last iteration, and the last at which an estimate improved."""
        return [int(max(each)) for each in zip(*self._iterations, strict=True)]

    def evidence(self) -> list[Array]:
        """Points and values on which the statuses rest: estimates, and both sides of a break."""
        estimates = self.estimates.copy() if self._failed else self.estimates
        for elements, s in self._failed:
            estimates[:, elements] = s["best"], s["f_best"]
        if not np.any(broken := (self.codes == POLE) | (self.codes == JUMP)):
            return [estimates]
        others = np.empty_like(estimates)
        for elements, s in self._failed:
            others[:, elements] = s["other"], s["f_other"]
        return [estimates, np.where(broken, others, estimates)]


@functools.cache
def _record_type(method: Method, number: np.dtype[Any]) -> np.dtype[Any]:
    return record_type(method.state, number)


@functools.cache
def _kernels(method: Method) -> tuple[Callable[..., int], Callable[..., int]]:
    """The method's `begin` and `advance`, as loops over the elements in `where`.

    Each moves those still running to the front of `rows` and `where`, with their points in `x`,
    and returns how many there are.
    """
    begin, advance, formula = method.begin, method.advance, method.formula

    def begin_all(
        states: Array, rows: Ints, where: Ints, x: Array, given: Any, tol: Tolerances
    ) -> int:
        (a, b, x0, x1), fa, fb = given
        running = 0
        for j in range(len(where)):
            s = states[rows[j]]
            begin(s, (a[j], b[j], x0[j], x1[j]), fa[j], fb[j], tol)
            running += _kept(s, j, running, rows, where, x)
        return running

    def advance_all(
        states: Array, rows: Ints, where: Ints, x: Array, given: Any, tol: Tolerances
    ) -> int:
        fx, first, second, old_states, old_rows, copies = given
        running = 0
        for j in range(np.uint64(len(where))):  # Unsigned, an index needs no test for wrapping.
            if copies:
                states[j] = old_states[np.uint64(old_rows[j])]
            s = states[np.uint64(rows[j])]
            slopes = first[j] if len(first) else 0.0, second[j] if len(second) else 0.0
            advance(s, fx[j], slopes, formula, tol)
            running += _kept(s, j, running, rows, where, x)
        return running

    return kernel(allocates=False)(begin_all), kernel(allocates=False)(advance_all)


@jitable(forceinline=True, allocates=False)
def _kept(s: Any, j: int, running: int, rows: Ints, where: Ints, x: Array) -> bool:
    """Move element j to just after those that are running, and say whether it is one of them."""
    i = np.uint64(running)
    rows[i], rows[j], where[i], x[i] = rows[j], rows[i], where[j], s.x
    return s.code == RUNNING  # type: ignore[no-any-return]


@functools.cache
def _report_kernel(report: Callable[[Any], Report]) -> Callable[..., tuple[int, int, int]]:
    """A loop that writes reports, and returns the highest count, improvement and code."""

    def report_all(
        states: Array, elements: Ints, estimates: Array, lengths: Floats, codes: Array
    ) -> tuple[int, int, int]:
        count = improved = code = 0
        for row in range(len(states)):
            s, i = states[row], np.uint64(elements[row])
            estimates[0, i], estimates[1, i], lower, upper, step_size, error = report(s)
            lengths[0, i], lengths[1, i] = lower, upper
            lengths[2, i], lengths[3, i] = step_size, error
            codes[i], code = s.code, max(code, s.code)
            count, improved = max(count, s.count), max(improved, s.improved)
        return count, improved, code

    return kernel(allocates=False)(report_all)


def _run_tasks(tasks: Sequence[Task], calls: Calls) -> None:
    """Run every task to its end. Only this thread calls functions that are not compiled."""
    if calls.equations.loops:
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

    def next_done() -> Task | None:
        """Rather than wait for the helper, take work that it has not begun."""
        try:
            job = to_do.get_nowait() if done.empty() else None
        except Empty:
            job = None
        if job is None:
            return done.get()
        job[1]()
        return job[0]

    helper, waiting = in_background(serve), 0
    try:
        while tasks or waiting:
            if tasks and waiting < OPEN_TASKS:
                task = tasks.popleft()
            elif (served := next_done()) is None:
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
