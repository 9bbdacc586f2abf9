import itertools

import numpy as np
import pytest

import streamopt as so
from tests.annealing.cases import sorting_moves, take

POINTS = np.random.default_rng(0).random((60, 2))


def on_a_tour(*stages, **options):
    return so.pipe(so.simulated_annealing(so.problems.tour(POINTS), seed=1, **options), *stages)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (so.geometric(8, 0.5), [8, 4, 2]),
        (so.linear(8, 2, 1), [8, 2, 2]),
        (so.logarithmic(8), [8, 8 / np.log2(3), 4]),
        (so.cauchy(9), [9, 4.5, 3]),
        (lambda snapshot: 1 + snapshot.evaluations, [1, 11, 21]),
    ],
)
def test_cooling_replaces_the_automatic_schedule_and_its_calibration(schedule, expected):
    run = take(on_a_tour(so.cooling(schedule), moves_per_temperature=10), 2)
    assert [each.temperature for each in run] == pytest.approx(expected)
    assert [each.evaluations for each in run] == [0, 10, 20]
    assert not run[-1].memory


def test_automatic_cycles_cool_and_grow():
    run = take(on_a_tour(), 300)
    assert 0 < run[0].evaluations <= 1000
    assert all(0 < each.temperature < np.inf for each in run)
    reheats = [b.iteration for a, b in itertools.pairwise(run) if b.temperature > a.temperature]
    assert len(reheats) >= 3
    assert all(2 * before <= after <= 3 * before for before, after in itertools.pairwise(reheats))


def test_a_run_forks_between_the_automatic_schedule_and_another():
    cooled = take(on_a_tour(so.cooling(1.0)), 5)[-1]
    automatic = so.solve(on_a_tour(so.resume(cooled)))
    assert automatic.best_value < 0.7 * cooled.best_value
    frozen = so.solve(on_a_tour(so.resume(automatic), so.cooling(0)))
    assert frozen.iteration <= automatic.iteration + 200


def test_the_default_rule_waits_for_a_slow_schedule():
    final = so.solve(on_a_tour(so.cooling(so.geometric(1e3, 0.98)), moves_per_temperature=1000))
    assert final.temperature < 0.01
    assert final.iteration < 2000


@pytest.mark.parametrize("target", [0.1, 0.3, 0.6])
@pytest.mark.parametrize("start", [None, 1e-9, 1e9])
def test_adaptive_holds_the_acceptance_rate(target, start):
    run = take(on_a_tour(so.cooling(so.adaptive(target, start))), 60)
    assert np.mean([each.acceptance for each in run[30:]]) == pytest.approx(target, rel=0.1)


@pytest.mark.parametrize("target", [0, 1])
def test_adaptive_stays_finite_when_its_target_is_out_of_reach(target):
    stream = so.simulated_annealing(sorting_moves(), seed=1, moves_per_temperature=20)
    assert 1e-3 < take(so.cooling(so.adaptive(target))(stream), 600)[-1].temperature < 1e4


def test_reheating_waits_for_a_stall_each_time():
    run = take(on_a_tour(so.cooling(so.reheating(so.geometric(0.5, 0.7), patience=5))), 100)
    starts = [each.iteration for each in run if each.temperature == 0.5]
    assert len(starts) >= 3
    for began, ended in itertools.pairwise(starts):
        energies = [each.energy for each in run[began + 1 : ended + 1]]
        assert np.argmin(energies) == len(energies) - 6


def test_cooling_scales_a_whole_ladder():
    stream = so.parallel_tempering(sorting_moves(), temperatures=[1, 2, 8], moves_per_temperature=5)
    run = take(so.cooling(so.linear(2, 0, 2))(stream), 3)
    assert [each.temperatures for each in run[:3]] == [(2, 4, 16), (1, 2, 8), (0, 0, 0)]


def test_bad_ladders():
    for options in (
        {"temperatures": [1]},
        {"temperatures": [0, 1]},
        {"temperatures": [1, 2], "chains": 3},
    ):
        with pytest.raises(ValueError, match=r"chains|temperature"):
            so.parallel_tempering(sorting_moves(), **options)


def test_the_first_of_many_chains_runs_as_it_would_alone():
    alone, many = (take(on_a_tour(so.cooling(0.5), chains=n), 3)[-1] for n in (1, 4))
    assert many.chains[0] == alone.chains[0]
    assert len({chain.energy for chain in many.chains}) == 4
    assert many.evaluations == 4 * alone.evaluations


def test_a_very_long_step_counts_every_move():
    final = take(on_a_tour(so.cooling(0.01), moves_per_temperature=2**20 + 5), 1)[-1]
    assert final.evaluations == 2**20 + 5
    assert 0 < final.acceptance < 0.2
