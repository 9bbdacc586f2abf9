"""Every use of an API that Numba does not promise to keep. A test names any that has gone."""

# mypy: allow-untyped-calls, allow-subclassing-any
import functools
from typing import Any


def flags(allocates: bool, called_from_python: bool) -> dict[str, bool]:
    """Numba's undocumented options, each of which leaves out code that is not needed."""
    # Wrappers take time to compile, and nothing calls our functions through a C pointer.
    chosen = {"no_cfunc_wrapper": True}
    if not called_from_python:
        chosen["no_cpython_wrapper"] = True
    if not allocates:
        chosen["_nrt"] = False  # Without the runtime, passing an array costs no reference count.
    return chosen


def stamp_cache(dispatcher: Any, stamp: str) -> None:
    """Make the dispatcher's disk cache valid for as long as `stamp` stays the same."""
    dispatcher._cache._cache_file._source_stamp = stamp


def return_type(function: Any, *argument_types: Any) -> Any:
    """The Numba type that an `njit` function returns, or None if no signature of it fits.

    Raises:
        numba.NumbaError: If the function does not compile for these types.
    """
    import numba

    signature = numba.typeof(function).get_call_type(function.typingctx, argument_types, {})
    return getattr(signature, "return_type", None)


@functools.cache
def generator_subtype(generator: type) -> Any:
    """Register a subclass of NumPy's `Generator`, and return the class of its Numba type.

    Compiled code takes it wherever it takes a `Generator`, and its methods can be overloaded.
    """
    from numba.core.typeconv import Conversion
    from numba.core.types import NumPyRandomGeneratorType
    from numba.extending import lower_cast, register_model, typeof_impl
    from numba.np.random.generator_core import NumPyRandomGeneratorTypeModel

    plain = NumPyRandomGeneratorType("NumPyRandomGeneratorType")

    class Subtype(NumPyRandomGeneratorType):
        def __init__(self) -> None:
            super().__init__(generator.__name__)
            self.name = generator.__name__

        def can_convert_to(self, context: Any, other: Any) -> Any:
            return Conversion.safe if other == plain else None

    own = Subtype()
    register_model(Subtype)(NumPyRandomGeneratorTypeModel)
    typeof_impl.register(generator)(lambda value, context: own)
    lower_cast(Subtype, NumPyRandomGeneratorType)(lambda context, builder, old, new, rng: rng)
    return Subtype
