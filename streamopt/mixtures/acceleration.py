"""SQUAREM (Varadhan and Roland 2008, scheme S3): two EM steps show where EM is heading."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streamopt.core.arrays import read_only
from streamopt.core.snapshot import S
from streamopt.core.status import CONVERGED, RUNNING
from streamopt.core.stream import Steering, Stream
from streamopt.mixtures.em import EM, ROUNDING
from streamopt.mixtures.parameters import mapped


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
        return functools.partial(_cycle, inner.algorithm, inner.step), inner.first


def _cycle(method: EM[Any], step: Callable[[Any], Any], snapshot: Any) -> Any:
    """The cycle's last E-step is `step`, so that the stages before this one act once."""
    plain = snapshot.changed(**method.visit(snapshot.proposed, snapshot))
    if not math.isfinite(plain.current_value):
        return step(snapshot.changed(evaluations=snapshot.evaluations + 1))
    movement = method.separation(plain.current, snapshot.current)
    reach = snapshot.memory.get("accelerated", 1.0)
    stride, target = _extrapolated(method, snapshot.current, plain, movement, reach)
    spent = snapshot.evaluations + 1
    longer = snapshot.memory.set("accelerated", 4 * reach if stride == reach else reach)
    if target is None:
        return step(plain.changed(evaluations=spent, movement=movement, memory=longer))
    spent += 1
    try:
        with np.errstate(all="ignore"):
            landed = plain.changed(**method.visit(target, plain))
            if math.isfinite(landed.current_value):
                # A jump stirs up the fast modes, so the steps after it would understate the rate.
                rate = max(plain.slowest_rate, 1 - 1 / stride)
                landed = landed.changed(
                    evaluations=spent, movement=math.inf, slowest_rate=rate, memory=longer
                )
                spent += 1
                result = step(landed)
                if _is_no_worse(result, plain):
                    return result
    except (ArithmeticError, ValueError):
        pass  # A user's model may refuse a point that plain EM would never visit.
    shorter = snapshot.memory.set("accelerated", max(1.0, reach / 4) if stride == reach else reach)
    return step(plain.changed(evaluations=spent, movement=movement, memory=shorter))


def _extrapolated(
    method: EM[Any], origin: Any, plain: Any, movement: float, reach: float
) -> tuple[float, Any]:
    """The stride, at most `reach`, and where it leads. None means to take the plain step."""
    path = origin, plain.current, method.admitted(plain.proposed, plain)
    if path[2] is None or reach == 1:
        return 1.0, None
    bend = 2 * method.separation(path[1], mapped(_midway, origin, path[2]))
    stride = movement / bend if movement < reach * bend else reach
    while stride > 1.01 and movement > 0:
        target = method.admitted(mapped(functools.partial(_along, stride), *path), plain)
        if target is not None:
            return stride, target
        stride /= 2
    return 1.0, None


def _midway(a: Any, c: Any) -> Any:
    return _locked((a + c) / 2)


def _along(stride: float, a: Any, b: Any, c: Any) -> Any:
    return _locked(a + (2 - stride) * stride * (b - a) + stride * stride * (c - b))


def _locked(value: Any) -> Any:
    return read_only(value) if isinstance(value, np.ndarray) else value


def _is_no_worse(result: Any, plain: Any) -> bool:
    least = plain.current_value - ROUNDING * abs(plain.current_value)
    return bool(
        result.status in (RUNNING, CONVERGED)
        and result.current_value >= least
        and len(getattr(result, "collapsed", ())) <= len(getattr(plain, "collapsed", ()))
    )
