import os

import pytest

import streamopt as so
from examples.own_algorithm import shrinking_search
from streamopt.pipeline import checkpoints
from tests.hard_inputs import BOX, sphere
from tests.processes import python


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs" / "run.ckpt"


def search(seed=None):
    return shrinking_search(sphere, BOX, seed=seed)


def stop_at(iteration):
    return so.until(so.max_iterations(iteration))


@pytest.mark.parametrize("saves_first", [True, False])
def test_the_same_script_continues_in_any_order_of_stages(path, saves_first):
    for end in (3, 3, 7):
        stages = [so.checkpoint(path), stop_at(end)][:: 1 if saves_first else -1]
        final = so.pipe(search(), so.resume(path, missing_ok=True), *stages, so.last)
        assert so.load(path).iteration == end
    assert final == so.pipe(search(final.run.seed), stop_at(7), so.last)


def test_a_missing_file_is_an_error_by_default(path):
    with pytest.raises(FileNotFoundError):
        so.resume(path)(search())


@pytest.mark.parametrize("error", [KeyboardInterrupt, KeyError])
@pytest.mark.parametrize("upstream", [True, False])
def test_the_snapshot_at_an_exception_is_saved(path, error, upstream):
    def fail(snapshot):
        if snapshot.iteration == 4:
            raise error

    stages = [so.tap(fail), so.checkpoint(path)][:: 1 if upstream else -1]
    with pytest.raises(error):
        so.pipe(search(), *stages, stop_at(9), so.last)
    assert so.load(path).iteration == (3 if upstream else 4)


def test_a_pipeline_left_open_is_saved_at_exit(path):
    code = (
        "import sys, streamopt as so\n"
        "run = so.checkpoint(sys.argv[1])(so.Snapshot(iteration=i) for i in range(9))\n"
        "for snapshot in run:\n    assert snapshot.iteration < 5"
    )
    python(code, path, check=False)
    assert so.load(path).iteration == 5


def test_another_runs_file_is_never_replaced_unless_told(path):
    so.pipe(search(1), so.checkpoint(path), stop_at(5), so.last)
    for content in (path.read_bytes(), b"my thesis"):
        path.write_bytes(content)
        with pytest.raises(FileExistsError, match="overwrite=True"):
            so.pipe(search(1), so.checkpoint(path), stop_at(2), so.last)
        assert path.read_bytes() == content
    so.pipe(search(1), so.checkpoint(path, overwrite=True), stop_at(2), so.last)
    assert so.load(path).iteration == 2


def test_what_cannot_be_saved_fails_at_the_first_snapshot(path):
    with pytest.raises(TypeError, match="allow_pickle"):
        next(so.checkpoint(path)([so.Snapshot(best=object())]))
    rare_choice = shrinking_search(lambda p: 0, {"rule": so.Choice([*range(999), abs])}, seed=1)
    with pytest.raises(TypeError, match="the choice 'rule'"):
        next(so.checkpoint(path)(rare_choice))


@pytest.mark.parametrize(
    ("every_seconds", "saving_takes", "expected"),
    [(3, 0, [0, 3, 6, 9, 12]), (None, 0, [0, 5, 10, 12]), (None, 0.085, [0, 9, 12])],
)
def test_how_often_it_saves(path, monkeypatch, every_seconds, saving_takes, expected):
    now, saved = [0.0], []

    def wait(seconds):
        now[0] += seconds

    monkeypatch.setattr("time.monotonic", lambda: now[0])
    monkeypatch.setattr(
        checkpoints, "save", lambda s, *_: saved.append(s.iteration) or wait(saving_takes)
    )
    stages = so.tap(lambda s: wait(1)), so.checkpoint(path, every_seconds), stop_at(12)
    so.pipe(search(), *stages, so.last)
    assert saved == expected


def test_what_a_kill_left_in_mid_write_is_cleared(path):
    path.parent.mkdir()
    (path.parent / ".run.ckpt.0123abcd.partial").touch()
    so.pipe(search(), so.checkpoint(path), stop_at(1), so.last)
    assert os.listdir(path.parent) == ["run.ckpt"]


def test_an_abandoned_pipeline_does_not_undo_a_later_one(path):
    abandoned = so.checkpoint(path)(search(1))
    next(abandoned), next(abandoned)
    so.pipe(search(), so.resume(path), so.checkpoint(path), stop_at(9), so.last)
    abandoned.close()
    assert so.load(path).iteration == 9


def test_a_second_pipeline_on_the_same_stream_keeps_its_file(path):
    stream = search(1)
    for end in (3, 6):
        so.pipe(stream, so.checkpoint(path), stop_at(end), so.last)
    assert so.load(path).iteration == 6


def test_ctrl_c_during_the_last_save_does_not_lose_it(path, monkeypatch):
    saves = []

    def interrupted_once(snapshot, *arguments):
        saves.append(snapshot.iteration)
        if saves == [0, 3]:
            raise KeyboardInterrupt
        so.save(snapshot, *arguments)

    monkeypatch.setattr(checkpoints, "save", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        so.pipe(search(1), so.checkpoint(path), stop_at(3), so.last)
    assert so.load(path).iteration == 3
