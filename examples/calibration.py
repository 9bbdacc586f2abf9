"""Calibrate a flaky simulator in parallel. Kill it at any time, and run it again to carry on."""

import random
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import streamopt as so

TIMES = np.linspace(0, 50, 40)
OBSERVED = 3 * np.exp(-0.07 * TIMES)


def misfit(p):
    if random.random() < 0.1:
        raise RuntimeError("the simulator crashed")
    decay = np.exp(-p["rate"] * TIMES) if p["law"] == "exponential" else 1 / (1 + p["rate"] * TIMES)
    return np.mean((p["sources"] * decay - OBSERVED) ** 2)


if __name__ == "__main__":
    space = {
        "rate": so.Real(1e-4, 10, log=True),
        "sources": so.Integer(1, 8),
        "law": so.Choice(["exponential", "hyperbolic"]),
    }
    with ProcessPoolExecutor(2) as pool:
        objective = so.tolerant(so.parallel(misfit, pool, retries=2, timeout=600))
        final = so.pipe(
            so.differential_evolution(so.cached(objective, store="misfits.db"), space, seed=1),
            so.resume("calibration.ckpt", missing_ok=True),
            so.checkpoint("calibration.ckpt"),
            so.until(so.reached(1e-8) | so.max_evaluations(5000)),
            so.last,
        )
    print(final.best, f"after {final.evaluations} evaluations, {final.failures} of them failed")
