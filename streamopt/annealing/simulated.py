"""Simulated annealing (Kirkpatrick, Gelatt and Vecchi 1983).

A step is one sweep at one temperature: propose moves (`proposals/`), and accept each by the
Metropolis rule (`metropolis.py`). Then the run cools, by a `cooling` stage or by `CoolingCycles`.
"""

import math
from typing import Any, ClassVar

import attrs

from streamopt.annealing.annealer import Annealer, annealer
from streamopt.annealing.chains import AnnealingSnapshot, Calibrated, Proposal, is_better, swept
from streamopt.core.record import Record
from streamopt.core.stream import Steering
from streamopt.support import checks

_FIRST_CYCLE = 8
"""Steps: few, so that even a short run ends cold."""

_RUNGS = 9
"""Calibrated temperatures in a cycle: one for each step of the first, and one to end on."""

_LONGEST_QUENCH = 36
"""In units of `Cycle.pace`. By then the temperature has fallen by a factor above 1e30."""

_LONGEST_DESCENT = 4 * _LONGEST_QUENCH
"""A descent from `best` gains at every step, so it may go on for longer."""

_SETTLING = 16
"""Steps that such a descent waits, while move sizes from elsewhere shrink by up to 1e8."""

_PACES_IN_CYCLE = 32
"""So that a quench is about as long as its cycle, at most."""

_STILL_SHARE, _STILL = 1 / 16, 1e-14
"""Chains have frozen once this share of a cycle's length has changed them by only this much."""


@attrs.frozen(slots=False, eq=False)
class SimulatedAnnealing(Annealer[AnnealingSnapshot]):
    """Anneal a function over a space, a `Problem`, or your own `Moves` or `Neighbours`.

    With no `cooling` stage, the stream finds its own temperatures and runs ever longer cooling
    cycles, so that `best` is good whenever it is stopped. They are our own design. Each lowers
    the share of accepted uphill moves geometrically and ends in a quench, and the next is
    calibrated where it froze. In a box, one that freezes above `best` is followed by a descent
    from `best`, and a run whose best runs away fails as "diverged".

    With no rule, `solve` stops at the end of a cycle, once 1,000 steps have passed or four fifths
    of at least 250 have brought nothing. Under your own schedule it stops once the chain has
    frozen and 100 steps have brought nothing, or after 10,000 steps.

    Args:
        chains: The number of independent chains; 1 by default. Compiled ones run on threads.
    """

    name: ClassVar[str] = "simulated_annealing"
    snapshot_type: ClassVar[type[AnnealingSnapshot]] = AnnealingSnapshot

    chains: int | None = checks.field(checks.whole, None, least=1)

    @property
    def chain_count(self) -> int:
        return self.chains or 1

    def step(self, snapshot: AnnealingSnapshot) -> AnnealingSnapshot:
        return swept(snapshot, self.proposal, self.moves, self.starts)

    def default_stages(self) -> tuple[Steering, ...]:
        return (CoolingCycles(),)


class CoolingCycles(Calibrated):
    """Calibrate, cool, quench, and begin again: each cycle is as long as all before it."""

    def cool(self, snapshot: AnnealingSnapshot, proposal: Proposal) -> AnnealingSnapshot:
        memory, iteration = snapshot.memory, snapshot.iteration
        held: Any = memory.get("cycle")
        cycle = held.followed(snapshot) if held else None
        if cycle is None and held and held.rungs[0] and proposal.polishes:
            snapshot, cycle = _back_to_best(snapshot, proposal)
        if cycle is None:
            useful = proposal.acceptance_range
            rungs = useful.temperatures(snapshot.changes, snapshot.energy, _RUNGS)
            cycle = Cycle(iteration, max(iteration, _FIRST_CYCLE), tuple(rungs))
        if cycle is not held:
            memory = memory.set("cycle", cycle)
        return snapshot.changed(temperature=cycle.temperature(iteration), memory=memory)


def _is_still(now: float, before: float) -> bool:
    return math.isclose(now, before, rel_tol=_STILL)


def _back_to_best(
    snapshot: AnnealingSnapshot, proposal: Proposal
) -> "tuple[AnnealingSnapshot, Cycle | None]":
    """If every chain froze above `best`, whose basin the heat drove them from, descend from it."""
    s, (first, *others) = snapshot, snapshot.chains
    best = first.changed(state=s.best, energy=s.best_value, violation=s.violation)
    is_there = _is_still(s.energy, s.best_value) and not first.violation
    if is_there or not all(is_better(best, chain, s.run.sign) for chain in s.chains):
        return s, None
    (genes,) = proposal.points([s.best], "best")
    best = best.changed(genes=genes, trail=first.trail[:0], excesses=None)
    return s.changed(chains=(best, *others)), Cycle(0, s.iteration, (0.0, 0.0))  # All quench.


@attrs.frozen(slots=False)
class Cycle(Record):
    """What the automatic schedule keeps in `memory["cycle"]`.

    Attributes:
        began: The iteration at which this cycle began.
        length: The steps in which it goes down `rungs`. A quench follows.
        rungs: Temperatures from hot to cold.
        energy, violation: In the quench, the chains' totals when either last changed.
        changed_at: When that was.
    """

    saved_as: ClassVar[str] = "cycle"

    began: int
    length: int
    rungs: tuple[float, ...]
    energy: float = math.nan
    changed_at: int = 0
    violation: float = 0.0

    @property
    def pace(self) -> float:
        """The steps in which the quench first halves the temperature."""
        return max(1.0, self.length / _PACES_IN_CYCLE)

    def temperature(self, iteration: int) -> float:
        steps = max(iteration - self.began, 0)
        if steps >= self.length:
            time = (steps - self.length) / self.pace
            return float(self.rungs[-1] * 0.5 ** (time + time * time / 16))
        rung, part = divmod(steps * (len(self.rungs) - 1) / self.length, 1)
        upper, lower = self.rungs[int(rung)], self.rungs[int(rung) + 1]
        return float(upper * (lower / upper) ** part) if upper else 0.0

    def followed(self, snapshot: AnnealingSnapshot) -> "Cycle | None":
        """The cycle as of `snapshot`, or None once the chains have frozen."""
        iteration = snapshot.iteration
        quenched = iteration - self.began - self.length
        if quenched < 0:
            return self
        if quenched >= (_LONGEST_QUENCH if self.rungs[0] else _LONGEST_DESCENT) * self.pace:
            return None
        energy = sum([chain.energy for chain in snapshot.chains])
        violation = sum([chain.violation for chain in snapshot.chains])
        if not (_is_still(energy, self.energy) and _is_still(violation, self.violation)):
            return self.changed(energy=energy, violation=violation, changed_at=iteration)
        patience = max(self.length * _STILL_SHARE, 0 if self.rungs[0] else _SETTLING)
        return self if iteration - self.changed_at < patience else None


simulated_annealing = annealer(SimulatedAnnealing)
