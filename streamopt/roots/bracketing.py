"""What bracketing methods share: narrow a sign change, then tell a root from a pole or a jump.

In Chandrupatla's symbols, a is the newest point, b the bracket's other end, and c the end that a
replaced. A method is a formula that chooses the next point from these, or gives NaN to leave the
choice to `split`. Formulas use only ratios of values of f, whose scale so cannot overflow them.

A bracket within the tolerance is a root if f is about as steep beside it as across it. If not, the
search goes on, to adjacent floats if need be, and accepts a rise that keeps shrinking or varies as
rounding noise does. An end at which f is 0 costs one more point beside it: underflow is no root.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

from streamopt.core.snapshot import Run
from streamopt.roots.state import (
    CONVERGED,
    EPS,
    INF,
    JUMP,
    NAN,
    NAN_VALUE,
    NO_SIGN_CHANGE,
    NORMAL,
    POLE,
    RUNNING,
    TINY,
    Bracket,
    Method,
    Slopes,
    Starts,
    Tolerances,
)
from streamopt.support.compilation import jitable

Points: TypeAlias = tuple[float, float, float, float, float, float]
"""a, f(a), b, f(b), c, f(c)."""
Formula: TypeAlias = Callable[[Bracket, Points, float, Slopes], float]
"""The next point, from the state, the points, half the tolerance, and the slopes at a."""

PATIENCE = 100
"""Steps after which `split` chooses every point. It closes any bracket in under 90 more."""
WIDE, TIGHT = 2.0**-20, 2.0**-40
"""Widths relative to the root. From one to the other, the rise of a continuous f shrinks."""
FAR_ABOVE = 1024.0
"""A ratio of two rises that neither a curve in f nor its rounding errors would explain."""
NOISE = 2.0**-23
"""The largest share of f's height that passes for rounding error: that of single precision."""
BESIDE = 2.0**-16
"""A share of x that is small, yet clears the rounding errors of single precision."""
COARSE, NARROW = 2.0**-10, 2.0**-18
"""Shares of x: the widest stairs that rounding makes, with cancellation and without."""
STRAIGHT = 2.0**-10
"""The greatest `bend` of a side that counts as a line."""


def bracketing_method(name: str, begin: Callable[..., None], formula: Formula) -> Method:
    return Method(Run(name), Bracket, begin, narrow, formula)


@jitable(forceinline=True)
def enclose(
    s: Bracket, starts: Starts, fa: float, fb: float, tolerances: Tolerances, least_share: float
) -> None:
    """Start from the ends a and b. The first point is `x0` if given.

    If not, it is on the line through the ends, but `least_share` of the width from the nearer.
    """
    a, b, x, _ = starts
    size_a, size_b = abs(fa), abs(fb)
    if size_b > size_a or fb != fb:
        a, fa, size_a, b, fb, size_b = b, fb, size_b, a, fa, size_a
    height = size_a + size_b if size_a < INF else size_b if size_b < INF else 0.0
    s.code, s.count, s.improved = RUNNING, -1, 0
    if x != x:
        share = size_b / height if least_share * height < size_b < height else least_share
        x, s.count = share * a + (1.0 - share) * b, 0
    s.doubtful = False
    if size_b == tolerances[2] == 0.0 and TINY + 4.0 * EPS * abs(b) < abs(a - b) and fa == fa:
        s.doubtful = True
        x = b + math.copysign(max(BESIDE * min(abs(a - b), abs(b) or 1.0), EPS * abs(b)), a - b)
    elif size_b <= tolerances[2]:
        s.code, a, fa = CONVERGED, b, fb
    elif fa != fa or not abs(x) < INF:
        s.code, x = NAN_VALUE, a
    elif (fa < 0.0) == (fb < 0.0):
        s.code = NO_SIGN_CHANGE
    elif abs(a - b) <= 4.0 * EPS * abs(b) + TINY:
        s.doubtful, x = True, b + math.copysign(BESIDE * abs(b) + NORMAL, b - a)
    s.x, s.best, s.f_best = x, b, fb
    s.other, s.f_other, s.moved = a, fa, NAN
    s.height, s.level, s.hole = height, height, NAN
    s.slope, s.bend = INF, 0.0


