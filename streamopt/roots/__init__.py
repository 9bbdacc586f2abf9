"""Root finders, for one equation or a batch."""

from streamopt.roots.methods import (
    bisection,
    brent,
    chandrupatla,
    find_root,
    grow_bracket,
    newton,
    secant,
)
from streamopt.roots.snapshots import RootBatchSnapshot, RootSnapshot

__all__ = [
    "RootBatchSnapshot",
    "RootSnapshot",
    "bisection",
    "brent",
    "chandrupatla",
    "find_root",
    "grow_bracket",
    "newton",
    "secant",
]
