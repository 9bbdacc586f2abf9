"""Every algorithm obeys every law. Whatever cannot run is listed here, with its reason."""

import re

import pytest

from streamopt.testing import LAWS, check_laws
from tests.registry import SUBJECTS

OWN_STATES = "annealing/(moves|neighbours|queens|tour|tempering, ising.*)"
GAUSSIAN = "mixtures/(?!own model).*"
OPEN = "roots/(newton(?! in a bracket)|secant).*"

EXCUSED = {
    # Moves are priced by a delta and mixtures by passes over data, so no objective sees points.
    "in_bounds: points other than best": f"{OWN_STATES}|{GAUSSIAN}",
    "lazy: evaluations": f"{OWN_STATES}|{GAUSSIAN}",
    "honest: evaluations": f"{OWN_STATES}|{GAUSSIAN}",
    # These have no bounds, and an open method has no bracket.
    "in_bounds": f"annealing/neighbours|{OPEN}",
    "honest: invariant": OPEN,
    # With no reference point, a front has no one value. An online fit's is of rows now gone.
    "honest: best_value": "genetic/nsga2|mixtures/online",
    # Counts and orders have no units, and one scale serves a tour or a sphere.
    "unit_free": "annealing/queens|mixtures/own model.*",
    "unit_free: x_scale": f"{OWN_STATES}|genetic/(bits|permutations)",
    "unit_free: f_scale": "annealing/tour|mixtures/spherical",
    # These draw nothing.
    "replayable: run.seed": "roots/.*|mixtures/own model(, accelerated)?",
    # Hard EM ends at once.
    "fresh": "mixtures/hard",
    # Long sweeps, and populations that double, spend the evaluations of a long run early.
    "lasting: late steps": "annealing/tempering, ising.*|evolution/.*(restarted|ipop)",
}


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("name", SUBJECTS)
def test_law(name, law):
    others = LAWS.keys() - {law}
    skipped = check_laws(SUBJECTS[name], examples=4, skip=others).skipped
    for part in skipped.keys() - others:
        assert re.fullmatch(EXCUSED.get(part, ""), name), f"{part} was skipped: {skipped[part]}"
