from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import LinearConstraint, rosen
from scipy.spatial.distance import cdist, pdist
from threadpoolctl import threadpool_info, threadpool_limits

import streamopt as so
from streamopt.hybrids.gaussian_process import fitted

BOX = [(-4, 7)] * 3
MODEL = {
    "kernel": so.Choice(["linear", "rbf", "poly"]),
    "c": so.Real(1e-3, 1e3, log=True),
    "gamma": so.Real(1e-4, 1, log=True, when={"kernel": ["rbf", "poly"]}),
    "degree": so.Integer(1, 64, log=True, when={"kernel": ["poly"]}),
}


def error_rate(p):
    misfit = np.log10(p["c"] / 20) ** 2 + np.log10(p.get("gamma", 1) / 0.01) ** 2
    return round(1 - 1 / (1 + misfit + (p["kernel"] != "rbf")), 2)


def calls(objective, space, **options):
    seen = []

    def noted(x):
        seen.append(tuple(x.items() if isinstance(x, dict) else x.tolist()))
        return objective(x)

    return so.minimize(noted, space, seed=1, **options), seen


def trials(objective, space, **options):
    stream = so.portfolio(objective, space, budget=30, seed=0, **options)
    return so.trials(so.until(so.max_evaluations(30))(stream))


def test_the_process_agrees_with_the_textbook_and_finds_the_coordinate_that_matters():
    rng = np.random.default_rng(0)
    points, others = rng.random((30, 3)), rng.random((5, 3))
    process = fitted(points, np.sin(6 * points[:, 0]), np.zeros(3, bool))
    _, lengths, bends, nugget = process.kernel

    def kernel(*pair):
        a, b = ((x + bends * x * (1 - x)) / lengths for x in pair)
        r, alone = np.sqrt(5) * cdist(a, b), 1 / (1 + 3 * (a[:, None] - b) ** 2)
        return 0.6 * (1 + r + r**2 / 3) * np.exp(-r) + 0.4 * alone.mean(axis=2)

    cross = kernel(points, others)
    weights = np.linalg.solve(kernel(points, points) + nugget * np.eye(30), cross)
    means, deviations = process.predict(others)
    np.testing.assert_allclose(means, process.targets @ weights, atol=1e-8)
    variances = process.variance * (1 - (cross * weights).sum(axis=0))
    np.testing.assert_allclose(deviations**2, variances, atol=1e-8)
    assert 3 * lengths[0] < lengths[1:].min()


@pytest.mark.parametrize("sign", [1, -1])
def test_forty_trials_tune_a_stepped_conditional_model(sign):
    final, seen = calls(lambda p: sign * error_rate(p), MODEL, budget=40, maximize=sign < 0)
    assert sign * final.best_value <= 0.02
    assert (len(set(seen)), final.stepped) == (40, True)


@pytest.mark.parametrize(
    ("objective", "space"),
    [
        (rosen, BOX),
        (rosen, BOX[:2]),
        (lambda x: (x[0] - 1) ** 2, BOX[:1]),
        (lambda x: x @ x, [(-5, 5)] * 2),
        (lambda x: np.abs(x).sum(), BOX[:2]),
        (lambda x: rosen(x.astype(np.float32)), BOX[:2]),
        (lambda x: rosen(x - 1.7e9), [(1.7e9 - 4, 1.7e9 + 7)] * 2),
        (lambda x: so.Result(rosen(x), [1 - x[0] * x[1] / 4]), BOX),
    ],
)
def test_no_point_is_evaluated_twice(objective, space):
    assert len(set(calls(objective, space, budget=500)[1])) == 500


@pytest.mark.parametrize("space", [so.Bits(10), [so.Integer(-4, 7)] * 3, so.Permutation(6)])
def test_with_no_real_coordinate_one_repeat_looks_for_noise(space):
    assert len(set(calls(rosen, space, budget=300)[1])) == 299
    rng = np.random.default_rng(0)
    assert calls(lambda x: rosen(x) + rng.normal(), space, budget=30)[0].noisy


