"""Several transforms of uint8 colour pictures, done in one pass over each frame."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..arrays import DType, Host, empty
from ._scaling import read_only, scale_into

# Calls a function on each item, perhaps on several threads.
ForEach: TypeAlias = Callable[[Callable[[Any], object], Sequence[Any]], object]

_CHUNK_BYTES = 2 << 20
_LARGE_BYTES = 8 << 20  # Below this, moving the channels is not worth compiling a kernel.


def _whole_windows(count: int, size: tuple[int, int]) -> Host:
    return np.tile([[0, 0, size[0] - 1], [0, 0, size[1] - 1]], (count, 1, 1))


class _Scaling(NamedTuple):
    """Each row's part of `sizes` from `corners` on is scaled to `inner`, which is centred on black."""

    corners: Host
    sizes: Host
    inner: tuple[int, int]


def centred(inner: tuple[int, int], outer: tuple[int, int]) -> tuple[slice, slice]:
    """Where a picture lies in a larger one."""
    top = (outer[0] - inner[0]) // 2
    left = (outer[1] - inner[1]) // 2
    return slice(top, top + inner[0]), slice(left, left + inner[1])


class PicturePass:
    """Gathers what transforms would do to `pictures`, which are rows x ... x height x width x 3, and then does it.

    A pass is a crop, a resize, further crops and shifts, one mix of the colours, and a scale for each channel. A method
    that returns False has changed nothing: its step does not fit in that order, and starts another pass. What differs
    from row to row is given with an entry for each row.
    """

    def __init__(self, pictures: Host) -> None:
        self._pictures = pictures
        self._rows = len(pictures)
        self.size: tuple[int, int] = pictures.shape[-3], pictures.shape[-2]
        self.dtype: DType = pictures.dtype
        self.is_channels_first = False
        self._mixes_colours = False
        self._windows = _whole_windows(self._rows, self.size)
        self._before_resize: _Scaling | None = None
        self._cuts_resized = False
        self._full_size = self.size  # Of the pictures that the windows lie in.
        self._mean_of = self._windows, self.size
        # A colour becomes clip(colour @ matrix + mean colour @ of_mean + offset), perhaps rounded, * scale + shift.
        self._matrix = np.tile(np.eye(3), (self._rows, 1, 1))
        self._of_mean = np.zeros((self._rows, 3, 3))
        self._offset = np.zeros((self._rows, 3))
        self._bounds = 0.0, 255.0
        self._is_rounded = False
        self._scale = np.ones(3)
        self._shift = np.zeros(3)
        self._changes_colours = False

    @property
    def is_worth_it_alone(self) -> bool:
        """Whether it is quicker even for one step. A mere crop or cast is as quick in numpy."""
        is_large = self._pictures.nbytes >= _LARGE_BYTES
        return self._mixes_colours or self._before_resize is not None or (self.is_channels_first and is_large)

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one row of the result so far."""
        picture = (3, *self.size) if self.is_channels_first else (*self.size, 3)
        return (*self._pictures.shape[1:-3], *picture)

    def cut(self, corners: Host, size: tuple[int, int]) -> bool:
        """Takes `size` from each row's (top, left) corner on. Beyond the edge, the edge is repeated."""
        shifts, firsts, lasts = np.moveaxis(self._windows, -1, 0)
        new_firsts = np.clip(shifts, firsts, lasts)
        new_lasts = np.clip(shifts + self.size - 1, firsts, lasts)
        self._windows = np.stack([shifts + corners, new_firsts, new_lasts], -1)
        self.size = size
        self._cuts_resized = self._before_resize is not None
        return True

    def resize(self, size: tuple[int, int], inner: tuple[int, int] | None = None) -> bool:
        """Scales to `size`, or to `inner` with black around it up to `size`."""
        return self._scale_parts(
            np.zeros((self._rows, 2), int), np.tile(self.size, (self._rows, 1)), size, inner or size
        )

    def resize_parts(self, corners: Host, sizes: Host, size: tuple[int, int]) -> bool:
        """Scales a part of each row's own size to `size`."""
        return self._scale_parts(corners, sizes, size, size)

    def _scale_parts(self, corners: Host, sizes: Host, size: tuple[int, int], inner: tuple[int, int]) -> bool:
        shifts, firsts, lasts = np.moveaxis(self._windows, -1, 0)
        repeats_edges = (shifts < firsts).any() or (shifts + self.size - 1 > lasts).any()
        if repeats_edges or self._changes_colours or self._before_resize is not None:
            return False
        self._before_resize = _Scaling(shifts + corners, sizes, inner)
        self._windows = _whole_windows(self._rows, size)
        self.size = self._full_size = size
        return True

    def mix_colours(self, matrices: Host, of_mean: Host, low: float, high: float) -> bool:
        """Each colour becomes `colour @ matrix + mean colour @ of_mean`, clipped, and rounded if it is uint8."""
        if self._mixes_colours:
            return False
        so_far = self._matrix * self._scale
        self._is_rounded = self.dtype == np.uint8
        self._matrix = so_far @ matrices
        self._of_mean = so_far @ of_mean
        self._offset = self._shift @ (matrices + of_mean) + 0.5 * self._is_rounded
        self._bounds = low, high
        self._scale = np.ones(3)
        self._shift = np.zeros(3)
        self._mean_of = self._windows, self.size
        self._mixes_colours = self._changes_colours = True
        return True

    def to_float(self, scale: Host, shift: Host) -> bool:
        """Each value becomes the float32 `value * scale + shift`. These must be the same all over a channel."""
        per_channel = (3, 1, 1) if self.is_channels_first else (1, 1, 3)
        if any(np.broadcast_shapes(numbers.shape, per_channel) != per_channel for numbers in (scale, shift)):
            return False
        self._shift = self._shift * scale.reshape(-1) + shift.reshape(-1)
        self._scale = self._scale * scale.reshape(-1)
        self.dtype = np.dtype(np.float32)
        self._changes_colours = True
        return True

    def reverse_channels(self) -> bool:
        self._matrix = self._matrix[..., ::-1]
        self._of_mean = self._of_mean[..., ::-1]
        self._offset = self._offset[..., ::-1]
        self._scale = self._scale[::-1]
        self._shift = self._shift[::-1]
        self._changes_colours = True
        return True

    def put_channels_first(self) -> bool:
        self.is_channels_first = True
        return True

    def run(self, for_each: ForEach) -> Host:
        out = empty((self._rows, *self.row_shape), self.dtype)
        frame_bytes = math.prod(self._pictures.shape[-3:])
        frames = read_only(np.ascontiguousarray(self._pictures).reshape(-1, frame_bytes))
        lines = out.reshape(len(frames), self.size[0], -1)
        step = max(1, _CHUNK_BYTES // frame_bytes)
        chunks = [slice(start, min(start + step, len(frames))) for start in range(0, len(frames), step)]
        for_each(functools.partial(self._run_chunk, frames, lines, self._colour_table()), chunks)
        return out

    def _colour_table(self) -> Host:
        """For each row, what `map_colours` takes, but without the part of the mean colour."""
        table = np.empty((self._rows, 8, 3), np.float32)
        table[:, :3] = self._matrix
        table[:, 3] = self._offset
        table[:, 4], table[:, 5] = self._bounds
        table[:, 6] = self._scale
        table[:, 7] = self._shift
        return table

    def _run_chunk(self, all_frames: Host, out: Host, colour_table: Host, chunk: slice) -> None:
        """A few frames at a time, so that they stay in the processor's cache from one kernel to the next."""
        from ._colour_kernels import map_colours, mean_colours

        rows = np.arange(chunk.start, chunk.stop) // (len(all_frames) // self._rows)
        frames = all_frames[chunk]
        if self._before_resize is not None:
            is_all = not (self._changes_colours or self.is_channels_first or self._cuts_resized)
            resized = out[chunk] if is_all else np.empty((len(rows), self._full_size[0], 3 * self._full_size[1]), "u1")
            self._resize_into(resized, frames, rows, self._before_resize)
            if is_all:
                return
            frames = read_only(resized.reshape(len(rows), -1))
        stride = 3 * self._full_size[1]
        colours = colour_table[rows]
        if self._mixes_colours:
            windows, size = self._mean_of
            means = mean_colours(frames, stride, windows[rows], *size)
            colours[:, 3] += (means[:, :, None] * self._of_mean[rows]).sum(1)
        map_colours(frames, stride, self._windows[rows], colours, self._is_rounded, self.is_channels_first, out[chunk])

    def _resize_into(self, out: Host, frames: Host, rows: Host, scaling: _Scaling) -> None:
        stride = 3 * self._pictures.shape[-2]
        starts = np.arange(len(frames)) * frames.shape[1] + scaling.corners[rows] @ (stride, 3)
        out = out.reshape(len(frames), *self._full_size, 3)
        scaled = out if scaling.inner == self._full_size else np.empty((len(frames), *scaling.inner, 3), np.uint8)
        first = 0
        for (height, width), alike in itertools.groupby(scaling.sizes[rows].tolist()):
            run = slice(first, first + len(list(alike)))
            scale_into(frames.reshape(-1), starts[run], stride, (height, width), scaled[run])
            first = run.stop
        if scaled is not out:
            out.fill(0)
            out[:, *centred(scaling.inner, self._full_size)] = scaled
