import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.datasets import load_digits

import streamopt as so
from tests.mixtures.shared import TYPES, B, assert_close, blobs, flat, plain_start, quantiles


def by_stream(data, k=2, seed=0, **options):
    return so.solve(so.gaussian_mixture(data, k, seed=seed, **options))


def by_one_call(data, k=2, seed=0, **options):
    return so.fit_mixture(data, k, seed=seed, **options)


@pytest.fixture(params=[by_stream, by_one_call])
def fit(request):
    return request.param


def assert_is_b(final, scale=1.0, shift=0.0):
    assert np.sort(final.best.means.ravel() - shift) / scale == pytest.approx([0, 10], abs=1e-6)
    assert final.best.covariances / scale**2 == pytest.approx(1, abs=1e-6)
    assert final.best_value + 200 * np.log(scale) == pytest.approx(-422.417, abs=1e-3)
    assert (final.status, final.collapsed, final.violation) == ("converged", (), 0)


@pytest.mark.parametrize("start", ["k-means++", "random"])
@pytest.mark.parametrize("assignment", ["soft", "hard"])
def test_any_seed_and_start(fit, start, assignment):
    for seed in range(40):
        assert_is_b(fit(B, seed=seed, start=start, assignment=assignment))


@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e100, 0), (1e-100, 0), (1, 1e9)])
def test_any_scale_and_origin(fit, covariance, scale, shift):
    assert_is_b(fit(B * scale + shift, covariance=covariance), scale, shift)


@pytest.mark.parametrize("scale", [1, 1e-6])
def test_bic_ignores_the_scale(scale):
    assert_is_b(so.fit_mixture(B * scale, range(1, 6), seed=0), scale)


@pytest.mark.parametrize("covariance", TYPES)
def test_the_floor_spares_clusters_that_are_far_apart(fit, covariance):
    final = fit(np.concatenate([quantiles(100), quantiles(100) + 1e8]), covariance=covariance)
    assert final.best.covariances == pytest.approx(1, abs=1e-6)


def test_slow_progress_is_not_convergence(fit):
    final = fit(np.concatenate([quantiles(800), quantiles(200) + 2]))
    assert np.sort(final.best.weights).round(3).tolist() == [0.194, 0.806]
    assert final.best_value / 1000 == pytest.approx(-1.651363, abs=1e-6)


@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize("extra", [np.zeros(200), np.full(200, 0.1), 3 * B + 1, -1e9 * B])
def test_constant_and_collinear_columns_keep_the_split(fit, covariance, extra):
    rows = np.column_stack([B, extra])
    final = fit(rows, covariance=covariance)
    assert (final.best.predict(rows) == final.best.predict(rows[0])).tolist() == list(B < 5)
    assert (final.status, final.collapsed) == ("converged", ())


def test_flat_directions_leave_overlapping_components_alone(fit):
    rows = blobs(500, 2, 2, apart=1.5, seed=3)[0]
    wider = np.column_stack([rows, np.full(500, 7), rows.sum(axis=1)])
    plain, padded = fit(rows).best, fit(wider).best
    assert np.sort(padded.weights) == pytest.approx(np.sort(plain.weights), abs=1e-3)


def test_too_few_distinct_points(fit):
    with pytest.raises(ValueError, match="only 3 distinct points"):
        fit(np.repeat([5, 6, 7], 10), 5)
    with pytest.raises(ValueError, match="only 2 distinct points"):
        fit([5, 6, 7], 3, weights=[1, 1, 0])
    with pytest.raises(ValueError, match="only 2 distinct points"):
        fit([5, 6], 10**9, labels=[0, 7])


def test_a_range_of_k_stops_at_the_distinct_points():
    final = so.fit_mixture(np.repeat([5, 6, 7], 10), range(1, 9), seed=0)
    assert flat(final.best) == pytest.approx([1, 6, 2 / 3])


