"""Each optimiser's own cost against pygmo's: the time of an evaluation, less the objective's.

The objective is a plain Python function of ten reals, and both sides have one population size.
Times are the processor's, and the least of many runs.
"""

import math
import time
from functools import partial

import numpy as np

import streamopt as so
from tests.benchmarks.harness import main

BOX = [(-5, 5)] * 10


def sphere(x):
    return float(x.dot(x))


class Sphere:
    def fitness(self, x):
        return [float(x.dot(x))]

    def get_bounds(self):
        return np.transpose(BOX)


def against(optimiser, peer, population, target, evaluations=20_000, repeats=40):
    """`peer(pygmo, generations)` makes pygmo's method."""
    import pygmo

    def ours():
        final = so.solve(optimiser(sphere, BOX, seed=1), so.max_evaluations(evaluations))
        return final.evaluations, final.best_value

    def theirs():
        method = pygmo.algorithm(peer(pygmo, evaluations // population))
        final = method.evolve(pygmo.population(Sphere(), population, seed=1))
        return final.problem.get_fevals(), final.champion_f[0]

    def bare():
        return evaluations, min(map(sphere, [np.ones(10)] * evaluations))

    times, values = dict.fromkeys([ours, theirs, bare], math.inf), {}
    for side in [*times] * repeats:
        began = time.process_time()
        count, values[side] = side()
        times[side] = min(times[side], (time.process_time() - began) / count)
    own = {side: 1e6 * (times[side] - times[bare]) for side in (ours, theirs)}
    print(getattr(optimiser, "func", optimiser).__name__)
    for name, side in {"streamopt": ours, "pygmo": theirs}.items():
        print(f"  {name:<12}{own[side]:.2f} µs, to {values[side]:.1g}")
    print(f"  ratio {own[theirs] / own[ours]:.2f}x (target {target})")


def one_plus_one(options):
    against(so.one_plus_one, lambda pygmo, n: pygmo.sea(n, seed=1), 1, "6 µs", 2000)


def cma_es(options):
    def peer(pygmo, generations):
        return pygmo.cmaes(generations, ftol=0, xtol=0, force_bounds=True, seed=1)

    against(so.cma_es, peer, 10, "2x", 5000)


def differential_evolution(options):
    def peer(pygmo, generations):
        return pygmo.de(generations, ftol=0, xtol=0, seed=1)

    against(partial(so.differential_evolution, population=60), peer, 60, "2x")


def genetic_algorithm(options):
    against(so.genetic_algorithm, lambda pygmo, n: pygmo.sga(n - 1, seed=1), 100, "2x")


def annealing(options):
    def peer(pygmo, moves):
        return pygmo.simulated_annealing(1.0, 1e-12, 20, 5, moves // 1000, seed=1)

    print("The first 100,000 moves of a process, which run in Python")
    against(so.simulated_annealing, peer, 1, "1x", repeats=4)
    print("From then on")
    against(so.simulated_annealing, peer, 1, "1x")


if __name__ == "__main__":
    main(one_plus_one, cma_es, differential_evolution, genetic_algorithm, annealing)
