from itertools import islice, pairwise

import attrs
import numpy as np
import pytest
from scipy import special
from sklearn.datasets import load_iris
from sklearn.mixture import GaussianMixture

import streamopt as so
from tests.mixtures.shared import (
    TYPES,
    B,
    assert_close,
    blobs,
    flat,
    joint,
    log_likelihood,
    matrices,
    nth,
    plain_start,
    with_missing,
)


def m_step_from(rows, responsibilities, start):
    """The textbook M-step for full covariances, one row at a time, with conditional moments."""
    means, covariances = [], []
    for mean, matrix, share in zip(start.means, matrices(start), responsibilities.T, strict=True):
        filled, extra = rows.copy(), np.zeros(matrix.shape)
        for row, weight in zip(filled, share, strict=True):
            gap = np.isnan(row)
            slope = np.linalg.solve(matrix[~gap][:, ~gap], matrix[~gap][:, gap]).T
            row[gap] = mean[gap] + slope @ (row[~gap] - mean[~gap])
            extra[np.ix_(gap, gap)] += weight * (matrix[gap][:, gap] - slope @ matrix[~gap][:, gap])
        means.append(np.average(filled, axis=0, weights=share))
        covariances.append(np.cov(filled.T, aweights=share, bias=True) + extra / share.sum())
    weights, covariances = (
        responsibilities.sum(axis=0) / responsibilities.sum(),
        np.array(covariances),
    )
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    reduced = {
        "full": covariances,
        "diag": variances,
        "spherical": variances.mean(axis=1),
        "tied": np.tensordot(weights, covariances, 1),
    }
    return so.Mixture(weights, means, reduced[start.covariance_type], start.covariance_type)


