import itertools

import attrs
import numpy as np

import streamopt as so
from examples import poisson_mixture
from streamopt.testing import Subject
from tests.mixtures.shared import TYPES, blobs, joint, log_likelihood, matrices, with_missing

ROWS, LABELS = blobs(240, 3, 3)


def is_a_mixture(best):
    is_positive = np.all(np.linalg.eigvalsh(matrices(best)) > 0) and np.all(best.weights > 0)
    return is_positive and np.isclose(best.weights.sum(), 1)


def are_rates(parameters):
    return parameters[0] < 1 and min(parameters) > 0


def gaussian(
    rows, *stages, value_of=log_likelihood, steps=6, stream_of=so.gaussian_mixture, **options
):
    def scales(trial):
        alike = options.get("covariance") == "spherical"
        return np.array([trial.x_scale, *[trial.x_scale if alike else trial.f_scale] * 2])

    def build(trial):
        stream = stream_of(rows * scales(trial), 3, seed=trial.seed, **options)
        return so.pipe(stream, *stages)

    def unscaled(best, trial):
        by = scales(trial)
        return [*best.weights, *(best.means / by).flat, *(matrices(best) / by / by[:, None]).flat]

    return Subject(
        build,
        value_of=lambda best: value_of(best, rows),
        inside=is_a_mixture,
        unscaled=unscaled,
        steps=steps,
    )


def online(rows, k, **options):
    """The laws take steps again and out of order, so every batch is the same."""
    return so.online_mixture(itertools.repeat(rows), k, **options)


def takes_one_batch(before, after):
    """The overall mean of a mixture that EM has fitted is that of its rows."""
    means = [s.best.weights @ s.best.means for s in (before, after)]
    return after.rows == before.rows + 600 and np.allclose(*means)


def poisson(*stages):
    def build(trial):
        e_step = trial.spy(poisson_mixture.e_step)
        start = np.array(poisson_mixture.START)
        stream = so.expectation_maximization(
            e_step, lambda days: np.array(poisson_mixture.m_step(days)), start
        )
        return so.pipe(stream, *stages)

    return Subject(
        build, value_of=lambda best: poisson_mixture.e_step(best)[1], inside=are_rates, seeded=False
    )


def drawn_poisson(trial):
    return so.expectation_maximization(
        trial.spy(poisson_mixture.e_step),
        lambda days: np.array(poisson_mixture.m_step(days)),
        lambda rng: rng.uniform(0.1, [0.9, 2, 4]),
        seed=trial.seed,
    )


SUBJECTS = {
    **{kind: gaussian(ROWS, covariance=kind) for kind in TYPES},
    "hard": gaussian(
        ROWS,
        value_of=lambda best, rows: joint(best, rows).max(axis=1).sum(),
        assignment="hard",
        start="random",
    ),
    "missing values": gaussian(with_missing(ROWS), steps=3),
    "accelerated": gaussian(ROWS, so.accelerated()),
    "many blocks": gaussian(blobs(20_000, 3, 3)[0], steps=2),
    "online": attrs.evolve(
        gaussian(blobs(600, 3, 3)[0], stream_of=online), value_of=None, invariant=takes_one_batch
    ),
    "own model": poisson(),
    "own model, accelerated": poisson(so.accelerated()),
    "own model, drawn start": Subject(
        drawn_poisson, value_of=lambda best: poisson_mixture.e_step(best)[1], inside=are_rates
    ),
}
