import itertools
import pickle

import numpy as np
import pytest

import streamopt as so
from examples.nelder_mead import nelder_mead
from examples.particle_swarm import particle_swarm
from streamopt.testing.laws import through_a_file
from tests.registry.shared import bumpy
from tests.toys import scripted

BOX = [(-5, 5)] * 3
PROBLEM = so.Problem(bumpy, BOX)


def three_phases(problem=PROBLEM, seed=1):
    return so.pipe(
        so.genetic_algorithm(problem, population=10, seed=seed),
        so.then(lambda s: so.simulated_annealing(problem, x0=s.best), when=so.max_iterations(3)),
        so.then(lambda s: so.cma_es(problem, x0=s.best), when=so.max_iterations(2)),
    )


def test_the_shared_fields_cover_every_phase():
    values = []
    problem = so.Problem(lambda x: values.append(bumpy(x)) or values[-1], BOX)
    run = []
    for s in itertools.islice(three_phases(problem), 10):
        assert (s.evaluations, s.best_value) == (len(values), min(values))
        run.append(s)
    assert [s.iteration for s in run] == list(range(10))
    assert [s.phase for s in run] == [0, 0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert [s.current.iteration for s in run] == [0, 1, 2, 3, 0, 1, 2, 0, 1, 2]
    assert run[-1].current.run.algorithm == "cma_es"


def test_it_resumes_to_the_bit_in_every_phase_whatever_the_seed():
    run = list(itertools.islice(three_phases(), 11))
    for i, saved in enumerate(run[:-2]):
        rest = so.resume(through_a_file(saved))(three_phases(seed=99))
        assert list(itertools.islice(rest, 3)) == run[i : i + 3]


def test_resume_may_come_first_and_a_finished_run_may_be_chained_later():
    def chained(*stages):
        to_cma = so.then(lambda s: so.cma_es(PROBLEM, x0=s.best), when=so.max_iterations(4))
        return so.pipe(so.genetic_algorithm(PROBLEM, seed=1), *stages, to_cma)

    expected = so.solve(chained(), so.max_iterations(9))
    plain = so.solve(so.genetic_algorithm(PROBLEM, seed=1), so.max_iterations(2))
    for saved in (plain, so.solve(chained(), so.max_iterations(6))):
        assert so.solve(chained(so.resume(saved)), so.max_iterations(9)) == expected
    with pytest.raises(ValueError, match="cannot resume from a ChainSnapshot"):
        next(so.resume(expected)(so.genetic_algorithm(PROBLEM)))


def test_the_first_seed_fixes_the_later_streams():
    def final(first_seed, second_seed):
        second = so.then(lambda s: so.cma_es(PROBLEM, seed=second_seed), so.max_iterations(0))
        return so.solve(second(so.cma_es(PROBLEM, seed=first_seed)), so.max_iterations(3)).current

    assert final(1, None) == final(1, 5) != final(2, 5)


def test_make_is_called_once_with_the_best_of_the_whole_chain():
    seen = []
    stream = so.pipe(
        scripted([5, 1]),
        so.then(lambda s: scripted([9, 8]), when=so.max_iterations(1)),
        so.then(lambda s: seen.append(s) or scripted([7]), when=so.max_iterations(1)),
    )
    final = so.solve(stream, so.max_iterations(20))
    assert [(s.best_value, s.evaluations) for s in seen] == [(1, 6)]
    assert (final.best_value, final.best_iteration, final.current.best_value) == (1, 1, 7)


def test_solve_runs_to_the_end_of_the_last_phase():
    smooth = so.Problem(lambda x: np.sum((x - 1) ** 2), BOX)
    stream = so.then(lambda s: so.cma_es(smooth, x0=s.best))(so.cma_es(smooth, seed=1))
    final = so.solve(stream)
    assert (final.phase, final.status) == (1, "converged")
    assert final.best == pytest.approx([1, 1, 1])


def test_a_failure_ends_the_chain_by_name():
    stream = so.then(lambda s: so.newton(np.cos, s.best))(so.bisection(np.cosh, -1, 1))
    with pytest.raises(so.Failed, match="no sign change: f"):
        so.solve(stream)


def test_reached_means_a_small_residual_in_a_chain_of_root_finders():
    def f(x):
        return x**3 - 2

    stream = so.then(lambda s: so.newton(f, s.best), so.max_iterations(2))(so.bisection(f, 0, 3))
    assert so.solve(stream, so.reached(1e-9)).best == pytest.approx(2 ** (1 / 3), abs=1e-9)


def test_a_rule_that_remembers_resumes_with_the_chain():
    def build():
        when = so.stalled(3, tolerance=0.5)
        return so.then(lambda s: scripted([0]), when)(scripted([9, 8, 7.9, 7.8, 7.7, 7.6]))

    run = list(itertools.islice(build(), 7))
    assert [s.phase for s in run] == [0, 0, 0, 0, 0, 1, 1]
    assert list(itertools.islice(so.resume(through_a_file(run[3]))(build()), 4)) == run[3:]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda s: so.cma_es(bumpy, BOX, maximize=True), "another direction"),
        (lambda s: so.cma_es(bumpy, BOX[:2]), "another space"),
        (lambda s: so.cma_es(np.sum, BOX), "another objective"),
        (lambda s: so.cma_es(bumpy, BOX, constraints=np.sum), "another number of constraints"),
        (lambda s: so.log()(so.cma_es(PROBLEM)), "must be a Stream"),
        (lambda s: s, "must be a Stream"),
    ],
)
def test_another_problem_is_refused_at_the_hand_over_and_no_work_is_lost(make, message):
    stream = so.then(make, when=so.max_iterations(2))(so.cma_es(PROBLEM, seed=1))
    with pytest.raises((TypeError, ValueError), match=message) as refusal:
        so.solve(stream)
    assert refusal.value.snapshot.iteration == 2


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="lambda s"):
        so.then(so.cma_es(PROBLEM))
    with pytest.raises(ValueError, match="replayable"):
        so.then(so.cma_es, when=so.max_seconds(1))
    with pytest.raises(TypeError, match="move it before until"):
        so.then(so.cma_es)(so.until()(so.cma_es(PROBLEM)))
    with pytest.raises(ValueError, match="apply it to each"):
        so.cooling(1.0)(three_phases())
    with pytest.raises(ValueError, match="reference="):
        so.then(so.nsga2)(so.nsga2(lambda x: x[:2], BOX))


