"""Check the laws of any stream, over seeds and numbers of steps that Hypothesis draws."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, TypeAlias

import hypothesis
from hypothesis import strategies as st

from streamopt.support import checks
from streamopt.testing import laws
from streamopt.testing.endurance import bounded, lasting
from streamopt.testing.properties import for_all
from streamopt.testing.randomness import fresh
from streamopt.testing.report import Gaps, Report, checked
from streamopt.testing.strategies import seeds
from streamopt.testing.subjects import Factory, Subject, Trial, as_subject

Law: TypeAlias = Callable[[Subject, Trial, int], Gaps]

SHORT: dict[str, Law] = {
    law.__name__: law
    for law in (
        laws.pure,
        laws.replayable,
        laws.in_bounds,
        laws.lazy,
        laws.honest,
        laws.resumable,
        laws.unit_free,
        laws.thread_free,
    )
}

ONCE: dict[str, Law] = {law.__name__: law for law in (fresh, bounded, lasting)}
"""These choose their own numbers of steps, and one seed shows as much as many."""

LAWS: dict[str, Law] = SHORT | ONCE
"""Each law of streams, by name."""


def check_law(name: str, subject: Subject | Factory, examples: int = 8, **known: Any) -> Report:
    """Check one law. If it cannot run at all, that is a `ValueError`.

    Args:
        name: A key of `LAWS`.
        subject: A function from a seed to a new stream, or a `Subject`.
        examples: How many draws to try.
        **known: Fields of `Subject`, such as `value_of`.

    Returns:
        The report, with any part of the law that did not run.
    """
    checks.one_of("the law", name, LAWS)
    report = checked({name: laws_of(as_subject(subject, **known), examples)[name]})
    if not report.ran:
        raise ValueError(f"the law {name!r} cannot run: {report.skipped[name]}")
    return report


def check_laws(
    subject: Subject | Factory, examples: int = 8, *, skip: Collection[str] = (), **known: Any
) -> Report:
    """Check every law that can run.

    Args:
        subject: A function from a seed to a new stream, or a `Subject`.
        examples: How many draws to try for each law.
        skip: The names of laws to leave out.
        **known: Fields of `Subject`, such as `value_of`. A stream that has a `Problem`
            supplies `value_of` and `inside` itself.

    Returns:
        The report.
    """
    return checked(laws_of(as_subject(subject, **known), examples), skip)


def laws_of(subject: Subject, examples: int) -> dict[str, Callable[[], Gaps]]:
    """Each of `LAWS`, ready to run on `subject`."""

    def drawn(law: Law) -> Gaps:
        @hypothesis.example(seed=0, steps=subject.steps)
        def holds(seed: int, steps: int) -> Gaps:
            return law(subject, Trial(seed), steps)

        return for_all(examples, holds, seed=seeds(), steps=st.integers(0, subject.steps))

    checks.whole("examples", examples, least=1)
    return {name: partial(drawn, law) for name, law in SHORT.items()} | once(subject)


def once(subject: Subject) -> dict[str, Callable[[], Gaps]]:
    """Each of `ONCE`, ready to run on `subject`."""
    return {name: partial(law, subject, Trial(0), subject.steps) for name, law in ONCE.items()}