def test_iris_reaches_the_published_likelihood():
    final = so.solve(so.gaussian_mixture(load_iris().data, 3, seed=0))
    assert final.status == "converged"
    assert final.best_value == pytest.approx(-180.18548, abs=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize(("n", "d", "k"), [(300, 1, 2), (500, 2, 2), (700, 5, 3), (9000, 9, 4)])
def test_follows_scikit_learn_for_twenty_iterations(covariance, n, d, k):
    rows = blobs(n, d, k, apart=1.0)[0]
    start = plain_start(rows, k, covariance)
    peer = GaussianMixture(
        k,
        covariance_type=covariance,
        reg_covar=0,
        max_iter=1,
        warm_start=True,
        init_params="random",
        weights_init=start.weights,
        means_init=start.means,
        precisions_init=start.covariances / 16,
    )
    stream = so.gaussian_mixture(rows, k, start=start, regularization=0, tol=0)
    for snapshot in islice(stream, 1, 21):
        peer.fit(rows)
        expected = so.Mixture(peer.weights_, peer.means_, peer.covariances_, covariance)
        assert_close(snapshot.best, expected, 1e-8)
    assert snapshot.best_value == pytest.approx(n * peer.score(rows), rel=1e-12)


@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize("missing", [0, 0.2])
def test_integer_weights_equal_repeated_rows(covariance, missing):
    rows = with_missing(blobs(200, 3, 3)[0], missing)
    counts = np.random.default_rng(1).integers(4, size=200)
    weighted, repeated = (
        nth(so.gaussian_mixture(data, 3, covariance=covariance, weights=weights, seed=2), 10)
        for data, weights in [(rows, counts), (rows.repeat(counts, axis=0), None)]
    )
    assert_close(weighted.best, repeated.best)
    assert weighted.best_value == pytest.approx(repeated.best_value, rel=1e-12)


def test_the_size_of_the_weights_does_not_matter():
    rows, weights = blobs(200, 2, 2)[0], np.linspace(0, 1, 200)
    fits = [
        so.solve(so.gaussian_mixture(rows, 2, weights=weights * s, seed=0)) for s in (1e-9, 1e9)
    ]
    assert_close(fits[0].best, fits[1].best)


@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize(("d", "share"), [(2, 0.3), (7, 0.4), (70, 0.05)])
def test_missing_values_take_the_exact_step(covariance, d, share):
    complete = blobs(300, d, 2, apart=1 / np.sqrt(d))[0]
    rows = with_missing(complete, share)
    rows[5] = np.nan
    stream = so.gaussian_mixture(rows, 2, start=plain_start(complete, 2, covariance))
    before, after = islice(stream, 1, 3)
    densities = joint(before.best, rows)
    assert before.best_value == pytest.approx(special.logsumexp(densities, axis=1).sum(), rel=1e-12)
    assert_close(after.best, m_step_from(rows, special.softmax(densities, axis=1), before.best))


def test_values_missing_at_random_leave_no_bias():
    rows = so.Mixture([1], [[0, 0]], [[[1, 0.8], [0.8, 1]]]).sample(20_000, seed=0)[0]
    rows[rows[:, 0] > 0, 1] = np.nan
    fit = so.solve(so.gaussian_mixture(rows, 1)).best
    assert flat(fit) == pytest.approx([1, 0, 0, 1, 0.8, 0.8, 1], abs=0.04)


@pytest.mark.parametrize("covariance", TYPES)
def test_hard_assignment_climbs_the_classification_likelihood(covariance):
    rows = blobs(400, 3, 3, apart=2.0, seed=1)[0]
    stream = so.gaussian_mixture(rows, 3, assignment="hard", start=plain_start(rows, 3, covariance))
    for before, after in pairwise(so.until()(stream)):
        densities = joint(before.best, rows)
        assert before.best_value == pytest.approx(densities.max(axis=1).sum())
        assert_close(
            after.best, m_step_from(rows, np.eye(3)[densities.argmax(axis=1)], before.best)
        )
    assert after.status == "converged"


@pytest.mark.parametrize("covariance", TYPES)
def test_known_labels_give_the_closed_form(covariance):
    rows, labels = blobs(300, 3, 3, apart=0.5)
    stream = so.gaussian_mixture(rows, 3, covariance=covariance, labels=labels)
    expected = m_step_from(rows, np.eye(3)[labels], plain_start(rows, 3, covariance))
    assert_close(next(stream).best, expected)
    assert so.solve(stream).iteration < 6


def test_partial_labels_pin_their_rows():
    rows, truth = blobs(300, 2, 3, apart=1.0)
    labels = np.where(np.arange(300) < 40, truth, -1)
    before, after = islice(so.gaussian_mixture(rows, 3, labels=labels, seed=0), 2)
    allowed = (labels[:, None] == np.arange(3)) | (labels[:, None] < 0)
    densities = np.where(allowed, joint(before.best, rows), -np.inf)
    assert before.best_value == pytest.approx(special.logsumexp(densities, axis=1).sum())
    assert_close(after.best, m_step_from(rows, special.softmax(densities, axis=1), before.best))


@pytest.mark.parametrize("seed", range(3))
def test_one_label_for_each_class_names_the_components_of_a_large_table(seed):
    truth = so.Mixture([0.25] * 4, [0, 10, 20, 30], [1] * 4)
    rows, classes = truth.sample(50_000, seed=seed)
    labels = np.full(len(rows), np.nan)
    labels[[np.argmax(classes == c) for c in range(3)]] = range(3)
    fit = so.solve(so.gaussian_mixture(rows, 4, labels=labels, seed=seed)).best
    assert fit.means.ravel() == pytest.approx([0, 10, 20, 30], abs=0.1)


@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize("name", ["weights", "means", "covariances"])
def test_fixed_parameters_stay_and_the_rest_reach_a_maximum(covariance, name):
    rows = blobs(600, 2, 3, apart=3, seed=1)[0]
    start = plain_start(rows, 3, covariance)
    final = so.pipe(
        so.gaussian_mixture(rows, 3, start=start, fixed=name), so.accelerated(), so.solve
    )
    assert np.array_equal(getattr(final.best, name), getattr(start, name))
    free = "means" if name == "covariances" else "covariances"
    for factor in (0.999, 1.001):
        nudged = attrs.evolve(final.best, **{free: getattr(final.best, free) * factor})
        assert log_likelihood(nudged, rows) < final.best_value


def test_single_components_can_be_fixed():
    start = so.Mixture([0.1, 0.3, 0.6], [5, 1, 8], [400, 1, 1])
    fixed = {"weights": [0], "means": [0], "covariances": [0]}
    fit = so.solve(so.gaussian_mixture(B, 3, start=start, fixed=fixed)).best
    assert flat(fit)[[0, 3, 6]].tolist() == [0.1, 5, 400]
    assert flat(fit)[[1, 2, 4, 5]] == pytest.approx([0.45, 0.45, 0, 10], abs=1e-3)


def test_distance_estimates_the_way_left():
    rows = so.Mixture([0.7, 0.3], [0, 2], [1, 1]).sample(2000, seed=0)[0]
    stream = so.gaussian_mixture(rows, 2, seed=0, tol=1e-3)
    early, limit = so.solve(stream), so.solve(so.gaussian_mixture(rows, 2, seed=0, tol=1e-9))
    left = stream.algorithm.separation(early.best, limit.best, early)
    assert early.movement < left / 50
    assert early.distance == pytest.approx(left, rel=0.1)


def test_steering_the_proposal_constrains_the_fit():
    def equal_weights(snapshot):
        return attrs.evolve(snapshot, proposed=attrs.evolve(snapshot.proposed, weights=[0.5, 0.5]))

    start = so.Mixture([0.5, 0.5], [1, 8], [1, 1])
    final = so.pipe(so.gaussian_mixture(B[50:], 2, start=start), so.steer(equal_weights), so.solve)
    assert final.best.weights.tolist() == [0.5, 0.5]
    assert final.best.means.ravel() == pytest.approx([B[50:100].mean(), 10])


@pytest.mark.parametrize(
    ("data", "k", "options", "message"),
    [
        (B + 1, 2, {}, "data set"),
        (B, 2, {"weights": np.arange(200)}, "data set"),
        (B, 3, {}, "another k: the snapshot has 2, the stream 3"),
        (B, 2, {"covariance": "diag"}, "diag"),
    ],
)
def test_resume_refuses_another_problem(data, k, options, message):
    saved = next(so.gaussian_mixture(B, 2))
    with pytest.raises(ValueError, match=message):
        next(so.resume(saved)(so.gaussian_mixture(data, k, **options)))


def test_long_jumps_keep_the_weights_summing_to_one():
    stream = so.gaussian_mixture(blobs(1000, 1, 2, 1)[0], 3, seed=0, tol=0)
    assert nth(so.accelerated("anderson")(stream), 150).current.weights.sum() == pytest.approx(
        1, abs=1e-12
    )
