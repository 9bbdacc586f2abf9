import itertools
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import streamopt as so
from streamopt.testing.laws import through_a_file
from tests.roots import problems

BOTH = pytest.mark.parametrize("method", [so.newton_system, so.levenberg_marquardt])
T = np.linspace(0, 4, 30)
Y = 3 * np.exp(-0.7 * T) + np.random.default_rng(0).normal(0, 0.02, 30)


def decay(p):
    return p[0] * np.exp(-p[1] * T) - Y


def circle(x):
    return np.array([x @ x - 25, x[0] - x[1] - 1])


def circle_slopes(x):
    return [2 * x, [1, -1]]


def ending(stream):
    return so.last(so.until(so.max_iterations(5000))(stream))


def test_standard_systems_have_true_roots():
    cases = [(f, x0, f) for f, x0 in problems.SYSTEMS.values() if len(x0) <= 10]
    cases += problems.mixed_units(2, 30)
    finals = [ending(so.newton_system(f, x0)) for f, x0, _ in cases]
    for final, (f, _, plain) in zip(finals, cases, strict=True):
        assert final.best_value == pytest.approx(np.linalg.norm(f(final.best)), abs=0)
        assert final.status != "converged" or abs(plain(final.best)).max() < 1e-7
    assert sum(final.status != "converged" for final in finals) <= 1


@pytest.mark.parametrize("path", sorted((Path(__file__).parent / "nist").glob("*.dat")))
def test_nist_certified_values(path):
    f, starts, values, errors = problems.nist(path)
    for x0 in starts:
        fit = so.solve(so.levenberg_marquardt(f, x0))
        np.testing.assert_allclose(fit.best, values, rtol=1e-5)
        np.testing.assert_allclose(fit.standard_errors, errors, rtol=1e-3)
        np.testing.assert_equal(fit.residuals, f(fit.best))


def test_the_units_of_an_unknown_or_an_equation_change_nothing():
    units, rows, x0 = 2.0 ** np.array([-40, 30]), 2.0 ** np.array([50, -60]), np.array([-1.2, 1])
    plain = so.solve(so.newton_system(problems.rosenbrock, x0))
    scaled = so.solve(so.newton_system(lambda x: rows * problems.rosenbrock(x / units), x0 * units))
    assert scaled.evaluations == plain.evaluations
    assert scaled.best / units == pytest.approx([1, 1], rel=1e-11)


@BOTH
@pytest.mark.parametrize(
    ("f", "x0", "root", "rel"),
    [
        (lambda x: [x[0] - 1e-15, x[1] * 1e-12 - 3], [0, 0], [1e-15, 3e12], 1e-10),
        (lambda x: [x[0] - 5, x[1] ** 3 - 8], [1e-20, 1], [5, 2], 1e-10),
        (lambda x: [math.log(x[0]) + 20, x[1] - 1], [1, 3], [math.exp(-20), 1], 1e-6),
        (lambda x: [np.exp(x[0]) - 1, np.sin(x[1]) + x[0]], [1, 0.5], [0, 0], 0),
        (lambda x: x * x, [1, 2], [0, 0], 0),
        (lambda x: [(float(x[0]) - 1) ** 0.5 - 0.1, x[1] - 1], [9, 2], [1.01, 1], 1e-10),
        (lambda x: np.sqrt(1 - x) - 0.5, [1], [0.75], 1e-10),
        (lambda x: circle(x.astype(np.float32)), [5.3, 1.1], [4, 3], 1e-5),
        (lambda x: circle(x) + 1e-7 * np.sin(1e15 * x), [5.3, 1.1], [4, 3], 1e-5),
        (circle, [4, 3], [4, 3], 0),
    ],
)
def test_hard_roots(method, f, x0, root, rel):
    best = so.solve(method(f, x0)).best
    assert best == pytest.approx(root, rel=rel, abs=0 if np.any(root) else 1e-9)


