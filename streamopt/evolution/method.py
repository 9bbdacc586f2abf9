"""What the settings of all four methods share: a start, bounds, a repair and checked steering."""

from typing import TypeVar

import attrs
import numpy as np

from streamopt.core.population import PopulationMethod
from streamopt.core.search import SearchSnapshot
from streamopt.evolution.bounds import Bounds
from streamopt.evolution.convergence import EvolutionSnapshot
from streamopt.evolution.start import SigmaLike, Start, StartLike
from streamopt.objectives.repair import Repair
from streamopt.spaces.box import Box
from streamopt.support import checks

E = TypeVar("E", bound=EvolutionSnapshot)

_COMMON = attrs.fields_dict(SearchSnapshot).keys()


@attrs.frozen(slots=False, eq=False)
class EvolutionMethod(PopulationMethod[E]):
    """A population method that searches a box."""

    x0: StartLike = attrs.field(default=None, kw_only=True)
    origin: Start = attrs.field(init=False, repr=False)
    bounds: Bounds = attrs.field(init=False, repr=False)
    repair: Repair | None = attrs.field(init=False, repr=False)

    @property
    def box(self) -> Box:
        """The problem's space."""
        if not isinstance(space := self.problem.space, Box):
            raise TypeError(
                f"{self.name} cannot search {space}: use genetic_algorithm or simulated_annealing"
            )
        return space

    def steered(self, before: E, after: E) -> E:
        """`after`, in the types and shapes on which kernels rely without checking."""
        changes: dict[str, object] = {}
        for name, old in before.__getstate__().items():
            if (new := getattr(after, name)) is old or name in _COMMON:
                continue
            if isinstance(old, np.ndarray):
                changes[name] = new = np.array(new, dtype=float, order="C")
                if new.shape != old.shape:
                    raise ValueError(f"{name} must keep its shape {old.shape}, not {new.shape}")
            elif isinstance(old, float):
                changes[name] = checks.number(name, new, low=0)
            elif isinstance(old, int):
                changes[name] = checks.whole(name, new)
        return super().steered(before, after.changed(**changes))

    def _set_up(self, sigma: SigmaLike, repairs_inequalities: bool = False) -> None:
        origin = Start(self.box, self.x0, sigma)
        repair = Repair.of(self.problem, origin.deviations, repairs_inequalities)
        vars(self).update(origin=origin, bounds=Bounds(self.box, origin.deviations), repair=repair)
