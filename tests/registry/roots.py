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


def curves(x):
    return np.array([x[0] ** 2 + x[1] ** 2 - 9, np.exp(x[0]) - 3 * x[1], x[0] * x[1] - 5])


def damped(method, count, value_of, **options):
    def build(trial):
        scale = trial.x_scale
        f = trial.spy(lambda x: trial.f_scale * curves(x / scale)[:count])
        return method(f, [0.5 * scale, 7 * scale], bounds=[(0.25 * scale, 8 * scale)] * 2)

    return Subject(
        build,
        value_of=lambda best: value_of(curves(best)[:count]),
        inside=lambda x: np.all((x >= 0.25) & (x <= 8)),
        unscaled=lambda best, trial: best / trial.x_scale,
        seeded=False,
        **options,
    )


def contraction(x):
    return np.array([1 + 0.9 * x[0] + 0.05 * np.sin(x[1]), 0.97 * x[1] + 0.01 * x[0]])


def iterated(*stages):
    def build(trial):
        scale = np.array([trial.x_scale, trial.f_scale])  # Each coordinate has its own units.
        g = trial.spy(lambda x: scale * contraction(x / scale))
        return so.pipe(so.fixed_point(g, scale * [1, 0]), *stages)

    return Subject(
        build,
        value_of=lambda best: np.linalg.norm(contraction(best) - best),
        inside=lambda x: np.all(np.isfinite(x)),
        invariant=lambda before, after: 0 <= before.slowest_rate <= after.slowest_rate < 1,
        unscaled=lambda best, trial: best / [trial.x_scale, trial.f_scale],
        seeded=False,
    )


SUBJECTS |= {
    "newton_system": damped(so.newton_system, 2, np.linalg.norm, invariant=None),
    "levenberg_marquardt": damped(so.levenberg_marquardt, 3, lambda r: r @ r),
    "fixed_point": iterated(),
    "fixed_point, Anderson": iterated(so.accelerated()),
    "fixed_point, SQUAREM": iterated(so.accelerated("squarem")),
}
