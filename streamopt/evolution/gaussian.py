"""What the methods that take Gaussian steps check before they say how a run ended.

A search that has settled away from its best point goes back to it. And where a bound is missing,
a step is now and then spent on one scout, twice as far along the way that the best has come: the
pattern move of Hooke and Jeeves (1961). Only that tells a distant optimum from none.
"""

import math
from abc import abstractmethod
from typing import Any

import attrs
import numpy as np

from streamopt.core.population import Population
from streamopt.core.snapshot import CONVERGED, RUNNING, Status
from streamopt.evolution.method import E, EvolutionMethod
from streamopt.support.arrays import Array, Floats
from streamopt.support.ranking import outranks

_FAR = 1e6
"""In first deviations. To settle this far out, on a slope that goes on, is to run out of digits."""

_SAME_PLACE, _SAME_VALUE = 1e-6, 1e-10
"""Relative differences that convergence itself may leave between the best and the last members."""

_NARROWING, _RETURNS = 0.01, 7
"""Each return to the best starts this much narrower, so the last is down to rounding."""

_LOST_AFTER = 50
"""Generations. A search whose median has never improved by then is adrift on a plateau."""

_SECOND_LOOKS, _FINE = 3, 1e-13
"""Fresh starts that confirm a far optimum, and their deviation as a share of its distance."""

_DOUBLINGS = 100
"""This many scouts in a row have found better ground only if the slope has no end."""


@attrs.frozen(slots=False, eq=False)
class GaussianMethod(EvolutionMethod[E]):
    """A method whose `propose` gives the `scout` while `is_scouting`."""

    @abstractmethod
    def narrowed(self, snapshot: E, share: float) -> E:
        """`snapshot` with round steps again, of this share of the first deviations."""

    def is_scouting(self, snapshot: E) -> bool:
        """Whether the next step evaluates only the scout."""
        return snapshot.iteration >= snapshot.scout_at and not self.bounds.box.bounded

    def scout(self, s: E) -> tuple[Array, int]:
        """The best, moved on as far again as it is from the landmark; and its repair's calls."""
        box, best = self.box, self._best(s)
        genes = box.snapped(best + np.where(self.bounds.endless, best - self._landmark(s), 0.0))
        genes = genes.clip(*box.walls)[None]
        return self.repair(genes, best) if self.repair else (genes, 0)

    def advance(
        self, snapshot: E, genes: Array, extra: Any, values: Floats, violations: Floats
    ) -> E:
        """The next snapshot, which ends the run only once the checks agree."""
        s = snapshot
        if type(extra) is int:
            return self._scouted(s, Population(genes, values, violations, s.run.maximize), extra)
        changes = self.select(s, genes, extra, values, violations)
        changes["iteration"] = s.iteration + 1
        after = self.recorded(s, genes, values, violations, changes)
        if after.status is CONVERGED:
            return self._returned(after) or self._settled(after)
        if after.iteration == _LOST_AFTER and not after.record_iteration:
            return self._returned(after) or after
        if changes.get("sigma", 0.0) > self.bounds.runaway:
            return after.changed(scout_at=after.iteration)
        return after

    def _returned(self, s: E) -> E | None:
        """The search begun again at a best that it has left, if there is one."""
        if s.returns >= _RETURNS or not self._has_left_its_best(s):
            return None
        return self._again(s, _NARROWING ** (s.returns + 1))

    def _again(self, s: E, share: float) -> E:
        best = Population(self._best(s)[None], [s.best_value], [s.violation], s.run.maximize)
        return self.narrowed(self._moved(s, best), share).changed(
            status=RUNNING, returns=s.returns + 1, flat_generations=0,
            record=(math.inf, math.inf), record_iteration=s.iteration,
        )  # fmt: skip

    def _settled(self, s: E) -> E:
        if self._distance(s) > _FAR or (s.best_cost == -math.inf and not self.box.bounded):
            return s.changed(status=RUNNING, scout_at=s.iteration, settled=True)
        return s

    def _scouted(self, s: E, scout: Population, calls: int) -> E:
        cost, violation = s.cost_of(scout.values.item()), scout.violations.item()
        gains = outranks(cost + _SAME_VALUE * abs(cost), violation, s.best_cost, s.violation)
        now, distance = s.iteration + 1, self._distance(s)
        changes = {"iteration": now, "scout_at": 2 * now, "settled": False, "doublings": 0}
        changes["constraint_calls"] = calls
        after = self.recorded(s, scout.genes, scout.values, scout.violations, changes)
        beyond = s.doublings >= _DOUBLINGS or distance * self.bounds.sigma > self.bounds.runaway
        if (s.settled or beyond) and (gains or cost == -math.inf) and not violation:
            return after.changed(status=Status.DIVERGED)
        if s.settled:
            # Steps drawn out on the long way may have lost the floor of a valley, as the scout did.
            if s.returns < _SECOND_LOOKS and distance > _FAR:
                return self._again(after, _FINE * distance)
            return after.changed(status=CONVERGED)
        if not gains:
            return after.changed(landmark=self._best(s))
        wait = 10 + 20 * self.box.size // s.offspring  # For the search to find that floor again.
        return self._moved(after, scout).changed(scout_at=now + wait, doublings=s.doublings + 1)

    def _has_left_its_best(self, s: E) -> bool:
        last, best = self.members(s).best(1), self._best(s)
        cost = s.best_cost + _SAME_VALUE * abs(s.best_cost)
        sizes = np.maximum(abs(best), _SAME_PLACE * self.origin.deviations)
        apart = bool((abs(last.genes[0] - best) > _SAME_PLACE * sizes).any())
        return apart and outranks(cost, 0.0, s.cost_of(last.values.item()), last.violations.item())

    def _moved(self, s: E, to: Population) -> E:
        return self.admit(s, to[np.zeros(len(s.values), int)])

    def _distance(self, s: E) -> float:
        """How many first deviations the best is from `x0`, where a bound is missing."""
        if not (endless := self.bounds.endless).any():
            return 0.0
        with np.errstate(over="ignore"):
            return float(
                (
                    abs(self._best(s) - self.origin.given[0])[endless]
                    / self.origin.deviations[endless]
                ).max()
            )

    def _best(self, s: E) -> Floats:
        return self.box.encode(s.best)

    def _landmark(self, s: E) -> Floats:
        return self.origin.given[0] if s.landmark is None else s.landmark
