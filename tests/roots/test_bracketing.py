import functools
import math

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import optimize
from scipy.optimize._tstutils import get_tests

import streamopt as so

EPS = 2.0**-52
R_TOLERANCE = 2.0**-13


def newton_inside(f, a, b, **options):
    def slope(x):
        h = 1e-7 * abs(x)
        return float(f(min(x + h, max(a, b))) - f(max(x - h, min(a, b)))) / (2 * h)

    return so.newton(f, 0.25 * a + 0.75 * b, slope, bracket=(a, b), **options)


@pytest.fixture(params=[so.bisection, so.brent, so.chandrupatla, newton_inside])
def method(request):
    return request.param


def worked(y):
    return 0.25 + y * y + y / 19 - 18


def ending(stream):
    return so.last(so.until()(stream))


def test_brent_gives_the_figures_of_uniroot():
    final = so.solve(so.brent(worked, 0, 100, xtol=R_TOLERANCE))
    assert (final.iteration, final.evaluations) == (14, 16)
    assert final.best == pytest.approx(4.186870, abs=5e-7)
    assert final.best_value == pytest.approx(2.381408e-04, rel=1e-6)
    assert final.error == pytest.approx(6.103516e-05, rel=1e-6)
    negative = so.solve(so.brent(worked, -100, 0, xtol=R_TOLERANCE))
    assert (round(negative.best, 6), negative.iteration) == (-4.239501, 14)


def test_bisection_gives_the_textbook_figures():
    *_, before, final = so.until()(so.bisection(worked, 0, 100, ftol=R_TOLERANCE))
    assert before.upper - before.lower == 100 / 2**21
    assert final.best == (before.lower + before.upper) / 2 == pytest.approx(4.186845, abs=5e-7)
    assert final.evaluations == 24
    assert so.solve(so.bisection(worked, 0, 100, xtol=R_TOLERANCE)).iteration == 20


@pytest.mark.parametrize("xtol", [0, 2e-12, 1e-4])
@pytest.mark.parametrize("method", [so.bisection, so.brent, so.chandrupatla])
def test_scipy_sets_are_solved(method, xtol):
    for case in get_tests("aps") + get_tests("chandrupatla"):
        final = so.solve(method(case["f"], *case["bracket"], case.get("args", ()), xtol=xtol))
        near = final.best == pytest.approx(case["root"], rel=1e-13, abs=xtol)
        assert near or final.best_value == 0, case["ID"]


@pytest.mark.parametrize(("name", "most"), [("aps", 1700), ("chandrupatla", 1100)])
def test_evaluations_on_scipy_sets(name, most):
    finals = [
        so.find_root(case["f"], *case["bracket"], case.get("args", ()), xtol=2e-12)
        for case in get_tests(name)
    ]
    assert sum(final.evaluations for final in finals) <= most


def test_smooth_functions_away_from_zero_cost_no_more_than_brentq():
    rng, ours, theirs = np.random.default_rng(7), 0, 0
    for g in [math.log, math.sqrt, math.atan, math.sinh, lambda x: x**3 + x, lambda x: 1 / x]:
        for root, below, above in rng.uniform(1.1, 9, (20, 3)):
            f, a, b = lambda x, g=g, root=root: g(x) - g(root), root / below, root * above
            ours += so.find_root(f, a, b, xtol=2e-12).evaluations
            theirs += optimize.brentq(f, a, b, full_output=True)[1].function_calls
    assert ours <= theirs


ROOTS = {
    "tiny": (lambda x: x * x - 1e-40, 0, 1, 1e-20),
    "tiny, by expm1": (lambda x: math.expm1(x) - 3e-15, 0, 1, math.log1p(3e-15)),
    "widest bracket": (lambda x: x - 1, -1e308, 1e308, 1),
    "tiny values": (lambda x: 1e-200 * (x**3 - 2), 0, 3, 1.259921049894873),
    "huge values": (lambda x: 1e307 * (x**3 - 2), 0, 3, 1.259921049894873),
    "at an end": (lambda x: x**3 - 8, 2, 5, 2),
    "ends reversed": (lambda x: x**3 - 8, 5, 2, 2),
    "at zero": (lambda x: math.sinh(x), -1, 2, 0),
    "subnormal": (lambda x: x - 1e-320, -1, 2, 1e-320),
    "vertical": (lambda x: math.cbrt(x * x - 2), 0, 3, 2**0.5),
    "all but a jump": (lambda x: math.copysign(abs(x * x - 2) ** 0.05, x * x - 2), 0, 3, 2**0.5),
    "steep": (lambda x: math.tanh(1e13 * (x * x - 2)), 0, 3, 2**0.5),
    "flat": (lambda x: (x * x - 2) ** 9, 0, 3, 2**0.5),
    "kink": (lambda x: (x * x - 2) * (1e9 if x * x > 2 else 1e-9), 0, 3, 2**0.5),
    "tiny at the ends": (lambda x: (x * x - 2) * math.exp(-50 * (x * x - 2) ** 2), 0, 2, 2**0.5),
    "like a pole from afar": (lambda x: (x * x - 2) / ((x * x - 2) ** 2 + 1e-16), 0, 3, 2**0.5),
    "infinite at an end": (lambda x: math.log(x) - 1 if x else -math.inf, 0, 9, math.e),
    "0 / 0 at zero": (lambda x: math.sin(x) / x - 2 / math.pi, -1, 3, math.pi / 2),
    "NumPy's 0 / 0 at zero": (lambda x: np.sin(x) / x - 2 / math.pi, -1, 3, math.pi / 2),
    "log at zero": (lambda x: x * math.log(abs(x)) - math.e, -4, 4, math.e),
}


