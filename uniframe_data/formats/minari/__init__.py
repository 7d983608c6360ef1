"""Minari: `data/metadata.json`, beside `main_data.hdf5` or a folder with an Arrow table for each episode."""

from pathlib import Path

from ...files import is_there
from .._base import DatasetParts, Format, OpenRequest

HDF5_FILE, METADATA = "main_data.hdf5", "metadata.json"


def data_folder(path: Path) -> Path | None:
    for folder in (path.parent,) if path.name == HDF5_FILE else (path, path / "data"):
        is_named = folder.name == "data" or (folder / "0" / METADATA).exists()
        if is_there(folder / HDF5_FILE) or (is_named and _names_minari(folder / METADATA)):
            return folder
    return None


def _names_minari(path: Path) -> bool:
    from ...files import SourceFile

    return path.is_file() and b'"total_episodes"' in SourceFile.at(path).read()


def _open(request: OpenRequest) -> DatasetParts:
    from ._open import open_minari

    return open_minari(request)


FORMAT = Format("minari", lambda path: data_folder(path) is not None, _open)
