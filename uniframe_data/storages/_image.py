"""One encoded picture for each row."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace, Space
from uniframe_interface._buffers import empty
from uniframe_interface._dtypes import Host

from .._errors import CorruptDataError
from .._rows import Rows
from .._threads import run_parallel
from ..files._source import PathLike, absolute
from ._base import Storage, copy_repeats, first_occurrences
from ._blobs import Blobs, ListedBlobs
from ._persist import create


def picture_space(shape: tuple[int, ...], dtype: Any, units: str | None = None) -> BoxSpace:
    kind = "depth" if dtype != np.uint8 else "rgb" if shape[2:] == (3,) else None
    return BoxSpace(None, None, shape, dtype, kind=kind, units=units)


class ImageStorage(Storage):
    """JPEG, PNG or TIFF pictures of one size. Colour reads as uint8 RGB; depth keeps its values, in one channel."""

    space: BoxSpace
    _is_plain = True  # Otherwise the encoder was given red and blue swapped, and they are swapped back.

    def __init__(self, _blobs: Blobs, _space: BoxSpace | None = None, _is_plain: bool = True) -> None:
        self._blobs, self._is_plain = _blobs, _is_plain
        self.space = self._first_space() if _space is None else _space

    @classmethod
    def open(cls, images: Iterable[bytes | PathLike], space: BoxSpace | None = None) -> "ImageStorage":
        """Reads pictures given as bytes or as paths. Without `space`, the first one sets the shape and dtype."""
        items = [bytes(item) if isinstance(item, bytes | bytearray) else str(absolute(item)) for item in images]
        return cls(ListedBlobs(items), space)

    @classmethod
    def create(
        cls, space: Space, path: PathLike | None = None, *, format: str = "png", quality: int = 90, packed: bool = True
    ) -> Any:
        """A new storage in the directory `path` or in memory. `format` is "png", "jpeg" (lossy) or "tiff".

        PNG also holds uint16 depth, and TIFF float32. With `packed=False` each picture is a file.
        """
        return create(cls.spec(format=format, quality=quality, packed=packed), space, path)

    def _file_format(self) -> str | None:
        from uniframe_interface._image_codecs import format_of

        return format_of(self._blobs.fetch(np.zeros(1, np.int64))[0]) if len(self._blobs) else None

    @property
    def _like(self) -> Any:
        return ImageStorage.spec(format=self._file_format() or "png") if self._is_plain else "image"

    def _stored_bytes(self, rows: Rows) -> int:
        sample = rows[:: max(1, len(rows) // 64)]
        return sum(map(len, self._blobs.fetch(sample))) * len(rows) // max(1, len(sample))

    def _in_memory(self, rows: Rows) -> Storage:
        items = [bytes(item) for span in np.array_split(rows, len(rows) // 256 + 1) for item in self._blobs.fetch(span)]
        return ImageStorage(ListedBlobs(items), self.space, self._is_plain)

    def _first_space(self) -> BoxSpace:
        from uniframe_interface import _image_codecs as codecs

        if not len(self._blobs):
            raise ValueError("there is no picture to take the shape from; pass space=")
        try:
            pixels = codecs.decode(self._blobs.fetch(np.zeros(1, np.int64))[0])
        except codecs.DECODE_ERRORS as error:
            raise self._undecodable(0, error) from None
        return picture_space(pixels.shape, pixels.dtype)

    def __len__(self) -> int:
        return len(self._blobs)

    def read(self, rows: Rows) -> Host:
        from uniframe_interface import _image_codecs as codecs

        out = empty((len(rows), *self.space.shape), self.space.dtype)
        distinct, positions, origins = first_occurrences(rows)

        def decode(task: tuple[int, int, Any]) -> None:
            row, position, data = task
            try:
                codecs.decode_into(data, out[position], not self._is_plain)
            except codecs.DECODE_ERRORS as error:
                raise self._undecodable(row, error) from None

        tasks = zip(distinct.tolist(), positions.tolist(), self._blobs.fetch(distinct), strict=True)
        run_parallel(decode, list(tasks))
        copy_repeats(out, origins)
        return out

    def _undecodable(self, row: int, error: Exception) -> CorruptDataError:
        return CorruptDataError(f"cannot decode the picture of row {row}: {error}", self._blobs.origin(row))
