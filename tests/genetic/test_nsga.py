import math
from itertools import islice, pairwise, product

import moocore
import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra.numpy import arrays

import streamopt as so
from streamopt.problems import dtlz2, zdt

LINE = [(-10, 10)]


def grids(most_objectives):
    shapes = st.tuples(st.integers(1, 25), st.integers(2, most_objectives))
    return arrays(float, shapes, elements=st.integers(0, 5), fill=st.nothing())


def parabolas(x):
    """The front is 0 <= x <= 2."""
    return x[0] ** 2, (x[0] - 2) ** 2


def solved(*problem, iterations=40, **options):
    stream = so.nsga2(*problem, **{"seed": 1, "population": 30} | options)
    return so.solve(stream, so.max_iterations(iterations))


def assert_spans(front, low, high):
    np.testing.assert_allclose([np.min(front), np.max(front)], [low, high], atol=0.03)


def survivors(costs, violations, count):
    """The rows that survive, in order, and those on the front. A row's gene is its number."""
    method = so.NSGA2(so.Problem(None, [so.Integer(0, 99)]), population=count)
    rows = np.arange(len(costs))[:, None]
    after = method.admit(method.start(1), so.Population(rows, costs, violations))
    return after.population.ravel().astype(int), np.ravel(after.front)


def peeled(costs):
    """Front numbers, straight from the definition."""
    dominates = (costs[:, None] <= costs).all(axis=2) & (costs[:, None] < costs).any(axis=2)
    numbers, left = np.zeros(len(costs), int), np.ones(len(costs), bool)
    while left.any():
        left &= dominates[left].any(axis=0)
        numbers += left
    return numbers


@given(grids(4), st.integers(2, 30))
@pytest.mark.filterwarnings("ignore:with 4 or more")
def test_points_are_ordered_by_front(costs, count):
    order, front = survivors(costs, np.zeros(len(costs)), count)
    numbers = peeled(costs)
    assert numbers[order].tolist() == sorted(numbers)[:count]
    assert sorted(front) == sorted(order[numbers[order] == 0])
    assert len(set(order)) == len(order)


@pytest.mark.parametrize("objectives", [2, 3])
def test_a_front_is_ordered_by_crowding_distance(objectives):
    costs = np.random.default_rng(0).dirichlet(np.ones(objectives), 30) * [1, 1e6, 3][:objectives]
    distances = np.zeros(30)
    for column in costs.T:
        order = np.argsort(column)
        distances[order] += [
            np.inf,
            *(column[order[2:]] - column[order[:-2]]) / np.ptp(column),
            np.inf,
        ]
    order, _ = survivors(costs, np.zeros(30), 30)
    assert distances[order].tolist() == sorted(distances, reverse=True)


def test_violation_comes_before_dominance():
    costs = np.array([[0.0, 0], [1, 1], [2, 2], [3, 3], [4, 4]])
    order, front = survivors(costs, np.array([np.nan, 2, 1, 0, 0]), 5)
    assert (order.tolist(), front.tolist()) == ([3, 4, 2, 1, 0], [3])


@given(grids(5))
def test_hypervolume_counts_the_dominated_cells(points):
    objectives = points.shape[1]
    corners = np.array(list(product(range(4), repeat=objectives)))
    cells = (points[:, None] <= corners).all(axis=2).any(axis=0).sum()
    assert so.hypervolume(points, [4] * objectives) == cells
    flags = np.arange(objectives) % 2 == 0
    signs = np.where(flags, -1, 1)
    assert so.hypervolume(np.asfortranarray(points * signs), 4 * signs, flags) == cells


@pytest.mark.parametrize("objectives", [2, 3, 4])
def test_hypervolume_of_odd_points(objectives):
    reference = [1] * objectives
    assert so.hypervolume([], reference) == 0
    assert so.hypervolume([[np.nan] * objectives, [0] * objectives], reference) == pytest.approx(1)
    assert so.hypervolume([[-np.inf] * objectives] * 2, reference) == np.inf
    with pytest.raises(ValueError, match="shape"):
        so.hypervolume([[0] * 5], reference)


