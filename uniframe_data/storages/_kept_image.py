"""The image storage that uniframe writes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace
from uniframe_interface.arrays import Host

from ..common import Rows
from ._base import Storage
from ._image import ImageStorage
from ._packed import BlobStorage, FileBlobs, PackedBlobs

_ROWS_PER_PIECE = 16


class KeptImages(BlobStorage, ImageStorage, kind="image"):
    _is_costly = True
    space: BoxSpace

    def _configure(self) -> None:
        from uniframe_interface.image_codecs import check_encodable

        kind = str(self._options["format"]).lower()
        self._format = {"jpg": "jpeg", "tif": "tiff"}.get(kind, kind)
        check_encodable(self.space.shape, self.space.dtype, self._format, self._options["quality"])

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
        from uniframe_interface.image_codecs import encode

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
