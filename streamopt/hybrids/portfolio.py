"""Several methods take turns on one problem, and each starts from what the others have found.

Huberman, Lukose and Hogg (1997), "An economics approach to hard computational problems". The
first step is the `survey`. Each later one steps the run of the member whose turn it is. The
snapshot is in `turns`, and each member's tactics are in `members`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import attrs
import numpy as np

from streamopt.core.constructor import optimiser, posed_from_x0
from streamopt.core.population import Population, PopulationMethod
from streamopt.core.randomness import child_seed
from streamopt.core.search import record_best
from streamopt.core.snapshot import CONVERGED, RUNNING, Run, Status
from streamopt.hybrids.members import Confirmation, Exhaustive, Local, Polish, team_for
from streamopt.hybrids.nesting import absorb
from streamopt.hybrids.survey import findings, survey
from streamopt.hybrids.turns import Member, PortfolioSnapshot, Task
from streamopt.local.sqp import RUNAWAY, extents, remoteness
from streamopt.objectives.results import Evaluation
from streamopt.spaces.box import Box
from streamopt.spaces.space import Space
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats
from streamopt.support.values import FrozenDict

_LEAD = 4
"""The leader's share is multiplied by this. Tuned on BBOB."""

_NOTABLE = 1e-9
"""A gain below this share of the best value is only the same optimum, found again."""

_SAME_POINT = 1e-6
"""So is a move of less than this many units."""

_RESERVED_GRADIENTS, _BUDGET_PER_RESERVE = 10, 5
"""The last polish gets enough to finish a smooth optimum, but at most a fifth of the budget."""


class Proposal(NamedTuple):
    """What goes with a batch: the member's own `extra`, and whether the budget left it uncut."""

    extra: Any
    complete: bool


