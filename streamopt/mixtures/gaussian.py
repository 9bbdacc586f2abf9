"""EM for Gaussian mixtures, and its hard form, classification EM (Celeux and Govaert 1992).

E-step: the responsibility of component c for row x is proportional to weight_c N(x | mean_c,
covariance_c). M-step: each component takes the weight, mean and covariance of the rows, counted
by those responsibilities. A categorical column multiplies the density by the probability of its
value, and its M-step is the share of each value. `em` has the loop, `densities` the E-step,
`tables` the pass and `collapse` the floor.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.randomness import resolve_seed
from streamopt.core.record import assembled
from streamopt.core.snapshot import CONVERGED, RUNNING, Run, Status
from streamopt.core.stream import Stream
from streamopt.mixtures import kernels
from streamopt.mixtures.categories import Layout, Parsed, numbered, refuse_identifiers
from streamopt.mixtures.collapse import above_floor, at_resolution, reseeded
from streamopt.mixtures.densities import CORRELATED, Densities, Statistics, factorised, stacked
from streamopt.mixtures.em import EM, EMSnapshot, Expectation
from streamopt.mixtures.inputs import Data, Names, per_row
from streamopt.mixtures.kmeans import CHAIN, Guess, KMeans
from streamopt.mixtures.mixture import Mixture, bic_penalty, remade
from streamopt.mixtures.options import Options, keywords_of
from streamopt.mixtures.summary import DataSummary, summarised
from streamopt.mixtures.surplus import closest_pairs, merged, without, without_twins
from streamopt.mixtures.tables import ABSENT, LARGEST_BLOCK, RowBlock, Table, table_of
from streamopt.support import checks
from streamopt.support.arrays import Bools, Floats, digest
from streamopt.support.inputs import aligned
from streamopt.support.values import FrozenDict, brief, described

_NEGLIGIBLE_GAIN = 0.01  # Of `tol`, for each row.
_CRAWL = 0.3  # Likewise: the gain at which a run asks whether it has a component to spare.
_LARGE_CRAWL = 0.03  # A start from a sample has yet to part faint clusters that all the rows show.
# The iterations at which it does. They thin out, since asking costs a pass for each of a few pairs.
_ASKS_AT, _PAIRS = frozenset(base << power for base in (8, 12) for power in range(32)), 5
_SLIGHT = 3e-4  # For each row: a loss from a merger that is no more than an unfinished fit's own.
_SMOOTHING = 0.1  # The share of even chances in a start's probabilities, since EM never leaves a 0.
_NEAREST = 0.01  # A jump keeps this much of each probability, for the same reason.
_ROUNDING = 1e-14  # What a sum of weights may be off by.
_SAMPLE, _SAMPLE_EACH = 2048, 128  # The least rows in all, and for each component.
_AMPLE = 32  # Rows for each parameter. With fewer, a fit to noise outranks one to a faint cluster.
_SAMPLE_SHARE, _SAMPLE_NUMBERS = 1 / 32, 2**20  # What those may cost: of all rows, and in memory.


@attrs.frozen(slots=False, kw_only=True)
class MixtureSnapshot(EMSnapshot):
    """The state of a mixture's fit. `violation` is 1 if `best` has a spurious component.

    Attributes:
        collapsed: The components of `current` that have shrunk onto a point or a plane.
        spurious: Those of them that chance explains. The others are real point masses or strays.
        nullities: If any has collapsed, in how many directions each component has.
        empty: The components of `current` that have no rows.
        reseedings: How often spurious or empty ones were given half of another. It stops at 2k.
        assignment: "soft", or "hard", for which the values are classification log-likelihoods.
        candidates: From `fit_mixture`, a dict of columns with a row for each model that it
            compared: `k`, `covariance`, `log_likelihood`, `bic` and `status`.
    """

    saved_as: ClassVar[str] = "gaussian_mixture"
    readouts: ClassVar[tuple[str, ...]] = (
        *EMSnapshot.readouts,
        *("collapsed", "spurious", "nullities", "empty", "assignment", "candidates"),
    )

    best: Mixture = None  # type: ignore[assignment]
    collapsed: tuple[int, ...] = ()
    spurious: tuple[int, ...] = attrs.field(default=(), repr=False)
    nullities: tuple[int, ...] = attrs.field(default=(), repr=False)
    empty: tuple[int, ...] = ()
    reseedings: int = 0
    assignment: str = attrs.field(default="soft", repr=False)
    candidates: FrozenDict = attrs.field(default=FrozenDict(), converter=FrozenDict, repr=False)

    @classmethod
    def migrated(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        """Earlier files describe the model in `run.space`, which ended with the assignment."""
        if not (run := fields["run"]).space:
            return fields
        return fields | {"run": run.changed(space=""), "assignment": run.space.split()[-2]}

    def failure(self, at_default_limit: bool) -> str | None:
        if self.status != Status.DEGENERATE:
            return None
        if not math.isfinite(self.current_value):
            return (
                f"{self.status}: a covariance is singular, or a row has no density: "
                "raise regularization, or give another start"
            )
        return (
            f"{self.status}: a component collapsed onto a few rows by chance, so best is only an "
            "earlier iterate: try a smaller k, or more starts with fit_mixture"
        )


_BLANK = MixtureSnapshot()


@attrs.frozen(slots=False, eq=False, kw_only=True)
class GaussianEM(EM[MixtureSnapshot]):
    """`Options`, checked against one table. `units` holds the columns' squared scales."""

    snapshot_type = MixtureSnapshot
    invalid = Status.DEGENERATE

    table: Table
    columns: Names
    layout: Layout
    summary: DataSummary
    units: Floats
    k: int
    covariance: str
    assignment: str
    start: str | Mixture
    fixed: Bools
    regularization: float
    tol: float
    as_numbers: Callable[[], list["GaussianEM"]] | None = None

    def suited_to(self, saved: MixtureSnapshot) -> "GaussianEM":
        """Columns that were taken for categories unasked are numbers if they are in `saved`."""
        if self.as_numbers and isinstance(saved, MixtureSnapshot):
            columns = self.layout.order
            if not saved.current.categories and saved.current.means.shape[1] == len(columns):
                return self.as_numbers()[0]
        return self

    def describe(self, seed: int | None) -> Run:
        settings = {"regularization": described(self.regularization), "fixed": "nothing"}
        if isinstance(start := self.start, str):
            settings["start"] = start
        elif self.fixed.any():
            parts = start.weights, start.means, stacked(start)
            kept = [part[mask[: len(part)]] for part, mask in zip(parts, self.fixed, strict=True)]
            settings["fixed"] = digest(self.fixed, *kept)
        # It names no space, since all mixtures of one table may be chained and raced.
        return Run("gaussian_mixture", seed, True, "", self.summary.digest, (*settings.items(),))

    def resumed(self, saved: MixtureSnapshot) -> MixtureSnapshot:
        saved = super().resumed(saved)
        mixture = saved.current
        for name, was, now in [
            ("k", len(mixture.weights), self.k),
            ("covariance", mixture.covariance_type, self.covariance),
            ("assignment", saved.assignment, self.assignment),
        ]:
            if was != now:
                raise ValueError(
                    f"cannot resume with another {name}: "
                    f"the snapshot has {was!r}, the stream {now!r}"
                )
        return saved

    def first(self, seed: int) -> MixtureSnapshot:
        if isinstance(self.start, Mixture):
            return self.started(self.given(self.start), seed)
        guesses = self.kmeans().tries(self.start, seed, CHAIN)
        tightest = min(guesses, key=lambda guess: guess.looseness)
        return self.started(self.partitioned(tightest), seed, passes=1)

    def step(self, snapshot: MixtureSnapshot) -> MixtureSnapshot:
        s = EM.step(self, snapshot)
        if s.iteration in _ASKS_AT and s.status == RUNNING and s.distance**2 >= self.tol:
            gain = (s.current_value - snapshot.current_value) / self.summary.weight
            crawl = _LARGE_CRAWL if self.summary.is_sampled else _CRAWL
            if 0 < gain < crawl * self.tol and self.has_surplus(s):
                return s.changed(status=self.verdict(s))
        return s

    def e_step(self, parameters: Mixture, snapshot: MixtureSnapshot) -> Expectation:
        """Mend the mixture, then sum its log-likelihood and its moments in one pass."""
        s, mixture = snapshot, self._checked(parameters)
        fields: dict[str, Any] = {}
        if (lost := s.empty + s.spurious) and s.reseedings < 2 * self.k:
            mixture = reseeded(mixture, lost, self.units, self.fixed)
            fields["reseedings"] = s.reseedings + 1
        mixture, densities, nullities = self._above_floor(mixture)
        if densities is None:
            return Expectation(mixture, math.nan, None)
        if fields or nullities != s.nullities:
            collapsed = tuple(c for c, nullity in enumerate(nullities) if nullity)
            spurious = self._spurious(mixture, nullities)
            fields.update(collapsed=collapsed, spurious=spurious, nullities=nullities)
        if s.empty or 0.0 in mixture.weights.tolist():
            fields["empty"] = tuple(np.flatnonzero(mixture.weights == 0).tolist())
        statistics = self._pass(densities, self.assignment)
        violation = 1.0 if fields.get("spurious", s.spurious) else 0.0
        return Expectation(mixture, statistics[0], statistics, violation, fields)

    def m_step(self, expectation: Expectation) -> Mixture:
        """The weights, means, covariances and probabilities that have the expected moments."""
        _, moments, counts = expectation.statistics
        return maximised(expectation.parameters, moments, counts, self.fixed)

    def verdict(self, snapshot: MixtureSnapshot) -> Status:
        fell = snapshot.best_value - snapshot.current_value > self.negligible_gain
        is_lost = snapshot.spurious or (snapshot.reseedings and fell)
        return Status.DEGENERATE if is_lost else CONVERGED

    @property
    def negligible_gain(self) -> float:
        return _NEGLIGIBLE_GAIN * self.tol * self.summary.weight

    # Starts.

    def started(self, start: Mixture, seed: int, passes: int = 0) -> MixtureSnapshot:
        """The snapshot at iteration 0, from a start that took so many `passes` to make."""
        return self.opening(start, self.blank(seed).changed(evaluations=passes))

    def blank(self, seed: int) -> MixtureSnapshot:
        run = self._run.changed(seed=int(seed))
        return _BLANK.changed(run=run, assignment=self.assignment, tol=self.tol)

    @functools.cached_property
    def _run(self) -> Run:
        return self.describe(None)

    def given(self, start: Mixture) -> Mixture:
        """A user's start. Twin components may stay only where something could part them."""
        may_part = self.fixed.any() or len(self.summary.sample.labels)
        return start if may_part else without_twins(start)

    def kmeans(self) -> KMeans:
        return KMeans(self.summary, self.k, self.covariance, self.layout)

    def partitioned(self, guess: Guess) -> Mixture:
        """The mixture that fits best when each row goes to its nearest centre. It costs a pass."""
        even = self.guessed(guess)
        densities, _ = factorised(even, self.units, self.summary.has_missing)
        return self.smoothed(self.m_step(Expectation(even, 0.0, self._pass(densities, "hard"))))

    def guessed(self, guess: Guess) -> Mixture:
        """Equal components at the centres."""
        k, kind, layout = self.k, self.covariance, self.layout
        if kind in CORRELATED:
            layers = guess.covariance()[None].repeat(k if kind == "full" else 1, axis=0)
        else:
            layers = guess.variances[None, None, : None if kind == "diag" else 1].repeat(k, axis=0)
        blank = assembled(
            Mixture, {"covariance_type": kind, "columns": self.columns, "layout": layout}
        )
        return self.smoothed(
            remade(blank, np.full(k, 1 / k), guess.means, layers, guess.frequencies)
        )

    def smoothed(self, mixture: Mixture) -> Mixture:
        if not (own := mixture.frequencies).size:
            return mixture
        even = self.layout.shares(np.ones(own.shape), own)
        return mixture.changed(frequencies=self.layout.shares(own + _SMOOTHING * even, own))

    # Whether the data bears a component out.

    @functools.cached_property
    def _resolution(self) -> Floats:
        """The least variance that each column can show. A spherical one takes their mean."""
        least, varies = self.summary.resolution**2, self.summary.varies
        if self.covariance == "spherical" and varies.any():
            return np.full(len(least), np.exp(np.log(least[varies]).mean()))
        return least

    def evidence(self, mixture: Mixture, value: float | None = None) -> float:
        """The log-likelihood at the data's resolution. Most often that is the plain `value`."""
        judged, cost = at_resolution(mixture, self.summary, self._resolution)
        return value if value is not None and judged is mixture else self._value(judged) - cost

    def _spurious(self, mixture: Mixture, nullities: tuple[int, ...]) -> tuple[int, ...]:
        """Those that collapsed alone, and add less than BIC asks of two parameters."""
        own = zip(nullities, mixture.weights.tolist(), strict=False)
        shared = min((nullity for nullity, weight in own if weight), default=0)
        if not (suspects := [c for c, nullity in enumerate(nullities) if nullity > shared]):
            return ()
        needed = self.evidence(mixture) - 2 * self.penalty(mixture) / mixture.free_parameters
        return tuple(c for c in suspects if self.evidence(without(mixture, c)) > needed)

    def has_surplus(self, s: MixtureSnapshot) -> bool:
        """Whether two components share what one could explain.

        The data then cannot tell how they should share it, so all that is left to fit is noise.
        """
        if self.fixed.any():
            return False
        slight = max(self.penalty(s.current) / self.k / 2, _SLIGHT * self.summary.weight)
        needed = s.current_value - slight
        pairs = closest_pairs(s.current)[:_PAIRS]
        return any(self._value(merged(s.current, pair)) > needed for pair in pairs)

    def penalty(self, mixture: Mixture) -> float:
        return bic_penalty(mixture, self.summary.weight, self.summary.count)

    def _value(self, mixture: Mixture) -> float:
        densities = self._above_floor(mixture)[1]
        return float(self._pass(densities, self.assignment)[0]) if densities else -math.inf

    # What `accelerated` asks.

    def admitted(self, point: Mixture, snapshot: MixtureSnapshot) -> Mixture | None:
        if not min(point.weights.tolist()) > 0:
            return None
        mixture, densities, nullities = self._above_floor(point)
        return mixture if densities and nullities in ((), snapshot.nullities) else None

    def is_no_worse(self, result: MixtureSnapshot, plain: MixtureSnapshot) -> bool:
        return super().is_no_worse(result, plain) and sum(result.nullities) <= sum(plain.nullities)

    def flat(self, point: Mixture) -> Floats:
        parts = point.weights, point.means, point.covariances, point.frequencies
        return np.concatenate(parts, axis=None)

    def shaped(self, vector: Floats, like: Mixture) -> Mixture:
        k, end, own = self.k, self.k + like.means.size, like.frequencies
        means, last = vector[k:end].reshape(like.means.shape), end + like.covariances.size
        if own.size:
            own = self.layout.shares(np.maximum(vector[last:].reshape(k, -1), _NEAREST * own), own)
        weights = vector[:k]
        # A long jump magnifies the rounding in their sum, and an excess would pass for a gain.
        if abs(excess := sum(weights.tolist()) - 1) > _ROUNDING:
            free = ~self.fixed[kernels.WEIGHTS]
            weights = weights - excess * free / max(free.sum(), 1)
        return remade(like, weights, means, vector[end:last].reshape(stacked(like).shape), own)

    def separation(self, point: Mixture, other: Mixture, snapshot: MixtureSnapshot) -> float:
        apart = kernels.separation(
            point.weights, point.means, stacked(point), other.weights, other.means, stacked(other)
        )
        if not point.frequencies.size:
            return apart
        change = (point.frequencies - other.frequencies).ravel()
        return math.sqrt(apart * apart + change.dot(change))

    # The parts of the E-step.

    def _checked(self, parameters: Mixture) -> Mixture:
        """`steer` may propose anything, and the kernels check no bounds."""
        if not (
            isinstance(parameters, Mixture)
            and parameters.means.shape == (self.k, len(self.units))
            and parameters.covariance_type == self.covariance
        ):
            raise ValueError(
                f"proposed must be a so.Mixture with k={self.k}, {len(self.units)} columns and "
                f"covariance_type={self.covariance!r}, not {brief(parameters)}"
            )
        if parameters.columns == self.columns and parameters.layout is self.layout:
            return parameters
        if parameters.categories != self.layout.categories:
            raise ValueError("proposed must have the data's categories: make it with attrs.evolve")
        return parameters.changed(columns=self.columns, layout=self.layout)

    def _above_floor(self, mixture: Mixture) -> tuple[Mixture, Densities | None, tuple[int, ...]]:
        return above_floor(
            mixture, self.units, self.regularization, self.fixed, self.summary.has_missing
        )

    def _pass(self, densities: Densities, assignment: str) -> Statistics:
        """The log-likelihood of the rows, and their moments under the responsibilities."""
        return self.table.total(functools.partial(densities.statistics, assignment == "hard"))


