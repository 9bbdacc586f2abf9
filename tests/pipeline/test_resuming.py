"""A resumed run is on the problem and with the settings that it was saved with, or is refused."""

import errno
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import streamopt as so
from examples.particle_swarm import particle_swarm
from streamopt.pipeline import files
from tests.processes import ROOT

BOX = [(-5, 5)] * 3


def sphere(x):
    return np.sum((x - 1) ** 2)


def chain(*args, **options):
    later = so.then(lambda s: so.cma_es(*args, **options), so.max_iterations(2))
    return later(so.genetic_algorithm(*args, **options))


OPTIMISERS = [
    so.cma_es,
    so.differential_evolution,
    so.genetic_algorithm,
    so.simulated_annealing,
    so.portfolio,
    particle_swarm,
    chain,
    lambda *args, **options: so.race([so.cma_es(*args, **options)] * 2),
    lambda *args, **options: so.islands([so.cma_es(*args, **options)] * 2, every=1),
    lambda *args, **options: so.restarts(so.max_iterations(2))(so.cma_es(*args, **options)),
]


@pytest.fixture
def script(tmp_path):
    def run(stream, end=6, **options):
        path = tmp_path / "run.ckpt"
        stages = so.resume(path, missing_ok=True, **options), so.checkpoint(path)
        return so.pipe(stream, *stages, so.until(so.max_iterations(end)), so.last)

    return run


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_a_changed_problem_is_refused_and_the_file_is_kept(script, optimiser):
    def loose(x):
        return x[0] - 9

    saved = script(optimiser(sphere, BOX, constraints=loose))
    for objective, constraints in [
        (lambda x: sphere(x) + 42, loose),
        (lambda x: np.nan, loose),
        (sphere, lambda x: x[0] + 6),
        (sphere, [loose, loose]),
    ]:
        with pytest.raises(ValueError, match="cannot resume with another"):
            script(optimiser(objective, BOX, constraints=constraints), 9)
    assert script(optimiser(sphere, BOX, constraints=loose)) == saved


@pytest.mark.parametrize("optimiser", OPTIMISERS)
@pytest.mark.parametrize(("noise", "verify", "cost"), [(0, True, 1), (1, True, 2), (1, False, 0)])
def test_the_check_costs_two_uncounted_evaluations_at_most(script, optimiser, noise, verify, cost):
    rng, calls = np.random.default_rng(0), []

    def objective(x):
        calls.append(x)
        return sphere(x) + noise * rng.normal()

    saved = script(optimiser(objective, BOX, seed=1))
    calls.clear()
    assert script(optimiser(objective, BOX, seed=1), verify=verify) == saved
    assert len(calls) == cost


def test_rounding_at_a_value_near_zero_is_no_change(script):
    matrix = np.random.default_rng(0).normal(size=(3, 3))
    target = matrix @ [0.3, 0.7, 1.1]
    saved = script(so.cma_es(lambda x: np.sum((matrix @ x - target) ** 2), BOX, seed=1), 999)
    reordered = so.cma_es(lambda x: np.sum((matrix[:, ::-1] @ x[::-1] - target) ** 2), BOX)
    assert script(reordered, 999).best_value == saved.best_value < 1e-24


def choosing(*options, **settings):
    return so.Problem(lambda p: p["x"], {"x": (0, 1), "model": so.Choice(options)}, **settings)


def test_other_options_in_a_choice_of_dicts_are_refused(script):
    script(so.genetic_algorithm(choosing({"depth": 1}, {"depth": 2})))
    with pytest.raises(ValueError, match="another list of options for 'model'"):
        script(so.genetic_algorithm(choosing({"depth": 1}, {"depth": 3})))


@pytest.mark.parametrize(
    "other", [choosing({"b": 2}, {"a": 1}), choosing({"a": 1}, {"b": 2}, maximize=True)]
)
def test_tell_refuses_a_snapshot_of_another_problem(other):
    snapshot = so.CMAES(choosing({"a": 1}, {"b": 2}), population=4).start(1)
    with pytest.raises(ValueError, match="cannot tell with another"):
        so.CMAES(other, population=4).tell(snapshot, [1, 2, 3, 4])


