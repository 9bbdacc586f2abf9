"""Stepwise EM (Cappé and Moulines 2009; Liang and Klein 2009): one E-step for each batch.

The mixture stands for the moments of the rows so far. An update adds the batch's expected moments
to those, and takes the M-step. Old rows fade, since they were shared out by a worse mixture.

Stepwise EM only refines, so it needs a good start. The first rows are held, and fitted in full each
time that their number doubles. A later stray cannot have a component of its own, so its pull is
bounded, as by Huber's weights. A whole new cluster still pulls hard enough to be taken in.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from streamopt.core.randomness import resolve_seed
from streamopt.core.snapshot import RUNNING, Failed, Run, Snapshot, Status
from streamopt.core.stream import Algorithm, Stream
from streamopt.mixtures.categories import PLAIN, Layout, Parsed, parsed_like
from streamopt.mixtures.collapse import above_floor
from streamopt.mixtures.densities import CORRELATED, factorised, stacked
from streamopt.mixtures.fitting import Race
from streamopt.mixtures.gaussian import GaussianEM, maximised, methods_for, rows_to_rank
from streamopt.mixtures.inputs import Data, Names, per_row, refuse_infinity
from streamopt.mixtures.mixture import Mixture, variances_of
from streamopt.mixtures.options import COLLAPSE, ModelOptions, Options, keywords_of
from streamopt.mixtures.summary import check_rows
from streamopt.mixtures.tables import ABSENT, RowBlock, Table
from streamopt.pipeline.rules import NEVER
from streamopt.support import checks
from streamopt.support.arrays import Floats, read_only
from streamopt.support.inputs import aligned
from streamopt.support.values import FrozenDict, brief, described, frozen

_SLIVER = 1e-9  # The probability that a new category starts with, since EM never leaves a 0.
_FADING = 0.6  # Of n rows, about n**0.6 are recalled. Any power from 0.5 to 1 converges.
_SUDDEN = 1.1  # A variance that grows by this factor in one batch may have met a stray.
_REMOTE = 25.0  # The remoteness past which a row counts for less: about eight deviations.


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
        held: The first batches, until they are enough to start from.
        columns: The names of the numeric columns.
        layout: The other columns, and their categories so far.
    """

    saved_as: ClassVar[str] = "online_mixture"
    readouts: ClassVar[tuple[str, ...]] = ("batches",)

    best: Mixture = None  # type: ignore[assignment]
    current: Mixture = attrs.field(default=None, repr=False)
    batches: int = 0
    rows: float = 0.0
    recalled: float = attrs.field(default=0.0, repr=False)
    fitted: float = attrs.field(default=0.0, repr=False)
    peak: float = attrs.field(default=-np.inf, repr=False)
    units: Floats = attrs.field(default=ABSENT, repr=False)
    held: tuple[Any, ...] = attrs.field(default=(), repr=False)
    columns: Names = attrs.field(default=(), repr=False)
    layout: Layout = attrs.field(default=PLAIN, repr=False)

    def default_rule(self) -> Callable[[Self], bool]:
        return NEVER  # The source ends the run.

    def failure(self, at_default_limit: bool) -> str | None:
        if self.best is None:
            return f"{Status.NO_VALID_VALUE}: the batches held only {self.rows:g} rows"
        return super().failure(at_default_limit)


@attrs.frozen(eq=False)
class StepwiseEM(Algorithm[OnlineSnapshot]):
    """The settings of `online_mixture`. Only `source` and `_drawn` change, as `step` reads."""

    name = "online_mixture"
    snapshot_type = OnlineSnapshot

    source: Iterator[Any]
    k: int
    options: Options
    _drawn: list[None] = attrs.field(factory=list, init=False)  # Batches that no snapshot counts.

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
        for batch in self.source:
            self._drawn.append(None)
            if (s := self.update(snapshot, batch)).iteration > snapshot.iteration:
                break
        else:
            s = snapshot.changed(iteration=snapshot.iteration + 1, status=Status.EXHAUSTED)
            s = self._refitted(s) if s.held and s.rows > s.fitted else s
        s = s.changed(batches=snapshot.batches + len(self._drawn))
        self._drawn.clear()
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
        is_opening = bool(s.held) or s.current is None
        s = s.changed(
            iteration=s.iteration + 1, evaluations=s.evaluations + 1, rows=s.rows + weight
        )
        s = s.changed(columns=table.names, layout=table.layout)
        if is_opening:
            values = FrozenDict(table.plain_values())
            own = block.weights if len(weights) else np.ones(len(block.rows))
            s = s.changed(held=(*s.held, frozen((block.rows, own, values))))
            d, is_correlated = block.rows.shape[1], self.options.covariance_type in CORRELATED
            enough = rows_to_rank(self.k, d, d if is_correlated else 1)
            if sum(len(rows) for rows, *_ in s.held) >= enough:
                return self._refitted(s).changed(held=())
            if s.current is None or s.rows >= 2 * s.fitted:
                with contextlib.suppress(ValueError, Failed):  # More rows may mend it.
                    return self._refitted(s)
        return s if s.current is None else self._blended(s, block, weight, has_missing)

    def started(
        self, s: OnlineSnapshot, method: GaussianEM, fit: Mixture, value: float
    ) -> OnlineSnapshot:
        """`s`, going on from a full fit by `method` whose log-likelihood is `value`."""
        rows = method.summary.weight
        s = s.changed(
            rows=rows, recalled=rows, fitted=rows, peak=-np.inf, units=method.units.copy()
        )
        return _showing(s.changed(columns=fit.columns, layout=fit.layout), fit, value / rows)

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
        rows, weights, values = zip(*s.held, strict=True)
        joined = {
            name: list(itertools.chain(*(each[name] for each in values))) for name in values[0]
        }
        table = Parsed(np.concatenate(rows), s.columns, joined, s.layout)
        options = attrs.evolve(self.options, weights=np.concatenate(weights))
        try:
            (method,) = methods_for(table, [self.k], options, sample_share=1)
        except ValueError as error:
            raise ValueError(f"in the first {len(table.rows):,} rows, {error}") from None
        final = Race(s.run.seed or 0).winner([method])
        return self.started(s, method, final.best, final.best_value)

    def _blended(
        self, s: OnlineSnapshot, block: RowBlock, weight: float, has_missing: bool
    ) -> OnlineSnapshot:
        """One step of EM on the rows that are recalled and the batch together."""
        old, layout = s.current, s.layout
        if old.layout.size < layout.size:
            frequencies = layout.widened(old.frequencies, old.layout)
            old = old.changed(
                layout=layout, frequencies=layout.shares(frequencies + _SLIVER, frequencies)
            )
        block = block.weighty()
        value, new = self._stepped(s, old, block, has_missing)
        if (variances_of(new) > _SUDDEN * variances_of(old) + COLLAPSE * s.units).any():
            weights = _bounded_weights(old, block, s.units, has_missing)
            value, new = self._stepped(s, old, block._replace(weights=weights), has_missing)
        free = np.zeros((3, self.k), bool)
        new, is_regular, _ = above_floor(new, s.units, self.options.regularization, free, False)
        if not is_regular:
            return s.changed(status=Status.DEGENERATE)
        mean = (s.recalled * s.best_value + value) / (s.recalled + weight)
        return _showing(s.changed(recalled=s.fitted * (s.rows / s.fitted) ** _FADING), new, mean)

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
            Their rows should come in no particular order. On a resume, the batches that follow.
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
    method = StepwiseEM(iter(batches), checks.whole("k", k, least=1), own)
    return method.stream(resolve_seed(options.seed))
