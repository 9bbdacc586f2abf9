"""The (mu + lambda) and (mu, lambda) strategies, which evolve their own step sizes.

Beyer and Schwefel (2002), "Evolution strategies: a comprehensive introduction". The
coordinate-independent mutation learns as in Beyer and Sendhoff (2008), "Covariance matrix
adaptation revisited: the CMSA evolution strategy".

Each member has a row of strategy parameters: its step sizes, then its angles or skews. They
mutate first, and the genes then mutate with the new values, so selection judges both. That a
skew starts at 0 and takes normal steps is our own choice.
"""

import math
from typing import Any, ClassVar, Literal, Self, TypeAlias

import attrs
import numpy as np

from streamopt.core.constructor import optimiser, posed_from_x0
from streamopt.core.population import Population
from streamopt.core.snapshot import CONVERGED, Run
from streamopt.evolution.bounds import DEVIATION, any_option, moved, rounded
from streamopt.evolution.convergence import (
    PLATEAU_GROWTH,
    EvolutionSnapshot,
    Standing,
    collapsed,
    stagnation,
    standing,
)
from streamopt.evolution.gaussian import GaussianMethod
from streamopt.evolution.start import SigmaLike
from streamopt.spaces.box import CATEGORICAL, DISCRETE
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, Ints
from streamopt.support.compilation import jitable, kernel
from streamopt.support.draws import below, new_source, normal, uniform
from streamopt.support.linalg import WORST_CONDITION, condition_of, dot, updated_factor
from streamopt.support.ranking import best_first

MUTATIONS = (
    "fixed",
    "one_step",
    "coordinate_independent",
    "per_coordinate",
    "correlated",
    "directed",
)
FIXED, ONE_STEP, INDEPENDENT, PER_COORDINATE, CORRELATED, DIRECTED = range(len(MUTATIONS))

RECOMBINATIONS = ("none", "discrete", "intermediate", "global_discrete", "global_intermediate")
NONE, PAIR_DISCRETE, INTERMEDIATE, GLOBAL_DISCRETE, GLOBAL_INTERMEDIATE = range(len(RECOMBINATIONS))

Members: TypeAlias = tuple[Floats, Floats, Floats, Floats]
"""Genes, strategy parameters, values and violations, with a row for each member."""

_BETA = math.radians(5)  # Schwefel's rate for the angles.
_SKEW_RATE = 0.1  # Slow, so that a skew outlasts the selection that favoured it.
_LEAST_STEP = 1e-60  # A step size of zero could never grow again.
_REDRAWN_CHOICES = 0.3  # Over n: most children keep all their parents' options.
_RETRIES = 5  # Fresh step sizes that may fail against a constraint before the run ends.


@attrs.frozen(slots=False, kw_only=True)
class StrategySnapshot(EvolutionSnapshot):
    """The state of a classic evolution strategy. `population` holds the parents, best first.

    Attributes:
        sigma: The step size. Under self-adaptation it follows the best parent's largest.
        mutation: The kind of mutation, which gives `strategies` its meaning.
        strategies: For each parent, its step sizes relative to `sigma`, then angles or skews.
        factor: The Cholesky factor of the shared covariance, if the mutation has one.
        retried_at: The iterations at which a collapsed `sigma` was last reset.
        walled: Whether any child has broken a constraint, be it one that only the objective tells.
    """

    saved_as: ClassVar[str] = "evolution_strategy"
    schedulable: ClassVar[tuple[str, ...]] = ("sigma",)
    readouts: ClassVar[tuple[str, ...]] = (*EvolutionSnapshot.readouts, "mutation")

    sigma: float
    mutation: str
    strategies: Floats = attrs.field(repr=False)
    factor: Floats = attrs.field(repr=False)
    retried_at: tuple[int, ...] = attrs.field(default=(), repr=False)
    walled: bool = attrs.field(default=False, repr=False)


