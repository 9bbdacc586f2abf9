"""EM for Gaussian mixtures, and its hard form, classification EM (Celeux and Govaert 1992).

E-step: the responsibility of component c for row x is proportional to weight_c N(x | mean_c,
covariance_c). M-step: each component takes the weight, mean and covariance of the rows, counted
by those responsibilities. `em` has the loop, `kernels` the arithmetic and `tables` the pass.
"""

import functools
import math
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.randomness import resolve_seed
from streamopt.core.record import assembled
from streamopt.core.snapshot import CONVERGED, Run, Status
from streamopt.core.stream import Stream
from streamopt.mixtures import kernels
from streamopt.mixtures.em import EM, EMSnapshot, Expectation
from streamopt.mixtures.inputs import Data, Names, as_rows, in_order, per_row
from streamopt.mixtures.kernels import CORRELATED, COVARIANCES, MEANS, WEIGHTS, Densities, stacked
from streamopt.mixtures.kmeans import CHAIN, Guess, KMeans
from streamopt.mixtures.mixture import Mixture
from streamopt.mixtures.options import COLLAPSE, Options, keywords_of
from streamopt.mixtures.summary import DataSummary, summarised
from streamopt.mixtures.tables import ABSENT, LARGEST_BLOCK, RowBlock, Table, table_of
from streamopt.support import checks
from streamopt.support.arrays import Bools, Floats, digest, read_only
from streamopt.support.inputs import aligned
from streamopt.support.values import brief, described

_CLEAR = 0.9  # Tightness times the floor is under 1 only if all variances clear it; less rounding.
_ON_THE_FLOOR = 1.01 * COLLAPSE  # A variance that was raised to the floor, give or take rounding.
_FLAT = 100 * COLLAPSE  # Data with no more variance in a direction has none to lose there.
_NEGLIGIBLE_GAIN = 0.01  # Of `tol`, for each row.
_SAMPLE, _SAMPLE_EACH = 2048, 128  # Rows enough to rank starts: in all, and for each component.


@attrs.frozen(slots=False, kw_only=True)
class MixtureSnapshot(EMSnapshot):
    """The state of a mixture's fit. `violation` is 1 if `best` has a collapsed component.

    Attributes:
        collapsed: The components of `current` that have shrunk onto a point or a plane.
        empty: The components of `current` that have no rows.
        reseedings: How many times such components were given half of another. It stops at 2k.
        assignment: "soft", or "hard", for which the values are classification log-likelihoods.
    """

    saved_as: ClassVar[str] = "gaussian_mixture"
    readouts: ClassVar[tuple[str, ...]] = (*EMSnapshot.readouts, "collapsed", "empty", "assignment")

    best: Mixture = None  # type: ignore[assignment]
    collapsed: tuple[int, ...] = ()
    empty: tuple[int, ...] = ()
    reseedings: int = 0
    assignment: str = attrs.field(default="soft", repr=False)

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
            f"{self.status}: a component collapsed onto a point or a plane, so best is only an "
            "earlier iterate: use fit_mixture, which tries other starts, or a smaller k"
        )


