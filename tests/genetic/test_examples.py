import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import streamopt as so
from examples import genetic_maximum, knapsack


@pytest.fixture
def output_of(capsys):
    def run(name):
        runpy.run_path(Path(knapsack.__file__).with_stem(name).as_posix(), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_both_settings_reach_the_textbook_maximum(output_of):
    assert output_of("genetic_maximum").count("838,800 at [30 30 30 30]") == 2


def test_defaults_reach_the_textbook_maximum_quickly_from_every_seed():
    streams = [so.genetic_algorithm(genetic_maximum.PROBLEM, seed=seed) for seed in range(100)]
    finals = [so.solve(stream, so.reached(838_800)) for stream in streams]
    assert {final.best_value for final in finals} == {838_800}
    assert np.median([final.evaluations for final in finals]) < 3000


def test_knapsack_matches_dynamic_programming(output_of):
    best = np.zeros(knapsack.LIMIT + 1, int)
    for weight, price in zip(knapsack.WEIGHTS, knapsack.PRICES, strict=True):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + price)
    value, weight = re.search(r"value (\d+), weight (\d+)", output_of("knapsack")).groups()
    assert int(value) == best[-1]
    assert int(weight) <= knapsack.LIMIT


def test_truss_front_matches_the_closed_form(output_of):
    rows = re.findall(r"volume (\S+) m3, stress (\S+) MPa", output_of("two_bar_truss"))
    volume, stress = np.array(rows, float).T
    assert 99 < stress.max() <= 100
    assert stress.min() < 12
    np.testing.assert_allclose(volume * stress, 0.4, rtol=0.06)
