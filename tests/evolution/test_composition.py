"""Hand-over from other methods, steering, and the combinators."""

from functools import partial
from itertools import islice

import attrs
import numpy as np
import pytest

import streamopt as so

GAUSSIAN = [so.cma_es, partial(so.cma_es, surrogate=True), so.evolution_strategy, so.one_plus_one]
KEEPERS = [so.evolution_strategy, so.one_plus_one, so.differential_evolution]
every = pytest.mark.parametrize("method", [*GAUSSIAN, so.differential_evolution])
gaussian = pytest.mark.parametrize("method", GAUSSIAN)
BOX = [(-5, 5)] * 3
CLOUD = np.random.default_rng(0).normal(1.2, [0.1, 0.2, 0.4], (50, 3))


def bowl(x):
    return np.sum((x - 1) ** 2, axis=-1)


def setting(**changes):
    return so.steer(lambda s: attrs.evolve(s, **changes))


@every
@pytest.mark.parametrize("count", [2, 50])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_start_is_no_worse_than_any_member_given(method, count, sign):
    given = CLOUD[:count]
    stream = method(lambda x: sign * bowl(x), BOX, x0=given.tolist(), maximize=sign < 0, seed=0)
    assert sign * next(stream).best_value <= bowl(given).min()
    assert sign * so.solve(stream, so.reached(sign * 1e-9)).best_value <= 1e-9


@gaussian
def test_members_give_the_spread_unless_sigma_does(method):
    assert method(bowl, x0=CLOUD).algorithm.start(0).sigma == pytest.approx(CLOUD[:, 2].std())
    assert method(bowl, x0=CLOUD, sigma=2).algorithm.start(0).sigma == 2


def test_cma_es_centres_on_the_best_member():
    first = next(so.cma_es(bowl, BOX, x0=CLOUD, seed=0))
    assert first.evaluations == 50
    np.testing.assert_array_equal(first.mean, CLOUD[bowl(CLOUD).argmin()])
    np.testing.assert_allclose(first.deviations, CLOUD.std(axis=0))


def test_differential_evolution_keeps_the_best_of_too_many():
    first = next(so.differential_evolution(bowl, BOX, x0=CLOUD, population=10, seed=0))
    np.testing.assert_array_equal(first.population, CLOUD[bowl(CLOUD).argsort()[:10]])


@every
def test_a_converged_run_hands_over_room_to_move(method):
    ended = so.solve(so.cma_es(lambda x: bowl(x - 0.5), BOX, seed=0))
    assert so.solve(method(bowl, BOX, x0=ended, seed=0), so.reached(1e-9)).best_value <= 1e-9


@every
def test_a_snapshot_hands_over_its_best_in_a_named_space(method):
    space = {"rate": so.Real(1e-6, 10, log=True), "n": so.Integer(1, 9), "k": so.Choice(["a", "b"])}

    def cost(p):
        return np.log(p["rate"] / 0.01) ** 2 + (p["n"] - 4) ** 2 + (p["k"] == "a")

    earlier = so.solve(so.cma_es(cost, space, seed=0), so.max_iterations(8))
    stream = method(cost, space, x0=earlier, seed=0)
    assert next(stream).best_value <= earlier.best_value + 1e-12
    assert so.solve(stream, so.reached(1e-8)).best_value <= 1e-8


@every
def test_a_chain_and_a_race_resume(method):
    def build():
        follow = so.then(lambda s: method(bowl, BOX, x0=s), when=so.max_iterations(3))
        chain = follow(so.genetic_algorithm(bowl, BOX, population=12, seed=0))
        return so.race(chain, method(bowl, BOX, seed=1), seed=0)

    whole = list(islice(build(), 150))
    assert whole[-1].runs[0].phase == 1
    assert list(islice(so.resume(whole[140])(build()), 10)) == whole[140:]


@every
def test_an_injected_candidate_leads_the_search(method):
    hint = so.inject(lambda s: [[1, 1, 1]] if s.iteration == 2 else None)
    after = so.solve(hint(method(bowl, BOX, seed=0)), so.max_iterations(2))
    assert after.best_value == after.values[0] == 0
    np.testing.assert_array_equal(getattr(after, "mean", after.population[0]), 1)


@pytest.mark.parametrize("method", KEEPERS)
@pytest.mark.parametrize(
    "stage",
    [so.repair(np.round), so.steer(lambda s: attrs.evolve(s, population=s.population.round()))],
)
def test_changed_members_have_true_values_and_are_ranked(method, stage):
    for s in islice(stage(method(bowl, BOX, seed=0)), 4):
        np.testing.assert_array_equal(s.population, s.population.round())
        np.testing.assert_array_equal(s.values, bowl(s.population))
        assert (np.diff(s.values) >= 0).all()


def test_a_steered_mean_takes_effect():
    stream = setting(mean=[4, 4, 4], sigma=1e-3)(so.cma_es(bowl, BOX, seed=0))
    np.testing.assert_allclose(list(islice(stream, 2))[1].population, 4, atol=0.01)


@pytest.mark.parametrize(
    ("method", "stage", "message"),
    [
        (so.cma_es, so.repair(np.round), "afresh"),
        (so.cma_es, setting(population=np.zeros((7, 3))), "only reports"),
        (so.cma_es, setting(mean=[9, 0, 0]), "outside the space"),
        (so.cma_es, setting(scales=np.ones(2)), "keep its shape"),
        (so.cma_es, setting(sigma=-1), "sigma must be"),
        (so.cma_es, setting(offspring=1), "at least 2"),
        (so.evolution_strategy, setting(offspring=15), "at least 16"),
        (so.evolution_strategy, setting(mutation="correlated"), "only reports"),
        (so.one_plus_one, setting(offspring=2), "only reports"),
        (so.differential_evolution, setting(offspring=9), "only reports"),
        (so.differential_evolution, setting(values=np.zeros(40)), "only reports"),
    ],
)
def test_steering_that_could_not_take_effect_is_refused(method, stage, message):
    with pytest.raises((TypeError, ValueError), match=message):
        next(stage(method(bowl, BOX, seed=0)))


@pytest.mark.parametrize("strategy", ["ipop", "bipop"])
def test_restarts_grow_the_classic_strategy(strategy):
    stream = so.evolution_strategy(bowl, BOX, parents=2, offspring=5, x0=CLOUD[:3], seed=0)
    run = list(islice(so.restarts(so.max_iterations(1), strategy)(stream), 30))
    assert [(len(s.population), s.offspring) for s in run[:4]] == [(2, 5)] * 2 + [(4, 10)] * 2
    assert all(2 * len(s.population) <= s.offspring < 3 * len(s.population) + 2 for s in run)
