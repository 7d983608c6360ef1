"""Shuffled, prefetched batches.

A `Loader` makes an `Epoch`, which reads any batch by its number, and a `Reading`, whose threads read ahead. With
`processes`, the epoch is made in each worker. `blocks` has the order and the pools of shuffling in blocks. It may use
`samplers`, `batches`, `storages`, `files` and `common`.
"""

from ._loader import Loader

__all__ = ["Loader"]
