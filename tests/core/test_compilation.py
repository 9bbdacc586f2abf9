import shutil
import sys

import numba
import numpy as np
import pytest

import streamopt as so
from streamopt.objectives.calling import as_objective
from streamopt.support.checks import required_positionals
from streamopt.support.compilation import jit, per_callbacks
from streamopt.support.threads import map_blocks
from tests.processes import ROOT, python


def test_import_loads_neither_numba_nor_scipy():
    code = "import sys; from streamopt import *; print({'numba', 'scipy'} & set(sys.modules))"
    assert python(code).stdout == "set()\n"


def test_the_disk_cache_is_used_until_a_shared_rule_changes(tmp_path):
    package = tmp_path / "streamopt"
    shutil.copytree(ROOT / "streamopt", package, ignore=shutil.ignore_patterns("__pycache__"))
    shared = "from streamopt.support.compilation import *\n@jitable\ndef shared():\n    return {}\n"
    (package / "entry.py").write_text(
        "from streamopt.shared import shared\ndef entry():\n    return shared()\n"
    )
    code = (
        "from streamopt.support.compilation import jit; from streamopt.entry import entry\n"
        "compiled = jit(entry); print(compiled(), len(compiled.stats.cache_hits))"
    )
    (package / "shared.py").write_text(shared.format(1))
    assert [python(code, folder=tmp_path).stdout for _ in range(2)] == ["1 0\n", "1 1\n"]
    (package / "shared.py").write_text(shared.format(22))
    assert python(code, folder=tmp_path).stdout == "22 0\n"


def test_blocks_keep_their_order_nest_and_pass_errors_on():
    with so.threads(4):
        nested = map_blocks(lambda i: sum(map_blocks(lambda j: i * j, range(5))), range(50))
        assert nested == [10 * i for i in range(50)]
        with pytest.raises(ZeroDivisionError):
            map_blocks(lambda i: 1 / (i - 30), range(50))


def test_a_fault_of_the_disk_cache_is_a_miss(tmp_path):
    package = tmp_path / "streamopt"
    shutil.copytree(ROOT / "streamopt", package, ignore=shutil.ignore_patterns("__pycache__"))
    source = "def entry():\n    return {}\n"

    def run(meanwhile=""):
        code = (
            "from streamopt.support.compilation import jit; from streamopt.entry import entry\n"
            f"{meanwhile}\ncompiled = jit(entry); print(compiled(), len(compiled.stats.cache_hits))"
        )
        return python(code, folder=tmp_path).stdout.strip()

    (package / "entry.py").write_text(source.format(1))
    assert run() == "1 0"
    (package / "entry.py").write_text(source.format(22))
    full_disk = (
        "import os; replace = os.replace\n"
        "os.replace = lambda a, b: replace(a + 'gone' * b.endswith('.nbc'), b)"
    )
    assert [run(full_disk), run()] == ["22 0", "22 0"]
    [index] = package.rglob("entry*.nbi")
    index.write_bytes(b"")
    assert [run(), run()] == ["22 0", "22 1"]
    upgrade = f"open('streamopt/entry.py', 'w').write({source.format(333)!r})"
    assert [run(upgrade), run()] == ["22 0", "333 0"]


