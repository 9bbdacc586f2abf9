"""A user's own states and moves: `Neighbours` evaluates each in full, and `Moves` by its delta."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from streamopt.annealing.chains import Chain, DeltaProposal, Proposal, Sweep, Swept, leaves, locked
from streamopt.annealing.metropolis import (
    Function,
    Key,
    accepts,
    accepts_compiled,
    always,
    compiled_full_sweep,
    delta_sweep,
    full_sweep,
    generator,
    sizes_of,
)
from streamopt.core.snapshot import Snapshot
from streamopt.objectives.calling import Objective, as_objective
from streamopt.support import checks
from streamopt.support.arrays import Floats
from streamopt.support.compilation import is_compiled, jit, per_callbacks
from streamopt.support.values import FrozenDict, brief, same

_TRIALS = 8
"""Moves drawn to find one for the audit, since some change nothing or are forbidden."""

_FORBIDDING = 1000
"""A delta this many times the least may only be a way to forbid its move, which is not tried."""

_SIGNATURES = (
    "Moves calls propose(state, rng), delta(state, move) and apply(state, move), "
    "and delta must return one number"
)


def copied(state: Any) -> Any:
    """A deep copy whose arrays are writable."""
    if type(state) is np.ndarray and not state.dtype.hasobject:
        return state.copy(order="K")
    if type(state) is FrozenDict:  # Another optimiser's `best`, in a named space.
        state = dict(state)
    # `deepcopy` would visit each number of a flat list, at fifty times the cost.
    flat = {id(leaf): leaf.copy() for leaf in leaves(state) if type(leaf) in (list, dict)}
    return copy.deepcopy(state, flat)


def _size_of(state: Any) -> int:
    """A rough count of the things that a move could change: the longest length in `state`."""
    parts = vars(state) if hasattr(state, "__dict__") else state
    sized = (each for each in (parts, *leaves(parts)) if isinstance(each, list | dict | np.ndarray))
    return max((len(each) for each in sized if getattr(each, "ndim", 1)), default=1)


def _own_start(start: Any) -> Any:
    return start if callable(start) else copied(start)


@attrs.frozen(slots=False, eq=False, kw_only=True)
class OwnProposal(Proposal):
    """Moves through states that only the user's functions understand."""

    _start: Any = attrs.field(converter=_own_start)
    energy: Callable[[Any], float]
    copy: Callable[[Any], Any] = copied
    feasible: Callable[[Any], bool] | None = None

    def __attrs_post_init__(self) -> None:
        for field in attrs.fields(type(self)):
            if field.name not in ("_start", "audit", "feasible"):
                checks.function(field.name, getattr(self, field.name))
        if self.feasible is not None:
            checks.function("feasible", self.feasible)
            vars(self)["constrained"] = True

    def _are_compiled(self, *functions: Function) -> bool:
        return all(is_compiled(each) for each in (*functions, self.feasible) if each is not None)

    @functools.cached_property
    def default_moves(self) -> int:  # type: ignore[override]
        return max(50_000 if self.compiled else 1000, 10 * _size_of(self._start))

    def starts(self, x0: Any) -> Sequence[Any]:
        return [] if x0 is None else [copied(x0.best if isinstance(x0, Snapshot) else x0)]

    def points(self, states: Sequence[Any], name: str) -> Sequence[Any]:
        if not isinstance(states, list | tuple | np.ndarray):
            raise TypeError(f"{name} must be a list of states, not {brief(states)}")
        return list(states)

    def writable(self, state: Any) -> Any:
        return self.copy(state)

    def first_point(self, rng: np.random.Generator) -> Any:
        return self._start(rng) if callable(self._start) else self._start

    def chain_at(self, point: Any) -> Chain:
        if isinstance(self.energy, Objective) and not isinstance(point, np.ndarray | dict):
            raise TypeError(
                "a wrapper such as tolerant or cached takes arrays and dicts, but the state is a "
                f"{type(point).__name__}: use one of those, or give the plain energy"
            )
        state = copied(point)
        return Chain(state, self.energy_of(state), self.violation_of(state), penalty=0.0)

    def violation_of(self, state: Any) -> float:
        if self.feasible is None:
            return 0.0
        passes = self.feasible(self.copy(state))
        if not isinstance(passes, bool | np.bool_):
            raise TypeError(f"feasible must return True or False, but it returned {brief(passes)}")
        return float(not passes)

    def energy_of(self, state: Any) -> float:
        return self.as_energy(self.energy(self.copy(state)))

    def as_energy(self, result: Any) -> float:
        energy = as_objective(self.energy, "energy").checked(result)
        if type(energy) is not float:
            raise TypeError(f"energy must return one number, but it returned {brief(result)}")
        return energy


