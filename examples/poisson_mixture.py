"""EM for a model of your own: two Poisson rates behind daily counts of deaths (Hasselblad 1969)."""

import numpy as np
from scipy.special import factorial

import streamopt as so

DAYS = np.array([162, 267, 271, 185, 111, 61, 27, 8, 3, 1])
DEATHS = np.arange(10)
START = (0.3, 1.0, 2.5)


def poisson(rate):
    return np.exp(-rate) * rate**DEATHS / factorial(DEATHS)


def e_step(parameters):
    weight, low, high = parameters
    joint = np.array([weight * poisson(low), (1 - weight) * poisson(high)])
    return DAYS * joint / joint.sum(axis=0), DAYS @ np.log(joint.sum(axis=0))


def m_step(days):
    low, high = days @ DEATHS / days.sum(axis=1)
    return days[0].sum() / days.sum(), low, high


if __name__ == "__main__":
    plain = so.solve(so.expectation_maximization(e_step, m_step, START))
    quick = so.pipe(so.expectation_maximization(e_step, m_step, START), so.accelerated(), so.solve)
    print(f"weight and rates {np.round(quick.best, 5)}, log-likelihood {quick.best_value:.5f}")
    print(f"{plain.evaluations} E-steps plain, {quick.evaluations} accelerated")
