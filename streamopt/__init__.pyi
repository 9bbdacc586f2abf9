"""Iterative optimisation as lazy streams of frozen snapshots."""

from . import plot as plot, problems as problems, sklearn as sklearn, testing as testing
from .annealing import (
    AnnealingSnapshot as AnnealingSnapshot,
    Moves as Moves,
    Neighbours as Neighbours,
    TemperingSnapshot as TemperingSnapshot,
    adaptive as adaptive,
    parallel_tempering as parallel_tempering,
    reheating as reheating,
    simulated_annealing as simulated_annealing,
)
from .core.caching import cached as cached
from .core.executors import parallel as parallel
from .core.objectives import vectorized as vectorized
from .core.problem import Problem as Problem
from .core.randomness import drawing as drawing, resolve_seed as resolve_seed
from .core.snapshot import Failed as Failed, Run as Run, Snapshot as Snapshot
from .core.spaces import (
    Bits as Bits,
    Choice as Choice,
    Integer as Integer,
    Permutation as Permutation,
    Real as Real,
)
from .core.status import Status as Status
from .core.stream import Stream as Stream
from .core.threads import threads as threads
from .core.tolerance import tolerant as tolerant
from .evolution import (
    CMAES as CMAES,
    CMASnapshot as CMASnapshot,
    DifferentialEvolution as DifferentialEvolution,
    DifferentialSnapshot as DifferentialSnapshot,
    EvolutionStrategy as EvolutionStrategy,
    OnePlusOne as OnePlusOne,
    OnePlusOneSnapshot as OnePlusOneSnapshot,
    StrategySnapshot as StrategySnapshot,
    cma_es as cma_es,
    differential_evolution as differential_evolution,
    evolution_strategy as evolution_strategy,
    one_plus_one as one_plus_one,
)
from .genetic import (
    NSGA2 as NSGA2,
    GeneticAlgorithm as GeneticAlgorithm,
    GeneticSnapshot as GeneticSnapshot,
    ParetoSnapshot as ParetoSnapshot,
    genetic_algorithm as genetic_algorithm,
    hypervolume as hypervolume,
    nsga2 as nsga2,
    operators as operators,
)
from .hybrids import (
    IslandsSnapshot as IslandsSnapshot,
    Portfolio as Portfolio,
    PortfolioSnapshot as PortfolioSnapshot,
    islands as islands,
    minimize as minimize,
    polished as polished,
    portfolio as portfolio,
    restarts as restarts,
    scipy_method as scipy_method,
)
from .mixtures import (
    EMSnapshot as EMSnapshot,
    Mixture as Mixture,
    MixtureSnapshot as MixtureSnapshot,
    accelerated as accelerated,
    expectation_maximization as expectation_maximization,
    fit_mixture as fit_mixture,
    gaussian_mixture as gaussian_mixture,
)
from .pipeline import (
    cauchy as cauchy,
    checkpoint as checkpoint,
    colder_than as colder_than,
    cooling as cooling,
    every as every,
    geometric as geometric,
    history as history,
    improvements as improvements,
    invariant as invariant,
    last as last,
    linear as linear,
    load as load,
    log as log,
    logarithmic as logarithmic,
    max_evaluations as max_evaluations,
    max_iterations as max_iterations,
    max_seconds as max_seconds,
    pipe as pipe,
    progress as progress,
    reached as reached,
    resume as resume,
    save as save,
    solve as solve,
    stalled as stalled,
    steer as steer,
    tap as tap,
    until as until,
    watch as watch,
)
from .roots import (
    RootBatchSnapshot as RootBatchSnapshot,
    RootSnapshot as RootSnapshot,
    bisection as bisection,
    brent as brent,
    chandrupatla as chandrupatla,
    find_root as find_root,
    grow_bracket as grow_bracket,
    newton as newton,
    secant as secant,
)
