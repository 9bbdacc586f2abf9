"""`known=` reads back whatever `trials` wrote, through a store and through a text file."""

import io

import pandas as pd
import pytest
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import streamopt as so

OPTIONS = [
    [(50, 50), (50,), None],
    [StandardScaler(), MinMaxScaler(), "passthrough"],
    [0.5, "sqrt"],
    ["None", "b"],
    ["1", "2"],
    [max, min],
    [{"depth": 2}, {"depth": 3}],
]


def as_text(table):
    return pd.read_csv(io.StringIO(pd.DataFrame(table).to_csv()))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("through", [dict, as_text])
@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("options", OPTIONS, ids=range(len(OPTIONS)))
def test_every_option_is_recognised(options, stored, through, tmp_path):
    def loss(p):
        return p["x"] + (p["option"] != options[0])

    space, store = {"option": so.Choice(options), "x": (0, 1)}, tmp_path / "trials.db"
    search = so.genetic_algorithm(so.cached(loss, store=store), space, population=12, seed=0)
    table = so.pipe(search, so.until(so.max_iterations(0)), so.trials)
    known = through(so.trials(store) if stored else table)
    final = so.minimize(lambda p: 9.0, space, known=known, budget=1, seed=0)
    assert final.best["option"] == options[0]
    assert final.best_value == pytest.approx(min(table["value"]))


@pytest.mark.parametrize("name", ["value", "violation", "iteration"])
def test_a_coordinate_may_share_its_name_with_a_column(name):
    def loss(p):
        return (p[name] - 7) ** 2 + 1

    table = so.pipe(so.portfolio(loss, {name: (0, 10)}, budget=8, seed=0), so.until(), so.trials)
    final = so.minimize(loss, {name: (0, 10)}, known=table, budget=1, seed=0)
    assert final.best_value == loss(final.best) <= min(table["value"])


def test_rows_that_are_left_out_are_counted():
    known = {"x": [0.5, 3, 4], "value": [0.5, -1, -2]}
    with pytest.warns(UserWarning, match="2 of 3 rows are left out: row 1 .* outside the space"):
        final = so.minimize(lambda p: 1.0, {"x": (0, 1)}, known=known, budget=1, seed=0)
    assert final.best == {"x": 0.5}


def test_a_path_points_to_trials():
    with pytest.raises(TypeError, match=r"so.trials\(path\)"):
        so.minimize(sum, [(0, 1)], known="trials.db")
