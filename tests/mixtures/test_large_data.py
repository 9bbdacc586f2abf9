import os
import signal
import tracemalloc
from itertools import islice

import dask
import dask.array as da
import numpy as np
import pytest

import streamopt as so
from streamopt.mixtures import kernels, tables
from streamopt.support.arrays import read_only
from tests.mixtures.shared import assert_close, blobs, nth, plain_start, with_missing

ROWS, CLASSES = blobs(60_000, 3, 3, apart=3)


@pytest.fixture
def nothing_is_copied(monkeypatch):
    monkeypatch.setattr(tables, "_COPIED_UP_TO", 0)


def opening(data, count=4, **options):
    return list(islice(so.gaussian_mixture(data, 3, seed=1, **options), count))


@pytest.mark.parametrize("count", [1, 2, 3, 7, 16, 21, 100])
@pytest.mark.parametrize("group", [1, 4, 16])
def test_aligned_groups_of_blocks_are_branches_of_one_tree(count, group):
    class Shape(str):
        def __add__(self, other):
            return Shape(f"({self} {other})")

    terms = [([index], Shape(index)) for index in range(count)]
    branches = [tables._pairwise_sum(terms[at : at + group]) for at in range(0, count, group)]
    assert tables._pairwise_sum(branches) == tables._pairwise_sum(terms)
    assert tables._pairwise_sum(terms)[0] == list(range(count))


def test_a_memory_map_is_read_in_place(tmp_path, nothing_is_copied):
    rows = np.memmap(tmp_path / "rows", np.float32, "w+", shape=(17 * len(ROWS), 3))
    rows[:] = np.tile(ROWS, (17, 1))
    start = plain_start(ROWS, 3)
    once = nth(so.gaussian_mixture(ROWS.astype(np.float32), 3, start=start), 2)
    tracemalloc.start()
    with so.threads(2):
        tiled = nth(so.gaussian_mixture(rows, 3, start=start), 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 3
    assert_close(tiled.best, once.best)


def test_a_small_table_may_change_after_the_call():
    rows = ROWS[:500].copy()
    stream = so.gaussian_mixture(rows, 3, seed=1)
    rows[:] = 0
    assert list(islice(stream, 4)) == opening(ROWS[:500])


@pytest.mark.parametrize("changed", ["rows", "weights"])
def test_a_change_to_a_large_table_is_caught(nothing_is_copied, changed):
    arrays = {"rows": ROWS.copy(), "weights": np.ones(len(ROWS))}
    stream = so.gaussian_mixture(arrays["rows"], 3, weights=arrays["weights"])
    next(stream)
    arrays[changed][-1] *= 2
    with pytest.raises(RuntimeError, match="changed during the run"):
        next(stream)


@pytest.mark.parametrize("chunks", [(60_000, 3), (7001, 2), (20_000, 1)])
def test_dask_chunks_do_not_show_in_the_snapshots(chunks):
    rows = with_missing(ROWS, 0.05)
    weights, labels = np.arange(len(rows)) % 3, np.where(rows[:, 0] > 6, CLASSES, -1)
    lazy = opening(da.from_array(rows, chunks), weights=da.from_array(weights, 999), labels=labels)
    assert lazy == opening(rows, weights=weights, labels=labels)


def test_dask_takes_one_column_and_unknown_lengths():
    column = da.from_array(ROWS[:, 0], 25_000)
    assert opening(column[column > 0]) == opening(ROWS[ROWS[:, 0] > 0, 0])


def test_dask_names_the_bad_row():
    rows = ROWS.copy()
    rows[50_001, 2] = np.inf
    with pytest.raises(ValueError, match="row 50001, column 2"):
        opening(da.from_array(rows, (10_000, 3)))


def test_scores_of_a_dask_array_are_lazy():
    mixture, rows = plain_start(ROWS, 3), da.from_array(ROWS, (25_000, 2))
    for name in ("predict", "predict_proba", "score_samples"):
        lazy, expected = getattr(mixture, name)(rows), getattr(mixture, name)(ROWS)
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(lazy.compute(), expected, rtol=1e-13)
    assert mixture.bic(rows) == pytest.approx(mixture.bic(ROWS))


def test_a_cluster_gives_the_serial_fit(dask_client):
    with dask.config.set(scheduler=dask_client):
        final = so.fit_mixture(da.from_array(ROWS, (10_000, 3)), 3, seed=1)
        stream = so.gaussian_mixture(da.from_array(ROWS, (30_000, 3)), 3, seed=1)
    assert list(islice(stream, 4)) == opening(ROWS)
    assert final == so.fit_mixture(ROWS, 3, seed=1)


def test_blocks_stay_on_the_workers_and_outlive_a_killed_one(dask_client, tmp_path):
    reads = tmp_path / "reads"

    def read(chunk):
        with reads.open("a") as log:
            log.write(".")
        return chunk

    rows = da.from_array(ROWS, (8192, 3)).map_blocks(read, meta=ROWS[:0])
    with dask_client.as_current():
        stream = so.gaussian_mixture(rows, 3, seed=1)
        snapshots = list(islice(stream, 3))
        assert len(reads.read_text()) == rows.npartitions
        holder = max(dask_client.has_what().items(), key=lambda item: len(item[1]))[0]
        os.kill(dask_client.run(os.getpid)[holder], signal.SIGKILL)
        snapshots += islice(stream, 3)
        assert len(reads.read_text()) > rows.npartitions
    dask_client.wait_for_workers(2)
    assert snapshots == opening(ROWS, 6)


def test_where_arrays_lie_in_memory_does_not_change_a_sum():
    joint, space = 3 * np.random.default_rng(0).normal(size=(3, 8192)), np.empty(8200)
    far, near = (
        kernels.normalise(
            joint.copy(), space[8:], weights, tables.ABSENT, False, kernels.NEGLIGIBLE
        )
        for weights in (tables.ABSENT, read_only(space[:0]))
    )
    assert far == near


@pytest.mark.parametrize("change", [np.negative, np.fliplr, np.flipud])
def test_a_borrowed_table_notices_changes_that_keep_its_sum(change):
    rows = ROWS[:1000].copy()
    table = tables.BorrowedTable(tables.RowBlock(0, rows))
    table.total(lambda block: (0,))
    rows[:] = change(rows)
    with pytest.raises(RuntimeError, match="changed during the run"):
        table.total(lambda block: (0,))


def test_dask_chunks_may_be_masked_or_empty_and_errors_count_rows_from_the_top():
    rows = with_missing(ROWS[:900], 0.1)
    masked = da.ma.masked_equal(da.from_array(np.nan_to_num(rows), (300, 3)), 0)
    assert opening(masked) == opening(rows)
    mixture = opening(rows)[0].best
    lazy = da.from_array(rows, ((0, 500, 0, 400), 3))
    assert np.array_equal(mixture.predict(lazy).compute(), mixture.predict(rows))
    rows[700, 1] = np.inf
    with pytest.raises(ValueError, match="row 700, column 1"):
        mixture.predict(da.from_array(rows, (300, 3))).compute()
