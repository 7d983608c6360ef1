"""The other files that a dataset lies in: behind a link, a virtual dataset or external storage.

HDF5 gives zeros for a source that it cannot find, so each is looked for here first, in the places where HDF5 looks.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ...common import CorruptDataError, MissingFileError, UnknownFormatError
from ...files import SourceFile, raise_if_fault, status_of
from ._library import open_path

_MAX_DEPTH = 8
_ALL_ROWS = range(2**63 - 1)


class Source(NamedTuple):
    """A file that holds values of these rows. External storage is raw bytes, and not HDF5."""

    file: SourceFile
    rows: range = _ALL_ROWS
    is_hdf5: bool = True


class Sources(NamedTuple):
    """The sources of one dataset. `folder` is where relative names start, if HDF5 has to be told."""

    files: tuple[Source, ...] = ()
    folder: str = ""


def _path_of(dataset_id: Any) -> str:
    import h5py

    return os.path.abspath(os.fsdecode(h5py.h5f.get_name(dataset_id)))


def _exists(path: str) -> bool:
    return status_of(path) is not None


def _search_path(variable: str, home: str) -> list[str]:
    return [folder.replace("${ORIGIN}", home) for folder in os.environ.get(variable, "").split(os.pathsep) if folder]


def _external_storage(dataset_id: Any, properties: Any) -> Sources:
    path = _path_of(dataset_id)
    segments = [properties.get_external(number) for number in range(properties.get_external_count())]
    names = [os.fsdecode(name) for name, _, _ in segments]
    folders = _search_path("HDF5_EXTFILE_PREFIX", os.path.dirname(path)) or [os.path.dirname(path), os.getcwd()]
    folder = next((folder for folder in folders if _exists(os.path.join(folder, names[0]))), folders[0])
    remaining = dataset_id.get_space().get_simple_extent_npoints() * dataset_id.get_type().get_size()
    files = []
    for name, (_, offset, size) in zip(names, segments, strict=True):
        if remaining <= 0:
            break
        if not _exists(os.path.join(folder, name)):
            raise MissingFileError(f"its values are stored in {name}, which is missing", path)
        file = SourceFile.at(os.path.join(folder, name))
        if file.size < offset + min(size, remaining):
            raise CorruptDataError(f"its values are stored in {name}, which is cut short", path)
        files.append(Source(file, is_hdf5=False))
        remaining -= size
    return Sources(tuple(files), "" if all(map(os.path.isabs, names)) else folder)


def _find_virtual_source(name: str, path: str) -> tuple[str, str]:
    """The source's path, and the working directory if that is where it was found."""
    if name == ".":
        return path, ""
    if os.path.isabs(name) and _exists(name):
        return name, ""
    relative = os.path.basename(name) if os.path.isabs(name) else name
    home = os.path.dirname(path)
    for folder in (*_search_path("HDF5_VDS_PREFIX", home), home, os.getcwd(), os.path.dirname(os.path.realpath(path))):
        if _exists(os.path.join(folder, relative)):
            return os.path.join(folder, relative), folder if folder == os.getcwd() != home else ""
    raise MissingFileError(f"it is a virtual dataset whose source {name} is missing", path)


@contextmanager
def _opened_source(source: str, path: str) -> Iterator[Any]:
    try:
        try:
            root = open_path(source, False)
        except OSError:
            root = open_path(source, None)  # The caller may have it open, and the settings must agree.
    except OSError as error:
        raise_if_fault(error, source)
        raise CorruptDataError(f"it is a virtual dataset whose source {source} is damaged: {error}", path) from None
    with root:
        yield root


def _bounds(selection: Any) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """The first and the last corner of a selection. None if it is empty or grows with its source."""
    import h5py

    if selection.get_select_type() == h5py.h5s.SEL_HYPERSLABS and selection.is_regular_hyperslab():
        _, _, counts, blocks = selection.get_regular_hyperslab()
        if h5py.h5s.UNLIMITED in (*counts, *blocks):
            return None
    return selection.get_select_bounds() if selection.get_simple_extent_ndims() else None


def _holds(node: Any, wanted: Any, mapped: Any) -> bool:
    """Whether a source dataset is as large as the part of it that is mapped."""
    import h5py

    if wanted.get_select_type() == h5py.h5s.SEL_ALL:
        return _bounds(mapped) is None or (node.size or 0) >= mapped.get_select_npoints()
    bounds = _bounds(wanted)
    return bounds is None or all(last < size for last, size in zip(bounds[1], node.shape, strict=False))


def _virtual_sources(dataset_id: Any, properties: Any, depth: int) -> Sources:
    import h5py

    path = _path_of(dataset_id)
    if depth > _MAX_DEPTH:
        raise CorruptDataError("it is a virtual dataset that is its own source", path)
    files: list[Source] = []
    folder = ""
    for number in range(properties.get_virtual_count()):
        names = properties.get_virtual_filename(number), properties.get_virtual_dsetname(number)
        # "%b" numbers a series of sources, which ends where one is missing. Its first has to be there.
        name, inner = ("%".join(part.replace("%b", "0") for part in text.split("%%")) for text in names)
        found, working_directory = _find_virtual_source(name, path)
        folder = folder or working_directory
        mapped = properties.get_virtual_vspace(number)
        bounds = _bounds(mapped)
        rows = _ALL_ROWS if bounds is None else range(bounds[0][0], bounds[1][0] + 1)
        files.append(Source(SourceFile.at(found), rows))
        with _opened_source(found, path) as root:
            node = root.get(inner)
            if not isinstance(node, h5py.Dataset):
                raise MissingFileError(f"it is a virtual dataset whose source {name} has no dataset {inner}", path)
            if not _holds(node, properties.get_virtual_srcspace(number), mapped):
                raise CorruptDataError(f"it is a virtual dataset whose source {name} has too little of {inner}", path)
            deeper = _sources(node.id, root, depth + 1)
            if deeper.folder not in ("", os.getcwd()):
                raise UnknownFormatError(f"its source {name} has external storage; open that file itself", path)
            files += [source._replace(rows=rows) for source in deeper.files]
    return Sources(tuple(files), folder)


def _sources(dataset_id: Any, root: Any, depth: int) -> Sources:
    import h5py

    properties = dataset_id.get_create_plist()
    sources = Sources()
    if properties.get_layout() == h5py.h5d.VIRTUAL:
        sources = _virtual_sources(dataset_id, properties, depth)
    elif properties.get_external_count():
        sources = _external_storage(dataset_id, properties)
    if dataset_id.fileno != root.id.fileno:
        return sources._replace(files=(Source(SourceFile.at(_path_of(dataset_id))), *sources.files))
    return sources


def find_sources(file: SourceFile, root: Any, dataset_id: Any, properties: Any) -> Sources:
    """Raises an error that names a source which is missing or too small."""
    import h5py

    is_virtual = properties.get_layout() == h5py.h5d.VIRTUAL
    if not (is_virtual or properties.get_external_count() or dataset_id.fileno != root.id.fileno):
        return Sources()
    if root.driver != "fileobj":
        return _sources(dataset_id, root, 0)
    # Given a file object, HDF5 takes that same object for every other file.
    if is_virtual and dataset_id.fileno == root.id.fileno:
        mappings = range(properties.get_virtual_count())
        if all(
            properties.get_virtual_filename(n) == "." and properties.get_virtual_dsetname(n) in root for n in mappings
        ):
            return Sources()
    raise UnknownFormatError("its values lie in other files, which needs a local copy of them all", file.path)
