"""Follow a formula's steps with no bracket, on the real line or in the complex plane.

A small step alone proves nothing: f must change sign across it, or the steps must be closing in.

`f_other` holds an earlier point, by which a cycle is recognised. The state's own numbers are:

- `height`: abs(f) at the start.
- `outward`: about how many steps in a row have led away from zero without shrinking.
- `setbacks`: how many steps have failed to lower abs(f).
"""

from typing import Any

from streamopt.core.compilation import rule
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

MOST_SETBACKS = 60.0
MOST_STEPS = 2000.0
"""Enough to follow a multiple root at zero until f underflows."""


@rule(forceinline=True)
def launch(starts: Starts, fa: Any, fb: Any, tolerances: Tolerances) -> State:
    """The state before `x0` is evaluated. `x1`, if given, waits in `other`."""
    _, _, x0, x1 = starts
    count = -2.0 if x1 == x1 else -1.0
    return RUNNING, x0, NAN, NAN, x1, NAN, NAN, count, 0.0, NAN, 0.0, 0.0


@rule(forceinline=True)
def leap(state: State, fx: Any, slopes: Slopes, choose: Chooser, tolerances: Tolerances) -> State:
    """Take in the value at `x`, which becomes the estimate."""
    _, x, last, f_last, waiting, anchor, _, _, _, _, _, _ = state
    before, count, improved = state[6].real, state[7].real + 1.0, state[8].real
    height, outward, setbacks = state[9].real, state[10].real, state[11].real
    xtol, rtol, ftol = tolerances
    size, moved, residual, previous = abs(x), abs(x - last), abs(fx), abs(f_last)
    if height != height:
        height = residual
    elif residual < previous:
        improved = max(count, 0.0)
    else:
        setbacks += 1.0
    outward = outward + 1.0 if size > abs(last) and moved >= 0.9 * before else 0.5 * outward

    if residual <= ftol:
        # Far out on a tail, such as that of exp(-x), f rounds to zero with no root in sight.
        faded = outward >= 3.0 and moved > size / 2.0**20 and previous <= height / 2.0**40
        code = DIVERGED if faded and residual == 0.0 else CONVERGED
        other = x if residual == 0.0 else last
        return code, x, x, fx, other, anchor, moved, count, improved, height, outward, setbacks

    step = x - waiting if count < 0.0 else choose(x, fx, last, f_last, slopes)
    length, tolerance = abs(step), xtol + rtol * size
    code = RUNNING
    if not (residual < INF and size < INF):
        code = NAN_VALUE if residual != residual else DIVERGED
    elif moved <= tolerance or moved <= size / 1024.0:
        crossed = (fx / f_last).real < 0.0
        if _settled(crossed, size, before, moved, length, tolerance, residual, previous, height):
            code = CONVERGED
            if previous < residual:
                x, fx, last = last, f_last, x
    if code == RUNNING:
        if not length < INF:
            code = NAN_VALUE if length != length else ZERO_DERIVATIVE
        elif setbacks >= 3.0 and abs(x - anchor) <= 4.0 * EPS * size and moved > size / 2.0**20:
            code = CYCLE
        elif setbacks >= MOST_SETBACKS or count >= MOST_STEPS:
            code = ZERO_DERIVATIVE if residual == previous == height else NO_PROGRESS
    if code > CONVERGED and outward >= 3.0 and residual != height:
        code = DIVERGED

    if count % 16.0 == 2.0:
        anchor = x
    following = waiting if count < 0.0 else x - step
    if following == x:  # Move by one float, so that f can show whether this is a root.
        following = x - (step / length if length > 0.0 else 1.0) * (0.625 * EPS * size + TINY)
    return code, following, x, fx, last, anchor, moved, count, improved, height, outward, setbacks


@rule
def _settled(
    crossed: bool,
    size: float,
    before: float,
    moved: float,
    length: float,
    tolerance: float,
    residual: float,
    previous: float,
    height: float,
) -> bool:
    """Whether a small step ended at a root. `before`, `moved` and `length` are steps in a row."""
    if crossed:
        if moved <= tolerance and (moved <= 4.0 * EPS * size or moved < before):
            return residual <= height or moved <= 4.0 * EPS * size
        # The rounding errors of f can keep the steps above the tolerance for ever.
        if residual >= previous and (moved <= size / 2.0**42 or residual <= height / 2.0**20):
            return True
    if moved <= tolerance and length < moved <= before:
        # Slow steps may lead to a multiple root, or only to a minimum of abs(f) above zero.
        vanishing = 4.0 * length < moved or residual <= EPS * height or moved <= 4.0 * EPS * size
        return vanishing and length <= tolerance * (1.0 - length / moved)
    return moved <= size / 2.0**20 and 2.0 * moved < before and length <= 0.25 * EPS * size
