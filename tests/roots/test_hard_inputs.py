"""Inputs on which a root finder could be wrong in silence."""

import math

import numba
import numpy as np
import pandas as pd
import pytest

import streamopt as so
from streamopt.testing.laws import through_a_file

BRACKETING = [so.bisection, so.brent, so.chandrupatla]


def ending(stream):
    return so.last(so.until()(stream))


def bump(x):
    return (x - 1) * np.exp(-x * x)


def bump_slope(x):
    return (1 - 2 * x * (x - 1)) * np.exp(-x * x)


def test_a_masked_value_is_nan():
    with pytest.raises(so.Failed, match="nan value"):
        so.find_root(lambda x: np.ma.sqrt(x) - 2, -1, 10)
    final = so.find_root(lambda x: np.ma.sqrt(x) - 2, [-1, 0], 10)
    np.testing.assert_equal(final.best, [np.nan, 4])
    hidden = np.ma.masked_equal([4, -999], -999)
    np.testing.assert_equal(so.find_root(np.positive, -1e3, 9, target=hidden).best, [4, np.nan])


@pytest.mark.parametrize("method", BRACKETING)
def test_underflow_at_an_end_is_no_root(method):
    assert so.solve(method(bump, -20, 100)).best == pytest.approx(1, rel=1e-15)
    assert so.solve(method(bump, [-20, -100], [100, 5])).best == pytest.approx(1, rel=1e-15)
    assert so.solve(method(lambda x: bump(x - 50), 0, 60)).best == pytest.approx(51, rel=1e-15)
    for f, a, b in [
        (bump, 2, 100),
        (bump, 50, 100),
        (lambda x: 1e300 * math.exp(-x), 0, 1000),
        (lambda x: 1 - math.tanh(x), 0, 100),
    ]:
        with pytest.raises(so.Failed, match=r"no sign change.*rounded to zero"):
            so.solve(method(f, a, b))


@pytest.mark.parametrize(
    "f", [lambda x: max(x - 1, 0), lambda x: math.floor(x), math.sin, lambda x: math.exp(x) - 1]
)
def test_a_true_zero_at_an_end_is_a_root(f):
    assert f(so.find_root(f, 0, 3).best) == 0


def test_underflow_at_a_start_is_no_root():
    for stream in (so.newton(bump, 50, bump_slope), so.newton(bump, 50), so.secant(bump, 2, 50)):
        assert ending(stream).status == "zero derivative"
    assert so.solve(so.newton(lambda x: x * x, 0, lambda x: 2 * x)).best == 0
    assert so.solve(so.secant(bump, 1)).best == 1
    with pytest.raises(so.Failed):
        so.find_root(bump, *so.grow_bracket(bump, 50, limits=(2, 99)))


@pytest.mark.parametrize("method", BRACKETING)
@pytest.mark.parametrize(
    ("f", "a", "b"),
    [
        (lambda x: 2.0 ** math.floor(x) - 1000, 0, 40),
        (lambda x: math.sinh(math.floor(x)) - 1000, -90, 90),
        (lambda x: math.floor(x) - 2.5, 0, 1e9),
        (lambda x: math.floor(x) - 5000.5, 0, 1e8),
        (lambda x: 1.01 ** math.floor(x) - 1e6, 0, 5000),
        (lambda x: 1.01 ** math.floor(5000 - x) - 1e6, 0, 5000),
        (lambda x: round(x, 2) - 123.455, 0, 1e9),
        (lambda x: x - 1.7e12 + math.copysign(50, x - 1.7e12), 0, 4e12),
        (lambda x: 0.37 * x - 6.29e11 + math.copysign(5, x - 1.7e12), 1.6e12, 1.9e12),
        (lambda x: x - 1.7e9 + math.copysign(300, x - 1.7e9), 0, 4e9),
        (lambda x: x - 1.7e9 + math.copysign(300, x - 1.7e9), 1.6e9, 1.9e9),
        (lambda x: x - 1.7e9 + math.copysign(0.5, x - 1.7e9), 1.7e9 - 99, 1.7e9 + 500),
        (lambda x: math.log(x / 3) + math.copysign(1e-8, x - 3), 1, 50),
    ],
)
def test_a_jump_is_named_however_small_beside_f_or_x(method, f, a, b):
    assert ending(method(f, a, b)).status == "jump"


