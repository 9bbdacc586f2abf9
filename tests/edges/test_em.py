"""`check_em` passes EM and generalised EM, and names the law that each bug breaks."""

import numpy as np
import pytest

import streamopt as so
from streamopt.testing import check_em

rng = np.random.default_rng(0)
ROWS = np.r_[rng.normal(0, 1, 120), rng.normal(4, 1.5, 80)]


def two_normals(variant):
    def e_step(parameters):
        weights, means, spreads = parameters
        densities = np.exp(-0.5 * ((ROWS[:, None] - means) / spreads) ** 2) / spreads
        shares = densities if variant == "no weights in the shares" else densities * weights
        shares = shares / shares.sum(axis=1, keepdims=True)
        return (shares, parameters), np.log(densities @ weights).sum()

    def m_step(expectations):
        shares, old = expectations
        counts = shares.sum(axis=0)
        means = ROWS @ shares / counts
        gaps = ROWS[:, None] - (old[1] if variant == "one block at a time" else means)
        variances = (gaps**2 * shares).sum(axis=0) / (counts - (variant == "divides by n - 1"))
        weights = old[0] if variant == "keeps its weights" else counts / len(ROWS)
        new = weights, means, variances if variant == "no square root" else np.sqrt(variances)
        return tuple(np.add(old, new) / 2) if variant == "half steps" else new

    start = [0.5, 0.5], [-1.0, 6.0], [3.0, 3.0]
    return so.expectation_maximization(e_step, m_step, start)


@pytest.mark.parametrize("variant", ["plain", "half steps", "one block at a time"])
def test_a_sound_model_passes(variant):
    assert check_em(two_normals(variant), steps=1000).skipped.keys() == {"honest"}


@pytest.mark.parametrize(
    ("bug", "law"),
    [
        ("no square root", "climbs"),
        ("divides by n - 1", "stationary"),
        ("no weights in the shares", "stationary"),
        ("keeps its weights", "updates"),
    ],
)
def test_a_bug_breaks_its_law(bug, law):
    with pytest.raises(AssertionError, match=f"^This breaks the law '{law}': .*; most likely"):
        check_em(two_normals(bug))


def test_a_maximum_on_a_boundary_is_no_wrong_limit():
    def e_step(weight):  # The first component explains every row worse, so its weight tends to 0.
        return weight / (2 - weight), 50 * np.log(2 - weight)

    report = check_em(so.expectation_maximization(e_step, lambda share: share, 0.5))
    assert "stationary" in report.skipped
