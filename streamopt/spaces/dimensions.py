"""The kinds of coordinate that a space is made of."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from streamopt.support import checks
from streamopt.support.arrays import Array
from streamopt.support.values import same


@attrs.frozen
class Real:
    """A real coordinate in [low, high]. With `log`, each decade is searched alike."""

    low: float
    high: float
    log: bool = False


@attrs.frozen
class Integer:
    """A whole coordinate from `low` to `high`, both included."""

    low: int
    high: int


def _options(options: Iterable[Any]) -> tuple[Any, ...]:
    if isinstance(options, str | set | frozenset):
        raise TypeError(f"Choice needs a list, whose order is the same in every run: {options!r}")
    return tuple(options.tolist() if isinstance(options, np.ndarray) else options)


@attrs.frozen
class Choice:
    """One of several unordered options. It belongs in a named space."""

    options: tuple[Any, ...] = attrs.field(converter=_options)

    low = 0

    @property
    def high(self) -> int:
        """The last option's position."""
        return len(self.options) - 1

    def index(self, value: Any) -> int | None:
        """The position of `value` among the options, if it is one."""
        # Types first, since 1, 1.0 and True are equal.
        for exact in (True, False):
            for position, option in enumerate(self.options):
                if (not exact or type(option) is type(value)) and same(option, value):
                    return position
        return None


Dimension = Real | Integer | Choice


def as_dimension(given: Any, where: str, named: bool) -> Dimension:
    """A checked dimension from one that a user wrote, or from a (low, high) pair."""
    if isinstance(given, Choice):
        if not named:
            raise ValueError(f"{where} is a Choice, which needs a named space: use a dict")
        if not given.options:
            raise ValueError(f"{where} is a Choice with no options")
        if _holds_dimension(given.options):
            raise TypeError(f"{where} has a dimension among its options: give that its own name")
        return given
    if not isinstance(given, Real | Integer):
        if named and isinstance(given, list | range | set):
            raise TypeError(
                f"{where} is {given!r:.60}, which may be options or bounds: "
                "write so.Choice([...]), so.Integer(low, high) or (low, high)"
            )
        if isinstance(given, str) or not hasattr(given, "__len__") or len(given) != 2:
            raise TypeError(
                f"{where} must be a (low, high) pair, Real, Integer or Choice, not {given!r:.80}"
            )
        low, high = given
        given = Real(-math.inf if low is None else low, math.inf if high is None else high)
    low = checks.number(f"the lower bound of {where}", given.low)
    high = checks.number(f"the upper bound of {where}", given.high)
    if low > high or low == math.inf or high == -math.inf:
        raise ValueError(f"{where} is empty: its bounds are {low} and {high}")
    if isinstance(given, Integer):
        if not (low.is_integer() and high.is_integer() and max(-low, high) <= 2**52):
            raise ValueError(f"{where} needs whole bounds of at most 2**52, not {given}")
        return Integer(int(low), int(high))
    if given.log and low <= 0:
        raise ValueError(f"{where} is log-scaled, so its lower bound must be above 0")
    return Real(low, high, bool(given.log))


def _holds_dimension(value: Any) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(_holds_dimension, value))
    return isinstance(value, Dimension)


def stable_name(option: object) -> str:
    """A name that is the same in every process, which a default `repr` is not."""
    if isinstance(option, str | int | float | None):
        return repr(option)
    if isinstance(option, tuple | list):
        return repr([stable_name(part) for part in option])
    return str(getattr(option, "__name__", None) or getattr(option, "name", type(option).__name__))


def as_column(values: Sequence[Any]) -> Array:
    """An array whose `tolist` gives `values` back. It holds objects unless they are all alike."""
    kinds = set(map(type, values))
    if len(kinds) == 1 and kinds <= {float, int, bool, str}:
        column = np.array(values)
        # NumPy would round huge integers, and strip a string's closing nulls.
        if kinds == {float} or (column.dtype.kind != "f" and column.tolist() == list(values)):
            return column
    return np.fromiter(values, dtype=object, count=len(values))