def to_simplex(snapshot):
    return nelder_mead(PROBLEM, x0=snapshot.best)


def test_a_chain_pickles_in_mid_run():
    stream = so.then(to_simplex, so.max_iterations(1))(particle_swarm(PROBLEM, seed=1))
    list(itertools.islice(stream, 4))
    assert next(pickle.loads(pickle.dumps(stream))) == next(stream)


def test_a_tiny_value_down_a_tail_is_not_taken_for_the_root():
    def f(x):
        return np.exp(-x * x) * (x * x - 2)

    finish = so.then(lambda s: so.brent(f, s.lower, s.upper), when=so.max_iterations(5))
    assert so.solve(finish(so.bisection(f, 0, 10))).best == pytest.approx(2**0.5)


@pytest.mark.parametrize("outer", [so.restarts(), so.polished()])
def test_a_chain_that_has_converged_resumes_under_a_stage_that_goes_on(outer):
    smooth = so.Problem(lambda x: abs(x[0] - 1), [(-5, 5)])

    def build():
        later = so.then(lambda s: so.cma_es(smooth), so.max_iterations(0))
        return outer(later(so.genetic_algorithm(smooth, seed=1)))

    stream = build()
    saved = next(s for s in stream if s.current.status == "converged")
    assert list(itertools.islice(so.resume(saved)(build()), 3)) == [
        saved,
        next(stream),
        next(stream),
    ]


def test_a_phase_that_finds_no_feasible_point_does_not_undo_one_that_did():
    needle = so.Problem(bumpy, BOX, constraints=lambda x: float(abs(x - 3).max() > 0.01))
    lost = so.then(lambda s: so.cma_es(needle), when=so.max_iterations(1))
    final = so.solve(lost(so.genetic_algorithm(needle, x0=[3, 3, 3], seed=1)))
    assert (final.violation, final.current.violation) == (0, 1)


def test_a_race_hands_over_its_leaders_population():
    later = so.then(lambda s: so.cma_es(PROBLEM, x0=s.population), so.max_iterations(3))
    final = so.solve(later(so.race([so.cma_es(PROBLEM)] * 2, seed=1)), so.max_iterations(4))
    assert final.current.best_value == final.handed.lead.values.min()


def test_stages_that_cannot_follow_a_chain_are_refused_at_once():
    with pytest.raises(ValueError, match="watch between two thens"):
        so.pipe(three_phases(), so.watch(id), so.then(to_simplex))
    with pytest.raises(TypeError, match="apply it to each"):
        so.inject(list)(three_phases())


@pytest.mark.parametrize("lower", [0, [0, 1]])
@pytest.mark.parametrize(("other", "target"), [(np.cbrt, {}), (lambda x: x - 5, {"target": 2})])
def test_another_equation_is_refused(lower, other, target):
    def first():
        return so.bisection(np.cbrt, lower, 99, target=2)

    later = so.then(lambda s: so.brent(other, lower, 99, **target), when=so.max_iterations(3))
    for joined in (later(first()), so.race(first(), so.brent(other, lower, 99, **target))):
        with pytest.raises(ValueError, match="another function, args or target"):
            so.solve(joined)
