"""Annealing against simanneal, dwave-samplers, SciPy, pygmo, LKH and the known optima of TSPLIB."""

import itertools
import math
import random
import resource
import time

import numpy as np

import streamopt as so
from streamopt.problems import ising, queens, tour
from tests.benchmarks.harness import compare, main

OPTIMA = {
    "berlin52": 7542,
    "kroA100": 21282,
    "pcb442": 50778,
    "pr1002": 259045,
    "pcb3038": 137694,
    "usa13509": 19982859,
}
HOT, COLD = 300.0, 3.0


def cities(options, name):
    if options.data is None:
        raise SystemExit("give --data, a folder with tsplib/*.tsp")
    text = (options.data / "tsplib" / f"{name}.tsp").read_text()
    numbers = text.split("NODE_COORD_SECTION")[1].replace("EOF", "").split()
    return np.array(numbers, float).reshape(-1, 3)[:, 1:]


def rounded_length(points, order):
    """With each edge rounded as TSPLIB defines."""
    assert sorted(order) == list(range(len(points)))
    return np.floor(np.linalg.norm(points[order] - points[np.roll(order, 1)], axis=1) + 0.5).sum()


def gap(name, points, order):
    return rounded_length(points, order) / OPTIMA[name] - 1


def length(distances, order):
    return sum(distances[a][b] for a, b in itertools.pairwise([*order, order[0]]))


def simanneal_on(points, moves):
    """simanneal at its best: 2-opt with deltas, slice copies, lists and no progress output."""
    from simanneal import Annealer

    distances, n = [[math.dist(a, b) for b in points] for a in points], len(points)

    class Salesman(Annealer):
        copy_strategy, Tmax, Tmin, steps, updates = "slice", HOT, COLD, moves, 0

        def move(self):
            order = self.state
            i, j = random.randrange(n), random.randrange(n)
            if i > j:
                i, j = j, i
            a, b, c, d = order[i], order[i + 1 - n], order[j], order[j + 1 - n]
            if i == j:
                return 0.0
            order[i + 1 : j + 1] = order[j:i:-1]
            return distances[a][c] + distances[b][d] - distances[a][b] - distances[c][d]

        def energy(self):
            return length(distances, self.state)

    def run():
        random.seed(1)
        order, _ = Salesman(list(range(n))).anneal()
        return moves, f"{gap('pcb442', points, order):.1%} above the optimum after {moves:,} moves"

    return run


def two_opt(points, compiled):
    """The peer's moves as `Moves`: over lists in Python, and the same over arrays compiled."""
    n = len(points)
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    distances = distances if compiled else distances.tolist()

    def propose(order, rng):
        i, j = rng.integers(n), rng.integers(n)
        return (i, j) if i < j else (j, i)

    def delta(order, move):
        i, j = move
        a, b, c, d = order[i], order[i + 1 - n], order[j], order[j + 1 - n]
        if i == j:
            return 0.0
        return distances[a][c] + distances[b][d] - distances[a][b] - distances[c][d]

    def apply(order, move):
        i, j = move
        order[i + 1 : j + 1] = order[j:i:-1]

    functions = {"propose": propose, "delta": delta, "apply": apply}
    if compiled:
        import numba

        functions = {name: numba.njit(function) for name, function in functions.items()}
    start = np.arange(n) if compiled else list(range(n))
    return so.Moves(start=start, energy=lambda order: length(distances, order), **functions)


def annealed(problem, points, moves, cooled):
    def run():
        stream = so.simulated_annealing(problem, seed=1)
        if cooled:
            factor = (COLD / HOT) ** (stream.algorithm.moves / moves)
            stream = so.cooling(so.geometric(HOT, factor))(stream)
        final = so.solve(stream, so.max_evaluations(moves))
        excess = gap("pcb442", points, final.best)
        return final.evaluations, f"{excess:.1%} above the optimum after {moves:,} moves"

    return run


def against_simanneal(options, work, problem, moves, target, cooled=True):
    points = cities(options, "pcb442")
    ours = annealed(problem(points), points, moves, cooled)
    peers = {"simanneal": simanneal_on(points, 300_000)}
    compare(f"pcb442, {work}", ours, peers, target=target, repeats=3, unit="move")


def built_in_tour(options):
    against_simanneal(options, "problems.tour, default settings", tour, 10**7, 100, cooled=False)


def python_moves(options):
    against_simanneal(options, "the same Python moves", lambda p: two_opt(p, False), 300_000, 2.5)


def compiled_moves(options):
    against_simanneal(options, "the same moves, compiled", lambda p: two_opt(p, True), 10**7, 100)


