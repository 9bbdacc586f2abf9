"""Sweeps that add up deltas, and the audit of that sum against the true energy."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from streamopt.annealing.metropolis import SAMPLE, sizes_of
from streamopt.annealing.states import locked
from streamopt.annealing.walker import Chain, Key, Swept, Walker
from streamopt.support.arrays import Floats


class DeltaWalker(Walker):
    """A walker that keeps a running energy, and recomputes it at the end of each sweep."""

    audit = True

    @abstractmethod
    def energy_of(self, state: Any) -> float: ...

    @abstractmethod
    def run(self, state: Any, key: Key, changes: Floats, *settings: Any) -> tuple[Any, Any, Any]:
        """The sweep's state and spare, both begun as copies of `state`, and what it returned."""

    def sweep(
        self, chain: Chain, key: Key, count: int, temperature: float, sign: float, record: float
    ) -> Swept:
        changes = np.empty(min(count, SAMPLE))
        peak = max(chain.peak, abs(chain.energy)) if math.isfinite(chain.energy) else chain.peak

        def run(count: int, record: float) -> tuple[Any, Any, Any]:
            settings = count, temperature, sign, sign * chain.energy, record
            return self.run(chain.state, key, changes, *settings)

        def at(state: Any) -> Chain:
            return chain.changed(state=locked(state), energy=self.energy_of(state), peak=peak)

        def agrees(found: Chain, cost: float) -> bool:
            return _agree(chain, found.energy, sign * cost, travelled, changes)

        state, spare, (cost, record, record_at, accepted, travelled) = run(count, record)
        end = best = at(state) if accepted else chain
        if record_at:
            best = at(spare)
            if not (agrees(end, cost) and agrees(best, record)):
                # A move that points into its own state cannot be made on a copy: draw them anew.
                best, end = (at(run(moves, -math.inf)[0]) for moves in (record_at, count))
        if self.audit and not agrees(end, cost):
            raise ValueError(
                f"delta disagrees with energy: from {chain.energy!r}, the deltas of {accepted} "
                f"accepted moves lead to {sign * cost!r}, but energy gives {end.energy!r}. delta "
                "must be the energy after apply minus that before, and apply must work in place"
            )
        return Swept(
            end, best if sign * best.energy < sign * end.energy else end, accepted, changes
        )


def _agree(start: Chain, after: float, running: float, travelled: float, changes: Floats) -> bool:
    """Whether rounding explains the gap between the energy and its running sum."""
    gap, size = abs(after - running), abs(start.energy) + abs(after)
    if not math.isfinite(start.energy) or after == running or gap <= 1e-11 * size < math.inf:
        return True
    with np.errstate(over="ignore"):
        single = all(float(np.float32(energy)) == energy for energy in (start.energy, after))
    # An energy near zero may be a sum of large terms. Earlier energies and the changes tried
    # hint at their size.
    sizes = sizes_of(changes)
    terms = 1e-13 * start.peak + (1e-4 * float(np.median(sizes)) if len(sizes) else 1e-9)
    return gap <= 1e-5 * size * single + 1e-6 * travelled + terms < math.inf
