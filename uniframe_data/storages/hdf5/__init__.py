"""HDF5 datasets, read around the HDF5 library wherever their layout allows."""

from . import _kept  # noqa: F401
from ._storage import HDF5Storage

__all__ = ["HDF5Storage"]
