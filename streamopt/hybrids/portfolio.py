"""Several methods take turns on one problem, and each starts from what the others have found.

Huberman, Lukose and Hogg (1997), "An economics approach to hard computational problems". The
first step is the `survey`. Each later one steps the run of the member whose turn it is. The
snapshot is in `turns`, each member's tactics in `members`, and the order of play in `team`.
A member that asks for a known point gets its value from the `archive`.

The rules of sharing are our own. The next turn goes to the member furthest below its share. A run
ends when it converges, stalls, or has too little left to gain to catch up with the best.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import attrs
import numpy as np

from streamopt.core.constructor import optimiser, posed_from_x0
from streamopt.core.population import Population, PopulationMethod
from streamopt.core.search import record_best
from streamopt.core.snapshot import CONVERGED, RUNNING, Run, Status
from streamopt.hybrids.archive import REMEMBERED, keys_of
from streamopt.hybrids.known import known_points
from streamopt.hybrids.members import Exhaustive
from streamopt.hybrids.repeats import Confirmation, NoiseCheck
from streamopt.hybrids.suggestions import Bayesian, made_feasible, strays, suggestions, unseen
from streamopt.hybrids.survey import findings, has_ties, survey
from streamopt.hybrids.team import Team
from streamopt.hybrids.turns import PortfolioSnapshot, Task
from streamopt.objectives.results import Evaluation, total_violation
from streamopt.spaces.box import Box
from streamopt.spaces.space import Space
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, Ints
from streamopt.support.values import FrozenDict

_MOST_IDLE = 50
"""Batches in a row with nothing new in them, after which random points end the turn."""

_KNOWN_ROUNDING = 1e-3
"""A table's values may have been rounded so much, which deserves no warning."""


class Proposal(NamedTuple):
    """What goes with the genes to evaluate.

    Attributes:
        state: The portfolio once its members have had the values that are known already.
        batch: All the genes that the member asked for.
        extra: What the member needs back with them.
        keys: Those of the genes to evaluate.
        places: Where each of `batch` will be in the archive; None if the budget cut it.
        excesses: Each constraint at the genes, once they are evaluated.
    """

    state: PortfolioSnapshot
    batch: Array
    extra: Any
    keys: Array
    places: Ints | None
    excesses: Floats | None = None