@pytest.mark.parametrize(
    ("problem", "whole", "share"),
    [
        (zdt(1), 0.21 + 2 / 3, 0.99),
        (zdt(2), 0.21 + 1 / 3, 0.98),
        (zdt(3), 1.3318, 0.99),
        (zdt(4), 0.21 + 2 / 3, 0.97),
        (zdt(6), 0.1 * 1.1 + 0.1 * (1 - 0.280775) + (1 - 0.280775**3) / 3, 0.98),
        (dtlz2(), 1.1**3 - math.pi / 6, 0.86),
    ],
)
def test_fronts_come_near_the_true_hypervolume(problem, whole, share):
    final = solved(problem, population=100, iterations=250)
    found = so.hypervolume(final.front_values, [1.1] * final.values.shape[1])
    assert share * whole < found < whole


def test_the_front_is_what_no_member_dominates():
    for snapshot in islice(so.nsga2(zdt(3, 4), population=15, seed=1), 20):
        leading = snapshot.values[peeled(snapshot.values) == 0]
        np.testing.assert_array_equal(snapshot.front_values, np.unique(leading, axis=0))
        np.testing.assert_array_equal(snapshot.front_values, zdt(3, 4).objective(snapshot.front))
        assert snapshot.hypervolume == so.hypervolume(leading, snapshot.reference)


def test_best_is_the_front_with_the_greatest_hypervolume():
    run = list(islice(so.nsga2(parabolas, LINE, population=10, seed=1), 60))
    peak = max(run, key=lambda snapshot: snapshot.hypervolume)
    assert peak.hypervolume > run[-1].hypervolume
    assert (run[-1].best_value, run[-1].best_iteration) == (peak.hypervolume, peak.iteration)
    np.testing.assert_array_equal(run[-1].best, peak.front)
    assert all(np.array_equal(a.reference, b.reference) for a, b in pairwise(run))


@pytest.mark.parametrize("maximize", [False, True])
def test_stalled_follows_the_hypervolume_with_or_without_watch(maximize):
    def stream():
        return so.nsga2(parabolas, LINE, population=10, maximize=maximize, seed=1)

    alone = so.solve(stream(), so.stalled(8))
    watched = so.solve(so.watch(lambda s: s.hypervolume)(stream()), so.stalled(8))
    assert alone.iteration == watched.iteration == alone.best_iteration + 8
    assert watched.memory["watch"].score == alone.best_value


def test_a_run_short_of_its_reference_has_not_stalled():
    stream = so.nsga2(zdt(4), reference=[1.1, 1.1], seed=1)
    assert so.solve(stream, so.stalled(25) | so.reached(0.8)).best_value >= 0.8


def test_huge_penalties_do_not_swamp_the_default_reference():
    final = solved(lambda x: (1e300, 1e300) if x[0] > 6 else parabolas(x), LINE)
    assert final.reference.max() < 1e3


@pytest.mark.parametrize("maximize", [True, [True, False], np.array([False, True])])
def test_directions(maximize):
    signs = np.where(maximize, -1, 1)
    plain = solved(parabolas, LINE)
    flipped = solved(lambda x: signs * parabolas(x), LINE, maximize=maximize)
    np.testing.assert_array_equal(flipped.front_values, signs * plain.front_values)
    assert flipped.hypervolume == plain.hypervolume
    with pytest.raises(ValueError, match="maximize"):
        so.resume(flipped)(so.nsga2(parabolas, LINE))


def test_constraints_cut_the_front():
    final = solved(parabolas, LINE, constraints=lambda x: abs(x[0] - 1.5) - 0.1)
    assert_spans(final.front, 1.4, 1.6)
    assert not final.violations.any()


