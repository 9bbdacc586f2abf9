"""Eight workers with uneven run times: how busy they are kept, and how soon a target is reached.

Every side spends the whole budget, and the target is one that Nevergrad reaches too. At this
budget NGOpt chooses CMA; at 320 it chooses a meta-model, which fails in 1.0.12 on a new NumPy.
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import streamopt as so
from tests.benchmarks.harness import main

WORKERS, SIZE, BUDGET, SEEDS, TARGET = 8, 5, 600, 3, 3.0


class Simulation:
    """A turned bowl that takes a log-normal time with a mean of 0.1 s, and keeps a log."""

    def __init__(self, seed, power):
        self.power = power
        self.rng = rng = np.random.default_rng(seed)
        self.axes = np.linalg.qr(rng.normal(size=(SIZE, SIZE)))[0] * np.logspace(0, 1, SIZE)
        self.centre, self.calls = rng.uniform(-3, 3, SIZE), []

    def __call__(self, x):
        began = time.perf_counter()
        time.sleep(0.1 * self.rng.lognormal(-0.5, 1))
        value = float(np.sum(abs((x - self.centre) @ self.axes) ** self.power))
        self.calls.append((began, time.perf_counter(), value))
        return value

    def figures(self, began):
        """The share of time spent busy until the last task began, and the seconds to the target."""
        starts, ends, values = np.array(self.calls).T
        busy = np.sum(np.minimum(ends, starts.max()) - starts) / (starts.max() - began) / WORKERS
        return busy, ends[values <= TARGET].min(initial=np.inf) - began


def ours(optimiser):
    def run(f, pool, seed, budget):
        stream = so.asynchronous(optimiser(f, [(-5, 5)] * SIZE, seed=seed), pool, WORKERS)
        so.solve(stream, so.max_evaluations(budget))

    return run


def nevergrad(name):
    def run(f, pool, seed, budget):
        import nevergrad as ng

        space = ng.p.Array(shape=(SIZE,), lower=-5, upper=5)
        space.random_state.seed(seed)
        optimiser = ng.optimizers.registry[name](space, budget=budget, num_workers=WORKERS)
        optimiser.minimize(f, executor=pool, batch_mode=False)

    return run


def report(power):
    sides = {
        "portfolio": ours(so.portfolio),
        "cma_es": ours(so.cma_es),
        "Nevergrad's NGOpt": nevergrad("NGOpt"),
    }
    for name, run in sides.items():
        figures = []
        for seed in range(SEEDS + 1):  # The first compiles and imports.
            with ThreadPoolExecutor(WORKERS) as pool:
                f, began = Simulation(seed, power), time.perf_counter()
                run(f, pool, seed, BUDGET if seed else 3 * WORKERS)
            figures.append((*f.figures(began), min(call[2] for call in f.calls)))
        busy, seconds, best = map(statistics.median, zip(*figures[1:], strict=True))
        print(
            f"{name:<20}{busy:5.0%} busy (target 90%), {seconds:5.2f} s to {TARGET}, "
            f"{best:.2g} at the end",
            flush=True,
        )


def workers(options):
    report(power=2)


def workers_no_quadratic(options):
    """The portfolio solves a quadratic by regression, which cannot fit this."""
    report(power=1.5)


if __name__ == "__main__":
    main(workers, workers_no_quadratic)
