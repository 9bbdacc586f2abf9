"""Stages that steer, observe and consume streams."""

from streamopt.pipeline.checkpoints import checkpoint
from streamopt.pipeline.files import load, save
from streamopt.pipeline.flow import Flow, observer
from streamopt.pipeline.injection import inject, repair
from streamopt.pipeline.observers import every, improvements, invariant, tap, until
from streamopt.pipeline.piping import pipe
from streamopt.pipeline.reporting import log, progress
from streamopt.pipeline.resuming import resume
from streamopt.pipeline.rules import Rule
from streamopt.pipeline.schedules import Schedule, cauchy, geometric, linear, logarithmic
from streamopt.pipeline.sinks import history, last, solve
from streamopt.pipeline.squarem import accelerated
from streamopt.pipeline.steering import cooling, steer, watch
from streamopt.pipeline.stopping import (
    colder_than,
    max_evaluations,
    max_iterations,
    max_seconds,
    reached,
    stalled,
)
from streamopt.pipeline.tables import trials

__all__ = [
    "Flow",
    "Rule",
    "Schedule",
    "accelerated",
    "cauchy",
    "checkpoint",
    "colder_than",
    "cooling",
    "every",
    "geometric",
    "history",
    "improvements",
    "inject",
    "invariant",
    "last",
    "linear",
    "load",
    "log",
    "logarithmic",
    "max_evaluations",
    "max_iterations",
    "max_seconds",
    "observer",
    "pipe",
    "progress",
    "reached",
    "repair",
    "resume",
    "save",
    "solve",
    "stalled",
    "steer",
    "tap",
    "trials",
    "until",
    "watch",
]
