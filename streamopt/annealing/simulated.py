"""Simulated annealing (Kirkpatrick, Gelatt and Vecchi 1983). One step is one sweep."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from streamopt.annealing.automatic import CoolingCycles, cooled
from streamopt.annealing.built_in import BuiltIn
from streamopt.annealing.in_spaces import InBox, InSpace
from streamopt.annealing.metropolis import SAMPLE
from streamopt.annealing.own import OwnStates
from streamopt.annealing.states import locked
from streamopt.annealing.walker import Chain, Swept, Walker
from streamopt.core.randomness import Seed, resolve_seed
from streamopt.core.search import INVALID_LIMIT, SearchSnapshot
from streamopt.core.snapshot import Run, Status
from streamopt.core.stream import Algorithm, Steering, Stream
from streamopt.objectives.problem import Problem, as_problem, direction
from streamopt.pipeline.stopping import max_iterations
from streamopt.spaces.box import Box
from streamopt.support import checks
from streamopt.support.arrays import Floats
from streamopt.support.ranking import outranks
from streamopt.support.threads import map_blocks

_LONGEST_SWEEP = 2**20
"""A longer step is cut into sweeps of this many moves, to bound memory and let Ctrl-C in."""

_WORTH_A_THREAD = 5000


@attrs.frozen(slots=False, kw_only=True)
class AnnealingSnapshot(SearchSnapshot):
    """The state of an annealing run. `evaluations` counts the moves tried.

    Attributes:
        temperature: The temperature of the next step.
        acceptance: The share of the last step's moves that were accepted; NaN before any.
        chains: Each chain's current state and energy.
        changes: The changes of cost that the first chain's latest moves would have made.
    """

    saved_as: ClassVar[str] = "annealing"
    schedulable: ClassVar[tuple[str, ...]] = ("temperature",)

    temperature: float = 0.0
    acceptance: float = math.nan
    chains: tuple[Chain, ...] = attrs.field(repr=False)
    changes: Floats = attrs.field(factory=lambda: np.empty(0), repr=False)

    @property
    def state(self) -> Any:
        """The first chain's current state."""
        return self.chains[0].state

    @property
    def energy(self) -> float:
        """The value of `state`."""
        return self.chains[0].energy

    @property
    def temperatures(self) -> tuple[float, ...]:
        """Each chain's temperature in the next step."""
        return (self.temperature,) * len(self.chains)

    def default_rule(self) -> Callable[[Self], bool]:
        return max_iterations(10_000) | cooled

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        locked(self.best)


@attrs.frozen(slots=False, eq=False)
class SimulatedAnnealing(Algorithm[AnnealingSnapshot]):
    """The settings of `simulated_annealing`. `problem` is None for `Moves` and `Neighbours`."""

    name: ClassVar[str] = "simulated_annealing"
    snapshot_type: ClassVar[type[AnnealingSnapshot]] = AnnealingSnapshot

    problem: Problem | None
    walker: Walker
    maximize: bool
    x0: Any
    moves: int
    chains: int

    @property
    def sign(self) -> float:
        return -1.0 if self.maximize else 1.0

    def describe(self, seed: int | None) -> Run:
        return super().describe(seed).changed(maximize=self.maximize)

    def default_stages(self) -> tuple[Steering, ...]:
        return (CoolingCycles(),)

    def first(self, seed: int) -> AnnealingSnapshot:
        # Iteration -1 has the draws of the calibration, and -2 those of the first states.
        chains = tuple(self.walker.begin(self.x0, (seed, -2, lane)) for lane in range(self.chains))
        best, spent = chains[0], self.walker.start_evaluations
        for chain in chains:
            best = self._better(chain, best)
        return self.snapshot_type(
            evaluations=spent * len(chains),
            failures=spent * sum(math.isnan(chain.energy) for chain in chains),
            best=best.state,
            best_value=best.energy,
            violation=best.violation,
            run=self.describe(seed),
            chains=chains,
        )

    def step(self, snapshot: AnnealingSnapshot) -> AnnealingSnapshot:
        return self.swept(snapshot, self.moves)

    def swept(self, snapshot: AnnealingSnapshot, moves: int) -> AnnealingSnapshot:
        """The snapshot after each chain has tried `moves` moves."""
        chains, temperatures = snapshot.chains, snapshot.temperatures
        lanes, seed, iteration = range(len(chains)), snapshot.run.seed or 0, snapshot.iteration
        best = held = chains[0].changed(
            state=snapshot.best, energy=snapshot.best_value, violation=snapshot.violation
        )
        sign, changes = self.sign, snapshot.changes
        accepted = failures = 0

        def sweep(lane: int) -> Swept:
            key = seed, iteration, lane + done * len(lanes)
            count, temperature = min(moves - done, _LONGEST_SWEEP), float(temperatures[lane])
            return self.walker.sweep(chains[lane], key, count, temperature, sign, record)

        threaded = self.walker.compiled and moves >= _WORTH_A_THREAD
        for done in range(0, moves, _LONGEST_SWEEP):  # noqa: B007
            record = sign * best.energy if best.energy == best.energy else math.inf
            results = map_blocks(sweep, lanes) if threaded else list(map(sweep, lanes))
            chains = tuple([each.chain for each in results])
            changes = np.concatenate([changes, results[0].changes])[-SAMPLE:].copy()
            for each in results:
                best = self._better(each.best, best)
                accepted += each.accepted
                failures += each.failures
        tried = moves * len(chains)
        hopeless = (
            not sign * best.energy < math.inf and snapshot.evaluations + tried >= INVALID_LIMIT
        )
        return snapshot.changed(
            iteration=iteration + 1,
            evaluations=snapshot.evaluations + tried,
            failures=snapshot.failures + failures,
            best=best.state,
            best_value=best.energy,
            violation=best.violation,
            best_iteration=snapshot.best_iteration if best is held else iteration + 1,
            status=Status.NO_VALID_VALUE if hopeless else snapshot.status,
            acceptance=accepted / tried,
            chains=chains,
            changes=changes,
        )

    def _better(self, new: Chain, old: Chain) -> Chain:
        sign = self.sign
        wins = outranks(sign * new.energy, new.violation, sign * old.energy, old.violation)
        return new if wins else old


