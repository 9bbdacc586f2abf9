import math
import pickle
import runpy
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import streamopt as so

ROOT = Path(__file__).parents[2]


def line(x):
    return x - 1


def test_target_and_args():
    def power(x, n, options):
        return options["scale"] * x**n

    final = so.find_root(power, np.int8(0), Fraction(5), (np.float32(3), {"scale": 2}), target=4)
    assert final.best == pytest.approx(2 ** (1 / 3), rel=1e-15)
    assert final.best_value == 2 * final.best**3 - 4
    assert so.find_root(lambda x, c: x - c, 0, 5, 2).best == 2
    assert so.find_root(lambda x, fs: fs[0](x), 0, 5, ([line],)).best == 1
    assert so.solve(so.secant(np.exp, 1 + 1j, target=1j)).best == pytest.approx(math.pi / 2 * 1j)


@pytest.mark.parametrize("kind", [np.float64, np.array, np.atleast_1d, Fraction, complex])
def test_f_may_return_any_real_number(kind):
    final = so.find_root(lambda x: kind(x * x - 2), 0, 2)
    assert final == so.find_root(lambda x: x * x - 2, 0, 2)
    assert type(final.best) is type(final.best_value) is float


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: so.brent(3, 0, 1), TypeError, "f must be callable"),
        (lambda: so.brent(line, "0", 1), TypeError, "a must be a number"),
        (lambda: so.brent(line, None, 1), TypeError, "a must be a number"),
        (lambda: so.brent(line, 0, math.nan), ValueError, "b must be finite"),
        (lambda: so.brent(line, 0, 2, target=math.nan), ValueError, "target must be finite"),
        (lambda: so.brent(line, 0, 2j), TypeError, "a bracket is real"),
        (lambda: so.brent(line, 0, 2, xtol=-1), ValueError, "xtol must be in"),
        (lambda: so.brent(line, [0, 0], [2, 2, 2]), ValueError, r"'a': \(2,\), 'b': \(3,\)"),
        (lambda: so.newton(line, math.nan), ValueError, "x0 must be finite"),
        (lambda: so.newton(line, 0, 1.0), TypeError, "fprime must be callable"),
        (lambda: so.newton(line, 0, fprime2=line), ValueError, "needs fprime"),
        (lambda: so.newton(line, 5, bracket=(0, 2)), ValueError, "outside the bracket"),
        (lambda: so.newton(line, [1, 5], bracket=(0, 2)), ValueError, r"at index \[1\]"),
        (lambda: so.newton(line, 1, bracket=2), ValueError, "a pair of ends"),
        (lambda: so.secant(line, 2, 2), ValueError, "x1 must differ"),
        (lambda: so.find_root(lambda x: None, 0, 2), TypeError, "returned None"),
        (lambda: so.find_root(lambda x: None, [0, 0], 2), TypeError, "returned None"),
        (lambda: so.find_root(math.sin, [3, 3], 4), TypeError, "must work on arrays"),
        (lambda: so.find_root(lambda x: 1 / x, 0, 2), ZeroDivisionError, "raised at x = 0.0"),
        (lambda: so.resume(next(so.brent(line, 0, 3)))(so.secant(line, 0)), ValueError, "brent"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("f", "x0", "root"),
    [
        (lambda x: x * x * x - 1000, 0, 10),
        (lambda x: x + 1e250, 1e-250, -1e250),
        (lambda x: math.exp(x) - 1e300, -5, math.log(1e300)),
        (lambda x: math.log(x) + 9, 50, math.exp(-9)),
        (lambda x: math.sqrt(x) - 1000, 1, 1e6),
        (lambda x: math.sin(x), 3, math.pi),
        (line, 1, 1),
    ],
)
def test_a_grown_bracket_holds_the_root(f, x0, root):
    assert so.find_root(f, *so.grow_bracket(f, x0)).best == pytest.approx(root, rel=1e-14)


def test_growth_keeps_to_its_limits():
    seen = []
    with pytest.raises(so.Failed, match=r"no sign change: .*f\(3.0\) = 2.0"):
        so.grow_bracket(lambda x: seen.append(x) or x - 1, 4, limits=(3, 90))
    assert (min(seen), max(seen)) == (3, 90)
    assert so.grow_bracket(lambda x: seen.append(x) or x - 1, 4, 0.5, limits=(0, 4)) == (0.5, 4)


@pytest.mark.parametrize("f", [lambda x: x * x + 1, lambda x: math.exp(-x * x), lambda x: 1])
def test_growth_with_no_root_fails(f):
    with pytest.raises(so.Failed, match="no sign change"):
        so.grow_bracket(f, 1)


def test_growth_in_a_batch():
    targets = np.array([0.01, 3, 1e8, -1])
    lower, upper = so.grow_bracket(np.sqrt, 1, target=targets)
    roots = so.find_root(np.sqrt, lower, upper, target=targets).best
    np.testing.assert_allclose(roots, [1e-4, 9, 1e16, np.nan], rtol=1e-15)


def test_resume_refuses_another_equation():
    saved = next(so.brent(math.pow, 0.1, 9, (-1,), target=2))
    assert so.solve(so.resume(saved)(so.brent(math.pow, 0.1, 9, -1.0, target=2))).best == 0.5
    for power, target in [(-2, 2), (-1, 3)]:
        with pytest.raises(ValueError, match="another data set"):
            so.resume(saved)(so.brent(math.pow, 0.1, 9, (power,), target=target))


@pytest.mark.parametrize("target", [0, 2])
def test_a_stream_with_args_pickles(target):
    stream = so.brent(math.log, 0.5, 20, (3,), target=target)
    assert so.solve(pickle.loads(pickle.dumps(stream))).best == pytest.approx(3**target)


def test_scalar_roots_load_neither_numba_nor_scipy():
    code = (
        "import sys, math, streamopt as so;"
        "so.find_root(math.cos, *so.grow_bracket(math.cos, 1)); so.solve(so.newton(math.cos, 1));"
        "assert not {'numba', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


def test_the_worked_equation_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "worked_equation.py"), run_name="__main__")
    printed = capsys.readouterr().out
    for figure in ("4.186870", "-4.239501", "4.186845", "4.252618", "4.186841283"):
        assert figure in printed


def test_the_implied_volatility_example(capsys):
    names = runpy.run_path(str(ROOT / "examples" / "implied_volatility.py"), run_name="__main__")
    assert "999,999 of 1,000,000 options solved" in capsys.readouterr().out
    assert names["worst"] < 1e-6