def test_a_singleton_of_hard_em_is_put_back_to_work():
    rows = np.concatenate([B, quantiles(100) + 20])
    start = so.Mixture([0.4, 0.5, 0.1], [0, 15, rows.min()], [1, 25, 1e-3])
    snapshots = list(so.until()(so.gaussian_mixture(rows, 3, start=start, assignment="hard")))
    assert snapshots[1].collapsed == (2,)
    assert snapshots[-1].status == "converged"
    assert np.sort(snapshots[-1].best.means.ravel()) == pytest.approx([0, 10, 20], abs=1e-9)


@pytest.mark.parametrize("covariance", TYPES)
def test_a_fit_that_can_only_collapse_says_so(fit, covariance):
    final = fit(np.repeat([5, 6, 7], 10), 3, covariance=covariance)
    assert np.sort(final.best.means.ravel()) == pytest.approx([5, 6, 7])
    assert (final.collapsed, final.violation) == ((0, 1, 2), 0)


def test_columns_that_are_constant_within_clusters_still_fit():
    rows = load_digits().data[:400, :24]
    final = by_one_call(rows, 4, starts=2)
    assert (final.status, final.violation) == ("converged", 0)
    assert final.best.log_likelihood(rows) == pytest.approx(final.best_value)


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_a_singular_fit_with_no_floor_fails(fit, covariance):
    with pytest.raises(so.Failed, match="singular"):
        fit(np.column_stack([B, np.ones(200)]), covariance=covariance, regularization=0)


@pytest.mark.parametrize("seed", range(6))
def test_rounding_noise_does_not_keep_a_run_going(fit, seed):
    rows = blobs(5, 12, 1, seed=seed)[0]
    rows[0] = 1e9
    assert fit(rows, 1).status == "converged"


def test_a_raised_floor_binds_without_counting_as_collapse(fit):
    final = fit(B, regularization=0.5)
    assert final.best.covariances.min() > 5
    assert final.collapsed == ()


@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize("means", [[5, 1e4], [5, 5], [-1e9, -2e9]])
def test_empty_and_twin_components_are_put_to_work(covariance, means):
    start = plain_start(np.array(means)[:, None], 2, covariance)
    snapshots = list(so.until()(so.gaussian_mixture(B, 2, start=start)))
    assert (1,) in [snapshot.empty for snapshot in snapshots]
    assert snapshots[-1].reseedings == 1
    assert_is_b(snapshots[-1])


@pytest.mark.parametrize("start", ["k-means++", "random"])
@pytest.mark.parametrize("covariance", TYPES)
def test_the_first_snapshot_is_a_valid_mixture(start, covariance):
    first = next(so.gaussian_mixture(blobs(30, 3, 2)[0], 9, covariance=covariance, start=start))
    checked = so.Mixture(first.best.weights, first.best.means, first.best.covariances, covariance)
    assert checked == first.best


WHOLE = np.round(10 * blobs(120, 2, 2)[0])


@pytest.mark.parametrize(
    "data",
    [
        WHOLE.tolist(),
        WHOLE.astype(int),
        WHOLE.astype(np.float32),
        WHOLE.astype(">f8"),
        WHOLE.astype(object),
        np.asfortranarray(WHOLE),
        WHOLE.repeat(2, axis=0)[::2],
        pd.DataFrame(WHOLE, columns=["a", "b"]).astype({"a": "Int64"}),
        pl.DataFrame(WHOLE, schema=["a", "b"]),
        pa.table({"a": WHOLE[:, 0], "b": WHOLE[:, 1]}),
    ],
)
def test_every_form_of_table_gives_the_same_fit(fit, data):
    assert_close(fit(data).best, fit(WHOLE).best, 0)


@pytest.mark.parametrize("data", [B, list(B), pd.Series(B), pl.Series(B)])
def test_every_form_of_column_gives_the_same_fit(data):
    assert by_stream(data) == by_stream(B[:, None])


def test_every_form_of_gap_gives_the_same_fit():
    gapped = np.where(np.arange(240).reshape(120, 2) % 7, WHOLE, np.nan)
    for data in [
        np.ma.array(WHOLE, mask=np.isnan(gapped)),
        np.where(np.isnan(gapped), None, gapped).tolist(),
        pd.DataFrame(gapped).astype("Int64"),
        pl.DataFrame(gapped).fill_nan(None),
    ]:
        assert_close(by_stream(data).best, by_stream(gapped).best, 0)


