"""Iterative optimisation as lazy streams of frozen snapshots.

The public names are listed in `__init__.pyi`. Each loads on first use, to keep the import quick.
"""

import lazy_loader

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)

# A star import must not need the optional dependencies.
__all__ = [name for name in _names if name not in ("plot", "sklearn", "testing")]
