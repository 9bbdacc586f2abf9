"""A user's parameters: numbers and arrays, alone or in tuples, lists, dicts and data classes."""

import copy
import dataclasses
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from streamopt.support.arrays import Floats, read_only
from streamopt.support.values import FrozenDict, brief


def mapped(function: Callable[[Any], Any], tree: Any, mapping: type = FrozenDict) -> Any:
    """`tree` with `function` applied to each number and array.

    A list of numbers becomes an array, any other list a tuple, and a dict a `mapping`.
    """
    if tree is None or isinstance(tree, str):
        return tree
    if isinstance(tree, numbers.Real):
        return function(tree)
    if hasattr(tree, "__array__") or (
        isinstance(tree, list) and all(isinstance(part, numbers.Real) for part in tree)
    ):
        return function(np.asarray(tree))
    if isinstance(tree, tuple | list):
        parts = (mapped(function, part, mapping) for part in tree)
        return tree._make(parts) if hasattr(tree, "_make") else tuple(parts)
    if isinstance(tree, Mapping):
        return mapping(
            {key: mapped(function, tree[key], mapping) for key in sorted(tree, key=repr)}
        )
    if is_data_class(tree):
        result = copy.copy(tree)
        for field in (
            attrs.fields(type(tree)) if attrs.has(type(tree)) else dataclasses.fields(tree)
        ):
            object.__setattr__(
                result, field.name, mapped(function, getattr(tree, field.name), mapping)
            )
        return result
    raise TypeError(
        "parameters must be numbers and arrays, alone or in tuples, dicts or data classes, "
        f"not {brief(tree)}"
    )


def is_data_class(tree: Any) -> bool:
    return attrs.has(type(tree)) or dataclasses.is_dataclass(tree)


def frozen(tree: Any) -> Any:
    """A copy in floats that cannot change, for a snapshot."""
    return mapped(_in_floats, tree)


def _in_floats(leaf: Any) -> Any:
    if np.iscomplexobj(leaf):
        raise TypeError(f"parameters must be real, not {brief(leaf)}: split them into two parts")
    return read_only(leaf.astype(float)) if np.ndim(leaf) else float(leaf)


def thawed(tree: Any) -> Any:
    """A copy that a user's function may change."""
    return mapped(copy.copy, tree, dict)


def flat(tree: Any) -> Floats:
    leaves = [np.empty(0)]
    mapped(leaves.append, tree)
    return np.concatenate(leaves, axis=None)


def shaped(vector: Floats, like: Any) -> Any:
    """The inverse of `flat`."""

    def taken(leaf: Any) -> Any:
        nonlocal vector
        part, vector = np.split(vector, [np.size(leaf)])
        return part.reshape(np.shape(leaf))

    return frozen(mapped(taken, like))
