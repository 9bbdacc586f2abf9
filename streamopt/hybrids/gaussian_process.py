"""Gaussian-process regression with a Matérn 5/2 kernel, and expected improvement.

Rasmussen and Williams (2006), "Gaussian processes for machine learning", chapters 2, 4 and 5.
Each coordinate has a length of its own. The lengths and the nugget are the most probable under
log-normal priors, with the signal's variance profiled out.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamopt.support.arrays import Floats, Ints

_LENGTH, _LENGTH_SPREAD = 0.25, 1.0
"""The prior's median length, over the root of the coordinates, and the deviation of its log.
Distances in a cube grow as that root. Tuned on four scikit-learn tasks."""

_NUGGET, _NUGGET_SPREAD = 0.02, 2.0
"""The same for the nugget. Even a seeded training run is rough on a fine scale."""

_DOUBT, _FEW = 1.4, 30
"""A fit to few points is too sure of itself, so its deviations are widened. Tuned likewise.
With more points they narrow in proportion, so that the search closes in."""

_JITTER = 1e-8
"""The least nugget, which keeps the correlations positive definite."""

_FIT_EVALUATIONS, _FIT_TOLERANCE = 12, 0.2
"""A rough fit will do, since the data fix the lengths only to within a factor."""

_ROOT_5 = math.sqrt(5)


class GaussianProcess(NamedTuple):
    """A fitted process whose prior mean is 0.

    Attributes:
        points: A row of features for each observation.
        targets: What was observed at each.
        lengths: The kernel's length for each feature.
        nugget: The variance of the noise, as a share of the signal's.
        variance: The signal's.
    """

    points: Floats
    targets: Floats
    lengths: Floats
    nugget: float
    variance: float

    def awaiting(self, points: Floats) -> "GaussianProcess":
        """The same process, told that each of `points` came out a deviation above its mean."""
        if not len(points):
            return self
        targets = np.append(self.targets, np.add(*self.predict(points)))
        return self._replace(points=np.vstack([self.points, points]), targets=targets)

    def predict(self, points: Floats) -> tuple[Floats, Floats]:
        """The posterior mean and deviation at each point."""
        known = self.points / self.lengths
        whitening = _whitening(_matern(_distances(known, known))[0], self.nugget)
        cross = _matern(_distances(points / self.lengths, known))[0] @ whitening.T
        unexplained = np.maximum(1 - np.einsum("ij,ij->i", cross, cross), 1e-12)
        return cross @ (whitening @ self.targets), np.sqrt(self.variance * unexplained)

    def improvement(self, points: Floats) -> Floats:
        """How far each point is expected to fall below the least mean at an observed one."""
        from scipy.special import ndtr

        means, deviations = self.predict(np.vstack([self.points, points]))
        count = len(self.points)
        deviations = _DOUBT * min(1.0, _FEW / count) * deviations[count:]
        z = np.maximum((means[:count].min() - means[count:]) / deviations, -30.0)
        gains: Floats = deviations * (z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))
        return gains


def fitted(points: Floats, targets: Floats, owners: Ints) -> GaussianProcess:
    """The most probable process. Features with the same number in `owners` share a length."""
    from scipy.optimize import fmin_l_bfgs_b

    count, size = len(points), owners.max() + 1
    prior = np.append(np.full(size, math.log(_LENGTH * math.sqrt(size))), math.log(_NUGGET))
    spreads = np.append(np.full(size, _LENGTH_SPREAD), _NUGGET_SPREAD)

    def process(scores: Floats) -> tuple[Floats, float]:
        """The lengths and the nugget that lie so many deviations from the prior's."""
        parameters = np.exp(prior + spreads * scores)
        return parameters[owners], parameters[-1]

    def surprise(scores: Floats) -> tuple[float, Floats]:
        """The negative log posterior, and its gradient."""
        lengths, nugget = process(scores)
        scaled = points / lengths
        correlations, slopes = _matern(_distances(scaled, scaled))
        whitening = _whitening(correlations, nugget)
        inverse = whitening.T @ whitening
        alpha = inverse @ targets
        variance = targets @ alpha / count
        weights = inverse - np.outer(alpha, alpha / variance)
        slopes *= weights
        by_feature = slopes.sum(axis=0) @ scaled**2 - (scaled * (slopes @ scaled)).sum(axis=0)
        gradient = np.append(np.bincount(owners, by_feature), nugget * weights.trace() / 2)
        misfit = count / 2 * math.log(variance) - np.log(whitening.diagonal()).sum()
        return misfit + scores @ scores / 2, spreads * gradient + scores

    bounds = [(-4, 4)] * len(prior)
    scores = fmin_l_bfgs_b(
        surprise, 0 * prior, bounds=bounds, maxfun=_FIT_EVALUATIONS, pgtol=_FIT_TOLERANCE
    )[0]
    lengths, nugget = process(scores)
    correlations = _matern(_distances(points / lengths, points / lengths))[0]
    whitened = _whitening(correlations, nugget) @ targets
    return GaussianProcess(points, targets, lengths, nugget, whitened @ whitened / count)


def _distances(one: Floats, other: Floats) -> Floats:
    squares = (one * one).sum(axis=1)[:, None] + (other * other).sum(axis=1) - 2 * one @ other.T
    distances: Floats = np.sqrt(np.maximum(squares, 0.0, out=squares), out=squares)
    return distances


def _matern(distances: Floats) -> tuple[Floats, Floats]:
    """The correlations, and their derivatives by minus half the squared distance."""
    r = _ROOT_5 * distances
    decay = np.exp(-r)
    linear = (1 + r) * decay
    return linear + r * r / 3 * decay, 5 / 3 * linear


def _whitening(correlations: Floats, nugget: float) -> Any:
    """The inverse of the Cholesky factor of the correlations with their nugget."""
    from scipy.linalg.lapack import dpotrf, dtrtri

    correlations.flat[:: len(correlations) + 1] = 1 + _JITTER + nugget
    return dtrtri(dpotrf(correlations, lower=True)[0], lower=True)[0]
