"""Sequential quadratic programming (SQP), which is BFGS where nothing binds.

Powell (1978), "A fast algorithm for nonlinearly constrained optimization calculations". An
iteration measures the gradients, updates the quadratic model, solves the subproblem for a
direction, and searches that line for a lower merit. Where the linearised constraints contradict
each other, restoration gives the direction. A step evaluates one batch: either all the
differences of one gradient, or one trial on the line.

A search that is stuck tries once more, with differences wide enough for single precision. Its
scale comes from the bounds or else the start; before it ends it tries the point's own size, if
that is far off, and ever wider steps along each axis, if rounding may hide a slope. While the
objective has only been NaN, it follows the constraints alone.
"""

import math
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.population import PopulationMethod
from streamopt.core.search import SearchSnapshot
from streamopt.core.snapshot import CONVERGED, RUNNING, Run, Status
from streamopt.local.finite_differences import (
    EPSILON,
    axis_steps,
    conjugate_steps,
    difference_widths,
    jacobian_from,
)
from streamopt.local.line_search import next_length
from streamopt.local.quadratic_model import Solution, bfgs_update, solve_subproblem
from streamopt.objectives.results import Evaluation
from streamopt.spaces.box import FAR, Box
from streamopt.spaces.space import Space
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, Ints

_BOLDNESS, _MOST_BOLD_COORDINATES = 1e3, 30
"""The first model's step, in units: BFGS soon mends too low a curvature, but not too high. The
mending takes a step for each coordinate, so it pays only where they are few. Tuned on BBOB."""

_FIRST_REACH = 0.1
"""How far to step, in units, while no earlier step tells the scale. Tuned on BBOB."""

_CREDIBLE_GAIN = 2.5
"""A step's slope may promise this many times what the last step gained. Tuned on BBOB."""

_PENALTY = 1.5
"""The merit is exact if each constraint's weight exceeds its multiplier: by this factor."""

_MARGIN = 256 * EPSILON
"""How far inside a constraint to aim: well clear of its rounding, and too little to cost."""

_SIDES = 1, 1 / 64, 0, -1
"""The shares of that margin to try in turn. Where limits face each other there is little room
inside or none, and rounding may even leave no edge."""

_MOST_TRIALS = 12
"""On one line. So many deep backtracks shorten a step to below rounding."""

_ARRIVED = 1e-10
"""A direction this short, in units, that gains nothing marks the optimum and is no setback."""

_COARSE = 2.0**-22
"""The precision to assume once differences at full precision have misled: that of float32."""

_MISFIT = 1e3
"""Units this many times off the size of the point are not trusted to end a search."""

_AFIELD, _OUTWARD = 1e6, 8.0
"""This many units from home, rounding may hide a slope: so try a point 8 times as far out too."""

RUNAWAY = 1e18
"""A move of this many units leaves no digit of where the search began."""

_BEYOND, _HORIZON = 2.0**10, 1e60
"""From there outward steps grow by this, and an optimum beyond so many units counts as none."""

_FIRST_POLL, _POLL_GROWTH = 0.01, 10
"""A poll starts well beyond the widest differences, in units, and widens by this factor."""

_STEP = 1e-4
"""A cost that only ever changes by more than this share of itself is coarser than float32."""

_RELAXATIONS = 1.0, 0.5, 0.1
"""The shares of each excess that restoration tries to remove, until one is within reach."""

_LEASH = 10
"""After a setback with no bounds, a trial may stray from the constraints by a unit over this."""

_LEAST_EXTENT = 1e-3
"""As a share of the largest coordinate: one that starts smaller says nothing of its own scale."""

_BYTES_PER_ENTRY = 80
"""A step holds about ten square matrices."""


def _nothing() -> Floats:
    return np.empty(0)


