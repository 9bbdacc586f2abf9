import numpy as np

import streamopt as so
from streamopt.testing import Subject
from tests.annealing.cases import attacking_pairs, sorting_moves, tour_length, unsortedness
from tests.registry.shared import on_a_box, on_a_named_space

POINTS = np.random.default_rng(0).random((30, 2))
COUPLINGS = np.triu(np.random.default_rng(1).normal(size=(40, 40)), 1)


def short(annealer, *stages, **options):
    def optimiser(*args, **given):
        return so.pipe(annealer(*args, moves_per_temperature=12, **options, **given), *stages)

    return optimiser


def is_an_order(best):
    return sorted(best) == [*range(len(best))]


def discrete(
    problem, value_of, inside, annealer=so.simulated_annealing, numbers=np.array, **options
):
    """A subject over `problem(trial)`, whose best solution is the same at any scale."""
    options = {"moves_per_temperature": 60} | options
    return Subject(
        lambda trial: annealer(problem(trial), seed=trial.seed, **options),
        value_of=value_of,
        inside=inside,
        unscaled=lambda best, trial: numbers(best),
        steps=16,
    )


def neighbours(trial):
    def neighbour(state, rng):
        return {"x": state["x"] + rng.normal(size=2)}

    def energy(state):
        return trial.f_scale * np.sum(state["x"] ** 2)

    return so.Neighbours(start={"x": np.full(2, 9.0)}, energy=energy, neighbour=neighbour)


reheated = so.cooling(so.reheating(so.adaptive(so.geometric(0.5, 0.7)), patience=2))

SUBJECTS = {
    "box": on_a_box(short(so.simulated_annealing), steps=30),
    "box, chains": on_a_box(
        short(so.simulated_annealing, chains=2), vectorized=True, maximize=True, constrained=True
    ),
    "box, reheated": on_a_box(short(so.simulated_annealing, reheated)),
    "box, injected": on_a_box(
        short(so.simulated_annealing, so.inject(lambda s: [s.best]), chains=2)
    ),
    "named": on_a_named_space(short(so.simulated_annealing)),
    "tempering, box": on_a_box(short(so.parallel_tempering, chains=3), constrained=True, steps=6),
    "moves": discrete(lambda trial: sorting_moves(trial.f_scale), unsortedness, is_an_order),
    "neighbours": discrete(
        neighbours, lambda best: np.sum(best["x"] ** 2), None, numbers=lambda best: best["x"]
    ),
    "queens": discrete(lambda trial: so.problems.queens(30), attacking_pairs, is_an_order),
    "tour": discrete(
        lambda trial: so.problems.tour(POINTS * trial.x_scale),
        lambda best: tour_length(POINTS, best),
        is_an_order,
    ),
    "tempering, ising, threads": discrete(
        lambda trial: so.problems.ising(COUPLINGS * trial.f_scale),
        lambda best: best @ COUPLINGS @ best,
        lambda best: set(best) <= {-1, 1},
        so.parallel_tempering,
        chains=3,
        moves_per_temperature=5000,
    ),
}
