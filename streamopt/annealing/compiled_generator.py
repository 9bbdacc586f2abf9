"""`QuickGenerator` in compiled code. Imported only once a user's callback has loaded Numba.

Numba's own `integers` allocates an array for each draw, and refuses `rng.integers(n)`.
"""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, allow-subclassing-any
import numpy as np
from numba import types
from numba.core.datamodel import default_manager
from numba.core.imputils import impl_ret_borrowed
from numba.core.typeconv import Conversion
from numba.extending import (
    intrinsic,
    lower_cast,
    overload_method,
    register_model,
    typeof_impl,
)

from streamopt.annealing.generator import WIDEST, QuickGenerator


class QuickGeneratorType(types.NumPyRandomGeneratorType):
    def __init__(self):
        super().__init__("QuickGenerator")
        self.name = "QuickGenerator"

    def can_convert_to(self, context, other):
        return Conversion.safe if other == _PLAIN else None


_PLAIN = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
_QUICK = QuickGeneratorType()

register_model(QuickGeneratorType)(type(default_manager[_PLAIN]))
typeof_impl.register(QuickGenerator)(lambda value, context: _QUICK)
lower_cast(QuickGeneratorType, types.NumPyRandomGeneratorType)(
    lambda context, builder, old, new, rng: rng
)


@intrinsic
def _plain(context, rng):
    return _PLAIN(rng), lambda target, builder, _, args: impl_ret_borrowed(
        target, builder, _PLAIN, args[0]
    )


@overload_method(QuickGeneratorType, "integers", jit_options={"forceinline": True})
def _integers(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
    def absent(argument):
        return argument is None or isinstance(argument, types.Omitted | types.NoneType)

    def from_zero(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
        return rng.integers(0, low, size, dtype, endpoint)

    def several(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
        return _plain(rng).integers(low, high, size, dtype, endpoint)

    def one(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
        width = np.int64(high) - np.int64(low) + endpoint
        if width <= 0:
            raise ValueError("low >= high")
        offset = np.int64(rng.random() * width)
        if width > WIDEST:
            offset = np.int64(
                (np.uint64(offset) + np.uint64(rng.random() * WIDEST)) % np.uint64(width)
            )
        return dtype(np.int64(low) + offset)

    return from_zero if absent(high) else one if absent(size) else several
