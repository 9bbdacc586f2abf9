"""`check_optimiser` passes plain sound methods, and names the law that each bug breaks."""

from functools import partial

import pytest

import streamopt as so
from examples import nelder_mead, own_algorithm, particle_swarm as swarm_example
from streamopt import testing
from streamopt.testing.strategies import objectives, spaces
from tests.edges.methods import compass_search, cross_entropy, local_search, particle_swarm

check = partial(testing.check_optimiser, examples=2)

PLANTED = [
    (particle_swarm, "climbs the wrong way", "progresses"),
    (particle_swarm, "flees its leader", "progresses"),
    (particle_swarm, "never moves", "moves"),
    (particle_swarm, "skips the last coordinate", "moves"),
    (particle_swarm, "never learns", "progresses"),
    (particle_swarm, "samples blindly", "progresses"),
    (particle_swarm, "ignores maximize", "mirrored"),
    (particle_swarm, "ignores constraints", "constrained"),
    (particle_swarm, "ignores its seed", "seeded"),
    (particle_swarm, "reuses its draws", "fresh"),
    (particle_swarm, "absolute speed limit", "unit_free"),
    (particle_swarm, "absolute gain", "unit_free"),
    (particle_swarm, "favours the origin", "shift_free"),
    (particle_swarm, "keeps a history", "bounded"),
    (particle_swarm, "impure late", "lasting"),
    (particle_swarm, "values out of step", "keeps_best"),
    (local_search, "seeds only its start", "fresh"),
    (local_search, "reseeds at each step", "fresh"),
    (local_search, "absolute step", "unit_free"),
    (local_search, "lends its array", "pure"),
    (local_search, "negative count", "honest"),
    (local_search, "gives up early", "progresses"),
    (local_search, "undated best", "keeps_best"),
    (local_search, "takes NaN", "nan_proof"),
    (cross_entropy, "misses its best", "keeps_best"),
    (cross_entropy, "absolute floor", "unit_free"),
    (cross_entropy, "hides its violation", "constrained"),
]


@pytest.mark.parametrize(("method", "bug", "law"), PLANTED)
def test_a_bug_breaks_its_law(method, bug, law):
    with pytest.raises(AssertionError, match=f"^This breaks the law '{law}': .*; most likely"):
        check(partial(method, bug=bug))


def test_a_method_that_never_learns_breaks_that_law_too():
    with pytest.raises(AssertionError, match="'learns'"):
        check(partial(particle_swarm, bug="never learns"), skip=["progresses"])


def simplex(objective, space, seed, **options):
    return nelder_mead.nelder_mead(so.Problem(objective, space, **options), seed=seed)


@pytest.mark.parametrize(
    "method",
    [
        particle_swarm,
        cross_entropy,
        partial(cross_entropy, size=20),
        simplex,
        swarm_example.particle_swarm,
        own_algorithm.shrinking_search,
    ],
)
def test_a_sound_method_skips_nothing(method):
    assert not check(method).skipped


@pytest.mark.parametrize("stride", [0.003, 0.1, 0.5])
def test_local_search_is_sound_at_any_stride(stride):
    report = check(partial(local_search, stride=stride))
    assert report.skipped == {"constrained": "the optimiser has no keyword constraints"}


def test_a_deterministic_method_says_so():
    with pytest.raises(AssertionError, match="did not record its seed"):
        check(compass_search)
    report = check(compass_search, seeded=False, constrained=False, skip=["nan_proof"])
    assert set(report.skipped) == {"replayable: run.seed", "seeded", "constrained", "nan_proof"}
    assert "skipped seeded (seeded=False)" in repr(report)


def test_the_laws_of_boxes_are_skipped_in_sight_for_other_spaces():
    report = check(partial(so.genetic_algorithm, population=8), objectives(spaces("permutation")))
    assert {"progresses", "unit_free: x_scale"} <= set(report.skipped)
    assert {"lasting", "unit_free"} <= set(report.ran)


def test_an_unknown_law_cannot_be_skipped():
    with pytest.raises(ValueError, match="progresses"):
        check(local_search, skip=["progress"])
