"""The datasets of an HDF5 group, as an episode's arrays."""

import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import h5py
import numpy as np

from uniframe_interface.arrays import Host, KeyPath, is_numeric, path_text
from uniframe_interface.image_codecs import looks_like_image

from ...common import CorruptDataError, DataWarning, UnknownFormatError
from ...files import SourceFile
from ...storages import HDF5Storage, ImageStorage, JoinedStorage, Storage
from ...storages.hdf5 import Dataset, DatasetRows, attributes, describe, opened, plain_value
from .._base import OpenRequest
from .._groups import Group
from ._links import first_link, is_out_of_reach, link_fault

_MAX_DEPTH = 32
_SMALL_BYTES = 256 << 20
_MAX_RATIO = 1100  # The most that deflate can shrink its input.
_MAX_OBJECTS = 100_000  # Links can make a small file look endless.


def scan(request: OpenRequest, file: SourceFile, root: Any, name: str) -> Group:
    group = Group(file, name)
    count = itertools.count()
    is_confined = root.driver == "fileobj"

    # The low-level interface is several times as fast, which counts with thousands of episodes.
    def visit(group_id: Any, prefix: KeyPath, ancestors: tuple[Any, ...]) -> None:
        for raw in group_id:
            if next(count) > _MAX_OBJECTS:
                raise UnknownFormatError(f"{name} has over {_MAX_OBJECTS} keys; pass episode_groups=", file.path)
            path = (*prefix, raw.decode(errors="replace"))
            full_name = f"{name.rstrip('/')}/{path_text(path)}"
            try:
                child = None if is_confined and is_out_of_reach(root, full_name) else h5py.h5o.open(group_id, raw)
            except (KeyError, RuntimeError):
                child = None
            if child is None:
                group.faults[path] = link_fault(file, root, full_name)
            elif isinstance(child, h5py.h5g.GroupID):
                if child in ancestors or len(path) > _MAX_DEPTH:
                    cause = f"it links to a group above it, or is over {_MAX_DEPTH} levels deep"
                    group.faults[path] = UnknownFormatError(cause, file.path)
                else:
                    visit(child, path, (*ancestors, child))
            elif isinstance(child, h5py.h5d.DatasetID):
                dataset = describe(file, root, full_name, child)
                fault = getattr(dataset, "fault", None)
                if fault is not None:
                    group.faults[path] = fault
                if not isinstance(fault, CorruptDataError):
                    group.arrays[path] = dataset
                if dataset.offset is None and _lies_elsewhere(child, root):
                    request.is_self_contained = False

    top = root[name].id
    visit(top, (), (top, root["/"].id))
    return group


def load_array(file: SourceFile, path: KeyPath) -> Host:
    with opened(file) as root:
        dataset = root.get(path_text(path))
        value = None if dataset is None else dataset[()]
    if value is None:
        raise KeyError(path)
    return np.asarray(value)


def unfold(dataset: Dataset) -> Storage | None:
    """The values of a contiguous dataset lie just as they would with its first two axes as one."""
    if dataset.offset is None or not is_numeric(dataset.dtype):
        return None
    rows = dataset.shape[0] * dataset.shape[1]
    return HDF5Storage(DatasetRows([dataset._replace(shape=(rows, *dataset.shape[2:]))], [rows], 0))


def _lies_elsewhere(dataset_id: Any, root: Any) -> bool:
    properties = dataset_id.get_create_plist()
    is_virtual = properties.get_layout() == h5py.h5d.VIRTUAL
    return dataset_id.fileno != root.id.fileno or is_virtual or properties.get_external_count() > 0


def _is_mostly_unwritten(dataset: Any) -> bool:
    """Chunks need not be written, so a small file can state any shape."""
    size = math.prod(dataset.shape or ()) * dataset.dtype.itemsize
    return size > max(_SMALL_BYTES, _MAX_RATIO * dataset.id.get_storage_size())


def describe_group(file: SourceFile, name: str, constants: Sequence[KeyPath]) -> dict[str, Any]:
    """An episode's attributes, and its datasets that are not per step. They can be large, so are read on demand."""
    keeps_handle = not constants
    if keeps_handle:
        with opened(file, keep=True) as root:
            keeps_handle = first_link(root, name) is None  # A pooled handle cannot follow a link to another file.
    with opened(file, keep=keeps_handle) as root:
        group = root[name]
        label = name.rpartition("/")[2] or file.path.rpartition("/")[2]
        stored = {}
        for path in (path for path in map(path_text, constants) if path in group):
            if _is_mostly_unwritten(group[path]):
                cause = f"{path!r} is left out of the metadata, because the file is far too small for its shape"
                warnings.warn(f"{file.path}: {cause} {group[path].shape}", DataWarning, stacklevel=2)
            else:
                stored[path] = plain_value(group[path][()])
        return {"name": label, **attributes(group), **stored}


def _may_be_encoded(dataset: Dataset) -> bool:
    """Encoded pictures are of variable length, fixed-width strings, or zero-padded rows of bytes."""
    element = h5py.check_vlen_dtype(dataset.dtype)
    is_bytes = dataset.dtype.kind in "SV" or element is bytes or element == np.uint8
    return len(dataset.shape) == 1 if is_bytes else dataset.dtype == np.uint8 and len(dataset.shape) == 2


def open_column(datasets: Sequence[Dataset], lengths: Sequence[int], start: int, is_swapped: bool = False) -> Storage:
    """Some episodes may hold a camera raw and others encoded. `is_swapped` is for the encoded ones."""
    parts: list[Storage] = []
    for may_be, run in itertools.groupby(zip(datasets, lengths, strict=True), lambda pair: _may_be_encoded(pair[0])):
        column = DatasetRows(*zip(*run, strict=True), start)  # type: ignore[call-arg]
        is_encoded = may_be and len(column) and looks_like_image(column.fetch(np.zeros(1, np.int64))[0])
        parts.append(ImageStorage(column, None, not is_swapped) if is_encoded else HDF5Storage(column))
    spaces = [part.space.leaves[()] for part in parts]
    if len({(space.shape, space.dtype) for space in spaces}) > 1:
        raise CorruptDataError(
            f"it holds {spaces[0]} in some episodes and {spaces[1]} in others", datasets[0].file.path
        )
    return parts[0] if len(parts) == 1 else JoinedStorage(parts, spaces[0])
