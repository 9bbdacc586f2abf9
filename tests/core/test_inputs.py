import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamopt.support.inputs import aligned, as_array


@pytest.mark.parametrize(
    "given",
    [
        [1, None],
        [Decimal(1), None],
        [1, np.ma.masked],
        np.ma.masked_equal([1, -999], -999),
        pd.Series([1, None], dtype="Int64"),
        pd.Series([True, None], dtype="boolean"),
        pd.Series([1, None], dtype=object),
        pl.Series([1, None]),
        pd.DataFrame({0: [1, pd.NA]}),
        pl.DataFrame({"a": [1, None]}),
        pa.table({"a": [1, None]}),
    ],
)
def test_what_is_masked_or_null_is_nan(given):
    np.testing.assert_array_equal(as_array("data", given).ravel(), [1, np.nan])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("item", ["1", datetime.date(2020, 1, 1)])
def test_text_and_dates_are_refused_by_column(frame, item):
    with pytest.raises(TypeError, match="column 'b' of data must hold numbers"):
        as_array("data", frame({"a": [1], "b": [item]}))


def test_labelled_inputs_are_matched_by_label_or_refused():
    first = pd.Series([1, 2], index=["x", "y"])
    _, plain, second = aligned(a=first, b=[3, 4], c=first[::-1])
    assert (plain, second.tolist()) == ([3, 4], [1, 2])
    with pytest.raises(ValueError, match="b and a have different"):
        aligned(a=first, b=pd.Series([1, 2]))
