import pickle
from functools import partial
from itertools import combinations, islice, pairwise

import attrs
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra.numpy import arrays

import streamopt as so
from streamopt import operators
from streamopt.support.distinct import distinct_rows
from tests.hard_inputs import BOX, OptimiserContract, sphere
from tests.registry.shared import NAMED_SPACE, named_cost

REPLACEMENTS = [{}, {"elite": 0}, {"elite": 3}, {"replacement": "generational"}]


class TestGeneticAlgorithm(OptimiserContract):
    optimiser = staticmethod(so.genetic_algorithm)


def generations(count, objective=sphere, space=BOX, **options):
    return list(islice(so.genetic_algorithm(objective, space, seed=1, **options), count))


def spied(objective):
    seen = []
    return seen, lambda x: seen.append(x) or objective(x)


def test_defaults_solve_bits():
    target = np.arange(150) % 3 == 0
    wrong = so.vectorized(lambda rows: (rows != target).sum(axis=1))
    assert so.solve(so.genetic_algorithm(wrong, so.Bits(150), seed=1)).best_value == 0


def test_defaults_solve_a_tour_round_a_circle():
    points = np.exp(2j * np.pi * np.random.default_rng(0).permutation(25) / 25)
    length = so.vectorized(lambda tours: abs(points[tours] - points[np.roll(tours, 1, 1)]).sum(1))
    final = so.solve(so.genetic_algorithm(length, so.Permutation(25), seed=1))
    assert final.best_value == pytest.approx(50 * np.sin(np.pi / 25))


def test_defaults_solve_a_named_space():
    final = so.solve(so.genetic_algorithm(named_cost, NAMED_SPACE, seed=1), so.max_iterations(60))
    assert (final.best["depth"], final.best["kind"], final.best["shift"]) == (4, "b", -1)
    assert final.best["rate"] == pytest.approx(0.01, rel=0.01)


def test_defaults_solve_choices_alone():
    space = dict.fromkeys("stream", so.Choice([*"abcdefghijklmnopqrstuvwxyz"]))
    stream = so.genetic_algorithm(lambda p: sum(k != v for k, v in p.items()), space, seed=1)
    assert "".join(so.solve(stream, so.reached(0)).best.values()) == "stream"


@pytest.mark.parametrize("options", REPLACEMENTS)
@pytest.mark.parametrize("space", [BOX, so.Bits(1), so.Bits(300), so.Permutation(300)], ids=str)
def test_a_population_keeps_its_size_its_order_and_true_values(space, options):
    def objective(x):
        return float(sum(x) + x @ x - x[0])

    for snapshot in generations(8, objective, space, population=7, maximize=True, **options):
        assert len(snapshot.population) == 7
        assert snapshot.values.tolist() == [objective(x) for x in snapshot.population]
        assert snapshot.values.tolist() == sorted(snapshot.values, reverse=True)


def test_with_no_elite_best_is_still_the_best_ever():
    seen, objective = spied(sphere)
    run = generations(60, objective, population=6, elite=0, mutation="reset", mutation_rate=1)
    assert run[-1].best_value == min(map(sphere, seen)) < run[-1].values.min()


@pytest.mark.parametrize(
    ("options", "kept"), [({"elite": 3}, 3), (REPLACEMENTS[3], 1), ({"elite": 0}, 0)]
)
def test_exactly_the_elite_outlives_its_generation(options, kept):
    run = generations(9, population=8, mutation="reset", mutation_rate=1, gene_rate=1, **options)
    for before, after in pairwise(run):
        assert set(before.values) & set(after.values) == set(before.values[:kept])


def test_plus_keeps_the_best_of_all_that_were_seen():
    seen, objective = spied(sphere)
    final = generations(12, objective, population=9, mutation="reset")[-1]
    assert final.values.tolist() == sorted(map(sphere, np.unique(seen, axis=0)))[:9]


@pytest.mark.parametrize("options", REPLACEMENTS)
@pytest.mark.parametrize("space", [so.Bits(7), [so.Integer(-2, 2)] * 3, so.Permutation(5)], ids=str)
def test_known_individuals_are_not_evaluated_again(space, options):
    seen, objective = spied(sphere)
    for before, after in pairwise(generations(15, objective, space, population=20, **options)):
        batch = [tuple(x) for x in seen[before.evaluations : after.evaluations]]
        assert len(batch) == len(set(batch) - set(map(tuple, before.population)))


@given(
    arrays(
        st.sampled_from([np.uint8, np.float64]),
        st.tuples(st.integers(0, 40), st.integers(1, 5)),
        elements=st.integers(0, 2),
    ),
    st.integers(0, 9),
)
def test_distinct_rows(genes, start):
    rows = genes.tolist()
    distinct, firsts = distinct_rows(genes, start)
    assert firsts.tolist() == [rows.index(row) for row in rows]
    assert distinct.tolist() == [i for i in range(start, len(rows)) if firsts[i] == i]


