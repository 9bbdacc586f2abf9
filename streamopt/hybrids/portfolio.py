"""Several methods take turns on one problem, and each starts from what the others have found.

Huberman, Lukose and Hogg (1997), "An economics approach to hard computational problems".
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import attrs

from streamopt.core.population import PopulationMethod
from streamopt.core.randomness import Seed, child_seed, resolve_seed
from streamopt.core.search import SearchSnapshot, record_best
from streamopt.core.snapshot import CONVERGED, RUNNING, Run, Status
from streamopt.core.stream import Stream
from streamopt.hybrids.members import Member, members_for
from streamopt.hybrids.survey import findings, survey
from streamopt.local.sqp import LocalSnapshot
from streamopt.objectives.problem import box_problem, total_violation
from streamopt.pipeline.stopping import max_evaluations
from streamopt.spaces.box import Box
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats
from streamopt.support.values import FrozenDict

_LEAD = 4
"""The leader's share is multiplied by this."""

_NOTABLE = 1e-9
"""A gain below this share of the best value is only the same optimum, found again."""


@attrs.frozen(slots=False, kw_only=True)
class PortfolioSnapshot(SearchSnapshot):
    """The state of a portfolio.

    Attributes:
        member: The member whose turn it is.
        leader: The member whose turn last improved the best, polish aside.
        spent: The evaluations of each member.
        noisy: Whether the first point gave two different values.
        separable: Whether the objective looked like a sum with a term for each coordinate.
        budget: The evaluations at which `solve` stops.
        current: The snapshot of the member's own run.
        to_beat: The best feasible cost when this turn began.
        polished: Whether a local search has been at the best point.
    """

    saved_as: ClassVar[str] = "portfolio"

    member: str = "survey"
    leader: str = ""
    spent: FrozenDict
    noisy: bool = False
    separable: bool = False
    budget: int
    current: Any = attrs.field(default=None, repr=False)
    to_beat: float = attrs.field(default=math.inf, repr=False)
    polished: bool = attrs.field(default=False, repr=False)

    @property
    def lag(self) -> float:
        """How far the cost of the member's run is above the best; 0 until it is feasible."""
        return 0.0 if self.current.violation else float(self.current.best_cost - self.best_cost)

    def default_rule(self) -> Callable[[Self], bool]:
        return max_evaluations(self.budget)


