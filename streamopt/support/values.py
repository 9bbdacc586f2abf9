"""Plain values that may hold arrays: freezing, comparing and showing them."""

import html
import math
import re
import reprlib
from collections.abc import Mapping
from enum import Enum
from typing import Any, NoReturn

import attrs
import numpy as np

from streamopt.support.arrays import digest, read_only

_MAY_CHANGE = (np.ndarray, tuple)


class FrozenDict(dict[str, Any]):
    """A dict that cannot change, and whose arrays are read-only."""

    __slots__ = ()

    def __init__(self, *args: Any, **items: Any) -> None:
        super().__init__(*args, **items)
        for key, value in self.items():
            if isinstance(value, _MAY_CHANGE):
                dict.__setitem__(self, key, frozen(value))

    def set(self, key: str, value: object) -> "FrozenDict":
        """A copy with one item added or replaced."""
        copy = dict.__new__(FrozenDict)
        dict.update(copy, self)
        dict.__setitem__(copy, key, frozen(value))
        return copy

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("this mapping is frozen: use .set(key, value), or copy it with dict()")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __eq__(self, other: object) -> bool:
        return same(self, other)

    def __ne__(self, other: object) -> bool:
        return not same(self, other)

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


def frozen(value: Any) -> Any:
    """`value`, with a read-only copy in place of each array that could still change."""
    if isinstance(value, np.ndarray):
        # A read-only view, such as pandas gives, still changes with the array beneath it.
        owner = value.base if isinstance(value.base, np.ndarray) else value
        if value.flags.writeable or owner.flags.writeable:
            value = read_only(value.copy(order="K"))
    elif type(value) is tuple:
        return tuple(map(frozen, value))
    return value


def same(left: Any, right: Any) -> bool:
    """Deep equality in which arrays compare whole and NaN equals NaN."""
    if left is right:
        return True
    if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        left, right = np.asarray(left), np.asarray(right)
        inexact = left.dtype.kind in "fc" and right.dtype.kind in "fc"
        return np.array_equal(left, right, equal_nan=inexact)
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(left[key], right[key]) for key in left)
    if isinstance(left, list | tuple) and type(left) is type(right):
        return len(left) == len(right) and all(map(same, left, right))
    if isinstance(left, float | complex | np.inexact):
        return bool(left == right or (left != left and right != right))
    # A user's state may be an object with no `==`, or with one that fails on arrays.
    if type(left) is type(right) and not callable(left):
        state = left.__getstate__()
        if state is not None:
            return same(state, right.__getstate__())
    return bool(left == right)


def brief(value: object, width: int = 76) -> str:
    """`value` on one short line."""
    if isinstance(value, Enum):
        return repr(value.value)
    if isinstance(value, np.ndarray):
        if value.ndim > 1 and value.size > 8:
            return f"<{value.dtype} array {'x'.join(map(str, value.shape))}>"
        text = np.array2string(value, threshold=8, edgeitems=2, precision=6, separator=", ")
    elif isinstance(value, float) and math.isfinite(value):
        text = repr(float(f"{value:.10g}"))
    elif isinstance(value, str) or attrs.has(type(value)):
        text = repr(value)
    else:
        shortener = reprlib.Repr()
        shortener.maxstring = shortener.maxother = width
        text = shortener.repr(dict(value) if isinstance(value, FrozenDict) else value)
    text = " ".join(text.split()).replace("( ", "(").replace(", )", ")")
    return text if len(text) <= width else text[: width - 3] + "..."


def as_text(title: str, fields: dict[str, Any]) -> str:
    """Named values in the form of a call, on one line if they fit."""
    shown = [f"{name}={brief(value)}" for name, value in fields.items()]
    line = ", ".join(shown)
    if len(line) > 80:
        line = "".join(f"\n    {field}," for field in shown) + "\n"
    return f"{title}({line})"


def as_html(title: str, fields: dict[str, Any]) -> str:
    """Named values as a table, for notebooks."""
    rows = "".join(
        f"<tr><th>{name}</th><td style='text-align: left'>"
        f"<code>{html.escape(brief(value, width=200))}</code></td></tr>"
        for name, value in fields.items()
    )
    return f"<table><caption>{html.escape(title)}</caption>{rows}</table>"


def described(value: Any) -> str:
    """A short text that differs where values do, and unlike `repr` is the same in every process."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        text = str(sorted(f"{described(k)}: {described(v)}" for k, v in value.items()))
    elif isinstance(value, list | tuple | set | frozenset):
        parts = map(described, value)
        text = f"[{', '.join(parts if isinstance(value, list | tuple) else sorted(parts))}]"
    else:
        text = re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value)).removesuffix(".0")
    return text if len(text) <= 40 else digest(text)
