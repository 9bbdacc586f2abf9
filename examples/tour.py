"""All five families through the same stages."""

import numpy as np

import streamopt as so

rng = np.random.default_rng(0)
two_clusters = np.concatenate([rng.normal(0, 1, (300, 2)), rng.normal(6, 1, (100, 2))])


def rosenbrock(x):
    return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2


def textbook(x):
    return x[0] ** 2 + x[1] ** 2 + x[2] ** 3 + x[3] ** 4


STREAMS = {
    "The cube root of 2": so.brent(lambda x: x**3 - 2, 0, 3),
    "Eight queens": so.simulated_annealing(so.problems.queens(8), seed=1),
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
            so.until(so.stalled(200) | so.max_iterations(2000)),
            so.log(every=250),
            so.last,
        )
        print(f"  best: {final.best}\n  value: {final.best_value:.10g}", flush=True)
