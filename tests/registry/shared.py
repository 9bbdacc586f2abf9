"""Subjects for any optimiser, given as a function `(objective, space, seed=, ...) -> Stream`."""

import numpy as np

import streamopt as so
from streamopt.testing import Subject


def bumpy(x):
    return np.sum((x - 1) ** 2 - np.cos(3 * x), axis=-1)


def on_a_box(optimiser, *, vectorized=False, maximize=False, constrained=False, **options):
    sign = -1 if maximize else 1

    def build(trial):
        scale = trial.x_scale
        objective = trial.spy(lambda x: sign * trial.f_scale * bumpy(x / scale), rows=vectorized)
        return optimiser(
            so.vectorized(objective) if vectorized else objective,
            [(-5 * scale, 5 * scale), (0, 1.25 * scale), (-3 * scale, 40 * scale)],
            seed=trial.seed,
            maximize=maximize,
            constraints=[lambda x: x[0] / scale + 3] if constrained else None,
        )

    return Subject(
        build,
        value_of=lambda best: sign * bumpy(best),
        inside=lambda x: np.all((x >= [-5, 0, -3]) & (x <= [5, 1.25, 40])),
        unscaled=lambda best, trial: best / trial.x_scale,
        **options,
    )


NAMED_SPACE = {
    "rate": so.Real(1e-5, 10, log=True),
    "depth": so.Integer(1, 9),
    "kind": so.Choice(["a", "b", "c"]),
    "shift": (-1, 1),
}


def named_cost(p):
    return np.log(p["rate"] / 0.01) ** 2 + (p["depth"] - 4) ** 2 + (p["kind"] != "b") + p["shift"]


def on_a_named_space(optimiser, **options):
    def inside(p):
        whole = type(p["depth"]) is int and 1 <= p["depth"] <= 9
        return whole and 1e-5 <= p["rate"] <= 10 and p["kind"] in "abc" and abs(p["shift"]) <= 1

    def build(trial):
        scale = trial.x_scale
        cost = trial.spy(lambda p: trial.f_scale * named_cost(p | {"shift": p["shift"] / scale}))
        return optimiser(cost, NAMED_SPACE | {"shift": (-scale, scale)}, seed=trial.seed)

    def unscaled(p, trial):
        return [p["rate"], p["depth"], ord(p["kind"]), p["shift"] / trial.x_scale]

    return Subject(
        build,
        value_of=named_cost,
        inside=inside,
        unscaled=unscaled,
        **options,
    )
