"""Cameras side by side in an ordinary MP4."""

from fractions import Fraction
from typing import IO

import numpy as np

from uniframe_interface.arrays import KeyPath
from uniframe_interface.transforms import resize

from ...common import Rows, spans
from ..nodes import Node
from ._screen import Screen

_DEFAULT_FPS = 30
_BT709 = 1


def encode_film(
    node: Node, paths: list[KeyPath], file: IO[bytes], stride: int = 1, most_height: int | None = None, crf: int = 18
) -> None:
    """Films every `stride`-th row in real time, with each camera scaled to the height of the tallest."""
    import av

    screens = [Screen(node, path) for path in paths]
    shapes = [(screen.height, screen.width) for screen in screens]
    height = max(shape[0] for shape in shapes)
    height = -(-min(height, most_height or height) // 2) * 2
    sizes = [(height, max(1, round(shape[1] * height / shape[0] / 2)) * 2) for shape in shapes]
    rows: Rows = np.arange(0, len(node), stride)
    with av.open(file, "w", "mp4") as container:
        rate = Fraction(node.metadata.get("fps") or _DEFAULT_FPS).limit_denominator(1001) / stride
        stream = container.add_stream("libx264", rate, options={"crf": str(crf), "preset": "veryfast"})
        stream.codec_context.height = height
        stream.codec_context.width = sum(width for _, width in sizes)
        stream.codec_context.pix_fmt = "yuv420p"
        stream.codec_context.colorspace = _BT709
        for span in spans(0, len(rows), node.space.with_only(paths)):
            shown = (screen.read_rgb(rows[span]) for screen in screens)
            for pixels in np.concatenate([resize(*pair, nearest=False) for pair in zip(shown, sizes, strict=True)], 2):
                frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(format="yuv420p", dst_colorspace="ITU709")
                container.mux(stream.encode(frame))
        container.mux(stream.encode())
