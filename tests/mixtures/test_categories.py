from itertools import islice

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import special

import streamopt as so
from tests.mixtures.shared import TYPES, blobs, joint, with_missing

COLOURS = np.array(["blue", "green", "red"])


def survey(n, k=2, seed=0):
    """Two numeric columns, a text one and a boolean one, and each row's class."""
    rng = np.random.default_rng(seed)
    rows, classes = blobs(n, 2, k, apart=3, seed=1)
    colour = COLOURS[np.where(rng.random(n) < 0.7, classes % 3, rng.integers(3, size=n))]
    owns = rng.random(n) < 0.1 + 0.8 * (classes % 2)
    return pd.DataFrame({"x": rows[:, 0], "colour": colour, "y": rows[:, 1], "owns": owns}), classes


def whole_joint(mixture, frame):
    result = joint(mixture, frame[["x", "y"]].to_numpy())
    for name, own in mixture.categories.items():
        for level, chances in zip(own, mixture.probabilities[name].T, strict=True):
            result[frame[name] == level] += np.log(chances)
    return result


@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize("k", [2, 5])
def test_a_step_with_gaps_and_weights_is_the_textbook_s(covariance, k):
    frame, weights = survey(400, k)[0], np.arange(400) % 4
    frame[["x", "y"]] = with_missing(frame[["x", "y"]].to_numpy())
    frame.loc[::7, "colour"] = None
    stream = so.gaussian_mixture(frame, k, covariance=covariance, weights=weights, seed=0)
    before, after = islice(stream, 2)
    densities = whole_joint(before.best, frame)
    scores, shares = special.logsumexp(densities, axis=1), special.softmax(densities, axis=1)
    assert before.best_value == pytest.approx(weights @ scores, rel=1e-12)
    np.testing.assert_allclose(before.best.predict_proba(frame), shares, atol=1e-12)
    counts = np.array([weights * (frame.colour == each).to_numpy() @ shares for each in COLOURS])
    np.testing.assert_allclose(after.best.probabilities["colour"].T, counts / counts.sum(axis=0))


@pytest.mark.parametrize("n", [3000, 30_000])
def test_categories_alone_are_a_latent_class_model(n):
    rng = np.random.default_rng(0)
    truth = 0.1 + 0.8 * np.array([[1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0], [0, 0, 0, 0, 0, 1]])
    answers = rng.random((n, 6)) < truth[rng.choice(3, n, p=[0.2, 0.3, 0.5])]
    final = so.fit_mixture(answers, range(1, 5), categorical=range(6), seed=0)
    fit = final.best
    found = np.array([each[:, 1] for each in fit.probabilities.values()]).T
    assert found[fit.weights.argsort()] == pytest.approx(truth, abs=0.04)
    chances = np.where(answers[:, None], found, 1 - found).prod(axis=2) @ fit.weights
    assert final.best_value == pytest.approx(np.log(chances).sum())
    assert fit.bic(answers) == pytest.approx(20 * np.log(n) - 2 * final.best_value)
    assert fit.sample(5, seed=0)[0].shape == (5, 6)


def test_every_form_of_table_gives_the_same_fit():
    frame = survey(300)[0]
    expected = so.fit_mixture(frame, 2, seed=0).best_value
    columns = frame.to_dict("list")
    for table in pl.DataFrame(columns), pa.table(columns), frame.astype({"colour": "category"}):
        final = so.fit_mixture(table, 2, seed=0)
        assert final.best_value == expected
        assert type(final.best.sample(3)[0]) is type(table)
    assert (
        so.fit_mixture(frame.values.tolist(), 2, categorical=[1, 3], seed=0).best_value == expected
    )


def test_samples_and_predictions_use_the_user_s_own_values(tmp_path):
    frame, classes = survey(600)
    labels = np.where(np.arange(600) < 40, np.array(["tenant", "owner"])[classes], None)
    so.save(so.fit_mixture(frame, 2, labels=labels, seed=0), tmp_path / "fit")
    fit = so.load(tmp_path / "fit").best
    assert np.mean((fit.predict(frame) == "owner") == classes) > 0.95
    rows, origins = fit.sample(20_000, seed=0)
    assert (list(rows), rows.owns.dtype) == (list(frame), bool)
    found = rows[origins == "owner"].colour.value_counts(normalize=True)[COLOURS]
    assert found.tolist() == pytest.approx(fit.probabilities["colour"][0], abs=0.02)
    unseen, missing = (fit.score_samples(frame.assign(colour=each)) for each in ("mauve", None))
    assert np.array_equal(unseen, missing)
    assert np.array_equal(fit.score_samples(frame.iloc[:, ::-1]), fit.score_samples(frame))
    assert fit.score_samples(frame.iloc[3]) == pytest.approx(fit.score_samples(frame)[3])
    assert so.fit_mixture(frame, 2, start=fit, labels=labels).best_value == pytest.approx(
        so.load(tmp_path / "fit").best_value
    )


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"id": [f"row {i % 95}" for i in range(100)]}, {}, "column 'id' has 95 different"),
        ({"note": None}, {"categorical": ["colour", "note"]}, "'note' holds only missing"),
        ({}, {"categorical": "color"}, "categorical has 'color'"),
        ({}, {"labels": ["a", "b", "c", "d"] * 25}, "4 classes"),
    ],
)
def test_bad_categories_are_named(columns, options, message):
    with pytest.raises(ValueError, match=message):
        so.fit_mixture(survey(100)[0].assign(**columns), 2, **options)


def test_categories_that_are_numbers_can_be_read_as_numbers():
    frame, classes = survey(200)
    plain = frame.drop(columns="colour").assign(size=np.arange(200) % 5)
    typed, labels = plain.astype({"size": "category"}), pd.Series(classes, dtype="category")
    fit = so.fit_mixture(typed, 2, categorical=[], labels=labels, seed=0).best
    assert fit == so.fit_mixture(plain, 2, categorical=[], labels=classes, seed=0).best
    assert fit.log_likelihood(typed) == fit.log_likelihood(plain)


@pytest.mark.parametrize("unknown", [np.nan, -1, ""])
def test_an_array_of_text_labels_may_spell_unknown(unknown):
    frame, classes = survey(300)
    labels = np.array(["ab"[c] if row < 30 else unknown for row, c in enumerate(classes)])
    assert set(so.fit_mixture(frame, range(1, 4), labels=labels, seed=0).best.predict(frame)) == {
        *"ab"
    }


def test_named_columns_are_categorical_besides_a_frame_s_own():
    frame = survey(300)[0].assign(code=np.arange(300) % 3)
    fit = so.fit_mixture(frame, 2, categorical="code", seed=0).best
    assert set(fit.categories) == {"colour", "owns", "code"}
