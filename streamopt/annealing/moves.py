"""Annealing by moves whose effect on the energy is known before they are made."""

import contextlib
import functools
import math
from abc import abstractmethod
from collections.abc import Callable
from math import exp
from typing import Any

import attrs
import numpy as np

from streamopt.annealing.metropolis import SAMPLE, Function, sweeper, within
from streamopt.annealing.states import copied, locked, size_of
from streamopt.annealing.walker import Chain, Key, Swept, Walker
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


class DeltaWalker(Walker):
    """A walker that keeps a running energy, and recomputes it at the end of each sweep."""

    audit = True

    @abstractmethod
    def energy_of(self, state: Any) -> float: ...

    @abstractmethod
    def run(self, state: Any, key: Key, changes: Floats, *settings: Any) -> tuple[Any, Any, Any]:
        """The sweep's state and spare, both begun as copies of `state`, and what it returned."""

    def sweep(
        self, chain: Chain, key: Key, count: int, temperature: float, sign: float, record: float
    ) -> Swept:
        changes = np.empty(min(count, SAMPLE))

        def run(count: int, record: float) -> tuple[Any, Any, Any]:
            settings = count, temperature, sign, sign * chain.energy, record
            return self.run(chain.state, key, changes, *settings)

        def at(state: Any) -> Chain:
            return chain.changed(state=locked(state), energy=self.energy_of(state))

        def agrees(found: Chain, cost: float) -> bool:
            return _agree(chain.energy, found.energy, sign * cost, travelled, changes)

        state, spare, (cost, record, record_at, accepted, travelled) = run(count, record)
        end = best = at(state) if accepted else chain
        if record_at:
            best = at(spare)
            if not (agrees(end, cost) and agrees(best, record)):
                # A move that points into its own state cannot be made on a copy: draw them anew.
                best, end = (at(run(moves, -math.inf)[0]) for moves in (record_at, count))
        if self.audit and not agrees(end, cost):
            raise ValueError(
                f"delta disagrees with energy: from {chain.energy!r}, the deltas of {accepted} "
                f"accepted moves lead to {sign * cost!r}, but energy gives {end.energy!r}. delta "
                "must be the energy after apply minus that before, and apply must work in place"
            )
        return Swept(
            end, best if sign * best.energy < sign * end.energy else end, accepted, changes
        )


def _agree(before: float, after: float, running: float, travelled: float, changes: Floats) -> bool:
    """Whether rounding explains the gap between the energy and its running sum."""
    gap, size = abs(after - running), abs(before) + abs(after)
    if not math.isfinite(before) or after == running or gap <= 1e-11 * size < math.inf:
        return True
    with np.errstate(over="ignore"):
        single = all(float(np.float32(energy)) == energy for energy in (before, after))
    # An energy near zero may be a sum of large terms, whose size shows in the changes tried.
    sizes = np.abs(changes[np.isfinite(changes) & (changes != 0)])
    typical = float(np.median(sizes)) if len(sizes) else 0.0
    return gap <= 1e-5 * size * single + 1e-6 * travelled + 1e-4 * typical < math.inf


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


def generator(key: Key, user: Function) -> contextlib.AbstractContextManager[Any]:
    """Lend the `rng` for one sweep, fit for the function `user`."""
    from streamopt.annealing.generator import lent

    if is_compiled(user):
        import streamopt.annealing.compiled_generator  # noqa: F401
    return lent(key)


def inner_jit(function: Function) -> Function:
    """Compile a function that only compiled code calls: with no wrappers, that is much quicker."""
    return jit(
        function, cache=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True
    )


def acceptor(compiled: bool) -> Function:
    """A sweep's `accepts`, for the `rng` of `generator`. Both forms make the same decisions."""

    def accepts(rise: float, rng: Any) -> bool:
        draw = next(rng.draws)
        return rise <= 0.0 or draw < exp(-rise)

    def accepts_compiled(rise: float, rng: Any) -> bool:
        return within(rise, np.uint64(np.int64(rng.random() * 2.0**53)))

    return inner_jit(accepts_compiled) if compiled else accepts


@functools.lru_cache(maxsize=64)
def _compiled_sweep(propose: Function, delta: Function, apply: Function) -> Function:
    return jit(sweeper(propose, delta, apply, acceptor(True)), cache=False)
