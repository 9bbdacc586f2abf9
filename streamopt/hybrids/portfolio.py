"""Several methods take turns on one problem, and each starts from what the others have found.

Huberman, Lukose and Hogg (1997), "An economics approach to hard computational problems". The
first step is the `survey`. Each later one steps the run of the member whose turn it is. The
snapshot is in `turns`, and each member's tactics are in `members`.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import attrs
import numpy as np

from streamopt.core.constructor import optimiser, posed_from_x0
from streamopt.core.population import Population, PopulationMethod
from streamopt.core.randomness import child_seed
from streamopt.core.snapshot import CONVERGED, RUNNING, Run
from streamopt.hybrids.members import Exhaustive, Local, Polish, team_for
from streamopt.hybrids.nesting import absorb
from streamopt.hybrids.survey import findings, survey
from streamopt.hybrids.turns import Member, PortfolioSnapshot, Task
from streamopt.objectives.problem import total_violation
from streamopt.spaces.box import Box
from streamopt.spaces.space import Space
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats
from streamopt.support.values import FrozenDict

_LEAD = 4
"""The leader's share is multiplied by this. Tuned on BBOB."""

_NOTABLE = 1e-9
"""A gain below this share of the best value is only the same optimum, found again."""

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
            then "converged". With None the search goes on for as long as it is read.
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
            genes, extra = survey(self.task, s.run.seed), None
        else:
            genes, extra = self._member(s).method.propose(s.current)
        affordable = self._affordable(s, genes)
        return affordable, Proposal(extra, complete=len(affordable) == len(genes))

    def step(self, snapshot: PortfolioSnapshot) -> PortfolioSnapshot:
        genes, proposal = self.propose(snapshot)
        values = self.problem.values(genes)
        if self.problem.constraints and snapshot.searching_locally and proposal.complete:
            # SQP needs each constraint's own value, and must not pay for them twice.
            excesses = self.problem.excesses(genes)
            proposal, violations = proposal._replace(extra=excesses), total_violation(excesses)
        else:
            violations = self.problem.violations(genes)
        return self.advance(snapshot, genes, proposal, values, violations)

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
        if s.best_iteration == s.iteration:
            s = s.changed(polished=s.searching_locally)
        return self._next_turn(s) if extra.complete and self._turn_is_over(s) else s

    def select(
        self,
        snapshot: PortfolioSnapshot,
        genes: Array,
        extra: Proposal,
        values: Floats,
        violations: Floats,
    ) -> dict[str, Any]:
        s, left = snapshot, self.task.budget - snapshot.evaluations - len(genes)
        changes = {"budget": self.task.planned, "status": RUNNING if left > 0 else CONVERGED}
        if s.current is None:
            return changes | (findings(self.task, values) if extra.complete else {})
        member, run = self._member(s), s.current
        if extra.complete:
            # Copies, as the member locks what it keeps and Numba would compile for both kinds.
            run = member.method.advance(run, genes, extra.extra, values.copy(), violations.copy())
        if (verdict := member.verdict(run)) != RUNNING:
            changes["status"] = verdict
        spent = s.spent.set(s.member, s.spent[s.member] + len(genes))
        return changes | {"current": member.paced(run, left), "spent": spent}

    def injected(self, snapshot: PortfolioSnapshot, candidates: Sequence[Any]) -> PortfolioSnapshot:
        genes = self._affordable(snapshot, self.problem.space.genes_of(candidates))
        return _noting_outside_best(snapshot, self.evaluated(snapshot, genes)[0])

    def admit(self, snapshot: PortfolioSnapshot, migrants: Population) -> PortfolioSnapshot:
        return _noting_outside_best(snapshot, super().admit(snapshot, migrants))

    def _affordable(self, s: PortfolioSnapshot, genes: Array) -> Array:
        return genes if self.budget is None else genes[: max(self.budget - s.evaluations, 0)]

    def _member(self, s: PortfolioSnapshot) -> Member:
        if s.spent.keys() != self.team.keys():
            raise ValueError(
                f"cannot resume: the snapshot has the members {list(s.spent)}, but this budget "
                f"and these constraints call for {list(self.team)}"
            )
        return self.team[s.member]

    # Whose turn it is

    def _turn_is_over(self, s: PortfolioSnapshot) -> bool:
        if s.current is None:
            return True
        member = self.team[s.member]
        if s.current.status != RUNNING:
            return member.verdict(s.current) == RUNNING  # Or else no turn follows.
        return member.is_over(s) or self._last_polish_is_due(s)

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
    return after.changed(polished=False, to_beat=after.feasible_cost)


portfolio = optimiser(Portfolio, pose=posed_from_x0)
