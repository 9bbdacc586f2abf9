from functools import partial

import numpy as np

import streamopt as so
from streamopt.testing import Subject
from tests.registry.shared import on_a_box, on_a_named_space

small = partial(so.genetic_algorithm, population=11)


def scheduled(*args, **options):
    stream = small(*args, selection="roulette", crossover="blend", mutation="gaussian", **options)
    return so.cooling(so.geometric(1.0, 0.9), field="mutation_rate")(stream)


def zigzag(x):
    return float(np.abs(np.diff(x)) @ np.arange(1, len(x)))


def on_whole_numbers(optimiser, space, inside):
    return Subject(
        lambda trial: optimiser(trial.spy(zigzag), space, seed=trial.seed),
        value_of=zigzag,
        inside=inside,
    )


SUBJECTS = {
    "reals": on_a_box(small),
    "generational": on_a_box(partial(small, elite=0), vectorized=True, constrained=True),
    "scheduled": on_a_box(scheduled, maximize=True),
    "named": on_a_named_space(small),
    "bits": on_whole_numbers(partial(small, elite=2), so.Bits(9), lambda x: set(x) <= {0, 1}),
    "permutations": on_whole_numbers(small, so.Permutation(7), lambda x: sorted(x) == [*range(7)]),
}
