"""Stages that steer, observe and consume streams."""

from streamopt.pipeline.checkpoints import checkpoint
from streamopt.pipeline.files import load, save
from streamopt.pipeline.observers import every, improvements, invariant, tap, until
from streamopt.pipeline.piping import pipe
from streamopt.pipeline.reporting import log, progress
from streamopt.pipeline.resuming import resume
from streamopt.pipeline.schedules import cauchy, geometric, linear, logarithmic
from streamopt.pipeline.sinks import history, last, solve
from streamopt.pipeline.steering import cooling, steer, watch
from streamopt.pipeline.stopping import (
    colder_than,
    max_evaluations,
    max_iterations,
    max_seconds,
    reached,
    stalled,
)

__all__ = [
    "cauchy",
    "checkpoint",
    "colder_than",
    "cooling",
    "every",
    "geometric",
    "history",
    "improvements",
    "invariant",
    "last",
    "linear",
    "load",
    "log",
    "logarithmic",
    "max_evaluations",
    "max_iterations",
    "max_seconds",
    "pipe",
    "progress",
    "reached",
    "resume",
    "save",
    "solve",
    "stalled",
    "steer",
    "tap",
    "until",
    "watch",
]
