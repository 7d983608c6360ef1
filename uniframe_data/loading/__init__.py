"""Shuffled, prefetched batches.

A `Loader` makes an `Epoch`, which reads any batch by its number, and a `Reading`, whose threads or processes read
ahead. It may use `samplers`, `batches`, `storages`, `files` and `common`.
"""

from ._loader import Loader

__all__ = ["Loader"]
