"""Each private Numba API that we use. A failure names the one that has gone or changed."""

import ast
import contextlib
import gc
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.extending import overload_method, register_jitable

from streamopt.support import numba_internals

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")


@contextlib.contextmanager
def relying_on(api):
    try:
        yield
    except Exception as error:
        pytest.fail(
            f"Numba {numba.__version__} has dropped or changed {api}: "
            f"mend streamopt/support/numba_internals.py ({error!r})"
        )


def first(array):
    return array[0]


def compiled_text(**flags):
    dispatcher = numba.njit("float64(float64[::1])", **flags)(first)
    return dispatcher.inspect_llvm(dispatcher.signatures[0])


@pytest.mark.parametrize(
    ("flag", "left_out"), [("no_cfunc_wrapper", "@cfunc."), ("no_cpython_wrapper", "@_ZN7cpython")]
)
def test_a_wrapper_flag_leaves_out_its_wrapper(flag, left_out):
    flags = numba_internals.flags(allocates=True, called_from_python=False)
    with relying_on(f"the option {flag}"):
        assert left_out in compiled_text(**{flag: False})
        assert left_out not in compiled_text(**{flag: flags[flag]})


def test_the_nrt_flag_leaves_out_the_runtime():
    flags = numba_internals.flags(allocates=False, called_from_python=True)
    with relying_on("the option _nrt"):
        assert "NRT_" in compiled_text()
        assert "NRT_" not in compiled_text(_nrt=flags["_nrt"])


def test_the_pipeline_returns_plain_arrays_without_unpickling():
    def both(array):
        return array * 2, array

    with relying_on("PythonAPI.unserialize, or a compiler's targetctx"):
        quick = numba.njit(pipeline_class=numba_internals.pipeline())(both)
        doubled, same = quick(given := np.arange(3.0))
        assert type(doubled) is np.ndarray
        assert doubled.tolist() == [0, 2, 4]
        assert same is given
        assert "streamopt_ndarray" in quick.inspect_llvm(quick.signatures[0])
        (plain := numba.njit(both))(given)
        assert "streamopt_ndarray" not in plain.inspect_llvm(plain.signatures[0])


def test_the_stamp_decides_whether_the_disk_cache_is_valid(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def is_cached(stamp):
        dispatcher = numba.njit(cache=True)(first)
        numba_internals.stamp_cache(dispatcher, stamp)
        dispatcher(np.ones(1))
        return bool(dispatcher.stats.cache_hits)

    with relying_on("Dispatcher._cache._cache_file._source_stamp"):
        assert [is_cached(stamp) for stamp in "aab"] == [False, True, False]


def test_a_jitable_is_compiled_once_and_only_into_its_callers():
    def second(array):
        return array[1]

    with relying_on("Compiler.compile_extra, or the steps of JITCodeLibrary.finalize"):
        for_kernels, for_jitables = numba_internals.pipeline(), numba_internals.jitable_pipeline()
        register_jitable(pipeline_class=for_jitables, fastmath=False)(second)
        libraries = []
        for fastmath in (False, True):
            caller = numba.njit(pipeline_class=for_kernels, fastmath=fastmath)(lambda a: second(a))
            assert caller(np.arange(3.0)) == 1
            linked = caller.overloads[caller.signatures[0]].library._linking_libraries
            libraries += {each for each in linked if each.name == second.__qualname__}
        assert libraries[0] is libraries[1]
        assert "define available_externally" in libraries[0].get_llvm_str()
    assert gc.isenabled()


def test_the_type_probe():
    with relying_on("Dispatcher.typingctx or its type's get_call_type"):
        assert numba_internals.return_type(numba.njit(first), numba.int32[::1]) == numba.int32
        typed = numba.njit("float64(float64[::1])")(first)
        assert numba_internals.return_type(typed, numba.int32[::1]) is None


def test_the_generator_model():
    class Own(np.random.Generator):
        pass

    with relying_on("NumPyRandomGeneratorType, its model, or typeconv.Conversion"):
        overload_method(numba_internals.generator_subtype(Own), "seven")(lambda rng: lambda rng: 7)
        plain = numba.njit((numba.typeof(np.random.default_rng(0)),))(lambda rng: rng.random())
        drawn = numba.njit(lambda rng: rng.seven() + plain(rng))(Own(np.random.PCG64(0)))
        assert drawn == 7 + np.random.default_rng(0).random()


def test_no_other_module_imports_numbas_private_packages():
    home = Path(numba_internals.__file__)
    for source in set(home.parents[1].rglob("*.py")) - {home}:
        for node in ast.walk(ast.parse(source.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [f"{getattr(node, 'module', '')}.{each.name}" for each in node.names]
                private = [n for n in names if n.lstrip(".").startswith(("numba.core", "numba.np"))]
                assert not private, source
