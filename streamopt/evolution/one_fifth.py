"""The (1+1) strategy with the 1/5 success rule of Rechenberg (1973), in Schwefel's form."""

from typing import Any, ClassVar

import attrs

from streamopt.core.randomness import Seed, resolve_seed
from streamopt.core.stream import Stream
from streamopt.evolution.classic import EvolutionStrategy, StrategySnapshot
from streamopt.objectives.problem import box_problem
from streamopt.support.arrays import Array, Floats
from streamopt.support.ranking import outranks

_FACTOR = 0.85
_PERIODS = 10


@attrs.frozen(slots=False, kw_only=True)
class OnePlusOneSnapshot(StrategySnapshot):
    """The state of the (1+1) strategy.

    Attributes:
        successes: Children that replaced their parent, in each recent period of n mutations.
    """

    saved_as: ClassVar[str] = "one_plus_one"

    successes: tuple[int, ...] = attrs.field(default=(0,), repr=False)


@attrs.frozen(slots=False, eq=False)
class OnePlusOne(EvolutionStrategy):
    """The settings of `one_plus_one`, with `start`, `ask` and `tell`."""

    name: ClassVar[str] = "one_plus_one"
    snapshot_type: ClassVar[type[StrategySnapshot]] = OnePlusOneSnapshot

    parents: int = attrs.field(default=1, init=False)
    offspring: int | None = attrs.field(default=1, init=False)
    selection: str = attrs.field(default="plus", init=False)
    mutation: str = attrs.field(default="fixed", init=False)
    recombination: Any = attrs.field(default="none", init=False)

    def select(
        self, snapshot: Any, genes: Array, extra: Any, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        s, sign, size = snapshot, self.problem.sign, genes.shape[1]
        changes = super().select(s, genes, extra, values, violations)
        if s.iteration < 0:
            return changes
        # A tie counts as a success, so that steps grow on a plateau.
        failed = outranks(
            sign * s.values.item(), s.violations.item(), sign * values.item(), violations.item()
        )
        successes = (*s.successes[:-1], s.successes[-1] + (not failed))
        if (s.iteration + 1) % size == 0:
            surplus = 5 * sum(successes) - size * len(successes)
            sigma = changes["sigma"] * _FACTOR ** ((surplus < 0) - (surplus > 0))
            changes["sigma"] = min(sigma, self.frame.reach * self.frame.sigma)
            successes = (*successes[1 - _PERIODS :], 0)
        changes["successes"] = successes
        return changes


def one_plus_one(
    objective: Any,
    space: Any = None,
    *,
    x0: Any = None,
    sigma: Any = None,
    seed: Seed = None,
    maximize: bool | None = None,
    constraints: Any = None,
) -> Stream[StrategySnapshot]:
    """A hill climber with one parent and one child, whose step size keeps 1 in 5 successful.

    It suits smooth, evenly scaled problems with one optimum. One step is one evaluation.

    Args:
        objective: A function of one candidate, or a `Problem`.
        space: The box to search. It may be left out if `x0` and `sigma` are given.
        x0: The first parent. By default a random point of the box.
        sigma: The first deviation, of all genes or of each. By default a quarter of the box.
        seed: Fixes the run.
        maximize: Whether higher values are better.
        constraints: Functions with g(x) <= 0 where feasible, or SciPy's constraints.
    """
    problem = box_problem(objective, space, maximize, constraints, x0)
    return OnePlusOne(problem, x0=x0, sigma=sigma).stream(resolve_seed(seed))
