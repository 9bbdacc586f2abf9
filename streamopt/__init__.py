"""Iterative optimisation as lazy streams of frozen snapshots."""

# ruff: noqa: F403
from streamopt import problems as problems
from streamopt.annealing import *
from streamopt.core.caching import cached as cached
from streamopt.core.executors import parallel as parallel
from streamopt.core.objectives import vectorized as vectorized
from streamopt.core.problem import Problem as Problem
from streamopt.core.randomness import drawing as drawing
from streamopt.core.randomness import resolve_seed as resolve_seed
from streamopt.core.snapshot import Failed as Failed
from streamopt.core.snapshot import Run as Run
from streamopt.core.snapshot import Snapshot as Snapshot
from streamopt.core.spaces import Bits as Bits
from streamopt.core.spaces import Choice as Choice
from streamopt.core.spaces import Integer as Integer
from streamopt.core.spaces import Permutation as Permutation
from streamopt.core.spaces import Real as Real
from streamopt.core.status import Status as Status
from streamopt.core.stream import Stream as Stream
from streamopt.core.threads import threads as threads
from streamopt.core.tolerance import tolerant as tolerant
from streamopt.evolution import *
from streamopt.genetic import *
from streamopt.hybrids import *
from streamopt.mixtures import *
from streamopt.pipeline import *
from streamopt.roots import *
