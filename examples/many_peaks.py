"""The highest of many peaks in one dimension, by annealing."""

import math

import streamopt as so


def height(x):
    return x * math.sin(10 * math.pi * x) + 1


def highest_peak(seed):
    return so.pipe(
        so.simulated_annealing(
            lambda x: height(x[0]), [(-1, 2)], maximize=True, moves_per_temperature=10, seed=seed
        ),
        so.cooling(so.geometric(2000, 0.99)),
        so.until(so.colder_than(1e-6)),
        so.last,
    )


if __name__ == "__main__":
    final = highest_peak(seed=1)
    print(f"highest peak {final.best_value:.4f} at x = {final.best[0]:.4f}")