@attrs.frozen(slots=False, eq=False)
class Portfolio(PopulationMethod[PortfolioSnapshot]):
    """The search behind `minimize`: methods that suit the space share its evaluations.

    They are local search, coordinate search, CMA-ES with a surrogate and the genetic algorithm.
    The one that last improved the best gets more. One step is one batch, and batches vary in size.

    Args:
        space: Any space. It may be unbounded, or left out, if `x0` is given.
        budget: The evaluations to plan for. The last batch is cut to fit, and the status is
            then "exhausted". With None the search goes on for as long as it is read.
        x0: What to evaluate first: a candidate, several, or another method's population or
            snapshot. By default the centre of the box.
    """

    name: ClassVar[str] = "portfolio"
    snapshot_type: ClassVar[type[PortfolioSnapshot]] = PortfolioSnapshot

    budget: int | None = attrs.field(default=None, kw_only=True)
    x0: Any = attrs.field(default=None, kw_only=True)
    task: Task = attrs.field(init=False, repr=False)
    team: dict[str, Member] = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        space, x0 = self.problem.space, self.x0
        if x0 is not None:
            x0 = _distinct_candidates(space, x0)
        elif isinstance(space, Box):
            space.require_bounds("give finite bounds, or x0")
        starts = np.empty((0, space.size)) if x0 is None else space.genes_of(x0)
        budget = None if self.budget is None else checks.whole("budget", self.budget, least=1)
        task = Task(self.problem, starts, budget or math.inf)
        vars(self).update(budget=budget, x0=x0, task=task, team=team_for(task))

    def initial(self, run: Run) -> PortfolioSnapshot:
        spent = FrozenDict(dict.fromkeys(self.team, 0))
        s = PortfolioSnapshot(iteration=-1, run=run, spent=spent, budget=self.task.planned)
        return self._next_turn(s) if Exhaustive.name in self.team else s

    def propose(self, snapshot: PortfolioSnapshot) -> tuple[Array, Proposal]:
        s = snapshot
        if s.current is None:
            genes, extra = survey(self.task, s), None
        else:
            genes, extra = self.team[s.member].method.propose(s.current)
        affordable = self._affordable(s, genes)
        return affordable, Proposal(extra, complete=len(affordable) == len(genes))

    def advance_with(
        self, snapshot: PortfolioSnapshot, genes: Array, extra: Proposal, found: Evaluation
    ) -> PortfolioSnapshot:
        if found.excesses.size and not snapshot.constrained:
            snapshot = snapshot.changed(constrained=True)
        if snapshot.searching_locally:
            extra = extra._replace(extra=found.excesses)  # SQP needs each constraint's own value.
        return self.advance(snapshot, genes, extra, found.values, found.violations)

    def advance(
        self,
        snapshot: PortfolioSnapshot,
        genes: Array,
        extra: Proposal,
        values: Floats,
        violations: Floats,
    ) -> PortfolioSnapshot:
        changes = self.select(snapshot, genes, extra, values, violations)
        if snapshot.current is not None and extra.complete:
            s = absorb(snapshot, snapshot.current, changes["current"], **changes)
        else:  # No run has seen the survey, or a batch that was cut.
            s = self.recorded(snapshot, genes, values, violations, changes)
        if s.best is not snapshot.best:
            s = s.changed(polished=s.searching_locally, outcome=self._outcome_kept(snapshot, s))
        if s.noisy:
            s = self._under_noise(s, Population(genes, values, violations, self.problem.maximize))
        if self._turn_is_over(snapshot, s) if extra.complete else s.evaluations < self.task.budget:
            s = self._concluded(s)
            if s.evaluations < self.task.budget:
                s = self._next_turn(s)
        return self._judged(s)

    def select(
        self,
        snapshot: PortfolioSnapshot,
        genes: Array,
        extra: Proposal,
        values: Floats,
        violations: Floats,
    ) -> dict[str, Any]:
        s, left = snapshot, self.task.budget - snapshot.evaluations - len(genes)
        if s.current is None:
            return findings(self.task, values) if extra.complete else {}
        member, run = self.team[s.member], s.current
        if extra.complete:
            # Copies, as the member locks what it keeps and Numba would compile for both kinds.
            run = member.method.advance(run, genes, extra.extra, values.copy(), violations.copy())
        spent = s.spent.set(s.member, s.spent[s.member] + len(genes))
        return {"current": member.paced(run, left), "spent": spent}

    def resumed(self, saved: PortfolioSnapshot) -> PortfolioSnapshot:
        """A run that has spent its budget goes on under a larger one, with the team for that."""
        s = super().resumed(saved)
        if saved.budget <= s.evaluations < self.task.budget:
            s = s.changed(status=RUNNING)
        spent = FrozenDict(dict.fromkeys(self.team, 0) | dict(s.spent))
        s = s.changed(budget=self.task.planned, spent=spent)
        if s.status != RUNNING:
            return s
        if s.current is None:
            return self._next_turn(s) if Exhaustive.name in self.team else s
        if s.member == Exhaustive.name and s.current.status == CONVERGED:
            return s.changed(status=CONVERGED)
        goes_on = s.member in self.team and s.current.status == RUNNING
        return s if goes_on else self._next_turn(s)

    def repaired(
        self, snapshot: PortfolioSnapshot, repair: Callable[[Any], Any]
    ) -> PortfolioSnapshot:
        """Refused, since the members' runs would go on from their own points."""
        raise TypeError(
            "a portfolio keeps no population, so a repair would have no effect: give "
            "constraints, repair inside the objective, or offer repaired points with so.inject"
        )

    def injected(self, snapshot: PortfolioSnapshot, candidates: Sequence[Any]) -> PortfolioSnapshot:
        genes = self._affordable(snapshot, self.problem.space.genes_of(candidates))
        return _noting_outside_best(snapshot, self.evaluated(snapshot, genes)[0])

    def admit(self, snapshot: PortfolioSnapshot, migrants: Population) -> PortfolioSnapshot:
        return _noting_outside_best(snapshot, super().admit(snapshot, migrants))

    def _affordable(self, s: PortfolioSnapshot, genes: Array) -> Array:
        if s.noisy and s.current is not None and s.member != Confirmation.name:
            return genes[: max(self.task.left(s) - Confirmation.LEAST, 1)]
        return genes if self.budget is None else genes[: max(self.budget - s.evaluations, 0)]

    # What the run has shown

    def _judged(self, s: PortfolioSnapshot) -> PortfolioSnapshot:
        """`s` with its status. Until the budget is spent, another member may yet do better."""
        if s.member == Exhaustive.name and s.current.status == CONVERGED:
            end = CONVERGED
        elif s.outcome == Status.DIVERGED and s.evaluations >= self.task.planned:
            end = Status.DIVERGED
        elif s.evaluations >= self.task.budget:
            end = Status.EXHAUSTED
        else:
            return s if s.status == RUNNING or self.budget is None else s.changed(status=RUNNING)
        return record_best(s, None, math.nan, evaluations=0, iteration=s.iteration, status=end)

    def _concluded(self, s: PortfolioSnapshot) -> PortfolioSnapshot:
        """`s` with what the run that has ended says of the best point."""
        run = s.current
        if s.member == Confirmation.name:
            winner = run.means
            if math.isnan(value := winner.values.item()):
                return s
            best, violation = self.problem.space.solution(winner.genes[0]), winner.violations.item()
            return s.changed(
                best=best, best_value=value, violation=violation, best_iteration=s.iteration
            )
        if s.searching_locally and run.status in (CONVERGED, Status.DIVERGED):
            is_best = s.lag <= _NOTABLE * abs(s.best_cost) or run.best_value == s.best_value
            if is_best and (run.status == Status.DIVERGED or not run.violation):
                return s.changed(outcome=run.status)
        return s

    def _outcome_kept(self, before: PortfolioSnapshot, after: PortfolioSnapshot) -> Status:
        """The outcome outlives a new best that is the same optimum, or as far gone."""
        if before.outcome == RUNNING:
            return RUNNING
        box: Any = self.problem.space
        old, new = box.encode(before.best), box.encode(after.best)
        if before.outcome == Status.DIVERGED:
            holds = remoteness(box, self.task.origin(0), new).max() > RUNAWAY
        else:
            holds = before.best_cost - after.best_cost <= _NOTABLE * abs(after.best_cost)
            holds = holds or (abs(new - old) <= _SAME_POINT * extents(box, old)).all()
        return before.outcome if holds else RUNNING

    def _under_noise(self, s: PortfolioSnapshot, batch: Population) -> PortfolioSnapshot:
        rows = np.column_stack([batch.genes, batch.values, batch.violations])
        rows = np.vstack([s.elite.reshape(-1, rows.shape[1]), rows])
        pool = Population(rows, rows[:, -2], rows[:, -1], batch.maximize)
        return s.changed(elite=pool.best(Confirmation.FINALISTS).genes)

    # Whose turn it is

    def _turn_is_over(self, before: PortfolioSnapshot, s: PortfolioSnapshot) -> bool:
        if s.current is None or s.current.status != RUNNING:
            return s.member != Exhaustive.name
        if s.member in (Exhaustive.name, Confirmation.name):
            return False
        if not s.surveyed and s.best_cost < math.inf and not before.best_cost < math.inf:
            return True
        is_last = self._last_polish_is_due(s) or self.team[Confirmation.name].is_due(s)
        return is_last or self.team[s.member].is_over(s)

    def _last_polish_is_due(self, s: PortfolioSnapshot) -> bool:
        most = self.task.planned // _BUDGET_PER_RESERVE
        reserve = min(_RESERVED_GRADIENTS * self.problem.space.size, most)
        if self.task.budget - s.evaluations >= reserve or s.searching_locally:
            return False
        return Polish.name in self.team and self.team[Polish.name].is_due(s)

    def _next_turn(self, s: PortfolioSnapshot) -> PortfolioSnapshot:
        """Credit the turn that has ended, and begin the next."""
        cost = s.feasible_cost
        gained = s.to_beat - cost > _NOTABLE * abs(cost)
        if gained and s.member in self.team and s.member != Polish.name:
            s = s.changed(leader=s.member)
        if not s.surveyed and s.best_cost < math.inf and (s.current or not s.iteration):
            return s.changed(member="survey", current=None)
        due = (member for member in self.team.values() if member.is_due(s))
        member = next(due, None) or self._furthest_below_share(s)
        return s.changed(
            member=member.name,
            current=member.begin(s, child_seed(s.run.seed or 0, s.iteration)),
            to_beat=cost,
            polished=s.polished or member.name == Polish.name,
        )

    def _furthest_below_share(self, s: PortfolioSnapshot) -> Member:
        def standing(member: Member) -> tuple[float, bool]:
            share = member.share(s) * (_LEAD if member.name == s.leader else 1)
            # A local search from a random point is the longest shot, so it loses a tie.
            return s.spent[member.name] / share, member.name == Local.name

        return min((member for member in self.team.values() if member.share(s)), key=standing)


def _distinct_candidates(space: Space, x0: Any) -> tuple[Any, ...]:
    """Frozen copies of the candidates in `x0`, in their order."""
    genes = space.genes_of(x0)
    if not len(genes):
        raise ValueError("x0 holds no candidate: give at least one, or leave it out")
    firsts = np.unique(genes, axis=0, return_index=True)[1]
    return tuple(map(space.solution, genes[np.sort(firsts)]))


def _noting_outside_best(before: PortfolioSnapshot, after: PortfolioSnapshot) -> PortfolioSnapshot:
    """A new best from outside awaits a polish, and is no credit to the member whose turn it is."""
    if after.best is before.best:
        return after
    return after.changed(polished=False, outcome=RUNNING, to_beat=after.feasible_cost)


portfolio = optimiser(Portfolio, pose=posed_from_x0)
