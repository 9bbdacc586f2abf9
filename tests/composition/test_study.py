from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import streamopt as so
from examples.particle_swarm import ParticleSwarm
from streamopt.testing.laws import through_a_file
from tests.registry.shared import NAMED_SPACE, named_cost

BOX = [(-5, 5)] * 3
GENERATIONAL = [so.CMAES, so.DifferentialEvolution, so.GeneticAlgorithm, ParticleSwarm]
METHODS = [*GENERATIONAL, so.EvolutionStrategy, so.OnePlusOne, so.Portfolio]


def sphere(x):
    return np.sum((x - 1) ** 2)


def out_of_order(study, f, trials, in_flight=6, lost=0.0, seed=1):
    rng, snapshot, running, values = np.random.default_rng(0), study.start(seed), [], []
    while len(values) < trials:
        snapshot, candidates = study.suggest(snapshot, in_flight - len(running))
        running += list(candidates)
        if not running:
            break
        candidate = running.pop(rng.integers(len(running)))
        if rng.random() >= lost:
            values.append(f(candidate))
            snapshot = study.observe(snapshot, [candidate], values[-1:])
    return snapshot, values


@pytest.mark.parametrize("method", GENERATIONAL)
def test_whole_generations_in_any_order_are_ask_and_tell(method):
    settings = method(so.Problem(None, NAMED_SPACE))
    study, told = so.Study(settings), settings.start(3)
    snapshot = study.start(3)
    for _ in range(4):
        asked = settings.ask(told)
        told = settings.tell(told, list(map(named_cost, asked)))
        snapshot, candidates = study.suggest(snapshot, len(asked))
        assert candidates == asked
        for part in (candidates[::2][::-1], candidates[1::2]):
            snapshot = study.observe(snapshot, part, list(map(named_cost, part)))
        assert (snapshot.current, snapshot.pending) == (told, ())


@pytest.mark.parametrize(
    ("method", "trials"),
    [(so.CMAES, 400), (so.Portfolio, 50), *((m, 900) for m in GENERATIONAL[1:])],
)
def test_results_that_come_late_or_never_still_lead_to_the_minimum(method, trials):
    study = so.Study(method(so.Problem(None, BOX)))
    final, values = out_of_order(study, sphere, trials, lost=0.02)
    assert (final.evaluations, final.best_value) == (trials, min(values))
    assert final.best_value == sphere(final.best) < 0.05  # Random search would reach about 0.4.


def test_cma_es_finds_a_corner_with_far_more_in_flight_than_a_generation():
    study = so.Study(so.CMAES(so.Problem(None, [(0, 5)] * 3)))
    assert out_of_order(study, np.sum, 1500, in_flight=24)[0].best_value < 1e-4


@pytest.mark.parametrize("method", METHODS)
def test_it_is_pure_saves_what_is_pending_and_takes_points_chosen_by_hand(method):
    study = so.Study(method(so.Problem(None, NAMED_SPACE)))
    snapshot, first = study.suggest(study.start(1), 3)
    assert study.suggest(study.start(1), 3) == (snapshot, first)
    snapshot, second = study.suggest(through_a_file(snapshot), 15)
    assert list(snapshot.pending) == first + second
    assert len({str(each) for each in snapshot.pending}) == 18
    by_hand = {"rate": 0.01, "depth": 4, "kind": "b", "shift": -1}
    retyped = first[1] | {"rate": float(f"{first[1]['rate']:.15g}")}
    after = study.observe(snapshot, [by_hand, retyped, second[0]], [-1, 5, np.nan])
    assert after.best == by_hand | {"rate": pytest.approx(0.01)}
    assert (after.evaluations, after.failures) == (3, 1)
    assert list(after.pending) == [first[0], first[2], *second[1:]]
    assert through_a_file(after) == after


@pytest.mark.parametrize("method", [so.GeneticAlgorithm, so.CMAES, so.Portfolio])
def test_a_small_space_is_used_up(method):
    study = so.Study(method(so.Problem(None, [so.Integer(0, 2)] * 2)))
    assert 0 < len(study.suggest(study.start(1), 50)[1]) <= 9
    assert out_of_order(study, sphere, 300, in_flight=2)[0].best_value == 0


def test_several_objectives():
    study = so.Study(so.NSGA2(so.Problem(None, [(0, 4)]), population=10))
    final, _ = out_of_order(study, lambda x: (x[0] ** 2, (x[0] - 2) ** 2), 200)
    assert len(final.front) == 10
    assert final.front.max() < 2.1


