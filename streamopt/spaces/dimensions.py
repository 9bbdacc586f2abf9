"""The kinds of coordinate that a space is made of."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import attrs
import numpy as np

from streamopt.support import checks
from streamopt.support.arrays import Array
from streamopt.support.values import same

When: TypeAlias = Mapping[str, Any] | None
"""For each of some other names, the values of it for which a dimension is active."""

_LARGEST_WHOLE = 2**52
_LARGEST_ON_A_LOG_SCALE = 2**40  # Past this, a logarithm could not tell neighbours apart.


class _Dimension:
    """Shows and pickles a keyword only if it is set: stores hold fingerprints of the pickles."""

    __slots__ = ()

    def __getstate__(self) -> dict[str, Any]:
        state = attrs.asdict(self, recurse=False)  # type: ignore[arg-type]
        return {k: v for k, v in state.items() if v is not None and (k, v) != self._unset}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__init__(**state)  # type: ignore[misc]

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self.__getstate__().items())
        return f"{type(self).__name__}({shown})"

    _unset: ClassVar[object] = None


@attrs.frozen(repr=False, getstate_setstate=False)
class Real(_Dimension):
    """A real coordinate.

    Args:
        low: The least value.
        high: The greatest value.
        log: Whether each decade is searched alike.
        step: If given, only `low`, `low + step` and so on are tried.
        when: In a named space, the values of other names for which this one is active.
    """

    low: float
    high: float
    log: bool = False
    step: float | None = attrs.field(default=None, kw_only=True)
    when: When = attrs.field(default=None, kw_only=True, hash=False)


@attrs.frozen(repr=False, getstate_setstate=False)
class Integer(_Dimension):
    """A whole coordinate.

    Args:
        low: The least value.
        high: The greatest value, which is included.
        log: Whether each decade is searched alike.
        step: If given, only `low`, `low + step` and so on are tried.
        when: In a named space, the values of other names for which this one is active.
    """

    low: int
    high: int
    log: bool = False
    step: int | None = attrs.field(default=None, kw_only=True)
    when: When = attrs.field(default=None, kw_only=True, hash=False)

    _unset: ClassVar[object] = ("log", False)


def _options(options: Iterable[Any]) -> tuple[Any, ...]:
    if isinstance(options, str | set | frozenset):
        raise TypeError(f"Choice needs a list, whose order is the same in every run: {options!r}")
    return tuple(options.tolist() if isinstance(options, np.ndarray) else options)


@attrs.frozen(repr=False, getstate_setstate=False)
class Choice(_Dimension):
    """One of several unordered options. It belongs in a named space.

    Args:
        options: A list of any objects.
        when: The values of other names for which this one is active.
    """

    options: tuple[Any, ...] = attrs.field(converter=_options)
    when: When = attrs.field(default=None, kw_only=True, hash=False)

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
        # A data frame holds None as NaN.
        return self.index(None) if isinstance(value, float) and math.isnan(value) else None


Dimension = Real | Integer | Choice


def as_dimension(given: Any, where: str, named: bool) -> Dimension:
    """A checked dimension from one that a user wrote, a (low, high) pair, or a named constant."""
    if named and isinstance(given, str | numbers.Real | np.bool_ | None):
        return Choice([given])
    if getattr(given, "when", None) is not None and not named:
        raise ValueError(f"{where} has when=, which needs a named space: use a dict")
    if isinstance(given, Choice):
        if not named:
            raise ValueError(f"{where} is a Choice, which needs a named space: use a dict")
        if not given.options:
            raise ValueError(f"{where} is a Choice with no options")
        if _holds_dimension(given.options):
            raise TypeError(f"{where} has a dimension among its options: give that its own name")
        return given
    if not isinstance(given, Real | Integer):
        is_whole = isinstance(given, np.ndarray) and given.dtype.kind in "iu"
        if named and (is_whole or isinstance(given, list | range | set)):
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
    log, step = checks.flag(f"log of {where}", given.log), given.step
    if log and low <= 0:
        raise ValueError(f"{where} is log-scaled, so its lower bound must be above 0")
    if step is not None:
        step = checks.positive(f"the step of {where}", step)
        if log or not (high - low) / step <= _LARGEST_WHOLE:
            raise ValueError(f"{where} has a step, so it needs a linear scale and finite bounds")
    if isinstance(given, Real):
        return Real(low, high, log, step=step, when=given.when)
    largest = _LARGEST_ON_A_LOG_SCALE if log else _LARGEST_WHOLE
    if not (low.is_integer() and high.is_integer() and max(-low, high) <= largest):
        raise ValueError(
            f"{where} needs whole bounds of at most 2**{math.log2(largest):.0f}, not {given}"
        )
    stride = None if step in (None, 1) else checks.whole(f"the step of {where}", step)
    return Integer(int(low), int(high), log, step=stride, when=given.when)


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
