"""One open encoder, which turns frames into packets that are ready for an MP4 fragment."""

import io
import os
from contextlib import nullcontext
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange

from uniframe_interface.arrays import Host

from ...common import thread_count
from . import _av, _device_codecs
from ._bitstream import ENTRY, SKIPPABLE, inspector, nal_units
from ._fragments import Sample, Track, new_container
from ._index import Picture
from ._indexing import stream_of
from ._pixels import plane_rows
from ._scheduling import scheduling_kept
from ._settings import Settings

_BT601_MATRIX = 6
_BT709_PRIMARIES = 1
_SRGB_TRANSFER = 13
_MAX_THREADS = 4
_X264_BANNER = b"\x06\x05"  # An SEI message of user data: x264's settings as text, 700 bytes for each episode.
_AV1_DELIMITER = b"\x12\0"


class Session:
    """One open encoder."""

    def __init__(self, settings: Settings, device: str | None) -> None:
        os.environ.setdefault("SVT_LOG", "1")  # SVT-AV1 prints its settings unless it is told not to.
        self._settings = settings
        self._count = 0
        self._converter = _av.Converter()
        container, buffer = new_container(settings.rate)
        with container:
            if device is None:
                options = dict(settings.options())
                context = _av.add_encoder(container, settings.encoder, settings.rate, settings.coded_size, options)
            else:
                stream = _device_codecs.add_encoder(container, settings.codec, device, settings.rate, settings.crf)
                context = stream.codec_context
            self._context = context
            self._set_up("nv12" if device and not device.startswith("cuda") else settings.pixel_format)
            with scheduling_kept() if settings.codec == "av1" else nullcontext():
                container.start_encoding()
            header = _av.finish_header(buffer.getvalue(), context)
            self._streams = list(container.streams)  # They keep the context alive.
        with av.open(io.BytesIO(header), "r", "mp4") as reader:
            coded = stream_of(reader.streams.video[0].codec_context)
        coded = coded._replace(color_range=self._context.color_range, colorspace=self._context.colorspace)
        visible = None if settings.size == settings.coded_size else settings.size
        picture = Picture(*settings.coded_size, is_depth=settings.source_format == "gray16le", visible=visible)
        self.track = Track(header, coded, picture)
        self._inspect = inspector(settings.codec, coded.extradata, False)

    def _set_up(self, pixel_format: str) -> None:
        context = self._context
        settings = self._settings
        context.height, context.width = settings.coded_size
        context.pix_fmt = self._pixel_format = pixel_format
        # Cameras are encoded side by side, so threads within one encoder pay only when there are cores to spare.
        context.thread_count = min(_MAX_THREADS, max(1, thread_count() // 3))
        context.thread_type = "FRAME"
        if settings.codec == "hevc":
            context.codec_tag = "hvc1"  # The only tag that Apple's players accept.
        self._is_yuv = not av.VideoFormat(pixel_format).is_rgb and not pixel_format.startswith("gray")
        # Grey takes the full range, so that its values are the luma plane itself.
        is_limited = self._is_yuv and settings.source_format == "rgb24" and not pixel_format.startswith("yuvj")
        context.color_range = ColorRange.MPEG if is_limited else ColorRange.JPEG
        context.colorspace = 0 if av.VideoFormat(pixel_format).is_rgb else _BT601_MATRIX
        context.color_primaries = _BT709_PRIMARIES
        context.color_trc = _SRGB_TRANSFER

    def _frame(self, pixels: Host) -> Any:
        settings = self._settings
        pixels = pixels.reshape(*settings.size, -1)
        if settings.size != settings.coded_size:
            height, width = settings.size
            coded_height, coded_width = settings.coded_size
            pixels = np.pad(pixels, [(0, coded_height - height), (0, coded_width - width), (0, 0)], "edge")
        rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8)
        frame = av.VideoFrame(pixels.shape[1], pixels.shape[0], settings.source_format)
        plane_rows(frame.planes[0], rows.shape[1])[...] = rows
        frame.color_range = ColorRange.JPEG
        yuv_range = self._context.color_range if self._is_yuv else None
        frame = self._converter.to_coded(frame, self._pixel_format, yuv_range)
        frame.pts = self._count
        frame.time_base = 1 / settings.rate
        self._count += 1
        return frame

    def encode(self, pixels: Host | None) -> list[Sample]:
        """The packets that are ready. None ends the stream."""
        return [
            self._sample(packet) for packet in self._context.encode(None if pixels is None else self._frame(pixels))
        ]

    def _sample(self, packet: Any) -> Sample:
        data = bytes(packet)
        if self._settings.codec in ("h264", "hevc"):
            banner = _X264_BANNER if self._settings.codec == "h264" else ()
            units = [unit for unit in nal_units(data, 0) if not unit.startswith(banner)]
            data = b"".join(part for unit in units for part in (len(unit).to_bytes(4), unit))
        elif self._settings.codec == "av1":
            data = data.removeprefix(_AV1_DELIMITER)
        traits = self._inspect(data, packet.is_keyframe)
        return Sample(data, packet.pts, bool(traits & ENTRY), bool(traits & SKIPPABLE))
