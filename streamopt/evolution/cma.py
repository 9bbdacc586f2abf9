"""CMA-ES with the active update and diagonal decoding.

Hansen (2016), "The CMA evolution strategy: a tutorial"; Akimoto and Hansen (2020), "Diagonal
acceleration for covariance matrix adaptation evolution strategies".
"""

import math
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from streamopt.core.population import Population, PopulationMethod
from streamopt.core.randomness import Seed, drawing, resolve_seed
from streamopt.core.snapshot import CONVERGED, Run, Status
from streamopt.core.stream import Stream
from streamopt.evolution import choices
from streamopt.evolution.cholesky import WORST_CONDITION, condition_of, refreshed
from streamopt.evolution.cma_rates import FACTOR, SIGMA, rates_for
from streamopt.evolution.cma_update import adapted, sampled
from streamopt.evolution.frame import DEVIATION, Frame
from streamopt.evolution.generation import EvolutionSnapshot, progress, with_migrants
from streamopt.evolution.repair import Repair
from streamopt.objectives.problem import box_problem
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, read_only
from streamopt.support.ranking import ranked


@attrs.frozen(slots=False, kw_only=True)
class CMASnapshot(EvolutionSnapshot):
    """The state of CMA-ES. `population` is the generation last evaluated.

    Attributes:
        mean: The genes around which the next generation is drawn.
        sigma: The step size: the deviation of the widest coordinate.
        scales: Each gene's deviation over `sigma`, negated by each mirroring at a bound.
            It is 0 for fixed coordinates and choices, which the arrays below leave out.
        factor: The Cholesky factor of the correlations; empty in a diagonal search.
        condition: An estimate of the ratio of `factor`'s longest axis to its shortest.
        paths: Fading sums of the mean's steps, from which sigma, factor and scales learn.
        pending: Changes to the correlations that `factor` has yet to take in.
        odds: For each `Choice`, the probability of each option.
    """

    saved_as: ClassVar[str] = "cma_es"
    schedulable: ClassVar[tuple[str, ...]] = ("sigma",)

    mean: Floats
    sigma: float
    scales: Floats = attrs.field(repr=False)
    factor: Floats = attrs.field(repr=False)
    condition: float = attrs.field(default=1.0, repr=False)
    paths: Floats = attrs.field(repr=False)
    pending: Floats = attrs.field(repr=False)
    odds: Floats = attrs.field(repr=False)

    @property
    def deviations(self) -> Floats:
        """The standard deviation of each gene in the next generation."""
        return self.sigma * np.abs(self.scales)

    @property
    def covariance(self) -> Floats:
        """The covariance of the next generation's genes, `sigma` included, away from bounds."""
        if not len(self.factor):
            return np.diag(self.deviations**2)
        root = np.zeros((len(self.mean), len(self.factor)))
        root[self.scales != 0] = self.factor
        root *= self.sigma * self.scales[:, None]
        return root @ root.T


