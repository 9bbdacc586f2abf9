"""SQUAREM (Varadhan and Roland 2008, scheme S3): two steps of a map show where it is heading.

With r the first step and v the change from it to the second, the jump is 2 alpha r + alpha**2 v,
for the step length alpha = |r| / |v|. It fits any algorithm that is a `FixedPointMap`.

So does the mixing of Anderson (1965), "Iterative procedures for nonlinear integral equations": go
to the combination of the latest g(x) for which the same combination of g(x) - x is least.
"""

import contextlib
import functools
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Generic, Literal

import numpy as np

from streamopt.core.snapshot import CONVERGED, RUNNING, S
from streamopt.core.stream import Steering, Stream
from streamopt.support import checks
from streamopt.support.arrays import Floats

# The bound on alpha starts at 1. It grows when it binds, and falls below a jump that failed.
_GROWTH, _RETREAT = 4, 0.8
_SHORTEST = 1.01  # At alpha = 1 the jump is the plain step, so is not worth an evaluation.
_MIXED = 20  # The most steps that Anderson's method remembers.
_RCOND = 1e-10  # Below this share of the largest, a direction among those steps is noise.


class FixedPointMap(ABC, Generic[S]):
    """What `accelerated` needs of an algorithm that iterates x <- g(x).

    Its snapshots hold x as `current` and g(x) as `proposed`, to which its step goes. To judge
    convergence they hold `movement`, the length of the last step, and `slowest_rate`, a lower
    bound on the rate at which steps shrink.
    """

    acceleration: ClassVar[str] = "squarem"
    """The method that suits it best."""

    @abstractmethod
    def mapped(self, snapshot: S, point: Any) -> S | None:
        """`snapshot` moved to `point`, or None if g fails there. The counts and the best stay."""

    @abstractmethod
    def admitted(self, point: Any, snapshot: S) -> Any:
        """`point` as the map would take it, or None if it is no place to jump to."""

    @abstractmethod
    def is_no_worse(self, result: S, plain: S) -> bool:
        """Whether to keep a jump that led to `result`, where a plain step led to `plain`."""

    @abstractmethod
    def flat(self, point: Any) -> Floats:
        """`point` as one vector."""

    @abstractmethod
    def shaped(self, vector: Floats, like: Any) -> Any:
        """The inverse of `flat`."""

    @abstractmethod
    def separation(self, point: Any, other: Any, snapshot: S) -> float:
        """A Euclidean distance, in units that `point` and the run set."""


class accelerated(Steering):
    """Speed up EM or `fixed_point` by extrapolation. A jump that would lose ground is not taken.

    Args:
        method: "squarem" costs two to four evaluations an iteration, and is the default for EM.
            "anderson" costs one or two, and is the default for `fixed_point`.
    """

    name = "accelerated"

    def __init__(self, method: Literal["squarem", "anderson"] | None = None) -> None:
        self.method = checks.one_of("method", method, (None, "squarem", "anderson"))

    @property
    def controls(self) -> str:
        return "proposed"

    def wrap(self, inner: Stream[S]) -> tuple[Callable[[S], S], Callable[[], S]]:
        if not isinstance(inner.algorithm, FixedPointMap):
            raise TypeError(
                "accelerated fits only gaussian_mixture, expectation_maximization and fixed_point"
            )
        scheme = cycle if (self.method or inner.algorithm.acceleration) == "squarem" else mix
        return functools.partial(scheme, inner.algorithm, inner.step), inner.first


