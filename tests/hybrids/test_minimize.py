import itertools
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import attrs
import numpy as np
import pytest
import scipy.optimize
from scipy.optimize import rosen

import streamopt as so
from examples import welded_beam as example
from streamopt.problems.designs import pressure_vessel, spring, welded_beam

BOX = [(-4, 7)] * 4
MIXED = {
    "rate": so.Real(1e-6, 1, log=True),
    "depth": so.Integer(1, 40),
    "kind": so.Choice(["a", "b", "c"]),
}


def rastrigin(x):
    return np.sum(x**2 + 10 * (1 - np.cos(2 * np.pi * x)))


def mixed_cost(p):
    return np.log(p["rate"] * p["depth"] / 0.1) ** 2 + abs(p["depth"] - 7) + (p["kind"] != "c")


def tour_length(order):
    corners = np.exp(2j * np.pi * order / len(order))
    return np.abs(corners - np.roll(corners, 1)).sum()


@pytest.mark.parametrize("budget", [1, 2, 4, 7, 23, 301])
@pytest.mark.parametrize(
    ("objective", "space"),
    [
        (rosen, BOX),
        (rastrigin, BOX),
        (mixed_cost, MIXED),
        (rosen, so.Bits(20)),
        (tour_length, so.Permutation(9)),
    ],
)
def test_spends_exactly_its_budget(objective, space, budget):
    values = []
    final = so.minimize(
        lambda x: values.append(objective(x)) or values[-1], space, budget=budget, seed=1
    )
    assert len(values) == final.evaluations == budget
    assert final.best_value == min(values)


def test_the_default_budget_is_kept_too():
    assert so.minimize(rosen, BOX[:2], seed=1).evaluations == 2000


@pytest.mark.parametrize("budget", [0, -5, 2.5])
def test_a_bad_budget_is_refused(budget):
    with pytest.raises(ValueError, match="budget"):
        so.minimize(rosen, BOX, budget=budget)


def test_a_sum_of_many_peaked_terms():
    final = so.minimize(rastrigin, [(-4, 7)] * 8, budget=1000, seed=1)
    assert final.separable
    assert final.best_value < 1e-9


def test_an_ill_conditioned_valley():
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0] * np.logspace(0, 4, 6)
    final = so.minimize(lambda x: np.sum(((x - 1) @ axes) ** 2), [(-4, 7)] * 6, budget=400, seed=1)
    assert not final.separable
    np.testing.assert_allclose(final.best, 1, atol=1e-6)


def test_on_steps_no_differences_are_taken():
    final = so.minimize(lambda x: np.sum(np.rint(3 * np.cumsum(x)) ** 2), BOX, budget=1000, seed=1)
    assert (final.best_value, final.stepped) == (0, True)
    assert final.spent["local"] == final.spent["polish"] == 0


def test_maximizes():
    final = so.minimize(lambda x: 3 - rosen(x), BOX, budget=800, maximize=True, seed=1)
    assert final.best_value == pytest.approx(3, abs=1e-9)


@pytest.mark.parametrize(
    ("design", "optimum"),
    [(spring, 0.01266523), (welded_beam, 1.724852), (pressure_vessel, 6059.714)],
)
def test_published_design_optima(design, optimum):
    final = so.minimize(design(), seed=1)
    assert final.violation == 0
    assert final.best_value == pytest.approx(optimum, rel=1e-5)


@pytest.mark.parametrize(
    ("limits", "optimum"),
    [
        ([lambda x: x[0], lambda x: x.sum() - 1], [0, 0.5, 0.5]),
        ([lambda x: x.sum() - 1, lambda x: 1 - x.sum()], [1 / 3] * 3),
    ],
)
def test_constraints_that_leave_no_interior(limits, optimum):
    final = so.minimize(
        lambda x: np.sum((x - 1) ** 2), [(0, 9)] * 3, constraints=limits, budget=300, seed=1
    )
    np.testing.assert_allclose(final.best, optimum, atol=1e-6)


def test_a_cost_that_falls_for_ever_only_outside_the_constraints():
    final = so.minimize(np.prod, x0=[1, 1, 1], constraints=lambda x: x @ x - 3, budget=900, seed=2)
    assert final.best_value == pytest.approx(-1)


