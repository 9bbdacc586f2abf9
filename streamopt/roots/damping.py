"""The damped step that systems and fits share: Gauss-Newton's, within a trust region.

Moré (1978), "The Levenberg-Marquardt algorithm: implementation and theory". With residuals r and
their Jacobian J, the step p makes |W (r + J p)| least among those with |D p| <= radius. D frees it
of the units of the unknowns, and W of those of the equations.

A poor step shows how the function curves, so it is tried once more with that taken out. This is
geodesic acceleration (Transtrum and Sethna 2012), with the step itself as the difference.
Where steps stall, differences are taken wider, which copes with noise and single precision.
"""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

import attrs
import numpy as np

from streamopt.core.snapshot import CONVERGED, RUNNING, Run, Status
from streamopt.core.stream import Algorithm, Measures
from streamopt.pipeline.stopping import max_iterations
from streamopt.roots.linear import (
    Matrix,
    Model,
    Vector,
    length_and_ratio,
    linear_model,
    norm,
    typed_kernel,
    weighted_norm,
)
from streamopt.roots.residuals import WIDTH, Residuals
from streamopt.roots.snapshots import LabelledBest, by_label
from streamopt.roots.state import EPS
from streamopt.spaces.box import HIGH, LOW
from streamopt.support import checks
from streamopt.support.arrays import Floats
from streamopt.support.values import brief, same

ACCEPTED, POOR, GOOD = 1e-4, 0.25, 0.75
"""Ratios of the actual gain to the predicted: to take a step, to shrink the radius, to grow it."""
WIDEST = 2.0**-10
"""The widest forward differences, as a share of x. They are for functions with few good digits."""
FLOOR = 1e-4
"""The share of its largest size by which an unknown is measured as it goes to zero."""
RUNAWAY = 6
"""Steps away from zero, after which a failure is put down to a runaway."""

_LIMIT = max_iterations(5000)


