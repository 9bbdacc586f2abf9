"""Snapshots as JSON trees with their arrays set apart. The format is in docs/checkpoints.md.

JSON's own scalars stand for themselves. Any other value is an object with a tag as its one key.
"""

import math
import pickle
import sys
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from streamopt.core.record import BUILT_IN_NAMES, Record
from streamopt.core.snapshot import Status
from streamopt.support.arrays import Array
from streamopt.support.values import FrozenDict

_SEQUENCES: dict[str, Any] = {"tuple": tuple, "list": list, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {"dict": dict, "frozendict": FrozenDict}
_TAGS = {kind: tag for tag, kind in (_SEQUENCES | _MAPPINGS).items()}
_SHAREABLE = (list, set, dict)


class Encoder:
    """Turns values into trees, and collects their arrays in `arrays`."""

    def __init__(self, allow_pickle: bool) -> None:
        self.allow_pickle = allow_pickle
        self.arrays: list[Array] = []
        self._met: dict[int, Any] = {}
        self._shareable = 0

    def encode(self, value: Any, where: str = "snapshot") -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        # A user's state may hold one list in two places, and rely on that.
        if id(value) in self._met:
            return self._met[id(value)][0]
        if kind in _TAGS:
            tag = _TAGS[kind]
            items = value if tag in _SEQUENCES else (x for pair in value.items() for x in pair)
            tree = {tag: [self.encode(item, where) for item in items]}
            if kind in _SHAREABLE:
                self._met[id(value)] = {"same": self._shareable}, value
                self._shareable += 1
            return tree
        if kind is complex:
            return {"complex": [self.encode(value.real), self.encode(value.imag)]}
        if kind is Status:
            return {"status": value.value}
        if isinstance(value, Record):
            state = value.__getstate__().items()
            fields = {name: self.encode(each, f"{where}.{name}") for name, each in state}
            return {"record": [value.saved_as, fields]}
        if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
            return self._set_apart("array" if kind is np.ndarray else "scalar", value, value)
        if kind is bytes:
            return self._set_apart("bytes", value, np.frombuffer(value, np.uint8))
        if not self.allow_pickle:
            raise TypeError(
                f"{where} holds a {kind.__qualname__}, which is not plain data. Use numbers, "
                "strings, arrays, lists, tuples, sets and dicts, or pass allow_pickle=True both "
                "to save and to load"
            )
        return self._set_apart("pickle", value, np.frombuffer(pickle.dumps(value), np.uint8))

    def _set_apart(self, tag: str, value: Any, array: Any) -> Any:
        tree = {tag: len(self.arrays)}
        self.arrays.append(np.asarray(array))
        self._met[id(value)] = tree, value
        return tree


class Refused(ValueError):
    """A sound file that may not, or cannot, be loaded here."""


class Decoder:
    """Turns trees back into values. It runs no code from them unless `allow_pickle`."""

    def __init__(
        self, read_array: Callable[[int], Array], allow_pickle: bool, version: int
    ) -> None:
        self.read_array, self.allow_pickle, self.version = read_array, allow_pickle, version
        self._classes = record_classes()
        self._shareable: list[Any] = []
        self._set_apart: dict[int, Any] = {}

    def decode(self, tree: Any) -> Any:
        if tree is None or isinstance(tree, int | float | str):
            return tree
        ((tag, content),) = tree.items()
        if tag in _SEQUENCES or tag in _MAPPINGS:
            items = [self.decode(item) for item in content]
            if tag in _SEQUENCES:
                value = _SEQUENCES[tag](items)
            else:
                value = _MAPPINGS[tag](zip(items[::2], items[1::2], strict=True))
            if type(value) in _SHAREABLE:
                self._shareable.append(value)
            return value
        match tag:
            case "same":
                return self._shareable[content]
            case "float":
                return float(content)
            case "complex":
                return complex(*map(self.decode, content))
            case "status":
                return Status(content)
            case "record":
                return self._record(*content)
            case "array" | "scalar" | "bytes" | "pickle":
                if content not in self._set_apart:
                    self._set_apart[content] = self._from_array(tag, self.read_array(content))
                return self._set_apart[content]
        raise ValueError(f"unknown tag {tag!r}")

    def _from_array(self, tag: str, array: Array) -> Any:
        if tag != "pickle":
            return array if tag == "array" else array[()] if tag == "scalar" else array.tobytes()
        if not self.allow_pickle:
            raise Refused(
                "it holds a pickled object, and unpickling can run any code: "
                "pass allow_pickle=True if you trust the file"
            )
        return pickle.loads(array.tobytes())

    def _record(self, name: str, trees: dict[str, Any]) -> Record:
        if name not in self._classes and name in BUILT_IN_NAMES:
            _load_every_family()
            self._classes = record_classes()
        if (kind := self._classes.get(name)) is None:
            raise Refused(f"it holds a {name!r}: define or import that class before loading")
        fields = kind.migrated(
            {key: self.decode(tree) for key, tree in trees.items()}, self.version
        )
        for field in attrs.fields(kind):
            if field.name not in fields and (default := field.default) is not attrs.NOTHING:
                fields[field.name] = default.factory() if hasattr(default, "factory") else default
        if differing := fields.keys() ^ attrs.fields_dict(kind).keys():
            raise Refused(f"its {name!r} and the class differ in the fields {sorted(differing)}")
        record = object.__new__(kind)
        record.__setstate__(fields)
        return record


def record_classes(base: type[Record] = Record) -> dict[str, type[Record]]:
    """Every record class that is defined, by its `saved_as`. A redefined class takes over."""
    found: dict[str, type[Record]] = {}
    for kind in base.__subclasses__():
        found |= {kind.saved_as: kind} | record_classes(kind)
    return found


def _load_every_family() -> None:
    """The package loads its names on first use, and a record is known only once it is defined."""
    package = sys.modules["streamopt"]
    for name in package.__all__:
        getattr(package, name)
