"""Choose among noisy candidates by evaluating them again, and estimate the winner's value.

Karnin, Koren and Somekh (2013), "Almost optimal exploration in multi-armed bandits": sequential
halving. Each round has an equal share of the evaluations. The last is the winner's alone, and
only it gives the estimate, which the luck that chose the winner therefore cannot flatter.
"""

import math
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.population import Population, PopulationMethod
from streamopt.core.search import SearchSnapshot
from streamopt.core.snapshot import CONVERGED, Run
from streamopt.evolution.surrogate import SurrogateSnapshot
from streamopt.hybrids.archive import keys_of
from streamopt.hybrids.enumeration import Batch
from streamopt.hybrids.survey import LEAST_BUDGET
from streamopt.hybrids.turns import Member, PortfolioSnapshot, Task
from streamopt.support.arrays import Array, Floats

_LEAST = 3
"""The repeats of each finalist in a round. Fewer would mostly choose by luck again."""


@attrs.frozen(slots=False, kw_only=True)
class RepeatsSnapshot(SearchSnapshot):
    """The state of sequential halving.

    Attributes:
        finalists: The genes still in the running, from the best down.
        totals: For each, its count of valid values, their sum, and the sum of their violations.
        left: The evaluations still to make.
    """

    saved_as: ClassVar[str] = "repeats"

    finalists: Array
    totals: Floats = attrs.field(repr=False)
    left: int

    @property
    def means(self) -> Population:
        """The finalists at their mean values; NaN for one that gave no valid value."""
        counts, *sums = self.totals.T
        values, violations = sums / np.where(counts, counts, math.nan)
        return Population(self.finalists, values, np.nan_to_num(violations), self.run.maximize)


@attrs.frozen(slots=False, eq=False)
class Repeats(PopulationMethod[RepeatsSnapshot]):
    """Spend `budget` on as many of the leading `candidates` (genes) as it can tell apart."""

    name: ClassVar[str] = "repeats"
    snapshot_type: ClassVar[type[RepeatsSnapshot]] = RepeatsSnapshot

    candidates: Any = attrs.field(default=None, kw_only=True)
    budget: int = attrs.field(default=1, kw_only=True)

    def initial(self, run: Run) -> RepeatsSnapshot:
        counts = range(1, len(self.candidates) + 1)
        count = max(n for n in counts if n == 1 or _LEAST * n * _rounds(n) <= self.budget)
        finalists, totals = self.candidates[:count], np.zeros((count, 3))
        return RepeatsSnapshot(
            iteration=-1, run=run, finalists=finalists, totals=totals, left=self.budget
        )

    def propose(self, snapshot: RepeatsSnapshot) -> tuple[Array, Any]:
        count = len(snapshot.finalists)
        return np.tile(snapshot.finalists, (snapshot.left // _rounds(count) // count, 1)), None

    def select(
        self,
        snapshot: RepeatsSnapshot,
        genes: Array,
        extra: Any,
        values: Floats,
        violations: Floats,
    ) -> dict[str, Any]:
        s, count, valid = snapshot, len(snapshot.finalists), np.isfinite(values)
        terms = np.where(valid, [valid, values, violations], 0.0).T.reshape(-1, count, 3)
        s = s.changed(totals=s.totals + terms.sum(axis=0))
        if count == 1:
            return {"totals": s.totals, "left": 0, "status": CONVERGED}
        kept = s.means.order()[: -(-count // 2)]
        totals = s.totals[kept] if len(kept) > 1 else np.zeros((1, 3))
        return {"finalists": s.finalists[kept], "totals": totals, "left": s.left - len(genes)}


def _rounds(finalists: int) -> int:
    return 1 + math.ceil(math.log2(finalists))


class NoiseCheck(Member):
    """One valid point is evaluated again, unless the survey has seen a value repeat."""

    name = "noise check"
    repeats = True

    @staticmethod
    def suits(task: Task) -> bool:
        return task.budget >= LEAST_BUDGET

    def settings(self) -> Batch:
        return Batch(self.problem)

    def is_due(self, s: PortfolioSnapshot) -> bool:
        if s.surveyed or s.member == self.name or s.evaluations == s.failures:
            return False
        return math.isfinite(s.best_cost)

    def share(self, s: PortfolioSnapshot) -> float:
        return 0.0

    def begin(self, s: PortfolioSnapshot, seed: int) -> Any:
        known = s.archive.population(self.space, self.problem.maximize)
        valid = known.genes[np.isfinite(known.values)]
        latest = s.archive.look_up(keys_of(self.space, valid))[1].argmax()
        return self.start(seed, genes=valid[[latest]])


class Confirmation(Member):
    """The last evaluations repeat the most promising points; with no sign of noise, the best.

    A value may repeat by chance, but the luckiest of a whole run seldom does.
    """

    name = "repeats"
    repeats = True

    SHARE = 0.1  # Of the budget. The search would gain little from it, as errors fall by its root.
    LEAST = 3
    MOST_CHECKS, BUDGET_PER_CHECK = 4, 100  # Noise that ties one time in three then hides in 81.
    FINALISTS, AVERAGED = 16, 64  # Of the luckiest evaluations. Found by trial.

    @staticmethod
    def suits(task: Task) -> bool:
        return True

    def settings(self) -> Repeats:
        return Repeats(self.problem)

    def is_due(self, s: PortfolioSnapshot) -> bool:
        if s.enumerated:
            return s.noisy or (s.member != self.name and s.feasible_cost < math.inf)
        share = self.SHARE * self.task.planned if s.noisy else 0
        return self.task.left(s) <= max(self.reserve(s), share)

    def reserve(self, s: PortfolioSnapshot) -> int:
        """The last evaluations, which no search may take."""
        if s.noisy:
            return self.LEAST
        can_check = s.enumerated or self.task.budget >= LEAST_BUDGET
        checks = min(1 + self.task.planned // self.BUDGET_PER_CHECK, self.MOST_CHECKS)
        return checks if can_check and s.feasible_cost < math.inf else 0

    def share(self, s: PortfolioSnapshot) -> float:
        return 0.0

    def begin(self, s: PortfolioSnapshot, seed: int) -> Any:
        known = s.archive.population(self.space, self.problem.maximize)
        ranked = known.best(self.AVERAGED).genes
        if not s.noisy:
            checks = min(self.reserve(s), self.task.left(s))
            return self.start(seed, candidates=ranked[:1], budget=checks)
        candidates = ranked if s.enumerated else ranked[: self.FINALISTS]
        if isinstance(s.current, SurrogateSnapshot):
            # A mean averages the noise away, so it is mostly better than any point drawn.
            means = np.array([candidates.mean(axis=0), ranked.mean(axis=0), s.current.mean])
            means = self.space.snapped(np.where(self.space.categorical, ranked[0], means))
            candidates = np.vstack([ranked[:1], means])
        return self.start(seed, candidates=candidates, budget=self.task.left(s))
