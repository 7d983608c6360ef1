"""Video hardware. FFmpeg lists every device that it was built for, so each is tried, once, before it is believed."""

import functools
import os

from ...common import HardwareError
from . import _device_codecs

DEVICES = ("cuda", "videotoolbox", "qsv", "vaapi", "d3d11va")
_PROBE_SIZE = 256  # Some hardware refuses smaller frames.


def check_hwaccel(hwaccel: str | None) -> str | None:
    if hwaccel not in (None, "auto", *DEVICES):
        raise ValueError(f"hwaccel is None, 'auto' or one of {', '.join(DEVICES)}; got {hwaccel!r}")
    return hwaccel


@functools.cache
def _fault(role: str, codec: str, device: str, process: int) -> str | None:
    """Why the device cannot do this, if it cannot. A forked child asks again: CUDA does not survive a fork."""
    import numpy as np

    from ._decoder import Decoder
    from ._session import Session
    from ._settings import Settings

    try:
        settings = Settings.for_frames((_PROBE_SIZE, _PROBE_SIZE, 3), np.dtype(np.uint8), codec=codec)
        if role == "decode":
            _device_codecs.open_decoder(codec, device)  # The usual failure, before any work is spent on a sample.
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
    fault = _fault(role, codec, hwaccel, os.getpid())
    if fault:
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
