"""SQUAREM (Varadhan and Roland 2008, scheme S3): two EM steps show where EM is heading."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streamopt.core.snapshot import CONVERGED, RUNNING, S
from streamopt.core.stream import Steering, Stream
from streamopt.mixtures.em import EM, ROUNDING


class accelerated(Steering):
    """Speed up EM by extrapolation. A jump that would lose likelihood is not taken.

    An iteration then costs two to four E-steps, which `evaluations` counts.
    """

    name = "accelerated"

    @property
    def controls(self) -> str:
        return "proposed"

    def wrap(self, inner: Stream[S]) -> tuple[Callable[[S], S], Callable[[], S]]:
        if not isinstance(inner.algorithm, EM):
            raise TypeError(
                "accelerated fits only gaussian_mixture and expectation_maximization: drop it"
            )
        return functools.partial(cycle, inner.algorithm, inner.step), inner.first


def cycle(method: EM[Any], step: Callable[[Any], Any], snapshot: Any) -> Any:
    """One accelerated iteration. Its last E-step is `step`, so that earlier stages act once."""
    spent = snapshot.evaluations + 1
    plain = snapshot.changed(**method.visit(snapshot.proposed, snapshot))
    if not math.isfinite(plain.current_value):
        return step(snapshot.changed(evaluations=spent))
    movement = method.separation(plain.current, snapshot.current)
    reach = snapshot.memory.get("accelerated", 1.0)
    stride, target = _extrapolated(method, snapshot.current, plain, movement, reach)
    memory = snapshot.memory.set("accelerated", 4 * reach if stride == reach else reach)
    if target is not None:
        # A user's model may refuse, or warn of, a point that plain EM would never visit.
        with contextlib.suppress(ArithmeticError, ValueError), np.errstate(all="ignore"):
            spent += 1
            landed = method.visit(target, plain)
            if math.isfinite(landed["current_value"]):
                # A jump stirs up the fast modes, so the step after it would understate the rate.
                landed["slowest_rate"] = max(plain.slowest_rate, 1 - 1 / stride)
                landed.update(evaluations=spent, movement=math.inf, memory=memory)
                spent += 1
                result = step(plain.changed(**landed))
                if _is_no_worse(result, plain):
                    return result
        memory = memory.set("accelerated", max(1.0, 0.8 * stride))
    return step(plain.changed(evaluations=spent, movement=movement, memory=memory))


def _extrapolated(
    method: EM[Any], origin: Any, plain: Any, movement: float, reach: float
) -> tuple[float, Any]:
    """The stride, at most `reach`, and where it leads. None means to take the plain step."""
    ahead = method.admitted(plain.proposed, plain) if reach > 1 and movement > 0 else None
    if ahead is None:
        return 1.0, None
    start, middle, end = method.flat(origin), method.flat(plain.current), method.flat(ahead)
    with np.errstate(invalid="ignore"):  # No jump is admitted from an infinite parameter.
        step = middle - start
        turn = end - middle - step
    bend = method.separation(plain.current, method.shaped(middle + turn, origin))
    stride = movement / bend if movement < reach * bend else reach
    while stride > 1.01:
        jump = 2 * stride * step + stride**2 * turn
        target = method.admitted(method.shaped(start + jump, origin), plain)
        if target is not None:
            return stride, target
        stride /= 2
    return 1.0, None


def _is_no_worse(result: Any, plain: Any) -> bool:
    least = plain.current_value - ROUNDING * abs(plain.current_value)
    return bool(
        result.status in (RUNNING, CONVERGED)
        and result.current_value >= least
        and len(getattr(result, "collapsed", ())) <= len(getattr(plain, "collapsed", ()))
    )
