"""Takes pictures and video over from one storage into a column, without encoding them again."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..common import Rows
from ._base import Storage
from ._blob_column import BlobColumn
from ._column import Column
from ._image import ImageStorage, file_format
from ._picture_codec import PictureCodec
from ._spec import as_spec
from .video import VideoColumn, VideoStorage

_PICTURES_PER_PIECE = 16


def copied_pieces(column: Column, source: Storage, rows: Rows) -> Iterable[Any] | None:
    """Pieces for `column` that hold these rows of `source` in their own encoding, if that can be done."""
    if isinstance(source, VideoStorage) and isinstance(column, VideoColumn):
        depth_range = as_spec(source.equivalent_spec()).options.get("depth_range")
        frames = source.video_frames()
        if depth_range == column.options.get("depth_range") and not frames.is_resized:
            return column.copied_pieces(frames, rows)
    if isinstance(source, ImageStorage) and isinstance(column, BlobColumn):
        codec = column.codec
        if isinstance(codec, PictureCodec) and codec.format == file_format(source):
            spans = np.array_split(rows, -(-len(rows) // _PICTURES_PER_PIECE))
            return (list(map(bytes, source.encoded_pictures(span) or [])) for span in spans)
    return None
