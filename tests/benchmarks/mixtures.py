"""Mixtures against scikit-learn and StepMix, with every core for each side."""

import copy
import tempfile
import time
import tracemalloc
import warnings
from itertools import islice
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from threadpoolctl import ThreadpoolController

import streamopt as so
from tests.benchmarks.harness import compare, main
from tests.mixtures.shared import plain_start, with_missing

warnings.simplefilter("ignore", ConvergenceWarning)

TARGETS = {
    (272, 2, 2): 10,
    (10**6, 2, 8): 25,
    (200_000, 8, 8): 12,
    (10**5, 16, 16): 8,
    (20_000, 64, 16): 3,
}


def clusters(n, d, k, distance, seed=0):
    """Rows from k random Gaussians, whose means are about `distance` deviations apart."""
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(k, d)) * distance / np.sqrt(2 * d)
    shapes = np.eye(d) + rng.normal(size=(k, d, d)) * distance / (10 * d)
    covariances = shapes @ shapes.transpose(0, 2, 1)
    return so.Mixture(rng.dirichlet([5] * k), means, covariances).sample(n, seed)[0]


def with_either_thread_count(run):
    """BLAS threads sometimes slow scikit-learn down, so it gets the better of both settings."""
    controller = ThreadpoolController()

    def alone():
        with controller.limit(limits=1):
            return run()

    return {"scikit-learn": run, "scikit-learn, 1 thread": alone}


def our_iterations(rows, start, count):
    stream = so.gaussian_mixture(rows, len(start.weights), start=start, regularization=0, tol=0)
    first = next(stream)

    def run():
        final = next(islice(so.resume(first)(stream), count, None))
        return final.evaluations - 1, f"first mean {final.current.means[0, 0]:.9f}"

    return run


def peer_iterations(rows, start, count):
    """Its own E-step and M-step, without the checks, start and last E-step that `fit` adds."""
    fresh = peer_of(start)

    def run():
        peer = copy.copy(fresh)
        for _ in range(count):
            peer._m_step(rows, peer._e_step(rows)[1])
        return count, f"first mean {peer.means_[0, 0]:.9f}"

    return run


def peer_of(mixture):
    peer = GaussianMixture(
        len(mixture.weights), covariance_type=mixture.covariance_type, reg_covar=0
    )
    matrices = mixture.covariance_type in ("full", "tied")
    covariances = mixture.covariances
    root = np.linalg.inv(np.linalg.cholesky(covariances)).mT if matrices else covariances**-0.5
    peer._set_parameters((mixture.weights, mixture.means, covariances, root.copy()))
    return peer


def time_iterations(covariance, distance, targets):
    for (n, d, k), target in targets.items():
        rows = clusters(n, d, k, distance)
        start = warmed(rows, k, covariance) if n > 1000 else plain_start(rows, k, covariance)
        # Short runs would be timed while the peer's BLAS threads still spin on the other cores.
        count = 20 if n < 1000 or (n < 10**5 and covariance in ("diag", "spherical")) else 2
        compare(
            f"{covariance}, n={n:,}, d={d}, k={k}, means {distance} deviations apart",
            our_iterations(rows, start, count),
            with_either_thread_count(peer_iterations(rows, start, count)),
            target=target,
            repeats=3 if n > 1000 else 25,
            unit="iteration",
        )


def warmed(rows, k, covariance="full"):
    return next(so.gaussian_mixture(rows, k, covariance=covariance, seed=0)).best


def full(options):
    time_iterations("full", 8, TARGETS)


def overlapping(options):
    """The worst case: every row has a share in every component, so none can be skipped."""
    time_iterations("full", 2, TARGETS)


def diag(options):
    time_iterations("diag", 4, dict.fromkeys(TARGETS, 4))


def spherical(options):
    time_iterations("spherical", 4, dict.fromkeys(TARGETS, 4))


def tied(options):
    time_iterations("tied", 4, dict.fromkeys(TARGETS, 4))