@pytest.mark.parametrize(
    ("f", "x0", "cause"),
    [
        (lambda x: [x[0] ** 2 + 1, x[1] - 1], [3, 2], "local minimum"),
        (lambda x: [(x[0] - 1) ** 2 + 1e-9], [3], "local minimum"),
        (lambda x: x * x + 1, [1e11], "local minimum"),
        (lambda x: (x - 1.7e9) ** 2 + 1, [1.7e9 + 10], "local minimum"),
        (lambda x: [x[1] + 4.9 * (x[0] - 1.7e9) ** 2 - 100, x[1] - 101], [1.7e9 + 3, 50], "local"),
        (lambda x: [x[0] + x[1] - 1, x[0] + x[1] - 2], [0, 0], "singular"),
        (lambda x: np.exp(-x * x), [50], "singular|diverged"),
        (lambda x: np.exp(-x), [0], "diverged"),
        (lambda x: [1 / x[0], x[1] - 1], [1, 2], "diverged"),
        (lambda x: [x[0] - x[1] + 1 / x[0], x[0] - x[1]], [1, 2], "diverged"),
        (lambda x: x - 1 + np.copysign(0.5, x - 1), [3], "no progress"),
        (lambda x: np.sin(x) + 2, [1], "no progress|diverged"),
        (lambda x: np.sqrt(x), [1, -1], "nan value.*item 1 is nan"),
    ],
)
def test_no_false_root(f, x0, cause):
    with pytest.raises(so.Failed, match=cause):
        so.solve(so.newton_system(f, x0))


@pytest.mark.parametrize(
    ("f", "x0", "cause"),
    [
        (lambda p: p[0] * np.exp(-((T - p[1]) ** 2)) - Y, [1, 90], "no effect"),
        (lambda p: p[0] * T / (p[1] + T) - T**1.1, [1, 1], "diverged"),
        (lambda p: np.exp(-p), [0], "diverged"),
        (lambda p: p[0] * (1 - np.exp(-T / p[1])) - T - T * T / 50, [1, 1], "diverged"),
        (lambda p: decay(p) + p[2] - 0.5, [1, -1, 1], "diverged"),
    ],
)
def test_no_false_fit(f, x0, cause):
    with pytest.raises(so.Failed, match=cause):
        so.solve(so.levenberg_marquardt(f, x0))


@pytest.mark.parametrize(
    ("model", "true", "x0"),
    [
        *[
            (lambda t, a, k, c: a * np.exp(-k * t) + c, [3, 0.7, 0.5], [size] * 3)
            for size in (1e-2, 1e-3, 1e-6)
        ],
        (lambda t, top, half: top * t / (half + t), [17, 2], [1, 1]),
        (lambda t, top, k, mid: top / (1 + np.exp(k * (mid - t))), [5, 3, 2], [4, 2, 1e-12]),
    ],
)
def test_a_start_that_is_far_too_small_finds_the_fit(model, true, x0):
    y = np.random.default_rng(0).normal(model(T, *true), 0.02)
    fit = so.solve(so.levenberg_marquardt(lambda p: model(T, *p) - y, x0))
    assert fit.best == pytest.approx(optimize.curve_fit(model, T, y, true)[0], rel=1e-5)


def test_a_start_on_a_plateau_is_no_minimum():
    t = np.linspace(1, 50, 41)
    y = 270 / (1 + np.exp(0.33 * (25 - t)))
    for size in np.geomspace(1e-7, 1e-5, 9):
        fit = so.levenberg_marquardt(
            lambda p: p[0] / (1 + np.exp(p[1] * (p[2] - t))) - y, [size] * 3
        )
        final = ending(fit)
        assert final.status != "converged" or final.best_value < 1e-9


def test_rounding_that_hides_part_of_a_standard_error_is_no_failure():
    best = optimize.least_squares(decay, [1, 1]).x
    for x0 in np.random.default_rng(0).uniform(0.5, 4, (12, 2)):
        fit = so.solve(so.levenberg_marquardt(lambda p: (decay(p) / 4).round(3), x0))
        assert (abs(fit.best - best) < fit.standard_errors / 2).all()


