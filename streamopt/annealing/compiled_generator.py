"""A sweep's `rng` in compiled code.

Numba's own `integers` allocates an array for each draw, and refuses `rng.integers(n)`.
"""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators
import functools

import numpy as np

from streamopt.support.numba_internals import generator_subtype


@functools.cache
def teach_numba(generator: type, widest: int) -> None:
    """Let compiled code take a `generator`, and draw among `widest` integers by one uniform."""
    from numba import types
    from numba.extending import overload_method

    @overload_method(generator_subtype(generator), "integers", jit_options={"forceinline": True})
    def integers(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
        def absent(argument):
            return argument is None or isinstance(argument, types.Omitted | types.NoneType)

        def from_zero(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
            return rng.integers(0, low, size, dtype, endpoint)

        def one(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
            width = np.int64(high) - np.int64(low) + endpoint
            if width <= 0:
                raise ValueError("high must be above low, by less than 2**63")
            offset = np.uint64(np.int64(rng.random() * width))
            if width > widest:  # A second draw fills in the bits that a float lacks.
                offset = (offset + np.uint64(rng.random() * 2**10)) % np.uint64(width)
            return dtype(np.int64(low) + np.int64(offset))

        def several(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
            drawn = np.empty(size, dtype)
            for index in range(drawn.size):
                drawn.flat[index] = rng.integers(low, high, None, dtype, endpoint)
            return drawn

        return from_zero if absent(high) else one if absent(size) else several
