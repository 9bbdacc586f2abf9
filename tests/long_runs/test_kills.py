import json
import os

import pytest

import streamopt as so
from tests.long_runs.families import STREAMS
from tests.long_runs.killer import END, script
from tests.processes import example, python


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
@pytest.mark.parametrize("family", STREAMS)
def test_a_run_killed_at_random_moments_ends_as_an_unbroken_one(family, tmp_path):
    unbroken = so.solve(STREAMS[family](), END)
    assert unbroken.iteration == 40
    code = (
        "import pathlib, sys; from tests.long_runs.killer import kill_repeatedly\n"
        "kill_repeatedly(sys.argv[1], pathlib.Path(sys.argv[2]))"
    )
    kills = json.loads(python(code, family, tmp_path).stdout)
    assert kills["in_mid_write"] > 0
    assert len(set(kills["reached"])) >= 4
    assert script(family, tmp_path / "run") == unbroken
    assert sorted(os.listdir(tmp_path)) == ["run", "timing"]


def test_the_calibration_example_finds_the_truth_and_carries_on(tmp_path):
    first, second = (example("calibration", tmp_path) for _ in range(2))
    best = so.load(tmp_path / "calibration.ckpt").best
    assert best == {"rate": pytest.approx(0.07, rel=1e-3), "sources": 3, "law": "exponential"}
    assert "'sources': 3" in first
    assert first == second
