import math
import threading
import tracemalloc

import numba
import numpy as np
import pandas as pd
import pytest

import streamopt as so
from streamopt.roots.batch import BLOCK
from tests.roots.test_bracketing import FALSE_ROOTS, ROOTS


def cubic(x, level):
    return x * x * x + x - level


def slope(x, level):
    return 3 * x * x + 1


METHODS = {
    "bisection": lambda f, args: so.bisection(f, -2, 50, args),
    "brent": lambda f, args: so.brent(f, -2, 50, args),
    "chandrupatla": lambda f, args: so.chandrupatla(f, -2, 50, args),
    "newton": lambda f, args: so.newton(f, 3, slope, args),
    "halley": lambda f, args: so.newton(f, 3, slope, args, fprime2=lambda x, _: 6 * x),
    "newton in a bracket": lambda f, args: so.newton(f, 3, slope, args, bracket=(-2, 50)),
    "secant": lambda f, args: so.secant(f, 3, 4, args),
}
SHOWN = ("best", "best_value", "lower", "upper", "step_size", "error")


def ending(stream):
    return so.last(so.until()(stream))


def assert_element_equals(batch, index, alone):
    assert batch.statuses[index] == alone.status
    for field in SHOWN:
        np.testing.assert_equal(getattr(batch, field)[index], getattr(alone, field), field)


@pytest.mark.parametrize("name", METHODS)
def test_each_element_equals_its_scalar_run(name):
    levels = np.array([[0, 2, 1e-30, 7], [1e9, np.nan, -3, -10]])
    batch = so.solve(METHODS[name](cubic, (levels,)))
    assert batch.status == "converged"
    for index in np.ndindex(levels.shape):
        assert_element_equals(batch, index, ending(METHODS[name](cubic, (levels[index],))))


def test_hard_cases_end_as_they_do_alone():
    cases = [*ROOTS.values(), *FALSE_ROOTS.values()]

    def one(x, i):
        try:
            return float(cases[i][0](float(x)))
        except (ArithmeticError, ValueError):
            return math.nan

    _, a, b, _ = zip(*cases, strict=True)
    batch = so.find_root(np.vectorize(one), a, b, (np.arange(len(cases)),))
    for i, (f, a, b, _) in enumerate(cases):
        assert_element_equals(batch, i, ending(so.chandrupatla(f, a, b)))


def test_a_stalled_sign_change_ends_as_it_does_alone():
    def f(x, step):
        return np.where(x > 3, 1.0, -2.0) * step + np.cbrt(x * x - 9.1) * (1 - step)

    batch = so.solve(so.secant(f, 2.999, 3.0007, ([0.0, 1.0],)))
    assert batch.statuses.tolist() == ["converged", "jump"]
    assert batch.best[0] == pytest.approx(9.1**0.5, rel=1e-15)
    assert_element_equals(batch, 1, ending(so.secant(f, 2.999, 3.0007, (1.0,))))


def test_complex_starts_find_each_cube_root():
    roots = np.exp(2j * np.pi * np.arange(3) / 3)
    stream = so.newton(lambda z: z**3 - 1, [*(roots * (1.2 + 0.1j)), 0], lambda z: 3 * z * z)
    final = so.solve(stream)
    assert final.best[:3] == pytest.approx(roots, rel=1e-15)
    assert final.statuses.tolist() == ["converged"] * 3 + [so.Status.ZERO_DERIVATIVE]


def test_bad_ends_fail_alone():
    final = so.find_root(lambda x: x - 1, [0, np.nan, 2], 3)
    assert final.statuses.tolist() == ["converged", "nan value", "no sign change"]
    assert final.converged.tolist() == [True, False, False]
    np.testing.assert_equal(final.best, [1, np.nan, np.nan])


@pytest.mark.parametrize("f", [cubic, numba.njit(cubic)])
def test_many_blocks_give_one_result_by_every_route(f):
    levels = np.linspace(-20, 900, 2 * BLOCK + 5)
    with so.threads(3):
        final = so.find_root(f, -2, 50, (levels,))
    with so.threads(1):
        assert final == so.solve(so.chandrupatla(f, -2, 50, (levels,)))
    assert np.array_equal(final.converged, levels >= -10)
    assert np.nanmax(np.abs(cubic(final.best, levels))) < 1e-11


def test_a_python_function_stays_on_the_callers_thread_and_may_reuse_its_output():
    levels, output, threads, sizes = np.linspace(1, 9, 3 * BLOCK), np.empty(BLOCK), set(), []

    def f(x, level):
        threads.add(threading.current_thread())
        sizes.append(len(x))
        x *= x
        return np.subtract(x, level, out=output[: len(x)])

    with so.threads(2):
        final = so.find_root(f, 0, 4, (levels,))
    np.testing.assert_allclose(final.best, np.sqrt(levels), rtol=1e-15)
    assert threads == {threading.current_thread()}
    assert final.evaluations == sum(sizes)