@pytest.mark.parametrize("name", ROOTS)
def test_hard_roots_have_full_precision(method, name):
    f, a, b, root = ROOTS[name]
    final = so.solve(method(f, a, b))
    assert abs(final.best - root) <= 4 * EPS * root
    assert final.lower <= final.best <= final.upper
    assert final.evaluations <= 200


@pytest.mark.parametrize("name", ROOTS)
def test_a_loose_tolerance_refuses_no_root(method, name):
    f, a, b, root = ROOTS[name]
    assert so.solve(method(f, a, b, xtol=1e-3)).best == pytest.approx(root, abs=1e-3)


@pytest.mark.parametrize(
    ("f", "a", "b", "root", "rel"),
    [
        (lambda x: math.exp(x) - 1 - 1e-12, -1, 1, 1e-12, 1e-3),
        (lambda x: 1 - math.cos(x) - 5e-13, 0, 1, 1e-6, 1e-3),
        (lambda x: np.float32(x) ** 2 - np.float32(2), 0, 3, 2**0.5, 1e-6),
        (lambda x: np.polyval(np.poly([1.1] * 7), x) + 1e-17, 0, 3, 1.1, 0.02),
        (lambda x: x - 0.3 + 1e-9 * math.sin(1e17 * x), 0, 1, 0.3, 1e-8),
    ],
)
def test_rounding_errors_are_not_jumps(method, f, a, b, root, rel):
    assert so.solve(method(f, a, b)).best == pytest.approx(root, rel=rel, abs=0)


def ill_conditioned(degree):
    """A polynomial whose rounding noise is far wider than a float, and its roots."""
    roots = 4.3 + np.arange(degree)
    coefficients = np.poly(roots).tolist()
    return lambda x: functools.reduce(lambda sum_, c: sum_ * x + c, coefficients), roots


@pytest.mark.parametrize("degree", [10, 12, 14, 15])
def test_noisy_roots_are_told_from_noisy_poles(method, degree):
    f, roots = ill_conditioned(degree)
    for root in roots:
        assert so.solve(method(f, root - 0.4, root + 0.5)).best == pytest.approx(root, abs=0.05)
        inverse = method(lambda x: 1 / f(x) if f(x) else math.inf, root - 0.4, root + 0.5)
        assert ending(inverse).status == "pole"


FALSE_ROOTS = {
    "tan": (math.tan, 1, 2, "pole"),
    "tan, closely": (math.tan, 1.5707963, 1.5707964, "pole"),
    "1 / x": (lambda x: 1 / x, -1, 2, "pole"),
    "1 / x in NumPy": (lambda x: np.reciprocal(x) if abs(x) > 1e-308 else x * 1e999, -1, 2, "pole"),
    "1 / x^3": (lambda x: 1 / x**3, -1, 2, "pole"),
    "hit exactly": (lambda x: 1 / (x - 1), 0, 2, "pole"),
    "slow": (lambda x: 1 / math.cbrt(x * x - 2), 0, 3, "pole"),
    "huge at the ends": (lambda x: math.exp(x) / (x * x - 2), 0, 200, "pole"),
    "noisy": (lambda x: 1 / (np.polyval(np.poly([1.1] * 3), x) + 1e-18), 0, 3, "pole"),
    "step": (lambda x: 1 if x > 0.3 else -1, 0, 1, "jump"),
    "lopsided step": (lambda x: 1 if x > 0.3 else -1e-9, 0, 1, "jump"),
    "step at zero": (lambda x: x + math.copysign(1, x), -1e10, 2e10, "jump"),
    "step on a long slope": (lambda x: x + math.copysign(1, x - 0.3), -1e12, 1e12, "jump"),
    "step on a curve": (lambda x: math.exp(x) if x > 0.3 else -1, 0, 100, "jump"),
    "step far from zero": (lambda x: 1 if x > 1e9 + 0.3 else -1, 1e9, 1e9 + 1, "jump"),
    "stairs": (lambda x: math.floor(x) - 2.5, 0, 1000, "jump"),
    "x / abs(x)": (lambda x: x / abs(x), -1, 2, "jump"),
    "0 / 0 at a step": (lambda x: (x - 1) / abs(x - 1), 0, 3, "jump"),
}


