"""Drive a method on many equations, in blocks that fit the processor's cache."""

from collections.abc import Callable
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core import checks
from streamopt.core.arrays import Array, Ints, read_only
from streamopt.core.snapshot import Run
from streamopt.core.status import CONVERGED, RUNNING
from streamopt.core.stream import Algorithm
from streamopt.core.threads import map_blocks
from streamopt.roots.equations import Equations
from streamopt.roots.kernels import kernels_of, report_all
from streamopt.roots.snapshots import RootBatchSnapshot, RootSnapshot
from streamopt.roots.state import COUNT, REPORTED, SLOTS, Rules, Starts, Tolerances, X

BLOCK = 8192


@attrs.define
class Block:
    """The states of the elements from `offset` on. Those in `where` run, and ask for f at `x`."""

    states: Array
    offset: int
    where: Ints
    x: Array
    elementwise: bool
    evaluations: int = 0


@attrs.frozen(slots=False, eq=False)
class BatchSearch(Algorithm[RootSnapshot]):
    """The settings of a search for many roots. `starts` holds flat arrays."""

    snapshot_type: ClassVar[type[RootSnapshot]] = RootBatchSnapshot

    run: Run
    rules: Rules
    equations: Equations
    starts: Starts
    tolerances: Tolerances

    def describe(self, seed: int | None) -> Run:
        return self.run

    def first(self, seed: None) -> RootSnapshot:
        inside = self.equations.inside
        checks.fits_in_memory(
            f"a stream of {inside.size:,} equations",
            3 * SLOTS * inside.size * inside.itemsize,
            "use find_root, which keeps no snapshots, or split the batch",
        )
        states = np.empty((inside.size, SLOTS), inside.dtype)
        elementwise, spent = self.equations.probe()
        fields = self._sweep(lambda part: self._begin(states[part], part, elementwise), elementwise)
        return self._snapshot(fields, states, spent)

    def step(self, snapshot: Any) -> RootSnapshot:
        states = snapshot.state.copy()

        def one_round(part: slice) -> Block:
            rows = np.flatnonzero(snapshot.codes.reshape(-1)[part] == 0) + part.start
            block = Block(states[part], part.start, rows, states[rows, X], snapshot.elementwise)
            if len(rows):
                self._advance(block)
            return block

        fields = self._sweep(one_round, snapshot.elementwise)
        fields |= {"iteration": snapshot.iteration + 1, "memory": snapshot.memory}
        return self._snapshot(fields, states, snapshot.evaluations)

    def finish(self) -> RootSnapshot:
        """What `solve` gives on the stream, but with each block run to its end in turn."""
        elementwise, spent = self.equations.probe()

        def all_rounds(part: slice) -> Block:
            states = np.empty((part.stop - part.start, SLOTS), self.equations.inside.dtype)
            block = self._begin(states, part, elementwise)
            while len(block.where):
                self._advance(block)
            return block

        fields = self._sweep(all_rounds, elementwise)
        return self._snapshot(fields | {"stopped_by": (str(CONVERGED),)}, None, spent)

    def _begin(self, states: Array, part: slice, elementwise: bool) -> Block:
        """A block at iteration 0."""
        where, x = np.arange(part.start, part.stop), np.zeros(len(states), states.dtype)
        block = Block(states, part.start, where, x, elementwise)
        starts = tuple(each[part].copy() for each in self.starts)
        fa = fb = x
        if self.rules.evaluates_ends:
            fa, fb = self._evaluate(block, 0, starts[0]), self._evaluate(block, 0, starts[1])
        begin = kernels_of(self.rules).begin
        running = begin(states, part.start, where, x, starts, fa, fb, self.tolerances)
        block.where, block.x = where[:running], x[:running]
        while len(block.where) and states[block.where[0] - part.start, COUNT].real < 0:
            self._advance(block)
        return block

    def _advance(self, block: Block) -> None:
        where, x = block.where, block.x
        values = [self._evaluate(block, k, x) for k in range(len(self.equations.functions))]
        values += [np.zeros(len(x), x.dtype)] * (3 - len(values))
        advance = kernels_of(self.rules).advance
        running = advance(block.states, block.offset, where, x, *values, self.tolerances)
        block.where, block.x = where[:running], x[:running]

    def _evaluate(self, block: Block, order: int, x: Array) -> Array:
        if order == 0:
            block.evaluations += len(x) if block.elementwise else len(block.states)
        return self.equations.evaluate(order, x, block.where, block.elementwise)

    def _sweep(self, work: Callable[[slice], Block], elementwise: bool) -> dict[str, Any]:
        """Do `work` on each block, and gather the snapshot's fields."""
        equations, count = self.equations, self.equations.inside.size
        estimates, lengths = np.empty((2, count), equations.inside.dtype), np.empty((4, count))
        codes = np.empty(count, np.uint8)

        def reported(part: slice) -> tuple[float, ...]:
            block, bracketed = work(part), self.rules.bracketed
            latest = report_all(block.states, part.start, bracketed, estimates, lengths, codes)
            return (block.evaluations, *latest)

        size = BLOCK if elementwise else count
        parts = [slice(start, min(start + size, count)) for start in range(0, count, size)]
        # A Python function may not be safe to call from other threads.
        totals = map_blocks(reported, parts) if equations.loops else list(map(reported, parts))
        evaluations, iterations, improvements = zip((0, 0, 0), *totals, strict=True)
        arrays = (*read_only(estimates), *read_only(lengths), read_only(codes))
        names = (*REPORTED, "codes")
        return {k: v.reshape(equations.shape) for k, v in zip(names, arrays, strict=True)} | {
            "iteration": int(max(iterations)),
            "evaluations": sum(evaluations),
            "best_iteration": int(max(improvements)),
            "elementwise": elementwise,
        }

    def _snapshot(self, fields: dict[str, Any], states: Any, spent: int) -> RootSnapshot:
        fields["evaluations"] += spent
        if fields["codes"].all():
            return RootBatchSnapshot(run=self.run, status=CONVERGED, **fields)
        return RootBatchSnapshot(run=self.run, status=RUNNING, state=read_only(states), **fields)
