"""One problem definition, which serves every optimiser."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import attrs
import numpy as np

from streamopt.objectives.calling import Function, Objective, as_objective
from streamopt.objectives.constraints import Constraint, Constraints, as_constraints
from streamopt.objectives.recording import Trial, ledger, recording
from streamopt.objectives.results import Evaluation, Result, packed, total_violation, unpacked
from streamopt.spaces.box import Box
from streamopt.spaces.dimensions import Choice
from streamopt.spaces.reading import SpaceLike, as_space
from streamopt.spaces.space import Space
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats
from streamopt.support.inputs import aligned, in_order
from streamopt.support.values import brief, described

_AS_IT_IS = contextlib.nullcontext()


def _told(candidate: Any) -> None:
    """Stands, in messages, for an objective that the user calls."""


def _optional_objective(function: Function | None) -> Objective | None:
    return None if function is None else as_objective(function)


def direction(maximize: bool | None) -> bool:
    """`maximize=` as a flag, where None means the default: to minimise."""
    return maximize is not None and checks.flag("maximize", maximize)


@attrs.frozen(slots=False, eq=False)
class Problem:
    """An objective over a space, with its constraints and direction.

    Attributes:
        objective: A function of one candidate, or None for a run driven by ask and tell.
        space: Pairs of bounds, a list or dict of dimensions, `Bits` or `Permutation`.
        constraints: Functions with g(x) <= 0 where feasible, or SciPy's constraints.
        maximize: Whether higher values are better.
        data: A digest of the data behind the objective, so that `resume` can refuse another's.
    """

    objective: Objective | None = attrs.field(converter=_optional_objective)
    space: Space = attrs.field(converter=as_space)
    constraints: tuple[Constraint, ...] = attrs.field(
        default=(), converter=as_constraints, kw_only=True
    )
    maximize: bool = attrs.field(default=False, converter=direction, kw_only=True)
    data: str = attrs.field(default="", kw_only=True, repr=False)

    @property
    def sign(self) -> float:
        """The factor that turns values into costs, where lower is better."""
        return -1.0 if self.maximize else 1.0

    @functools.cached_property
    def traits(self) -> tuple[tuple[str, str], ...]:
        """What the space's digest leaves out, and a run must still keep to."""
        space, traits = self.space, {"number of constraints": str(len(self.constraints))}
        if isinstance(space, Box) and space.names:
            for name, each in zip(space.names, space.dimensions, strict=True):
                if isinstance(each, Choice):
                    traits[f"list of options for {name!r}"] = described(each.options)
        return tuple(traits.items())

    @functools.cached_property
    def guards(self) -> tuple[Constraint, ...]:
        """The constraints outside which the objective is never called, and counts as NaN."""
        return tuple(filter(None, (each.guard() for each in self.constraints)))

    def measure(self, candidate: Any, nudge: float = 0.0) -> Floats:
        """The values and then the violation of one candidate, after a relative move of `nudge`."""
        genes = self.space.encode(candidate, "the saved best")[None]
        if nudge and isinstance(self.space, Box):
            genes = self.space.snapped(genes * (1 + nudge))
        problem = self
        if nudge and self.objective:  # This look is for noise, which a cache would hide.
            layers = tuple(each for each in self.objective.layers if not hasattr(each, "begin_run"))
            problem = attrs.evolve(self, objective=attrs.evolve(self.objective, layers=layers))
        with recording(None):
            values, violations, *_ = problem.evaluate(genes, several=True)
        return np.append(values, violations)

    def evaluate(self, genes: Array, several: bool = False) -> Evaluation:
        """Values, violations, excesses and extras for rows of genes, from one call for each.

        The values have shape (n,), or perhaps (n, m) if `several`.
        """
        if ledger() is not None:
            with recording(None):  # The functions may run optimisers of their own.
                evaluation = self.evaluate(genes, several)
            self.record(genes, evaluation)
            return evaluation
        if not (self.constraints and self.objective and self._store):
            return self.judged(genes, self._results(genes), several)
        # The constraints come first, so that a kill leaves no stored trial without its violation.
        excesses, candidates = self.excesses(genes), self.objective.candidates(self.space, genes)
        with self._store.knowing(candidates, total_violation(excesses)):
            return self.judged(genes, self._results(genes), several, excesses)

    def judged(
        self, genes: Array, results: Array, several: bool = False, excesses: Floats | None = None
    ) -> Evaluation:
        """`evaluate`, given what the objective has returned, as `Objective.many` packs it."""
        if self.constraints:
            excesses = self.excesses(genes) if excesses is None else excesses
            violations = total_violation(excesses)
        else:
            violations, excesses = np.zeros(len(genes)), np.empty((len(genes), 0))
        if results.dtype.hasobject:
            values, broken, reported, extras = unpacked(results)
            violations, excesses = violations + broken, np.hstack([excesses, reported])
        else:
            values, extras = results, ()
        if values.ndim != 1 and not several:
            raise self._too_many(values)
        return Evaluation(values, violations, excesses, extras)

    def told(
        self, genes: Array, values: Any, violations: Any = None, several: bool = False
    ) -> Evaluation:
        """`evaluate`, given a user's own numbers or `Result`s, and any further violations."""
        if violations is not None:
            values, violations = aligned(values=values, violations=violations)
        reader, count = self.objective or Objective(_told), len(genes)
        if isinstance(values, Result):
            results = reader.split(values, count)
        elif np.iterable(values) and any(issubclass(kind, Result) for kind in {*map(type, values)}):
            if len(results := packed([*map(reader.checked, in_order("values", values))])) != count:
                raise ValueError(
                    f"values has {len(results)} results, but there are {count} candidates"
                )
        else:
            results = checks.one_each("values", values, count, several)
        found = self.judged(genes, results, several)
        if violations is None:
            return found
        further = checks.one_each("violations", violations, count, several=True)
        broken = total_violation(further if further.ndim == 2 else further[:, None])
        return found._replace(violations=found.violations + broken)

    def record(self, genes: Array, evaluation: Evaluation) -> None:
        """Give `trials` these evaluations, if it is running. `evaluate` does so itself."""
        if (trials := ledger()) is not None:
            values, violations, _, extras = evaluation
            columns = values.tolist(), violations.tolist(), extras or [{}] * len(genes)
            trials += map(Trial, self.space.decode(genes), *columns)

    def values(self, genes: Array, several: bool = False) -> Floats:
        """The objective alone. It refuses a `Result` with constraints, which would be lost."""
        with recording(None) if (is_recorded := ledger() is not None) else _AS_IT_IS:
            results = self._results(genes)
        values = results
        if results.dtype.hasobject:
            values, _, reported, _ = unpacked(results)
            if reported.size:
                raise TypeError("the objective returns constraints too: call problem.evaluate")
        if values.ndim != 1 and not several:
            raise self._too_many(values)
        if is_recorded:
            self.record(genes, self.judged(genes, results, several))
        return values

    def begin_run(self, iteration: Callable[[], int | None] = lambda: None) -> None:
        """Tell the wrappers that remember values that the functions may have changed since."""
        for function in filter(None, [self.objective, *(c.function for c in self.constraints)]):
            function.layout.clear()
            for layer in function.layers:
                if hasattr(layer, "begin_run"):
                    layer.begin_run()
        if self._store is not None:
            self._store.iteration = iteration
            self._store.space = None if self.guards else self.space

    def excesses(self, genes: Array) -> Floats:
        """The problem's own constraints, shape (n, m): at most 0 where each holds."""
        if not self.constraints or len(genes) == 0:
            return np.empty((len(genes), 0))
        if len(self.constraints) == 1:
            return self.constraints[0].excess(self.space, genes)
        return np.concatenate([each.excess(self.space, genes) for each in self.constraints], axis=1)

    def violations(self, genes: Array) -> Floats:
        """How far each row of genes breaks the problem's own constraints; 0 where it does not."""
        if not self.constraints or len(genes) == 0:
            return np.zeros(len(genes))
        return total_violation(self.excesses(genes))

    @functools.cached_property
    def _store(self) -> Any:
        """The objective's `cached` layer, if that keeps a table of trials."""
        layers = self.objective.layers if self.objective else ()
        return next((each for each in layers if getattr(each, "lists_trials", False)), None)

    def _results(self, genes: Array) -> Array:
        if (objective := self.objective) is None:
            raise ValueError("this problem has no objective: drive it by ask and tell")
        if len(genes) == 0:
            return np.empty(0)
        if not self.guards:
            return objective.at(self.space, genes)
        excesses = np.hstack([guard.excess(self.space, genes) for guard in self.guards])
        allowed = (excesses <= 0).all(axis=1)
        found = objective.at(self.space, genes[allowed]) if allowed.any() else np.empty(0)
        values = np.full((len(genes), *found.shape[1:]), np.nan, found.dtype)
        values[allowed] = found
        return values

    def _too_many(self, values: Floats) -> TypeError:
        return TypeError(
            f"{self.objective.name if self.objective else 'the objective'} must return one number, "
            f"but it returned {brief(values[0].tolist())}: for residuals use levenberg_marquardt "
            "or newton_system, and for several objectives use nsga2"
        )


