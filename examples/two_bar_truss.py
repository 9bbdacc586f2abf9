"""Trade the volume of a two-bar truss against its stress, which must stay under 100 MPa.

The bars hang from points 4 m and 1 m to either side of a load of 100 kN. While neither bar is at
its greatest area, the best designs are 2 m deep and have volume * stress = 400 kN m.
"""

import math

import streamopt as so

SPACE = {
    "long_area": so.Real(1e-4, 1e-2, log=True),
    "short_area": so.Real(1e-4, 1e-2, log=True),
    "depth": so.Real(1, 3),
}


def volume_and_stress(truss):
    """In cubic metres and MPa."""
    long, short = math.hypot(4, truss["depth"]), math.hypot(1, truss["depth"])
    volume = truss["long_area"] * long + truss["short_area"] * short
    stress = max(0.02 * long / truss["long_area"], 0.08 * short / truss["short_area"])
    return volume, stress / truss["depth"]


def excess_stress(truss):
    return volume_and_stress(truss)[1] - 100


if __name__ == "__main__":
    stream = so.nsga2(volume_and_stress, SPACE, constraints=excess_stress, seed=1)
    final = so.solve(stream, so.stalled(30) | so.max_iterations(200))
    print(f"{len(final.front)} designs after {final.iteration} generations; every tenth:")
    for truss, (volume, stress) in zip(final.front[::10], final.front_values[::10], strict=True):
        print(f"volume {volume:.5f} m3, stress {stress:.2f} MPa, depth {truss['depth']:.2f} m")
