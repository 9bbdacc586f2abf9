"""A store serves a value only to the code and data that gave it, and always to those."""

import functools
import os
import re
import runpy
import shutil
import sqlite3
import sys
import threading
from collections import deque
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamopt as so
from streamopt.objectives import fingerprints
from streamopt.objectives.store import read_store
from tests.processes import ROOT, python

HOLDERS = {
    "list": (lambda v: [v], lambda data: data[0]),
    "dict": (lambda v: {"a": np.full(3, v)[::2]}, lambda data: data["a"][0]),
    "set": (lambda v: {v}, min),
    "deque": (lambda v: deque([v]), min),
    "pandas": (lambda v: pd.DataFrame({"a": [v], "b": ["x"]}), lambda data: data["a"].sum()),
    "polars": (lambda v: pl.DataFrame({"a": [v]}), lambda data: data["a"].sum()),
    "object": (lambda v: SimpleNamespace(a=v, lock=threading.Lock()), lambda data: data.a),
    "class": (lambda v: type("Settings", (), {"a": v}), lambda data: data.a),
    "function": (lambda v: functools.cache(lambda *, v=v: v), lambda data: data()),
    "pattern": (lambda v: re.compile(str(v)), lambda data: int(data.pattern)),
}


class Model:
    def __init__(self, read, data):
        self.read, self.data, self.calls = read, data, 0

    def __call__(self, x):
        self.calls += 1
        return self.read(self.data)


def as_global(read, data):
    scope = {"read": read, "DATA": data}
    exec("def helper(): return read(DATA)\ndef f(x): return helper()", scope)
    return scope["f"]


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("bind", [Model, as_global, lambda read, data: lambda x: read(data)])
def test_other_data_is_never_served(bind, holder, tmp_path):
    hold, read = HOLDERS[holder]
    stored = [
        so.cached(bind(read, hold(value)), store=tmp_path / "db", verify=False) for value in (1, 2)
    ]
    assert [objective([0.0]) for objective in stored] == [1, 2]


