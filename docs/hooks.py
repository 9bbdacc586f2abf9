"""Build the reference page from the public names, with what they are at run time.

MkDocs calls `on_page_markdown`, and mkdocstrings, which reads only the source, loads `AtRunTime`.
"""

import inspect
import re
import sys
from importlib import import_module

import attrs
import griffe
from toolz import groupby

import streamopt as so
from streamopt.core.randomness import Seed
from streamopt.objectives.constraints import Constraints
from streamopt.objectives.problem import ObjectiveLike
from streamopt.spaces.reading import SpaceLike
from streamopt.support.arrays import Array, Floats

NAMESPACES = ["problems", "operators", "plot", "testing", "testing.strategies", "sklearn"]
FOLDERS = {
    "core": "The model",
    "spaces": "Spaces",
    "objectives": "Objectives",
    "pipeline": "Stages",
    "hybrids": "Combinations",
    "roots": "Roots",
    "annealing": "Annealing",
    "evolution": "Evolution strategies",
    "genetic": "Genetic algorithms",
    "mixtures": "Mixtures",
    "support": "Threads",
}
ALIASES = {
    "ObjectiveLike": ObjectiveLike,
    "SpaceLike": SpaceLike,
    "Constraints": Constraints,
    "Seed": Seed,
    "Floats": Floats,
    "Array": Array,
}
DOCTEST = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


def public(module):
    """The path in the source of each name that `module` exports, with its value."""
    for name in module.__all__:
        if not inspect.ismodule(value := getattr(module, name)):
            home = sys.modules.get(getattr(value, "__module__", None))
            is_there = getattr(home, name, None) is value and home.__name__.startswith("streamopt")
            yield f"{(home if is_there else module).__name__}.{name}", value


def sections():
    """Each heading of the page, with its introduction and its entries."""
    by_folder = groupby(lambda entry: entry[1].__module__.split(".")[1], public(so))
    for folder in FOLDERS | by_folder:
        yield FOLDERS.get(folder, folder.capitalize()), "", by_folder[folder]
    for name in NAMESPACES:
        module = getattr(so, name) if "." not in name else import_module(f"streamopt.{name}")
        yield f"so.{name}", inspect.getdoc(module), list(public(module))


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri == "reference.md":
        for heading, introduction, entries in sections():
            markdown += f"\n\n## {heading}\n\n{introduction}"
            markdown += "".join(f"\n\n::: {path}" for path, _ in entries)
    return markdown


class AtRunTime(griffe.Extension):
    """Give what `optimiser` and `attrs` make its real signature and docstring."""

    def on_package(self, *, pkg, **_):
        for path, value in (entry for *_, entries in sections() for entry in entries):
            key = path.removeprefix("streamopt.")
            found = pkg[key]
            if inspect.isfunction(value) and not is_as_written(found, value):
                pkg.set_member(key, found := as_function(found.name, value))
            elif found.is_class and attrs.has(value) and not issubclass(value, so.Snapshot):
                found.set_member("__init__", as_function("__init__", value.__init__))
            if (inspect.isfunction(value) or inspect.isclass(value)) and value.__doc__:
                text = DOCTEST.sub(r"```pycon\n\g<0>\n```", inspect.cleandoc(value.__doc__))
                options = {"warn_unknown_params": False, "warn_missing_types": False}
                found.docstring = griffe.Docstring(
                    text, parent=found, parser="google", parser_options=options
                )


def is_as_written(found, function):
    names = list(inspect.signature(function).parameters)
    return found.is_function and [each.name for each in found.parameters] == names


def as_function(name, function):
    signature = inspect.signature(function)
    parameters = (
        griffe.Parameter(
            each.name,
            annotation=as_written(each.annotation),
            kind=griffe.ParameterKind(each.kind.description.replace("-or-", " or ")),
            default=None if each.default is each.empty else as_default(each.default),
        )
        for each in signature.parameters.values()
    )
    returns = as_written(signature.return_annotation)
    return griffe.Function(name, parameters=griffe.Parameters(*parameters), returns=returns)


def as_default(value):
    return "..." if value is attrs.NOTHING else getattr(value, "__name__", repr(value))


def as_written(annotation):
    """A type with our aliases by name, and no module paths."""
    if annotation is inspect.Parameter.empty:
        return None
    for name, alias in ALIASES.items():
        if annotation in (alias, alias | None):
            return name if annotation == alias else f"{name} | None"
    text = inspect.formatannotation(annotation)
    for name, alias in ALIASES.items():
        text = text.replace(inspect.formatannotation(alias), name)
    return re.sub(r"\b(?:[a-z_]\w*\.)+(?=[A-Za-z_])", "", text)
