"""Which names of a space are active, given the values of others."""

import graphlib
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamopt.spaces.dimensions import Choice, Dimension, Integer


class Condition(NamedTuple):
    """Coordinate `child` is active only if `parent` is, and has one of the `allowed` values.

    Those of a choice are the positions of its options.
    """

    child: int
    parent: int
    allowed: tuple[int, ...]


def conditions_of(dimensions: Sequence[Dimension], names: Sequence[str]) -> list[Condition]:
    """Every `when=`, checked, and each after those that decide its parent."""
    found = []
    for child, (name, dimension) in enumerate(zip(names, dimensions, strict=True)):
        if not isinstance(when := {} if dimension.when is None else dimension.when, Mapping):
            raise TypeError(f"when= of {name!r} must be a dict from names to values, not {when!r}")
        for other, values in when.items():
            if other not in names:
                raise ValueError(f"{name!r} depends on {other!r}, which is not in the space")
            parent = names.index(other)
            allowed = _allowed(f"{name!r} depends on {other!r}", dimensions[parent], values)
            found.append(Condition(child, parent, allowed))
    graph = graphlib.TopologicalSorter[int]()
    for each in found:
        graph.add(each.child, each.parent)
    try:
        order = list(graph.static_order())
    except graphlib.CycleError as error:
        circle = [names[i] for i in error.args[1]]
        raise ValueError(f"these names depend on each other in a circle: {circle}") from None
    return sorted(found, key=lambda each: (order.index(each.child), each.parent))


def _allowed(claim: str, parent: Dimension, values: Any) -> tuple[int, ...]:
    if not isinstance(parent, Choice | Integer):
        raise TypeError(f"{claim}, which must be a Choice or an Integer")
    is_option = isinstance(parent, Choice) and parent.index(values) is not None
    if is_option or not isinstance(values, list | tuple | set | frozenset | range | np.ndarray):
        values = [values]
    allowed = set()
    for value in values:
        if isinstance(parent, Choice):
            position = parent.index(value)
        else:
            is_whole = isinstance(value, numbers.Real) and float(value).is_integer()
            possible = range(parent.low, parent.high + 1, parent.step or 1)
            position = int(value) if is_whole and int(value) in possible else None
        if position is None:
            raise ValueError(f"{claim} being {value!r}, which is not in {parent}")
        allowed.add(position)
    if not allowed:
        raise ValueError(f"{claim}, but lists no value of it")
    return tuple(sorted(allowed))
