"""Takes pictures and video over from one storage into a column, without encoding them again."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from uniframe_interface.arrays import Tree

from ..common import Rows, spans
from ._base import Storage
from ._blob_column import BlobColumn
from ._column import Column
from ._dict_column import DictColumn
from ._image import ImageStorage, file_format
from ._object import PickleCodec
from ._picture_codec import PictureCodec
from ._spec import as_spec
from ._transformed import TransformedColumn
from .video import VideoColumn, VideoStorage

_PICTURES_PER_PIECE = 16
_BYTES_AT_ONCE = 4 << 20


def _in_pieces(rows: Rows) -> list[Rows]:
    return np.array_split(rows, -(-len(rows) // _PICTURES_PER_PIECE))


def copied_pieces(column: Column, source: Storage, rows: Rows, link: bool = False) -> Iterable[Any] | None:
    """Pieces for `column` that hold these rows of `source` in their own encoding, if that can be done."""
    if isinstance(source, VideoStorage) and isinstance(column, VideoColumn):
        depth_range = as_spec(source.equivalent_spec()).options.get("depth_range")
        frames = source.video_frames()
        if depth_range == column.options.get("depth_range") and not frames.is_resized:
            return column.copied_pieces(frames, rows, link)
    if isinstance(source, ImageStorage) and isinstance(column, BlobColumn):
        codec = column.codec
        if isinstance(codec, PictureCodec) and codec.format == file_format(source):
            return (list(map(bytes, source.encoded_pictures(part) or [])) for part in _in_pieces(rows))
    return None


def encoded_pieces(column: Column, read: Callable[[Rows], Tree], rows: Rows) -> Iterator[Any]:
    """Pieces for `column` that hold what `read` gives for these rows."""
    encoder = column.encoder()
    for span in spans(0, len(rows), column.space, _BYTES_AT_ONCE):
        yield from encoder.encode(column.prepare(column.space.coerce(read(rows[span]), None)))
    yield from encoder.finish()


def pieces_of_twin(column: Column, twin: Column, rows: Rows) -> Iterable[Any]:
    """Pieces that hold rows of a column of the same kind, without loss and without loading a pickle."""
    if isinstance(column, TransformedColumn) and isinstance(twin, TransformedColumn):
        return pieces_of_twin(column.inner, twin.inner, rows)
    if isinstance(column, DictColumn) and isinstance(twin, DictColumn):
        parts = column.parts.items()
        return ((path, piece) for path, part in parts for piece in pieces_of_twin(part, twin.parts[path], rows))
    if isinstance(column, VideoColumn) and isinstance(twin, VideoColumn):
        return column.copied_pieces(twin.frames(), rows, twin.has_links())
    if isinstance(twin, BlobColumn) and isinstance(twin.codec, PictureCodec | PickleCodec):
        return (list(map(bytes, twin.blobs.fetch(part))) for part in _in_pieces(rows))
    return encoded_pieces(column, twin.read, rows)


def without_rows(description: Mapping[str, Any]) -> dict[str, Any]:
    """The description of an empty column like this one."""
    state = description["state"]
    if description["storage"] == "dict":
        return {**description, "state": {"parts": list(map(without_rows, state["parts"]))}}
    return {**description, "state": {"inner": without_rows(state["inner"])} if "inner" in state else {}}