def test_a_users_helper_keeps_its_own_arithmetic():
    helper = numba.njit(lambda divisor: 7 // divisor)
    callback = numba.njit(lambda divisor: helper(divisor))
    with pytest.raises(ZeroDivisionError):
        jit(lambda divisor: callback(divisor), cache=False)(0)
    with pytest.raises(ZeroDivisionError):
        helper(0)
    assert jit(lambda divisor: 7 / divisor, cache=False)(0) == np.inf


@pytest.mark.parametrize("signature", [(), ("float64(float64[::1])",)])
def test_a_recompiled_function_gives_its_new_values(signature):
    scope = {"SCALE": 1.0}
    exec("def f(x): return SCALE * x[0]", scope)
    function = numba.njit(*signature)(scope["f"])
    assert as_objective(function)([3.0]) == 3
    scope["SCALE"] = 2.0
    function.recompile()
    assert as_objective(function)([3.0]) == 6


def test_roots_and_annealing_follow_a_recompiled_function():
    scope = {"TARGET": 1.0}
    exec("def miss(x): return x - TARGET\ndef energy(x): return abs(x - TARGET)", scope)
    miss, energy = numba.njit(scope["miss"]), numba.njit(scope["energy"])
    neighbour = numba.njit(lambda x, rng: x + rng.normal())
    problem = so.Neighbours(start=0.0, energy=energy, neighbour=neighbour)
    for target in (1.0, 5.0):
        scope["TARGET"] = target
        miss.recompile(), energy.recompile()
        assert so.solve(so.bisection(miss, np.zeros(2), 9.0)).best == pytest.approx(target)
        final = so.solve(so.simulated_annealing(problem, seed=1), so.max_iterations(20))
        assert final.best == pytest.approx(target, abs=0.5)


def test_moves_raise_where_a_users_helper_divides_by_zero():
    helper = numba.njit(lambda divisor: 7 // divisor)
    moves = so.Moves(
        start=np.zeros(1, int),
        energy=lambda state: 0.0,
        propose=numba.njit(lambda state, rng: 0),
        delta=numba.njit(lambda state, move: float(helper(move))),
        apply=numba.njit(lambda state, move: None),
    )
    with pytest.raises(ZeroDivisionError):
        so.solve(so.simulated_annealing(moves, seed=1), so.max_iterations(2))


def test_a_loop_is_built_once_for_each_compilation():
    function, built = numba.njit(lambda x: x), []
    build = per_callbacks(built.append)
    for argument in (1, 1.5):
        build(function)
        function(argument)
    assert built == [function]


def test_threads_take_turns_in_a_parallel_function_on_the_workqueue_layer():
    code = (
        "import os; os.environ['NUMBA_THREADING_LAYER'] = 'workqueue'\n"
        "import numba, numpy as np, streamopt as so\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        "f = numba.njit(parallel=True)(lambda x: x.sum())\n"
        "rows = np.ones((400, 5000))\n"
        "print(so.parallel(f, ThreadPoolExecutor(4), batch=50).many(rows).sum())\n"
        "problem = so.Neighbours(start=rows[0], energy=f, neighbour=numba.njit(lambda x, _: x))\n"
        "with so.threads(2):\n"
        "    run = so.simulated_annealing(problem, chains=2, moves_per_temperature=5000, seed=1)\n"
        "    print(so.solve(run, so.max_iterations(2)).best_value)"
    )
    assert python(code).stdout == "2000000.0\n5000.0\n"


def test_threads_may_each_touch_a_first_name():
    code = (
        "import sys, threading, streamopt as so; sys.setswitchinterval(1e-6)\n"
        "names = 'cma_es solve minimize brent nsga2 cooling islands fit_mixture'.split()\n"
        "for name in names: threading.Thread(target=getattr, args=(so, name)).start()"
    )
    assert python(code).stderr == ""


def test_a_thread_may_outlive_the_main_one():
    code = (
        "import threading, streamopt as so\n"
        "def late():\n"
        "    threading.main_thread().join()\n"
        "    from streamopt.support.threads import map_blocks\n"
        "    with so.threads(2): print(map_blocks(abs, [-1, -2]))\n"
        "    print(so.minimize(lambda x: x[0] ** 2, [(1, 2)], budget=20, seed=1).best_value < 2)\n"
        "threading.Thread(target=late).start()"
    )
    done = python(code)
    assert done.stdout == "[1, 2]\nTrue\n", done.stderr


def test_help_needs_no_extras():
    code = (
        "import pydoc, sys, streamopt\n"
        "sys.modules.update(dict.fromkeys(['matplotlib', 'sklearn', 'hypothesis', 'tqdm']))\n"
        "print('cma_es' in pydoc.render_doc(streamopt))"
    )
    assert python(code).stdout == "True\n"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs lazy annotations")
def test_a_callback_may_be_annotated_with_a_name_that_is_not_there():
    def callback(state: Missing, rng=None): ...  # noqa: F821

    assert required_positionals(callback) == ["state"]