def test_labelled_rows_are_matched_by_their_labels(fit):
    rows, classes = blobs(120, 2, 2)
    labels, weights = pd.Series(classes).where(rows[:, 0] > 0), pd.Series(np.arange(120) % 5)
    shuffled = pd.DataFrame(rows).sample(frac=1, random_state=0)
    order = shuffled.index.to_numpy()
    final = fit(shuffled, labels=labels, weights=weights)
    assert final == fit(rows[order], labels=labels.values[order], weights=weights.values[order])
    assert final.best.bic(shuffled, weights) == pytest.approx(final.best.bic(rows, weights.values))
    with pytest.raises(ValueError, match="different or repeated row labels"):
        fit(shuffled, weights=weights.set_axis(range(1, 121)))


def test_a_series_keeps_its_index_and_a_table_its_names():
    series = pd.Series(B).sample(frac=1, random_state=0)
    mixture = by_one_call(pa.table({"size": B})).best
    assert mixture.columns == ("size",)
    assert mixture.predict(series).sort_index().tolist() == mixture.predict(B).tolist()


def frame(b):
    return pd.DataFrame({"height": [1.0, 2.0, 4.0], "age": b})


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        ([[1, 2], [3, np.inf]], {}, ValueError, "inf at row 1, column 1"),
        (frame([1, 2, -np.inf]), {}, ValueError, "row 2, column 'age'"),
        (np.append(np.ones(20_000), np.inf), {}, ValueError, "row 20000"),
        ([], {}, ValueError, "no rows"),
        (np.empty((3, 0)), {}, ValueError, "no columns"),
        (np.ones((2, 2, 2)), {}, ValueError, "rows and columns"),
        (frame(["a", "b", "c"]), {"categorical": []}, TypeError, "column 'age'.*must hold numbers"),
        (
            pl.DataFrame({"x": [1, 2], "town": ["a", "b"]}),
            {"categorical": []},
            TypeError,
            "column 'town'",
        ),
        ([[1, 2], [3, "4"]], {}, TypeError, "column 1.*row 1.*categorical="),
        (pl.DataFrame({"x": [1], "day": [datetime.date.min]}), {}, TypeError, "'day'.*not Date"),
        (B * 1j, {}, TypeError, "real numbers"),
        (frame([np.nan] * 3), {}, ValueError, "column 'age' holds only NaN"),
        (frame([1e200, 0, -1e200]), {}, ValueError, "column 'age'.*rescale"),
        ([1, 2, 3], {"weights": [1, -1, 1]}, ValueError, "row 1 has -1"),
        ([1, 2, 3], {"weights": [1, 1, np.nan]}, ValueError, "row 2 has nan"),
        ([1, 2, 3], {"weights": [0, 0, 0]}, ValueError, "all zero"),
        ([1, 2, 3], {"weights": [1, 1]}, ValueError, "each of the 3 rows"),
        ([1, 2, 3], {"labels": [0, 2, 1]}, ValueError, "row 1 has 2"),
        ([1, 2, 3], {"labels": [0, 0.5, 1]}, ValueError, "row 1 has 0.5"),
        (B, {"k": 0}, ValueError, "k must be at least 1"),
        (B, {"covariance": "ful"}, ValueError, "covariance must be one of"),
        (B, {"assignment": "firm"}, ValueError, "assignment must be one of"),
        (B, {"start": [0, 10]}, TypeError, "so.Mixture"),
        (B, {"start": so.Mixture([1], [0], [1])}, ValueError, "start has k=1"),
        (WHOLE, {"start": plain_start(WHOLE, 2), "covariance": "diag"}, ValueError, "has full"),
        (B, {"fixed": "means"}, ValueError, "give start"),
        (B, {"fixed": "mean"}, ValueError, "fixed must be one of"),
        (np.zeros((3, 50_000)), {}, ValueError, "covariance='diag'"),
    ],
)
def test_bad_input_is_named(fit, data, options, error, message):
    with pytest.raises(error, match=message):
        fit(data, **options)
