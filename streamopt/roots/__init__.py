"""Root finders."""

__all__: list[str] = []
