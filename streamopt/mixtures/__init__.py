"""Expectation maximisation and Gaussian mixtures."""

__all__: list[str] = []
