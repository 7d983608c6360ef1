"""Scaling pictures."""

import numpy as np

from ..arrays import Array, Host, KeyPath, as_dtype, empty, is_float, value_range
from ..backends import backend_of
from ..spaces import LeafSpace, Space
from ._base import Keys, needs_original_space
from ._filters import dense_weights
from ._layout import channels_first, channels_last, is_channels_first
from ._picture_pass import PicturePass, centred
from ._pictures import PictureTransform, check_size, picture_size, with_size
from ._routed import Routes, numeric
from ._scaling import scale_into


def _with_kernel(frames: Host, size: tuple[int, int]) -> Host:
    planes = channels_first(frames)
    if frames.shape[3] > 1 and planes.flags.c_contiguous:  # Channels that lie first are scaled where they are.
        scaled = _with_kernel(planes.reshape(-1, *frames.shape[1:3], 1), size)
        return channels_last(scaled.reshape(len(frames), -1, *size))
    count, height, width, channels = frames.shape
    out = empty((count, *size, channels), frames.dtype)
    starts = np.arange(count) * (height * width * channels)
    scale_into(np.ascontiguousarray(frames).reshape(-1), starts, width * channels, (height, width), out)
    return out


def _suits_the_kernel(frames: Array) -> bool:
    is_plain = as_dtype(frames.dtype) in (np.uint8, np.float32) and frames.shape[3] in (1, 3, 4)
    is_free = backend_of(frames).is_on_host(frames) and not getattr(frames, "requires_grad", False)
    return is_plain and is_free and 0 not in frames.shape


def resize(frames: Array, size: tuple[int, int], nearest: bool) -> Array:
    """Scales count x height x width x channel."""
    backend = backend_of(frames)
    dtype = as_dtype(frames.dtype)
    count, height, width, channels = frames.shape
    if nearest:
        rows, columns = (
            (2 * np.arange(new) + 1) * old // (2 * new) for old, new in ((height, size[0]), (width, size[1]))
        )
        pixels = (np.arange(count)[:, None, None] * height + rows[:, None]) * width + columns
        return backend.take_rows(frames.reshape(-1, channels), pixels.reshape(-1)).reshape(count, *size, channels)
    if _suits_the_kernel(frames):
        return backend.from_numpy(_with_kernel(backend.to_numpy(frames), size))
    work = np.promote_types(dtype, np.float32)
    down, across = (
        backend.from_numpy(dense_weights(*sides).astype(work)) for sides in ((height, size[0]), (width, size[1]))
    )
    shorter = down @ backend.astype(frames, work).reshape(count, height, width * channels)
    result = across @ shorter.reshape(count, size[0], width, channels)
    return backend.astype(result if is_float(dtype) else backend.xp.round(result), dtype)


def takes_nearest(space: LeafSpace) -> bool:
    """Whether a filter would make up values, as it would between the depths of two objects."""
    return getattr(space, "kind", None) == "depth" or not (space.dtype == np.uint8 or is_float(space.dtype))


def scale_leaf(values: Array, space: LeafSpace, size: tuple[int, int], nearest: bool) -> Array:
    """Scales pictures over any leading axes. `space` tells whether they have an axis of channels."""
    frames = values[..., None] if len(space.shape) == 2 else values
    if tuple(frames.shape[-3:-1]) == size:
        return values
    scaled = resize(frames.reshape(-1, *frames.shape[-3:]), size, nearest)
    return scaled.reshape(*frames.shape[:-3], *size, *space.shape[2:][-1:])


def _black(space: LeafSpace) -> float:
    low = float(numeric(space).compact_bounds[0].min())
    return low if low > value_range(space.dtype)[0] else 0


def _on_black(values: Array, space: LeafSpace, size: tuple[int, int]) -> Array:
    backend = backend_of(values)
    first_axis = -2 if len(space.shape) == 2 else -3
    inner = values.shape[first_axis], values.shape[first_axis + 1]
    for axis, span, side in zip((first_axis, first_axis + 1), centred(inner, size), size, strict=True):
        shapes = [list(values.shape), list(values.shape)]
        shapes[0][axis] = span.start
        shapes[1][axis] = side - span.stop
        before, after = (backend.from_numpy(np.full(shape, _black(space), as_dtype(values.dtype))) for shape in shapes)
        values = backend.concatenate([before, values, after], axis)
    return values


class Resize(PictureTransform):
    """Scales pictures. The inverse scales them back, without their lost detail.

    Args:
        size: The new height and width, or one number for both.
        nearest: Whether to take the nearest sample. By default colour is filtered, while depth and integers other than
            uint8 take the nearest sample.
        pad: Whether a picture keeps its aspect, centred between black bars. Black is the lower bound of the space, or 0
            if it has none.

    Raises:
        ValueError: If a size is below 1, or when it is mapped, if there is no picture.

    Examples:
        >>> ud.open_dataset("demo").map(ui.Resize((48, 64), pad=True))[0]["camera"].shape
        (48, 64, 3)
    """

    pad = False  # As in what release 0.1 saved.

    def __init__(self, size: int | tuple[int, int], nearest: bool | None = None, pad: bool = False) -> None:
        self.size = check_size(size)
        self.nearest = nearest
        self.pad = pad

    def leaf_output_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        return with_size(space, self.size)

    def leaf_routes(self, space: Space, keys: Keys = None) -> Routes:
        routes = super().leaf_routes(space, keys)
        # A decoder cannot stand in for a subclass's scaling, and adds no bars.
        if type(self).apply_to_leaf is not Resize.apply_to_leaf or self.pad:
            return routes
        for path, route in routes.items():
            is_as_decoded = route.space.dtype == np.uint8 and not is_channels_first(route.space)
            if route.compute and is_as_decoded and not self.nearest:
                routes[path] = route._replace(resize_to=self.size)
        return routes

    def _is_nearest(self, space: LeafSpace) -> bool:
        return takes_nearest(space) if self.nearest is None else self.nearest

    def _inner_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """The size without the bars. It is rounded down, as in openpi and LeRobot."""
        height, width = self.size
        if not self.pad:
            return height, width
        return max(1, min(height, size[0] * width // size[1])), max(1, min(width, size[1] * height // size[0]))

    def apply_to_leaf(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        inner = self._inner_size(picture_size(space))
        scaled = scale_leaf(values, space, inner, self._is_nearest(space))
        return scaled if inner == self.size else _on_black(scaled, space, self.size)

    def _add_to_pass(self, one_pass: PicturePass, space: LeafSpace, path: KeyPath, draws: Host) -> bool:
        if self._is_nearest(space) or (self.pad and _black(space)):
            return False
        return one_pass.size == self.size or one_pass.resize(self.size, self._inner_size(one_pass.size))

    def invert_leaf(self, values: Array, space: LeafSpace, path: KeyPath) -> Array:
        spans = centred(self._inner_size(picture_size(space)), self.size)
        inner = values[..., *spans, :] if len(space.shape) > 2 else values[..., *spans]
        return scale_leaf(inner, space, picture_size(space), self._is_nearest(space))

    def check_inverse_without_space(self) -> None:
        raise needs_original_space(self, "the size that the pictures had")
