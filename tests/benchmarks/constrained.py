"""The 24 constrained problems of CEC2006, and fronts in many objectives, against pymoo."""

import statistics
import time
from itertools import product

import numpy as np
from scipy.optimize import NonlinearConstraint

import streamopt as so
from tests.benchmarks.harness import main

BUDGET, SEEDS = 200_000, (1, 2, 3)
TOLERANCE = 1e-4  # The competition's, for equalities and for success.


def cec2006_problems():
    from pymoo.problems import get_problem

    return {f"g{number}": get_problem(f"g{number}") for number in range(1, 25)}


def outputs(theirs, x):
    """The objective, inequalities and equalities, without the cost of pymoo's wrapper."""
    out = {"G": [], "H": []}
    with np.errstate(all="ignore"):
        theirs._evaluate(x, out)
    stacked = {k: np.column_stack(v) if isinstance(v, list) and v else v for k, v in out.items()}
    return [np.reshape(stacked[key], (len(x), -1)) for key in "FGH"]


def posed(theirs):
    """Equalities are given as such, so we do not gain from the tolerance as pymoo does."""
    both = so.vectorized(lambda x: np.hstack(outputs(theirs, x)[1:]))
    lower = [-np.inf] * theirs.n_ieq_constr + [0] * theirs.n_eq_constr
    return so.Problem(
        so.vectorized(lambda x: outputs(theirs, x)[0]),
        list(zip(theirs.xl, theirs.xu, strict=True)),
        constraints=NonlinearConstraint(both, lower, 0),
    )


def gap(theirs, x):
    """How far `x` is above the best known value, relatively; infinite if it is infeasible."""
    if x is None:
        return np.inf
    value, above, off = outputs(theirs, np.array([x], float))
    best = theirs.pareto_front().item()
    feasible = (above <= 0).all() and (abs(off) <= TOLERANCE).all()
    return (value.item() - best) / max(abs(best), 1) if feasible else np.inf


def best_of(run, *arguments, **options):
    try:
        return run(*arguments, **options)
    except so.Failed as failure:
        return failure.snapshot


def our_ga(theirs, seed):
    """The snapshots once the budget is spent: in calls of the constraints, and in evaluations."""
    early = None
    for final in so.until(so.max_evaluations(BUDGET))(
        so.genetic_algorithm(posed(theirs), seed=seed)
    ):
        early = final if final.constraint_calls <= BUDGET else early
    return early, final


def pymoo_ga(theirs, seed):
    from pymoo.algorithms.soo.nonconvex.ga import GA
    from pymoo.optimize import minimize

    return minimize(theirs, GA(100), ("n_eval", BUDGET), seed=seed).X


def cec2006(options):
    """pymoo takes about five minutes. It pays an evaluation for each call of the constraints."""
    print(f"CEC2006 through the GA: the gap to the best known value, {BUDGET:,} evaluations")
    gaps = []
    for name, theirs in cec2006_problems().items():
        early, final = our_ga(theirs, seed=1)
        found = [gap(theirs, x) for x in (final.best, early.best, pymoo_ga(theirs, seed=1))]
        gaps.append(found)
        print(
            f"  {name:<4} ours {found[0]:9.2g}, or {found[1]:9.2g} at as many constraint calls;  "
            f"pymoo {found[2]:9.2g}",
            flush=True,
        )
    *ours, peer = np.maximum(np.transpose(gaps), TOLERANCE)  # All successes are level.
    level, by_calls = (ours <= peer).sum(axis=1)
    print(f"  at least as good on {level} of 24 (target 20), and by constraint calls on {by_calls}")
    print(f"  solved: ours {(ours[0] == TOLERANCE).sum()}, pymoo {(peer == TOLERANCE).sum()}")


def equality(options):
    def bowl(x):
        return x @ x

    for kind, function in {"linear": np.sum, "curved": lambda x: np.sum((x - 0.2) ** 2)}.items():
        for method, target in [(so.cma_es, 30), (so.one_plus_one, 100)]:
            on_it, costs = NonlinearConstraint(function, 1, 1), []
            for _ in range(7):
                began = time.process_time()
                stream = method(bowl, [(-5, 5)] * 10, constraints=on_it, seed=1)
                final = so.solve(stream, so.max_evaluations(1000))
                costs.append((time.process_time() - began) / final.evaluations)
            print(
                f"A {kind} equality in {method.__name__}, n=10: {min(costs) * 1e6:.0f} µs and "
                f"{final.constraint_calls / final.evaluations:.1f} constraint calls for each "
                f"evaluation, both functions included (target {target} µs)"
            )


