"""The members of a portfolio: when each takes a turn, what it starts from, and when it stops.

n is the number of coordinates. "Tuned on BBOB" means on its instances 1 and 2 at n = 10, and that
no better reason is known. BBOB has no constraints or integers: those numbers were found by trial.
"""

import math
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.randomness import drawing
from streamopt.core.search import SearchSnapshot
from streamopt.core.snapshot import RUNNING, Status
from streamopt.evolution.surrogate import SurrogateCMAES
from streamopt.genetic import GeneticAlgorithm
from streamopt.hybrids.enumeration import Enumeration, has_ordered_genes, is_within
from streamopt.hybrids.repeats import Confirmation, NoiseCheck
from streamopt.hybrids.suggestions import Bayesian
from streamopt.hybrids.turns import Member, PortfolioSnapshot, Task
from streamopt.local.coordinate_search import CoordinateSearch
from streamopt.local.sqp import LocalSearch, LocalSnapshot, extents, real_coordinates
from streamopt.pipeline.rules import Rule
from streamopt.pipeline.stopping import stalled
from streamopt.spaces.box import Box
from streamopt.support.linalg import condition_of

HOPELESS = 0.01
"""A run ends once it has only this share of its distance from the best left to gain."""

PATIENCE = 21
"""The generations that a population may go without a gain, before a term in n. Found by trial."""


class Exhaustive(Member):
    """All of a space that the budget covers. It needs no other member to search."""

    name = "enumeration"

    @staticmethod
    def suits(task: Task) -> bool:
        return is_within(task.problem.space, task.planned)

    def settings(self) -> Enumeration:
        return Enumeration(self.problem)

    def begin(self, s: PortfolioSnapshot, seed: int) -> Any:
        return self.start(seed)


class Lines(Member):
    """Coordinate search through the best point: first if the cost is a sum, else now and then."""

    name = "lines"

    # Tuned on BBOB.
    PATIENCE_ON_A_SUM = 50  # Rounds with no progress: enough to find a narrow well on each line.
    SHARE_ON_A_SUM = 0.25  # Its first run mostly finds all there is, and makes it the leader.
    PATIENCE_OTHERWISE = 4  # Only a quick look, in case the cost is nearly a sum,
    SHARE_OTHERWISE = 0.03  # and a rare one.
    LONGEST_TURN = 4  # In patiences: along a slanting valley the gains would trickle in for ever.

    @staticmethod
    def suits(task: Task) -> bool:
        space = task.problem.space
        return isinstance(space, Box) and space.bounded and not task.problem.constraints

    def settings(self) -> CoordinateSearch:
        return CoordinateSearch(self.problem, x0=self.origin, patience=self.PATIENCE_ON_A_SUM)

    def is_due(self, s: PortfolioSnapshot) -> bool:
        return s.separable and not (s.spent[self.name] or s.noisy or s.stepped or s.constrained)

    def share(self, s: PortfolioSnapshot) -> float:
        if s.noisy or s.constrained:
            return 0.0
        return self.SHARE_ON_A_SUM if s.separable else self.SHARE_OTHERWISE

    def begin(self, s: PortfolioSnapshot, seed: int) -> Any:
        patience = self.PATIENCE_ON_A_SUM if s.separable else self.PATIENCE_OTHERWISE
        earlier_rounds = s.spent[self.name] // self.space.size
        return self.start(seed, x0=s.best, patience=patience + earlier_rounds)

    def is_over(self, s: PortfolioSnapshot) -> bool:
        return not s.separable and s.current.iteration > self.LONGEST_TURN * s.current.patience


