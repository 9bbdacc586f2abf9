"""At a fixed temperature a chain samples the exact Boltzmann distribution."""

import itertools
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import streamopt as so
from tests.annealing.cases import attacking_pairs, sorting_moves, take, unsortedness

RING = np.diag([1.0, 1.0, 1.0], 1) + np.diag([1.0], 3)
FRUSTRATED = np.triu(np.random.default_rng(0).normal(size=(4, 4)), 1) / 2
SPINS = list(itertools.product((-1, 1), repeat=4))
ORDERS = list(itertools.permutations(range(4)))


def assert_boltzmann(samples, states, energy, temperature):
    counts = Counter(tuple(sample) for sample in samples)
    weights = np.exp([-energy(np.array(state)) / temperature for state in states])
    expected = weights / weights.sum() * len(samples)
    assert stats.chisquare([counts[state] for state in states], expected).pvalue > 1e-3


@pytest.mark.parametrize(
    ("problem", "states", "energy"),
    [
        (lambda: so.problems.ising(RING), SPINS, lambda s: s @ RING @ s),
        (
            lambda: so.problems.ising(FRUSTRATED, 0.3),
            SPINS,
            lambda s: s @ FRUSTRATED @ s + 0.3 * sum(s),
        ),
        (lambda: so.problems.queens(4), ORDERS, attacking_pairs),
        (lambda: so.problems.queens(3, "textbook"), list(np.ndindex(3, 3, 3)), attacking_pairs),
        (lambda: sorting_moves(start=[0, 1, 2, 3]), ORDERS, unsortedness),
        (lambda: so.Problem(sum, [so.Integer(0, 3)] * 2), list(np.ndindex(4, 4)), sum),
    ],
)
def test_one_chain(problem, states, energy):
    stream = so.simulated_annealing(problem(), seed=1, moves_per_temperature=40)
    run = take(so.cooling(2.0)(stream), 2500)
    assert_boltzmann([each.state for each in run[10:]], states, energy, 2.0)


def test_each_rung_of_parallel_tempering():
    problem, ladder = so.problems.ising(FRUSTRATED), [3.0, 0.8, 1.5]
    stream = so.parallel_tempering(problem, temperatures=ladder, seed=1, moves_per_temperature=30)
    run = take(stream, 4000)
    assert run[-1].temperatures == pytest.approx(sorted(ladder))
    assert all(500 < swaps < 2000 for swaps in run[-1].swaps)
    for rung, temperature in enumerate(sorted(ladder)):
        samples = [each.chains[rung].state for each in run[10:]]
        assert_boltzmann(samples, SPINS, lambda s: s @ FRUSTRATED @ s, temperature)


def test_a_quadratic_gives_a_normal_distribution():
    stream = so.simulated_annealing(lambda x: x[0] ** 2, [(-20, 30)], seed=1)
    samples = [each.state[0] for each in take(so.cooling(2.0)(stream), 800)[10:]]
    assert stats.kstest(samples, "norm").pvalue > 1e-3