@attrs.frozen(slots=False, eq=False, kw_only=True)
class GaussianEM(EM[MixtureSnapshot]):
    """`Options`, checked against one table. `units` holds the columns' squared scales."""

    snapshot_type = MixtureSnapshot
    invalid = Status.DEGENERATE

    table: Table
    columns: Names
    summary: DataSummary
    units: Floats
    k: int
    covariance: str
    assignment: str
    start: str | Mixture
    fixed: Bools
    regularization: float
    tol: float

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
        guesses = KMeans(self.summary, self.k, self.covariance).tries(self.start, seed, CHAIN)
        tightest = min(guesses, key=lambda guess: guess.looseness)
        return self.started(self.partitioned(tightest), seed, passes=1)

    def e_step(self, parameters: Mixture, snapshot: MixtureSnapshot) -> Expectation:
        """Mend the mixture, then sum its log-likelihood and its moments in one pass."""
        mixture, reseedings = self._revived(self._checked(parameters), snapshot)
        mixture, densities, collapsed = self._above_floor(mixture)
        value, moments = self._pass(densities, self.assignment) if densities else (math.nan, None)
        weights = mixture.weights.tolist()
        empty = tuple(c for c in range(self.k) if not weights[c]) if 0.0 in weights else ()
        fields = {"collapsed": collapsed, "empty": empty, "reseedings": reseedings}
        return Expectation(mixture, value, moments, 1.0 if collapsed else 0.0, fields)

    def m_step(self, expectation: Expectation) -> Mixture:
        """The weights, means and covariances that have the expected moments."""
        mixture, moments = expectation.parameters, expectation.statistics
        old = mixture.weights, mixture.means, stacked(mixture)
        new = np.zeros(self.k), np.zeros(old[1].shape), np.zeros(old[2].shape)
        kernels.maximise(*new, moments, *old, self.fixed)
        return _unstacked(*new, self.covariance, self.columns)

    def verdict(self, snapshot: MixtureSnapshot) -> Status:
        fell = snapshot.best_value - snapshot.current_value > self.negligible_gain
        left_best = (snapshot.collapsed and not snapshot.violation) or (
            snapshot.reseedings and fell
        )
        return Status.DEGENERATE if left_best else CONVERGED

    @property
    def negligible_gain(self) -> float:
        return _NEGLIGIBLE_GAIN * self.tol * self.summary.weight

    # Starts.

    def started(self, start: Mixture, seed: int, passes: int = 0) -> MixtureSnapshot:
        """The snapshot at iteration 0, from a start that took so many `passes` to make."""
        run = self.describe(seed)
        blank = MixtureSnapshot(run=run, evaluations=passes, assignment=self.assignment)
        return self.opening(start, blank)

    def given(self, start: Mixture) -> Mixture:
        """A user's start. Twin components may stay only where something could part them."""
        may_part = self.fixed.any() or len(self.summary.sample.labels)
        return start if may_part else _without_twins(start)

    def partitioned(self, guess: Guess) -> Mixture:
        """The mixture that fits best when each row goes to its nearest centre. It costs a pass."""
        k, kind, variances = self.k, self.covariance, guess.variances
        if kind in CORRELATED:
            layers = np.ones((k if kind == "full" else 1, 1, 1)) * np.diag(variances)
        else:
            layers = np.ones((k, 1, 1)) * (variances if kind == "diag" else variances[0])
        even = _unstacked(np.full(k, 1 / k), guess.centres, layers, kind, self.columns)
        densities, _ = kernels.factorised(even, self.units, self.summary.has_missing)
        return self.m_step(Expectation(even, *self._pass(densities, "hard")))

    # What `accelerated` asks.

    def admitted(self, point: Mixture, snapshot: MixtureSnapshot) -> Mixture | None:
        if not min(point.weights.tolist()) > 0:
            return None
        mixture, densities, collapsed = self._above_floor(point)
        return mixture if densities and set(collapsed) <= set(snapshot.collapsed) else None

    def is_no_worse(self, result: MixtureSnapshot, plain: MixtureSnapshot) -> bool:
        return super().is_no_worse(result, plain) and len(result.collapsed) <= len(plain.collapsed)

    def flat(self, point: Mixture) -> Floats:
        return np.concatenate((point.weights, point.means.ravel(), point.covariances.ravel()))

    def shaped(self, vector: Floats, like: Mixture) -> Mixture:
        k, end = self.k, self.k + like.means.size
        means, layers = vector[k:end].reshape(k, -1), vector[end:].reshape(stacked(like).shape)
        return _unstacked(vector[:k], means, layers, self.covariance, self.columns)

    def separation(self, point: Mixture, other: Mixture, snapshot: MixtureSnapshot) -> float:
        return kernels.separation(
            point.weights, point.means, stacked(point), other.weights, other.means, stacked(other)
        )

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
        is_named = parameters.columns == self.columns
        return parameters if is_named else parameters.changed(columns=self.columns)

    def _revived(self, mixture: Mixture, snapshot: MixtureSnapshot) -> tuple[Mixture, int]:
        """`mixture` with its lost components put back to work, and the count of reseedings."""
        # Where a run has never been free of collapse, the data calls for it.
        lost = snapshot.empty + (() if snapshot.violation else snapshot.collapsed)
        if lost and snapshot.reseedings < 2 * self.k:
            return _reseeded(mixture, lost, self.units, self.fixed), snapshot.reseedings + 1
        return mixture, snapshot.reseedings

    def _above_floor(self, mixture: Mixture) -> tuple[Mixture, Densities | None, tuple[int, ...]]:
        """`mixture` above its floor, its densities unless it is singular, and what collapsed."""
        densities, tightness = kernels.factorised(mixture, self.units, self.summary.has_missing)
        if tightness * max(self.regularization, COLLAPSE) < _CLEAR:
            return mixture, densities, ()
        mixture, collapsed = _floored(mixture, self.units, self.regularization, self.fixed)
        densities, tightness = kernels.factorised(mixture, self.units, self.summary.has_missing)
        return mixture, densities if tightness < math.inf else None, collapsed

    def _pass(self, densities: Densities, assignment: str) -> tuple[float, Floats]:
        """The log-likelihood of the rows, and their moments under the responsibilities."""
        return self.table.total(functools.partial(densities.statistics, assignment == "hard"))