@pytest.mark.parametrize("method", BRACKETING)
def test_a_term_in_single_precision_is_no_jump(method):
    for share, root in np.random.default_rng(0).uniform(0.05, 5, (100, 2)).tolist():

        def f(x, share=share, root=root):
            return share * float(np.float32(x)) + x - (1 + share) * root

        assert so.solve(method(f, 0, 7)).best == pytest.approx(root, rel=1e-6)


@pytest.mark.parametrize("method", BRACKETING)
def test_wide_stairs_of_cancellation_are_no_jump(method):
    for root in np.random.default_rng(0).uniform(1, 8, 30).tolist():
        logistic = method(
            lambda x: float(1 / (1 + np.exp(-np.float32(x)))),
            0,
            20,
            target=1 / (1 + math.exp(-root)),
        )
        assert so.solve(logistic).best == pytest.approx(root, rel=1e-3)


def test_adjacent_ends_are_judged_too():
    assert ending(so.brent(math.tan, math.pi / 2, math.nextafter(math.pi / 2, 2))).status == "pole"
    assert ending(so.brent(lambda x: (x > 1) - 0.5, 1, math.nextafter(1, 2))).status == "jump"
    assert so.find_root(math.sin, math.pi, math.nextafter(math.pi, 4)).best == math.pi


def test_coupled_equations_are_refused():
    with pytest.raises(ValueError, match="newton_system"):
        so.solve(so.secant(lambda x: [x[0] + x[1] - 3, x[1] - 1], [2.5, 0.5]))
    with pytest.raises(ValueError, match="newton_system"):
        so.find_root(lambda x, c: x**3 + 3 * np.roll(x, 1) - c, -9, 9, ([1.0, 2, 30],))


@pytest.mark.parametrize("count", [50, 100_000])
def test_a_function_of_all_its_args_gives_the_right_roots(count):
    w = np.linspace(1, 9, count)

    def f(x, w):
        return x**3 - w / w.max()

    for final in (so.find_root(f, 0, 2, (w,)), so.solve(so.secant(f, 1, 2, (w,)))):
        np.testing.assert_allclose(final.best, np.cbrt(w / 9), rtol=1e-14)


def test_the_check_is_one_call_and_lets_noise_by():
    sizes, rng = [], np.random.default_rng(0)
    final = so.find_root(
        lambda x, c: sizes.append(len(x)) or x * x - c, 0, 9, (np.arange(1.0, 51),)
    )
    assert (sizes[0], sizes[-1], sum(sizes)) == (50, 50, final.evaluations)
    assert sizes[-2] < 50
    noisy = so.find_root(lambda x: x - 1 + 1e-8 * rng.normal(size=x.shape), np.zeros(50), 3)
    assert noisy.best == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, numba.njit])
def test_integer_args_do_not_overflow_and_still_index(wrap):
    table = np.array([1.0, 2.0])
    f = wrap(lambda x, n, i: x - table[i] * n**3)
    assert so.find_root(f, 0, 1e20, ([3_000_000], [1])).best == pytest.approx(5.4e19)
    assert so.find_root(f, 0, 1e20, (3_000_000, [0])).best == pytest.approx(2.7e19)


@pytest.mark.parametrize("method", [so.secant, so.newton])
@pytest.mark.parametrize(("power", "x0"), [(pow, 0.1), (math.pow, 0.1), (np.power, [0.1, 3])])
def test_a_step_outside_the_domain_is_shortened(method, power, x0):
    final = so.solve(method(lambda r: 4850 / power(1 + r, 7 / 365) - 5000, x0))
    assert final.best == pytest.approx(0.97 ** (365 / 7) - 1, rel=1e-12)


def test_infinite_ends():
    assert so.find_root(lambda x: x**3 - 30, 0, math.inf).best == pytest.approx(30 ** (1 / 3))
    assert so.find_root(math.log, 0, math.inf, target=-9).best == pytest.approx(math.exp(-9))
    assert so.find_root(math.exp, math.inf, -math.inf, target=1e-9).best < -20.7
    held = so.newton(lambda x: x * x - 1e6, 1, lambda x: 2 * x, bracket=(0, math.inf))
    assert so.solve(held).best == pytest.approx(1000)
    final = so.find_root(np.square, [0, -np.inf, 0, 9], [np.inf, 0, 5, np.inf], target=4)
    np.testing.assert_allclose(final.best, [2, -2, 2, np.nan])
    with pytest.raises(so.Failed, match="no sign change"):
        so.find_root(lambda x: math.exp(-x), 0, math.inf)


