import numpy as np
import pytest
import scipy.optimize
from scipy.optimize import rosen

import streamopt as so

BOX = [(-2, 3)] * 3
OPTIMISERS = [so.cma_es, so.differential_evolution, so.genetic_algorithm, so.simulated_annealing]


def polish(objective, space, optimiser=so.differential_evolution, **options):
    rough = optimiser(objective, space, seed=1, **options)
    return so.solve(so.polished(so.max_iterations(3))(rough))


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_goes_on_from_any_optimiser(optimiser):
    rough = so.solve(optimiser(rosen, BOX, seed=1), so.max_iterations(3))
    final = polish(rosen, BOX, optimiser)
    assert type(final) is type(rough)
    assert final.status == "converged"
    assert final.evaluations == rough.evaluations + final.memory["polished"].search.evaluations
    assert final.evaluations < rough.evaluations + 400
    np.testing.assert_allclose(final.best, 1, atol=1e-7)


def test_by_default_it_waits_for_the_end_of_the_run():
    alone = so.solve(so.genetic_algorithm(rosen, BOX, population=10, seed=1))
    final = so.solve(so.polished()(so.genetic_algorithm(rosen, BOX, population=10, seed=1)))
    np.testing.assert_array_equal(final.population, alone.population)
    assert final.best_value < 1e-12 < alone.best_value


def test_after_restarts():
    restarted = so.restarts(so.max_iterations(1))(so.cma_es(rosen, BOX, seed=1))
    final = so.solve(so.polished()(restarted))
    assert final.memory["restarts"].count == 9
    assert final.best_value < 1e-12


def test_before_restarts_each_run_is_polished():
    stream = so.pipe(
        so.genetic_algorithm(rosen, BOX, population=4, seed=1), so.polished(), so.restarts()
    )
    assert so.solve(stream, lambda s: s.memory["restarts"].over).best_value < 1e-12


def test_bounds_that_bind_agree_with_scipy():
    rng = np.random.default_rng(0)
    matrix, target = rng.normal(size=(12, 8)), 3 * rng.normal(size=12)
    final = polish(lambda x: np.sum((matrix @ x - target) ** 2), [(0, 1)] * 8)
    expected = scipy.optimize.lsq_linear(matrix, target, (0, 1), method="bvls").x
    np.testing.assert_allclose(final.best, expected, atol=1e-6)


def test_an_equality_that_the_optimiser_never_met():
    """Problem 71 of Hock and Schittkowski."""
    limits = [lambda x: 25 - x.prod(), scipy.optimize.NonlinearConstraint(lambda x: x @ x, 40, 40)]
    final = polish(lambda x: x[0] * x[3] * x[:3].sum() + x[2], [(1, 5)] * 4, constraints=limits)
    assert final.violation == 0
    assert final.best_value == pytest.approx(17.0140173, rel=1e-6)


@pytest.mark.parametrize("bound", [1e6, 1e20])
def test_bounds_that_stand_for_none(bound):
    final = polish(rosen, [(-bound, bound)] * 3, so.cma_es, x0=[-1, 2, 2], sigma=0.5)
    np.testing.assert_allclose(final.best, 1, atol=1e-7)


@pytest.mark.parametrize("optimum", [1e9, 1e12, -1e20])
@pytest.mark.parametrize("n", [1, 3])
def test_a_slope_that_rounding_hides_at_the_start(optimum, n):
    final = polish(lambda x: np.sum((x - optimum) ** 2), None, so.cma_es, x0=[2] * n, sigma=1)
    np.testing.assert_allclose(final.best, optimum, rtol=1e-6)


def test_a_step_is_no_optimum():
    final = polish(lambda x: round(rosen(x), 2), None, so.cma_es, x0=[-1.2, 1], sigma=0.1)
    assert final.status == "exhausted"


def test_values_in_single_precision():
    final = polish(lambda x: np.float32(5 + np.sum((x - 1) ** 2)), BOX)
    assert final.status == "converged"
    np.testing.assert_allclose(final.best, 1, atol=3e-3)


def test_whole_coordinates_stay():
    space = {"n": so.Integer(2, 3), "x": so.Real(1e-3, 10, log=True)}
    final = polish(lambda p: -((p["x"] ** p["n"] - 2) ** 2), space, maximize=True)
    assert final.best["x"] == pytest.approx(2 ** (1 / final.best["n"]))


@pytest.mark.parametrize(
    ("stream", "message"),
    [
        (so.brent(np.sin, 3, 4), "needs an optimiser"),
        (so.nsga2(lambda x: x[:2], BOX), "one objective"),
        (so.genetic_algorithm(sum, so.Bits(4)), "real coordinates"),
        (so.polished()(so.cma_es(rosen, BOX)), "already"),
    ],
)
def test_streams_that_it_does_not_fit(stream, message):
    with pytest.raises(ValueError, match=message):
        so.polished()(stream)
