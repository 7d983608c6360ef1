"""Video hardware. FFmpeg lists every device that it was built for, so each is tried, once, before it is believed."""

import functools
import os
import re

from uniframe_interface import ComputeBackend
from uniframe_interface.backends import current_gpu

from ...common import HardwareError
from . import _device_codecs

DEVICES = ("cuda", "videotoolbox", "qsv", "vaapi", "d3d11va")
_PROBE_SIZE = 256  # Some hardware refuses smaller frames.


def check_hwaccel(hwaccel: str | None) -> str | None:
    if hwaccel not in (None, "auto", *DEVICES) and not re.fullmatch(r"(cuda|auto):\d+", str(hwaccel)):
        choices = f"None, 'auto', one of {', '.join(DEVICES)}, or a GPU such as 'cuda:1'"
        raise ValueError(f"hwaccel is {choices}; got {hwaccel!r}")
    return hwaccel


def is_automatic(hwaccel: str | None) -> bool:
    return hwaccel is not None and hwaccel.startswith("auto")


def for_backend(hwaccel: str | None, backend: ComputeBackend) -> str | None:
    """A choice that names no GPU takes the one that the arrays are to lie on."""
    kind, _, number = (backend.device_name or "").partition(":")
    return f"{hwaccel}:{number}" if hwaccel in ("auto", "cuda") and kind in ("cuda", "gpu") and number else hwaccel


def _candidates(hwaccel: str) -> list[str]:
    """With no GPU named, it is the one that the program has chosen in torch, as each rank of a trainer does."""
    kind, _, number = hwaccel.partition(":")
    gpu = number or current_gpu()
    kinds = DEVICES if kind == "auto" else (kind,)
    return [f"cuda:{gpu}" if each == "cuda" and gpu is not None else each for each in kinds]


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
            _device_codecs.open_decoder(codec, device, False)  # The usual failure, before a sample is made.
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
        if role == "encode" and not is_automatic(hwaccel):
            raise HardwareError(f"{hwaccel} cannot encode {codec}; use hwaccel='auto' or None")
        codec = "h264"  # Shows whether the device is there; the stream itself will show the rest.
    for device in _candidates(hwaccel):
        fault = _fault(role, codec, device, os.getpid())
        if not fault:
            return device
    if is_automatic(hwaccel):
        return None
    raise HardwareError(f"{hwaccel} cannot {role} {codec} on this machine ({fault}); use hwaccel='auto' or None")


def video_devices() -> dict[str, dict[str, list[str]]]:
    """Tries the video hardware of this machine.

    Returns:
        For each device that works, the codecs that it can "decode" and those that it can "encode". It is empty if none
        works.

    Examples:
        >>> hwaccel = "cuda" if "cuda" in ud.video_devices() else None
    """
    found = {}
    for device, tried in zip(DEVICES, _candidates("auto"), strict=True):
        works = {
            role: [codec for codec in ("h264", "hevc", "av1") if not _fault(role, codec, tried, os.getpid())]
            for role in ("decode", "encode")
        }
        if any(works.values()):
            found[device] = works
    return found
