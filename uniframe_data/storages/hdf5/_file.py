"""Opens HDF5 files and describes their datasets."""

import atexit
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface._dtypes import DType

from ..._errors import CorruptDataError, UniframeError
from ..._threads import NO_COLLECTION
from ...files._pool import HANDLES
from ...files._source import SourceFile

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_unseen: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


class Dataset(NamedTuple):
    """One dataset. `offset` is where its rows lie in the file, if they are contiguous and laid out as numpy's."""

    file: SourceFile
    name: str
    shape: tuple[int, ...]
    dtype: DType
    offset: int | None


def is_hdf5(file: SourceFile) -> bool:
    # A user block, whose size is a power of two, may come first.
    offsets = [0, *(1 << power for power in range(9, file.size.bit_length()))]
    return any(file.read(offset, 8) == _SIGNATURE for offset in offsets)


def _open(file: SourceFile) -> Any:
    import h5py

    if (path := file.on_disk()) is None:
        return _open_unseen(file)
    try:
        return h5py.File(path, "r", locking=False)  # Some file systems have no locks.
    except OSError as error:
        if "locking" not in str(error):
            raise
        return h5py.File(path, "r")  # The caller has it open too, and the settings must agree.


def _open_unseen(file: SourceFile) -> Any:
    import h5py

    handle = h5py.File(file.open(), "r")
    _unseen[id(handle)] = handle
    return handle


@atexit.register
def _close_unseen() -> None:
    """HDF5 would close them after Python has gone, and crash on calling it."""
    for handle in list(_unseen.values()):
        handle.close()


@contextmanager
def opened(file: SourceFile, keep: bool = False) -> Iterator[Any]:
    """The h5py file, with the library's errors turned into ours.

    With `keep` the handle is pooled. HDF5 is then not told the file's name, since a handle that it knew of would stop
    the caller from opening the file with other settings. Such a handle cannot follow links to other files.
    """
    try:
        with nullcontext() if type(file) is SourceFile else NO_COLLECTION:
            if keep:
                yield HANDLES.get((file, "hdf5"), lambda: _open_unseen(file))
            else:
                with _open(file) as handle:
                    yield handle
    except (OSError, KeyError, RuntimeError) as error:
        if isinstance(error, UniframeError):
            raise
        raise CorruptDataError(f"HDF5 cannot read it: {error}", file.path) from None


def is_plain(dataset_id: Any, root: Any) -> bool:
    """Whether addresses count from the start of this very file, and elements are as numpy or the heap has them."""
    import h5py

    if dataset_id.fileno != root.id.fileno or root.userblock_size:
        return False
    return dataset_id.dtype.hasobject or dataset_id.get_type() == h5py.h5t.py_create(dataset_id.dtype, logical=True)


def describe(file: SourceFile, root: Any, name: str, dataset_id: Any) -> Dataset:
    offset = dataset_id.get_offset() if is_plain(dataset_id, root) else None
    if offset is not None and not 0 < dataset_id.get_storage_size() <= file.size - offset:
        offset = None
    return Dataset(file, name, dataset_id.shape or (), dataset_id.dtype, offset)


def plain_value(value: Any) -> Any:
    """An attribute or a small dataset, with text as `str` and single numbers as Python's."""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return bytes(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "SO":
        return [plain_value(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def attributes(node: Any) -> dict[str, Any]:
    return {name: plain_value(value) for name, value in node.attrs.items()}
