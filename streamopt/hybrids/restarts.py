"""Begin a run afresh whenever it ends, keeping the best and the counts.

Auger and Hansen (2005), "A restart CMA evolution strategy with increasing population size";
Hansen (2009), "Benchmarking a BI-population CMA-ES on the BBOB-2009 function testbed".
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import attrs

from streamopt.core import checks
from streamopt.core.randomness import child_seed, drawing
from streamopt.core.ranking import outranks
from streamopt.core.record import FrozenDict, Record
from streamopt.core.snapshot import S, Snapshot
from streamopt.core.status import RUNNING, Status
from streamopt.core.stream import Steering, Stream
from streamopt.pipeline.sinks import DefaultRule
from streamopt.pipeline.stopping import Predicate, Rule, as_rule

_COUNTS = ("evaluations", "failures")
_BEST = ("best", "best_value", "violation")
_OWN = ("iteration", *_COUNTS, *_BEST, "best_iteration", "status", "run", "memory")
"""The fields in which the run under way differs from the whole."""

_MOST_DOUBLINGS = 9
_DEFAULT_RUNS = 10


@attrs.frozen(slots=False, kw_only=True)
class Restarted(Record):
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
        """What `solve` uses in place of the family's rule, which would end the first run."""
        return Rule(
            f"runs({_DEFAULT_RUNS})",
            lambda s: s.memory["restarts"].count + s.memory["restarts"].over >= _DEFAULT_RUNS,
        )


class restarts(Steering):
    """Start again from a new seed each time a run ends. It fits any seeded stream.

    `iteration`, `evaluations` and `best` cover all runs, and other fields show the run under way.
    Stages before this one see that run alone, so a schedule starts over with it.

    Args:
        when: A stop rule on the run under way; by default the one that `solve` would use.
            A run that converges or fails is restarted in any case.
        strategy: "plain" keeps the settings. "ipop" doubles the population each time. "bipop"
            shares evaluations between such runs and small, narrow ones. The default is "bipop"
            for `cma_es` and `differential_evolution`, and "plain" for all else.
    """

    name = "restarts"

    def __init__(
        self,
        when: Predicate | None = None,
        strategy: Literal["plain", "ipop", "bipop"] | None = None,
    ) -> None:
        if isinstance(when, Stream):
            raise TypeError("call restarts to make the stage: so.restarts()")
        if when is not None and "max_seconds(" in as_rule(when).name:
            raise ValueError("restarts must be replayable: use max_evaluations, not max_seconds")
        self.when = when
        self.strategy = checks.one_of("strategy", strategy, (None, "plain", "ipop", "bipop"))

    def wrap(self, inner: Stream[S]) -> tuple[Callable[[S], S], Callable[[], S]]:
        strategy = self._strategy_for(inner)
        is_due = DefaultRule() if self.when is None else self.when

        def shown(run: S, kept: Restarted, totals: dict[str, Any]) -> S:
            # BIPOP gives a small run at most half of what the large ones have spent.
            cut_short = not kept.large and 0 < kept.spent[1] <= 2 * run.evaluations
            over = bool(run.status != RUNNING or cut_short or is_due(run))
            return _whole(run, kept.changed(over=over, own=_own(run)), totals)

        def start() -> S:
            return shown(inner.first(), Restarted(), {"memory": FrozenDict()})

        def step(whole: S) -> S:
            kept = whole.memory.get("restarts") or Restarted(own=_own(whole))
            if kept.over:
                kept, run = _next_run(inner, whole.run.seed, kept, strategy)
            else:
                run = inner.step(whole.changed(**kept.own))
            return shown(run, kept, _totals(whole, kept.own, run))

        return step, start

    def _strategy_for(self, inner: Stream[Any]) -> str:
        algorithm = inner.algorithm
        if algorithm is None or inner.seed is None:
            raise ValueError("restarts needs a built-in stream with a seed: others would repeat")
        if getattr(algorithm, "several_objectives", False):
            raise ValueError("restarts keeps one best, so it does not fit several objectives")
        resizable = hasattr(algorithm, "restarted")
        if self.strategy in ("ipop", "bipop") and not resizable:
            raise ValueError(
                f"strategy={self.strategy!r} needs cma_es or differential_evolution: leave it out"
            )
        return self.strategy or ("bipop" if resizable else "plain")


def _whole(run: S, kept: Restarted, totals: dict[str, Any]) -> S:
    """`run`, with `totals` laid over its own fields. It ends only if restarting cannot help."""
    memory = totals.pop("memory").set("restarts", kept)
    whole = run.changed(**totals, status=RUNNING, memory=memory)
    hopeless = run.status == Status.NO_VALID_VALUE and kept.count > 1 and not _is_valid(whole)
    return whole.changed(status=run.status) if hopeless or run.status == Status.DIVERGED else whole


def _next_run(inner: Stream[S], seed: Any, kept: Restarted, strategy: str) -> tuple[Restarted, S]:
    """The record and the first snapshot of the run after the one that is over."""
    small, large = kept.spent
    used = kept.own["evaluations"]
    small, large = (small, large + used) if kept.large else (small + used, large)
    grow = strategy == "ipop" or (strategy == "bipop" and large <= small)
    doublings = min(kept.doublings + grow, _MOST_DOUBLINGS)
    growth, narrowing = 2.0**doublings, 1.0
    seed = child_seed(seed, "restart", kept.count)
    if strategy == "bipop" and not grow:
        with drawing(seed, -2) as rng:
            growth, narrowing = growth ** (rng.random() ** 2), 10 ** (-2 * rng.random())
    algorithm = inner.algorithm
    if hasattr(algorithm, "restarted"):
        algorithm = algorithm.restarted(growth, narrowing)
    following = Restarted(
        count=kept.count + 1, doublings=doublings, large=grow, spent=(small, large)
    )
    return following, inner.rebuilt(algorithm, seed).first()


def _own(run: Snapshot) -> FrozenDict:
    return FrozenDict({name: getattr(run, name) for name in _OWN if hasattr(run, name)})


def _totals(whole: Snapshot, before: FrozenDict, run: Snapshot) -> dict[str, Any]:
    """The fields of the whole, once the run under way has gone from `before` to `run`."""
    iteration, sign = whole.iteration + 1, whole.run.sign
    totals = {"iteration": iteration, "run": whole.run, "memory": whole.memory}
    for name in _COUNTS:
        if hasattr(run, name):
            totals[name] = getattr(whole, name) + getattr(run, name) - before.get(name, 0)
    better = outranks(
        sign * run.best_value, run.violation, sign * whole.best_value, whole.violation
    )
    totals["best_iteration"] = iteration if better else whole.best_iteration
    return totals | {name: getattr(run if better else whole, name) for name in _BEST}


def _is_valid(snapshot: Snapshot) -> bool:
    return bool(snapshot.run.sign * snapshot.best_value < math.inf)