@pytest.mark.parametrize("rate", [0, 0.5])
def test_a_budget_that_cannot_be_spent_still_ends(rate):
    stream = so.genetic_algorithm(sum, so.Bits(2), mutation_rate=rate, seed=1)
    final = so.solve(stream, so.max_evaluations(10**6))
    assert (final.status, final.best_value) == ("converged", 0)


def test_rare_mutation_is_not_taken_for_convergence():
    run = generations(2000, sum, so.Bits(20), population=4, mutation_rate=0.002)
    assert max(snapshot.barren for snapshot in run) > 200
    assert run[-1].status == "running"


def test_rates_are_the_shares_of_pairs_and_children():
    crossed, mutated = [], []

    def cross(first, second, space, rng):
        crossed.append(len(first))
        return first, second

    def mutate(genes, rate, space, rng):
        assert rate == 0.25
        mutated.append(len(genes))
        return rng.random(genes.shape)

    rates = {"crossover_rate": 0.3, "mutation_rate": 0.8, "gene_rate": 0.25}
    generations(51, population=200, crossover=cross, mutation=mutate, **rates)
    assert sum(crossed) / 5000 == pytest.approx(0.3, abs=0.02)
    assert sum(mutated) / 10_000 == pytest.approx(0.8, abs=0.02)


def test_cooling_sets_the_rate_of_the_next_step():
    stream = so.genetic_algorithm(sphere, BOX, crossover_rate=0, seed=1)
    cooled = so.cooling(so.linear(1, 0, 4), field="mutation_rate")(stream)
    run = list(islice(cooled, 7))
    assert [each.mutation_rate for each in run] == [1, 0.75, 0.5, 0.25, 0, 0, 0]
    spent = np.diff([each.evaluations for each in run])
    np.testing.assert_allclose(spent[:4], [100, 75, 50, 25], atol=15)
    assert not spent[4:].any()
    with pytest.raises(ValueError, match="gene_rate must be in"):
        list(islice(so.cooling(2.0, field="gene_rate")(stream), 2))


@pytest.mark.parametrize("space", [NAMED_SPACE, so.Bits(6), so.Permutation(6)], ids=str)
def test_diversity_is_the_mean_distance_between_members(space):
    first = generations(1, len, space, population=9)[0]
    ranges = [np.log(1e6), 8, 0, 2] if space is NAMED_SPACE else [0] * 6
    distances = [
        [abs(a - b) / r if r else a != b for a, b, r in zip(one, other, ranges, strict=True)]
        for one, other in combinations(first.population, 2)
    ]
    assert first.diversity == pytest.approx(np.mean(distances))


def test_clones_have_no_diversity():
    assert generations(1, population=3, x0=[[1, 2]] * 3)[0].diversity == 0


STARTS = [[1, 1], [2, 3]]


@pytest.mark.parametrize(
    "x0",
    [
        STARTS,
        np.array(STARTS, np.float32, order="F"),
        pd.DataFrame(STARTS),
        pl.DataFrame(STARTS, orient="row"),
    ],
    ids=type,
)
def test_a_run_starts_from_given_individuals(x0):
    first = generations(1, x0=x0, population=5)[0]
    assert all(start in first.population.tolist() for start in STARTS)
    assert first == generations(1, x0=STARTS, population=5)[0]


def test_named_starts():
    start = {"rate": 0.01, "depth": 4, "kind": "b", "shift": -1}
    for x0 in start, [start], pd.DataFrame([start]), pd.Series(start):
        assert generations(1, named_cost, NAMED_SPACE, x0=x0)[0].best_value == pytest.approx(-1)


def test_an_unnamed_series_is_one_start():
    assert generations(1, x0=pd.Series([1, 1]))[0].best_value == 0


def test_changing_x0_later_changes_nothing():
    x0 = np.ones(2)
    stream = so.genetic_algorithm(sphere, BOX, x0=x0)
    x0[:] = 4
    assert next(stream).best_value == 0


@pytest.mark.parametrize("options", REPLACEMENTS)
def test_ask_and_tell_equal_the_stream(options):
    method = so.GeneticAlgorithm(so.Problem(None, so.Bits(3)), population=8, **options)
    snapshot = method.start(seed=1)
    for expected in generations(20, sum, so.Bits(3), population=8, **options):
        snapshot = method.tell(snapshot, [sum(x) for x in method.ask(snapshot)])
        assert snapshot == expected