def test_a_cost_that_falls_for_ever_inside_them():
    with pytest.raises(so.Failed, match="diverged"):
        so.minimize(lambda x: x[0], x0=[1, 2], constraints=lambda x: 1 - x[0] - 3 * x[1], seed=2)


def test_an_objective_that_is_undefined_outside_a_small_feasible_region():
    def outside(x):
        return np.sum((x - 6) ** 2) - 1

    final = so.minimize(
        lambda x: np.nan if outside(x) > 0 else x.sum(),
        [(-5, 9)] * 6,
        constraints=outside,
        budget=1200,
        seed=1,
    )
    assert final.best_value == pytest.approx(36 - np.sqrt(6), rel=1e-4)


def test_integers_keep_to_an_equality():
    weights, counts = np.arange(1, 6), np.zeros(5, int)
    for _ in range(120):  # On a convex sum, it is best to give each unit where it costs least.
        counts[np.argmin(weights * (2 * counts + 1))] += 1
    total = {"type": "eq", "fun": lambda x: x.sum() - 120}
    space = [so.Integer(0, 100)] * 5
    final = so.minimize(lambda x: weights @ x**2, space, constraints=total, budget=1500, seed=1)
    assert final.best_value == weights @ counts**2


def least_above_a_limit(known):
    def simulate(p):
        return so.Result(p["x"], [0.05 - p["x"]])

    return so.minimize(simulate, {"x": (0, 1)}, known=known, budget=20, seed=0)


def test_a_fresh_result_replaces_known_ones_from_before_a_limit_was_tightened():
    known = {"x": [0.01, 0.02, 0.03, 0.5], "value": [0.01, 0.02, 0.03, 0.5]}
    with pytest.warns(UserWarning, match="set aside"):
        final = least_above_a_limit(known)
    assert final.best["x"] == pytest.approx(0.05)


def test_a_fresh_result_replaces_a_known_value():
    known = {"x": [0.3, 0.9], "value": [-5, 0.9]}
    with pytest.warns(UserWarning, match="replaces it"):
        final = least_above_a_limit(known)
    assert final.best_value == pytest.approx(0.05)


def test_a_long_run_takes_large_batches_and_repeats_no_point():
    points = []
    final = so.minimize(lambda x: points.append(x.tobytes()) or rosen(x), BOX, budget=8000, seed=1)
    assert final.best_value < 1e-12 and len(set(points)) == 8000
    assert final.iteration < 2000


def test_the_example(capsys):
    runpy.run_path(example.__file__, run_name="__main__")
    assert "cost 1.72485 at" in capsys.readouterr().out


def test_mixed_space():
    best = so.minimize(mixed_cost, MIXED, budget=600, seed=1).best
    assert best == {"rate": pytest.approx(0.1 / 7), "depth": 7, "kind": "c"}


def test_bits():
    final = so.minimize(
        lambda x: np.abs(np.diff(x)).sum(), so.Bits(24), budget=1500, maximize=True, seed=1
    )
    assert final.best_value == 23


def test_permutation():
    final = so.minimize(tour_length, so.Permutation(12), budget=1500, seed=1)
    assert final.best_value == pytest.approx(24 * np.sin(np.pi / 12))


@pytest.mark.parametrize(
    ("space", "everything"),
    [
        (so.Permutation(5), itertools.permutations(range(5))),
        (
            [so.Integer(-3, 30), (2, 2), so.Integer(0, 2)],
            itertools.product(range(-3, 31), [2], range(3)),
        ),
    ],
)
def test_a_small_space_is_tried_once_through(space, everything):
    seen = []
    so.minimize(lambda x: seen.append(tuple(x.tolist())) or 0, space)
    assert sorted(seen[:-1]) == list(everything)


def test_a_small_space_whose_first_half_is_invalid():
    assert so.minimize(lambda x: x.sum() if x[-1] else np.nan, so.Bits(11)).best_value == 1


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_extreme_values(scale):
    final = so.minimize(lambda x: scale * float(rosen(x)), BOX[:2], budget=900, seed=1)
    np.testing.assert_allclose(final.best, 1, atol=1e-4)


