import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special
from sklearn.mixture import GaussianMixture

import streamopt as so
from tests.mixtures.shared import TYPES, blobs, joint, matrices, with_missing


def fitted(covariance, d=3, k=4):
    rows = blobs(9000, d, k, apart=2 / np.sqrt(d))[0]
    return rows, next(so.gaussian_mixture(rows, k, covariance=covariance, seed=0)).best


@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize(("d", "k", "missing"), [(1, 2, 0.1), (3, 4, 0), (5, 3, 0.3), (21, 10, 0)])
def test_scores_and_predictions_match_scipy(covariance, d, k, missing):
    rows, mixture = fitted(covariance, d, k)
    rows = with_missing(rows * 2, missing)
    expected = joint(mixture, rows)
    scores, responsibilities = (
        special.logsumexp(expected, axis=1),
        special.softmax(expected, axis=1),
    )
    np.testing.assert_allclose(mixture.score_samples(rows), scores, rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose(
        mixture.predict_proba(rows), responsibilities, rtol=1e-10, atol=1e-300
    )
    assert np.array_equal(mixture.predict(rows), expected.argmax(axis=1))


@pytest.mark.parametrize("covariance", TYPES)
def test_criteria_match_scikit_learn(covariance):
    rows = blobs(200, 3, 2)[0]
    peer = GaussianMixture(2, covariance_type=covariance, random_state=0).fit(rows)
    mixture = so.Mixture(peer.weights_, peer.means_, peer.covariances_)
    assert mixture.covariance_type == covariance
    assert mixture.bic(rows) == pytest.approx(peer.bic(rows))
    assert mixture.aic(rows) == pytest.approx(peer.aic(rows))
    counts = np.arange(200) % 3
    assert mixture.bic(rows, counts) == pytest.approx(peer.bic(rows.repeat(counts, axis=0)))


@pytest.mark.parametrize("covariance", TYPES)
def test_samples_have_the_mixture_s_moments(covariance):
    mixture = fitted(covariance, k=2)[1]
    rows, components = mixture.sample(100_000, seed=0)
    for c, matrix in enumerate(matrices(mixture)):
        assert np.mean(components == c) == pytest.approx(mixture.weights[c], abs=0.01)
        assert rows[components == c].mean(axis=0) == pytest.approx(mixture.means[c], abs=0.03)
        assert np.cov(rows[components == c].T) == pytest.approx(matrix, abs=0.05)
    assert np.array_equal(mixture.sample(9, seed=3)[0], mixture.sample(9, seed=3)[0])


def test_a_mixture_is_a_frozen_value():
    means = np.array([[0.0, 1.0]])
    mixture = so.Mixture([1], means, [2])
    means[0, 0] = 5
    copy = pickle.loads(pickle.dumps(mixture))
    assert copy == so.Mixture([1], [[0, 1]], [2])
    assert not copy.means.flags.writeable
    assert copy.score_samples([0, 1]) == pytest.approx([-np.log(4 * np.pi)])


def test_a_row_too_remote_for_floats_has_no_density():
    mixture = so.Mixture([0.5, 0.5], [0, 1], [1, 1])
    assert mixture.score_samples([1e200]).tolist() == [-np.inf]
    assert mixture.predict_proba([1e5]).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.5, 0.6], [0, 1], [1, 1]), "sum to 1"),
        (([-0.5, 1.5], [0, 1], [1, 1]), "none negative"),
        (([1], [0, 1], [1, 1]), "shapes"),
        (([1], [np.nan], [1]), "finite"),
        (([1], [0], [0]), "positive definite"),
        (([1], [[0, 0]], [[[1, 2], [2, 1]]]), "positive definite"),
        (([1], [[0, 0]], [[[1, 0.5], [0, 1]]]), "symmetric"),
        (([1], [[0, 0]], [1, 1, 1]), r"\(1, 2, 2\) if full"),
        (([0.5, 0.5], np.eye(2), [[2, 1], [1, 2]]), "give covariance_type"),
    ],
)
def test_bad_parameters_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        so.Mixture(*arguments)


def test_bad_rows_are_refused():
    mixture = so.Mixture([1], [[0, 0]], [1])
    with pytest.raises(ValueError, match="has 2 columns, but the data has 3"):
        mixture.predict(np.ones((4, 3)))
    with pytest.raises(ValueError, match="inf at row 1, column 0"):
        mixture.predict([[0, 0], [np.inf, 0]])


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_a_frame_s_columns_are_matched_by_name(table, tmp_path):
    rows = blobs(200, 3, 2)[0]
    frame = table(dict(zip("xyz", rows.T, strict=True)))
    so.save(so.fit_mixture(frame, 2, seed=0), tmp_path / "fit")
    mixture, turned = so.load(tmp_path / "fit").best, frame[list("yzx")]
    assert mixture.columns == ("x", "y", "z")
    assert np.array_equal(mixture.score_samples(turned), mixture.score_samples(rows))
    assert np.array_equal(mixture.predict(pd.DataFrame(rows)), mixture.predict(rows))
    row = pd.Series(rows[0, ::-1], index=list("zyx"))
    assert mixture.score_samples(row) == pytest.approx(mixture.score_samples(rows[0]))
    assert so.fit_mixture(turned, 2, start=mixture, seed=0) == so.fit_mixture(
        frame, 2, start=mixture, seed=0
    )
    with pytest.raises(ValueError, match=r"lacks \['z'\]"):
        mixture.predict(table(dict(zip("xyw", rows.T, strict=True))))
