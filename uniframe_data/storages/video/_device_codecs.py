"""Opens decoders and encoders on video hardware."""

from typing import Any

from ...common import HardwareError

_ENCODER_SUFFIXES = {"cuda": "nvenc", "videotoolbox": "videotoolbox", "qsv": "qsv", "vaapi": "vaapi", "d3d11va": "mf"}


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
