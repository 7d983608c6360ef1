"""Links between HDF5 groups and files."""

import os
from typing import Any

import h5py

from ...common import CorruptDataError, MissingFileError, UniframeError, UnknownFormatError
from ...files import SourceFile
from .._base import DATA_FAULTS


def first_link(root: Any, name: str) -> Any:
    """The first soft or external link on the way to `name`, if there is one."""
    parts = [part for part in name.split("/") if part]
    for count in range(1, len(parts) + 1):
        link = root.get("/".join(parts[:count]), getlink=True)
        if not isinstance(link, h5py.HardLink):
            return link
    return None


def is_out_of_reach(root: Any, name: str) -> bool:
    """HDF5 cannot leave a file that it reads through Python, and would look for the target in the same file."""
    return root.driver == "fileobj" and isinstance(first_link(root, name), h5py.ExternalLink)


def link_fault(file: SourceFile, root: Any, name: str) -> UniframeError:
    """Why `name` cannot be opened. HDF5 does not tell an absent target from a failing disk, so this looks itself."""
    link = first_link(root, name)
    if is_out_of_reach(root, name):
        return UnknownFormatError(f"{name} links to {link.filename}; download the files to follow it", file.path)
    if isinstance(link, h5py.ExternalLink):
        try:
            SourceFile.at(os.path.join(os.path.dirname(file.path), link.filename))
        except DATA_FAULTS as error:
            return type(error)(f"{name} links to {link.filename}, which is missing ({error.cause})", file.path)
        return CorruptDataError(f"{name} links to {link.path} in {link.filename}, which cannot be opened", file.path)
    if isinstance(link, h5py.SoftLink):
        return MissingFileError(f"{name} links to {link.path}, which is missing", file.path)
    return CorruptDataError(f"{name} cannot be opened", file.path)
