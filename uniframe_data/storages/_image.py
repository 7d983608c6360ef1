"""One encoded picture for each row."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace, Space
from uniframe_interface.arrays import Host, empty

from ..common import CorruptDataError, DataWarning, Rows, UniframeError, run_parallel
from ..files import PathLike, absolute
from ._base import Storage, copy_repeats, first_occurrences
from ._blobs import Blobs, ListedBlobs
from ._persist import create

_PALETTES_COMPARED = 8
_ASK_MODE: ContextVar[Callable[[], Any]] = ContextVar("image_mode", default=lambda: None)


@contextmanager
def opening_pictures(ask_mode: Callable[[], Any]) -> Iterator[None]:
    """Gives its `image_mode` to each ImageStorage that a format makes inside. Only those call `ask_mode`."""
    token = _ASK_MODE.set(ask_mode)
    try:
        yield
    finally:
        _ASK_MODE.reset(token)


def picture_space(shape: tuple[int, ...], dtype: Any, units: str | None = None) -> BoxSpace:
    is_depth = dtype != np.uint8 and shape[2:] in ((), (1,))
    is_rgb = dtype == np.uint8 and shape[2:] == (3,)
    kind = "depth" if is_depth else "rgb" if is_rgb else None
    return BoxSpace(None, None, shape, dtype, kind=kind, units=units)


class ImageStorage(Storage):
    """Picture files of one size. Colour reads as RGB, in the file's 8 or 16 bits.

    Depth keeps its values, and a palette mask its indices, in one channel.
    """

    space: BoxSpace
    _is_plain = True  # Otherwise the encoder was given red and blue swapped, and they are swapped back.
    _mode: str | None = None
    _reported: tuple[str, ...] = ()  # The losses that have had their warning.

    def __init__(self, _blobs: Blobs, _space: BoxSpace | None = None, _is_plain: bool = True) -> None:
        self._blobs = _blobs
        self._is_plain = _is_plain
        self._mode = _ASK_MODE.get()()
        if self._mode not in (None, "rgb", "stored"):
            raise ValueError(f"image_mode is 'rgb', 'stored' or None, got {self._mode!r}")
        self.space = self._find_space() if _space is None else _space

    @classmethod
    def open(
        cls, images: Iterable[bytes | PathLike], space: BoxSpace | None = None, *, image_mode: str | None = None
    ) -> "ImageStorage":
        """Reads pictures given as bytes or as paths. Without `space`, the first one sets the shape and dtype.

        `image_mode` is "stored" for the channels that the files have, such as alpha, or "rgb" for 8-bit colours.
        """
        items = [bytes(item) if isinstance(item, bytes | bytearray) else str(absolute(item)) for item in images]
        with opening_pictures(lambda: image_mode):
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
        from uniframe_interface.image_codecs import format_of

        return format_of(self._blobs.fetch(np.zeros(1, np.int64))[0]) if len(self._blobs) else None

    @property
    def _like(self) -> Any:
        from uniframe_interface.image_codecs import can_encode

        own_format = self._file_format() if self._is_plain else None
        for format in filter(None, (own_format, "png", "tiff")):
            if can_encode(self.space.shape, self.space.dtype, format):
                return ImageStorage.spec(format=format) if self._is_plain or format != "png" else "image"
        return "compressed"

    def _stored_bytes(self, rows: Rows) -> int:
        sample = rows[:: max(1, len(rows) // 64)]
        return sum(map(len, self._blobs.fetch(sample))) * len(rows) // max(1, len(sample))

    def _in_memory(self, rows: Rows) -> Storage:
        items = [bytes(item) for span in np.array_split(rows, len(rows) // 256 + 1) for item in self._blobs.fetch(span)]
        other = ImageStorage(ListedBlobs(items), self.space, self._is_plain)
        other._mode = self._mode
        return other

    def _find_space(self) -> BoxSpace:
        """Settles the mode too, if the caller has left it open."""
        from uniframe_interface import image_codecs as codecs

        if not len(self._blobs):
            raise ValueError("there is no picture to take the shape from; pass space=")
        first = self._blobs.fetch(np.zeros(1, np.int64))[0]
        try:
            if self._mode is None and codecs.palette_of(first) is not None:
                self._mode = "stored" if self._is_mask() else None
            pixels = codecs.decode(first, None if self._mode == "stored" else 3).pixels
        except UniframeError:
            raise
        except codecs.DECODE_ERRORS as error:
            raise self._undecodable(0, error) from None
        is_cut = self._mode == "rgb" and pixels.shape[2] == 3
        return picture_space(pixels.shape, np.uint8 if is_cut else pixels.dtype)

    def _is_mask(self) -> bool:
        """Whether the pictures share one palette. Programs that shrink PNG files give each picture its own."""
        from uniframe_interface.image_codecs import palette_of

        rows = np.unique(np.linspace(0, len(self._blobs) - 1, _PALETTES_COMPARED).astype(np.int64))
        found = [palette_of(data) for data in self._blobs.fetch(rows)]
        palettes = [palette for palette in found if palette is not None]
        if len(palettes) < len(found):
            return False
        longest = max(palettes, key=len)
        if all(map(longest.startswith, palettes)):
            return True
        self._report(0, "its palette differs from those of other rows, so it is read as colours and not as indices")
        return False

    def _report(self, row: int, loss: str | None) -> None:
        if loss is None or loss in self._reported or (self._mode == "rgb" and "pages" not in loss):
            return
        self._reported = (*self._reported, loss)
        remedy = 'image_mode="stored" reads pictures as they are stored, and image_mode="rgb" as 8-bit RGB'
        message = f"{self._blobs.origin(row)}: the picture of row {row}: {loss}"
        warnings.warn(message if "pages" in loss else f"{message}; {remedy}", DataWarning, stacklevel=2)

    def __len__(self) -> int:
        return len(self._blobs)

    def read(self, rows: Rows) -> Host:
        from uniframe_interface import image_codecs as codecs

        out = empty((len(rows), *self.space.shape), self.space.dtype)
        distinct, positions, origins = first_occurrences(rows)
        losses: dict[str, int] = {}

        def decode(task: tuple[int, int, Any]) -> None:
            row, position, data = task
            try:
                loss = codecs.decode_into(data, out[position], not self._is_plain, self._mode == "stored")
            except codecs.DECODE_ERRORS as error:
                raise self._undecodable(row, error) from None
            if loss is not None:
                losses.setdefault(loss, row)

        tasks = zip(distinct.tolist(), positions.tolist(), self._blobs.fetch(distinct), strict=True)
        run_parallel(decode, list(tasks))
        for loss, row in losses.items():
            self._report(row, loss)
        copy_repeats(out, origins)
        return out

    def _undecodable(self, row: int, error: Exception) -> CorruptDataError:
        cause = f"cannot decode the picture of row {row}: {error}"
        if self._mode == "stored" and "the other rows" in cause:
            cause += '; if only their channels differ, pass image_mode="rgb"'
        return CorruptDataError(cause, self._blobs.origin(row))
