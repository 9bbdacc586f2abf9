from itertools import groupby, islice

import numpy as np
import pytest

import streamopt as so
from streamopt.problems import rastrigin, sphere


def runs(stream, steps):
    """The snapshots of each run."""
    by_count = groupby(islice(stream, steps), lambda s: s.memory["restarts"].count)
    return [list(snapshots) for _, snapshots in by_count]


def restarted(strategy, **options):
    return so.restarts(so.max_iterations(9), strategy)(so.cma_es(sphere(10), seed=0, **options))


def test_ipop_doubles_the_population_up_to_a_limit():
    stream = so.restarts(so.max_iterations(0), "ipop")(so.cma_es(sphere(2), seed=0))
    assert [s.offspring for s in islice(stream, 12)] == [6 * 2 ** min(k, 9) for k in range(12)]


def test_bipop_runs_the_regime_that_has_spent_less():
    spent, largest = [0, 0], 10
    for run in runs(restarted("bipop"), 300)[:-1]:
        kept = run[-1].memory["restarts"]
        if kept.count:
            assert kept.large == (spent[1] <= spent[0])
        if kept.large:
            largest *= 2
        assert run[0].offspring == largest if kept.large else 10 <= run[0].offspring <= largest
        spent[kept.large] += kept.own["evaluations"]
    assert largest >= 80


def test_only_the_first_run_starts_at_x0():
    stream = restarted("plain", x0=np.zeros(10), sigma=1e-3)
    first, second, third = (run[0].mean for run in runs(stream, 30))
    assert abs(first).max() < 0.01 < min(abs(second).max(), abs(second - third).max())


@pytest.mark.parametrize("strategy", ["ipop", "bipop"])
def test_growing_populations_solve_rastrigin(strategy):
    stream = so.cma_es(rastrigin(5), seed=0)
    assert so.solve(stream).best_value > 0.9
    stream = so.restarts(strategy=strategy)(so.cma_es(rastrigin(5), seed=0))
    assert so.solve(stream, so.reached(1e-8) | so.max_evaluations(200_000)).best_value <= 1e-8


def test_a_checkpoint_keeps_the_grown_population(tmp_path):
    whole = list(islice(restarted("bipop"), 60))
    so.save(whole[15], tmp_path / "run")
    assert whole[15].offspring == 20
    assert list(islice(so.resume(so.load(tmp_path / "run"))(restarted("bipop")), 45)) == whole[15:]


def test_a_plain_snapshot_resumes_under_restarts():
    ended = so.solve(so.cma_es(sphere(10), seed=0), so.max_iterations(7))
    first, second = runs(islice(so.resume(ended)(restarted("ipop")), 1, None), 5)
    assert [s.evaluations for s in first + second] == [90, 100, 120, 140, 160]


def test_a_schedule_starts_over_inside_and_runs_on_outside():
    cooling, restarts = so.cooling(so.geometric(1, 0.5), "sigma"), so.restarts(so.max_iterations(1))
    for stages, expected in [
        ((cooling, restarts), [1, 0.5, 1, 0.5]),
        ((restarts, cooling), [1, 0.5, 0.25, 0.125]),
    ]:
        stream = so.pipe(so.cma_es(sphere(2), seed=0), *stages)
        assert [snapshot.sigma for snapshot in islice(stream, 4)] == expected


def lumps():
    rng = np.random.default_rng(0)
    return np.concatenate([rng.normal(centre, 1, 40) for centre in (0, 6, 20)])


@pytest.mark.parametrize(
    "build",
    [
        lambda: so.differential_evolution(lambda x: abs(x[0] - 1) + 1, [(-5, 5)], seed=0),
        lambda: so.genetic_algorithm(np.sum, so.Bits(8), population=10, seed=0),
        lambda: so.simulated_annealing(lambda x: abs(x[0] - 1), [so.Integer(-5, 5)], seed=0),
        lambda: so.gaussian_mixture(lumps(), 2, seed=0),
    ],
    ids=["differential", "genetic", "annealing", "mixture"],
)
def test_solve_makes_ten_runs_of_any_family(build):
    single, final = so.solve(build()), so.solve(so.restarts(strategy="plain")(build()))
    assert type(final) is type(single)
    assert final.memory["restarts"].count == 9
    assert final.evaluations > 3 * single.evaluations
    assert final.has_reached(single.best_value)


def test_divergence_is_not_restarted():
    with pytest.raises(so.Failed, match="diverged"):
        so.solve(so.restarts()(so.cma_es(np.sum, x0=[0, 0], sigma=1, seed=0)))


def test_streams_that_do_not_fit():
    with pytest.raises(ValueError, match="with a seed"):
        so.restarts()(so.brent(np.sin, 3, 4))
    with pytest.raises(ValueError, match="no `population` setting"):
        so.restarts(strategy="ipop")(so.one_plus_one(sphere(2)))
    with pytest.raises(ValueError, match="must be replayable"):
        so.restarts(so.stalled(5) | so.max_seconds(1))
