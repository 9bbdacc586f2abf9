"""A user's algorithm, written with public names alone, gets every combinator."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize, rosen

import streamopt as so
from examples import nelder_mead as simplex_module, particle_swarm as swarm_module
from examples.nelder_mead import nelder_mead
from examples.particle_swarm import particle_swarm

PROBLEM = so.Problem(rosen, [(-2, 2)] * 2)


@pytest.mark.parametrize(("module", "most"), [(swarm_module, 35), (simplex_module, 40)])
def test_the_examples_are_short(module, most):
    assert len(Path(module.__file__).read_text().splitlines()) <= most


def test_nelder_mead_takes_scipys_steps():
    stream = nelder_mead(so.Problem(lambda x: rosen(x / 100), [(-1e3, 1e3)] * 2), seed=4)
    first, *_, final = itertools.islice(stream, 10, 40)  # By then it is clear of the bounds.
    options = {"initial_simplex": first.population.copy(), "maxiter": 30}
    peer = minimize(lambda x: rosen(x / 100), [0, 0], method="Nelder-Mead", options=options)
    assert final.evaluations - first.evaluations == peer.nfev - 3
    assert final.best == pytest.approx(peer.x)


COMBINED = {
    "alone": lambda own: own(PROBLEM, seed=1),
    "restarts": lambda own: so.restarts(so.stalled(20))(own(PROBLEM, seed=1)),
    "polished": lambda own: so.polished(so.max_iterations(5))(own(PROBLEM, seed=1)),
    "race": lambda own: so.race(own(PROBLEM), own(PROBLEM), so.cma_es(PROBLEM), seed=1),
    "first of a chain": lambda own: so.pipe(
        own(PROBLEM, seed=1), so.then(lambda s: so.cma_es(PROBLEM, x0=s.best), so.stalled(3))
    ),
    "last of a chain": lambda own: so.pipe(
        so.genetic_algorithm(PROBLEM, seed=1), so.then(lambda s: own(PROBLEM), so.stalled(3))
    ),
}


@pytest.mark.parametrize("own", [particle_swarm, nelder_mead])
@pytest.mark.parametrize("name", COMBINED)
def test_every_combinator_finds_the_minimum(name, own):
    final = so.solve(COMBINED[name](own), so.reached(1e-10), so.max_iterations(2000))
    assert final.best == pytest.approx([1, 1], abs=1e-4)


def test_a_population_method_gets_islands_and_ipop():
    ring = so.islands(particle_swarm(PROBLEM), so.cma_es(PROBLEM), every=3, seed=1)
    assert so.solve(ring, so.reached(1e-10)).best == pytest.approx([1, 1], abs=1e-4)
    growing = so.restarts(so.max_iterations(1), "ipop")(particle_swarm(PROBLEM, population=5))
    assert [len(s.values) for s in itertools.islice(growing, 6)] == [5, 5, 10, 10, 20, 20]


def test_a_seeded_start_gets_the_seed_and_the_run_records_it():
    def step(s):
        return s.changed(iteration=s.iteration + 1)

    first = next(so.Stream(step, lambda seed: so.Snapshot(best=seed), seed=7))
    assert (first.best, first.run.seed) == (7, 7)
    fresh = next(so.Stream(step, lambda seed: so.Snapshot(best=seed), seed=None))
    assert fresh.best == fresh.run.seed is not None


def test_record_best_keeps_the_better_in_either_direction():
    start = so.SearchSnapshot(best="a", best_value=2.0, run=so.Run(maximize=True))
    assert so.record_best(start, "b", 3.0).best == "b"
    assert so.record_best(start, "b", 3.0, 0.1).best == "a"
    after = so.record_best(start, "b", np.nan, evaluations=4, failures=4)
    assert (after.best, after.iteration, after.evaluations, after.failures) == ("a", 1, 4, 4)
    hopeless = so.record_best(so.SearchSnapshot(), "b", np.nan, evaluations=500)
    assert hopeless.status == "no valid value"


@pytest.mark.parametrize("own", [particle_swarm, nelder_mead])
def test_default_restarts_come_soon(own):
    final = so.solve(so.restarts()(own(PROBLEM, seed=1)), so.max_iterations(2500))
    assert final.memory["restarts"].count >= 1


def test_a_users_stream_keeps_to_its_problem_and_its_values():
    mirrored = so.Problem(rosen, PROBLEM.space, maximize=True)
    with pytest.raises(ValueError, match="another direction"):
        next(so.resume(next(nelder_mead(PROBLEM)))(nelder_mead(mirrored)))
    with pytest.raises(ValueError, match="must set `values`"):
        next(so.steer(lambda s: s.changed(population=s.population / 2))(nelder_mead(PROBLEM)))


def test_migrants_and_injections_leave_a_grown_population_as_it_is():
    growing = so.restarts(so.max_iterations(2), "ipop")(so.genetic_algorithm(PROBLEM, population=6))
    hinted = so.inject(lambda s: [[1 / (s.iteration + 2), 0]])(growing)
    assert len(so.solve(hinted, so.max_iterations(7)).values) == 24
    ring = so.solve(so.islands([growing] * 2, every=1), so.max_iterations(7))
    assert [len(each.values) for each in ring.islands] == [24, 24]
