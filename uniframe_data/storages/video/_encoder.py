"""The encoder of a video column: it gathers packets into fragments, and takes over from a device that fails."""

import warnings
from collections import deque
from collections.abc import Iterable
from typing import Any

import av

from uniframe_interface.arrays import Host, Leaves

from ...common import HardwareError, WriteError
from .._encoding import Encoder
from . import _hardware
from ._fragments import Sample
from ._session import Session
from ._settings import Settings

_FRAGMENT_BYTES = 1 << 20
_FRAGMENT_FRAMES = 512


class VideoEncoder(Encoder):
    """Its pieces are a Track, then lists of Samples; and another Track if software has to take over from a device."""

    def __init__(self, settings: Settings, hwaccel: str | None, path: object) -> None:
        self._settings = settings
        self._hwaccel = hwaccel
        self._path = path
        self._device = None if settings.lossless else _hardware.choose_device(hwaccel, "encode", settings.codec)
        self._session: Session | None = None
        self._samples: list[Sample] = []
        self._pieces: list[Any] = []
        self._size = 0
        self._in_device: deque[Host] = deque()  # Frames that the device has yet to give back, in order.

    def encode(self, leaves: Leaves) -> Iterable[Any]:
        for pixels in leaves[()]:
            self._feed(pixels)
        return self._take_pieces()

    def finish(self) -> Iterable[Any]:
        if self._session is not None:
            self._feed(None)
        self._end_fragment()
        self._session = None
        return self._take_pieces()

    def _take_pieces(self) -> list[Any]:
        pieces = self._pieces
        self._pieces = []
        return pieces

    def _end_fragment(self) -> None:
        if self._samples:
            self._pieces.append(self._samples)
        self._samples = []
        self._size = 0

    def _feed(self, pixels: Host | None) -> None:
        if self._device and pixels is not None:
            self._in_device.append(pixels.copy())
        try:
            if self._session is None:
                self._session = Session(self._settings, self._device)
                self._pieces.append(self._session.track)
            samples = self._session.encode(pixels)
        except (av.FFmpegError, ValueError, NotImplementedError) as error:
            if self._device is None:
                raise WriteError(f"the encoder {self._settings.encoder} failed: {error}", self._path) from error
            return self._leave_device(error, is_last=pixels is None)
        for sample in samples:
            if sample.is_entry and (self._size >= _FRAGMENT_BYTES or len(self._samples) >= _FRAGMENT_FRAMES):
                self._end_fragment()
            self._samples.append(sample)
            self._size += len(sample.data)
            if self._device:
                self._in_device.popleft()

    def _leave_device(self, error: Exception, is_last: bool) -> None:
        if not _hardware.is_automatic(self._hwaccel):
            raise HardwareError(f"{self._device} failed while encoding: {error}", self._path) from error
        if self._session is not None:  # Otherwise it only does not take such frames.
            warnings.warn(f"{self._device} failed while encoding ({error}); software takes over", RuntimeWarning, 2)
        self._end_fragment()
        self._device = self._session = None
        while self._in_device:
            self._feed(self._in_device.popleft())
        if is_last and self._session is not None:
            self._feed(None)
