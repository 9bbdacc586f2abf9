"""Stepwise EM (Cappé and Moulines 2009; Liang and Klein 2009): one E-step for each batch.

The mixture stands for the moments of the rows so far. An update adds the batch's expected moments
to those, and takes the M-step. Old rows fade, since they were shared out by a worse mixture.

Stepwise EM only refines, so it needs a good start. The first rows are held, and fitted in full each
time that their number doubles. A later stray cannot have a component of its own, so its pull is
bounded, as by Huber's weights.

Fading is sound only if new rows are like the old. So a uniform sample of all rows stays held, and
is reviewed as they grow. If it shows an order, as from a sorted file, its full fit takes over.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import ClassVar, Self

import attrs
import numpy as np

from streamopt.core.randomness import drawing, resolve_seed
from streamopt.core.snapshot import RUNNING, Failed, Run, Snapshot, Status
from streamopt.core.stream import Algorithm, Stream
from streamopt.mixtures.categories import PLAIN, Layout, Parsed, parsed_like
from streamopt.mixtures.collapse import above_floor
from streamopt.mixtures.densities import CORRELATED, factorised, stacked
from streamopt.mixtures.fitting import Race
from streamopt.mixtures.gaussian import (
    GaussianEM,
    MixtureSnapshot,
    maximised,
    methods_for,
    rows_to_rank,
)
from streamopt.mixtures.inputs import Data, Names, per_row, refuse_infinity
from streamopt.mixtures.mixture import Mixture, variances_of
from streamopt.mixtures.options import COLLAPSE, ModelOptions, Options, keywords_of
from streamopt.mixtures.reservoir import Held, is_ordered, joined, taken
from streamopt.mixtures.sources import Reader, Sources
from streamopt.mixtures.summary import check_rows
from streamopt.mixtures.tables import ABSENT, RowBlock, Table
from streamopt.pipeline.rules import NEVER
from streamopt.support import checks
from streamopt.support.arrays import Floats, Ints, read_only
from streamopt.support.inputs import aligned
from streamopt.support.values import brief, described

_SLIVER = 1e-9  # The probability that a new category starts with, since EM never leaves a 0.
_FADING = 0.6  # Of n rows, about n**0.6 are recalled. Any power from 0.5 to 1 converges.
_SUDDEN = 1.1  # A variance that grows by this factor in one batch may have met a stray.
_REMOTE = 25.0  # The remoteness past which a row counts for less: about eight deviations.
_REVIEW = 1.2  # The growth in rows between reviews. Little fades in so short a time.
_HELD = 8192  # Rows to hold, at least. A fit to n rows loses 1 / 2n a row for each parameter.
_PICKING, _THINNING = 7920, 7921  # Lanes of random numbers, apart from those of the starts.


@attrs.frozen(slots=False, kw_only=True)
class OnlineSnapshot(Snapshot):
    """The state of stepwise EM.

    `best` is the latest mixture, and None until the rows allow one. `best_value` is the mean
    log-likelihood of recent rows, each scored before it was learned from, so it may fall.
    `evaluations` counts the batches that had rows.

    Attributes:
        current: The mixture that the next batch updates. `steer` may change it.
        batches: How many batches have been drawn, empty and refused ones included.
        rows: How many rows they held, or their total weight.
        recalled: How many rows `current` counts as, against a new batch.
        fitted: How many rows the last full fit had.
        peak: The highest `best_value` since that fit, which came at `best_iteration`.
        units: The columns' squared scales, as that fit found them.
        held: A sample of the rows so far.
        share: The chance that each had to be in it.
        reviewed: `rows` when it was last reviewed, or 0 until it is enough to start from.
        drawn: How many rows have been drawn, refused ones included.
        sources: What they came from, for a resume to recognise. Equality ignores it.
        columns: The names of the numeric columns.
        layout: The other columns, and their categories so far.
    """

    saved_as: ClassVar[str] = "online_mixture"
    readouts: ClassVar[tuple[str, ...]] = ("batches",)
    keeps_best: ClassVar[bool] = False

    best: Mixture = None  # type: ignore[assignment]
    current: Mixture = attrs.field(default=None, repr=False)
    batches: int = 0
    rows: float = 0.0
    recalled: float = attrs.field(default=0.0, repr=False)
    fitted: float = attrs.field(default=0.0, repr=False)
    peak: float = attrs.field(default=-np.inf, repr=False)
    units: Floats = attrs.field(default=ABSENT, repr=False)
    held: tuple[Held, ...] = attrs.field(default=(), repr=False)
    share: float = attrs.field(default=1.0, repr=False)
    reviewed: float = attrs.field(default=0.0, repr=False)
    drawn: int = attrs.field(default=0, repr=False)
    sources: Sources = attrs.field(default=(), repr=False)
    columns: Names = attrs.field(default=(), repr=False)
    layout: Layout = attrs.field(default=PLAIN, repr=False)

    def __eq__(self, other: object) -> bool:
        return Snapshot.__eq__(self.changed(sources=getattr(other, "sources", ())), other)

    def default_rule(self) -> Callable[[Self], bool]:
        return NEVER  # The source ends the run.

    def failure(self, at_default_limit: bool) -> str | None:
        if self.best is None:
            return f"{Status.NO_VALID_VALUE}: the batches held only {self.rows:g} rows"
        return super().failure(at_default_limit)


@attrs.frozen(eq=False)
class StepwiseEM(Algorithm[OnlineSnapshot]):
    """The settings of `online_mixture`. Only `reader` changes, as `step` reads."""

    name = "online_mixture"
    snapshot_type = OnlineSnapshot

    k: int
    options: Options
    reader: Reader = attrs.Factory(lambda: Reader(iter(())))

    def describe(self, seed: int | None) -> Run:
        own = {"k": str(self.k), "covariance": self.options.covariance_type}
        own["categorical"] = described(self.options.categorical)
        return Run(self.name, seed, True, data="batches", settings=(*own.items(),))

    def blank(self, seed: int) -> OnlineSnapshot:
        """The snapshot before any batch."""
        return OnlineSnapshot(run=self.describe(seed), iteration=-1)

    def first(self, seed: int) -> OnlineSnapshot:
        return self.step(self.blank(seed))

    def resumed(self, saved: OnlineSnapshot) -> OnlineSnapshot:
        has_ended = super().resumed(saved).status == Status.EXHAUSTED
        return saved.changed(status=RUNNING) if has_ended else saved

    def step(self, snapshot: OnlineSnapshot) -> OnlineSnapshot:
        reader = self.reader
        for batch in reader.unseen(snapshot.sources, snapshot.drawn):
            if (s := self.update(snapshot, batch)).iteration > snapshot.iteration:
                break
        else:
            s = snapshot.changed(iteration=snapshot.iteration + 1, status=Status.EXHAUSTED)
            if s.held and s.rows > s.fitted and (not s.reviewed or _has_order(s)):
                s = self._refitted(s)
        s = s.changed(
            batches=snapshot.batches + reader.batches,
            drawn=snapshot.drawn + reader.rows,
            sources=reader.sources,
        )
        reader.batches = reader.rows = 0
        return s

    def update(
        self, snapshot: OnlineSnapshot, batch: Data, weights: Data | None = None
    ) -> OnlineSnapshot:
        """The snapshot after `batch`, whose rows count `weights` times. It is a pure function."""
        s = snapshot.changed(batches=snapshot.batches + 1)
        if np.shape(batch)[:1] == (0,):
            return s
        table = self._read(s, batch)
        weights = aligned(batch=batch, weights=weights)[1]
        weights = ABSENT if weights is None else per_row("weights", weights, len(table.rows))
        block = RowBlock(0, table.rows, weights, codes=table.layout.codes(table.values)).clean()
        check_rows(block, self.k)
        if has_missing := not np.isfinite(block.rows).all():
            refuse_infinity(block.rows, 0, table.names)
        if not (weight := float(weights.sum() if len(weights) else len(block.rows))):
            return s
        if s.current is not None and not s.held:
            s = self._imagined(s, weight / len(block.rows))
        places = _picked(s, _PICKING, len(block.rows), s.share)
        s = s.changed(
            iteration=s.iteration + 1,
            evaluations=s.evaluations + 1,
            rows=s.rows + weight,
            columns=table.names,
            layout=table.layout,
            held=(*s.held, taken(table._replace(rows=block.rows), block.weights, places)),
        )
        if not s.reviewed:
            if sum(len(rows) for rows, *_ in s.held) >= self._enough(s):
                return self._thinned(self._refitted(s))
            if s.current is None or s.rows >= 2 * s.fitted:
                with contextlib.suppress(ValueError, Failed):  # More rows may mend it.
                    return self._refitted(s)
        if s.current is None:
            return s
        s, is_sudden = self._blended(s, block, weight, has_missing)
        if s.reviewed and (is_sudden or s.rows >= _REVIEW * s.reviewed) and s.status == RUNNING:
            s = self._thinned(s)
            with contextlib.suppress(ValueError, Failed):  # The end of the source tries again.
                return self._refitted(s) if _has_order(s) else s
        return s

    def started(
        self, s: OnlineSnapshot, method: GaussianEM, fit: MixtureSnapshot
    ) -> OnlineSnapshot:
        """`s`, going on from a full `fit` by `method` to its rows, or to a sample of them."""
        rows, value = s.rows or method.summary.weight, fit.best_value / method.summary.weight
        s = s.changed(
            rows=rows, recalled=rows, fitted=rows, peak=-np.inf, units=method.units.copy()
        )
        return _showing(
            s.changed(columns=fit.best.columns, layout=fit.best.layout), fit.best, value
        )

    def _enough(self, s: OnlineSnapshot) -> int:
        """How many rows it takes to start from."""
        d = s.held[0][0].shape[1] if s.current is None else len(s.units)
        return rows_to_rank(self.k, d, d if self.options.covariance_type in CORRELATED else 1)

    def _thinned(self, s: OnlineSnapshot) -> OnlineSnapshot:
        """`s` with its sample in one piece, and no larger than need be."""
        rows, weights, values = joined(s.held)
        chance = min(max(_HELD, 2 * self._enough(s)) / len(rows), 1.0)
        places = _picked(s, _THINNING, len(rows), chance)
        held = taken(Parsed(rows, s.columns, values, s.layout), weights, places)
        return s.changed(held=(held,), share=s.share * chance, reviewed=s.rows)

    def _imagined(self, s: OnlineSnapshot, each: float) -> OnlineSnapshot:
        """After a fit that held no rows, draws from it stand for them. Each weighs `each`."""
        size = max(1, round(min(s.rows / each, _HELD)))
        table = self._read(s, s.current.sample(size, s.run.seed)[0])
        held = taken(table, np.full(size, each), np.arange(size))
        return s.changed(held=(held,), share=min(size * each / s.rows, 1.0), reviewed=s.rows)

    def _read(self, s: OnlineSnapshot, batch: Data) -> Parsed:
        if not s.rows:
            return self.options.read(batch)
        table = parsed_like(batch, s.columns, s.layout)
        width = s.held[0][0].shape[1] if s.current is None else s.current.means.shape[1]
        if table.rows.shape[1] != width:
            raise ValueError(
                f"the mixture has {width} columns, but the batch has {table.rows.shape[1]}"
            )
        return table._replace(layout=s.layout.including(table.values))

    def _refitted(self, s: OnlineSnapshot) -> OnlineSnapshot:
        rows, weights, values = joined(s.held)
        table = Parsed(rows, s.columns, values, s.layout)
        options = attrs.evolve(self.options, weights=weights)
        try:
            (method,) = methods_for(table, [self.k], options, sample_share=1)
        except ValueError as error:
            raise ValueError(f"in the first {len(table.rows):,} rows, {error}") from None
        return self.started(s, method, Race(s.run.seed or 0).winner([method]))

    def _blended(
        self, s: OnlineSnapshot, block: RowBlock, weight: float, has_missing: bool
    ) -> tuple[OnlineSnapshot, bool]:
        """One step of EM on the recalled rows and the batch, and whether a variance leapt."""
        old, layout = s.current, s.layout
        if old.layout.size < layout.size:
            frequencies = layout.widened(old.frequencies, old.layout)
            old = old.changed(
                layout=layout, frequencies=layout.shares(frequencies + _SLIVER, frequencies)
            )
        block = block.weighty()
        value, new = self._stepped(s, old, block, has_missing)
        is_sudden = (variances_of(new) > _SUDDEN * variances_of(old) + COLLAPSE * s.units).any()
        if is_sudden:
            weights = _bounded_weights(old, block, s.units, has_missing)
            value, new = self._stepped(s, old, block._replace(weights=weights), has_missing)
        free = np.zeros((3, self.k), bool)
        new, is_regular, _ = above_floor(new, s.units, self.options.regularization, free, False)
        if not is_regular:
            return s.changed(status=Status.DEGENERATE), False
        mean = (s.recalled * s.best_value + value) / (s.recalled + weight)
        s = s.changed(recalled=s.fitted * (s.rows / s.fitted) ** _FADING)
        return _showing(s, new, mean), bool(is_sudden)

    def _stepped(
        self, s: OnlineSnapshot, old: Mixture, block: RowBlock, has_missing: bool
    ) -> tuple[float, Mixture]:
        """The batch's log-likelihood under `old`, and the M-step."""
        densities, _ = factorised(old, s.units, has_missing)
        value, moments, counts = Table(block).total(functools.partial(densities.statistics, False))
        if not np.isfinite(value):
            raise ValueError("the batch has a row too remote to have a density: drop or rescale it")
        past, height, d = s.recalled * old.weights, stacked(old).shape[1], len(s.units)
        moments[:, 0, 0] += past
        moments[:, 2 : 2 + height, :d] += past[:, None, None] * stacked(old)
        if old.layout.size:
            counts[:, :-1] += past[:, None] * old.frequencies
        return value, maximised(old, moments, counts, np.zeros((3, self.k), bool))


