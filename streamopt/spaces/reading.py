"""The forms in which users write a space."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from streamopt.spaces.box import Box
from streamopt.spaces.dimensions import Dimension
from streamopt.spaces.space import Space
from streamopt.support.arrays import Array, ArrayConvertible


class Bounds(Protocol):
    """SciPy's `Bounds`, and its constraint objects."""

    @property
    def lb(self) -> Any: ...

    @property
    def ub(self) -> Any: ...


Coordinate: TypeAlias = Dimension | Sequence[float | None] | Array
"""A dimension, or a (low, high) pair in which None means no bound."""

SpaceLike: TypeAlias = (
    Space | Dimension | Iterable[Coordinate] | Mapping[str, object] | Bounds | ArrayConvertible
)


def as_space(space: SpaceLike) -> Space:
    """A `Space` from any form that users write: pairs, dimensions, a dict or SciPy's `Bounds`."""
    if isinstance(space, Space):
        return space
    if isinstance(space, Mapping):
        return Box(list(space.values()), list(space))
    if isinstance(space, Dimension):
        return Box([space])
    if hasattr(space, "lb") and hasattr(space, "ub"):
        return Box(np.column_stack(np.broadcast_arrays(space.lb, space.ub)).tolist())
    if hasattr(space, "__array__"):
        space = np.atleast_1d(np.asanyarray(space))
        space = np.ma.filled(space.astype(object), np.nan).tolist()
    if not isinstance(space, Iterable) or isinstance(space, str):
        raise TypeError(
            f"space must be a list of (low, high) pairs, a dict, Bits or Permutation, not {space!r}"
        )
    if _may_be_lows_and_highs(space):
        raise ValueError(
            f"the space {space!r:.80} looks like (lows, highs), but each item must be one "
            "coordinate: write list(zip(lows, highs)), or [(low, high), (low, high)]"
        )
    return Box(list(space))


def _may_be_lows_and_highs(space: Any) -> bool:
    """Whether this is SciPy's other form of bounds, which with two coordinates is also pairs."""
    try:
        lows, highs = np.array(space, dtype=float, ndmin=2)
    except (TypeError, ValueError):
        return False
    if len(lows) != 2:
        return True
    outer, inner = isinstance(space, tuple), isinstance(space[0], tuple)
    is_written_as_pairs = inner and not outer
    has_no_room = lows[0] == lows[1] and highs[0] == highs[1]
    is_suspect = (outer and not inner) or has_no_room
    return bool(is_suspect and not is_written_as_pairs and (lows < highs).all())
