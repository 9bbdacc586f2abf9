"""NSGA-III and `choose`, against fronts that are known in closed form."""

from itertools import islice

import numpy as np
import pytest

import streamopt as so
from streamopt.problems import dtlz2, zdt


def dtlz1(x):
    """Five objectives, whose front sums to 0.5 behind thousands of false ones."""
    rest = x[:, 4:] - 0.5
    distance = 100 * (1 + rest**2 - np.cos(20 * np.pi * rest)).sum(axis=1)
    values = np.cumprod(np.column_stack([0.5 + distance / 2, x[:, :4]]), axis=1)
    values[:, :-1] *= 1 - x[:, :4]
    return values


def test_a_front_behind_false_ones_is_found_whole_in_any_units():
    units = 1000.0 ** np.arange(5)
    stream = so.nsga3(so.vectorized(lambda x: dtlz1(x) * units), [(0, 1)] * 9, seed=1)
    values = so.solve(stream, so.max_iterations(500)).front_values / units
    assert np.median(values.sum(axis=1)) == pytest.approx(0.5, abs=0.01)
    assert so.hypervolume(values / 0.55, [1] * 5) > 0.95


def test_best_keeps_up_with_a_front_whose_gains_no_estimate_can_see():
    sphere = dtlz2(8)

    def far(x):
        on_it = sphere.values(np.where(np.arange(17) < 7, x, 0.5), several=True)
        return on_it * (1 + 1000 * ((x[:, 7:] - 0.5) ** 2).sum(axis=1, keepdims=True))

    final = so.solve(so.nsga3(so.vectorized(far), [(0, 1)] * 17, seed=1), so.max_iterations(200))
    assert np.median(np.linalg.norm(final.best_front_values, axis=1)) < 1.5


def test_a_convex_front_keeps_its_ends():
    def convex(x):
        return dtlz2(4).values(x, several=True) ** 4

    stream = so.nsga3(so.vectorized(convex), dtlz2(4).space, seed=1)
    assert so.solve(stream, so.max_iterations(200)).front_values.max(axis=0).min() > 0.7


@pytest.mark.parametrize(
    ("objectives", "population"), [(2, 7), (3, 50), (8, 13), (8, 33), (15, 8), (15, 60)]
)
def test_any_population_spreads_over_the_sphere(objectives, population):
    stream = so.nsga3(dtlz2(objectives), population=population, seed=1)
    values = so.solve(stream, so.max_iterations(300)).front_values
    assert len(np.unique(values.round(1), axis=0)) >= 0.8 * population
    assert np.median(np.linalg.norm(values, axis=1)) == pytest.approx(1, abs=0.1)


def test_a_front_that_few_candidates_reach_seldom_loses_a_corner():
    def dtlz4(x):
        up, around = np.pi / 2 * x[:, :2].T ** 100
        ray = np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)
        return np.column_stack(ray) * (1 + ((x[:, 2:] - 0.5) ** 2).sum(axis=1, keepdims=True))

    def reach(seed):
        stream = so.nsga3(so.vectorized(dtlz4), [(0, 1)] * 12, population=91, seed=seed)
        return so.solve(stream, so.max_iterations(40)).front_values.max(axis=0).min()

    assert sum(reach(seed) > 0.5 for seed in range(1, 41)) >= 35


def test_a_penalty_in_the_first_generation_does_not_set_the_scales_for_good():
    def plane(x):
        return x[0], x[1], 2 - x[0] - x[1] + x[2] ** 2 + 1e12 * (x[2] > 0.9)

    fronts = [
        so.solve(so.nsga3(plane, [(0, 1), (0, 1), (-1, top)], seed=1), so.max_iterations(100))
        for top in (1, 0.9)
    ]
    penalised, clean = (so.hypervolume(s.front_values, [1.1, 1.1, 2.2]) for s in fronts)
    assert penalised > 0.97 * clean


