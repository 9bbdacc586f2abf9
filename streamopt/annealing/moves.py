"""Annealing by moves whose effect on the energy is known before they are made."""

import contextlib
import functools
import math
from typing import Any

import attrs

from streamopt.annealing.callbacks import acceptor, generator
from streamopt.annealing.deltas import DeltaWalker
from streamopt.annealing.metropolis import Function, sweeper
from streamopt.annealing.neighbours import Neighbours
from streamopt.annealing.own import OwnStates
from streamopt.annealing.walker import Chain, Key, Swept
from streamopt.support.arrays import Floats
from streamopt.support.compilation import is_compiled, jit

_SIGNATURES = (
    "Moves calls propose(state, rng), delta(state, move) and apply(state, move), "
    "and delta must return one number"
)


@attrs.frozen(slots=False, eq=False, kw_only=True)
class Moves(OwnStates, DeltaWalker):
    """Your own annealing problem, with moves that are priced before they are made.

    If `propose`, `delta` and `apply` are all `numba.njit` functions, sweeps run compiled.

    Args:
        start: The first state (a list, dict, array or object), or `start(rng)` to draw one.
        energy: `energy(state) -> float`.
        propose: `propose(state, rng) -> move`, where `rng` is a NumPy `Generator`.
        delta: `delta(state, move) -> float`, the change of energy that the move would make.
        apply: `apply(state, move)` makes the move in place, on the sweep's private copy.
        copy: Copies a state, a few times in each sweep. The default is a deep copy.
        audit: Whether a running energy that disagrees with `energy` is an error.
    """

    propose: Function
    delta: Function
    apply: Function
    audit: bool = True

    @functools.cached_property
    def compiled(self) -> bool:  # type: ignore[override]
        return all(map(is_compiled, (self.propose, self.delta, self.apply)))

    def sweep(
        self, chain: Chain, key: Key, count: int, temperature: float, sign: float, record: float
    ) -> Swept:
        if sign * chain.energy < math.inf:
            try:
                return super().sweep(chain, key, count, temperature, sign, record)
            except ValueError:
                self.require_own(chain)  # The audit would blame `delta` for it.
                raise
        # No delta leads on from NaN or infinity, so this sweep evaluates each state in full.
        whole = Neighbours(start=None, energy=self.energy, neighbour=self._moved, copy=self.copy)
        return whole.sweep(chain, key, count, temperature, sign, record)

    def _moved(self, state: Any, rng: Any) -> Any:
        state = self.copy(state)
        self.apply(state, self.propose(state, rng))
        return state

    def run(self, state: Any, key: Key, changes: Floats, *settings: Any) -> tuple[Any, Any, Any]:
        working = self.copy(state)
        if self.compiled:
            spare, sweep = self.copy(state), _compiled_sweep(self.propose, self.delta, self.apply)
            with generator(key) as rng:
                return working, spare, sweep(working, spare, rng, changes, *settings)

        lazy_spare = functools.cache(lambda: self.copy(state))

        def reapply(spare: Function, move: Any) -> None:
            with contextlib.suppress(Exception):  # The spare's energy will show that this failed.
                self.apply(spare(), move)

        sweep = sweeper(self.propose, self.delta, self.apply, acceptor(False), reapply)
        with generator(key) as rng:
            try:
                outcome = sweep(working, lazy_spare, rng, changes.data, *settings)
            except TypeError as error:
                if error.__traceback__.tb_next.tb_next is None:  # type: ignore[union-attr]
                    error.add_note(_SIGNATURES)
                raise
        return working, lazy_spare() if outcome[2] else None, outcome


@functools.lru_cache(maxsize=64)
def _compiled_sweep(propose: Function, delta: Function, apply: Function) -> Function:
    return jit(sweeper(propose, delta, apply, acceptor(True)), cache=False)
