import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def python(code, *arguments, folder=ROOT, check=True):
    """Run `code` in a new interpreter that imports the package from `folder`."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stderr
    return done


def example(name, folder):
    """What a script in examples/ prints when it is run from `folder`."""
    command = [sys.executable, ROOT / "examples" / f"{name}.py"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
