import cmath
import math

import numpy as np
import pytest
from scipy.optimize._tstutils import get_tests

import streamopt as so
from tests.roots.test_bracketing import ill_conditioned

METHODS = {
    "newton": so.newton,
    "estimated": lambda f, x0, fprime, **options: so.newton(f, x0, **options),
    "secant": lambda f, x0, fprime, **options: so.secant(f, x0, **options),
}


@pytest.fixture(params=METHODS)
def method(request):
    return METHODS[request.param]


def ending(stream):
    return so.last(so.until()(stream))


def test_the_newton_table():
    stream = so.newton(lambda y: y * y + y / 19 - 17.75, 5, lambda y: 2 * y + 1 / 19, xtol=2**-13)
    table = so.pipe(stream, so.until(), so.history("best", "step_size"))
    assert table["best"] == pytest.approx([5, 4.252618, 4.187347, 4.186841, 4.186841], abs=5e-7)
    steps = [0.7473822, 0.06527095, 0.0005055338, 3.032932e-08]
    assert table["step_size"][1:] == pytest.approx(steps, rel=1e-6)


def test_halley_takes_its_own_step_and_fewer_of_them():
    f, fprime = lambda x: x**3 - 2, lambda x: 3 * x * x
    start, second, *rest = so.until()(so.newton(f, 2, fprime, fprime2=lambda x: 6 * x))
    assert second.best == pytest.approx(2 - 2 * 6 * 12 / (2 * 144 - 6 * 12))
    assert rest[-1].best == pytest.approx(2 ** (1 / 3), rel=1e-15)
    assert rest[-1].iteration < so.solve(so.newton(f, 2, fprime)).iteration
    assert math.isnan(start.lower)


def test_secant_takes_its_own_step():
    stream = so.secant(lambda x: x * x - 2, 1, 2)
    assert [next(stream).best for _ in range(3)] == pytest.approx([2, 4 / 3, 7 / 5])


ROOTS = {
    "plain": (lambda x: x * x - 2, 1, lambda x: 2 * x, 2**0.5, 1e-15),
    "from the root": (lambda x: x * x - 2, 2**0.5, lambda x: 2 * x, 2**0.5, 1e-15),
    "from zero": (lambda x: math.cos(x) - x, 0, lambda x: -math.sin(x) - 1, 0.7390851332151607, 0),
    "from near zero": (lambda x: x - 1, 1e-20, lambda x: 1, 1, 1e-15),
    "at zero": (math.sin, 1, math.cos, 0, 0),
    "tiny": (lambda x: x * x - 1e-40, 1, lambda x: 2 * x, 1e-20, 1e-15),
    "huge": (lambda x: 1 / x - 1e-30, 1, lambda x: -1 / x**2, 1e30, 1e-15),
    "tiny values": (lambda x: 1e-200 * (x**3 - 2), 3, lambda x: 3e-200 * x * x, 2 ** (1 / 3), 0),
    "double": (lambda x: (x * x - 2) ** 2, 3, lambda x: 4 * x * (x * x - 2), 2**0.5, 2e-15),
    "triple": (lambda x: (x * x - 2) ** 3, 3, lambda x: 6 * x * (x * x - 2) ** 2, 2**0.5, 2e-15),
    "double at zero": (lambda x: x * x, 1, lambda x: 2 * x, 0, 0),
    "stairs": (lambda x: math.exp(x) - 1 - 1e-10, 1, math.exp, 1e-10, 1e-5),
    "single precision": (lambda x: np.float32(x) ** 2 - 2, 3, lambda x: 2 * x, 2**0.5, 1e-6),
    "noise": (lambda x: x - 0.3 + 1e-11 * math.sin(1e17 * x), 1, lambda x: 1, 0.3, 1e-9),
    "complex": (lambda z: z**3 - 1, -1 + 1j, lambda z: 3 * z * z, cmath.exp(2j * math.pi / 3), 0),
}


@pytest.mark.parametrize("name", ROOTS)
def test_roots(method, name):
    f, x0, fprime, root, rel = ROOTS[name]
    final = so.solve(method(f, x0, fprime))
    assert final.best == pytest.approx(root, rel=rel or 1e-15, abs=1e-150)
    assert final.best_value == f(final.best)


@pytest.mark.parametrize("name", ["plain", "double", "triple", "double at zero", "complex"])
def test_a_loose_tolerance_holds(method, name):
    f, x0, fprime, root, _ = ROOTS[name]
    final = so.solve(method(f, x0, fprime, xtol=1e-4))
    assert abs(final.best - root) <= 1e-4
    assert final.evaluations < 80


def test_a_warm_start_at_an_ill_conditioned_root(method):
    coefficients = np.poly(np.arange(11, 17))
    for x0 in 13 + np.geomspace(1e-9, 1e-2, 20):
        stream = method(np.poly1d(coefficients), x0, np.poly1d(coefficients).deriv())
        assert so.solve(stream).best == pytest.approx(13, rel=1e-8)


@pytest.mark.parametrize("degree", [8, 10, 12, 14])
def test_roots_in_wide_rounding_noise(method, degree):
    f, roots = ill_conditioned(degree)
    for root in roots:
        stream = method(f, root + 0.1, lambda x: np.polyval(np.polyder(np.poly(roots)), x))
        assert so.solve(stream).best == pytest.approx(root, abs=0.01)


