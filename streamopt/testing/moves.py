"""Check an annealing problem's moves: in range, replayable, and priced truly."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType
from typing import Any

import attrs
import numpy as np
from hypothesis import strategies as st

from streamopt.annealing import Moves
from streamopt.core.randomness import drawing
from streamopt.support import checks
from streamopt.support.compilation import is_compiled
from streamopt.support.values import brief, same
from streamopt.testing.laws import no_global_draws
from streamopt.testing.properties import for_all, require
from streamopt.testing.report import WHOLE, Gaps, Report, checked
from streamopt.testing.strategies import seeds


def check_delta(moves: Moves, examples: int = 20, steps: int = 200, rtol: float = 1e-9) -> Report:
    """Check `delta` against `energy` move by move, on random walks and on descents.

    Compiled code checks no index, so the Python originals of `numba.njit` functions run first.

    Args:
        moves: The problem.
        examples: How many walks to take.
        steps: The moves in each.
        rtol: The rounding to allow, as a share of the largest energy met. Raise it for float32.

    Returns:
        The report.
    """
    if not isinstance(moves, Moves):
        raise TypeError(f"check_delta needs so.Moves, not {brief(moves)}")
    steps, rtol = checks.whole("steps", steps, least=1), checks.number("rtol", rtol, low=0)
    seeded = partial(for_all, examples, seed=seeds())

    def true_delta() -> None:
        gaps = seeded(
            lambda seed, descend: _walk(moves, seed, descend, steps, rtol), descend=st.booleans()
        )
        require(not gaps, "every energy met was 0, infinite or NaN, so delta went untested")

    originals = _uncompiled(moves)
    return checked(
        {
            "in_range": partial(seeded, lambda seed: _in_range(originals, seed, steps)),
            "true_delta": true_delta,
            "replayable": partial(_replayable, moves, steps),
        }
    )


def _start(moves: Moves, seed: int) -> Any:
    return moves.copy(moves.begin(None, (seed, 0, 0)).state)


def _walk(moves: Moves, seed: int, descend: bool, steps: int, rtol: float) -> Gaps:
    state = _start(moves, seed)
    before, size = moves.energy_of(state), 0.0
    with drawing(seed, 1) as rng:
        for _ in range(steps):
            origin = moves.copy(state)
            move = moves.propose(state, rng)
            delta, priced = moves.delta(state, move), moves.energy_of(state)
            moves.apply(state, move)
            after = moves.energy_of(state)
            if math.isfinite(before):
                size = max(size, abs(before), abs(after) if math.isfinite(after) else 0)
                where = f"for the move {brief(move)} from {brief(origin, 400)}"
                require(
                    abs(priced - before) <= rtol * size,
                    f"propose or delta changed the energy from {before} to {priced}, {where}",
                    "a trial move is not undone",
                )
                require(
                    delta is not None
                    and np.isclose(delta, after - before, 0, rtol * size, equal_nan=True),
                    f"delta is {delta}, but the energy went from {before} to {after}, a "
                    f"change of {after - before}, {where}",
                    "delta misses a special case, or apply does not make that move in place",
                )
                if not math.isfinite(after) or (descend and after > before):
                    state, after = origin, before
            before = after
    return None if size else {WHOLE: "there was no energy to compare with"}


def _replayable(moves: Moves, steps: int) -> None:
    def walked() -> Any:
        state = _start(moves, 0)
        with drawing(0, 1) as rng:
            for _ in range(steps):
                moves.apply(state, moves.propose(state, rng))
        return state

    with no_global_draws():
        cause = "start or propose draws from something other than rng"
        require(same(walked(), walked()), "two walks from one seed differ", cause)


def _in_range(originals: Moves, seed: int, steps: int) -> Gaps:
    """Only an `IndexError` counts. Uncompiled, small integers overflow where Numba's would not."""
    state, move = None, None
    try:
        with drawing(seed, 1) as rng, warnings.catch_warnings(action="ignore"):
            state = _start(originals, seed)
            for _ in range(steps):
                move = originals.propose(state, rng)
                originals.delta(state, move)
                originals.apply(state, move)
    except IndexError as error:
        raise AssertionError(
            f"{error}, at or after the move {brief(move)} from {brief(state, 400)}; most likely "
            "an index is off by one or does not wrap round"
        ) from error
    except Exception as error:
        return {WHOLE: f"the functions do not run uncompiled: {error!r}"}
    return None


def _uncompiled(moves: Moves) -> Moves:
    """`moves` with the Python original of each compiled function."""
    given = {each.alias: getattr(moves, each.name) for each in attrs.fields(type(moves))}
    originals = {name: _original(each, {}) for name, each in given.items() if is_compiled(each)}
    return attrs.evolve(moves, **originals)


def _original(value: Any, made: dict[int, Callable[..., Any]]) -> Any:
    """A compiled function's source, calling the sources of those that it names in turn."""
    if not is_compiled(value):
        return value
    if id(value) not in made:
        source = value.py_func
        names, cells = dict(source.__globals__), tuple(CellType() for _ in source.__closure__ or ())
        made[id(value)] = FunctionType(source.__code__, names, None, source.__defaults__, cells)
        for name in names.keys() & source.__code__.co_names:
            names[name] = _original(names[name], made)
        for cell, old in zip(cells, source.__closure__ or (), strict=True):
            cell.cell_contents = _original(old.cell_contents, made)
    return made[id(value)]
