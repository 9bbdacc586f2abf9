"""Run streamopt and its peers in turn, and print the ratio beside both results' quality.

Run a benchmark from the repository's root: `python -m tests.benchmarks.NAME --help`.
"""

import argparse
import statistics
import time
from pathlib import Path


def compare(work, ours, peers, *, target=None, repeats=5, unit="run"):
    """Print each side's median time for one `unit`, and return our ratio to the fastest peer.

    `ours` and each value of the dict `peers` take no argument and return `(units, quality)`:
    how much work was done, and a short text on how good the result is. Each side's first
    call, which may compile, is reported apart.
    """
    sides = {"streamopt": ours, **peers}
    first = {name: _timed(run)[0] for name, run in sides.items()}
    times, qualities = {name: [] for name in sides}, {}
    for _ in range(repeats):
        for name, run in sides.items():
            seconds, (units, qualities[name]) = _timed(run)
            times[name].append(seconds / units)
    medians = {name: statistics.median(each) for name, each in times.items()}
    print(work)
    for name, median in medians.items():
        print(
            f"  {name:<22}{duration(median):>10} per {unit}   "
            f"first call {duration(first[name]):>9}   {qualities[name]}"
        )
    if not peers:
        return None
    ratio = min(medians[name] for name in peers) / medians["streamopt"]
    verdict = (
        "" if target is None else f" (target {target}x: {'met' if ratio >= target else 'MISSED'})"
    )
    print(f"  ratio {ratio:.3g}x{verdict}", flush=True)
    return ratio


def main(*benchmarks):
    """Run the benchmarks named on the command line, or all. Each is given the parsed options."""
    by_name = {benchmark.__name__: benchmark for benchmark in benchmarks}
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(by_name)}")
    parser.add_argument("--data", type=Path, help="a folder with faithful.csv and tsplib/*.tsp")
    options = parser.parse_args()
    for name in options.names or by_name:
        by_name[name](options)


def duration(seconds):
    for unit, size in [("s", 1), ("ms", 1e-3), ("µs", 1e-6)]:
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def _timed(run):
    began = time.perf_counter()
    result = run()
    return time.perf_counter() - began, result
