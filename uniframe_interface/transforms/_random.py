"""The base of random transforms, and the augmentations of pictures that keep their scale."""

import operator
import sys
import warnings
import zlib
from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np

from ..arrays import Array, Host, KeyPath, Tree, empty, is_float, path_text
from ..backends import backend_of, warn_if_traced
from ..spaces import LeafSpace, Space
from ._base import Keys
from ._chance import Stream, draws_of_key, streams_of_chain
from ._picture_pass import PicturePass
from ._pictures import ColourTransform, Crop, PictureTransform, check_size, picture_size, with_size
from ._routed import LeafTransform, Routes, numeric

_DRAWS_PER_ROW = 4
_LUMA = np.array([0.299, 0.587, 0.114])
_TO_YIQ = np.array([_LUMA, [0.5959, -0.2746, -0.3213], [0.2115, -0.5227, 0.3112]])


class RandomTransform(LeafTransform):
    """A LeafTransform whose `apply_to_leaf` gets four uniform numbers from 0 to 1 for each row, as `draws`.

    The numbers repeat for a Loader's seed, and are the same for all the frames of a row's window.

    Args:
        seed: The seed of the draws. Without it, each step of a chain draws numbers of its own.
        per_key: Whether each key of a row gets its own numbers. By default, all its cameras share them.

    Examples:
        >>> class Noise(ui.RandomTransform):
        ...     def leaf_output_space(self, space, path):
        ...         return ui.BoxSpace(dtype="float64", shape=space.shape)
        ...     def apply_to_leaf(self, values, space, path, draws):
        ...         return values + draws[:, 0]
        >>> bool(0 <= ud.from_arrays({"x": np.zeros(3)}).map(Noise())[0]["x"] < 1)
        True
    """

    per_key = False
    _is_in_eval = False

    def __init__(self, seed: int | None = None, *, per_key: bool = False) -> None:
        self.seed = None if seed is None else operator.index(seed)
        self.per_key = per_key
        self._calls = 0

    def in_eval(self) -> LeafTransform | None:
        """What takes this transform's place after `eval()`. By default nothing does, so it must keep the shapes."""
        return None

    def train(self, mode: bool = True) -> Self:
        self._is_in_eval = not mode
        return self

    def is_drawing(self) -> bool:
        """Whether `eval()` has not turned it off."""
        return not self._is_in_eval

    def _plain_state(self) -> dict[str, Any]:
        return super()._plain_state() | ({"eval": True} if self._is_in_eval else {})

    def _change_of(self, space: Space, keys: Keys) -> tuple[list[KeyPath], Routes]:
        used, routes = super()._change_of(space, keys)
        if not self._is_in_eval:
            return used, routes
        stand_in = self.in_eval()
        fixed = {} if stand_in is None else stand_in._change_of(space, used)[1]  # noqa: SLF001
        for path, route in routes.items():
            leaf = fixed[path].space if path in fixed else space.leaves[path]
            if (leaf.shape, leaf.dtype) != (route.space.shape, route.space.dtype):
                raise TypeError(f"{type(self).__name__} changes shapes or dtypes, so eval() needs its in_eval()")
        return list(fixed), fixed

    def invert_on(self, rows: Tree, space: Space, keys: Keys) -> Tree:
        return rows if self._does_nothing() else super().invert_on(rows, space, keys)

    def supports_inverse(self) -> bool:
        return self._does_nothing() or super().supports_inverse()

    def _does_nothing(self) -> bool:
        return self._is_in_eval and self.in_eval() is None

    def _own_draws(self, draws: Host, path: KeyPath) -> Host:
        return draws_of_key(draws, path_text(path)) if self.per_key else draws

    def _compute(self, leaf: LeafSpace, made: LeafSpace, path: KeyPath, draws: Host, values: Array) -> Array:
        return super()._compute(leaf, made, path, self._own_draws(draws, path), values)

    def _join(self, leaf: LeafSpace, made: LeafSpace, path: KeyPath, draws: Host, one_pass: PicturePass) -> bool:
        return super()._join(leaf, made, path, self._own_draws(draws, path), one_pass)

    def stream_after(self, earlier: Collection[Stream]) -> Stream:
        """The stream of this step, given those of the steps before it."""
        stream = Stream(type(self).__name__, self.seed or 0, 0)
        while self.seed is None and stream in earlier:
            stream = stream._replace(turn=stream.turn + 1)
        if stream in earlier:
            warnings.warn(
                f"two {stream.kind} steps have the seed {stream.seed}, so they draw the same numbers; give them other "
                "seeds or none, or to treat keys alike, name them all in one step with on()",
                stacklevel=2,
            )
        return stream

    def _draws(self, count: int) -> Host:
        if self._is_in_eval:
            return super()._draws(count)
        earlier = streams_of_chain()
        stream = self.stream_after(earlier)
        earlier.add(stream)
        warn_if_traced(f"the draw of {stream.kind}")
        return self.draw_numbers(count, stream.turn, None)

    def draw_numbers(self, count: int, turn: int, key: Sequence[int] | None) -> Host:
        """The draws for `count` rows. A Loader gives each batch a `key`; without one, calls are counted instead."""
        if key is None:
            worker = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", lambda: None)()
            key = self._calls, worker.seed if worker else 0
            self._calls += 1
        kind = zlib.crc32(type(self).__name__.encode(), turn)
        return np.random.default_rng([kind, self.seed or 0, *key]).random((count, _DRAWS_PER_ROW))


