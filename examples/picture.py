"""Draw the README's picture: `python examples/picture.py docs/images/families.png`."""

import sys

import numpy as np
from matplotlib.figure import Figure

import streamopt as so
from streamopt import plot

VALLEY = [(-2, 2), (-1, 3)]


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def wave(x):
    return np.cos(2 * x) - x / 2 + 0.4


def steps(stream, count):
    return so.until(so.max_iterations(count))(stream)


def picture():
    figure = Figure(figsize=(12, 7.4), layout="constrained")
    figure.get_layout_engine().set(wspace=0.05, hspace=0.06)
    roots, annealing, evolution, genetic, mixtures, race = figure.subplots(2, 3).flat

    plot.brackets(steps(so.bisection(wave, -1, 2.2), 8), wave, roots)
    roots.set_title("Roots: a bracket closes in")

    cities = so.problems.tour(np.random.default_rng(1).random((300, 2)) * [1.15, 1])
    plot.tour(so.solve(so.simulated_annealing(cities, seed=1)), cities, annealing)
    annealing.set(title="Annealing: a tour of 300 cities", xticks=[], yticks=[])

    search = so.cma_es(rosenbrock, VALLEY, x0=[0, 1.5], sigma=0.8, population=40, seed=2)
    plot.population(so.last(steps(search, 4)), rosenbrock, VALLEY, evolution, resolution=200)
    evolution.set_title("Evolution: CMA-ES learns a valley")

    for count in (15, 40, 200):
        generation = so.last(steps(so.nsga2(so.problems.zdt(3), seed=1), count))
        plot.pareto(generation, genetic, label=f"generation {count}")
    genetic.set_title("Genetic: a Pareto front advances")

    shapes = [[[1, 0.8], [0.8, 1]], [[0.6, -0.5], [-0.5, 1.6]], [[1.8, 0], [0, 0.25]]]
    rows, _ = so.Mixture([0.4, 0.35, 0.25], [[0, 0], [4.5, 1], [1, 4.5]], shapes).sample(900, 1)
    plot.mixture(so.fit_mixture(rows, 3, seed=1), rows, mixtures)
    mixtures.set_title("EM: a Gaussian mixture")

    budget = so.until(so.reached(1e-10) | so.max_evaluations(12_000))
    runs = {
        method.__name__: [budget(method(rosenbrock, [(-2, 2)] * 3, seed=seed)) for seed in range(3)]
        for method in (so.cma_es, so.differential_evolution, so.genetic_algorithm)
    }
    plot.convergence(runs, race)
    race.set(title="Any stream: convergence", ylim=(1e-10, 1e6))
    return figure


if __name__ == "__main__":
    path = sys.argv[1] if len(sys.argv) > 1 else "families.png"
    picture().savefig(path, dpi=100, pil_kwargs={"optimize": True})
    print(f"wrote {path}")
