"""One encoded picture for each row."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace, Space
from uniframe_interface.arrays import Host
from uniframe_interface.spaces import LeafSpace

from ..common import Rows
from ..files import Folder, PathLike, absolute
from ._base import Storage
from ._blob_column import BlobColumn, blob_column
from ._blobs import Blobs, ListedBlobs
from ._column import Column, Options, State
from ._column_storage import ColumnStorage
from ._persist import create_storage, instantiate
from ._picture_codec import PictureCodec, PictureDecoder
from ._spec import StorageSpec

_ASK_MODE: ContextVar[Callable[[], Any]] = ContextVar("image_mode", default=lambda: None)


@contextmanager
def opening_pictures(ask_mode: Callable[[], Any]) -> Iterator[None]:
    """Gives its `image_mode` to each ImageStorage that a format makes inside. Only those call `ask_mode`."""
    token = _ASK_MODE.set(ask_mode)
    try:
        yield
    finally:
        _ASK_MODE.reset(token)


class ImageStorage(ColumnStorage):
    """Picture files of one size. Colour reads as RGB, in the file's 8 or 16 bits.

    Depth keeps its values, and a palette mask its indices, in one channel.

    Raises:
        ValueError: From `create`, if the format cannot hold pictures of this space.
        CorruptDataError: If a picture cannot be decoded.

    Examples:
        >>> storage = ud.ImageStorage.create(ui.BoxSpace(0, 255, (48, 64, 3), "uint8"), format="jpeg")
        >>> storage.append(np.zeros((2, 48, 64, 3), np.uint8))
        >>> ud.StorageBatch(storage)[0].shape
        (48, 64, 3)
    """

    space: BoxSpace

    def __init__(self, _blobs: Blobs | BlobColumn, _space: BoxSpace | None = None, _is_plain: bool = True) -> None:
        if isinstance(_blobs, BlobColumn):
            super().__init__(_blobs)
            self._decoder = PictureDecoder()
        else:
            self._opened_blobs = _blobs
            self._decoder = PictureDecoder(_ASK_MODE.get()(), _is_plain)
            self.space = self._decoder.find_space(_blobs) if _space is None else _space

    @classmethod
    def open(
        cls, images: Iterable[bytes | PathLike], space: BoxSpace | None = None, *, image_mode: str | None = None
    ) -> "ImageStorage":
        """Reads pictures given as bytes or as paths. Without `space`, the first one sets the shape and dtype.

        `image_mode` is "stored" for the channels that the files have, such as alpha, or "rgb" for 8-bit colours.
        """
        items = [bytes(item) if isinstance(item, bytes | bytearray) else str(absolute(item)) for item in images]
        with opening_pictures(lambda: image_mode):
            return instantiate(cls, ImageStorage, ListedBlobs(items), space)

    @classmethod
    def create(
        cls, space: Space, path: PathLike | None = None, *, format: str = "png", quality: int = 90, packed: bool = True
    ) -> Any:
        """A new storage in the directory `path` or in memory. `format` is "png", "jpeg" (lossy) or "tiff".

        PNG also holds uint16 depth, and TIFF float32. With `packed=False` each picture is a file.
        """
        return create_storage(cls, "image", space, path, {"format": format, "quality": quality, "packed": packed})

    @property
    def _blobs(self) -> Blobs:
        column = self._stored_column
        return column.blobs if isinstance(column, BlobColumn) else self._opened_blobs

    def __len__(self) -> int:
        return len(self._blobs)

    def read(self, rows: Rows) -> Host:
        return self._decoder.decode(self._blobs, rows, self.space)

    def encoded_pictures(self, rows: Rows) -> list[Any] | None:
        """The file of each of these rows as a bytes-like object, or None if those have red and blue swapped."""
        return self._blobs.fetch(rows) if self._decoder.is_plain else None

    def set_channels_swapped(self, swapped: bool) -> None:
        """Says whether the files were encoded with red and blue swapped, which reading then undoes."""
        self._decoder.is_plain = not swapped

    def equivalent_spec(self) -> str | StorageSpec:
        from uniframe_interface.image_codecs import can_encode

        if self._stored_column is not None:
            return super().equivalent_spec()
        for format in filter(None, (file_format(self), "png", "tiff")):
            if can_encode(self.space.shape, self.space.dtype, format):
                return ImageStorage.spec(format=format) if self._decoder.is_plain or format != "png" else "image"
        return "compressed"

    def count_stored_bytes(self, rows: Rows) -> int:
        if self._stored_column is not None:
            return super().count_stored_bytes(rows)
        sample = rows[:: max(1, len(rows) // 64)]
        return sum(map(len, self._blobs.fetch(sample))) * len(rows) // max(1, len(sample))

    def copy_to_memory(self, rows: Rows) -> Storage:
        items = [bytes(item) for span in np.array_split(rows, len(rows) // 256 + 1) for item in self._blobs.fetch(span)]
        with opening_pictures(lambda: self._decoder.mode):
            return ImageStorage(ListedBlobs(items), self.space, self._decoder.is_plain)


def file_format(pictures: ImageStorage) -> str | None:
    """The format of the first picture, if the files can be copied as they are."""
    from uniframe_interface.image_codecs import format_of

    first = pictures.encoded_pictures(np.zeros(1, np.int64)) if len(pictures) else None
    return format_of(first[0]) if first else None


def image_column(folder: Folder, space: LeafSpace, options: Options, state: State) -> Column:
    codec = PictureCodec(space, options["format"], options["quality"])
    suffix = ".jpg" if codec.format == "jpeg" else f".{codec.format}"
    return blob_column("image", folder, codec, options, state, None if options["packed"] else suffix)
