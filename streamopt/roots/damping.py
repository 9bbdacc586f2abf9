"""The damped step that systems and fits share: Gauss-Newton's, within a trust region.

Moré (1978), "The Levenberg-Marquardt algorithm: implementation and theory". With residuals r and
their Jacobian J, the step p makes |W (r + J p)| least among those with |D p| <= radius. D frees it
of the units of the unknowns, and W of those of the equations.

A poor step shows how the function curves, so it is tried once more with that taken out. This is
geodesic acceleration (Transtrum and Sethna 2012), with the step itself as the difference.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import attrs
import numpy as np

from streamopt.core.snapshot import CONVERGED, RUNNING, Run, Snapshot, Status
from streamopt.core.stream import Algorithm, Measures
from streamopt.pipeline.stopping import max_iterations
from streamopt.roots.residuals import WIDTH, Residuals
from streamopt.roots.state import EPS
from streamopt.support import checks
from streamopt.support.arrays import Floats
from streamopt.support.values import brief, same

ACCEPTED, POOR, GOOD = 1e-4, 0.25, 0.75
"""Ratios of the actual gain to the predicted: to take a step, to shrink the radius, to grow it."""
WIDEST = 2.0**-10
"""The widest differences, as a share of x. They are for functions with few good digits."""
FLOOR = 1e-4
"""The share of its largest size by which an unknown is measured as it goes to zero."""
RUNAWAY = 6
"""Steps away from zero, after which a failure is put down to a runaway."""

_FAINTEST = 1e-60  # Of scaled slopes and radii, whose fourth powers must not underflow.
_LIMIT = max_iterations(5000)


@attrs.frozen(slots=False, kw_only=True)
class DampedSnapshot(Snapshot):
    """What systems and fits share. `best` is x.

    Attributes:
        residuals: The function's values at `best`.
        jacobian: Their derivatives, a row for each. For a system it may be an estimate.
        radius: How long the next step may be, in scaled units. `steer` may change it.
        tol: The tolerance. A resume with a smaller one carries on.
        genes: `best` as an array, with logarithms where the bounds ask for them.
        proposed: The genes to try next.
        weights: W, the scales of the equations.
        scales: D, those of the unknowns.
        largest: The greatest size that each gene has had.
        width: The share of x over which differences are taken.
        updates: Broyden's updates since the Jacobian was last found afresh.
        setbacks: Poor steps in a row.
        outward: About how many steps in a row have led away from zero.
    """

    saved_as: ClassVar[str] = "damped"
    readouts: ClassVar[tuple[str, ...]] = (
        "best_value",
        "residuals",
        "jacobian",
        "genes",
        "proposed",
        "tol",
    )

    residuals: Floats
    jacobian: Floats = attrs.field(repr=False)
    radius: float = math.nan
    tol: float = attrs.field(repr=False)
    genes: Floats = attrs.field(repr=False)
    proposed: Floats = attrs.field(repr=False)
    weights: Floats = attrs.field(repr=False)
    scales: Floats = attrs.field(repr=False)
    largest: Floats = attrs.field(repr=False)
    width: float = attrs.field(default=WIDTH, repr=False)
    updates: int = attrs.field(default=0, repr=False)
    setbacks: int = attrs.field(default=0, repr=False)
    outward: float = attrs.field(default=0.0, repr=False)

    causes: ClassVar[dict[Status, str]] = {}

    @property
    def sizes(self) -> Floats:
        """The genes' sizes. One that is passing zero takes a size from the others and its past."""
        sizes = abs(self.genes)
        return np.maximum(
            sizes, np.fmin(0.01 * norm(self.scales * sizes) / self.scales, self.largest)
        )

    @property
    def widths(self) -> Floats:
        """Steps for differences. Near zero they stay wide, lest a constant in F swallow them."""
        sizes = self.sizes
        least = np.minimum(self.width * FLOOR * self.largest, WIDEST * sizes)
        return np.where(sizes > 0, np.maximum(self.width * sizes, least), self.width)

    @property
    def precision(self) -> float:
        """The relative error of a column of differences."""
        return WIDTH

    def default_rule(self) -> Callable[[Self], bool]:
        return _LIMIT

    def failure(self, at_default_limit: bool) -> str | None:
        place = f"at x = {brief(self.best)}, where the residuals are {brief(self.residuals)}"
        if at_default_limit:
            return f"{Status.NO_PROGRESS}: {self.iteration} iterations ended {place}"
        if (cause := (_CAUSES | self.causes).get(self.status)) is not None:
            return f"{self.status}: {cause} {place}"
        return super().failure(at_default_limit)


