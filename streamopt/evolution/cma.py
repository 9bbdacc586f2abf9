"""CMA-ES with the active update and diagonal decoding.

Hansen (2016), "The CMA evolution strategy: a tutorial"; Akimoto and Hansen (2020), "Diagonal
acceleration for covariance matrix adaptation evolution strategies". The equations are in
`cma_update`, and `cma_es` is in `cma_constructor`, since it may also build the surrogate variant.

Our own choices: the correlations are a Cholesky factor that is refreshed every few generations,
draws are made orthogonal in groups, and the condition that damps the scales is only estimated.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from streamopt.core.population import Population
from streamopt.core.randomness import drawing
from streamopt.core.snapshot import CONVERGED, Run
from streamopt.evolution import cma_choices
from streamopt.evolution.bounds import DEVIATION
from streamopt.evolution.cma_update import FACTOR, SIGMA, parameters, sample, update
from streamopt.evolution.convergence import EvolutionSnapshot, stagnation
from streamopt.evolution.gaussian import GaussianMethod
from streamopt.evolution.start import SigmaLike
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, read_only
from streamopt.support.linalg import WORST_CONDITION, condition_of, updated_factor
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
        paths: The evolution paths p_sigma, p_c and p_d, from which sigma, factor and scales learn.
        pending: Changes to the correlations that `factor` has yet to take in.
        odds: For each `Choice`, the probability of each option.
    """

    saved_as: ClassVar[str] = "cma_es"
    schedulable: ClassVar[tuple[str, ...]] = ("sigma",)
    readouts: ClassVar[tuple[str, ...]] = (*EvolutionSnapshot.readouts, "population")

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
class CMAES(GaussianMethod[CMASnapshot]):
    """The settings of `cma_es`, with `start`, `ask` and `tell`.

    Args:
        problem: The `Problem` to solve. For ask and tell, its objective may be None.
        x0: The first mean, which is also evaluated. By default a random point of the box.
            Several candidates, or a snapshot, are the first generation; the best becomes the mean.
        sigma: The first deviation, of all genes or of each. By default a quarter of the box,
            or the spread of the population that `x0` gives.
        population: Candidates in a generation: lambda. By default 4 + 3 ln(n).
        diagonal: Learn the scaling only, in time and memory linear in n. By default, no.
    """

    name: ClassVar[str] = "cma_es"
    opening_settings: ClassVar[tuple[str, ...]] = ("population", "sigma", "diagonal")
    restart_strategy: ClassVar[str] = "bipop"
    snapshot_type: ClassVar[type[CMASnapshot]] = CMASnapshot

    sigma: SigmaLike = attrs.field(default=None, kw_only=True)
    population: int | None = attrs.field(default=None, kw_only=True)
    diagonal: bool | None = attrs.field(default=None, kw_only=True)
    offspring: int = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        self._set_up(self.sigma)
        box, bounds = self.box, self.bounds
        usual = 4 + int(3 * math.log(max(1, len(bounds.free) + box.categorical.sum())))  # (eq. 48)
        count = usual if self.population is None else checks.whole("population", self.population, 2)
        checks.fits_in_memory("this population", 32 * count * box.size, "use a smaller one")
        if not self.diagonal:
            checks.fits_in_memory("a full covariance", 48 * box.size**2, "give diagonal=True")
        vars(self).update(offspring=count)

    def initial(self, run: Run) -> CMASnapshot:
        bounds = self.bounds
        scales = np.zeros(bounds.box.size)
        scales[bounds.free] = bounds.free_limits[DEVIATION] / bounds.sigma
        correlated = 0 if self.diagonal or len(bounds.free) < 2 else len(bounds.free)
        return CMASnapshot(
            iteration=-1,
            run=run,
            population=np.empty((0, bounds.box.size)),
            mean=self.origin.genes(run.seed, 1)[0],
            sigma=bounds.sigma,
            offspring=self.offspring,
            scales=scales,
            factor=np.eye(correlated),
            paths=np.zeros((3, len(bounds.free))),
            pending=np.zeros((correlated, correlated)),
            odds=cma_choices.even_odds(bounds.box),
        )

    def propose(self, snapshot: CMASnapshot) -> tuple[Array, Any]:
        """Sample a generation, and keep the normal draws z behind it, and the repair's calls."""
        s, bounds = snapshot, self.bounds
        if self.is_scouting(s):
            return self.scout(s)
        if s.iteration < 0 and len(self.origin.given) > 1:
            return self.origin.given.copy(), None
        mean, scales = (s.mean, s.scales) if bounds.all_free else self._free_part(s)
        seed: Any = s.run.seed
        genes, z = sample(
            seed, s.iteration, s.offspring, mean, s.sigma, scales, s.factor, bounds.free_limits
        )
        if not bounds.all_free:
            genes = cma_choices.completed(
                seed, s.iteration, genes, bounds.free, s.mean, s.odds, bounds.choices
            )
        calls = 0
        if self.repair:
            genes, calls = self.repair(genes, bounds.box.snapped(s.mean))
        if s.iteration < 0 and len(self.origin.given):
            # Evaluate x0 itself, so that the result is never worse than the start.
            genes[0], z[0] = bounds.box.snapped(s.mean), 0.0
        return genes, (z, calls)

    def as_proposal(self, snapshot: CMASnapshot, genes: Array) -> tuple[Array, Any] | None:
        """The draws that lead to any genes, cut to a likely length as in Hansen's injection."""
        s, bounds = snapshot, self.bounds
        is_given = s.iteration < 0 and len(self.origin.given) > 1
        if len(genes) < 2 or is_given or self.is_scouting(s):
            return None
        with drawing(s.run.seed, s.iteration, lane=2) as rng:
            draws = rng.random((len(genes), len(bounds.free)))
        z: Array = bounds.steps_to(genes, s.mean, s.deviations[bounds.free], draws)
        z = np.ascontiguousarray(z * np.sign(s.scales[bounds.free]))
        if len(s.factor):
            z = np.linalg.solve(s.factor, z.T).T.copy()
        n = z.shape[1]
        longest = math.sqrt(n) + 2 * n / (n + 2)
        lengths = np.linalg.norm(z, axis=1, keepdims=True)
        return genes.copy(), (z * (longest / np.maximum(lengths, longest) if n else 1.0), 0)

    def select(
        self, snapshot: CMASnapshot, genes: Array, extra: Any, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        """Update the distribution from the ranks of the draws."""
        s, bounds, generation = snapshot, self.bounds, snapshot.iteration + 2
        if extra is None:
            return self._from_members(s, Population(genes, values, violations, s.run.maximize))
        mean, scales = (s.mean, s.scales) if bounds.all_free else self._free_part(s)
        z, calls = extra
        weights, rates, interval = parameters(len(mean), len(values))
        old = mean, s.sigma, scales, s.paths, s.pending
        results = values, violations, self.problem.sign
        (mean, sigma, scales, paths, pending), spread, stands = update(
            old, s.factor, s.condition, z, results, generation, bounds.free_limits, weights, rates
        )
        changes = {
            "population": genes, "values": values, "violations": violations, "mean": mean,
            "sigma": sigma, "scales": scales, "paths": paths, "pending": pending,
            **stagnation(s, stands),
        }  # fmt: skip
        if calls:
            changes["constraint_calls"] = calls
        if generation % interval == 0 and len(pending):
            changes["factor"] = factor = updated_factor(s.factor, pending, scales, paths[FACTOR:])
            changes["condition"] = condition_of(factor)
        if not bounds.all_free:
            changes["mean"] = bounds.filled(s.mean, mean)
            changes["scales"] = bounds.filled(s.scales, scales)
        if len(s.odds):
            order = ranked(values, violations, self.problem.sign)
            changes["odds"] = cma_choices.learned(
                s.odds, bounds.choices, genes, order, weights[SIGMA], changes["mean"]
            )
        # Either every axis is too short to matter, or rounding has swallowed the shortest.
        if spread < 1 or spread < s.condition / 100 or s.condition > WORST_CONDITION:
            changes["status"] = CONVERGED
        return changes

    def narrowed(self, snapshot: CMASnapshot, share: float) -> CMASnapshot:
        first, learned = (
            self.initial(snapshot.run),
            ("scales", "factor", "condition", "paths", "pending"),
        )
        return snapshot.changed(
            sigma=share * first.sigma, **{k: getattr(first, k) for k in learned}
        )

    def admit(self, snapshot: CMASnapshot, migrants: Population) -> CMASnapshot:
        """Move the mean to a migrant that beats the whole generation."""
        pool, count = self.members(snapshot).merge(migrants), len(snapshot.values)
        order = pool.order()
        if count and order[0] >= count:
            snapshot = snapshot.changed(**self._centred(snapshot, pool.genes[order[0]]))
        return self.with_members(snapshot, pool[order[:count]])

    def repaired(self, snapshot: CMASnapshot, repair: Callable[[Any], Any]) -> CMASnapshot:
        """Refused, since no step builds on the members."""
        raise TypeError(
            f"{self.name} draws each generation afresh, so a repair would have no effect: "
            "give constraints, or steer the mean"
        )

    def steered(self, before: CMASnapshot, after: CMASnapshot) -> CMASnapshot:
        """`after`, unless no generation could be drawn from it."""
        after, choices = super().steered(before, after), self.box.categorical
        checks.whole("offspring", after.offspring, least=2)
        if not self.box.holds(after.mean[None]):
            raise ValueError(f"steer cannot move the mean outside the space, to {after.mean}")
        if after.odds is before.odds and (after.mean != before.mean)[choices].any():
            raise ValueError("a choice is drawn by its odds, not around the mean: steer `odds`")
        return after

    def restarted(self, growth: float = 1.0, narrowing: float = 1.0) -> Self:
        """Settings for a new run with population and sigma scaled, from anywhere in the box."""
        population = int(growth * self.offspring)
        return attrs.evolve(self, population=population, **self.origin.again(narrowing))

    def _from_members(self, s: CMASnapshot, given: Population) -> dict[str, Any]:
        """The first generation, if `x0` gave it. It was not drawn, so only its best counts."""
        changes = {
            "population": given.genes,
            "values": given.values,
            "violations": given.violations,
        }
        return changes | self._centred(s, given.best(1).genes[0])

    def _centred(self, s: CMASnapshot, genes: Floats) -> dict[str, Any]:
        odds, choices, only = s.odds, self.bounds.choices, (np.zeros(1, int), np.ones(1))
        if len(odds):
            odds = cma_choices.learned(odds, choices, genes[None].copy(), *only, genes.copy())
        return {"mean": genes.copy(), "odds": odds}

    def _free_part(self, s: CMASnapshot) -> tuple[Floats, Floats]:
        return read_only(s.mean[self.bounds.free]), read_only(s.scales[self.bounds.free])
