"""What every space can do.

Algorithms work on *genes*: one row of numbers for each candidate. A space samples genes and
decodes them to the *candidates* that the objective sees. A gene is the value itself, except
that it is the logarithm for `Real(log=True)`, the index for a `Choice`, and a count of rungs for
`step=` and `Integer(log=True)`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from streamopt.support.arrays import Array, read_only
from streamopt.support.inputs import as_frame, as_series
from streamopt.support.ranking import ranked
from streamopt.support.values import FrozenDict, brief, same

if TYPE_CHECKING:
    from numpy.random import Generator


class Space(ABC):
    """A set of candidates. `size` is the number of genes in each."""

    size: int
    names: tuple[str, ...] | None = None

    @property
    @abstractmethod
    def digest(self) -> str: ...

    @abstractmethod
    def sample(self, rng: "Generator", count: int) -> Array:
        """`count` rows of genes, uniform over the space."""

    @abstractmethod
    def decode(self, genes: Array) -> Any:
        """Fresh candidates for rows of genes: a 2-D array, or a list of dicts if named."""

    @abstractmethod
    def encode(self, candidate: Any, name: str = "x0") -> Array:
        """The genes of one candidate, or a ValueError that says why it is outside the space."""

    def columns(self, genes: Array) -> Any:
        """`decode` for a vectorised function: a dict of columns if the space is named."""
        return self.decode(genes)

    def canonical(self, genes: Array) -> Array:
        """Rows of genes that are equal exactly if their candidates are."""
        return genes

    def solution(self, genes: Array) -> Any:
        """One row of genes as a frozen candidate, fit to be a snapshot's `best`."""
        candidate = self.decode(genes[None])[0]
        return FrozenDict(candidate) if isinstance(candidate, dict) else read_only(candidate)

    def genes_of(self, given: Any, name: str = "x0") -> Array:
        """Rows of genes for one candidate, several, a data frame, a population or its snapshot."""
        if hasattr(given, "best_iteration"):
            return self.checked(_members_of(given, self))
        if (frame := as_frame(given)) is not None:
            given = frame.rows(named=True) if self.names else frame.rows()
        if hasattr(given, "keys") or not np.iterable(given):
            return self.encode(given, name)[None]
        if any(map(np.isscalar, listed := list(given))) or as_series(given) is not None:
            return self.encode(given if hasattr(given, "__array__") else listed, name)[None]
        # A snapshot's `population` is locked and holds genes, which need not be candidates.
        members = None
        if isinstance(given, np.ndarray) and not given.flags.writeable and self.holds(given):
            members = self.checked(given)
        try:
            rows = [self.encode(each, f"{name}[{i}]") for i, each in enumerate(listed)]
        except ValueError:
            if members is None:
                raise
            return members
        genes = np.array(rows).reshape(-1, self.size)
        if members is not None and not np.array_equal(members, genes):
            raise ValueError(
                f"{name} may hold candidates or a population's genes, which differ in this space: "
                "give a list of candidates, or the snapshot itself"
            )
        return genes

    @abstractmethod
    def holds(self, genes: Array) -> bool:
        """Whether these are rows of genes that decode to candidates of the space."""

    def checked(self, genes: Array) -> Array:
        """Rows of genes in the form that `encode` gives, or a ValueError if they are outside."""
        if not self.holds(genes):
            raise ValueError(f"these genes are outside the space: {brief(genes)}")
        return genes.copy()

    def mapped(self, function: Callable[[Any], Any], genes: Array) -> Array:
        """The genes of `function` at each candidate. Those that it leaves alone keep every bit."""
        mapped = genes.astype(np.result_type(genes, np.int64))
        for i, (old, copy) in enumerate(zip(self.decode(genes), self.decode(genes), strict=True)):
            if not same(new := function(copy), old):
                mapped[i] = self.encode(new, "the repaired candidate")
        return mapped

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


def _members_of(snapshot: Any, space: Space) -> Array:
    """The genes of a snapshot's `best`, and of any population from the best down."""
    run = snapshot
    while hasattr(run, "lead"):
        run = run.lead
    if not hasattr(run, "population"):
        return space.encode(snapshot.best)[None]
    if run.values.ndim > 1:
        return np.asarray(run.population)
    order = ranked(run.values.copy(), run.violations.copy(), run.run.sign)
    genes: Array = run.population[order]
    has_best = same(space.solution(genes[0]), snapshot.best)
    return genes if has_best else np.vstack([space.encode(snapshot.best), genes])
