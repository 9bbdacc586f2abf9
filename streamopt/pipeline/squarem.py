"""SQUAREM (Varadhan and Roland 2008, scheme S3): two steps of a map show where it is heading.

With r the first step and v the change from it to the second, the jump is 2 alpha r + alpha**2 v,
for the step length alpha = |r| / |v|. It fits any algorithm that is a `FixedPointMap`.
"""

import contextlib
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic

import numpy as np

from streamopt.core.snapshot import CONVERGED, RUNNING, S
from streamopt.core.stream import Steering, Stream
from streamopt.support.arrays import Floats

# The bound on alpha starts at 1. It grows when it binds, and falls below a jump that failed.
_GROWTH, _RETREAT = 4, 0.8
_SHORTEST = 1.01  # At alpha = 1 the jump is the plain step, so is not worth an evaluation.


class FixedPointMap(ABC, Generic[S]):
    """What `accelerated` needs of an algorithm that iterates x <- g(x).

    Its snapshots hold x as `current` and g(x) as `proposed`, to which its step goes. To judge
    convergence they hold `movement`, the length of the last step, and `slowest_rate`, a lower
    bound on the rate at which steps shrink.
    """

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
    """Speed up EM by extrapolation. A jump that would lose likelihood is not taken.

    An iteration then costs two to four E-steps, which `evaluations` counts.
    """

    name = "accelerated"

    @property
    def controls(self) -> str:
        return "proposed"

    def wrap(self, inner: Stream[S]) -> tuple[Callable[[S], S], Callable[[], S]]:
        if not isinstance(inner.algorithm, FixedPointMap):
            raise TypeError(
                "accelerated fits only gaussian_mixture and expectation_maximization: drop it"
            )
        return functools.partial(cycle, inner.algorithm, inner.step), inner.first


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