def _cut(values: Array, space: LeafSpace, corners: Host, size: tuple[int, int]) -> Array:
    """For each row, the part from its corner on. Beyond the edge, the edge is repeated."""
    backend = backend_of(values)
    height, width = picture_size(space)
    frames = values.reshape((len(values), -1, height, width, space.shape[-1] if len(space.shape) > 2 else 1))
    shape = (len(values), *with_size(space, size).shape)
    rows = np.clip(corners[:, :1] + np.arange(size[0]), 0, height - 1)
    columns = np.clip(corners[:, 1:] + np.arange(size[1]), 0, width - 1)
    if not backend.is_on_host(values):
        starts = np.arange(frames.shape[0] * frames.shape[1]).reshape(len(values), -1, 1) * height + rows[:, None]
        lines = backend.take_rows(frames.reshape((-1, *frames.shape[3:])), starts.reshape(-1))
        pixels = np.arange(len(lines)).reshape(len(values), -1, 1) * width + columns[:, None]
        return backend.take_rows(lines.reshape((-1, frames.shape[4])), pixels.reshape(-1)).reshape(shape)
    frames = backend.to_numpy(frames)
    out = empty((*frames.shape[:2], *size, frames.shape[4]), frames.dtype)
    for source, target, lines, left, across in zip(frames, out, rows, corners[:, 1].tolist(), columns, strict=True):
        part = source[:, lines, across[0] : across[-1] + 1]
        start = min(max(0, -left), size[1] - 1)
        stop = start + part.shape[2]
        target[:, :, start:stop] = part
        target[:, :, :start] = part[:, :, :1]
        target[:, :, stop:] = part[:, :, -1:]
    return backend.from_numpy(out.reshape(shape))


