"""What names and constraints add to an optimiser's own cost for each evaluation."""

import time
import timeit
from collections import defaultdict

import numpy as np
from scipy.optimize import LinearConstraint

import streamopt as so
from tests.benchmarks.harness import duration, main

BOX = [(-5, 5)] * 10
NAMED = {f"x{i}": bounds for i, bounds in enumerate(BOX)}
MIXED = NAMED | {
    "x0": so.Real(1e-3, 5, log=True),
    "x1": so.Integer(-5, 5),
    "x2": so.Choice([0.0, 1.0, 2.0]),
}
STEPS = {
    so.cma_es: 100,
    so.differential_evolution: 50,
    so.genetic_algorithm: 50,
    so.evolution_strategy: 30,
    so.one_plus_one: 500,
    so.simulated_annealing: 10,
}


def sphere(x):
    return float(x @ x)


def named_sphere(p):
    return sum([value * value for value in p.values()])


def limit(x):
    return 1 - x[0]


def seconds_in(functions, candidate):
    timers = [
        timeit.Timer("f(x)", timer=time.process_time, globals={"f": f, "x": candidate})
        for f in functions
    ]
    return sum(timer.timeit(3000) for timer in timers) / 3000


def interfaces(options):
    # Annealing compiles its sweep only once a process has made this many moves.
    so.solve(so.simulated_annealing(sphere, BOX, seed=1), so.max_evaluations(100_000))
    cases = {
        "plain": (sphere, BOX, None, []),
        "named": (named_sphere, NAMED, None, []),
        "named and mixed": (named_sphere, MIXED, None, []),
        "an inequality": (sphere, BOX, limit, [limit]),
        "SciPy's dict": (sphere, BOX, {"type": "ineq", "fun": limit}, [limit]),
        "LinearConstraint": (sphere, BOX, LinearConstraint(np.eye(10)[0], lb=1), []),
    }
    for optimiser, steps in STEPS.items():
        whole, theirs = defaultdict(list), defaultdict(list)
        for _ in range(25):
            for name, (objective, space, constraints, others) in cases.items():
                stream = optimiser(objective, space, constraints=constraints, seed=1)
                first, began = next(stream), time.process_time()
                spent = so.solve(stream, so.max_iterations(steps)).evaluations - first.evaluations
                whole[name].append((time.process_time() - began) / spent)
                theirs[name].append(
                    seconds_in(
                        [objective, *others],
                        so.Problem(None, space).space.decode(np.ones((1, 10)))[0],
                    )
                )
        print(optimiser.__name__)
        own = {name: min(whole[name]) - min(theirs[name]) for name in cases}
        for name, cost in own.items():
            print(
                f"  {name:<18}{duration(cost):>10}   {cost / own['plain']:.2f}x plain (target 2x)"
            )


if __name__ == "__main__":
    main(interfaces)
