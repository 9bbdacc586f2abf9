"""EM for Gaussian mixtures, and its hard form, classification EM (Celeux and Govaert 1992)."""

import functools
import math
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.snapshot import CONVERGED, Run, Status
from streamopt.mixtures import guards
from streamopt.mixtures.em import EM, EMSnapshot
from streamopt.mixtures.expectation import Densities
from streamopt.mixtures.inputs import Names
from streamopt.mixtures.maximisation import maximise, separation
from streamopt.mixtures.mixture import CORRELATED, Mixture, factorised, stacked, unstacked
from streamopt.mixtures.starts import CHAIN, Guess, Guesser
from streamopt.mixtures.survey import Survey
from streamopt.mixtures.tables import Table
from streamopt.support.arrays import Bools, Floats
from streamopt.support.values import brief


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
    columns: Names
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
        self._check(parameters)
        # Where a run has never been free of collapse, the data calls for it.
        lost = snapshot.empty + (() if snapshot.violation else snapshot.collapsed)
        reseedings = snapshot.reseedings
        if lost and reseedings < 2 * self.k:
            parameters = guards.reseeded(parameters, lost, self.units, self.fixed)
            reseedings += 1
        mixture, model, collapsed = self._guarded(parameters)
        if mixture.columns != self.columns:
            mixture = mixture.changed(columns=self.columns)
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
        return value, unstacked(*new, self.covariance, self.columns)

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

    def _check(self, parameters: Mixture) -> None:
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

    def _guarded(self, mixture: Mixture) -> tuple[Mixture, Densities | None, tuple[int, ...]]:
        """`mixture` above its floor, its densities unless it is singular, and what collapsed."""
        model, tightness = factorised(mixture, self.units, self.survey.has_gaps)
        if tightness * max(self.regularization, guards.COLLAPSE) < 0.9:
            return mixture, model, ()
        mixture, collapsed = guards.floored(mixture, self.units, self.regularization, self.fixed)
        model, tightness = factorised(mixture, self.units, self.survey.has_gaps)
        return mixture, model if tightness < math.inf else None, collapsed
