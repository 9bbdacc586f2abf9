import itertools
import subprocess
import sys
import threading
import time
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numpy as np
import pytest

import streamopt as so

BOX = [(-5, 5)] * 3
OPTIMISERS = [so.portfolio, so.cma_es, so.differential_evolution, so.genetic_algorithm]


def sphere(x):
    return np.sum((x - 1) ** 2)


class AtOnce(Executor):
    """Results arrive in the order of submission."""

    def submit(self, function, /, *args):
        future = Future()
        future.set_result(function(*args))
        return future


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_the_same_order_gives_the_same_run_and_a_resume_submits_what_was_pending(
    optimiser, tmp_path
):
    calls = []

    def run(*stages):
        stream = optimiser(lambda x: calls.append(x.copy()) or sphere(x), BOX, seed=1)
        return so.pipe(so.asynchronous(stream, AtOnce(), workers=4), *stages)

    whole = list(itertools.islice(run(), 25))
    assert [(s.iteration, s.evaluations) for s in whole] == [(i, i + 1) for i in range(25)]
    assert {len(s.pending) for s in whole} == {3}
    so.save(whole[12], tmp_path / "run")
    calls.clear()
    assert list(itertools.islice(run(so.resume(tmp_path / "run", verify=False)), 13)) == whole[12:]
    np.testing.assert_array_equal(calls[:3], whole[12].pending)


def test_every_worker_is_busy_at_once():
    together = threading.Barrier(5, timeout=30)
    with ThreadPoolExecutor(5) as pool:
        stream = so.cma_es(lambda x: sphere(x) + 0 * together.wait(), BOX, population=4)
        assert so.solve(so.asynchronous(stream, pool, 5), so.max_evaluations(20)).evaluations == 20


@pytest.mark.parametrize(
    ("options", "rules"), [({"budget": 17}, []), ({}, [so.max_evaluations(17)])]
)
def test_it_never_starts_more_than_a_budget(options, rules):
    calls = []
    with ThreadPoolExecutor(4) as pool:
        stream = so.portfolio(lambda x: calls.append(x) or sphere(x), BOX, seed=1, **options)
        final = so.pipe(so.asynchronous(stream, pool, workers=4), so.until(*rules), so.last)
    assert (len(calls), final.evaluations, final.pending) == (17, 17, ())
    assert final.status == ("running" if rules else "exhausted")


def test_a_stage_that_delays_the_stop_costs_no_evaluation():
    stream = so.asynchronous(so.cma_es(sphere, BOX), AtOnce(), workers=3)
    final = so.pipe(stream, so.every(7), so.until(so.max_evaluations(20)), so.last)
    assert (final.evaluations, final.pending) == (20, ())


@pytest.mark.parametrize("stage", [lambda stream: stream, so.every(1)])
def test_max_seconds_acts_while_every_worker_hangs(stage):
    release, calls = threading.Event(), itertools.count()

    def hangs(x):
        return sphere(x) if next(calls) < 3 else release.wait(60)

    with ThreadPoolExecutor(2) as pool:
        stream = so.asynchronous(so.cma_es(hangs, BOX), pool, workers=2)
        for _ in range(3):
            next(stream)
        final = so.solve(stage(stream), so.max_seconds(0.2))
        release.set()
    assert (final.evaluations, len(final.pending)) == (3, 2)


def fragile(x):
    return sphere(x) if x[0] < 2 else 1 / 0


def test_wrappers_apply_and_an_exception_loses_no_work():
    with ThreadPoolExecutor(2) as pool:
        wrapped = so.genetic_algorithm(so.cached(so.tolerant(fragile)), BOX, seed=1)
        assert so.solve(so.asynchronous(wrapped, pool, 2), so.max_evaluations(40)).failures > 0
    bare = so.genetic_algorithm(fragile, BOX, x0=[1, 1, 1], seed=1)
    with pytest.raises(ZeroDivisionError) as raised:
        so.solve(so.asynchronous(bare, AtOnce(), 2))
    assert raised.value.snapshot.best_value == 0


def test_on_processes_of_our_own_and_on_dask(dask_client):
    for executor in (2, dask_client):
        stream = so.asynchronous(so.cma_es(lambda x: x @ x, BOX, seed=1), executor, workers=2)
        final = so.solve(stream, so.max_evaluations(30))
        assert (final.evaluations, final.best_value) == (30, final.best @ final.best)


def test_max_seconds_acts_while_a_dask_worker_hangs(dask_client, tmp_path):
    def hangs_at_the_centre(x):
        while not (x.any() or (tmp_path / "release").exists()):
            time.sleep(0.01)
        return x @ x

    stream = so.asynchronous(so.portfolio(hangs_at_the_centre, BOX, budget=4), dask_client, 2)
    try:
        next(stream)
        final = so.solve(stream, so.max_seconds(0.5))
    finally:
        (tmp_path / "release").touch()
    assert final.stopped_by[0].startswith("max_seconds")
    assert final.pending[0].tolist() == [0, 0, 0]


def test_trials_has_a_row_for_each_arrival_with_its_extras():
    stream = so.cma_es(lambda x: so.Result(sphere(x), [x[0]], first=x[0]), BOX, seed=1)
    table = so.pipe(
        so.asynchronous(stream, AtOnce(), 3), so.until(so.max_evaluations(9)), so.trials
    )
    assert (table["iteration"], table["first"]) == (list(range(9)), table["x0"])
    assert table["violation"] == [max(each, 0) for each in table["x0"]]


def test_mistakes_are_named():
    for stream, options, message in [
        (so.cma_es(sphere, BOX), {}, "give workers="),
        (so.restarts()(so.cma_es(sphere, BOX)), {"workers": 2}, "drop restarts"),
        (so.brent(np.sin, 3, 4), {"workers": 2}, "population method"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            so.asynchronous(stream, AtOnce(), **options)


def test_a_resume_checks_the_saved_best_on_the_workers():
    def only_on_workers(x):
        assert threading.current_thread().name.startswith("worker")
        return sphere(x)

    with ThreadPoolExecutor(2, "worker") as pool:
        first, second = (so.asynchronous(so.cma_es(only_on_workers, BOX), pool, 2) for _ in "12")
        saved = so.solve(first, so.max_evaluations(5))
        assert so.solve(so.resume(saved)(second), so.max_evaluations(9)).evaluations == 9


HANGS_AT_EXIT = """
import pathlib, time
from streamopt.objectives.workers import Pool

pool, begun = Pool(2), pathlib.Path({0!r})
for _ in range(2):
    pool.submit(lambda: (begun.touch(), time.sleep(600)))
    while not begun.exists():
        time.sleep(0.01)
    begun.unlink()
"""


def test_the_program_exits_while_a_worker_hangs(tmp_path):
    script = HANGS_AT_EXIT.format(str(tmp_path / "begun"))
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, b"")
