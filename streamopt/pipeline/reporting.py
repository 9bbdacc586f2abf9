"""Stages that tell a person how a run is going."""

import logging
import math
import sys
import time
from collections.abc import Generator, Iterable
from typing import Any

from streamopt.core import checks
from streamopt.core.record import brief
from streamopt.core.snapshot import S, Snapshot
from streamopt.core.status import RUNNING
from streamopt.pipeline.observers import Observer, Plan, any_of, close


class log(Observer):
    """Log a line each `every` iterations, and for the first and the final snapshot.

    Lines go to the `streamopt` logger at level INFO, or to standard error if the program has
    set up no logging. Every snapshot passes through.
    """

    def __init__(self, every: int = 1, logger: logging.Logger | None = None) -> None:
        self.every = checks.whole("every", every, least=1)
        self.logger = logger or _LOGGER

    def observe(self, snapshots: Iterable[S], plan: Plan) -> Generator[S, None, None]:
        n, due, held = self.every, -1, None
        try:
            for snapshot in snapshots:
                if snapshot.iteration >= due or snapshot.status != RUNNING or snapshot.stopped_by:
                    due, held = (snapshot.iteration // n + 1) * n, None
                    self._write(snapshot)
                else:
                    held = snapshot
                yield snapshot
        finally:
            close(snapshots)
            if held is not None:
                self._write(held)

    def _write(self, snapshot: Snapshot) -> None:
        if not self.logger.isEnabledFor(logging.INFO):
            return
        if self.logger.hasHandlers():
            self.logger.info("%s", _line(snapshot), extra={"snapshot": snapshot})
        else:
            print(_line(snapshot), file=sys.stderr)


_LOGGER = logging.getLogger("streamopt")
if _LOGGER.level == logging.NOTSET:
    _LOGGER.setLevel(logging.INFO)  # Whoever adds the stage wants its lines.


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


class progress(Observer):
    """Show a tqdm bar with the best value. Needs the `plot` extra.

    The bar has a total if the pipeline's stop rules, before or after this stage, limit the
    iterations or the evaluations. `options` go to tqdm.
    """

    def __init__(self, **options: Any) -> None:
        with checks.extra("plot", "progress"):
            from tqdm.auto import tqdm
        self._tqdm, self.options = tqdm, options

    def observe(self, snapshots: Iterable[S], plan: Plan) -> Generator[S, None, None]:
        bar, snapshot, due, clock = None, None, -math.inf, time.monotonic
        try:
            for snapshot in snapshots:
                if clock() >= due:
                    if bar is None:
                        limits = any_of(plan.rules).limits
                        field = "evaluations" if list(limits) == ["evaluations"] else "iteration"
                        bar = self._opened(snapshot, field, limits.get(field))
                    _show(bar, snapshot, field)
                    due = clock() + self.options.get("mininterval", 0.1)
                yield snapshot
        finally:
            close(snapshots)
            if bar is not None and snapshot is not None:
                _show(bar, snapshot, field)
                bar.close()

    def _opened(self, snapshot: Snapshot, field: str, total: int | None) -> Any:
        unit = "it" if field == "iteration" else "eval"
        defaults = {"desc": snapshot.run.algorithm, "total": total, "unit": unit, "miniters": 1}
        return self._tqdm(**defaults | {"initial": getattr(snapshot, field)} | self.options)


def _show(bar: Any, snapshot: Snapshot, field: str) -> None:
    bar.set_postfix_str(f"best={brief(snapshot.best_value, width=30)}", refresh=False)
    # The last step may overshoot a limit on evaluations.
    bar.update(min(getattr(snapshot, field), bar.total or math.inf) - bar.n)