@BOTH
def test_residuals_are_real_numbers_or_a_result_that_holds_them(method):
    for f in (lambda x: {"a": x[0], "b": x[1]}, lambda x: 1j * x):
        with pytest.raises(TypeError, match="real residuals"):
            next(method(f, [5, 1]))
    final = so.solve(method(lambda x: so.Result(circle(x), note=1), [5, 1]))
    assert final.best == pytest.approx([4, 3])


def test_a_fit_may_end_where_the_jacobian_is_singular():
    assert so.solve(so.levenberg_marquardt(lambda x: x * x + 1, [3])).best_value == pytest.approx(1)
    fit = so.solve(so.levenberg_marquardt(lambda p: decay([p[0] + p[1], p[2]]), [1, 2, 1]))
    plain = so.solve(so.levenberg_marquardt(decay, [1, 1]))
    assert fit.standard_errors == pytest.approx(
        [np.inf, np.inf, plain.standard_errors[1]], rel=1e-4
    )


@pytest.mark.parametrize("x0", [[1, 1, 1], [2, 0.5, 0.3]])
@pytest.mark.parametrize("digits", [3, 4, 6])
def test_a_model_that_prints_few_digits_has_true_standard_errors(digits, x0):
    def model(t, size, rate, offset):
        return size * np.exp(-rate * t) + offset

    best, covariance = optimize.curve_fit(model, T, Y + 0.5)
    fit = so.solve(so.levenberg_marquardt(lambda p: model(T, *p).round(digits) - Y - 0.5, x0))
    assert (abs(fit.best - best) < fit.standard_errors).all()
    np.testing.assert_allclose(fit.standard_errors, np.diag(covariance) ** 0.5, rtol=0.1)


def test_double_roots_are_found_to_many_digits():
    final = so.solve(so.newton_system(lambda x: (x - [1, 2, 3]) ** 2, [3, 1, 7]))
    assert final.best == pytest.approx([1, 2, 3], rel=1e-10)


@pytest.mark.parametrize(("x0", "high"), [([0] * 5, 1), ([1e-4, 1e-9, 1e-8, 0.1, 1e-3], None)])
def test_concentrations_that_grow_from_nothing_are_no_runaway(x0, high):
    def carbonate(x):
        h, oh, a, b, c = x
        laws = [h * oh - 1e-14, h * b - 4.45e-7 * a, h * c - 4.69e-11 * b]
        return [*laws, a + b + c - 1e-3, h - oh - b - 2 * c]

    final = so.solve(so.newton_system(carbonate, x0, bounds=[(0, high)] * 5))
    assert final.best[0] == pytest.approx(2.087399e-5, rel=1e-6)


def test_bounded_fits_keep_inside_and_match_scipy():
    rng = np.random.default_rng(1)
    for _ in range(25):
        low = rng.uniform(0, [4, 1])
        high, seen = low + rng.uniform(0.1, 2, 2), []
        x0 = np.clip(rng.uniform(low - 0.3, high + 0.3), low, high)
        bounds = optimize.Bounds(low, high)
        stream = so.levenberg_marquardt(lambda p, s=seen: s.append(p) or decay(p), x0, None, bounds)
        fit, peer = so.solve(stream), optimize.least_squares(decay, x0, bounds=bounds)
        assert fit.best_value == pytest.approx(2 * peer.cost, rel=1e-6)
        assert np.all((low <= seen) & (seen <= high))
        assert fit.evaluations == len(seen)


def test_bounds_choose_a_root_or_leave_none():
    assert so.solve(so.newton_system(circle, [0, 0], bounds=[(-9, 0)] * 2)).best == pytest.approx(
        [-3, -4]
    )
    assert ending(so.newton_system(circle, [1, 1], bounds=[(0, 2)] * 2)).status == "no progress"