def test_compiled_functions_of_numbers_take_mixed_arguments():
    @numba.njit
    def f(x, power, scale):
        return scale * math.pow(x, power) if x > 0 else 0.0

    final = so.find_root(f, 0, 9, (np.array([1, 2, 3]), 2.0), target=[[2.0], [16.0]])
    np.testing.assert_allclose(final.best, [[1, 1, 1], [8, 8**0.5, 2]], rtol=1e-15)


def test_memory_does_not_grow_beyond_the_result():
    levels = np.linspace(1, 9, 500_000)
    so.find_root(cubic, 0, 4, (levels[:9],))
    tracemalloc.start()
    final = so.find_root(cubic, 0, 4, (levels,))
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert final.converged.all()
    assert kept < 50 * levels.size
    assert peak - kept < 60e6


@pytest.mark.parametrize("shape", [(1,), (2,), (5,), (4, 4), (3, 1), (BLOCK + 1,)])
def test_a_closure_over_an_array_gives_the_right_roots(shape):
    levels = np.geomspace(1, 1e5, math.prod(shape)).reshape(shape)
    final = so.find_root(lambda x: x**3 - levels, np.zeros(shape), 50)
    np.testing.assert_allclose(final.best, np.cbrt(levels), rtol=1e-15)


def test_closures_that_raise_nothing_give_the_right_roots():
    levels = np.array([1.0, 8, 1000, 27, 5, 64, 1])
    for f in [
        lambda x: x**3 - levels[: len(x)],
        lambda x: np.array([each**3 - level for each, level in zip(x, levels, strict=False)]),
        numba.njit(lambda x: x**3 - levels),
    ]:
        np.testing.assert_allclose(so.find_root(f, np.zeros(7), 50).best, np.cbrt(levels))
    rows = so.find_root(lambda x, k: k * x**3 - levels, np.zeros(7), 50, ([[1], [8]],))
    np.testing.assert_allclose(rows.best, np.cbrt([levels, levels / 8]))
    newton = so.newton(lambda x, c: c * x - 1, 1, lambda x, c: levels, (levels,))
    np.testing.assert_allclose(so.solve(newton).best, 1 / levels)


@pytest.mark.parametrize("odd", [1, 4, 9])
def test_one_odd_item_in_a_closure_is_noticed(odd):
    factors = np.where(np.arange(10) == odd, 4.0, 1.0)
    final = so.find_root(lambda x: x * factors[: len(x)] - 1, np.full(10, -5), 3)
    np.testing.assert_allclose(final.best, 1 / factors)


def test_narrow_integers_and_masks_in_args():
    def f(x, c):
        return x - c * c

    assert so.find_root(f, 0, 1e5, (np.int8([100, 20]),)).best == pytest.approx([10_000, 400])
    masked = np.ma.array([1, 9, 2], mask=[False, True, False])
    np.testing.assert_allclose(so.find_root(f, 0, 99, (masked,)).best, [1, np.nan, 4])


def test_a_compiled_division_by_zero_fails_one_element():
    @numba.njit
    def f(x, pole, shared):
        return shared[0] / (x - pole) + shared[1]

    f(0.0, 1.0, (1.0, 1.0))  # Compiled by itself, it raises as Python does.
    final = so.find_root(f, -1, 2, ([0.0, 2.5, 0.25], (1.0, 0.5)))
    assert final.statuses.tolist() == ["pole", "converged", "pole"]
    assert final.best[1] == pytest.approx(0.5)


def test_a_closure_that_the_starts_do_not_cover_says_what_to_do():
    levels = np.arange(1.0, 5)
    for a in (0, [0], [0, 0]):
        with pytest.raises(ValueError, match="through args="):
            so.find_root(lambda x: x - levels, a, 9)


@pytest.mark.parametrize(
    "holder",
    [list, np.array, pd.Series, np.float32, lambda v: np.repeat(v, 2)[::2], np.ma.masked_array],
)
def test_input_as_users_hold_it(holder):
    clean = so.find_root(cubic, np.zeros(3), 5.0, (np.array([1.0, 4, 9]),))
    final = so.find_root(cubic, holder([0, 0, 0]), 5, (holder([1, 4, 9]),))
    assert np.array_equal(final.best, clean.best)


def test_changing_an_input_later_changes_nothing():
    a, levels = np.zeros(2), np.array([2.0, 10])
    stream = so.brent(cubic, a, 5, (levels,))
    a[:], levels[:] = 4, 0
    assert so.solve(stream).best == pytest.approx([1, 2])


def test_an_empty_batch():
    assert so.find_root(cubic, 0, 5, (np.empty((0, 3)),)).best.shape == (0, 3)


def test_resume_refuses_other_equations():
    saved = next(so.brent(cubic, 0, 5, ([1, 2],)))
    for other, label in [([1, 3], "data set"), ([1, 2, 3], "space"), (1, "space")]:
        with pytest.raises(ValueError, match=f"another {label}"):
            so.resume(saved)(so.brent(cubic, 0, 5, (other,)))


def test_a_batch_past_the_memory_limit_is_refused():
    with pytest.raises(ValueError, match="split it"):
        so.find_root(cubic, np.zeros((100_000, 1)), 5, (np.ones(100_000),))
