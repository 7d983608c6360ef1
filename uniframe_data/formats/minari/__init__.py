"""Minari: `data/metadata.json`, beside `main_data.hdf5` or a folder with an Arrow table for each episode."""

from .._base import DatasetParts, Format, OpenRequest
from ._folder import data_folder


def _open(request: OpenRequest) -> DatasetParts:
    from ._open import open_minari

    return open_minari(request)


FORMAT = Format("minari", lambda path: data_folder(path) is not None, _open)
