"""Columns of parquet and Arrow files.

`ArrowStorage` reads whole files. The module `tables`, which imports pyarrow, has the parts for formats that read ranges
of files, and for writing arrays as Arrow columns. This folder uses the other storages, `files` and `common`.
"""

from ._storage import ArrowStorage

__all__ = ["ArrowStorage"]
