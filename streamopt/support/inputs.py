"""Masked, labelled and tabular inputs, read in one way at every entry point."""

import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from streamopt.support.arrays import Array
from streamopt.support.values import brief

if TYPE_CHECKING:
    from narwhals import DataFrame, Series

_PLAIN = (np.ndarray, np.generic, numbers.Number, list, tuple, range, dict, str, type(None))
"""What is plainly no frame, and so need not wait for narwhals to load."""

_FLOATS = frozenset({float, np.float64})


def as_frame(value: Any) -> "DataFrame[Any] | None":
    """A data frame of any library, such as pandas, polars or pyarrow; None if it is not one."""
    return _narwhals(value, "DataFrame")  # type: ignore[no-any-return]


def as_series(value: Any) -> "Series[Any] | None":
    """A series of any library; None if it is not one."""
    return _narwhals(value, "Series")  # type: ignore[no-any-return]


def as_array(name: str, value: Any) -> Array:
    """Numbers as an array, which may share memory. What is masked or null becomes NaN."""
    if type(value) is list and _FLOATS.issuperset(map(type, value)):
        return np.array(value)
    if (frame := as_frame(value)) is not None:
        columns = [
            _column(f"column {each.name!r} of {name}", each) for each in frame.iter_columns()
        ]
        return np.column_stack(columns) if columns else np.empty((len(frame), 0))
    if (series := as_series(value)) is not None:
        return _column(name, series)
    if isinstance(value, list | tuple) and any(map(np.ma.isMaskedArray, value)):
        return np.array([as_array(name, each) for each in value])
    array = np.asarray(value)
    if array.dtype.kind not in "fiubc":
        array = _from_objects(name, array, value)
    return np.where(np.ma.getmaskarray(value), np.nan, array) if np.ma.is_masked(value) else array


def index_of(value: Any) -> Any:
    """The row labels of a pandas series or frame, or else None."""
    if isinstance(value, _PLAIN):
        return None
    import narwhals

    labelled = narwhals.from_native(value, pass_through=True, allow_series=True)
    return None if labelled is value else narwhals.maybe_get_index(labelled)


def aligned(**inputs: Any) -> list[Any]:
    """The inputs, with the rows of each labelled one in the order of the first that has labels."""
    indices = {name: index_of(each) for name, each in inputs.items()}
    labelled = [name for name, index in indices.items() if index is not None]
    for name in labelled[1:]:
        wanted, index = indices[labelled[0]], indices[name]
        if index.equals(wanted):
            continue
        is_unique = index.is_unique and wanted.is_unique
        if not (is_unique and len(index) == len(wanted) and index.isin(wanted).all()):
            raise ValueError(
                f"{name} and {labelled[0]} have different or repeated row labels: give them one "
                "index, or pass .to_numpy() to match rows by position"
            )
        inputs[name] = inputs[name].reindex(wanted)
    return list(inputs.values())


def in_order(name: str, value: Any) -> Any:
    """`value`, a row for each of some unlabelled rows, unless its labels show it was reordered."""
    index = index_of(value)
    if (
        index is not None
        and not index.is_monotonic_increasing
        and set(index) == {*range(len(index))}
    ):
        raise ValueError(
            f"the rows of {name} have been reordered: restore them with .sort_index(), or pass "
            ".to_numpy() to match rows by position"
        )
    return value


def _narwhals(value: Any, kind: str) -> Any:
    if isinstance(value, _PLAIN):
        return None
    import narwhals

    read = narwhals.from_native(value, pass_through=True, allow_series=True)
    return read if isinstance(read, getattr(narwhals, kind)) else None


def _column(name: str, series: "Series[Any]") -> Array:
    import narwhals

    may_be_numbers = (narwhals.Boolean, narwhals.Object, narwhals.Unknown)
    if not (series.dtype.is_numeric() or series.dtype in may_be_numbers):
        raise TypeError(f"{name} must hold numbers, not {series.dtype}")
    array = series.to_numpy()
    if array.dtype.kind in "fiubc":
        return array
    return _from_objects(name, np.where(series.is_null().to_numpy(), np.nan, array), array)


def _from_objects(name: str, array: Array, given: Any) -> Array:
    items = array.ravel().tolist() if array.dtype == object else [""]
    if not all(each is None or isinstance(each, numbers.Number | np.bool_) for each in items):
        raise TypeError(f"{name} must hold numbers, not {brief(given)}")
    return array.astype(complex if any(isinstance(each, complex) for each in items) else float)
