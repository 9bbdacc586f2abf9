"""The (1+1) strategy with the 1/5 success rule of Rechenberg (1973), in Schwefel's form."""

from typing import Any, ClassVar, Literal, Self

import attrs
import numpy as np

from streamopt.core.constructor import optimiser, posed_from_x0
from streamopt.core.stream import Algorithm
from streamopt.evolution.bounds import DEVIATION
from streamopt.evolution.classic import EvolutionStrategy, StrategySnapshot, mutated
from streamopt.evolution.convergence import standing, tie
from streamopt.support.arrays import Array, Floats
from streamopt.support.compilation import kernel
from streamopt.support.draws import new_source, normal
from streamopt.support.ranking import outranks

_FACTOR = 0.85  # Schwefel's: about what sigma shrinks in n mutations on a sphere, at best.
_PERIODS = 10  # Schwefel's too: successes are counted over the last 10 n mutations.


@attrs.frozen(slots=False, kw_only=True)
class OnePlusOneSnapshot(StrategySnapshot):
    """The state of the (1+1) strategy.

    Attributes:
        successes: Children that replaced their parent, in each recent period of n mutations.
    """

    saved_as: ClassVar[str] = "one_plus_one"
    readouts: ClassVar[tuple[str, ...]] = (*StrategySnapshot.readouts, "offspring", "strategies")

    successes: tuple[int, ...] = attrs.field(default=(0,), repr=False)


@attrs.frozen(slots=False, eq=False)
class OnePlusOne(EvolutionStrategy):
    """A hill climber with one parent and one child, whose step size keeps 1 in 5 successful.

    It suits smooth, evenly scaled problems with one optimum. One step is one evaluation.

    Args:
        space: The box to search. It may be left out if `x0` and `sigma` are given.
        x0: The first parent. By default a random point of the box.
            Several candidates, or a snapshot, are all evaluated, and the best is the parent.
        sigma: The first deviation, of all genes or of each. By default a quarter of the box,
            or the spread of the population that `x0` gives.
    """

    name: ClassVar[str] = "one_plus_one"
    snapshot_type: ClassVar[type[StrategySnapshot]] = OnePlusOneSnapshot

    parents: int = attrs.field(default=1, init=False)
    offspring: int | None = attrs.field(default=1, init=False)
    selection: Literal["comma", "plus"] = attrs.field(default="plus", init=False)
    mutation: str = attrs.field(default="fixed", init=False)
    recombination: str | tuple[str, str] | None = attrs.field(default="none", init=False)

    def propose(self, snapshot: StrategySnapshot) -> tuple[Array, Any]:
        """The parent plus a normal step, and the calls of its repair."""
        s, bounds = snapshot, self.bounds
        if s.iteration < 0 or self.is_scouting(s):
            return super().propose(s)
        seed: Any = s.run.seed
        child = _child(seed, s.iteration, s.population, s.sigma / bounds.sigma, bounds.limits)
        if not self.repair:
            return child, (0,)
        child, calls = self.repair(child, s.population[0], (seed, s.iteration))
        return child, (calls,)

    def select(
        self, snapshot: Any, genes: Array, extra: Any, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        """The child replaces its parent unless it is worse: on a plateau, steps then grow."""
        s, sign = snapshot, self.problem.sign
        if s.iteration < 0:
            return super().select(s, genes, extra, values, violations)
        # Plain numbers, as ranking two by a `Population` would cost more than the rest of a step.
        value: Any = values.item(), s.values.item()
        violation: Any = violations.item(), s.violations.item()
        success = not outranks(sign * value[1], violation[1], sign * value[0], violation[0])
        changes: dict[str, Any] = {"constraint_calls": extra[-1]}
        if violation[0]:
            changes["walled"] = True
        if not success and (s.iteration + 1) % genes.size and not tie(value[1], value[0]):
            return changes  # A clear failure tells nothing until the period ends.
        changes["sigma"] = s.sigma
        if success:
            changes.update(population=genes, values=values, violations=violations)
        order: Any = (0, 1) if success else (1, 0)
        changes = self._judged(s, genes, standing(value, violation, sign, order), changes)
        changes["sigma"], changes["successes"] = self._one_fifth_rule(s, changes["sigma"], success)
        return changes

    def restarted(self, growth: float = 1.0, narrowing: float = 1.0) -> Self:
        """The same settings: one parent and one child cannot grow."""
        return Algorithm.restarted(self, growth, narrowing)

    def _one_fifth_rule(
        self, s: OnePlusOneSnapshot, sigma: float, success: bool
    ) -> tuple[float, tuple[int, ...]]:
        """Every n mutations, widen sigma if over a fifth succeeded, and narrow it if fewer did."""
        n, successes = self.bounds.box.size, (*s.successes[:-1], s.successes[-1] + success)
        if (s.iteration + 1) % n:
            return sigma, successes
        surplus = 5 * sum(successes) - n * len(successes)
        sigma *= _FACTOR ** ((surplus < 0) - (surplus > 0))
        return min(sigma, self.bounds.reach * self.bounds.sigma), (*successes[1 - _PERIODS :], 0)


one_plus_one = optimiser(OnePlusOne, pose=posed_from_x0)


@kernel
def _child(seed: int, iteration: int, parent: Floats, scale: float, limits: Floats) -> Floats:
    source, child = new_source(seed, iteration, 0), np.empty(parent.shape)
    for i in range(parent.shape[1]):
        step = scale * limits[DEVIATION, i] * normal(source)
        child[0, i] = mutated(source, parent[0, i], step, limits, i)
    return child
