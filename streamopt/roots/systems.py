"""As many equations as unknowns: the damped step, with each equation weighed by its own terms.

Between Jacobians by differences come the updates of Broyden (1965), "A class of methods for
solving nonlinear simultaneous equations", as in Powell's hybrid method. Since the weights
change, the norm of F may rise on the way. Stuck steps leap: they take Newton's full step, uphill if
need be. If they stop short, a small residual is a root only if F shows as much noise beside it.
"""

import math
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.snapshot import CONVERGED, Status
from streamopt.core.stream import Stream
from streamopt.objectives.calling import Function
from streamopt.roots.damping import RUNAWAY, Damped, DampedSnapshot, ended
from streamopt.roots.linear import Model, column_norms, norm
from streamopt.roots.residuals import WIDTH, Residuals
from streamopt.roots.state import EPS
from streamopt.spaces.reading import SpaceLike
from streamopt.support.arrays import Floats

PROGRESS, PATIENCE = 0.5, 3
"""The steps are stuck if the residuals have not fallen to this share in so many Jacobians.
Each leap adds one."""
MOST_LEAPS = 8
"""How often stuck steps may leap uphill."""
PROBE = 2.0**-20
"""The share of x over which a root is confirmed. Noise in F may hide a root by as much."""
NARROWEST = 2.0**-38
"""The least share of x for a difference, which then keeps about four digits."""
FLAT = 1e-6
"""A gain or a regularity that the errors of differences could explain."""

_SAMPLED = np.sqrt(np.arange(1, 13) / 12)  # Uneven shares of a probe, to keep no step with stairs.


@attrs.frozen(slots=False, kw_only=True)
class SystemSnapshot(DampedSnapshot):
    """The state of a system. `best_value` is the norm of `residuals`, which need not always fall.

    Attributes:
        mark: The residuals when they last fell by half.
        waited: The Jacobians since then.
        leaps: How often the steps have been stuck. An infinite `radius` marks a leap to come.
        was_regular: Whether the Jacobian has ever had full rank.
        ran_away: Whether the steps have got stuck after a long run away from zero.
    """

    saved_as: ClassVar[str] = "system"
    keeps_best: ClassVar[bool] = False
    causes: ClassVar[dict[Status, str]] = {
        Status.ZERO_DERIVATIVE: "the Jacobian is singular, so an equation may be flat, repeated "
        "or contradictory,",
        Status.NO_PROGRESS: "the steps end in a local minimum of the residual, which is no root,",
    }

    mark: Floats | None = attrs.field(default=None, repr=False)
    waited: int = attrs.field(default=0, repr=False)
    leaps: int = attrs.field(default=0, repr=False)
    was_regular: bool = attrs.field(default=False, repr=False)
    ran_away: bool = attrs.field(default=False, repr=False)

    @property
    def widths(self) -> Floats:
        """Near a multiple root, a difference wider than the way left overstates the slope."""
        left = float(np.max(abs(self.residuals) / (abs(self.jacobian) @ self.sizes)))
        return self.widths_for(max(left, NARROWEST) if left < self.width == WIDTH else self.width)


