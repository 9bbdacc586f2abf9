"""What root finders remember, and the rules by which a method moves that on.

A rule never calls f. The state names the next point, a driver evaluates it, and the rule takes
in the value, changing the driver's own copy of the state. That copy is a plain object for one
equation and a NumPy record in a compiled batch, so one source serves both.
"""

import copy
import math
import sys
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeAlias

import attrs
import numpy as np

from streamopt.core.record import Record
from streamopt.core.snapshot import Run, Status
from streamopt.support.compilation import jitable

Number: TypeAlias = Any
"""A float, or in an open method perhaps a complex number."""
Starts: TypeAlias = tuple[Any, Any, Any, Any]
"""The ends `a` and `b`, and the guesses `x0` and `x1`. NaN stands for one that is not given."""
Slopes: TypeAlias = tuple[Number, Number]
"""The first and the second derivative at `x`; 0 for one that is not given."""
Tolerances: TypeAlias = tuple[float, float, float]
"""`xtol`, `rtol` and `ftol`."""
Report: TypeAlias = tuple[Number, Number, float, float, float, float]
"""A snapshot's `REPORTED` fields."""
REPORTED = ("best", "best_value", "lower", "upper", "step_size", "error")

EPS = sys.float_info.epsilon
TINY, NORMAL, LARGEST = math.ulp(0.0), sys.float_info.min, sys.float_info.max
INF, NAN = math.inf, math.nan

# Checkpoints hold these codes, so a new status goes last.
STATUSES = (
    Status.RUNNING,
    Status.CONVERGED,
    Status.NO_SIGN_CHANGE,
    Status.POLE,
    Status.JUMP,
    Status.NAN_VALUE,
    Status.DIVERGED,
    Status.CYCLE,
    Status.ZERO_DERIVATIVE,
    Status.NO_PROGRESS,
)
RUNNING, CONVERGED, NO_SIGN_CHANGE, POLE, JUMP, NAN_VALUE = range(6)
DIVERGED, CYCLE, ZERO_DERIVATIVE, NO_PROGRESS = range(6, 10)


_starts_blank = attrs.define(slots=False, init=False)


@_starts_blank
class State(Record):
    """What every method remembers. A batch's checkpoint holds the fields in this order."""

    x: Number  # The point to evaluate next.
    best: Number  # The estimate.
    f_best: Number
    other: Number  # The other point in hand: a bracket's other end, or the estimate before.
    f_other: Number
    moved: float  # How far the latest point lay from the estimate before it.
    code: int  # An index into STATUSES.
    count: int  # The iteration. It starts below zero if iteration 0 takes several rounds.
    improved: int  # The iteration at which `best` last improved.

    def copy(self) -> Self:
        return copy.copy(self)

    @jitable(forceinline=True)
    def report(self) -> Report:
        lower, upper = (
            (self.best, self.other) if self.best < self.other else (self.other, self.best)
        )
        if self.code > CONVERGED:
            return NAN, NAN, lower, upper, self.moved, NAN
        return self.best, self.f_best, lower, upper, self.moved, abs(upper - lower)


@_starts_blank
class Bracket(State):
    """f changes sign between `best` and `other`. These fields tell a root from a pole or a jump."""

    saved_as: ClassVar[str] = "root bracket"

    height: float  # The size of f away from the root, from its values at the start.
    level: float  # The rise of f across the last bracket that was wide beside the root's size.
    hole: float  # A point inside at which f was NaN.
    slope: float  # That of f beside the bracket: infinite until it is seen.
    bend: float  # The greatest share by which that slope has changed close to the root.
    doubtful: bool  # Whether the ends prove nothing yet: f is 0 at one, or they are adjacent.

    def copy(self) -> Self:
        """A state for a step to change. Any general way to copy takes as long as the step."""
        s = type(self)()
        s.x, s.best, s.f_best = self.x, self.best, self.f_best
        s.other, s.f_other, s.moved = self.other, self.f_other, self.moved
        s.code, s.count, s.improved = self.code, self.count, self.improved
        s.height, s.level, s.hole = self.height, self.level, self.hole
        s.slope, s.bend, s.doubtful = self.slope, self.bend, self.doubtful
        return s


@_starts_blank
class OpenState(Bracket):
    """An open method's state. It is a bracket only once it is `enclosed`."""

    saved_as: ClassVar[str] = "root open"

    anchor: Number  # The start, then every 32nd point. A return to it is a cycle.
    outward: float  # About how many steps in a row have led away from zero without shrinking.
    setbacks: int  # How many steps have failed to lower abs(f).
    enclosed: bool  # Whether the steps have stalled across a sign change.

    def copy(self) -> Self:
        s = Bracket.copy(self)
        s.anchor, s.outward = self.anchor, self.outward
        s.setbacks, s.enclosed = self.setbacks, self.enclosed
        return s

    @jitable(forceinline=True)
    def report(self) -> Report:
        if self.code > CONVERGED:
            return NAN, NAN, NAN, NAN, self.moved, NAN
        return self.best, self.f_best, NAN, NAN, self.moved, abs(self.best - self.other)


@_starts_blank
class Growth(State):
    """`best` and `other` are the outermost points so far, and `x` lies beyond `best`."""

    saved_as: ClassVar[str] = "root growth"

    guess: float
    stride: float  # The least distance from the guess.
    limit: float  # How far the search may go beyond `best`.
    other_limit: float


def record_type(state: type[State], number: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of a batch's states, whose points and values are of the type `number`."""
    formats = {Number: number, float: np.float64, int: np.int32, bool: np.bool_}
    return np.dtype((np.record, [(f.name, formats[f.type]) for f in attrs.fields(state)]))


def at_ends(lower: Any, upper: Any) -> Starts:
    return lower, upper, NAN, NAN


@attrs.frozen(eq=False)
class Method:
    """One method, as the drivers see it.

    Attributes:
        run: The record that names it in snapshots.
        state: The class of its state.
        begin: Fills a blank state from the starts, f(a), f(b) and the tolerances.
        advance: Moves a state on, given f(x), the slopes, `formula` and the tolerances.
        formula: What chooses the next point, which is all that sets like methods apart.
        starts_at: The starts from which it goes on after `steer`: given `lower` and `upper`, or
            for an open method, `best`.
    """

    run: Run
    state: type[State]
    begin: Callable[[Any, Starts, Number, Number, Tolerances], None]
    advance: Callable[[Any, Number, Slopes, Any, Tolerances], None]
    formula: Callable[..., Number] | None
    starts_at: Callable[..., Starts] = at_ends

    @property
    def is_open(self) -> bool:
        """Whether it needs no bracket, and so also works in the complex plane."""
        return self.state is OpenState
