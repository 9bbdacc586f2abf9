"""How runs end: on slopes with no end, at far optima and on plateaus. And what resumes."""

from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
import pytest

import streamopt as so

GAUSSIAN = [
    so.cma_es,
    partial(so.cma_es, diagonal=True),
    partial(so.cma_es, surrogate=True),
    so.evolution_strategy,
    so.one_plus_one,
]
gaussian = pytest.mark.parametrize("method", GAUSSIAN)


def by_columns(function):
    return so.vectorized(lambda rows: function(rows.T))


@gaussian
@pytest.mark.parametrize(
    ("objective", "space"),
    [
        (lambda x: -x[0], [(0, np.inf)]),
        (lambda x: x[0] + (x[0] - x[1]) ** 2, [(-np.inf, np.inf)] * 2),
        (lambda x: np.where(x[0] > 700, -np.inf, -np.exp(x[0].clip(max=700))), [(0, np.inf)]),
    ],
)
def test_a_slope_with_no_end_is_divergence(method, objective, space):
    stream = method(by_columns(objective), space, x0=np.ones(len(space)), sigma=1, seed=0)
    with pytest.raises(so.Failed, match="diverged"):
        so.solve(stream)


@gaussian
def test_a_far_optimum_is_no_divergence(method):
    objective = by_columns(lambda x: (np.log10(x[0]) - 50) ** 2)
    final = so.solve(method(objective, [(1, np.inf)], x0=[3], sigma=1, seed=0))
    assert (final.status, final.best[0]) == ("converged", pytest.approx(1e50))


def test_ask_and_tell_sends_the_same_scouts():
    def valley(x):
        return x[0] + (x[0] - x[1]) ** 2

    stream = so.one_plus_one(valley, x0=[0, 0], sigma=1, seed=0)
    method, state = stream.algorithm, stream.algorithm.start(0)
    for expected in islice(stream, 400):
        state = method.tell(state, [valley(x) for x in method.ask(state)])
        assert state == expected
    assert state.doublings > 1


@pytest.mark.parametrize("method", [*GAUSSIAN, so.differential_evolution])
@pytest.mark.parametrize("x0", [None, [1.5] * 4])
def test_a_bowl_in_a_plateau_is_not_lost(method, x0):
    objective = by_columns(lambda x: np.minimum(((x - 2) ** 2).sum(axis=0), 4))
    for seed in range(2):
        final = so.solve(method(objective, [(-5, 5)] * 4, x0=x0, seed=seed))
        assert final.best_value < 1e-15


@pytest.mark.parametrize(
    ("method", "change"),
    [
        (so.cma_es, {"sigma": 2}),
        (so.cma_es, {"diagonal": True}),
        (so.cma_es, {"surrogate": True}),
        (so.cma_es, {"population": 30}),
        (so.evolution_strategy, {"mutation": "one_step"}),
        (so.evolution_strategy, {"offspring": 50}),
        (so.one_plus_one, {"sigma": [1, 2]}),
        (so.differential_evolution, {"population": 30}),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(method, change):
    saved = next(method(sum, [(0, 9)] * 2, seed=0))
    with pytest.raises(ValueError, match="cannot resume with another"):
        so.resume(saved)(method(sum, [(0, 9)] * 2, seed=0, **change))


def test_a_series_of_deviations_is_read_by_name():
    space, sigma = {"a": (0, 90), "b": (0, 90)}, pd.Series({"b": 2.0, "a": 1.0})
    first = so.cma_es(None, space, sigma=sigma).algorithm.start(0)
    assert first.deviations.tolist() == [1, 2]


@pytest.mark.parametrize("method", [*GAUSSIAN, so.differential_evolution, so.genetic_algorithm])
@pytest.mark.parametrize("seed", range(3))
def test_every_reported_number_can_be_recomputed(method, seed):
    rng = np.random.default_rng(seed)
    centre, normals = rng.normal(size=3), rng.normal(size=(2, 3))

    def objective(x):
        return np.cos(x - centre).sum()

    stream = method(
        objective, [(-3, 3)] * 3, constraints=lambda x: normals @ x + 1, maximize=seed % 2, seed=0
    )
    for s in islice(stream, 0, 12, 3):
        points = np.vstack([s.best, s.population])
        assert (abs(points) <= 3).all()
        np.testing.assert_allclose([s.best_value, *s.values], list(map(objective, points)))
        broken = (points @ normals.T + 1).clip(min=0).sum(axis=1)
        np.testing.assert_allclose([s.violation, *s.violations], broken, atol=1e-14)


def test_one_plus_one_ends_soon_after_its_values_tie():
    stream = so.one_plus_one(lambda x: 1000 + x @ x, [(-5, 5)] * 20, seed=0)
    final = so.solve(stream)
    assert (final.status, final.best_value) == ("converged", pytest.approx(1000, abs=1e-9))
    assert final.evaluations < 4000  # Waiting for the steps to collapse takes about 6,000.
