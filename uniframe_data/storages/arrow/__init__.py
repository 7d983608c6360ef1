"""Columns of parquet and Arrow files."""

from ._storage import ArrowStorage

__all__ = ["ArrowStorage"]
