import math
from itertools import islice, pairwise

import attrs
import numpy as np
import pytest

import streamopt as so
from streamopt.evolution.classic import directed
from streamopt.problems import ellipsoid, rastrigin, sphere
from streamopt.support.compilation import jit
from streamopt.support.draws import new_source


def value_after(generations, problem, **options):
    streams = (so.evolution_strategy(problem, seed=seed, **options) for seed in range(5))
    return np.median([so.solve(s, so.max_iterations(generations)).best_value for s in streams])


def test_one_step_size_beats_a_fixed_one():
    fixed = value_after(60, sphere(5), mutation="fixed", sigma=0.5)
    assert value_after(60, sphere(5), mutation="one_step", sigma=0.5) < 1e-6 * fixed


@pytest.mark.parametrize("mutation", ["per_coordinate", "directed"])
def test_steps_for_each_coordinate_beat_one_on_a_scaled_ellipsoid(mutation):
    problem = ellipsoid(5, 1e4)
    single = value_after(100, problem, mutation="one_step")
    assert value_after(100, problem, mutation=mutation) < 1e-6 * single


@pytest.mark.parametrize("mutation", ["correlated", "coordinate_independent"])
def test_rotations_beat_both_on_a_rotated_ellipsoid(mutation):
    problem = ellipsoid(5, 1e4, rotated=True)
    axial = min(value_after(250, problem, mutation=m) for m in ("one_step", "per_coordinate"))
    assert value_after(250, problem, mutation=mutation) < 0.01 * axial


def test_coordinate_independent_mutation_ignores_a_rotation():
    def cost(rotated):
        problem = ellipsoid(5, 1e4, rotated)
        streams = (
            so.evolution_strategy(problem, mutation="coordinate_independent", seed=seed)
            for seed in range(5)
        )
        return np.mean([so.solve(stream, so.reached(1e-9)).evaluations for stream in streams])

    assert cost(rotated=True) == pytest.approx(cost(rotated=False), rel=0.15)


def test_directed_density_has_its_stated_moments():
    def draw(skew, out):
        source = new_source(0, 0, 0)
        for i in range(len(out)):
            out[i] = directed(source, skew)

    compiled, draws = jit(draw, cache=False), np.empty(400_000)
    for skew in (0.0, 3.0, -8.0):
        compiled(skew, draws)
        k = math.sqrt(1 + abs(skew))
        along = draws * math.copysign(1, skew)
        mean = math.sqrt(2 / math.pi) * (k - 1) / math.sqrt(1 - k + k * k)
        assert along.mean() == pytest.approx(mean, abs=0.005)
        assert np.mean(along**2) == pytest.approx(1, abs=0.01)
        assert np.mean(along > 0) == pytest.approx(k / (1 + k), abs=0.003)


def test_children_lean_the_way_of_their_parents_skews():
    stream = so.evolution_strategy(None, x0=[0, 0], sigma=1, offspring=4000, mutation="directed")
    start = attrs.evolve(stream.algorithm.start(0), strategies=np.array([[1.0, 1, 8, -8]]))
    shares = np.mean(stream.algorithm.ask(start) > 0, axis=0)
    assert shares == pytest.approx([0.75, 0.25], abs=0.03)


def children(recombination, of_strategies=False):
    """Unmutated children of three parents, whose columns hold only 1, 10 and 100."""
    settings = so.EvolutionStrategy(
        so.Problem(None, [(-500, 500)] * 6),
        parents=3,
        offspring=300,
        mutation="fixed",
        sigma=1e-9,
        recombination=recombination,
    )
    start = settings.start(0)
    parents = np.repeat([[1.0], [10.0], [100.0]], 6, axis=1)
    snapshot = attrs.evolve(start, iteration=0, population=parents, strategies=parents[:, :1])
    genes, (strategies, *_) = settings.propose(snapshot)
    return (strategies if of_strategies else genes).round(3)


PURE, MEANS = {1, 10, 100}, {1, 10, 100, 5.5, 50.5, 55}


@pytest.mark.parametrize(
    ("recombination", "inherited", "most_in_a_child"),
    [
        (None, PURE, 1),
        ("discrete", PURE, 2),
        ("global_discrete", PURE, 3),
        ("intermediate", MEANS, 1),
        ("global_intermediate", MEANS, 6),
    ],
)
def test_recombination(recombination, inherited, most_in_a_child):
    genes = children((recombination, "none"))
    assert set(genes.flat) == inherited
    assert max(len(set(child)) for child in genes) == most_in_a_child
    assert set(children((recombination, "none"), of_strategies=True).flat) == PURE
    assert set(children(("none", recombination), of_strategies=True).flat) == inherited


@pytest.mark.parametrize(("selection", "monotone"), [("plus", True), ("comma", False)])
def test_only_plus_selection_keeps_parents(selection, monotone):
    stream = so.evolution_strategy(
        rastrigin(3), parents=4, offspring=9, selection=selection, mutation="fixed", seed=0
    )
    values = np.array([snapshot.values for snapshot in islice(stream, 30)])
    assert values.shape == (30, 4)
    assert (np.diff(values, axis=0) <= 0).all() == monotone


def test_steady_state_fills_all_parents_at_the_start():
    stream = so.evolution_strategy(sphere(2), parents=8, offspring=1, selection="plus", seed=0)
    assert [(s.evaluations, len(s.population)) for s in islice(stream, 2)] == [(8, 8), (9, 8)]


def test_a_fixed_sigma_can_be_scheduled():
    stream = so.evolution_strategy(sphere(2), mutation="fixed", seed=0)
    final = so.solve(so.cooling(so.geometric(1, 0.7), "sigma")(stream), so.max_iterations(50))
    assert final.best_value < 1e-14


@pytest.mark.parametrize(("change", "factor"), [(-1, 1 / 0.85), (1, 0.85)])
def test_one_fifth_rule_acts_every_n_mutations(change, factor):
    settings = so.OnePlusOne(so.Problem(None, [(-1e6, 1e6)] * 3), x0=[0, 0, 0], sigma=1)
    snapshots = [settings.start(0)]
    for step in range(7):
        snapshots.append(settings.tell(snapshots[-1], [change * step]))
    ratios = [after.sigma / before.sigma for before, after in pairwise(snapshots[1:])]
    assert ratios == pytest.approx([1, 1, factor] * 2)


def test_one_plus_one_converges_linearly_on_the_sphere():
    snapshots = list(islice(so.one_plus_one(sphere(10), seed=0), 2000))
    assert 0.1 < np.mean([s.best_iteration == s.iteration for s in snapshots]) < 0.3
    assert snapshots[-1].best_value < 1e-20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parents": 10, "offspring": 10}, "more offspring than parents"),
        ({"parents": 0}, "parents must be at least 1"),
        ({"selection": "best"}, "selection must be one of"),
        ({"mutation": "cauchy"}, "mutation must be one of"),
        ({"recombination": ("discrete",)}, "one name or a pair"),
        ({"recombination": "blend"}, "recombination must be one of"),
        ({"offspring": 10**10}, "fewer offspring"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        so.evolution_strategy(sphere(2), **options)
