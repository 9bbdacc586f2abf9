"""Fixed-point iteration: x <- g(x).

A short step proves little, since a slow map takes short steps far from its limit. The steps shrink
by a steady rate, so the rest of the way is about step / (1 - rate), and that is what is judged.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import attrs
import numpy as np
from numpy.typing import ArrayLike

from streamopt.core.snapshot import CONVERGED, RUNNING, Run, Status
from streamopt.core.stream import Algorithm, Measures, Stream
from streamopt.pipeline.squarem import FixedPointMap
from streamopt.pipeline.stopping import max_evaluations
from streamopt.roots.linear import norm
from streamopt.roots.snapshots import LabelledBest, by_label, labelled
from streamopt.roots.state import EPS
from streamopt.support import checks
from streamopt.support.arrays import Floats, read_only
from streamopt.support.inputs import as_array, index_of
from streamopt.support.values import brief, same

ROUNDING = 1e-6
"""The greatest distance, as a share of x, at which rounding errors in g may end the steps."""
NOISE = 32 * EPS
"""A step of this share of x is rounding error."""
PATIENCE = 128
"""Tiny steps are rounding errors if so many of them neither shrink nor lead anywhere."""
TOLERATED = 10.0
"""How many times longer a jump may make the next step. It stirs up the fast modes for a while."""

_LIMIT = max_evaluations(100_000)
_CAUSES = {
    Status.DIVERGED: "the steps ran away",
    Status.NAN_VALUE: "g gave NaN",
    Status.CYCLE: "g goes to and fro between two points",
}


@attrs.frozen(slots=False, kw_only=True)
class FixedPointSnapshot(LabelledBest):
    """The state of an iteration. `best` is the latest x, and `best_value` the norm of g(x) - x.

    Attributes:
        proposed: g(x), where the next iteration goes. `steer` may change it.
        distance: The estimated distance to the limit, as a share of x.
        current: `best` again, for `accelerated`.
        movement: The length of the last step, in units of `largest`.
        slowest_rate: The slowest rate of convergence that `accelerated` has met.
        largest: The greatest size that each coordinate has had.
        tol: The distance at which the run converges. A resume with a smaller one carries on.
        mark: x and the length of its step, when `iteration` last passed a power of two.
    """

    saved_as: ClassVar[str] = "fixed point"
    keeps_best: ClassVar[bool] = False
    readouts: ClassVar[tuple[str, ...]] = ("best", "best_value", "current", "distance", "tol")

    proposed: Any = attrs.field(repr=False)
    distance: float = math.inf
    current: Any = attrs.field(repr=False)
    movement: float = attrs.field(default=0.0, repr=False)
    slowest_rate: float = attrs.field(default=0.0, repr=False)
    largest: Floats = attrs.field(repr=False)
    tol: float = attrs.field(repr=False)
    mark: tuple[Any, ...] = attrs.field(default=(), repr=False)

    def default_rule(self) -> Callable[[Self], bool]:
        return _LIMIT

    def failure(self, at_default_limit: bool) -> str | None:
        other = "" if self.slowest_rate else "so.accelerated(), or "
        advice = f"at x = {brief(self.best)}; try {other}newton_system on g(x) - x"
        if at_default_limit:
            return f"{Status.NO_PROGRESS}: {self.evaluations} evaluations ended {advice}"
        if self.status in _CAUSES:
            return f"{self.status}: {_CAUSES[self.status]}, {advice}"
        return super().failure(at_default_limit)


@attrs.frozen(slots=False, eq=False)
class FixedPoint(Algorithm[FixedPointSnapshot], FixedPointMap[FixedPointSnapshot]):
    """The settings of `fixed_point`."""

    name = "fixed_point"
    snapshot_type = FixedPointSnapshot
    acceleration = "anderson"

    g: Callable[[Any], Any]
    x0: Any
    tol: float = checks.field(checks.number, low=0.0, high=1.0)
    like: Any = None  # A series or a frame, whose labels g and `best` get.

    def describe(self, seed: int | None) -> Run:
        return Run(self.name, settings=(("shape", str(np.shape(self.x0))),))

    def first(self, seed: None) -> FixedPointSnapshot:
        x, run = self.x0, self.describe(seed)
        blank = FixedPointSnapshot(
            iteration=-1, run=run, proposed=x, current=x, largest=abs(self.flat(x)), tol=self.tol
        )
        return self.step(blank)

    @np.errstate(all="ignore")
    def step(self, snapshot: FixedPointSnapshot) -> FixedPointSnapshot:
        s, x = snapshot, snapshot.proposed
        gx = self._image(x)
        before, now, after = self.flat(s.current), self.flat(x), self.flat(gx)
        largest = np.fmax(s.largest, abs(after))
        movement, ahead = _length(now - before, largest), _length(after - now, largest)
        rate = max(ahead / movement if movement else float(ahead > 0), s.slowest_rate)
        # A coordinate whose limit is 0 is measured by the size that it once had.
        share = _length(after - now, np.maximum(abs(now), ROUNDING * largest), np.max)
        distance = max(share, EPS) / (1 - rate) if rate < 1 else math.inf
        status = RUNNING
        if not np.isfinite(after).all():
            status = Status.NAN_VALUE if np.isnan(after).any() else Status.DIVERGED
        elif distance <= self.tol:
            status = CONVERGED
        elif share <= NOISE or (after == before).all():  # No later step will do better.
            is_near = max(share, EPS) <= ROUNDING * (1 - s.slowest_rate)
            status = CONVERGED if is_near else Status.CYCLE if share > NOISE else Status.DIVERGED
        mark = s.mark
        if s.iteration >= PATIENCE and s.iteration.bit_count() == 1:
            if mark and status is RUNNING and share <= ROUNDING and ahead >= mark[1]:
                is_wandering = _length(now - mark[0], largest) <= 8 * ahead
                status = CONVERGED if is_wandering else RUNNING
            mark = read_only(now.copy()), ahead
        return s.changed(
            mark=mark,
            iteration=s.iteration + 1,
            best_iteration=s.iteration + 1,
            evaluations=s.evaluations + 1,
            status=status,
            best=labelled(x, self.like),
            best_value=norm(after - now),
            current=x,
            proposed=gx,
            movement=movement,
            distance=distance,
            largest=largest,
        )

    def resumed(self, saved: FixedPointSnapshot) -> FixedPointSnapshot:
        s = super().resumed(saved)
        goes_on = s.status == CONVERGED and self.tol < s.tol
        best = labelled(s.current, self.like)
        return s.changed(best=best, tol=self.tol, status=RUNNING if goes_on else s.status)

    def remeasured(self, saved: FixedPointSnapshot, nudge: float) -> Measures:
        x = saved.current * (1 + nudge)
        return saved.best_value, norm(self.flat(self._image(x) - x))

    def steered(self, before: FixedPointSnapshot, after: FixedPointSnapshot) -> FixedPointSnapshot:
        if same(before.proposed, after.proposed):
            return after
        proposed = _point("proposed", by_label(after.proposed, self.like))
        return after.changed(proposed=self.shaped(self.flat(proposed), self.x0))

    def mapped(self, snapshot: FixedPointSnapshot, point: Any) -> FixedPointSnapshot | None:
        image = self.admitted(self._image(point), snapshot)
        return None if image is None else snapshot.changed(current=point, proposed=image)

    def admitted(self, point: Any, snapshot: FixedPointSnapshot) -> Any:
        return point if np.isfinite(point).all() else None

    def is_no_worse(self, result: FixedPointSnapshot, plain: FixedPointSnapshot) -> bool:
        new, old = (self.separation(each.proposed, each.current, plain) for each in (result, plain))
        return new <= TOLERATED * old

    def flat(self, point: Any) -> Floats:
        return np.ravel(point)

    def shaped(self, vector: Floats, like: Any) -> Any:
        return read_only(vector).reshape(np.shape(like)) if np.ndim(like) else vector.item()

    def separation(self, point: Any, other: Any, snapshot: FixedPointSnapshot) -> float:
        with np.errstate(all="ignore"):
            return _length(self.flat(point - other), snapshot.largest)

    def _image(self, x: Any) -> Any:
        try:
            result = self.g(labelled(x.copy(), self.like) if np.ndim(x) else x)
            image = _point("the result of g", by_label(result, self.like))
        except OverflowError:
            return x + math.inf
        if np.shape(image) != np.shape(x):
            raise ValueError(f"g returned shape {np.shape(image)} for a point of {np.shape(x)}")
        return image


def _point(name: str, value: Any) -> Any:
    """A float, or a private array of them."""
    if (array := as_array(name, value)).dtype.kind == "c" or value is None:
        raise TypeError(f"{name} must be real numbers, not {brief(value)}")
    return read_only(array.astype(float)) if array.ndim else float(array)


def _length(vector: Floats, units: Floats, measure: Callable[[Floats], Any] = norm) -> float:
    return float(measure(np.where(units > 0, abs(vector) / units, 0.0)))


def fixed_point(
    g: Callable[[Any], Any], x0: ArrayLike, *, tol: float = 1e-10
) -> Stream[FixedPointSnapshot]:
    """Iterate x <- g(x), at one call a step. If that is slow, add `accelerated()`.

    Args:
        g: From a point to another of its shape.
        x0: The start: a number, or an array of any shape. If it has labels, g and `best` get them.
        tol: The run ends once the distance to the limit is estimated at this share of x.

    Returns:
        The stream, which has evaluated nothing yet.

    >>> from streamopt import solve
    >>> round(solve(fixed_point(math.cos, 1)).best, 9)
    0.739085133
    """
    like = None if index_of(x0) is None else x0
    return FixedPoint(checks.function("g", g), _point("x0", x0), tol, like).stream(None)