@keywords_of(Options)
def gaussian_mixture(data: Data, k: int, options: Options) -> Stream[MixtureSnapshot]:
    """Fit a mixture of `k` Gaussians by EM from one start. An iteration is one pass over the data.

    Args:
        data: Rows of numbers: an array, a list, a data frame, an `np.memmap` or a Dask array.
            NaN is a value missing at random.
        k: The number of components.

    Returns:
        The stream. Building it checks the data, and takes no step.
    """
    (method,) = methods_for(data, [checks.whole("k", k, least=1)], options)
    return method.stream(resolve_seed(options.seed))


def methods_for(data: Data, ks: list[int], options: Options) -> list[GaussianEM]:
    """Settings over one table, for those of the ascending `ks` that the data allows."""
    covariance, (rows, names) = options.covariance_type, as_rows(data)
    if isinstance(given := options.start, Mixture):
        rows, names = in_order(rows, names, given.columns), given.columns or names
    n, d = rows.shape
    most = min(ks[-1], n + 1)  # Any k past n is refused alike.
    start = options.checked_start(ks, d)
    masks = {k: options.fixed_mask(k) for k in ks if k <= n}
    width = d if covariance in CORRELATED else 1
    checks.fits_in_memory(
        f"a {covariance} mixture of {most:,} components in {d:,} dimensions",
        8 * most * (16 * d * width + 2 * min(n, LARGEST_BLOCK)),
        "use covariance='diag', fewer columns or a smaller k",
    )
    _, weights, labels = aligned(data=data, weights=options.weights, labels=options.labels)
    extras = [
        ABSENT if values is None or ks[0] > n else per_row(name, values, n)
        for name, values in [("weights", weights), ("labels", labels)]
    ]
    table = table_of(RowBlock(0, rows, *extras))
    sample_size = max(_SAMPLE, most * max(_SAMPLE_EACH, 4 * width))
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
    ]


# Keeping a mixture usable.