def test_no_feasible_point():
    with pytest.raises(so.Failed, match="no feasible point") as failure:
        solved(parabolas, LINE, constraints=lambda x: 1 + (x[0] - 5) ** 2)
    assert len(failure.value.snapshot.front) == 0
    np.testing.assert_allclose(failure.value.snapshot.best, [[5]], atol=0.01)


@pytest.mark.parametrize("invalid", [np.nan, (0, np.nan), (np.inf, 0), (-np.inf, 0)])
def test_invalid_values_rank_last_even_in_a_whole_first_generation(invalid):
    final = solved(
        lambda x: invalid if x[0] < 1 else parabolas(x), LINE, x0=[[0.9]] * 30, iterations=60
    )
    assert_spans(final.front, 1, 2)
    assert final.failures >= 30


@pytest.mark.parametrize("invalid", [np.nan, (np.nan, 1)])
def test_always_invalid_fails_soon(invalid):
    with pytest.raises(so.Failed, match="no valid value") as failure:
        so.solve(so.nsga2(lambda x: invalid, LINE))
    assert failure.value.snapshot.evaluations < 1000


def test_objectives_that_agree_or_are_constant():
    assert_spans(solved(lambda x: (x[0] ** 2, 2 * x[0] ** 2), LINE).front, 0, 0)
    final = solved(lambda x: (0, (x[0] - 1) ** 2), LINE)
    assert_spans(final.front, 1, 1)
    assert final.hypervolume > 0


def test_bits_and_permutations():
    def ones_then_zeros(x):
        return np.cumprod(x).sum(), np.cumprod(1 - x[::-1]).sum()

    final = solved(ones_then_zeros, so.Bits(8), maximize=True, iterations=100)
    assert final.front_values.tolist() == [[8 - k, k] for k in range(9)]
    final = solved(lambda x: (x[0], x[1]), so.Permutation(3))
    assert final.front.tolist() == [[0, 1, 2], [1, 0, 2]]


@pytest.mark.filterwarnings("ignore:with 4 or more")
def test_four_objectives():
    final = solved(dtlz2(4, 6), population=100, reference=[1.1] * 4)
    whole = 1.1**4 - math.pi**2 / 32
    assert 0.75 * whole < final.best_value < whole


def test_ask_and_tell_equal_the_stream_through_empty_batches():
    space, sizes = [so.Integer(0, 4)], set()
    method = so.NSGA2(so.Problem(None, space), population=8)
    snapshot = method.start(seed=1)
    for expected in islice(so.nsga2(parabolas, space, population=8, seed=1), 20):
        sizes.add(len(asked := method.ask(snapshot)))
        snapshot = method.tell(snapshot, [parabolas(x) for x in asked])
        assert snapshot == expected
    assert 0 in sizes


@pytest.mark.parametrize(("width", "message"), [(1, "several objectives"), (3, "2 items, for 3")])
def test_the_number_of_objectives_cannot_change(width, message):
    method = so.NSGA2(so.Problem(parabolas, LINE))
    snapshot = method.first(1)
    with pytest.raises((TypeError, ValueError), match=message):
        method.tell(snapshot, np.ones((len(method.ask(snapshot)), width)))


