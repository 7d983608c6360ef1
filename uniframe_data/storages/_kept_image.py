"""The image storage that uniframe writes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace
from uniframe_interface._dtypes import Host

from .._rows import Rows
from ._base import Storage
from ._image import ImageStorage
from ._packed import BlobStorage, FileBlobs, PackedBlobs

# For each format, the channels that it can hold of each dtype.
_CHANNELS: dict[str, dict[str, tuple[int, ...]]] = {
    "png": {"uint8": (1, 3, 4), "uint16": (1,)},
    "jpeg": {"uint8": (1, 3)},
    "tiff": {"uint8": (1, 3, 4), "uint16": (1,), "float32": (1,)},
}
_ROWS_PER_PIECE = 16


class KeptImages(BlobStorage, ImageStorage, kind="image"):
    _is_costly = True
    space: BoxSpace

    def _configure(self) -> None:
        kind, quality, space = self._options["format"], self._options["quality"], self.space
        self._format = {"jpg": "jpeg", "tif": "tiff"}.get(kind := str(kind).lower(), kind)
        if self._format not in _CHANNELS or type(quality) is not int or not 1 <= quality <= 100:
            raise ValueError(
                f"the format is 'png', 'jpeg' or 'tiff', and the quality 1 to 100; got {kind!r}, {quality}"
            )
        channels = (*space.shape, 1)[2] if len(space.shape) in (2, 3) and all(space.shape) else None
        if channels not in _CHANNELS[self._format].get(space.dtype.name, ()):
            held = "; ".join(f"{dtype} with {counts} channels" for dtype, counts in _CHANNELS[self._format].items())
            raise ValueError(f"{space} is no {self._format} picture: that is height x width x channel, {held}")

    def _rewind(self, state: Mapping[str, Any]) -> None:
        suffix = ".jpg" if self._format == "jpeg" else f".{self._format}"
        packed = self._options["packed"]
        self._blobs = PackedBlobs(self._folder, state) if packed else FileBlobs(self._folder, state, suffix)

    def _check_files(self) -> None:
        if self._options["packed"]:
            super()._check_files()
        else:
            self._blobs.check_present()

    def _encode(self, values: Host) -> list[bytes]:
        from ._image_codecs import encode

        return [encode(pixels, self._format, self._options["quality"]) for pixels in values]

    def _copied_pieces(self, source: Storage, rows: Rows) -> Iterable[Any] | None:
        if not isinstance(source, ImageStorage) or not source._is_plain or source._file_format() != self._format:
            return None
        spans = np.array_split(rows, -(-len(rows) // _ROWS_PER_PIECE))
        return (list(map(bytes, source._blobs.fetch(span))) for span in spans)

    @property
    def _is_lossy(self) -> bool:
        return self._format == "jpeg"

    def _read_kept(self, rows: Rows) -> Host:
        return ImageStorage.read(self, rows)
