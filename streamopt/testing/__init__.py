"""Property-test streams, operators and models with Hypothesis. Needs the `testing` extra."""

from streamopt.testing.laws import LAWS, check_law, check_laws
from streamopt.testing.subjects import Subject, Trial

__all__ = ["LAWS", "Subject", "Trial", "check_law", "check_laws"]
