"""Schedules give a field, usually the temperature, its value for the next step.

Any function from a snapshot to a number is a schedule. `cooling` applies one.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Sized
from typing import Any, ClassVar, TypeAlias

import attrs

from streamopt.support import checks
from streamopt.support.arrays import Array


class Schedule(ABC):
    """A schedule that may remember something. `cooling` keeps that in the snapshot's memory.

    Subclass it and write `advance`. A schedule with no memory can be a plain function.
    """

    saved_as: ClassVar[str] = "schedule"
    """Labels the memory, so that a fork to another kind of schedule starts that one afresh."""

    @abstractmethod
    def advance(self, snapshot: Any, remembered: Any) -> tuple[float, Any]:
        """The value for the next step, and what to remember. At first `remembered` is None."""


ScheduleLike: TypeAlias = Schedule | Callable[[Any], float] | Sequence[float] | Array | float


@attrs.frozen
class _Function(Schedule):
    function: Callable[[Any], float]

    def advance(self, snapshot: Any, remembered: None) -> tuple[float, None]:
        return self.function(snapshot), None


@attrs.frozen
class _Sequence(Schedule):
    values: tuple[float, ...]

    def advance(self, snapshot: Any, remembered: None) -> tuple[float, None]:
        return self.values[min(snapshot.iteration, len(self.values) - 1)], None


def as_schedule(schedule: ScheduleLike) -> Schedule:
    if isinstance(schedule, Schedule):
        return schedule
    if callable(schedule):
        return _Function(schedule)
    if isinstance(schedule, str) or not isinstance(schedule, Sized):
        return geometric(
            checks.number("a schedule that is no function or sequence", schedule, 0), 1
        )
    if len(schedule) == 0:
        raise ValueError("a sequence needs at least one value to be a schedule")
    return _Sequence(tuple(checks.number("each scheduled value", each, low=0) for each in schedule))


@attrs.frozen
class Formula(Schedule):
    """A function of the iteration. Unlike a closure it pickles, so it can go to other processes."""

    formula: Callable[..., float]
    parameters: tuple[float, ...]

    def __call__(self, snapshot: Any) -> float:
        return self.formula(snapshot.iteration, *self.parameters)

    def advance(self, snapshot: Any, remembered: None) -> tuple[float, None]:
        return self.formula(snapshot.iteration, *self.parameters), None


def geometric(start: float, factor: float) -> Formula:
    """`start * factor**iteration`.

    Args:
        start: The value at iteration 0.
        factor: Between 0 and 1.

    Returns:
        The schedule.
    """
    start, factor = checks.number("start", start, low=0), checks.number("factor", factor, 0, 1)
    return Formula(_geometric, (start, factor))


def _geometric(iteration: int, start: float, factor: float) -> float:
    return start * factor**iteration


def linear(start: float, end: float, iterations: int) -> Formula:
    """From `start` to `end` in a straight line over `iterations`, then `end`.

    Args:
        start: The value at iteration 0.
        end: The last value.
        iterations: When that is reached.

    Returns:
        The schedule.
    """
    start, end = checks.number("start", start, low=0), checks.number("end", end, low=0)
    return Formula(_linear, (start, end, checks.whole("iterations", iterations, least=1)))


def _linear(iteration: int, start: float, end: float, iterations: int) -> float:
    done = min(iteration / iterations, 1.0)
    return start * (1 - done) + end * done


def logarithmic(start: float) -> Formula:
    """`start / log2(iteration + 2)`: slow enough for the classic proof of convergence.

    Args:
        start: The value at iteration 0.

    Returns:
        The schedule.
    """
    return Formula(_logarithmic, (checks.number("start", start, low=0),))


def _logarithmic(iteration: int, start: float) -> float:
    return start / math.log2(iteration + 2)


def cauchy(start: float) -> Formula:
    """`start / (iteration + 1)`, the schedule of fast annealing.

    Args:
        start: The value at iteration 0.

    Returns:
        The schedule.
    """
    return Formula(_cauchy, (checks.number("start", start, low=0),))


def _cauchy(iteration: int, start: float) -> float:
    return start / (iteration + 1)
