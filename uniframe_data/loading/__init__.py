"""Shuffled, prefetched batches."""

from ._loader import Loader

__all__ = ["Loader"]
