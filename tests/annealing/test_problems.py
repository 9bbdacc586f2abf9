import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import streamopt as so
from streamopt import problems
from tests.annealing.cases import attacking_pairs, take, tour_length


def solved(problem, steps=60, **options):
    return so.solve(so.simulated_annealing(problem, seed=1, **options), so.max_iterations(steps))


@pytest.mark.parametrize("move", ["swap", "textbook"])
@pytest.mark.parametrize(("n", "least"), [(1, 0), (2, 1), (3, 1), (8, 0), (60, 0)])
def test_queens(n, least, move):
    final = so.solve(so.simulated_annealing(problems.queens(n, move), seed=1), so.reached(least))
    assert final.best_value == attacking_pairs(final.best.tolist()) == least


def test_many_queens():
    n = 20_000
    rows = so.solve(so.simulated_annealing(problems.queens(n), seed=1), so.reached(0)).best
    assert all(len(set(rows + slope * np.arange(n))) == n for slope in (-1, 0, 1))


def test_counts_of_solutions():
    known = [1, 0, 0, 2, 10, 4, 40, 92, 352, 724, 2680, 14200]
    assert [problems.count_queens(n) for n in range(1, 13)] == known
    assert [len(list(problems.queens_solutions(n))) for n in range(1, 9)] == known[:8]
    with pytest.raises(ValueError, match="simulated_annealing"):
        problems.count_queens(40)


def test_solutions_are_lazy_and_in_order():
    orders = itertools.permutations(range(6))
    assert list(problems.queens_solutions(6)) == [o for o in orders if not attacking_pairs(o)]
    assert attacking_pairs(next(problems.queens_solutions(17))) == 0


def shortest(distances):
    tours = ((0, *rest) for rest in itertools.permutations(range(1, len(distances))))
    return min(distances[order, order[1:] + order[:1]].sum() for order in tours)


@given(st.integers(1, 7), st.sampled_from([1, 2, 3, "symmetric", "directed"]), st.integers(0, 99))
def test_small_tours_are_optimal(n, form, seed):
    rng = np.random.default_rng(seed)
    if isinstance(form, int):
        points = rng.integers(4, size=(n, form))  # With repeats and ties.
        problem, distances = problems.tour(points), cdist(points, points)
    else:
        distances = rng.random((n, n)) * (1 - np.eye(n))
        distances = distances + distances.T if form == "symmetric" else distances
        problem = problems.tour(distances=distances + np.diag([np.inf] * n))
    final = solved(problem, 12, moves_per_temperature=2000)
    assert sorted(final.best) == list(range(n))
    assert final.best_value == pytest.approx(shortest(distances))
    assert final.best_value == pytest.approx(distances[final.best, np.roll(final.best, -1)].sum())


def grid(side):
    return np.random.default_rng(0).permutation(np.array(list(np.ndindex(side, side)), float))


def test_a_grid_is_toured_by_unit_steps():
    assert solved(problems.tour(grid(14)), 150).best_value <= 196 * 1.01


def test_far_clusters_and_penalties_do_not_hide_the_fine_scale():
    points = np.vstack([grid(10), grid(10) + np.array([1e6, 0])])
    assert solved(problems.tour(points), 150).best_value - 2 * (1e6 - 9) <= 198 * 1.02
    near = cdist(grid(12), grid(12))
    assert solved(problems.tour(distances=np.where(near < 3, near, 1e9)), 250).best_value <= 147


def test_a_planted_directed_tour_is_found():
    rng = np.random.default_rng(0)
    distances, order = rng.uniform(1, 10, (60, 60)), rng.permutation(60)
    distances[order, np.roll(order, -1)] = 0.5
    assert solved(problems.tour(distances=distances), 150).best_value == 30


