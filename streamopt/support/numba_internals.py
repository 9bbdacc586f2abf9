"""Every use of an API that Numba does not promise to keep. A test names any that has gone."""

# mypy: allow-untyped-calls, allow-subclassing-any
import contextlib
import functools
from typing import Any

import numpy as np


def flags(allocates: bool, called_from_python: bool) -> dict[str, bool]:
    """Numba's undocumented options, each of which leaves out code that is not needed."""
    # Wrappers take time to compile, and nothing calls our functions through a C pointer.
    chosen = {"no_cfunc_wrapper": True}
    if not called_from_python:
        chosen["no_cpython_wrapper"] = True
    if not allocates:
        chosen["_nrt"] = False  # Without the runtime, passing an array costs no reference count.
    return chosen


@functools.cache
def pipeline() -> type:
    """Numba's compiler, but a kernel returns an array without unpickling the class `ndarray`.

    That is over half the cost of returning one, and a small step returns many.
    """
    import llvmlite.binding
    from numba.core.compiler import Compiler
    from numba.core.pythonapi import PythonAPI

    # By name, so that cached code finds it in any process.
    llvmlite.binding.add_symbol(symbol := "streamopt_ndarray", id(np.ndarray))

    class API(PythonAPI):
        def serialize_object(self, value: Any) -> Any:
            return value if value is np.ndarray else super().serialize_object(value)

        def unserialize(self, held: Any) -> Any:
            if held is np.ndarray:
                return self.get_c_object(symbol)
            return super().unserialize(held)

    class Pipeline(Compiler):
        def __init__(self, *args: Any) -> None:
            super().__init__(*args)
            self.state.targetctx = context = self.state.targetctx.subtarget()
            context.get_python_api = functools.partial(API, context)

    return Pipeline


def stamp_cache(dispatcher: Any, stamp: str) -> None:
    """Make the dispatcher's disk cache valid while `stamp` stays the same, and any fault a miss."""
    cache = dispatcher._cache
    cache._cache_file = _CheckedFiles(cache._cache_file, stamp)
    cache._guard_against_spurious_io_errors = functools.partial(contextlib.suppress, Exception)


class _CheckedFiles:
    """Numba writes the index first, so after a failed write that points at some older kernel."""

    def __init__(self, files: Any, stamp: str) -> None:
        files._source_stamp = stamp
        self.files, self.stamp, self.flush = files, stamp, files.flush

    def load(self, key: Any) -> Any:
        found = self.files.load(key)
        return found[2] if found and found[:2] == (self.stamp, key) else None

    def save(self, key: Any, data: Any) -> None:
        try:
            self.files._load_index()
        except Exception:  # A damaged index would block every later save.
            self.flush()
        self.files.save(key, (self.stamp, key, data))


def keep_own_arithmetic(function: Any) -> None:
    """Stop an `njit` function from inheriting options from whichever caller compiles it first."""
    for option, default in {"error_model": "python", "fastmath": False, "_nrt": True}.items():
        function.targetoptions.setdefault(option, default)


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
