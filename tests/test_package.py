import importlib

import pytest

import streamopt as so
from tests.processes import example, python

PACKAGES = ["annealing", "evolution", "genetic", "hybrids", "mixtures", "pipeline", "roots"]


@pytest.mark.parametrize("name", PACKAGES)
def test_every_public_name_is_at_the_top(name):
    package = importlib.import_module(f"streamopt.{name}")
    assert all(getattr(so, each) is getattr(package, each) for each in package.__all__)


def test_the_tour_gives_the_right_results(tmp_path):
    lines = example("tour", tmp_path).splitlines()
    root, queens, valley, maximum, clusters = (
        float(line.split()[-1]) for line in lines if line.startswith("  value:")
    )
    assert (abs(root) < 1e-14, queens, valley < 1e-4, maximum) == (True, 0, True, 838_800)
    # Two unit Gaussians in the plane, with weights 3/4 and 1/4, have this entropy.
    assert clusters / 400 == pytest.approx(-3.400, abs=0.1)


TYPED_PIPELINE = """
import streamopt as so

final = so.pipe(
    so.simulated_annealing(so.problems.queens(8), seed=1),
    so.cooling(so.geometric(5.0, 0.98)),
    so.watch(lambda s: s.energy),
    so.restarts(),
    so.resume("run.ckpt", missing_ok=True),
    so.checkpoint("run.ckpt"),
    so.log(every=10),
    so.until(so.reached(0) | so.colder_than(1e-3)),
    so.every(5),
    so.last,
)
reveal_type(final)
reveal_type(so.solve(so.accelerated()(so.gaussian_mixture([1.0, 2.0], 1))))
reveal_type(so.pipe(so.cma_es(sum, [(0, 1)]), so.polished(), so.progress(), so.solve))
"""


def test_a_pipeline_keeps_its_snapshot_type_under_strict_mypy():
    code = "import sys; from mypy.main import main; main(args=['--strict', *sys.argv[1:]])"
    report = python(
        code, "--config-file=", "--follow-imports=silent", "-c", TYPED_PIPELINE, check=False
    ).stdout
    revealed = [line.rsplit(".", 1)[1] for line in report.splitlines() if "Revealed" in line]
    assert revealed == ['AnnealingSnapshot"', 'MixtureSnapshot"', 'CMASnapshot"'], report
    assert "Success" in report
