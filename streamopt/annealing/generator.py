"""The `rng` that a user's moves get. Imported on first use, as it loads `numpy.random`."""

from itertools import chain
from typing import Any

import numpy as np

WIDEST = 2**32
"""Up to this many integers, scaling a 53-bit uniform draw has a bias below 2**-21."""


class QuickGenerator(np.random.Generator):
    """A NumPy `Generator` whose single draws come from blocks, and so cost far less."""

    def __init__(self, source: np.random.Generator) -> None:
        super().__init__(source.bit_generator)
        self.draw = chain.from_iterable(iter(lambda: source.random(256).tolist(), None)).__next__

    def random(self, size: Any = None, *args: Any, **options: Any) -> Any:
        if size is None and not args and not options:
            return self.draw()
        return super().random(size, *args, **options)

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
        if type(low) is type(high) is int and dtype is None:
            width = high - low + endpoint
            if 0 < width <= WIDEST:
                if size is None:
                    return low + int(self.draw() * width)
                if type(size) is int and 0 < size <= 8:
                    return np.array([low + int(self.draw() * width) for _ in range(size)])
        return super().integers(low, high, size, np.int64 if dtype is None else dtype, endpoint)
