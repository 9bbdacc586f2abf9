"""Genetic algorithms against pygmo, pymoo and DEAP."""

import itertools
import random
import statistics
from functools import partial

import numpy as np

import streamopt as so
from streamopt.problems import dtlz2, zdt
from tests.benchmarks.harness import compare, main

SIZE = 200
OUR_OPERATORS = {"crossover": "sbx", "eta_c": 15, "param_m": 20.0, "param_s": 3}
DEAP_RATES = {"the rates of its tutorials": (0.5, 0.2), "our rates": (0.9, 0.5)}


def seeded(run, generations, label):
    """A side for `compare` from `run(seed) -> quality`. It shows the median over its calls."""
    seeds, found = itertools.count(1), []

    def side():
        found.append(run(next(seeds)))
        return generations, f"median {label} {statistics.median(found):.5g}"

    return side


def race(work, generations, label, target, ours, repeats=5, **peers):
    sides = {name: seeded(run, generations, label) for name, run in peers.items()}
    ours = seeded(ours, generations, label)
    compare(work, ours, sides, target=target, repeats=repeats, unit="generation")


def our_run(method, generations, *problem, population=SIZE):
    def run(seed):
        stream = method(*problem, population=population, seed=seed)
        return so.solve(stream, so.max_iterations(generations))

    return run


def our_best(generations, objective, space):
    run = our_run(so.genetic_algorithm, generations, objective, space)
    return lambda seed: run(seed).best_value


def pymoo_run(algorithm, problem, generations, seed):
    from pymoo.optimize import minimize

    return minimize(problem, algorithm, ("n_gen", generations + 1), seed=seed).F


def pymoo_best(generations, rows_objective, n, low, high, **options):
    from pymoo.algorithms.soo.nonconvex.ga import GA
    from pymoo.core.problem import Problem

    class Wrapped(Problem):
        def _evaluate(self, x, out):
            out["F"] = rows_objective(x)

    problem = Wrapped(n_var=n, xl=low, xu=high)
    return lambda seed: pymoo_run(GA(SIZE, **options), problem, generations, seed).item()


def deap_best(generations, objective, individual, mate, mutate, rates):
    """`eaSimple`, with list copies in place of its slow deep copies."""
    from deap import algorithms, base, tools

    class Fitness(base.Fitness):
        weights = (-1.0,)

    class Individual(list):
        def __init__(self, genes, scores=()):
            super().__init__(genes)
            self.fitness = Fitness()
            self.fitness.wvalues = scores

    toolbox = base.Toolbox()
    toolbox.register("clone", lambda old: Individual(old, old.fitness.wvalues))
    toolbox.register("evaluate", lambda genes: (objective(genes),))
    toolbox.register("select", tools.selTournament, tournsize=3)
    toolbox.register("mate", mate)
    toolbox.register("mutate", mutate)

    def run(seed):
        random.seed(seed)
        members = [Individual(individual()) for _ in range(SIZE)]
        members, _ = algorithms.eaSimple(members, toolbox, *rates, generations, verbose=False)
        return min(member.fitness.values[0] for member in members)

    return run


def rastrigin_rows(x):
    return 10 * x.shape[1] + (x * x - 10 * np.cos(2 * np.pi * x)).sum(axis=1)


def pygmo_best(seed, **settings):
    import pygmo

    members = pygmo.population(pygmo.rastrigin(30), SIZE, seed=seed)
    return pygmo.algorithm(pygmo.sga(100, seed=seed, **settings)).evolve(members).champion_f[0]


def rastrigin(options):
    ours = our_best(100, so.vectorized(rastrigin_rows), [(-5.12, 5.12)] * 30)
    work = "Rastrigin, n=30, population 200, 100 generations"
    alike = partial(pygmo_best, **OUR_OPERATORS)
    race(f"{work}; pygmo with its defaults", 100, "best", 2, ours, repeats=20, pygmo=pygmo_best)
    race(f"{work}; pygmo with our operators", 100, "best", 2, ours, repeats=20, pygmo=alike)
    race(work, 100, "best", None, ours, pymoo=pymoo_best(100, rastrigin_rows, 30, -5.12, 5.12))


def compiled(options):
    import numba

    @numba.njit
    def objective(x):
        total = 10.0 * len(x)
        for each in x:
            total += each * each - 10 * np.cos(2 * np.pi * each)
        return total

    ours = our_best(100, objective, [(-5.12, 5.12)] * 30)
    work = "Rastrigin, compiled as pygmo's is; pygmo with our operators"
    race(work, 100, "best", None, ours, repeats=20, pygmo=partial(pygmo_best, **OUR_OPERATORS))