@attrs.frozen(slots=False, kw_only=True)
class LocalSnapshot(SearchSnapshot):
    """The state of a local search. Vectors other than genes cover the real coordinates only.

    Attributes:
        point: The genes from which the search goes on. They may break the constraints.
        outputs: The cost at `point`, then each constraint's excess. Empty until it is evaluated.
        batch: The genes to evaluate next.
        units: A typical length for each coordinate.
        home: The genes at which the whole run began, from which a runaway is measured.
        setbacks: How often the search has had to start afresh.
        blind: Whether differences have left the cost exactly as it was.
        finest: The least change in the cost that has been seen, other than none.
        reach: How far the poll in `batch` is from `point`, in units; 0 if it holds none.
        jacobian: The derivatives of the outputs, where they were last measured.
        factor: A square root of the inverse Hessian; empty if there is no model yet.
        direction: The line being searched, or else the step last taken.
        slope: The derivative of the merit along that line.
        gain: How far the merit fell in the model's last step; infinite before its first.
        trials: For each point tried on the line, its length along it and its outputs.
            None while `batch` holds differences.
        multipliers: The constraints' Lagrange multipliers.
        weights: Those of the cost and of each positive excess, which sum to the merit.
    """

    saved_as: ClassVar[str] = "local_search"

    point: Floats
    outputs: Floats = attrs.field(factory=_nothing, repr=False)
    batch: Floats = attrs.field(repr=False)
    units: Floats = attrs.field(repr=False)
    home: Floats = attrs.field(factory=lambda: np.zeros(1), repr=False)
    setbacks: int = attrs.field(default=0, repr=False)
    blind: bool = attrs.field(default=False, repr=False)
    finest: float = attrs.field(default=math.inf, repr=False)
    reach: float = attrs.field(default=0.0, repr=False)
    jacobian: Floats = attrs.field(factory=_nothing, repr=False)
    factor: Floats = attrs.field(factory=_nothing, repr=False)
    direction: Floats = attrs.field(factory=_nothing, repr=False)
    slope: float = attrs.field(default=-math.inf, repr=False)
    gain: float = attrs.field(default=math.inf, repr=False)
    trials: Floats | None = attrs.field(default=None, repr=False)
    multipliers: Floats = attrs.field(factory=_nothing, repr=False)
    weights: Floats = attrs.field(factory=_nothing, repr=False)

    @property
    def excesses(self) -> Floats:
        """Each constraint at `point`: at most 0 where it holds."""
        return self.outputs[1:]

    @property
    def feasible(self) -> bool:
        """Whether `point` keeps to the constraints."""
        return len(self.outputs) < 2 or not (self.excesses > 0).any()

    @property
    def restoring(self) -> bool:
        """Whether the line being searched leads to the feasible region, whatever the cost."""
        return self.trials is not None and not self.weights[0]

    @property
    def is_on_a_step(self) -> bool:
        """Whether the ground is level only since the cost is rounded, which marks no optimum."""
        return self.blind and _STEP * abs(self.best_cost) < self.finest < math.inf

    @property
    def precision(self) -> float:
        """The relative error that the outputs are taken to have."""
        return _COARSE if self.setbacks else EPSILON

    def merit_change(self, changes: Floats) -> Any:
        """The change in the L1 merit if the outputs change so, or by each row of `changes`."""
        if not len(excesses := self.excesses):
            return changes[..., 0]
        worse = np.maximum(excesses + changes[..., 1:], 0.0) - np.maximum(excesses, 0.0)
        return self.weights[0] * changes[..., 0] + worse @ self.weights[1:]


_OWN_FIELDS = {
    "status",
    *attrs.fields_dict(LocalSnapshot).keys() - attrs.fields_dict(SearchSnapshot),
}


