"""What a check gives back, and how it names a law that broke."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias

import attrs

from streamopt.support import checks
from streamopt.support.values import FrozenDict

Gaps: TypeAlias = dict[str, str] | None
"""What a law returns: each part of it that could not be checked, with the reason."""

WHOLE = ""
"""The key in `Gaps` that stands for all of the law."""


@attrs.frozen(repr=False)
class Report:
    """What a check that passed has shown, and what it has not.

    Attributes:
        ran: The laws that held.
        skipped: Why each of the others did not run. A part of a law is named "law: part".
    """

    ran: tuple[str, ...]
    skipped: Mapping[str, str] = attrs.field(default=FrozenDict(), converter=FrozenDict)

    def __repr__(self) -> str:
        lines = [f"skipped {name} ({reason})" for name, reason in self.skipped.items()]
        return "\n".join([f"held: {', '.join(self.ran) or 'nothing'}", *lines])


@contextmanager
def naming(law: str) -> Iterator[None]:
    """Put the name of `law` in a failure, unless a law within has given its own."""
    try:
        yield
    except Exception as error:
        if "law" not in vars(error):
            vars(error)["law"] = law
            if isinstance(error, AssertionError):
                error.args = (f"This breaks the law {law!r}: {error}.",)
            else:
                error.add_note(f"It was raised in the check of the law {law!r}.")
        raise


def checked(laws: Mapping[str, Callable[[], Gaps]], skip: Collection[str] = ()) -> Report:
    """Run each law that is not in `skip`, up to the first that breaks."""
    skip = [skip] if isinstance(skip, str) else skip
    unwanted = {checks.one_of("a law to skip", name, laws) for name in skip}
    ran, skipped = [], {}
    for name, law in laws.items():
        with naming(name):
            gaps = {WHOLE: "you asked to skip it"} if name in unwanted else law() or {}
        if WHOLE in gaps:
            skipped[name] = gaps[WHOLE]
        else:
            ran.append(name)
            skipped |= {f"{name}: {part}": reason for part, reason in gaps.items()}
    return Report(tuple(ran), skipped)


def unable(reason: str) -> Callable[[], Gaps]:
    """What stands in for a law that cannot run."""
    return lambda: {WHOLE: reason}
