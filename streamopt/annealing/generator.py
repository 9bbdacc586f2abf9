"""The `rng` that a user's moves get. Imported on first use, as it loads `numpy.random`."""

import contextlib
from collections.abc import Callable, Iterator
from itertools import chain
from math import floor
from typing import Any

import numpy as np

from streamopt.annealing.walker import Key
from streamopt.core.randomness import drawing

WIDEST = 2**32
"""Up to this many integers, scaling a 53-bit uniform draw has a bias below 2**-21."""

_idle: "list[QuickGenerator]" = []


class QuickGenerator(np.random.Generator):
    """A NumPy `Generator` whose single draws come from blocks, and so cost far less."""

    __slots__ = ("draw",)
    draw: Callable[[], float]

    def random(self, size: Any = None, dtype: Any = None, out: Any = None) -> Any:
        if size is None and dtype is None and out is None:
            return self.draw()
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
            width, draw = high - low + 1 if endpoint else high - low, self.draw
            if 0 < width <= WIDEST:
                if size is None:
                    return low + floor(draw() * width)
                if type(size) is int and 0 < size <= 8:
                    return _several(draw, low, width, size)
        return super().integers(low, high, size, np.int64 if dtype is None else dtype, endpoint)


def _several(draw: Callable[[], float], low: int, width: int, size: int) -> Any:
    # Inside `integers`, this comprehension would turn its locals into slower cells.
    return np.array([low + floor(draw() * width) for _ in range(size)])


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
    rng.draw = chain.from_iterable(iter(lambda: rng.random(128).tolist(), None)).__next__
    try:
        yield rng
    finally:
        _idle.append(rng)
