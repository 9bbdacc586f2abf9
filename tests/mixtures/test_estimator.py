import numpy as np
import pandas as pd
import pytest
from sklearn import mixture
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

import streamopt as so
from streamopt.sklearn import GaussianMixture
from tests.mixtures.shared import TYPES, blobs, plain_start, with_missing
from tests.mixtures.test_categories import survey

ROWS = blobs(400, 3, 3, apart=3, seed=1)[0]


def test_passes_the_checks_of_scikit_learn():
    results = check_estimator(GaussianMixture(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 35


@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize("reg_covar", [0, 0.1])
def test_agrees_with_scikit_learn_from_one_start(covariance, reg_covar):
    start = plain_start(ROWS, 3, covariance)
    options = {
        "covariance_type": covariance,
        "reg_covar": reg_covar,
        "weights_init": start.weights,
        "means_init": [ROWS[blobs(400, 3, 3, apart=3, seed=1)[1] == c][0] for c in range(3)],
        "precisions_init": start.covariances / 16,
        "random_state": 0,
    }
    ours = GaussianMixture(3, tol=1e-8, **options).fit(ROWS)
    theirs = mixture.GaussianMixture(3, tol=1e-14, max_iter=5000, **options).fit(ROWS)
    for name in ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-5)
    for name in ["predict", "predict_proba", "score_samples", "score", "bic", "aic"]:
        np.testing.assert_allclose(
            getattr(ours, name)(ROWS), getattr(theirs, name)(ROWS), atol=1e-4
        )
    np.testing.assert_allclose(ours.sample(5)[0], theirs.sample(5)[0], atol=1e-4)
    assert ours.lower_bound_ == pytest.approx(theirs.lower_bound_)


@pytest.mark.parametrize("covariance", TYPES)
def test_means_alone_fix_the_order_of_the_components(covariance):
    found = GaussianMixture(3, covariance_type=covariance, random_state=0).fit(ROWS).means_
    again = GaussianMixture(3, covariance_type=covariance, means_init=found[::-1].round()).fit(ROWS)
    np.testing.assert_allclose(again.means_, found[::-1], atol=1e-3)


def test_warm_start_carries_on():
    model = GaussianMixture(3, warm_start=True, max_iter=1, means_init=ROWS[:3])
    with pytest.warns(ConvergenceWarning):
        bounds = [model.fit(ROWS).lower_bound_ for _ in range(3)]
    assert bounds[0] < bounds[1] < bounds[2]


def test_a_grid_search_on_a_frame_with_missing_values_finds_k():
    frame = pd.DataFrame(with_missing(ROWS, 0.05), columns=list("xyz"))
    search = GridSearchCV(GaussianMixture(random_state=0), {"n_components": [1, 3]}, cv=2).fit(
        frame
    )
    assert search.best_params_ == {"n_components": 3}
    with pytest.raises(ValueError, match="feature names"):
        search.predict(frame[list("zyx")])


def test_a_ridge_takes_the_place_of_the_floor():
    rows = np.c_[ROWS, np.full(len(ROWS), 1e4)]
    model = GaussianMixture(3, reg_covar=1e-6, random_state=0).fit(rows)
    assert model.covariances_[:, -1, -1] == pytest.approx([1e-6] * 3)


def test_masked_values_are_missing_and_weights_go_by_their_labels():
    gapped, weights = with_missing(ROWS, 0.1), pd.Series(np.arange(400) % 4)
    masked = np.ma.masked_equal(np.nan_to_num(gapped, nan=-999), -999)
    model, plain = (GaussianMixture(3, random_state=0).fit(each) for each in (masked, gapped))
    assert np.array_equal(model.score_samples(masked), plain.score_samples(gapped))
    expected = np.average(model.score_samples(ROWS), weights=weights)
    assert model.score(pd.DataFrame(ROWS)[::-1], None, weights) == pytest.approx(expected)
    fitted = model.fit(pd.DataFrame(ROWS), None, weights[::-1]).means_
    assert np.array_equal(fitted, plain.fit(ROWS, None, weights.values).means_)


@pytest.mark.parametrize("columns", [slice(None), ["colour", "owns"]])
@pytest.mark.parametrize("warm_start", [False, True])
def test_a_frame_with_categories_is_fitted_as_by_fit_mixture(columns, warm_start):
    frame = survey(1500)[0].loc[:, columns]
    fit = so.fit_mixture(frame, 2, seed=0).best
    model = GaussianMixture(2, random_state=0, warm_start=warm_start).fit(frame).fit(frame)
    assert model.score_samples(frame) == pytest.approx(fit.score_samples(frame), abs=0.01)
    assert [model.bic(frame), model.aic(frame)] == pytest.approx([fit.bic(frame), fit.aic(frame)])
    assert model.mixture_.categories == fit.categories
    assert list(model.sample(5)[0]) == list(frame) == list(model.feature_names_in_)
    later = model.partial_fit(frame[:500].assign(colour="mauve")).mixture_
    assert later.categories["colour"][-1] == "mauve"


def test_categories_go_with_given_starts_named_columns_and_searches():
    codes = np.c_[ROWS, ROWS[:, 0] > 0]
    found = GaussianMixture(3, categorical=[3], random_state=0).fit(codes)
    inits = {"means_init": found.means_, "precisions_init": found.precisions_}
    again = GaussianMixture(3, categorical=[3], **inits)
    assert again.fit(codes).score(codes) == pytest.approx(found.score(codes))
    assert clone(again).partial_fit(codes).score(codes) == pytest.approx(found.score(codes))
    search = GridSearchCV(GaussianMixture(random_state=0), {"n_components": [1, 2]}, cv=2)
    assert search.fit(survey(600)[0]).best_params_ == {"n_components": 2}
    flags = pd.DataFrame({"x": ROWS[:, 0], "flag": ROWS[:, 1] > 0})
    assert GaussianMixture(categorical=[]).fit(flags).means_.shape == (1, 2)


def test_max_iter_bounds_every_start():
    with pytest.warns(ConvergenceWarning):
        assert GaussianMixture(5, max_iter=2, random_state=0).fit(ROWS).n_iter_ == 2
