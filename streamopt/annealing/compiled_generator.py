"""`QuickGenerator` in compiled code. Imported only once a user's callback has loaded Numba.

Numba's own `integers` allocates an array for each draw, and refuses `rng.integers(n)`.
"""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, allow-subclassing-any
import numpy as np
from numba import types
from numba.core.typeconv import Conversion
from numba.extending import (
    lower_cast,
    overload_method,
    register_model,
    typeof_impl,
)
from numba.np.random.generator_core import NumPyRandomGeneratorTypeModel

from streamopt.annealing.generator import WIDEST, QuickGenerator


class QuickGeneratorType(types.NumPyRandomGeneratorType):
    def __init__(self):
        super().__init__("QuickGenerator")
        self.name = "QuickGenerator"

    def can_convert_to(self, context, other):
        return Conversion.safe if other == _PLAIN else None


_PLAIN = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
_QUICK = QuickGeneratorType()

register_model(QuickGeneratorType)(NumPyRandomGeneratorTypeModel)
typeof_impl.register(QuickGenerator)(lambda value, context: _QUICK)
lower_cast(QuickGeneratorType, types.NumPyRandomGeneratorType)(
    lambda context, builder, old, new, rng: rng
)


@overload_method(QuickGeneratorType, "integers", jit_options={"forceinline": True})
def _integers(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
    def absent(argument):
        return argument is None or isinstance(argument, types.Omitted | types.NoneType)

    def from_zero(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
        return rng.integers(0, low, size, dtype, endpoint)

    def one(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
        width = np.int64(high) - np.int64(low) + endpoint
        if width <= 0:
            raise ValueError("high must be above low, by less than 2**63")
        offset = np.uint64(np.int64(rng.random() * width))
        if width > WIDEST:  # A second draw fills in the bits that a float lacks.
            offset = (offset + np.uint64(rng.random() * 2**10)) % np.uint64(width)
        return dtype(np.int64(low) + np.int64(offset))

    def several(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
        drawn = np.empty(size, dtype)
        for index in range(drawn.size):
            drawn.flat[index] = rng.integers(low, high, None, dtype, endpoint)
        return drawn

    return from_zero if absent(high) else one if absent(size) else several