def test_a_chaotic_objective_is_repeated_once_and_is_not_noisy():
    def chaotic(p):
        return error_rate(p) + hash(p["c"] ** 50) % 1009 / 1e5

    final, seen = calls(chaotic, MODEL, budget=40)
    assert (final.noisy, final.best_value, len(set(seen))) == (False, chaotic(final.best), 39)


@pytest.mark.parametrize("space", [BOX, [*BOX, so.Integer(0, 3)]])
def test_noise_is_found_in_a_small_budget_though_poor_points_have_none(space):
    rng = np.random.default_rng(0)
    final, seen = calls(
        lambda x: min(np.sum((x - 1) ** 2) + 0.1 * rng.normal(), 9), space, budget=40
    )
    assert (final.noisy, seen[-3:]) == (True, [tuple(final.best)] * 3)


@pytest.mark.parametrize("space", [BOX, [*BOX, so.Integer(0, 3)]])
def test_a_huge_penalty_hides_no_noise(space):
    rng = np.random.default_rng(0)

    def penalised(x):
        return 1e10 if x[0] > 1.6 else x[1] + 0.01 * rng.normal()

    assert all(so.minimize(penalised, space, budget=60, seed=seed).noisy for seed in range(4))


def test_one_rare_failure_in_the_last_checks_shows_noise():
    outcomes = iter([1] * 297 + [0, 1, 1])
    assert so.minimize(lambda x: next(outcomes), BOX, budget=300, maximize=True, seed=1).noisy


def test_values_near_the_largest_float_under_a_constraint():
    def cliffs(x):
        return so.Result(1.7e308 * float(np.tanh(9 * np.sin(3 * x.sum()))), [np.sin(5 * x[0])])

    for seed in range(4):
        final = so.minimize(cliffs, BOX[:2], budget=150, seed=seed)
        assert final.best_value == cliffs(final.best).value < -1.6e308


def test_a_conditional_space_that_is_used_up_ends_the_run():
    space = {"on": so.Choice([False, True]), "n": so.Integer(1, 20, when={"on": [True]})}
    for budget in (30, 50):
        final, seen = calls(lambda p: abs(p.get("n", 0) - 7), space, budget=budget)
        assert (final.best_value, len(set(seen))) == (0, 21)
        assert (len(seen), final.status) == (22, "converged")


def test_a_space_of_many_aliases_is_tried_once_through():
    space = {
        "n": so.Integer(1, 30, log=True, when={"on": [True]}),
        "m": so.Integer(1, 40, when={"on": [False]}),
        "on": so.Choice([False, True]),
    }
    final, seen = calls(lambda p: abs(p.get("n", 0) - 29), space, budget=80)
    assert (final.best_value, final.status) == (0, "converged")
    assert len(set(seen)) == len(seen[:-1]) == 70


def test_a_rounded_objective_gets_no_near_repeats():
    final, seen = calls(lambda x: round(float(np.abs(x - 1).sum()), 1), BOX, budget=100)
    assert final.stepped
    assert len(seen) - len(np.unique(np.round(seen, 3), axis=0)) <= 3  # Looks for steps and noise.
    assert final.best_value <= 0.2


def test_a_plateau_far_from_a_smooth_well_is_no_step():
    def well(x):
        return min(np.sum((x - 1) ** 2), 4)

    assert next(so.portfolio(well, BOX, seed=1)).stepped
    assert so.minimize(well, BOX, budget=400, seed=1).best_value < 1e-12


def test_a_kept_constraint_is_never_broken():
    limit = LinearConstraint([[1, 1, 1]], ub=1, keep_feasible=True)
    final, seen = calls(lambda x: np.sum((x - 1) ** 2), BOX, constraints=limit, budget=600)
    assert np.sum(seen, axis=1).max() <= 1 + 1e-15
    np.testing.assert_allclose(final.best, 1 / 3, atol=1e-5)


