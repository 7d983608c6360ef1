"""LeRobot v2.0, v2.1 and v3.0: rows in parquet, cameras in MP4, and metadata beside them."""

from pathlib import Path

from ...files import is_there
from .._base import Contents, Format, OpenRequest

MODALITY = "meta/modality.json"  # GR00T's, which says which parts of the state and the action are which joints.
EXTRAS = "meta/uniframe_metadata.json"  # What an export keeps that LeRobot has no place for.


def _detect(path: Path) -> bool:
    return is_there(path / "meta" / "info.json")


def _open(request: OpenRequest) -> Contents:
    from ._open import open_lerobot  # Imports pyarrow, which other formats need not wait for.

    return open_lerobot(request)


FORMAT = Format("lerobot", _detect, _open)