@attrs.frozen(slots=False, eq=False)
class LocalSearch(PopulationMethod[LocalSnapshot]):
    """SQP from `x0`. It moves real coordinates, and leaves the others as they are."""

    name: ClassVar[str] = "local_search"
    snapshot_type: ClassVar[type[LocalSnapshot]] = LocalSnapshot

    x0: Any = attrs.field(default=None, kw_only=True)
    home: Floats | None = attrs.field(default=None, kw_only=True)
    box: Box = attrs.field(init=False, repr=False)
    free: Ints = attrs.field(init=False, repr=False)
    limits: tuple[Floats, Floats] = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        free = real_coordinates(self.problem.space)
        size_in_bytes = _BYTES_PER_ENTRY * len(free) ** 2
        checks.fits_in_memory("a local search", size_in_bytes, "search fewer coordinates")
        box: Any = self.problem.space
        vars(self).update(box=box, free=free, limits=(box.low[free], box.high[free]))

    @property
    def evaluation_limit(self) -> int:
        """A last resort: 100 gradients for each coordinate, with five more of both to spare."""
        return 100 * (len(self.free) + 5) ** 2

    def initial(self, run: Run) -> LocalSnapshot:
        point = self.box.snapped(self.box.encode(self.x0))
        units = extents(self.box, point)[self.free]
        s = LocalSnapshot(iteration=-1, run=run, point=point, batch=point[None], units=units)
        home = point if self.home is None else self.home
        return self._ask_for_point_and_gradient(s.changed(home=home.copy()))

    def propose(self, snapshot: LocalSnapshot) -> tuple[Array, Any]:
        return snapshot.batch, None

    def advance_with(
        self, snapshot: LocalSnapshot, genes: Array, extra: Any, found: Evaluation
    ) -> LocalSnapshot:
        return self.advance(snapshot, genes, found.excesses, found.values, found.violations)

    def select(
        self, snapshot: LocalSnapshot, genes: Array, extra: Any, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        """`extra` holds the constraints' excesses, if the caller has them already."""
        excesses = self.problem.excesses(genes) if extra is None else extra
        s, costs = snapshot, self.problem.sign * values
        outputs = np.concatenate((costs[:, None], excesses), axis=1)
        if len(s.outputs) not in (0, outputs.shape[1]):  # Calls that failed gave no `Result`.
            outputs = np.full((len(genes), len(s.outputs)), np.nan)
        if excesses.size and not s.best_cost < math.inf:
            # An objective is often undefined outside its constraints, so follow those alone.
            if not (outputs[:, 0] < math.inf).any():
                outputs[:, 0] = 0.0
            elif len(s.outputs):
                return {"status": Status.EXHAUSTED}
        if not len(s.outputs):
            s, genes, outputs = s.changed(outputs=outputs[0]), genes[1:], outputs[1:]
        if not self.box.bounded and (outputs[violations[-len(outputs) :] == 0, 0] == -np.inf).any():
            return {"status": Status.DIVERGED}
        if not all(map(math.isfinite, s.outputs.tolist())) or s.evaluations > self.evaluation_limit:
            return {"status": Status.EXHAUSTED}
        with np.errstate(all="ignore"):
            changes = abs(outputs[:, 0] - s.outputs[0]).tolist()
            if finer := [change for change in changes if 0 < change < s.finest]:
                s = s.changed(finest=min(finer))
            s = self._polled(s, genes, outputs) if s.reach else self._iterate(s, genes, outputs)
            if s.status == CONVERGED and not s.reach:
                s = self._reopen_if_misscaled(s)
            if s.status == CONVERGED and not s.reach and self._may_have_missed_a_slope(s):
                s = self._ask_for_poll(s, _FIRST_POLL)
        if s.status == CONVERGED and s.is_on_a_step:
            s = s.changed(status=Status.EXHAUSTED)
        old, new = vars(snapshot), vars(s)
        return {name: new[name] for name in _OWN_FIELDS if new[name] is not old[name]}

    def _iterate(self, s: LocalSnapshot, genes: Floats, outputs: Floats) -> LocalSnapshot:
        """Carry the iteration on until it needs another batch."""
        try:
            if s.trials is not None:
                trials = s.trials.copy()
                trials[-1, 1:] = outputs[0]
                return self._continue_line_search(s, trials)
            n = len(self.free)
            steps, changes = (genes[:n] - s.point).take(self.free, axis=1), outputs - s.outputs
            jacobian = jacobian_from(steps, changes[:n], s.units)
            if not np.count_nonzero(changes[:n, 0]):
                s = s.changed(blind=True)
            if len(genes) > n and changes[n, 0] < 0:
                outside = s.changed(point=genes[n], outputs=outputs[n], jacobian=jacobian)
                if self._nearly_feasible(outside):
                    return self._move_outward(outside, abs(changes[:n, 0]).max() > -changes[n, 0])
            s = self._update_model(s, jacobian) if len(s.factor) else self._first_model(s, jacobian)
            return self._choose_direction(s)
        except np.linalg.LinAlgError:
            return self._set_back(s)

    # 1. Finite differences

    def _ask_for_point_and_gradient(self, s: LocalSnapshot) -> LocalSnapshot:
        return s.changed(batch=np.vstack([s.point, self._ask_for_gradient(s).batch]))

    def _ask_for_gradient(self, s: LocalSnapshot) -> LocalSnapshot:
        """Propose points close to `point`, one along each of a full set of directions."""
        x, (low, high) = s.point[self.free], self.limits
        widths = difference_widths(x, low, high, s.units, s.precision)
        has_model = len(s.factor) and not (s.setbacks or len(s.outputs) > 1)
        steps = conjugate_steps(s.factor, self._cost_error(s), widths) if has_model else None
        if steps is None or not (abs(steps) <= np.minimum(high - x, x - low)).all():
            steps = axis_steps(x, high, widths)
        probes = self._moved(s, steps)
        if (
            not self.box.bounded
            and (afield := remoteness(self.box, s.home, s.point) > _AFIELD).any()
        ):
            factor = _BEYOND if self._has_run_away(s, s.point) else _OUTWARD
            outward = np.where(afield, s.home + factor * (s.point - s.home), s.point)
            probes = np.vstack([probes, self.box.snapped(np.clip(outward, -FAR, FAR))])
        return s.changed(batch=probes, trials=None)

    def _cost_error(self, s: LocalSnapshot) -> float:
        """The likely error in the cost, from its own rounding and from that of the point."""
        from_point = EPSILON * float(abs(s.jacobian[0]).dot(abs(s.point[self.free])))
        return from_point + s.precision * abs(float(s.outputs[0]))

    # 2. The BFGS model

    def _first_model(self, s: LocalSnapshot, jacobian: Floats) -> LocalSnapshot:
        """A Hessian that is a multiple of the identity, in units."""
        steepness = math.hypot(*jacobian[0] * s.units) or abs(s.outputs[0]) or 1.0
        # A bold model oversteps curved constraints.
        bold = len(s.outputs) == 1 and len(self.free) <= _MOST_BOLD_COORDINATES
        factor = np.diag(s.units * math.sqrt((_BOLDNESS if bold else 1.0) / steepness))
        weights = np.zeros(len(jacobian))
        return s.changed(jacobian=jacobian, factor=factor, gain=math.inf, weights=weights)

    def _update_model(self, s: LocalSnapshot, jacobian: Floats) -> LocalSnapshot:
        changes, binding = jacobian - s.jacobian, np.count_nonzero(s.multipliers)
        change = changes[0] + s.multipliers @ changes[1:] if binding else changes[0]  # Lagrangian's
        factor = bfgs_update(s.factor, s.direction, change, self_scaling=not binding)
        return s.changed(jacobian=jacobian, factor=factor)

    def _credible_share(self, s: LocalSnapshot) -> float:
        """The share of the model's step that the last step's length and gain make credible."""
        gradient = s.jacobian[0] @ s.factor
        if len(s.outputs) > 1 or not np.count_nonzero(gradient):
            return 1.0
        reach = (
            max(1.0, np.hypot.reduce(s.direction / s.units)) if s.gain < math.inf else _FIRST_REACH
        )
        length = np.hypot.reduce(s.factor @ gradient / s.units)
        return float(min(1.0, _CREDIBLE_GAIN * s.gain / (gradient @ gradient), reach / length))

    # 3. The quadratic subproblem

    def _choose_direction(self, s: LocalSnapshot) -> LocalSnapshot:
        """Head for the optimum of the model, or else for the feasible region."""
        if s.setbacks and s.gain == math.inf and not s.feasible:
            return self._restore(s)
        if s.setbacks > 1:
            return s.changed(status=CONVERGED)
        factor = s.factor * math.sqrt(self._credible_share(s))
        found = self._subproblem(s, s.jacobian[0], factor, s.excesses)
        if found is None:
            return self._set_back(s) if s.feasible else self._restore(s)
        # Powell's rule: a weight rises at once, and falls by halves.
        needed = _PENALTY * found.multipliers
        weights = np.concatenate(([1.0], np.maximum(needed, (needed + s.weights[1:]) / 2)))
        s = s.changed(multipliers=found.multipliers, weights=weights)
        return self._begin_line_search(s, found.direction)

    def _subproblem(
        self, s: LocalSnapshot, gradient: Floats, factor: Floats, excesses: Floats
    ) -> Solution | None:
        """A model's best step within the bounds and the linearised constraints."""
        x, (low, high) = s.point[self.free], self.limits
        normals = np.concatenate([s.jacobian[1:] @ factor, factor, -factor])
        # Aim just inside, since points that close in from outside are never feasible.
        margins = self._margins(s) if len(excesses) else excesses
        for side in _SIDES if len(excesses) else (1,):
            slack = np.concatenate((-side * margins - excesses, high - x, x - low))
            if found := solve_subproblem(gradient @ factor, normals, slack):
                return Solution(factor @ found.direction, found.multipliers[: len(excesses)])
        return None

    def _margins(self, s: LocalSnapshot) -> Floats:
        sizes: Floats = abs(s.jacobian[1:]) @ (abs(s.point[self.free]) + s.units)
        return _MARGIN * sizes

    # 4. The line search

    def _begin_line_search(self, s: LocalSnapshot, direction: Floats) -> LocalSnapshot:
        slope = float(s.merit_change(s.jacobian @ direction))
        noise = self._cost_error(s) + (len(s.excesses) and s.weights[1:] @ self._margins(s))
        if abs(slope) <= noise and s.feasible and s.jacobian[0].any():
            return s.changed(status=CONVERGED)
        s = s.changed(direction=direction, slope=slope)
        if not -math.inf < slope < 0:
            return self._set_back(s)
        return self._ask_for_trial(s, np.empty((0, 1 + len(s.outputs))), 1.0)

    def _ask_for_trial(self, s: LocalSnapshot, trials: Floats, length: float) -> LocalSnapshot:
        trials = np.concatenate((trials, [[length] * trials.shape[1]]))
        return s.changed(trials=trials, batch=self._moved(s, length * s.direction[None]))

    def _continue_line_search(self, s: LocalSnapshot, trials: Floats) -> LocalSnapshot:
        """Try another point on the line, or move to the best so far."""
        lengths, outputs = trials[:, 0], trials[:, 1:]
        changes = self._merit_changes(s, outputs)
        # A step that ends on a constraint is as long as it should be.
        refine = (outputs[-1, 1:] > 0).any() if s.restoring else not np.count_nonzero(s.multipliers)
        length = next_length(lengths, changes, s.slope, bool(refine))
        if length is not None and len(trials) < _MOST_TRIALS:
            following = self._ask_for_trial(s, trials, length)
            measurable = -s.slope * length > s.weights[0] * self._cost_error(s)
            if measurable and np.count_nonzero(following.batch != s.batch):
                return following
        best = changes.argmin()
        return self._move(s, lengths[best], outputs[best].copy(), gain=-float(changes[best]))

    def _merit_changes(self, s: LocalSnapshot, outputs: Floats) -> Floats:
        """The change in merit at each trial; infinite at those that must not be taken."""
        changes: Floats = s.merit_change(outputs - s.outputs)
        changes[~np.isfinite(changes)] = math.inf
        if s.setbacks and not self.box.bounded:
            # With no bounds to hold it, the merit may fall for ever outside the constraints.
            leeway = abs(s.jacobian[1:]) @ s.units / _LEASH
            changes[(outputs[:, 1:] > np.maximum(s.excesses, leeway)).any(axis=1)] = math.inf
        return changes

    def _move(self, s: LocalSnapshot, length: float, outputs: Floats, gain: float) -> LocalSnapshot:
        """End the iteration at the line's best trial, if that is a gain."""
        point = self._moved(s, length * s.direction[None])[0].copy()
        step = (point - s.point)[self.free]
        if not (gain > 0 and np.count_nonzero(step)):
            arrived = s.feasible and (abs(s.direction) < _ARRIVED * s.units).all()
            return s.changed(status=CONVERGED) if arrived else self._set_back(s)
        if not self.box.bounded and self._has_run_away(s, point) and not self._nearly_feasible(s):
            return self._back_to_best(s)
        gain = math.inf if s.restoring else gain
        s = s.changed(point=point, outputs=outputs, direction=step, gain=gain)
        return self._ask_for_gradient(s)

    def _moved(self, s: LocalSnapshot, steps: Floats) -> Floats:
        """The genes after each row of `steps` from `point`, within the bounds."""
        if len(self.free) == len(s.point):
            return self.box.snapped(s.point + steps)
        genes = np.tile(s.point, (len(steps), 1))
        genes[:, self.free] += steps
        return self.box.snapped(genes)

    # Restoration, and other ways out of trouble

    def _restore(self, s: LocalSnapshot) -> LocalSnapshot:
        """Drop the model and the cost, and begin a line search towards the feasible region."""
        axes, broken = np.diag(s.units), s.excesses > 0
        for share in _RELAXATIONS:
            aims = np.where(broken, share * s.excesses, s.excesses)
            if found := self._subproblem(s, 0 * s.units, axes, aims):
                break
        else:
            # Not all the broken constraints can gain at once, so go down their total violation.
            uphill = s.jacobian[1:][broken].sum(axis=0)
            uphill *= _FIRST_REACH / np.hypot.reduce(uphill * s.units)
            found = self._subproblem(s, uphill, axes, np.where(broken, -math.inf, s.excesses))
        s = s.changed(factor=_nothing(), weights=np.append(0.0, np.ones(len(broken))))
        return self._set_back(s) if found is None else self._begin_line_search(s, found.direction)

    def _set_back(self, s: LocalSnapshot) -> LocalSnapshot:
        """Start afresh with wider differences; the second time, only to regain feasibility."""
        if s.setbacks >= (1 if s.feasible else 2):
            return s.changed(status=CONVERGED)
        return self._ask_for_gradient(s.changed(setbacks=s.setbacks + 1, factor=_nothing()))

    def _has_run_away(self, s: LocalSnapshot, point: Floats) -> bool:
        return bool(remoteness(self.box, s.home, point).max() > RUNAWAY)

    def _nearly_feasible(self, s: LocalSnapshot) -> bool:
        return bool((s.excesses <= self._margins(s) / math.sqrt(EPSILON)).all())

    def _move_outward(self, s: LocalSnapshot, is_too_narrow: bool) -> LocalSnapshot:
        """Go on from a better point further out. Only such a point shows divergence.

        A valley `is_too_narrow` to follow once a difference across it outweighs the step's gain.
        """
        if remoteness(self.box, s.home, s.point).max() > (RUNAWAY if is_too_narrow else _HORIZON):
            return s.changed(status=Status.DIVERGED)
        return self._afresh(s)

    def _afresh(self, s: LocalSnapshot) -> LocalSnapshot:
        units = extents(self.box, s.point)[self.free]
        s = s.changed(units=units, setbacks=0, blind=False, reach=0.0, factor=_nothing())
        return self._ask_for_gradient(s)

    def _may_have_missed_a_slope(self, s: LocalSnapshot) -> bool:
        """Rounding hides one if the values are coarse, or the units far too small."""
        return bool(s.setbacks and len(s.outputs) == 1 and (s.blind or not self.box.bounded))

    def _ask_for_poll(self, s: LocalSnapshot, reach: float) -> LocalSnapshot:
        """Propose a step each way along each axis."""
        steps = np.diag(reach * s.units)
        batch = self.box.snapped(self._moved(s, np.vstack([steps, -steps])).clip(-FAR, FAR))
        return s.changed(status=RUNNING, reach=reach, batch=batch, trials=None)

    def _polled(self, s: LocalSnapshot, genes: Floats, outputs: Floats) -> LocalSnapshot:
        """Poll wider while the cost falls or is level. A gain takes back the setbacks."""
        changes = np.nan_to_num(outputs[:, 0] - s.outputs[0], nan=math.inf)
        best, error = changes.argmin(), _MARGIN * abs(s.outputs[0])
        if fell := changes[best] < -error:
            s = s.changed(point=genes[best].copy(), outputs=outputs[best].copy(), setbacks=0)
        if (fell or changes.max() <= error) and s.reach < (1 if self.box.bounded else _HORIZON):
            return self._ask_for_poll(s, _POLL_GROWTH * s.reach)
        return s.changed(status=CONVERGED) if s.setbacks else self._afresh(s)

    def _back_to_best(self, s: LocalSnapshot) -> LocalSnapshot:
        """The cost has only fallen by leaving the constraints far behind."""
        if s.setbacks:
            return s.changed(status=CONVERGED)
        point = self.box.encode(s.best)
        s = s.changed(point=point, outputs=_nothing(), factor=_nothing(), setbacks=1, trials=None)
        return self._ask_for_point_and_gradient(s)

    def _reopen_if_misscaled(self, s: LocalSnapshot) -> LocalSnapshot:
        """Start afresh if the units were far off, as they are where 1e10 stands for no bound."""
        sizes = np.minimum(np.maximum(abs(s.point), 1.0), self.box.high / 2 - self.box.low / 2)
        sizes = sizes[self.free]
        misfits = (s.units / _MISFIT > sizes) | (s.units < sizes / _MISFIT)
        if not misfits.any():
            return s
        units = np.where(misfits, sizes, s.units)
        s = s.changed(status=RUNNING, units=units, setbacks=0, blind=False, factor=_nothing())
        return self._ask_for_gradient(s)


def real_coordinates(space: Space) -> Ints:
    """The indices of the genes that a local search can move."""
    if not isinstance(space, Box):
        return np.empty(0, np.int64)
    return np.flatnonzero((space.low < space.high) & ~space.discrete)


def remoteness(box: Box, home: Floats, genes: Floats) -> Floats:
    """How far each gene is from `home`, in the units that held there."""
    return abs(genes / 2 - home / 2) / np.maximum(extents(box, home), 1.0) * 2


def extents(box: Box, genes: Floats) -> Floats:
    """A length for each coordinate: half its range, or if it has no bounds, the size of `genes`."""
    radii = box.high / 2 - box.low / 2
    largest = abs(genes).max() or 1.0
    sizes = np.where(genes == 0, largest, np.maximum(abs(genes), _LEAST_EXTENT * largest))
    return np.where(radii < math.inf, radii, sizes)