def moves_to_pass(goal, problem, seeds):
    """The moves after which the mean energy is a standard error below `goal`."""
    for row in zip(*(so.simulated_annealing(problem, seed=seed) for seed in seeds), strict=True):
        energies = [each.best_value for each in row]
        if np.mean(energies) + sem(energies) <= goal:
            return row[0].evaluations


def sem(values):
    return np.std(values, ddof=1) / math.sqrt(len(values))


def spin_glass(options):
    """The time to the peer's mean energy after 2,000 sweeps.

    Both sides run a budget that is fixed beforehand. Ours comes from a trial on other seeds.
    """
    import dimod
    from dwave.samplers import SimulatedAnnealingSampler
    from scipy import sparse

    n, runs, rng = 2000, 20, np.random.default_rng(2027)
    sites = np.arange(n).reshape(10, 10, 20)
    graphs = {
        "cubic lattice": np.hstack([[sites.flat, np.roll(sites, 1, a).flat] for a in range(3)]),
        "random graph": rng.integers(n, size=(2, 3 * n)),
    }
    for graph, kind in itertools.product(graphs, ("±1", "Gaussian")):
        ends = np.sort(graphs[graph], axis=0)
        ends = np.unique(ends[:, ends[0] < ends[1]], axis=1)
        weights = rng.normal(size=ends.shape[1])
        weights = np.sign(weights) if kind == "±1" else weights
        problem = ising(sparse.coo_array((weights, ends), shape=(n, n)))
        model = dimod.BQM.from_numpy_vectors(np.zeros(n), (*ends, weights), 0, "SPIN")

        def sampled(model=model):
            sampler = SimulatedAnnealingSampler()
            return sampler.sample(model, num_reads=runs, num_sweeps=2000, seed=1).record.energy

        def summary(energies):
            return runs, f"mean energy {np.mean(energies):.1f} ± {sem(energies):.1f}"

        budget = so.max_evaluations(moves_to_pass(sampled().mean(), problem, range(runs, 2 * runs)))

        def ours(problem=problem, budget=budget):
            streams = (so.simulated_annealing(problem, seed=seed) for seed in range(runs))
            return summary([so.solve(stream, budget).best_value for stream in streams])

        work = f"2,000 spins, {graph}, {kind} couplings"
        peers = {"dwave-samplers": lambda sampled=sampled: summary(sampled())}
        compare(work, ours, peers, target=2, repeats=3)


def tour_gap(options, name, moves, seed):
    points, began = cities(options, name), time.process_time()
    stream = so.simulated_annealing(tour(points), seed=seed)
    excess = gap(name, points, so.solve(stream, so.max_evaluations(moves)).best)
    print(f"  {name}, seed {seed}: {excess:.2%} in {time.process_time() - began:.1f} s", flush=True)
    return excess


def tsplib(options):
    print("TSPLIB, default settings, 1e8 moves")
    gaps = [tour_gap(options, name, 10**8, seed) for name in list(OPTIMA)[:4] for seed in (1, 2)]
    print(f"  mean gap {np.mean(gaps):.2%} (target 1%), worst {max(gaps):.2%} (target 2%)")


def drilling_board(holes=1291, seed=0):
    """Rows of close holes, as on TSPLIB's d and fl instances."""
    rng, found = np.random.default_rng(seed), set()
    while len(found) < holes:
        corner, count = rng.integers(0, 140, 2), rng.integers(4, 24)
        rows, pitch, upright = rng.choice([1, 2, 2, 4]), rng.choice([1, 3, 6]), rng.random() < 0.3
        block = np.indices((count, rows)).reshape(2, -1).T * [1, pitch]
        found.update(map(tuple, corner + (block[:, ::-1] if upright else block)))
    return 25.4 * np.array(sorted(found))


