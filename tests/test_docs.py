"""Every Python sample in the README and the manual runs. Those on one page share their names."""

import re
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SAMPLES = {
    str(page.relative_to(ROOT)): re.findall(
        r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S
    )
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
}


@pytest.mark.parametrize("page", [page for page, samples in SAMPLES.items() if samples])
def test_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    for number, sample in enumerate(SAMPLES[page], 1):
        exec(compile(sample, f"{page}, sample {number}", "exec"), vars(module))
