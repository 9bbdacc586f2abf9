"""Nonlinear least squares: Levenberg-Marquardt, which is the damped step with no weights."""

import functools
import math
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.snapshot import CONVERGED, RUNNING, Status
from streamopt.core.stream import Stream
from streamopt.objectives.calling import Function
from streamopt.roots.damping import RUNAWAY, WIDEST, Damped, DampedSnapshot, ended
from streamopt.roots.linear import (
    Matrix,
    Model,
    Vector,
    column_norms,
    decomposed,
    norm,
    typed_kernel,
    weighted_norm,
)
from streamopt.roots.residuals import WIDTH, Residuals
from streamopt.roots.snapshots import labelled
from streamopt.roots.state import EPS
from streamopt.spaces.reading import SpaceLike
from streamopt.support.arrays import Floats, read_only

NEGLIGIBLE = 1e-9
"""A gain, or a step as a share of x, that is not worth a second try: differences err by more."""
FLAT, NOISY = 1e-6, 1e-2
"""Slopes at which stalled steps are at a minimum: at once, and after the widest differences."""
ROUGH = 1e-5
"""So they are if the step that they cannot take is within this share of x."""
INSIGNIFICANT = 0.5
"""Or, after the widest differences, if it is within about this many standard errors."""
NEAR = 0.01
"""Stalled steps are no runaway if the Gauss-Newton step is within this share of x."""
COARSE = 2.0**-6
"""The share of x for central differences of a function whose noise spoils even the `WIDEST`."""
OFFSET = 2.0**12
"""How far one parameter's difference may outweigh the usual, and the most that it is narrowed."""
REACH = 0.3
"""At first, a step as long as this share of the residuals may change a parameter by its size."""
RESTRAINT, FADING = 1e12, 0.25
"""The most by which that raises a scale. It fades each step, as a tiny start may stand for 0."""


