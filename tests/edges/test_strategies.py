"""What the strategies draw is valid, and its stated answer is right."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import find, given, strategies as st
from scipy.optimize import brentq

import streamopt as so
from streamopt.testing import strategies
from tests.toys import as_space


@given(strategies.spaces(min_size=2, max_size=4), st.data())
def test_points_are_in_their_space_and_typed_as_an_objective_gets_them(space, data):
    point, space = data.draw(strategies.points(space)), as_space(space)
    usual = space.decode(space.encode(point)[None])[0]
    assert 2 <= space.size <= 4
    if isinstance(point, dict):
        assert list(map(type, point.values())) == list(map(type, usual.values()))
    else:
        assert point.dtype == usual.dtype


def test_points_reach_corners_every_decade_and_unbounded_spaces():
    assert find(strategies.points([(1, 2), (3, 4)]), lambda x: list(x) == [2, 3]) is not None
    assert find(strategies.points([so.Real(1e-9, 1, log=True)]), lambda x: 1e-8 < x[0] < 1e-4)
    assert np.isfinite(find(strategies.points([(None, 0)]), lambda x: x[0] < -1e6))


@given(strategies.objectives(strategies.spaces()), st.data())
def test_no_point_beats_the_known_optimum(problem, data):
    point = data.draw(strategies.points(problem.space))
    loss = (problem.objective(point) - problem.best_value) * (-1 if problem.maximize else 1)
    assert problem.objective(problem.best) == problem.best_value
    assert loss > 0 if problem.distance(point) > 1e-6 else loss >= 0


@given(strategies.bracketed_functions())
def test_the_known_root_and_derivative_are_right(case):
    width = abs(case.b - case.a)
    found = brentq(case.f, case.a, case.b, xtol=1e-12 * width, maxiter=2000)
    assert abs(found - case.root) < 1e-10 * width
    x, h = case.root + 0.01 * width, 1e-7 * width
    assert (case.f(x + h) - case.f(x - h)) / (2 * h) == pytest.approx(case.fprime(x), 1e-4, 0)


@given(strategies.mixture_data(strategies.mixtures(k=3, d=2, separation=12), 50, 60))
def test_separated_components_can_be_told_apart(data):
    assert data.rows.shape[1] == 2 and 50 <= len(data.rows) <= 60
    assert np.array_equal(data.mixture.predict(data.rows), data.labels)


@given(strategies.mixtures(covariance="spherical", separation=3))
def test_separation_is_in_deviations(mixture):
    gaps = [np.linalg.norm(a - b) for a, b in combinations(mixture.means, 2)]
    assert all(gap >= 3 * np.sqrt(mixture.covariances.max()) for gap in gaps)


@given(strategies.schedules())
def test_plain_schedules_never_rise(schedule):
    values = [schedule(so.Snapshot(iteration=i)) for i in range(60)]
    assert all(before >= after >= 0 for before, after in pairwise(values))


def test_an_unknown_kind_is_named():
    with pytest.raises(ValueError, match="not 'reals'"):
        strategies.spaces("reals")


LADDERS = {
    "n": so.Integer(1, 10**6, log=True),
    "even": so.Integer(0, 5, step=2),
    "share": so.Real(0, 0.35, step=0.1, when={"even": [2]}),
}


@given(strategies.points(LADDERS), strategies.points([so.Real(0, 1, step=0.5)]))
def test_points_keep_to_steps_and_conditions(point, halves):
    assert type(point["n"]) is int and 1 <= point["n"] <= 10**6
    assert point["even"] in (0, 2, 4) and ("share" in point) == (point["even"] == 2)
    assert point.get("share", 0) in (0, 0.1, 0.2, 0.3)
    assert halves.dtype == float and halves[0] in (0, 0.5, 1)