def test_noise_is_noticed_and_no_differences_are_taken():
    rng = np.random.default_rng(0)
    final = so.minimize(lambda x: x @ x + 0.1 * rng.normal(), BOX, budget=1500, seed=1)
    assert final.noisy
    assert final.spent["cma_es"] == sum(final.spent.values())
    assert final.best @ final.best < 0.1


def test_with_no_bounds_it_starts_at_x0():
    seen = []
    final = so.minimize(lambda x: seen.append(x) or rosen(x / 100), x0=[-1, 0], budget=600, seed=1)
    assert seen[0].tolist() == [-1, 0]
    np.testing.assert_allclose(final.best, 100, rtol=1e-6)


@pytest.mark.parametrize(("space", "x0"), [([(-1e20, 1e20)] * 2, [-1, 2]), (None, [1e-20, 0])])
def test_a_box_or_start_that_says_nothing_of_the_scale(space, x0):
    assert so.minimize(rosen, space, x0=x0, budget=900, seed=1).best_value < 1e-12


def test_no_bounds_and_no_x0():
    with pytest.raises(ValueError, match=r"coordinate 1 is unbounded.*x0"):
        so.minimize(rosen, [(0, 1), (0, None)])


def test_an_objective_with_no_lower_bound_fails():
    with pytest.raises(so.Failed, match="diverged"):
        so.minimize(np.sum, x0=[1, 2], seed=1)


@pytest.mark.parametrize("box", [(1e9, 1e9 + 1), (-1e-200, 3e-200), (-1e300, 1e300)])
def test_extreme_boxes(box):
    low, high = box
    final = so.minimize(
        lambda x: rosen(3 * ((x - low) / (high - low))), [box] * 2, budget=700, seed=1
    )
    assert final.best_value < 1e-8


def test_a_parallel_objective_gives_the_same_run():
    with ThreadPoolExecutor(2) as executor:
        spread = so.minimize(so.parallel(rosen, executor), BOX, budget=200, seed=1)
    assert spread == so.minimize(rosen, BOX, budget=200, seed=1)


def test_ask_and_tell_give_the_same_run():
    problem = spring()
    settings = so.Portfolio(attrs.evolve(problem, objective=None), budget=200)
    snapshot = settings.start(seed=1)
    while snapshot.status == "running":
        snapshot = settings.tell(snapshot, [problem.objective(x) for x in settings.ask(snapshot)])
    assert snapshot == so.minimize(problem, budget=200, seed=1).changed(stopped_by=())


@pytest.mark.parametrize("budget", [3, 43, 50])
@pytest.mark.parametrize("status", ["exhausted", "converged"])
def test_a_spent_run_goes_on_under_a_larger_budget(budget, status):
    spent = so.minimize(rosen, BOX, budget=budget, seed=1).changed(status=so.Status(status))
    assert so.solve(so.resume(spent)(so.portfolio(rosen, BOX, budget=budget))).evaluations == budget
    final = so.solve(so.resume(spent)(so.portfolio(rosen, BOX, budget=800)))
    assert (final.evaluations, final.status) == (800, "exhausted")
    assert final.best_value < 1e-9


def test_a_finished_run_of_the_first_version_goes_on():
    saved = so.load(Path(__file__).with_name("finished_portfolio.ckpt"))
    assert (saved.evaluations, saved.status, saved.best_value > 0.1) == (30, "converged", True)
    final = so.solve(so.resume(saved)(so.portfolio(rosen, BOX, budget=800)))
    assert (final.evaluations, final.status) == (800, "exhausted")
    assert final.best_value < 1e-9


@pytest.mark.parametrize(("before", "after"), [(100, 300), (300, 200)])
def test_resuming_with_a_budget_that_calls_for_other_members(before, after):
    begun = so.solve(so.portfolio(sum, so.Bits(8), budget=before, seed=1), so.max_iterations(1))
    final = so.solve(so.resume(begun)(so.portfolio(sum, so.Bits(8), budget=after)))
    assert begun.evaluations < final.evaluations <= after
    assert final.best_value == 0


def test_only_a_space_that_was_tried_whole_has_converged():
    assert so.minimize(rosen, BOX, budget=1).status == "exhausted"
    assert so.minimize(rosen, so.Bits(3), budget=8).status == "converged"


