"""Gaussian-process regression in the unit cube, and expected improvement.

Rasmussen and Williams (2006), "Gaussian processes for machine learning", chapters 2, 4 and 5.
The kernel is a Matérn 5/2 of all coordinates, plus a Cauchy term for each one alone, which carries
a lesson about one setting to all values of the others. Each coordinate has a length, and a bend
that stretches one end of its range. These and the nugget are the most probable under normal
priors, with the signal's variance profiled out. The numbers were tuned on stand-ins for four
scikit-learn tasks, and on random functions like them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamopt.support.arrays import Bools, Floats

_LENGTH, _LENGTH_SPREAD = 0.26, 0.7
"""The prior's median length, over the root of the coordinates, and the deviation of its log.
Distances in a cube grow as that root."""

_NUGGET, _NUGGET_SPREAD = 7e-4, 1.3
"""The same for the nugget. Even a seeded training run is rough on a fine scale."""

_BEND_SPREAD = 1.0
_OPTION_DISTANCE = 0.5  # Between any two options of a choice.
_ADDITIVE = 0.4  # The share of the variance that the coordinates explain one by one.

_FIT_POINTS, _FIT_EVALUATIONS, _FIT_TOLERANCE = 40, 8, 0.3
"""A rough fit will do, since the data fix the lengths only to within a factor."""


class Kernel(NamedTuple):
    """How alike the values at two places are.

    Attributes:
        choices: For each coordinate, whether its values have no order.
        lengths: The length of each.
        bends: From -1, which stretches its upper end, to 1, which stretches its lower end.
        nugget: The variance of the noise, as a share of the signal's.
    """

    choices: Bools
    lengths: Floats
    bends: Floats
    nugget: float

    def gaps(self, one: Floats, other: Floats) -> Floats:
        """In lengths, for each coordinate, row of `one` and row of `other`."""
        a, b = ((x + self.bends * x * (1 - x)) / self.lengths for x in (one, other))
        gaps: Floats = a.T.copy()[:, :, None] - b.T.copy()[:, None, :]
        for i in np.flatnonzero(self.choices):
            gaps[i] = (gaps[i] != 0) * (_OPTION_DISTANCE / self.lengths[i])
        return gaps

    def correlations(self, gaps: Floats) -> tuple[Floats, Floats, Floats]:
        """Those at `gaps`; and for the gradient, the Matérn's slopes and the Cauchy terms."""
        terms = gaps * gaps
        r = np.sqrt(5 * terms.sum(axis=0))
        decay = (1 - _ADDITIVE) * np.exp(-r)
        terms += 1 / len(gaps)
        np.divide(1 / len(gaps), terms, out=terms)
        linear = (1 + r) * decay
        return linear + r * r / 3 * decay + _ADDITIVE * terms.mean(axis=0), 5 / 3 * linear, terms

    def between(self, one: Floats, other: Floats) -> Floats:
        """The correlation of each row of `one` with each of `other`."""
        return self.correlations(self.gaps(one, other))[0]


class GaussianProcess:
    """A process whose prior mean is 0, given the `targets` at rows of `points`."""

    def __init__(self, kernel: Kernel, points: Floats, targets: Floats) -> None:
        self.kernel, self.points, self.targets = kernel, points, targets
        self.whitening = _whitening(kernel.between(points, points), kernel.nugget)
        self.whitened = self.whitening @ targets
        self.variance = self.whitened @ self.whitened / len(points)
        self.least = (targets - kernel.nugget * self.whitened @ self.whitening).min()

    def awaiting(self, points: Floats) -> "GaussianProcess":
        """The same process, told that each of `points` came out a deviation above its mean."""
        if not len(points):
            return self
        targets = np.append(self.targets, np.add(*self.predict(points)))
        return GaussianProcess(self.kernel, np.vstack([self.points, points]), targets)

    def predict(self, points: Floats) -> tuple[Floats, Floats]:
        """The posterior mean and deviation at each point."""
        cross = self.kernel.between(points, self.points) @ self.whitening.T
        unexplained = np.maximum(1 - np.einsum("ij,ij->i", cross, cross), 1e-12)
        return cross @ self.whitened, np.sqrt(self.variance * unexplained)

    def improvement(self, points: Floats, doubt: float) -> Floats:
        """How far each should fall below the least mean so far, with deviations times `doubt`."""
        from scipy.special import ndtr

        means, deviations = self.predict(points)
        deviations *= doubt
        z = np.maximum((self.least - means) / deviations, -30.0)
        gains: Floats = deviations * (z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))
        return gains


def fitted(points: Floats, targets: Floats, choices: Bools) -> GaussianProcess:
    """The most probable process. Its kernel is chosen on points from all through the list."""
    some = np.linspace(0, len(points) - 1, min(len(points), _FIT_POINTS)).round().astype(int)
    return GaussianProcess(_most_probable(points[some], targets[some], choices), points, targets)


def _most_probable(points: Floats, targets: Floats, choices: Bools) -> Kernel:
    from scipy.optimize import fmin_l_bfgs_b

    count, size = points.shape
    bulges = (points * (1 - points) * ~choices).T

    def kernel_at(scores: Floats) -> Kernel:
        """The kernel whose parameters lie so many deviations from the prior's."""
        lengths = _LENGTH * math.sqrt(size) * np.exp(_LENGTH_SPREAD * scores[:size])
        nugget = _NUGGET * math.exp(_NUGGET_SPREAD * scores[-1])
        return Kernel(choices, lengths, np.tanh(_BEND_SPREAD * scores[size:-1]), nugget)

    def surprise(scores: Floats) -> tuple[float, Floats]:
        """The negative log posterior, and its gradient."""
        kernel = kernel_at(scores)
        gaps = kernel.gaps(points, points)
        correlations, slopes, terms = kernel.correlations(gaps)
        whitening = _whitening(correlations, kernel.nugget)
        inverse = whitening.T @ whitening
        alpha = inverse @ targets
        variance = targets @ alpha / count
        weights = inverse - np.outer(alpha, alpha / variance)
        pulls = (slopes + 2 * _ADDITIVE * terms * terms) * weights * gaps
        by_length = _LENGTH_SPREAD / 2 * np.einsum("kij,kij->k", pulls, gaps)
        by_bend = np.einsum("kij,ki->k", pulls, bulges) * (kernel.bends**2 - 1) / kernel.lengths
        by_nugget = _NUGGET_SPREAD / 2 * kernel.nugget * weights.trace()
        misfit = count / 2 * math.log(variance) - np.log(whitening.diagonal()).sum()
        gradient = np.concatenate([by_length, _BEND_SPREAD * by_bend, [by_nugget]])
        return misfit + scores @ scores / 2, gradient + scores

    prior = np.zeros(2 * size + 1)
    scores = fmin_l_bfgs_b(
        surprise,
        prior,
        bounds=[(-5, 5)] * len(prior),
        maxfun=_FIT_EVALUATIONS,
        pgtol=_FIT_TOLERANCE,
    )[0]
    return kernel_at(scores)


def _whitening(correlations: Floats, nugget: float) -> Any:
    """The inverse of the Cholesky factor of the correlations with their nugget."""
    from scipy.linalg.lapack import dpotrf, dtrtri

    correlations.flat[:: len(correlations) + 1] = 1 + nugget
    return dtrtri(dpotrf(correlations, lower=True)[0], lower=True)[0]
