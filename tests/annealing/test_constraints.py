import numba
import numpy as np
import pytest
from scipy.optimize import (
    Bounds,
    LinearConstraint,
    NonlinearConstraint,
    linear_sum_assignment,
    milp,
)

import streamopt as so
from tests.annealing.cases import take

ANNEALERS = so.simulated_annealing, so.parallel_tempering


def solved(*args, budget, annealer=so.simulated_annealing, **options):
    return so.solve(annealer(*args, seed=1, **options), so.max_evaluations(budget))


def test_exactly_ten_of_forty_bits():
    values, ten = np.random.default_rng(0).random(40), LinearConstraint(np.ones(40), 10, 10)
    stream = so.simulated_annealing(values.dot, so.Bits(40), maximize=True, constraints=ten, seed=1)
    final = so.solve(stream, so.reached(np.sort(values)[-10:].sum() - 1e-9) | so.max_iterations(99))
    assert set(np.flatnonzero(final.best)) == set(np.argsort(values)[-10:])


def test_whole_numbers_with_a_fixed_sum():
    goal, total = np.array([1, 7, 3, 9, 5]), LinearConstraint(np.ones(5), 20, 20)
    space = [so.Integer(0, 20)] * 5
    final = solved(lambda x: np.sum((x - goal) ** 2), space, constraints=total, budget=8000)
    assert final.best.tolist() == (goal - 1).tolist()


def test_a_move_of_integers_is_mended_in_more_than_one_way():
    space, total = [so.Integer(0, 20)] * 3 + [(0, 1)] * 2, LinearConstraint(np.ones(5), 20.5, 20.5)
    final = solved(lambda x: x @ x, space, constraints=total, budget=2000)
    assert sorted(final.best[:3]) == [6, 6, 7]


def test_a_knapsack_with_five_limits_is_within_a_hundredth_of_branch_and_bound():
    rng = np.random.default_rng(7)
    weights = rng.uniform(1, 1000, (5, 100))
    limits, profits = weights.sum(axis=1) / 2, weights.mean(axis=0) + 500 * rng.random(100)
    within = {"constraints": LinearConstraint(weights, ub=limits), "bounds": Bounds(0, 1)}
    optimum = -milp(-profits, integrality=1, options={"mip_rel_gap": 0.004}, **within).fun
    options = {"maximize": True, "constraints": lambda x: weights @ x - limits}
    final = solved(profits.dot, so.Bits(100), budget=60_000, **options)
    assert (weights @ final.best <= limits).all()
    assert profits @ final.best > 0.99 * optimum


def test_limits_in_unlike_units_count_alike():
    rng = np.random.default_rng(5)
    weights, profits = rng.integers(1, 100, (3, 40)), rng.integers(1, 100, 40)
    limits, units = weights.sum(axis=1) / 4, np.array([1, 1e5, 1e-4])
    within = {"constraints": LinearConstraint(weights, ub=limits), "bounds": Bounds(0, 1)}
    optimum = -milp(-profits, integrality=1, **within).fun

    def excesses(x):
        return units * (weights @ x - limits)

    stream = so.simulated_annealing(
        profits.dot, so.Bits(40), maximize=True, constraints=excesses, seed=1
    )
    run = take(stream, 40)
    assert run[-1].best_value > 0.99 * optimum
    for each in run:
        assert each.violation == pytest.approx(excesses(each.best).clip(0).sum())
        assert each.chains[0].violation == pytest.approx(excesses(each.state).clip(0).sum())


RISKS = np.array([0.01, 0.02, 0.04, 0.09, 0.16])


@pytest.mark.parametrize(
    ("function", "equality", "space", "optimum"),
    [
        (lambda x: RISKS @ x**2, lambda x: x.sum() - 1e3, [(0, 1e3)] * 5, 1e6 / sum(1 / RISKS)),
        (np.sum, lambda x: x @ x - 1, [(-2, 2)] * 3, -(3**0.5)),
        (lambda x: x @ x, lambda x: x.sum() - 7, [so.Integer(0, 9), (0.0, 9.0), (0.0, 9.0)], 16.5),
    ],
    ids=["plane", "sphere", "mixed"],
)
def test_real_numbers_move_along_an_equality(function, equality, space, optimum):
    final = solved(function, space, constraints={"type": "eq", "fun": equality}, budget=2500)
    assert final.best_value == pytest.approx(optimum, rel=1e-4)
    assert abs(equality(final.best)) < 1e-3


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("dense", [False, True])
def test_an_assignment_as_a_one_hot_qubo(sign, dense):
    costs = np.random.default_rng(3).uniform(1, 100, (10, 10))
    sums = np.vstack([np.kron(np.eye(10), np.ones(10)), np.kron(np.ones(10), np.eye(10))])
    matrix = 50 * costs.max() * (sums.T @ sums - 4 * np.eye(100)) + np.diag(costs.ravel())
    final = solved(so.problems.qubo(sign * (matrix + 1e-3 * dense)), maximize=sign < 0, budget=1e6)
    assert (sums @ final.best == 1).all()
    assert costs.ravel() @ final.best <= 1.02 * costs[linear_sum_assignment(costs)].sum()


