"""Which rows to read."""

__all__: list[str] = []
