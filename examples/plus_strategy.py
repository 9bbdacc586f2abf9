"""A (50+350) strategy with fixed Normal(0, 1) mutation, on Ackley's many-peaked function."""

import streamopt as so


def search(seed=1):
    stream = so.evolution_strategy(
        so.problems.ackley(2),
        parents=50,
        offspring=350,
        selection="plus",
        mutation="fixed",
        sigma=1.0,
        recombination="none",
        seed=seed,
    )
    return so.solve(stream, so.max_iterations(250))


if __name__ == "__main__":
    final = search()
    print(f"best {final.best.round(4)}, value {final.best_value:.4f}; the minimum is 0 at [0 0]")