class Local(Member):
    """SQP from `x0`, and later from random points."""

    name = "local"

    MOST_COORDINATES = 1000  # An iteration's arithmetic grows as their cube.
    SHARE = 0.3  # With no constraints, CMA-ES is the better global search. Tuned on BBOB.
    HEAD_START = 500  # Evaluations for each coordinate: under constraints no other comes close.
    LEAP_CHANCE = 0.2  # In a mixed space, of a start anywhere and not beside the best.
    IN_SIGHT = 0.75  # Of its violation: more than a relaxed restoration can promise to remove.
    HOP_CHANCE = 0.5  # Under constraints, which bar `Lines`: of a start with few reals redrawn.
    LAST_MOVE_CHANCE = 0.6  # After each gene that is moved: so mostly one or two are.

    @staticmethod
    def suits(task: Task) -> bool:
        return 0 < len(real_coordinates(task.problem.space)) <= Local.MOST_COORDINATES

    def settings(self) -> LocalSearch:
        return LocalSearch(self.problem, home=self.task.origin(0))

    def is_due(self, s: PortfolioSnapshot) -> bool:
        head_start = min(self.task.budget / 2, self.HEAD_START * self.space.size)
        is_ahead = s.constrained and s.spent[self.name] < head_start
        return s.has_slopes and (self._owes_x0(s) or (s.polished and is_ahead))

    def share(self, s: PortfolioSnapshot) -> float:
        return 0.0 if not s.has_slopes else 1.0 if s.constrained else self.SHARE

    def begin(self, s: PortfolioSnapshot, seed: int) -> Any:
        return self.start(seed, x0=self.origin if self._owes_x0(s) else self._elsewhere(s, seed))

    def is_over(self, s: PortfolioSnapshot) -> bool:
        run = s.current
        if run.restoring and not s.violation and -run.slope < self.IN_SIGHT * run.violation:
            return True  # No feasible point is in its sight, and another run has one.
        return crawling().holds(run) or bool(max(run.gain, -run.slope) < HOPELESS * s.lag)

    def _owes_x0(self, s: PortfolioSnapshot) -> bool:
        """Of several starts only the best deserves a search, and the polish sees to that."""
        return len(self.task.starts) == 1 and not s.spent[self.name]

    def _elsewhere(self, s: PortfolioSnapshot, seed: int) -> Any:
        """A random point, or the best with a few genes moved: discrete ones, if there are any."""
        box = self.space
        movable = np.flatnonzero(box.discrete & (box.low < box.high))
        with drawing(seed, -1) as rng:
            genes, anywhere = box.encode(s.best), self.task.anywhere(seed)
            if not len(movable):
                if not s.constrained or s.violation or rng.random() >= self.HOP_CHANCE:
                    return box.solution(anywhere)
                redrawn = rng.permutation(box.size)[: rng.geometric(self.LAST_MOVE_CHANCE)]
                genes[redrawn] = anywhere[redrawn]
            elif rng.random() < self.LEAP_CHANCE:
                return box.solution(anywhere)
            for i in rng.permutation(movable)[: rng.geometric(self.LAST_MOVE_CHANCE)]:
                count = box.high[i] - box.low[i] + 1
                share = rng.random()
                # Integers take steps of every scale, and short ones most.
                step = int(1 + share * (count - 1) if box.categorical[i] else count ** (share**2))
                shifted = genes[i] - box.low[i] + rng.choice([-step, step])
                genes[i] = box.low[i] + shifted % count
        return box.solution(genes)


class crawling(Rule):
    """Fires when SQP has had more iterations than it needs on a smooth cost. Tuned on BBOB."""

    ITERATIONS, ITERATIONS_PER_COORDINATE = 40, 5
    TRIALS = 2  # What a line search usually takes, beside the n differences.

    def holds(self, snapshot: LocalSnapshot) -> bool:
        n = len(snapshot.units)
        iterations = self.ITERATIONS + self.ITERATIONS_PER_COORDINATE * n
        return snapshot.evaluations > (n + self.TRIALS) * iterations


class Polish(Local):
    """SQP from each new best that it has not found itself."""

    name = "polish"

    def is_due(self, s: PortfolioSnapshot) -> bool:
        return not s.polished and s.has_slopes

    def share(self, s: PortfolioSnapshot) -> float:
        return 0.0

    def begin(self, s: PortfolioSnapshot, seed: int) -> Any:
        return self.start(seed, x0=s.best)


