"""All that differs between the versions of PyAV, from 15 on. The rest of the code is written for any of them."""

from fractions import Fraction
from typing import Any

import av
from av.video.reformatter import ColorRange, VideoReformatter

from ._fragments import with_codec

_MAJOR = int(av.__version__.partition(".")[0])
# What was worked out from a file with one version is not trusted with another.
VERSION = av.__version__, av.library_versions["libavcodec"]
# Whether a packet's side data can be read and written. It travels with a demuxer's own packets in any version.
HAS_PACKET_SIDE_DATA = _MAJOR >= 16
# Whether a frame can stay on the GPU that decoded it, and be handed to a framework there.
HAS_DLPACK = hasattr(av.video.plane.VideoPlane, "__dlpack__")

# The flags of libswscale, of which older versions name only some.
_BILINEAR = 0x2
_AREA = 0x20
_FULL_CHROMA_INPUT = 0x4000

_DECODER_SIDE_DATA = ("new_extradata", "palette")
_DEEPEST_REORDERING = 15
# libswscale has two numbers for BT.601. Older versions of PyAV take the first to mean "leave the matrix as it was".
_BT601 = 5
_BT601_AGAIN = 6


def open_input(file: Any, options: dict[str, str]) -> Any:
    """A demuxer that accepts tags which are not UTF-8."""
    lenient: dict[str, Any] = {"metadata_errors": "replace"} if _MAJOR < 19 else {}
    # Not `options`, which crashes some versions on a file whose streams are found after its header, as in FLV.
    return av.open(file, "r", container_options=options, **lenient)


def add_encoder(container: Any, name: str, rate: Fraction, size: tuple[int, int], options: dict[str, str]) -> Any:
    """The context of a software encoder for a new stream of an MP4. Its header must go through `finish_header`."""
    if name != "ffv1" or _MAJOR >= 16:
        return container.add_stream(name, rate, options=options).codec_context
    # This muxer does not know FFV1, so it writes the header for a stand-in, and the encoder works beside it.
    stand_in = container.add_stream("mjpeg", rate).codec_context
    stand_in.height, stand_in.width = size
    stand_in.pix_fmt = "yuvj444p"
    context = av.CodecContext.create(name, "w")
    context.time_base = 1 / rate
    context.options = options
    return context


def finish_header(header: bytes, context: Any) -> bytes:
    if context.is_open:
        return header
    context.open()
    return with_codec(header, b"FFV1", context.extradata or b"")


def reorder_depth(context: Any) -> int:
    """How many frames a decoder must hold back to give them in order. Too many only costs memory."""
    if _MAJOR >= 17:
        return int(context.reorder_depth)
    return _DEEPEST_REORDERING if context.has_b_frames and context.codec.canonical_name == "h264" else 0


def set_reorder_depth(context: Any, depth: int) -> None:
    if _MAJOR >= 17:
        context.reorder_depth = depth
    else:
        context.options = {**context.options, "has_b_frames": str(depth)}


def side_data_of(packet: Any) -> dict[str, bytes]:
    """What a decoder needs of a packet besides its bytes."""
    if not HAS_PACKET_SIDE_DATA:
        return {}
    return {kind: bytes(packet.get_sidedata(kind)) for kind in _DECODER_SIDE_DATA if packet.has_sidedata(kind)}


def set_side_data(packet: Any, kind: str, data: bytes) -> None:
    module: Any = av.packet
    side_data = module.PacketSideData(module.packet_sidedata_type_from_literal(kind), len(data))
    side_data.update(data)
    packet.set_sidedata(side_data)


class Converter:
    """Converts frames by their own matrix and range, in the calling thread."""

    def __init__(self) -> None:
        self._converting: Any = VideoReformatter()

    def to_pixels(self, frame: Any, layout: str) -> Any:
        """A decoded frame in an RGB or grey pixel format."""
        if _MAJOR >= 17:
            return self._converting.reformat(frame, format=layout, threads=1)
        return self._convert_untagged(frame, layout, _BILINEAR, ColorRange.JPEG)

    def to_coded(self, frame: Any, layout: str, yuv_range: int | None) -> Any:
        """An RGB or grey frame in an encoder's pixel format. If that is YUV, it is BT.601 in `yuv_range`."""
        flags = _AREA | _FULL_CHROMA_INPUT
        if _MAJOR < 17:
            return self._convert_untagged(frame, layout, flags, yuv_range or ColorRange.JPEG)
        matrix = None if yuv_range is None else _BT601
        return self._converting.reformat(
            frame, format=layout, dst_colorspace=matrix, dst_color_range=yuv_range, interpolation=flags, threads=1
        )

    def _convert_untagged(self, frame: Any, layout: str, flags: int, target_range: int) -> Any:
        """Before 17, PyAV ignores a frame's tags, and applies its arguments only if those of the two sides differ."""
        if frame.format.name == layout:
            return frame
        source_matrix = _BT601_AGAIN if frame.colorspace == _BT601 else frame.colorspace
        target_matrix = _BT601 if source_matrix == _BT601_AGAIN else _BT601_AGAIN
        is_full = frame.format.name.startswith(("yuvj", "gray", "ya", "mono"))
        converted = self._converting.reformat(
            frame,
            format=layout,
            src_colorspace=source_matrix,
            dst_colorspace=target_matrix,
            interpolation=flags,
            src_color_range=ColorRange.JPEG if is_full else frame.color_range,
            dst_color_range=target_range,
        )
        converted.color_range = target_range
        return converted