@attrs.frozen(slots=False, kw_only=True)
class DampedSnapshot(LabelledBest):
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
        """The genes' sizes. One at or near zero takes a size from the others and from its past."""
        return _sizes(self.genes, self.scales, self.largest, 0.0)

    @property
    def widths(self) -> Floats:
        """Steps for differences. Near zero they stay wide, lest a constant in F swallow them."""
        return self.widths_for(self.width)

    def widths_for(self, share: float) -> Floats:
        return _sizes(self.genes, self.scales, self.largest, share)

    @property
    def precision(self) -> float:
        """The relative error of a column of differences."""
        return WIDTH

    def default_rule(self) -> Callable[[Self], bool]:
        return _LIMIT

    def failure(self, at_default_limit: bool) -> str | None:
        if self.status is CONVERGED:
            return None
        place = f"at x = {brief(self.best)}, where the residuals are {brief(self.residuals)}"
        if len(undefined := np.flatnonzero(~np.isfinite(self.residuals))):
            place += f" (item {undefined[0]} is {self.residuals[undefined[0]]})"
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
        length, ratio = _assessed(s, p, r)
        if ratio < POOR and not s.updates:
            bend = self._model(s, r - s.residuals - s.jacobian @ p).damped
            if norm(s.scales * bend) < length / 2:
                y, spent = self.function.clipped(x + bend), 2
                bent = self.function.at(y, s.residuals)
                if (better := _assessed(s, p, bent)[1]) > ratio:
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
    def rescaled(self, s: D, jacobian: Floats) -> dict[str, Any]:
        """The fields that follow from a fresh Jacobian, such as W and D."""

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
                model = self._model(s, s.residuals)
            except np.linalg.LinAlgError:
                return ended(s, Status.NAN_VALUE)
            s = s.changed(proposed=self.function.clipped(s.genes + model.damped))
            if (judged := self.judged(s, model)).jacobian is s.jacobian:
                return judged
            s = judged
        return s

    def moved(self, s: D, x: Floats, r: Floats) -> D:
        largest, is_outward = _extent(x, s.largest, self.function.space.limits)
        return s.changed(
            genes=x,
            residuals=r,
            best=self.function.solution(x),
            best_value=self.value_of(r),
            best_iteration=s.iteration,
            largest=largest,
            outward=s.outward + 1 if is_outward else 0.75 * s.outward,
        )

    def refreshed(self, s: D) -> D:
        """`s` with its Jacobian found afresh. A radius of NaN is chosen anew."""
        jacobian, spent = self.function.jacobian(s.genes, s.residuals, s.widths)
        if s.width > WIDEST:  # So wide a difference must be central, or curvature would spoil it.
            behind, more = self.function.jacobian(s.genes, s.residuals, -s.widths)
            jacobian, spent = (jacobian + behind) / 2, spent + more
        fields = self.rescaled(s, jacobian)
        s = s.changed(jacobian=jacobian, evaluations=s.evaluations + spent, updates=0, **fields)
        if not math.isfinite(sum(s.scales.tolist())):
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
        s = super().resumed(saved).changed(best=self.function.solution(saved.genes))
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
        best = by_label(after.best, self.function.like)
        fresh = self._started(self.function.space.encode(best, "best"))
        return fresh.changed(
            iteration=after.iteration,
            best_iteration=after.iteration,
            evaluations=after.evaluations + fresh.evaluations,
            memory=after.memory,
        )

    @np.errstate(all="ignore")
    def _started(self, x: Floats, checks_jacobian: bool = False) -> D:
        function = self.function
        r = function.at_start(x)
        kind: Any = self.snapshot_type
        s: Any = _blank(kind).changed(
            run=self.describe(None),
            evaluations=1,
            best=function.solution(x),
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

    def _model(self, s: D, unwanted: Floats) -> Model:
        """The model at `s`, whose damped step would take away the `unwanted` residuals."""
        function = self.function
        precision = 64 * EPS if function.derivatives else s.precision / 16
        point = s.jacobian, s.residuals, unwanted, s.weights, s.scales, s.genes
        return Model._make(linear_model(*point, function.space.limits, precision, s.radius))


@functools.cache
def _blank(kind: Any) -> Any:
    """A snapshot to change into a first one, which is far quicker than to build that."""
    return kind(**{f.name: None for f in attrs.fields(kind) if f.default is attrs.NOTHING})


def ended(s: D, status: Status) -> D:
    ran_away = status is not CONVERGED and s.outward >= RUNAWAY
    return s.changed(status=Status.DIVERGED if ran_away else status)


def _assessed(s: DampedSnapshot, p: Floats, r: Floats) -> tuple[float, float]:
    return length_and_ratio(s.jacobian, s.residuals, s.weights, s.scales, p, r)


@typed_kernel
def _extent(x: Vector, before: Vector, limits: Matrix) -> tuple[Floats, bool]:
    """The greatest sizes so far, and whether x has just passed one with no bound ahead."""
    largest, is_outward = np.empty(len(x)), False
    for j in range(len(x)):
        largest[j] = max(before[j], abs(x[j]))
        is_open = abs(limits[HIGH if x[j] > 0 else LOW, j]) == math.inf
        is_outward |= is_open and largest[j] > 1.0001 * before[j]
    return largest, is_outward


@typed_kernel
def _sizes(genes: Vector, scales: Vector, largest: Vector, width: float) -> Floats:
    """The genes' sizes; or with a `width`, their steps for differences."""
    sizes, length = np.empty(len(genes)), weighted_norm(scales, genes)
    for j in range(len(genes)):
        lent, floor = 0.01 * length / scales[j], FLOOR * largest[j]
        size = max(abs(genes[j]), lent if lent < largest[j] else largest[j])
        if not width:
            sizes[j] = max(size, floor)
        else:
            sizes[j] = max(width * size, min(width * floor, WIDEST * size)) if size else width
    return sizes
