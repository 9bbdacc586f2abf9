import functools
import io
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest

import streamopt as so
from streamopt.sklearn import GaussianMixture
from tests.mixtures.shared import TYPES, assert_close, blobs, with_missing
from tests.mixtures.test_categories import survey

ROWS = blobs(60_000, 3, 3, apart=3, seed=1)[0]
BATCHES = np.split(ROWS[:6000], 12)


def online(batches, k=3, **options):
    return so.online_mixture(batches, k, seed=0, **options)


@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize(("size", "missing"), [(100, 0), (5000, 0.1)])
def test_one_pass_comes_close_to_the_full_fit(covariance, size, missing):
    rows = with_missing(ROWS, missing)
    final = so.solve(online(iter(np.split(rows, len(rows) // size)), covariance=covariance))
    full = so.fit_mixture(rows, 3, covariance=covariance, seed=0).best_value / len(rows)
    assert (final.status, final.rows) == ("exhausted", len(rows))
    assert final.fitted <= 5000  # No order was seen, so each later batch cost one E-step.
    assert final.best.score_samples(rows).mean() == pytest.approx(full, abs=0.002)
    assert final.best_value == pytest.approx(full, abs=0.1)


def test_a_short_source_of_single_rows_gets_the_full_fit():
    final = so.solve(online(ROWS[:100, None]))
    assert final.best_value * 100 == pytest.approx(so.fit_mixture(ROWS[:100], 3, seed=0).best_value)


@pytest.mark.parametrize("at", [1, 7])
def test_it_resumes_with_the_batches_that_follow(at, tmp_path):
    batches = [survey(500, seed=seed)[0] for seed in range(10)]
    so.solve(so.checkpoint(tmp_path / "run")(online(batches, 2)), so.max_iterations(at))
    rest = batches[so.load(tmp_path / "run").batches :]
    assert so.solve(so.resume(tmp_path / "run")(online(rest, 2))) == so.solve(online(batches, 2))


def test_an_exhausted_run_carries_on_and_is_a_fold():
    early, stream = so.solve(online(BATCHES[:8])), online(())
    folded = functools.reduce(stream.algorithm.update, BATCHES[8:], early)
    assert so.solve(so.resume(early)(online(BATCHES[8:]))).best == folded.best
    assert folded.best == so.solve(online(BATCHES)).best
    with pytest.raises(ValueError, match="another k"):
        so.resume(early)(online(BATCHES, 4))


@pytest.mark.parametrize("at", [1, 8])
@pytest.mark.parametrize("bad", [ROWS[:9, :2], ROWS[:9] + np.inf])
def test_an_empty_batch_is_skipped_and_a_bad_one_costs_nothing(bad, at):
    stream = online([[], *BATCHES[:at], bad, ROWS[:0], *BATCHES[at:]])
    with pytest.raises(ValueError, match=r"3 columns|inf at row 0"):
        so.solve(stream)
    assert so.solve(stream).best == so.solve(online(BATCHES)).best


def test_a_category_may_turn_up_late():
    batches = [survey(3000, seed=seed)[0] for seed in range(4)]
    batches[3].loc[:999, "colour"] = "mauve"
    fit = so.solve(online(batches, 2)).best
    assert fit.categories["colour"] == ("blue", "green", "red", "mauve")
    assert fit.weights @ fit.probabilities["colour"][:, 3] == pytest.approx(1 / 12, abs=0.01)


def test_an_endless_source_takes_constant_memory():
    snapshots = itertools.islice(online(itertools.cycle(BATCHES)), 0, 400, 7)
    assert max(len(pickle.dumps(each)) for each in snapshots) < 1.4 * ROWS[:8192].nbytes * 4 / 3


def test_too_little_or_the_wrong_source_is_named():
    with pytest.raises(so.Failed, match="only 0 rows"):
        so.solve(online([]))
    with pytest.raises(ValueError, match="only 2 distinct"):
        so.solve(online([ROWS[:1], ROWS[1:2]]))
    with pytest.raises(TypeError, match="iterable of tables"):
        online(ROWS)


def test_partial_fit_goes_on_from_batches_or_from_a_fit():
    fresh, fitted = (GaussianMixture(3, random_state=0) for _ in range(2))
    fitted.fit(BATCHES[0]).partial_fit(ROWS[500:6000])
    for batch in BATCHES:
        fresh.partial_fit(batch)
    full = GaussianMixture(3, random_state=0).fit(ROWS[:6000]).score(ROWS[:6000])
    assert [fresh.score(ROWS[:6000]), fitted.score(ROWS[:6000])] == pytest.approx(
        [full] * 2, abs=0.003
    )
    twice = pickle.loads(pickle.dumps(fresh)).partial_fit(ROWS[-50:].repeat(2, axis=0))
    assert_close(fresh.partial_fit(ROWS[-50:], None, [2] * 50).mixture_, twice.mixture_)


def test_held_batches_with_gaps_of_any_kind_are_saved_and_resumed(tmp_path):
    frame = survey(900)[0].astype({"owns": "boolean", "colour": "string"})
    frame.loc[::7, ["owns", "colour"]] = None
    batches = [frame[:300], frame[300:600], frame[600:]]
    so.save(next(online(batches, 2)), tmp_path / "saved")
    final = so.pipe(online(batches[1:], 2), so.resume(tmp_path / "saved"), so.solve)
    assert final.best == so.solve(online(batches, 2)).best


def test_the_estimator_skips_an_empty_first_batch_when_given_a_start():
    model = GaussianMixture(3, means_init=ROWS[:3]).partial_fit(ROWS[:0])
    assert model.partial_fit(ROWS[:500]).snapshot_.rows == 500


@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize(("stray", "missing"), [(50, 0), (1e3, 0.1), (-1e12, 0)])
def test_a_late_stray_inflates_no_component(covariance, stray, missing):
    batches = np.split(with_missing(ROWS[:6000], missing), 12)
    clean = so.solve(online(batches, covariance=covariance))
    batches[-1] = np.r_[batches[-1], [[0, stray, np.nan if missing else 0]]]
    final = so.solve(online(batches, covariance=covariance))
    assert_close(final.best, clean.best, 0.2)
    assert final.best_value == pytest.approx(clean.best_value, abs=0.02)


def test_a_late_remote_cluster_is_no_stray():
    late = np.split(ROWS[6000:12_000] + np.outer(np.arange(6000) % 3 == 0, [500, 0, 0]), 12)
    assert so.solve(online(BATCHES + late)).best.score_samples(late[-1]).min() > -30


def test_faint_clusters_among_many_parameters_are_found():
    truth = so.Mixture([1 / 8] * 8, 2.2 * np.eye(8), [np.eye(8)] * 8)
    rows = truth.sample(200_000, seed=0)[0]
    fit = so.solve(online(np.split(rows, 100), 8)).best
    assert fit.log_likelihood(rows) / 2e5 > truth.log_likelihood(rows) / 2e5 - 0.003


def test_chunks_of_a_file_may_spell_a_category_as_text_or_as_a_number():
    kids = ["3+" if i % 900 == 0 else "" if i == 400 else i % 3 for i in range(3000)]
    text = "x,kids\n" + "".join(f"{x},{each}\n" for x, each in zip(ROWS[:, 0], kids, strict=False))
    typed, guessed = (
        so.solve(online(pd.read_csv(io.StringIO(text), chunksize=300, dtype=dtype), 1)).best
        for dtype in ({"kids": str}, None)
    )
    assert guessed == typed


def test_batches_is_the_place_in_the_source_even_past_a_refusal():
    source = [*BATCHES[:5], [], ROWS[:9, :2], *BATCHES[5:]]
    stream = online(source)
    with pytest.raises(ValueError, match="3 columns"):
        so.solve(stream)
    saved = so.solve(stream, so.max_iterations(8))
    assert so.pipe(online(source[saved.batches :]), so.resume(saved), so.solve).rows == 6000


@pytest.mark.parametrize("size", [7, 500])
@pytest.mark.parametrize("at", [0, 8, 1000])
def test_a_script_that_is_run_again_counts_no_row_twice(size, at, tmp_path):
    text = survey(12 * size)[0].to_csv(index=False)

    def script(*rules):
        stream = online(pd.read_csv(io.StringIO(text), chunksize=size), 2)
        stages = so.resume(tmp_path / "run", missing_ok=True), so.checkpoint(tmp_path / "run")
        return so.solve(so.pipe(stream, *stages), *rules)

    script(so.max_iterations(at))
    again, whole = script(), so.solve(online(pd.read_csv(io.StringIO(text), chunksize=size), 2))
    assert (again.best, again.rows, again.batches) == (whole.best, 12 * size, 12)


def test_a_source_is_recognised_in_other_chunks_after_growing_and_as_the_latest_of_several():
    def going_on(saved, rows, parts, *rules):
        return so.solve(so.resume(saved)(online(np.array_split(rows, parts))), *rules)

    monday = going_on(so.solve(online(BATCHES[:5])), ROWS[:6000], 70)
    assert monday.rows == 6000
    broken = going_on(monday, ROWS[6000:9000], 6, so.max_iterations(monday.iteration + 2))
    assert (broken.rows, going_on(broken, ROWS[6000:9000], 6).rows) == (7000, 9000)


def test_rows_that_recur_by_chance_or_for_ever_are_no_replay():
    answers = list(np.random.default_rng(0).integers(2, size=(300, 1, 1)))
    saved = so.solve(online(answers, 1, categorical=0))
    later = online([*answers[:9], 1 - answers[9]], 1, categorical=0)
    assert so.solve(so.resume(saved)(later)).rows == 310
    saved = so.solve(online(itertools.repeat(BATCHES[0])), so.max_iterations(3))
    final = so.solve(so.resume(saved)(online(itertools.repeat(BATCHES[0]))), so.max_iterations(9))
    assert final == so.solve(online(itertools.repeat(BATCHES[0])), so.max_iterations(9))


@pytest.mark.parametrize("by", ["column", "cluster", "text"])
def test_sorted_batches_give_the_fit_of_all_their_rows(by):
    rows, clusters = blobs(20_000, 2, 3, apart=4, seed=1)
    frame = pd.DataFrame(with_missing(rows, 0.02), columns=["x", "y"]).assign(
        shop=np.tile(["a", "b"], 10_000)
    )
    frame = frame.iloc[np.argsort({"column": rows[:, 0], "cluster": clusters}.get(by, frame.shop))]
    batches, full = (
        [frame[at : at + 2500] for at in range(0, 20_000, 2500)],
        so.fit_mixture(frame, 3, seed=0),
    )
    model = GaussianMixture(3, random_state=0).fit(batches[0])
    fits = [functools.reduce(GaussianMixture.partial_fit, batches[1:], model).mixture_]
    fits += [so.solve(online(batches, start=start)).best for start in ("k-means++", full.best)]
    losses = [(full.best_value - fit.log_likelihood(frame)) / 20_000 for fit in fits]
    assert np.all(np.array(losses) < [0.03, 0.003, 0.003])


def test_a_chain_ends_on_the_latest_mixture_though_an_early_one_scored_higher():
    batches = [BATCHES[0] / 100, *BATCHES]
    chain = so.pipe(online(batches), so.then(lambda s: online(BATCHES[:4], start=s.best)))
    final = so.solve(chain)
    assert final.best == final.current.best
