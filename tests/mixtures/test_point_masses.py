"""Real point masses, strays and tight clusters earn a component. Chance collapses do not."""

import numpy as np
import pytest
from sklearn.datasets import load_iris

import streamopt as so
from streamopt.sklearn import GaussianMixture
from tests.mixtures.shared import B, quantiles


def normal(n, mean=0.0, deviation=1.0, d=1):
    return np.random.default_rng(n).normal(mean, deviation, (n, d))


def slanted():
    strips = normal(600, d=2) * [1, 30] + np.outer(np.arange(600) % 3, [8, 0])
    return strips @ np.array([[1, 1], [-1, 1]]) / np.sqrt(2)


ZEROS = np.r_[np.zeros((300, 1)), normal(700, 5)]
STRAY = np.r_[quantiles(150), quantiles(150) + 8, 200][:, None]
PLANE = normal(2000, d=2) + 6 * (np.arange(2000) % 2)[:, None]
MARKS = np.arange(200) % 2

SIZES = {
    "zeros": (ZEROS, [300, 700]),
    "zeros, rounded": (ZEROS.round(), [300, 700]),
    "a few zeros among the rest": (np.r_[np.zeros((50, 1)), normal(950, 0.5)], [50, 950]),
    "zeros in one column": (np.c_[ZEROS, normal(1000, d=2)], [300, 700]),
    "a cap": (np.minimum(quantiles(1000), 2), [23, 977]),
    "a marker": (np.c_[normal(200)[:, 0] + 20 * MARKS, MARKS], [100, 100]),
    "tight": (np.r_[normal(100, 5, 1e-4), normal(300)], [100, 300]),
    "a few tight rows": (np.r_[PLANE, normal(8, 3, 1e-6, 2)], [8, 1000, 1000]),
    "twenty ties in a plane": (np.r_[PLANE, np.full((20, 2), 0.5)], [20, 1000, 1000]),
    "a few repeated rows": (np.r_[normal(300, d=4), normal(300, d=4)[[0, 0, 0, 1, 1]]], [305]),
    "a stray": (STRAY, [1, 150, 150]),
    "slanted strips": (slanted(), [200, 200, 200]),
    "rounded": (np.r_[normal(300), normal(400, 9)].round(1), [300, 400]),
    "coarsely rounded": (normal(500, d=2).round(), [500]),
    "iris": (load_iris().data, [50, 100]),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", SIZES)
def test_bic_finds_the_true_groups(name, seed):
    rows, sizes = SIZES[name]
    final = so.fit_mixture(rows, range(1, 5), seed=seed)
    assert np.sort(final.best.weights) * len(rows) == pytest.approx(sizes, abs=2)
    assert (final.status, final.violation) == ("converged", 0)


@pytest.mark.parametrize(("mean", "deviation", "d"), [(3, 0.01, 1), (1, 1e-3, 2)])
def test_a_tight_cluster_shows_in_half_a_million_rows(mean, deviation, d):
    fit = so.fit_mixture(
        np.r_[normal(250, mean, deviation, d), normal(499_750, d=d)], [1, 2], seed=0
    )
    assert fit.best.weights.min() * 500_000 == pytest.approx(250, rel=0.15)


@pytest.mark.parametrize(("rows", "k", "deviations"), [(ZEROS, 2, [0, 1]), (STRAY, 3, [0, 1, 1])])
def test_every_way_to_fit_accepts_a_real_collapse(rows, k, deviations):
    def stream():
        return so.gaussian_mixture(rows, k, seed=0)

    chain = so.then(lambda s: so.gaussian_mixture(rows, k, start=s.best))(stream())
    estimator = GaussianMixture(k, random_state=0).fit(rows).snapshot_
    for final in so.solve(stream()), so.solve(chain), so.fit_mixture(rows, k, seed=0), estimator:
        assert (final.status, final.violation) == ("converged", 0)
        assert np.sort(final.best.covariances.ravel()) ** 0.5 == pytest.approx(deviations, abs=0.06)


@pytest.mark.parametrize("seed", range(3))
def test_a_chance_tie_wins_no_race(seed):
    final = so.fit_mixture(load_iris().data, 3, seed=seed, starts=60, start="random")
    assert final.collapsed == ()
    assert final.best_value == pytest.approx(-180.18548, abs=1e-4)


def test_a_chance_collapse_is_shown_and_never_becomes_best():
    start = so.Mixture([0.49, 0.5, 0.01], [0, 10, B[1]], [1, 1, 1e-3])
    snapshots = list(so.until()(so.gaussian_mixture(B, 3, start=start)))
    assert (2,) in [snapshot.spurious for snapshot in snapshots]
    for snapshot in snapshots:
        assert snapshot.spurious == snapshot.collapsed
        assert snapshot.best.covariances.min() > 2e-7


def test_every_way_to_fit_refuses_a_chance_collapse_that_stays():
    start = so.Mixture([0.49, 0.5, 0.01], [0, 10, B[1]], [1, 1, 1e-4])
    options = {"start": start, "fixed": {"means": [2]}}
    with pytest.raises(so.Failed, match="by chance"):
        so.solve(so.gaussian_mixture(B, 3, **options))
    with pytest.raises(so.Failed, match="by chance"):
        so.fit_mixture(B, 3, **options)


@pytest.mark.parametrize(
    ("seed", "fails"),
    [(5, True), (7, False), (13, True), (17, False), (55, True), (138, True), (164, True)],
)
def test_one_start_that_meets_a_chance_collapse_ends_alike_in_every_way_to_fit(seed, fails):
    rows = np.random.default_rng(seed).normal(size=(40, 1)).round(1)
    start = so.Mixture([0.25] * 4, rows[:4], np.ones((4, 1, 1)))
    inits = {"weights_init": start.weights, "precisions_init": start.covariances}
    for fit in [
        lambda: so.solve(so.gaussian_mixture(rows, 4, start=start)),
        lambda: so.fit_mixture(rows, 4, start=start),
        lambda: GaussianMixture(4, means_init=start.means, **inits).fit(rows).snapshot_,
    ]:
        if fails:
            with pytest.raises(so.Failed, match="by chance"):
                fit()
        else:
            assert fit().status == "converged"


def test_the_peaks_of_large_clusters_hide_no_tight_one():
    corners = 14.0 * np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
    rows = np.r_[normal(200_000, d=2) + corners[np.arange(200_000) % 4], normal(60, 2, 1e-4, 2)]
    fit = so.fit_mixture(rows, 5, seed=0).best
    assert fit.weights.min() * len(rows) == pytest.approx(60, abs=2)
