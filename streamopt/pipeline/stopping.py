"""The built-in stop rules, and the default one of a run."""

import functools
import math
import time
from collections.abc import Mapping
from typing import Any, Self

import attrs
import numpy as np

from streamopt.core.population import PopulationSnapshot
from streamopt.core.snapshot import Run, S, Snapshot
from streamopt.core.stream import StageRecord
from streamopt.pipeline.rules import Rule
from streamopt.support import checks
from streamopt.support.values import brief


@attrs.frozen
class reached(Rule):
    """Stop when a feasible `best` is at least as good as `value`. For roots: abs(f) <= value.

    Args:
        value: The target, in the user's own sign.
    """

    value: float = checks.field(checks.number)

    def holds(self, snapshot: Snapshot) -> bool:
        return snapshot.has_reached(self.value)

    def saw(self, snapshot: Snapshot) -> str:
        return f"best_value {brief(snapshot.best_value)}"

    @property
    def may_never_fire(self) -> bool:
        return True


@attrs.frozen
class stalled(Rule):
    """Stop after `patience` iterations in which `best`, or a `watch`ed measure, did not improve.

    A family with its own idea of progress overrides `improved_at` or `allowance`.

    Args:
        patience: How many iterations to wait.
        tolerance: Gains count only once they add up to more than this.
    """

    patience: int = checks.field(checks.whole, least=1)
    tolerance: float = checks.field(checks.number, 0.0, low=0)

    def holds(self, snapshot: Any) -> Any:
        return snapshot.iteration - self.improved_at(snapshot) >= self.allowance(snapshot)

    def allowance(self, snapshot: Any) -> int:
        """The iterations that may pass with no progress."""
        return self.patience

    def improved_at(self, snapshot: Any) -> Any:
        """The iteration of the last gain that counts."""
        if not (memory := snapshot.memory):
            return snapshot.best_iteration
        if self.tolerance and self._key in memory:
            return memory[self._key][-1]
        return memory["watch"].iteration if "watch" in memory else snapshot.best_iteration

    def saw(self, snapshot: Snapshot) -> str:
        return f"no improvement since iteration {self.improved_at(snapshot)}"

    @property
    def remembers(self) -> bool:
        return self.tolerance > 0

    def noted(self, snapshot: S, before: S) -> S:
        if not self.tolerance:
            return snapshot
        s, watched = snapshot, snapshot.memory.get("watch")
        if watched is None:
            mark = s.cost_of(s.best_value), s.violation, s.best_iteration
        else:
            mark = watched.score, 0.0, watched.iteration
        old = before.memory.get(self._key, (math.nan, math.nan, -math.inf))
        is_slight = abs(mark[0] - old[0]) <= self.tolerance and mark[1] == old[1]
        mark = old if is_slight or np.all(mark[2] <= old[2]) else mark
        is_held = s.memory.get(self._key) is mark
        return s if is_held else s.changed(memory=s.memory.set(self._key, mark))

    @property
    def _key(self) -> str:
        return f"last gain above {self.tolerance}"


@attrs.frozen
class max_iterations(Rule):
    """Stop at iteration `n`.

    Args:
        n: The last iteration.
    """

    n: int = checks.field(checks.whole)

    def holds(self, snapshot: Snapshot) -> bool:
        return snapshot.iteration >= self.n

    @property
    def limits(self) -> Mapping[str, int]:
        return {"iteration": self.n}


@attrs.frozen
class max_evaluations(Rule):
    """Stop once `n` evaluations are spent. Rules act between steps, so the last may overshoot.

    Args:
        n: The budget.
    """

    n: int = checks.field(checks.whole)

    def holds(self, snapshot: Snapshot) -> bool:
        return snapshot.evaluations >= self.n

    def saw(self, snapshot: Snapshot) -> str:
        return f"{snapshot.evaluations} evaluations"

    @property
    def limits(self) -> Mapping[str, int]:
        return {"evaluations": self.n}


@attrs.frozen(slots=False)
class max_seconds(Rule):
    """Stop `seconds` after the pipeline began in this process. It is the one impure rule.

    Args:
        seconds: The time allowed. Outside a pipeline, it runs from the rule's first call.
    """

    seconds: float = checks.field(checks.number, low=0)

    @functools.cached_property
    def began(self) -> float:
        return time.monotonic()

    def holds(self, snapshot: object) -> bool:
        return self.began + self.seconds <= time.monotonic()

    def for_item(self, item: object) -> bool:
        return self.holds(item)

    def saw(self, snapshot: Snapshot) -> str:
        return f"{time.monotonic() - self.began:.3g} seconds"

    @property
    def replayable(self) -> bool:
        return False

    def afresh(self) -> Self:
        fresh = type(self)(self.seconds)
        fresh.holds(None)
        return fresh

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.seconds,)  # One process's clock means nothing in another.


@attrs.frozen
class colder_than(Rule):
    """Stop when the snapshot's temperature is below `temperature`.

    Args:
        temperature: A positive number.
    """

    temperature: float = checks.field(checks.positive)

    def holds(self, snapshot: Any) -> Any:
        try:
            return snapshot.temperature < self.temperature
        except AttributeError:
            raise TypeError(
                f"colder_than needs a temperature, and {snapshot.run.algorithm} has none: "
                "use max_iterations or stalled, or in a chain give it as an annealer's when="
            ) from None

    def saw(self, snapshot: Any) -> str:
        return f"temperature {brief(snapshot.temperature)}"


FALLBACK = max_iterations(100_000)
"""The default rule of a snapshot that has none."""

_POPULATION_FALLBACK = stalled(200) | FALLBACK  # Far longer than a sound population idles.


def default_rule(snapshot: Snapshot) -> Rule:
    """The rule that `solve` uses: the snapshot's own, unless a stage such as `restarts` has one."""
    rule = snapshot.default_rule()
    for kept in snapshot.memory.values():
        if isinstance(kept, StageRecord) and (own := kept.default_rule()) is not None:
            rule = own
    if rule is None:
        return _POPULATION_FALLBACK if isinstance(snapshot, PopulationSnapshot) else FALLBACK
    return Rule.of(rule)


class DefaultRule(Rule):
    """The default rule of whichever run a snapshot belongs to, built once for each run."""

    _run: tuple[Run, Rule] | None = None

    def holds(self, snapshot: Snapshot) -> Any:
        known = self._run
        if known is None or known[0] is not snapshot.run:
            self._run = known = snapshot.run, default_rule(snapshot)
        return known[1].holds(snapshot)
