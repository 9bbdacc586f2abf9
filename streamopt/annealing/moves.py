"""Annealing by moves whose effect on the energy is known before they are made."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import attrs

from streamopt.annealing.callbacks import acceptor, generator
from streamopt.annealing.deltas import DeltaWalker
from streamopt.annealing.metropolis import Function, sweeper
from streamopt.annealing.states import copied, size_of
from streamopt.annealing.walker import Chain, Key, Walker
from streamopt.core import checks
from streamopt.core.arrays import Floats
from streamopt.core.compilation import is_compiled, jit
from streamopt.core.objectives import as_objective
from streamopt.core.randomness import drawing
from streamopt.core.record import brief

_SIGNATURES = (
    "Moves calls propose(state, rng), delta(state, move) and apply(state, move), "
    "and delta must return one number"
)


def _own_start(start: Any) -> Any:
    return start if callable(start) else copied(start)


@attrs.frozen(slots=False, eq=False, kw_only=True)
class OwnStates(Walker):
    """What `Moves` and `Neighbours` share: a user's own state and its energy."""

    _start: Any = attrs.field(converter=_own_start)
    energy: Callable[[Any], float]
    copy: Callable[[Any], Any] = copied

    def __attrs_post_init__(self) -> None:
        for field in attrs.fields(type(self)):
            if field.name not in ("_start", "audit"):
                checks.function(field.name, getattr(self, field.name))

    @functools.cached_property
    def moves(self) -> int:  # type: ignore[override]
        return max(50_000 if self.compiled else 1000, 10 * size_of(self._start))

    def checked(self, x0: Any) -> Any:
        return copied(x0)

    def begin(self, x0: Any, key: Key) -> Chain:
        state = self._start if x0 is None else x0
        if x0 is None and callable(state):
            with drawing(*key) as rng:
                state = state(rng)
        state = copied(state)
        return Chain(state, self.energy_of(state))

    def energy_of(self, state: Any) -> float:
        return self.as_energy(self.energy(self.copy(state)))

    def as_energy(self, result: Any) -> float:
        energy = as_objective(self.energy, "energy").checked(result)
        if type(energy) is not float:
            raise TypeError(f"energy must return one number, but it returned {brief(result)}")
        return energy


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

    def run(self, state: Any, key: Key, changes: Floats, *settings: Any) -> tuple[Any, Any, Any]:
        working = self.copy(state)
        if self.compiled:
            spare, sweep = self.copy(state), _compiled_sweep(self.propose, self.delta, self.apply)
            with generator(key, self.propose) as rng:
                return working, spare, sweep(working, spare, rng, changes, *settings)

        lazy_spare = functools.cache(lambda: self.copy(state))

        def reapply(spare: Function, move: Any) -> None:
            with contextlib.suppress(Exception):  # The spare's energy will show that this failed.
                self.apply(spare(), move)

        sweep = sweeper(self.propose, self.delta, self.apply, acceptor(False), reapply)
        with generator(key, self.propose) as rng:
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
