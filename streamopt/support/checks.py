"""Argument checks, so that bad input fails when a stream is built and names its cause."""

import contextlib
import inspect
import math
import numbers
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

import attrs
import numpy as np
from numpy.typing import ArrayLike

from streamopt.support.arrays import Floats
from streamopt.support.inputs import as_array, in_order

T = TypeVar("T")

MEMORY_LIMIT = 8 * 2**30
"""Bytes of working arrays past which an algorithm refuses to start."""


def whole(name: str, value: Any, least: int = 0) -> int:
    """`value` as an int of at least `least`. Floats such as 1e6 count as whole."""
    if type(value) is not int:
        if not isinstance(value, numbers.Real) or isinstance(value, bool):
            raise TypeError(f"{name} must be a whole number, not {value!r}")
        if not float(value).is_integer():
            raise ValueError(f"{name} must be a whole number, not {value!r}")
        value = math.floor(value)
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """`value` as a float in [low, high]. NaN is refused."""
    if type(value) is not float and not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not low <= float(value) <= high:
        raise ValueError(f"{name} must be in [{low}, {high}], not {value!r}")
    return float(value)


def positive(name: str, value: Any) -> float:
    """`value` as a finite float above zero."""
    if not 0 < number(name, value) < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value!r}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    """`value` as a bool. Truth is not enough: "min" and [False] are both true."""
    if not isinstance(value, numbers.Integral | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def one_of(name: str, value: T, options: Collection[T]) -> T:
    if value not in list(options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def function(name: str, value: T) -> T:
    if not callable(value):
        raise TypeError(f"{name} must be callable, not {value!r}")
    return value


def field(check: Callable[..., Any], default: Any = attrs.NOTHING, **limits: Any) -> Any:
    """An attrs field that passes through one of these checks. A default of None stays None."""

    def convert(value: Any, own: Any) -> Any:
        return None if value is None is default else check(own.name, value, **limits)

    return attrs.field(default=default, converter=attrs.Converter(convert, takes_field=True))


def signature(function: Callable[..., Any], **options: Any) -> inspect.Signature:
    """`inspect.signature` of a user's function, whose annotations may name what is not there."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    return inspect.signature(function, **options)


def required_positionals(function: Callable[..., Any]) -> list[str]:
    """The names of the positional parameters that have no default."""
    parameters = signature(function).parameters.values()
    return [p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]


def fits_in_memory(what: str, size_in_bytes: float, way_out: str) -> None:
    if size_in_bytes > MEMORY_LIMIT:
        raise ValueError(
            f"{what} needs about {size_in_bytes / 2**30:,.0f} GiB, "
            f"past the limit of {MEMORY_LIMIT // 2**30} GiB: {way_out}"
        )


@contextlib.contextmanager
def extra(name: str, feature: str) -> Iterator[None]:
    """Around an optional import, so that its failure says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        error.add_note(f"{feature} needs it: install streamopt with its [{name}] extra")
        raise


def one_each(name: str, given: ArrayLike, count: int, several: bool) -> Floats:
    """`given` as a float for each of `count` candidates, or with `several` perhaps a row."""
    has_gap = isinstance(given, list | tuple) and type(None) in map(type, given)
    if has_gap or (values := as_array(name, in_order(name, given))).dtype.kind == "c":
        raise TypeError(f"{name} must be numbers, with NaN for a failure, not {given!r:.80}")
    if values.shape == (count, 1):
        values = values[:, 0]
    if values.shape[:1] != (count,) or values.ndim > 1 + several:
        raise ValueError(f"{name} has shape {values.shape}, but there are {count} candidates")
    return values.astype(np.float64, order="C")
