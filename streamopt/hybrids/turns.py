"""What a portfolio and its members agree on: the task, the state of play, and what a turn is."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import attrs

from streamopt.core.population import PopulationMethod
from streamopt.core.randomness import drawing
from streamopt.core.search import SearchSnapshot
from streamopt.core.snapshot import RUNNING, Status
from streamopt.hybrids.archive import Archive
from streamopt.local.sqp import LocalSnapshot, extents
from streamopt.objectives.problem import Problem
from streamopt.pipeline.rules import Rule
from streamopt.pipeline.stopping import max_evaluations
from streamopt.spaces.box import Box
from streamopt.support.arrays import Array
from streamopt.support.values import FrozenDict

if TYPE_CHECKING:
    from numpy.random import Generator

_BUDGET_PER_COORDINATE = 1000
"""The default: enough for CMA-ES to converge with a population well above its usual one."""


@attrs.frozen(slots=False, kw_only=True)
class PortfolioSnapshot(SearchSnapshot):
    """The state of a portfolio.

    Attributes:
        member: The member whose turn it is.
        leader: The member whose turn last improved the best, polish aside.
        spent: The evaluations of each member.
        outcome: "converged" or "diverged" if a search has ended so at the best point.
        noisy: Whether one point gave two different values.
        rough: Whether a move in the last digits made the value jump, as noise would.
        stepped: Whether a slight move left the value exactly as it was.
        constrained: Whether there are constraints, which only a `Result` may have shown.
        separable: Whether the objective looked like a sum with a term for each coordinate.
        budget: The evaluations at which `solve` stops.
        current: The snapshot of the member's own run; None until the survey is done.
        to_beat: The best feasible cost when this turn began.
        polished: Whether a local search has been at the best point.
        surveyed: Whether it is known if the objective is noisy.
        enumerated: Whether every point of the space has been tried.
        archive: The points evaluated or known so far.
        turns: How many have begun.
    """

    saved_as: ClassVar[str] = "portfolio"
    readouts: ClassVar[tuple[str, ...]] = ("member", "current", "budget")

    member: str = "survey"
    leader: str = ""
    spent: FrozenDict
    outcome: Status = RUNNING
    noisy: bool = False
    rough: bool = attrs.field(default=False, repr=False)
    stepped: bool = False
    constrained: bool = attrs.field(default=False, repr=False)
    separable: bool = False
    budget: int
    current: Any = attrs.field(default=None, repr=False)
    to_beat: float = attrs.field(default=math.inf, repr=False)
    polished: bool = attrs.field(default=False, repr=False)
    surveyed: bool = attrs.field(default=True, repr=False)
    enumerated: bool = attrs.field(default=False, repr=False)
    archive: Archive = attrs.field(default=Archive(), repr=False)
    turns: int = attrs.field(default=0, repr=False)

    @property
    def lag(self) -> float:
        """How far the cost of the member's run is above the best; 0 until it is feasible."""
        return 0.0 if self.current.violation else float(self.current.best_cost - self.best_cost)

    @property
    def feasible_cost(self) -> float:
        """The best cost, or infinity until a point is feasible."""
        return math.inf if self.violation else self.best_cost

    @property
    def has_slopes(self) -> bool:
        """Whether differences tell anything. Those of constraints do, even beside steps."""
        return not self.noisy and (self.constrained or not self.stepped)

    @property
    def searching_locally(self) -> bool:
        """Whether the member's run is a local search."""
        return isinstance(self.current, LocalSnapshot)

    def default_rule(self) -> Rule:
        return max_evaluations(self.budget)


@attrs.frozen(slots=False, eq=False)
class Task:
    """What a portfolio has been asked to do.

    Attributes:
        problem: What to optimise.
        starts: The genes of `x0`, a row for each candidate; no rows if none was given.
        budget: The evaluations that may be spent; infinite if there is no limit.
    """

    problem: Problem
    starts: Array
    budget: float

    @cached_property
    def planned(self) -> int:
        """The budget, or the default one."""
        default = _BUDGET_PER_COORDINATE * self.problem.space.size
        return int(self.budget) if self.budget < math.inf else default

    def left(self, s: PortfolioSnapshot) -> int:
        """The evaluations until a result is due: with no budget, after each default one."""
        return self.planned - s.evaluations % self.planned

    def origin(self, seed: int | None) -> Array:
        """The genes to start from: `x0`, or else the centre, which is nearest to all the rest."""
        space = self.problem.space
        if len(self.starts):
            first: Array = self.starts[0]
            return first
        if isinstance(space, Box):
            return space.snapped(space.low / 2 + space.high / 2)
        return self.anywhere(seed)

    def anywhere(self, seed: int | None) -> Array:
        """The genes of one random point."""
        with drawing(seed, -1, lane=2) as rng:
            genes: Array = self.sample(rng, 1)[0]
            return genes

    def sample(self, rng: "Generator", count: int) -> Array:
        """Random genes: uniform over the space, or around `x0` if it has no bounds."""
        space = self.problem.space
        if not isinstance(space, Box) or space.bounded:
            return space.sample(rng, count)
        start = self.starts[0]
        return space.snapped(rng.normal(start, extents(space, start), (count, space.size)))


class Member(ABC):
    """A method and its tactics. A turn is one run of the method, from `begin` until `is_over`.

    To add one, write `suits`, `settings` and `begin`, and list it in `members.KINDS`.
    """

    name: ClassVar[str]
    repeats: ClassVar[bool] = False
    """Whether it evaluates known points on purpose. That is no search, so `spent` omits it."""

    def __init__(self, task: Task) -> None:
        self.task, self.problem = task, task.problem
        self.space: Any = task.problem.space
        self.origin = self.space.solution(task.origin(0))
        self.method: Any = self.settings()

    @staticmethod
    @abstractmethod
    def suits(task: Task) -> bool:
        """Whether it belongs in the team."""

    @abstractmethod
    def settings(self) -> PopulationMethod[Any]:
        """The method that steps all its runs."""

    @abstractmethod
    def begin(self, s: PortfolioSnapshot, seed: int) -> Any:
        """The start of a new run."""

    def is_due(self, s: PortfolioSnapshot) -> bool:
        """Whether to take the next turn, whatever the shares say."""
        return False

    def share(self, s: PortfolioSnapshot) -> float:
        """Its claim on the evaluations, while it is not the leader."""
        return 1.0

    def paced(self, run: Any, left: float) -> Any:
        """`run`, adjusted after a step to the evaluations that are left."""
        return run

    def is_over(self, s: PortfolioSnapshot) -> bool:
        """Whether to end `s.current`, which is still running."""
        return False

    def start(self, seed: int, **options: Any) -> Any:
        """A run of the method with these settings changed."""
        return attrs.evolve(self.method, **options).start(seed)
