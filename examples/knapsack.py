"""Pack the most valuable of 50 items within a weight limit: bits under a constraint."""

import numpy as np

import streamopt as so

rng = np.random.default_rng(7)
WEIGHTS, PRICES = rng.integers(1, 60, (2, 50))
LIMIT = 500

if __name__ == "__main__":
    stream = so.genetic_algorithm(
        so.vectorized(lambda packed: packed @ PRICES),
        so.Bits(50),
        constraints=so.vectorized(lambda packed: packed @ WEIGHTS - LIMIT),
        maximize=True,
        seed=1,
    )
    final = so.solve(stream)
    print(f"value {final.best_value:.0f}, weight {final.best @ WEIGHTS} of {LIMIT}")
    print("items", *np.flatnonzero(final.best))
