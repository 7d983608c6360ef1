"""Transforms of pictures: height, width and channel on the last three axes, or a bare height x width."""

import operator
import warnings
from typing import Any

import numpy as np

from ..arrays import Array, Host, KeyPath, describe_key, object_array
from ..backends import backend_of, to_host
from ..spaces import BoxSpace, LeafSpace, NumericSpace, RaggedSpace, as_shape
from ._base import needs_original_space
from ._layout import (
    CHANNELS_FIRST,
    SMALLEST_SIDE,
    channels_first,
    channels_last,
    is_channels_first,
    is_picture,
    space_channels_first,
    space_channels_last,
)
from ._layout import looks_like_pictures as looks_like_pictures
from ._picture_pass import PicturePass
from ._positions import take_dimensions
from ._routed import LeafTransform, numeric, reshaped_box


def _has_picture_axes(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (len(shape) > 2 and shape[-1] <= 4)


def picture_size(space: LeafSpace) -> tuple[int, int]:
    """The height and width of a picture whose channels come last."""
    shape = numeric(space).shape
    if not _has_picture_axes(shape) or is_channels_first(space):
        raise ValueError(f"has the shape {shape}, not height x width x channel; choose the keys with map(..., keys=)")
    return (shape[0], shape[1]) if len(shape) == 2 else (shape[-3], shape[-2])


def with_size(space: LeafSpace, size: tuple[int, int]) -> LeafSpace:
    """The space of the same pictures with another height and width."""
    picture_size(space)
    return reshaped_box(space, size if len(space.shape) == 2 else (*space.shape[:-3], *size, space.shape[-1]))


def check_size(size: int | tuple[int, int]) -> tuple[int, int]:
    sides = tuple(map(operator.index, size)) if isinstance(size, tuple | list) else (operator.index(size),) * 2
    if len(sides) != 2 or min(sides) < 1:
        raise ValueError(f"a size is (height, width) in pixels, got {size!r}")
    return sides[0], sides[1]


def _is_one_line(leaf: LeafSpace) -> bool:
    """Whether a leaf is width x channel, as when the lines of one picture were taken for a batch."""
    if len(leaf.shape) != 2:
        return False
    width, channels = leaf.shape
    return (channels in (1, 3) and width > 4) or (channels == 4 and width > SMALLEST_SIDE)


def _could_be_a_picture(leaf: LeafSpace) -> bool:
    is_grey = len(leaf.shape) == 2 and leaf.dtype.kind == "u" and min(leaf.shape) >= SMALLEST_SIDE
    return is_grey or (len(leaf.shape) > 2 and leaf.shape[-1] in (1, 3, 4)) or getattr(leaf, "kind", None) == "depth"


class PictureTransform(LeafTransform):
    """A LeafTransform of pictures. Its subclasses see the channels last, wherever the leaf has them.

    Examples:
        >>> class Mirror(ui.PictureTransform):
        ...     def leaf_output_space(self, space, path):
        ...         return space
        ...     def apply_to_leaf(self, values, space, path, draws):
        ...         return values[..., ::-1, :]
        >>> ud.open_dataset("demo").map(Mirror())[0]["camera"].shape
        (96, 96, 3)
    """

    def takes_leaf(self, space: LeafSpace, path: KeyPath) -> bool:
        return is_picture(space)

    def _check_unsuitable(self, leaves: dict[KeyPath, LeafSpace], is_named: bool) -> None:
        subject = f"{type(self).__name__} finds no picture that it can take"
        for path, leaf in leaves.items():
            if is_picture(leaf):
                continue
            fault = f"{subject}: {describe_key(path)} has the shape {leaf.shape}, not height x width x channel"
            if _is_one_line(leaf):
                raise ValueError(f"{fault}; if it is one line of a picture, the rows lack their leading axis")
            if not isinstance(leaf, NumericSpace) or not _has_picture_axes(leaf.shape):
                raise ValueError(f"{fault}; choose the keys with map(..., keys=) or on()")
        for path, leaf in leaves.items():
            if not (is_named or is_picture(leaf) or _could_be_a_picture(leaf)):
                warnings.warn(
                    f"{subject}, and so treats {describe_key(path)}, of shape {leaf.shape} after the leading axis, as "
                    "one; if it is one, name it with map(..., keys=) or on()",
                    stacklevel=2,
                )

    def _output_leaf(self, space: Any, path: KeyPath) -> LeafSpace:
        if not is_channels_first(space):
            return self.leaf_output_space(space, path)
        made = self.leaf_output_space(space_channels_last(space), path)
        return space_channels_first(made) if isinstance(made, BoxSpace) else made

    def _transformed(self, values: Array, space: Any, path: KeyPath, draws: Host) -> Array:
        if not is_channels_first(space):
            return self.apply_to_leaf(values, space, path, draws)
        result = self.apply_to_leaf(channels_last(values), space_channels_last(space), path, draws)
        return result if _is_encoded(result) else channels_first(result)

    def _restored(self, values: Array, space: Any, path: KeyPath) -> Array:
        if not is_channels_first(space):
            return self.invert_leaf(values, space, path)
        values = values if _is_encoded(values) else channels_last(values)
        return channels_first(self.invert_leaf(values, space_channels_last(space), path))


def _is_encoded(values: Array) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.hasobject


def _check_colour(space: LeafSpace) -> LeafSpace:
    if picture_size(space) and space.shape[2:][-1:] != (3,):
        raise ValueError(f"has the shape {space.shape}, not three colour channels")
    return space


class ColourTransform(PictureTransform):
    """A transform of pictures that have three channels."""

    def takes_leaf(self, space: LeafSpace, path: KeyPath) -> bool:
        return is_picture(space) and space.shape[-3 if is_channels_first(space) else -1] == 3

    def leaf_output_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        return _check_colour(space)


class Crop(PictureTransform):
    """Cuts the same part out of each picture.

    Args:
        size: The height and the width of the part, or one number for both.
        corner: Its top and left. By default the part is in the middle.

    Raises:
        ValueError: When it is mapped, if the part does not fit in the picture.

    Examples:
        >>> ud.open_dataset("demo").map(ui.Crop((32, 64)))[0]["camera"].shape
        (32, 64, 3)
    """

    def __init__(self, size: int | tuple[int, int], corner: tuple[int, int] | None = None) -> None:
        self.size = check_size(size)
        self.corner = corner

    def _corner_in(self, size: tuple[int, int]) -> Host:
        spare = np.subtract(size, self.size)
        corner = spare // 2 if self.corner is None else np.array(self.corner)
        if (corner < 0).any() or (corner > spare).any():
            raise ValueError(f"has the size {size}, out of which the crop of {self.size} would reach")
        return corner

    def _spans(self, space: LeafSpace) -> list[slice]:
        corner = self._corner_in(picture_size(space))
        return [slice(start, start + side) for start, side in zip(corner.tolist(), self.size, strict=True)]

    def _add_to_pass(self, one_pass: PicturePass, space: LeafSpace, path: KeyPath, draws: Host) -> bool:
        return one_pass.cut(self._corner_in(one_pass.size), self.size)

    def leaf_output_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        self._spans(space)
        return with_size(space, self.size)

    def apply_to_leaf(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        return values[..., *self._spans(space), :] if len(space.shape) > 2 else values[..., *self._spans(space)]


class ChannelsFirst(PictureTransform):
    """Channel x height x width, as torch's convolutions take it. Other transforms of pictures keep that order.

    Raises:
        ValueError: When it is mapped, if there is no picture.

    Examples:
        >>> ud.open_dataset("demo").map(ui.ChannelsFirst())[0]["camera"].shape
        (3, 96, 96)
    """

    def takes_leaf(self, space: LeafSpace, path: KeyPath) -> bool:
        return looks_like_pictures(space)

    def leaf_output_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        if picture_size(space) and len(space.shape) < 3:
            raise ValueError("has no axis of channels")
        kind = (getattr(space, "kind", None) or "rgb") + CHANNELS_FIRST
        return reshaped_box(space, (*space.shape[:-3], space.shape[-1], *picture_size(space)), kind=kind, names=None)

    def _output_leaf(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        if is_channels_first(space):
            raise ValueError("has its channels first already")
        return self.leaf_output_space(space, path)

    def apply_to_leaf(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        return channels_first(values)

    def _add_to_pass(self, one_pass: PicturePass, space: LeafSpace, path: KeyPath, draws: Host) -> bool:
        return one_pass.put_channels_first()

    def invert_leaf(self, values: Array, space: LeafSpace, path: KeyPath) -> Array:
        return channels_last(values)

    def check_inverse_without_space(self) -> None:
        raise needs_original_space(self, "which keys are pictures")


class ReverseChannels(ColourTransform):
    """Turns RGB pictures into BGR, and back.

    Examples:
        >>> red = np.full((1, 8, 8, 3), [255, 0, 0], np.uint8)
        >>> ud.from_arrays({"camera": red}).map(ui.ReverseChannels())[0]["camera"][0, 0].tolist()
        [0, 0, 255]
    """

    def apply_to_leaf(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        return self.invert_leaf(values, space, path)

    def _add_to_pass(self, one_pass: PicturePass, space: LeafSpace, path: KeyPath, draws: Host) -> bool:
        return one_pass.reverse_channels()

    def invert_leaf(self, values: Array, space: LeafSpace, path: KeyPath) -> Array:
        return take_dimensions(values, np.array([2, 1, 0]))


def _decoded(values: Host, shape: tuple[int, ...], dtype: object) -> Array:
    from ..image_codecs import DECODE_ERRORS, decode_into

    out = np.empty((values.size, *shape), dtype)  # type: ignore[call-overload]
    try:
        losses = {decode_into(to_host(item).tobytes(), target) for item, target in zip(values.flat, out, strict=True)}
    except DECODE_ERRORS as error:
        raise ValueError(f"cannot be decoded: {error}") from None
    for loss in filter(None, losses):
        warnings.warn(f"DecodeImage: {loss}; ask for the file's own shape and dtype", stacklevel=2)
    return backend_of(values.flat[0] if values.size else out).from_numpy(out.reshape(values.shape + shape))


class EncodeImage(PictureTransform):
    """Turns each picture into the bytes of a file, as a uint8 vector. The inverse decodes it.

    Args:
        format: "png", "jpeg" (lossy) or "tiff".
        quality: The quality of JPEG, from 1 to 100.

    Raises:
        ValueError: If the format is unknown, or cannot hold the pictures.

    Examples:
        >>> bytes(ud.open_dataset("demo").map(ui.EncodeImage())[0]["camera"][1:4])
        b'PNG'
    """

    def __init__(self, format: str = "png", quality: int = 90) -> None:
        self.format = format
        self.quality = quality

    def leaf_output_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        from ..image_codecs import check_encodable

        check_encodable(space.shape[-3:], space.dtype, self.format, self.quality)
        return RaggedSpace(BoxSpace(0, 255, (), np.uint8), space.shape[:-3])

    def apply_to_leaf(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        from ..image_codecs import encode

        files = (encode(pixels, self.format, self.quality) for pixels in to_host(values).reshape(-1, *space.shape[-3:]))
        items = (backend_of(values).from_numpy(np.frombuffer(bytearray(data), np.uint8)) for data in files)
        return object_array(items).reshape(len(values), *space.shape[:-3])

    def invert_leaf(self, values: Array, space: LeafSpace, path: KeyPath) -> Array:
        return _decoded(values, space.shape[-3:], space.dtype)

    def check_inverse_without_space(self) -> None:
        raise needs_original_space(self, "the shape of the pictures")


class DecodeImage(LeafTransform):
    """Decodes uint8 vectors that hold JPEG, PNG or TIFF files.

    Args:
        shape: The height, width and channels of every picture.
        dtype: Their dtype.

    Raises:
        ValueError: When it is applied, if a file is damaged or has another shape.

    Examples:
        >>> files = ud.open_dataset("demo", keys=["camera"]).map(ui.EncodeImage())
        >>> files.map(ui.DecodeImage((96, 96, 3)))[0]["camera"].shape
        (96, 96, 3)
    """

    def __init__(self, shape: tuple[int, ...], dtype: str = "uint8") -> None:
        self.shape = as_shape(shape)
        self.dtype = np.dtype(dtype).name

    def takes_leaf(self, space: LeafSpace, path: KeyPath) -> bool:
        return isinstance(space, RaggedSpace) and not space.element.shape and space.element.dtype == np.uint8

    def leaf_output_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        if not self.takes_leaf(space, path):
            raise ValueError(f"is {space}, not the bytes of a file")
        is_depth = self.dtype != "uint8" and self.shape[2:] in ((), (1,))
        kind = "depth" if is_depth else None
        if self.shape[2:] == (3,):
            kind = "rgb"
        return BoxSpace(None, None, space.shape + self.shape, self.dtype, kind=kind)

    def apply_to_leaf(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        return _decoded(values, self.shape, self.dtype)