@attrs.frozen(slots=False, eq=False)
class EvolutionStrategy(GaussianMethod[StrategySnapshot]):
    """A classic evolution strategy. One step is one generation.

    Args:
        space: The box to search. It may be left out if `x0` and `sigma` are given.
        parents: How many members survive each generation: mu.
        offspring: How many children they have: lambda. By default 7 for each parent.
        selection: "comma" picks parents among the children; "plus" lets old parents compete.
        mutation: "fixed" keeps `sigma`. "one_step" and "per_coordinate" evolve step sizes.
            "correlated" also evolves rotation angles, and "directed" a skew for each coordinate.
            "coordinate_independent" evolves one step size and learns a shared covariance.
        recombination: "none", "discrete", "intermediate", "global_discrete" or
            "global_intermediate"; or a pair, for the genes and for the strategy parameters.
            "auto" is ("discrete", "global_intermediate"), or "intermediate" if the mutation
            learns a rotation.
        x0: The first parent. By default the first generation is spread over the box.
            Several candidates, or a snapshot, make a first generation with their children.
        sigma: The first deviation, of all genes or of each. By default a quarter of the box,
            or the spread of the population that `x0` gives.
    """

    name: ClassVar[str] = "evolution_strategy"
    opening_settings: ClassVar[tuple[str, ...]] = ("offspring", "sigma", "mutation")
    snapshot_type: ClassVar[type[StrategySnapshot]] = StrategySnapshot

    sigma: SigmaLike = attrs.field(default=None, kw_only=True)
    parents: int = attrs.field(default=15, kw_only=True)
    offspring: int | None = attrs.field(default=None, kw_only=True)
    selection: Literal["comma", "plus"] = attrs.field(default="comma", kw_only=True)
    mutation: str = attrs.field(default="per_coordinate", kw_only=True)
    recombination: str | tuple[str, str] | None = attrs.field(default="auto", kw_only=True)
    mixing: tuple[int, int] = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        checks.one_of("selection", self.selection, ("comma", "plus"))
        mutation = MUTATIONS.index(checks.one_of("mutation", self.mutation, MUTATIONS))
        parents = checks.whole("parents", self.parents, least=1)
        count = 7 * parents if self.offspring is None else self.offspring
        count = checks.whole("offspring", count, least=1)
        if self.selection == "comma" and count <= parents:
            raise ValueError(
                f"comma selection needs more offspring than parents, not {count} for "
                f"{parents}: give more offspring, or selection='plus'"
            )
        size = self.box.size
        numbers = (parents + count) * (2 * size + sum(strategy_shape(mutation, size)))
        numbers += 3 * size**2 * (mutation == INDEPENDENT)
        checks.fits_in_memory(
            "this strategy", 16 * numbers, "use fewer offspring, or mutation='per_coordinate'"
        )
        mixing = _mixing(self.recombination, mutation)
        # Steps that cannot align with an inequality would collapse against it.
        self._set_up(self.sigma, repairs_inequalities=True)
        vars(self).update(parents=parents, offspring=count, mixing=mixing)

    def initial(self, run: Run) -> StrategySnapshot:
        bounds, mutation = self.bounds, MUTATIONS.index(self.mutation)
        steps, others = strategy_shape(mutation, bounds.box.size)
        parents = self.origin.given if len(self.origin.given) else self.origin.genes(run.seed, 1)
        return self.snapshot_type(
            iteration=-1,
            run=run,
            offspring=self.offspring or 0,
            population=parents,
            sigma=bounds.sigma,
            mutation=self.mutation,
            strategies=np.repeat([[1.0, 0.0]] * len(parents), [steps, others], axis=1),
            factor=np.eye(bounds.box.size if mutation == INDEPENDENT else 0),
        )

    def propose(self, snapshot: StrategySnapshot) -> tuple[Array, Any]:
        """Recombine and mutate, and keep each child's strategy parameters and normal draws."""
        s, bounds, given = snapshot, self.bounds, self.origin.given
        if self.is_scouting(s):
            return self.scout(s)
        seed: Any = s.run.seed
        count = s.offspring if s.iteration >= 0 else max(s.offspring, self.parents, len(given))
        scale = max(s.sigma / bounds.sigma, 1e-200)  # A schedule may bring sigma to zero.
        genes, strategies, z = _offspring(
            seed, s.iteration, count, s.population, s.strategies, s.factor,
            scale, bounds.reach, bounds.limits, MUTATIONS.index(s.mutation), self.mixing,
        )  # fmt: skip
        calls = 0
        if s.iteration < 0 and not len(given):
            genes = self.origin.genes(seed, count)
        elif s.iteration < 0:
            genes[: len(given)] = given
        elif self.repair:
            genes, calls = self.repair(genes, s.population[0], (seed, s.iteration))
        return genes, (strategies, z, calls)

    def select(
        self,
        snapshot: StrategySnapshot,
        genes: Array,
        extra: Any,
        values: Floats,
        violations: Floats,
    ) -> dict[str, Any]:
        """Keep the best mu of the children, or under plus selection of children and parents."""
        s, (strategies, z, calls) = snapshot, extra
        walled = s.walled or bool(np.count_nonzero(violations))
        rivals = len(s.values) if self.selection == "plus" else 0
        steps, _ = strategy_shape(MUTATIONS.index(s.mutation), genes.shape[1])
        kept, parents, strategies, values, violations, largest, stands = _selection(
            (genes, strategies, values, violations),
            (s.population, s.strategies, s.values, s.violations),
            rivals, self.parents, self.problem.sign, steps,
        )  # fmt: skip
        changes = {
            "population": parents, "values": values, "violations": violations,
            "strategies": strategies, "sigma": s.sigma * largest,
            "walled": walled, "constraint_calls": calls,
        }  # fmt: skip
        if len(s.factor) and s.iteration >= 0:
            changes |= _shared_covariance(s.factor, z[kept[kept < len(genes)]], len(kept))
        return self._judged(s, genes, stands, changes)

    def narrowed(self, snapshot: StrategySnapshot, share: float) -> StrategySnapshot:
        first = self.initial(snapshot.run)
        strategies = first.strategies[np.zeros(len(snapshot.strategies), int)]
        return snapshot.changed(
            sigma=share * first.sigma, strategies=strategies, factor=first.factor
        )

    def admit(self, snapshot: StrategySnapshot, migrants: Population) -> StrategySnapshot:
        """Let migrants replace worse parents. They take on the best parent's step sizes."""
        pool, count = self.members(snapshot).merge(migrants), len(snapshot.values)
        kept = pool.order()[:count]
        strategies = snapshot.strategies[np.where(kept < count, kept, 0)]
        return self.with_members(snapshot.changed(strategies=strategies), pool[kept])

    def with_members(self, snapshot: StrategySnapshot, members: Population) -> StrategySnapshot:
        """`snapshot` with new parents, ranked anew. Each keeps the strategy of its row."""
        order = members.order()
        ranked = snapshot.changed(strategies=snapshot.strategies[order])
        return super().with_members(ranked, members[order])

    def steered(self, before: StrategySnapshot, after: StrategySnapshot) -> StrategySnapshot:
        """`after`, unless it leaves too few offspring to select from."""
        least = self.parents + 1 if self.selection == "comma" else 1
        checks.whole("offspring", after.offspring, min(least, before.offspring))
        return super().steered(before, after)

    def restarted(self, growth: float = 1.0, narrowing: float = 1.0) -> Self:
        """Settings with parents, offspring and sigma scaled. A grown run starts anywhere."""
        if growth == 1:
            return self
        parents, offspring = int(growth * self.parents), int(growth * (self.offspring or 0))
        return attrs.evolve(
            self, parents=parents, offspring=offspring, **self.origin.again(narrowing)
        )

    def _judged(
        self, s: StrategySnapshot, children: Array, stands: Standing, changes: dict[str, Any]
    ) -> dict[str, Any]:
        """`changes`, with what follows from a plateau, divergence or collapsed step sizes."""
        count, size = children.shape
        changes |= stagnation(s, stands, patience=10 + (300 + 30 * size) // count)
        if s.iteration < 0:
            return changes
        _, _, flat = stands
        if flat and s.record_iteration == 0 and s.mutation != "fixed":
            changes["sigma"] *= PLATEAU_GROWTH
        if collapsed(children, s.population, self.bounds.limits, False):
            changes |= self._after_collapse(s, changes.get("strategies", s.strategies).copy())
        return changes

    def _after_collapse(self, s: StrategySnapshot, strategies: Floats) -> dict[str, Any]:
        """Steps also collapse against a constraint that defies repair, so there try afresh."""
        in_vain = tuple(each for each in s.retried_at if each > s.record_iteration)
        if not (s.walled or self.problem.constraints) or len(in_vain) >= _RETRIES:
            return {"status": CONVERGED}
        steps, _ = strategy_shape(MUTATIONS.index(s.mutation), self.bounds.box.size)
        strategies[:, :steps] = 1.0
        retried_at = (*in_vain, s.iteration + 1)
        return {"sigma": self.bounds.sigma, "strategies": strategies, "retried_at": retried_at}


evolution_strategy = optimiser(EvolutionStrategy, pose=posed_from_x0)


def _mixing(recombination: Any, mutation: int) -> tuple[int, int]:
    """The codes of the recombinations of genes and of strategy parameters."""
    if recombination == "auto":
        # Mixing coordinate by coordinate would undo a learned rotation.
        rotated = mutation in (CORRELATED, INDEPENDENT)
        recombination = "intermediate" if rotated else ("discrete", "global_intermediate")
    pair = recombination if isinstance(recombination, tuple | list) else [recombination] * 2
    if len(pair) != 2:
        raise ValueError(f"recombination must be one name or a pair, not {recombination!r}")
    genes, strategies = (
        checks.one_of("recombination", each or "none", RECOMBINATIONS) for each in pair
    )
    return RECOMBINATIONS.index(genes), RECOMBINATIONS.index(strategies)


def _shared_covariance(factor: Floats, z: Floats, parents: int) -> dict[str, Any]:
    """CMSA: the shared covariance, moved towards that of the selected children's directions."""
    size = len(factor)
    tau_c = 1 + size * (size + 1) / (2 * parents)
    change = (z.T @ z - len(z) * np.eye(size)) / (parents * tau_c)
    lengths = np.ones(size)
    unit_rows = updated_factor(factor, change, lengths, np.empty((0, size)))
    changes: dict[str, Any] = {"factor": unit_rows * (lengths / lengths.max())[:, None]}
    return changes if condition_of(unit_rows) < WORST_CONDITION else changes | {"status": CONVERGED}


@jitable
def strategy_shape(mutation: int, size: int) -> tuple[int, int]:
    """The number of step sizes that a member has, and the number of its angles or skews."""
    others = size * (size - 1) // 2 if mutation == CORRELATED else size * (mutation == DIRECTED)
    return (size if mutation >= PER_COORDINATE else 1), others


@kernel
def _offspring(
    seed: int,
    iteration: int,
    count: int,
    parents: Floats,
    strategies: Floats,
    factor: Floats,
    scale: float,
    reach: float,
    limits: Floats,
    mutation: int,
    mixing: tuple[int, int],
) -> tuple[Floats, Floats, Floats]:
    """The genes, strategy parameters and standard draws of `count` children.

    A step size of 1 stands for `scale` times the gene's initial deviation, and evolves up to
    `reach` times that deviation.
    """
    size, source = parents.shape[1], new_source(seed, iteration, 0)
    (steps, others), (gene_mixing, strategy_mixing) = strategy_shape(mutation, size), mixing
    genes, draws = np.empty((count, size)), np.empty((count, size))
    own, move = np.empty((count, steps + others)), np.empty(size)

    for k in range(count):
        one, other = below(source, len(parents)), below(source, len(parents))
        # Recombine the strategy parameters, and mutate them.
        for i in range(steps + others):
            left, right = _recombine(source, strategies, i, one, other, strategy_mixing)
            gap = _wrapped(right - left) if mutation == CORRELATED and i >= steps else right - left
            own[k, i] = left + gap / 2
        _mutate_strategy(source, own, k, mutation, size, _LEAST_STEP / scale, reach / scale)

        # Draw a move with the new ones.
        for i in range(size):
            skewed = mutation == DIRECTED
            draws[k, i] = directed(source, own[k, size + i]) if skewed else normal(source)
            move[i] = dot(factor, i, draws, k, i + 1) if len(factor) else draws[k, i]
            move[i] *= own[k, min(i, steps - 1)]
        if mutation == CORRELATED:
            _rotate(move, own, k)

        # Recombine the genes, and make that move.
        for i in range(size):
            left, right = _recombine(source, parents, i, one, other, gene_mixing)
            if limits[CATEGORICAL, i]:
                gene = left if uniform(source) < 0.5 else right
            else:
                gene = left + (right - left) / 2
            genes[k, i] = mutated(source, gene, scale * limits[DEVIATION, i] * move[i], limits, i)
    return genes, own, draws


@kernel
def _selection(
    children: Members, parents: Members, rivals: int, mu: int, sign: float, steps: int
) -> tuple[Ints, Floats, Floats, Floats, Floats, float, Standing]:
    """The rows of the best `mu` among the children and then `rivals` parents, and those members.

    The best one's largest step size is taken out of all, and returned for `sigma`, where a schedule
    can replace it. Last comes the `standing` of all who competed.
    """
    count, size, width = len(children[0]), children[0].shape[1], children[1].shape[1]
    all_values, all_violations = np.empty(count + rivals), np.empty(count + rivals)
    for k in range(count + rivals):
        all_values[k] = children[2][k] if k < count else parents[2][k - count]
        all_violations[k] = children[3][k] if k < count else parents[3][k - count]
    order = best_first(all_values, all_violations, sign)
    kept, largest = order[:mu], 0.0
    genes, strategies = np.empty((len(kept), size)), np.empty((len(kept), width))
    values, violations = np.empty(len(kept)), np.empty(len(kept))
    for place, k in enumerate(kept):
        values[place], violations[place] = all_values[k], all_violations[k]
        for i in range(size):
            genes[place, i] = children[0][k, i] if k < count else parents[0][k - count, i]
        for i in range(width):
            strategies[place, i] = children[1][k, i] if k < count else parents[1][k - count, i]
    for i in range(steps):
        largest = max(largest, strategies[0, i])
    for place in range(len(kept)):
        for i in range(steps):
            strategies[place, i] /= largest
    stands = standing(all_values, all_violations, sign, order)
    return kept, genes, strategies, values, violations, largest, stands


@jitable(forceinline=True, allocates=False)
def mutated(source: Array, gene: float, step: float, limits: Floats, i: int) -> float:
    """Gene `i` after a step. A choice takes none, and is now and then drawn afresh."""
    size = limits.shape[1]
    if limits[CATEGORICAL, i]:
        return any_option(source, limits, i) if uniform(source) * size < _REDRAWN_CHOICES else gene
    if limits[DISCRETE, i]:
        # Without this much noise, an integer would freeze once its step size is small.
        step += 0.5 / math.sqrt(2 * math.log(size + 1)) * normal(source)
    return rounded(moved(gene, step, limits, i)[0], limits, i)


@jitable(allocates=False)
def _recombine(
    source: Array, rows: Floats, i: int, one: int, other: int, mixing: int
) -> tuple[float, float]:
    """The two values whose mean a child inherits in column `i`."""
    if mixing >= GLOBAL_DISCRETE:
        one, other = below(source, len(rows)), below(source, len(rows))
    if mixing == PAIR_DISCRETE and uniform(source) < 0.5:
        one = other
    if mixing not in (INTERMEDIATE, GLOBAL_INTERMEDIATE):
        other = one
    return rows[one, i], rows[other, i]


@jitable(allocates=False)
def _mutate_strategy(
    source: Array, own: Floats, k: int, mutation: int, size: int, least: float, most: float
) -> None:
    """The log-normal rule, sigma_i exp(tau_0 N + tau N_i), and normal steps for the others."""
    if mutation == FIXED:
        return
    steps, others = strategy_shape(mutation, size)
    shared = normal(source) / math.sqrt(size if mutation == ONE_STEP else 2 * size)  # tau_0 N
    for i in range(steps):
        apart = normal(source) / math.sqrt(2 * math.sqrt(size)) if steps > 1 else 0.0
        own[k, i] = min(max(own[k, i] * math.exp(shared + apart), least), most)
    for i in range(steps, steps + others):
        if mutation == CORRELATED:
            own[k, i] = _wrapped(own[k, i] + _BETA * normal(source))
        else:
            own[k, i] += _SKEW_RATE * normal(source)


@jitable
def _wrapped(angle: float) -> float:
    return angle - math.copysign(2 * math.pi, angle) if abs(angle) > math.pi else angle


@jitable(allocates=False)
def _rotate(move: Floats, own: Floats, k: int) -> None:
    """Turn `move` in each plane of two coordinates by the child's angle for that plane."""
    size, column = len(move), own.shape[1]
    for i in range(size - 2, -1, -1):
        for j in range(size - 1, i, -1):
            column -= 1
            cos, sin = math.cos(own[k, column]), math.sin(own[k, column])
            move[i], move[j] = move[i] * cos - move[j] * sin, move[i] * sin + move[j] * cos


@jitable(allocates=False)
def directed(source: Array, skew: float) -> float:
    """Hildebrand's density: two half normals, with the side of `skew` sqrt(1 + |skew|) as wide.

    It is scaled to a second moment of 1, so that skewing does not lengthen the step.
    """
    ratio = math.sqrt(1 + abs(skew))
    side = ratio if uniform(source) * (1 + ratio) < ratio else -1.0
    length = abs(normal(source)) / math.sqrt(1 - ratio + ratio * ratio)
    return side * math.copysign(length, skew)
