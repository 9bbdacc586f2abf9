"""The square root of ten, by annealing |x**2 - 10| with the textbook's schedule.

The size of the moves adapts to their acceptance rate, and so follows the temperature down.
"""

import streamopt as so


def square_root(square, start, seed):
    stream = so.simulated_annealing(
        lambda x: abs(x[0] ** 2 - square),
        [(0, None)],
        x0=[start],
        moves_per_temperature=10,
        seed=seed,
    )
    cooled = so.pipe(stream, so.cooling(so.geometric(20000, 0.993)))
    return so.solve(cooled, so.colder_than(1e-14)).best[0]


if __name__ == "__main__":
    print(f"sqrt(10) = {square_root(10, start=5.4, seed=1):.5f}")
