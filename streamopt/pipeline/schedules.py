"""Schedules give a field, usually the temperature, its value for the next step.

Any function from a snapshot to a number is a schedule. `cooling` applies one.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import attrs

from streamopt.core import checks


class Schedule(ABC):
    """A schedule that may remember something. `cooling` keeps that in the snapshot's memory."""

    @abstractmethod
    def advance(self, snapshot: Any, remembered: Any) -> tuple[float, Any]:
        """The value for the next step, and what to remember. At first `remembered` is None."""


@attrs.frozen
class _Function(Schedule):
    function: Callable[[Any], float]

    def advance(self, snapshot: Any, remembered: None) -> tuple[float, None]:
        return self.function(snapshot), None


def as_schedule(schedule: Schedule | Callable[[Any], float] | float) -> Schedule:
    if isinstance(schedule, Schedule):
        return schedule
    if callable(schedule):
        return _Function(schedule)
    constant = checks.number("a schedule that is not a function", schedule, low=0)
    return _Function(lambda _: constant)


def geometric(start: float, factor: float) -> Callable[[Any], float]:
    """`start * factor**iteration`."""
    start, factor = checks.number("start", start, low=0), checks.number("factor", factor, 0, 1)
    return lambda snapshot: start * factor**snapshot.iteration


def linear(start: float, end: float, iterations: int) -> Callable[[Any], float]:
    """From `start` to `end` in a straight line over `iterations`, then `end`."""
    start, end = checks.number("start", start, low=0), checks.number("end", end, low=0)
    iterations = checks.whole("iterations", iterations, least=1)

    def schedule(snapshot: Any) -> float:
        done: float = min(snapshot.iteration / iterations, 1.0)
        return start * (1 - done) + end * done

    return schedule


def logarithmic(start: float) -> Callable[[Any], float]:
    """`start / log2(iteration + 2)`: slow enough for the classic proof of convergence."""
    start = checks.number("start", start, low=0)
    return lambda snapshot: start / math.log2(snapshot.iteration + 2)


def cauchy(start: float) -> Callable[[Any], float]:
    """`start / (iteration + 1)`, the schedule of fast annealing."""
    start = checks.number("start", start, low=0)
    return lambda snapshot: start / (snapshot.iteration + 1)
