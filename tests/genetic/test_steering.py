"""Hand-over, injection, repair and restarts: for the genetic methods, and for a user's own."""

from itertools import islice

import attrs
import numpy as np
import pytest

import streamopt as so
from examples.own_algorithm import shrinking_search
from tests.hard_inputs import BOX, sphere
from tests.registry.shared import NAMED_SPACE, named_cost

SPACES = {"reals": [(0, 3)] * 4, "bits": so.Bits(4), "permutations": so.Permutation(4)}
WEIGHTS = np.array([300, 20, 1, -7])


def one(x):
    return float(x @ WEIGHTS)


def two(x):
    return one(x), float(x[1] - x[0])


def run(stream, count=4):
    return list(islice(stream, count))


def assert_true_and_ranked(snapshot, objective):
    np.testing.assert_array_equal(snapshot.values, [objective(x) for x in snapshot.population])
    if objective is one:
        assert snapshot.values.tolist() == sorted(snapshot.values)
        assert snapshot.best_value <= snapshot.values[0]
    else:
        np.testing.assert_array_equal(snapshot.front_values, [two(x) for x in snapshot.front])
        assert snapshot.hypervolume == so.hypervolume(snapshot.values, snapshot.reference)
        assert snapshot.best_value >= snapshot.hypervolume


either_method = pytest.mark.parametrize(
    ("method", "objective"), [(so.genetic_algorithm, one), (so.nsga2, two)], ids=["ga", "nsga2"]
)

SETTERS = {
    "changed": lambda s, rows: s.changed(population=rows),
    "evolved": lambda s, rows: attrs.evolve(s, population=rows.tolist()),
    "genes": lambda s, rows: attrs.evolve(s, genes=rows),
}


@either_method
@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("setter", SETTERS)
def test_steered_members_get_true_values_and_are_counted(method, objective, space, setter):
    calls = []

    def stream():
        return method(
            lambda x: calls.append(x) or objective(x), SPACES[space], population=6, seed=1
        )

    mirrored = next(stream()).population[:, ::-1]
    calls.clear()
    snapshots = run(so.steer(lambda s: SETTERS[setter](s, s.population[:, ::-1]))(stream()))
    assert sorted(snapshots[0].population.tolist()) == sorted(mirrored.tolist())
    assert snapshots[-1].evaluations == len(calls)
    for snapshot in snapshots:
        assert_true_and_ranked(snapshot, objective)


@either_method
def test_setting_the_same_members_changes_nothing(method, objective):
    def stream():
        return method(objective, so.Bits(4), population=6, seed=1)

    steered = run(so.steer(lambda s: s.changed(population=s.population))(stream()))
    assert steered == run(stream())
    assert steered[-1].genes.dtype == np.uint8


@either_method
def test_an_injected_candidate_joins_and_improves_the_best(method, objective):
    def stream():
        return method(objective, SPACES["reals"], population=6, seed=1)

    hint = so.inject(lambda s: [[0, 0, 0, 3]] if s.iteration == 2 else None)
    plain, hinted = run(stream(), 3)[-1], run(hint(stream()), 3)[-1]
    assert [0, 0, 0, 3] in hinted.population.tolist()
    assert (hinted.evaluations, hinted.best_iteration) == (plain.evaluations + 1, 2)
    assert hinted.best_cost < plain.best_cost
    assert_true_and_ranked(hinted, objective)


@either_method
def test_repaired_members_get_true_values(method, objective):
    for snapshot in run(so.repair(np.round)(method(objective, SPACES["reals"], seed=1))):
        assert (snapshot.population % 1 == 0).all()
        assert_true_and_ranked(snapshot, objective)


def test_a_repair_that_leaves_nobody_feasible_empties_the_front():
    stream = so.nsga2(two, SPACES["reals"], constraints=lambda x: x[0] - 2, seed=1)
    first = next(so.repair(lambda x: [3, *x[1:]])(stream))
    assert (len(first.front), first.hypervolume, first.violation) == (0, 0, 0)


def test_steered_values_rank_the_members():
    def stream():
        return so.genetic_algorithm(one, SPACES["reals"], seed=1)

    negated = next(so.steer(lambda s: s.changed(values=-s.values))(stream()))
    np.testing.assert_array_equal(negated.population, next(stream()).population[::-1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {"population": s.population[1:]}, "must keep its shape"),
        (lambda s: {"population": s.population + 9}, "outside the space"),
        (lambda s: {"values": s.values[1:]}, "must keep their shapes"),
        (lambda s: {"front": s.front[:0]}, "only reports"),
        (lambda s: {"reference": s.reference + 1}, "only reports"),
    ],
)
def test_steering_that_cannot_take_effect_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        next(so.steer(lambda s: s.changed(**change(s)))(so.nsga2(two, SPACES["reals"], seed=1)))


