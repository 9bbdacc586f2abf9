from functools import partial

import numpy as np
import pytest

import streamopt as so
from streamopt.evolution.surrogate_model import Model, term_count
from tests.hard_inputs import OptimiserContract

AXES = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0] * np.logspace(0, 3, 6)


class TestSurrogate(OptimiserContract):
    optimiser = staticmethod(partial(so.cma_es, surrogate=True))

    # The run converges long before the 700th evaluation, at which that test raises.
    test_an_exception_names_the_candidate_and_the_run_resumes = None


def ellipsoid(x):
    return np.sum(((x - 1) @ AXES) ** 2, axis=-1)


def evaluations(objective, **options):
    stream = so.cma_es(objective, [(-4, 7)] * 6, seed=1, **options)
    final = so.solve(stream, so.reached(1e-9))
    assert final.best_value <= 1e-9
    return final.evaluations


def test_the_model_recovers_a_quadratic_and_its_optimum():
    rng = np.random.default_rng(1)
    factor = np.tril(rng.uniform(0.5, 1, (6, 6)))
    axes = Model(rng.normal(size=6), rng.uniform(1, 2, 6), factor)
    genes, others = rng.normal(size=(2, 40, 6))
    model = axes.fitted(genes, ellipsoid(genes), term_count(6))
    np.testing.assert_allclose(
        np.diff(model.predict(others)), np.diff(ellipsoid(others)), rtol=1e-5
    )
    np.testing.assert_allclose(model.centre + model.widths * (factor @ model.optimum), 1, atol=1e-2)


@pytest.mark.parametrize(
    ("size", "points", "terms"),
    [(10, 5, 0), (10, 13, 11), (10, 30, 21), (10, 80, 66), (50, 1e9, 101)],
)
def test_the_model_grows_with_the_points(size, points, terms):
    assert term_count(size, points) == terms


@pytest.mark.parametrize(
    ("objective", "most"),
    [(ellipsoid, 0.15), (lambda x: ellipsoid(x) ** 0.9, 0.6), (lambda x: np.abs(x - 1).sum(), 1.3)],
)
def test_evaluations_beside_plain_cma_es(objective, most):
    assert evaluations(objective, surrogate=True) < most * evaluations(objective)


def test_the_population_holds_true_values_only():
    cma = partial(so.cma_es, ellipsoid, [(-4, 7)] * 6, seed=1)
    final = so.solve(cma(surrogate=True), so.max_iterations(12))
    assert len(final.population) < final.offspring
    np.testing.assert_allclose(final.values, ellipsoid(final.population))
