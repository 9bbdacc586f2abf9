"""Random draws inside kernels, where passing a NumPy `Generator` would cost more than the work.

The source is SplitMix64 (Steele, Lea and Flood 2014), held in a one-word array. Normals use the
ziggurat of Marsaglia and Tsang (2000). These functions are for compiled code only.
"""

import math
from typing import Any

import numpy as np

from streamopt.support.arrays import Array, Floats
from streamopt.support.compilation import jitable

_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_MIX_1 = np.uint64(0xBF58476D1CE4E5B9)
_MIX_2 = np.uint64(0x94D049BB133111EB)


@jitable
def _mixed(word: Any) -> Any:
    word = (word ^ (word >> np.uint64(30))) * _MIX_1
    word = (word ^ (word >> np.uint64(27))) * _MIX_2
    return word ^ (word >> np.uint64(31))


@jitable
def new_source(seed: int, iteration: int, lane: int) -> Array:
    """The source of draws for (seed, iteration, lane)."""
    source = np.empty(1, np.uint64)
    word = _mixed(np.uint64(seed) + _GAMMA)
    word = _mixed(word + np.uint64(np.int64(iteration)) * _GAMMA)
    source[0] = _mixed(word + np.uint64(lane) * _GAMMA)
    return source


@jitable(forceinline=True, allocates=False)
def bits(source: Array) -> Any:
    """64 random bits, unsigned."""
    source[0] += _GAMMA
    return _mixed(source[0])


@jitable(forceinline=True, allocates=False)
def uniform(source: Array) -> float:
    """Uniform on [0, 1)."""
    return float(np.int64(bits(source) >> np.uint64(11))) * 2.0**-53


@jitable(forceinline=True, allocates=False)
def below(source: Array, count: int) -> int:
    """Uniform on 0 ... count - 1, with a bias under count / 2**53."""
    return int(uniform(source) * count)


@jitable(forceinline=True, allocates=False)
def exponential(source: Array) -> float:
    return -math.log(1.0 - uniform(source))


def _ziggurat_edges() -> Floats:
    """Right edges of 256 layers of equal area under exp(-x**2 / 2), widest first."""
    tail = 3.6541528853610088
    height = math.exp(-0.5 * tail**2)
    area = tail * height + math.sqrt(math.pi / 2) * math.erfc(tail / math.sqrt(2))
    edges = [area / height, tail]
    while len(edges) < 256:
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


_EDGES = _ziggurat_edges()
_HEIGHTS = np.exp(-0.5 * _EDGES**2)


@jitable(forceinline=True, allocates=False)
def normal(source: Array) -> float:
    """Standard normal."""
    while True:
        word = np.int64(bits(source))
        layer = word & 255
        x: float = (word >> 11) * 2.0**-52 * _EDGES[layer]
        if abs(x) < _EDGES[layer + 1]:
            return x
        if layer == 0:
            while True:
                excess: float = exponential(source) / _EDGES[1]
                if 2 * exponential(source) > excess * excess:
                    return math.copysign(_EDGES[1] + excess, x)
        height = _HEIGHTS[layer] + uniform(source) * (_HEIGHTS[layer + 1] - _HEIGHTS[layer])
        if height < math.exp(-0.5 * x * x):
            return x