def bits(options):
    from deap import tools
    from pymoo.operators.crossover.ux import UniformCrossover
    from pymoo.operators.mutation.bitflip import BitflipMutation
    from pymoo.operators.sampling.rnd import BinaryRandomSampling

    def ones(rows):
        return rows.sum(axis=1)

    ours = our_best(50, so.vectorized(ones), so.Bits(200))
    operators = {"crossover": UniformCrossover(), "mutation": BitflipMutation()}
    pymoo = pymoo_best(
        50,
        ones,
        200,
        0,
        1,
        sampling=BinaryRandomSampling(),
        eliminate_duplicates=False,
        **operators,
    )
    individual, flip = (
        partial(random.choices, (0, 1), k=200),
        partial(tools.mutFlipBit, indpb=0.005),
    )
    crossovers = {"two-point": tools.cxTwoPoint, "uniform": partial(tools.cxUniform, indpb=0.5)}
    for (label, rates), (kind, mate) in zip(DEAP_RATES.items(), crossovers.items(), strict=True):
        work = f"Fewest ones in 200 bits, population 200; DEAP with {label} and {kind} crossover"
        deap = deap_best(50, sum, individual, mate, flip, rates)
        race(work, 50, "best", 30, ours, deap=deap, pymoo=pymoo)


def permutations(options):
    import numba
    from deap import tools
    from pymoo.operators.crossover.ox import OrderCrossover
    from pymoo.operators.mutation.inversion import InversionMutation
    from pymoo.operators.sampling.rnd import PermutationRandomSampling

    points = np.random.default_rng(0).random((200, 2))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    table = distances.tolist()

    def length(tour):
        return sum([table[a][b] for a, b in zip(tour, tour[1:] + tour[:1], strict=True)])

    @numba.njit
    def lengths(tours):
        totals = np.zeros(len(tours))
        for i, tour in enumerate(tours):
            totals[i] = distances[tour[-1], tour[0]]
            for j in range(1, len(tour)):
                totals[i] += distances[tour[j - 1], tour[j]]
        return totals

    ours = our_best(50, so.vectorized(lengths), so.Permutation(200))
    operators = {"crossover": OrderCrossover(), "mutation": InversionMutation()}
    pymoo = pymoo_best(
        50,
        lengths,
        200,
        0,
        199,
        sampling=PermutationRandomSampling(),
        eliminate_duplicates=False,
        **operators,
    )
    individual = partial(random.sample, range(200), 200)
    for label, rates in DEAP_RATES.items():
        work = f"A tour of 200 cities, population 200; DEAP with {label}"
        deap = deap_best(50, length, individual, tools.cxOrdered, tools.mutInversion, rates)
        race(work, 50, "length", 30, ours, repeats=3, deap=deap, pymoo=pymoo)


def volume(values):
    from pymoo.indicators.hv import HV

    return HV(ref_point=np.full(values.shape[1], 1.1))(values)


def our_volume(generations, problem):
    run = our_run(so.nsga2, generations, problem)
    return lambda seed: volume(run(seed).front_values)


def nsga2(options):
    import pygmo

    def with_pygmo(seed):
        members = pygmo.population(pygmo.zdt(1, 30), SIZE, seed=seed)
        return volume(pygmo.algorithm(pygmo.nsga2(200, seed=seed)).evolve(members).get_f())

    work = "NSGA-II on ZDT1, population 200, 200 generations"
    race(work, 200, "hypervolume", 3, our_volume(200, zdt(1)), repeats=9, pygmo=with_pygmo)


def fronts(options):
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.problems import get_problem

    cases = {f"zdt{number}": zdt(number) for number in (1, 2, 3, 4, 6)} | {"dtlz2": dtlz2()}
    for name, problem in cases.items():
        theirs = get_problem(name, n_var=problem.space.size)
        race(
            f"NSGA-II on {name}, population 200, 200 generations, reference 1.1",
            200,
            "hypervolume",
            None,
            our_volume(200, problem),
            repeats=2,
            pymoo=lambda seed, theirs=theirs: volume(pymoo_run(NSGA2(SIZE), theirs, 200, seed)),
        )


def textbook(options):
    from examples.genetic_maximum import PROBLEM

    runs = [so.genetic_algorithm(PROBLEM, seed=seed) for seed in range(100)]
    finals = [so.solve(run, so.reached(838_800)) for run in runs]
    print("The textbook maximum with default settings (its own run takes 34,200 evaluations)")
    print(f"  {sum(final.best_value == 838_800 for final in finals)} of 100 seeds succeed")
    print(f"  median evaluations {statistics.median(final.evaluations for final in finals):,.0f}")


def scaling(options):
    sphere = so.Problem(so.vectorized(lambda x: (x * x).sum(axis=1)), [(-5, 5)] * 30)
    for method, problem in [(so.genetic_algorithm, sphere), (so.nsga2, zdt(1))]:
        for size in (1_000, 10_000, 100_000):
            run = our_run(method, 5, problem, population=size)
            compare(
                f"{method.__name__}, n=30, population {size:,}",
                lambda run=run: ((final := run(1)).evaluations, f"best {final.best_value:.4g}"),
                {},
                repeats=2,
                unit="individual",
            )


if __name__ == "__main__":
    main(rastrigin, compiled, bits, permutations, nsga2, fronts, textbook, scaling)
