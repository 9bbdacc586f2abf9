"""Cluster by hard EM from a random start, and compare with the fit that knows every label."""

import numpy as np

import streamopt as so

TRUTH = so.Mixture([0.2, 0.3, 0.5], [[0, 0], [8, 1], [3, 9]], [0.5, 1.0, 2.0])


def fits():
    rows, labels = TRUTH.sample(5000, seed=1)
    clustered = so.gaussian_mixture(
        rows, 3, covariance="spherical", assignment="hard", start="random", seed=1
    )
    # With every label known, the first snapshot is already the closed-form fit.
    labelled = so.gaussian_mixture(rows, 3, covariance="spherical", labels=labels)
    return {"hard EM": so.solve(clustered).best, "known labels": next(labelled).best}


if __name__ == "__main__":
    for name, mixture in {"truth": TRUTH, **fits()}.items():
        print(name)
        for c in np.argsort(mixture.weights):
            print(
                f"  weight {mixture.weights[c]:.2f}  mean {mixture.means[c].round(1)}  "
                f"variance {mixture.covariances[c]:.1f}"
            )
