"""How much `minimize` finds for its evaluations, and what it costs beside them.

A score is the share of (function, instance, target) reached, over 51 targets from 1e2 to 1e-8
above the optimum. Defaults were chosen on BBOB's instances 1 and 2 at n=10, so no run uses them.
The size of batches at large budgets was checked on instances 3 to 10.
"""

import contextlib
import json
import math
import os
import subprocess
import sys
import time
import warnings

import cma
import ioh
import numpy as np
import scipy.optimize

import streamopt as so
from streamopt.problems.designs import pressure_vessel, spring, welded_beam
from tests.benchmarks.harness import compare, main

TARGETS = np.logspace(2, -8, 51)
INSTANCES = (3, 4, 5)


class Finished(Exception):
    """The budget is spent, or the last target reached."""


def ours(f, box, budget, seed):
    so.minimize(f, box, budget=budget, seed=seed)


def pycma(fmin, **settings):
    def run(f, box, budget, seed):
        rng = np.random.default_rng(seed)
        low, high = box.T
        options = {"bounds": [0, 1], "seed": seed + 1, "verbose": -9}
        with warnings.catch_warnings(action="ignore"):
            fmin(
                lambda u: f(low + np.asarray(u) * (high - low)),
                lambda: rng.uniform(0.1, 0.9, len(box)),
                0.2,
                options,
                restarts=9,
                **settings,
            )

    return run


BIPOP, LQ = pycma(cma.fmin2, bipop=True), pycma(cma.fmin_lq_surr2)


def score(optimiser, cases, budget):
    """`cases` holds a function whose optimum is 0, and a box, for each run."""
    shares = []
    for seed, (function, box) in enumerate(cases):
        values = []

        def counted(x, function=function, values=values):
            values.append(function(x))
            if len(values) >= budget or values[-1] <= TARGETS[-1]:
                raise Finished
            return values[-1]

        with contextlib.suppress(Finished):
            optimiser(counted, box, budget, seed)
        shares.append(np.mean(min(values) <= TARGETS))
    return np.mean(shares)


def bbob_cases(n, instances=INSTANCES):
    for number in range(1, 25):
        for instance in instances:
            problem = ioh.get_problem(number, instance, n)
            yield (lambda x, p=problem: p(x) - p.optimum.y), np.tile([-5.0, 5.0], (n, 1))


def moved(cases):
    """Each box widened unevenly, then shifted, with each coordinate in a unit of its own."""
    rng = np.random.default_rng(0)
    for function, box in cases:
        n, width = len(box), np.ptp(box, axis=1)
        box = box + 0.3 * width[:, None] * rng.random((n, 2)) * [-1, 1]
        shift, unit = width * rng.uniform(-10, 10, n), 10 ** rng.uniform(-4, 4, n)
        yield (
            lambda x, f=function, shift=shift, unit=unit: f(x / unit - shift),
            (box + shift[:, None]) * unit[:, None],
        )


def classic_cases(n):
    i = np.arange(1, n + 1)

    def ackley(x):
        waves = np.exp(np.mean(np.cos(2 * np.pi * x)))
        return 20 + math.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2))) - waves

    def levy(x):
        w = 1 + (x - 1) / 4
        middle = np.sum((w[:-1] - 1) ** 2 * (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2))
        last = (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)
        return np.sin(np.pi * w[0]) ** 2 + middle + last

    functions = [
        (ackley, 30),
        (levy, 10),
        (lambda x: 1 + x @ x / 4000 - np.prod(np.cos(x / np.sqrt(i))), 600),  # Griewank
        (lambda x: x @ x + (i @ x / 2) ** 2 + (i @ x / 2) ** 4, 5),  # Zakharov
        (lambda x: (x[0] - 1) ** 2 + i[1:] @ (2 * x[1:] ** 2 - x[:-1]) ** 2, 10),  # Dixon-Price
        (lambda x: np.sum(x**4 - 16 * x**2 + 5 * x) / 2 + 39.16616570377142 * n, 5),  # Styblinski
        (lambda x: 1 - np.cos(2 * np.pi * math.hypot(*x)) + math.hypot(*x) / 10, 100),  # Salomon
        (lambda x: np.abs(x * np.sin(x) + x / 10).sum(), 10),  # Alpine
        (lambda x: np.abs(x).max(), 100),
        (lambda x: np.abs(np.cumsum(x)).sum(), 100),
    ]
    return [(f, np.tile([-1.0 * r, r], (n, 1))) for f, r in functions for _ in range(3)]


def report(title, cases, n, optimisers, targets=(None, None, None)):
    print(f"{title}, n={n}")
    for per_coordinate, target in zip((100, 500, 1000), targets, strict=True):
        budget = per_coordinate * n
        scores = [f"{name} {score(each, cases, budget):.3f}" for name, each in optimisers.items()]
        goal = f"(target {target})" if target else ""
        print(f"  {per_coordinate:>5} n evaluations:", *scores, goal, sep="  ", flush=True)


