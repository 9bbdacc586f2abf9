import itertools

import numpy as np
import pytest
import toolz

import streamopt as so
from streamopt.testing.laws import through_a_file
from tests.registry.shared import bumpy
from tests.toys import scripted

BOX = [(-5, 5)] * 3
PROBLEM = so.Problem(bumpy, BOX)


def field(problem=PROBLEM):
    sizes = (6, 10, 20, 40)
    return [so.cma_es(problem, population=size, seed=1) for size in sizes]


def test_each_step_goes_to_the_run_that_has_spent_least_and_the_whole_is_summed():
    values = []
    problem = so.Problem(lambda x: values.append(bumpy(x)) or values[-1], BOX)
    before = None
    for s in itertools.islice(so.race(field(problem)), 30):
        spent = [run.evaluations for run in s.runs]
        assert s.evaluations == sum(spent) == len(values)
        assert s.best_value == min(values) == s.runs[s.leader].best_value
        if before:
            (stepped,) = np.flatnonzero(np.subtract(spent, before))
            assert stepped == np.argmin(before)
        before = spent


def test_halving_drops_the_worse_half_each_time_the_total_doubles():
    run = list(itertools.islice(so.race(field(), halving=True), 60))
    drops = [b for a, b in itertools.pairwise(run) if b.racing != a.racing]
    assert [len(s.racing) for s in drops] == [2, 1]
    for before, s in itertools.pairwise([run[0], *drops]):
        assert run[s.iteration - 1].evaluations < 2 * before.evaluations <= s.evaluations
        ranked = sorted(before.racing, key=lambda i: s.runs[i].best_value)
        assert set(s.racing) == set(ranked[: len(s.racing)])
    assert [a == b for a, b in zip(drops[-1].runs, run[-1].runs, strict=True)].count(False) == 1


def test_streams_built_alike_differ_and_a_seed_fixes_them():
    def bests(seed):
        return [run.best_value for run in next(so.race([so.cma_es(PROBLEM)] * 3, seed=seed)).runs]

    assert bests(1) == bests(1) != bests(2)
    assert len(set(bests(1))) == 3


def test_it_ends_when_every_run_has():
    final = so.solve(so.race(field()[:2]))
    assert [s.status for s in (final, *final.runs)] == ["converged"] * 3


def test_solve_ends_a_race_of_runs_that_never_converge():
    final = so.solve(so.race([so.genetic_algorithm(sum, so.Bits(40), population=8)] * 2, seed=1))
    assert final.best_value == 0
    assert final.stopped_by[0].startswith("every_run_done")


def test_a_run_that_counts_nothing_starves_no_other():
    idle = so.Stream(lambda s: s.changed(iteration=s.iteration + 1), so.Snapshot())
    assert so.solve(so.race(idle, scripted([3, 2, 1])), so.reached(1)).leader == 1


def test_a_root_finder_that_runs_away_down_a_tail_does_not_win():
    def f(x):
        return x / (1 + x * x)

    final = so.solve(so.race(so.newton(f, 3.0), so.brent(f, -0.5, 0.7)))
    assert (final.leader, final.best) == (1, pytest.approx(0, abs=1e-12))


def nested(seed=1):
    chain = so.then(lambda s: so.race(field()[:2]), so.max_iterations(2))
    runs = chain(so.genetic_algorithm(PROBLEM, population=8)), so.simulated_annealing(PROBLEM)
    return so.restarts(so.max_iterations(12))(so.race(*runs, seed=seed))


def test_races_chains_and_restarts_nest_and_resume():
    run = list(itertools.islice(nested(), 32))
    assert run[-1].memory["restarts"].count == 2
    assert run[12].runs[0].current.run.algorithm == "race(cma_es, cma_es)"
    for i in range(0, 30, 3):
        rest = so.resume(through_a_file(run[i]))(nested(seed=7))
        assert list(itertools.islice(rest, 3)) == run[i : i + 3]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (so.cma_es(bumpy, BOX, maximize=True), "run 1 has another direction"),
        (so.cma_es(bumpy, BOX[:2]), "run 1 has another space"),
        (so.every(2)(so.cma_es(PROBLEM)), "must be a Stream"),
    ],
)
def test_another_problem_is_refused_at_once(other, message):
    with pytest.raises((TypeError, ValueError), match=message):
        so.race(so.cma_es(PROBLEM), other)


def test_another_objective_is_refused_at_the_first_snapshot():
    with pytest.raises(ValueError, match="run 1 has another objective"):
        next(so.race(so.simulated_annealing(PROBLEM), so.cma_es(np.sum, BOX)))


def test_an_equation_does_not_race_an_optimiser():
    with pytest.raises(ValueError, match="another kind"):
        next(so.race(so.brent(np.sin, 3, 4), so.cma_es(PROBLEM)))


@pytest.mark.parametrize("other", [so.genetic_algorithm, so.cma_es])
def test_solve_refuses_interleaved_runs(other):
    with pytest.raises(ValueError, match=r"so\.race"):
        so.solve(toolz.interleave([so.cma_es(PROBLEM, seed=1), other(PROBLEM, seed=2)]))


def test_solve_refuses_interleaved_runs_that_are_described_alike():
    with pytest.raises(ValueError, match=r"so\.race"):
        so.solve(toolz.interleave([so.newton(np.sin, 3.0), so.newton(np.sin, 6.0)]))
