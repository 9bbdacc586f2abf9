"""Streams made of other streams."""

__all__: list[str] = []
