"""Search outwards from a guess, on each side in turn, until f changes sign.

`best` and `other` are the outermost points so far, and the next point lies beyond `best`. The
state's own numbers are the guess, and the limits beyond `best` and beyond `other`.
"""

import math

from streamopt.roots.state import (
    CONVERGED,
    LARGEST,
    NAN,
    NAN_VALUE,
    NO_SIGN_CHANGE,
    RUNNING,
    Slopes,
    Starts,
    State,
    Tolerances,
)
from streamopt.support.compilation import jitable

MOST_STEPS = 512


@jitable
def plant(starts: Starts, fa: float, fb: float, tolerances: Tolerances) -> State:
    """The state before the guess is evaluated. `moved` holds the first stride."""
    low, high, x0, x1 = starts
    low, high = max(low, -LARGEST), min(high, LARGEST)
    ahead, behind = (high, low) if x1 < x0 else (low, high)
    return RUNNING, x0, x0, NAN, x0, NAN, abs(x1 - x0), -1, 0, x0, ahead, behind


@jitable
def grow(state: State, fx: float, slopes: Slopes, choose: None, tolerances: Tolerances) -> State:
    """Take in the value at `x`. A NaN becomes that side's limit."""
    code, x, edge, f_edge, other, f_other, stride, count, _, guess, limit, other_limit = state
    count += 1
    if count == 0:
        f_other = fx
    if fx != fx:
        code, limit = (NAN_VALUE if count == 0 else RUNNING), (edge if x == limit else x)
    elif fx == 0.0 and (count == 0 or (x == limit and abs(x) < LARGEST)):
        code, edge, f_edge, other, f_other = CONVERGED, x, fx, x, fx
    elif fx == 0.0:  # This may be an underflow: keep the sign, and look beyond.
        edge, f_edge = x, math.copysign(0.0, f_edge)
    elif count > 0 and math.copysign(1.0, fx) != math.copysign(1.0, f_edge):
        code, other, f_other = CONVERGED, x, fx
    else:
        edge, f_edge = x, fx
    if code == RUNNING:
        if other != other_limit:
            edge, f_edge, other, f_other = other, f_other, edge, f_edge
            limit, other_limit = other_limit, limit
        if edge == limit or count >= MOST_STEPS:
            code = NO_SIGN_CHANGE
        # Doubling is careful near the guess, and growing faster later reaches any magnitude.
        reach = max(stride, abs(edge - guess) * 2.0 ** (1.0 + count // 16))
        x = guess + math.copysign(reach, limit - edge)
        if not min(edge, limit) < x < max(edge, limit):
            # f may be singular at a limit, so that point comes last.
            x = 0.5 * edge + 0.5 * limit
            if x == edge or count >= MOST_STEPS - 4:
                x = limit
    return code, x, edge, f_edge, other, f_other, stride, count, count, guess, limit, other_limit
