"""Follow a formula's steps with no bracket, on the real line or in the complex plane.

A small step alone proves nothing: f must change sign across it, or the steps must be closing in.
Where real steps stall across a sign change, as in rounding noise, `narrow` takes over.

`f_other` holds the anchor: the start, then every 32nd point. A return to it is a cycle.
The state's own numbers are:

- `height`: abs(f) at the start, or the greater at two starts. It is negated to mark a state
  that `narrow` has taken over.
- `outward`: about how many steps in a row have led away from zero without shrinking.
- `setbacks`: how many steps have failed to lower abs(f).
"""

from typing import Any, TypeAlias

from streamopt.roots.bracketing import WIDE, narrow, split
from streamopt.roots.formulas import chandrupatla_point
from streamopt.roots.state import (
    CONVERGED,
    CYCLE,
    DIVERGED,
    EPS,
    INF,
    NAN,
    NAN_VALUE,
    NO_PROGRESS,
    RUNNING,
    TINY,
    ZERO_DERIVATIVE,
    Chooser,
    Slopes,
    Starts,
    State,
    Tolerances,
)
from streamopt.support.compilation import jitable

Steps: TypeAlias = tuple[float, float, float]
"""The lengths of the step before, the latest step and the next."""
Values: TypeAlias = tuple[Any, Any, float]
"""f before and after the latest step, and the size of f away from the root."""

ANCHOR_STEPS = 32
FARTHEST = 1e307  # Beyond it, Python's abs of a complex number may raise.
MOST_SETBACKS = 60.0
MOST_STEPS = 2000
"""Enough to follow a multiple root at zero until f underflows."""


@jitable(forceinline=True)
def launch(starts: Starts, fa: Any, fb: Any, tolerances: Tolerances) -> State:
    """The state before `x0` is evaluated. `x1`, if given, waits in `other`."""
    _, _, x0, x1 = starts
    count = -2 if x1 == x1 else -1
    return RUNNING, x0, NAN, NAN, x1, x0, NAN, count, 0, NAN, 0.0, 0.0


@jitable(forceinline=True)
def leap(state: State, fx: Any, slopes: Slopes, choose: Chooser, tolerances: Tolerances) -> State:
    """Take in the value at `x`, which becomes the estimate."""
    _, x, last, f_last, waiting, anchor, _, _, _, _, _, _ = state
    before, count, improved = state[6].real, state[7].real + 1, state[8].real
    height, outward, setbacks = state[9].real, state[10].real, state[11].real
    if height < 0.0:
        return _narrow_real(state, fx, tolerances)
    xtol, rtol, ftol = tolerances
    size, moved, residual, previous = abs(x), abs(x - last), abs(fx), abs(f_last)
    if count <= 0:
        height = previous if previous > residual else residual
    elif residual < previous:
        improved = count
    else:
        setbacks += 1.0
    outward = outward + 1.0 if size > abs(last) and moved >= 0.9 * before else 0.5 * outward

    if previous == 0.0:  # This was the look beyond a doubtful zero.
        code = DIVERGED if residual == 0.0 else CONVERGED
        return code, x, last, f_last, last, anchor, before, count, improved, height, 0.0, 0.0
    if residual <= ftol:
        code = CONVERGED if size < INF else DIVERGED
        # Far out on a tail, such as that of exp(-x), f rounds to zero with no root in sight.
        leapt = moved > size / 2.0**20 and (size > abs(last) or not moved <= 4.0 * before)
        sloping = slopes[0] != 0.0 and previous > height / 2.0**20
        if code == CONVERGED and residual == 0.0 and count > 0 and leapt and not sloping:
            code = RUNNING
        beyond, other = x + 16.0 * (x - last), (x if residual == 0.0 else last)
        return code, beyond, x, fx, other, anchor, moved, count, improved, height, 0.0, 0.0

    step = x - waiting if count < 0 else choose(x, fx, last, f_last, slopes)
    length, tolerance = abs(step), xtol + rtol * size
    code = RUNNING
    if not (residual < INF and size < FARTHEST):
        code = NAN_VALUE if residual != residual else DIVERGED
    elif count > 0 and (moved <= tolerance or moved <= size / 2.0**16 or residual >= previous):
        steps, values = (before, moved, length), (f_last, fx, height)
        # A slope turns a jump in f into a long step. With none, abs(f) must have come down.
        level = max(height, abs(slopes[0]) * WIDE * size)
        near_start = count <= ANCHOR_STEPS and abs(x - anchor) <= size / 16.0
        settled = stalled = False
        if not (fx / f_last).real < 0.0:
            settled = _closes_in(size, tolerance, steps, values)
        # Far out, where floats are too coarse for f, it looks like noise but has not come down.
        elif near_start or min(residual, previous) <= height / 1024.0:
            stuck = isinstance(x, complex) and setbacks >= 8.0
            settled = _straddles(size, tolerance, steps, (f_last, fx, level), stuck)
            stalled = isinstance(x, float) and _stalls(size, setbacks, moved, values)
        if settled or stalled:
            if previous < residual:
                x, fx, last, f_last = last, f_last, x, fx
            if not settled:
                middle = split(min(x.real, last.real), max(x.real, last.real), 0, NAN)
                mark = -16.0 * level  # Room for noise, of which a warm start has seen little.
                return code, middle, x, fx, last, f_last, moved, count, improved, mark, level, NAN
            code = CONVERGED
    if code == RUNNING:
        if not length < INF:
            code = NAN_VALUE if length != length else ZERO_DERIVATIVE
        elif setbacks >= 3.0 and abs(x - anchor) <= 4.0 * EPS * size and moved > size / 2.0**20:
            code = CYCLE
        elif setbacks >= MOST_SETBACKS or count >= MOST_STEPS:
            code = ZERO_DERIVATIVE if residual == previous == height else NO_PROGRESS
    if code > CONVERGED and outward >= 3.0 and residual != height and size >= 1.001 * abs(anchor):
        code = DIVERGED

    if count > 0 and count % ANCHOR_STEPS == 0:
        anchor = x
    following = waiting if count < 0 else x - step
    if following == x:  # Move by one float, so that f can show whether this is a root.
        following = x - (step / length if length > 0.0 else 1.0) * (0.625 * EPS * size + TINY)
    return code, following, x, fx, last, anchor, moved, count, improved, height, outward, setbacks