@pytest.mark.parametrize("options", REPLACEMENTS)
@pytest.mark.parametrize("size", [4, 30])
def test_resume_with_another_population(size, options):
    saved = generations(3, population=10)[-1]
    stream = so.resume(saved)(so.genetic_algorithm(sphere, BOX, population=size, **options))
    final = so.solve(stream, so.max_iterations(12))
    assert final.values.tolist() == [sphere(x) for x in final.population]
    assert len(final.values) == size


def test_selection_sees_feasible_members_first():
    shown = []

    def select(costs, count, rng):
        shown.append(costs.tolist())
        return np.zeros(count, int)

    starts = [[4], [1], [1], [-1], [-3], [5]]
    stream = so.genetic_algorithm(
        lambda x: np.nan if x[0] == 5 else 1e20 * x[0],
        [(-5, 5)],
        constraints=lambda x: -x[0],
        population=6,
        x0=starts,
        selection=select,
    )
    first, _ = islice(stream, 2)
    assert first.population.ravel().tolist() == [1, 1, 4, -1, -3, 5]
    assert shown == [[1, 1, 2, 3, 4, np.inf]]


def test_a_built_in_operator_is_the_same_by_name_as_a_function_or_wrapped():
    def wrapped(*args):
        return operators.polynomial(*args)

    ways = "polynomial", operators.polynomial, partial(operators.polynomial, eta=20), wrapped
    finals = [generations(5, mutation=way)[-1] for way in ways]
    assert all(final == finals[0] for final in finals)
    assert generations(5, mutation=partial(operators.polynomial, eta=2))[-1] != finals[0]


def test_settings_pickle_and_evolve():
    stream = so.genetic_algorithm(sphere, BOX, selection=partial(operators.rank, pressure=1.5))
    copy = pickle.loads(pickle.dumps(attrs.evolve(stream.algorithm))).stream(stream.seed)
    assert list(islice(copy, 3)) == list(islice(stream, 3))


def test_an_own_operator_is_kept_in_the_box():
    def wild(genes, rate, space, rng):
        genes += rng.normal(0, 20, genes.shape)
        return genes

    seen, objective = spied(sphere)
    generations(5, objective, [so.Integer(-3, 3), (0, 1)], mutation=wild)
    whole, real = np.transpose(seen)
    assert set(whole) == set(range(-3, 4))
    assert (real.min(), real.max()) == (0, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"selection": lambda costs, count, rng: np.full(count, -1)}, "selection.*indices"),
        ({"selection": lambda costs, count, rng: [0]}, "selection.*100 indices"),
        ({"crossover": lambda first, second, space, rng: first}, "crossover.*two arrays"),
        ({"mutation": lambda genes, rate, space, rng: genes // 2}, "mutation.*permutations"),
        ({"mutation": lambda genes, rate, space, rng: None}, "mutation.*shape"),
        ({"mutation": lambda genes, rate, space, rng: genes * np.nan}, "mutation.*NaN"),
    ],
)
def test_a_broken_operator_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        generations(2, sphere, so.Permutation(5), **options)


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        (so.Permutation(4), {"crossover": "two_point"}, "not fit permutations: use order, part"),
        (so.Permutation(4), {"mutation": operators.reset}, "reset does not fit"),
        (so.Bits(4), {"mutation": partial(operators.gaussian, sigma=1)}, "gaussian does not fit"),
        ({"a": so.Choice([*"xyz"])}, {"crossover": "blend"}, "blend does not fit choices"),
        (BOX, {"mutation": "bit_flip"}, "bit_flip does not fit numbers"),
        (BOX, {"crossover": "order"}, "order does not fit"),
        (BOX, {"crossover": operators.polynomial}, "crossover must be one of"),
        (BOX, {"selection": "best"}, "selection must be one of 'tournament'"),
        (BOX, {"selection": 3}, "selection must be callable"),
        (BOX, {"selection": partial(operators.tournament, size=0)}, "size must be at least 1"),
        (BOX, {"selection": partial(operators.tournament, k=2)}, "no option 'k'"),
        (BOX, {"population": 1}, "population must be at least 2"),
        (BOX, {"population": 1e10}, "GiB: use a smaller one"),
        (BOX, {"elite": 100}, "elite must be less than"),
        (BOX, {"elite": 1, "replacement": "plus"}, "elite belongs to generational"),
        (BOX, {"replacement": "comma"}, "replacement must be one of"),
        (BOX, {"mutation_rate": 1.5}, "mutation_rate must be in"),
        (BOX, {"x0": [[0, 0], [0, 9]]}, r"x0\[1\] is outside"),
        (so.Permutation(3), {"x0": [0, 0, 1]}, "x0 must hold each"),
        ([(0, 1), (0, None)], {}, "coordinate 1 is unbounded"),
    ],
)
def test_bad_settings_are_refused_when_the_stream_is_built(space, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        so.genetic_algorithm(sphere, space, **options)
