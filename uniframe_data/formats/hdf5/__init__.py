"""HDF5 files, alone or in a folder tree, in the layouts of robomimic, ALOHA, RoboSet, ManiSkill, D4RL and others."""

from pathlib import Path

from ...files import SourceFile, files_below
from ...storages.hdf5 import is_hdf5
from .._base import HDF5_SUFFIXES, DatasetParts, Format, OpenRequest


def _detect(path: Path) -> bool:
    return any(files_below(path, *HDF5_SUFFIXES)) if path.is_dir() else is_hdf5(SourceFile.at(path))


def open_hdf5(request: OpenRequest) -> DatasetParts:
    from ._open import open_files  # Imports h5py, which other formats need not wait for.

    request.is_worth_remembering = True
    return open_files(request)


FORMAT = Format("hdf5", _detect, open_hdf5)
