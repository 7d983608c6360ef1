"""HDF5 datasets, read around the HDF5 library wherever their layout allows."""

from ._storage import HDF5Storage

__all__ = ["HDF5Storage"]
