"""What open methods share: follow a formula with no bracket, among real or complex numbers.

A method is a formula for the correction to take from the estimate. A small step alone proves
nothing: f must change sign across it, or the steps must be closing in. Where real steps stall
across a sign change, as in rounding noise, Chandrupatla's method takes over.

Of three steps in a row, `before` is the length of the first, `s.moved` that of the latest, and
`length` that of the next.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from streamopt.core.snapshot import Run
from streamopt.roots.bracketing import BESIDE, WIDE, narrow, split
from streamopt.roots.chandrupatla import chandrupatla_point
from streamopt.roots.state import (
    CONVERGED,
    CYCLE,
    DIVERGED,
    EPS,
    INF,
    NAN,
    NAN_VALUE,
    NO_PROGRESS,
    NORMAL,
    RUNNING,
    TINY,
    ZERO_DERIVATIVE,
    Method,
    Number,
    OpenState,
    Slopes,
    Starts,
    Tolerances,
)
from streamopt.support.compilation import jitable

Correction: TypeAlias = Callable[[OpenState, Slopes], Number]

ANCHOR_STEPS = 32
"""The longest cycle that is noticed."""
FARTHEST = 1e307
"""Beyond it, Python's abs of a complex number may raise."""
SLIGHT = 2.0**-20
"""The share of x, or of f's height, below which a step or a value is small."""
STUCK, MOST_SETBACKS = 8, 60
"""Setbacks after which steps are taken to be in rounding noise, and after which they end."""
MOST_STEPS = 2000
"""Enough to follow a multiple root at zero until f underflows."""
MOST_SHORTENED = 500
"""The step after which a point outside f's domain ends the search."""


def open_method(name: str, correction: Correction, starts_at: Callable[[Any], Starts]) -> Method:
    return Method(Run(name), OpenState, start, follow, correction, starts_at)


@jitable(forceinline=True)
def start(s: OpenState, starts: Starts, fa: Number, fb: Number, tolerances: Tolerances) -> None:
    """The state before `x0` is evaluated, with `x1` as the other point if it is given."""
    _, _, x0, x1 = starts
    s.code, s.count, s.improved = RUNNING, (-2 if x1 == x1 else -1), 0
    s.x, s.other, s.anchor = x0, x1, x0
    s.best = s.f_best = s.f_other = s.moved = s.height = s.level = s.hole = NAN
    s.outward, s.setbacks, s.enclosed = 0.0, 0, False
    s.slope, s.bend, s.doubtful = INF, 0.0, False


@jitable(forceinline=True)
def follow(
    s: OpenState, fx: Number, slopes: Slopes, correction: Correction, tolerances: Tolerances
) -> None:
    """The step: x becomes the estimate, and unless that ends the search, it is corrected."""
    if isinstance(fx, float):  # noqa: SIM102  Numba drops this branch for complex numbers.
        if s.enclosed:
            return narrow(s, fx, slopes, chandrupatla_point, tolerances)
    s.count += 1
    if s.f_best == 0.0:  # This was the look beyond a doubtful zero.
        flat = DIVERGED if s.count > 1 else ZERO_DERIVATIVE
        s.code, s.other = (flat if fx == 0.0 else CONVERGED), s.best
        return
    if not abs(fx) < INF and 0 < s.count < MOST_SHORTENED:  # The step left f's domain: halve it.
        halfway = 0.5 * s.best + 0.5 * s.x
        if halfway != s.x and halfway != s.best and abs(halfway) < FARTHEST:
            s.x = halfway
            return
    (xtol, rtol, ftol), x1, before = tolerances, s.other, s.moved
    _move(s, fx)
    size, residual = abs(s.best), abs(fx)
    if residual <= ftol:
        return _accept_unless_on_a_tail(s, before, slopes[0])

    step = s.best - x1 if s.count < 0 else correction(s, slopes)
    length, tolerance = abs(step), xtol + rtol * size
    short = s.moved <= tolerance or s.moved <= size / 2.0**16
    if s.count > 0 and (short or residual >= abs(s.f_other)) and residual < INF and size < FARTHEST:
        _look_for_root(s, before, length, slopes[0], tolerance)
        if s.enclosed or s.code == CONVERGED:
            return
    s.code = _diagnose(s, size, residual, length)

    if s.count > 0 and s.count % ANCHOR_STEPS == 0:
        s.anchor = s.best
    s.x = x1 if s.count < 0 else s.best - step
    if s.x == s.best:  # Move by one float, so that f can show whether this is a root.
        s.x = s.best - (step / length if length > 0.0 else 1.0) * (0.625 * EPS * size + TINY)


@jitable(forceinline=True)
def _move(s: OpenState, fx: Number) -> None:
    """Make x the estimate, and keep the tallies of progress."""
    moved, residual, previous = abs(s.x - s.best), abs(fx), abs(s.f_best)
    if s.count <= 0:
        s.height = previous if previous > residual else residual
    elif residual < previous:
        s.improved = s.count
    else:
        s.setbacks += 1
    outward = abs(s.x) > abs(s.best) and moved >= 0.9 * s.moved
    s.outward = s.outward + 1.0 if outward else 0.5 * s.outward
    s.other, s.f_other = s.best, s.f_best
    s.best, s.f_best, s.moved = s.x, fx, moved


