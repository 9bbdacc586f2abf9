import functools
import itertools
import os
import sqlite3
import sys
import threading
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import streamopt as so
from examples.own_algorithm import shrinking_search
from streamopt.objectives.executors import as_executor, map_on
from tests.hard_inputs import BOX, sphere
from tests.processes import python

ROWS = np.arange(12.0).reshape(6, 2)


class Picky(Exception):
    def __init__(self, code, reason):
        super().__init__(f"{code}: {reason}")


def fails_on_the_left(x):
    if np.any(x[..., 0] < 0):
        raise Picky(3, "left")
    return np.sum((x - 1) ** 2, axis=-1)


def run(objective):
    return so.solve(shrinking_search(objective, BOX, seed=2), so.max_iterations(3))


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(2) as pool:
        yield pool


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, mp_context=get_context("spawn")) as pool:
        yield pool


@pytest.fixture(scope="module")
def own_pool():
    with as_executor(2) as pool:
        yield pool


@pytest.mark.parametrize("executor", ["threads", "processes", "dask_client", "own_pool"])
@pytest.mark.parametrize("form", [lambda f: f, so.vectorized])
def test_every_executor_gives_the_serial_run(executor, form, request):
    expected = run(lambda x: np.nan if x[0] < 0 else sphere(x))
    assert expected.failures > 0
    spread = so.parallel(form(fails_on_the_left), request.getfixturevalue(executor))
    assert run(so.tolerant(spread)) == expected


def test_wrappers_compose_in_any_order(threads):
    expected = run(so.tolerant(fails_on_the_left))
    wrappers = [so.tolerant, so.cached, so.vectorized, lambda f: so.parallel(f, threads, batch=7)]
    for order in itertools.permutations(wrappers):
        assert run(so.pipe(fails_on_the_left, *order)) == expected


def test_tolerant_logs_once_and_lets_other_faults_through(caplog):
    assert run(so.tolerant(fails_on_the_left)).failures > 1
    assert len(caplog.records) == 1
    with pytest.raises(Picky):
        run(so.tolerant(fails_on_the_left, KeyError))
    with pytest.raises(TypeError, match="returned None"):
        run(so.tolerant(lambda x: None))


def test_a_tolerated_failure_fills_a_row_of_objectives():
    values = so.tolerant(lambda x: (x[1], 1 / int(x[0]))).many(ROWS[:2])
    np.testing.assert_array_equal(values, [[np.nan, np.nan], [3, 0.5]])


def test_a_workers_exception_names_the_candidate_and_spares_the_pool(processes):
    objective = so.parallel(fails_on_the_left, processes)
    with pytest.raises(RuntimeError, match=r"(?s)Picky: 3: left.*\[-1.0, 2.0\].*fails_on_the_left"):
        objective([-1.0, 2.0])
    assert objective([1.0, 2.0]) == 1


def die(x):
    os._exit(1)


def test_a_fault_of_the_executor_is_never_tolerated(processes):
    with pytest.raises(Exception, match=r"pickle|local object"):
        run(so.tolerant(so.parallel(lambda x: 0.0, processes)))
    with ProcessPoolExecutor(1, get_context("spawn")) as pool, pytest.raises(BrokenExecutor):
        run(so.tolerant(so.parallel(die, pool)))


def test_retries(threads):
    attempts = []

    def third_time_lucky(x):
        attempts.append(first := float(x[0]))
        x[:] = -1
        return first / (attempts.count(first) >= 3)

    assert so.parallel(third_time_lucky, threads, retries=2).many(ROWS).tolist() == [*ROWS[:, 0]]
    with pytest.raises(ZeroDivisionError):
        so.parallel(third_time_lucky, threads, retries=1)([99.0, 0])


def test_a_hung_call_frees_its_worker_and_waiting_does_not_count():
    release = threading.Event()

    def hangs_at_first(x):
        release.wait(30 if x[0] < 3 else 0)
        return x[0]

    with ThreadPoolExecutor(1) as pool:
        values = so.tolerant(so.parallel(hangs_at_first, pool, timeout=0.5)).many(ROWS)
    release.set()
    np.testing.assert_array_equal(values, [np.nan, np.nan, 4, 6, 8, 10])


def kills_one_worker(marker, x):
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return sphere(x)
    os.kill(os.getpid(), 9)


def test_a_dask_worker_killed_in_mid_run_changes_nothing(dask_client, tmp_path):
    objective = functools.partial(kills_one_worker, tmp_path / "killed")
    assert run(so.parallel(objective, dask_client)) == run(sphere)
    assert (tmp_path / "killed").exists()
    dask_client.wait_for_workers(2, timeout=60)


class Counting:
    def __init__(self, *fail_at):
        self.seen, self.fail_at = [], set(fail_at)

    def __call__(self, x):
        if len(self.seen) in self.fail_at:
            raise KeyboardInterrupt
        self.seen.append(x[0])
        return x[0]


def test_the_cache_is_bounded_and_forgets_the_least_recently_used():
    function = Counting()
    objective = so.cached(function, size=2)
    assert objective.many(ROWS[[0, 1, 0]]).tolist() == [0, 2, 0]
    assert [objective(ROWS[i]) for i in (0, 2, 0, 1)] == [0, 4, 0, 2]
    assert function.seen == [0, 2, 4, 2]


