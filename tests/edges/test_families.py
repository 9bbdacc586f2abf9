"""The built-in families, on what the strategies draw."""

from functools import partial
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings

import streamopt as so
from streamopt import testing
from streamopt.genetic import operators
from streamopt.testing import strategies
from streamopt.testing.strategies import objectives, seeds, spaces

BOXES = spaces("real", "integer", "mixed", "named", "bits")
OPTIMISERS = {
    "cma_es": (so.cma_es, BOXES),
    "differential_evolution": (partial(so.differential_evolution, population=8), BOXES),
    "evolution_strategy": (partial(so.evolution_strategy, parents=2, offspring=6), BOXES),
    "portfolio": (so.portfolio, spaces()),
    "one_plus_one": (so.one_plus_one, BOXES),
    "genetic_algorithm": (partial(so.genetic_algorithm, population=8), spaces()),
    "simulated_annealing": (partial(so.simulated_annealing, moves_per_temperature=8), spaces()),
    "parallel_tempering": (
        partial(so.parallel_tempering, moves_per_temperature=4, chains=3),
        spaces(),
    ),
}


def chained(*problem, seed, **options):
    first = so.genetic_algorithm(*problem, population=12, seed=seed, **options)
    return so.then(lambda s: so.cma_es(*problem, x0=s.best, **options), so.max_iterations(3))(first)


def raced(*problem, seed, **options):
    return so.race(so.cma_es(*problem, **options), so.one_plus_one(*problem, **options), seed=seed)


OPTIMISERS |= {"then": (chained, BOXES), "race": (raced, BOXES)}


@pytest.mark.parametrize("name", OPTIMISERS)
def test_optimisers_obey_the_laws_in_any_space(name):
    optimiser, fitting = OPTIMISERS[name]
    problems = objectives(spaces("real") | fitting)
    assert not testing.check_optimiser(optimiser, problems, examples=10, steps=3).skipped


@pytest.mark.parametrize("optimiser", [so.cma_es, so.differential_evolution])
@settings(max_examples=10)
@given(objectives(spaces("real", max_size=3), convex=True), seeds())
def test_convex_optima_are_found(optimiser, problem, seed):
    stream = optimiser(problem.objective, problem.space, seed=seed, maximize=problem.maximize)
    assert problem.distance(so.solve(stream).best) < 1e-5


@pytest.mark.parametrize("method", ["bisection", "brent", "chandrupatla", "newton"])
@given(strategies.bracketed_functions())
def test_bracketed_roots_are_found(method, case):
    if method == "newton":
        stream = so.newton(case.f, (case.a + case.b) / 2, case.fprime, bracket=(case.a, case.b))
    else:
        stream = getattr(so, method)(case.f, case.a, case.b)
    final = so.solve(testing.invariant(testing.never_widens)(stream))
    assert final.best_value == 0 or final.best == pytest.approx(case.root, rel=2e-15, abs=1e-300)


@pytest.mark.parametrize("assignment", ["soft", "hard"])
@settings(max_examples=25)
@given(strategies.mixture_data(), seeds())
def test_em_never_loses_likelihood(assignment, data, seed):
    k, kind = len(data.mixture.weights), data.mixture.covariance_type
    stream = so.gaussian_mixture(data.rows, k, covariance=kind, assignment=assignment, seed=seed)
    testing.check_em(stream, steps=30)


@settings(max_examples=15)
@given(strategies.mixture_data(strategies.mixtures(separation=10), min_rows=200), seeds())
def test_a_fit_is_as_likely_as_the_truth(data, seed):
    k, kind = len(data.mixture.weights), data.mixture.covariance_type
    final = so.fit_mixture(data.rows, k, covariance=kind, seed=seed)
    assert final.best_value >= data.mixture.log_likelihood(data.rows)


@given(strategies.schedules(responsive=True), seeds())
def test_annealing_is_honest_under_any_schedule(schedule, seed):
    problem = so.problems.queens(12)
    stream = so.cooling(schedule)(so.simulated_annealing(problem, seed=seed))
    for snapshot in islice(testing.invariant(testing.never_worsens)(stream), 15):
        assert snapshot.energy == problem.objective(snapshot.state) >= snapshot.best_value


def test_default_operators_keep_their_spaces():
    numbers = spaces("real").filter(lambda space: set(space) != {(0, 1)})
    testing.check_mutation(operators.polynomial, numbers, examples=30)
    testing.check_crossover(operators.simulated_binary, numbers, examples=30)
    testing.check_mutation(operators.inversion, spaces("permutation"), examples=30)
    testing.check_crossover(operators.order, spaces("permutation"), examples=30)
    testing.check_selection(operators.tournament, examples=30)


def bowl(x):
    return float(x @ x)


SQUARE = [(-1, 2)] * 2
ROWS = np.random.default_rng(0).normal(size=(80, 2))
FACTORIES = {
    "roots": lambda seed: so.brent(lambda x: x**3 - 2, 0, 300),
    "annealing": lambda seed: so.simulated_annealing(so.problems.queens(20), seed=seed),
    "evolution": lambda seed: so.restarts(so.max_iterations(3))(so.cma_es(bowl, SQUARE, seed=seed)),
    "genetic": lambda seed: so.nsga2(lambda x: [bowl(x), x[0]], SQUARE, population=8, seed=seed),
    "mixtures": lambda seed: so.accelerated()(so.gaussian_mixture(ROWS, 2, seed=seed)),
}


@pytest.mark.parametrize("family", FACTORIES)
def test_plain_factories_obey_the_laws_and_resume_in_any_order(family):
    testing.check_laws(FACTORIES[family], examples=1)
    testing.check_resuming(FACTORIES[family], examples=4)