_CAUSES = {
    Status.NAN_VALUE: "the function or its Jacobian is not finite",
    Status.DIVERGED: "the steps ran away (start nearer, or give bounds), and ended",
}

D = TypeVar("D", bound=DampedSnapshot)


class Model(NamedTuple):
    """The linear model at a point, along the unknowns that no bound holds back."""

    step: Floats  # Gauss-Newton's, undamped.
    gain: float  # The share of the weighted sum of squares that it would remove.
    slope: float  # The length of the gradient, between 0 and about 1 in scaled units.
    regularity: float  # The least singular value as a share of the greatest; 0 if singular.
    damped: Callable[[Floats], Floats]  # The step that would take away some residuals.


@attrs.frozen(slots=False, eq=False)
class Damped(Algorithm[D]):
    """The step. A subclass says how to scale, when to revise J, and how to judge a point."""

    snapshot_type: ClassVar[type[DampedSnapshot]]
    first_radius: ClassVar[float]
    """As a multiple of the length of x."""

    function: Residuals
    tol: float = checks.field(checks.number, low=0.0, high=1.0)

    def describe(self, seed: int | None) -> Run:
        # With no `space`, it can follow a search of any space that holds its points.
        space = self.function.space
        kept = ("number of unknowns", str(space.size)), ("set of bounds", space.digest)
        return Run(self.name, settings=kept)

    def first(self, seed: None) -> D:
        self.function.problem.begin_run()
        return self._started(self.function.start, checks_jacobian=True)

    @np.errstate(all="ignore")
    def step(self, snapshot: D) -> D:
        s, x, spent = snapshot, snapshot.proposed, 1
        p, r = x - s.genes, self.function.at(x, s.residuals)
        length, ratio = norm(s.scales * p), _gain_ratio(s, p, r)
        if ratio < POOR and not s.updates:
            bend = self._model(s).damped(r - s.residuals - s.jacobian @ p)
            if norm(s.scales * bend) < length / 2:
                y, spent = self.function.clipped(x + bend), 2
                bent = self.function.at(y, s.residuals)
                if (better := _gain_ratio(s, p, bent)) > ratio:
                    x, r, ratio = y, bent, better
        if ratio >= POOR:
            radius, setbacks = (max(s.radius, 2 * length) if ratio > GOOD else s.radius), 0
        else:  # Also if a residual is NaN. An estimated Jacobian takes part of the blame.
            radius = min(s.radius, (1 + bool(s.updates)) * length or s.radius) / 2
            setbacks = s.setbacks + 1
        tried = s.changed(
            iteration=s.iteration + 1,
            evaluations=s.evaluations + spent,
            radius=radius,
            setbacks=setbacks,
        )
        following = self.moved(tried, x, r) if ratio > ACCEPTED else tried
        return self.planned(self.revised(tried, following, x - s.genes, r))

    @abstractmethod
    def require_shape(self, residuals: int, unknowns: int) -> None:
        """Refuse a problem of another kind."""

    @abstractmethod
    def value_of(self, residuals: Floats) -> float:
        """`best_value`."""

    @abstractmethod
    def rescaled(self, s: D) -> D:
        """`s` with the W and D that follow from a fresh Jacobian."""

    @abstractmethod
    def revised(self, stayed: D, s: D, p: Floats, r: Floats) -> D:
        """`s` with the Jacobian to use, now that the step p from `stayed` has met residuals r."""

    @abstractmethod
    def judged(self, s: D, model: Model) -> D:
        """`s` with its status, or else with a new Jacobian by which to plan again."""

    def planned(self, s: D) -> D:
        """`s` with its next point, unless it has ended."""
        while s.status is RUNNING:
            try:
                model = self._model(s)
            except FloatingPointError:
                return ended(s, Status.NAN_VALUE)
            s = s.changed(proposed=self.function.clipped(s.genes + model.damped(s.residuals)))
            if (judged := self.judged(s, model)).jacobian is s.jacobian:
                return judged
            s = judged
        return s

    def moved(self, s: D, x: Floats, r: Floats) -> D:
        sizes = abs(x)
        return s.changed(
            genes=x,
            residuals=r,
            best=self.function.space.solution(x),
            best_value=self.value_of(r),
            best_iteration=s.iteration,
            largest=np.maximum(s.largest, sizes),
            outward=s.outward + 1 if (sizes > 1.0001 * s.largest).any() else 0.75 * s.outward,
        )

    def refreshed(self, s: D) -> D:
        """`s` with its Jacobian found afresh. A radius of NaN is chosen anew."""
        jacobian, spent = self.function.jacobian(s.genes, s.residuals, s.widths)
        s = self.rescaled(
            s.changed(jacobian=jacobian, evaluations=s.evaluations + spent, updates=0)
        )
        if not math.isfinite(s.scales.sum()):
            return ended(s, Status.NAN_VALUE)
        if s.radius == s.radius:
            return s
        length = max(norm(s.scales * s.genes), 0.1 * norm(s.weights * s.residuals))
        return s.changed(radius=self.first_radius * length)

    def widened(self, s: D) -> D | None:
        """Another try for steps that have stalled, in case noise has spoilt the differences."""
        if s.width >= WIDEST or self.function.derivatives:
            return None
        return self.refreshed(s.changed(width=s.width * 2.0**8, radius=math.nan, setbacks=0))

    @np.errstate(all="ignore")
    def resumed(self, saved: D) -> D:
        s = super().resumed(saved)
        if s.status == CONVERGED and self.tol < s.tol:
            return self.planned(s.changed(tol=self.tol, status=RUNNING))
        return s.changed(tol=self.tol)

    def remeasured(self, saved: D, nudge: float) -> Measures:
        genes = self.function.clipped(saved.genes * (1 + nudge * self.function.free))
        return saved.residuals, self.function.problem.values(genes[None], several=True)[0]

    @np.errstate(all="ignore")
    def steered(self, before: D, after: D) -> D:
        if same(before.best, after.best):
            if same(before.radius, after.radius):
                return after
            return self.planned(after.changed(radius=checks.positive("radius", after.radius)))
        fresh = self._started(self.function.space.encode(after.best, "best"))
        return fresh.changed(
            iteration=after.iteration,
            best_iteration=after.iteration,
            evaluations=after.evaluations + fresh.evaluations,
            memory=after.memory,
        )

    @np.errstate(all="ignore")
    def _started(self, x: Floats, checks_jacobian: bool = False) -> D:
        function = self.function
        r = np.ravel(function.problem.values(x[None].copy(), several=True))
        s: Any = self.snapshot_type(
            run=self.describe(None),
            evaluations=1,
            best=function.space.solution(x),
            best_value=self.value_of(r),
            tol=self.tol,
            residuals=r,
            jacobian=np.zeros((len(r), len(x))),
            weights=np.ones(len(r)),
            genes=x,
            proposed=x,
            scales=np.zeros(len(x)),
            largest=abs(x),
        )
        if not np.isfinite(r).all():
            return ended(s, Status.NAN_VALUE)  # type: ignore[no-any-return]
        self.require_shape(len(r), function.count)
        s = self.refreshed(s)
        if checks_jacobian and function.derivatives and s.status is RUNNING:
            spent = function.verify(x, r, s.jacobian, s.widths)
            s = s.changed(evaluations=s.evaluations + spent)
        return self.planned(s)

    def _model(self, s: D) -> Model:
        function, r = self.function, s.weights * s.residuals
        units = np.where(s.scales > 0, 1 / s.scales, 0.0)
        matrix, unknowns = s.weights[:, None] * s.jacobian * units, function.count
        if function.is_confined:
            low, high = function.space.low, function.space.high
            is_held = function.free & np.where(r @ matrix > 0, s.genes <= low, s.genes >= high)
            matrix, units, unknowns = matrix * ~is_held, units * ~is_held, unknowns - is_held.sum()
        if not math.isfinite(matrix.sum()):
            raise FloatingPointError
        u, sigma, vt = decomposed(matrix, 64 * EPS if function.derivatives else s.precision / 16)
        size = norm(r) or 1.0
        along = r @ u / size
        damping = _damping(sigma.tolist(), along.tolist(), s.radius / size)
        back, factors = vt * -units, sigma / (sigma * sigma + damping)
        return Model(
            step=(size * along / sigma) @ back,
            gain=float(along @ along),
            slope=norm(sigma * along),
            regularity=sigma[-1] / sigma[0] if len(sigma) >= unknowns > 0 else float(not unknowns),
            damped=lambda residuals: ((s.weights * residuals) @ u * factors) @ back,
        )


