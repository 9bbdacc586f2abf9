"""Routes for vehicles of limited capacity, by compiled moves of your own.

A plan is one long tour, in which each visit to the depot (stop 0) begins another vehicle's route.
A mild penalty lets the chain pass through overloaded plans, and `feasible=` keeps them from `best`.
"""

import numba
import numpy as np

import streamopt as so

CUSTOMERS, VEHICLES, CAPACITY = 30, 5, 36
PENALTY = 0.1
"""For each unit of overload: about the length of a short edge."""

_rng = np.random.default_rng(0)
PLACES = np.vstack([[0.5, 0.5], _rng.random((CUSTOMERS, 2))])
DEMANDS = np.append(0, _rng.integers(1, 10, CUSTOMERS))
DISTANCES = np.linalg.norm(PLACES[:, None] - PLACES, axis=2)


@numba.njit
def measured(plan):
    """The length and the total overload."""
    length, overload, load, here = 0.0, 0, 0, 0
    for stop in plan:
        length += DISTANCES[here, stop]
        if stop == 0:
            overload, load = overload + max(load - CAPACITY, 0), 0
        load, here = load + DEMANDS[stop], stop
    return length + DISTANCES[here, 0], overload + max(load - CAPACITY, 0)


@numba.njit
def energy(plan):
    length, overload = measured(plan)
    return length + PENALTY * overload


@numba.njit
def feasible(plan):
    return measured(plan)[1] == 0


@numba.njit
def neighbour(plan, rng):
    """Swap two stops, reverse the stretch between them, or carry one to the other."""
    plan, kind = plan.copy(), rng.integers(3)
    i, j = rng.integers(len(plan)), rng.integers(len(plan))
    while i != j:
        way = 1 if i < j else -1
        other = i + way if kind == 2 else j
        plan[i], plan[other] = plan[other], plan[i]
        if kind == 0 or abs(i - j) == 1:
            break
        i, j = i + way, j - way * (kind == 1)
    return plan


if __name__ == "__main__":
    start = np.append(np.arange(1, CUSTOMERS + 1), [0] * (VEHICLES - 1))
    routing = so.Neighbours(start=start, energy=energy, neighbour=neighbour, feasible=feasible)
    final = so.solve(so.simulated_annealing(routing, seed=1), so.max_evaluations(2e6))
    for route in np.split(final.best, np.flatnonzero(final.best == 0)):
        print(f"load {DEMANDS[route].sum():2} of {CAPACITY}:", *route[route > 0])
    print(f"length {final.best_value:.3f}")
