"""Arithmetic on a model's parameters: numbers and arrays, in tuples, lists, dicts and records."""

import copy
import dataclasses
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from streamopt.core.record import FrozenDict, brief


def mapped(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """`function` of the numbers and arrays in like places, in the form of `first`.

    A list becomes an array, or a tuple if it is ragged, and a dict becomes a `FrozenDict`.
    """
    trees = first, *others
    if isinstance(first, np.ndarray | numbers.Number):
        return function(*trees)
    if first is None or isinstance(first, str):
        return first
    if isinstance(first, tuple | list):
        parts = [mapped(function, *each) for each in zip(*trees, strict=True)]
        if isinstance(first, list) and all(isinstance(part, numbers.Number) for part in parts):
            return function(*map(np.array, trees))
        return first._make(parts) if hasattr(first, "_make") else tuple(parts)
    if isinstance(first, Mapping):
        return FrozenDict({key: mapped(function, *(t[key] for t in trees)) for key in first})
    if attrs.has(type(first)) or dataclasses.is_dataclass(first):
        result = copy.copy(first)
        fields = attrs.fields(type(first)) if attrs.has(type(first)) else dataclasses.fields(first)
        for field in fields:
            value = mapped(function, *(getattr(tree, field.name) for tree in trees))
            object.__setattr__(result, field.name, value)
        return result
    if hasattr(first, "__array__"):
        return function(*map(np.asarray, trees))
    raise TypeError(
        "parameters must be numbers and arrays, alone or in tuples, dicts or data classes, "
        f"not {brief(first)}"
    )
