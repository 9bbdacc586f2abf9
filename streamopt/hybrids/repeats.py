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
from streamopt.hybrids.suggestions import is_left_to_model
from streamopt.hybrids.survey import HAIR, LEAST_BUDGET, nudged
from streamopt.hybrids.turns import Member, PortfolioSnapshot, Task
from streamopt.local.sqp import real_coordinates
from streamopt.support.arrays import Array, Floats

_LEAST = 3
"""The repeats of each finalist in a round. Fewer would mostly choose by luck again."""

_MOST_CHECKS, _BUDGET_PER_CHECK = 4, 100
"""Noise may tie by chance, or lie only where the values are good. So the end looks again."""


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
    """A point is moved in its last digits, and evaluated again only if the value then jumps.

    With no real coordinate to move, only a repeat can tell, and there is just one.
    """

    name = "noise check"
    repeats = True

    WAIT = 100  # The model needs no early answer, and a value that is best by luck seldom ties.

    @staticmethod
    def suits(task: Task) -> bool:
        return task.budget >= LEAST_BUDGET

    def settings(self) -> Batch:
        return Batch(self.problem)

    def is_due(self, s: PortfolioSnapshot) -> bool:
        if s.noisy or s.evaluations == s.failures or not math.isfinite(s.best_cost):
            return False
        if s.surveyed:
            left = self.task.left(s)
            return (
                not s.rough and 1 < left <= _MOST_CHECKS + 1 and left <= _last_checks(self.task, s)
            )
        if s.member == self.name:
            return s.rough and math.isfinite(s.archive.results[-1, 0])
        wait = min(self.WAIT, self.task.planned / 2) if is_left_to_model(self.task, s) else 0
        return s.evaluations >= wait

    def share(self, s: PortfolioSnapshot) -> float:
        return 0.0

    def begin(self, s: PortfolioSnapshot, seed: int) -> Any:
        if s.rough and s.member == self.name:
            return self.start(seed, genes=s.current.batch)
        known = s.archive.population(self.space, self.problem.maximize)
        valid = known.genes[np.isfinite(known.values)]
        # A start is often special, and a value from `known` may be rounded or stale.
        places = s.archive.look_up(keys_of(self.space, valid))[1]
        is_unfit = places < len(s.archive.keys) - s.evaluations
        is_unfit |= (valid == self.task.origin(s.run.seed)).all(axis=1) & (not s.surveyed)
        point = nudged(self.space, valid[is_unfit.argmin()], HAIR, seed)
        return self.start(seed, genes=point[None])


class Confirmation(Member):
    """The last evaluations repeat the most promising points; on a mere sign of noise, the best."""

    name = "repeats"
    repeats = True

    SHARE = 0.1  # Of the budget. The search would gain little from it, as errors fall by its root.
    LEAST = 3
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
        return (s.noisy or s.rough) and self.task.left(s) <= max(self.reserve(s), share)

    def reserve(self, s: PortfolioSnapshot) -> int:
        """The last evaluations, which no search may take."""
        return self.LEAST if s.noisy else _last_checks(self.task, s)

    def share(self, s: PortfolioSnapshot) -> float:
        return 0.0

    def begin(self, s: PortfolioSnapshot, seed: int) -> Any:
        known = s.archive.population(self.space, self.problem.maximize)
        ranked = known.best(self.AVERAGED).genes
        if not s.noisy:
            checks = 1 if s.enumerated else self.task.left(s)
            return self.start(seed, candidates=ranked[:1], budget=checks)
        candidates = ranked if s.enumerated else ranked[: self.FINALISTS]
        if isinstance(s.current, SurrogateSnapshot):
            # A mean averages the noise away, so it is mostly better than any point drawn.
            means = np.array([candidates.mean(axis=0), ranked.mean(axis=0), s.current.mean])
            means = self.space.snapped(np.where(self.space.categorical, ranked[0], means))
            candidates = np.vstack([ranked[:1], means])
        return self.start(seed, candidates=candidates, budget=self.task.left(s))


def _last_checks(task: Task, s: PortfolioSnapshot) -> int:
    """The evaluations that end a run by looking for noise at its best point, with one to repeat."""
    box: Any = task.problem.space
    checks = min(task.planned // _BUDGET_PER_CHECK, _MOST_CHECKS)
    if not (checks and s.feasible_cost < math.inf):
        return 0
    reals = real_coordinates(box)
    return checks + 1 if len(reals) and box.active(s.archive.rows[:1, :-2])[0, reals].any() else 0