@BOTH
def test_a_jacobian_is_used_and_checked(method):
    assert so.solve(method(circle, [5, 0], circle_slopes)).best == pytest.approx([4, 3])
    with pytest.raises(ValueError, match=r"disagrees.*\[0, 1\]"):
        next(method(circle, [5, 1], lambda x: np.transpose(circle_slopes(x))))
    with pytest.raises(ValueError, match=r"shape \(2, 2\)"):
        next(method(circle, [5, 1], lambda x: x))


@BOTH
def test_differences_are_one_batch(method):
    sizes = []
    f = so.vectorized(lambda rows: sizes.append(len(rows)) or rows**3 - [1, 8, 27])
    assert so.solve(method(f, [2, 3, 4])).best == pytest.approx([1, 2, 3])
    assert sum(sizes[1:3]) == 3


@BOTH
def test_parallel_differences_run_at_once_and_change_nothing(method):
    together, calls = threading.Barrier(2, timeout=30), itertools.count()

    def f(x):
        if next(calls) in (1, 2):  # The first Jacobian.
            together.wait()
        return circle(x)

    plain = so.solve(method(circle, [5, 1]))
    with ThreadPoolExecutor(2) as pool:
        assert so.solve(method(so.parallel(f, pool), [5, 1])) == plain
    rows = so.vectorized(lambda rows: np.array([circle(x) for x in rows]))
    assert so.solve(method(rows, [5, 1])) == plain


