"""LeRobot v2.0, v2.1 and v3.0: rows in parquet, cameras in MP4, and metadata beside them.

`_meta` reads the metadata, `_rows` and `_videos` find each episode's rows and frames, and `_opening` puts them
together. For a large v2 dataset, `_trusting` does that with a sample, and leaves the other files to `_unseen`.
The module `stated` is part of the interface; it imports pyarrow. This folder uses the modules of `formats`, and
`storages`, `datasets`, `files` and `common`.
"""

from pathlib import Path

from ...files import is_there
from .._base import DatasetParts, Format, OpenRequest
from ._names import EXTRAS, MODALITY

__all__ = ["EXTRAS", "FORMAT", "MODALITY"]


def _detect(path: Path) -> bool:
    return is_there(path / "meta" / "info.json")


def _open(request: OpenRequest) -> DatasetParts:
    # These import pyarrow, which other formats need not wait for.
    from ._meta import Meta
    from ._opening import Opening
    from ._trusting import open_trusting

    must_check = request.option("check_files") or request.is_thorough or request.missing == "skip"
    contents = None if must_check else open_trusting(request)
    if contents is None:
        request.is_worth_remembering = True
        opening = Opening(request, Meta(request))
        keys = opening.choose_keys()
        contents = opening.contents(keys, opening.complete_episodes(keys))
    return contents


FORMAT = Format("lerobot", _detect, _open)
