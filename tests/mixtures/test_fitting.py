import runpy

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import datasets
from sklearn.mixture import GaussianMixture

import streamopt as so
from examples import early_stopping, hard_em
from streamopt import plot
from streamopt.mixtures.abreast import abreast
from tests.mixtures.shared import TYPES, assert_close, blobs, log_likelihood, nth, with_missing


def test_iris_from_any_seed():
    rows = datasets.load_iris().data
    for seed in range(10):
        assert so.fit_mixture(rows, 3, seed=seed).best_value == pytest.approx(-180.18548, abs=1e-5)


@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize(("n", "d", "k"), [(500, 2, 5), (1500, 6, 4), (6000, 3, 8)])
def test_ends_no_lower_than_scikit_learn(covariance, n, d, k):
    rows = blobs(n, d, k, apart=3, seed=n)[0]
    final = so.fit_mixture(rows, k, covariance=covariance, seed=0)
    peer = GaussianMixture(k, covariance_type=covariance, random_state=0).fit(rows)
    assert final.status == "converged"
    assert final.best_value == pytest.approx(final.best.log_likelihood(rows), rel=1e-12)
    assert final.best_value / n > peer.score(rows) - 1e-9


@pytest.mark.parametrize("n", [600, 20_000])
def test_bic_finds_the_number_of_components(n):
    truth = so.Mixture([0.2, 0.3, 0.5], [[0, 0], [5, 0], [2, 5]], [1, 0.5, 2])
    assert len(so.fit_mixture(truth.sample(n, seed=0)[0], range(1, 7), seed=0).best.weights) == 3


def test_a_small_remote_cluster_survives_the_sampling():
    rows = so.Mixture([0.5, 0.4998, 0.0002], [0, 8, 300], [1, 1, 1]).sample(100_000, seed=0)[0]
    assert np.sort(so.fit_mixture(rows, 3, seed=0).best.means.ravel()) == pytest.approx(
        [0, 8, 300], abs=0.6
    )


def test_clusters_along_one_column_show_through_columns_of_noise():
    means = np.zeros((5, 6))
    means[:, 0] = 10 * np.arange(5)
    rows = so.Mixture([0.2] * 5, means, [1] * 5).sample(1500, seed=0)[0]
    found = np.sort(so.fit_mixture(rows, 5, seed=0).best.means[:, 0])
    assert found == pytest.approx(means[:, 0], abs=0.3)


def test_the_fit_is_replayable_and_free_of_units_and_threads():
    rows, scales = blobs(20_000, 3, 4)[0], np.array([2.0**-30, 1, 2.0**40])
    final = so.fit_mixture(rows, 4)
    with so.threads(1):
        assert so.fit_mixture(rows, 4, seed=final.run.seed) == final
    plain, scaled = (so.fit_mixture(each, 4, seed=0).best for each in (rows, rows * scales))
    np.testing.assert_allclose(scaled.means / scales, plain.means, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_a_start_that_crawls_past_a_saddle_can_still_win(seed):
    rows = datasets.make_moons(600, noise=0.1, random_state=0)[0]
    peer = GaussianMixture(5, covariance_type="tied", random_state=0).fit(rows)
    assert so.fit_mixture(rows, 5, covariance="tied", seed=40 + seed).best_value / 600 > peer.score(
        rows
    )


def test_bad_choices_of_k_and_starts_are_refused():
    with pytest.raises(ValueError, match="at least one"):
        so.fit_mixture([1, 2, 3], [])
    with pytest.raises(ValueError, match="starts must be at least 1"):
        so.fit_mixture([1, 2, 3], 1, starts=0)


def test_the_hard_em_example_recovers_its_mixture():
    for found in hard_em.fits().values():
        order = np.argsort(found.weights)
        ordered = so.Mixture(found.weights[order], found.means[order], found.covariances[order])
        assert_close(ordered, hard_em.TRUTH, 0.06)


def test_stopping_early_beats_running_to_the_end():
    stopped, final = early_stopping.stopped_early(), early_stopping.run_to_the_end()
    assert stopped.stopped_by[0].startswith("stalled(10)")
    assert stopped.memory["watch"].score > early_stopping.held_out_score(final) + 0.02


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("hard_em", "known labels"),
        ("early_stopping", "stopped early: -3.49"),
        ("poisson_mixture", "log-likelihood -1989.94586"),
    ],
)
def test_the_examples_print_their_results(name, printed, capsys):
    runpy.run_path(hard_em.__file__.replace("hard_em", name), run_name="__main__")
    assert printed in capsys.readouterr().out


@pytest.mark.parametrize("total", [1e-3, 1, 20])
def test_weights_that_are_only_proportions_choose_the_same_k(total):
    rows, weights = blobs(400, 2, 3, apart=6, seed=1)[0], np.full(400, total / 400)
    mixture = so.fit_mixture(rows, range(1, 6), weights=weights, seed=0).best
    assert len(mixture.weights) == 3
    assert mixture.bic(rows, weights) == pytest.approx(mixture.bic(rows))
    assert mixture.aic(rows, weights) == pytest.approx(mixture.aic(rows))


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_rows_with_no_weight_may_hold_anything(covariance):
    rows = blobs(300, 2, 2, apart=4)[0]
    padded, weights = np.r_[rows, np.full((9000, 2), 1e300)], np.arange(9300) < 300
    final = so.fit_mixture(padded, 2, weights=weights, covariance=covariance, seed=0)
    expected = so.fit_mixture(rows, 2, covariance=covariance, seed=0).best_value
    assert final.best_value == pytest.approx(expected)
    assert final.best.log_likelihood(padded, weights) == pytest.approx(expected)


