"""`check_root_finder` passes sound root finders, and names the law that each bug breaks."""

from functools import partial

import attrs
import pytest
from scipy.optimize import brentq

import streamopt as so
from streamopt.testing import check_root_finder


@attrs.frozen(kw_only=True)
class Bracket(so.Snapshot):
    lower: float = 0.0
    upper: float = 0.0
    state: tuple


def bisection(f, a, b, bug=""):
    def snapshot(s, ends, evaluations):
        (low, f_low), (high, f_high) = ends
        best, value = min(ends, key=lambda end: abs(end[1]))
        tolerance = 1e-12 if bug == "absolute tolerance" else 1e-12 * (b - a)
        status = "running"
        if abs(value) <= 1e-14 * (bug == "absolute residual"):
            status = "converged"
        elif (f_low < 0) == (f_high < 0) and not s.iteration + 1 and bug != "trusts its bracket":
            status = "no sign change"
        elif high - low < tolerance:
            status = "pole" if abs(value) > s.state[1] and bug != "takes a pole" else "converged"
        fields = {
            "lower": low,
            "upper": high,
            "state": (ends, s.state[1]),
            "evaluations": evaluations,
        }
        return s.changed(
            iteration=s.iteration + 1,
            best=best,
            best_value=value,
            status=so.Status(status),
            **fields,
        )

    def start():
        ends = (a, f(a)), (b, f(b))
        height = max(abs(value) for _, value in ends)
        return snapshot(Bracket(iteration=-1, state=(ends, height)), ends, 2)

    def step(s):
        left, right = s.state[0]
        x = (left[0] + right[0]) / 2
        middle = x, f(x)
        is_left = (middle[1] < 0) == (left[1] < 0)
        if bug == "assumes that f rises":
            is_left = middle[1] < 0
        if bug == "multiplies values":
            is_left = middle[1] * left[1] > 0
        return snapshot(s, (middle, right) if is_left else (left, middle), s.evaluations + 1)

    return so.Stream(step, start)


@pytest.mark.parametrize(
    ("bug", "law"),
    [
        ("takes a pole", "no_false_root"),
        ("trusts its bracket", "no_false_root"),
        ("assumes that f rises", "keeps_bracket"),
        ("absolute tolerance", "unit_free"),
        ("absolute residual", "unit_free"),
        ("multiplies values", "tiny_values"),
    ],
)
def test_a_bug_breaks_its_law(bug, law):
    with pytest.raises(AssertionError, match=f"^This breaks the law '{law}': .*; most likely"):
        check_root_finder(partial(bisection, bug=bug))


@pytest.mark.parametrize("finder", [bisection, so.bisection, so.brent, so.chandrupatla])
def test_a_sound_stream_passes(finder):
    assert set(check_root_finder(finder).skipped) == {"replayable: run.seed"}


def test_an_open_method_may_fail_but_not_lie():
    assert "no_false_root" in check_root_finder(so.secant, bracketed=False).ran


def test_a_plain_function_is_checked_by_its_answers():
    report = check_root_finder(so.find_root)
    assert "finds_roots" in report.ran and "pure" in report.skipped
    with pytest.raises(AssertionError, match="absolute constant in x"):
        check_root_finder(brentq)


def regula_falsi(f, a, b, most=500):
    fa, fb, x = f(a), f(b), None
    height = max(abs(fa), abs(fb))
    if fa == 0 or fb == 0:
        return a if fa == 0 else b
    if (fa < 0) == (fb < 0):
        raise ValueError("no sign change")
    for _ in range(most):
        old, x = x, min(max((a * fb - b * fa) / (fb - fa), a), b)
        if (fx := f(x)) == 0 or x == old:
            return x if abs(fx) <= 1e-12 * height else None
        a, fa, b, fb = (x, fx, b, fb) if (fx < 0) == (fa < 0) else (a, fa, x, fx)
    raise RuntimeError("no convergence")


def test_a_slow_finder_may_give_up_but_not_on_an_easy_root():
    assert "finds_roots" in check_root_finder(regula_falsi).ran
    with pytest.raises(AssertionError, match=r"'converges': .* ended with RuntimeError"):
        check_root_finder(partial(regula_falsi, most=5))