@pytest.mark.parametrize("optimiser", [so.cma_es, so.differential_evolution, particle_swarm, chain])
def test_another_population_or_seed_is_refused(script, optimiser):
    script(optimiser(sphere, BOX, population=10, seed=1))
    with pytest.raises(ValueError, match="another population: it was 10, and is now 20"):
        script(optimiser(sphere, BOX, population=20, seed=1))
    with pytest.raises(ValueError, match="another seed"):
        script(optimiser(sphere, BOX, population=10, seed=2))
    assert script(optimiser(sphere, BOX, population=10), 8).run.seed == 1


HOLDER = """
import sys, streamopt as so
run = so.checkpoint(sys.argv[1])(so.Snapshot(iteration=i) for i in range(9))
print(next(run).iteration, flush=True)
input()
"""


def test_a_second_job_is_refused_until_the_first_is_killed(tmp_path):
    def second():
        saving = so.checkpoint(tmp_path / "run", overwrite=True)
        return so.last(saving([so.Snapshot(iteration=60)]))

    command = [sys.executable, "-c", HOLDER, tmp_path / "run"]
    with subprocess.Popen(command, cwd=ROOT, stdin=-1, stdout=-1, text=True) as first:
        assert first.stdout.readline() == "0\n"
        with pytest.raises(FileExistsError, match="another job"):
            second()
        first.kill()
    assert second() == so.load(tmp_path / "run")


def test_a_second_thread_is_refused_and_an_overtaken_pipeline_stops(tmp_path):
    def job():
        stream = so.resume(tmp_path / "run", missing_ok=True)(so.cma_es(sphere, BOX, seed=1))
        return so.checkpoint(tmp_path / "run", every_seconds=0)(stream)

    next(slow := job())
    with ThreadPoolExecutor(1) as pool, pytest.raises(FileExistsError, match="another job"):
        pool.submit(next, job()).result()
    so.solve(job(), so.max_iterations(60))
    with pytest.raises(FileExistsError, match="taken over"):
        next(slow)
    assert so.load(tmp_path / "run").iteration == 60


@pytest.mark.parametrize("names", [["\N{GREEK SMALL LETTER SIGMA}"], map(str, range(7000))])
def test_any_structured_array_that_saves_also_loads(tmp_path, names):
    snapshot = so.Snapshot(best=np.ones(2, [(name, float) for name in names]))
    so.save(snapshot, tmp_path / "run")
    assert so.load(tmp_path / "run") == snapshot


def test_a_folder_that_cannot_be_synced_ends_no_run(script, monkeypatch):
    def files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", files_only)
    assert script(so.cma_es(sphere, BOX)).iteration == 6


def test_a_reader_that_holds_the_file_ends_no_run(tmp_path, monkeypatch):
    replace, stream = os.replace, so.cma_es(sphere, BOX)

    def held_for_a_while(partial, target):
        if 1 < stream.latest.iteration < 5 and target == tmp_path / "run":
            raise PermissionError(errno.EACCES, "in use")
        replace(partial, target)

    monkeypatch.setattr(os, "replace", held_for_a_while)
    monkeypatch.setattr(files, "_PAUSES", (0, 0))
    so.solve(so.checkpoint(tmp_path / "run", every_seconds=0)(stream), so.max_iterations(6))
    assert so.load(tmp_path / "run").iteration == 6


def resumed(before, after, space=BOX, seed=1, steps=5):
    saved = so.solve(so.cma_es(before, space, seed=seed), so.max_iterations(steps))
    return next(so.resume(saved)(so.cma_es(after, space))).best_value == saved.best_value


@pytest.mark.parametrize("seed", range(8))
def test_ties_single_precision_and_caches_do_not_pass_for_a_change(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(3, 200)).astype("f4")
    single = so.vectorized(lambda x: ((x.astype("f4") @ matrix - matrix.sum(0)) ** 2).sum(1))

    def counted(x):
        return rng.poisson(3 + sphere(x))

    assert resumed(single, single, seed=seed, steps=60)
    assert resumed(counted, counted, seed=seed, steps=30)
    assert resumed(so.cached(counted), so.cached(counted), [so.Integer(0, 9)] * 3, seed)


def test_neither_slight_noise_nor_an_offset_hides_a_change():
    rng = np.random.default_rng(0)
    for before, after in [
        (lambda x: sphere(x) + rng.normal(0, 0.01), lambda x: sphere(x) + rng.normal(42, 0.01)),
        (lambda x: 1e6 + sphere(x), lambda x: 1e6 + sphere(x - 0.5)),
    ]:
        with pytest.raises(ValueError, match="another objective"):
            resumed(before, after, steps=99)