def _picked(s: OnlineSnapshot, lane: int, count: int, chance: float) -> Ints:
    """Each place below `count`, with that `chance`. Drawing only the gaps is quicker."""
    with drawing(s.run.seed or 0, s.evaluations, lane) as rng:
        places: Ints = rng.geometric(chance, int(2 * chance * count) + 20).cumsum() - 1
    return places[places < count]


def _has_order(s: OnlineSnapshot) -> bool:
    return is_ordered(joined(s.held), s.current, s.units)


def _bounded_weights(mixture: Mixture, block: RowBlock, units: Floats, missing: bool) -> Floats:
    """The rows' weights, lowered for those that are remote from every component.

    Remoteness is what a row gains if all deviations double: 3/8 of its squared Mahalanobis
    distance, less an allowance for each column that it has.
    """
    wide = mixture.changed(covariances=4 * mixture.covariances)
    near, far = (factorised(each, units, missing)[0].joint(block.rows) for each in (mixture, wide))
    alive = mixture.weights > 0
    shares = _REMOTE / np.maximum((far[alive] - near[alive]).min(axis=0), _REMOTE)
    return read_only(shares * block.weights if len(block.weights) else shares)


def _showing(s: OnlineSnapshot, mixture: Mixture, value: float) -> OnlineSnapshot:
    s = s if value <= s.peak else s.changed(peak=value, best_iteration=s.iteration)
    return s.changed(best=mixture, current=mixture, best_value=value)


@keywords_of(ModelOptions)
def online_mixture(
    batches: Iterable[Data], k: int, options: ModelOptions
) -> Stream[OnlineSnapshot]:
    """Fit a mixture to batches of rows in one pass and in constant memory, a batch in each step.

    Args:
        batches: Any iterable of tables, as `gaussian_mixture` takes them, with the same columns.
            On a resume, the batches that follow, or the whole source again.
        k: The number of components.

    Returns:
        The stream, which has taken no batch yet. It ends as "exhausted" with its source.
    """
    if len(getattr(batches, "shape", ())) in (1, 2) or not np.iterable(batches):
        raise TypeError(
            f"batches must be an iterable of tables, not {brief(batches)}: use fit_mixture for one"
        )
    own = Options(**attrs.asdict(options, recurse=False))
    if not isinstance(own.start, Mixture):
        own.checked_start([k], 0, PLAIN)
    method = StepwiseEM(checks.whole("k", k, least=1), own, Reader(iter(batches)))
    return method.stream(resolve_seed(options.seed))
