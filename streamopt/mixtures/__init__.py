"""Expectation maximisation and Gaussian mixtures.

Read `em` for the step, then `gaussian` or `own_model` for a model's E-step and M-step.
"""

from streamopt.mixtures.em import EMSnapshot
from streamopt.mixtures.fitting import fit_mixture
from streamopt.mixtures.gaussian import MixtureSnapshot, gaussian_mixture
from streamopt.mixtures.mixture import Mixture
from streamopt.mixtures.online import OnlineSnapshot, online_mixture
from streamopt.mixtures.own_model import expectation_maximization

__all__ = [
    "EMSnapshot",
    "Mixture",
    "MixtureSnapshot",
    "OnlineSnapshot",
    "expectation_maximization",
    "fit_mixture",
    "gaussian_mixture",
    "online_mixture",
]
