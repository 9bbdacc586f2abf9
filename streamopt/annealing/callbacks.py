"""What sweeps over a user's own functions share: their draws, in Python or compiled."""

import contextlib
import sys
from math import exp
from typing import Any

import numpy as np

from streamopt.annealing.metropolis import Function, within
from streamopt.annealing.walker import Key
from streamopt.support.compilation import jit


def generator(key: Key) -> contextlib.AbstractContextManager[Any]:
    """Lend the `rng` for one sweep, fit for any compiled function that it is passed to."""
    from streamopt.annealing.generator import lent

    if "numba.extending" in sys.modules:
        import streamopt.annealing.compiled_generator  # noqa: F401
    return lent(key)


def inner_jit(function: Function) -> Function:
    """Compile a function that only compiled code calls: with no wrappers, that is much quicker."""
    return jit(function, cache=False, forceinline=True, called_from_python=False)


def acceptor(compiled: bool) -> Function:
    """A sweep's `accepts`, for the `rng` of `generator`. Both forms make the same decisions."""

    def accepts(rise: float, rng: Any) -> bool:
        draw = next(rng.draws)
        return rise <= 0.0 or draw < exp(-rise)

    def accepts_compiled(rise: float, rng: Any) -> bool:
        return within(rise, np.uint64(np.int64(rng.random() * 2.0**53)))

    return inner_jit(accepts_compiled) if compiled else accepts
