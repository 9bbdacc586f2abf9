"""Spaces, constraints and results that are easily misread."""

import pickle

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import streamopt as so
from streamopt.problems.spins import Spins
from streamopt.spaces.box import Box
from tests.toys import as_space

BOX = [(-5, 5)] * 2
ROWS = np.array([[0.0, 1.0], [2.0, 3.0], [-1.0, 0.5]])
OPTIMISERS = [
    so.cma_es,
    so.differential_evolution,
    so.genetic_algorithm,
    so.one_plus_one,
    so.simulated_annealing,
    so.portfolio,
]


def sphere(x):
    return float(np.sum((x - 1) ** 2))


def by_cma(*arguments, **options):
    sigma = options["x0"][0] if "x0" in options else None
    return so.solve(so.cma_es(*arguments, sigma=sigma, **options))


def after(evaluations, stream):
    return so.pipe(stream, so.until(so.max_evaluations(evaluations)), so.last)


@pytest.mark.parametrize(
    "truth",
    [
        lambda x: x[0] >= 1,
        lambda x: bool(x[0] >= 1),
        lambda x: x >= 1,
        lambda x: [x[1] - 1, x[0] >= 1],
        so.vectorized(lambda rows: rows[:, 0] >= 1),
        so.tolerant(lambda x: x[0] >= 1),
        numba.njit(lambda x: x[0] >= 1),
        {"type": "ineq", "fun": lambda x: x[0] >= 1},
    ],
)
def test_a_constraint_that_returns_a_truth_value_is_refused(truth):
    with pytest.raises(TypeError, match=r"write 1 - x\[0\]"):
        so.Problem(sphere, BOX, constraints=truth).violations(ROWS)


@pytest.mark.parametrize("solve", [so.minimize, by_cma])
def test_an_equality_far_from_the_origin(solve):
    def at(time):
        return optimize.LinearConstraint([[1]], 1.7e9 + time, 1.7e9 + time)

    space = [(1.7e9, 1.7e9 + 600)]
    with pytest.raises(so.Failed, match="no feasible point"):
        solve(sum, space, constraints=at(1500), seed=1)
    assert solve(sum, space, constraints=at(300), seed=1).best[0] - 1.7e9 == pytest.approx(
        300, 1e-5
    )


@pytest.mark.parametrize("unit", [1e-9, 1, 1e6])
@pytest.mark.parametrize("solve", [so.minimize, by_cma])
def test_an_unbounded_equality_holds_to_six_digits(solve, unit):
    def objective(x):
        return np.sum((x / unit - [1, 3]) ** 2)

    equal = {"type": "EQ", "fun": lambda x: x[0] - x[1]}
    best = solve(objective, x0=[unit, 4 * unit], constraints=equal, seed=1).best / unit
    assert best[0] == pytest.approx(best[1], rel=1e-6)
    assert best[0] == pytest.approx(2, rel=1e-3)


@pytest.mark.parametrize("solve", [so.minimize, by_cma])
def test_an_unbounded_coordinate_can_be_held_at_zero(solve):
    best = solve(sphere, x0=[2, 3], constraints={"type": "eq", "fun": lambda x: x[0]}, seed=1).best
    np.testing.assert_allclose(best, [0, 1], atol=1e-5)


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_keep_feasible_spares_the_objective(optimiser):
    def fussy(x):
        assert x.sum() <= 1
        return sphere(x)

    limit = optimize.LinearConstraint([[1, 1], [1, 0]], ub=[1, 4], keep_feasible=[True, False])
    final = after(3000, optimiser(fussy, BOX, constraints=limit, seed=1))
    assert final.violation == 0
    assert final.best_value == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_a_tolerated_constraint_with_two_values(optimiser):
    def limits(x):
        if x[0] > 0.5:
            raise ValueError
        return x[0] - 3, x[1] - 3

    both = [so.tolerant(limits), lambda x: x[1] - 4]
    final = after(2000, optimiser(sphere, BOX, constraints=both, seed=1))
    assert final.best[0] <= 0.5
    assert final.best_value == pytest.approx(0.25, abs=0.1)


@pytest.mark.parametrize("size", [2, 3, 10])
def test_a_square_batch_does_not_hide_the_layout(size):
    box, rows = [(-2, 2)] * size, np.random.default_rng(0).random((size, size))
    with pytest.raises(TypeError, match="one row for each"):
        so.Problem(so.vectorized(optimize.rosen), box).values(rows)
    seen = []
    right = so.vectorized(lambda rows: seen.extend(rows) or optimize.rosen(rows.T))
    np.testing.assert_allclose(so.Problem(right, box).values(rows), list(map(optimize.rosen, rows)))
    assert len(seen) == size


@pytest.mark.parametrize(
    "by_columns", [lambda rows: rows[0] - 1, lambda rows: [rows[:, 0], rows[:, 1], rows[:, 1]]]
)
def test_a_square_batch_does_not_hide_the_layout_of_a_constraint(by_columns):
    problem = so.Problem(sphere, [(0, 1)] * 3, constraints=so.vectorized(by_columns))
    with pytest.raises(TypeError, match="one row for each"):
        problem.violations(np.eye(3))