def test_series_are_matched_by_label_and_results_keep_it():
    slope, target = pd.Series({"p": 1.0, "q": 2, "r": 4}), pd.Series({"r": 40.0, "p": 1, "q": 6})
    expected = (target / slope)[target.index]

    def stream():
        return so.brent(np.multiply, 0, 99, (slope,), target=target)

    saved = through_a_file(next(stream()))
    for final in (
        so.find_root(np.multiply, 0, 99, (slope,), target=target),
        so.solve(so.resume(saved)(so.steer(lambda s: s)(stream()))),
    ):
        pd.testing.assert_series_equal(final.best, expected)
        assert final.converged["q"]
        assert final.statuses["r"] == "converged"
    lower, upper = so.grow_bracket(np.multiply, slope, args=(slope,), target=target)
    assert ((lower <= expected[slope.index]) & (expected[slope.index] <= upper)).all()
    frame = pd.DataFrame({"u": slope, "v": slope * 9})
    pd.testing.assert_frame_equal(so.find_root(np.square, 0, 9, target=frame).best, frame**0.5)
    with pytest.raises(ValueError, match="row labels"):
        so.find_root(np.multiply, 0, 99, (slope,), target=target.reset_index(drop=True))


@pytest.mark.parametrize("iteration", [1, 4])
@pytest.mark.parametrize("is_race", [False, True])
def test_a_chain_or_race_of_series_is_saved_with_no_pickle(is_race, iteration):
    target = pd.Series({"p": 2.0, "q": 5})

    def whole():
        first = so.bisection(np.square, 0, 9, target=target)
        if is_race:
            return so.race(first, so.brent(np.square, 0, 9, target=target))
        polish = so.then(
            lambda s: so.secant(np.square, s.best, target=target), so.max_iterations(2)
        )
        return polish(first)

    saved = through_a_file(so.last(so.until(so.max_iterations(iteration))(whole())))
    pd.testing.assert_series_equal(so.solve(so.resume(saved)(whole())).best, target**0.5)


def test_the_state_of_a_users_own_method_is_not_migrated():
    saved = so.RootSnapshot(best=1.0, best_value=0.5, state=(1.0, 2.0))
    assert through_a_file(saved) == saved
    assert so.RootSnapshot.migrated(saved.__getstate__(), 1)["state"] == (1.0, 2.0)


def test_resume_refuses_any_other_args_or_function():
    levels = np.linspace(1, 9, 5000)
    saved = next(so.brent(np.subtract, 0, 10, (levels,)))
    edited, swapped = levels.copy(), levels.copy()
    edited[1], swapped[[1, 2]] = 2, levels[[2, 1]]
    for f, args in [(np.subtract, edited), (np.subtract, swapped), (np.add, levels)]:
        with pytest.raises(ValueError, match="cannot resume"):
            next(so.resume(saved)(so.brent(f, 0, 10, (args,))))
    with pytest.raises(ValueError, match="another objective"):
        next(so.resume(ending(so.brent(math.cos, 0, 3)))(so.brent(math.sin, 0, 3)))


def test_a_reader_cannot_change_the_state():
    stream = so.brent(math.cos, 0, 3)
    first = next(stream)
    first.state.best = 99.0
    assert first == stream.first()


@pytest.mark.parametrize("method", [*BRACKETING, so.secant])
def test_residuals_and_roots_recomputed(method):
    root, curve, scale = np.random.default_rng(5).uniform([-3, 0, -20], [3, 2, 20], (300, 3)).T

    def f(x, root, curve, scale):
        return 10**scale * (x - root) * (1 + curve * (x - root) ** 2)

    final = so.solve(method(f, -4, 5, (root, curve, scale)))
    np.testing.assert_allclose(final.best, root, rtol=1e-14)
    np.testing.assert_allclose(final.best_value, f(final.best, root, curve, scale), rtol=1e-14)