def scoring(options):
    for n, d, k in TARGETS:
        rows = clusters(n, d, k, 4)
        mixture = warmed(rows, k)
        for method in ("score_samples", "predict", "predict_proba"):

            def using(model, method=method, rows=rows):
                return lambda: (1, f"first {np.ravel(getattr(model, method)(rows))[0]:.9g}")

            work = f"{method}, n={n:,}, d={d}, k={k}"
            peers = with_either_thread_count(using(peer_of(mixture)))
            compare(work, using(mixture), peers, target=3, repeats=1 if n > 1000 else 25)


def whole_fit(name, rows, k):
    """The peer gets the fewest iterations that come within 1e-4 a row of our likelihood.

    If its start leads elsewhere, it gets further starts, up to five.
    """
    goal = so.fit_mixture(rows, k, seed=0).best_value / len(rows) - 1e-4
    plan, turns = [], 10 if len(rows) < 1000 else 1
    for seed in range(5):
        bounds = np.array(GaussianMixture(k, tol=1e-5, random_state=seed).fit(rows).lower_bounds_)
        plan.append(max(1, np.argmax(bounds >= goal)) if bounds.max() >= goal else len(bounds))
        if bounds.max() >= goal:
            break

    def ours():
        fits = [so.fit_mixture(rows, k, seed=0) for _ in range(turns)]
        return turns, f"{fits[0].best_value / len(rows):.6f} a row"

    def theirs():
        for seed, count in [*enumerate(plan)] * turns:
            GaussianMixture(k, tol=0, max_iter=count, random_state=seed).fit(rows)
        return turns, f"iterations {list(map(int, plan))}; " + (
            "there" if bounds.max() >= goal else "still below"
        )

    default = GaussianMixture(k, random_state=0).fit(rows).score(rows)
    work = f"whole fit, {name}, k={k}; scikit-learn's default ends at {default:.6f} a row"
    repeats = 3 if len(rows) > 5000 else 5
    compare(work, ours, with_either_thread_count(theirs), target=3, repeats=repeats)


def small_fits(options):
    if options.data:
        faithful = np.loadtxt(options.data / "faithful.csv", delimiter=",", skiprows=1)
        print(f"Old Faithful: {so.fit_mixture(faithful, 2).best_value:.5f}, published -1130.26396")
        whole_fit("Old Faithful", faithful, 2)
    whole_fit("Iris", datasets.load_iris().data, 3)
    whole_fit("Wine", datasets.load_wine().data, 3)
    whole_fit("n=3,000, d=4", clusters(3000, 4, 5, 6), 5)
    whole_fit("n=20,000, d=3", clusters(20_000, 3, 4, 6), 4)


def large_fits(options):
    for n, d, k, distance in [(200_000, 2, 4, 12), (50_000, 8, 8, 16), (10_000, 32, 6, 16)]:
        whole_fit(f"n={n:,}, d={d}", clusters(n, d, k, distance), k)


def missing(options):
    for distance in (8, 2):
        rows = clusters(200_000, 8, 8, distance)
        start = warmed(rows, 8)
        compare(
            f"10% missing against complete rows, d=8, means {distance} deviations apart",
            our_iterations(with_missing(rows, 0.1), start, 3),
            {"complete": our_iterations(rows, start, 3)},
            target=0.2,
            unit="iteration",
        )


def memory(options):
    part = clusters(10**5, 8, 8, 10).astype(np.float32)
    so.fit_mixture(part, 8, seed=0)  # Loads the compiler, which is no cost of the rows.
    with tempfile.TemporaryDirectory() as folder:
        rows = np.memmap(Path(folder) / "rows", np.float32, "w+", shape=(10**7, 8))
        rows.reshape(100, -1, 8)[:] = part
        tracemalloc.start()
        final = so.fit_mixture(rows, 8, seed=0)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        print(f"1e7 rows, d=8, k=8: {final.status}, {peak:.0f} MB beyond the data (target 100)")


