"""Bugs that only an objective with NaN, or a constraint, brings out."""

import numpy as np
import pytest

import streamopt as so
from examples.particle_swarm import ParticleSwarm
from streamopt import testing


class StaleViolations(ParticleSwarm):
    def select(self, s, x, v, values, violations):
        changes = super().select(s, x, v, values, violations)
        return changes | ({"violations": s.violations} if s.motion else {})


class FirstOfNaN(ParticleSwarm):
    def recorded(self, snapshot, genes, values, violations, changes):
        hidden = np.full_like(values, np.nan) if np.isnan(values).any() else values
        return super().recorded(snapshot, genes, hidden, violations, changes)


@pytest.mark.parametrize(
    ("method", "finding"),
    [(StaleViolations, "violations is not that of"), (FirstOfNaN, "among values of NaN")],
)
def test_it_is_caught(method, finding):
    with pytest.raises(AssertionError, match=finding):
        testing.check_optimiser(so.optimiser(method), examples=2)
