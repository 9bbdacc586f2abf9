"""Pack equal circles by restarted CMA-ES, until close to the best radius known (Packomania)."""

import numpy as np

import streamopt as so

BEST_KNOWN = {
    "square": {
        5: 0.2071067812,
        10: 0.1482043226,
        15: 0.1271665475,
        20: 0.1113823475,
        30: 0.0916710580,
    },
    "circle": {
        5: 0.3701919082,
        10: 0.2622589242,
        15: 0.2211725391,
        20: 0.1952240110,
        30: 0.1613491091,
    },
}


def jammed(run):
    # Loose circles keep sigma large, so look at the values instead.
    return np.ptp(run.values) < 3e-4 * run.best_value


def pack(n, container, seed=1):
    goal = BEST_KNOWN[container][n] * (0.999 if n < 20 else 0.99)
    return so.pipe(
        so.cma_es(so.problems.circle_packing(n, container), population=250, sigma=0.1, seed=seed),
        so.restarts(when=so.max_iterations(2000) | jammed, strategy="plain"),
        so.until(so.reached(goal) | so.max_iterations(50_000)),
        so.last,
    )


if __name__ == "__main__":
    for container, radii in BEST_KNOWN.items():
        for n, known in radii.items():
            final = pack(n, container)
            print(
                f"{n:>2} circles in a {container}: radius {final.best_value:.6f}, "
                f"{1 - final.best_value / known:.2%} under the best known, "
                f"in run {final.memory['restarts'].count + 1}"
            )
