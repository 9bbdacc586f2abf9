"""Every use of an API that Numba does not promise to keep. A test names any that has gone."""

# mypy: allow-untyped-calls, allow-subclassing-any
import contextlib
import functools
import gc
from typing import Any

import numpy as np


def flags(allocates: bool | None, called_from_python: bool) -> dict[str, bool]:
    """Numba's undocumented options, each of which leaves out code that is not needed."""
    # Wrappers take time to compile, and nothing calls our functions through a C pointer.
    chosen = {"no_cfunc_wrapper": True}
    if not called_from_python:
        chosen["no_cpython_wrapper"] = True
    if allocates is not None:
        chosen["_nrt"] = (
            allocates  # Without the runtime, passing an array costs no reference count.
        )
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

        def compile_extra(self, function: Any) -> Any:
            collects = gc.isenabled()
            gc.disable()  # It would search the growing graphs of the compiler again and again.
            try:
                return super().compile_extra(function)
            finally:
                if collects:
                    gc.enable()

    return Pipeline


@functools.cache
def jitable_pipeline() -> type:
    """The compiler for jitables, which leaves out work that their callers would do again."""
    from numba.core.codegen import JITCodeLibrary
    from numba.core.compiler import Compiler

    class Unoptimised(JITCodeLibrary):
        """Each caller links this in and optimises the whole, so it needs no machine code."""

        def _optimize_final_module(self) -> None:
            pass

        def _finalize_specific(self) -> None:
            self._finalized = True
            self._get_module_for_linking()  # The library keeps this copy.
            for function in self._final_module.functions:
                if not function.is_declaration:
                    function.linkage = "available_externally"
            super()._finalize_specific()

    compiled: dict[Any, Any] = {}

    class Pipeline(Compiler):
        def compile_extra(self, function: Any) -> Any:
            # Numba asks anew whenever the caller has other options, even if none is inherited.
            state = self.state
            if (key := (function, tuple(state.args), state.flags.copy())) not in compiled:
                state.library = Unoptimised(state.targetctx.codegen(), function.__qualname__)
                compiled[key] = super().compile_extra(function)
            return compiled[key]._replace(metadata={})  # Each dispatcher writes its own.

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


def call_python(addresses: tuple[int, ...]) -> tuple[float, float]:
    """In a kernel with `nogil=False`: `value = function(decode(genes))`, called in Python.

    `addresses` are the `id`s of `(genes, decode, function, plain, judge)`. The result is
    `(value, 0.0)` if `type(value) is plain`, and else the two floats of `judge(genes, value)`.
    An exception passes through the kernel, and so does Ctrl-C.
    """
    raise NotImplementedError("only compiled code can call this, after teach_call_python")


@functools.cache
def teach_call_python() -> None:
    """Numba's own `objmode` would cost more than a short function does."""
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils
    from numba.extending import lower_builtin, type_callable

    pair = types.UniTuple(types.float64, 2)
    type_callable(call_python)(lambda context: lambda addresses: pair)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        api = context.get_python_api(builder)
        genes, decode, function, plain, judge = (
            builder.inttoptr(each, api.pyobj) for each in cgutils.unpack_tuple(builder, args[0])
        )

        def call(callee: Any, *arguments: Any) -> Any:
            result = api.call_function_objargs(callee, arguments)
            if arguments[-1] is not genes:
                api.decref(arguments[-1])
            with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
                context.call_conv.return_exc(builder)
            return result

        # If every callee is written in C, the interpreter never gets to look for signals.
        signals = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(ir.IntType(32), []), "PyErr_CheckSignals"
        )
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, builder.call(signals, []))):
            context.call_conv.return_exc(builder)
        value = call(function, call(decode, genes))
        found = cgutils.alloca_once_value(builder, context.get_constant_null(pair))
        is_plain = builder.icmp_unsigned("==", api.get_type(value), plain)
        with builder.if_else(is_plain) as (then, otherwise):
            with then:
                builder.store(api.float_as_double(value), cgutils.gep(builder, found, 0, 0))
                api.decref(value)
            with otherwise:
                both = call(judge, genes, value)
                floats = [api.float_as_double(api.tuple_getitem(both, i)) for i in range(2)]
                builder.store(context.make_tuple(builder, pair, floats), found)
                api.decref(both)
        return builder.load(found)

    lower_builtin(call_python, types.UniTuple(types.intp, 5))(lower)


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