def surplus(options):
    """Too many components, against scikit-learn's defaults."""
    for d, true_k, k in [(2, 2, 6), (1, 2, 6), (8, 3, 8)]:
        rows = clusters(10**5, d, true_k, 8)

        def ours(rows=rows, k=k):
            final = so.fit_mixture(rows, k, seed=0)
            return 1, f"{final.best_value / len(rows):.6f} a row, {final.status}"

        def theirs(rows=rows, k=k):
            GaussianMixture(k, random_state=0).fit(rows)
            return 1, ""

        score = GaussianMixture(k, random_state=0).fit(rows).score(rows)
        work = f"k={k} on {true_k} clusters, n=100,000, d={d}; scikit-learn ends at {score:.6f}"
        compare(work, ours, with_either_thread_count(theirs), target=1, repeats=3)


def latent_classes(n, d, questions=8, answers=4, k=4):
    """Rows of `d` numbers and then the answers to some questions."""
    rng = np.random.default_rng(0)
    classes = rng.choice(k, n, p=rng.dirichlet([5] * k))
    ends = rng.dirichlet([1] * answers, (questions, k)).cumsum(axis=2)
    codes = [(rng.random((n, 1)) > each[classes, :-1]).sum(axis=1) for each in ends]
    return np.column_stack([rng.normal(size=(k, d))[classes] + rng.normal(size=(n, d)), *codes])


def against_stepmix(n, d):
    from stepmix.stepmix import StepMix

    rows, count = latent_classes(n, d), 20 if n < 10**5 else 2
    model = {"answers": {"model": "categorical", "n_columns": 8}}
    if d:
        model = {"numbers": {"model": "gaussian_diag", "n_columns": d}} | model
    own = {"categorical": range(d, d + 8), "covariance": "diag", "seed": 0}
    quiet = {"measurement": model if d else "categorical", "progress_bar": 0, "random_state": 0}
    peer = StepMix(4, max_iter=1000 if n < 10**5 else 1, abs_tol=1e-8, **quiet).fit(rows)
    if n < 10**5:
        value = so.fit_mixture(rows, 4, **own).best_value / n
        print(f"whole fits end at {value:.7f} a row, and StepMix's at {peer.score(rows):.7f}")
    stream = so.gaussian_mixture(rows, 4, tol=0, **own)
    first = next(stream)

    def ours():
        final = next(islice(so.resume(first)(stream), count, None))
        return final.evaluations - first.evaluations, ""

    def theirs():
        for _ in range(count):
            peer._m_step(rows, np.exp(peer._e_step(rows)[1]))
        return count, ""

    work = f"n={n:,}, {d} numeric and 8 categorical columns, k=4"
    compare(work, ours, {"StepMix": theirs}, target=20, repeats=3, unit="iteration")


def categories(options):
    for n in (10**4, 10**6):
        for d in (0, 4):
            against_stepmix(n, d)


def one_pass(d, k, distance):
    """Each side is timed once, after a small fit that compiles."""
    rows = clusters(10**7, d, k, distance).astype(np.float32)
    fits = {
        "online": lambda rows: so.solve(so.online_mixture(np.split(rows, 1000), k, seed=0)),
        "whole": lambda rows: so.fit_mixture(rows, k, seed=0),
    }
    seconds, values = {}, {}
    for name, fit in fits.items():
        fit(rows[:10_000])
        began = time.perf_counter()
        final = fit(rows)
        seconds[name], values[name] = time.perf_counter() - began, final.best.log_likelihood(rows)
    tracemalloc.start()
    fits["online"](rows)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    print(
        f"one pass over 1e7 rows in batches of 10,000, d={d}, k={k}: {seconds['online']:.3g} s, "
        f"{seconds['whole'] / seconds['online']:.3g}x fit_mixture (target 5x), "
        f"{(values['whole'] - values['online']) / 1e7:.2g} nats a row lower (target 0.001), "
        f"in {peak:.0f} MB (target 50)"
    )


def online(options):
    one_pass(2, 4, 6)


def online_overlapping(options):
    one_pass(8, 8, 5)


if __name__ == "__main__":
    iterations = full, overlapping, diag, spherical, tied, scoring, missing, categories
    main(*iterations, small_fits, large_fits, surplus, memory, online, online_overlapping)