def test_mistakes_are_refused():
    study = so.Study(so.CMAES(so.Problem(None, BOX)))
    snapshot, candidates = study.suggest(study.start(1), 2)
    with pytest.raises(ValueError, match="2 candidates"):
        study.observe(snapshot, candidates, [1.0])
    with pytest.raises(ValueError, match=r"candidates\[0\] is outside the space"):
        study.observe(snapshot, [[9, 0, 0]], [1.0])
    with pytest.raises(ValueError, match="another direction"):
        so.Study(so.CMAES(so.Problem(None, BOX, maximize=True))).suggest(snapshot)
    with pytest.raises(TypeError, match="settings"):
        so.Study(so.cma_es(sphere, BOX))
    assert snapshot == study.suggest(study.start(1), 2)[0]


SHARED_GENES = {
    "kind": so.Choice(["a", None]),
    "rate": so.Real(0, 1, when={"kind": "a"}),
    "depth": so.Integer(1, 4, log=True),
}


@pytest.mark.parametrize("method", METHODS)
def test_suggestions_differ_as_candidates_and_come_back_in_a_frame(method):
    study = so.Study(method(so.Problem(None, SHARED_GENES)))
    snapshot, batch = study.suggest(study.start(1), 20)
    assert len(set(map(str, batch))) == 20
    frame, values = pd.DataFrame(batch).sample(frac=1, random_state=0), pd.Series(range(20))
    for column in (values, values[frame.index]):
        after = study.observe(snapshot, frame, column)
        assert (after.best, after.pending) == (batch[0], ())


@pytest.mark.parametrize(("told", "violation"), [(2.0, 0), (so.Result(2.0, [1, 3]), 4)])
def test_one_candidate_takes_one_result(told, violation):
    study = so.Study(so.CMAES(so.Problem(None, BOX)))
    snapshot, batch = study.suggest(study.start(1))
    after = study.observe(snapshot, batch[0], told)
    assert (after.best_value, after.violation, after.pending) == (2, violation, ())


def test_a_lab_gets_its_table_and_widens_its_space_from_it():
    study = so.Study(so.Portfolio(so.Problem(None, {"heat": (20, 60)})))
    sheet = pd.DataFrame({"heat": [30, 50], "who": ["Al", "Bo"]})
    s = study.observe(study.start(1), sheet, [so.Result(1, purity=0.9), 2])
    table = so.trials(through_a_file(study.observe(s, {"heat": 40}, 3)))
    assert table == {
        "heat": [30, 50, 40],
        "value": [1, 2, 3],
        "violation": [0, 0, 0],
        "iteration": [0, 0, 1],
        "purity": [0.9, None, None],
    }
    wider = so.Study(so.Portfolio(so.Problem(None, {"heat": (20, 90)}), known=table))
    s = wider.observe(*wider.suggest(wider.start(1), 2), [5, 5])
    assert (s.best, s.best_value, s.evaluations) == ({"heat": 30}, 1, 2)


@pytest.mark.parametrize(
    "limit", [{"type": "eq", "fun": lambda x: x.sum() - 1}, lambda x: x.sum() - 1]
)
def test_the_portfolio_suggests_only_what_the_constraints_allow(limit):
    problem = so.Problem(None, [(0, 1)] * 3, constraints=limit)
    final, _ = out_of_order(so.Study(so.Portfolio(problem)), sphere, 40, in_flight=3)
    assert not any(so.trials(final)["violation"])
    assert final.best_value == pytest.approx(4 / 3, abs=0.01)


def test_a_space_whose_results_were_all_lost_is_exhausted():
    study = so.Study(so.Portfolio(so.Problem(None, [so.Integer(0, 2)])))
    snapshot = study.observe(*study.suggest(study.start(1), 3), [np.nan] * 3)
    assert study.suggest(snapshot)[0].status != "running"


def test_a_study_with_no_results_has_an_empty_table():
    study = so.Study(so.CMAES(so.Problem(None, [(0, 1)] * 2)))
    assert so.trials(study.start(seed=0))["value"] == []


def test_an_asynchronous_snapshot_says_where_its_trials_are():
    with ThreadPoolExecutor(2) as pool:
        stream = so.asynchronous(so.cma_es(sum, [(0, 1)] * 2, seed=0), pool, 2)
        final = so.solve(stream, so.max_evaluations(4))
    with pytest.raises(ValueError, match="end its pipeline"):
        so.trials(final)