@attrs.frozen(slots=False, eq=False)
class Portfolio(PopulationMethod[PortfolioSnapshot]):
    """The settings of `portfolio`, with `start`, `ask` and `tell`. Batches vary in size."""

    name: ClassVar[str] = "portfolio"
    snapshot_type: ClassVar[type[PortfolioSnapshot]] = PortfolioSnapshot

    x0: Any = attrs.field(default=None, kw_only=True)
    budget: int | None = attrs.field(default=None, kw_only=True)
    team: dict[str, Member] = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        space, settings = self.problem.space, vars(self)
        if self.x0 is not None:
            settings["x0"] = space.solution(space.encode(self.x0))
        elif isinstance(space, Box):
            space.require_bounds("give finite bounds, or x0")
        if self.budget is not None:
            settings["budget"] = checks.whole("budget", self.budget, least=1)
        settings["team"] = members_for(self.problem, self.x0, self.budget or math.inf, self.planned)

    @property
    def planned(self) -> int:
        """The budget, or the default one."""
        return self.budget or 1000 * self.problem.space.size

    def initial(self, run: Run) -> PortfolioSnapshot:
        spent = FrozenDict(dict.fromkeys(self.team, 0))
        s = PortfolioSnapshot(iteration=-1, run=run, spent=spent, budget=self.planned)
        return self._next_turn(s) if "enumeration" in spent else s

    def propose(self, snapshot: PortfolioSnapshot) -> tuple[Array, Any]:
        s = snapshot
        if s.current is None:
            genes, extra = survey(self.problem.space, self.x0, s.run.seed), None
        else:
            genes, extra = self._member(s).method.propose(s.current)
        room = len(genes) if self.budget is None else max(self.budget - s.evaluations, 0)
        return genes[:room], (extra, len(genes) <= room)

    def step(self, snapshot: PortfolioSnapshot) -> PortfolioSnapshot:
        genes, (extra, whole) = self.propose(snapshot)
        values = self.problem.values(genes)
        if isinstance(snapshot.current, LocalSnapshot) and self.problem.constraints and whole:
            extra = self.problem.excesses(genes)
            violations = total_violation(extra)
        else:
            violations = self.problem.violations(genes)
        return self.advance(snapshot, genes, (extra, whole), values, violations)

    def advance(
        self,
        snapshot: PortfolioSnapshot,
        genes: Array,
        extra: Any,
        values: Floats,
        violations: Floats,
    ) -> PortfolioSnapshot:
        s = snapshot.changed(**self.select(snapshot, genes, extra, values, violations))
        return record_best(s, None, math.nan, evaluations=0, iteration=s.iteration)

    def select(
        self,
        snapshot: PortfolioSnapshot,
        genes: Array,
        extra: Any,
        values: Floats,
        violations: Floats,
    ) -> dict[str, Any]:
        s = self.recorded(snapshot, genes, values, violations, {})
        (extra, whole), run = extra, s.current
        left = (self.budget or math.inf) - s.evaluations
        if run is not None:
            member, local = self._member(s), isinstance(run, LocalSnapshot)
            if whole:
                # Copies, as the member locks what it keeps and Numba would compile for both kinds.
                run = member.method.advance(run, genes, extra, values.copy(), violations.copy())
            s = s.changed(
                current=member.paced(run, left),
                spent=s.spent.set(s.member, s.spent[s.member] + len(genes)),
                polished=local if s.best_iteration == s.iteration else s.polished,
                budget=self.planned,
            )
        elif whole:
            s = s.changed(**findings(values))
        if whole and (run is None or self._is_over(s)):
            s = self._next_turn(s)
        used_up = s.status == RUNNING and left <= 0
        return vars(s) | ({"status": CONVERGED} if used_up else {})

    def _member(self, s: PortfolioSnapshot) -> Member:
        if s.spent.keys() != self.team.keys():
            raise ValueError(
                f"cannot resume: the snapshot has the members {list(s.spent)}, but this budget "
                f"and these constraints call for {list(self.team)}"
            )
        return self.team[s.member]

    def _is_over(self, s: PortfolioSnapshot) -> bool:
        if s.current.status != RUNNING or self.team[s.member].is_over(s):
            return True
        # Keep the last evaluations for a polish.
        reserve = min(10 * self.problem.space.size, self.planned // 5)
        ending = self.budget is not None and self.budget - s.evaluations < reserve
        waiting = ending and "polish" in self.team and self.team["polish"].is_due(s)
        return waiting and not isinstance(s.current, LocalSnapshot)

    def _next_turn(self, s: PortfolioSnapshot) -> PortfolioSnapshot:
        """Give the turn to a member that is due, or else to the one furthest below its share."""
        if s.member == "enumeration" or (s.current and s.current.status == Status.DIVERGED):
            return s.changed(status=s.current.status)
        cost = math.inf if s.violation else s.best_cost
        if s.member in s.spent and s.member != "polish" and s.to_beat - cost > _NOTABLE * abs(cost):
            s = s.changed(leader=s.member)
        name = next((name for name, each in self.team.items() if each.is_due(s)), None)
        if name is None:
            shares = {
                name: share * (_LEAD if name == s.leader else 1)
                for name, each in self.team.items()
                if (share := each.share(s))
            }
            name = min(shares, key=lambda each: (s.spent[each] / shares[each], each == "local"))
        seed: Any = s.run.seed
        return s.changed(
            member=name,
            current=self.team[name].begin(s, child_seed(seed, s.iteration)),
            to_beat=cost,
            polished=s.polished or name == "polish",
        )


def portfolio(
    objective: Any,
    space: Any = None,
    *,
    budget: int | None = None,
    x0: Any = None,
    seed: Seed = None,
    maximize: bool | None = None,
    constraints: Any = None,
) -> Stream[PortfolioSnapshot]:
    """The stream behind `minimize`: methods that suit the space share its evaluations.

    They are local search, coordinate line searches, CMA-ES with a surrogate and the genetic
    algorithm. The one that last improved the best gets more. One step is one batch.

    Args:
        objective: A function of one candidate, or a `Problem`.
        space: Any space. It may be unbounded, or left out, if `x0` is given.
        budget: The evaluations to plan for. The last batch is cut to fit, and the status is
            then "converged". With None the search goes on for as long as it is read.
        x0: The first point to evaluate. By default the centre of the box.
        seed: Fixes the run.
        maximize: Whether higher values are better.
        constraints: Functions with g(x) <= 0 where feasible, or SciPy's constraints.
    """
    problem = box_problem(objective, space, maximize, constraints, x0)
    return Portfolio(problem, x0=x0, budget=budget).stream(resolve_seed(seed))