@pytest.mark.parametrize("source", [so.differential_evolution, so.cma_es, so.genetic_algorithm])
@pytest.mark.parametrize("handed", [lambda s: s, lambda s: s.population], ids=["snapshot", "genes"])
@pytest.mark.parametrize(
    "problem",
    [(named_cost, NAMED_SPACE), (sum, [so.Real(1e-4, 1, log=True)] * 2)],
    ids=["named", "log"],
)
def test_a_larger_population_is_handed_over_and_its_best_are_kept(source, handed, problem):
    earlier = run(source(*problem, population=12, seed=1))[-1]
    first = next(so.genetic_algorithm(*problem, x0=handed(earlier), population=5, seed=1))
    # A snapshot also hands over its best, which CMA-ES need not hold.
    best = getattr(handed(earlier), "best_value", earlier.values[0])
    values = [*earlier.values, *{best} - {*earlier.values}]
    np.testing.assert_allclose(first.values, sorted(values)[:5])
    assert first.evaluations == len(values)


def test_nsga2_takes_a_larger_population_and_keeps_the_ends_of_its_front():
    earlier = run(so.nsga2(two, SPACES["reals"], population=20, seed=1))[-1]
    first = next(so.nsga2(two, SPACES["reals"], x0=earlier, population=4, seed=2))
    assert len(first.population) == 4
    np.testing.assert_array_equal(first.front[[0, -1]], earlier.front[[0, -1]])


@pytest.mark.parametrize("elite", [None, 2])
def test_ipop_doubles_the_population(elite):
    stream = so.genetic_algorithm(sphere, BOX, population=5, elite=elite, x0=[2, 2], seed=1)
    snapshots = run(so.restarts(so.max_iterations(1), strategy="ipop")(stream), 6)
    assert [len(each.population) for each in snapshots] == [5, 5, 10, 10, 20, 20]


def test_the_genetic_algorithm_chains_and_races():
    search = so.genetic_algorithm(sphere, BOX, population=10, seed=1)
    hand_over = so.then(
        lambda s: so.genetic_algorithm(sphere, BOX, x0=s, population=4), when=so.max_iterations(3)
    )
    snapshots = run(so.race(hand_over(search), search), 20)
    chain = snapshots[-1].runs[0]
    assert len(chain.current.population) == 4
    assert chain.current.values[0] == chain.best_value >= snapshots[-1].best_value


@attrs.frozen
class Jitter(so.PopulationMethod):
    """A user's method that keeps its members: the best of them and of a random step from each."""

    name = "jitter"
    snapshot_type = so.PopulationSnapshot

    population: int = 20

    def initial(self, run):
        return so.PopulationSnapshot(iteration=-1, run=run)

    def propose(self, s):
        space = self.problem.space
        with so.drawing(s.run.seed, s.iteration) as rng:
            if len(s.values) == 0:
                return space.sample(rng, self.population), None
            return space.snapped(rng.normal(s.population, 0.1)), None

    def select(self, s, genes, extra, values, violations):
        kept = so.Population(genes, values, violations, s.run.maximize)
        kept = kept.best(self.population, self.members(s) if len(s.values) else None)
        return {"population": kept.genes, "values": kept.values, "violations": kept.violations}


jitter = so.optimiser(Jitter)


@pytest.mark.parametrize("method", [shrinking_search, jitter])
class TestAUsersMethod:
    def test_islands_share_their_best(self, method):
        before, after = run(so.islands([method(sphere, BOX, seed=1)] * 2, every=1), 2)
        assert before.islands[0].best_value != before.islands[1].best_value
        assert [each.best_value for each in after.islands] == [after.best_value] * 2

    def test_ipop(self, method):
        restarted = so.restarts(so.max_iterations(1), strategy="ipop")(method(sphere, BOX, seed=1))
        assert [each.evaluations for each in run(restarted, 5)] == [20, 40, 80, 120, 200]

    def test_inject(self, method):
        first = next(so.inject(lambda s: [[1, 1]])(method(sphere, BOX, seed=1)))
        assert (first.best.tolist(), first.best_value, first.evaluations) == ([1, 1], 0, 21)
        assert method is shrinking_search or 0 in first.values

    def test_repair(self, method):
        first = next(so.repair(lambda x: [x[0], 1])(method(sphere, BOX, seed=1)))
        assert first.evaluations == (40 if method is jitter else 21)
        assert first.best[1] == 1
        assert first.best_value == sphere(first.best)
        if method is jitter:
            assert (first.population[:, 1] == 1).all()
            assert first.values.tolist() == [sphere(x) for x in first.population]


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize("count", [0, 3, 40])
def test_the_best_among_rivals_are_those_of_a_stable_sort(maximize, count):
    rng = np.random.default_rng(count)
    values, violations = rng.choice([0.0, 1, 2, np.nan], 30), rng.choice([0.0, 0, 1], 30)
    everyone = so.Population(np.arange(30.0)[:, None], values, violations, maximize)
    costs = np.nan_to_num(-values if maximize else values)
    expected = np.lexsort((costs, violations, np.isnan(values)))[:count]
    for rivals in everyone[13:], everyone[13:].best(17):
        assert everyone[:13].best(count, rivals).genes.ravel().tolist() == expected.tolist()
