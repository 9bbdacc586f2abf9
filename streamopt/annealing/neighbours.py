"""Annealing by whole candidates: each move makes a new state, and evaluates it in full."""

import functools
import math
from typing import Any

import attrs
import numpy as np

from streamopt.annealing.callbacks import acceptor, generator, inner_jit
from streamopt.annealing.metropolis import SAMPLE, Function, sweeper
from streamopt.annealing.own import OwnStates
from streamopt.annealing.states import locked
from streamopt.annealing.walker import Chain, Key, Swept
from streamopt.support.compilation import is_compiled, jit
from streamopt.support.ranking import outranks
from streamopt.support.values import same

_NOW, _TRIED, _BEST = range(3)


def whole_sweeper(neighbour: Function, evaluate: Function, compiled: bool) -> Function:
    """The sweep for `neighbour(state, context, rng) -> (state, kind)`.

    `evaluate(state)` gives an energy and a violation. Less violation is always accepted, and more
    never. The sweep counts each kind of move in `tried` and `taken`, and returns the (state, cost,
    violation) at its end and at its best, the changes met by kind 0, and the count of NaN.
    """

    def propose(walk: Any, rng: Any) -> Any:
        points, context, tried, _, changes, failures, sign = walk
        state, cost, _ = points[_NOW]
        candidate, kind = neighbour(state, context, rng)
        energy, violation = evaluate(candidate)
        new_cost = sign * energy
        points[_TRIED] = candidate, new_cost, violation
        tried[kind] += 1
        if energy != energy:
            failures[0] += 1
        if kind == 0:
            changes.append(new_cost - cost)
        _, best_cost, best_violation = points[_BEST]
        if outranks(new_cost, violation, best_cost, best_violation):
            points[_BEST] = points[_TRIED]
        return kind

    def delta(walk: Any, kind: int) -> Any:
        _, cost, violation = walk[0][_NOW]
        _, new_cost, new_violation = walk[0][_TRIED]
        if violation == new_violation and cost < math.inf:
            return new_cost - cost
        # Among invalid states every move is accepted, so that the chain wanders out.
        stays = cost < math.inf and outranks(cost, violation, new_cost, new_violation)
        return math.inf if stays else -math.inf

    def apply(walk: Any, kind: int) -> None:
        walk[0][_NOW] = walk[0][_TRIED]
        walk[3][kind] += 1

    def ready(function: Function) -> Function:
        return inner_jit(function) if compiled else function

    neighbour, evaluate = ready(neighbour), ready(evaluate)
    sweep = ready(sweeper(ready(propose), ready(delta), ready(apply), acceptor(compiled)))

    def whole_sweep(
        point: Any, context: Any, rng: Any, tried: Any, taken: Any, settings: Any
    ) -> Any:
        count, temperature, sign = settings
        points, changes, failures = [point, point, point], [0.0], [0]
        walk = points, context, tried, taken, changes, failures, sign
        sweep(walk, walk, rng, [0.0] * min(count, SAMPLE), count, temperature, 1.0, 0.0, -math.inf)
        return points[_NOW], points[_BEST], np.array(changes)[1:], failures[0]

    return jit(whole_sweep, cache=False) if compiled else whole_sweep


@attrs.frozen(slots=False, eq=False, kw_only=True)
class Neighbours(OwnStates):
    """Your own annealing problem, given by an energy and a way to make a nearby state.

    If `energy` and `neighbour` are both `numba.njit` functions, sweeps run compiled.

    Args:
        start: The first state (a list, dict, array or object), or `start(rng)` to draw one.
        energy: `energy(state) -> float`.
        neighbour: `neighbour(state, rng) -> state`, where `rng` is a NumPy `Generator`.
        copy: Copies a state, a few times in each sweep. The default is a deep copy.
    """

    neighbour: Function

    @functools.cached_property
    def compiled(self) -> bool:  # type: ignore[override]
        return is_compiled(self.energy) and is_compiled(self.neighbour)

    def sweep(
        self, chain: Chain, key: Key, count: int, temperature: float, sign: float, record: float
    ) -> Swept:
        def run(guarded: bool) -> Swept:
            tried, taken = np.zeros((2, 1), np.int64)
            point = self.copy(chain.state), sign * chain.energy, 0.0
            with generator(key) as rng:
                *points, changes, failures = self._sweeper(guarded)(
                    point, 0, rng, tried, taken, (count, temperature, sign)
                )
            end, best = (
                chain.changed(state=locked(self.copy(state)), energy=sign * cost)
                for state, cost, _ in points
            )
            return Swept(end, best, taken.item(), changes, failures)

        self.require_own(chain)
        if not self._changes_its_argument(chain.state, key):
            swept = run(guarded=False)
            # A function that changes its argument only now and then shows in a stale energy.
            if all(same(self.energy_of(each.state), each.energy) for each in swept[:2]):
                return swept
        return run(guarded=True)

    def _changes_its_argument(self, state: Any, key: Key) -> bool:
        given = self.copy(state)
        with generator(key) as rng:
            candidate = self.neighbour(given, rng)
        if candidate is None and state is not None:
            raise TypeError("neighbour must return the new state, but it returned None")
        return not same(given, state)

    def _sweeper(self, guarded: bool) -> Function:
        if self.compiled and not guarded:
            return _compiled_sweeper(self.neighbour, self.energy)
        neighbour, energy = self.neighbour, self.energy
        copy = self.copy if guarded else lambda state: state

        def evaluate(state: Any) -> tuple[float, float]:
            result = energy(copy(state))
            return float(result) if isinstance(result, float | int) else self.as_energy(result), 0.0

        return whole_sweeper(
            lambda state, _, rng: (copy(neighbour(copy(state), rng)), 0), evaluate, False
        )


@functools.lru_cache(maxsize=64)
def _compiled_sweeper(neighbour: Function, energy: Function) -> Function:
    return whole_sweeper(
        lambda state, _, rng: (neighbour(state, rng), 0),
        lambda state: (float(energy(state)), 0.0),
        compiled=True,
    )