def test_a_far_start_does_not_make_large_values_pass_for_noise(method):
    for x0 in np.geomspace(1e4, 1e12, 20):
        final = ending(method(lambda x: x**3 - 2 * x + 1.5, x0, lambda x: 3 * x * x - 2))
        assert final.status != "converged" or abs(final.best_value) < 1e-14


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda x: (x - 3) / abs(x - 3) - 0.3, "jump"),
        (lambda x: 1 if x > 3 else -2, "jump"),
        (lambda x: 1 / (x - 3) if x > 3 else -1, "pole"),
    ],
)
def test_secant_does_not_close_in_on_a_false_root(f, cause):
    for width in np.geomspace(1e-9, 1e-4, 10):
        assert ending(so.secant(f, 3 - width, 3 + 0.7 * width)).status == cause


def test_straying_to_where_floats_are_too_coarse_finds_no_root():
    for x0, x1 in np.random.default_rng(0).uniform(-5, 5, (300, 2)).tolist():
        assert ending(so.secant(lambda x: 1 / math.cos(x), x0, x1)).status != "converged"


def test_a_warm_start_at_a_noisy_complex_root(method):
    roots = np.random.default_rng(3).uniform(1, 2, (8, 2)) @ [1, 1j]
    f = np.poly1d(roots, r=True)
    for root in roots:
        assert so.solve(method(f, root, f.deriv())).best == pytest.approx(root, rel=1e-6)


def test_scipy_complex_set(method):
    for case in get_tests("complex"):
        final = so.solve(method(case["f"], case["x0"], case["fprime"], args=case["args"]))
        assert abs(final.best_value) < 1e-14


NO_ROOTS = {
    "cosh": (math.cosh, 0.002, math.sinh),
    "cosh from afar": (math.cosh, 50, math.sinh),
    "parabola": (lambda x: x * x + 1, 0.3, lambda x: 2 * x),
    "near miss": (lambda x: (x - 1) ** 2 + 1e-12, 3, lambda x: 2 * (x - 1)),
    "exp": (math.exp, 0, math.exp),
    "exp near underflow": (lambda x: math.exp(-x), 738, lambda x: -math.exp(-x)),
    "gaussian": (lambda x: math.exp(-x * x), 1, lambda x: -2 * x * math.exp(-x * x)),
    "one leap": (lambda x: math.exp(-x * x), 0.01, lambda x: -2 * x * math.exp(-x * x)),
    "tanh": (lambda x: 1 - math.tanh(x), 0, lambda x: -1 / math.cosh(x) ** 2),
    "1 / x": (lambda x: 1 / x, 1e-9, lambda x: -1 / x**2),
    "1 / z": (lambda z: 1 / z, 1.3 + 1.3j, lambda z: -1 / z / z),
    "poles all along": (lambda x: 1 / math.cos(x), -4.66, lambda x: math.tan(x) / math.cos(x)),
    "on a pole": (lambda x: 1 / math.cos(x), math.pi / 2, lambda x: math.tan(x) / math.cos(x)),
    "wrong derivative": (lambda x: x * x + 1, 1, lambda x: 1e20),
    "constant": (lambda x: 1, 1, lambda x: 0),
    "jump": (lambda x: x - 1 + math.copysign(0.5, x - 1), 3, lambda x: 1),
}


@pytest.mark.parametrize("xtol", [0, 1e-4])
@pytest.mark.parametrize("name", NO_ROOTS)
def test_no_false_root(method, name, xtol):
    with pytest.raises(so.Failed) as caught:
        so.solve(method(*NO_ROOTS[name], xtol=xtol))
    assert math.isnan(caught.value.snapshot.best)
    assert caught.value.snapshot.status != "running"


@pytest.mark.parametrize(
    ("f", "x0", "fprime", "cause"),
    [
        (lambda x: x**3 - 2 * x + 2, 0, lambda x: 3 * x * x - 2, "cycle"),
        (lambda x: x**3 - 2 * x + 2, 0.01, lambda x: 3 * x * x - 2, "cycle"),
        (lambda x: x**3 - 5 * x, 1, lambda x: 3 * x * x - 5, "cycle"),
        (lambda x: 2 + 1 / x, 1, lambda x: -1 / x**2, "diverged"),
        (math.atan, 2, lambda x: 1 / (1 + x * x), "diverged"),
        (math.cbrt, 1, lambda x: abs(x) ** (-2 / 3) / 3, "diverged"),
        (lambda x: x * math.exp(-x), 2, lambda x: (1 - x) * math.exp(-x), "diverged"),
        (lambda x: x * x - 1, 0, lambda x: 2 * x, "zero derivative"),
        (lambda x: x * x + 1, 0.3, lambda x: 2 * x, "no progress"),
        (lambda x: x**0.5 - 1, -9, lambda x: 0.5 / x**0.5, "nan value"),
    ],
)
def test_newton_names_the_cause(f, x0, fprime, cause):
    with pytest.raises(so.Failed, match=f"newton failed: {cause}: "):
        so.solve(so.newton(f, x0, fprime))


@pytest.mark.parametrize("derivative", [lambda x: 1 / (1 + x * x), lambda x: -1, lambda x: 0, None])
def test_a_bracket_holds_newton_in_whatever_the_derivative(derivative):
    seen = []
    stream = so.newton(
        lambda x: seen.append(x) or math.atan(x), 9, derivative, bracket=(10, -4), target=1
    )
    assert so.solve(stream).best == pytest.approx(math.tan(1), rel=1e-15)
    assert seen[2] == 9
    assert -4 <= min(seen) <= max(seen) <= 10
    assert len(seen) < 20


def test_a_bracket_leaves_good_newton_steps_alone():
    f, fprime = lambda x: math.exp(x) - 2, math.exp
    free, held = so.newton(f, 2, fprime), so.newton(f, 2, fprime, bracket=(-9, 9))
    steps = [(next(free).best, next(held).best) for _ in range(5)]
    assert all(one == other for one, other in steps[2:])
