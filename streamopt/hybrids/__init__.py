"""Streams made of other streams."""

from streamopt.hybrids.restarts import restarts

__all__ = ["restarts"]
