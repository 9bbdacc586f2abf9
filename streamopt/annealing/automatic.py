"""Temperatures with no tuning: calibrate, cool, quench, and begin again for twice as long.

A temperature is chosen for the share of uphill moves that it accepts, worked out from a sample
of energy changes as in Ben-Ameur (2004). Over a cycle that share falls geometrically, which
gives time to every scale of energy that the problem has, and none to the gaps between them.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.annealing.metropolis import sizes_of
from streamopt.annealing.walker import Rates
from streamopt.core.record import Record
from streamopt.core.stream import Steering, Stream

_CALIBRATION_MOVES = 1000
_FIRST_CYCLE = 8
_RUNGS = 9
_LONGEST_QUENCH = 36
"""In units of `Cycle.pace`. By then the temperature has fallen by a factor above 1e30."""


def temperatures_for(snapshot: Any, rates: Rates, count: int) -> list[float]:
    """Temperatures, hot to cold, that would accept `rates` of the latest moves if all led up."""
    sizes = sizes_of(snapshot.changes)
    if len(sizes) == 0:
        # On a plateau any temperature will do.
        return [abs(snapshot.energy) if 0 < abs(snapshot.energy) < math.inf else 1.0] * count
    unit = float(sizes.min())
    ratios = np.minimum(sizes, 1e100 * unit) / unit
    octaves, counts = np.unique(np.rint(8 * np.log2(ratios)) / 8, return_counts=True)
    weights = counts * 1.0
    if rates.by_size:
        # Bounded both ways, so that neither outliers nor penalties hide the finer scales.
        usual = octaves[np.cumsum(counts) >= 0.95 * len(sizes)][0]
        heft = np.minimum(np.exp2(octaves), min(2**usual, rates.by_size / unit))
        weights *= np.maximum(heft, heft @ counts / len(sizes) / 50)
    grid = np.arange(-5, octaves[-1] + 5, 0.25)
    accepted = np.exp(-np.exp2(np.minimum(octaves - grid[:, None], 6))) @ weights / weights.sum()
    wanted = np.linspace(math.log(rates.hot), math.log(rates.cold), count)
    found = np.exp2(np.interp(wanted, np.log(accepted), grid)).tolist()
    return [min(unit, rates.hottest / found[0]) * each for each in found]


@attrs.frozen(slots=False)
class Cycle(Record):
    """What the automatic schedule keeps in `memory["cycle"]`.

    Attributes:
        began: The iteration at which this cycle began.
        length: The steps in which it goes down `rungs`. A quench follows.
        rungs: Temperatures from hot to cold.
        energy: In the quench, the chains' total energy when it last changed.
        changed_at: When that was.
    """

    saved_as: ClassVar[str] = "cycle"

    began: int
    length: int
    rungs: tuple[float, ...]
    energy: float = math.nan
    changed_at: int = 0

    @property
    def pace(self) -> float:
        """The steps in which the quench first halves the temperature."""
        return max(1.0, self.length / 32)

    def temperature(self, iteration: int) -> float:
        steps = max(iteration - self.began, 0)
        if steps >= self.length:
            time = (steps - self.length) / self.pace
            return float(self.rungs[-1] * 0.5 ** (time + time * time / 16))
        rung, part = divmod(steps * (len(self.rungs) - 1) / self.length, 1)
        upper, lower = self.rungs[int(rung)], self.rungs[int(rung) + 1]
        return float(upper * (lower / upper) ** part) if upper else 0.0

    def followed(self, snapshot: Any) -> "Cycle | None":
        """The cycle as of `snapshot`, or None once the chains have frozen."""
        iteration = snapshot.iteration
        quenched = iteration - self.began - self.length
        if quenched < 0:
            return self
        if quenched >= _LONGEST_QUENCH * self.pace:
            return None
        energy = sum(chain.energy + chain.violation for chain in snapshot.chains)
        if not math.isclose(energy, self.energy, rel_tol=1e-14):
            return self.changed(energy=energy, changed_at=iteration)
        return self if iteration - self.changed_at < self.length / 16 else None


class Automatic(Steering):
    """A default schedule. A short descent before iteration 0 gives it a sample of changes."""

    name = "the automatic schedule"

    @property
    def controls(self) -> str:
        return "temperature"

    def adjust(self, snapshot: Any, rates: Rates) -> Any:
        raise NotImplementedError

    def wrap(self, inner: Stream[Any]) -> tuple[Callable[[Any], Any], Callable[[], Any]]:
        algorithm = inner.algorithm
        rates = algorithm.walker.useful_rates

        def first() -> Any:
            start = inner.first().changed(iteration=-1, temperature=0.0)
            return self.adjust(
                algorithm.swept(start, min(algorithm.moves, _CALIBRATION_MOVES)), rates
            )

        return lambda snapshot: self.adjust(inner.step(snapshot), rates), first


class CoolingCycles(Automatic):
    """Cooling cycles, each as long as all before it, and each calibrated where the last froze."""

    def adjust(self, snapshot: Any, rates: Rates) -> Any:
        memory, iteration = snapshot.memory, snapshot.iteration
        held = memory.get("cycle")
        cycle = held and held.followed(snapshot)
        if cycle is None:
            rungs = temperatures_for(snapshot, rates, _RUNGS)
            cycle = Cycle(iteration, max(iteration, _FIRST_CYCLE), tuple(rungs))
        if cycle is not held:
            memory = memory.set("cycle", cycle)
        return snapshot.changed(temperature=cycle.temperature(iteration), memory=memory)


def stale(snapshot: Any) -> bool:
    """Whether four fifths of a run of some length have brought no improvement."""
    return bool(snapshot.iteration >= max(250, 5 * snapshot.best_iteration))


def cooled(snapshot: Any) -> bool:
    """Whether enough automatic cycles have ended, or another schedule has frozen the chain."""
    iteration, cycle = snapshot.iteration, snapshot.memory.get("cycle")
    if cycle is not None and cycle.temperature(iteration) == snapshot.temperature:
        return cycle.began == iteration and (iteration >= 1000 or stale(snapshot))
    if iteration - snapshot.best_iteration < 100:
        return False
    return bool(20 * snapshot.temperature <= sizes_of(snapshot.changes).min(initial=math.inf))