def test_the_store_keeps_a_broken_generations_finished_evaluations(tmp_path):
    store = tmp_path / "values.db"
    with pytest.raises(KeyboardInterrupt):
        so.cached(Counting(4), store=store).many(ROWS)
    function = Counting(4)
    objective = so.cached(function, size=5, store=store, verify=False)
    assert objective.many(ROWS).tolist() == [0, 2, 4, 6, 8, 10]
    assert function.seen == [8, 10]
    assert len(so.trials(store)["value"]) == 5


def scaled(factor, x):
    return factor * x[1]


def test_a_store_never_serves_another_functions_values(tmp_path):
    functions = [sphere, functools.partial(scaled, 2), functools.partial(scaled, 3)]
    functions += [lambda x: 7, lambda x: 8]
    functions += [lambda x, value=value: value for value in (9, 10)]
    values = [so.cached(each, store=tmp_path / "values.db")([0.0, 1.0]) for each in functions]
    assert values == [1, 2, 3, 7, 8, 9, 10]


def test_a_foreign_file_is_not_taken_as_a_store(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("precious " * 100)
    with pytest.raises(sqlite3.DatabaseError, match=r"notes\.txt"):
        so.cached(sphere, store=path)([0.0])
    assert path.read_text() == "precious " * 100


def dies_at_four(x):
    return os._exit(1) if x[0] == 4 else x[0]


def holds_the_gil_at_four(x):
    return sum(range(10**15)) if x[0] == 4 else x[0]


ALL_BUT_FOUR = [0, 2, np.nan, 6, 8, 10]


def test_our_pool_takes_lambdas_and_outlives_a_death_and_a_hang(own_pool):
    dying = so.parallel(lambda x: os._exit(1) if x[0] == 4 else x[0], own_pool)
    np.testing.assert_array_equal(so.tolerant(dying).many(ROWS), ALL_BUT_FOUR)
    hanging = so.parallel(lambda x: sum(range(10**15)) if x[0] == 4 else x[0], own_pool, timeout=1)
    with pytest.raises(TimeoutError, match=r"(?s)after 1 seconds.*\[4.0, 5.0\]"):
        hanging.many(ROWS)
    assert own_pool.submit(pow, 2, exp=3).result() == 8


def test_a_script_with_our_pool_needs_no_guard_and_ends_while_a_worker_hangs():
    script = (
        "import time, numpy as np, streamopt as so\n"
        "class Odd(Exception): pass\n"
        "def f(x): time.sleep(x[0]); raise Odd\n"
        "objective = so.parallel(f, 2); print(so.tolerant(objective, Odd)([0]))\n"
        "objective.many(np.array([[600], [0.2]]))"
    )
    done = python(script, check=False)
    assert done.stdout == "nan\n" and done.stderr.count("on the worker") == 2, done.stderr


@pytest.mark.parametrize("workers", [0, 2.5, True, "8"])
def test_a_wrong_number_of_workers_is_refused(workers):
    with pytest.raises((TypeError, ValueError), match="number of workers"):
        so.parallel(sphere, workers)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize("executor", ["processes", "dask_client"])
def test_a_timeout_holds_against_the_gil(executor, request):
    pool = request.getfixturevalue(executor)
    for function in (holds_the_gil_at_four, dies_at_four):
        values = so.tolerant(so.parallel(function, pool, timeout=1)).many(ROWS)
        np.testing.assert_array_equal(values, ALL_BUT_FOUR)


def test_of_the_tasks_on_a_dead_dask_worker_only_the_guilty_one_fails():
    import dask
    from distributed import Client, LocalCluster

    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=options,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        objective = so.parallel(lambda x: os._exit(1) if x[0] == 4 else x[0], client)
        np.testing.assert_array_equal(so.tolerant(objective).many(ROWS), ALL_BUT_FOUR)


@pytest.mark.parametrize("given", ["threads", "dask_client", "own_pool"])
def test_work_maps_on_whatever_parallel_takes(given, request):
    executor = as_executor(request.getfixturevalue(given))
    assert map_on(executor, pow, [2, 3, 4], [3, 2, 1]) == [8, 9, 4]
    assert list(executor.map(pow, [2, 3], [3, 2])) == [8, 9]
    with pytest.raises(ZeroDivisionError):
        map_on(executor, divmod, [1], [0])


def test_a_broken_pool_leaves_no_worker_alive():
    script = (
        "import multiprocessing, os, time, numpy as np, streamopt as so\n"
        "from concurrent.futures import BrokenExecutor, ProcessPoolExecutor\n"
        "import sys; sys.setswitchinterval(1e-5)\n"
        "with ProcessPoolExecutor(2) as pool:\n"
        "    try: so.parallel(sys.modules['os']._exit, pool).many(np.ones(2000, int))\n"
        "    except BrokenExecutor: print('broken')\n"
        "left = multiprocessing.active_children(); [each.kill() for each in left]; print(left)"
    )
    done = python(script)
    assert (done.stdout, done.stderr) == ("broken\n[]\n", "")
