"""From the user's options and the shape of a frame to the settings of an encoder."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from uniframe_interface.arrays import DType, Host

_CODECS = {"h264": "libx264", "hevc": "libx265", "av1": "libsvtav1", "ffv1": "ffv1"}
_ALIASES = {"h265": "hevc", "avc": "h264"} | {encoder: codec for codec, encoder in _CODECS.items()}
_DEFAULT_CRF = {"h264": 17.5, "hevc": 18, "av1": 28, "ffv1": 0}
_MAX_CRF = {"h264": 51, "hevc": 51, "av1": 63, "ffv1": 0}
_DEFAULT_PRESET = {"h264": "veryfast", "hevc": "superfast", "av1": "10", "ffv1": ""}
# Height and width. x265 accepts narrower frames, but writes past its buffers if they are 48 pixels or fewer.
_SMALLEST_SIZE = {"h264": (1, 1), "hevc": (16, 64), "av1": (64, 64), "ffv1": (1, 1)}
_LARGEST_SIDE = 16384
_MAX_B_FRAMES = 16
_DEFAULT_GOP = 7  # For the same quality, real footage is smallest with about 7 frames from keyframe to keyframe.
# The codes above the last level stand for what is no finite depth.
_LEVELS = 65532
_SPECIAL = (-math.inf, math.inf, math.nan)


@dataclass(frozen=True)
class Quantiser:
    """Float depth as uint16 codes, evenly spaced from `near` to `far`."""

    near: float
    far: float

    def to_codes(self, depth: Host) -> Host:
        finite = np.isfinite(depth)
        outside = finite & ((depth < depth.dtype.type(self.near)) | (depth > depth.dtype.type(self.far)))
        if outside.any():
            raise ValueError(f"holds {depth[outside][0]}, which is outside depth_range=({self.near}, {self.far})")
        levels = np.rint((depth.astype(np.float64) - self.near) * (_LEVELS / (self.far - self.near)))
        special = _LEVELS + 1 + (depth[~finite] > 0) + 2 * np.isnan(depth[~finite])
        levels = np.clip(levels, 0, _LEVELS)
        levels[~finite] = special
        return levels.astype(np.uint16)

    def table(self, dtype: DType) -> Host:
        """The depth that each code stands for."""
        return np.append(np.linspace(self.near, self.far, _LEVELS + 1), _SPECIAL).astype(dtype)


@dataclass(frozen=True)
class Settings:
    """How a video column encodes its frames, with every default filled in."""

    codec: str
    source_format: str  # Of the arrays: rgb24, gray or gray16le.
    pixel_format: str
    size: tuple[int, int]
    coded_size: tuple[int, int]  # Larger, if the codec cannot take the size: the edge is repeated, and cut off again.
    rate: Fraction
    lossless: bool
    crf: float
    preset: str
    gop: int | None
    quantiser: Quantiser | None

    @staticmethod
    def for_frames(
        shape: tuple[int, ...],
        dtype: DType,
        fps: float | None = None,
        codec: str | None = None,
        pix_fmt: str | None = None,
        crf: float | None = None,
        preset: str | int | None = None,
        gop: int | None = None,
        lossless: bool = False,
        depth_range: Sequence[float] | None = None,
    ) -> "Settings":
        source = _source_format(shape, dtype)
        quantiser = _quantiser(dtype, depth_range)
        lossless = bool(lossless) or source == "gray16le" or codec == "ffv1"
        codec = codec or ("ffv1" if source == "gray16le" else "h264")
        codec = _ALIASES.get(codec, codec)
        if codec not in _CODECS:
            raise ValueError(f"the codec is one of {list(_CODECS)}, got {codec!r}")
        if lossless:
            # x265's lossless mode changes a few values of noisy frames, and SVT-AV1 has no RGB.
            exact = ["ffv1"] if source == "gray16le" else ["h264", "ffv1"]
            if codec not in exact or crf is not None or pix_fmt is not None:
                raise ValueError(
                    f"these frames are stored without loss by {' or '.join(exact)}, with no crf or pix_fmt"
                )
            pix_fmt = "bgr0" if (codec, source) == ("ffv1", "rgb24") else source
        elif pix_fmt is None:
            is_odd = shape[0] % 2 or shape[1] % 2
            pix_fmt = "yuv444p" if is_odd and codec != "av1" else "yuv420p"
        crf = _DEFAULT_CRF[codec] if crf is None else crf
        if not 0 <= crf <= _MAX_CRF[codec] or not (gop is None or (type(gop) is int and gop >= 1)):
            raise ValueError(
                f"{codec} needs a crf from 0 to {_MAX_CRF[codec]} and a gop of 1 or more; got {crf}, {gop}"
            )
        if fps is not None and not 1e-3 <= fps <= 1e4:
            raise ValueError(f"fps must be a positive rate, got {fps}")
        step = 2 if any(mark in pix_fmt for mark in ("420", "422", "nv12")) else 1
        least_height, least_width = _SMALLEST_SIZE[codec]
        height = max(shape[0] + -shape[0] % step, least_height)
        width = max(shape[1] + -shape[1] % step, least_width)
        rate = Fraction(30 if fps is None else float(fps)).limit_denominator(1001)
        preset = _DEFAULT_PRESET[codec] if preset in (None, "") else preset
        size = shape[0], shape[1]
        return Settings(codec, source, pix_fmt, size, (height, width), rate, lossless, crf, str(preset), gop, quantiser)

    @property
    def encoder(self) -> str:
        return "libx264rgb" if (self.codec, self.pixel_format) == ("h264", "rgb24") else _CODECS[self.codec]

    def options(self) -> Mapping[str, str]:
        """By default, keyframes with only B-frames between them, none of which is a reference.

        A frame then needs the keyframe on either side and itself: three decodes, however long the group is.
        """
        if self.codec == "ffv1":
            return {"g": "1"}
        common = {"preset": self.preset}
        if self.codec == "av1":  # With more than one thread, SVT-AV1 now and then hangs at the end of a stream.
            return common | {"crf": f"{self.crf:.0f}", "g": str(self.gop or 3), "svtav1-params": "lp=1"}
        gop = self.gop or (3 if self.lossless else _DEFAULT_GOP)  # Lossless H.264 has no B-frames.
        common |= {"qp": "0"} if self.lossless else {"crf": str(self.crf)}
        layout = f"keyint={gop}:min-keyint={gop}:scenecut=0:bframes={min(gop - 1, _MAX_B_FRAMES)}:b-adapt=0:open-gop=1"
        if self.codec == "hevc":
            quiet = "log-level=none:info=0:pools=none:frame-threads=1"
            return common | {"x265-params": f"{layout}:b-pyramid=0:ref=1:rc-lookahead={_MAX_B_FRAMES + 1}:{quiet}"}
        # Deblocking would save a twelfth of the bytes, but it slows decoding and smears the edge of a letterbox.
        quality = "subme=6:partitions=i8x8,i4x4" + (":chroma-qp-offset=-2" if "420" in self.pixel_format else "")
        return common | {"tune": "fastdecode,psnr", "x264-params": f"{layout}:b-pyramid=none:ref=1:{quality}"}


def _source_format(shape: tuple[int, ...], dtype: DType) -> str:
    channels = (*shape, 1)[2] if len(shape) in (2, 3) and all(0 < side <= _LARGEST_SIDE for side in shape) else None
    if dtype == np.uint8 and channels in (1, 3):
        return "rgb24" if channels == 3 else "gray"
    if channels == 1 and (dtype == np.uint16 or dtype.kind == "f"):
        return "gray16le"
    raise ValueError(
        f"{dtype} {list(shape)} is no video frame: that is height x width x channel, as uint8 with 1 or 3 channels, "
        "or uint16 or float depth with one; the compressed storage takes any array"
    )


def _quantiser(dtype: DType, depth_range: Any) -> Quantiser | None:
    if (dtype.kind == "f") != (depth_range is not None):
        raise ValueError("float depth, and nothing else, needs depth_range=(near, far) to be stored as 16-bit codes")
    if depth_range is None:
        return None
    near, far = map(float, depth_range)
    if not -math.inf < near < far < math.inf:
        raise ValueError(f"depth_range is (near, far), got {depth_range}")
    return Quantiser(near, far)