def bbob(options):
    report("BBOB", list(bbob_cases(10)), 10, {"streamopt": ours}, (0.47, 0.61, 0.68))


def bbob_moved(options):
    report("BBOB in moved boxes", list(moved(bbob_cases(10, range(3, 9)))), 10, {"streamopt": ours})


def bbob_5(options):
    report("BBOB", list(bbob_cases(5, range(3, 11))), 5, {"streamopt": ours, "BIPOP": BIPOP})


def bbob_small(options):
    def cobyqa(f, box, budget, seed):
        settings = {"maxfev": budget, "initial_tr_radius": 2.0, "final_tr_radius": 1e-10}
        scipy.optimize.minimize(f, box.mean(axis=1), method="COBYQA", bounds=box, options=settings)

    cases = list(bbob_cases(5))
    scores = f"streamopt {score(ours, cases, 60):.3f}  COBYQA {score(cobyqa, cases, 60):.3f}"
    print(f"BBOB, n=5, 60 evaluations:  {scores}  (target 0.25)")


def mixed_bests(optimiser, budget, instances):
    """For each function of COCO's mixed-integer suite at n=10, the best value on each instance."""
    import cocoex

    bests = []
    for problem in cocoex.Suite("bbob-mixint", "", f"dimensions:10 instance_indices:{instances}"):
        ranges = zip(problem.lower_bounds, problem.upper_bounds, strict=True)
        whole = problem.number_of_integer_variables
        space = [
            so.Integer(int(low), int(high)) if i < whole else so.Real(low, high)
            for i, (low, high) in enumerate(ranges)
        ]
        values = []

        def counted(x, problem=problem, values=values):
            values.append(problem(x))
            if len(values) >= budget:
                raise Finished
            return values[-1]

        with contextlib.suppress(Finished):
            optimiser(counted, space, budget, len(bests))
        bests.append(min(values))
    return np.reshape(bests, (24, -1))


def mixed_tpe(f, space, budget, seed):
    from tests.benchmarks.tuning import TPE

    TPE(lambda p: f(list(p.values())), {f"x{i}": d for i, d in enumerate(space)}, budget, seed)


def mixed_pycma(f, space, budget, seed):
    whole = [i for i, each in enumerate(space) if isinstance(each, so.Integer)]
    low, high = np.array([(each.low, each.high) for each in space], float).T
    rng = np.random.default_rng(seed)
    options = {"bounds": [low, high], "CMA_stds": high - low, "integer_variables": whole}
    with warnings.catch_warnings(action="ignore"):
        options |= {"seed": seed + 1, "verbose": -9}
        cma.fmin2(f, lambda: rng.uniform(low, high), 0.2, options, restarts=9)


def mixed_integers(options):
    """A function is won by the lower median difference over instances 3 to 7."""
    for budget, name, peer in [(100, "TPE", mixed_tpe), (1000, "pycma", mixed_pycma)]:
        leads = np.median(mixed_bests(peer, budget, "3-7") - mixed_bests(ours, budget, "3-7"), 1)
        print(
            f"COCO's mixed-integer suite, n=10, {budget} evaluations: better than {name} on "
            f"{sum(leads > 0)} of 24 and worse on {sum(leads < 0)} (target 20)",
            flush=True,
        )


def bbob_20(options):
    report("BBOB", list(bbob_cases(20, [3])), 20, {"streamopt": ours, "BIPOP": BIPOP})


def classics(options):
    cases = list(moved(classic_cases(10)))
    report("Ten other functions in moved boxes", cases, 10, {"streamopt": ours, "BIPOP": BIPOP})


def own_cost(options):
    """The time for each evaluation, on objectives that take a few microseconds."""

    def side(optimiser, number):
        problem = ioh.get_problem(number, 3, 10)

        def run():
            problem.reset()
            score(optimiser, [(lambda x: problem(x) + 1e4, np.tile([-5.0, 5.0], (10, 1)))], 1500)
            return (
                problem.state.evaluations,
                f"{problem.state.current_best.y - problem.optimum.y:.1e} above the optimum",
            )

        return run

    for number in (3, 10, 17):
        peers = {"pycma lq-CMA-ES": side(LQ, number)}
        work = f"BBOB f{number}, n=10, 1500 evaluations (target: under 0.3 ms each)"
        compare(work, side(ours, number), peers, repeats=1, unit="evaluation")


def plain_functions(n):
    rng = np.random.default_rng(n)
    centre, turn = rng.uniform(-3, 3, n), np.linalg.qr(rng.normal(size=(n, n)))[0]
    axes = turn * np.logspace(0, 3, n)[:, None]

    def rastrigin(z):
        return np.sum(z * z + 10 * (1 - np.cos(2 * np.pi * z)))

    return {
        "sphere": lambda x: np.sum((x - centre) ** 2),
        "ellipsoid": lambda x: np.sum((axes @ (x - centre)) ** 2),
        "Rosenbrock": lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2),
        "Rastrigin": lambda x: rastrigin(x - centre),
        "turned Rastrigin": lambda x: rastrigin(turn @ (x - centre)),
    }


