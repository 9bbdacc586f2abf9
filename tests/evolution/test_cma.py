from itertools import islice

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats

import streamopt as so
from streamopt.evolution.cma_update import SIGMA, parameters
from streamopt.problems import ellipsoid, rosenbrock, sphere
from streamopt.support.linalg import condition_of, updated_factor


def cost_of(problem, **options):
    """The median number of evaluations that reach 1e-8."""
    finals = [so.solve(so.cma_es(problem, seed=s, **options), so.reached(1e-8)) for s in range(3)]
    assert all(final.best_value <= 1e-8 for final in finals)
    return np.median([final.evaluations for final in finals])


def test_published_constants():
    weights, (rates,), _ = parameters(10, so.CMAES(sphere(10)).offspring)
    assert 1 / np.sum(weights[SIGMA] ** 2) == pytest.approx(3.16730, abs=1e-5)
    assert rates.c_sigma == pytest.approx(5.1673 / 18.1673, abs=1e-5)


@pytest.mark.parametrize(
    ("problem", "most"),
    [
        (sphere(10), 1500),
        (ellipsoid(20), 5500),
        (ellipsoid(10, rotated=True), 6000),
        (ellipsoid(10, 1e14, rotated=True), 16_000),
        (rosenbrock(3), 1800),
    ],
)
def test_evaluations_needed(problem, most):
    assert cost_of(problem) < most


@pytest.mark.parametrize("population", [2, 3, 500])
def test_any_population_works(population):
    assert cost_of(ellipsoid(4, 1e3, rotated=True), population=population) < 30_000


def test_covariance_learns_the_inverse_hessian():
    hessian = np.array([[1000.0, 990, 0], [990, 1000, 0], [0, 0, 1]])
    stream = so.cma_es(lambda x: x @ hessian @ x, x0=[1, 2, 3], sigma=1, population=50, seed=0)
    final = so.solve(stream, so.max_iterations(40))
    eigenvalues = np.linalg.eigvals(final.covariance @ hessian).real
    assert eigenvalues.max() / eigenvalues.min() < 4


def test_candidates_follow_mean_and_covariance():
    stream = so.cma_es(ellipsoid(3, 100, rotated=True), seed=0)
    snapshot = so.solve(stream, so.max_iterations(60))
    candidates = stream.algorithm.ask(snapshot.changed(offspring=20_000))
    root = np.linalg.cholesky(snapshot.covariance)
    white = np.linalg.solve(root, (candidates - snapshot.mean).T)
    np.testing.assert_allclose(np.cov(white), np.eye(3), atol=0.04)
    assert stats.kstest(white[0], "norm").pvalue > 0.01


def test_diagonal_search_holds_nothing_quadratic():
    assert cost_of(ellipsoid(60), diagonal=True) < 20_000
    first = next(so.cma_es(sphere(20_000), diagonal=True, seed=0))
    assert first.factor.size == first.pending.size == 0
    with pytest.raises(ValueError, match="diagonal=True"):
        so.cma_es(sphere(20_000))


@pytest.mark.parametrize("objective", [lambda x: 0, lambda x: x[0] ** 2, lambda x: x.sum() ** 2])
def test_degenerate_objectives_end_with_a_finite_state(objective):
    final = so.solve(so.cma_es(objective, [(-5, 5)] * 4, seed=0))
    assert final.status == "converged"
    assert final.best_value < 1e-20
    assert np.isfinite(final.covariance).all()


def test_noise_ends_by_stagnation_with_a_good_mean():
    rng = np.random.default_rng(0)
    noisy = so.vectorized(lambda x: np.sum((x - 1) ** 2, axis=1) + 0.01 * rng.normal(size=len(x)))
    final = so.solve(so.cma_es(noisy, [(-5, 5)] * 3, population=30, seed=0))
    np.testing.assert_allclose(final.mean, 1, atol=0.05)


def test_fixed_coordinates_and_choices_have_no_variance():
    space = {"a": (0, 4), "b": (2, 2), "c": so.Choice(["x", "y"]), "d": (0, 8)}
    settings = so.CMAES(so.Problem(None, space))
    np.testing.assert_array_equal(settings.start(0).covariance, np.diag([1, 0, 0, 4]))


def test_options_are_drawn_by_their_odds():
    space = {"a": so.Choice([*"uv"]), "x": (0, 1), "b": so.Choice([*"wxyz"])}
    settings = so.CMAES(so.Problem(None, space), population=20_000)
    odds = np.array([[0.9, 0.1, 0, 0], [0.1, 0.2, 0.3, 0.4]])
    drawn = settings.ask(settings.start(0).changed(odds=odds))
    for name, options, shares in zip("ab", ["uv", "wxyz"], odds, strict=True):
        found = [np.mean([each[name] == option for each in drawn]) for option in options]
        assert found == pytest.approx(shares[: len(options)], abs=0.01)


def test_resume_follows_the_snapshots_population_and_shape():
    whole = list(islice(so.cma_es(sphere(4), population=20, diagonal=True, seed=0), 6))
    resumed = so.resume(whole[2])(so.cma_es(sphere(4)))
    assert list(islice(resumed, 4)) == whole[2:]


@given(size=st.integers(1, 12), seed=st.integers(0, 99), strength=st.sampled_from([0.02, 5.0]))
def test_factor_update_against_dense_algebra(size, seed, strength):
    rng = np.random.default_rng(seed)
    factor = np.tril(rng.normal(size=(size, size)) / size) + 2 * np.eye(size)
    factor.setflags(write=False)
    change = strength * rng.normal(size=(size, size))
    change += change.T
    scales = np.ones(size)
    unit = updated_factor(factor, np.tril(change), scales, np.empty((0, size)))
    relative = np.linalg.solve(factor, scales[:, None] * unit)
    applied = relative @ relative.T - np.eye(size)
    share = applied[0, 0] / change[0, 0]
    np.testing.assert_allclose(applied, share * change, atol=1e-9)
    np.testing.assert_allclose(np.linalg.norm(unit, axis=1), 1)
    allowed = min(1, 0.75 / max(-np.linalg.eigvalsh(change)[0], 1e-9))
    assert 0.79 * allowed < share <= allowed + 1e-9


@pytest.mark.parametrize("condition", [1, 30, 1e6])
def test_condition_estimate(condition):
    axes = stats.ortho_group.rvs(8, random_state=0) * condition ** np.linspace(0, 1, 8)
    factor = np.linalg.qr(axes.T)[1].T.copy()
    assert 0.7 * condition < condition_of(factor) < 1.001 * condition


def test_a_surrogate_saves_evaluations():
    problem = ellipsoid(5, rotated=True)
    assert cost_of(problem, surrogate=True) < cost_of(problem) / 2
