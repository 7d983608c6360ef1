"""LeRobot v2.0, v2.1 and v3.0: rows in parquet, cameras in MP4, and metadata beside them.

`_meta` reads the metadata, `_rows` and `_videos` find each episode's rows and frames, and `_open` puts them together.
This folder uses the modules of `formats`, and `storages`, `datasets`, `files` and `common`.
"""

from pathlib import Path

from ...files import is_there
from .._base import DatasetParts, Format, OpenRequest
from ._names import EXTRAS, MODALITY

__all__ = ["EXTRAS", "FORMAT", "MODALITY"]


def _detect(path: Path) -> bool:
    return is_there(path / "meta" / "info.json")


def _open(request: OpenRequest) -> DatasetParts:
    from ._open import open_lerobot  # Imports pyarrow, which other formats need not wait for.

    return open_lerobot(request)


FORMAT = Format("lerobot", _detect, _open)
