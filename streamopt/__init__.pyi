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
from .core.constructor import optimiser as optimiser
from .core.population import (
    Population as Population,
    PopulationMethod as PopulationMethod,
    PopulationSnapshot as PopulationSnapshot,
)
from .core.randomness import drawing as drawing, resolve_seed as resolve_seed
from .core.record import Record as Record
from .core.search import SearchSnapshot as SearchSnapshot, record_best as record_best
from .core.snapshot import Failed as Failed, Run as Run, Snapshot as Snapshot, Status as Status
from .core.stream import (
    Algorithm as Algorithm,
    StageRecord as StageRecord,
    Steering as Steering,
    Stream as Stream,
)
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
    NSGA3 as NSGA3,
    GeneticAlgorithm as GeneticAlgorithm,
    GeneticSnapshot as GeneticSnapshot,
    ParetoSnapshot as ParetoSnapshot,
    genetic_algorithm as genetic_algorithm,
    hypervolume as hypervolume,
    nsga2 as nsga2,
    nsga3 as nsga3,
    operators as operators,
)
from .hybrids import (
    ChainSnapshot as ChainSnapshot,
    IslandsSnapshot as IslandsSnapshot,
    Portfolio as Portfolio,
    PortfolioSnapshot as PortfolioSnapshot,
    RaceSnapshot as RaceSnapshot,
    Study as Study,
    StudySnapshot as StudySnapshot,
    absorb as absorb,
    asynchronous as asynchronous,
    islands as islands,
    minimize as minimize,
    polished as polished,
    portfolio as portfolio,
    race as race,
    restarts as restarts,
    scipy_method as scipy_method,
    then as then,
)
from .mixtures import (
    EMSnapshot as EMSnapshot,
    Mixture as Mixture,
    MixtureSnapshot as MixtureSnapshot,
    OnlineSnapshot as OnlineSnapshot,
    expectation_maximization as expectation_maximization,
    fit_mixture as fit_mixture,
    gaussian_mixture as gaussian_mixture,
    online_mixture as online_mixture,
)
from .objectives.caching import cached as cached
from .objectives.calling import vectorized as vectorized
from .objectives.executors import parallel as parallel
from .objectives.problem import Problem as Problem
from .objectives.results import Result as Result
from .objectives.tolerance import tolerant as tolerant
from .pipeline import (
    Flow as Flow,
    Rule as Rule,
    Schedule as Schedule,
    accelerated as accelerated,
    cauchy as cauchy,
    checkpoint as checkpoint,
    colder_than as colder_than,
    cooling as cooling,
    every as every,
    geometric as geometric,
    history as history,
    improvements as improvements,
    inject as inject,
    invariant as invariant,
    last as last,
    linear as linear,
    load as load,
    log as log,
    logarithmic as logarithmic,
    max_evaluations as max_evaluations,
    max_iterations as max_iterations,
    max_seconds as max_seconds,
    observer as observer,
    pipe as pipe,
    progress as progress,
    reached as reached,
    repair as repair,
    resume as resume,
    save as save,
    solve as solve,
    stalled as stalled,
    steer as steer,
    tap as tap,
    trials as trials,
    until as until,
    watch as watch,
)
from .roots import (
    FitSnapshot as FitSnapshot,
    FixedPointSnapshot as FixedPointSnapshot,
    RootBatchSnapshot as RootBatchSnapshot,
    RootSnapshot as RootSnapshot,
    SystemSnapshot as SystemSnapshot,
    bisection as bisection,
    brent as brent,
    chandrupatla as chandrupatla,
    find_root as find_root,
    fixed_point as fixed_point,
    grow_bracket as grow_bracket,
    levenberg_marquardt as levenberg_marquardt,
    newton as newton,
    newton_system as newton_system,
    secant as secant,
)
from .spaces.box import Bits as Bits
from .spaces.dimensions import Choice as Choice, Integer as Integer, Real as Real
from .spaces.permutation import Permutation as Permutation
from .support.threads import threads as threads
