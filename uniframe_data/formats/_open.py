"""Detects a dataset's format and opens it."""

import importlib
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from uniframe_interface import ComputeBackend, get_backend
from uniframe_interface._trees import Pattern

from .._errors import DataWarning, MissingFileError, UnknownFormatError, some_of
from ..batches import Batch, Episodes, StorageBatch
from ..files._source import PathLike, SourceFile, absolute
from ._base import Format, OpenRequest

# In the order of detection. A module is imported only when its turn comes.
_MODULES = {
    "uniframe": "._native",
    "replay": "._replay",
    "lerobot": ".lerobot",
    "video": "._video",
    "robomimic": "._robomimic",
}


def _format(name: str) -> Format:
    if name not in _MODULES:
        raise ValueError(f"unknown format {name!r}; the formats are {list(_MODULES)}")
    return importlib.import_module(_MODULES[name], __package__).FORMAT


def _detect(path: Path) -> Format:
    for name in _MODULES:
        if (found := _format(name)).detect(path):
            return found
    if path.is_dir():
        entries = sorted(entry.name for entry in path.iterdir() if not entry.name.startswith("."))
        seen = f"it holds {some_of(entries)}" if entries else "it is empty"
    else:
        seen = f"it starts with {head!r}" if (head := SourceFile.at(path).read(0, 12)) else "it is empty"
    raise UnknownFormatError(f"unknown layout: {seen}. The known formats are {', '.join(_MODULES)}", path)


def open_dataset(
    path: PathLike,
    backend: str | ComputeBackend = "numpy",
    device: Any = None,
    *,
    format: str | None = None,
    keys: Pattern | Iterable[Pattern] | None = None,
    episodes: Any = None,
    split: str | None = None,
    missing: str = "error",
    hwaccel: str | None = None,
    allow_pickle: bool = False,
    video_size: tuple[int, int] | None = None,
) -> Batch:
    """Opens a dataset in place, read-only, as a Batch of `backend` arrays on `device`.

    The format is detected from the content unless `format` names it. `keys`, `split` and `episodes` (positions,
    within the split if there is one) choose a part; only that part's files need to be there. Episodes whose files
    are missing or cut short are an error, unless `missing="skip"`. `video_size` (height, width) scales video as it
    is decoded, and `hwaccel` ("auto" or a device type) decodes it in hardware. Keys of Python objects need
    `allow_pickle`, which lets the data run code. Metadata that is wrong but plain in meaning gives one DataWarning.
    """
    request = OpenRequest(absolute(path), keys, episodes, split, missing, video_size, hwaccel, allow_pickle)
    return _open(request, format, get_backend(backend, device))


def open_to_inspect(path: PathLike, format: str | None = None, **options: Any) -> Batch:
    """Opens a dataset even if it has pickled keys, which then refuse to be read."""
    return _open(OpenRequest(absolute(path), will_read=False, **options), format, get_backend())


def _open(request: OpenRequest, format: str | None, backend: ComputeBackend) -> Batch:
    location = request.path
    if not location.is_dir():
        if not location.exists() and not location.is_symlink():
            raise MissingFileError("there is no such file or directory", location)
        SourceFile.at(location)
    layout = _detect(location) if format is None else _format(format)
    try:
        contents = layout.open(request)
    except KeyError as error:
        # The key may be one that was left out, and the notes say why.
        raise KeyError("; ".join([str(error.args[0]), *request.notes])) from None
    if request.notes:
        warnings.warn(f"{location}: {'; '.join(request.notes)}", DataWarning, stacklevel=3)
    episodes = Episodes(contents.episode_lengths, contents.describe_episode)
    batch: Batch = StorageBatch(contents.storage, episodes, backend=backend)
    batch.metadata = {**contents.metadata, "format": layout.name}
    if contents.chosen is not None:
        batch = batch.subset(episodes=contents.chosen)
    return batch if contents.paths in (None, list(batch.space._leaves)) else batch.select(*contents.paths or ())
