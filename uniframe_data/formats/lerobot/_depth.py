"""Depth video, whose pixels are 12-bit codes."""

import numpy as np

from uniframe_interface.arrays import Host, empty

from ...common import CorruptDataError, Rows
from ...storages import Storage, VideoStorage, picture_space
from ...storages.video import MemoryVideo
from ._meta import Meta
from ._values import as_number

_HIGHEST_CODE = 4095
_DEFAULTS = {"video.depth_min": 0.01, "video.depth_max": 10.0, "video.shift": 3.5}


class DepthVideo(Storage):
    """float32 depth in the unit in which it was recorded; millimetres, as in LeRobot, if none is declared."""

    def __init__(self, codes: VideoStorage, meta: Meta, key: str) -> None:
        settings = meta.settings(key)
        near, far, shift = (
            default if settings.get(name) is None else as_number(settings[name]) for name, default in _DEFAULTS.items()
        )
        logarithmic = settings.get("video.use_log", True)
        unit = settings.get("depth_unit") or "mm"
        unusable = CorruptDataError(f"cannot make depth of the codes with {settings}", meta.info_path, key)
        if near is None or far is None or shift is None or unit not in ("m", "mm"):
            raise unusable
        if near >= far or (logarithmic and near + shift <= 0):
            raise unusable
        fraction = np.arange(_HIGHEST_CODE + 1) / _HIGHEST_CODE
        if logarithmic:
            metres = (near + shift) * ((far + shift) / (near + shift)) ** fraction - shift
        else:
            metres = near + fraction * (far - near)
        self._codes = codes
        self._depths = (metres * (1000 if unit == "mm" else 1)).astype(np.float32)
        self._folder = meta.root / "videos"
        self._shape = codes.space.shape
        self.space = picture_space(self._shape, np.float32, unit)

    def __len__(self) -> int:
        return len(self._codes)

    def equivalent_spec(self) -> str:
        return "compressed"

    def copy_to_memory(self, rows: Rows) -> Storage:
        return MemoryVideo(self._codes.video_frames(), rows, self.space, self._depths)

    def count_stored_bytes(self, rows: Rows) -> int:
        return self._codes.count_stored_bytes(rows)

    def read(self, rows: Rows) -> Host:
        codes = self._codes.read(rows)
        if codes.max(initial=0) > _HIGHEST_CODE:
            raise CorruptDataError(f"holds the depth code {codes.max()}, beyond 12 bits", self._folder)
        out = empty((len(rows), *self._shape), self._depths.dtype)
        for frame, target in zip(codes, out, strict=True):  # take() widens its indices to 64 bits.
            self._depths.take(frame, out=target, mode="clip")
        return out
