"""A store serves a value only to the code and data that gave it, and always to those."""

import functools
import re
import threading
from collections import deque
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamopt as so
from tests.processes import python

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
    stored = [so.cached(bind(read, hold(value)), store=tmp_path / "db") for value in (1, 2)]
    assert [objective([0.0]) for objective in stored] == [1, 2]


def test_a_functions_own_changes_keep_its_values_and_the_users_do_not(tmp_path):
    model = Model(sum, [1])
    for _ in range(2):
        objective = so.cached(model, store=tmp_path / "db")
        assert [objective([x]) for x in (0.0, 1.0, 0.0)] == [1, 1, 1]
    assert model.calls == 2
    model.data.append(2)
    assert objective([0.0]) == 3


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
        "objective = so.cached(lambda x: model.run(x), store=sys.argv[1] + '/db')\n"
        "print(objective([1.0]), len(model.seen))"
    )
    (tmp_path / "simulator.py").write_text(SIMULATOR)
    printed = [python(script, tmp_path, scale).stdout.strip() for scale in "112"]
    assert printed == ["2.0 1", "2.0 0", "4.0 1"]


def test_values_outlive_a_process_that_dies_in_mid_generation(tmp_path):
    script = (
        "import os, sys, numpy as np, streamopt as so\n"
        "def f(x): print(x[0], flush=True); return os._exit(1) if str(x[0]) in sys.argv else x[0]\n"
        "so.cached(f, store=sys.argv[1]).many(np.arange(4)[:, None])"
    )
    assert python(script, tmp_path / "db", 2, check=False).stdout.split() == ["0", "1", "2"]
    assert python(script, tmp_path / "db").stdout.split() == ["2", "3"]