def test_points_need_no_matrix():
    points = np.random.default_rng(0).random((20_000, 2))
    solved(problems.tour(points[:9]), 1)
    tracemalloc.start()
    final = solved(problems.tour(points), 1, moves_per_temperature=20_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    assert final.best_value == pytest.approx(tour_length(points, final.best))


def test_points_as_users_hold_them():
    points = grid(5)
    forms = [
        points.tolist(),
        points.astype(np.int8),
        np.asfortranarray(points),
        pd.DataFrame(points),
    ]
    expected, problem = solved(problems.tour(points), 2), problems.tour(points)
    points[:] = 0
    assert all(solved(each, 2) == expected for each in [problem, *map(problems.tour, forms)])


@pytest.mark.parametrize("density", [0.15, 1])
@pytest.mark.parametrize("maximize", [False, True])
def test_ising_and_qubo_reach_the_exact_optimum(density, maximize):
    rng, pick = np.random.default_rng(2), max if maximize else min
    matrix = rng.normal(size=(12, 12)) * (rng.random((12, 12)) < density)
    upper, fields = np.triu(matrix, 1), rng.normal(size=12)
    bits = np.array(list(np.ndindex((2,) * 12)))
    cases = [
        (bits, lambda x: x @ matrix @ x, map(problems.qubo, [matrix, sparse.coo_matrix(matrix)])),
        (
            2 * bits - 1,
            lambda s: s @ upper @ s + fields @ s,
            [problems.ising(j, fields) for j in (upper, sparse.csc_array(upper + upper.T))],
        ),
    ]
    for states, energy, forms in cases:
        dense, other = (solved(problem, 30, maximize=maximize) for problem in forms)
        assert dense == other
        assert dense.best_value == pytest.approx(pick(map(energy, states)))
        assert dense.best_value == pytest.approx(energy(dense.best))


def test_a_disguised_ferromagnet_reaches_its_ground_state():
    sites = np.arange(216).reshape(6, 6, 6)
    ends = np.sort(np.hstack([[sites.ravel(), np.roll(sites, 1, a).ravel()] for a in range(3)]), 0)
    signs = np.random.default_rng(0).choice([-1, 1], 216)
    problem = problems.ising(sparse.coo_array((-signs[ends].prod(axis=0), ends), shape=(216, 216)))
    assert solved(problem).best_value == -648
    assert so.solve(so.parallel_tempering(problem, seed=1), so.reached(-648)).best_value == -648


def test_geometric_median():
    final = solved(problems.geometric_median([(0, 0), (2, 0), (1, 5)]))
    np.testing.assert_allclose(final.best, [1, 3**-0.5], atol=1e-6)
    assert solved(problems.geometric_median([1, 2, 90])).best == pytest.approx([2])


def test_built_in_problems_take_x0_constraints_and_other_optimisers():
    spins = problems.ising(np.diag([-1.0] * 3, 1), fields=0.1)
    stream = so.simulated_annealing(spins, x0=[1, -1, 1, 1])
    assert next(so.cooling(1.0)(stream)).state.tolist() == [1, -1, 1, 1]
    for seed in range(5):
        stream = so.simulated_annealing(spins, constraints=lambda s: -s[0], seed=seed)
        assert so.solve(stream, so.max_iterations(40)).best.tolist() == [1, 1, 1, 1]
    bred = so.solve(so.genetic_algorithm(spins, seed=1), so.max_iterations(5))
    assert bred.best.tolist() == [-1] * 4
    assert solved(problems.tour([0, 1, 2, 3]), 5, maximize=True).best_value == 8


def test_resume_refuses_other_cities():
    saved = take(so.simulated_annealing(problems.tour(grid(3))), 1)[-1]
    with pytest.raises(ValueError, match="data set"):
        so.resume(saved)(so.simulated_annealing(problems.tour(2 * grid(3))))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: problems.queens(0), "n must be at least 1"),
        (lambda: problems.queens(8, "jump"), "move must be one of"),
        (lambda: problems.queens(10**10), "smaller board"),
        (lambda: problems.queens(4).objective([0, 1, 2, 99]), "4 integers from 0 to 3"),
        (lambda: problems.board([0, 2]), "from 0 to 1"),
        (lambda: problems.tour(), "either points or distances"),
        (lambda: problems.tour([]), "empty"),
        (lambda: problems.tour([[0, 1], [np.nan, 2]]), r"points\[1, 0\] is nan"),
        (lambda: problems.tour([["a", "b"]]), "must hold numbers"),
        (lambda: problems.tour(distances=np.ones((2, 3))), "square"),
        (lambda: problems.ising([[0, 1], [2, 0]]), "symmetric or upper triangular"),
        (lambda: problems.ising(np.eye(2), [1, 2, 3]), "there are 2 spins"),
        (lambda: problems.qubo(sparse.csr_array([[np.inf]])), "finite"),
        (lambda: so.simulated_annealing(problems.ising(np.eye(2)), x0=[0, 1]), "-1 and 1"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


@pytest.mark.parametrize("spread", [0, 1e-6])
@pytest.mark.parametrize("as_matrix", [False, True])
def test_a_tour_orders_clusters_larger_than_its_lists(spread, as_matrix):
    rng = np.random.default_rng(0)
    lattice = np.indices((5, 6)).reshape(2, -1).T  # Its shortest tour has length 30.
    points = rng.permutation(np.repeat(lattice, 20, axis=0)) + spread * rng.normal(size=(600, 2))
    given = {"distances": np.linalg.norm(points[:, None] - points, axis=2)}
    problem = so.problems.tour(**given if as_matrix else {"points": points})
    final = so.solve(so.simulated_annealing(problem, seed=1), so.max_evaluations(3e6))
    assert final.best_value < 30.01


def test_a_directed_tour_of_random_costs_nears_the_assignment_bound():
    costs = np.random.default_rng(0).random((100, 100)) + 1e9 * np.eye(100)
    stream = so.simulated_annealing(so.problems.tour(distances=costs), seed=1)
    bound = costs[linear_sum_assignment(costs)].sum()
    assert bound <= so.solve(stream, so.max_evaluations(5e6)).best_value < 1.12 * bound


@pytest.mark.parametrize("scale", [1e-170, 1e170])
@pytest.mark.parametrize("problem", [so.problems.tour, so.problems.geometric_median])
def test_points_whose_squares_leave_the_floats_are_refused(problem, scale):
    with pytest.raises(ValueError, match="rescale"):
        problem(scale * np.eye(3))


@pytest.mark.parametrize("form", ["plane", "space", "symmetric", "directed"])
@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 8])
def test_deep_moves_find_the_shortest_small_tour(n, form):
    rng = np.random.default_rng(n)
    points, costs = rng.random((n, 2 + (form == "space"))), rng.random((n, n)) * (1 - np.eye(n))
    distances = {"symmetric": costs + costs.T, "directed": costs}.get(form, cdist(points, points))
    given = {"points": points} if form in ("plane", "space") else {"distances": distances}
    final = solved(problems.tour(**given), 3)
    assert sorted(final.best) == list(range(n))
    assert final.best_value == pytest.approx(shortest(distances))


