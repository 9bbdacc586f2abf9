"""Frozen values that may hold arrays: they compare, copy and print as data should."""

import math
import reprlib
from enum import Enum
from typing import Any, ClassVar, NoReturn, Self, TypeVar

import attrs
import numpy as np

from streamopt.core.arrays import read_only

R = TypeVar("R", bound="Record")

RECORD_TYPES: dict[str, type["Record"]] = {}
"""Every record class by its `saved_as` name. A checkpoint can build these and nothing else."""

_new, _set, _ndarray = object.__new__, object.__setattr__, np.ndarray


class FrozenDict(dict[str, Any]):
    """A dict that cannot change, and whose arrays are read-only."""

    __slots__ = ()

    def __init__(self, *args: Any, **items: Any) -> None:
        super().__init__({key: _frozen(value) for key, value in dict(*args, **items).items()})

    def set(self, key: str, value: object) -> "FrozenDict":
        """A copy with one item added or replaced."""
        copy = dict.__new__(FrozenDict)
        dict.update(copy, self)
        dict.__setitem__(copy, key, _frozen(value))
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


class Record:
    """Base of frozen `attrs` classes whose arrays are read-only and whose `==` works.

    The constructor, and so `attrs.evolve`, copies any writable array that it is given.
    """

    saved_as: ClassVar[str]
    """The class's name in checkpoints. Built-in records set it, so a rename breaks no file."""

    __attrs_attrs__: ClassVar[Any]
    _has_slots: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        # attrs keeps methods that a class defines itself, and its own cannot handle arrays.
        for name in ("__eq__", "__repr__", "__getstate__", "__setstate__"):
            if name not in vars(cls):
                setattr(cls, name, getattr(cls, name))
        cls._has_slots = cls._has_slots or "__slots__" in vars(cls)
        if "saved_as" not in vars(cls):
            cls.saved_as = f"{cls.__module__}.{cls.__qualname__}"
        RECORD_TYPES[cls.saved_as] = cls

    def __attrs_post_init__(self) -> None:
        self.__setstate__(self.__getstate__())

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in self.__attrs_attrs__}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            _set(self, name, _frozen(value))

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return same(self.__getstate__(), other.__getstate__())

    def __repr__(self) -> str:
        shown = (field.name for field in self.__attrs_attrs__ if field.repr)
        fields = [f"{name}={brief(getattr(self, name))}" for name in shown]
        line = ", ".join(fields)
        if len(line) > 80:
            line = "".join(f"\n    {field}," for field in fields) + "\n"
        return f"{type(self).__name__}({line})"

    def _repr_html_(self) -> str:
        """A table of the fields, for notebooks."""
        from html import escape

        rows = "".join(
            f"<tr><th>{field.name}</th><td style='text-align: left'>"
            f"<code>{escape(brief(getattr(self, field.name), width=200))}</code></td></tr>"
            for field in self.__attrs_attrs__
            if field.repr
        )
        return f"<table><caption>{escape(type(self).__name__)}</caption>{rows}</table>"

    def changed(self, **changes: Any) -> Self:
        """A quick `attrs.evolve` for steps: it checks nothing, and locks arrays without a copy."""
        if self._has_slots:
            return attrs.evolve(self, **changes)  # type: ignore[misc]
        for value in changes.values():
            if type(value) is _ndarray:
                value.setflags(False)  # type: ignore[call-arg]  # A keyword costs twice as much.
        copy = _new(type(self))
        _set(copy, "__dict__", self.__dict__ | changes)
        return copy


def assembled(cls: type[R], fields: dict[str, Any]) -> R:
    """The quickest way to build a record with no slots. `fields` must be complete and frozen."""
    record = _new(cls)
    _set(record, "__dict__", fields)
    return record


def _frozen(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        # A read-only view, such as pandas gives, still changes with the array beneath it.
        owner = value.base if isinstance(value.base, np.ndarray) else value
        if value.flags.writeable or owner.flags.writeable:
            value = read_only(value.copy(order="K"))
    elif type(value) is tuple:
        return tuple(map(_frozen, value))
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
    elif isinstance(value, Record | str):
        text = repr(value)
    else:
        shortener = reprlib.Repr()
        shortener.maxstring = shortener.maxother = width
        text = shortener.repr(dict(value) if isinstance(value, FrozenDict) else value)
    text = " ".join(text.split()).replace("( ", "(").replace(", )", ")")
    return text if len(text) <= width else text[: width - 3] + "..."