@pytest.mark.parametrize("seed", range(3))
def test_three_exponentials(seed):
    t = np.linspace(0, 1.15, 24)
    data = np.round(0.1 * np.exp(-t) + 0.9 * np.exp(-3 * t) + 1.5 * np.exp(-5 * t), 4)

    @np.errstate(all="ignore")
    def error(p):
        return np.sum((p[::2] @ np.exp(-np.outer(p[1::2], t)) - data) ** 2)

    final = so.minimize(error, x0=[0.5, 0.7, 3.6, 4.2, 4, 6.3], budget=2500, seed=seed)
    assert final.best_value == pytest.approx(1.1256e-8, rel=1e-4)


@pytest.mark.parametrize(
    ("objective", "space", "x0"),
    [
        (lambda x: -x[0], [(0, np.inf)], [1]),
        (lambda x: x[0] + (x[0] - x[1]) ** 2, None, [0, 0]),
        (lambda x: x[0] + (x[0] - 3 * x[1]) ** 2, None, [1, 2]),
        (lambda x: (x[1] - 5) ** 2 - np.log(x[0]), [(1, np.inf), (0, 9)], [2, 2]),
        (np.errstate(over="ignore")(lambda x: -np.exp(x[0])), None, [0]),
    ],
)
def test_a_runaway_fails(objective, space, x0):
    with pytest.raises(so.Failed, match="diverged"):
        so.minimize(objective, space, x0=x0, budget=600, seed=1)
    rough = so.cma_es(objective, space, x0=x0, sigma=1, seed=1)
    with pytest.raises(so.Failed, match="diverged"):
        so.solve(so.polished(so.max_iterations(2))(rough))


@pytest.mark.parametrize("optimum", [2e17, 6e23, 1e40])
@pytest.mark.parametrize("scale", [np.log, float])
def test_a_distant_optimum_is_no_runaway(optimum, scale):
    final = so.minimize(
        lambda x: (scale(x[0]) - scale(optimum)) ** 2, [(1, np.inf)], x0=[2], seed=1
    )
    assert final.best[0] == pytest.approx(optimum)


def test_noise_in_a_space_that_is_tried_whole():
    rng = np.random.default_rng(0)
    final = so.minimize(lambda x: 0.1 * x.sum() + rng.normal(), so.Bits(8), budget=2000, seed=1)
    assert (final.noisy, final.status, final.evaluations) == (True, "exhausted", 2000)
    assert final.best_value == pytest.approx(0.1 * final.best.sum(), abs=0.2)


@pytest.mark.parametrize("seed", range(6))
def test_noise_that_often_ties(seed):
    rng, values = np.random.default_rng(seed), []

    def bowl(x):
        # The opening is all ties.
        values.append(x @ x + 2 * rng.integers(-1, 2) * (len(values) > 6))
        return values[-1]

    final = so.minimize(bowl, [(-5, 5)] * 3, budget=300, seed=seed)
    assert (final.noisy, final.outcome) == (True, "running")
    assert final.best_value == pytest.approx(np.mean(values[-final.current.evaluations :]))


def test_a_rare_valid_region_is_sought_until_the_budget_is_spent():
    def ascending(x):
        return np.sum((x - np.arange(6) / 2) ** 2) if (np.diff(x) > 0).all() else np.nan

    assert so.minimize(ascending, [(-5, 5)] * 6, budget=10_000, seed=1).best_value < 1e-12
    with pytest.raises(so.Failed, match="no valid value in 900 evaluations"):
        so.minimize(lambda x: np.nan, BOX, budget=900)


@pytest.mark.parametrize("first", [4.0, np.nan])
@pytest.mark.parametrize("sign", [1, -1])
def test_under_noise_the_best_value_is_an_unbiased_estimate(first, sign):
    rng, errors = np.random.default_rng(0), []

    def bowl(x):
        return sign * ((np.sum((x - 1) ** 2) if x.any() else first) + rng.normal())

    for seed in range(4):
        final = so.minimize(bowl, [(-5, 5)] * 4, budget=1000, maximize=sign < 0, seed=seed)
        true = np.sum((final.best - 1) ** 2)
        assert (final.noisy, final.evaluations, true < 0.4) == (True, 1000, True)
        errors.append(sign * final.best_value - true)
    assert abs(np.mean(errors)) < 0.3


