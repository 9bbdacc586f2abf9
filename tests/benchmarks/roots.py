"""Root finders against SciPy and Optimistix."""

import math

import numpy as np
from scipy import optimize
from scipy.optimize import elementwise
from scipy.optimize._tstutils import get_tests

import streamopt as so
from tests.benchmarks.harness import compare, main

TAU = 2 * math.pi

EQUATIONS = {
    "the worked equation on [0, 100]": (lambda y: y * y + y / 19 - 17.75, 0, 100),
    "x^3 - 2x - 5 on [2, 3]": (lambda x: x**3 - 2 * x - 5, 2, 3),
    "exp(x) - 3x^2 on [1, 6]": (lambda x: math.exp(x) - 3 * x * x, 1, 6),
}


def evaluations(options):
    """Total evaluations over SciPy's test sets, ends included, at xtol=2e-12."""

    def ours(case):
        return so.find_root(case["f"], *case["bracket"], case["args"], xtol=2e-12).evaluations

    def chandrupatla(case):
        f = np.vectorize(lambda x: case["f"](x, *case["args"]), otypes=[float])
        return elementwise.find_root(f, case["bracket"], tolerances={"xatol": 2e-12}).nfev

    def scipy(method):
        return lambda case: (
            (method(case["f"], *case["bracket"], case["args"], maxiter=500, full_output=True))[
                1
            ].function_calls
        )

    methods = {
        "streamopt": ours,
        "elementwise.find_root": chandrupatla,
        "toms748": scipy(optimize.toms748),
        "brentq": scipy(optimize.brentq),
    }
    aps, own = (
        [case | {"args": tuple(case.get("args", ()))} for case in get_tests(name)]
        for name in ("aps", "chandrupatla")
    )
    away = [case for case in aps + own if min(case["bracket"]) > 0]
    for name, cases in [("APS (target 1,700)", aps), ("Chandrupatla", own), ("away from 0", away)]:
        print(f"evaluations on {len(cases)} cases: {name}")
        for method, count in methods.items():
            with np.errstate(all="ignore"):
                print(f"  {method:<22}{sum(map(count, cases)):>10,}")


def repeated(solve, f, count=300):
    def run():
        for _ in range(count):
            root = solve()
        return count, f"|f| = {abs(f(root)):.1e}"

    return run


def one_root(options):
    for name, (f, a, b) in EQUATIONS.items():
        _one_root(name, f, a, b)
    f, fprime = EQUATIONS["the worked equation on [0, 100]"][0], lambda y: 2 * y + 1 / 19
    compare(
        "solve(newton), the worked equation from 5",
        repeated(lambda: so.solve(so.newton(f, 5.0, fprime)).best, f),
        {"scipy newton": repeated(lambda: optimize.newton(f, 5.0, fprime), f)},
        target=2,
        repeats=15,
        unit="root",
    )


def _one_root(name, f, a, b):
    peer = {"brentq": repeated(lambda: optimize.brentq(f, a, b), f)}
    for how, solve, target in [
        ("find_root", lambda: so.find_root(f, a, b).best, 1),
        ("solve(chandrupatla)", lambda: so.solve(so.chandrupatla(f, a, b)).best, 0.5),
        ("solve(brent)", lambda: so.solve(so.brent(f, a, b)).best, 0.5),
    ]:
        compare(f"{how}, {name}", repeated(solve, f), peer, target=target, repeats=15, unit="root")


def kepler(anomaly, mean, eccentricity):
    return anomaly - eccentricity * np.sin(anomaly) - mean


def kepler_slope(anomaly, mean, eccentricity):
    return 1 - eccentricity * np.cos(anomaly)


def orbits(count=1_000_000):
    rng = np.random.default_rng(0)
    return rng.uniform(0, TAU, count), rng.uniform(0, 0.9, count)


def brackets(mean, eccentricity):
    return {"[0, 2 pi]": (0, TAU), "[M - e, M + e]": (mean - eccentricity, mean + eccentricity)}


def judged(solve, args):
    """A side for `compare`. Judging every hundredth root keeps that out of the time."""

    def run():
        residuals = kepler(*(np.asarray(each)[::100] for each in (solve(), *args)))
        return 1, f"max |f| = {np.abs(residuals).max():.1e}"

    return run


def numpy_batch(options):
    import tracemalloc

    args = orbits()
    for name, ends in brackets(*args).items():
        peer = judged(lambda ends=ends: elementwise.find_root(kepler, ends, args=args).x, args)
        compare(
            f"1e6 Kepler equations on {name}, NumPy function",
            judged(lambda ends=ends: so.find_root(kepler, *ends, args).best, args),
            {"elementwise.find_root": peer},
            target=6,
            repeats=3,
        )
    tracemalloc.start()
    result = so.find_root(kepler, 0, TAU, args)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    print(
        f"  {(peak - kept) / 1e6:.0f} MB beyond inputs and result (target 100), "
        f"{result.evaluations / result.best.size:.2f} evaluations a root"
    )


def compiled_batch(options):
    import jax
    import numba
    import optimistix

    jax.config.update("jax_enable_x64", True)

    def optimistix_root(mean, eccentricity):
        return optimistix.root_find(
            lambda x, _: x - eccentricity * jax.numpy.sin(x) - mean,
            optimistix.Newton(rtol=1e-12, atol=1e-12),
            mean,
            throw=False,
        ).value

    args, compiled, mapped = orbits(), numba.njit(kepler), jax.jit(jax.vmap(optimistix_root))
    on_device = jax.device_put(args)
    peers = {
        "optimistix Newton": judged(lambda: mapped(*on_device), args),
        "scipy array newton": judged(
            lambda: optimize.newton(kepler, args[0], kepler_slope, args), args
        ),
    }
    for name, ends in brackets(*args).items():
        compare(
            f"1e6 Kepler equations on {name}, compiled function (the peers start at M)",
            judged(lambda ends=ends: so.find_root(compiled, *ends, args).best, args),
            peers,
            target=2,
        )


def newton_batch(options):
    for count in (1_000, 10_000, 100_000, 1_000_000):
        args = orbits(count)
        given = kepler, args[0], kepler_slope, args
        compare(
            f"{count:,} Kepler equations through solve(newton), every snapshot, NumPy function",
            judged(lambda given=given: so.solve(so.newton(*given)).best, args),
            {"scipy": judged(lambda given=given: optimize.newton(*given), args)},
            target=1,
            repeats=3 if count > 100_000 else 15,
        )


if __name__ == "__main__":
    main(evaluations, one_root, numpy_batch, compiled_batch, newton_batch)
