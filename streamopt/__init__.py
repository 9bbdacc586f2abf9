"""Iterative optimisation as lazy streams of frozen snapshots.

The public names are listed in `__init__.pyi`. Each loads on first use, to keep the import quick.
"""

import importlib.util
import threading

import lazy_loader

_load, _, _names = lazy_loader.attach_stub(__name__, __file__)
_loading = threading.RLock()
_NEEDS = {"plot": "matplotlib", "sklearn": "sklearn", "testing": "hypothesis"}

# A star import must not need the optional dependencies.
__all__ = [name for name in _names if name not in _NEEDS]


def __getattr__(name: str) -> object:
    # Threads that import one package by different doors can each find it half made.
    with _loading:
        return _load(name)


def __dir__() -> list[str]:
    # `help` and other tools load every name that is listed.
    return __all__ + [name for name, needed in _NEEDS.items() if importlib.util.find_spec(needed)]
