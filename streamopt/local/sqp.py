"""A quasi-Newton local search on finite differences, within bounds and constraints.

It is sequential quadratic programming (Powell 1978), which is BFGS where nothing binds. A step
evaluates either all the differences of one gradient, or one point of a line search. Differences
are taken along conjugate directions, so that ill-conditioning costs them no accuracy.
"""

import math
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.population import PopulationMethod
from streamopt.core.search import SearchSnapshot
from streamopt.core.snapshot import CONVERGED, RUNNING, Run, Status
from streamopt.local.quasi_newton import descent, next_length, updated
from streamopt.objectives.problem import total_violation
from streamopt.spaces.box import Box
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, Ints

_EPSILON = 2.0**-52
_COARSE = 2.0**-22
"""The precision to assume once differences at full precision have misled: that of float32."""

_BOLDNESS = 1e3
"""The first model's step, in units. BFGS soon mends too low a curvature, but not too high."""

_FIRST_REACH = 0.1
_MISFIT = 1e3
"""Units this many times off the size of the point are not trusted to end a search."""

_RUNAWAY = 1e18
_MOST_TRIALS = 12


def _nothing() -> Floats:
    return np.empty(0)


@attrs.frozen(slots=False, kw_only=True)
class LocalSnapshot(SearchSnapshot):
    """The state of a local search. Vectors other than genes cover the real coordinates only.

    Attributes:
        point: The genes from which the search goes on. They may break the constraints.
        outputs: The cost at `point`, then each constraint's excess.
        batch: The genes to evaluate next.
        units: A typical length for each coordinate.
        setbacks: How often the search has had to start afresh.
        jacobian: The derivatives of the outputs, where they were last measured.
        factor: A square root of the inverse Hessian; empty if there is no model yet.
        direction: The line being searched, or else the step last taken.
        slope: The derivative of the merit along that line.
        gain: How far the merit fell in the model's last step.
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
    setbacks: int = attrs.field(default=0, repr=False)
    jacobian: Floats = attrs.field(factory=_nothing, repr=False)
    factor: Floats = attrs.field(factory=_nothing, repr=False)
    direction: Floats = attrs.field(factory=_nothing, repr=False)
    slope: float = attrs.field(default=-math.inf, repr=False)
    gain: float = attrs.field(default=math.inf, repr=False)
    trials: Floats | None = attrs.field(default=None, repr=False)
    multipliers: Floats = attrs.field(factory=_nothing, repr=False)
    weights: Floats = attrs.field(factory=_nothing, repr=False)

    @property
    def feasible(self) -> bool:
        """Whether `point` keeps to the constraints."""
        return not (self.outputs[1:] > 0).any()

    @property
    def precision(self) -> float:
        """The relative error that the outputs are taken to have."""
        return _COARSE if self.setbacks else _EPSILON

    def merit_change(self, changes: Floats) -> Any:
        """The change in merit if the outputs change so, or by each row of `changes`."""
        excesses = self.outputs[1:]
        worse = np.maximum(excesses + changes[..., 1:], 0.0) - np.maximum(excesses, 0.0)
        return self.weights[0] * changes[..., 0] + worse @ self.weights[1:]


@attrs.frozen(slots=False, eq=False)
class LocalSearch(PopulationMethod[LocalSnapshot]):
    """The search from `x0`, which moves real coordinates and leaves the others as they are."""

    name: ClassVar[str] = "local_search"
    snapshot_type: ClassVar[type[LocalSnapshot]] = LocalSnapshot

    x0: Any = attrs.field(default=None, kw_only=True)
    box: Box = attrs.field(init=False, repr=False)
    free: Ints = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        free = real_coordinates(self.problem.space)
        checks.fits_in_memory("a local search", 80 * len(free) ** 2, "search fewer coordinates")
        vars(self).update(box=self.problem.space, free=free)

    def initial(self, run: Run) -> LocalSnapshot:
        point = self.box.snapped(self.box.encode(self.x0))
        units = extents(self.box, point)[self.free]
        s = LocalSnapshot(iteration=-1, run=run, point=point, batch=point[None], units=units)
        return self._begun(s)

    def propose(self, snapshot: LocalSnapshot) -> tuple[Array, Any]:
        return snapshot.batch, None

    def step(self, snapshot: LocalSnapshot) -> LocalSnapshot:
        genes = snapshot.batch
        values, excesses = self.problem.values(genes), self.problem.excesses(genes)
        return self.advance(snapshot, genes, excesses, values, total_violation(excesses))

    def select(
        self, snapshot: LocalSnapshot, genes: Array, extra: Any, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        """`extra` holds the constraints' excesses, if the caller has them already."""
        excesses = self.problem.excesses(genes) if extra is None else extra
        s, outputs = snapshot, np.hstack([self.problem.sign * values[:, None], excesses])
        if self.problem.constraints and not s.best_cost < math.inf:
            # An objective is often undefined outside its constraints, so follow those alone.
            valid = outputs[:, 0] < math.inf
            if not valid.any():
                outputs[:, 0] = 0.0
            elif len(s.outputs):
                return {"status": CONVERGED}
        if not len(s.outputs):
            s, genes, outputs = s.changed(outputs=outputs[0]), genes[1:], outputs[1:]
        if not np.isfinite(s.outputs).all() or s.evaluations > 100 * (len(self.free) + 5) ** 2:
            return {"status": CONVERGED}
        with np.errstate(all="ignore"):
            try:
                if s.trials is None:
                    s = self._aimed(self._with_gradient(s, genes, outputs))
                else:
                    s = self._tried(s, np.vstack([s.trials[:-1], [s.trials[-1, 0], *outputs[0]]]))
            except np.linalg.LinAlgError:
                s = self._set_back(s)
        return vars(self._rescaled(s) if s.status == CONVERGED else s).copy()

    def _rescaled(self, s: LocalSnapshot) -> LocalSnapshot:
        """Start afresh if the units were far off, as they are where 1e10 stands for no bound."""
        sizes = np.minimum(np.maximum(abs(s.point), 1.0), self.box.high / 2 - self.box.low / 2)
        sizes = sizes[self.free]
        misfits = (s.units / _MISFIT > sizes) | (s.units < sizes / _MISFIT)
        if not misfits.any():
            return s
        units = np.where(misfits, sizes, s.units)
        return self._differencing(
            s.changed(status=RUNNING, units=units, setbacks=0, factor=_nothing())
        )

    def _begun(self, s: LocalSnapshot) -> LocalSnapshot:
        """Propose `point` itself, and its differences."""
        return s.changed(batch=np.vstack([s.point, self._differencing(s).batch]))

    def _differencing(self, s: LocalSnapshot) -> LocalSnapshot:
        """Propose points close to `point`, one along each of a full set of directions."""
        x, low, high = s.point[self.free], self.box.low[self.free], self.box.high[self.free]
        widths = np.sqrt(s.precision + _EPSILON * abs(x) / s.units) * s.units
        widths = np.minimum(np.maximum(widths, 1e3 * _EPSILON * abs(x)), high / 4 - low / 4)
        steps = np.diag(np.where(x + widths <= high, widths, -widths))
        if len(s.factor) and not (s.setbacks or self.problem.constraints):
            # This length balances the error of rounding against that of curvature.
            conjugate = s.factor.T * (4 * math.sqrt(self._errors(s)[0]))
            reach = (abs(conjugate) / widths).max(axis=1, keepdims=True)
            conjugate *= np.clip(reach, 1e-5, 10) / reach
            if (abs(conjugate) <= np.minimum(high - x, x - low)).all():
                steps = conjugate
        probes = np.tile(s.point, (len(x), 1))
        probes[:, self.free] = np.clip(x + steps, low, high)
        return s.changed(batch=probes, trials=None)

    def _with_gradient(self, s: LocalSnapshot, probes: Floats, outputs: Floats) -> LocalSnapshot:
        steps, differences = (probes - s.point)[:, self.free], outputs - s.outputs
        differences[~np.isfinite(differences)] = 0.0
        jacobian = np.linalg.solve(steps / s.units, differences).T / s.units
        if len(s.factor):
            change = np.append(1.0, s.multipliers) @ (jacobian - s.jacobian)
            factor = updated(s.factor, s.direction, change, rescale=not s.multipliers.any())
            return s.changed(jacobian=jacobian, factor=factor)
        steepness = math.hypot(*jacobian[0] * s.units) or abs(s.outputs[0]) or 1.0
        # A bold model takes a step for each coordinate to mend, and oversteps curved constraints.
        boldness = 1.0 if self.problem.constraints or len(self.free) > 30 else _BOLDNESS
        factor = np.diag(s.units * math.sqrt(boldness / steepness))
        weights = np.zeros(len(jacobian))
        return s.changed(jacobian=jacobian, factor=factor, gain=math.inf, weights=weights)

    def _aimed(self, s: LocalSnapshot) -> LocalSnapshot:
        """Begin a line search towards the optimum of the quadratic model."""
        if s.setbacks and s.gain == math.inf and not s.feasible:
            return self._restoring(s)
        if s.setbacks > 1:
            return s.changed(status=CONVERGED)
        factor = s.factor * math.sqrt(1.0 if self.problem.constraints else self._caution(s))
        found = self._descent(s, s.jacobian[0], factor, s.outputs[1:])
        if found is None:
            return self._set_back(s) if s.feasible else self._restoring(s)
        direction, multipliers = found
        needed = 1.5 * multipliers
        penalties = np.maximum(needed, (needed + s.weights[1:]) / 2)
        s = s.changed(multipliers=multipliers, weights=np.append(1.0, penalties))
        return self._searching(s, direction)

    def _caution(self, s: LocalSnapshot) -> float:
        """The share of the model's step that the last step's length and gain make credible."""
        whitened = s.jacobian[0] @ s.factor
        if not whitened.any():
            return 1.0
        reach = max(1.0, math.hypot(*s.direction / s.units)) if s.gain < math.inf else _FIRST_REACH
        length = np.hypot.reduce(s.factor @ whitened / s.units)
        return float(min(1.0, 2.5 * s.gain / (whitened @ whitened), reach / length))

    def _restoring(self, s: LocalSnapshot) -> LocalSnapshot:
        """Drop the model and the cost, and begin a line search towards the feasible region."""
        axes, excesses = np.diag(s.units), s.outputs[1:]
        found = self._descent(s, 0 * s.units, axes, excesses)
        if found is None:
            # The linearised constraints contradict each other, so go down their total violation.
            uphill = s.jacobian[1:][excesses > 0].sum(axis=0)
            uphill *= _FIRST_REACH / np.hypot.reduce(uphill * s.units)
            found = self._descent(s, uphill, axes, np.where(excesses > 0, -math.inf, excesses))
        s = s.changed(factor=_nothing(), weights=np.append(0.0, np.ones(len(excesses))))
        return self._set_back(s) if found is None else self._searching(s, found[0])

    def _descent(
        self, s: LocalSnapshot, gradient: Floats, factor: Floats, excesses: Floats
    ) -> tuple[Floats, Floats] | None:
        """A model's best step within bounds and linearised constraints, and their multipliers."""
        x = s.point[self.free]
        to_bounds = np.append(self.box.high[self.free] - x, x - self.box.low[self.free])
        normals = np.concatenate([s.jacobian[1:] @ factor, factor, -factor])
        # Aim just inside, since points that close in from outside are never feasible. Where
        # limits face each other there is no inside, and rounding may even leave no edge.
        for side in (1, 0, -1) if len(excesses) else (1,):
            room = np.append(-excesses - side * self._margins(s), to_bounds)
            if found := descent(gradient @ factor, normals, room):
                return factor @ found[0], found[1][: len(excesses)]
        return None

    def _searching(self, s: LocalSnapshot, direction: Floats) -> LocalSnapshot:
        slope = float(s.merit_change(s.jacobian @ direction))
        noise = self._errors(s)[0] + s.weights[1:] @ self._margins(s)
        if s.feasible and s.jacobian[0].any() and abs(slope) <= noise:
            return s.changed(status=CONVERGED)
        s = s.changed(direction=direction, slope=slope)
        if not -math.inf < slope < 0:
            return self._set_back(s)
        return self._trying(s, np.empty((0, 1 + len(s.outputs))), 1.0)

    def _trying(self, s: LocalSnapshot, trials: Floats, length: float) -> LocalSnapshot:
        trials = np.vstack([trials, np.full(trials.shape[1], length)])
        return s.changed(trials=trials, batch=self._along(s, length)[None])

    def _tried(self, s: LocalSnapshot, trials: Floats) -> LocalSnapshot:
        """Try another point on the line, or move to the best so far."""
        changes = s.merit_change(trials[:, 1:] - s.outputs)
        changes[~np.isfinite(changes)] = math.inf
        if s.setbacks and not self.box.bounded:
            # With no bounds to hold it, the merit may fall for ever outside the constraints.
            strayed = trials[:, 2:] > np.maximum(s.outputs[1:], abs(s.jacobian[1:]) @ s.units / 10)
            changes[strayed.any(axis=1)] = math.inf
        # A step that ends on a constraint is as long as it should be.
        refine = not s.multipliers.any() if s.weights[0] else bool((trials[-1, 2:] > 0).any())
        length = next_length(trials[:, 0], changes, s.slope, refine)
        if length is not None and len(trials) < _MOST_TRIALS:
            following = self._trying(s, trials, length)
            measurable = -s.slope * length > s.weights[0] * self._errors(s)[0]
            if measurable and (following.batch != s.batch).any():
                return following
        best = changes.argmin()
        point = self._along(s, trials[best, 0])
        step = (point - s.point)[self.free]
        if not (changes[best] < 0 and step.any()):
            arrived = s.feasible and (abs(s.direction) < 1e-10 * s.units).all()
            return s.changed(status=CONVERGED) if arrived else self._set_back(s)
        if not self.box.bounded and (abs(step) > _RUNAWAY * np.maximum(s.units, 1.0)).any():
            return self._ran_away(s)
        outputs, gain = trials[best, 1:].copy(), -float(changes[best])
        gain = gain if s.weights[0] else math.inf
        return self._differencing(
            s.changed(point=point, outputs=outputs, direction=step, gain=gain)
        )

    def _ran_away(self, s: LocalSnapshot) -> LocalSnapshot:
        """Diverge, unless the cost only fell by leaving the constraints far behind."""
        if (s.outputs[1:] <= self._margins(s) / math.sqrt(_EPSILON)).all():
            return s.changed(status=Status.DIVERGED)
        if s.setbacks:
            return s.changed(status=CONVERGED)
        point = self.box.encode(s.best)
        s = s.changed(point=point, outputs=_nothing(), factor=_nothing(), setbacks=1, trials=None)
        return self._begun(s)

    def _set_back(self, s: LocalSnapshot) -> LocalSnapshot:
        """Start afresh with wider differences; the second time, only to regain feasibility."""
        if s.setbacks > (not s.feasible):
            return s.changed(status=CONVERGED)
        return self._differencing(s.changed(setbacks=s.setbacks + 1, factor=_nothing()))

    def _along(self, s: LocalSnapshot, length: float) -> Floats:
        genes = s.point.copy()
        genes[self.free] += length * s.direction
        return self.box.snapped(genes)

    def _errors(self, s: LocalSnapshot) -> Floats:
        """The likely error in each output, from its own rounding and from that of the point."""
        errors: Floats = _EPSILON * (abs(s.jacobian) @ abs(s.point[self.free]))
        return errors + s.precision * abs(s.outputs)

    def _margins(self, s: LocalSnapshot) -> Floats:
        margins: Floats = abs(s.jacobian[1:]) @ (abs(s.point[self.free]) + s.units)
        return 256 * _EPSILON * margins


def real_coordinates(space: Any) -> Ints:
    """The indices of the genes that a local search can move."""
    if not isinstance(space, Box):
        return np.empty(0, np.int64)
    return np.flatnonzero((space.low < space.high) & ~space.discrete)


def extents(box: Box, genes: Floats) -> Floats:
    """A length for each coordinate: half its range, or if it has no bounds, the size of `genes`."""
    radii = box.high / 2 - box.low / 2
    largest = abs(genes).max() or 1.0
    sizes = np.where(genes == 0, largest, np.maximum(abs(genes), 1e-3 * largest))
    return np.where(radii < math.inf, radii, sizes)
