"""The `rng` that a user's moves get. Imported on first use, as it loads `numpy.random`."""

import contextlib
from collections.abc import Iterator
from itertools import chain
from math import floor
from typing import Any

import numpy as np

from streamopt.annealing.walker import Key
from streamopt.core.randomness import drawing

WIDEST = 2**30 - 1
"""Up to this many integers, scaling a 53-bit uniform draw has a bias below 2**-23."""

_idle: "list[QuickGenerator]" = []


class QuickGenerator(np.random.Generator):
    """A NumPy `Generator` whose single draws come from blocks, and so cost far less."""

    __slots__ = ("draws",)
    draws: Iterator[float]

    def random(self, size: Any = None, dtype: Any = None, out: Any = None) -> Any:
        if size is None and dtype is None and out is None:
            return next(self.draws)
        return super().random(size, dtype or np.float64, out)

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = None,
        endpoint: bool = False,
    ) -> Any:
        if high is None:
            low, high = 0, low
        if type(low) is int and type(high) is int and dtype is None:
            width = high - low + 1 if endpoint else high - low
            if width > 0 and width <= WIDEST:
                if size is None:
                    return low + floor(next(self.draws) * width)
                if type(size) is int and 0 < size <= 8:
                    return _several(self.draws, low, width, size)
        return super().integers(low, high, size, np.int64 if dtype is None else dtype, endpoint)


def _several(draws: Iterator[float], low: int, width: int, size: int) -> Any:
    # Inside `integers`, this comprehension would turn its locals into slower cells.
    return np.array([low + floor(next(draws) * width) for _ in range(size)])


@contextlib.contextmanager
def lent(key: Key) -> Iterator[QuickGenerator]:
    """The generator for one sweep. It runs on SFC64, which is several times faster than Philox."""
    try:
        rng = _idle.pop()
    except IndexError:
        rng = QuickGenerator(np.random.SFC64(0))
    with drawing(*key) as source:
        words = source.bit_generator.random_raw(4)
    rng.bit_generator.state = {
        "bit_generator": "SFC64",
        "state": {"state": words},
        "has_uint32": 0,
        "uinteger": 0,
    }
    rng.draws = chain.from_iterable(iter(lambda: rng.random(256).tolist(), None))
    try:
        yield rng
    finally:
        _idle.append(rng)