@jitable(forceinline=True)
def narrow(s: Bracket, fa: float, slopes: Slopes, formula: Formula, tolerances: Tolerances) -> None:
    """The step: a replaces the end at which f has its sign, and the formula chooses anew."""
    s.count += 1
    if s.doubtful:
        return _look_past_zero(s, fa) if s.f_best == 0.0 else _look_outside(s, fa)
    if fa != fa:
        return _sidestep(s)
    xtol, rtol, ftol = tolerances
    a, b, fb = s.x, s.other, s.f_other
    c, fc = s.best, s.f_best
    s.moved = run = abs(a - c)
    if (fa < 0.0) != (fc < 0.0):
        b, c, run = c, b, abs(a - b)
        fb, fc = fc, fb

    size_a, size_b = abs(fa), abs(fb)
    if size_a <= size_b or size_a <= ftol:
        s.best, s.f_best, s.improved = a, fa, s.count
        s.other, s.f_other = b, fb
    else:
        s.best, s.f_best = b, fb
        s.other, s.f_other = a, fa
    if size_a <= ftol:
        return _accept(s)

    lower, upper = (a, b) if a < b else (b, a)
    size, width = abs(s.best), upper - lower
    wide = WIDE * size
    if width > wide:
        if size_a + size_b < INF:
            s.level = size_a + size_b
    elif run <= TIGHT * size and size_a < 0.98 * abs(fc) and s.level < s.height:
        s.level = s.height  # Over so few floats a root or noise can fall, but no pole or jump.
    if run > wide:
        s.slope = (abs(fc) - size_a) / run
        if fa == fc and _is_own_stair(run, width, size_a + size_b, size):
            s.height = min(s.height, size_a + size_b)
    elif run > TIGHT * size or (run > TIGHT / 64.0 * size and 64.0 * run * s.slope > size_a):
        slope = (abs(fc) - size_a) / run
        if 0.0 < s.slope < INF:  # Less what the rounding of x explains.
            bend = abs(slope / s.slope - 1.0) - 4.0 * EPS * size / run
            s.bend = bend if bend > s.bend else s.bend
        s.slope = slope

    x, tolerance = NAN, xtol + rtol * size
    if width <= tolerance:
        s.code = _judge(s, (a, fa, b, fb, c, fc))
    elif s.count < PATIENCE:
        # A step of at least the margin crosses a root that is nearer, which closes the bracket.
        margin = 0.5 * tolerance
        x = formula(s, (a, fa, b, fb, c, fc), margin, slopes)
        x = lower + margin if x < lower + margin else upper - margin if x > upper - margin else x
    s.x = x if lower < x < upper or s.code != RUNNING else split(lower, upper, s.count, s.hole)