@pytest.mark.parametrize("annealer", ANNEALERS)
@pytest.mark.parametrize("space", [so.Bits(12), so.Permutation(12), [(0, 1)] * 12])
def test_best_is_the_best_feasible_point_met(space, annealer):
    weights, met, calls = np.random.default_rng(0).normal(size=12), [], []

    def value(x):
        met.append((x[0] - x[1] - x[2] >= 0, weights @ x))
        return weights @ x

    def limit(x):
        calls.append(1)
        return x[1] + x[2] - x[0]

    final = solved(value, space, constraints=limit, annealer=annealer, budget=3000)
    assert final.best_value == min(value for passes, value in met if passes)
    assert final.constraint_calls == len(calls)


def total(x):
    return -float(x.sum())


def is_light(x):
    return x.sum() <= 7 and x[0] == 0


def site(x, rng):
    return rng.integers(len(x))


def flip_delta(x, i):
    return 2.0 * x[i] - 1


def flip(x, i):
    x[i] = 1 - x[i]


def flipped(x, rng):
    x, i = x.copy(), rng.integers(len(x))
    x[i] = 1 - x[i]
    return x


OWN = {
    so.Moves: {"energy": total, "propose": site, "delta": flip_delta, "apply": flip},
    so.Neighbours: {"energy": total, "neighbour": flipped},
}


def own(form, wrap=lambda f: f, feasible=is_light):
    parts = {name: wrap(each) for name, each in (OWN[form] | {"feasible": feasible}).items()}
    return form(start=np.ones(12, np.int64), **parts)


@pytest.mark.parametrize("form", OWN)
def test_feasible_picks_the_best_though_the_energy_prefers_others(form):
    python, compiled = (
        take(so.simulated_annealing(own(form, wrap), seed=1, moves_per_temperature=300), 12)
        for wrap in (lambda f: f, numba.njit)
    )
    assert python == compiled
    assert (python[0].violation, python[-1].violation, python[-1].best_value) == (1, 0, -7)
    for each in python:
        assert each.best_value == total(each.best)
        assert each.violation == (not is_light(each.best))
        assert each.chains[0].violation == (not is_light(each.state))


@pytest.mark.parametrize("form", OWN)
def test_feasible_does_not_steer_the_chains(form):
    free, checked = (
        take(so.parallel_tempering(own(form, feasible=each), seed=1, moves_per_temperature=9), 20)
        for each in (None, is_light)
    )
    assert [(s.energy, s.swaps) for s in free] == [(s.energy, s.swaps) for s in checked]


@pytest.mark.parametrize("form", OWN)
def test_no_feasible_state_fails_and_a_number_is_refused(form):
    with pytest.raises(so.Failed, match="no feasible point"):
        solved(own(form, feasible=lambda x: False), budget=2000)
    with pytest.raises(TypeError, match="True or False"):
        solved(own(form, feasible=lambda x: x.sum() - 7), budget=2000)


def test_constraints_in_a_result_give_the_same_run():
    values = np.random.default_rng(0).random(20)
    apart = solved(values.dot, so.Bits(20), constraints=lambda x: 5 - x.sum(), budget=3000)
    together = solved(lambda x: so.Result(values.dot(x), [5 - x.sum()]), so.Bits(20), budget=3000)
    assert together.chains == apart.chains
    assert together.best_value == pytest.approx(np.sort(values)[:5].sum())


@pytest.mark.parametrize("annealer", [so.simulated_annealing, so.parallel_tempering])
@pytest.mark.parametrize("seed", range(3))
def test_a_tiny_region_that_must_be_kept_to_is_found(annealer, seed):
    def inside(x):
        assert np.sum((x - 1) ** 2) <= 0.01
        return x.sum()

    ball = NonlinearConstraint(lambda x: np.sum((x - 1) ** 2), -np.inf, 0.01, keep_feasible=True)
    stream = annealer(inside, [(-5, 5)] * 8, constraints=ball, seed=seed)
    final = so.solve(stream, so.max_evaluations(15_000))
    assert final.best_value == pytest.approx(8 - 0.1 * 8**0.5, abs=0.1)
