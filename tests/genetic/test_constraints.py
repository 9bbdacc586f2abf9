"""The genetic methods on the edges of constraints, against closed forms."""

from itertools import combinations, islice

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint, milp

import streamopt as so

VARIANCES = np.array([0.01, 0.02, 0.04, 0.09, 0.16])
RETURNS = np.array([0.02, 0.05, 0.07, 0.1, 0.14])


def efficient_frontier():
    """The least variance for each return, by Lagrange multipliers on every subset of assets."""
    points, targets = [], np.vstack([np.ones(400), np.linspace(0.04, 0.14, 400)])
    for held in (list(each) for k in range(2, 6) for each in combinations(range(5), k)):
        rows = np.array([np.ones(len(held)), RETURNS[held]])
        scaled = rows / VARIANCES[held]
        weights = (scaled.T @ np.linalg.solve(scaled @ rows.T, targets)).T
        weights = weights[(weights > -1e-12).all(axis=1)]
        points += zip(weights**2 @ VARIANCES[held], weights @ RETURNS[held], strict=True)
    return points


@pytest.mark.parametrize(("method", "margin"), [(so.nsga2, 0.002), (so.nsga3, 0.008)])
def test_a_front_on_an_equality(method, margin):
    stream = method(
        so.vectorized(lambda w: (w**2 @ VARIANCES, w @ RETURNS)),
        [(0, 1)] * 5,
        maximize=[False, True],
        constraints=LinearConstraint(np.ones(5), 1, 1),
        seed=1,
    )
    final = so.solve(stream, so.max_iterations(200))
    np.testing.assert_allclose(final.front.sum(axis=1), 1, atol=1e-6)
    safest = np.average(RETURNS, weights=1 / VARIANCES)  # The return at the least variance.
    assert final.front_values[[0, -1], 1] == pytest.approx([safest, 0.14], abs=margin)
    found, whole = (
        so.hypervolume(each, [0.16, 0.04], [False, True])
        for each in (final.front_values, efficient_frontier())
    )
    assert 0.97 < found / whole < 1.005


def test_a_front_on_a_curved_equality():
    circle = NonlinearConstraint(so.vectorized(lambda x: (x**2).sum(axis=1)), 1, 1)
    stream = so.nsga2(so.vectorized(lambda x: x), [(-2, 2)] * 2, constraints=circle, seed=1)
    values = so.solve(stream, so.max_iterations(50)).front_values
    assert so.hypervolume(values, [0, 0]) == pytest.approx(np.pi / 4, rel=0.01)


@pytest.mark.parametrize("reals", [0, 1])
def test_a_front_on_an_equality_of_integers(reals):
    weights = np.array([np.arange(1, 9), np.arange(8, 0, -1)])
    # Giving out each unit where it costs least is optimal, as the costs are convex.
    least = np.sort(np.outer(weights[0], 2 * np.arange(100) + 1), axis=None)[:200].sum()
    stream = so.nsga2(
        so.vectorized(lambda x: x[:, :8] ** 2 @ weights.T),
        [so.Integer(0, 100)] * 8 + [(0, 1)] * reals,
        constraints=LinearConstraint([1] * 8 + [0] * reals, 200, 200),
        seed=0,
    )
    final = so.solve(stream, so.max_iterations(100))
    assert len(final.front) == 100
    assert (final.front[:, :8].sum(axis=1) == 200).all()
    assert (final.front[:, :8] % 1 == 0).all()
    assert final.front_values.min(axis=0) == pytest.approx([least] * 2, rel=0.01)


@pytest.mark.parametrize(
    ("shape", "most", "space"), [((4, 5), 40, [so.Integer(0, 40)] * 20), ((8, 8), 1, so.Bits(64))]
)
def test_a_table_with_given_margins(shape, most, space):
    (rows, columns), rng = shape, np.random.default_rng(0)
    sums = np.vstack([np.eye(rows).repeat(columns, axis=1), np.tile(np.eye(columns), rows)])
    margins = 1 if most == 1 else sums @ rng.integers(0, 12, rows * columns)
    costs, met = rng.random(rows * columns), LinearConstraint(sums, margins, margins)
    least = milp(costs, constraints=met, integrality=1, bounds=(0, most)).fun
    cost = so.vectorized(lambda x: x @ costs)
    final = so.solve(so.genetic_algorithm(cost, space, constraints=met, seed=1), so.stalled(30))
    assert (sums @ final.best == margins).all()
    assert final.best @ costs == pytest.approx(least, rel=0.02)


