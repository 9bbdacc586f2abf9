"""Expectation maximisation and Gaussian mixtures."""

from streamopt.mixtures.acceleration import accelerated
from streamopt.mixtures.arguments import gaussian_mixture
from streamopt.mixtures.em import EMSnapshot
from streamopt.mixtures.fitting import fit_mixture
from streamopt.mixtures.gaussian import MixtureSnapshot
from streamopt.mixtures.mixture import Mixture
from streamopt.mixtures.own_model import expectation_maximization

__all__ = [
    "EMSnapshot",
    "Mixture",
    "MixtureSnapshot",
    "accelerated",
    "expectation_maximization",
    "fit_mixture",
    "gaussian_mixture",
]