def test_the_front_is_the_undominated_members_and_leads_them():
    for s in islice(so.nsga3(zdt(3), population=20, seed=1), 40):
        free = [not ((s.values <= v).all(1) & (s.values < v).any(1)).any() for v in s.values]
        assert free == [True] * len(s.front) + [False] * (20 - len(s.front))


def test_the_ends_of_parallel_coordinates_differ_and_show_no_noise():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    stream = so.nsga3(
        lambda x: (1e6 + x[0], 2 - 2 * x[0] + 1e-30, 3, 10 + 21e4 * x[0]),
        [(0, 1)],
        x0=[[0], [1]],
        maximize=[False, False, False, True],
    )
    ax = so.plot.pareto(next(stream), figure.subplots(), names="abcd")
    assert " ".join(each.get_text() for each in ax.texts) == "1000000 1000001 0 2 3 3 10 210000"
    assert [each.get_text() for each in ax.get_xticklabels()] == ["a", "b", "c", "d (max)"]


def test_ask_and_tell_with_constraints_and_directions():
    method = so.NSGA3(so.Problem(None, [(0, 1)] * 2), population=20, maximize=[True, False, False])
    state = method.start(1)
    for _ in range(40):
        asked = method.ask(state)
        state = method.tell(state, [so.Result([a, b, a - b], [0.3 - b]) for a, b in asked])
    assert 0.3 <= state.front[:, 1].min() < 0.35
    assert state.front[:, 1].max() > 0.9
    assert state.choose([1, 0, 0])[0] > 0.9


def test_nsga2_points_to_nsga3():
    with pytest.warns(UserWarning, match="nsga3"):
        next(so.nsga2(dtlz2(4)))


@pytest.mark.parametrize("method", [so.nsga2, so.nsga3])
@pytest.mark.parametrize(
    "join", [lambda stream: stream, lambda stream: so.islands([stream] * 2, every=1)]
)
def test_the_knee_and_the_weighted_choice(method, join):
    def bent(p):
        return 1000 * p["x"], -max(1 - 4 * p["x"], 0.25 - 0.25 * p["x"])

    stream = method(bent, {"x": (0, 1)}, maximize=[False, True], seed=1)
    final = so.solve(join(stream), so.max_iterations(30))
    assert final.choose()["x"] == pytest.approx(0.2, abs=0.02)
    assert final.choose([0, 1])["x"] == pytest.approx(1, abs=0.02)
    assert final.choose([1, 6])["x"] == pytest.approx(0.6, abs=0.02)


def test_a_concave_front_has_no_knee():
    final = so.solve(so.nsga2(zdt(2, 2), seed=1), so.max_iterations(50))
    assert final.choose()[0] == pytest.approx((5**0.5 - 1) / 2, abs=0.02)  # x = 1 - x^2
    for weights in ([1], [0, 0], [-1, 2], [np.nan, 1]):
        with pytest.raises(ValueError, match="weights must be 2 numbers"):
            final.choose(weights)


def test_labelled_objectives_are_aligned_or_refused():
    pd = pytest.importorskip("pandas")
    values, reference = pd.DataFrame({"a": [1.0], "b": [10.0]}), pd.Series({"b": 20.0, "a": 2.0})
    flags = pd.Series({"b": True, "a": False})
    assert so.hypervolume(values, reference) == so.hypervolume(values, pd.Series([2, 20])) == 10
    assert so.hypervolume(values, [2, 7], maximize=flags) == 3
    assert so.hypervolume([[1, 10]], pd.Series({1: 20, 0: 2})) == 10
    for refused in (
        lambda: so.hypervolume(values, reference.rename({"a": "c"})),
        lambda: so.hypervolume(values.to_numpy(), reference),
        lambda: so.nsga2(zdt(1), reference=reference),
        lambda: so.nsga3(zdt(1), maximize=flags),
        lambda: next(so.nsga2(zdt(1))).choose(reference),
    ):
        with pytest.raises(ValueError, match="has the labels"):
            refused()
