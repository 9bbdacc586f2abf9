import numpy as np
import pytest

import streamopt as so


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        (["a", "bc"], "U"),
        ([True, False], "b"),
        ([0.5, 2.0], "f"),
        ([1, 1.0, True, None], "O"),
        ([(1, 2), (3, 4)], "O"),
        ([-1, 2**63 + 1], "O"),
        (["a", "a\0"], "O"),
    ],
)
def test_rows_and_columns_hold_the_options_as_given(options, kind):
    space = so.Problem(None, {"x": (0, 1), "n": so.Integer(0, 9), "c": so.Choice(options)}).space
    genes = np.array([[0.5, 7, i] for i in range(len(options))])
    rows, columns = space.decode(genes), space.columns(genes)
    assert repr(rows) == repr([{"x": 0.5, "n": 7, "c": option} for option in options])
    assert [column.dtype.kind for column in columns.values()] == ["f", "i", kind]
    assert columns["c"].tolist() == options