@pytest.mark.parametrize("seed", range(4))
def test_a_random_quadratic_programme_agrees_with_slsqp(seed):
    rng = np.random.default_rng(seed)
    matrix, target, normals = (
        rng.normal(size=(6, 4)),
        3 * rng.normal(size=6),
        rng.normal(size=(3, 4)),
    )

    def cost(x):
        return np.sum((matrix @ x - target) ** 2)

    limits = scipy.optimize.LinearConstraint(normals, ub=0.5)
    final = so.minimize(cost, BOX, constraints=limits, budget=300, seed=seed)
    expected = scipy.optimize.minimize(cost, np.zeros(4), bounds=BOX, constraints=limits, tol=1e-12)
    assert final.best_value == cost(final.best) == pytest.approx(expected.fun, rel=1e-6)
    assert (normals @ final.best <= 0.5 + 1e-12).all()


class TestScipyMethod:
    def minimize(self, objective, x0, **options):
        settings = {"maxfev": 400, "seed": 1}
        return scipy.optimize.minimize(
            objective, x0, method=so.scipy_method, options=settings, **options
        )

    def test_agrees_with_slsqp(self):
        problem = {
            "args": (2.5,),
            "bounds": scipy.optimize.Bounds(0, np.inf),
            "constraints": [
                {"type": "ineq", "fun": lambda x: x[0] - 2 * x[1] + 2},
                scipy.optimize.LinearConstraint([[1, 1]], 3, 3),
            ],
        }

        def cost(x, shift):
            return (x[0] - 1) ** 2 + (x[1] - shift) ** 2

        result = self.minimize(cost, [2, -1], **problem)
        assert result.success
        assert (result.nfev, result.maxcv) == (400, 0)
        expected = scipy.optimize.minimize(cost, [2, -1], method="SLSQP", **problem)
        np.testing.assert_allclose(result.x, expected.x, atol=1e-5)

    @pytest.mark.parametrize("bounds", [[(0, 0.5)], scipy.optimize.Bounds(0, 0.5)])
    def test_one_pair_of_bounds_serves_every_coordinate(self, bounds):
        result = self.minimize(rosen, [0, 0], bounds=bounds)
        np.testing.assert_allclose(result.x, [0.5, 0.25], atol=1e-6)

    def test_a_failure_is_reported(self):
        result = self.minimize(lambda x: np.nan, [0.0])
        assert not result.success
        assert "no valid value" in result.message

    @pytest.mark.parametrize(("maxfev", "success"), [(1, False), (20, False), (400, True)])
    def test_success_means_that_a_search_converged(self, maxfev, success):
        options = {"maxfev": maxfev, "seed": 1}
        result = scipy.optimize.minimize(rosen, [-1.2, 1], method=so.scipy_method, options=options)
        assert result.success == success == (result.fun < 1e-10)

    @pytest.mark.parametrize("maxfev", [40, 150])
    @pytest.mark.parametrize("digits", [0, 2, 3])
    def test_a_step_is_no_optimum(self, digits, maxfev):
        result = scipy.optimize.minimize(
            lambda x: round(rosen(x), digits),
            [-1.2, 1],
            method=so.scipy_method,
            options={"maxfev": maxfev, "seed": 1},
        )
        assert not result.success or result.fun == 0

    def test_both_kinds_of_callback(self):
        points = []
        final = self.minimize(rosen, [0, 0], callback=points.append)
        assert points[-1].tolist() == final.x.tolist()

        def halt(intermediate_result):
            if intermediate_result.fun < 0.1:
                raise StopIteration

        halted = self.minimize(rosen, [0, 0], callback=halt)
        assert halted.status == 99
        assert final.fun < halted.fun < 0.1

    def test_ignored_options_are_named(self):
        with pytest.warns(scipy.optimize.OptimizeWarning, match="jac"):
            self.minimize(rosen, [0, 0], jac=scipy.optimize.rosen_der)


