"""What an objective may return besides numbers, and what an evaluation gives an algorithm."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np
from numpy.typing import ArrayLike

from streamopt.support.arrays import Array, Floats


@attrs.frozen(init=False, eq=False)
class Result:
    """A value with the constraints and metrics of the same call, for an objective to return.

    From a vectorised objective each part is a column, and `constraints` is a list of columns.

    Args:
        value: The objective's value, or its several values.
        constraints: Numbers that are at most 0 where the candidate is feasible.
        **extras: Other metrics, which `trials` lists.

    >>> Result(2.5, constraints=[-1.0], seconds=40).extras
    {'seconds': 40}
    """

    value: Any
    constraints: Any
    extras: Mapping[str, Any]

    def __init__(self, value: ArrayLike, constraints: ArrayLike = (), **extras: Any) -> None:
        for name in filter(_is_misspelt, extras):
            raise TypeError(f"Result would take {name}= for a metric: did you mean constraints=?")
        self.__attrs_init__(value, constraints, extras)


@functools.lru_cache(maxsize=256)
def _is_misspelt(name: str) -> bool:
    import difflib

    close = difflib.get_close_matches(name.lower(), ["constraints"], cutoff=0.9)
    return bool(close) and name[0] in "cC"  # `n_constraints` is a metric.


Told: TypeAlias = ArrayLike | Result | Sequence[Result | ArrayLike]
"""What `tell` takes: a value or a `Result` for each candidate, or one `Result` of columns."""


class Evaluation(NamedTuple):
    """All that is known of some candidates, with a row for each.

    Attributes:
        values: The objective.
        violations: How far each breaks the constraints; 0 where it is feasible.
        excesses: A column for each of the problem's constraints, and then for each of a
            `Result`'s: at most 0 where it holds, and NaN where it is not known.
        extras: The metrics of each `Result`. Empty if the objective gave none.
    """

    values: Floats
    violations: Floats
    excesses: Floats
    extras: Sequence[Mapping[str, Any]] = ()


def total_violation(excesses: Floats) -> Floats:
    """The sum of each row's positive excesses. A NaN counts as infinitely far."""
    broken = np.maximum(excesses, 0.0)
    total: Floats = np.fmin(broken[:, 0] if broken.shape[1] == 1 else broken.sum(axis=1), np.inf)
    return total


def packed(results: Sequence[Any]) -> Array:
    """Checked results as an array of floats, or of objects if any is a `Result`.

    A lone NaN stands for a whole row of them. Rows of other unequal lengths are a ValueError.
    """
    try:
        return np.array(results, dtype=float)
    except (TypeError, ValueError):
        if any(isinstance(each, Result) for each in results):
            return np.fromiter(results, object, len(results))
    sizes = {np.size(each) for each in results if np.ndim(each) or each == each}
    if len(sizes) > 1:
        raise ValueError(f"{sorted(sizes)} values by turns")
    return np.array([np.broadcast_to(each, tuple(sizes)) for each in results])


def unpacked(results: Array) -> Evaluation:
    """The parts of an array of objects. A bare value reports no constraint, and so breaks none."""
    listed = [each if isinstance(each, Result) else Result(each) for each in results]
    values, extras = packed([each.value for each in listed]), [each.extras for each in listed]
    rows = [each.constraints for each in listed]
    if len(widths := set(map(len, rows))) == 1:
        excesses = np.array(rows, float)
        return Evaluation(values, total_violation(excesses), excesses, extras)
    given = np.arange(max(widths)) < np.array([*map(len, rows)])[:, None]
    excesses = np.full(given.shape, np.nan)
    excesses[given] = np.concatenate(rows)
    return Evaluation(values, total_violation(np.where(given, excesses, 0.0)), excesses, extras)
