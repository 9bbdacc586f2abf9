"""What all four methods promise alike."""

from functools import partial
from itertools import islice

import numba
import numpy as np
import pytest
from hypothesis import given, strategies as st

import streamopt as so
from streamopt.problems import rastrigin, rosenbrock

GAUSSIAN = [so.cma_es, so.evolution_strategy, so.one_plus_one]
every = pytest.mark.parametrize("method", [*GAUSSIAN, so.differential_evolution])
gaussian = pytest.mark.parametrize("method", GAUSSIAN)
BOX = [(-5, 5)] * 3


def bowl(x):
    return (x[0] - 1) ** 2 + 2 * (x[1] - 1) ** 2 + 3 * (x[2] - 1) ** 2


compiled_bowl = numba.njit(bowl)


def populations(stream, count=30):
    return np.array([snapshot.population for snapshot in islice(stream, count)])


@every
@pytest.mark.parametrize("transform", [np.log, np.sqrt, lambda f: f**3 + f])
def test_only_the_order_of_values_matters(method, transform):
    expected = populations(method(bowl, BOX, seed=0))
    found = populations(method(lambda x: transform(bowl(x)), BOX, seed=0))
    np.testing.assert_array_equal(found, expected)


@every
def test_every_way_to_evaluate_gives_one_run(method):
    expected = populations(method(bowl, BOX, seed=0))
    for stream in [
        method(so.vectorized(lambda rows: bowl(rows.T)), BOX, seed=0),
        method(compiled_bowl, BOX, seed=0),
        method(lambda x: -bowl(x), BOX, maximize=True, seed=0),
    ]:
        np.testing.assert_array_equal(populations(stream), expected)


@every
def test_ask_and_tell_is_the_stream(method):
    settings = type(method(bowl, BOX).algorithm)(so.Problem(None, BOX))
    snapshot = settings.start(seed=4)
    for expected in islice(method(bowl, BOX, seed=4), 10):
        snapshot = settings.tell(snapshot, [bowl(x) for x in settings.ask(snapshot)])
        assert snapshot == expected


@every
def test_x0_is_evaluated_and_copied(method):
    x0 = np.ones(3)
    stream = method(bowl, BOX, x0=x0, seed=0)
    x0[:] = 4
    assert next(stream).best_value == 0


@every
def test_optimum_on_several_faces(method):
    target = np.array([2, 0.5, -1, 0.25, 3, 0.999])
    objective = so.vectorized(lambda x: np.sum((x - target) ** 2, axis=1))
    final = so.solve(method(objective, [(0, 1)] * 6, seed=0), so.reached(6 + 1e-8))
    np.testing.assert_allclose(final.best, target.clip(0, 1), atol=1e-3)


@every
@pytest.mark.parametrize("bounds", [(-1e30, 1e30), (0, 1e20)])
def test_a_far_too_wide_box_costs_no_digits(method, bounds):
    final = so.solve(method(so.vectorized(lambda x: bowl(x.T)), [bounds] * 3, seed=0))
    np.testing.assert_allclose(final.best, 1, atol=1e-8)


@every
def test_integers(method):
    objective = so.vectorized(lambda x: (x - 3) ** 2 @ np.logspace(0, 2, 8))
    final = so.solve(method(objective, [so.Integer(-100, 100)] * 8, seed=0))
    assert final.best.tolist() == [3] * 8


@every
def test_mixed_named_space(method):
    space = {
        "kind": so.Choice(list("abcdefgh")),
        "other": so.Choice([None, 2.5, "x"]),
        "depth": so.Integer(1, 40),
        "rate": so.Real(1e-8, 1e3, log=True),
    }

    def cost(p):
        wrong = (p["kind"] != "h") + (p["other"] is not None)
        return wrong + (p["depth"] - 40) ** 2 + np.log(p["rate"] / 1e-5) ** 2

    best = so.solve(method(cost, space, seed=0), so.reached(1e-10)).best
    assert dict(best) == {
        "kind": "h",
        "other": None,
        "depth": 40,
        "rate": pytest.approx(1e-5, 1e-4),
    }