class Gaussian(Member):
    """CMA-ES with a surrogate, and as large a population as the budget lets converge."""

    name = "cma_es"

    SIGMA = 0.4  # Of half the range: the usual fifth of the box.
    MOST_FOR_COVARIANCE = 200  # Coordinates. Beyond, a full matrix is too slow to learn.
    GENERATIONS = 13  # For each coordinate, until a large population converges. Tuned on BBOB.
    ROUGH_GENERATIONS = 100  # The same where the surrogate cannot be right.
    LEAST_ALLOWANCE = 1000  # Evaluations for each coordinate to plan a run for: the default budget.
    GROWTH = 2  # A later run plans for this many times what all before it spent, much as in IPOP.
    LARGEST_POPULATION = 4096  # Bounds a step's memory and time.
    ROUNDING = 1e-13  # Costs that agree to this share of their size leave nothing to rank.
    MOST_STEPS = 500  # A run from afar loses nothing by so few, on BBOB.
    MOST_STEPS_IN_A_VALLEY = 5000  # One that takes over from SQP needs the surrogate's savings.
    CHECK_EVERY = 10  # Generations between two uses of CMA-ES's own rule, which is slow.

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.stalled = stalled(PATIENCE + 2 * self.space.size)

    @staticmethod
    def suits(task: Task) -> bool:
        return has_ordered_genes(task.problem.space)

    def settings(self) -> SurrogateCMAES:
        radii = extents(self.space, self.space.encode(self.origin))
        return SurrogateCMAES(
            self.problem,
            x0=self.origin,
            sigma=np.where(radii > 0, self.SIGMA * (radii + self.space.discrete / 2), 1.0),
            diagonal=self.space.size > self.MOST_FOR_COVARIANCE,
        )

    def is_due(self, s: PortfolioSnapshot) -> bool:
        """Whether a local search that holds the best was cut off while it still gained."""
        run = s.current
        crawled = s.searching_locally and run.status == RUNNING and run.gain < math.inf
        return crawled and run.best_value == s.best_value

    def begin(self, s: PortfolioSnapshot, seed: int) -> Any:
        if self.is_due(s):
            return self._hastened(self._taking_over(s.current, seed), self.MOST_STEPS_IN_A_VALLEY)
        n, spent = self.space.size, s.spent[self.name]
        wanted = max(self.LEAST_ALLOWANCE * n, self.GROWTH * spent)
        allowance = min(self.task.budget - s.evaluations, wanted)
        generations = (self.GENERATIONS if self._is_smooth(s) else self.ROUGH_GENERATIONS) * n
        affordable = min(int(allowance / generations), self.LARGEST_POPULATION)
        if spent:
            x0 = self.space.solution(self.task.anywhere(seed))
        else:
            misleads = (s.noisy and not s.failures) or s.outcome == Status.DIVERGED
            x0 = self.origin if misleads else s.best
        run = self.start(seed, x0=x0, population=max(self.method.offspring, affordable))
        return self._hastened(run, self.MOST_STEPS)

    def _hastened(self, run: Any, steps: int) -> Any:
        """A large budget shows that evaluations are cheap, so cut it into no more steps."""
        return run.changed(haste=max(1, self.task.planned // steps))

    def _is_smooth(self, s: PortfolioSnapshot) -> bool:
        """Only then can the surrogate be right, and a run converge."""
        return not s.constrained and not self.space.discrete.any()

    def paced(self, run: Any, left: float) -> Any:
        """Shrink the population towards the end, so that the run still converges."""
        most = max(self.method.offspring, left / (self.GENERATIONS * self.space.size))
        return run.changed(offspring=int(most)) if most < run.offspring else run

    def is_over(self, s: PortfolioSnapshot) -> bool:
        run = s.current
        if not s.noisy:
            spread = max(HOPELESS * s.lag, self.ROUNDING * abs(run.best_value))
            if levelled(spread).holds(run) or (not self._is_smooth(s) and self.stalled.holds(run)):
                return True
        return bool(run.iteration % self.CHECK_EVERY == 0 and run.default_rule()(run))

    def _taking_over(self, local: LocalSnapshot, seed: int) -> Any:
        """A run from the local search's best, in the shape of its inverse Hessian."""
        run = self.start(seed, x0=local.best)
        if run.factor.shape != local.factor.shape or not np.isfinite(local.factor).all():
            return run
        root = np.linalg.qr(local.factor.T).R.T * math.sqrt(local.gain)
        widths = np.hypot.reduce(root, axis=1)
        if not 0 < widths.min() <= widths.max() < math.inf:
            return run
        factor = np.ascontiguousarray(root * np.copysign(1.0, root.diagonal()) / widths[:, None])
        return run.changed(
            sigma=min(run.sigma, float(widths.max())),
            scales=self.method.bounds.filled(run.scales, widths / widths.max()),
            factor=factor,
            condition=condition_of(factor),
        )


@attrs.frozen
class levelled(Rule):
    """Fires when the latest costs in a surrogate's archive lie within `spread` of each other."""

    GENERATIONS: ClassVar[int] = 2  # One may be level by chance.

    spread: float

    def holds(self, snapshot: Any) -> bool:
        count = self.GENERATIONS * snapshot.offspring
        costs = snapshot.archive[-count:, -1]
        is_known = len(costs) == count and snapshot.violation == 0
        # The first test is quick, and mostly enough. Python's floats overflow without a warning.
        is_near = is_known and abs(costs.item(0) - costs.item(-1)) < self.spread
        return bool(is_near and costs.max().item() - costs.min().item() < self.spread)


class Genetic(Member):
    """The genetic algorithm, with a population small enough to converge within the budget."""

    name = "genetic"

    # Found by trial. Between them, the population is what leaves n * n generations.
    LEAST_POPULATION, LARGEST_POPULATION = 8, 30

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.stalled = stalled_as_long_again(PATIENCE + self.space.size)

    @staticmethod
    def suits(task: Task) -> bool:
        return not has_ordered_genes(task.problem.space)

    def settings(self) -> GeneticAlgorithm:
        affordable = int(min(self.task.budget / self.space.size**2, self.LARGEST_POPULATION))
        return GeneticAlgorithm(self.problem, population=max(self.LEAST_POPULATION, affordable))

    def begin(self, s: PortfolioSnapshot, seed: int) -> Any:
        return self.start(seed, x0=None if s.spent[self.name] else s.best)

    def is_over(self, s: PortfolioSnapshot) -> bool:
        return bool(self.stalled.holds(s.current))


class stalled_as_long_again(stalled):
    """A run that took long to find its best may take as long to find a better one."""

    def allowance(self, snapshot: SearchSnapshot) -> int:
        return self.patience + snapshot.best_iteration


KINDS: tuple[type[Member], ...] = (
    NoiseCheck, Confirmation, Lines, Bayesian, Local, Polish, Gaussian, Genetic,
)  # fmt: skip
"""In order of precedence, for when several are due."""