@attrs.frozen(slots=False, eq=False)
class Portfolio(PopulationMethod[PortfolioSnapshot]):
    """The search behind `minimize`: methods that suit the space share its evaluations.

    They are a Gaussian process, local search, coordinate search, CMA-ES with a surrogate and the
    genetic algorithm. The one that last improved the best gets more. One step is one batch.

    Args:
        space: Any space. It may be unbounded, or left out, if `x0` is given.
        budget: The evaluations to plan for. The last batch is cut to fit, and the status is
            then "exhausted". With None the search goes on for as long as it is read.
        x0: What to evaluate first: a candidate, several, or another method's population or
            snapshot, whose `best` leads. By default the centre of the box. A single one also
            starts the first local search.
        known: Earlier trials, as `trials` gives them or as a data frame. They cost no evaluation
            and no budget. Those outside the space are left out.
    """

    name: ClassVar[str] = "portfolio"
    snapshot_type: ClassVar[type[PortfolioSnapshot]] = PortfolioSnapshot

    budget: int | None = attrs.field(default=None, kw_only=True)
    x0: Any = attrs.field(default=None, kw_only=True)
    known: Any = attrs.field(default=None, kw_only=True, repr=False)
    earlier: Population | None = attrs.field(init=False, repr=False)
    task: Task = attrs.field(init=False, repr=False)
    team: Team = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        space, x0 = self.problem.space, self.x0
        earlier = None if self.known is None else known_points(self.problem, self.known)
        earlier = earlier and earlier.best(REMEMBERED // 2)
        if x0 is not None:
            x0 = _distinct_candidates(space, x0)
        starts = np.empty((0, space.size), np.int64) if x0 is None else space.genes_of(x0)
        if x0 is None and earlier:
            starts = earlier.best(1).genes
        if isinstance(space, Box) and not len(starts):
            space.require_bounds("give finite bounds, or x0")
        budget = None if self.budget is None else checks.whole("budget", self.budget, least=1)
        task = Task(self.problem, starts, budget or math.inf)
        vars(self).update(budget=budget, x0=x0, task=task, team=Team(task), earlier=earlier)

    def initial(self, run: Run) -> PortfolioSnapshot:
        s = PortfolioSnapshot(iteration=-1, run=run, spent=FrozenDict(), budget=0)
        s = self._with_known(self._fitted(s))
        if (
            self.earlier
            and Bayesian.name in self.team.members
            and self.task.budget <= Bayesian.SMALL
        ):
            # The table shows more than a survey would: ties, if the objective is stepped.
            return self.team.next_turn(s.changed(stepped=has_ties(s), surveyed=False))
        return self.team.next_turn(s) if Exhaustive.name in self.team.members else s

    def propose(self, snapshot: PortfolioSnapshot) -> tuple[Array, Proposal]:
        """The new points of the next batch that has any."""
        s = snapshot
        for _ in range(_MOST_IDLE):
            genes, proposal = self._proposed(s)
            if len(genes) or proposal.places is None:
                return genes, proposal
            s = self.advance(s, genes, proposal, np.empty(0), np.empty(0))
        genes = self._affordable(s, strays(self.task, s, self.problem.space.size, genes))
        return genes, Proposal(s, genes, None, keys_of(self.problem.space, genes), None)

    def _proposed(self, s: PortfolioSnapshot) -> tuple[Array, Proposal]:
        if s.current is None:
            batch, extra = survey(self.task, s.run.seed), None
        else:
            batch, extra = self.team.members[s.member].method.propose(s.current)
        keys = keys_of(self.problem.space, batch)
        if s.noisy or s.member in (NoiseCheck.name, Confirmation.name):
            new = np.arange(len(batch))
            places = len(s.archive.keys) + new
        else:
            new, places = s.archive.look_up(
                keys, with_excesses=s.constrained and s.searching_locally
            )
        paid = self._affordable(s, new) if s.status == RUNNING else new[:0]
        is_whole = len(paid) == len(new) and s.status == RUNNING
        proposal = Proposal(s, batch, extra, keys.take(paid), places if is_whole else None)
        return batch.take(paid, axis=0), proposal

    def advance_with(
        self, snapshot: PortfolioSnapshot, genes: Array, extra: Proposal, found: Evaluation
    ) -> PortfolioSnapshot:
        extra = Proposal(*extra[:-1], found.excesses)
        return self.advance(snapshot, genes, extra, found.values, found.violations)

    def advance(
        self,
        snapshot: PortfolioSnapshot,
        genes: Array,
        extra: Proposal,
        values: Floats,
        violations: Floats,
    ) -> PortfolioSnapshot:
        before, is_whole, team = extra.state, extra.places is not None, self.team
        if self.earlier and not before.noisy:
            before = self._corrected(before, self.earlier, extra.keys, values, violations)
        changes = self.select(before, genes, extra, values, violations)
        changes["iteration"] = snapshot.iteration + bool(len(genes) or not is_whole)
        s = self.recorded(before, genes, values, violations, changes)
        if s.best is not before.best:
            s = s.changed(polished=s.searching_locally, outcome=team.outcome_kept(before, s))
        if not (len(genes) or is_whole):
            return _ended(s, CONVERGED if _is_enumerated(s) else Status.EXHAUSTED)
        if team.turn_is_over(s) if is_whole else s.evaluations < self.task.budget:
            s = team.concluded(s)
            if s.evaluations < self.task.budget:
                s = team.next_turn(s)
        return self._judged(s)

    def select(
        self,
        snapshot: PortfolioSnapshot,
        genes: Array,
        extra: Proposal,
        values: Floats,
        violations: Floats,
    ) -> dict[str, Any]:
        s, paid = snapshot, Population(genes, values, violations, self.problem.maximize)
        archive = s.archive.added(extra.keys, paid, extra.excesses)
        changes: dict[str, Any] = {
            "archive": archive,
            "constrained": s.constrained or archive.has_excesses,
        }
        if s.member in s.spent:
            changes["spent"] = s.spent.set(s.member, s.spent[s.member] + len(genes))
        if extra.places is None:
            return changes
        found = s.archive.recalled(extra.places, paid, extra.excesses)
        if s.current is None:
            return changes | findings(self.task, extra.batch, found.values)
        member, left = self.team.members[s.member], self.task.budget - s.evaluations - len(genes)
        run = member.method.advance_with(s.current, extra.batch, extra.extra, found)
        return changes | {"current": member.paced(run, left)}

    # For `Study`

    def suggest(self, snapshot: PortfolioSnapshot, n: int, pending_genes: Array) -> Array:
        """Genes that are neither known nor pending: the model's choices, or else offspring.

        Args:
            snapshot: The latest snapshot.
            n: How many. Fewer come if the budget or the space is used up.
            pending_genes: The points whose results are still to come.

        Returns:
            A row for each point.
        """
        count = int(max(0, min(n, self.task.budget - snapshot.evaluations - len(pending_genes))))
        pending = np.reshape(pending_genes, (-1, self.problem.space.size))
        return suggestions(self.task, snapshot, count, pending, partial(made_feasible, self.task))

    def observe(self, snapshot: PortfolioSnapshot, population: Population) -> PortfolioSnapshot:
        """Take in any evaluated points, in any order, suggested or not.

        Args:
            snapshot: The latest snapshot.
            population: The points, which count against the budget.

        Returns:
            The next snapshot.
        """
        new = population
        values, violations = new.values.astype(float), new.violations.astype(float)
        after = self.recorded(snapshot, new.genes, values, violations, {})
        return self._judged(self._noted(snapshot, after, new))

    # Changes from outside

    def resumed(self, saved: PortfolioSnapshot) -> PortfolioSnapshot:
        """A run that has spent its budget goes on under a larger one, with the team for that."""
        s = super().resumed(saved)
        if saved.budget <= s.evaluations < self.task.budget:
            s = s.changed(status=RUNNING)
        s = self._fitted(s)
        if s.status != RUNNING:
            return s
        if s.best is not None and not s.archive.count:
            s = self._noted(s, s, self.members(s))
        s = self._with_known(s)
        if s.current is None:
            return self.team.next_turn(s) if Exhaustive.name in self.team.members else s
        if s.member == Exhaustive.name:
            s = self.team.concluded(s)
        goes_on = s.member in self.team.members and s.current.status == RUNNING
        s = s if goes_on else self.team.next_turn(s)
        return s.changed(status=CONVERGED) if _is_enumerated(s) else s

    def repaired(
        self, snapshot: PortfolioSnapshot, repair: Callable[[Any], Any]
    ) -> PortfolioSnapshot:
        """Refused, since the members' runs would go on from their own points."""
        raise TypeError(
            "a portfolio keeps no population, so a repair would have no effect: give "
            "constraints, repair inside the objective, or offer repaired points with so.inject"
        )

    def injected(self, snapshot: PortfolioSnapshot, candidates: Sequence[Any]) -> PortfolioSnapshot:
        s, genes = snapshot, self.problem.space.genes_of(candidates)
        genes = genes if s.noisy else unseen(self.task, s, genes[:0], genes)
        return self._noted(s, *self.evaluated(s, self._affordable(s, genes)))

    def admit(self, snapshot: PortfolioSnapshot, migrants: Population) -> PortfolioSnapshot:
        new = self._new_among(snapshot, migrants)
        return self._noted(snapshot, super().admit(snapshot, new), new) if new else snapshot

    def _fitted(self, s: PortfolioSnapshot) -> PortfolioSnapshot:
        """`s` with this budget and this team."""
        spent = {name: 0 for name, member in self.team.members.items() if not member.repeats}
        capacity = int(min(self.task.budget + len(self.earlier or ()), REMEMBERED))
        return s.changed(
            budget=self.task.planned,
            spent=FrozenDict(spent | dict(s.spent)),
            constrained=s.constrained or bool(self.problem.constraints),
            archive=s.archive.enlarged(self.problem.space, capacity),
        )

    def _with_known(self, s: PortfolioSnapshot) -> PortfolioSnapshot:
        if not (new := self.earlier and self._new_among(s, self.earlier)):
            return s
        excesses = self.problem.excesses(new.genes)  # The table may be older than a constraint.
        new = attrs.evolve(new, violations=np.maximum(new.violations, total_violation(excesses)))
        return self._noted(s, super().admit(s, new), new, excesses).changed(status=s.status)

    def _corrected(
        self, s: PortfolioSnapshot, table: Population, keys: Array, values: Floats, broken: Floats
    ) -> PortfolioSnapshot:
        """`s` without the known points that these fresh results contradict.

        One that is feasible no more shows that the constraints have changed, so then all go.
        """
        if not (self._known_keys[:, None] == keys).any():
            return s
        space = self.problem.space
        held = s.archive.population(space, self.problem.maximize)
        held_keys = keys_of(space, held.genes)
        is_known = np.isin(held_keys, self._known_keys) & np.isin(held.values, table.values)
        again = (held_keys[:, None] == keys) & is_known[:, None] & np.isfinite(values)
        stale = (again & (held.values[:, None] != values)).any(axis=1)
        if (again & (held.violations[:, None] == 0) & (broken > 0)).any():
            warnings.warn(
                "a feasible point of known is so no more: all are set aside", stacklevel=2
            )
            stale = is_known
        elif (again & ~np.isclose(held.values[:, None], values, _KNOWN_ROUNDING, 0)).any():
            warnings.warn(
                "a value in known is not the objective's, which replaces it", stacklevel=2
            )
        s = s.changed(archive=s.archive.without(stale))
        if not stale[:1].any():
            return s
        s = s.changed(
            best=None, best_value=math.nan, violation=0.0, polished=False, outcome=RUNNING
        )
        return super().admit(s, held[~stale]) if not stale.all() else s

    @cached_property
    def _known_keys(self) -> Array:
        earlier: Any = self.earlier
        return keys_of(self.problem.space, earlier.genes)

    def _new_among(self, s: PortfolioSnapshot, points: Population) -> Population:
        return points[s.archive.look_up(keys_of(self.problem.space, points.genes))[0]]

    def _noted(
        self,
        before: PortfolioSnapshot,
        after: PortfolioSnapshot,
        points: Population,
        excesses: Floats | None = None,
    ) -> PortfolioSnapshot:
        """Archive points from outside. A new best awaits a polish, and is no member's credit."""
        points = attrs.evolve(points, maximize=self.problem.maximize)
        archive = after.archive.added(keys_of(self.problem.space, points.genes), points, excesses)
        if after.best is not before.best:
            after = after.changed(polished=False, outcome=RUNNING, to_beat=after.feasible_cost)
        return after.changed(archive=archive)

    def _affordable(self, s: PortfolioSnapshot, genes: Array) -> Array:
        genes = genes[: self.team.room(s)]
        return genes if self.budget is None else genes[: max(self.budget - s.evaluations, 0)]

    def _judged(self, s: PortfolioSnapshot) -> PortfolioSnapshot:
        """`s` with its status. Until the budget is spent, another member may yet do better."""
        if _is_enumerated(s):
            end = CONVERGED
        elif s.outcome == Status.DIVERGED and s.evaluations >= self.task.planned:
            end = Status.DIVERGED
        elif s.evaluations >= self.task.budget:
            end = Status.EXHAUSTED
        else:
            return s if s.status == RUNNING or self.budget is None else s.changed(status=RUNNING)
        return _ended(s, end)


def _ended(s: PortfolioSnapshot, status: Status) -> PortfolioSnapshot:
    """`s` with this status, or with a failure if its best is invalid or infeasible."""
    return record_best(s, None, math.nan, evaluations=0, iteration=s.iteration, status=status)


def _is_enumerated(s: PortfolioSnapshot) -> bool:
    return s.enumerated and not s.noisy and s.current.status != RUNNING


def _distinct_candidates(space: Space, x0: Any) -> tuple[Any, ...]:
    """Frozen copies of the candidates in `x0`, in their order."""
    genes = space.genes_of(x0)
    if not len(genes):
        raise ValueError("x0 holds no candidate: give at least one, or leave it out")
    firsts = np.unique(genes, axis=0, return_index=True)[1]
    return tuple(map(space.solution, genes[np.sort(firsts)]))


portfolio = optimiser(Portfolio, pose=posed_from_x0)