def _floored(
    mixture: Mixture, units: Floats, floor: float, fixed: Bools
) -> tuple[Mixture, tuple[int, ...]]:
    """`mixture` with no variance below `floor` times `units`, and its collapsed components.

    The floor is a bound, not a ridge. Raising eigenvalues to it is the exact M-step under that
    bound (Ingrassia 2004), so EM still climbs, and a fit that stays above it is the true maximum.

    A direction in which the data itself is flat, as with a constant or a collinear column, is no
    collapse: every component has the same floor there.
    """
    weights, means, layers = mixture.weights, mixture.means, stacked(mixture)
    free = ~fixed[COVARIANCES, : len(layers)]
    offsets = means - means[0] - weights @ (means - means[0])
    within = (weights[:, None, None] * layers).sum(axis=0)
    if mixture.covariance_type in CORRELATED:
        variances, axes = _principal_axes(layers, units)
        overall = _principal_axes((within + offsets.T * weights @ offsets)[None], units)[0]
        lift = axes * np.sqrt(np.maximum(floor - variances, 0))[:, None] * (floor > 0)
        lift = lift @ lift.transpose(0, 2, 1)
        raised = layers + (lift + lift.transpose(0, 2, 1)) / 2
    else:
        variances, overall = layers[:, 0] / units, (within + weights @ offsets**2) / units
        raised = np.maximum(layers, floor * units[: layers.shape[2]])
    flat = (overall <= _FLAT).sum()
    collapsed = ((variances <= _ON_THE_FLOOR).sum(axis=1) > flat) & free & (weights > 0)
    layers = np.where(free[:, None, None], raised, layers)
    raised_mixture = _unstacked(weights, means, layers, mixture.covariance_type, mixture.columns)
    return raised_mixture, tuple(np.flatnonzero(collapsed).tolist())


def _reseeded(mixture: Mixture, lost: tuple[int, ...], units: Floats, fixed: Bools) -> Mixture:
    """Give each `lost` component half of the heaviest other, split along its longest axis."""
    weights, means, layers = (a.copy() for a in (mixture.weights, mixture.means, stacked(mixture)))
    free = ~(fixed[WEIGHTS] | fixed[MEANS])
    may_give = free & ~np.isin(np.arange(len(free)), lost)
    for taker in (c for c in lost if free[c] and may_give.any()):
        giver = int(np.argmax(np.where(may_give, weights, -1)))
        spread = layers[giver % len(layers)]
        if mixture.covariance_type in CORRELATED:
            variances, axes = _principal_axes(spread[None], units)
            axis = np.sqrt(max(variances[0, -1], 0)) * axes[0, :, -1]
        else:
            axis = np.sqrt(spread[0] * (np.arange(len(units)) == np.argmax(spread / units)))
        pair, may_give[taker] = [taker, giver], True
        weights[pair] = weights[pair].sum() / 2
        means[pair] = means[giver] + axis, means[giver] - axis
        if not fixed[COVARIANCES, taker]:
            layers[taker % len(layers)] = spread
    return _unstacked(weights, means, layers, mixture.covariance_type, mixture.columns)


def _without_twins(mixture: Mixture) -> Mixture:
    """Empty each component that repeats an earlier one, since EM could never part them."""
    weights, layers, firsts = np.zeros(len(mixture.weights)), stacked(mixture), dict[bytes, int]()
    for c, mean in enumerate(mixture.means):
        first = firsts.setdefault(mean.tobytes() + layers[c % len(layers)].tobytes(), c)
        weights[first] += mixture.weights[c]
    return mixture.changed(weights=weights)


def _principal_axes(matrices: Floats, units: Floats) -> tuple[Floats, Floats]:
    """Ascending eigenvalues in `units`, and their eigenvectors in the data's own units."""
    diagonals = np.diagonal(matrices, axis1=1, axis2=2)
    scales = np.sqrt(np.maximum(units, diagonals / kernels.ELONGATION))[:, :, None]
    values, vectors = np.linalg.eigh(matrices / scales / scales.transpose(0, 2, 1))
    return values, vectors * scales


def _unstacked(weights: Floats, means: Floats, layers: Floats, kind: str, names: Names) -> Mixture:
    """A mixture that takes over these arrays, unchecked."""
    fields = {
        "weights": read_only(weights),
        "means": read_only(means),
        "covariances": read_only(layers)[kernels.UNSTACKING[kind]],
        "covariance_type": kind,
        "columns": names,
    }
    return assembled(Mixture, fields)