ObjectiveLike: TypeAlias = Function | Problem | None
"""What an optimiser takes first. None is for a run that is driven by ask and tell."""


def as_problem(
    objective: ObjectiveLike,
    space: SpaceLike | None,
    maximize: bool | None = None,
    constraints: Constraints = None,
) -> Problem:
    """The `(objective, space)` or single `Problem` that every optimiser takes."""
    if not isinstance(objective, Problem):
        if space is None:
            raise TypeError("give a space after the objective, such as [(low, high), ...]")
        return Problem(objective, space, constraints=constraints, maximize=maximize)
    if space is not None:
        raise TypeError("a Problem has its own space: give no other")
    if maximize is None and constraints is None:
        return objective
    return attrs.evolve(
        objective,
        constraints=objective.constraints + as_constraints(constraints),
        maximize=objective.maximize if maximize is None else maximize,
    )


def box_problem(
    objective: ObjectiveLike,
    space: SpaceLike | None,
    maximize: bool | None,
    constraints: Constraints,
    x0: Any,
) -> Problem:
    """As `as_problem`, but `x0` with no space stands for an unbounded box."""
    if space is None and x0 is not None and not isinstance(objective, Problem):
        x0, unbounded = getattr(x0, "best", x0), (-np.inf, np.inf)
        named = isinstance(x0, Mapping)
        space = (
            dict.fromkeys(x0, unbounded)
            if named
            else [unbounded] * (np.shape(x0)[-1] if np.ndim(x0) else 1)
        )
    return as_problem(objective, space, maximize, constraints)