@pytest.mark.parametrize("form", [dict, pd.DataFrame])
@pytest.mark.parametrize("budget", [3, 20])
def test_known_trials_cost_nothing_in_a_widened_space(form, budget):
    table = trials(error_rate, MODEL | {"c": so.Real(1e-3, 1, log=True)})
    final, seen = calls(error_rate, MODEL, known=form(table), budget=budget)
    assert final.evaluations == len(seen) == budget
    assert final.best_value < min(table["value"])
    assert not {dict(each)["c"] for each in seen[:-1]} & set(table["c"]) - {1e-3, 1}


def test_rounded_known_values_are_no_sign_of_noise():
    table = {"x0": [1.1, 3], "x1": [1.2, 3], "value": [0.01, 3604]}
    final, seen = calls(rosen, BOX[:2], known=table, budget=20)
    assert (final.noisy, len(set(seen))) == (False, 20)


@pytest.mark.filterwarnings("ignore:1 of 3 rows are left out")
def test_known_trials_meet_new_bounds_and_constraints():
    table = {"x0": [1, 3, 9], "x1": [1, 3, 9], "value": [0, 8, -1]}
    final, seen = calls(
        lambda x: np.sum((x - 1) ** 2),
        BOX[:2],
        known=table,
        constraints=lambda x: 2 - x[0],
        budget=60,
    )
    np.testing.assert_allclose(final.best, [2, 1], atol=1e-6)
    assert not {(1, 1), (3, 3)} & set(seen)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"x0": [1], "value": [0]}, "lacks the columns"),
        ({"x0": [1, 2], "x1": [1], "value": [0]}, "one length"),
        ({"x0": [9], "x1": [1], "value": [0]}, "outside the space"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(table, message):
    with pytest.raises(ValueError, match=message):
        so.portfolio(rosen, BOX[:2], known=table)


@pytest.mark.parametrize("space", [BOX, so.Permutation(6), [(-4, 7)] * 40])
def test_suggestions_keep_away_from_pending_points_and_within_the_budget(space):
    method = so.Portfolio(so.Problem(None, space), budget=50)
    s, pending, seen = method.start(1), np.empty((0, method.problem.space.size)), []
    while s.status == "running":
        new = method.suggest(s, 5 - len(pending), pending)
        np.testing.assert_array_equal(new, method.suggest(s, 5 - len(pending), pending))
        pending, seen = np.vstack([pending, new]), [*seen, *new]
        done, pending = pending[-2:], pending[:-2]
        values = np.sum((done - 1) ** 2 * np.arange(1, done.shape[1] + 1), axis=1)
        s = method.observe(s, so.Population(done, values, 0 * values))
    assert (s.status, s.evaluations, len(seen)) == ("exhausted", 50, 50)
    assert pdist(seen).min() > 1e-3
    assert space is not BOX or s.best_value < 0.1


@pytest.mark.parametrize(
    ("space", "x0"),
    [
        (so.Permutation(12), None),
        (so.Bits(40), None),
        ([(-4, 7)] * 40, None),
        ([(None, None)] * 3, [-20, 30, 50]),
        ([(None, None)] * 31, np.linspace(1, 4, 31)),
    ],
)
def test_suggestions_learn_in_every_space(space, x0):
    study = so.Study(so.Portfolio(so.Problem(None, space), x0=x0))
    s, values = study.start(1), []
    while len(values) < (48 if study.space.size == 3 else 400):
        s, batch = study.suggest(s, 8)
        goal = np.arange(batch.shape[1]) if isinstance(space, so.Permutation) else 1
        values += np.sum((batch - goal) ** 2, axis=1).tolist()
        s = study.observe(s, batch, values[-8:])
    assert s.best_value < min(values[:8]) / 2  # Random points come nowhere near.


def test_models_on_several_threads_leave_blas_as_it_was():
    def tuned(seed):
        return so.minimize(lambda x: round(x @ x), [(-5, 4)] * 3, budget=25, seed=seed).spent

    tuned(0)
    with threadpool_limits(2, user_api="blas"), ThreadPoolExecutor(3) as pool:
        before = threadpool_info()
        assert all(spent["model"] for spent in pool.map(tuned, range(6)))
        assert threadpool_info() == before
