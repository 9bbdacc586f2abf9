"""Three standard constrained design problems, as stated by Coello (2000).

"Use of a self-adaptive penalty approach for engineering optimization problems". Each constraint
function returns a list of values that must be at most zero.
"""

import math

from streamopt.objectives.problem import Problem
from streamopt.spaces.dimensions import Integer
from streamopt.support.arrays import Floats

_GAUGE = 0.0625
"""Steel plate comes in multiples of this many inches."""


def spring() -> Problem:
    """The lightest spring: wire diameter, coil diameter and coils.

    Returns:
        The problem, whose optimum is 0.012665.
    """
    return Problem(_spring_weight, [(0.05, 2), (0.25, 1.3), (2, 15)], constraints=_spring_limits)


def _spring_weight(x: Floats) -> float:
    wire, coil, turns = x
    return float((turns + 2) * coil * wire**2)


def _spring_limits(x: Floats) -> list[float]:
    wire, coil, turns = x.tolist()
    section = 12566 * wire**3 * (coil - wire)
    stress = (4 * coil**2 - wire * coil) / section if section else math.inf
    return [
        1 - coil**3 * turns / (71785 * wire**4),
        stress + 1 / (5108 * wire**2) - 1,
        1 - 140.45 * wire / (coil**2 * turns),
        (wire + coil) / 1.5 - 1,
    ]


def welded_beam() -> Problem:
    """The cheapest beam: weld size and length, bar height and width.

    Returns:
        The problem, whose optimum is 1.724852.
    """
    space = [(0.1, 2), (0.1, 10), (0.1, 10), (0.1, 2)]
    return Problem(_beam_cost, space, constraints=_beam_limits)


def _beam_cost(x: Floats) -> float:
    weld, length, height, width = x
    return float(1.10471 * weld**2 * length + 0.04811 * height * width * (14 + length))


def _beam_limits(x: Floats) -> list[float]:
    weld, length, height, width = x.tolist()
    load, span, young, rigidity = 6000, 14, 30e6, 12e6
    radius = math.hypot(length, weld + height) / 2
    inertia = 2 * math.sqrt(2) * weld * length * (length**2 / 12 + (weld + height) ** 2 / 4)
    direct = load / (math.sqrt(2) * weld * length)
    torsion = load * (span + length / 2) * radius / inertia
    shear = math.sqrt(direct**2 + direct * torsion * length / radius + torsion**2)
    twist = 1 - height / (2 * span) * math.sqrt(young / (4 * rigidity))
    buckling = 4.013 * young * height * width**3 / (6 * span**2) * twist
    return [
        shear - 13600,
        6 * load * span / (width * height**2) - 30000,
        weld - width,
        0.10471 * weld**2 + 0.04811 * height * width * (14 + length) - 5,
        0.125 - weld,
        4 * load * span**3 / (young * height**3 * width) - 0.25,
        load - buckling,
    ]


def pressure_vessel() -> Problem:
    """The cheapest vessel: whole gauges of shell and head, radius and length.

    Returns:
        The problem, whose optimum is 6059.714.
    """
    gauge, size = Integer(1, 99), (10, 200)
    return Problem(_vessel_cost, [gauge, gauge, size, size], constraints=_vessel_limits)


def _vessel_cost(x: Floats) -> float:
    shell, head, radius, length = x * [_GAUGE, _GAUGE, 1, 1]
    material = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    return float(material + shell**2 * (3.1661 * length + 19.84 * radius))


def _vessel_limits(x: Floats) -> list[float]:
    shell, head, radius, length = x * [_GAUGE, _GAUGE, 1, 1]
    volume = math.pi * radius**2 * (length + 4 / 3 * radius)
    return [0.0193 * radius - shell, 0.00954 * radius - head, 1_296_000 - volume]
