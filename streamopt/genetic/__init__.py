"""Genetic algorithms."""

__all__: list[str] = []