def test_an_error_in_a_worker_process_shortens_the_step():
    f = so.parallel(lambda x: [math.log(x[0]) + 5, x[1] - 1], 2)
    assert so.solve(so.newton_system(f, [1, 3])).best == pytest.approx([math.exp(-5), 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: next(so.newton_system(decay, [1, 1])), "levenberg_marquardt"),
        (lambda: next(so.levenberg_marquardt(np.sum, [1, 1])), "not the sum"),
        (lambda: so.newton_system(circle, np.ones(100_000)), "limit of 1,000"),
        (lambda: so.newton_system(circle, [5, 1], bounds=[(0, 2)] * 2), "outside"),
        (lambda: so.newton_system(circle, [5 + 1j, 1]), "real numbers"),
        (lambda: so.newton_system(circle, [[5], [1]]), "flat"),
        (lambda: next(so.fixed_point(np.sum, [1, 2])), "shape"),
        (lambda: so.accelerated("aitken"), "one of"),
    ],
)
def test_bad_input_is_refused_early(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@BOTH
def test_steering_and_resuming(method):
    moved = so.steer(lambda s: s.changed(best=np.array([-5.0, -5])) if s.iteration == 1 else s)
    assert so.solve(moved(method(circle, [5, 1]))).best == pytest.approx([-3, -4])
    loose = so.solve(method(circle, [50, 1], tol=1e-2))
    assert so.solve(so.resume(loose)(method(circle, [50, 1]))).best_value < 1e-10
    for other in (
        method(lambda x: circle(x) + 1, [5, 1]),
        method(circle, [5, 1], None, [(0, 9)] * 2),
    ):
        with pytest.raises(ValueError, match="cannot resume"):
            next(so.resume(loose)(other))


@BOTH
def test_a_global_search_hands_over(method):
    def chain():
        search = so.cma_es(lambda x: circle(x) @ circle(x), [(0, 9)] * 2, seed=1)
        return so.then(lambda s: method(circle, s.best), so.max_evaluations(60))(search)

    run = list(so.until()(chain()))
    assert so.solve(chain()).best == pytest.approx([4, 3], rel=1e-10)
    assert ending(so.resume(through_a_file(run[-3]))(chain())) == run[-1]


def test_named_parameters_have_errors_in_their_own_units():
    space = {"size": so.Integer(1, 5), "rate": so.Real(1e-3, 9, log=True)}
    named = so.levenberg_marquardt(
        lambda p: decay([p["size"], p["rate"]]), {"size": 3, "rate": 2}, bounds=space
    )
    (rate,), [[variance]] = optimize.curve_fit(lambda t, k: 3 * np.exp(-k * t), T, Y)
    fit = so.solve(named)
    assert fit.best == {"size": 3, "rate": pytest.approx(rate)}
    np.testing.assert_allclose(fit.covariance, [[0, 0], [0, variance]], rtol=1e-4)
    assert fit.standard_errors == {"size": 0, "rate": pytest.approx(variance**0.5, rel=1e-4)}


def test_bounds_may_name_only_some_parameters():
    start, bounds = {"size": 1, "rate": 0.1}, {"rate": (0, 0.5)}
    fit = so.solve(so.levenberg_marquardt(lambda p: decay([*p.values()]), start, bounds=bounds))
    assert (list(fit.best), fit.best["rate"]) == (["size", "rate"], 0.5)


def test_an_iteration_in_single_precision_ends():
    links = (np.random.default_rng(0).random((200, 200)) < 0.01) + 20 * np.roll(np.eye(200), 1, 0)
    links = (links / links.sum(axis=0)).astype(np.float32)
    ranks = so.fixed_point(lambda x: 0.99 * (links @ x.astype(np.float32)) + 5e-5, [0.005] * 200)
    final = so.solve(ranks, so.max_evaluations(3000))
    assert final.status == "converged"
    exact = np.linalg.solve(np.eye(200) - 0.99 * links, [5e-5] * 200)
    assert final.best == pytest.approx(exact, rel=1e-4)
    assert ending(so.fixed_point(lambda x: x + 1, 1e7)).status == "running"


@pytest.mark.parametrize("name", problems.contractions())
def test_acceleration_finds_the_same_fixed_point_sooner(name):
    g, x0 = problems.contractions()[name]
    plain = so.solve(so.fixed_point(g, x0))
    for method, gain in [(None, 9), ("squarem", 2)]:
        fast = so.solve(so.accelerated(method)(so.fixed_point(g, x0)))
        np.testing.assert_allclose(fast.best, plain.best, rtol=1e-8)
        assert gain * fast.evaluations < plain.evaluations


@pytest.mark.parametrize("stages", [(), (so.accelerated(),), (so.accelerated("squarem"),)])
def test_fixed_points_are_true(stages):
    def solved(g, x0):
        return so.solve(so.pipe(so.fixed_point(g, x0), *stages), so.max_evaluations(5000))

    assert solved(lambda x: 1 + 0.99 * x, 0).best == pytest.approx(100, rel=2e-10)
    assert solved(lambda x: x.T / 2, np.ones((2, 2))).best == pytest.approx(0, abs=1e-12)
    assert solved(lambda x: x, 3).status == "converged"
    assert solved(lambda x: np.cos(np.float32(x)), 1).best == pytest.approx(0.739085, abs=1e-6)
    for g in (lambda x: x + 1, lambda x: x + 1 / x, lambda x: x + np.exp(-x), lambda x: x * x + 1):
        stream = so.pipe(so.fixed_point(g, 1), *stages, so.until(so.max_evaluations(2000)))
        assert so.last(stream).status != "converged"


@pytest.mark.parametrize(
    ("g", "cause"),
    [
        (lambda x: 3 - x, "cycle"),
        (lambda x: x**2 + 1, "diverged"),
        (lambda x: np.log(x), "nan value|diverged"),
    ],
)
def test_a_failed_iteration_names_its_cause(g, cause):
    with pytest.raises(so.Failed, match=cause):
        so.solve(so.fixed_point(g, 1))


@pytest.mark.parametrize(
    ("first", "high"),
    [
        (lambda t: t - 300, 1.7e9),
        (lambda t: abs(t) + 300, None),
        (lambda t: t + np.copysign(300, t), None),
    ],
)
def test_a_residual_that_is_small_beside_x_is_no_root_unless_it_is_noise(first, high):
    system = so.newton_system(
        lambda x: [first(x[0] - 1.7e9), x[1] - 1], [1.6e9, 3], bounds=[(0, high), (0, 9)]
    )
    assert ending(system).status == "no progress"


def test_circles_far_from_the_origin_that_miss_have_no_root():
    centres = np.array([[5e6, 4e6], [5e6 + 21, 4e6]])
    system = so.newton_system(lambda x: np.hypot(*(x - centres).T) - 10, centres[0] + 5)
    assert ending(system).status == "no progress"


def test_a_leap_leaves_an_integer_alone():
    seen = set()
    space = {"n": so.Integer(1, 99), "x": so.Real(-9, 9)}
    system = so.newton_system(
        lambda p: seen.add(p["n"]) or [p["x"] ** 2 + 1], {"n": 50, "x": 0}, bounds=space
    )
    assert (ending(system).status != "converged", seen) == (True, {50})


@pytest.mark.parametrize("x0", [[0, 0], [1, 1]])
@pytest.mark.parametrize("span", [3, 30, 100, 1e5])
@pytest.mark.parametrize("seed", [0, 1, 3])
def test_a_line_is_fitted_to_timestamps(seed, span, x0):
    t = np.linspace(0, span, 60)
    y = np.random.default_rng(seed).normal(2 + 10 * t / span, 0.1)
    fit = so.solve(so.levenberg_marquardt(lambda p: p[0] + p[1] * (t + 1.7e9) - y, x0))
    assert fit.best[1] == pytest.approx(np.polyfit(t, y, 1)[0], rel=1e-4)


def test_a_peak_is_fitted_to_timestamps():
    def peak(t, height, centre, width):
        return height * np.exp(-(((t - centre) / width) ** 2))

    t = np.arange(100.0)
    y = np.random.default_rng(0).normal(peak(t, 5, 40, 7), 0.05)
    best, covariance = optimize.curve_fit(peak, t, y, [1, 45, 10])
    fit = so.solve(so.levenberg_marquardt(lambda p: peak(t + 1.7e9, *p) - y, [1, 1.7e9 + 45, 10]))
    assert (abs(fit.best - [0, 1.7e9, 0] - best) < fit.standard_errors / 50).all()
    np.testing.assert_allclose(fit.standard_errors, np.diag(covariance) ** 0.5, rtol=5e-3)


def test_a_fixed_point_of_a_series_is_matched_by_label():
    demand, x0 = pd.Series({"b": 1.0, "a": 2}), pd.Series({"a": 0.0, "b": 0})
    final = so.solve(so.fixed_point(lambda x: (x / 2 + demand)[["b", "a"]], x0))
    assert final.best.to_dict() == pytest.approx({"a": 4, "b": 2})


@pytest.mark.parametrize("method", [so.newton_system, so.levenberg_marquardt, so.fixed_point])
def test_a_series_keeps_its_index_through_a_checkpoint(method):
    def stream():
        return method(np.cos, pd.Series({"b": 1.0, "a": 1.2}))

    run = list(so.until()(stream()))
    for saved in (run[1], run[-2], run[-1]):
        final = so.solve(so.resume(through_a_file(saved))(stream()))
        pd.testing.assert_series_equal(final.best, run[-1].best)
    assert list(final.best.index) == ["b", "a"]


def test_the_errors_of_a_series_have_its_labels():
    plain = so.solve(so.levenberg_marquardt(decay, [1, 1]))
    fit = so.solve(so.levenberg_marquardt(decay, pd.Series({"size": 1, "rate": 1})))
    assert fit.standard_errors["rate"] == plain.standard_errors[1]
    assert fit.covariance.loc["size", "rate"] == plain.covariance[0, 1]


def test_anderson_fits_em_too():
    data = np.random.default_rng(0).normal(np.repeat([0, 2], 200))
    plain, fast = (
        so.solve(so.pipe(so.gaussian_mixture(data, 2, seed=1, tol=1e-8), *stages))
        for stages in ([], [so.accelerated("anderson")])
    )
    assert fast.best_value == pytest.approx(plain.best_value)
    assert fast.evaluations < plain.evaluations
