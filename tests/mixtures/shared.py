"""Data sets and independent reference computations for the tests of mixtures."""

from itertools import islice

import numpy as np
from scipy import special, stats

import streamopt as so

TYPES = ["full", "diag", "spherical", "tied"]


def quantiles(count):
    values = stats.norm.ppf((np.arange(count) + 0.5) / count)
    return values / values.std()


B = np.concatenate([quantiles(100), quantiles(100) + 10])


def blobs(n, d, k, apart=2.0, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=n)
    shapes = np.eye(d) + 0.5 * rng.normal(size=(k, d, d)) / np.sqrt(d)
    noise = np.einsum("nij,nj->ni", shapes[labels], rng.normal(size=(n, d)))
    return apart * rng.normal(size=(k, d))[labels] + noise, labels


def with_missing(rows, share=0.2, seed=0):
    return np.where(np.random.default_rng(seed).random(rows.shape) < share, np.nan, rows)


def plain_start(rows, k, covariance="full"):
    d = rows.shape[1]
    unit = {
        "full": np.tile(np.eye(d), (k, 1, 1)),
        "diag": np.ones((k, d)),
        "spherical": np.ones(k),
        "tied": np.eye(d),
    }
    return so.Mixture(np.full(k, 1 / k), rows[:k], 4 * unit[covariance], covariance)


def matrices(mixture):
    (k, d), covariances = mixture.means.shape, mixture.covariances
    if mixture.covariance_type in ("full", "tied"):
        return np.broadcast_to(covariances, (k, d, d))
    return covariances.reshape(k, -1, 1) * np.eye(d)


def joint(mixture, rows):
    """log(weight * density of the observed part), by row and component, from SciPy."""
    result = np.tile(np.log(mixture.weights), (len(rows), 1))
    patterns, kinds = np.unique(~np.isnan(rows), axis=0, return_inverse=True)
    for kind, seen in enumerate(patterns):
        for c, (mean, matrix) in enumerate(zip(mixture.means, matrices(mixture), strict=True)):
            if seen.any():
                normal = stats.multivariate_normal(mean[seen], matrix[np.ix_(seen, seen)])
                result[kinds == kind, c] += normal.logpdf(rows[kinds == kind][:, seen])
    return result


def log_likelihood(mixture, rows):
    return special.logsumexp(joint(mixture, rows), axis=1).sum()


def nth(stream, steps):
    return next(islice(stream, steps, None))


def flat(mixture):
    return np.concatenate([mixture.weights, mixture.means.ravel(), mixture.covariances.ravel()])


def assert_close(mixture, other, tolerance=1e-9):
    np.testing.assert_allclose(flat(mixture), flat(other), rtol=tolerance, atol=tolerance)