def cycle(method: FixedPointMap[Any], step: Callable[[Any], Any], snapshot: Any) -> Any:
    """One accelerated iteration. Its last evaluation is `step`, so that earlier stages act once."""
    spent = snapshot.evaluations + 1
    plain = method.mapped(snapshot, snapshot.proposed)
    if plain is None:
        return step(snapshot.changed(evaluations=spent))
    movement = method.separation(plain.current, snapshot.current, plain)
    bound = snapshot.memory.get(accelerated.name, 1.0)
    alpha, target = _extrapolated(method, snapshot.current, plain, movement, bound)
    memory = snapshot.memory.set(accelerated.name, _GROWTH * bound if alpha == bound else bound)
    if target is not None:
        # A user's model may refuse, or warn of, a point that plain steps would never reach.
        with contextlib.suppress(ArithmeticError, ValueError), np.errstate(all="ignore"):
            spent += 1
            if (landed := method.mapped(plain, target)) is not None:
                # A jump stirs up the fast modes, so the step after it would understate the rate.
                rate = max(plain.slowest_rate, 1 - 1 / alpha)
                landed = landed.changed(
                    evaluations=spent, movement=math.inf, slowest_rate=rate, memory=memory
                )
                spent += 1
                result = step(landed)
                if result.status in (RUNNING, CONVERGED) and method.is_no_worse(result, plain):
                    return result
        memory = memory.set(accelerated.name, max(1.0, _RETREAT * alpha))
    return step(plain.changed(evaluations=spent, movement=movement, memory=memory))


def _extrapolated(
    method: FixedPointMap[Any], origin: Any, plain: Any, r_norm: float, bound: float
) -> tuple[float, Any]:
    """Alpha, at most `bound`, and where it leads. None means to take the plain step."""
    ahead = method.admitted(plain.proposed, plain) if bound > 1 and r_norm > 0 else None
    if ahead is None:
        return 1.0, None
    x0, x1, x2 = method.flat(origin), method.flat(plain.current), method.flat(ahead)
    with np.errstate(invalid="ignore"):  # No jump is admitted from an infinite parameter.
        r = x1 - x0
        v = x2 - x1 - r
    v_norm = method.separation(plain.current, method.shaped(x1 + v, origin), plain)
    alpha = r_norm / v_norm if r_norm < bound * v_norm else bound
    while alpha > _SHORTEST:
        jump = 2 * alpha * r + alpha**2 * v
        target = method.admitted(method.shaped(x0 + jump, origin), plain)
        if target is not None:
            return alpha, target
        alpha /= 2
    return 1.0, None


def mix(method: FixedPointMap[Any], step: Callable[[Any], Any], snapshot: Any) -> Any:
    """One iteration of Anderson's method. A jump that fails gives way to a plain step."""
    s, pair = snapshot, [method.flat(snapshot.current), method.flat(snapshot.proposed)]
    history = np.array([*s.memory.get("anderson", ())[-min(_MIXED, len(pair[0])) :], pair])
    s = s.changed(memory=s.memory.set("anderson", history))
    with contextlib.suppress(ArithmeticError, ValueError), np.errstate(all="ignore"):
        mixed = _mixed(history)
        target = None if mixed is None else method.admitted(method.shaped(mixed, s.current), s)
        if target is not None:
            plain, jump = (method.separation(each, s.current, s) for each in (s.proposed, target))
            rate = max(s.slowest_rate, 1 - plain / jump)
            aimed = s.changed(proposed=target, movement=math.inf, slowest_rate=rate)
            s = s.changed(evaluations=s.evaluations + 1)
            result = step(aimed)
            if result.status in (RUNNING, CONVERGED) and method.is_no_worse(result, s):
                return result
    return step(s)


def _mixed(history: Floats) -> Floats | None:
    """Where pairs of x and g(x) lead, unless that is backwards, as to a point that repels."""
    if len(history) < 2 or not np.isfinite(history).all():
        return None
    units = np.maximum(abs(history).max(axis=(0, 1)), sys.float_info.min)
    x, g = history.transpose(1, 0, 2) / units
    changes = np.diff(g - x, axis=0)
    lengths = np.maximum(np.linalg.norm(changes, axis=1), sys.float_info.min)
    shares = np.linalg.lstsq(changes.T / lengths, g[-1] - x[-1], rcond=_RCOND)[0] / lengths
    mixed: Floats = g[-1] - shares @ np.diff(g, axis=0)
    return mixed * units if (mixed - x[-1]) @ (g[-1] - x[-1]) > 0 else None
