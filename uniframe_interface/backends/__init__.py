"""Compute backends: the one layer that knows numpy, torch and jax."""

from ._base import ComputeBackend
from ._lookup import get_backend

__all__ = ["ComputeBackend", "get_backend"]
