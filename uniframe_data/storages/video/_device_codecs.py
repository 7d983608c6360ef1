"""Opens decoders and encoders on video hardware."""

from typing import Any

from ...common import HardwareError
from . import _cuda

_ENCODER_SUFFIXES = {"cuda": "nvenc", "videotoolbox": "videotoolbox", "qsv": "qsv", "vaapi": "vaapi", "d3d11va": "mf"}


def open_decoder(codec: str, device: str, stays_there: bool) -> Any:
    """A context that decodes on the device, or fails: FFmpeg is not allowed to fall back to software by itself."""
    import av
    from av.codec.hwaccel import HWAccel

    kind, _, number = device.partition(":")
    # AV1's usual decoder, dav1d, has no use for hardware. FFmpeg's own has the codec's name, and works only there.
    name = av.Codec(codec, "r").canonical_name
    if kind == "cuda":
        ownership: dict[str, Any] = {"is_hw_owned": True} if stays_there else {}
        accelerator = HWAccel(kind, number or "0", False, dict(_cuda.SHARED_CONTEXT), **ownership)
        with _cuda.primary_context_current(int(number or 0)):
            context = av.CodecContext.create(name, "r", accelerator)
    else:
        accelerator = HWAccel(kind, allow_software_fallback=False)
        context = av.CodecContext.create(f"{name}_qsv" if kind == "qsv" else name, "r", accelerator)
    if not context.is_hwaccel:
        raise HardwareError(f"FFmpeg cannot decode {name} on {device}")
    return context


def add_encoder(container: Any, codec: str, device: str, rate: Any, quality: float) -> Any:
    """A stream that encodes on the device. It has no B-frames, and a keyframe every three frames."""
    from av.codec.hwaccel import HWAccel

    device, _, number = device.partition(":")
    level = str(round(quality))
    options = {
        "cuda": {"rc": "constqp", "qp": level, "forced-idr": "1", "gpu": number or "any"},
        "videotoolbox": {"flags": "+qscale+global_header", "global_quality": str(118 * max(1, 100 - 2 * int(level)))},
        "qsv": {"global_quality": level, "idr_interval": "0" if codec == "h264" else "1"},
        "vaapi": {"rc_mode": "CQP", "global_quality": level},
        "d3d11va": {"hw_encoding": "1", "rate_control": "quality", "quality": str(max(1, 100 - 2 * int(level)))},
    }[device] | {"g": "3", "bf": "0"}
    upload = {"hwaccel": HWAccel(device)} if device == "vaapi" else {}  # The others take frames from host memory.
    return container.add_stream(f"{codec}_{_ENCODER_SUFFIXES[device]}", rate, options=options, **upload)
