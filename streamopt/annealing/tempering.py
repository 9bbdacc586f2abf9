"""Parallel tempering, or replica exchange (Swendsen and Wang 1986; Hukushima and Nemoto 1996).

A step is a sweep of each chain at its own temperature. Then neighbouring chains offer to swap
states, the even pairs and the odd pairs by turns.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from streamopt.annealing.automatic import Automatic, stale, temperatures_for
from streamopt.annealing.simulated import (
    AnnealingSnapshot,
    SimulatedAnnealing,
    chain_count,
    settings,
)
from streamopt.annealing.walker import Chain, Rates
from streamopt.core.randomness import Seed, drawing, resolve_seed
from streamopt.core.stream import Steering, Stream
from streamopt.pipeline.stopping import max_iterations
from streamopt.support import checks
from streamopt.support.ranking import outranks

_DEFAULT_CHAINS = 8
_DESCENT = 2.0**-40
"""An automatic ladder's first temperature, as a share of its second."""


@attrs.frozen(slots=False, kw_only=True)
class TemperingSnapshot(AnnealingSnapshot):
    """The state of parallel tempering. `temperature` is that of the first and coldest chain.

    Attributes:
        ladder: Each chain's temperature as a multiple of the first.
        swaps: How many swaps each chain has made with the next, out of one offer in two steps.
    """

    saved_as: ClassVar[str] = "tempering"

    ladder: tuple[float, ...] = ()
    swaps: tuple[int, ...] = ()

    @property
    def temperatures(self) -> tuple[float, ...]:
        return tuple([self.temperature * ratio for ratio in self.ladder])

    def default_rule(self) -> Callable[[Self], bool]:
        return max_iterations(1000) | stale

    def at(self, temperatures: Sequence[float]) -> Self:
        coldest = temperatures[0]
        return self.changed(temperature=coldest, ladder=tuple([t / coldest for t in temperatures]))


class CalibratedLadder(Automatic):
    """A ladder over the useful temperatures, measured again whenever the run doubles in length.

    Its first chain only descends, and so polishes what the others pass down.
    """

    def adjust(self, snapshot: TemperingSnapshot, rates: Rates) -> Any:
        if snapshot.iteration & (snapshot.iteration - 1):
            return snapshot
        rungs = temperatures_for(snapshot, rates, len(snapshot.chains))[-2::-1]
        return snapshot.at([max(rungs[0] * _DESCENT, math.ulp(0)), *rungs])


@attrs.frozen(slots=False, eq=False)
class ParallelTempering(SimulatedAnnealing):
    """The settings of `parallel_tempering`."""

    name: ClassVar[str] = "parallel_tempering"
    snapshot_type: ClassVar[type[AnnealingSnapshot]] = TemperingSnapshot

    temperatures: tuple[float, ...] | None

    def default_stages(self) -> tuple[Steering, ...]:
        return () if self.temperatures else (CalibratedLadder(),)

    def first(self, seed: int) -> Any:
        snapshot: Any = super().first(seed)
        temperatures = self.temperatures or np.geomspace(1, 10, self.chains).tolist()
        return snapshot.at(temperatures).changed(swaps=(0,) * (self.chains - 1))

    def step(self, snapshot: Any) -> Any:
        swept: Any = super().step(snapshot)
        chains, swaps, temperatures = list(swept.chains), list(swept.swaps), swept.temperatures
        with drawing(snapshot.run.seed, snapshot.iteration, lane=2**63) as rng:
            draws = rng.standard_exponential(len(swaps)).tolist()
        for i in range(snapshot.iteration % 2, len(swaps), 2):
            cold, hot = chains[i : i + 2]
            if self._swaps(cold, hot, temperatures[i], temperatures[i + 1], draws[i]):
                chains[i : i + 2] = _moved(cold, to=hot), _moved(hot, to=cold)
                swaps[i] += 1
        return swept.changed(chains=tuple(chains), swaps=tuple(swaps))

    def _swaps(self, cold: Chain, hot: Chain, low: float, high: float, draw: float) -> bool:
        cold_cost, hot_cost = self.sign * cold.energy, self.sign * hot.energy
        if outranks(hot_cost, hot.violation, cold_cost, cold.violation):
            return True
        alike = cold.violation == hot.violation
        return alike and high > 0 and (hot_cost - cold_cost) * (1 - low / high) <= low * draw


def _moved(chain: Chain, to: Chain) -> Chain:
    """`chain` in another's state. Its step sizes suit its temperature, and stay."""
    return to.changed(steps=chain.steps, trail=chain.trail)


def parallel_tempering(
    objective: Any,
    space: Any = None,
    *,
    seed: Seed = None,
    maximize: bool | None = None,
    constraints: Any = None,
    x0: Any = None,
    moves_per_temperature: int | None = None,
    chains: int | None = None,
    temperatures: Sequence[float] | None = None,
) -> Stream[TemperingSnapshot]:
    """Run chains on a ladder of temperatures, and let good states sink to the cold end.

    It takes the problems and options of `simulated_annealing`. Compiled chains run on threads.
    `cooling` sets the coldest temperature, and the others keep their ratios to it.

    Args:
        objective: A function of one candidate, a `Problem`, `Moves` or `Neighbours`.
        space: The function's space.
        seed: Fixes the run.
        maximize: Whether higher values are better.
        constraints: Functions with g(x) <= 0 where feasible, or SciPy's constraints.
        x0: Where every chain starts.
        moves_per_temperature: The moves that each chain tries between offers to swap.
        chains: The number of chains on an automatic ladder; 8 by default.
        temperatures: One for each chain, in any order. By default they are calibrated.
    """
    shared = settings(objective, space, maximize, constraints, x0, moves_per_temperature)
    ladder = None
    if temperatures is not None:
        ladder = tuple(sorted(checks.positive("each temperature", each) for each in temperatures))
        if chains not in (None, len(ladder)):
            raise ValueError(f"chains is {chains}, but there are {len(ladder)} temperatures")
        chains = len(ladder)
    chains = chain_count(_DEFAULT_CHAINS if chains is None else chains, 2, shared[1])
    stream: Stream[Any] = ParallelTempering(*shared, chains, ladder).stream(resolve_seed(seed))
    return stream
