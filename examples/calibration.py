"""Calibrate a flaky simulator in parallel. Kill it at any time, and run it again to carry on."""

import random
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import streamopt as so

TIMES = np.linspace(0, 50, 40)
OBSERVED = 3 * np.exp(-0.07 * TIMES) + np.random.default_rng(0).normal(0, 1e-4, 40)


def residuals(p):
    if random.random() < 0.1:
        raise RuntimeError("the simulator crashed")
    decay = np.exp(-p["rate"] * TIMES) if p["law"] == "exponential" else 1 / (1 + p["rate"] * TIMES)
    return p["sources"] * decay - OBSERVED


def misfit(p):
    return np.sum(residuals(p) ** 2)


if __name__ == "__main__":
    space = {
        "rate": so.Real(1e-4, 10, log=True),
        "sources": so.Integer(1, 8),
        "law": so.Choice(["exponential", "hyperbolic"]),
    }
    with ProcessPoolExecutor(2) as pool:

        def robust(f, store):
            return so.cached(so.tolerant(so.parallel(f, pool, retries=5, timeout=600)), store=store)

        def fit(s):  # It refines the rate, and keeps the integer and the choice.
            return so.levenberg_marquardt(robust(residuals, "residuals.db"), s.best, bounds=space)

        final = so.pipe(
            so.differential_evolution(robust(misfit, "misfits.db"), space, seed=1),
            so.then(fit, when=so.max_evaluations(600)),
            so.resume("calibration.ckpt", missing_ok=True),
            so.checkpoint("calibration.ckpt"),
            so.solve,
        )
    error = final.current.standard_errors["rate"]
    print(final.best, f"after {final.evaluations} evaluations; the rate is good to {error:.0e}")