@every
def test_migrants_enter_and_lead_the_search(method):
    stream = method(rastrigin(4), seed=0)
    before = so.solve(stream, so.max_iterations(60))
    migrant = np.full((1, 4), 1e-3)
    value = stream.algorithm.problem.values(migrant)
    after = stream.algorithm.admit(before, so.Population(migrant, value, np.zeros(1)))
    assert after.values[0] == value < before.best_value
    assert after.population.shape == before.population.shape
    assert (after.evaluations, after.best_value) == (before.evaluations, before.best_value)
    assert so.solve(so.resume(after)(stream), so.reached(1e-8)).best_value <= 1e-8


@every
def test_permutations_are_refused(method):
    with pytest.raises(TypeError, match="use genetic_algorithm"):
        method(bowl, so.Permutation(3))


@gaussian
@pytest.mark.parametrize("sigma", [1e-9, 1e6, [1, 2, 3]])
def test_no_space_is_needed_and_sigma_may_be_far_off(method, sigma):
    final = so.solve(method(bowl, x0=[100, -100, 0], sigma=sigma, seed=0), so.reached(1e-12))
    assert final.best_value <= 1e-12


@gaussian
def test_a_named_start_needs_no_space(method):
    stream = method(lambda p: (p["a"] - 2) ** 2, x0={"a": 0}, sigma={"a": 1}, seed=0)
    assert so.solve(stream, so.reached(1e-12)).best["a"] == pytest.approx(2, abs=1e-6)


@gaussian
def test_a_start_on_a_plateau(method):
    stream = method(lambda x: min(bowl(x), 30), BOX, x0=[-4, -4, -4], sigma=1e-3, seed=0)
    assert so.solve(stream, so.reached(1e-8)).best_value <= 1e-8


@gaussian
def test_no_lower_bound_is_divergence(method):
    with pytest.raises(so.Failed, match="diverged"):
        so.solve(method(np.sum, x0=[0, 0], sigma=1, seed=0))


@gaussian
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x0": [0, 0]}, "or x0 and sigma"),
        ({"x0": [0, 0], "sigma": 0}, "sigma must be positive"),
        ({"x0": [0, 0], "sigma": [1, np.inf]}, "sigma of coordinate 1"),
        ({"x0": [0, 0], "sigma": [1, 2, 3]}, "sigma has shape"),
    ],
)
def test_bad_starts(method, options, message):
    with pytest.raises(ValueError, match=message):
        method(bowl, **options)


@pytest.mark.parametrize("method", [so.cma_es, partial(so.evolution_strategy, mutation="fixed")])
@given(
    low=st.floats(-1e308, 1e300),
    width=st.floats(0, 1e308) | st.just(np.inf),
    sigma=st.floats(1e-300, 1e300),
)
def test_no_step_leaves_the_box(method, low, width, sigma):
    high = low + width
    settings = method(None, [(low, high)], x0=[low], sigma=sigma).algorithm
    candidates = settings.ask(settings.start(0).changed(sigma=sigma))
    assert np.isfinite(candidates).all()
    assert ((low <= candidates) & (candidates <= high)).all()


@pytest.mark.parametrize(("problem", "most"), [(rastrigin(10), 60_000), (rosenbrock(10), 40_000)])
def test_differential_evolution_adapts_to_separable_and_coupled_problems(problem, most):
    final = so.solve(so.differential_evolution(problem, seed=0), so.reached(1e-8))
    assert final.best_value <= 1e-8
    assert final.evaluations < most


@gaussian
def test_a_schedule_that_reaches_zero_ends_the_run(method):
    stream = so.cooling(so.linear(1, 0, 5), "sigma")(method(bowl, BOX, seed=0))
    final = so.solve(stream)
    assert final.status == "converged"
    assert final.iteration < 20
    assert np.isfinite(final.population).all()