@attrs.frozen(slots=False, eq=False, kw_only=True)
class Neighbours(OwnProposal):
    """Your own annealing problem, given by an energy and a way to make a nearby state.

    If `energy`, `neighbour` and any `feasible` are `numba.njit` functions, sweeps run compiled.
    A function that changes its argument is given a copy for each call, which is slower. While the
    energy is NaN or infinite, every move is accepted. `tolerant` or `cached` may wrap `energy` if
    the state is an array or a dict, and `resume` refuses one that gives the best another value.

    Args:
        start: The first state (a list, dict, array or object), or `start(rng)` to draw one.
        energy: `energy(state) -> float`.
        neighbour: `neighbour(state, rng) -> state`, where `rng` is a NumPy `Generator`.
        copy: Copies a state, a few times in each sweep. The default is a deep copy.
        feasible: `feasible(state) -> bool`. `best` is then the best state that passes. Only a
            penalty in `energy` steers the chain towards those.
    """

    neighbour: Function

    @functools.cached_property
    def compiled(self) -> bool:  # type: ignore[override]
        return self._are_compiled(self.energy, self.neighbour)

    def sweep(self, chain: Chain, sweep: Sweep) -> Swept:
        key, count, beta, sign, _, halt = sweep

        def run(guarded: bool) -> Swept:
            (tried, taken), changes = np.zeros((2, 1), np.int64), np.empty(count)
            start = self.copy(chain.state), sign * chain.energy, chain.violation
            with generator(key) as rng:
                *starts, failures, _ = self._full_sweep(guarded)(
                    start, 0, 0, rng, tried, taken, changes, count, beta, sign, 0.0, halt
                )
            end, best = (
                chain.changed(state=locked(self.copy(state)), energy=sign * cost, violation=excess)
                for state, cost, excess in starts
            )
            return Swept(end, best, taken.item(), changes, failures, count * self.constrained)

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

    def _full_sweep(self, guarded: bool) -> Function:
        if self.compiled and not guarded:
            return _compiled_full_sweep(self.neighbour, self.energy, self.feasible or always)
        neighbour, energy, feasible = self.neighbour, self.energy, self.feasible
        copy = self.copy if guarded else lambda state: state

        def evaluate(state: Any, _: Any) -> tuple[float, float]:
            result = energy(copy(state))
            result = float(result) if isinstance(result, float | int) else self.as_energy(result)
            return result, 0.0 if feasible is None or feasible(copy(state)) else 1.0

        return full_sweep(
            lambda state, _, rng: (copy(neighbour(copy(state), rng)), 0), evaluate, accepts, False
        )


@per_callbacks
def _compiled_full_sweep(neighbour: Function, energy: Function, feasible: Function) -> Function:
    return compiled_full_sweep(
        lambda state, _, rng: (neighbour(state, rng), 0),
        lambda state, _: (float(energy(state)), 0.0 if feasible(state) else 1.0),
        accepts_compiled,
    )


