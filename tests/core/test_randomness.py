import numpy as np
import pytest
from scipy import stats

import streamopt as so
from streamopt.support import draws
from streamopt.support.compilation import kernel


@kernel(cache=False)
def sample(seed, iteration, count):
    source = draws.new_source(seed, iteration, 0)
    table = np.empty((4, count))
    for i in range(count):
        table[0, i] = draws.uniform(source)
        table[1, i] = draws.normal(source)
        table[2, i] = draws.exponential(source)
        table[3, i] = draws.below(source, 7)
    return table


def test_compiled_draws_follow_their_distributions():
    uniform, normal, exponential, die = sample(0, 0, 1_000_000)
    for drawn, name in [(uniform, "uniform"), (normal, "norm"), (exponential, "expon")]:
        assert stats.kstest(drawn, name).pvalue > 1e-3
    assert stats.chisquare(np.bincount(die.astype(int), minlength=7)).pvalue > 1e-3
    assert np.mean(abs(normal) > 3.7) == pytest.approx(2 * stats.norm.sf(3.7), rel=0.25)


def test_neighbouring_seeds_and_iterations_share_no_draws():
    keys = [(seed, iteration) for seed in (0, 1) for iteration in (-1, 0, 1)]
    drawn = [sample(*key, 500)[0] for key in keys]
    for key in keys:
        with so.drawing(*key) as rng:
            drawn.append(rng.random(500))
    assert len(np.unique(drawn)) == 12 * 500


def test_a_nested_run_does_not_disturb_the_outer_draws():
    with so.drawing(1, 1) as rng:
        expected = rng.random(2).tolist()
    with so.drawing(1, 1) as rng:
        first = rng.random()
        with so.drawing(2, 2) as other:
            other.random()
        assert [first, rng.random()] == expected


def test_seeds_as_users_hold_them():
    assert so.resolve_seed(np.int32(5)) == 5
    assert so.resolve_seed(2**127) == so.resolve_seed(2**127) < 2**63
    assert so.resolve_seed(np.random.default_rng(1)) == so.resolve_seed(np.random.default_rng(1))
    assert so.resolve_seed(None) != so.resolve_seed(None)
    with pytest.raises(ValueError, match="seed"):
        so.resolve_seed(-1)


def test_spawned_generators_replay_and_differ():
    def children(*key):
        with so.drawing(*key) as rng:
            drawn = [child.random() for child in rng.spawn(2) + rng.spawn(1)]
            return [*drawn, stats.qmc.LatinHypercube(1, rng=rng).random(1).item(), rng.random()]

    keys = [(1, 0, 0), (2, 0, 0), (1, 1, 0), (1, -1, 0), (1, 0, 1)]
    drawn = [children(*key) for key in keys]
    assert drawn == [children(*key) for key in keys]
    assert len(np.unique(drawn)) == 25


def test_the_draws_are_those_of_philox():
    with so.drawing(5, 7, lane=2) as rng:
        expected = np.random.Generator(np.random.Philox(key=5, counter=[0, 0, 7, 2]))
        assert rng.random(9).tolist() == expected.random(9).tolist()