@pytest.mark.parametrize("directed", [False, True])
def test_deep_moves_price_their_changes_truly(directed):
    costs = np.random.default_rng(0).random((80, 80))
    problem = problems.tour(distances=costs if directed else costs + costs.T)
    cold, warm = (
        take(so.cooling(heat)(so.simulated_annealing(problem, seed=1)), 30) for heat in (0, 0.05)
    )
    assert np.diff([each.energy for each in cold]).max() < 1e-12
    assert any(s.best_value < s.energy and s.best_iteration == s.iteration for s in warm[1:])
    assert warm[-1].evaluations == 30 * 50_000


def test_copies_of_cities_change_nothing():
    points = np.random.default_rng(0).random((60, 2))
    copied = np.vstack([points, np.tile(points[:20], (30, 1))])
    alone, together = (solved(problems.tour(each), 3) for each in (points, copied))
    assert sorted(together.best) == list(range(660))
    assert together.best_value == pytest.approx(tour_length(copied, together.best))
    assert together.best[together.best < 60].tolist() == alone.best.tolist()
    assert together.evaluations == alone.evaluations
    apart = solved(problems.tour(copied), 3, x0=range(660), moves_per_temperature=50)
    assert apart.best_value == pytest.approx(tour_length(copied, apart.best))


def test_copies_in_a_matrix_count_as_one_unless_they_are_a_short_cut():
    points = np.random.default_rng(0).random((40, 2))
    table, sites = np.linalg.norm(points[:, None] - points, axis=2), np.arange(400) % 40
    copied = table[np.ix_(sites, sites)]
    alone, together = (solved(problems.tour(distances=each), 3) for each in (table, copied))
    assert together.best[together.best < 40].tolist() == alone.best.tolist()
    assert together.best_value == pytest.approx(tour_length(points[sites], together.best))
    is_hub = np.arange(8) < 4
    star = np.where(is_hub[:, None] | is_hub, 1.0 * (is_hub[:, None] != is_hub), 10)
    assert solved(problems.tour(distances=star), 10).best_value == 8


def test_a_triangular_chart_of_distances_is_refused():
    with pytest.raises(ValueError, match=r"D \+ D.T"):
        problems.tour(distances=np.triu(np.ones((5, 5))))