@jitable
def split(lower: float, upper: float, count: int, hole: float) -> float:
    """Bisect: by length at first, and more nearly in floating-point order as `count` grows."""
    if lower < 0.0 < upper:
        if hole != 0.0:
            return 0.0
        near, far = 0.0, (upper if upper > -lower else lower)
    elif upper > 0.0:
        near, far = lower, upper
    else:
        near, far = upper, lower
    if count < 6 or abs(far) < 8.0 * abs(near) + 8.0 * TINY:
        return near + 0.5 * (far - near)
    geometric = math.sqrt(abs(far)) * math.sqrt(max(abs(near), TINY))
    return math.copysign(max(geometric, abs(far) * 0.5 ** (count * count // 16.0)), far)


@jitable(forceinline=True)
def _accept(s: Bracket) -> None:
    """End at a point where f is small enough. An exact zero closes the bracket."""
    s.code = CONVERGED
    if s.f_best == 0.0:
        s.other, s.f_other = s.best, s.f_best


@jitable
def _is_own_stair(run: float, width: float, rise: float, size: float) -> bool:
    """Whether f is flat over too long a run for rounding, so that its stairs set its scale."""
    return run > (COARSE if width > 4.0 * run or _is_last_bits(rise) else NARROW) * size + WIDE


@jitable
def _is_last_bits(rise: float) -> bool:
    """Whether a rise is what cancellation leaves: a small multiple of a small power of two."""
    return rise < 2.0**-8 and math.frexp(rise)[0] * 1024.0 % 1.0 == 0.0


@jitable
def _judge(s: Bracket, points: Points) -> int:
    """What a bracket within the tolerance holds. In doubt it runs on, to adjacent floats."""
    a, fa, b, fb, c, fc = points
    rise, width = abs(fa - fb), abs(a - b)
    tight = width <= TIGHT * abs(a)
    # The sides run straight up to a true jump. A rounded term bends them by its share in f.
    breaks_a_line = (
        FAR_ABOVE * abs(fa - fc) < rise
        and s.bend < STRAIGHT
        and 0.0 < (TIGHT + 2.0 * NOISE * s.bend) * abs(a) * s.slope < rise
    )
    # Rounding errors near a pole can pass for anything, but f never comes down there.
    if rise < INF and (rise <= s.height or FAR_ABOVE * rise <= s.level):
        if tight and 2.0 * rise <= s.level and not breaks_a_line:
            return CONVERGED
        if a != c and rise * (abs(c - a) / width) <= 4.0 * (abs(fc) - abs(fa)) < INF:
            return CONVERGED  # f is about as steep beside the bracket as across it.
    middle = a + 0.5 * (b - a)
    if middle != a and middle != b:
        return RUNNING
    if rise == INF or rise > FAR_ABOVE * s.level:
        return POLE
    # Rounding errors in f make stairs or noise, while the sides of a true jump slope smoothly.
    smooth = 0.0 < abs(rise - s.level) < rise / 64.0
    noise = NOISE * s.height * (16.0 if fa == fc and _is_last_bits(rise) else 1.0)
    if tight and not (smooth or breaks_a_line) and rise <= noise:
        return CONVERGED
    return POLE if rise > FAR_ABOVE * s.height or abs(fa) > 1.001 * abs(fc) else JUMP


@jitable
def _look_past_zero(s: Bracket, fa: float) -> None:
    """f is 0 at the end `best`. That is a root if f is not 0 beside it, and may else be underflow.

    Bisection then seeks a sign change, or failing that, the edge of the stretch of zeros.
    """
    a, is_beside = s.x, s.moved != s.moved
    s.moved = abs(a - s.best)
    if is_beside and not abs(fa) < NORMAL:
        return _accept(s)
    if fa != fa:
        s.code = NAN_VALUE
    elif fa == 0.0:
        s.best = a
    elif s.f_other != 0.0 and (fa < 0.0) != (s.f_other < 0.0):
        s.best, s.f_best, s.doubtful = a, fa, False
        s.height = s.level = s.height + abs(fa)
    else:
        s.slope, s.height = fa - s.f_other, max(s.height, abs(fa))
        s.other, s.f_other = a, fa
    lower, upper = (s.best, s.other) if s.best < s.other else (s.other, s.best)
    s.x = split(lower, upper, s.count, NAN)
    if s.doubtful and not lower < s.x < upper:
        # f slopes or jumps to a true zero, but rounds to zero by a small flat stair.
        if s.f_other != 0.0 and (s.slope != 0.0 or abs(s.f_other) > NOISE * s.height):
            return _accept(s)
        s.code = NO_SIGN_CHANGE


@jitable
def _look_outside(s: Bracket, fa: float) -> None:
    """With no point between the ends, only one beyond them can show whether f comes down."""
    if not abs(fa) < 2.0 * abs(s.f_best - s.f_other):
        s.code = CONVERGED
    else:
        s.code = POLE if abs(s.f_best) > 2.0 * abs(fa) else JUMP


@jitable
def _sidestep(s: Bracket) -> None:
    """Go round a lone NaN, such as sin(x) / x has at 0. One at another point ends the search."""
    farther = s.best if abs(s.x - s.best) >= abs(s.x - s.other) else s.other
    beside, rise = 0.5 * s.x + 0.5 * farther, abs(s.f_best - s.f_other)
    closed = beside == s.x or beside == farther
    if (s.hole != s.hole or s.hole == s.x) and not closed:
        s.hole, s.x = s.x, beside
    elif rise > FAR_ABOVE * s.height:
        s.code = POLE
    else:
        s.code = JUMP if closed and 2.0 * rise > s.level else NAN_VALUE
