"""Evolution strategies against pycma, fcmaes, modcma, evosax and SciPy.

All sides get one population size, start and step size. Peers that call the objective on one
candidate at a time get the compiled one, and evosax runs wholly inside one jitted loop.
"""

import math
import statistics
from functools import partial

import numba
import numpy as np

import streamopt as so
from tests.benchmarks.harness import compare, main

GENERATIONS = 300
BBOB_UNIMODAL = (1, 2, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14)


def rosenbrock_rows(x):
    head = x[:, :-1]
    return (100 * (x[:, 1:] - head**2) ** 2 + (1 - head) ** 2).sum(axis=1)


@numba.njit
def rosenbrock(x):
    total = 0.0
    for i in range(len(x) - 1):
        total += 100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2
    return total


OBJECTIVES = {"vectorised": so.vectorized(rosenbrock_rows), "compiled": rosenbrock}


def usual_population(n):
    return 4 + int(3 * math.log(n))


def ours(objective, n, **options):
    stream = so.cma_es(objective, x0=np.zeros(n), sigma=0.5, seed=1, **options)
    final = so.solve(stream, so.max_iterations(GENERATIONS - 1))
    return final.iteration + 1, f"f = {final.best_value:.4g}"


def pycma(n, **options):
    import cma

    search = cma.CMAEvolutionStrategy(np.zeros(n), 0.5, {"seed": 1, "verbose": -9, **options})
    for _ in range(GENERATIONS):
        candidates = search.ask()
        search.tell(candidates, rosenbrock_rows(np.array(candidates)).tolist())
    return GENERATIONS, f"f = {search.best.f:.4g}"


def fcmaes(n):
    from fcmaes import cmaescpp

    count = usual_population(n)
    result = cmaescpp.minimize(
        rosenbrock,
        x0=np.zeros(n),
        input_sigma=0.5,
        popsize=count,
        max_evaluations=GENERATIONS * count,
        rg=np.random.default_rng(1),
    )
    return result.nfev / count, f"f = {result.fun:.4g}"


def modcma(n):
    from modcma import c_maes

    c_maes.utils.set_seed(1)
    modules = c_maes.parameters.Modules()
    modules.active = True
    count = usual_population(n)
    settings = c_maes.parameters.Settings(
        n, modules, budget=GENERATIONS * count, sigma0=0.5, lambda0=count, x0=np.zeros(n)
    )
    search = c_maes.ModularCMAES(c_maes.Parameters(settings))
    search.run(rosenbrock)
    return search.p.stats.evaluations / count, f"f = {search.p.stats.global_best.y:.4g}"


def evosax(n):
    import jax
    from evosax.algorithms import CMA_ES

    jax.config.update("jax_enable_x64", True)
    search = CMA_ES(population_size=usual_population(n), solution=jax.numpy.zeros(n))
    params = search.default_params.replace(std_init=0.5)

    def generation(state, key):
        candidates, state = search.ask(key, state, params)
        return search.tell(key, candidates, rosenbrock_rows(candidates), state, params)[0], None

    @jax.jit
    def best(key):
        state = search.init(key, jax.numpy.zeros(n), params)
        return jax.lax.scan(generation, state, jax.random.split(key, GENERATIONS))[0].best_fitness

    return lambda: (GENERATIONS, f"f = {float(best(jax.random.key(1))):.4g}")


def against_all(n, target, repeats):
    peers = {peer.__name__: partial(peer, n) for peer in (pycma, fcmaes, modcma)}
    peers["evosax"] = evosax(n)
    for kind, objective in OBJECTIVES.items():
        compare(
            f"CMA-ES, n={n}, {kind} objective",
            partial(ours, objective, n),
            peers,
            target=target,
            repeats=repeats,
            unit="generation",
        )


def cma_10(options):
    for kind, peer, target in [("vectorised", pycma, 10), ("compiled", fcmaes, 1)]:
        compare(
            f"CMA-ES, n=10, {kind} objective",
            partial(ours, OBJECTIVES[kind], 10),
            {peer.__name__: partial(peer, 10)},
            target=target,
            repeats=15,
            unit="generation",
        )


def cma_40(options):
    against_all(40, target=2, repeats=5)


def cma_200(options):
    against_all(200, target=3, repeats=2)


def cma_diagonal(options):
    compare(
        "Diagonal CMA-ES, n=3000, vectorised objective",
        partial(ours, OBJECTIVES["vectorised"], 3000, diagonal=True),
        {"pycma": partial(pycma, 3000, CMA_diagonal=True)},
        repeats=1,
        unit="generation",
    )


def differential(options):
    from scipy.optimize import differential_evolution

    def mine(n):
        objective = OBJECTIVES["vectorised"]
        stream = so.differential_evolution(objective, [(-5, 5)] * n, population=15 * n, seed=1)
        final = so.solve(stream, so.max_iterations(GENERATIONS))
        return final.iteration, f"f = {final.best_value:.4g}"

    def scipy(n):
        result = differential_evolution(
            lambda columns: rosenbrock_rows(columns.T),
            [(-5, 5)] * n,
            maxiter=GENERATIONS,
            tol=0,
            polish=False,
            vectorized=True,
            updating="deferred",
            rng=1,
        )
        return result.nit, f"f = {result.fun:.4g}"

    for n in (3, 10, 40):
        compare(
            f"Differential evolution, n={n}, population {15 * n}, vectorised objective",
            partial(mine, n),
            {"SciPy": partial(scipy, n)},
            target=5,
            repeats=3,
            unit="generation",
        )


def bbob(n, instances=(11, 12, 13)):
    """Evaluations to 1e-8, with IPOP restarts on both sides. This is a count, not a timing."""
    import cma
    import ioh

    def mine(problem, x0, seed):
        stream = so.cma_es(problem, x0=x0, sigma=2, seed=seed)
        goal = so.reached(problem.optimum.y + 1e-8) | so.max_evaluations(20_000 * n)
        so.solve(so.restarts(strategy="ipop")(stream), goal)

    def peer(problem, x0, seed):
        goal = {"ftarget": problem.optimum.y + 1e-8, "maxfevals": 20_000 * n}
        cma.fmin2(problem, x0, 2, {"seed": seed, "verbose": -9, **goal}, restarts=9)

    def evaluations(side, function, instance):
        problem = ioh.get_problem(function, instance, n)
        side(problem, np.random.default_rng(instance).uniform(-4, 4, n), instance)
        return problem.state.evaluations

    print(f"Evaluations to 1e-8 on BBOB's unimodal functions, n={n}")
    ratios = []
    for function in BBOB_UNIMODAL:
        own, others = (
            statistics.mean(evaluations(side, function, each) for each in instances)
            for side in (mine, peer)
        )
        ratios.append(own / others)
        print(f"  f{function:<3} streamopt {own:>8.0f}   pycma {others:>8.0f}   {ratios[-1]:.2f}")
    print(
        f"  geometric mean {statistics.geometric_mean(ratios):.2f} of pycma's (target: at most 1)"
    )


def bbob_10(options):
    bbob(10)


def bbob_20(options):
    bbob(20)


if __name__ == "__main__":
    main(cma_10, cma_40, cma_200, cma_diagonal, differential, bbob_10, bbob_20)
