"""Evolution strategies."""

__all__: list[str] = []
