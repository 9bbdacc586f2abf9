"""EM for Gaussian mixtures, and its hard form, classification EM (Celeux and Govaert 1992)."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, TypeAlias

import attrs
import numpy as np

from streamopt.core import checks
from streamopt.core.arrays import Bools, Floats
from streamopt.core.randomness import Seed, resolve_seed
from streamopt.core.record import brief
from streamopt.core.snapshot import Run
from streamopt.core.status import CONVERGED, Status
from streamopt.core.stream import Stream
from streamopt.mixtures import guards
from streamopt.mixtures.em import EM, EMSnapshot
from streamopt.mixtures.expectation import Densities
from streamopt.mixtures.inputs import as_rows, per_row
from streamopt.mixtures.maximisation import COVARIANCES, maximise, separation
from streamopt.mixtures.mixture import (
    CORRELATED,
    COVARIANCE_TYPES,
    Mixture,
    covariance_shape,
    factorised,
    stacked,
    unstacked,
)
from streamopt.mixtures.starts import CHAIN, STARTS, Guess, Guesser
from streamopt.mixtures.survey import Survey, survey
from streamopt.mixtures.tables import ABSENT, Block, Table, table_of

Fixed: TypeAlias = str | Iterable[str] | Mapping[str, Iterable[int]]

_PARAMETERS = ("weights", "means", "covariances")


@attrs.frozen(slots=False, kw_only=True)
class MixtureSnapshot(EMSnapshot):
    """The state of a mixture's fit. `violation` is 1 if `best` has a collapsed component.

    Attributes:
        collapsed: The components of `current` that have shrunk onto a point or a plane.
        empty: The components of `current` that have no rows.
        reseedings: How many times such components were given half of another. It stops at 2k.
    """

    saved_as: ClassVar[str] = "gaussian_mixture"

    best: Mixture = None  # type: ignore[assignment]
    collapsed: tuple[int, ...] = ()
    empty: tuple[int, ...] = ()
    reseedings: int = 0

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
    snapshot_type = MixtureSnapshot
    invalid = Status.DEGENERATE

    table: Table
    survey: Survey
    units: Floats
    k: int
    covariance: str
    assignment: str
    start: str | Mixture
    fixed: Bools
    regularization: float
    tol: float

    def describe(self, seed: int | None) -> Run:
        space = f"k={self.k}, {self.covariance} covariance, {self.assignment} assignment"
        return Run("gaussian_mixture", seed, True, space, self.survey.digest)

    def first(self, seed: int) -> MixtureSnapshot:
        start = self.start
        if isinstance(start, Mixture):
            return self.opening(self.given(start), MixtureSnapshot(run=self.describe(seed)))
        guesses = Guesser(self.survey, self.k, self.covariance).tries(start, seed, CHAIN)
        tightest = min(guesses, key=lambda guess: guess.looseness)
        return self.opening(
            self.partitioned(tightest), MixtureSnapshot(run=self.describe(seed), evaluations=1)
        )

    def given(self, start: Mixture) -> Mixture:
        may_part = self.fixed.any() or len(self.survey.sample.labels)
        return start if may_part else guards.without_twins(start)

    def partitioned(self, guess: Guess) -> Mixture:
        """The mixture that fits best when each row goes to its nearest centre. It costs a pass."""
        k, variances = self.k, guess.variances
        if self.covariance in CORRELATED:
            layers = np.tile(np.diag(variances), (k if self.covariance == "full" else 1, 1, 1))
        else:
            layers = np.tile(variances if self.covariance == "diag" else variances[0], (k, 1, 1))
        even = unstacked(np.full(k, 1 / k), guess.centres, layers, self.covariance)
        return self.improved(
            even, factorised(even, self.units, self.survey.has_gaps)[0], hard=True
        )[1]

    def visit(self, parameters: Mixture, snapshot: MixtureSnapshot) -> dict[str, Any]:
        # Where a run has never been free of collapse, the data calls for it.
        lost = snapshot.empty + (() if snapshot.violation else snapshot.collapsed)
        reseedings = snapshot.reseedings
        if lost and reseedings < 2 * self.k:
            parameters = guards.reseeded(parameters, lost, self.units, self.fixed)
            reseedings += 1
        mixture, model, collapsed = self._guarded(parameters)
        weights = mixture.weights.tolist()
        empty = tuple(c for c in range(self.k) if not weights[c]) if 0.0 in weights else ()
        value, proposed = math.nan, mixture
        if model is not None:
            value, proposed = self.improved(mixture, model, self.assignment == "hard")
        return {
            "current": mixture,
            "current_value": value,
            "proposed": proposed,
            "collapsed": collapsed,
            "empty": empty,
            "reseedings": reseedings,
        }

    def improved(self, mixture: Mixture, model: Densities, hard: bool) -> tuple[float, Mixture]:
        """One pass: the log-likelihood of `mixture`, and the M-step from it."""
        value, moments = self.table.total(functools.partial(model.statistics, hard))
        old = mixture.weights, mixture.means, stacked(mixture)
        new = np.zeros(self.k), np.zeros(old[1].shape), np.zeros(old[2].shape)
        maximise(*new, moments, *old, self.fixed)
        return value, unstacked(*new, self.covariance)

    def admitted(self, parameters: Mixture, snapshot: MixtureSnapshot) -> Mixture | None:
        if not min(parameters.weights.tolist()) > 0:
            return None
        mixture, model, collapsed = self._guarded(parameters)
        return mixture if model and set(collapsed) <= set(snapshot.collapsed) else None

    def flat(self, parameters: Mixture) -> Floats:
        return np.concatenate((parameters.weights, parameters.means, parameters.covariances), None)

    def shaped(self, vector: Floats, like: Mixture) -> Mixture:
        k, end = self.k, self.k + like.means.size
        means, layers = vector[k:end].reshape(k, -1), vector[end:].reshape(stacked(like).shape)
        return unstacked(vector[:k], means, layers, self.covariance)

    def separation(self, parameters: Mixture, other: Mixture) -> float:
        return separation(
            parameters.weights,
            parameters.means,
            stacked(parameters),
            other.weights,
            other.means,
            stacked(other),
        )

    def verdict(self, snapshot: MixtureSnapshot) -> Status:
        fell = snapshot.best_value - snapshot.current_value > self.negligible_gain
        left_best = (snapshot.collapsed and not snapshot.violation) or (
            snapshot.reseedings and fell
        )
        return Status.DEGENERATE if left_best else CONVERGED

    @property
    def negligible_gain(self) -> float:
        return 0.01 * self.tol * self.survey.weight

    def _guarded(self, mixture: Mixture) -> tuple[Mixture, Densities | None, tuple[int, ...]]:
        """`mixture` above its floor, its densities unless it is singular, and what collapsed."""
        model, tightness = factorised(mixture, self.units, self.survey.has_gaps)
        if tightness * max(self.regularization, guards.COLLAPSE) < 0.9:
            return mixture, model, ()
        mixture, collapsed = guards.floored(mixture, self.units, self.regularization, self.fixed)
        model, tightness = factorised(mixture, self.units, self.survey.has_gaps)
        return mixture, model if tightness < math.inf else None, collapsed


def gaussian_mixture(
    data: Any,
    k: int,
    *,
    covariance: str | None = None,
    assignment: str = "soft",
    weights: Any = None,
    labels: Any = None,
    start: str | Mixture = "k-means++",
    fixed: Fixed = (),
    regularization: float = guards.COLLAPSE,
    tol: float = 1e-5,
    seed: Seed = None,
) -> Stream[MixtureSnapshot]:
    """Fit a mixture of `k` Gaussians by EM from one start. An iteration is one pass over the data.

    Args:
        data: Rows of numbers: an array, a list, a data frame, an `np.memmap` or a Dask array.
            NaN is a value missing at random.
        k: The number of components.
        covariance: "full", "diag", "spherical" or "tied". By default that of `start`, or "full".
        assignment: "soft", or "hard" to give each row wholly to its likeliest component.
        weights: How many times each row counts.
        labels: Each row's component, or -1 where it is unknown.
        start: "k-means++", "random" or a `Mixture`.
        fixed: Which of "weights", "means" and "covariances" stay as in `start`, or a mapping from
            those names to the components in which they do.
        regularization: The least variance in any direction, in units of the columns' squared
            scales. It has no effect on a fit that stays above it.
        tol: Converge when the estimated distance to the limit is at most this many standard
            deviations.
        seed: Fixes the start.
    """
    k = checks.whole("k", k, least=1)
    options = covariance, assignment, weights, labels, start, fixed, regularization, tol
    return settings(data, [k], *options)[0].stream(resolve_seed(seed))


def settings(
    data: Any,
    ks: list[int],
    covariance: str | None = None,
    assignment: str = "soft",
    weights: Any = None,
    labels: Any = None,
    start: str | Mixture = "k-means++",
    fixed: Fixed = (),
    regularization: float = guards.COLLAPSE,
    tol: float = 1e-5,
) -> list[GaussianEM]:
    """Checked settings over one table, for those of the ascending `ks` that the data allows."""
    if covariance is None:
        covariance = start.covariance_type if isinstance(start, Mixture) else "full"
    checks.one_of("covariance", covariance, COVARIANCE_TYPES)
    checks.one_of("assignment", assignment, ("soft", "hard"))
    regularization = checks.number("regularization", regularization, 0, 1)
    tol = checks.number("tol", tol, low=0)
    rows, names = as_rows(data)
    n, d = rows.shape
    most = min(ks[-1], n + 1)  # Any k past n is refused alike.
    start = _checked_start(start, covariance, ks, d)
    masks = {k: _fixed_mask(fixed, start, k) for k in ks if k <= n}
    width = d if covariance in CORRELATED else 1
    checks.fits_in_memory(
        f"a {covariance} mixture of {most:,} components in {d:,} dimensions",
        8 * most * (16 * d * width + 2 * min(n, 8192)),
        "use covariance='diag', fewer columns or a smaller k",
    )
    extras = [
        ABSENT if values is None else per_row(name, values, n)
        for name, values in [("weights", weights), ("labels", labels)]
    ]
    table = table_of(Block(0, rows, *extras))
    sample_size = max(2048, most * max(128, 4 * width))
    seen = survey(
        table, names, min(ks[0], most), most, sample_size if n > 2 * sample_size else None
    )
    if seen.distinct < ks[0]:
        raise ValueError(
            f"k={ks[0]} is too many: the data has only {seen.distinct} distinct "
            f"point{'s' * (seen.distinct > 1)}"
        )
    return [
        GaussianEM(
            table=table,
            survey=seen,
            units=(seen.common(seen.scale) if covariance == "spherical" else seen.scale) ** 2,
            k=k,
            covariance=covariance,
            assignment=assignment,
            start=start,
            fixed=masks[k],
            regularization=regularization,
            tol=tol,
        )
        for k in ks
        if k <= seen.distinct
    ]


def _checked_start(start: Any, covariance: str, ks: list[int], d: int) -> str | Mixture:
    if isinstance(start, str):
        return checks.one_of("start", start, STARTS)
    if not isinstance(start, Mixture):
        raise TypeError(f"start must be 'k-means++', 'random' or a so.Mixture, not {brief(start)}")
    k, columns = start.means.shape
    if [k] != ks or columns != d:
        raise ValueError(
            f"start has k={k} and {columns} columns, but the fit has "
            f"k={', '.join(map(str, ks))} and {d} columns"
        )
    covariances, shape = start.covariances, covariance_shape(covariance, k, d)
    if d == 1 and covariances.size == math.prod(shape):
        covariances = covariances.reshape(shape)
    elif start.covariance_type != covariance:
        raise ValueError(f"start has {start.covariance_type} covariances, not {covariance} ones")
    return Mixture(start.weights, start.means, covariances, covariance)


def _fixed_mask(fixed: Fixed, start: str | Mixture, k: int) -> Bools:
    mask = np.zeros((len(_PARAMETERS), k), bool)
    if not isinstance(fixed, Mapping):
        fixed = dict.fromkeys([fixed] if isinstance(fixed, str) else fixed, range(k))
    for name, components in fixed.items():
        row = _PARAMETERS.index(checks.one_of("fixed", name, _PARAMETERS))
        for c in components:
            mask[row, checks.one_of(f"a component in fixed[{name!r}]", c, range(k))] = True
    if mask.any():
        if not isinstance(start, Mixture):
            raise ValueError("fixed parameters need values: give start=so.Mixture(...)")
        if start.covariance_type == "tied" and 0 < mask[COVARIANCES].sum() < k:
            raise ValueError("a tied covariance is fixed for all components or for none")
    return mask
