import functools
import itertools

import attrs
import pytest
import toolz
from toolz import curried

import streamopt as so
from tests.toys import iterations, scripted

UNCHANGED = curried.map(toolz.identity)


def converging():
    return so.brent(lambda x: x**3 - 2, 0, 3)


@pytest.mark.parametrize("before", [toolz.identity, UNCHANGED])
@pytest.mark.parametrize(
    "end",
    [
        so.until(so.max_iterations(10)),
        lambda run: itertools.takewhile(lambda s: s.iteration < 10, run),
    ],
)
def test_a_stop_behind_a_foreign_stage_ends_a_run_that_no_longer_improves(before, end):
    passed = so.pipe(scripted([3, 2]), before, so.improvements(), UNCHANGED, end, iterations)
    assert passed[:2] == [0, 1]


@pytest.mark.parametrize(
    "stages",
    [
        [so.until(so.max_iterations(30_000)), so.improvements(), UNCHANGED],
        [so.improvements(), so.until(so.max_iterations(30_000))],
        [UNCHANGED, so.improvements(), so.until(so.max_iterations(30_000))],
        [curried.take(30_001), so.improvements()],
    ],
)
def test_improvements_passes_nothing_extra_where_it_can_see_the_end(stages):
    table = so.pipe(scripted([3, 2]), *stages, so.history("iteration"))
    assert table["iteration"] == [0, 1, 30_000]


def test_a_foreign_stop_that_a_finished_run_cannot_meet_is_an_error():
    with pytest.raises(RuntimeError, match=r"converged.*so\.until"):
        so.last(itertools.takewhile(lambda s: s.evaluations < 5000, converging()))
    assert toolz.nth(20_000, converging()).iteration == 20_000


def test_until_takes_windows_pairs_and_mapped_values():
    windows = toolz.sliding_window(2, scripted([9, 7, 7, 5]))
    flat = so.last(so.until(lambda pair: pair[0].best_value == pair[1].best_value)(windows))
    assert iterations(flat) == [1, 2]
    pairs = zip(scripted([9, 8, 7]), scripted([9, 1]), strict=True)
    assert iterations(so.last(so.until(so.reached(1) | so.max_seconds(99))(pairs))) == [1, 1]
    values = (s.best_value for s in scripted([9, 7, 5, 3]))
    assert list(so.until(lambda value: value < 6)(values)) == [9, 7, 5]


def test_until_ends_when_every_run_in_a_tuple_has():
    pairs = zip(converging(), so.bisection(lambda x: x**3 - 2, 0, 3), strict=True)
    assert [s.status for s in so.last(so.until(lambda pair: False)(pairs))] == ["converged"] * 2


def test_general_stages_take_any_item():
    seen = []
    table = so.pipe(
        range(8),
        so.tap(seen.append),
        so.invariant(lambda a, b: a < b),
        so.every(3),
        so.history(square=lambda n: n * n),
    )
    assert (table, len(seen)) == ({"square": [0, 9, 36, 49]}, 8)


@pytest.mark.parametrize(
    "stage",
    [so.log(), so.improvements(), so.solve, so.history(), so.until(so.stalled(3)), so.progress()],
)
def test_stages_that_need_snapshots_say_so(stage):
    with pytest.raises(TypeError, match="needs snapshots"):
        list(stage(map(str, scripted([1]))))


@pytest.mark.parametrize("foreign", [UNCHANGED, curried.take(99), curried.filter(bool)])
def test_a_checkpoint_behind_a_foreign_stage_is_written_when_the_run_ends(foreign, tmp_path):
    path = tmp_path / "run"
    pipeline = so.pipe(scripted([1]), so.checkpoint(path), foreign, so.until(so.max_iterations(5)))
    so.last(pipeline)
    assert so.load(path).iteration == 5


@so.observer
def first(count, snapshots):
    yield from itertools.islice(snapshots, count)


@so.observer
def failing(snapshots, after=2):
    yield from itertools.islice(snapshots, after)
    raise KeyError


@pytest.mark.parametrize(
    ("stage", "count"),
    [
        (first(3), 3),
        (functools.partial(first, 4), 4),
        (failing, 2),
        (failing(), 2),
        (failing(after=5), 5),
    ],
)
def test_an_observer_closes_what_is_upstream_however_it_ends(stage, count, tmp_path):
    upstream = so.checkpoint(tmp_path / "run")(scripted([1]))
    observed, seen = stage(upstream), []
    toolz.excepts(KeyError, seen.extend)(observed)
    assert len(seen) == count
    assert so.load(tmp_path / "run") == seen[-1]


def test_any_exception_carries_the_latest_snapshot():
    calls = itertools.count()
    with pytest.raises(ZeroDivisionError) as raised:
        so.minimize(lambda x: x @ x + 1 // (58 - next(calls)), [(-5, 5)] * 2, budget=60, seed=1)
    assert 40 < raised.value.snapshot.evaluations <= 58


def test_changed_refuses_a_misspelt_field_and_forgets_cached_properties():
    @attrs.frozen(slots=False)
    class Doubling(so.Snapshot):
        @functools.cached_property
        def double(self):
            return 2 * self.iteration

    snapshot = Doubling(iteration=1)
    for _ in range(2):
        with pytest.raises(TypeError, match="itteration"):
            snapshot.changed(itteration=3)
        assert (snapshot.double, snapshot.changed(iteration=4).double) == (2, 8)


def test_a_record_cannot_take_a_built_in_name():
    with pytest.raises(ValueError, match="built-in record"):
        type("Mine", (so.Snapshot,), {"saved_as": "root"})


def test_rare_improvements_are_all_that_a_slice_sees():
    rare = scripted([-(i // 1000) for i in range(4000)])
    assert iterations(itertools.islice(so.improvements()(rare), 4)) == [0, 1000, 2000, 3000]


def test_a_tolerance_holds_in_a_window_and_across_a_checkpoint(tmp_path):
    def creeping():
        return scripted([-i / 1000 for i in range(99)])

    rule, path = so.stalled(20, tolerance=0.1), tmp_path / "run"
    assert iterations(so.last(so.until(rule)(toolz.sliding_window(2, creeping())))) == [20, 21]
    so.solve(so.checkpoint(path)(creeping()), rule, so.max_iterations(15))
    assert so.solve(so.resume(path)(creeping()), rule).iteration == 20
