"""Bytes: source files, bounded pools, atomic writes and the cache directory. Nothing here is public."""

__all__: list[str] = []
