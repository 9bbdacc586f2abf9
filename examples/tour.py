"""All five families through the same stages."""

import numpy as np

import streamopt as so

rng = np.random.default_rng(0)
two_clusters = np.concatenate([rng.normal(0, 1, (300, 2)), rng.normal(2.5, 1, (100, 2))])


def rosenbrock(x):
    return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2


def textbook(x):
    return x[0] ** 2 + x[1] ** 2 + x[2] ** 3 + x[3] ** 4


@so.observer
def ever_rarer(snapshots):
    """Pass iterations 0, 1, 4, 16 and so on, and the final one."""
    return (s for s in snapshots if s.iteration in (0, 1, 4, 16, 64, 256) or s.stopped_by)


STREAMS = {
    "The cube root of 2": so.brent(lambda x: x**3 - 2, 0, 3),
    "Forty queens": so.simulated_annealing(
        so.problems.queens(40), moves_per_temperature=100, seed=1
    ),
    "Rosenbrock's valley": so.evolution_strategy(rosenbrock, [(-5, 5)] * 2, seed=1),
    "A maximum over integers": so.genetic_algorithm(
        textbook, [so.Integer(1, 30)] * 4, maximize=True, seed=1
    ),
    "Two clusters": so.gaussian_mixture(two_clusters, 2, seed=1),
}

if __name__ == "__main__":
    for title, stream in STREAMS.items():
        print(f"\n{title}", flush=True)
        final = so.pipe(
            stream,
            so.until(so.stalled(100) | so.max_iterations(500)),
            ever_rarer,
            so.log(),
            so.last,
        )
        print(f"  best: {final.best}\n  value: {final.best_value:.10g}", flush=True)