def clustered(count, seed):
    """Normal clusters of a hundred cities, as in the DIMACS challenge."""
    rng = np.random.default_rng(seed)
    centres = rng.random((count // 100, 2))[rng.integers(count // 100, size=count)]
    return np.rint(1e6 * (centres + rng.normal(size=(count, 2)) / math.sqrt(count)))


def in_half_of_lkh(cases):
    """The gap in half of one LKH run's time, to the optimum if it is known and else to LKH's tour.

    Our time includes building the problem.
    """
    import elkai

    so.solve(so.simulated_annealing(tour(clustered(300, 0))), so.max_iterations(5))
    gaps = []
    for name, points in cases.items():
        began = time.process_time()
        theirs = elkai.Coordinates2D(dict(enumerate(points.tolist()))).solve_tsp(runs=1)[:-1]
        seconds = time.process_time() - began
        end = time.process_time() + seconds / 2
        stream = so.simulated_annealing(tour(points), seed=1)
        ours = so.solve(stream, lambda _, end=end: time.process_time() > end).best
        shortest = OPTIMA.get(name) or rounded_length(points, theirs)
        gaps.append(rounded_length(points, ours) / shortest - 1)
        print(f"  {name}: {gaps[-1]:.2%} above, in half of {seconds:.1f} s", flush=True)
    print(f"  mean gap {np.mean(gaps):.2%} (target 0.4%)")


def against_lkh(options):
    """The moves were tuned on these, and on pcb3038."""
    cases = {name: cities(options, name) for name in ("pcb442", "pr1002")}
    in_half_of_lkh(cases | {"a drilling board": drilling_board()})


def against_lkh_3038(options):
    """LKH alone takes two minutes."""
    in_half_of_lkh({"pcb3038": cities(options, "pcb3038")})


def against_lkh_held_out(options):
    makers = {
        "uniform": lambda n, seed: np.rint(1e6 * np.random.default_rng(seed).random((n, 2))),
        "clustered": clustered,
        "board": drilling_board,
    }
    sizes = [("uniform", 500), ("uniform", 1500), ("clustered", 400), ("clustered", 1000)]
    sizes += [("board", 500), ("board", 900)]
    in_half_of_lkh({f"{kind}, {n} cities": makers[kind](n, seed=n) for kind, n in sizes})


def tour_scaling(options):
    print("a default sweep of random cities")
    for n in (1000, 10_000, 100_000):
        stream = so.simulated_annealing(tour(np.random.default_rng(0).random((n, 2))), seed=1)
        next(itertools.islice(stream, 2, None))
        began = time.process_time()
        next(itertools.islice(stream, 9, None))
        print(f"  n={n:<8,}{(time.process_time() - began) / 10:8.4f} s", flush=True)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def usa13509(options):
    """Run it alone, and with a warm compile cache, for a true figure of memory."""
    import numba  # noqa: F401
    import scipy.spatial  # noqa: F401

    before = peak_megabytes()
    print("usa13509, default settings, 1e9 moves (targets: 4%, 100 MB)")
    tour_gap(options, "usa13509", 10**9, 1)
    print(f"  {peak_megabytes() - before:.0f} MB beyond the imports")


def many_queens(options):
    import tracemalloc

    so.solve(so.simulated_annealing(queens(8), seed=1), so.reached(0))
    print("queens, default settings, mean of 3 seeds")
    for n in (1000, 10_000, 100_000):
        tracemalloc.start()
        began = time.perf_counter()
        streams = (so.simulated_annealing(queens(n), seed=seed) for seed in range(3))
        ends = [so.solve(stream, so.reached(0)).best_value for stream in streams]
        seconds, peak = (time.perf_counter() - began) / 3, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"  n={n:<8,}{seconds:7.3f} s {peak / 1e6:6.1f} MB   attacking pairs {ends}")


def continuous(options):
    """The annealer's own cost: the objective's time is taken off both sides."""
    from scipy.optimize import dual_annealing

    def rastrigin(x):
        return 10 * len(x) + float((x * x - 10 * np.cos(2 * np.pi * x)).sum())

    def nearly_free(x):
        return abs(x[0] - 1)

    for size in (2, 10, 50):
        box, budget = [(-5.12, 5.12)] * size, 20_000

        def ours(function, seed=1, box=box, budget=budget):
            stream = so.simulated_annealing(function, box, seed=seed)
            final = so.solve(stream, so.max_evaluations(budget))
            return final.evaluations, final.best_value

        def peer(function, seed=1, box=box, budget=budget):
            limits = {"maxfun": budget, "maxiter": budget, "no_local_search": True}
            result = dual_annealing(function, box, rng=seed, **limits)
            return result.nfev, result.fun

        def timed(side):
            quality = (
                f"Rastrigin falls to {np.median([side(rastrigin, s)[1] for s in range(3)]):.2g}"
            )
            return lambda: (side(nearly_free)[0], quality)

        work = f"a Python objective of almost no cost, {size} coordinates"
        peers = {"dual_annealing": timed(peer)}
        compare(work, timed(ours), peers, target=3, repeats=3, unit="evaluation")


if __name__ == "__main__":
    main(
        built_in_tour,
        python_moves,
        compiled_moves,
        spin_glass,
        continuous,
        many_queens,
        tsplib,
        against_lkh,
        against_lkh_held_out,
        against_lkh_3038,
        tour_scaling,
        usa13509,
    )
