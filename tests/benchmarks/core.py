"""Costs of the model: stages, imports, first results, checkpoints and parallel evaluation."""

import functools
import itertools
import logging
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import streamopt as so
from tests.benchmarks.harness import compare, duration, main


def counting():
    start = so.Snapshot(best_value=1.0)
    return so.Stream(lambda s: s.changed(iteration=s.iteration + 1), start)


def least_seconds(run, repeats=7):
    def seconds():
        began = time.perf_counter()
        run()
        return time.perf_counter() - began

    return min(seconds() for _ in range(repeats))


def stages(options):
    snapshots = list(itertools.islice(counting(), 200_000))
    bare = least_seconds(lambda: so.last(snapshots))
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "bar"), "w") as screen:
        for name, stage in {
            "until(max_iterations)": so.until(so.max_iterations(10**9)),
            "until(reached | stalled)": so.until(so.reached(0) | so.stalled(10**9)),
            "until(max_seconds)": so.until(so.max_seconds(1e9)),
            "every(1)": so.every(1),
            "every(100)": so.every(100),
            "improvements()": so.improvements(),
            "tap(id)": so.tap(id),
            "invariant": so.invariant(lambda s: s.violation == 0),
            "log(every=10**9)": so.log(every=10**9, logger=logging.getLogger("silent")),
            "progress()": so.progress(file=screen),
            "checkpoint": so.checkpoint(Path(folder, "run"), overwrite=True),
        }.items():
            seconds = least_seconds(lambda stage=stage: so.last(stage(snapshots))) - bare
            print(
                f"{name:<26}{duration(seconds / len(snapshots)):>10} per snapshot (target 0.5 µs)"
            )


def combinators(options):
    steps = 50_000

    def per_step(stream):
        def run():
            return so.solve(stream(), so.max_iterations(steps))

        return least_seconds(run) / steps

    def chain():
        return so.then(lambda s: counting(), when=so.max_iterations(steps // 2))(counting())

    bare = per_step(counting)
    for name, stream in {
        "then": chain,
        "race of 2": lambda: so.race(counting(), counting()),
        "race of 8": lambda: so.race([counting()] * 8),
    }.items():
        print(f"{name:<12}adds {duration(per_step(stream) - bare):>8} to a step (target 5 µs)")


def memory(options):
    for steps in (10**4, 10**7):
        so.pipe(counting(), so.until(so.max_iterations(steps)), so.every(1000), so.last)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"peak after {steps:,} snapshots: {peak:.1f} MB")


def imports(options):
    def seconds(code):
        return least_seconds(
            lambda: subprocess.run([sys.executable, "-c", f"import numpy; {code}"])
        )

    for code in ("import streamopt", "from streamopt import *"):
        print(f"{code}: {1e3 * (seconds(code) - seconds('')):.0f} ms beyond NumPy (target 150 ms)")


FIRST_CALLS = {
    "one root": "so.find_root(lambda x: x**3 - 2, 0, 3)",
    "a batch of roots": "so.find_root(lambda x, c: x**3 - c, 0, 3, args=([1, 2],))",
    "a tour": "so.solve(so.simulated_annealing(so.problems.tour(rows)), so.max_iterations(20))",
    "cma_es": "so.solve(so.cma_es(sum, box), so.max_iterations(20))",
    "evolution_strategy": "so.solve(so.evolution_strategy(sum, box), so.max_iterations(20))",
    "genetic_algorithm": "so.solve(so.genetic_algorithm(sum, box), so.max_iterations(20))",
    "fit_mixture": "so.fit_mixture(rows, 2)",
    "minimize": "so.minimize(lambda x: abs(x).sum(), box, budget=1000)",
}


def first_results(options):
    setup = (
        "import numpy as np, streamopt as so; box = [(-5, 4)] * 5; "
        "rows = np.random.default_rng(0).random((200, 2))"
    )
    for name, call in FIRST_CALLS.items():
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", f"{setup}; {call}"]
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            run = functools.partial(subprocess.run, command, env=environment, check=True)
            cold, warm = least_seconds(run, 1), least_seconds(run, 2)
        print(f"{name:<20}{duration(cold):>8} cold (target 5 s), {duration(warm)} warm (1.5 s)")


def checkpoints(options):
    sphere = so.vectorized(lambda rows: (rows**2).sum(axis=1))

    def run(*stages):
        stream = so.genetic_algorithm(sphere, [(-5, 5)] * 30, population=200, seed=1)
        final = so.pipe(stream, *stages, so.until(so.max_iterations(40_000)), so.last)
        return 1, f"best {final.best_value:.3g}"

    with tempfile.TemporaryDirectory() as folder:
        saving = so.checkpoint(Path(folder, "run"), overwrite=True)
        peers = {"no checkpoint": run}
        compare("default checkpointing", lambda: run(saving), peers, target=0.98, repeats=3)


def slow_sphere(x):
    began = time.thread_time()
    while time.thread_time() - began < 0.05:
        pass
    return np.sum(x**2)


def processes(options):
    def run(objective):
        final = so.solve(so.cma_es(objective, [(-5, 5)] * 10, seed=1), so.max_iterations(4))
        return final.evaluations, f"best {final.best_value:.6g}"

    with ProcessPoolExecutor(2) as pool:
        compare(
            "a 50 ms objective on two processes",
            lambda: run(so.parallel(slow_sphere, pool)),
            {"serial": lambda: run(slow_sphere)},
            target=1.8,
            repeats=3,
            unit="evaluation",
        )


def driver(options):
    from distributed import Client

    def run(executor):
        stream = so.cma_es(so.parallel(np.sum, executor), [(-5, 5)] * 10, population=1000, seed=1)
        return so.solve(stream, so.max_iterations(1)).evaluations, ""

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with ProcessPoolExecutor(2) as pool, Client(n_workers=2, threads_per_worker=1, **local) as dask:
        for name, executor in [("a process pool", pool), ("Dask", dask)]:
            compare(
                f"a free objective on {name}",
                lambda e=executor: run(e),
                {},
                unit="evaluation",
                repeats=2,
            )


if __name__ == "__main__":
    main(memory, stages, combinators, imports, first_results, checkpoints, processes, driver)
