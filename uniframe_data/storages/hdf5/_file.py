"""Opens HDF5 files and describes their datasets."""

import atexit
import math
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface.arrays import DType

from ...common import NO_COLLECTION, CorruptDataError, DataWarning, MissingFileError, UniframeError, UnknownFormatError
from ...files import HANDLES, SourceFile, raise_if_fault, read_error
from ._library import filters_of, missing_filters, open_path
from ._sources import Source, Sources, find_sources

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
HEAP_REFERENCE_BYTES = 16  # What stands in a dataset for a value of variable length.
_MAX_ROW_BYTES = 4 << 30
_MAX_ROWS = 1 << 30  # Unless the file has a byte for each.
_unseen: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


class Dataset(NamedTuple):
    """One dataset. `offset` is where its rows lie in the file, if they are contiguous and laid out as numpy's.

    `sources` are the other files that it lies in, and `fault` says why it cannot be read, if it cannot.
    """

    file: SourceFile
    name: str
    shape: tuple[int, ...]
    dtype: DType
    offset: int | None
    sources: Sources = Sources()
    fault: UniframeError | None = None


def is_hdf5(file: SourceFile) -> bool:
    # A user block, whose size is a power of two, may come first.
    offsets = [0, *(1 << power for power in range(9, file.size.bit_length()))]
    if file.read(0, 8) != _SIGNATURE:
        file.prefetch(lambda: (offsets, [offset + 8 for offset in offsets]))
    return any(file.read(offset, 8) == _SIGNATURE for offset in offsets)


def _open_together(paths: list[str], stack: ExitStack) -> Any:
    """Opens the files with one setting for locks, and returns the first.

    HDF5 refuses a file that the process has open with another setting, and reads such a virtual source as zeros.
    """
    try:
        with ExitStack() as attempt:
            handles = [attempt.enter_context(open_path(path, False)) for path in paths]  # Some disks have no locks.
            stack.push(attempt.pop_all())
    except OSError as error:
        if "locking" not in str(error):
            raise
        handles = [stack.enter_context(open_path(path, None)) for path in paths]
    return handles[0]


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


def _translated(error: Exception, file: SourceFile) -> UniframeError:
    raise_if_fault(error, file.path)
    if "locking" in str(error) or "already open" in str(error):
        return read_error(f"it is open elsewhere ({error})", file.path)
    return CorruptDataError(f"HDF5 cannot read it: {error}", file.path)


@contextmanager
def opened(file: SourceFile, keep: bool = False, sources: Sequence[Source] = ()) -> Iterator[Any]:
    """The h5py file, with the library's errors turned into ours. It is an error if it or its `sources` have changed.

    With `keep` the handle is pooled. HDF5 is then not told the file's name, since a handle that it knew of would stop
    the caller from opening the file with other settings. Such a handle cannot follow links to other files.
    """
    try:
        with nullcontext() if type(file) is SourceFile else NO_COLLECTION, ExitStack() as stack:
            path = None if keep else file.on_disk()
            if keep:  # Each read of a handle checks the file.
                yield HANDLES.get((file, "hdf5"), lambda: _open_unseen(file))
            elif path is None:
                yield stack.enter_context(_open_unseen(file))
            else:
                for source_file in {file, *(source.file for source in sources)}:
                    source_file.on_disk()
                    stack.enter_context(source_file.unchanged())
                others = dict.fromkeys(source.file.path for source in sources if source.is_hdf5)
                yield _open_together([path, *others], stack)
    except (OSError, KeyError, RuntimeError) as error:
        if isinstance(error, UniframeError):
            raise
        raise _translated(error, file) from None


def is_plain(dataset_id: Any, root: Any) -> bool:
    """Whether addresses count from the start of this very file, and elements are as numpy or the heap has them."""
    import h5py

    if dataset_id.fileno != root.id.fileno or root.userblock_size:
        return False
    dtype = dataset_id.dtype
    if dtype.hasobject:
        return h5py.check_vlen_dtype(dtype) is not None
    # The types are equal only if size, byte order, precision, bit offset and padding all are.
    return bool(dataset_id.get_type() == h5py.h5t.py_create(dtype, logical=True))


def _contiguous_offset(dataset: Dataset, root: Any, dataset_id: Any) -> int | None:
    """HDF5 has an offset only for values that are allocated, in one piece, and in the dataset's own file."""
    offset = dataset_id.get_offset()
    if offset is None or not is_plain(dataset_id, root):
        return None
    size = math.prod(dataset.shape) * (HEAP_REFERENCE_BYTES if dataset.dtype.hasobject else dataset.dtype.itemsize)
    return offset if 0 < size == dataset_id.get_storage_size() <= dataset.file.size - offset else None


def _check_shape(dataset: Dataset) -> None:
    """Chunks need not be written, so a small file can state any shape."""
    row_bytes = math.prod(max(1, size) for size in dataset.shape[1:]) * dataset.dtype.itemsize
    if row_bytes > _MAX_ROW_BYTES or max(dataset.shape, default=0) > max(_MAX_ROWS, dataset.file.size):
        raise CorruptDataError(f"{dataset.name} cannot have the shape {dataset.shape}", dataset.file.path)


def _check_filters(dataset: Dataset, dataset_id: Any, properties: Any) -> None:
    import h5py

    missing = missing_filters(filters_of(properties))
    if missing:
        try:
            h5py.Dataset(dataset_id)[(slice(1),) * dataset_id.rank]  # The writer may have lacked it too.
        except OSError as error:
            raise_if_fault(error, dataset.file.path)
            cause = f"{dataset.name} needs the HDF5 filter {missing[0]}; install the package hdf5plugin"
            raise UnknownFormatError(cause, dataset.file.path) from None


def describe(file: SourceFile, root: Any, name: str, dataset_id: Any) -> Dataset:
    """A dataset that cannot be read gets a `fault`, so that it costs no other."""
    shape = dataset_id.shape or ()
    try:
        dtype = dataset_id.dtype
    except (TypeError, ValueError) as error:
        fault = UnknownFormatError(f"{name} has an element type that h5py does not know ({error})", file.path)
        return Dataset(file, name, shape, np.dtype("V1"), None, fault=fault)
    # An element that is an array itself adds axes, as it does in h5py.
    dataset = Dataset(file, name, (*shape, *dtype.shape), dtype.base if dtype.shape else dtype, None)
    offset = _contiguous_offset(dataset, root, dataset_id)
    if offset is not None:
        return dataset._replace(offset=offset)
    properties = dataset_id.get_create_plist()
    try:
        _check_shape(dataset)
        _check_filters(dataset, dataset_id, properties)
        return dataset._replace(sources=find_sources(file, root, dataset_id, properties))
    except (MissingFileError, CorruptDataError, UnknownFormatError) as error:
        return dataset._replace(fault=error.with_traceback(None))


def plain_value(value: Any) -> Any:
    """An attribute or a small dataset, with text as `str` and single numbers as Python's."""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return bytes(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "SO":
        return [plain_value(item) for item in value]
    if type(value).__module__ == "h5py.h5r":  # A reference means nothing outside its file, and cannot be copied.
        return repr(value)
    return value.item() if isinstance(value, np.generic) else value


def attributes(node: Any) -> dict[str, Any]:
    found = {}
    for name in node.attrs:
        try:
            found[name] = plain_value(node.attrs[name])
        except TypeError as error:
            warnings.warn(f"the attribute {name!r} of {node.name} is left out: {error}", DataWarning, stacklevel=2)
    return found
