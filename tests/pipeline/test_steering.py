import itertools
import math
import pickle

import attrs
import pytest
import toolz

import streamopt as so
from examples.own_algorithm import shrinking_search
from tests.hard_inputs import BOX, sphere
from tests.toys import scripted


def test_a_scheduled_field_holds_what_the_next_step_uses():
    third = toolz.nth(3, so.cooling(so.geometric(8, 0.5))(scripted([1])))
    assert (third.used, third.temperature) == ((8, 4, 2), 1)


def test_a_later_schedule_replaces_an_earlier_one():
    assert next(so.pipe(scripted([1]), so.cooling(lambda s: 1 / 0), so.cooling(3))).temperature == 3


def test_steer_feeds_back():
    double = so.steer(lambda s: attrs.evolve(s, temperature=2 * s.temperature))
    assert toolz.nth(3, double(scripted([1]))).used == (2, 4, 8)


def started():
    stream = scripted([1])
    next(stream)
    return stream


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: so.pipe(scripted([1]), so.log(), so.cooling(1)), "move it before"),
        (lambda: so.cooling(1)(started()), r"so\.resume\(stream\.latest\)"),
        (lambda: so.cooling(1)(shrinking_search(sphere, BOX)), "field='radius'"),
        (lambda: next(so.cooling(1, field="best")(scripted([1]))), "field='temperature'"),
        (lambda: next(so.cooling(lambda s: math.nan)(scripted([1]))), "scheduled temperature"),
        (lambda: next(so.steer(lambda s: None)(scripted([1]))), "must return a Counter"),
        (lambda: so.pipe(scripted([1]), so.watch(id), so.watch(id)), "one watch"),
    ],
)
def test_a_misplaced_stage_says_how_to_mend_the_pipeline(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


@pytest.mark.parametrize(
    ("maximize", "options", "sign"),
    [(False, {}, 1), (True, {}, -1), (False, {"maximize": True}, -1)],
)
def test_early_stopping_follows_the_watched_measure(maximize, options, sign):
    losses = [math.nan, 5, 3, 2.95, 4, 2.92, 9, 0]
    watch = so.watch(lambda s: sign * losses[s.iteration], min_improvement=0.1, **options)
    improving = scripted([i if maximize else -i for i in range(20)], maximize)
    final = so.solve(watch(improving), so.stalled(4))
    kept = final.memory["watch"]
    assert (final.iteration, kept.iteration, kept.best, kept.score) == (6, 2, 2, sign * 3)


STAGES = [so.cooling(so.geometric(1, 0.7), field="radius"), so.watch(lambda s: s.best[0])]


@pytest.mark.parametrize("position", range(3))
def test_resume_gives_the_same_run_at_any_position(position):
    def stream(seed, *stages):
        return so.pipe(shrinking_search(sphere, BOX, seed=seed), *stages)

    whole = list(itertools.islice(stream(1, *STAGES), 8))
    saved = so.solve(stream(1, *STAGES), so.max_iterations(3))
    resumed = stream(2, *STAGES[:position], so.resume(saved), *STAGES[position:])
    assert list(itertools.islice(resumed, 5)) == whole[3:]


def test_resume_with_other_stages_forks_a_started_stream():
    stream = started()
    fork = so.pipe(stream, so.resume(stream.latest), so.cooling(7), so.watch(lambda s: 0))
    assert next(fork) == stream.latest
    assert (next(fork).temperature, next(stream).temperature) == (7, 1)


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"space": [(0, 1)] * 2}, "space"),
        ({"maximize": True}, "direction"),
        ({"data": "x"}, "data"),
    ],
)
def test_resume_refuses_another_problem_by_name(options, word):
    saved = next(shrinking_search(sphere, BOX))
    with pytest.raises(ValueError, match=f"another {word}"):
        so.resume(saved)(shrinking_search(so.Problem(sphere, **{"space": BOX} | options)))
    with pytest.raises(ValueError, match=r"another algorithm.*custom.*shrinking_search"):
        so.resume(so.Snapshot())(shrinking_search(sphere, BOX))


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (so.geometric(8, 0.5), [8, 4, 2, 1]),
        (so.linear(8, 2, 2), [8, 5, 2, 2]),
        (so.logarithmic(8), [8, 8 / math.log2(3), 4, 8 / math.log2(5)]),
        (so.cauchy(12), [12, 6, 4, 3]),
        (3, [3, 3, 3, 3]),
    ],
)
def test_schedules_follow_their_formulas_and_pickle(schedule, expected):
    stage = pickle.loads(pickle.dumps(so.cooling(schedule)))
    assert [s.temperature for s in itertools.islice(stage(scripted([1])), 4)] == expected


def test_a_fork_does_not_stop_by_a_stage_that_it_lacks():
    falling = list(range(20, 0, -1))
    saved = so.solve(so.watch(lambda s: 0)(scripted(falling)), so.stalled(3))
    assert so.solve(so.resume(saved)(scripted(falling)), so.stalled(3)).iteration == 22


@pytest.mark.parametrize("stage", [so.restarts(), so.polished()])
def test_a_fork_without_a_hybrid_stage_ends_by_the_familys_rule(stage):
    def annealing():
        return so.simulated_annealing(lambda x: x @ x, [(-1, 1)] * 2, seed=1)

    saved = so.solve(stage(annealing()), so.max_iterations(2))
    final = so.solve(so.resume(saved)(annealing()))
    assert final.default_rule()(final)
    assert stage.name not in final.memory


def test_a_users_stream_refuses_another_run():
    with pytest.raises(ValueError, match="another direction"):
        so.resume(next(scripted([1])))(scripted([1], maximize=True))


def test_a_fork_may_change_between_schedules_that_remember():
    def stream(schedule):
        return so.cooling(schedule)(so.simulated_annealing(sphere, BOX, seed=1))

    saved = so.solve(stream(so.adaptive(0.3)), so.max_iterations(3))
    fork = so.resume(saved)(stream(so.reheating(so.geometric(8, 0.5), patience=50)))
    assert so.solve(fork, so.max_iterations(6)).temperature == 2


def test_a_sequence_is_a_schedule_that_holds_its_last_value():
    cooled = so.cooling(range(3, 0, -1))(scripted([1]))
    assert [next(cooled).temperature for _ in range(5)] == [3, 2, 1, 1, 1]
    for bad, message in [
        ([], "at least one"),
        (iter([1]), "or sequence"),
        ([-1], "-1"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            so.cooling(bad)