class TestComposition:
    @pytest.mark.parametrize("method", [so.genetic_algorithm, so.cma_es, so.simulated_annealing])
    @pytest.mark.parametrize(("objective", "space"), [(rastrigin, BOX), (mixed_cost, MIXED)])
    def test_a_snapshot_as_x0_loses_nothing_at_any_budget(self, method, objective, space):
        earlier = so.solve(method(objective, space, seed=1), so.max_iterations(8))
        assert so.minimize(objective, space, x0=earlier, budget=1).best_value == earlier.best_value

    def test_a_best_that_the_population_has_lost_is_kept(self):
        run = itertools.islice(so.cma_es(rastrigin, BOX, seed=1), 40)
        earlier = next(s for s in run if s.values.min() > s.best_value)
        assert so.minimize(rastrigin, BOX, x0=earlier, budget=1).best_value == earlier.best_value

    def test_a_population_of_genes_as_x0(self):
        earlier = next(so.genetic_algorithm(mixed_cost, MIXED, population=12, seed=1))
        final = so.minimize(mixed_cost, MIXED, x0=earlier.population, budget=12)
        assert final.best_value == pytest.approx(earlier.values.min(), rel=1e-14)

    def test_a_front_as_x0(self):
        earlier = next(so.nsga2(lambda x: (rosen(x), x @ x), BOX, population=12, seed=1))
        final = so.minimize(rosen, BOX, x0=earlier, budget=12)
        assert final.best_value == earlier.values[:, 0].min()

    def test_several_starts_are_evaluated_once_each_and_do_not_mislead_the_survey(self):
        seen, starts = [], [[3, 3, 3, 3], [1, 2, 3, 4], [3, 3, 3, 3], [0.1, 0, 0, 0]]
        first = next(so.portfolio(lambda x: seen.append(x.tolist()) or x @ x, BOX, x0=starts))
        assert seen[:3] == [starts[0], starts[1], starts[3]]
        assert (first.separable, first.noisy) == (True, False)

    def test_no_starts_are_refused(self):
        with pytest.raises(ValueError, match="x0 holds no candidate"):
            so.portfolio(rosen, BOX, x0=[])

    def test_an_injected_best_is_polished(self):
        def needle(x):
            return min(rosen(x), 1e6 * np.sum((x - 5) ** 2) - 10)

        hint = so.inject(lambda s: [[5.001] * 4] if s.iteration == 30 else None)
        final = so.solve(hint(so.portfolio(needle, BOX, budget=400, seed=1)))
        assert final.evaluations == 400
        assert final.best_value == pytest.approx(-10, abs=1e-6)

    def test_injection_keeps_to_the_budget(self):
        seen = []
        search = so.portfolio(lambda x: seen.append(x) or rosen(x), BOX, budget=20, seed=1)
        final = so.solve(so.inject(lambda s: np.eye(4))(search))
        assert len(seen) == final.evaluations == 20

    @pytest.mark.parametrize("change", [{"member": "polish"}, {"budget": 9}, {"current": None}])
    def test_steering_that_the_run_would_not_follow_is_refused(self, change):
        steer = so.steer(lambda s: attrs.evolve(s, **change))
        with pytest.raises(ValueError, match="steer cannot set"):
            next(steer(so.portfolio(rastrigin, BOX, seed=1)))

    def test_a_repair_is_refused(self):
        with pytest.raises(TypeError, match="no effect"):
            next(so.repair(np.sort)(so.portfolio(rosen, BOX)))

    def test_steering_a_finding_takes_effect(self):
        noisy = so.steer(lambda s: attrs.evolve(s, noisy=True))
        final = so.solve(noisy(so.portfolio(rosen, BOX, budget=600, seed=1)))
        assert final.spent["local"] == final.spent["lines"] == 0

    @pytest.mark.parametrize(
        "join",
        [
            lambda make: so.then(lambda s: make(x0=s))(make(seed=1)),
            lambda make: so.race(make(seed=1), make(seed=2)),
            lambda make: so.restarts()(make(seed=1)),
        ],
        ids=["then", "race", "restarts"],
    )
    def test_joined_runs_each_spend_their_own_budget(self, join):
        values = []

        def objective(x):
            values.append(rastrigin(x))
            return values[-1]

        stream = join(lambda **options: so.portfolio(objective, BOX, budget=60, **options))
        final = so.solve(stream, so.max_evaluations(120))
        assert len(values) == final.evaluations == 120
        assert final.best_value == min(values)