TUNED_ON = ("dtlz1", "dtlz2", "dtlz3", "dtlz4", "dtlz7", "wfg2", "wfg4", "wfg6")
HELD_OUT = ("dtlz5", "dtlz6", "wfg1", "wfg3", "wfg5", "wfg7", "wfg8", "wfg9")
SHAPES = {3: (12, 400), 5: (6, 600), 8: (3, 750)}
"""By objectives: the partitions of the simplex, which set the population, and the generations."""


def tradeoff(name, objectives):
    """The problem, and the worst values on its true front."""
    from pymoo.problems import get_problem

    if name.startswith("wfg"):
        theirs = get_problem(
            name, n_var=2 * (objectives - 1) + 20, n_obj=objectives, k=2 * (objectives - 1)
        )
        return theirs, 2.0 * np.arange(1, objectives + 1)
    size = objectives - 1 + {"dtlz1": 5, "dtlz7": 20}.get(name, 10)
    nadir = np.full(objectives, 0.5 if name == "dtlz1" else 1.0)
    nadir[-1] *= 2 * objectives if name == "dtlz7" else 1
    return get_problem(name, n_var=size, n_obj=objectives), nadir


def directions(objectives):
    from pymoo.util.ref_dirs import get_reference_directions

    return get_reference_directions("das-dennis", objectives, n_partitions=SHAPES[objectives][0])


def our_front(theirs, seed):
    objective = so.vectorized(lambda x: outputs(theirs, x)[0])
    space, size = list(zip(theirs.xl, theirs.xu, strict=True)), len(directions(theirs.n_obj))
    stream = so.nsga3(objective, space, population=size, seed=seed)
    final = so.solve(stream, so.max_evaluations(size * SHAPES[theirs.n_obj][1] // 2))
    return final.front_values, final.iteration + 1


def pymoo_front(theirs, seed):
    from pymoo.algorithms.moo.nsga3 import NSGA3
    from pymoo.optimize import minimize

    count, algorithm = SHAPES[theirs.n_obj][1], NSGA3(directions(theirs.n_obj))
    return minimize(theirs, algorithm, ("n_gen", count), seed=seed).pop.get("F"), count


def measured(side, name, objectives, seeds=SEEDS):
    """The median hypervolume, up to 1.1 times the nadir, and the least time for a generation:
    with its objective, and without."""
    import moocore

    (theirs, nadir), volumes, times = tradeoff(name, objectives), [], []
    evaluate, inside = theirs._evaluate, []

    def timed(*arguments, **options):
        began = time.process_time()
        evaluate(*arguments, **options)
        inside.append(time.process_time() - began)

    theirs._evaluate = timed
    for seed in seeds:
        inside.clear()
        began = time.process_time()
        values, count = side(theirs, seed)
        times.append((time.process_time() - began - np.array([0, sum(inside)])) / count)
        volumes.append(moocore.hypervolume(values / (1.1 * nadir), ref=1))
    return statistics.median(volumes), np.min(times, axis=0)


def many_objectives(options):
    """pymoo takes about ten minutes."""
    print("nsga3 on half the evaluations of pymoo's: the median hypervolume (target 98%)")
    for names, label in [(TUNED_ON, "tuned on"), (HELD_OUT, "held out")]:
        met = 0
        for name, objectives in product(names, SHAPES):
            ours, peer = (measured(side, name, objectives)[0] for side in (our_front, pymoo_front))
            met += ours >= 0.98 * peer
            print(f"  {name:<6}{objectives} objectives: {ours:.3f} against {peer:.3f}", flush=True)
        print(f"  met in {met} of the {len(names) * len(SHAPES)} {label}")


def generations(options):
    print("A generation of nsga3 against pymoo's (target 10x)")
    for name, objectives in product(["dtlz1", "dtlz2", "wfg7"], SHAPES):
        ours = measured(our_front, name, objectives)[1]
        whole, alone = measured(pymoo_front, name, objectives, SEEDS[:1])[1] / ours
        print(
            f"  {name:<6}{objectives} objectives: {ours[1] * 1e6:.0f} µs, {alone:.1f}x; "
            f"with pymoo's objective on both sides {whole:.1f}x",
            flush=True,
        )


if __name__ == "__main__":
    main(cec2006, equality, many_objectives, generations)
