"""Data as users hold it, turned into arrays of numbers without copying what is large."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from streamopt.support.arrays import Array
from streamopt.support.inputs import as_array, as_frame, as_series, index_of
from streamopt.support.values import brief


class SupportsArray(Protocol):
    """An array, a data frame, a series or a Dask array."""

    def __array__(self) -> Any: ...


Data: TypeAlias = SupportsArray | Sequence[Any]
Names: TypeAlias = tuple[str, ...]

_NUMERIC = "biuf"


def is_dask(value: object) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(value, module.Array)


def as_rows(data: Any) -> tuple[Any, Names]:
    """`data` as a 2-D array of any numeric type, and the names of its columns if it has any."""
    frame = as_frame(data)
    names = as_names(getattr(data if frame is None else frame, "columns", ()))
    with _hinting():
        rows = _array("data", data)
    if rows.ndim not in (1, 2):
        raise ValueError(f"data must be a dense table of rows and columns, not {brief(data)}")
    if rows.ndim == 1:
        rows = rows[:, None]
    if 0 in rows.shape:
        raise ValueError(f"data has no {'columns' if rows.shape[0] else 'rows'}")
    if rows.dtype.kind not in _NUMERIC:
        with _hinting():
            columns = [_numbers(column(names, j), rows[:, j]) for j in range(rows.shape[1])]
        rows = np.stack(columns, axis=1)
    return rows, names


@contextlib.contextmanager
def _hinting() -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        raise TypeError(f"{error}. If a column holds categories, name it in categorical=") from None


def as_table(data: Any, width: int) -> Any:
    """`data`, or a table of that one row if it is flat and as long as `width` columns are."""
    if width == 1 or np.shape(data) != (width,):
        return data
    if index_of(data) is not None:
        return data.to_frame().T
    return data[None] if isinstance(data, np.ndarray) or is_dask(data) else [list(data)]


def as_names(labels: Any) -> Names:
    """Column labels as text. Those of a frame that only numbers its columns are no names."""
    names = tuple(map(str, labels))
    return () if names == tuple(map(str, range(len(names)))) else names


def in_order(rows: Any, names: Names, wanted: Names) -> Any:
    """`rows` with the columns `names` in the order of `wanted`, if both sides have names."""
    if not (names and wanted) or names == wanted:
        return rows
    if sorted(names) != sorted(wanted) or len(set(names)) < len(names):
        lacking = [name for name in wanted if name not in names]
        raise ValueError(
            f"the mixture has the columns {brief(wanted)}, but the data "
            + (f"lacks {brief(lacking)}" if lacking else f"has {brief(names)}")
            + ": select the mixture's, or pass an array to match by position"
        )
    return rows[:, [names.index(name) for name in wanted]]


def per_row(name: str, values: Any, count: int) -> Any:
    """`values` as a 1-D array with one number for each of `count` rows."""
    values = _array(name, values)
    if values.shape != (count,):
        raise ValueError(
            f"{name} must hold one number for each of the {count} rows, not shape {values.shape}"
        )
    return _numbers(name, values)


def column(names: Names, index: int) -> str:
    return f"column {names[index] if names else index!r}"


def refuse_infinity(rows: Array, start: int, names: Names) -> None:
    for row, index in np.argwhere(np.isinf(rows))[:1].tolist():
        raise ValueError(
            f"data holds {rows[row, index]} at row {start + row}, {column(names, index)}: "
            "drop the row, or write NaN for a missing value"
        )


def _array(name: str, values: Any) -> Any:
    if hasattr(values, "to_dask_array"):
        values = values.to_dask_array(lengths=True)
    if is_dask(values):
        if values.dtype.kind not in _NUMERIC:
            raise TypeError(f"{name} must hold real numbers, not {values.dtype}")
        if isinstance(values._meta, np.ma.MaskedArray):
            values = values.map_blocks(_unmasked, meta=np.empty((0,) * values.ndim))
        return values.copy().compute_chunk_sizes() if np.isnan(values.size) else values
    try:
        return as_array(name, values)
    except TypeError:
        is_tabular = as_frame(values) is not None or as_series(values) is not None
        if is_tabular and not _has_pandas_categories(values):
            raise
        return np.asarray(values, dtype=object)  # To be read cell by cell.


def _has_pandas_categories(values: Any) -> bool:
    """Whether a pandas series or frame has categories, which may well be numbers."""
    if index_of(values) is None:
        return False
    types = values.dtypes if values.ndim == 2 else [values.dtype]
    return any(hasattr(each, "categories") for each in types)


def _unmasked(values: Any) -> Any:
    return np.ma.filled(values.astype(float), np.nan)


def _numbers(name: str, values: Array) -> Array:
    if values.dtype.kind in _NUMERIC:
        return values
    if values.dtype.kind != "O":
        raise TypeError(f"{name} must hold real numbers, not {values.dtype}")
    missing = getattr(sys.modules.get("pandas"), "NA", None)
    result = np.empty(len(values))
    for row, value in enumerate(values):
        if value is None or value is missing:
            result[row] = np.nan
        elif isinstance(value, str | complex) or not hasattr(value, "__float__"):
            raise TypeError(f"{name} must hold real numbers, but row {row} is {brief(value)}")
        else:
            result[row] = value
    return result