def settings(
    objective: Any, space: Any, maximize: bool | None, constraints: Any, x0: Any, moves: int | None
) -> tuple[Problem | None, Walker, bool, Any, int]:
    """The checked arguments that both annealers share, in the order of their settings."""
    walker: Walker
    if isinstance(objective, OwnStates):
        if space is not None or constraints is not None:
            raise TypeError(
                f"{type(objective).__name__} takes no space and no constraints: "
                "propose only allowed states, or add a penalty to the energy"
            )
        problem, walker = None, objective
    else:
        problem = as_problem(objective, space, maximize, constraints)
        walker, maximize = _walker_for(problem, x0), problem.maximize
    x0 = None if x0 is None else walker.checked(x0)
    moves = walker.moves if moves is None else checks.whole("moves_per_temperature", moves, least=1)
    return problem, walker, direction(maximize), x0, moves


def _walker_for(problem: Problem, x0: Any) -> Walker:
    if isinstance(problem, BuiltIn) and problem.suits_its_moves:
        return problem.moves
    return InBox(problem, x0) if isinstance(problem.space, Box) else InSpace(problem)


def chain_count(count: int, least: int, walker: Walker) -> int:
    count = checks.whole("chains", count, least)
    checks.fits_in_memory(f"chains={count}", count * (8 * SAMPLE + walker.moves), "use fewer")
    return count


def simulated_annealing(
    objective: Any,
    space: Any = None,
    *,
    seed: Seed = None,
    maximize: bool | None = None,
    constraints: Any = None,
    x0: Any = None,
    moves_per_temperature: int | None = None,
    chains: int = 1,
) -> Stream[AnnealingSnapshot]:
    """Anneal a function over a space, a `Problem`, or your own `Moves` or `Neighbours`.

    With no `cooling` stage, the stream finds its own temperatures and runs ever longer cooling
    cycles, so that `best` is good whenever it is stopped.

    Args:
        objective: A function of one candidate, a `Problem`, `Moves` or `Neighbours`.
        space: The function's space.
        seed: Fixes the run.
        maximize: Whether higher values are better.
        constraints: Functions with g(x) <= 0 where feasible, or SciPy's constraints.
        x0: Where every chain starts.
        moves_per_temperature: The moves that each chain tries in a step. The default grows with
            the size of the problem.
        chains: The number of independent chains. Compiled ones run on threads.
    """
    shared = settings(objective, space, maximize, constraints, x0, moves_per_temperature)
    chains = chain_count(chains, 1, shared[1])
    return SimulatedAnnealing(*shared, chains).stream(resolve_seed(seed))
