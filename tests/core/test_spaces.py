"""Conditional names, steps, log integers and constants."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import streamopt as so
from tests.core.test_hard_problems import OPTIMISERS, after
from tests.toys import as_space

SPACE = {
    "offset": so.Real(0, 1, step=0.1, when={"degree": range(3, 6)}),
    "kernel": so.Choice(["linear", "rbf", "poly"]),
    "gamma": so.Real(1e-3, 10, log=True, when={"kernel": ["rbf", "poly"]}),
    "degree": so.Integer(2, 5, when={"kernel": "poly"}),
    "trees": so.Integer(1, 1000, log=True),
    "batch": so.Integer(16, 100, step=16),
    "loss": "hinge",
}


def loss(p):
    assert ("gamma" in p, "degree" in p) == (p["kernel"] != "linear", p["kernel"] == "poly")
    assert ("offset" in p) == (p.get("degree", 0) >= 3)
    assert p.get("offset", 0) in [k / 10 for k in range(11)]
    assert p["batch"] in range(16, 97, 16) and p["trees"] in range(1, 1001)
    assert (type(p["trees"]), type(p["batch"]), p["loss"]) == (int, int, "hinge")
    return abs(p.get("offset", 2) - 0.3) + abs(math.log(p["trees"] / 7)) + abs(p["batch"] / 48 - 1)


def sample(space, count):
    return space.sample(np.random.default_rng(0), count)


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_every_optimiser_sees_only_true_candidates(optimiser):
    x0 = {"kernel": "poly", "gamma": 1, "degree": 3, "offset": 0.9}
    x0 |= {"trees": 100, "batch": 16, "loss": "hinge"}
    final = after(3000, optimiser(loss, SPACE, x0=x0, seed=1))
    assert final.best_value == loss(final.best) < 0.2


@pytest.mark.parametrize("wrap", [so.vectorized, lambda f: so.cached(so.vectorized(f))])
def test_inactive_names_are_gaps_in_columns(wrap):
    space = as_space(SPACE)
    genes = sample(space, 50)
    found = so.Problem(wrap(lambda p: np.nan_to_num(p["degree"], nan=-1)), space).values(genes)
    assert found.tolist() == [p.get("degree", -1) for p in space.decode(genes)]


def test_candidates_survive_encoding_frames_and_pickles():
    space = pickle.loads(pickle.dumps(as_space(SPACE)))
    genes = sample(space, 200)
    candidates = space.decode(genes)
    for given in (candidates, pd.DataFrame(candidates)):
        np.testing.assert_allclose(space.genes_of(given), space.canonical(genes), atol=1e-12)
    assert space.decode(space.canonical(genes)) == candidates


def test_log_integers_are_log_uniform_and_all_reachable():
    space = as_space([so.Integer(1, 30, log=True)])
    counts = np.bincount(space.decode(sample(space, 20_000)).ravel())[1:]
    shares = np.diff(np.log(np.arange(0.5, 31)))
    assert stats.chisquare(counts, 20_000 * shares / shares.sum()).pvalue > 1e-3
    for high in (2, 1000, 2**40):
        space, values = as_space([so.Integer(1, high, log=True)]), [[1], [2], [high - 1], [high]]
        assert space.decode(space.genes_of(values)).tolist() == values


@pytest.mark.parametrize(
    ("dimension", "values"),
    [
        (so.Real(0, 0.3, step=0.1), [0, 0.1, 0.2, 0.3]),
        (so.Real(-1, 1, step=0.75), [-1, -0.25, 0.5]),
        (so.Real(1e-9, 3e-9, step=1e-9), [1e-9, 2e-9, 3e-9]),
        (so.Integer(1, 10, step=4), [1, 5, 9]),
    ],
)
def test_steps(dimension, values):
    space = as_space([dimension])
    assert np.unique(space.decode(sample(space, 100))).tolist() == values
    with pytest.raises(ValueError, match="outside the space"):
        space.encode([(values[0] + values[1]) / 2])


def test_any_key_can_be_a_name():
    names = ["class", "a b", "}: 1", 3, ("x", 1)]
    space = as_space(dict.fromkeys(names, (0, 9)))
    assert space.decode(np.arange(5.0)[None]) == [dict(zip(names, range(5), strict=True))]


def test_each_keyword_changes_the_digest():
    others = [so.Integer(1, 9, log=True), so.Integer(1, 9, step=2), so.Integer(1, 9, step=4)]
    others += [so.Integer(1, 9), so.Integer(1, 9, when={"a": 0}), so.Integer(1, 9, when={"a": 1})]
    assert len({as_space({"a": so.Integer(0, 1), "b": each}).digest for each in others}) == 6


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (so.Real(0, 1, when={"kernal": "rbf"}), "not in the space"),
        (so.Real(0, 1, when={"kernel": ["RBF"]}), "being 'RBF'"),
        (so.Real(0, 1, when={"gamma": 1}), "Choice or an Integer"),
        (so.Integer(0, 1, when={"bad": 1}), "circle"),
        (so.Integer(0, 9, log=True), "above 0"),
        (so.Integer(0, 9, step=0.5), "whole"),
        (so.Real(1, 9, log=True, step=1), "linear scale"),
        (stats.uniform(), "must be a"),
    ],
)
def test_a_bad_dimension_is_refused(bad, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        as_space(SPACE | {"bad": bad})


def test_snapped_takes_genes_of_any_layout():
    space = as_space([(0, 1), so.Integer(-3, 3)])
    genes, nearest = np.array([[2, -0.6], [np.nan, 9]]), np.array([[1, -1], [np.nan, 3]])
    for given in (genes, genes.tolist(), genes.astype(np.float32), np.asfortranarray(genes)):
        np.testing.assert_array_equal(space.snapped(given), nearest)
    for part in (np.s_[0], np.s_[None], np.s_[:0]):
        np.testing.assert_array_equal(space.snapped(genes[part]), nearest[part], strict=True)
    assert as_space([(0, 1)]).snapped(2).tolist() == [1]
    with pytest.raises(ValueError, match="one gene for each coordinate"):
        space.snapped(np.ones((2, 3)))
