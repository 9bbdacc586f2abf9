"""The point with the least total distance to the corners of a square, with no tuning."""

import streamopt as so

CORNERS = [(0, 0), (0, 10000), (10000, 0), (10000, 10000)]

if __name__ == "__main__":
    stream = so.simulated_annealing(so.problems.geometric_median(CORNERS), seed=1)
    final = so.solve(stream, so.max_evaluations(5000))
    print(f"distance sum {final.best_value:.0f} at {final.best.round()}")