@attrs.frozen(slots=False, eq=False)
class NewtonSystem(Damped[SystemSnapshot]):
    """The settings of `newton_system`."""

    name = "newton_system"
    snapshot_type = SystemSnapshot
    first_radius = 100.0

    def require_shape(self, residuals: int, unknowns: int) -> None:
        if residuals != unknowns:
            raise ValueError(
                f"F returned {residuals} values for {unknowns} unknowns: a system needs as many "
                "of each. To fit more equations than unknowns, use levenberg_marquardt"
            )

    def value_of(self, residuals: Floats) -> float:
        return norm(residuals)

    @np.errstate(all="ignore")
    def step(self, snapshot: SystemSnapshot) -> SystemSnapshot:
        if (s := snapshot).radius < math.inf:
            return super().step(s)
        r = self.function.at(s.proposed, s.residuals)
        s = s.changed(iteration=s.iteration + 1, evaluations=s.evaluations + 1)
        if np.isfinite(r).all():
            s = self.moved(s, s.proposed, r)
        s = s.changed(radius=math.nan, width=WIDTH, setbacks=0, mark=None)
        return self.planned(self.refreshed(s))

    def rescaled(self, s: SystemSnapshot, jacobian: Floats) -> dict[str, Any]:
        slopes, r = abs(jacobian), s.residuals
        terms = abs(r) + slopes @ s.largest
        if not terms.all():  # Such an equation takes its unknowns' scales from the others.
            reach = np.fmin.reduce(np.where(terms[:, None] > 0, terms[:, None] / slopes, np.inf))
            terms = np.where(terms > 0, terms, slopes @ np.where(reach < np.inf, reach, 0.0))
        weights = 1 / np.where(terms > 0, terms, 1.0)
        if size := norm(weights * r):
            weights *= norm(s.weights * r) / size  # So that the radius keeps its meaning.
        fields = {"weights": weights, "scales": column_norms(jacobian, weights)}
        if s.mark is None or norm(weights * r) < PROGRESS * norm(weights * s.mark):
            return fields | {"mark": r, "waited": 0}
        return fields | {"waited": s.waited + 1}

    def revised(
        self, stayed: SystemSnapshot, s: SystemSnapshot, p: Floats, r: Floats
    ) -> SystemSnapshot:
        if s is stayed and not s.updates:
            return s
        before, now = (norm(s.weights * each) for each in (stayed.residuals, r))
        is_old = s.updates >= len(p) + 5 and not now <= PROGRESS * before
        if self.function.derivatives or s.setbacks >= 2 or is_old:
            return self.refreshed(s)
        if not (now <= 10 * before and (length := norm(s.scales * p))):
            return s
        error, direction = r - stayed.residuals - s.jacobian @ p, s.scales * p / length
        jacobian = s.jacobian + np.outer(error / length, s.scales * direction)
        return s.changed(jacobian=jacobian, updates=s.updates + 1)

    def judged(self, s: SystemSnapshot, model: Model) -> SystemSnapshot:
        sizes = s.sizes
        terms, tol = abs(s.jacobian) @ sizes, max(self.tol, 4 * EPS)

        def is_within(share: float, step: float) -> bool:
            is_low = (abs(s.residuals) <= share * terms).all()
            return bool(is_low and (abs(model.step) <= step * sizes).all())

        if model.regularity > FLAT and not (s.was_regular or s.updates):
            s = s.changed(was_regular=True)
        if is_within(tol, math.sqrt(tol)):
            s = s.changed(evaluations=s.evaluations + 2)
            if self._is_root(s, sizes, tol):
                return ended(s, CONVERGED)
            if s.updates:
                return self.refreshed(s)
            if not s.residuals.any():
                return ended(s, Status.ZERO_DERIVATIVE)
        is_slow = s.waited >= PATIENCE + s.leaps
        is_stalled = s.setbacks and (abs(s.proposed - s.genes) <= 1e-13 * sizes).all()
        if not (is_stalled or model.gain < 1e-10 or is_slow):
            return s
        if s.updates:
            return self.refreshed(s)
        if not is_slow or is_within(1e-3, 1e-3):
            if wider := self.widened(s.changed(waited=0)):
                return wider
            if model.regularity and is_within(PROBE, 16 * PROBE):
                s = s.changed(evaluations=s.evaluations + len(_SAMPLED))
                if self._is_noise(s, sizes, terms):
                    return ended(s, CONVERGED)
        ran_away = s.ran_away or s.outward >= 2 * RUNAWAY
        if s.leaps < MOST_LEAPS:
            p = model.step if model.gain > FLAT else _irregular(sizes, s.leaps)
            proposed = self.function.moved(s.genes, p)
            return s.changed(
                proposed=proposed, radius=math.inf, leaps=s.leaps + 1, ran_away=ran_away
            )
        stuck = Status.NO_PROGRESS if s.was_regular else Status.ZERO_DERIVATIVE
        return ended(s, Status.DIVERGED if ran_away else stuck)

    def _is_root(self, s: SystemSnapshot, sizes: Floats, tol: float) -> bool:
        """Whether two more calls show each residual to be slight beside its change nearby.

        The far one cannot be deceived by a jump, nor the near one by a minimum that just misses 0.
        """
        step, r = np.copysign(_irregular(sizes, 0), s.genes), s.residuals
        points = self.function.moved(s.genes, np.outer([PROBE, 16 * tol], step))
        far, near = abs(self.function(points, len(r)) - r)
        is_slight = (abs(r) < 16 * tol / PROBE * far) & (abs(r) <= near)
        return bool((is_slight | (np.isnan(far) & (r == 0))).all())

    def _is_noise(self, s: SystemSnapshot, sizes: Floats, terms: Floats) -> bool:
        """Whether F scatters about a cubic, just beside x, by as much as the residuals."""
        step = self.function.moved(s.genes, PROBE * _irregular(sizes, 0)) - s.genes
        values = self.function(s.genes + _SAMPLED[:, None] * step, len(s.residuals))
        rise = 4 * abs(values[-1] - values[0]) / PROBE  # Wide differences may overstate the terms.
        terms = np.where(rise > 0, np.minimum(terms, rise), terms)
        changes = (values - values[0]) / terms
        powers = np.vander(_SAMPLED, 4)
        scatter = abs(changes - powers @ np.linalg.pinv(powers) @ changes).max(axis=0)
        noise = np.where(changes.any(axis=0), scatter, PROBE)  # Or all lie on one stair.
        return norm(s.residuals / terms) <= 16 * norm(noise)


def _irregular(sizes: Floats, turn: int) -> Floats:
    """A step within `sizes` that no symmetry of a system is likely to cancel."""
    shares: Floats = np.cos(2.4 * np.arange(len(sizes)) + 0.3 + 2 * turn)
    return np.where(sizes > 0, sizes, 1.0) * shares


def newton_system(
    F: Function,
    x0: Any,
    jacobian: Function | None = None,
    bounds: SpaceLike | None = None,
    *,
    tol: float = 1e-12,
) -> Stream[SystemSnapshot]:
    """Solve F(x) = 0 by Newton's method in a trust region. Most steps cost one call.

    Args:
        F: From the unknowns to as many residuals, each in any units.
        x0: The start: numbers, a dict of them, or a snapshot whose `best` is the start.
        jacobian: The derivatives, a row for each equation. By default, differences.
        bounds: A space, as for an optimiser. Integers and choices stay as they are in `x0`.
        tol: A root is where moving the unknowns by this share would explain each residual.

    Returns:
        The stream, which has evaluated nothing yet.

    >>> from streamopt import solve
    >>> solve(newton_system(lambda x: [x @ x - 25, x[0] - x[1] - 1], [5, 1])).best.round(9)
    array([4., 3.])
    """
    return NewtonSystem(Residuals.of(F, x0, jacobian, bounds), tol).stream(None)