@keywords_of(Options)
def gaussian_mixture(data: Data, k: int, options: Options) -> Stream[MixtureSnapshot]:
    """Fit a mixture of `k` Gaussians by EM from one start. An iteration is one pass over the data.

    Args:
        data: Rows of numbers: an array, a list, a data frame, an `np.memmap` or a Dask array.
            NaN is a value missing at random. A column may hold categories instead.
        k: The number of components.

    Returns:
        The stream. Building it checks and samples the data, and takes no step. With every label
        known, iteration 0 is the closed-form fit.
    """
    (method,) = methods_for(data, [checks.whole("k", k, least=1)], options)
    if method.layout.categories and options.categorical is None:
        numeric = attrs.evolve(options, categorical=[])
        method = attrs.evolve(method, as_numbers=functools.partial(methods_for, data, [k], numeric))
    return method.stream(resolve_seed(options.seed))


def methods_for(
    data: Data | Parsed, ks: list[int], *choices: Options, sample_share: float = _SAMPLE_SHARE
) -> list[GaussianEM]:
    """Settings over one table, for those of the ascending `ks` that the data allows.

    Each k comes with each of the `choices`, which differ only in their covariance.
    """
    options = choices[0]
    rows, names, values, layout = read = options.read(data)
    refuse_identifiers(read)
    _, weights, labels = aligned(data=data, weights=options.weights, labels=options.labels)
    labels, classes = numbered(labels, layout.classes)
    if len(classes) > ks[-1]:
        raise ValueError(f"labels holds {len(classes)} classes, {brief(classes)}, but k={ks[-1]}")
    layout = layout.changed(classes=classes) if classes else layout
    n, d = rows.shape
    if not d:  # Categories alone have no covariance to choose.
        choices = (attrs.evolve(options, covariance="diag"),)
    most = min(ks[-1], n + 1)  # Any k past n is refused alike.
    starts = [(each.covariance_type, each.checked_start(ks, d, layout)) for each in choices]
    masks = {k: options.fixed_mask(k) for k in ks if k <= n}
    width = max(d if covariance in CORRELATED else 1 for covariance, _ in starts)
    checks.fits_in_memory(
        f"a {options.covariance_type} mixture of {most:,} components in {d:,} dimensions",
        8 * most * (16 * d * width + 2 * min(n, LARGEST_BLOCK)),
        "use covariance='diag', fewer columns or a smaller k",
    )
    weights, labels = [
        ABSENT if given is None or ks[0] > n else per_row(name, given, n)
        for name, given in [("weights", weights), ("labels", labels)]
    ]
    table = table_of(RowBlock(0, rows, weights, labels, layout.codes(values)))
    sample_size = rows_to_rank(most, d, width, sample_share * n)
    summary = summarised(table, names, most, sample_size if n > 2 * sample_size else None)
    ks = [k for k in ks if k >= summary.classes]
    if summary.distinct < ks[0]:
        raise ValueError(
            f"k={ks[0]} is too many: the data has only {summary.distinct} distinct "
            f"point{'s' * (summary.distinct > 1)}"
        )
    return [
        GaussianEM(
            table=table,
            columns=names,
            layout=layout,
            summary=summary,
            units=(summary.common(summary.scale) if covariance == "spherical" else summary.scale)
            ** 2,
            k=k,
            covariance=covariance,
            assignment=options.assignment,
            start=start,
            fixed=masks[k],
            regularization=options.regularization,
            tol=options.tol,
        )
        for k in ks
        if k <= summary.distinct
        for covariance, start in starts
    ]


def rows_to_rank(k: int, d: int, width: int, affordable: float = math.inf) -> int:
    """How many rows it takes to tell a good start from a bad one, for covariances d by `width`."""
    ample = min(_AMPLE * k * (1 + d + d * (width + 1) / 2), affordable, _SAMPLE_NUMBERS / (d + 1))
    return max(_SAMPLE, k * max(_SAMPLE_EACH, 4 * width), int(ample))


def maximised(mixture: Mixture, moments: Floats, counts: Any, fixed: Bools) -> Mixture:
    """The M-step, from the expected moments and counts of categories under `mixture`."""
    old = mixture.weights, mixture.means, stacked(mixture)
    new = np.zeros(len(old[0])), np.zeros(old[1].shape), np.zeros(old[2].shape)
    kernels.maximise(*new, moments, *old, fixed)
    if not mixture.frequencies.size:
        return remade(mixture, *new)
    return remade(mixture, *new, mixture.layout.shares(counts[:, :-1], mixture.frequencies))
