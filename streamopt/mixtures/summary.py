"""What a fit must know of its data beforehand: that it is sound, its scales, and a sample."""

import functools
from typing import Any, NamedTuple

import attrs
import numpy as np

from streamopt.core.randomness import drawing
from streamopt.mixtures.inputs import Names, column, refuse_infinity
from streamopt.mixtures.tables import RowBlock, Table
from streamopt.support.arrays import Bools, Floats, Ints, digest

_LANE = 7919  # Apart from `Mixture.sample`, whose rows would otherwise be kept by their component.


@attrs.frozen(slots=False, eq=False)
class DataSummary:
    """A summary of a table.

    Attributes:
        weight: The total weight of the rows.
        count: How many rows have any weight.
        classes: The least k that the labels allow.
        has_missing: Whether any value is missing.
        centre: Each column's mean.
        spread: Its standard deviation, or its size if it is constant.
        varies: Whether it holds more than one value.
        scale: The lesser of `spread` and `spacing` times `values`. Outliers, and the space between
            clusters, do not inflate it.
        spacing: The usual step between its distinct values.
        values: The number of those in the sample.
        sample: All rows of a small table, or else a weighted sample that stands for them.
        is_sampled: Whether `sample` leaves rows out.
        distinct: The number of distinct rows, if that is under k. Otherwise at least k.
    """

    digest: str
    weight: float
    count: int
    classes: int
    has_missing: bool
    centre: Floats
    spread: Floats
    varies: Bools
    scale: Floats
    spacing: Floats
    values: Ints
    sample: RowBlock
    is_sampled: bool
    distinct: int

    @property
    def resolution(self) -> Floats:
        """The least deviation that each column can show."""
        return self.spacing / 2

    @functools.cached_property
    def variety(self) -> int:
        """The number of distinct rows in the sample."""
        return len(_distinct(self.sample))

    def common(self, scales: Floats) -> Floats:
        """One scale for all columns: the root mean square of `scales` over those that vary."""
        counted = scales[self.varies] if self.varies.any() else scales
        return np.full(len(scales), np.sqrt((counted**2).mean()))


class _BlockSummary(NamedTuple):
    """One block, or with a leading axis all of them."""

    digest: Any
    weight: Any
    size: Any
    has_missing: Any
    top_label: Any
    class_weights: Any
    observed: Floats
    mean: Floats
    squares: Floats
    low: Floats
    high: Floats


def summarised(table: Table, names: Names, k: int, sample_size: int | None) -> DataSummary:
    """Check and summarise `table` in one pass, and sample it in a second.

    Labels must be below `k`, and distinct rows are counted up to it. With no `sample_size`,
    the sample is the entire table.
    """
    (summaries,) = table.total(functools.partial(_block_summary, names, k))
    blocks = _BlockSummary(*map(np.array, zip(*summaries, strict=True)))
    weight = float(blocks.weight.sum())
    if weight == 0:
        raise ValueError("weights are all zero")
    centre, spread, varies = _column_moments(blocks, names)
    pick: Any = RowBlock.weighty
    if sample_size:
        class_weights = blocks.class_weights.sum(axis=0)
        pick = functools.partial(_sampled, sample_size, weight, centre, spread, class_weights)
    (parts,) = table.total(lambda block: ([pick(block)],))
    sample = RowBlock(0, *map(np.concatenate, list(zip(*parts, strict=True))[1:])).clean()
    spacing, values = _spacing(sample.rows, spread)
    distinct = int(values.max(initial=1))
    if distinct < k and (distinct := len(_distinct(sample))) < k:
        (found,) = table.total(lambda block: ([_distinct(block.weighty())[:k]],))
        distinct = len(np.unique(np.concatenate(found), axis=0))
    return DataSummary(
        digest=digest(*blocks.digest.tolist()),
        weight=weight,
        count=int(blocks.size.sum()),
        classes=int(blocks.top_label.max()) + 1,
        has_missing=bool(blocks.has_missing.any()),
        centre=centre,
        spread=spread,
        varies=varies,
        scale=np.minimum(spread, spacing * values),
        spacing=spacing,
        values=values,
        sample=sample,
        is_sampled=bool(sample_size),
        distinct=distinct,
    )


