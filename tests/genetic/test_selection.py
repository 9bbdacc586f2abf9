"""Each selection draws members as often as its definition says."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats

from streamopt import operators

DRAWS = 40_000
SELECTIONS = [
    operators.roulette,
    operators.stochastic_universal,
    operators.tournament,
    operators.rank,
    operators.truncation,
]
distinct_costs = st.lists(st.integers(-50, 50), min_size=2, max_size=9, unique=True).map(np.array)


def counts(select, costs, draws=DRAWS):
    return np.bincount(select(costs, draws, np.random.default_rng(0)), minlength=len(costs))


def assert_frequencies(select, costs, weights):
    chances = np.divide(weights, np.sum(weights))
    least, most = stats.binom.interval(1 - 1e-6, DRAWS, chances)
    drawn = counts(select, costs)
    assert np.all((least <= drawn) & (drawn <= most)), (drawn / DRAWS, chances)


def places(costs):
    return stats.rankdata(costs) - 1


@given(st.lists(st.integers(0, 99), min_size=1, max_size=9).filter(any))
def test_roulette_is_proportional_to_scores(scores):
    assert_frequencies(operators.roulette, np.negative(scores), scores)


@given(distinct_costs.filter(lambda costs: costs.max() > 0))
def test_roulette_on_costs_follows_the_lead_over_the_worst(costs):
    leads = costs.max() - costs
    assert_frequencies(operators.roulette, costs, leads + leads.max() / len(costs))


@given(st.lists(st.integers(1, 99), min_size=1, max_size=9), st.integers(1, 60))
def test_stochastic_universal_gives_each_its_share_within_one(scores, draws):
    drawn = counts(operators.stochastic_universal, np.negative(scores), draws)
    assert np.all(np.abs(drawn - draws * np.divide(scores, sum(scores))) < 1)


@given(distinct_costs, st.integers(1, 6))
def test_tournament(costs, size):
    no_better = len(costs) - places(costs)
    weights = no_better**size - (no_better - 1) ** size
    assert_frequencies(partial(operators.tournament, size=size), costs, weights)


@given(st.lists(st.integers(0, 5), min_size=2, max_size=9), st.floats(1, 2))
def test_rank_is_linear_and_ties_share(costs, pressure):
    weights = np.interp(places(costs), [0, len(costs) - 1], [pressure, 2 - pressure])
    assert_frequencies(partial(operators.rank, pressure=pressure), costs, weights)


@given(distinct_costs, st.data())
def test_truncation(costs, data):
    kept = data.draw(st.integers(1, len(costs)))
    select = partial(operators.truncation, share=kept / len(costs))
    assert_frequencies(select, costs, places(costs) < kept)


@pytest.mark.parametrize("select", SELECTIONS[:4])
@pytest.mark.parametrize(
    "costs",
    [(1, 3, 16), (-2, -1, 5), (-16, -3, -1), (-1e308, 0, 1e308), (1e-320, 2e-320, 4e-320)],
)
def test_better_is_likelier(select, costs):
    best, middle, worst = counts(select, costs)
    assert best > middle > worst
    assert best + middle + worst == DRAWS


@pytest.mark.parametrize("select", SELECTIONS)
@pytest.mark.parametrize("cost", [0, 7, -7, np.inf, -np.inf, np.nan])
def test_equals_are_equally_likely(select, cost):
    rng = np.random.default_rng(0)
    drawn = np.concatenate([select([cost] * 4, 4, rng) for _ in range(500)])
    np.testing.assert_allclose(np.bincount(drawn), 500, rtol=0.2)


@pytest.mark.parametrize("select", SELECTIONS)
def test_invalid_members_are_least_likely(select):
    drawn = counts(select, [np.nan, 1, 2, np.inf])
    assert max(drawn[[0, 3]]) < min(drawn[[1, 2]])


@pytest.mark.parametrize("select", SELECTIONS)
def test_parents_come_in_random_order(select):
    chosen = select(np.arange(100), 2000, np.random.default_rng(0))
    assert abs(stats.spearmanr(chosen, np.arange(2000)).statistic) < 0.1
