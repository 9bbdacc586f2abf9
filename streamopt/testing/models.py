"""Checks that the two halves of a user's model agree: delta with energy, M-step with E-step."""

import math
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np
from hypothesis import strategies as st

from streamopt.annealing import Moves
from streamopt.core.randomness import drawing
from streamopt.core.stream import Stream
from streamopt.mixtures import EMSnapshot
from streamopt.support import checks
from streamopt.support.values import brief
from streamopt.testing.invariants import never_loses_likelihood
from streamopt.testing.properties import for_all, require
from streamopt.testing.strategies import seeds
from streamopt.testing.subjects import Factory


def check_delta(moves: Moves, examples: int = 20, steps: int = 200, rtol: float = 1e-9) -> None:
    """Check `delta` against `energy` move by move, on random walks and on descents.

    Args:
        moves: The problem.
        examples: How many walks to take.
        steps: The moves in each.
        rtol: The rounding to allow, as a share of the largest energy met. Raise it for float32.
    """
    if not isinstance(moves, Moves):
        raise TypeError(f"check_delta needs so.Moves, not {brief(moves)}")
    steps, rtol = checks.whole("steps", steps, least=1), checks.number("rtol", rtol, low=0)
    sizes: list[float] = []

    @for_all(examples, seed=seeds(), descend=st.booleans())
    def holds(seed: int, descend: bool) -> None:
        start = moves.begin(None, (seed, 0, 0))
        state, before, size = moves.copy(start.state), start.energy, 0.0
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
                    )
                    require(
                        delta is not None
                        and np.isclose(delta, after - before, 0, rtol * size, equal_nan=True),
                        f"delta is {delta}, but the energy went from {before} to {after}, a "
                        f"change of {after - before}, {where}",
                    )
                    if not math.isfinite(after) or (descend and after > before):
                        state, after = origin, before
                before = after
        sizes.append(size)

    require(any(sizes), "every energy met was 0, infinite or NaN, so delta went untested")


def check_em(
    stream: Stream[Any] | Factory,
    log_likelihood: Callable[[Any], float] | None = None,
    examples: int = 8,
    steps: int = 50,
) -> None:
    """Check that no step of EM loses likelihood.

    Args:
        stream: An EM stream, which is left unstarted, or a function from a seed to one.
        log_likelihood: An independent function of the parameters. The E-step must agree with it.
        examples: How many seeds to give a function.
        steps: How many steps to take.
    """
    if not isinstance(stream, Stream):
        factory = checks.function("check_em's argument, if it is not a Stream,", stream)

        @for_all(examples, seed=seeds())
        def holds(seed: int) -> None:
            _climbs(factory(seed), log_likelihood, steps)

    else:
        _climbs(stream.with_stages(stream.stages), log_likelihood, steps)


def _climbs(stream: Stream[Any], log_likelihood: Callable[[Any], float] | None, steps: int) -> None:
    before = None
    for after in islice(stream, checks.whole("steps", steps, least=1) + 1):
        if not isinstance(after, EMSnapshot):
            raise TypeError(f"check_em needs a stream of EM, not of {after.run.algorithm}")
        where, value = f"at iteration {after.iteration}", after.current_value
        require(math.isfinite(value), f"{where}, the log-likelihood is {value}")
        if log_likelihood is not None:
            truth = log_likelihood(after.current)
            require(
                math.isclose(value, truth, rel_tol=1e-8, abs_tol=1e-8),
                f"{where}, the E-step's log-likelihood is {value}, not {truth}",
            )
        if before is not None:
            require(
                never_loses_likelihood(before, after),
                f"{where}, the log-likelihood fell from {before.current_value} to {value}",
            )
        before = after
