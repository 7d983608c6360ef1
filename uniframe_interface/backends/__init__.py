"""Compute backends: the one layer that knows numpy, torch and jax. It uses `arrays`.

Conversions, dtypes, devices and gathers call each framework directly. xbarray supplies only `ComputeBackend.xp`, the
array-API namespace, and is imported when that is first used.
"""

from ._base import BatchShare, ComputeBackend, Fetch
from ._lookup import NUMPY, backend_of, current_gpu, framework_of, framework_rank, get_backend, to_host, warn_if_traced

__all__ = [
    "NUMPY",
    "BatchShare",
    "ComputeBackend",
    "Fetch",
    "backend_of",
    "current_gpu",
    "framework_of",
    "framework_rank",
    "get_backend",
    "to_host",
    "warn_if_traced",
]
