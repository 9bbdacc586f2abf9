"""Property-test streams, operators and models with Hypothesis. Needs the `testing` extra."""

from streamopt.support import checks as _checks

with _checks.extra("testing", "streamopt.testing"):
    import hypothesis as _hypothesis  # noqa: F401

from streamopt.pipeline.observers import invariant
from streamopt.testing import strategies
from streamopt.testing.em import check_em
from streamopt.testing.invariants import never_loses_likelihood, never_widens, never_worsens
from streamopt.testing.machine import check_resuming, state_machine
from streamopt.testing.moves import check_delta
from streamopt.testing.operators import check_crossover, check_mutation, check_selection
from streamopt.testing.optimisers import check_optimiser
from streamopt.testing.report import Report
from streamopt.testing.roots import check_root_finder
from streamopt.testing.stages import check_stage
from streamopt.testing.streams import LAWS, check_law, check_laws
from streamopt.testing.subjects import Subject, Trial

__all__ = [
    "LAWS",
    "Report",
    "Subject",
    "Trial",
    "check_crossover",
    "check_delta",
    "check_em",
    "check_law",
    "check_laws",
    "check_mutation",
    "check_optimiser",
    "check_resuming",
    "check_root_finder",
    "check_selection",
    "check_stage",
    "invariant",
    "never_loses_likelihood",
    "never_widens",
    "never_worsens",
    "state_machine",
    "strategies",
]