def test_a_k_too_small_for_the_labels_is_skipped():
    rows, labels = blobs(400, 2, 3, apart=6, seed=1)
    labels[30:] = -1
    assert len(so.fit_mixture(rows, range(1, 5), labels=labels, seed=0).best.weights) == 3


def test_an_unknown_option_is_named():
    with pytest.raises(TypeError, match="fit_mixture has no option 'covariance_type'"):
        so.fit_mixture([1, 2, 3], 1, covariance_type="diag")


def test_a_proposal_of_another_shape_is_refused():
    wrong = so.steer(lambda snapshot: snapshot.changed(proposed=so.Mixture([1], [0], [1])))
    with pytest.raises(ValueError, match=r"proposed must be a so\.Mixture with k=2"):
        so.solve(wrong(so.gaussian_mixture(blobs(50, 2, 2)[0], 2)))


@pytest.mark.parametrize("seed", range(12))
def test_the_reported_likelihood_is_scipy_s(seed):
    rng = np.random.default_rng(seed)
    rows = with_missing(blobs(150, 1 + seed % 3, 2, seed=seed)[0], 0.1 * rng.integers(2))
    weights = rng.integers(4, size=150)
    final = so.fit_mixture(rows, [2, 3], covariance=TYPES[seed % 4], weights=weights, seed=seed)
    assert final.best_value == pytest.approx(log_likelihood(final.best, rows.repeat(weights, 0)))


def test_the_candidates_are_listed_and_drawn():
    rows = so.Mixture([0.5, 0.5], [[0, 0], [6, 0]], [[1, 4], [2, 0.2]]).sample(500, seed=0)[0]
    final = so.fit_mixture(rows, range(1, 4), covariance=TYPES, seed=0)
    table = pd.DataFrame(final.candidates)
    assert table.loc[table.bic.idxmin(), ["k", "covariance"]].tolist() == [2, "diag"]
    assert (len(table), final.best.covariance_type) == (12, "diag")
    for row in table.itertuples():
        alone = so.fit_mixture(rows, row.k, covariance=row.covariance, seed=0).best
        assert [row.log_likelihood, row.bic] == pytest.approx(
            [alone.log_likelihood(rows), alone.bic(rows)]
        )
    *lines, ring = plot.candidates(final, Figure().subplots()).lines
    assert lines[1].get_ydata().tolist() == table.bic[1::4].tolist()
    assert ring.get_xydata().tolist() == [[2, table.bic.min()]]


def test_faint_components_that_have_not_yet_parted_are_not_surplus():
    truth = so.Mixture([0.3, 0.7], [[0, 0], [0.8, 0.3]], np.eye(2), "tied")
    for seed in (1, 3, 4):
        rows = truth.sample(200_000, seed=seed)[0]
        final = so.fit_mixture(rows, 2, covariance="tied", seed=1)
        assert final.best_value > truth.log_likelihood(rows) - 3


def test_surplus_components_end_early_and_lose_nothing_that_counts():
    truth = so.Mixture([0.5, 0.5], [[0, 0], [6, 0]], [1, 1])
    rows = truth.sample(20_000, seed=0)[0]
    for final in so.fit_mixture(rows, 6, seed=0), so.solve(so.gaussian_mixture(rows, 6, seed=0)):
        assert (final.status, final.evaluations < 1000) == ("converged", True)
        assert final.best_value > truth.log_likelihood(rows) - 5


def test_the_sample_for_the_starts_is_independent_of_a_mixture_s_own_draws():
    rows = so.Mixture([0.5, 0.5], [-5, 5], [1.0, 1.0]).sample(8000, seed=0)[0]
    sample = so.gaussian_mixture(rows, 2).algorithm.summary.sample
    assert np.average(sample.rows[:, 0] > 0, weights=sample.weights) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("covariance", TYPES)
def test_a_component_that_covers_two_clusters_is_split(covariance):
    truth = so.Mixture(np.full(25, 0.04), 7.0 * np.mgrid[:5, :5].reshape(2, -1).T, np.ones(25))
    rows = truth.sample(2500, seed=1)[0]
    for seed in range(3):
        final = so.fit_mixture(rows, 25, covariance=covariance, starts=1, seed=seed)
        assert final.best_value > log_likelihood(truth, rows)


@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize("is_plain", [True, False])
def test_starts_that_step_abreast_go_where_they_would_alone(covariance, is_plain):
    rows, classes = blobs(300, 2, 3)
    options = {"covariance": covariance, "tol": 0}
    if not is_plain:
        rows = np.c_[with_missing(rows, 0.1), (classes + (rows[:, 0] > 0)) % 3]
        labels = np.where(np.arange(300) < 3, classes, -1)
        options |= {"categorical": 2, "weights": np.arange(1, 301) % 4, "labels": labels}
    method = so.gaussian_mixture(rows, 3, **options).algorithm
    guesses = method.kmeans().tries("random", 0, 3, steps=1)
    steps, ends = abreast(method, guesses)
    for guess, (end, value, _) in zip(guesses, ends, strict=True):
        start = method.partitioned(guess)
        alone = nth(so.gaussian_mixture(rows, 3, start=start, **options), steps - 1)
        assert_close(end, alone.proposed, 1e-4)
        assert value == pytest.approx(alone.current_value)
