import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest

import streamopt as so
from examples.two_bar_truss import SPACE, excess_stress, volume_and_stress
from streamopt import islands
from streamopt.problems import zdt
from tests.hard_inputs import BOX, OptimiserContract, sphere


def genetic(objective=sphere, space=BOX, **options):
    return so.genetic_algorithm(objective, space, **{"population": 12, "seed": 1} | options)


def nth(stream, n):
    return next(islice(stream, n, None))


class TestIslands(OptimiserContract):
    @staticmethod
    def optimiser(*problem, **options):
        return islands([genetic(*problem, population=30, **options)] * 2)


def mixed(**options):
    cooled = so.cooling(so.geometric(1.0, 0.9), field="mutation_rate")(genetic())
    restarted = so.restarts(when=so.max_iterations(4))(genetic(elite=1))
    others = so.cma_es(sphere, BOX, seed=1), so.differential_evolution(sphere, BOX, seed=1)
    return islands(cooled, restarted, *others, every=3, **options)


def assert_equal_to_serial(executor):
    assert list(islice(mixed(executor=executor), 4)) == list(islice(mixed(), 4))


def test_threads():
    with ThreadPoolExecutor(3) as executor:
        assert_equal_to_serial(executor)


def test_processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        assert_equal_to_serial(executor)


def test_dask(dask_client):
    assert_equal_to_serial(dask_client.get_executor(pure=False))


def test_each_island_keeps_its_stages():
    cooled, restarted, *_ = nth(mixed(), 3).islands
    assert cooled.iteration == 9
    assert cooled.mutation_rate == 0.9**9
    assert restarted.memory["restarts"].count == 1


def test_the_whole_sums_its_islands():
    final = nth(mixed(), 5)
    assert final.evaluations == sum(island.evaluations for island in final.islands)
    assert final.best_value == min(island.best_value for island in final.islands)
    assert final.values.tolist() == [sphere(x) for x in final.population]


@pytest.mark.parametrize("migrants", [0, 1])
def test_the_best_travels_one_island_round_the_ring_at_each_step(migrants):
    frozen = {"crossover_rate": 0, "mutation_rate": 0}
    streams = [genetic(x0=[1, 1] if i == 2 else None, **frozen) for i in range(4)]
    run = islice(islands(streams, migrants=migrants), 5)
    holders = [[int(sum(island.values == 0)) for island in each.islands] for each in run]
    spreading = [[0, 0, 1, 0], [0, 0, 1, 1], [1, 0, 1, 1], [1, 1, 1, 1], [1, 1, 1, 1]]
    assert holders == (spreading if migrants else [[0, 0, 1, 0]] * 5)


def test_without_migrants_an_island_is_its_own_run():
    for island in nth(islands([genetic()] * 2, every=4, migrants=0), 2).islands:
        assert island == nth(genetic(seed=island.run.seed), 8)


def test_seeds():
    one, other = next(islands(genetic(), genetic())).islands
    assert one.best_value != other.best_value
    assert next(islands([genetic(seed=5)])) == next(islands([genetic(seed=5)]))
    assert next(islands([genetic(seed=5)])) != next(islands([genetic(seed=6)]))
    assert next(islands([genetic(seed=5)], seed=0)) == next(islands([genetic(seed=6)], seed=0))


@pytest.mark.parametrize("space", [so.Bits(12), [so.Integer(-9, 9), (-5, 5)]], ids=str)
def test_families_mix_on_discrete_spaces(space):
    methods = so.genetic_algorithm, so.cma_es, so.genetic_algorithm, so.differential_evolution
    stream = islands((method(sphere, space, seed=1) for method in methods), every=2, migrants=50)
    final = so.solve(stream, so.reached(1e-6))
    assert final.best_value <= 1e-6
    assert final.islands[2].values.tolist() == [sphere(x) for x in final.islands[2].population]


def test_nsga2_islands_pool_their_fronts():
    stream = islands([so.nsga2(zdt(1, 5), population=20, reference=[1.1, 1.1], seed=1)] * 3)
    final = so.solve(stream, so.max_iterations(10))
    assert len(final.front) > 40
    assert max(island.hypervolume for island in final.islands) < final.hypervolume
    assert final.best_value == so.hypervolume(zdt(1, 5).objective(final.best), [1.1, 1.1])
    assert final.best_value == pytest.approx(0.21 + 2 / 3, rel=0.02)


def test_nsga2_islands_that_start_with_no_valid_value():
    def objective(x):
        return np.nan if x[0] < 0.99 else (x[1], 1 - x[1])

    streams = [
        so.nsga2(objective, [(0, 1)] * 2, population=4, x0=[[start, 0.5]] * 4, seed=1)
        for start in (0, 0, 1)
    ]
    run = list(islice(islands(streams, every=1), 6))
    assert run[0].values.shape == (12, 2)
    assert np.isfinite(run[-1].values).all()


def started():
    next(stream := genetic())
    return stream


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: genetic(space=[(0, 1)] * 2), "island 1 has another space"),
        (lambda: genetic(maximize=True), "another direction"),
        (lambda: genetic(constraints=sphere), "another number of constraints"),
        (lambda: so.nsga2(sphere, BOX), "another number of objectives"),
        (lambda: so.every(2)(genetic()), "must be a Stream"),
        (lambda: so.brent(np.sin, 3, 4), "no population that takes migrants"),
        (started, "has a past"),
        (lambda: so.resume(started().latest)(genetic()), "put resume after islands"),
    ],
)
def test_streams_that_do_not_fit_are_refused(other, message):
    with pytest.raises((TypeError, ValueError), match=message):
        islands(genetic(), other())


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="at least one stream"):
        islands([])
    with pytest.raises(ValueError, match="every must be at least 1"):
        islands(genetic(), every=0)
    with pytest.raises(TypeError, match="executor must be"):
        islands(genetic(), executor="many")
    with pytest.raises(ValueError, match="another algorithm"):
        so.resume(next(islands([genetic()] * 2)))(islands([genetic()] * 3))


def named_fronts():
    stream = so.nsga2(volume_and_stress, SPACE, constraints=excess_stress, population=8, seed=1)
    return islands([stream] * 2, every=2)


@pytest.mark.parametrize("build", [mixed, named_fronts, lambda: genetic(sum, so.Bits(20))])
def test_a_saved_run_goes_on_unchanged(build, tmp_path):
    so.save(nth(build(), 1), tmp_path / "run")
    assert nth(so.resume(so.load(tmp_path / "run"))(build()), 2) == nth(build(), 3)


@pytest.mark.parametrize(
    ("objective", "limit", "message"),
    [(sum, 0, "island 1 has another objective"), (sphere, 1, "island 1 has another constraint")],
)
def test_islands_whose_functions_disagree_are_refused(objective, limit, message):
    one = genetic(constraints=lambda x: x[0] + 6)
    with pytest.raises(ValueError, match=message):
        next(islands(one, genetic(objective, constraints=lambda x: x[0] + 6 - limit)))


def test_one_objective_may_be_written_twice_and_its_check_is_counted():
    calls = []
    rows = so.vectorized(lambda x: calls.extend(x) or ((x - 1) ** 2).sum(axis=1, dtype="f4"))
    final = nth(islands(genetic(lambda x: calls.append(x) or sphere(x)), genetic(rows)), 2)
    assert final.evaluations == len(calls) == 3 + sum(each.evaluations for each in final.islands)


def test_one_noisy_objective_is_not_checked():
    rng = np.random.default_rng(0)

    def noisy(x):
        return rng.random()

    assert next(islands(genetic(noisy), genetic(so.tolerant(noisy)))).evaluations == 24
