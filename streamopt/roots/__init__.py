"""Root finders, for one equation or a batch.

Each method has a file with its formula and its public function. `bracketing` and `open_methods`
hold the step that each kind shares, and `scalar` and `batch` drive those steps.
"""

from streamopt.roots.bisection import bisection
from streamopt.roots.brent import brent
from streamopt.roots.chandrupatla import chandrupatla
from streamopt.roots.finding import find_root, grow_bracket
from streamopt.roots.newton import newton
from streamopt.roots.secant import secant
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
