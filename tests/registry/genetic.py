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
        lambda trial: optimiser(
            trial.spy(lambda x: trial.f_scale * zigzag(x)), space, seed=trial.seed
        ),
        value_of=zigzag,
        inside=inside,
        unscaled=lambda best, trial: best,
    )


SUBJECTS = {
    "reals": on_a_box(small),
    "generational": on_a_box(partial(small, elite=0), vectorized=True, constrained=True),
    "scheduled": on_a_box(scheduled, maximize=True),
    "named": on_a_named_space(small),
    "bits": on_whole_numbers(partial(small, elite=2), so.Bits(9), lambda x: set(x) <= {0, 1}),
    "permutations": on_whole_numbers(small, so.Permutation(7), lambda x: sorted(x) == [*range(7)]),
}


def archipelago(*args, seed, **options):
    members = small, scheduled, so.differential_evolution
    return so.islands([member(*args, **options) for member in members], every=2, seed=seed)


def trade_off(x):
    return np.array([x[0] ** 2 + x[1], (x[0] - 2) ** 2 + x[1]])


def on_two_objectives(join, method=so.nsga2, **options):
    def build(trial):
        scale = trial.x_scale
        objective = trial.spy(lambda x: trial.f_scale * trade_off(x / scale))
        space = [(-5 * scale, 5 * scale), (0, scale)]
        scaled = {name: trial.f_scale * np.array(point) for name, point in options.items()}
        stream = method(objective, space, population=11, seed=trial.seed, **scaled)
        return join(stream, trial.seed)

    def volume(front):
        return so.hypervolume([trade_off(x) for x in front], options["reference"])

    return Subject(
        build,
        value_of=volume if options else None,
        inside=lambda x: abs(x[0]) <= 5 and 0 <= x[1] <= 1,
        unscaled=lambda front, trial: front / trial.x_scale,
    )


SUBJECTS |= {
    "nsga2": on_two_objectives(lambda stream, seed: stream),
    "nsga2, with a reference": on_two_objectives(lambda stream, seed: stream, reference=[9, 9]),
    "nsga3": on_two_objectives(lambda stream, seed: stream, so.nsga3, reference=[9, 9]),
    "islands": on_a_box(archipelago, constrained=True, steps=5),
    "islands of nsga2": on_two_objectives(
        lambda stream, seed: so.islands([stream] * 2, every=1, seed=seed), reference=[9, 9]
    ),
}