@pytest.mark.parametrize(
    ("objective", "options", "message"),
    [
        (sum, {}, "for one, use genetic_algorithm"),
        (parabolas, {"reference": [1, 1, 1]}, "reference has 3 items"),
        (parabolas, {"reference": [1, np.inf]}, "reference must be"),
        (parabolas, {"maximize": [True] * 3}, "maximize has 3 items"),
        (parabolas, {"maximize": ["min", "max"]}, "maximize must be"),
    ],
)
def test_bad_input(objective, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        solved(objective, LINE, **options)


@pytest.mark.parametrize("objectives", [4, 8, 12])
def test_hypervolume_of_thin_boxes(objectives):
    points = np.where(np.eye(objectives), 0, 0.9)
    exact = 0.1**objectives * (1 + 9 * objectives)
    assert so.hypervolume(points, [1] * objectives) / exact == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize(("objectives", "count"), [(5, 300), (6, 80), (8, 25)])
def test_the_estimated_hypervolume_is_near_the_exact_one_at_any_scale(objectives, count):
    points = np.sqrt(np.random.default_rng(0).dirichlet(np.ones(objectives), count))
    exact, scales = moocore.hypervolume(points, ref=1.1), 100.0 ** np.arange(objectives)
    estimate = so.hypervolume(points * scales, 1.1 * scales) / scales.prod()
    assert estimate == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize("powers", [(200, 200, -300), (-200, -200, 200, 200), (-160, -160, 200)])
def test_hypervolume_whose_partial_products_leave_the_floats(powers):
    points = np.random.default_rng(0).dirichlet(np.ones(len(powers)), 10)
    scales, exact = 10.0 ** np.array(powers), moocore.hypervolume(points, ref=1)
    unit = 10.0 ** sum(powers)
    assert so.hypervolume(points * scales, scales) / unit == pytest.approx(exact, rel=1e-12)
    method = so.NSGA3(so.Problem(None, [(0, 1)]), population=10, reference=scales)
    told = method.tell(method.start(0), points * scales)
    assert told.hypervolume / unit == pytest.approx(exact, rel=0.01)


def test_hypervolume_of_boxes_whose_hull_overflows():
    points = np.where(np.eye(5), -1e100, 0)
    assert so.hypervolume(points, [1] * 5) == pytest.approx(5e100)


def test_best_is_the_true_front_in_a_box_whose_volume_rounds_it_away():
    def quartics(x):
        return x[0] ** 4, (x[0] - 2) ** 4

    final = solved(quartics, [(-1e5, 1e5)], population=100, iterations=150)
    assert_spans(final.best, 0, 2)
    np.testing.assert_array_equal(final.best_front_values, [quartics(x) for x in final.best])


def test_equal_values_do_not_crowd_distinct_ones_off_the_front():
    final = solved(lambda x: (x.sum(), 27 - x.sum()), so.Bits(27), iterations=200)
    assert set(final.front_values[:, 0]) == set(range(28))


def test_resuming_with_another_reference_is_refused():
    with pytest.raises(ValueError, match="reference"):
        so.resume(solved(parabolas, LINE, iterations=1))(
            so.nsga2(parabolas, LINE, reference=[9, 9])
        )


@pytest.mark.parametrize("objectives", [9, 20, 40])
def test_the_estimated_hypervolume_of_a_thin_front(objectives):
    # Each box is the small cube drawn out along one axis, and is repeated.
    points = np.tile(0.9 - 0.9 * np.eye(objectives), (8, 1))
    exact = 0.1**objectives * (1 + 9 * objectives)
    assert so.hypervolume(points, [1] * objectives) / exact == pytest.approx(1, rel=0.005)
    method = so.NSGA3(
        so.Problem(None, [(0, 1)]), population=len(points), reference=[1] * objectives
    )
    assert method.tell(method.start(0), points).hypervolume / exact == pytest.approx(1, rel=0.02)


def test_directions_must_be_flags():
    with pytest.raises(TypeError, match="True or False"):
        so.nsga2(zdt(1), maximize=["min", "max"])
    with pytest.raises(TypeError, match="True or False"):
        so.hypervolume([[0, 2]], [1, 1], maximize=["min", "max"])


@pytest.mark.parametrize("join", [lambda stream: stream, lambda stream: so.islands([stream] * 2)])
def test_resume_checks_the_objective_and_the_whole_front(join):
    def stream(shift=0, limit=3):
        return join(
            so.nsga2(
                lambda x: (x[0], shift - x[0]), [(0, 2)], constraints=lambda x: x[0] - limit, seed=0
            )
        )

    saved = next(stream())
    assert next(so.resume(saved)(stream())) == saved
    for changed in (stream(shift=1), stream(limit=1.5)):
        with pytest.raises(ValueError, match="another objective or constraints"):
            next(so.resume(saved)(changed))