class RandomShift(RandomTransform, PictureTransform):
    """Shifts each picture at random and repeats its edge, as DrQ does.

    Args:
        pixels: The largest shift along each axis.
        seed: The seed of the draws, as for any `RandomTransform`.
        per_key: Whether each camera gets a draw of its own.

    Raises:
        ValueError: If `pixels` is negative.

    Examples:
        >>> ud.open_dataset("demo").map(ui.RandomShift(4))[0]["camera"].shape
        (96, 96, 3)
    """

    def __init__(self, pixels: int = 4, seed: int | None = None, *, per_key: bool = False) -> None:
        super().__init__(seed, per_key=per_key)
        pixels = operator.index(pixels)
        if pixels < 0:
            raise ValueError(f"pixels cannot be negative, got {pixels}")
        self.pixels = pixels

    def leaf_output_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        return with_size(space, picture_size(space))

    def _corners(self, draws: Host) -> Host:
        return (draws[:, :2] * (2 * self.pixels + 1)).astype(int) - self.pixels

    def apply_to_leaf(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        return _cut(values, space, self._corners(draws), picture_size(space))

    def _add_to_pass(self, one_pass: PicturePass, space: LeafSpace, path: KeyPath, draws: Host) -> bool:
        return one_pass.cut(self._corners(draws), one_pass.size)


class RandomCrop(RandomTransform, PictureTransform):
    """Cuts a part out of each picture at a random place. After `eval()`, the part is in the middle.

    Args:
        size: The height and the width of the part, or one number for both.
        seed: The seed of the draws, as for any `RandomTransform`.
        per_key: Whether each camera gets a draw of its own.

    Raises:
        ValueError: When it is mapped, if the part does not fit in the picture.

    Examples:
        >>> ud.open_dataset("demo").map(ui.RandomCrop(84))[0]["camera"].shape
        (84, 84, 3)
    """

    def __init__(self, size: int | tuple[int, int], seed: int | None = None, *, per_key: bool = False) -> None:
        super().__init__(seed, per_key=per_key)
        self.size = check_size(size)

    def in_eval(self) -> LeafTransform:
        return Crop(self.size)

    def leaf_output_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        if (np.subtract(picture_size(space), self.size) < 0).any():
            raise ValueError(f"has the size {picture_size(space)}, which is less than the crop of {self.size}")
        return with_size(space, self.size)

    def _corners(self, draws: Host, size: tuple[int, int]) -> Host:
        return (draws[:, :2] * (np.subtract(size, self.size) + 1)).astype(int)

    def apply_to_leaf(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        return _cut(values, space, self._corners(draws, picture_size(space)), self.size)

    def _add_to_pass(self, one_pass: PicturePass, space: LeafSpace, path: KeyPath, draws: Host) -> bool:
        return one_pass.cut(self._corners(draws, one_pass.size), self.size)


class ColorJitter(RandomTransform, ColourTransform):
    """Changes the colours of pictures at random. The result is clipped to the bounds of the space.

    Args:
        brightness: The brightness is scaled by a factor within 1 ± this.
        contrast: The contrast is scaled likewise.
        saturation: The saturation is scaled likewise.
        hue: The hue is turned by up to this share of a circle, either way.
        seed: The seed of the draws, as for any `RandomTransform`.
        per_key: Whether each camera gets a draw of its own.

    Raises:
        ValueError: If an amount is out of range.

    Examples:
        >>> ud.open_dataset("demo").map(ui.ColorJitter(hue=0.05))[0]["camera"].dtype
        dtype('uint8')
    """

    def __init__(
        self,
        brightness: float = 0.2,
        contrast: float = 0.2,
        saturation: float = 0.2,
        hue: float = 0.0,
        seed: int | None = None,
        *,
        per_key: bool = False,
    ) -> None:
        super().__init__(seed, per_key=per_key)
        if not all(0 <= amount <= 1 for amount in (brightness, contrast, saturation, 2 * hue)):
            raise ValueError("brightness, contrast and saturation are from 0 to 1, and hue from 0 to 0.5")
        self.brightness = brightness
        self.contrast = contrast
        self.saturation = saturation
        self.hue = hue

    def _matrices(self, draws: Host) -> tuple[Host, Host]:
        """What multiplies each pixel, and what multiplies its frame's mean colour to give an offset."""
        amounts = (2 * draws - 1) * [self.brightness, self.contrast, self.saturation, 2 * np.pi * self.hue]
        brightness, contrast, saturation = 1 + amounts.T[:3, :, None, None]
        angle = amounts[:, 3]
        turn = np.zeros((len(draws), 3, 3))
        turn[:, 1, 1] = turn[:, 2, 2] = np.cos(angle)
        turn[:, 1, 2] = -np.sin(angle)
        turn[:, 2, 1] = np.sin(angle)
        colour = np.linalg.inv(_TO_YIQ) @ (turn * saturation + np.diag([1, 0, 0])) @ _TO_YIQ
        matrices = brightness * contrast * colour.swapaxes(1, 2), brightness * (1 - contrast) * _LUMA[:, None]
        return matrices[0].astype(np.float32), matrices[1].astype(np.float32)

    def _add_to_pass(self, one_pass: PicturePass, space: LeafSpace, path: KeyPath, draws: Host) -> bool:
        matrices, of_mean = self._matrices(draws)
        lows, highs = numeric(space).compact_bounds
        return one_pass.mix_colours(matrices, of_mean.repeat(3, 2), float(lows.min()), float(highs.max()))

    def apply_to_leaf(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        backend = backend_of(values)
        matrices, offsets = self._matrices(draws)
        lows, highs = numeric(space).compact_bounds
        low = float(lows.min())
        high = float(highs.max())
        pixels = values.reshape((len(values), -1, space.shape[-3] * space.shape[-2], 3))
        weights = backend.from_numpy(np.full((1, pixels.shape[2]), 1 / pixels.shape[2], np.float32))
        step = 1 if isinstance(values, np.ndarray) else len(values)  # One row at a time stays in the cache.
        parts = []
        for rows in (slice(start, start + step) for start in range(0, len(values), step)):
            floats = backend.astype(pixels[rows], "float32")
            result = floats @ backend.from_numpy(matrices[rows, None])
            result += weights @ floats @ backend.from_numpy(offsets[rows, None]) + 0.5 * (not is_float(space.dtype))
            parts.append(backend.astype(result.clip(low, high), space.dtype))
        return backend.concatenate(parts).reshape(values.shape)
