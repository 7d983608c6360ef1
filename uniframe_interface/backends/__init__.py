"""Compute backends: the one layer that knows numpy, torch and jax."""

from ._base import ComputeBackend
from ._lookup import NUMPY, backend_of, framework_of, framework_rank, get_backend, to_host, warn_if_traced

__all__ = [
    "NUMPY",
    "ComputeBackend",
    "backend_of",
    "framework_of",
    "framework_rank",
    "get_backend",
    "to_host",
    "warn_if_traced",
]
