"""Maximise x1^2 + x2^2 + x3^3 + x4^4 over the integers 1 ... 30, as the textbook does."""

import streamopt as so


def score(x):
    return x[0] ** 2 + x[1] ** 2 + x[2] ** 3 + x[3] ** 4


PROBLEM = so.Problem(score, [so.Integer(1, 30)] * 4, maximize=True)


def textbook(seed):
    return so.genetic_algorithm(
        PROBLEM,
        population=100,
        selection="roulette",
        crossover="two_point",
        crossover_rate=0.8,
        mutation="reset",
        mutation_rate=0.1,
        gene_rate=0,  # Exactly one gene of a mutated child.
        elite=0,  # The children replace the whole population.
        seed=seed,
    )


if __name__ == "__main__":
    streams = {"textbook": textbook(seed=1), "default": so.genetic_algorithm(PROBLEM, seed=1)}
    for settings, stream in streams.items():
        final = so.solve(stream, so.reached(838_800) | so.max_iterations(50_000))
        print(
            f"{settings} settings: {final.best_value:,.0f} at {final.best}, after "
            f"{final.iteration} generations and {final.evaluations:,} evaluations"
        )