@pytest.mark.parametrize("xtol", [0, 1e-3])
@pytest.mark.parametrize("name", FALSE_ROOTS)
def test_poles_and_jumps_are_named(method, name, xtol):
    f, a, b, cause = FALSE_ROOTS[name]
    with pytest.raises(so.Failed, match=cause) as caught:
        so.solve(method(f, a, b, xtol=xtol))
    final = caught.value.snapshot
    assert final.status == cause
    assert math.isnan(final.best)
    assert final.evaluations <= 200


def test_a_small_jump_is_named_and_ftol_accepts_it(method):
    def f(x):
        return x - 1 + math.copysign(1e-6, x - 1)

    assert ending(method(f, 0, 3)).status == "jump"
    assert so.solve(method(f, 0, 3, ftol=1e-5)).best == pytest.approx(1, abs=1e-5)


def test_a_faint_pole_is_named(method):
    assert ending(method(lambda x: x * x - 2 + 1e-12 / (x * x - 2), 0, 3)).status == "pole"


def test_no_sign_change_gives_both_values(method):
    with pytest.raises(so.Failed, match=r"no sign change: f\(0.0\) = 1e-200 and f\(3.0\) = 1e-199"):
        so.solve(method(lambda x: 1e-200 * (x * x + 1), 0, 3))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("f", [lambda x: np.sqrt(x) - 2, lambda x: x**0.5 - 2])
def test_nan_at_an_end_is_named(method, f):
    for ends in [(-1, 9), (9, -1)]:
        with pytest.raises(so.Failed, match=r"nan value: .* x = -1.0"):
            so.solve(method(f, *ends))


def test_a_gap_of_nan_is_named(method):
    with pytest.raises(so.Failed, match=r"nan value: .* x = [12]\."):
        so.solve(method(lambda x: math.nan if 1 < x < 3 else x - 2, 0, 5))


floats = st.floats(allow_nan=False, allow_infinity=False)


@given(ends=st.lists(floats, min_size=3, max_size=3, unique=True), seed=st.integers(0, 99))
def test_any_function_takes_at_most_200_evaluations(ends, seed):
    a, edge, b = sorted(ends)
    rng = np.random.default_rng(seed)
    sizes = [lambda x: 1, lambda x: 10 ** rng.uniform(-300, 300), lambda x: abs(x / 2 - edge / 2)]
    for size in [*sizes, lambda x: sizes[2](x) ** 0.1, lambda x: min(sizes[2](x), 1e9) ** 25]:

        def f(x, size=size):
            return (size(x) if x >= edge else -size(x)) if x or seed % 2 else math.nan

        for method in (so.bisection, so.brent, so.chandrupatla):
            final = ending(method(f, a, b))
            assert final.evaluations <= 200
            underflows = final.best_value == 0 or 0 in (f(a), f(b))
            assert final.lower <= edge <= final.upper or underflows


def test_an_adversary_cannot_force_more_than_200_evaluations():
    for shrink in (0.3, 0.5, 0.6, 0.9):
        ends, values = [-1.7e308, 1.7e308], [-1.0, 1.0]

        def f(x, ends=ends, values=values, shrink=shrink):
            """Keeps the root on the side that holds more floats."""
            low, rank, high = (
                math.copysign(np.float64(abs(v)).view(np.int64), v) for v in (ends[0], x, ends[1])
            )
            side = int(rank - low > high - rank)
            ends[side], values[side] = x, values[side] * shrink
            return values[side]

        assert ending(so.chandrupatla(f, *ends)).evaluations <= 200


@pytest.mark.parametrize("name", [*ROOTS, *FALSE_ROOTS])
def test_find_root_equals_solve_on_its_stream(name):
    f, a, b, _ = (ROOTS | FALSE_ROOTS)[name]

    def outcome(run):
        try:
            return run(), None
        except so.Failed as failure:
            return failure.snapshot, str(failure)

    streamed = outcome(lambda: so.solve(so.chandrupatla(f, a, b)))
    assert outcome(lambda: so.find_root(f, a, b)) == streamed


def test_each_tolerance_stops_early_and_holds(method):
    def f(x):
        return math.exp(x) - 1e6

    root, full = math.log(1e6), so.solve(method(f, 0, 30))
    for options in [{"xtol": 0.1}, {"rtol": 0.01}]:
        final = so.solve(method(f, 0, 30, **options))
        assert abs(final.best - root) <= final.error <= 0.14
        assert final.evaluations <= full.evaluations
    final = so.solve(method(f, 0, 30, ftol=100))
    assert 0 < abs(final.best_value) <= 100
    assert abs(so.solve(method(f, 0, 30), so.reached(100)).best_value) <= 100
    assert so.solve(method(f, 0, 30, rtol=0)).error <= EPS * root
