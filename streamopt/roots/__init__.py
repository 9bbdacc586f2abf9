"""Root finders, for one equation or a batch; and systems, fits and fixed points.

Each method has a file with its formula and its public function. `bracketing` and `open_methods`
hold the step that each kind shares, and `scalar` and `batch` drive those steps.
`damping` holds the step that `systems` and `least_squares` share.
"""

from streamopt.roots.bisection import bisection
from streamopt.roots.brent import brent
from streamopt.roots.chandrupatla import chandrupatla
from streamopt.roots.finding import find_root, grow_bracket
from streamopt.roots.fixed_points import FixedPointSnapshot, fixed_point
from streamopt.roots.least_squares import FitSnapshot, levenberg_marquardt
from streamopt.roots.newton import newton
from streamopt.roots.secant import secant
from streamopt.roots.snapshots import RootBatchSnapshot, RootSnapshot
from streamopt.roots.systems import SystemSnapshot, newton_system

__all__ = [
    "FitSnapshot",
    "FixedPointSnapshot",
    "RootBatchSnapshot",
    "RootSnapshot",
    "SystemSnapshot",
    "bisection",
    "brent",
    "chandrupatla",
    "find_root",
    "fixed_point",
    "grow_bracket",
    "levenberg_marquardt",
    "newton",
    "newton_system",
    "secant",
]
