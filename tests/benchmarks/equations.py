"""Systems, fits and fixed points against SciPy. Calls are counted at the function."""

import contextlib
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import linalg, optimize

import streamopt as so
from tests.benchmarks.harness import main
from tests.roots import problems


class Counted:
    def __init__(self, f):
        self.f, self.calls, self.seconds = f, 0, 0.0

    def __call__(self, x):
        began = time.perf_counter()
        value = self.f(x)
        self.calls, self.seconds = self.calls + 1, self.seconds + time.perf_counter() - began
        return value


def solved(stream):
    """The answer, and whether it is claimed to be one."""
    try:
        return so.solve(stream).best, True
    except so.Failed as failure:
        return failure.snapshot.best, False


@np.errstate(all="ignore")
def systems(options):
    """A root has residuals below 1e-5, in the problem's own units."""
    standard = [(f, x0, f) for f, x0 in problems.SYSTEMS.values()]
    for name, cases in [
        ("Moré-Garbow-Hillstrom", standard),
        ("mixed units", problems.mixed_units(1, 200)),
    ]:
        rows = []
        for f, x0, plain in cases:
            ours, theirs = Counted(f), Counted(f)
            peer = optimize.root(theirs, x0, method="hybr")
            sides = [(*solved(so.newton_system(ours, x0)), ours), (peer.x, peer.success, theirs)]
            rows.append([(abs(plain(x)).max() < 1e-5, claim, c.calls) for x, claim, c in sides])
        found, claimed, calls = np.array(rows).T
        found[0] &= claimed[0]  # The peer gets credit for a root that it does not claim.
        both = found.all(axis=0)
        print(f"{name}: {len(rows)} systems (target: half the failures, 1.2 times the calls)")
        for i, side in enumerate(["streamopt", "hybr"]):
            print(
                f"  {side:<12}{np.sum(found[i] == 0):>4} failures, {np.sum(claimed[i] > found[i])} "
                f"false roots, {calls[i][both].sum():,} calls where both succeed"
            )


def _nist(options):
    folder = options.data / "nist" if options.data else Path(problems.__file__).parent / "nist"
    for f, starts, values, errors in map(problems.nist, sorted(folder.glob("*.dat"))):
        yield from ((f, x0, values, errors) for x0 in starts)


@np.errstate(all="ignore")
def nist(options):
    cases, tight = list(_nist(options)), dict.fromkeys(["ftol", "xtol", "gtol"], 1e-15)
    sides = {
        "streamopt": lambda f, x0: solved(so.levenberg_marquardt(f, x0))[0],
        "least_squares": lambda f, x0: optimize.least_squares(f, x0).x,
        "least_squares, 1e-15": lambda f, x0: optimize.least_squares(f, x0, **tight).x,
    }
    print(f"NIST: {len(cases)} starts (target: 53 of 54, in no more calls, in half the own time)")
    rows = {name: [] for name in sides}
    for f, x0, values, _ in cases:  # The sides take turns, in case the machine's speed drifts.
        for name, fit in sides.items():
            times = []
            for _ in range(5):
                counted, began = Counted(f), time.perf_counter()
                x = fit(counted, x0)
                times.append(time.perf_counter() - began - counted.seconds)
            rows[name].append((np.allclose(x, values, 1e-4, 0), counted.calls, 1e3 * min(times)))
    for name, each in rows.items():
        right, calls, own = zip(*each, strict=True)
        print(
            f"  {name:<22}{sum(right)} to four digits, {sum(calls):>6,} calls, own time "
            f"{sum(own):.0f} ms in all and {np.median(own):.3f} ms for the median fit"
        )
    fits = ((so.solve(so.levenberg_marquardt(f, x0)), errors) for f, x0, _, errors in cases)
    right = sum(np.allclose(fit.standard_errors, errors, 1e-3, 0) for fit, errors in fits)
    print(f"  {right} have standard errors to three digits")


@np.errstate(all="ignore")
def fixed_points(options):
    """SciPy runs to our residual, with its defaults and with settings that suit a contraction."""
    print("calls: plain, accelerated, SciPy's anderson by default and tuned (- if it fails)")
    for name, (g, x0) in problems.contractions().items():
        plain = so.solve(so.fixed_point(g, x0))
        fast = so.solve(so.accelerated()(so.fixed_point(g, x0)))
        counts, tol = [plain.evaluations, fast.evaluations], max(plain.best_value, fast.best_value)
        for settings in ({}, {"alpha": 1, "line_search": None, "w0": 1e-4, "M": 10}):
            f, x = Counted(lambda x, g=g: g(x) - x), np.nan
            with contextlib.suppress(optimize.NoConvergence, ValueError):
                x = optimize.anderson(
                    f, x0, f_tol=tol, tol_norm=np.linalg.norm, maxiter=999, **settings
                )
            counts.append(f.calls if np.allclose(x, plain.best) else "-")
        print(f"  {name:<28}" + "".join(f"{count:>7}" for count in counts))


if __name__ == "__main__":
    warnings.simplefilter("ignore", linalg.LinAlgWarning)
    main(systems, nist, fixed_points)
