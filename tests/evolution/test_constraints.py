"""Optima on the edges of constraints, against closed forms and published values."""

from itertools import islice

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint
from scipy.stats import ortho_group

import streamopt as so

every = pytest.mark.parametrize(
    "method", [so.cma_es, so.evolution_strategy, so.one_plus_one, so.differential_evolution]
)
squares = so.vectorized(lambda x: np.sum(x**2, axis=1))
total = so.vectorized(lambda x: x.sum(axis=1))


@every
def test_several_active_constraints(method):
    normals = ortho_group.rvs(8, random_state=0)[:, :4]
    walls = so.vectorized(lambda x: 1 - x @ normals)
    final = so.solve(
        method(squares, [(-5, 5)] * 8, constraints=walls, seed=0), so.reached(4 + 1e-8)
    )
    np.testing.assert_allclose(final.best, normals.sum(axis=1), atol=1e-3)


@every
def test_a_curved_equality_in_tiny_units(method):
    unit = 2.0**-40
    ball = NonlinearConstraint(squares, 3 * unit**2, 3 * unit**2)
    final = so.solve(
        method(total, [(-5 * unit, 5 * unit)] * 3, constraints=ball, seed=0),
        so.reached(-3 * unit * (1 - 1e-10)),
    )
    np.testing.assert_allclose(final.best, -unit, rtol=1e-4)


@every
def test_an_equality_and_an_inequality_in_one_constraint_with_a_bound_active(method):
    target = np.array([1.0, 0.6, 0.4, -1.0])
    both = LinearConstraint([[1, 1, 1, 1], [1, 0, 0, 0]], [1, -np.inf], [1, 0.5])
    stream = method(lambda x: np.sum((x - target) ** 2), [(0, 1)] * 4, constraints=both, seed=0)
    final = so.solve(stream, so.reached(1.375 + 1e-8))
    np.testing.assert_allclose(final.best, [0.5, 0.35, 0.15, 0], atol=1e-3)


@every
def test_repair_keeps_to_a_mixed_space(method):
    space = {"count": so.Integer(1, 9), "size": so.Real(1e-3, 1e3, log=True), "one": (1, 1)}

    def volume(p):
        assert 1e-3 <= p["size"] <= 1e3
        assert p["one"] == 1
        return p["count"] * p["size"] ** 2

    fixed = NonlinearConstraint(volume, 16, 16)
    stream = method(lambda p: p["count"] + 4 * p["size"], space, constraints=fixed, seed=0)
    final = so.solve(stream, so.reached(12 + 1e-6))
    assert dict(final.best) == {"count": 4, "size": pytest.approx(2, 1e-5), "one": 1}


@pytest.mark.parametrize("wall", [lambda x: float(x[0] < 1), lambda x: np.nan if x[0] < 1 else -1])
def test_constraints_with_no_slope(wall):
    stream = so.evolution_strategy(squares, [(-5, 5)] * 2, parents=5, constraints=wall, seed=0)
    assert so.solve(stream, so.reached(1 + 1e-6)).best_value == pytest.approx(1, 1e-5)


def test_a_noisy_constraint_leaves_ask_repeatable():
    rng = np.random.default_rng(0)
    stream = so.evolution_strategy(
        squares, [(-5, 5)] * 2, constraints=lambda x: 1 - x[0] + 0.01 * rng.normal(), seed=0
    )
    for snapshot in islice(stream, 3):
        np.testing.assert_array_equal(
            stream.algorithm.ask(snapshot), stream.algorithm.ask(snapshot)
        )


def test_an_equality_over_hundreds_of_coordinates():
    budget = NonlinearConstraint(total, 100, 100)
    first = next(so.cma_es(squares, [(-5, 5)] * 300, constraints=budget, diagonal=True, seed=0))
    np.testing.assert_allclose(first.population.sum(axis=1), 100)


@pytest.mark.parametrize(
    "join",
    [
        lambda stream: stream,
        so.restarts(so.max_iterations(2)),
        lambda stream: so.islands([stream] * 2, every=2),
        lambda stream: so.race(stream, stream),
    ],
)
@pytest.mark.parametrize(
    "method",
    [
        so.cma_es,
        so.differential_evolution,
        so.one_plus_one,
        so.evolution_strategy,
        so.genetic_algorithm,
    ],
)
def test_constraint_calls_are_counted(method, join):
    calls = []

    def wall(x):
        calls.append(x)
        return 1 - x[0]

    for snapshot in islice(join(method(squares, [(-5, 5)] * 2, constraints=wall, seed=0)), 12):
        assert snapshot.constraint_calls == len(calls)
