"""Decodes picture files, and is the row codec that encodes them."""

import warnings
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace
from uniframe_interface.arrays import Host, empty
from uniframe_interface.spaces import LeafSpace

from ..common import CorruptDataError, DataWarning, Rows, UniframeError, run_parallel
from ._blobs import Blobs
from ._codec import RowCodec
from ._repeats import copy_repeats, first_occurrences

_PALETTES_COMPARED = 8


def picture_space(shape: tuple[int, ...], dtype: Any, units: str | None = None) -> BoxSpace:
    is_depth = dtype != np.uint8 and shape[2:] in ((), (1,))
    is_rgb = dtype == np.uint8 and shape[2:] == (3,)
    kind = "depth" if is_depth else "rgb" if is_rgb else None
    return BoxSpace(None, None, shape, dtype, kind=kind, units=units)


class PictureDecoder:
    """Decodes pictures in parallel, and warns once of each thing that is lost.

    `mode` is an `image_mode`. Unless `is_plain`, the encoder was given red and blue swapped, and they are swapped back.
    """

    def __init__(self, mode: str | None = None, is_plain: bool = True) -> None:
        if mode not in (None, "rgb", "stored"):
            raise ValueError(f"image_mode is 'rgb', 'stored' or None, got {mode!r}")
        self.mode = mode
        self.is_plain = is_plain
        self._reported: tuple[str, ...] = ()  # The losses that have had their warning.

    def find_space(self, blobs: Blobs) -> BoxSpace:
        """Settles the mode too, if the caller has left it open."""
        from uniframe_interface import image_codecs as codecs

        if not len(blobs):
            raise ValueError("there is no picture to take the shape from; pass space=")
        first = blobs.fetch(np.zeros(1, np.int64))[0]
        try:
            if self.mode is None and codecs.palette_of(first) is not None:
                self.mode = "stored" if self._is_mask(blobs) else None
            pixels = codecs.decode(first, None if self.mode == "stored" else 3).pixels
        except UniframeError:
            raise
        except codecs.DECODE_ERRORS as error:
            raise self._undecodable(blobs, 0, error) from None
        is_cut = self.mode == "rgb" and pixels.shape[2] == 3
        return picture_space(pixels.shape, np.uint8 if is_cut else pixels.dtype)

    def _is_mask(self, blobs: Blobs) -> bool:
        """Whether the pictures share one palette. Programs that shrink PNG files give each picture its own."""
        from uniframe_interface.image_codecs import palette_of

        rows = np.unique(np.linspace(0, len(blobs) - 1, _PALETTES_COMPARED).astype(np.int64))
        found = [palette_of(data) for data in blobs.fetch(rows)]
        palettes = [palette for palette in found if palette is not None]
        if len(palettes) < len(found):
            return False
        longest = max(palettes, key=len)
        if all(map(longest.startswith, palettes)):
            return True
        loss = "its palette differs from those of other rows, so it is read as colours and not as indices"
        self._report(blobs, 0, loss)
        return False

    def _report(self, blobs: Blobs, row: int, loss: str | None) -> None:
        if loss is None or loss in self._reported or (self.mode == "rgb" and "pages" not in loss):
            return
        self._reported = (*self._reported, loss)
        remedy = 'image_mode="stored" reads pictures as they are stored, and image_mode="rgb" as 8-bit RGB'
        message = f"{blobs.origin(row)}: the picture of row {row}: {loss}"
        warnings.warn(message if "pages" in loss else f"{message}; {remedy}", DataWarning, stacklevel=2)

    def decode(self, blobs: Blobs, rows: Rows, space: LeafSpace) -> Host:
        from uniframe_interface import image_codecs as codecs

        out = empty((len(rows), *space.shape), space.dtype)
        distinct, positions, origins = first_occurrences(rows)
        losses: dict[str, int] = {}

        def decode(task: tuple[int, int, Any]) -> None:
            row, position, data = task
            try:
                loss = codecs.decode_into(data, out[position], not self.is_plain, self.mode == "stored")
            except codecs.DECODE_ERRORS as error:
                raise self._undecodable(blobs, row, error) from None
            if loss is not None:
                losses.setdefault(loss, row)

        tasks = zip(distinct.tolist(), positions.tolist(), blobs.fetch(distinct), strict=True)
        run_parallel(decode, list(tasks))
        for loss, row in losses.items():
            self._report(blobs, row, loss)
        copy_repeats(out, origins)
        return out

    def _undecodable(self, blobs: Blobs, row: int, error: Exception) -> CorruptDataError:
        cause = f"cannot decode the picture of row {row}: {error}"
        if self.mode == "stored" and "the other rows" in cause:
            cause += '; if only their channels differ, pass image_mode="rgb"'
        return CorruptDataError(cause, blobs.origin(row))


class PictureCodec(RowCodec):
    """Encodes each row as a PNG, JPEG or TIFF file."""

    is_costly = True

    def __init__(self, space: LeafSpace, format: str, quality: int) -> None:
        from uniframe_interface.image_codecs import check_encodable

        super().__init__(space)
        name = str(format).lower()
        self.format = {"jpg": "jpeg", "tif": "tiff"}.get(name, name)
        self.is_lossy = self.format == "jpeg"
        self.decoder = PictureDecoder()
        self._quality = quality
        check_encodable(space.shape, space.dtype, self.format, quality)

    def encode(self, admitted: Host) -> list[bytes]:
        from uniframe_interface.image_codecs import encode

        return [encode(pixels, self.format, self._quality) for pixels in admitted]

    def decode(self, blobs: Blobs, rows: Rows) -> Host:
        return self.decoder.decode(blobs, rows, self.space)
