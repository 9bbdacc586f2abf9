"""Solve a^2 + y^2 + 2ay / (n - 1) = n - 2 for a = 0.5 and n = 20, by four methods."""

import streamopt as so

TOLERANCE = 2**-13  # The default of R's uniroot.
ARGS = (0.5, 20)


def f(y, a, n):
    return a**2 + y**2 + 2 * a * y / (n - 1) - (n - 2)


def fprime(y, a, n):
    return 2 * y + 2 * a / (n - 1)


if __name__ == "__main__":
    for name, stream in {
        "brent on [0, 100]": so.brent(f, 0, 100, ARGS, xtol=TOLERANCE),
        "brent on [-100, 0]": so.brent(f, -100, 0, ARGS, xtol=TOLERANCE),
        "bisection on [0, 100]": so.bisection(f, 0, 100, ARGS, ftol=TOLERANCE),
    }.items():
        final = so.solve(stream)
        print(f"{name}: {final.best:.6f} after {final.evaluations} evaluations")

    for snapshot in so.pipe(so.newton(f, 5, fprime, ARGS, xtol=TOLERANCE), so.until()):
        print(f"newton {snapshot.iteration}: {snapshot.best:.6f}, step {snapshot.step_size:.7g}")

    print(f"find_root: {so.find_root(f, 0, 100, ARGS).best:.15f}")
