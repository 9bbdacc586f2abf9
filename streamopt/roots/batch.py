"""Drive a method on many equations, in blocks that fit the processor's cache."""

from collections.abc import Callable
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.snapshot import CONVERGED, Run
from streamopt.core.stream import Algorithm
from streamopt.roots.blocks import Block, Task, run_tasks
from streamopt.roots.equations import Equations
from streamopt.roots.kernels import report_all
from streamopt.roots.snapshots import RootBatchSnapshot, RootSnapshot
from streamopt.roots.state import REPORTED, SLOTS, Method, Starts, Tolerances
from streamopt.support import checks
from streamopt.support.arrays import Array, read_only

BLOCK = 2**16


@attrs.frozen(slots=False, eq=False)
class BatchSearch(Algorithm[RootSnapshot]):
    """The settings of a search for many roots. `starts` holds flat arrays."""

    snapshot_type: ClassVar[type[RootSnapshot]] = RootBatchSnapshot

    run: Run
    method: Method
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
        return self._sweep(lambda block: block.begin(self.starts), states, *self.equations.probe())

    def step(self, snapshot: Any) -> RootSnapshot:
        before, codes = snapshot.state, snapshot.codes.reshape(-1)
        following = self._sweep(
            lambda block: block.resume(before, codes),
            np.empty_like(before),
            snapshot.elementwise,
            snapshot.evaluations,
        )
        return following.changed(iteration=snapshot.iteration + 1, memory=snapshot.memory)

    def finish(self) -> RootSnapshot:
        """What `solve` gives on the stream, but with each block run to its end in turn."""
        final = self._sweep(lambda block: block.finish(self.starts), None, *self.equations.probe())
        return final.changed(stopped_by=(str(CONVERGED),))

    def _sweep(
        self, task: Callable[[Block], Task], states: Array | None, elementwise: bool, spent: int
    ) -> RootSnapshot:
        """The snapshot after `task` on each block. With no `states`, each has its own, briefly."""
        equations, method = self.equations, self.method
        count, kind = equations.inside.size, equations.inside.dtype
        estimates, lengths = np.empty((2, count), kind), np.empty((4, count))
        codes = np.empty(count, np.uint8)
        totals = [(spent, 0.0, 0.0)]

        def reported(part: slice) -> Task:
            own = np.empty((len(codes[part]), SLOTS), kind) if states is None else states[part]
            block = Block(method, equations, self.tolerances, part, own, elementwise)
            yield from task(block)
            outputs = method.bracketed, estimates, lengths, codes
            yield lambda: totals.append((block.evaluations, *report_all(own, part.start, *outputs)))

        size = BLOCK if elementwise else count
        parts = (slice(start, min(start + size, count)) for start in range(0, count, size))
        run_tasks([reported(part) for part in parts], compiled=bool(equations.loops))

        evaluations, iterations, improvements = zip(*totals, strict=True)
        arrays = zip(REPORTED, (*read_only(estimates), *read_only(lengths)), strict=True)
        fields: dict[str, Any] = {name: array.reshape(equations.shape) for name, array in arrays}
        if states is None or codes.all():
            fields["status"] = CONVERGED
        else:
            fields["state"] = read_only(states)
        return RootBatchSnapshot(
            iteration=int(max(iterations)),
            evaluations=sum(evaluations),
            best_iteration=int(max(improvements)),
            run=self.run,
            codes=read_only(codes).reshape(equations.shape),
            elementwise=elementwise,
            **fields,
        )
