"""Video hardware. FFmpeg lists every device that it was built for, so each is tried, once, before it is believed."""

import functools
import os
from typing import Any

from ...common import HardwareError

DEVICES = ("cuda", "videotoolbox", "qsv", "vaapi", "d3d11va")
_ENCODER_SUFFIXES = {"cuda": "nvenc", "videotoolbox": "videotoolbox", "qsv": "qsv", "vaapi": "vaapi", "d3d11va": "mf"}
_PROBE_SIZE = 256  # Some hardware refuses smaller frames.


def check_hwaccel(hwaccel: str | None) -> str | None:
    if hwaccel not in (None, "auto", *DEVICES):
        raise ValueError(f"hwaccel is None, 'auto' or one of {', '.join(DEVICES)}; got {hwaccel!r}")
    return hwaccel


def open_decoder(codec: str, device: str) -> Any:
    """A context that decodes on the device, or fails: FFmpeg is not allowed to fall back to software by itself."""
    import av
    from av.codec.hwaccel import HWAccel

    name = av.Codec(codec, "r").canonical_name  # dav1d, the usual AV1 decoder, has no use for hardware.
    accelerator = HWAccel(device, allow_software_fallback=False)
    context = av.CodecContext.create(f"{name}_qsv" if device == "qsv" else name, "r", accelerator)
    if not context.is_hwaccel:
        raise HardwareError(f"FFmpeg cannot decode {name} on {device}")
    return context


def add_encoder(container: Any, codec: str, device: str, rate: Any, quality: float) -> Any:
    """A stream that encodes on the device. It has no B-frames, and a keyframe every three frames."""
    from av.codec.hwaccel import HWAccel

    level = str(round(quality))
    options = {
        "cuda": {"rc": "constqp", "qp": level, "forced-idr": "1"},
        "videotoolbox": {"flags": "+qscale+global_header", "global_quality": str(118 * max(1, 100 - 2 * int(level)))},
        "qsv": {"global_quality": level, "idr_interval": "0" if codec == "h264" else "1"},
        "vaapi": {"rc_mode": "CQP", "global_quality": level},
        "d3d11va": {"hw_encoding": "1", "rate_control": "quality", "quality": str(max(1, 100 - 2 * int(level)))},
    }[device] | {"g": "3", "bf": "0"}
    upload = {"hwaccel": HWAccel(device)} if device == "vaapi" else {}  # The others take frames from host memory.
    return container.add_stream(f"{codec}_{_ENCODER_SUFFIXES[device]}", rate, options=options, **upload)


@functools.cache
def _fault(role: str, codec: str, device: str, process: int) -> str | None:
    """Why the device cannot do this, if it cannot. A forked child asks again: CUDA does not survive a fork."""
    import numpy as np

    from ._decoder import Decoder
    from ._encoder import Session
    from ._settings import Settings

    try:
        settings = Settings.for_frames((_PROBE_SIZE, _PROBE_SIZE, 3), np.dtype(np.uint8), codec=codec)
        if role == "decode":
            open_decoder(codec, device)  # The usual failure, before any work is spent on a sample.
        session = Session(settings, device if role == "encode" else None)
        packets = [*session.encode(np.zeros((_PROBE_SIZE, _PROBE_SIZE, 3), np.uint8)), *session.encode(None)]
        decoder = Decoder(session.track.stream, device if role == "decode" else None)
        return None if decoder.decode_bytes([packet.data for packet in packets]) else "it gave no frame"
    except Exception as error:
        return str(getattr(error, "strerror", None) or error)


def choose_device(hwaccel: str | None, role: str, codec: str) -> str | None:
    """The device that will "encode" or "decode", or None for software. A named one that does not work is an error."""
    if hwaccel is None:
        return None
    if codec not in ("h264", "hevc", "av1"):
        if role == "encode" and hwaccel != "auto":
            raise HardwareError(f"{hwaccel} cannot encode {codec}; use hwaccel='auto' or None")
        codec = "h264"  # Shows whether the device is there; the stream itself will show the rest.
    if hwaccel == "auto":
        return next((device for device in DEVICES if not _fault(role, codec, device, os.getpid())), None)
    if fault := _fault(role, codec, hwaccel, os.getpid()):
        raise HardwareError(f"{hwaccel} cannot {role} {codec} on this machine ({fault}); use hwaccel='auto' or None")
    return hwaccel


def video_devices() -> dict[str, dict[str, list[str]]]:
    """For each device that works on this machine, the codecs that it can "decode" and "encode"."""
    found = {}
    for device in DEVICES:
        works = {
            role: [codec for codec in ("h264", "hevc", "av1") if not _fault(role, codec, device, os.getpid())]
            for role in ("decode", "encode")
        }
        if any(works.values()):
            found[device] = works
    return found