@attrs.frozen(slots=False, kw_only=True)
class FitSnapshot(DampedSnapshot):
    """The state of a fit. `best_value` is the sum of the squares of `residuals`.

    Attributes:
        stretch: The derivative of each parameter by its gene; 0 for one that is held fixed.
        steepest: The greatest length that each column of the Jacobian has had.
    """

    saved_as: ClassVar[str] = "fit"
    causes: ClassVar[dict[Status, str]] = {
        Status.ZERO_DERIVATIVE: "a parameter has no effect on the residuals (start elsewhere)",
        Status.NO_PROGRESS: "no step lowers the sum, which slopes but may not be smooth,",
    }

    stretch: Floats = attrs.field(factory=lambda: np.zeros(0), repr=False)
    steepest: Floats | None = attrs.field(default=None, repr=False)

    @property
    def widths(self) -> Floats:
        """A parameter that dwarfs the rest, as a date does, is an offset, so its size misleads."""
        widths = super().widths
        effects = sorted((self.scales * widths).tolist())
        usual = max(effects[(len(effects) - 1) // 2], self.width * math.sqrt(self.best_value))
        if not effects[-1] > OFFSET * usual:
            return widths
        narrow = np.maximum(OFFSET * usual / self.scales, widths / OFFSET)
        return np.where(narrow < widths, narrow * (WIDTH / self.width), widths)  # Never widened.

    @property
    def precision(self) -> float:
        return min(WIDTH, 64 * EPS / self.width)

    @functools.cached_property
    def covariance(self) -> Any:
        """That of the parameters, if the residuals' errors are independent and of one variance.

        It is infinite for parameters that the data cannot tell apart.
        """
        columns = column_norms(self.jacobian, self.weights)
        columns[columns == 0] = 1.0
        _, sigma, vt = decomposed(self.jacobian / columns, self.precision)
        sigma, vt = sigma[sigma > 0], vt[sigma > 0]
        freedom = len(self.residuals) - len(sigma)
        root = vt / sigma[:, None] * (self.stretch / columns)
        covariance = root.T @ root * (self.best_value / freedom if freedom else math.nan)
        is_loose = ((vt * vt).sum(axis=0) < 1 - WIDTH) & (self.stretch != 0)
        covariance = read_only(np.where(np.outer(is_loose, is_loose), math.inf, covariance))
        if not hasattr(self.best, "axes"):
            return covariance
        return type(self.best.to_frame())(covariance, self.best.index, self.best.index)

    @property
    def standard_errors(self) -> Any:
        """The roots of the covariance's diagonal, with the names or labels of `best`."""
        errors = np.sqrt(np.diag(self.covariance))
        if isinstance(self.best, dict):
            return dict(zip(self.best, errors.tolist(), strict=True))
        return labelled(errors, self.best)


@attrs.frozen(slots=False, eq=False)
class LevenbergMarquardt(Damped[FitSnapshot]):
    """The settings of `levenberg_marquardt`."""

    name = "levenberg_marquardt"
    snapshot_type = FitSnapshot
    first_radius = 1.0

    def require_shape(self, residuals: int, unknowns: int) -> None:
        if residuals < unknowns:
            raise ValueError(
                f"{residuals} residuals cannot fix {unknowns} parameters: return one for each "
                "observation, not the sum of their squares"
            )

    def value_of(self, residuals: Floats) -> float:
        return float(residuals.dot(residuals))

    def rescaled(self, s: FitSnapshot, jacobian: Floats) -> dict[str, Any]:
        before = s.scales if s.steepest is None else s.steepest
        reach, most = REACH * math.sqrt(s.best_value), RESTRAINT * FADING**s.iteration
        steepest, scales = _scales(jacobian, s.weights, before, s.genes, reach, most)
        return {"steepest": steepest, "scales": scales, "stretch": self.function.stretch(s.genes)}

    def revised(self, stayed: FitSnapshot, s: FitSnapshot, p: Floats, r: Floats) -> FitSnapshot:
        if s is stayed or not self._is_on_plateau(s := self.refreshed(s)):
            return s
        if self._is_on_plateau(stayed):
            return s
        # There would be no way back from here, so the step was too long after all.
        radius, setbacks = norm(stayed.scales * p) / 4, stayed.setbacks + 1
        return stayed.changed(evaluations=s.evaluations, radius=radius, setbacks=setbacks)

    def judged(self, s: FitSnapshot, model: Model) -> FitSnapshot:
        judged = self._verdict(s, model)
        if judged.status is RUNNING:
            return judged
        if s.steepest is not None and s.scales.tolist() != s.steepest.tolist():
            # Raised scales hide slopes, so plan again without them.
            s = s.changed(evaluations=judged.evaluations)
            return s.changed(scales=s.steepest, jacobian=s.jacobian.copy())
        if model.regularity > FLAT or s.width >= WIDEST or self.function.derivatives:
            return judged
        # Rounding errors may hide a long valley, as between a slope in time and its intercept.
        wide = self.refreshed(s.changed(width=WIDEST, radius=math.nan, setbacks=0))
        if wide.status is RUNNING:
            model = self._model(wide, s.residuals)
            x = self.function.clipped(s.genes + model.step)
            wide = wide.changed(evaluations=wide.evaluations + 1)
            if self.value_of(self.function.at(x, s.residuals)) < (1 - NEGLIGIBLE) * s.best_value:
                return wide
            if model.regularity and _is_within(model, NEAR, s) and _is_insignificant(model, s):
                return ended(wide, CONVERGED)
        return judged.changed(evaluations=wide.evaluations)

    def _verdict(self, s: FitSnapshot, model: Model) -> FitSnapshot:
        sizes = s.sizes
        gain, step = (NEGLIGIBLE, NEGLIGIBLE) if s.setbacks else (0.0, self.tol / 100)
        if model.gain > max(self.tol, gain) and np.count_nonzero(abs(model.step) > step * sizes):
            if not s.setbacks or (abs(s.proposed - s.genes) > NEGLIGIBLE / 1000 * sizes).any():
                return s
            if model.slope > FLAT and (wider := self.widened(s)):
                return wider
            if model.slope > FLAT and s.width == WIDEST:
                s, is_better = self._tried_coarser(s)
                if is_better:
                    return self.refreshed(s.changed(width=COARSE, radius=math.nan, setbacks=0))
            is_far = not _is_within(model, NEAR, s)
            if is_far and _terms_cancel(s):
                return ended(s, Status.DIVERGED)
            is_noise = model.slope <= NOISY or _is_within(model, ROUGH, s)
            is_noise |= s.width >= WIDEST and _is_insignificant(model, s)
            if not is_noise or (is_far and s.outward >= RUNAWAY):
                return ended(s, Status.NO_PROGRESS)
        if self._is_on_plateau(s) or (s.outward >= RUNAWAY and not model.regularity):
            return ended(s, Status.ZERO_DERIVATIVE)
        return ended(s, CONVERGED)

    def _tried_coarser(self, s: FitSnapshot) -> tuple[FitSnapshot, bool]:
        """Whether differences on the two sides of x agree better if they are `COARSE`."""
        flaws, spent = [], s.evaluations
        for widths in (s.widths, s.changed(width=COARSE).widths):
            ahead, more = self.function.differences(s.genes, s.residuals, widths)
            behind, most = self.function.differences(s.genes, s.residuals, -widths)
            spent, lengths = spent + more + most, column_norms(ahead + behind, s.weights)
            flaws.append(np.nansum(column_norms(ahead - behind, s.weights) / lengths))
        return s.changed(evaluations=spent), bool(flaws[1] < flaws[0])

    def _is_on_plateau(self, s: FitSnapshot) -> bool:
        """Whether a parameter has no effect, and neither a bound nor an exact fit explains that."""
        function, matters = self.function, column_norms(s.jacobian, s.weights)
        if np.count_nonzero(matters) == function.count or (matters.any() and not s.best_value):
            return False
        is_at_bound = (s.genes == function.space.low) | (s.genes == function.space.high)
        return not matters[is_at_bound].any()


@typed_kernel
def _scales(
    jacobian: Matrix, weights: Vector, before: Vector, x: Vector, reach: float, most: float
) -> tuple[Floats, Floats]:
    """Moré's scales; and those, raised up to `most` times where a parameter's effect is slight.

    Such a one, as the rate of a decay whose height starts small, would else take the longest steps,
    and be thrown across a pole or into a valley with no end.
    """
    steepest, scales = np.empty(len(before)), np.empty(len(before))
    for j in range(len(before)):
        length = weighted_norm(weights, jacobian[:, j])
        steepest[j] = scales[j] = before[j] if before[j] > length else length
        if most > 1 and 0 < steepest[j] * abs(x[j]) < reach:
            scales[j] = min(reach / abs(x[j]), most * steepest[j])
    return steepest, scales


def _is_within(model: Model, share: float, s: FitSnapshot) -> bool:
    return bool((abs(model.step) <= share * s.sizes).all())


def _is_insignificant(model: Model, s: FitSnapshot) -> bool:
    return model.gain * len(s.residuals) <= INSIGNIFICANT**2


def _terms_cancel(s: FitSnapshot) -> bool:
    """Whether x lies along a valley in which the model hardly changes, as if towards infinity."""
    return norm(s.jacobian @ s.genes) < 0.01 * norm(abs(s.jacobian) @ abs(s.genes))


def levenberg_marquardt(
    residuals: Function,
    x0: Any,
    jacobian: Function | None = None,
    bounds: SpaceLike | None = None,
    *,
    tol: float = 1e-12,
) -> Stream[FitSnapshot]:
    """Fit parameters by least squares. A step that gains costs one call, and then a Jacobian.

    Args:
        residuals: From the parameters to the model's errors, one for each observation.
        x0: The start: numbers, a dict of them, or a snapshot whose `best` is the start.
        jacobian: The derivatives, a row for each residual. By default, differences.
        bounds: A space, as for an optimiser. Integers and choices stay as they are in `x0`.
        tol: The fit ends once a step could remove at most this share of the sum of squares.

    Returns:
        The stream, which has evaluated nothing yet.

    >>> from streamopt import solve
    >>> t, y = np.arange(4), np.array([8.1, 3.9, 2.0, 1.0])
    >>> solve(levenberg_marquardt(lambda p: p[0] * p[1] ** t - y, [1, 1])).best.round(2)
    array([8.08, 0.49])
    """
    return LevenbergMarquardt(Residuals.of(residuals, x0, jacobian, bounds), tol).stream(None)