def test_linear_constraints_agree_with_numpy_in_any_batch():
    rng = np.random.default_rng(0)
    matrix, rows = rng.normal(size=(4, 7)), rng.random((20, 7))
    lower, upper = np.array([-np.inf, 0, -1, 0.5]), np.array([0, np.inf, 1, 0.5])
    limits = [optimize.LinearConstraint(matrix, lower, upper), optimize.Bounds(0.1, 0.9)]
    problem, sums = so.Problem(sphere, [(0, 1)] * 7, constraints=limits), rows @ matrix.T
    expected = abs(sums - sums.clip(lower, upper)).sum(1) + abs(rows - rows.clip(0.1, 0.9)).sum(1)
    np.testing.assert_allclose(found := problem.violations(rows), expected, atol=1e-6)
    assert found.tolist() == [problem.violations(row[None]).item() for row in rows]


def test_masked_and_labelled_values_to_tell():
    method = so.cma_es(None, BOX, population=4).algorithm
    start = method.start(1)
    expected = method.tell(start, [3, np.nan, 1, 2], [0, 0, 1, 0])
    masked = np.ma.masked_equal([3, -999, 1, 2], -999)
    assert method.tell(start, masked, [0, 0, 1, 0]) == expected
    assert method.tell(start, list(masked), [0, 0, 1, 0]) == expected
    values = pd.Series([3, None, 1, 2], list("abcd"), dtype="Float64")
    assert method.tell(start, values, pd.Series([0, 0, 1, 0], list("abcd"))[::-1]) == expected
    with pytest.raises(ValueError, match="reordered"):
        method.tell(start, pd.Series([3, 4, 1, 2]).sort_values())


@pytest.mark.parametrize(
    ("space", "advice"),
    [
        (([0, 0], [1, 1]), "zip"),
        ([[0, 0], [1, 1]], "zip"),
        (np.array([[0, 0], [1, 1]]), "zip"),
        ((np.array([0, 1]), np.array([5, 9])), "zip"),
        (([0, 0, 0], [1, 1, 1]), "zip"),
        ({"batch": [32, 64]}, "so.Choice"),
        ({"batch": range(2)}, "so.Choice"),
        ({"rate": so.Choice([None, so.Real(0, 1)])}, "own name"),
        ({"model": so.Choice([{"depth": so.Integer(1, 5)}])}, "own name"),
        (np.ma.masked_equal([[-999, 1]], -999), "coordinate 0"),
    ],
)
def test_a_space_that_would_be_misread_is_refused(space, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        as_space(space)


@pytest.mark.parametrize("space", [([0, 1], [0, 1]), ((0, 1), (2, 3)), [(1, 1), (2, 2)]])
def test_two_pairs_are_still_two_coordinates(space):
    assert as_space(space).low.tolist() == [pair[0] for pair in space]


@pytest.mark.parametrize("extra", [np.ones(2), {"loss": 1}, None, "note"])
def test_a_value_with_something_else_gets_a_message_of_ours(extra):
    with pytest.raises(TypeError, match="must return a number"):
        so.minimize(lambda x: (1.0, extra), BOX)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_frames_as_starts(library):
    module = pytest.importorskip(library)
    frame = (getattr(module, "DataFrame", None) or module.table)({"b": [1, 2], "a": [0.5, 3.0]})
    assert as_space({"a": (0, 5), "b": (0, 5)}).genes_of(frame).tolist() == [[0.5, 1], [3, 2]]
    assert as_space(BOX).genes_of(frame["a"]).tolist() == [[0.5, 3]]
    assert so.minimize(sphere, x0=frame, seed=1).best_value < 1e-9


def test_a_masked_start_is_refused():
    with pytest.raises(ValueError, match="coordinate 1 is nan"):
        so.cma_es(sphere, BOX, x0=np.ma.masked_equal([1, 2], 2))


def test_log_genes_are_never_read_as_values():
    space = [so.Real(1, 1000, log=True)] * 2
    final = after(600, so.differential_evolution(lambda x: sphere(x - 49), space, seed=1))
    with pytest.raises(ValueError, match="the snapshot itself"):
        as_space(space).genes_of(final.population)


class Shifted(Box):
    def __init__(self, shift):
        super().__init__(BOX)
        self.shift = shift

    def decode(self, genes):
        return genes + self.shift


@pytest.mark.parametrize("space", [Spins(2), Shifted(3), so.Bits(2), as_space(BOX)])
def test_a_space_unpickles_as_itself(space):
    limits, copy = space.limits, pickle.loads(pickle.dumps(space))
    assert type(copy) is type(space)
    assert np.array_equal(copy.decode(np.eye(2)), space.decode(np.eye(2)))
    assert np.array_equal(copy.limits, limits) and not copy.limits.flags.writeable
