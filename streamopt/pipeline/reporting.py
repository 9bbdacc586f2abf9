"""Stages that tell a person how a run is going."""

import logging
import math
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any

from streamopt.core.snapshot import RUNNING, S, Snapshot
from streamopt.pipeline.flow import Flow, Stage, observer
from streamopt.pipeline.rules import any_of
from streamopt.support import checks
from streamopt.support.values import brief

_LOGGER = logging.getLogger("streamopt")
if _LOGGER.level == logging.NOTSET:
    _LOGGER.setLevel(logging.INFO)  # Whoever adds the stage wants its lines.


def log(every: int = 1, logger: logging.Logger | None = None) -> Stage:
    """Log a line now and then, and for the first and the final snapshot. All pass through.

    Args:
        every: The iterations between lines.
        logger: Takes the lines, at level INFO; by default the `streamopt` logger. If the program
            has set up no logging, they go to standard error.

    Returns:
        The stage.
    """
    return _log(checks.whole("every", every, least=1), logger or _LOGGER)


@observer
def _log(n: int, logger: logging.Logger, flow: Flow[S]) -> Iterator[S]:
    due, held = -1, None
    try:
        for snapshot in flow.snapshots("log"):
            if snapshot.iteration >= due or snapshot.status != RUNNING or snapshot.stopped_by:
                due, held = (snapshot.iteration // n + 1) * n, None
                _write(logger, snapshot)
            else:
                held = snapshot
            yield snapshot
    finally:
        if held is not None:
            _write(logger, held)


def _write(logger: logging.Logger, snapshot: Snapshot) -> None:
    if not logger.isEnabledFor(logging.INFO):
        return
    if logger.hasHandlers():
        logger.info("%s", _line(snapshot), extra={"snapshot": snapshot})
    else:
        print(_line(snapshot), file=sys.stderr)


def _line(snapshot: Snapshot) -> str:
    fields = ["iteration", "evaluations", "best_value", *snapshot.schedulable]
    if snapshot.violation:
        fields.append("violation")
    if snapshot.stopped_by:
        fields.append("stopped_by")
    elif snapshot.status != RUNNING:
        fields.append("status")
    shown = (f"{name}={brief(getattr(snapshot, name))}" for name in fields)
    return f"{snapshot.run.algorithm} {' '.join(shown)}"


def progress(**options: Any) -> Stage:
    """Show a tqdm bar with the best value. Needs the `plot` extra.

    The bar has a total if the pipeline's stop rules, before or after this stage, limit the
    iterations or the evaluations; or else if the snapshot has a `budget` of evaluations.

    Args:
        **options: For tqdm.

    Returns:
        The stage.
    """
    with checks.extra("plot", "progress"):
        from tqdm.auto import tqdm
    return _progress(tqdm, options)


@observer
def _progress(tqdm: Any, options: dict[str, Any], flow: Flow[S]) -> Iterator[S]:
    bar, due, clock = None, -math.inf, time.monotonic
    try:
        for snapshot in flow.snapshots("progress"):
            if clock() >= due:
                if bar is None:
                    field, settings = _bar_settings(snapshot, any_of(flow.rules).limits)
                    bar = tqdm(**settings | options)
                _show(bar, snapshot, field)
                due = clock() + options.get("mininterval", 0.1)
            yield snapshot
    finally:
        if bar is not None:
            _show(bar, snapshot, field)
            bar.close()


def _bar_settings(first: Snapshot, limits: Mapping[str, int]) -> tuple[str, dict[str, Any]]:
    """The field that the bar counts, and the options for tqdm."""
    if not limits and hasattr(first, "budget"):
        limits = {"evaluations": first.budget}
    field, unit = (
        ("evaluations", "eval") if list(limits) == ["evaluations"] else ("iteration", "it")
    )
    counts = {"initial": getattr(first, field), "total": limits.get(field), "miniters": 1}
    return field, {"desc": first.run.algorithm, "unit": unit, **counts}


def _show(bar: Any, snapshot: Snapshot, field: str) -> None:
    bar.set_postfix_str(f"best={brief(snapshot.best_value, width=30)}", refresh=False)
    # The last step may overshoot a limit on evaluations.
    bar.update(min(getattr(snapshot, field), bar.total or math.inf) - bar.n)