def _block_summary(names: Names, k: int, block: RowBlock) -> tuple[list[_BlockSummary]]:
    has_missing = not np.isfinite(block.rows).all()
    if has_missing:
        refuse_infinity(block.rows, block.start, names)
    check_rows(block, k)
    _, rows, weights, labels, _ = block.weighty()
    columns = rows.T.copy()
    low = np.fmin.reduce(columns, axis=1, initial=np.inf)
    high = np.fmax.reduce(columns, axis=1, initial=-np.inf)
    weights = weights if len(weights) else np.ones(len(rows))
    counted = weights[None]
    if has_missing:
        missing = np.isnan(columns)
        counted, columns[missing] = weights * ~missing, 0.0
    observed = counted.sum(axis=1) + np.zeros(len(columns))
    with np.errstate(over="ignore", invalid="ignore"):
        mean = (columns * counted).sum(axis=1) / np.where(observed, observed, 1)
        columns -= mean[:, None]
        squares = (columns * counted * columns).sum(axis=1)
    known = labels >= 0
    classes = np.bincount(labels[known].astype(int), weights[: len(labels)][known], minlength=k)
    by_column = observed, mean, squares, low, high
    overall = (
        weights.sum(),
        len(rows),
        has_missing,
        np.fmax.reduce(block.labels, initial=0),
        classes,
    )
    content = block[1:] if len(block.codes) else block[1:4]
    return ([_BlockSummary(digest(*content), *overall, *by_column)],)


def check_rows(block: RowBlock, k: int) -> None:
    start, _, weights, labels, _ = block
    if len(weights):
        for row in np.flatnonzero(~((weights >= 0) & (weights < np.inf)))[:1]:
            raise ValueError(
                f"weights must be finite and not negative, but row {start + row} has {weights[row]}"
            )
    if len(labels):
        for row in np.flatnonzero(~np.isin(labels, np.arange(-1, k)) & ~np.isnan(labels))[:1]:
            raise ValueError(
                f"labels must be 0 to {k - 1}, or -1 if unknown, "
                f"but row {start + row} has {labels[row]:g}"
            )


def _column_moments(blocks: _BlockSummary, names: Names) -> tuple[Floats, Floats, Bools]:
    observed, low = blocks.observed.sum(axis=0), blocks.low.min(axis=0)
    for index in np.flatnonzero(observed == 0)[:1].tolist():
        raise ValueError(f"{column(names, index)} holds only NaN: drop it")
    varies = low < blocks.high.max(axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        centre = np.where(varies, (blocks.observed * blocks.mean).sum(axis=0) / observed, low)
        squares = blocks.squares + blocks.observed * (blocks.mean - centre) ** 2
    spread = np.where(varies, np.sqrt(squares.sum(axis=0) / observed), np.abs(low) + (low == 0))
    for index in np.flatnonzero(~((spread > 1e-140) & (spread < 1e140)))[:1].tolist():
        raise ValueError(
            f"{column(names, index)} is too large or small for its variance to be a float: "
            "rescale it"
        )
    return centre, spread, varies


def _sampled(
    size: int, weight: float, centre: Floats, spread: Floats, class_weights: Floats, block: RowBlock
) -> RowBlock:
    """An importance sample, in which small clusters that are remote or labelled still show.

    It follows the lightweight coresets of Bachem, Lucic and Krause (2018).
    """
    block = block.weighty()
    start, rows, weights, labels, _ = block
    columns = rows.T.copy()
    columns -= centre[:, None]
    columns /= spread[:, None]
    with np.errstate(over="ignore"):  # A row with next to no weight may hold anything.
        remoteness = np.fmax(columns * columns, 0).sum(axis=0).clip(max=1e300)
    remoteness = remoteness / len(columns) if len(columns) else remoteness + 1
    importance = (1 + remoteness) / (2 * weight)
    known = np.flatnonzero(labels >= 0)
    importance[known] += 0.25 / len(class_weights) / class_weights[labels[known].astype(int)]
    weights = weights if len(weights) else np.ones(len(rows))
    chance = np.minimum(size * weights * importance, 1)
    # The seed is fixed because the scales, and so the model, must not vary with the run's seed.
    with drawing(0, start, _LANE) as rng:
        kept = np.flatnonzero(rng.random(len(rows)) < chance)
    return block.take(kept)._replace(weights=weights[kept] / chance[kept])


def _spacing(rows: Floats, otherwise: Floats) -> tuple[Floats, Ints]:
    """Each column's median step between distinct values, and the number of those values."""
    ordered = np.sort(rows.T, axis=1)
    steps = np.diff(ordered, axis=1, append=np.nan)
    real = steps > 2.0**-50 * np.abs(ordered)  # Not between 0.1 + 0.2 and 0.3.
    count = real.sum(axis=1)
    median = np.sort(np.where(real, steps, np.inf), axis=1)[np.arange(len(count)), (count - 1) // 2]
    return np.where(count, median, otherwise), count + 1


def _distinct(block: RowBlock) -> Floats:
    rows = np.hstack([block.rows, block.codes]) if len(block.codes) else block.rows
    return np.unique(np.where(np.isnan(rows), np.inf, rows + 0.0), axis=0)