@pytest.mark.parametrize("reals", [0, 2])
@pytest.mark.parametrize("method", [so.cma_es, so.differential_evolution, so.simulated_annealing])
def test_other_optimisers_meet_equalities_of_integers_alike(method, reals):
    rng = np.random.default_rng(0)
    sums = np.vstack([np.eye(3).repeat(4, axis=1), np.tile(np.eye(4), 3)])
    margins, costs = sums @ rng.integers(0, 20, 12), rng.random(12)
    least = milp(costs, constraints=(sums, margins, margins), integrality=1).fun
    stream = method(
        lambda x: x[:12] @ costs + x[12:].sum(),
        [so.Integer(0, 60)] * 12 + [(0, 1)] * reals,
        constraints=LinearConstraint(np.pad(sums, [(0, 0), (0, reals)]), margins, margins),
        seed=1,
    )
    final = so.solve(stream, so.reached(1.02 * least) | so.max_evaluations(4000))
    assert (sums @ final.best[:12] == margins).all()
    assert final.best[:12] @ costs <= 1.02 * least


def test_integers_on_a_log_scale_are_moved_onto_an_equality():
    weights = np.arange(1, 7)
    least = np.sort(np.outer(weights, 2 * np.arange(600) + 1), axis=None)[:600].sum()
    stream = so.genetic_algorithm(
        lambda x: weights @ np.square([*x.values()]),
        dict.fromkeys("abcdef", so.Integer(1, 1000, log=True)),
        constraints={"type": "eq", "fun": lambda x: sum(x.values()) - 600},
        population=40,
        seed=1,
    )
    final = so.solve(stream, so.max_iterations(40))
    assert sum(final.best.values()) == 600
    assert final.best_value == pytest.approx(least, rel=0.001)


@pytest.mark.parametrize("options", [{}, {"elite": 2}])
@pytest.mark.parametrize("upper", [3, np.inf])
def test_an_optimum_on_an_edge(options, upper):
    squares, weights = so.vectorized(lambda x: (x**2).sum(axis=1)), np.arange(1, 6)
    edge = NonlinearConstraint(so.vectorized(lambda x: x @ weights), 3, upper)
    stream = so.genetic_algorithm(squares, [(-5, 5)] * 5, constraints=edge, seed=1, **options)
    final = so.solve(stream, so.max_iterations(300))
    assert final.best_value == pytest.approx(9 / 55, rel=0.01)
    np.testing.assert_allclose(final.values, squares(final.population))


@pytest.mark.parametrize(
    "method",
    [
        so.genetic_algorithm,
        so.cma_es,
        so.differential_evolution,
        so.evolution_strategy,
        so.one_plus_one,
    ],
)
def test_a_result_with_constraints_in_a_conditional_space(method):
    space = {
        "kind": so.Choice(["plain", "tuned"]),
        "size": so.Real(0, 4),
        "gain": so.Real(0, 1, when={"kind": ["tuned"]}),
    }

    def simulate(p):
        return so.Result(p["size"] + (p.get("gain", 2) - 0.5) ** 2, [1 - p["size"]])

    final = so.solve(method(simulate, space, seed=1), so.reached(1.01))
    assert (final.best["kind"], final.best_value) == ("tuned", pytest.approx(1.005, abs=0.005))


def test_children_that_differ_only_in_inactive_genes_cost_nothing():
    space = {"on": so.Choice([False, True]), "level": so.Real(0, 1, when={"on": [True]})}
    calls = []
    stream = so.genetic_algorithm(lambda p: calls.append(p) or len(p), space, seed=1)
    first, *_ = islice(stream, 5)
    assert all(p["on"] for p in calls[first.evaluations :])
