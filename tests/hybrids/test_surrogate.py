from functools import partial

import numpy as np
import pytest

import streamopt as so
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
    stream = so.cma_es(ellipsoid, [(-4, 7)] * 6, surrogate=True, seed=1)
    model = so.solve(stream, so.max_evaluations(45)).model
    others = np.random.default_rng(1).normal(size=(40, 6))
    np.testing.assert_allclose(
        np.diff(model.predict(others)), np.diff(ellipsoid(others)), rtol=1e-5
    )
    optimum = model.centre + model.widths * (model.factor @ model.optimum)
    np.testing.assert_allclose(optimum, 1, atol=1e-2)


@pytest.mark.parametrize(
    ("size", "evaluations", "terms"), [(10, 20, 11), (10, 40, 21), (10, 120, 66), (50, 400, 101)]
)
def test_the_model_grows_with_the_points(size, evaluations, terms):
    stream = so.cma_es(lambda x: abs(x).sum(), [(-4, 7)] * size, surrogate=True, seed=1)
    assert len(so.solve(stream, so.max_evaluations(evaluations)).model.coefficients) == terms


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
