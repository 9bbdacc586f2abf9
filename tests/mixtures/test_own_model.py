import collections
import dataclasses
from itertools import islice, pairwise

import numpy as np
import pytest

import streamopt as so
from examples.poisson_mixture import START, e_step, m_step
from streamopt.testing import check_em, never_loses_likelihood
from tests.mixtures.shared import TYPES, assert_close, blobs, plain_start

PUBLISHED = [0.359885, 1.256095, 2.663404]
Named = collections.namedtuple("Named", "weight low high")


@dataclasses.dataclass(frozen=True)
class Rates:
    weight: float
    rates: np.ndarray


@pytest.mark.parametrize(("stages", "most"), [([], 3500), ([so.accelerated()], 110)])
def test_the_poisson_mixture_reaches_the_published_values(stages, most):
    final = so.pipe(so.expectation_maximization(e_step, m_step, START), *stages, so.solve)
    assert final.status == "converged"
    assert final.best == pytest.approx(PUBLISHED, abs=1e-6)
    assert final.best_value == pytest.approx(-1989.94586, abs=1e-5)
    assert final.evaluations < most


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (list, tuple),
        (Named._make, lambda p: (p.weight, p.low, p.high)),
        (lambda p: {"w": p[0], "rates": np.array(p[1:])}, lambda p: (p["w"], *p["rates"])),
        (lambda p: Rates(p[0], np.array(p[1:])), lambda p: (p.weight, *p.rates)),
    ],
)
def test_parameters_keep_their_form(pack, unpack):
    stream = so.expectation_maximization(
        lambda p: e_step(unpack(p)), lambda days: pack(m_step(days)), pack(START)
    )
    assert unpack(so.solve(so.accelerated()(stream)).best) == pytest.approx(PUBLISHED, abs=1e-6)


@pytest.mark.parametrize("start", [(0.01, 0.1, 9.0), (0.99, 2.0, 0.2), (0.3, 1.7, 0.1)])
def test_acceleration_never_loses_likelihood_or_leaves_the_valid_points(start):
    def is_valid(parameters):
        return min(parameters) > 0 and parameters[0] < 1

    def strict(parameters):
        assert is_valid(parameters)
        return e_step(parameters)

    def refusing(parameters):
        if not is_valid(parameters):
            raise ValueError("not a mixture")
        return e_step(parameters)

    for function, valid in [(strict, is_valid), (refusing, lambda _: True), (strict, None)]:
        stream = so.expectation_maximization(function, m_step, start, valid=valid)
        stream = so.accelerated()(stream)
        check_em(stream, lambda parameters: e_step(parameters)[1], steps=100)
        assert so.solve(stream).current_value == pytest.approx(-1989.94586, abs=1e-5)


def test_a_parameter_that_tends_to_zero_converges():
    final = so.solve(so.expectation_maximization(lambda x: (x, -(x**2)), lambda x: x / 2, 3))
    assert (final.status, final.best) == ("converged", pytest.approx(0, abs=1e-7))


def test_a_wrong_m_step_fails():
    with pytest.raises(so.Failed, match="log-likelihood fell"):
        so.solve(so.expectation_maximization(lambda x: (x, -(x**2)), lambda x: (x + 5) / 2, 1))


def test_a_likelihood_that_turns_nan_fails_and_keeps_the_best():
    stream = so.expectation_maximization(lambda x: (x, x if x < 3 else np.nan), lambda x: x + 1, 0)
    with pytest.raises(so.Failed, match="no valid value") as raised:
        so.solve(stream)
    assert raised.value.snapshot.best == 2


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((lambda p: p, m_step, START), TypeError, "e_step must return"),
        ((e_step, lambda days: None, START), TypeError, "m_step must return"),
        ((e_step, m_step, object()), TypeError, "numbers and arrays"),
        ((e_step, m_step, (0.3, np.nan, 1)), ValueError, "finite"),
        ((e_step, m_step, np.array([1j])), TypeError, "must be real"),
        ((None, m_step, START), TypeError, "callable"),
    ],
)
def test_mistakes_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        next(so.expectation_maximization(*arguments))


@pytest.mark.parametrize("covariance", TYPES)
def test_acceleration_reaches_the_gaussian_limit_in_fewer_passes(covariance):
    rows = blobs(2000, 2, 2, apart=1.5, seed=3)[0]

    def stream():
        return so.gaussian_mixture(rows, 2, start=plain_start(rows, 2, covariance), tol=1e-6)

    plain, quick = so.solve(stream()), list(so.pipe(stream(), so.accelerated(), so.until()))
    assert_close(quick[-1].best, plain.best, 1e-5)
    assert quick[-1].evaluations < plain.evaluations / 2
    assert all(never_loses_likelihood(a, b) for a, b in pairwise(quick))


def test_a_stage_acts_once_an_iteration_on_either_side_of_accelerated():
    watch = so.watch(lambda snapshot: snapshot.best[0])
    runs = [
        list(islice(so.pipe(so.expectation_maximization(e_step, m_step, START), *stages), 12))
        for stages in [(watch, so.accelerated()), (so.accelerated(), watch)]
    ]
    assert runs[0] == runs[1]


def test_accelerated_refuses_other_families():
    with pytest.raises(TypeError, match="fits only"):
        so.accelerated()(so.Stream(lambda snapshot: snapshot, so.Snapshot()))


def test_a_step_may_update_its_dict_in_place():
    def halved(parameters):
        parameters["x"] /= 2
        return parameters

    stream = so.expectation_maximization(lambda p: (p, -(p["x"] ** 2)), halved, {"x": 8})
    assert [snapshot.current["x"] for snapshot in list(islice(stream, 3))] == [8, 4, 2]


@pytest.mark.parametrize("stages", [[], [so.accelerated()]])
@pytest.mark.parametrize(("value", "status"), [(-np.inf, "converged"), (np.nan, "no valid value")])
def test_a_parameter_may_become_infinite_but_not_nan(stages, value, status):
    stream = so.expectation_maximization(
        lambda p: (p, -(p[0] ** 2)), lambda p: (p[0] / 2, value), (1, 0)
    )
    assert so.pipe(stream, *stages, so.until(so.max_iterations(99)), so.last).status == status


@pytest.mark.parametrize("stages", [[], [so.accelerated()]])
@pytest.mark.parametrize(("rate", "start"), [(0.99, 0), (0.99, 99.99), (-0.99, 0), (0.5, -1e6)])
def test_a_flat_likelihood_is_no_convergence(stages, rate, start):
    stream = so.expectation_maximization(lambda v: (v, 0.0), lambda v: 1 + rate * v, start)
    limit = pytest.approx(1 / (1 - rate), abs=2e-7 * max(100, abs(start)))
    assert so.pipe(stream, *stages, so.solve).best == limit


def test_a_resume_checks_the_model_and_heeds_a_smaller_tol():
    def stream(e_step=e_step, tol=1e-2):
        return so.accelerated()(so.expectation_maximization(e_step, m_step, START, tol=tol))

    rough = so.solve(stream())
    assert so.solve(so.resume(rough)(stream())) == rough
    assert so.solve(so.resume(rough)(stream(tol=1e-8))).best == pytest.approx(PUBLISHED, abs=1e-6)
    with pytest.raises(ValueError, match="another objective"):
        next(so.resume(rough)(stream(lambda p: (e_step(p)[0], 2 * e_step(p)[1]))))
