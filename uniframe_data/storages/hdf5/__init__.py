"""HDF5 datasets, read around the HDF5 library wherever their layout allows, and the column that writes them."""

from ._file import Dataset, attributes, describe, is_hdf5, opened, plain_value
from ._rows import DatasetRows
from ._storage import HDF5Storage
from ._written import HDF5Column

__all__ = [
    "Dataset",
    "DatasetRows",
    "HDF5Column",
    "HDF5Storage",
    "attributes",
    "describe",
    "is_hdf5",
    "opened",
    "plain_value",
]
