"""The shape of every population method: propose genes, evaluate them, select."""

from abc import abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

import attrs
import numpy as np
from numpy.typing import ArrayLike

from streamopt.core.arrays import Array, Floats
from streamopt.core.problem import Problem, total_violation
from streamopt.core.randomness import Seed, resolve_seed
from streamopt.core.search import SearchSnapshot, tallied
from streamopt.core.snapshot import Run
from streamopt.core.status import CONVERGED, RUNNING, Status
from streamopt.core.stream import Algorithm

P = TypeVar("P", bound=SearchSnapshot)


@attrs.frozen(slots=False, eq=False)
class PopulationMethod(Algorithm[P], Generic[P]):
    """Frozen settings with pure `start`, `ask` and `tell`, which `step` joins by evaluating.

    A method supplies `initial`, `propose` and `select`.
    """

    name: ClassVar[str]
    several_objectives: ClassVar[bool] = False

    problem: Problem

    @abstractmethod
    def initial(self, run: Run) -> P:
        """The state before any evaluation, at iteration -1."""

    @abstractmethod
    def propose(self, snapshot: P) -> tuple[Array, Any]:
        """The genes to evaluate next, all in bounds, and whatever else `select` will need."""

    @abstractmethod
    def select(
        self, snapshot: P, genes: Array, extra: Any, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        """The method's own fields that change, given the proposal and its values."""

    def admit(self, snapshot: P, genes: Array, values: Floats, violations: Floats) -> P:
        """`snapshot` with evaluated migrants taken in. Counts and `best` stay as they are."""
        raise NotImplementedError(f"{self.name} takes no migrants")

    def describe(self, seed: int | None) -> Run:
        return self.problem.run(self.name, seed)

    def start(self, seed: Seed = None) -> P:
        """The snapshot to `ask` first. The first `tell` gives iteration 0."""
        return self.initial(self.describe(resolve_seed(seed)))

    def ask(self, snapshot: P) -> Any:
        """The candidates to evaluate: rows of an array, or dicts for a named space."""
        return self.problem.space.decode(self.propose(snapshot)[0])

    def tell(self, snapshot: P, values: ArrayLike, violations: ArrayLike | None = None) -> P:
        """The next snapshot, given the values of `ask(snapshot)` in order. NaN marks a failure.

        `violations` adds to those of the problem's own constraints; at most 0 is feasible.
        """
        if snapshot.status != RUNNING:
            return snapshot.changed(iteration=snapshot.iteration + 1)
        genes, extra = self.propose(snapshot)
        told = _one_each("values", values, len(genes), self.several_objectives)
        broken = self.problem.violations(genes)
        if violations is not None:
            excesses = _one_each("violations", violations, len(genes), several=True)
            broken += total_violation(excesses if excesses.ndim == 2 else excesses[:, None])
        return self.advance(snapshot, genes, extra, told, broken)

    def first(self, seed: int) -> P:
        return self.step(self.start(seed))

    def step(self, snapshot: P) -> P:
        genes, extra = self.propose(snapshot)
        values = self.problem.values(genes, self.several_objectives)
        return self.advance(snapshot, genes, extra, values, self.problem.violations(genes))

    def advance(
        self, snapshot: P, genes: Array, extra: Any, values: Floats, violations: Floats
    ) -> P:
        changes = self.select(snapshot, genes, extra, values, violations)
        changes.update(tallied(snapshot, self.problem, genes, values, violations))
        following = snapshot.changed(**changes)
        return settled(following) if following.status == CONVERGED else following


def settled(snapshot: P) -> P:
    """A converged snapshot, turned to a failure if its best is invalid or infeasible."""
    if not snapshot.best_cost < np.inf:
        return snapshot.changed(status=Status.NO_VALID_VALUE)
    return snapshot.changed(status=Status.INFEASIBLE) if snapshot.violation > 0 else snapshot


def _one_each(name: str, given: ArrayLike, count: int, several: bool) -> Floats:
    values = np.asarray(given)
    if values.dtype.kind not in "fiub":
        raise TypeError(f"{name} must be numbers, with NaN for a failure, not {given!r:.80}")
    if values.shape == (count, 1):
        values = values[:, 0]
    if values.shape[:1] != (count,) or values.ndim > 1 + several:
        raise ValueError(f"{name} has shape {values.shape}, but ask gave {count} candidates")
    return values.astype(np.float64, order="C")
