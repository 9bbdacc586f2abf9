"""Join the `Args:` sections of docstrings, so that each keyword is described once."""

import inspect
import re
from collections.abc import Iterable

_SECTION = re.compile(r"^Args:\n((?: {4}.*\n)+)", re.MULTILINE)
_ENTRY = re.compile(r"^ {4}(\w+):.*\n(?: {5,}.*\n)*", re.MULTILINE)


def arguments(*documented: object) -> dict[str, str]:
    """The `Args:` entries of some docstrings, by name. The first to describe a name wins."""
    sections = (_SECTION.search(_text(each)) for each in reversed(documented))
    return {
        entry[1]: entry[0] for found in sections if found for entry in _ENTRY.finditer(found[1])
    }


def with_arguments(
    documented: object, entries: dict[str, str], names: Iterable[str], returns: str = ""
) -> str:
    """A docstring whose `Args:` holds the entries for `names`, and then `returns`."""
    text = _text(documented)
    section = "Args:\n" + "".join(entries.get(name, "") for name in names)
    section += f"\nReturns:\n    {returns}\n" if returns else ""
    joined, found = _SECTION.subn(lambda _: section, text)
    return joined if found else f"{text}\n{section}"


def _text(documented: object) -> str:
    return inspect.cleandoc(documented.__doc__ or "") + "\n"
