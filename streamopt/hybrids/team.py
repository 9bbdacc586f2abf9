"""The rules of a portfolio's play: whose turn it is, and what a turn has shown."""

import math
from typing import Any

from streamopt.core.randomness import child_seed
from streamopt.core.snapshot import CONVERGED, RUNNING, Status
from streamopt.hybrids.members import KINDS, Exhaustive, Local, Polish
from streamopt.hybrids.repeats import Confirmation, NoiseCheck
from streamopt.hybrids.survey import differs, noise_found, was_only_level
from streamopt.hybrids.turns import Member, PortfolioSnapshot, Task
from streamopt.local.sqp import RUNAWAY, extents, remoteness

_LEAD = 4
"""The leader's share is multiplied by this. Tuned on BBOB."""

_NOTABLE = 1e-9
"""A gain below this share of the best value is only the same optimum, found again."""

_SAME_POINT = 1e-6
"""So is a move of less than this many units."""

_RESERVED_GRADIENTS, _BUDGET_PER_RESERVE = 10, 5
"""The last polish gets enough to finish a smooth optimum, but at most a fifth of the budget."""


class Team:
    """The members that suit a task, by name in `members`."""

    def __init__(self, task: Task) -> None:
        kinds = (Exhaustive, Confirmation) if Exhaustive.suits(task) else KINDS
        self.task, self.members = task, {k.name: k(task) for k in kinds if k.suits(task)}

    def room(self, s: PortfolioSnapshot) -> int | None:
        """The most that a batch may hold and leave the last repeats theirs; None if any."""
        if s.current is None or s.member in (Exhaustive.name, Confirmation.name):
            return None
        last: Any = self.members[Confirmation.name]
        return max(self.task.left(s) - reserve, 1) if (reserve := last.reserve(s)) else None

    def turn_is_over(self, s: PortfolioSnapshot) -> bool:
        """Whether the step to `s` ends the turn."""
        if s.current is None or s.current.status != RUNNING:
            return True
        if s.member in (Exhaustive.name, Confirmation.name):
            return False
        is_checked = any(each.repeats and each.is_due(s) for each in self.members.values())
        return is_checked or self._last_polish_is_due(s) or self.members[s.member].is_over(s)

    def _last_polish_is_due(self, s: PortfolioSnapshot) -> bool:
        most = self.task.planned // _BUDGET_PER_RESERVE
        reserve = min(_RESERVED_GRADIENTS * self.task.problem.space.size, most)
        if self.task.budget - s.evaluations >= reserve or s.searching_locally:
            return False
        return Polish.name in self.members and self.members[Polish.name].is_due(s)

    def next_turn(self, s: PortfolioSnapshot) -> PortfolioSnapshot:
        """Credit the turn that has ended, and begin the next, if there is more to learn."""
        if s.enumerated and not self.members[Confirmation.name].is_due(s):
            return s
        cost = s.feasible_cost
        gained = s.to_beat - cost > _NOTABLE * abs(cost)
        if gained and s.member in s.spent and s.member != Polish.name:
            s = s.changed(leader=s.member)
        if was_only_level(s):
            s = s.changed(stepped=False)
        due = (member for member in self.members.values() if member.is_due(s))
        member = next(due, None) or self._furthest_below_share(s)
        return s.changed(
            member=member.name,
            current=member.begin(s, child_seed(s.run.seed or 0, s.turns)),
            turns=s.turns + 1,
            to_beat=cost,
            polished=s.polished or member.name == Polish.name,
        )

    def _furthest_below_share(self, s: PortfolioSnapshot) -> Member:
        def standing(member: Member) -> tuple[float, bool]:
            share = member.share(s) * (_LEAD if member.name == s.leader else 1)
            # A local search from a random point is the longest shot, so it loses a tie.
            return s.spent[member.name] / share, member.name == Local.name

        return min((member for member in self.members.values() if member.share(s)), key=standing)

    def concluded(self, s: PortfolioSnapshot) -> PortfolioSnapshot:
        """`s` with what the run that has ended says of the best point."""
        run = s.current
        if s.member == NoiseCheck.name:
            return s.changed(**noise_found(self.task, s))
        if s.member == Exhaustive.name:
            return s.changed(enumerated=run.status != RUNNING)
        if s.member == Confirmation.name and len(run.finalists) == 1:
            winner = run.means
            if math.isnan(value := winner.values.item()):
                return s
            if not (s.noisy or differs(s, winner.genes[0], value)):
                return s
            s = s.changed(noisy=True, outcome=RUNNING)
            best, violation = (
                self.task.problem.space.solution(winner.genes[0]),
                winner.violations.item(),
            )
            return s.changed(
                best=best, best_value=value, violation=violation, best_iteration=s.iteration
            )
        if s.searching_locally and run.status != RUNNING and run.is_on_a_step and not s.lag:
            return s.changed(stepped=True)
        if s.searching_locally and run.status in (CONVERGED, Status.DIVERGED):
            is_best = s.lag <= _NOTABLE * abs(s.best_cost) or run.best_value == s.best_value
            if is_best and (run.status == Status.DIVERGED or not run.violation):
                return s.changed(outcome=run.status)
        return s

    def outcome_kept(self, before: PortfolioSnapshot, after: PortfolioSnapshot) -> Status:
        """The outcome outlives a new best that is the same optimum, or as far gone."""
        if before.outcome == RUNNING:
            return RUNNING
        box: Any = self.task.problem.space
        old, new = box.encode(before.best), box.encode(after.best)
        if before.outcome == Status.DIVERGED:
            holds = remoteness(box, self.task.origin(0), new).max() > RUNAWAY
        else:
            holds = before.best_cost - after.best_cost <= _NOTABLE * abs(after.best_cost)
            holds = holds or (abs(new - old) <= _SAME_POINT * extents(box, old)).all()
        return before.outcome if holds else RUNNING
