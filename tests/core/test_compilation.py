import shutil

import pytest

import streamopt as so
from streamopt.support.threads import map_blocks
from tests.processes import ROOT, python


def test_import_loads_neither_numba_nor_scipy():
    code = "import sys; from streamopt import *; print({'numba', 'scipy'} & set(sys.modules))"
    assert python(code).stdout == "set()\n"


def test_the_disk_cache_is_used_until_a_shared_rule_changes(tmp_path):
    package = tmp_path / "streamopt"
    shutil.copytree(ROOT / "streamopt", package, ignore=shutil.ignore_patterns("__pycache__"))
    shared = "from streamopt.support.compilation import *\n@jitable\ndef shared():\n    return {}\n"
    (package / "entry.py").write_text(
        "from streamopt.shared import shared\ndef entry():\n    return shared()\n"
    )
    code = (
        "from streamopt.support.compilation import jit; from streamopt.entry import entry\n"
        "compiled = jit(entry); print(compiled(), len(compiled.stats.cache_hits))"
    )
    (package / "shared.py").write_text(shared.format(1))
    assert [python(code, folder=tmp_path).stdout for _ in range(2)] == ["1 0\n", "1 1\n"]
    (package / "shared.py").write_text(shared.format(22))
    assert python(code, folder=tmp_path).stdout == "22 0\n"


def test_blocks_keep_their_order_nest_and_pass_errors_on():
    with so.threads(4):
        nested = map_blocks(lambda i: sum(map_blocks(lambda j: i * j, range(5))), range(50))
        assert nested == [10 * i for i in range(50)]
        with pytest.raises(ZeroDivisionError):
            map_blocks(lambda i: 1 / (i - 30), range(50))
