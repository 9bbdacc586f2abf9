"""Begin a run afresh whenever it ends, keeping the best and the counts.

Auger and Hansen (2005), "A restart CMA evolution strategy with increasing population size";
Hansen (2009), "Benchmarking a BI-population CMA-ES on the BBOB-2009 function testbed".
"""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import attrs

from streamopt.core.randomness import child_seed, drawing
from streamopt.core.snapshot import RUNNING, S, Snapshot, Status
from streamopt.core.stream import Algorithm, StageRecord, Steering, Stream
from streamopt.hybrids.nesting import SHARED, TALLIES, absorb, end_of_run, overlaid
from streamopt.pipeline.rules import Predicate, Rule
from streamopt.support import checks
from streamopt.support.values import FrozenDict

_OWN = (*SHARED, *TALLIES, "status", "run", "memory")
"""The fields in which the run under way differs from the whole."""

_MOST_DOUBLINGS = 9  # As in Hansen (2009): a population 512 times the first.
_DEFAULT_RUNS = 10  # Enough for IPOP to reach its largest population.


@attrs.frozen(slots=False, kw_only=True)
class Restarted(StageRecord):
    """What `restarts` keeps in `memory["restarts"]`.

    Attributes:
        count: Restarts so far.
        over: Whether the run under way has ended, so that the next step begins another.
        own: That run's own counts, best, status, seed and memory.
        doublings: How often the large population has doubled.
        large: Whether the run under way has the large population.
        spent: The evaluations of earlier small runs, and of earlier large ones.
    """

    saved_as: ClassVar[str] = "restarted"

    count: int = 0
    over: bool = False
    own: FrozenDict = attrs.field(default=FrozenDict(), repr=False)
    doublings: int = 0
    large: bool = False
    spent: tuple[int, int] = (0, 0)

    def default_rule(self) -> Rule:
        """The family's rule would end the first run."""
        return runs(_DEFAULT_RUNS)

    @property
    def growth(self) -> float:
        """The population of the run under way, over that of the first."""
        return _scaling(self.doublings, self.large, self.own["run"].seed)[0]

    def following(self, strategy: str) -> "Restarted":
        """The record of the run after this one."""
        (small, large), used = self.spent, self.own["evaluations"]
        small, large = (small, large + used) if self.large else (small + used, large)
        grow = strategy == "ipop" or (strategy == "bipop" and large <= small)
        doublings = min(self.doublings + grow, _MOST_DOUBLINGS)
        return Restarted(
            count=self.count + 1, doublings=doublings, large=grow, spent=(small, large)
        )


@attrs.frozen
class runs(Rule):
    """Fires once `count` runs have ended."""

    count: int

    def holds(self, snapshot: Snapshot) -> Any:
        kept = snapshot.memory["restarts"]
        return kept.count + kept.over >= self.count


class restarts(Steering):
    """Start again from a new seed each time a run ends. It fits any seeded stream.

    `iteration`, `evaluations` and `best` cover all runs, and other fields show the run under way.
    Stages before this one see that run alone, so a schedule starts over with it.

    Args:
        when: A stop rule on the run under way; by default the one that `solve` would use.
            A run that converges or fails is restarted in any case.
        strategy: "plain" keeps the settings. "ipop" doubles the population each time. "bipop"
            shares evaluations between such runs and small, narrow ones. The default is "bipop"
            for `cma_es` and `differential_evolution`, and "plain" for all else. The other two
            fit any population method with a `population` setting.
    """

    name = "restarts"

    def __init__(
        self,
        when: Predicate | None = None,
        strategy: Literal["plain", "ipop", "bipop"] | None = None,
    ) -> None:
        self.when = end_of_run("restarts", when)
        self.strategy = checks.one_of("strategy", strategy, (None, "plain", "ipop", "bipop"))

    def wrap(self, inner: Stream[S]) -> tuple[Callable[[S], S], Callable[[], S]]:
        strategy, when = self._strategy_for(inner), self.when

        @functools.lru_cache(maxsize=1)
        def grown(growth: float) -> Stream[S]:
            return inner.rebuilt(inner.algorithm.restarted(growth), inner.seed)

        def shown(whole: S, run: S, kept: Restarted) -> S:
            run = when.noted(run, run)
            # BIPOP gives a small run at most half of what the large ones have spent.
            cut_short = not kept.large and 0 < kept.spent[1] <= 2 * run.evaluations
            over = bool(run.status != RUNNING or cut_short or when.holds(run))
            memory = whole.memory.set("restarts", kept.changed(over=over, own=_own(run)))
            return overlaid(
                run, whole, run=whole.run, memory=memory, status=_status(whole, run, kept)
            )

        def start() -> S:
            run = inner.first()
            return shown(run.changed(memory=FrozenDict()), run, Restarted())

        def step(whole: S) -> S:
            kept = whole.memory.get("restarts") or Restarted(own=_own(whole))
            if kept.over:
                seed = child_seed(whole.run.seed or 0, "restart", kept.count)
                kept, before = kept.following(strategy), None
                settings = inner.algorithm.restarted(*_scaling(kept.doublings, kept.large, seed))
                run = inner.rebuilt(settings, seed).first()
            else:
                before = whole.changed(**kept.own)
                run = (grown(kept.growth) if kept.doublings else inner).step(before)
            return shown(absorb(whole, before, run), run, kept)

        return step, start

    def settings(self, algorithm: Algorithm[S], snapshot: S) -> Algorithm[S]:
        kept = snapshot.memory.get("restarts")
        if kept is None or not kept.doublings:
            return algorithm
        return algorithm.restarted(kept.growth)

    def _strategy_for(self, inner: Stream[Any]) -> str:
        algorithm = inner.algorithm
        if inner.seed is None:
            raise ValueError(
                "restarts needs a stream with a seed, or each run would repeat the first: "
                "for your own, write so.Stream(step, start, seed=...)"
            )
        if algorithm.several_objectives:
            raise ValueError("restarts keeps one best, so it does not fit several objectives")
        if self.strategy in ("ipop", "bipop"):
            algorithm.restarted(growth=2.0)  # Refuses now, and not when the first run ends.
        return self.strategy or str(algorithm.restart_strategy)


@functools.lru_cache(maxsize=16)
def _scaling(doublings: int, large: bool, seed: int) -> tuple[float, float]:
    """The factors for a run's population and its first step size. BIPOP draws a small run's."""
    growth = 2.0**doublings
    if large or not doublings:
        return growth, 1.0
    with drawing(seed, -2) as rng:
        return growth ** (rng.random() ** 2), 10 ** (-2 * rng.random())


def _own(run: Snapshot) -> FrozenDict:
    return FrozenDict({name: getattr(run, name) for name in _OWN if hasattr(run, name)})


def _status(whole: Snapshot, run: Snapshot, kept: Restarted) -> Status:
    """The whole ends only if restarting cannot help."""
    has_value = whole.cost_of(whole.best_value) < math.inf
    if run.status == Status.NO_VALID_VALUE and kept.count > 1 and not has_value:
        return run.status
    return run.status if run.status == Status.DIVERGED else RUNNING
