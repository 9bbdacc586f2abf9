"""Frozen data that may hold arrays, and yet compares, copies and prints as data should."""

import functools
import inspect
from typing import Any, ClassVar, Self, TypeVar

import attrs
import numpy as np

from streamopt.support.values import as_html, as_text, frozen, same

R = TypeVar("R", bound="Record")

BUILT_IN_NAMES = frozenset({
    "run", "snapshot", "search", "population", "watched",
    "root", "root batch", "root bracket", "root growth", "root open",
    "damped", "fit", "fixed point", "system",
    "annealing", "chain", "cycle", "tempering",
    "cma_es", "cma_es_surrogate", "differential_evolution", "evolution", "evolution_strategy",
    "one_plus_one", "surrogate_model",
    "genetic", "pareto",
    "em", "gaussian_mixture", "mixture", "mixture layout", "online_mixture",
    "archive", "batch", "line_searches", "local_search", "portfolio", "repeats",
    "islands", "nested", "polished", "race", "restarted", "study", "then",
})  # fmt: skip
"""The `saved_as` of each of our records. They load on first use, so cannot speak for themselves."""

_new, _set, _ndarray = object.__new__, object.__setattr__, np.ndarray


class Record:
    """Base of frozen `attrs` classes whose arrays are read-only, and which checkpoints can hold.

    The constructor, and so `attrs.evolve`, copies any writable array that it is given.
    """

    saved_as: ClassVar[str]
    """The class's name in checkpoints. Set it, and a rename of the class breaks no file."""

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
        elif cls.saved_as in BUILT_IN_NAMES and not cls.__module__.startswith("streamopt."):
            raise ValueError(f"saved_as={cls.saved_as!r} names a built-in record: choose another")

    def changed(self, **changes: Any) -> Self:
        """A quick `attrs.evolve` for steps: it runs no converter, and locks arrays uncopied."""
        return with_changes(self, changes)

    @classmethod
    def migrated(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        """Today's fields, from those in a checkpoint of format `version`.

        Override it when a field is renamed or changes its meaning. One that is merely new, and
        has a default, needs nothing.
        """
        return fields

    def __attrs_post_init__(self) -> None:
        self.__setstate__(self.__getstate__())

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in self.__attrs_attrs__}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            _set(self, name, frozen(value))

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return same(self.__getstate__(), other.__getstate__())

    def __repr__(self) -> str:
        return as_text(type(self).__name__, self._shown())

    def _repr_html_(self) -> str:
        return as_html(type(self).__name__, self._shown())

    def _shown(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in self.__attrs_attrs__ if each.repr}


def with_changes(record: R, changes: dict[str, Any]) -> R:
    """`record.changed(**changes)`, without unpacking and packing the dict."""
    if record._has_slots:
        return attrs.evolve(record, **changes)  # type: ignore[misc]
    fields = record.__dict__ | changes
    if len(fields) != len(record.__attrs_attrs__):
        _mend(type(record), fields, changes)
    for value in changes.values():
        if type(value) is _ndarray:
            value.setflags(False)  # type: ignore[call-arg]  # A keyword costs twice as much.
    copy = _new(type(record))
    _set(copy, "__dict__", fields)
    return copy


def _mend(kind: Any, fields: dict[str, Any], changes: dict[str, Any]) -> None:
    """Refuse a change of no field, and drop what cached properties have stored in `fields`."""
    names, cached = _names(kind)
    if not names.issuperset(changes):
        raise TypeError(f"{kind.__name__} has no field {min(changes.keys() - names)!r}")
    for name in cached:
        fields.pop(name, None)


@functools.lru_cache(maxsize=256)
def _names(kind: Any) -> tuple[frozenset[str], list[str]]:
    cached = inspect.getmembers(kind, lambda each: isinstance(each, functools.cached_property))
    return frozenset(attrs.fields_dict(kind)), [name for name, _ in cached]


def assembled(cls: type[R], fields: dict[str, Any]) -> R:
    """The quickest way to build a record with no slots. `fields` must be complete and frozen."""
    record = _new(cls)
    _set(record, "__dict__", fields)
    return record