@attrs.frozen(slots=False, eq=False, kw_only=True)
class Moves(OwnProposal, DeltaProposal):
    """Your own annealing problem, with moves that are priced before they are made.

    Sweeps run compiled if `propose`, `delta`, `apply` and any `feasible` are under `numba.njit`.
    To keep a best state met in mid-sweep, the accepted moves are made again on one copy; if a move
    refers into the state, the sweep runs again instead. While the energy is NaN or infinite, each
    state is evaluated in full. `feasible` is asked only at a new best and at the end of a sweep.

    Args:
        start: The first state (a list, dict, array or object), or `start(rng)` to draw one.
        energy: `energy(state) -> float`.
        propose: `propose(state, rng) -> move`, where `rng` is a NumPy `Generator`.
        delta: `delta(state, move) -> float`, the change of energy that the move would make.
        apply: `apply(state, move)` makes the move in place, on the sweep's private copy.
        copy: Copies a state, a few times in each sweep. The default is a deep copy.
        feasible: `feasible(state) -> bool`. `best` is then the best state that passes. Only a
            penalty in `energy` steers the chain towards those.
        audit: Whether a running energy that disagrees with `energy` is an error. If a sweep
            changed nothing, one rejected move is made on a copy and checked.
    """

    propose: Function
    delta: Function
    apply: Function
    audit: bool = True

    @functools.cached_property
    def compiled(self) -> bool:  # type: ignore[override]
        return self._are_compiled(self.propose, self.delta, self.apply)

    def sweep(self, chain: Chain, sweep: Sweep) -> Swept:
        if sweep.sign * chain.energy < math.inf:
            return super().sweep(chain, sweep)
        # No delta leads on from NaN or infinity, so this sweep evaluates each state in full.
        full = Neighbours(
            start=None,
            energy=self.energy,
            neighbour=self._moved,
            copy=self.copy,
            feasible=self.feasible,
        )
        return full.sweep(chain, sweep)

    def trial(self, state: Any, key: Key, changes: Floats) -> tuple[float, float] | None:
        state, limit = self.copy(state), _FORBIDDING * sizes_of(changes).min(initial=math.inf)
        with generator(key) as rng:
            for _ in range(_TRIALS):
                move = self.propose(state, rng)
                if 0 < abs(change := float(self.delta(state, move))) < limit:
                    self.apply(state, move)
                    return change, self.energy_of(state)
        return None

    def _moved(self, state: Any, rng: Any) -> Any:
        state = self.copy(state)
        self.apply(state, self.propose(state, rng))
        return state

    def run(self, state: Any, key: Key, changes: Floats, *terms: Any) -> tuple[Any, Any, Any]:
        working, feasible = self.copy(state), self.feasible or always
        if self.compiled:
            spare, sweep = (
                self.copy(state),
                _compiled_delta_sweep(self.propose, self.delta, self.apply, feasible),
            )
            with generator(key) as rng:
                return working, spare, sweep(working, spare, rng, changes, *terms)

        lazy_spare = functools.cache(lambda: self.copy(state))

        def reapply(spare: Function, move: Any) -> None:
            try:
                self.apply(spare(), move)
            except Exception:
                return  # The spare's energy will show that this failed.

        sweep = delta_sweep(
            self.propose, self.delta, self.apply, accepts, reapply, feasible=feasible
        )
        listed = [0.0] * len(changes)  # Python writes to a list much sooner than to an array.
        with generator(key) as rng:
            try:
                outcome = sweep(working, lazy_spare, rng, listed, *terms)
            except TypeError as error:
                if error.__traceback__.tb_next.tb_next is None:  # type: ignore[union-attr]
                    error.add_note(_SIGNATURES)
                raise
        changes[:] = listed
        return working, lazy_spare() if outcome[2] else None, outcome


@per_callbacks
def _compiled_delta_sweep(
    propose: Function, delta: Function, apply: Function, feasible: Function
) -> Function:
    return jit(
        delta_sweep(propose, delta, apply, accepts_compiled, halts=True, feasible=feasible),
        cache=False,
    )
