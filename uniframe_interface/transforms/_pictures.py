"""Transforms of pictures: height x width x channel on the last three axes, or a bare height x width."""

import operator

import numpy as np

from .._dtypes import Host, object_array
from .._trees import Array, KeyPath
from ..backends._lookup import backend_of, to_host
from ..spaces import BoxSpace, RaggedSpace
from ..spaces._base import LeafSpace, as_shape
from ._dimensions import take_dimensions
from ._routed import LeafTransform, numeric, reshaped_box

_SMALLEST_SIDE = 8


def picture_size(space: LeafSpace) -> tuple[int, int]:
    shape, kind = numeric(space).shape, str(getattr(space, "kind", ""))
    if len(shape) < 2 or (len(shape) > 2 and shape[-1] > 4) or kind.endswith("-chw"):
        raise ValueError(f"has the shape {shape}, not height x width x channel; choose the keys with map(..., keys=)")
    return (shape[0], shape[1]) if len(shape) == 2 else (shape[-3], shape[-2])


def with_size(space: LeafSpace, size: tuple[int, int]) -> LeafSpace:
    picture_size(space)
    return reshaped_box(space, size if len(space.shape) == 2 else (*space.shape[:-3], *size, space.shape[-1]))


def check_size(size: int | tuple[int, int]) -> tuple[int, int]:
    sides = tuple(map(operator.index, size)) if isinstance(size, tuple | list) else (operator.index(size),) * 2
    if len(sides) != 2 or min(sides) < 1:
        raise ValueError(f"a size is (height, width) in pixels, got {size!r}")
    return sides[0], sides[1]


def looks_like_pictures(leaf: LeafSpace) -> bool:
    """Declared as such, or uint8 height x width x 3, as raw cameras are stored without a word. Perhaps stacked."""
    is_raw = leaf.dtype == np.uint8 and leaf.shape[-1:] == (3,) and min(leaf.shape[-3:-1], default=0) >= _SMALLEST_SIDE
    return len(leaf.shape) >= 3 and (getattr(leaf, "kind", None) in ("rgb", "depth") or is_raw)


class PictureTransform(LeafTransform):
    def _takes(self, space: LeafSpace, path: KeyPath) -> bool:
        return looks_like_pictures(space)


def _check_colour(space: LeafSpace) -> LeafSpace:
    if picture_size(space) and space.shape[2:][-1:] != (3,):
        raise ValueError(f"has the shape {space.shape}, not three colour channels")
    return space


class ColourTransform(LeafTransform):
    def _takes(self, space: LeafSpace, path: KeyPath) -> bool:
        return looks_like_pictures(space) and space.shape[-1] == 3

    def _leaf_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        return _check_colour(space)


class Crop(PictureTransform):
    """Cuts out `size` (height, width) from `corner` (top, left), by default in the middle."""

    def __init__(self, size: int | tuple[int, int], corner: tuple[int, int] | None = None) -> None:
        self.size, self.corner = check_size(size), corner

    def _spans(self, space: LeafSpace) -> list[slice]:
        spare = np.subtract(picture_size(space), self.size)
        corner = spare // 2 if self.corner is None else np.array(self.corner)
        if (corner < 0).any() or (corner > spare).any():
            raise ValueError(f"has the size {picture_size(space)}, out of which the crop of {self.size} would reach")
        return [slice(start, start + side) for start, side in zip(corner.tolist(), self.size, strict=True)]

    def _leaf_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        self._spans(space)
        return with_size(space, self.size)

    def _forward(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        return values[..., *self._spans(space), :] if len(space.shape) > 2 else values[..., *self._spans(space)]


class ChannelsFirst(PictureTransform):
    """Channel x height x width, as torch's convolutions take it. Other transforms of pictures go before it."""

    def _leaf_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        if picture_size(space) and len(space.shape) < 3:
            raise ValueError("has no axis of channels")
        kind = f"{getattr(space, 'kind', None) or 'rgb'}-chw"
        return reshaped_box(space, (*space.shape[:-3], space.shape[-1], *picture_size(space)), kind=kind, names=None)

    def _forward(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        return values.swapaxes(-1, -2).swapaxes(-2, -3)

    def _backward(self, values: Array, space: LeafSpace, path: KeyPath) -> Array:
        return values.swapaxes(-3, -2).swapaxes(-2, -1)


class ReverseChannels(ColourTransform):
    """RGB to BGR, and back."""

    def _forward(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        return self._backward(values, space, path)

    def _backward(self, values: Array, space: LeafSpace, path: KeyPath) -> Array:
        return take_dimensions(values, np.array([2, 1, 0]))


def _decoded(values: Host, shape: tuple[int, ...], dtype: object) -> Array:
    from .._image_codecs import DECODE_ERRORS, decode_into

    out = np.empty((values.size, *shape), dtype)  # type: ignore[call-overload]
    try:
        for item, target in zip(values.flat, out, strict=True):
            decode_into(to_host(item).tobytes(), target)
    except DECODE_ERRORS as error:
        raise ValueError(f"cannot be decoded: {error}") from None
    return backend_of(values.flat[0] if values.size else out).from_numpy(out.reshape(values.shape + shape))


class EncodeImage(PictureTransform):
    """Each picture as the bytes of a file, a uint8 vector: "png", "jpeg" (lossy) or "tiff". The inverse decodes."""

    def __init__(self, format: str = "png", quality: int = 90) -> None:
        self.format, self.quality = format, quality

    def _leaf_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        from .._image_codecs import check_encodable

        check_encodable(space.shape[-3:], space.dtype, self.format, self.quality)
        return RaggedSpace(BoxSpace(0, 255, (), np.uint8), space.shape[:-3])

    def _forward(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        from .._image_codecs import encode

        files = (encode(pixels, self.format, self.quality) for pixels in to_host(values).reshape(-1, *space.shape[-3:]))
        items = (backend_of(values).from_numpy(np.frombuffer(bytearray(data), np.uint8)) for data in files)
        return object_array(items).reshape(len(values), *space.shape[:-3])

    def _backward(self, values: Array, space: LeafSpace, path: KeyPath) -> Array:
        return _decoded(values, space.shape[-3:], space.dtype)


class DecodeImage(LeafTransform):
    """Decodes uint8 vectors that hold JPEG, PNG or TIFF files, all of this `shape`."""

    def __init__(self, shape: tuple[int, ...], dtype: str = "uint8") -> None:
        self.shape, self.dtype = as_shape(shape), np.dtype(dtype).name

    def _takes(self, space: LeafSpace, path: KeyPath) -> bool:
        return isinstance(space, RaggedSpace) and not space.element.shape and space.element.dtype == np.uint8

    def _leaf_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        if not self._takes(space, path):
            raise ValueError(f"is {space}, not the bytes of a file")
        kind = "depth" if self.dtype != "uint8" else "rgb" if self.shape[2:] == (3,) else None
        return BoxSpace(None, None, space.shape + self.shape, self.dtype, kind=kind)

    def _forward(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        return _decoded(values, self.shape, self.dtype)
