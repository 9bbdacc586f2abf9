"""Array types, and the digest by which a run recognises its space and its data."""

import hashlib
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]


class ArrayConvertible(Protocol):
    """What NumPy can read as an array, such as a series or a data frame."""

    def __array__(self) -> Array: ...


def read_only(array: Array) -> Array:
    """Lock an array that the caller owns, and return it."""
    array.setflags(False)  # type: ignore[call-arg]  # A keyword costs twice as much.
    return array


def digest(*parts: object) -> str:
    """A short fingerprint of arrays and of values whose `repr` is the same in every process."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hashed.update(repr((part.dtype.str, part.shape)).encode())
            hashed.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            hashed.update(repr(part).encode())
    return hashed.hexdigest()[:16]


def stacked(*batches: Array) -> Array:
    """Join batches of rows. One that is empty, or failed throughout, may have no second axis."""
    if len(widths := {each.shape[1:] for each in batches}) == 1:
        return np.concatenate(batches)
    return np.concatenate(
        [np.broadcast_to(each.T, (*max(widths), len(each))).T for each in batches]
    )
