"""A state machine that steps, forks, saves and resumes runs in any order.

Its model is one unbroken run. However a stream came to an iteration, it must hold that run's
snapshot, and go on holding it.
"""

import copy
import tempfile
from itertools import islice
from pathlib import Path
from typing import Any

from hypothesis import stateful, strategies as st

from streamopt.core.stream import Stream
from streamopt.pipeline import (
    checkpoint,
    last,
    load,
    max_iterations,
    pipe,
    resume,
    save,
    steer,
    until,
)
from streamopt.testing.laws import HIDDEN_STATE
from streamopt.testing.properties import require_equal, settings
from streamopt.testing.report import Report, checked
from streamopt.testing.strategies import seeds
from streamopt.testing.subjects import Factory, Subject, Trial, as_subject

_STEPS = st.integers(1, 4)


class StreamMachine(stateful.RuleBasedStateMachine):
    """The rules. `state_machine` makes a subclass with a `subject`."""

    subject: Subject

    runs: "stateful.Bundle[Stream[Any]]" = stateful.Bundle("runs")
    files: "stateful.Bundle[Path]" = stateful.Bundle("files")

    def __init__(self) -> None:
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.expected: list[Any] = []
        self.seen: list[Any] = []

    @stateful.initialize(target=runs, seed=seeds())
    def start(self, seed: int) -> Any:
        self.unbroken = self._built(seed)
        return self._advanced(self._built(seed), 1)

    @stateful.rule(run=runs, steps=_STEPS)
    def step(self, run: Any, steps: int) -> None:
        self._advanced(run, steps)

    @stateful.rule(target=runs, run=runs, age=st.integers(0, 8))
    def fork(self, run: Any, age: int) -> Any:
        """Go on from a snapshot seen lately, sharing the step of a run that goes on too."""
        return self._advanced(resume(self.seen[-1 - age % len(self.seen)])(run), 2)

    @stateful.rule(run=runs, steps=_STEPS, seed=seeds())
    def diverge(self, run: Any, steps: int, seed: int) -> None:
        """Take a fork elsewhere, by another seed. That must leave no trace in the others."""
        reseed = steer(lambda s: s.changed(run=s.run.changed(seed=seed)))
        list(islice(pipe(run, resume(run.latest), reseed), steps + 2))

    @stateful.rule(target=files, run=runs)
    def save(self, run: Any) -> Path:
        path = self._new_path()
        save(run.latest, path, allow_pickle=True)
        return path

    @stateful.rule(target=files, run=runs, steps=_STEPS)
    def run_with_checkpoints(self, run: Any, steps: int) -> Path:
        path, rule = self._new_path(), max_iterations(run.latest.iteration + steps)
        final = pipe(run, until(rule), checkpoint(path, allow_pickle=True), last)
        self._record(final.changed(stopped_by=()))
        return path

    @stateful.rule(target=runs, path=files, seed=seeds())
    def resume(self, path: Path, seed: int) -> Any:
        """Go on from a file, in a new stream. The saved seed must win."""
        return self._advanced(resume(load(path, allow_pickle=True))(self._built(seed)), 2)

    @stateful.invariant()
    def snapshots_stay_as_they_were(self) -> None:
        for snapshot in self.seen:
            require_equal(self.expected[snapshot.iteration], snapshot, "a snapshot changed")

    def teardown(self) -> None:
        self.folder.cleanup()

    def _built(self, seed: int) -> Stream[Any]:
        return self.subject.build(Trial(seed))

    def _new_path(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder.name), "run.npz")

    def _advanced(self, run: Any, count: int) -> Any:
        for snapshot in islice(run, count):
            self._record(snapshot)
        return run

    def _record(self, snapshot: Any) -> None:
        while len(self.expected) <= snapshot.iteration:
            self.expected.append(copy.deepcopy(next(self.unbroken)))
        require_equal(
            self.expected[snapshot.iteration],
            snapshot,
            "it differs from an unbroken run",
            HIDDEN_STATE,
        )
        self.seen.append(snapshot)


def state_machine(subject: Subject | Factory) -> type[StreamMachine]:
    """A Hypothesis `RuleBasedStateMachine` over a stream factory. Subclass it to add rules.

    Args:
        subject: A function from a seed to a new stream, or a `Subject`.

    Returns:
        The class.
    """
    return type("StreamMachine", (StreamMachine,), {"subject": as_subject(subject)})


def check_resuming(subject: Subject | Factory, examples: int = 10, actions: int = 15) -> Report:
    """Check that runs can be stepped, forked, saved and resumed in any order.

    A rule-based state machine also sends forks elsewhere, and resumes files in streams built with
    other seeds. Every snapshot must equal that of one unbroken run, and never change.

    Args:
        subject: A function from a seed to a new stream, or a `Subject`.
        examples: How many sequences of actions to try.
        actions: The most actions in each.

    Returns:
        The report.
    """
    machine, limits = state_machine(subject), settings(examples, stateful_step_count=actions)
    return checked(
        {"resumable": lambda: stateful.run_state_machine_as_test(machine, settings=limits)}
    )
