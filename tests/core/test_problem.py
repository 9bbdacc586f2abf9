import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from scipy import optimize, sparse, stats

import streamopt as so
from tests.toys import as_space

ROWS = np.array([[0.0, 1.0], [2.0, 3.0], [-1.0, 0.5]])
BOX = [(-5, 5)] * 2


@pytest.mark.parametrize(
    "space",
    [
        [(0, 1), (2, 3)],
        np.array([[0, 1], [2, 3]], np.float32),
        optimize.Bounds([0, 2], [1, 3]),
        pd.DataFrame({"low": [0, 2], "high": [1, 3]}),
        [so.Real(0, 1), [2, 3]],
    ],
)
def test_boxes_as_users_hold_them(space):
    assert as_space(space) == as_space(zip([0.0, 2.0], [1.0, 3.0], strict=True))


@pytest.mark.parametrize(
    "bad", [(2, 1), (0, np.nan), so.Real(0, 1, log=True), so.Integer(0, 1.5), so.Choice([]), sum]
)
def test_a_bad_coordinate_is_named(bad):
    with pytest.raises((ValueError, TypeError), match="'second'"):
        as_space({"first": (0, 1), "second": bad})


def test_samples_are_uniform_with_both_integer_ends():
    space = as_space({"n": so.Integer(1, 4), "rate": so.Real(1e-6, 1, log=True)})
    frame = pd.DataFrame(space.decode(space.sample(np.random.default_rng(0), 4000)))
    assert stats.chisquare(frame.n.value_counts()[[1, 2, 3, 4]]).pvalue > 1e-3
    assert stats.kstest(-np.log10(frame.rate) / 6, "uniform").pvalue > 1e-3


@numba.njit
def compiled(x):
    value = x[0] + 2 * x[1]
    x[0] = 99
    return value


@pytest.mark.parametrize(
    "objective",
    [
        lambda x: x[0] + 2 * x[1],
        lambda x: [x[0] + 2 * x[1]],
        so.vectorized(lambda rows: rows @ [1, 2]),
        so.vectorized(lambda rows: pd.Series(rows @ [1, 2], dtype="float32")),
        so.vectorized(lambda rows: rows @ [[1], [2]]),
        compiled,
    ],
)
def test_every_form_of_objective_gives_the_same_values(objective):
    rows = ROWS.copy()
    assert so.Problem(objective, BOX).values(rows).tolist() == [2, 8, 0]
    assert np.array_equal(rows, ROWS)


@pytest.mark.parametrize("wrong", [np.sum, lambda rows: rows.sum(axis=0), lambda rows: None])
def test_a_wrongly_vectorised_objective_is_refused(wrong):
    with pytest.raises(TypeError, match="objective"):
        so.Problem(so.vectorized(wrong), BOX).values(ROWS)


def test_a_vectorised_objective_on_a_named_space_gets_columns():
    space = {"x": (0, 3), "kind": so.Choice(["a", "b"])}
    problem = so.Problem(so.vectorized(lambda p: p["x"] + (p["kind"] == "b")), space)
    assert problem.values(np.array([[0.5, 1], [2, 0]])).tolist() == [1.5, 2]


def test_a_compiled_objective_that_raises_names_the_candidate():
    @numba.njit
    def fussy(x):
        if x[0] == 2:
            raise ValueError("no")
        return 0.0

    with pytest.raises(ValueError, match=r"\[2.0, 3.0\]"):
        so.Problem(fussy, BOX).values(ROWS)


@pytest.mark.parametrize(
    "constraint",
    [
        lambda x: x.sum() - 1,
        [lambda x: [x.sum() - 1, -1]],
        so.vectorized(lambda rows: rows.sum(axis=1) - 1),
        {"type": "ineq", "fun": lambda x, most: most - x.sum(), "args": (1,)},
        optimize.NonlinearConstraint(np.sum, -np.inf, 1),
        optimize.NonlinearConstraint(lambda x: -x.sum(), -1, 10),
        optimize.LinearConstraint([1, 1], ub=1),
        optimize.LinearConstraint(sparse.csr_array([[1, 1]]), ub=1),
    ],
)
def test_constraints_keep_their_own_meaning(constraint):
    assert so.Problem(sum, BOX, constraints=constraint).violations(ROWS).tolist() == [0, 4, 0]


def test_equality_and_nan_constraints():
    equal = so.Problem(sum, BOX, constraints={"type": "eq", "fun": lambda x: x.sum() - 1})
    np.testing.assert_allclose(equal.violations(ROWS + 1e-8), [0, 4, 1.5], rtol=1e-5)
    assert so.Problem(sum, BOX, constraints=lambda x: np.nan).violations(ROWS)[0] == np.inf


@given(
    st.lists(st.tuples(st.floats(allow_infinity=False), st.sampled_from([0.0, 1, 2])), min_size=1),
    st.sampled_from([1.0, -1.0]),
)
def test_ranking_equals_a_lexicographic_sort(pairs, sign):
    values, violations = np.array(pairs).T.copy()
    expected = np.lexsort((sign * values, violations, np.isnan(values)))
    assert so.Population(pairs, values, violations, sign < 0).order().tolist() == expected.tolist()


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize("count", [1, 7, 128, 129, 500])
def test_feasible_ties_keep_their_order(count, maximize):
    values = np.random.default_rng(count).integers(-3, 4, count).astype(float)
    order = so.Population(np.empty((count, 1)), values, np.zeros(count), maximize).order()
    assert order.tolist() == np.argsort(-values if maximize else values, kind="stable").tolist()


@pytest.mark.parametrize("count", [2, 3])
def test_a_tuple_from_a_vectorised_objective_holds_columns(count):
    problem = so.Problem(so.vectorized(lambda rows: (rows[:, 0], rows[:, 1])), BOX)
    assert problem.values(ROWS[:count], several=True).tolist() == ROWS[:count].tolist()


@pytest.mark.parametrize("direction", ["min", [False], -1, 0.5])
@pytest.mark.parametrize("optimiser", [so.cma_es, so.simulated_annealing, so.minimize])
def test_a_direction_that_is_no_flag_is_refused(optimiser, direction):
    with pytest.raises(TypeError, match="maximize must be True or False"):
        optimiser(sum, BOX, maximize=direction)


@pytest.mark.parametrize("unit", [1, 1e-9, 1e-30])
@pytest.mark.parametrize("solve", [so.minimize, lambda *a, **k: so.solve(so.cma_es(*a, **k))])
def test_an_equality_in_small_units_still_binds(solve, unit):
    line = {"type": "eq", "fun": lambda x, a, b: unit * (x[0] + a * x[1] - b), "args": np.ones(2)}
    best = solve(lambda x: x @ x, BOX, constraints=line, seed=1).best
    np.testing.assert_allclose(best, 0.5, atol=1e-4)