def long_run_costs(n, budget=20_000):
    """For each plain function, the microseconds for an evaluation less its own, and the best."""
    costs, box = {}, [(-5, 5)] * n
    for name, function in plain_functions(n).items():
        so.minimize(plain_functions(4)[name], box[:4], budget=1000, seed=1)  # Loads the kernels.
        began = time.process_time()
        final = so.minimize(function, box, budget=budget, seed=1)
        ended = time.process_time()
        for x in np.random.default_rng(0).uniform(-5, 5, (budget // 10, n)):
            function(x)
        own = ended - began - 10 * (time.process_time() - ended)
        costs[name] = 1e6 * own / budget, final.best_value
    return costs


def long_runs(options):
    """To compare with another checkout, give its folder in the variable STREAMOPT_BASELINE."""
    print("Own cost at 20,000 evaluations, and the best value (target: a third of version 0.1's)")
    for n in (10, 20, 30):
        sides = [long_run_costs(n)]
        if baseline := os.environ.get("STREAMOPT_BASELINE"):
            code = (
                f"import sys; sys.path.insert(0, {baseline!r}); import streamopt; del sys.path[0]\n"
                "from tests.benchmarks.minimize import json, long_run_costs\n"
                f"print(json.dumps(long_run_costs({n})))"
            )
            sides.append(json.loads(subprocess.check_output([sys.executable, "-c", code])))
        for name in sides[0]:
            texts = ["{:5.1f} µs, {:<8.2g}".format(*side[name]) for side in sides]
            share = f"share {sides[0][name][0] / sides[1][name][0]:.2f}" if baseline else ""
            print(f"  n={n} {name:<17}{'  baseline '.join(texts)}{share}", flush=True)


def cec2006(options):
    """As the competition poses them: an equality may be off by 1e-4, as the known optima are."""
    from tests.benchmarks import constrained as cec

    print(f"CEC2006: the gap to the best known value, within {cec.BUDGET:,} evaluations")
    solved = 0
    for name, theirs in cec.cec2006_problems().items():
        counts = theirs.n_ieq_constr, theirs.n_eq_constr
        limits = scipy.optimize.NonlinearConstraint(
            so.vectorized(lambda x, theirs=theirs: np.hstack(cec.outputs(theirs, x)[1:])),
            np.repeat([-np.inf, -cec.TOLERANCE], counts),
            np.repeat([0, cec.TOLERANCE], counts),
        )
        exact, optimum = cec.posed(theirs), theirs.pareto_front().item()
        search = so.portfolio(
            exact.objective, exact.space, constraints=limits, budget=cec.BUDGET, seed=1
        )
        success = so.reached(optimum + cec.TOLERANCE * max(abs(optimum), 1))
        final = cec.best_of(so.solve, search, success)
        found = cec.gap(theirs, final.best)
        solved += found <= cec.TOLERANCE
        print(f"  {name:<4} {found:9.2g} after {final.evaluations:,}", flush=True)
    print(f"  solved {solved} of 24 (target 22)")


def noise(options):
    """The true value at the point returned, as a geometric mean over seeds."""
    n, rng = 10, np.random.default_rng(0)
    noises = {"added": lambda v: v + rng.normal(), "scaled": lambda v: v * rng.lognormal(0, 0.3)}
    solvers = {
        "minimize": lambda f, box, seed: so.minimize(f, box, budget=500 * n, seed=seed),
        "cma_es": lambda f, box, seed: so.solve(
            so.cma_es(f, box, seed=seed), so.max_evaluations(500 * n)
        ),
    }
    cases = list(bbob_cases(n, [3]))
    for number in (1, 8, 10, 17):
        true, box = cases[number - 1]
        for kind, noisy in noises.items():
            print(f"BBOB f{number} with {kind} noise:", end="")
            for name, solver in solvers.items():
                finals = [solver(lambda x, f=true, g=noisy: g(f(x)), box, s) for s in range(5)]
                logs = [math.log(max(true(final.best), TARGETS[-1])) for final in finals]
                print(f"  {name} {math.exp(np.mean(logs)):.2g}", end="")
            print(flush=True)


def designs(options):
    for design, optimum in [
        (spring, 0.01266523),
        (welded_beam, 1.724852),
        (pressure_vessel, 6059.714),
    ]:
        errors = [so.minimize(design(), seed=s).best_value / optimum - 1 for s in range(100, 120)]
        print(
            f"{design.__name__}: {sum(error < 1e-3 for error in errors)} of 20 seeds within 0.1%, "
            f"worst {max(errors):.1e}",
            flush=True,
        )


if __name__ == "__main__":
    main(
        bbob,
        bbob_moved,
        bbob_5,
        bbob_small,
        mixed_integers,
        bbob_20,
        classics,
        own_cost,
        long_runs,
        cec2006,
        noise,
        designs,
    )
