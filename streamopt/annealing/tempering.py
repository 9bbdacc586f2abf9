"""Parallel tempering, or replica exchange (Swendsen and Wang 1986; Hukushima and Nemoto 1996).

A step is a sweep of each chain at its own temperature. Then neighbouring chains offer to swap
states, the even pairs and the odd pairs by turns.
"""

import math
from collections.abc import Sequence
from typing import ClassVar, Self

import attrs
import numpy as np

from streamopt.annealing.annealer import Annealer, annealer
from streamopt.annealing.chains import (
    AnnealingSnapshot,
    Calibrated,
    Chain,
    Proposal,
    is_better,
    swept,
)
from streamopt.annealing.stopping import stale
from streamopt.annealing.strain import strain_of
from streamopt.core.randomness import drawing
from streamopt.core.stream import Steering
from streamopt.pipeline.rules import Rule
from streamopt.pipeline.stopping import max_iterations
from streamopt.support import checks

_DEFAULT_CHAINS = 8
_DESCENT = 2.0**-40
"""An automatic ladder's first temperature, as a share of its second."""

_EXCHANGE_LANE = 2**63
"""Beyond the lane of any sweep."""


@attrs.frozen(slots=False, kw_only=True)
class TemperingSnapshot(AnnealingSnapshot):
    """The state of parallel tempering. `temperature` is that of the first and coldest chain.

    Attributes:
        ladder: Each chain's temperature as a multiple of the first.
        swaps: How many swaps each chain has made with the next, out of one offer in two steps.
    """

    saved_as: ClassVar[str] = "tempering"
    readouts: ClassVar[tuple[str, ...]] = ("acceptance", "swaps")

    ladder: tuple[float, ...] = ()
    swaps: tuple[int, ...] = ()

    @property
    def temperatures(self) -> tuple[float, ...]:
        return tuple([self.temperature * ratio for ratio in self.ladder])

    def default_rule(self) -> Rule:
        return max_iterations(1000) | stale()

    def at(self, temperatures: Sequence[float]) -> Self:
        coldest = temperatures[0]
        return self.changed(temperature=coldest, ladder=tuple([t / coldest for t in temperatures]))


def _coldest_first(temperatures: Sequence[float] | None) -> Sequence[float] | None:
    if temperatures is None:
        return None
    return tuple(sorted(checks.positive("each temperature", each) for each in temperatures))


@attrs.frozen(slots=False, eq=False)
class ParallelTempering(Annealer[TemperingSnapshot]):
    """Run chains on a ladder of temperatures, and let good states sink to the cold end.

    It takes the problems of `simulated_annealing`. Compiled chains run on threads.
    `cooling` sets the coldest temperature, and the others keep their ratios to it, which span a
    factor of ten if you gave none. An automatic ladder is calibrated whenever the run doubles in
    length, and its first chain only descends, to polish what the others pass down. With no rule,
    `solve` stops after 1,000 steps, or once four fifths of at least 250 have brought nothing.

    Args:
        chains: The number of chains on an automatic ladder; 8 by default.
        temperatures: One for each chain, in any order. By default they are calibrated.
    """

    name: ClassVar[str] = "parallel_tempering"
    snapshot_type: ClassVar[type[AnnealingSnapshot]] = TemperingSnapshot
    opening_settings: ClassVar[tuple[str, ...]] = ("chains", "temperatures")

    chains: int | None = checks.field(checks.whole, None, least=2)
    temperatures: Sequence[float] | None = attrs.field(default=None, converter=_coldest_first)

    @property
    def chain_count(self) -> int:
        if self.temperatures is None:
            return self.chains or _DEFAULT_CHAINS
        if self.chains not in (None, count := len(self.temperatures)):
            raise ValueError(f"chains is {self.chains}, but there are {count} temperatures")
        return checks.whole("chains", count, least=2)

    def first(self, seed: int) -> TemperingSnapshot:
        temperatures = self.temperatures or np.geomspace(1, 10, self.chain_count).tolist()
        return super().first(seed).at(temperatures).changed(swaps=(0,) * (self.chain_count - 1))

    def step(self, snapshot: TemperingSnapshot) -> TemperingSnapshot:
        s = swept(snapshot, self.proposal, self.moves, self.starts)
        chains, swaps, temperatures = list(s.chains), list(s.swaps), s.temperatures
        with drawing(s.run.seed, snapshot.iteration, _EXCHANGE_LANE) as rng:
            draws = rng.standard_exponential(len(swaps)).tolist()
        for i in range(snapshot.iteration % 2, len(swaps), 2):
            cold, hot = chains[i : i + 2]
            if _exchanges(cold, hot, temperatures[i : i + 2], s.run.sign, draws[i]):
                chains[i : i + 2] = cold.moved(to=hot), hot.moved(to=cold)
                swaps[i] += 1
        return s.changed(chains=tuple(chains), swaps=tuple(swaps))

    def default_stages(self) -> tuple[Steering, ...]:
        return () if self.temperatures else (CalibratedLadder(),)

    def steered(self, before: TemperingSnapshot, after: TemperingSnapshot) -> TemperingSnapshot:
        ladder = [checks.number("each ratio of the ladder", ratio) for ratio in after.ladder]
        if len(ladder) != len(before.chains) or ladder[0] != 1 or ladder != sorted(ladder):
            raise ValueError(f"the ladder must be {len(before.chains)} ratios that rise from 1")
        return super().steered(before, after)


def _exchanges(
    cold: Chain, hot: Chain, temperatures: Sequence[float], sign: float, draw: float
) -> bool:
    """True with the chance min(1, exp(-(1 / T_cold - 1 / T_hot) * (E_hot - E_cold))).

    `draw` is standard exponential. The test is multiplied through by T_cold, which may be zero.
    """
    if not sign * cold.energy < math.inf:
        return is_better(hot, cold, sign)
    (t_cold, t_hot), gap = temperatures, sign * (hot.energy - cold.energy)
    if (of_hot := strain_of(hot, cold.weights)) != (of_cold := strain_of(cold, cold.weights)):
        gap += cold.penalty * (of_hot - of_cold)
    return gap < 0 or (t_hot > 0 and gap * (1 - t_cold / t_hot) <= t_cold * draw)


class CalibratedLadder(Calibrated):
    """A ladder over the useful temperatures, measured again whenever the run doubles in length.

    Its first chain only descends, and so polishes what the others pass down.
    """

    def cool(self, snapshot: TemperingSnapshot, proposal: Proposal) -> TemperingSnapshot:
        if snapshot.iteration & (snapshot.iteration - 1):
            return snapshot
        useful = proposal.acceptance_range
        rungs = useful.temperatures(snapshot.changes, snapshot.energy, len(snapshot.chains))[-2::-1]
        return snapshot.at([max(rungs[0] * _DESCENT, math.ulp(0)), *rungs])


parallel_tempering = annealer(ParallelTempering)
