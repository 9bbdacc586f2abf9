"""Run a family to its end while killing it again and again, and print how the kills fell.

Each life is a fork of this process, which has warmed up, so that a kill lands in the run itself
and not in an import.
"""

import json
import os
import random
import signal
import time
import warnings

import streamopt as so
from tests.long_runs.families import STREAMS

END = so.max_iterations(40)


def script(family, path):
    return so.pipe(
        STREAMS[family](),
        so.resume(path, missing_ok=True),
        so.checkpoint(path, every_seconds=0),
        so.until(END),
        so.last,
    )


def kill_repeatedly(family, folder):
    so.solve(STREAMS[family](), END)
    began = time.perf_counter()
    script(family, folder / "timing")
    life = (time.perf_counter() - began) / 8
    path, chance = folder / "run", random.Random(0)
    reached, in_mid_write = [], 0
    warnings.simplefilter("ignore", DeprecationWarning)
    while len(reached) < 300 and not (in_mid_write and len(set(reached)) >= 4):
        if reached[-1:] == [40]:
            path.unlink()
        if (child := os.fork()) == 0:
            script(family, path)
            os._exit(0)
        time.sleep(chance.uniform(0, life * (1 + len(reached) / 5)))
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        in_mid_write += any(folder.glob(".run.*.partial"))
        reached.append(so.load(path).iteration if path.exists() else -1)
    print(json.dumps({"reached": reached, "in_mid_write": in_mid_write}))
