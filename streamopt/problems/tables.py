"""Read the arrays that problems are built from, and name what is wrong with them."""

from typing import Any

import numpy as np

from streamopt.support.arrays import Array, Floats
from streamopt.support.inputs import as_array, index_of


def finite_array(name: str, given: Any) -> Floats:
    """A private, contiguous float copy of `given`."""
    try:
        array = as_array(name, given)
    except ValueError as error:
        raise TypeError(f"{name} must be an array of real numbers: {error}") from None
    if np.iscomplexobj(array):
        raise TypeError(f"{name} must be an array of real numbers: they are complex")
    array = np.array(array, dtype=float, order="C")
    if array.size == 0:
        raise ValueError(f"{name} is empty")
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0].tolist()
        raise ValueError(
            f"{name}{place} is {array[tuple(place)]}, but must be finite, and not masked or null"
        )
    return array


def point_rows(points: Any) -> Floats:
    """Points as the rows of a private array. A flat list holds points on a line."""
    array = finite_array("points", points)
    if array.ndim not in (1, 2):
        raise ValueError(f"points must have one point in each row, not the shape {array.shape}")
    rows = array.reshape(len(array), -1)
    extent = 2 * float(np.ptp(rows / 2, axis=0).max())
    if extent and not 1e-140 < extent < 1e150:
        raise ValueError(f"points span {extent:g}, too far from 1 to square: rescale them")
    return rows


def square_array(name: str, given: Any) -> Array:
    """A square matrix. If a frame's rows and columns have the same labels, they are matched."""
    index = index_of(given)
    if index is not None and index.is_unique and set(index) == set(getattr(given, "columns", ())):
        given = given.reindex(columns=index)
    array = as_array(name, given)
    require_square(name, array.shape)
    return array


def require_square(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] == 0:
        raise ValueError(f"{name} must be a square matrix, not of the shape {shape}")