@pytest.mark.parametrize("size", [1, 10**6])
def test_a_functions_own_changes_keep_its_values_and_the_users_do_not(size, tmp_path):
    model = Model(lambda data: data[0].max() + sum(data[1:]), [np.ones(size)])
    for _ in range(2):
        objective = so.cached(model, store=tmp_path / "db", verify=False)
        assert [objective([x]) for x in (0.0, 1.0, 0.0)] == [1, 1, 1]
    assert model.calls == 2
    model.data.append(2)
    assert objective([0.0]) == 3
    model.data[0][size // 3] = 5
    assert so.cached(model, store=tmp_path / "db", verify=False)([0.0]) == 7


SIMULATOR = """
import enum, logging, threading
import numpy as np, pandas as pd
Law = enum.Enum("Law", "linear square")
class Simulator:
    def __init__(self):
        self.names, self.lock, self.me = {"a", "b", "c", "d"}, threading.Lock(), self
        self.table, self.seen = pd.DataFrame({"name": ["a"], "y": [2.0]}), []
    def run(self, x, law=Law.linear):
        logging.getLogger("simulator").debug("a")
        self.seen.append(x)
        return self.table["y"].sum() * np.sum(x) * SCALE
"""


def test_a_new_process_reuses_values_until_a_module_of_the_users_changes(tmp_path):
    script = (
        "import sys; sys.path.append(sys.argv[1]); import simulator, streamopt as so\n"
        "simulator.SCALE, model = int(sys.argv[2]), simulator.Simulator()\n"
        "objective = so.cached(lambda x: model.run(x), store=sys.argv[1] + '/db', verify=False)\n"
        "print(objective([1.0]), len(model.seen))"
    )
    (tmp_path / "simulator.py").write_text(SIMULATOR)
    printed = [python(script, tmp_path, scale).stdout.strip() for scale in "112"]
    assert printed == ["2.0 1", "2.0 0", "4.0 1"]


def test_values_outlive_a_process_that_dies_in_mid_generation(tmp_path):
    script = (
        "import os, sys, numpy as np, streamopt as so\n"
        "def f(x): print(x[0], flush=True); return os._exit(1) if str(x[0]) in sys.argv else x[0]\n"
        "so.cached(f, store=sys.argv[1], verify=False).many(np.arange(4)[:, None])"
    )
    assert python(script, tmp_path / "db", 2, check=False).stdout.split() == ["0", "1", "2"]
    assert python(script, tmp_path / "db").stdout.split() == ["2", "3"]


ROWS = np.arange(20.0).reshape(10, 2)


def scaled_by_environment(x):
    print("evaluated")
    return float(os.environ["MODEL_SCALE"]) * x[0]


@pytest.fixture
def evaluations(capsys):
    """The count since it was last asked for, kept where no fingerprint reaches."""
    return lambda: capsys.readouterr().out.count("evaluated")


def test_a_change_out_of_sight_is_found_and_undoing_it_brings_the_values_back(
    tmp_path, monkeypatch, evaluations
):
    def run(scale, rows=ROWS, **options):
        monkeypatch.setenv("MODEL_SCALE", str(scale))
        values = so.cached(scaled_by_environment, store=tmp_path / "db", **options).many(rows)
        assert values.tolist() == (scale * rows[:, 0]).tolist()
        return evaluations()

    assert [run(1), run(1, ROWS[1:]), run(1, verify=False)] == [10, 2, 0]
    assert run(2) >= 10  # Although both functions are 0 at the first row.
    assert [run(2, ROWS[1:]), run(1, ROWS[1:])] == [2, 2]
    # New candidates meet no check, so they must not vouch for the older ones.
    assert run(3, ROWS + 100) == 10
    run(3, np.vstack([ROWS + 100, ROWS]))


def test_an_edited_data_file_is_found(tmp_path):
    data = tmp_path / "data.txt"
    for offset in (1, 2):
        data.write_text(str(offset))
        objective = so.cached(lambda x: (x[0], int(data.read_text())), store=tmp_path / "db")
        assert objective.many(ROWS).tolist() == [[x, offset] for x in ROWS[:, 0]]


def test_two_slices_of_one_memmap_are_told_apart(tmp_path):
    table = np.memmap(tmp_path / "table", float, "w+", shape=(2, 10))
    table[:], table[1, -1] = 1, 2
    for row in table:
        objective = so.cached(lambda x, row=row: row[int(x[0]) // 2], store=tmp_path / "db")
        assert objective.many(ROWS).tolist() == row.tolist()


def test_what_cannot_be_read_counts_as_changed(tmp_path, caplog):
    for last in (1, 2):
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute(f"CREATE TABLE t AS SELECT {last}")

            def look_up(x):
                return database.execute("SELECT * FROM t").fetchone()[0] if x[0] == 18 else 1

            assert so.cached(look_up, store=tmp_path / "db").many(ROWS)[-1] == last
    assert "Connection" in caplog.text


def test_a_noisy_function_keeps_its_values_until_it_changes_by_far_more(tmp_path, monkeypatch):
    def noisy(x):
        return float(os.environ["MODEL_SCALE"]) + 1e-6 * int(os.environ.pop("NOISE", 0))

    def run(scale, noise):
        monkeypatch.setenv("MODEL_SCALE", str(scale))
        monkeypatch.setenv("NOISE", str(noise))
        return so.cached(noisy, store=tmp_path / "db")([0.0])

    assert [run(1, 1), run(1, 2), run(5, 3)] == [1 + 1e-6, 1 + 1e-6, 5 + 3e-6]


def test_a_check_that_raises_serves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_SCALE", "1")
    so.cached(scaled_by_environment, store=tmp_path / "db").many(ROWS)
    monkeypatch.delenv("MODEL_SCALE")
    with pytest.raises(KeyError):
        so.cached(scaled_by_environment, store=tmp_path / "db").many(ROWS)


def test_large_data_is_fingerprinted_once_until_a_global_changes(tmp_path, monkeypatch):
    taken, of_function = [], fingerprints.of_function
    monkeypatch.setattr(fingerprints, "of_function", lambda f: taken.append(f) or of_function(f))
    scope = {"DATA": np.ones(10**6), "SETTINGS": {"scale": 1}}
    exec("def f(x): return x[0] * DATA[0] * SETTINGS['scale']", scope)
    objective = so.cached(scope["f"], store=tmp_path / "db")
    assert list(map(objective, ROWS)) == ROWS[:, 0].tolist()
    assert len(taken) == 1
    scope["SETTINGS"]["scale"] = 2
    assert objective(ROWS[1]) == 4
    scope["DATA"] *= 3
    assert objective(ROWS[1]) == 12
    assert len(taken) == 3


def test_a_store_lists_its_candidates_in_order(tmp_path):
    objective = so.cached(len, store=tmp_path / "db")
    objective.many(np.array([[3, 1], [2, 5], [3, 1]]))
    objective({"rate": np.float64(0.1), "layers": (4, 2), "loss": abs})
    first, second, named = read_store(tmp_path / "db")
    assert (first.candidate.tolist(), second.candidate.tolist()) == ([3, 1], [2, 5])
    assert named.candidate == {"rate": 0.1, "layers": [4, 2], "loss": "abs"}
    assert (named.value.tolist(), named.extras) == ([3], {})
    with pytest.raises(FileNotFoundError):
        read_store(tmp_path / "missing")


def test_a_later_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(ValueError, match="upgrade streamopt"):
        so.cached(len, store=tmp_path / "db")([0.0])


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="keys hold one Python's bytecode")
def test_a_store_of_format_1_keeps_and_serves_its_values(tmp_path, monkeypatch, evaluations):
    folder = ROOT / "tests" / "fixtures" / "store_version_1"
    store = shutil.copy(folder / "values.db", tmp_path)
    model = SimpleNamespace(**runpy.run_path(str(folder / "model.py")))
    before = read_store(store)
    assert [entry.candidate for entry in before] == [None] * 15
    expected = []
    cases = [(model.plain, model.ROWS), (model.named, model.NAMED), (model.opaque, model.ROWS)]
    for function, candidates in cases:
        served = list(map(so.cached(function, store=store), candidates))
        assert evaluations() == 2
        np.testing.assert_array_equal(served, list(map(function, candidates)))
        evaluations()
        expected += candidates
    after = read_store(store)
    np.testing.assert_equal([entry.value for entry in after], [entry.value for entry in before])
    np.testing.assert_equal([entry.candidate for entry in after], expected)
    monkeypatch.setenv("MODEL_SCALE", "2")
    assert so.cached(model.plain, store=store)([3.0, 4.0]) == 24


@pytest.mark.parametrize("store", [None, "db"])
def test_each_run_of_one_wrapper_checks_its_values(store, tmp_path, monkeypatch, evaluations):
    objective = so.cached(scaled_by_environment, store=store and tmp_path / store)
    problem, counts = so.Problem(objective, [(1, 2)] * 2), []
    for scale in (1, 1, 2):
        monkeypatch.setenv("MODEL_SCALE", str(scale))
        final = so.minimize(problem, budget=60, seed=1)
        assert final.best_value == scale * final.best[0]
        counts.append(evaluations())
    assert counts[1] == 2


def floored_by_environment(x):
    return max(x @ x, float(os.environ["MODEL_FLOOR"]))


def test_a_change_that_touches_only_the_best_values_is_found(tmp_path, monkeypatch):
    for floor in (0.0, 0.5):
        monkeypatch.setenv("MODEL_FLOOR", str(floor))
        objective = so.cached(floored_by_environment, store=tmp_path / "db")
        final = so.solve(so.cma_es(objective, [(-5, 5)] * 2, seed=1), so.max_iterations(40))
        assert final.best_value == pytest.approx(floor, abs=1e-3)
