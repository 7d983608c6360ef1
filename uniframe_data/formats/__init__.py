"""`open_dataset`, and one module for each layout. A format says where episodes and keys are; storages read them."""

from ._open import open_dataset

__all__ = ["open_dataset"]