@jitable(forceinline=True)
def _accept_unless_on_a_tail(s: OpenState, before: float, slope: Number) -> None:
    """Far out on a tail, as that of exp(-x), f rounds to zero with no root: so look beyond."""
    size = abs(s.best)
    s.code = CONVERGED if size < INF else DIVERGED
    if s.f_best == 0.0:
        leapt = s.moved > SLIGHT * size and (size > abs(s.other) or not s.moved <= 4.0 * before)
        sloping = abs(slope) >= NORMAL and (s.count <= 0 or abs(s.f_other) > SLIGHT * s.height)
        if s.code == CONVERGED and not sloping:
            if s.count <= 0:
                s.code, s.x = RUNNING, s.best + BESIDE * (size or 1.0)
            elif leapt:
                s.code, s.x = RUNNING, s.best + 16.0 * (s.best - s.other)
        s.other = s.best


@jitable(forceinline=True)
def _look_for_root(
    s: OpenState, before: float, length: float, slope: Number, tolerance: float
) -> None:
    """After a short or a fruitless step: converge, enclose a sign change, or do nothing."""
    size, residual, previous = abs(s.best), abs(s.f_best), abs(s.f_other)
    # A slope turns a jump in f into a long step. With none, abs(f) must have come down.
    level = max(s.height, abs(slope) * WIDE * size)
    near_start = s.count <= ANCHOR_STEPS and abs(s.best - s.anchor) <= size / 16.0
    settled = stalled = False
    if not (s.f_best / s.f_other).real < 0.0:
        settled = _closes_in(s, before, length, tolerance)
    # Far out, where floats are too coarse for f, it looks like noise but has not come down.
    elif near_start or min(residual, previous) <= s.height / 1024.0:
        is_real = isinstance(s.best, float)
        stuck = s.setbacks >= STUCK and not is_real
        settled = 2.0 * (residual + previous) <= level and _straddles(s, before, tolerance, stuck)
        stalled = is_real and _stalls(s)
    if (settled or stalled) and previous < residual:
        s.best, s.f_best, s.other, s.f_other = s.other, s.f_other, s.best, s.f_best
    if settled:
        s.code = CONVERGED
    elif stalled:
        s.enclosed, s.level = True, level
        s.height = 16.0 * level  # Room for noise, of which a warm start has seen little.
        s.x = split(min(s.best.real, s.other.real), max(s.best.real, s.other.real), 0, NAN)


@jitable
def _straddles(s: OpenState, before: float, tolerance: float, stuck: bool) -> bool:
    """Whether a step across which f turned round is short enough to end at a root."""
    size = abs(s.best)
    if s.moved <= tolerance and (s.moved <= 4.0 * EPS * size or s.moved < before):
        return True
    # The rounding errors of f can keep the steps above the tolerance for ever.
    in_noise = s.moved <= size / (2.0**16 if stuck else 2.0**42)
    return bool(in_noise and abs(s.f_best) >= abs(s.f_other))


@jitable
def _closes_in(s: OpenState, before: float, length: float, tolerance: float) -> bool:
    """Whether the steps shrink towards a root within the tolerance, from one side."""
    size, moved, residual = abs(s.best), s.moved, abs(s.f_best)
    if s.f_best == s.f_other or residual / abs(s.f_best - s.f_other) * moved > 16.0 * tolerance:
        return False  # The values of f do not bear out the derivative.
    if moved <= tolerance and length < moved <= before:
        # Slow steps may lead to a multiple root, or only to a minimum of abs(f) above zero.
        vanishing = 4.0 * length < moved or residual <= EPS * s.height or moved <= 4.0 * EPS * size
        return bool(vanishing and length <= tolerance * (1.0 - length / moved))
    return bool(moved <= SLIGHT * size and 2.0 * moved < before and length <= 0.25 * EPS * size)


@jitable
def _stalls(s: OpenState) -> bool:
    """Whether the steps get nowhere across a sign change, which is then worth a bracket."""
    size, low = abs(s.best), abs(s.f_best) <= SLIGHT * s.height
    if s.setbacks >= STUCK:
        return bool(low or s.moved <= size / 16.0)
    return bool(abs(s.f_best) >= abs(s.f_other) and (low or s.moved <= size / 1024.0))


@jitable(forceinline=True)
def _diagnose(s: OpenState, size: float, residual: float, length: float) -> int:
    """Why the steps cannot go on, or `RUNNING` if they can."""
    if not (residual < INF and size < FARTHEST):
        code = NAN_VALUE if residual != residual else DIVERGED
    elif not length < INF:
        code = NAN_VALUE if length != length else ZERO_DERIVATIVE
    elif s.setbacks >= 3 and abs(s.best - s.anchor) <= 4.0 * EPS * size and s.moved > SLIGHT * size:
        code = CYCLE
    elif s.setbacks >= MOST_SETBACKS or s.count >= MOST_STEPS:
        code = ZERO_DERIVATIVE if residual == abs(s.f_other) == s.height else NO_PROGRESS
    else:
        return RUNNING
    ran_away = s.outward >= 3.0 and residual != s.height and size >= 1.001 * abs(s.anchor)
    return DIVERGED if ran_away else code