def ended(s: D, status: Status) -> D:
    ran_away = status is not CONVERGED and s.outward >= RUNAWAY
    return s.changed(status=Status.DIVERGED if ran_away else status)


def norm(vector: Floats) -> float:
    """The Euclidean length, with no overflow or underflow of the squares."""
    square = float(vector @ vector)
    return math.sqrt(square) if 1e-280 < square < 1e280 else math.hypot(*vector.tolist())


def column_norms(matrix: Floats) -> Floats:
    return np.hypot.reduce(matrix, axis=0, initial=0.0)  # type: ignore[no-any-return]


def decomposed(matrix: Floats, precision: float) -> tuple[Floats, Floats, Floats]:
    """The SVD, less each direction whose slope is within the errors of the columns it combines."""
    u, sigma, vt = np.linalg.svd(matrix, full_matrices=False)
    if sigma[-1] > max(precision * sigma[0], _FAINTEST):
        return u, sigma, vt
    errors = precision * np.sqrt((vt * vt) @ (matrix * matrix).sum(axis=0))
    kept = sigma > errors + EPS * sigma[0] + _FAINTEST
    return u[:, kept], sigma[kept], vt[kept]


def _gain_ratio(s: DampedSnapshot, p: Floats, r: Floats) -> float:
    """The fall in the weighted sum of squares, as a share of what the model predicts for p."""
    weights = s.weights / (norm(s.weights * s.residuals) or 1.0)
    before, after, change = weights * s.residuals, weights * r, weights * (s.jacobian @ p)
    predicted = -(change @ (2 * before + change))
    return float((before - after) @ (before + after) / predicted) if predicted > 0 else -1.0


def _damping(sigma: list[float], along: list[float], radius: float) -> float:
    """The lambda that gives the step about the length `radius`: Newton's method on 1 / length."""
    if not radius > _FAINTEST:
        return math.inf
    damping = 0.0
    for _ in range(30):
        square = slope = 0.0
        for s, a in zip(sigma, along, strict=True):
            term = (s * a / (s * s + damping)) ** 2
            square, slope = square + term, slope + term / (s * s + damping)
        if (excess := math.sqrt(square) / radius - 1) <= 0.1:
            break
        damping += excess * square / slope
    return damping
