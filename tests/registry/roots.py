import numpy as np

import streamopt as so
from streamopt.testing import Subject, never_widens

LEVELS = np.array([[0.5, 3.0, 40.0], [7.0, 11.0, 90.0]])


def cubic(x, level):
    return x**3 + x - level


def keeps_its_bracket(level):
    def invariant(before, after):
        signs = cubic(after.lower, level) * cubic(after.upper, level)
        return never_widens(before, after) and np.all(signs <= 0)

    return invariant


def subject(start, level, bracketed=True):
    """`start(f, fprime, scale, args)` builds the stream, on an x axis stretched by `scale`."""

    def build(trial):
        scale = trial.x_scale
        f = trial.spy(lambda x, c: trial.f_scale * cubic(x / scale, c), rows=np.ndim(level) > 0)
        return start(
            f, lambda x, c: trial.f_scale / scale * (3 * (x / scale) ** 2 + 1), scale, (level,)
        )

    return Subject(
        build,
        value_of=lambda best: cubic(best, level),
        inside=(lambda x: -3 <= x <= 700) if bracketed else None,
        invariant=keeps_its_bracket(level) if bracketed else None,
        unscaled=lambda best, trial: best / trial.x_scale,
        seeded=False,
        steps=24,
    )


def on_a_bracket(method):
    return lambda f, _, scale, args: method(f, -3 * scale, 700 * scale, args)


BRACKETED = {
    "bisection": on_a_bracket(so.bisection),
    "brent": on_a_bracket(so.brent),
    "chandrupatla": on_a_bracket(so.chandrupatla),
    "newton in a bracket": lambda f, fprime, scale, args: so.newton(
        f, 9 * scale, fprime, args, bracket=(-3 * scale, 700 * scale)
    ),
}
OPEN = {
    "newton": lambda f, fprime, scale, args: so.newton(f, 9 * scale, fprime, args),
    "newton with no derivative": lambda f, _, scale, args: so.newton(f, 9 * scale, args=args),
    "secant": lambda f, _, scale, args: so.secant(f, 9 * scale, 8 * scale, args),
}

SUBJECTS = {
    name + suffix: subject(start, level, name in BRACKETED)
    for name, start in (BRACKETED | OPEN).items()
    for suffix, level in [("", 5.0), (", batch", LEVELS)]
}
