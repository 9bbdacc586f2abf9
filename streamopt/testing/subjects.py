"""How a stream is described to the laws."""

import math
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from streamopt.core.ranking import outranks
from streamopt.core.snapshot import Snapshot
from streamopt.core.stream import Stream


@attrs.define
class Trial:
    """One draw of Hypothesis, from which a subject builds its stream.

    Attributes:
        seed: The seed to pass on. None asks for an unseeded run.
        x_scale: A power of two by which to multiply the space, or the data.
        f_scale: A power of two by which to multiply the objective.
        seen: The points that `spy` has recorded.
    """

    seed: int | None
    x_scale: float = 1.0
    f_scale: float = 1.0
    seen: list[Any] = attrs.field(factory=list, repr=False)

    def spy(self, function: Callable[..., Any], rows: bool = False) -> Callable[..., Any]:
        """`function`, made to record its first argument and then spoil it, as a careless one may.

        With `rows`, each row or element of the argument counts as a point.
        """

        def spied(x: Any, *args: Any) -> Any:
            private = x.copy() if isinstance(x, np.ndarray | dict) else x
            self.seen.extend(private if rows else [private])
            value = function(private, *args)
            if isinstance(x, np.ndarray) and x.flags.writeable:
                x[...] = 77
            elif isinstance(x, dict):
                x.clear()
            return value

        return spied


def never_worsens(before: Snapshot, after: Snapshot) -> bool:
    """The invariant of an optimiser: no earlier best outranks a later one."""
    sign = -1.0 if after.run.maximize else 1.0
    return not outranks(
        sign * before.best_value, before.violation, sign * after.best_value, after.violation
    ) and (math.isnan(before.best_value) or not math.isnan(after.best_value))


@attrs.frozen
class Subject:
    """A stream factory, with what the laws must know to judge it. None skips a check.

    Attributes:
        build: Makes a new stream from a `Trial`. Wrap the objective in `trial.spy`, and the
            laws check the count of evaluations too.
        value_of: The true value of a `best`, worked out independently.
        inside: Whether a point that the objective saw is in the space.
        invariant: What holds between each snapshot and the next.
        unscaled: Turns the `best` of a rescaled trial into numbers in the original units.
        seeded: Whether the stream is random.
        counts_points: Whether `evaluations` is the number of points that `spy` records.
        steps: The most steps that a check takes.
    """

    build: Callable[[Trial], Stream[Any]]
    value_of: Callable[[Any], Any] | None = None
    inside: Callable[[Any], bool] | None = None
    invariant: Callable[[Any, Any], bool] | None = never_worsens
    unscaled: Callable[[Any, Trial], Any] | None = None
    seeded: bool = True
    counts_points: bool = True
    steps: int = 12
