import io
import itertools
import logging

import pandas as pd
import polars as pl
import pytest
import toolz

import streamopt as so
from examples.own_algorithm import shrinking_search
from tests.hard_inputs import BOX, sphere
from tests.processes import python
from tests.toys import iterations, scripted

VALUES = [9, 7, 7, 5, 6, 6, 6, 1]
TO_TEN = so.until(so.max_iterations(10))


@pytest.mark.parametrize("ending", [TO_TEN, lambda stream: itertools.islice(stream, 11)])
@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        (so.every(4), [0, 4, 8, 10]),
        (so.every(5), [0, 5, 10]),
        (so.improvements(), [0, 1, 3, 7, 10]),
    ],
)
def test_thinning_keeps_the_first_and_the_final(ending, stage, expected):
    assert toolz.compose_left(ending, stage, iterations)(scripted(VALUES)) == expected


@pytest.mark.parametrize("stage", [so.every(100), so.improvements()])
def test_thinning_before_until_passes_an_ended_run(stage):
    end = so.steer(lambda s: s.changed(status=so.Status.CONVERGED) if s.iteration == 3 else s)
    first, final = toolz.pipe(scripted([1]), end, stage, so.until())
    assert (first.stopped_by, final.iteration, final.stopped_by) == ((), 3, ("converged",))


def test_upstream_is_closed_before_the_final_snapshot_is_handed_over():
    events = []

    def source():
        try:
            yield from scripted([1])
        finally:
            events.append("closed")

    held = source()
    stages = so.tap(id), so.every(1), so.log(50), so.invariant(lambda s: s), so.until(so.stalled(1))
    for snapshot in so.pipe(held, *stages):
        events.append(snapshot.iteration)
    assert events == [0, "closed", 1]


PEAKS = """
import tracemalloc, streamopt as so
def counting(_=None):
    return so.Stream(lambda s: s.changed(iteration=s.iteration + 1), so.Snapshot())
for build in counting, lambda: so.race(counting(), so.then(counting, so.stalled(9))(counting())):
    for steps in (10, 30_000):
        tracemalloc.start()
        so.pipe(build(), so.until(so.max_iterations(steps)), so.every(7), so.last)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    print(peak)
"""


def test_memory_does_not_grow_with_the_steps():
    # In a process of its own, since tracemalloc counts every thread's allocations.
    peaks = [int(each) for each in python(PEAKS).stdout.split()]
    assert len(peaks) == 2
    assert max(peaks) < 60_000  # One pointer for each step would be 240 kB.


def test_log_writes_through_logging_and_passes_everything(caplog):
    assert len(list(so.pipe(scripted(VALUES), so.log(every=4), TO_TEN))) == 11
    assert [record.snapshot.iteration for record in caplog.records] == [0, 4, 8, 10]
    assert "iteration=4 evaluations=12 best_value=5 temperature=1.0" in caplog.messages[1]
    assert caplog.records[0].levelno == logging.INFO


@pytest.mark.parametrize("setup", ["", "import logging; logging.basicConfig()"])
def test_log_shows_once_in_a_script(setup):
    code = f"{setup}\nimport streamopt as so; list(so.log()([so.Snapshot(best_value='%s\\n')]))"
    (line,) = python(code).stderr.splitlines()
    assert r"best_value='%s\n'" in line


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_history_goes_into_data_frames(frame):
    columns = so.history("best", "status", "stopped_by", "run.seed", gap=lambda s: s.best_value)
    table = frame(so.pipe(shrinking_search(sphere, BOX, seed=1), TO_TEN, columns))
    assert table.shape == (11, 5)
    assert sphere(pd.Series(list(table["best"][10]))) == table["gap"][10]
    default = frame(so.pipe(scripted([9, 7.5]), TO_TEN, so.history()))
    assert list(default["best_value"][:2]) == [9, 7.5]
    assert "temperature" in default.columns


def test_invariant_names_the_first_iteration_that_breaks_it():
    def above_five(snapshot):
        return snapshot.best_value > 5

    for predicate, where in [(above_five, 3), (lambda a, b: b.best_value < a.best_value, 2)]:
        with pytest.raises(AssertionError, match=f"broke at iteration {where}") as broken:
            so.pipe(scripted(VALUES), so.invariant(predicate), TO_TEN, so.last)
        assert broken.value.snapshot.iteration == where


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (lambda stream, bar: so.pipe(stream, bar, TO_TEN, so.last), "10/10"),
        (lambda stream, bar: so.pipe(stream, TO_TEN, so.every(3), bar, so.last), "10/10"),
        (
            lambda stream, bar: so.solve(bar(stream), so.reached(0) | so.max_evaluations(25)),
            "25/25",
        ),
        (lambda stream, bar: so.solve(bar(stream), so.stalled(5)), "12it"),
    ],
)
def test_progress_knows_its_total_in_any_position(run, expected):
    screen = io.StringIO()
    run(scripted(VALUES), so.progress(file=screen))
    final = screen.getvalue().split("\r")[-1]
    assert expected in final
    assert final.endswith("best=1]\n")


def test_a_rule_after_improvements_ends_a_run_that_no_longer_improves():
    thinned = so.pipe(scripted(VALUES), so.improvements(), so.until(so.stalled(20)))
    assert iterations(thinned) == [0, 1, 3, 7, 27]
    assert so.solve(so.improvements()(scripted(VALUES)), so.max_iterations(30)).iteration == 30
    annealing = so.simulated_annealing(sphere, BOX, seed=1)
    alone = so.solve(so.simulated_annealing(sphere, BOX, seed=1))
    assert so.solve(so.improvements()(annealing)) == alone


@pytest.mark.parametrize(
    "stages", [(so.stalled(3),), (TO_TEN, so.last, so.log()), (TO_TEN, so.history(), so.last)]
)
def test_a_stage_out_of_place_is_told_where_it_belongs(stages):
    with pytest.raises(TypeError, match=r"inside so\.until"):
        so.pipe(scripted(VALUES), *stages)


def test_history_gives_the_elapsed_seconds(monkeypatch):
    ticks = iter(range(100, 200))
    monkeypatch.setattr("time.monotonic", lambda: next(ticks))
    table = so.pipe(scripted([1]), so.until(so.max_iterations(2)), so.history("seconds"))
    assert table == {"seconds": [1, 2, 3]}


def test_progress_takes_its_total_from_a_budget(capsys):
    so.solve(so.progress()(so.portfolio(sum, [(0, 1)] * 2, budget=77, seed=1)))
    assert "77/77" in capsys.readouterr().err
