"""Where a Minari dataset keeps its files."""

from pathlib import Path

from ...files import SourceFile, is_there

HDF5_FILE = "main_data.hdf5"
METADATA = "metadata.json"


def _names_minari(path: Path) -> bool:
    return path.is_file() and b'"total_episodes"' in SourceFile.at(path).read()


def data_folder(path: Path) -> Path | None:
    """The folder with `metadata.json`, given that folder, the one above it or the HDF5 file."""
    for folder in (path.parent,) if path.name == HDF5_FILE else (path, path / "data"):
        is_named = folder.name == "data" or (folder / "0" / METADATA).exists()
        if is_there(folder / HDF5_FILE) or (is_named and _names_minari(folder / METADATA)):
            return folder
    return None
