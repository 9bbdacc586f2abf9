"""The members of a portfolio: when each takes a turn, what it starts from, and when it stops."""

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from streamopt.core.population import PopulationMethod
from streamopt.core.randomness import drawing
from streamopt.core.snapshot import RUNNING
from streamopt.evolution.surrogate import SurrogateCMAES
from streamopt.genetic import GeneticAlgorithm
from streamopt.hybrids.survey import Enumeration, anywhere, origin, radices
from streamopt.local.lines import LineSearches
from streamopt.local.sqp import LocalSearch, LocalSnapshot, extents, real_coordinates
from streamopt.objectives.problem import Problem
from streamopt.spaces.box import Box

if TYPE_CHECKING:
    from streamopt.hybrids.portfolio import PortfolioSnapshot

_HOPELESS = 0.01
"""A run ends once it has only this share of its distance from the best left to gain."""

_GENERATIONS = 13
"""How many, for each coordinate, CMA-ES with a large population needs to converge."""

_LARGEST_LOCAL = 1000
_LARGEST_COVARIANCE = 200


class Member(ABC):
    """A method and its tactics. A turn is one run of the method, from `begin` until `is_over`."""

    method: PopulationMethod[Any]

    def __init__(self, problem: Problem, x0: Any, budget: float) -> None:
        self.problem, self.x0, self.budget = problem, x0, budget
        self.space: Any = problem.space
        self.origin = self.space.solution(origin(self.space, x0, 0))

    def is_due(self, s: "PortfolioSnapshot") -> bool:
        """Whether to take the next turn, whatever the shares say."""
        return False

    def share(self, s: "PortfolioSnapshot") -> float:
        """Its claim on the evaluations, while it is not the leader."""
        return 1.0

    @abstractmethod
    def begin(self, s: "PortfolioSnapshot", seed: int) -> Any:
        """The start of a new run."""

    def paced(self, run: Any, left: float) -> Any:
        """`run`, adjusted after a step to the evaluations that are left."""
        return run

    def is_over(self, s: "PortfolioSnapshot") -> bool:
        """Whether to end `s.current`, which is still running."""
        return False

    def _anywhere(self, seed: int) -> Any:
        return self.space.solution(anywhere(self.space, self.x0, seed))


class Exhaustive(Member):
    """All of a space that the budget covers."""

    def __init__(self, problem: Problem, x0: Any, budget: float) -> None:
        self.method = Enumeration(problem)

    def begin(self, s: "PortfolioSnapshot", seed: int) -> Any:
        return self.method.start(seed)


class Lines(Member):
    """Line searches through the best point: first if the cost is a sum, else now and then."""

    method: LineSearches

    def __init__(self, problem: Problem, x0: Any, budget: float) -> None:
        super().__init__(problem, x0, budget)
        self.method = LineSearches(problem)

    def is_due(self, s: "PortfolioSnapshot") -> bool:
        return s.separable and not s.spent["lines"]

    def share(self, s: "PortfolioSnapshot") -> float:
        return 0.0 if s.noisy else 1.0 if s.separable else 0.03

    def begin(self, s: "PortfolioSnapshot", seed: int) -> Any:
        patience = (50 if s.separable else 4) + s.spent["lines"] // self.space.size
        return attrs.evolve(self.method, x0=s.best, patience=patience).start(seed)

    def is_over(self, s: "PortfolioSnapshot") -> bool:
        # Along a slanting valley the gains would trickle in for ever.
        return not s.separable and s.current.iteration > 4 * s.current.patience


class Local(Member):
    """Local search from `x0`, and later from random points."""

    method: LocalSearch

    def __init__(self, problem: Problem, x0: Any, budget: float) -> None:
        super().__init__(problem, x0, budget)
        self.method = LocalSearch(problem)

    def is_due(self, s: "PortfolioSnapshot") -> bool:
        # Under constraints no other member comes close, so it has a head start.
        head_start = min(self.budget / 2, 500 * self.space.size) if self.problem.constraints else 0
        return not s.noisy and (self._owes_x0(s) or (s.polished and s.spent["local"] < head_start))

    def share(self, s: "PortfolioSnapshot") -> float:
        return 0.0 if s.noisy else 1.0 if self.problem.constraints else 0.3

    def begin(self, s: "PortfolioSnapshot", seed: int) -> Any:
        x0 = self.origin if self._owes_x0(s) else self._elsewhere(s, seed)
        return attrs.evolve(self.method, x0=x0).start(seed)

    def is_over(self, s: "PortfolioSnapshot") -> bool:
        run, size = s.current, len(self.method.free)
        crawling = run.evaluations > (size + 2) * (40 + 5 * size)
        restoring = run.trials is not None and not run.weights[0]
        if restoring and not s.violation and -run.slope < run.violation / 2:
            return True  # No feasible point is in its sight, and another run has one.
        return bool(crawling or max(run.gain, -run.slope) < _HOPELESS * s.lag)

    def _owes_x0(self, s: "PortfolioSnapshot") -> bool:
        return self.x0 is not None and not s.spent["local"]

    def _elsewhere(self, s: "PortfolioSnapshot", seed: int) -> Any:
        """A random point; or in a mixed space, mostly the best with a few whole genes moved."""
        box = self.space
        whole = np.flatnonzero(box.discrete & (box.low < box.high))
        with drawing(seed, -1) as rng:
            if not len(whole) or rng.random() < 0.2:
                return self._anywhere(seed)
            genes = box.encode(s.best)
            for i in rng.permutation(whole)[: rng.geometric(0.6)]:
                count = box.high[i] - box.low[i] + 1
                share = rng.random()
                # Integers take steps of every scale, and short ones most.
                step = int(1 + share * (count - 1) if box.categorical[i] else count ** (share**2))
                shifted = genes[i] - box.low[i] + rng.choice([-step, step])
                genes[i] = box.low[i] + shifted % count
        return box.solution(genes)


