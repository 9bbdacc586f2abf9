"""Files saved in any format must open, whole, in every later release. Never rewrite them."""

from pathlib import Path

import numpy as np
import pytest

import streamopt as so
from tests.composition.test_asynchronous import AtOnce
from tests.long_runs.families import STREAMS
from tests.processes import python
from tests.registry.shared import bumpy

FOLDER = Path(__file__).parents[1] / "fixtures" / "version_1"
BOX = [(-5, 5)] * 3

SAVED_AT_ITERATION_9 = STREAMS | {
    "root_batch": lambda: so.bisection(lambda x, c: x**3 - c, 0, 3, args=([2, 5],)),
    "tempering": lambda: so.parallel_tempering(bumpy, BOX, seed=1),
    "reheating": lambda: so.cooling(so.reheating(so.adaptive(0.3), 3))(STREAMS["annealing"]()),
    "differential_evolution": lambda: so.differential_evolution(bumpy, BOX, seed=1),
    "evolution_strategy": lambda: so.evolution_strategy(bumpy, BOX, seed=1),
    "one_plus_one": lambda: so.one_plus_one(bumpy, BOX, seed=1),
    "surrogate": lambda: so.cma_es(bumpy, BOX, surrogate=True, seed=1),
    "polished": lambda: so.polished(when=so.max_iterations(7))(so.cma_es(bumpy, BOX, seed=1)),
    "portfolio": lambda: so.portfolio(bumpy, BOX, seed=1),
    "nsga2": lambda: so.nsga2(lambda x: (x @ x, bumpy(x)), BOX, population=10, seed=1),
    "islands": lambda: so.islands(
        [so.genetic_algorithm(bumpy, BOX, population=8)] * 2, every=1, seed=1
    ),
    "accelerated": lambda: so.accelerated()(STREAMS["mixtures"]()),
    "own_model": lambda: so.expectation_maximization(lambda t: (t, -t * t), lambda t: 0.9 * t, 1.0),
}


_BATCH = np.c_[np.sin(np.arange(300)) + np.arange(300) % 2 * 5, np.arange(300) % 3]


def _steep(x):
    return np.exp(x) - [2, 3]


SINCE_VERSION_2 = {
    "then": lambda: so.pipe(
        so.genetic_algorithm(bumpy, BOX, population=8, seed=1),
        so.then(lambda s: so.cma_es(bumpy, BOX, x0=s.best), when=so.max_iterations(4)),
    ),
    "race": lambda: so.race([so.cma_es(bumpy, BOX)] * 2, seed=1, halving=True),
    "study": lambda: so.asynchronous(so.cma_es(bumpy, BOX, seed=1), AtOnce(), workers=3),
    "nsga3": lambda: so.nsga3(lambda x: x**2 - x[::-1], BOX, population=12, seed=1),
    "system": lambda: so.newton_system(_steep, [30.0, 20.0]),
    "fit": lambda: so.levenberg_marquardt(_steep, [30.0, 20.0]),
    "fixed_point": lambda: so.fixed_point(np.cos, [1.0, 0.2]),
    "online": lambda: so.online_mixture([_BATCH] * 20, 2, categorical=[1], seed=1),
}
FIXTURES = [(1, name) for name in SAVED_AT_ITERATION_9]
FIXTURES += [(2, name) for name in SAVED_AT_ITERATION_9 | SINCE_VERSION_2]
# Records that gained fields within version 2, as 0.2.0 writes them.
FIXTURES += [("2_final", each.stem) for each in sorted(FOLDER.parent.glob("version_2_final/*"))]


@pytest.mark.parametrize(("version", "name"), FIXTURES)
def test_a_file_opens_whole_and_resumes(version, name, tmp_path):
    path = FOLDER.with_name(f"version_{version}") / f"{name}.ckpt"
    saved = so.load(path)
    assert (saved.iteration, saved.stopped_by) == (9, ("max_iterations(9): iteration 9",))
    so.save(saved, tmp_path / "again.ckpt")
    assert so.load(tmp_path / "again.ckpt") == saved
    stream = (SAVED_AT_ITERATION_9 | SINCE_VERSION_2)[name]()
    final = so.solve(so.resume(path)(stream), so.max_iterations(12))
    assert final.evaluations > saved.evaluations
    if name.startswith("root"):
        assert np.all(final.error == saved.error / 8)
    else:
        assert final.has_reached(saved.best_value)


def test_version_1_files_hold_true_values():
    bracket = so.load(FOLDER / "roots.ckpt")
    assert bracket.lower < 2 ** (1 / 3) < bracket.upper
    for name in ("annealing", "evolution", "portfolio", "islands"):
        saved = so.load(FOLDER / f"{name}.ckpt")
        assert saved.best_value == pytest.approx(bumpy(saved.best), rel=1e-12)
    assert so.load(FOLDER / "own_model.ckpt").best == pytest.approx(0.9**9)


def test_a_new_process_loads_a_file_of_any_family():
    code = "import sys, streamopt as so; print(type(so.load(sys.argv[1])).__name__)"
    assert python(code, FOLDER / "mixtures.ckpt").stdout == "MixtureSnapshot\n"