@attrs.frozen(slots=False, eq=False)
class CMAES(PopulationMethod[CMASnapshot]):
    """The settings of `cma_es`, with `start`, `ask` and `tell`.

    `population` and `diagonal` shape the first snapshot; steps follow the snapshot.
    """

    name: ClassVar[str] = "cma_es"
    restart_strategy: ClassVar[str] = "bipop"
    snapshot_type: ClassVar[type[CMASnapshot]] = CMASnapshot

    x0: Any = attrs.field(default=None, kw_only=True)
    sigma: Any = attrs.field(default=None, kw_only=True)
    population: int | None = attrs.field(default=None, kw_only=True)
    diagonal: bool = attrs.field(default=False, kw_only=True)
    frame: Frame = attrs.field(init=False, repr=False)
    repair: Repair | None = attrs.field(init=False, repr=False)
    offspring: int = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        frame = Frame(self.name, self.problem, self.x0, self.sigma)
        size = frame.box.size
        usual = 4 + int(3 * math.log(max(1, len(frame.free) + frame.box.categorical.sum())))
        count = usual if self.population is None else checks.whole("population", self.population, 2)
        checks.fits_in_memory("this population", 32 * count * size, "use a smaller one")
        if not self.diagonal:
            checks.fits_in_memory("a full covariance", 48 * size**2, "give diagonal=True")
        vars(self).update(
            frame=frame, repair=Repair.of(self.problem, frame.limits), offspring=count
        )

    def restarted(self, growth: float = 1.0, narrowing: float = 1.0) -> Self:
        """Settings for a new run with population and sigma scaled, from anywhere in the box."""
        return attrs.evolve(
            self,
            x0=self.frame.restart_point,
            sigma=self.frame.deviations(narrowing),
            population=int(growth * self.offspring),
        )

    def initial(self, run: Run) -> CMASnapshot:
        frame = self.frame
        scales = np.zeros(frame.box.size)
        scales[frame.free] = frame.free_limits[:, DEVIATION] / frame.sigma
        correlated = 0 if self.diagonal or len(frame.free) < 2 else len(frame.free)
        return CMASnapshot(
            iteration=-1,
            run=run,
            population=np.empty((0, frame.box.size)),
            mean=frame.starts(run.seed, 1)[0],
            sigma=frame.sigma,
            offspring=self.offspring,
            scales=scales,
            factor=np.eye(correlated),
            paths=np.zeros((3, len(frame.free))),
            pending=np.zeros((correlated, correlated)),
            odds=choices.even_odds(frame.box),
        )

    def propose(self, snapshot: CMASnapshot) -> tuple[Array, Floats]:
        s, frame = snapshot, self.frame
        mean, scales = (s.mean, s.scales) if frame.complete else self._free_part(s)
        seed: Any = s.run.seed
        genes, draws = sampled(
            seed, s.iteration, s.offspring, mean, s.sigma, scales, s.factor, frame.free_limits
        )
        if not frame.complete:
            genes = frame.filled(np.tile(s.mean, (s.offspring, 1)), genes)
        if len(s.odds):
            with drawing(seed, s.iteration) as rng:
                uniforms = rng.random((s.offspring, len(s.odds)))
            genes[:, frame.box.categorical] = choices.chosen(s.odds, uniforms)
        if self.repair:
            genes = self.repair(genes, frame.box.snapped(s.mean))
        if s.iteration < 0 and frame.origin is not None:
            # Evaluate x0 itself, so that the result is never worse than the start.
            genes[0], draws[0] = frame.box.snapped(s.mean), 0.0
        return genes, draws

    def select(
        self, snapshot: CMASnapshot, genes: Array, extra: Floats, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        s, frame, sign = snapshot, self.frame, self.problem.sign
        mean, scales = (s.mean, s.scales) if frame.complete else self._free_part(s)
        weights, rates, least_whole, interval = rates_for(len(mean), len(values))
        generation = s.iteration + 2
        mean, sigma, scales, paths, pending, spread, stands = adapted(
            values, violations, sign, extra, generation,
            mean, s.sigma, scales, s.factor, s.condition, s.paths, s.pending,
            frame.free_limits, weights, rates, least_whole,
        )  # fmt: skip
        changes = progress(s, stands)
        if generation % interval == 0 and len(pending):
            changes["factor"] = factor = refreshed(s.factor, pending, scales, paths[FACTOR:])
            changes["condition"] = condition_of(factor)
        if not frame.complete:
            mean = frame.filled(s.mean.copy(), mean)
            scales = frame.filled(s.scales.copy(), scales)
            if len(s.odds):
                options = genes[ranked(values, violations, sign)][:, frame.box.categorical]
                changes["odds"] = odds = choices.learned(s.odds, options, weights[SIGMA])
                mean[frame.box.categorical] = odds.argmax(axis=1)
        # Either every axis is too short to matter, or rounding has swallowed the shortest.
        if spread < 1 or spread < s.condition / 100 or s.condition > WORST_CONDITION:
            changes["status"] = CONVERGED
        elif sigma > frame.runaway:
            changes["status"] = Status.DIVERGED
        return {
            "population": genes, "values": values, "violations": violations, "mean": mean,
            "sigma": sigma, "scales": scales, "paths": paths, "pending": pending, **changes,
        }  # fmt: skip

    def admit(self, snapshot: CMASnapshot, migrants: Population) -> CMASnapshot:
        """Move the mean to a migrant that beats the whole population."""
        changes, kept = with_migrants(self.members(snapshot), migrants)
        if len(kept) and kept[0] >= len(kept):
            changes["mean"] = mean = changes["population"][0].copy()
            if len(snapshot.odds):
                options = mean[None, self.frame.box.categorical]
                changes["odds"] = choices.learned(snapshot.odds, options, np.ones(1))
        return snapshot.changed(**changes)

    def _free_part(self, snapshot: CMASnapshot) -> tuple[Floats, Floats]:
        free = self.frame.free
        return read_only(snapshot.mean[free]), read_only(snapshot.scales[free])


def cma_es(
    objective: Any,
    space: Any = None,
    *,
    x0: Any = None,
    sigma: Any = None,
    population: int | None = None,
    diagonal: bool = False,
    surrogate: bool = False,
    seed: Seed = None,
    maximize: bool | None = None,
    constraints: Any = None,
) -> Stream[CMASnapshot]:
    """CMA-ES: a Gaussian search that learns the objective's scaling and rotation.

    It is the first choice for real and mixed problems that are ill-conditioned, rugged or noisy.
    One step is one generation.

    Args:
        objective: A function of one candidate, or a `Problem`.
        space: The box to search. It may be left out if `x0` and `sigma` are given.
        x0: The first mean, which is also evaluated. By default a random point of the box.
        sigma: The first deviation, of all genes or of each. By default a quarter of the box.
        population: Candidates in a generation. By default 4 + 3 ln(n).
        diagonal: Learn the scaling only, in time and memory linear in n.
        surrogate: Rank most candidates by a quadratic model, and evaluate only a few. It saves
            evaluations of a smooth objective, at a higher cost for each.
        seed: Fixes the run.
        maximize: Whether higher values are better.
        constraints: Functions with g(x) <= 0 where feasible, or SciPy's constraints.

    >>> import streamopt as so
    >>> so.solve(cma_es(lambda x: sum((x - 1) ** 2), [(-5, 5)] * 2, seed=1)).best.round(6)
    array([1., 1.])
    """
    from streamopt.evolution.surrogate import SurrogateCMAES  # It builds on this module.

    method = SurrogateCMAES if surrogate else CMAES
    problem = box_problem(objective, space, maximize, constraints, x0)
    settings = method(problem, x0=x0, sigma=sigma, population=population, diagonal=diagonal)
    return settings.stream(resolve_seed(seed))