class Polish(Local):
    """Local search from each new best that another member finds."""

    def is_due(self, s: "PortfolioSnapshot") -> bool:
        return not s.polished and not s.noisy

    def share(self, s: "PortfolioSnapshot") -> float:
        return 0.0

    def begin(self, s: "PortfolioSnapshot", seed: int) -> Any:
        return attrs.evolve(self.method, x0=s.best).start(seed)


class Gaussian(Member):
    """CMA-ES with a surrogate, and as large a population as the budget lets converge."""

    method: SurrogateCMAES

    def __init__(self, problem: Problem, x0: Any, budget: float) -> None:
        super().__init__(problem, x0, budget)
        # Only then can the surrogate be right, and a run converge.
        self.smooth = not problem.constraints and not self.space.discrete.any()
        radii = extents(self.space, self.space.encode(self.origin))
        self.method = SurrogateCMAES(
            problem,
            x0=self.origin,
            sigma=np.where(radii > 0, 0.4 * (radii + self.space.discrete / 2), 1.0),
            diagonal=self.space.size > _LARGEST_COVARIANCE,
        )

    def is_due(self, s: "PortfolioSnapshot") -> bool:
        """Whether a local search that holds the best was cut off while it still gained."""
        run = s.current
        crawled = isinstance(run, LocalSnapshot) and run.status == RUNNING and run.gain < math.inf
        return crawled and run.best_value == s.best_value

    def begin(self, s: "PortfolioSnapshot", seed: int) -> Any:
        if self.is_due(s):
            return self._taking_over(s.current, seed)
        size, spent = self.space.size, s.spent["cma_es"]
        allowance = min(self.budget - s.evaluations, max(1000 * size, 2 * spent))
        generations = (_GENERATIONS if self.smooth else 100) * size
        population = max(self.method.offspring, min(int(allowance / generations), 4096))
        x0 = self._anywhere(seed) if spent else self.origin if s.noisy else s.best
        return attrs.evolve(self.method, x0=x0, population=population).start(seed)

    def paced(self, run: Any, left: float) -> Any:
        """Shrink the population towards the end, so that the run still converges."""
        most = max(self.method.offspring, left / (_GENERATIONS * self.space.size))
        return run.changed(offspring=int(most)) if most < run.offspring else run

    def is_over(self, s: "PortfolioSnapshot") -> bool:
        run = s.current
        idle = run.iteration - run.best_iteration
        if not (self.smooth or s.noisy) and idle > 20 + 2 * self.space.size:
            return True
        costs = run.archive[-2 * run.offspring :, -1].tolist()
        if len(costs) == 2 * run.offspring and not s.noisy and run.violation == 0:
            spread = max(costs) - min(costs)
            if spread < max(_HOPELESS * s.lag, 1e-13 * abs(run.best_value)):
                return True
        return bool(run.iteration % 10 == 0 and run.default_rule()(run))

    def _taking_over(self, local: LocalSnapshot, seed: int) -> Any:
        """A run from the local search's best, in the shape of its inverse Hessian."""
        run = attrs.evolve(self.method, x0=local.best).start(seed)
        if run.factor.shape != local.factor.shape or not np.isfinite(local.factor).all():
            return run
        root = np.linalg.qr(local.factor.T).R.T * math.sqrt(local.gain)
        widths = np.hypot.reduce(root, axis=1)
        if not 0 < widths.min() <= widths.max() < math.inf:
            return run
        factor = np.ascontiguousarray(root * np.copysign(1.0, root.diagonal()) / widths[:, None])
        return run.changed(
            sigma=min(run.sigma, float(widths.max())),
            scales=self.method.frame.filled(run.scales.copy(), widths / widths.max()),
            factor=factor,
        )


class Genetic(Member):
    """The genetic algorithm, with a population small enough to converge within the budget."""

    method: GeneticAlgorithm

    def __init__(self, problem: Problem, x0: Any, budget: float) -> None:
        super().__init__(problem, x0, budget)
        population = max(8, int(min(budget / self.space.size**2, 30)))
        self.method = GeneticAlgorithm(problem, population=population)

    def begin(self, s: "PortfolioSnapshot", seed: int) -> Any:
        return attrs.evolve(self.method, x0=None if s.spent["genetic"] else s.best).start(seed)

    def is_over(self, s: "PortfolioSnapshot") -> bool:
        # A run that took long to find its best may take as long to find a better one.
        run = s.current
        return bool(run.iteration > 2 * run.best_iteration + 20 + self.space.size)


def members_for(problem: Problem, x0: Any, budget: float, small: int) -> dict[str, Member]:
    """The members that suit the space, in order of precedence. A `small` one is enumerated."""
    space, counts = problem.space, radices(problem.space)
    if math.prod(map(float, counts)) <= min(small, 2**31):
        return {"enumeration": Exhaustive(problem, x0, budget)}
    kinds: dict[str, type[Member]] = {"genetic": Genetic}
    if isinstance(space, Box):
        reals = len(real_coordinates(space))
        ordered = np.any((np.array(counts) > 2) & ~space.categorical)
        candidates: list[tuple[str, type[Member], Any]] = [
            ("lines", Lines, space.bounded and not problem.constraints),
            ("local", Local, 0 < reals <= _LARGEST_LOCAL),
            ("polish", Polish, 0 < reals <= _LARGEST_LOCAL),
            ("cma_es", Gaussian, ordered),
            ("genetic", Genetic, not ordered),
        ]
        kinds = {name: kind for name, kind, suits in candidates if suits}
    return {name: kind(problem, x0, budget) for name, kind in kinds.items()}
