"""Eight queens with the textbook's move and schedule: how often, and how soon, is it solved?"""

import statistics
import time

import streamopt as so

QUEENS = so.problems.queens(8, move="textbook")


def trial(seed):
    return so.pipe(
        so.simulated_annealing(QUEENS, moves_per_temperature=150, seed=seed),
        so.cooling(so.geometric(5.0, 0.98)),
        so.until(so.reached(0) | so.colder_than(0.001)),
        so.last,
    )


def report(trials):
    began = time.perf_counter()
    finals = [trial(seed) for seed in range(trials)]
    seconds = time.perf_counter() - began
    solved = sum(final.best_value == 0 for final in finals)
    moves = statistics.mean(final.evaluations for final in finals)
    print(so.problems.board(finals[0].best))
    print(f"{solved} of {trials} solved, mean {moves:.0f} moves, in {seconds:.1f} s")


if __name__ == "__main__":
    report(trials=1000)
