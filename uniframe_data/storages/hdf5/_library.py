"""What differs between releases and builds of h5py."""

import importlib
from contextlib import suppress
from typing import Any


def open_path(path: str, locking: bool | None) -> Any:
    """The file, read-only. `locking=None` is the library's default."""
    import h5py

    version = h5py.version.hdf5_version_tuple
    can_choose = version >= (1, 12, 1) or (1, 10, 7) <= version < (1, 11)
    options = {"locking": locking} if can_choose else {}
    try:
        return h5py.File(path, "r", **options)
    except OSError as error:
        if "already open for write" not in str(error):
            raise
        return h5py.File(path, "r", swmr=True, **options)  # A logger has it open, or died with it open.


def written_chunks(dataset_id: Any) -> list[Any] | None:
    """The place, size and filter mask of each chunk. Builds on an older HDF5 cannot list them in one pass."""
    if not hasattr(dataset_id, "chunk_iter"):
        return None
    chunks: list[Any] = []
    dataset_id.chunk_iter(chunks.append)
    return chunks


def filters_of(properties: Any) -> list[int]:
    return [properties.get_filter(number)[0] for number in range(properties.get_nfilters())]


def missing_filters(filters: list[int]) -> list[int]:
    """Those that the library lacks, even with the plugins of hdf5plugin if that is installed."""
    import h5py

    if not all(map(h5py.h5z.filter_avail, filters)):
        with suppress(ModuleNotFoundError):
            importlib.import_module("hdf5plugin")  # Importing it registers them.
    return [number for number in filters if not h5py.h5z.filter_avail(number)]