@jitable
def _straddles(size: float, tolerance: float, steps: Steps, values: Values, stuck: bool) -> bool:
    """Whether a step across which f turned round is short enough to end at a root."""
    (before, moved, _), (f_last, fx, level) = steps, values
    if 2.0 * (abs(fx) + abs(f_last)) > level:
        return False
    if moved <= tolerance and (moved <= 4.0 * EPS * size or moved < before):
        return True
    # The rounding errors of f can keep the steps above the tolerance for ever.
    return bool(abs(fx) >= abs(f_last) and moved <= size / (2.0**16 if stuck else 2.0**42))


@jitable
def _closes_in(size: float, tolerance: float, steps: Steps, values: Values) -> bool:
    """Whether the steps shrink towards a root within the tolerance, from one side."""
    (before, moved, length), (f_last, fx, height) = steps, values
    if fx == f_last or abs(fx) / abs(fx - f_last) * moved > 16.0 * tolerance:
        return False  # The values of f do not bear out the derivative.
    if moved <= tolerance and length < moved <= before:
        # Slow steps may lead to a multiple root, or only to a minimum of abs(f) above zero.
        vanishing = 4.0 * length < moved or abs(fx) <= EPS * height or moved <= 4.0 * EPS * size
        return vanishing and length <= tolerance * (1.0 - length / moved)
    return moved <= size / 2.0**20 and 2.0 * moved < before and length <= 0.25 * EPS * size


@jitable
def _stalls(size: float, setbacks: float, moved: float, values: Values) -> bool:
    """Whether the steps get nowhere across a sign change, which is then worth a bracket."""
    f_last, fx, height = values
    if setbacks >= 8.0:
        return bool(moved <= size / 16.0 or abs(fx) <= height / 2.0**20)
    return bool(abs(fx) >= abs(f_last) and (moved <= size / 1024.0 or abs(fx) <= height / 2.0**20))


# fmt: off
@jitable
def _narrow_real(s: State, fx: Any, tolerances: Tolerances) -> State:
    """`narrow`, in a form that also compiles for complex states, which never come here."""
    real = (s[0].real, s[1].real, s[2].real, s[3].real, s[4].real, s[5].real,
            s[6].real, s[7].real, s[8].real, -s[9].real, s[10].real, s[11].real)
    after = narrow(real, fx.real, (0.0, 0.0), chandrupatla_point, tolerances)
    return (*after[:9], -after[9], *after[10:])
# fmt: on
