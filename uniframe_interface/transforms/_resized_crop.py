"""A random part of a picture, scaled to one size."""

import numpy as np

from ..arrays import Array, Host, KeyPath
from ..backends import backend_of
from ..spaces import LeafSpace
from ._picture_pass import PicturePass
from ._pictures import PictureTransform, check_size, picture_size, with_size
from ._random import RandomTransform
from ._resize import scale_leaf, takes_nearest
from ._routed import LeafTransform


def _parts(crop: "RandomResizedCrop", draws: Host, size: tuple[int, int]) -> tuple[Host, Host]:
    """The corner and the size of each row's part."""
    height, width = size
    area = height * width * (crop.scale[0] + draws[:, 0] * (crop.scale[1] - crop.scale[0]))
    aspect = np.full(len(draws), width / height)
    if crop.ratio is not None:
        aspect = crop.ratio[0] * (crop.ratio[1] / crop.ratio[0]) ** draws[:, 1]
        aspect = aspect.clip(area / height**2, width**2 / area)  # The nearest in which that area fits.
    sizes = np.sqrt(np.stack([area / aspect, area * aspect], 1)).round().astype(int).clip(1, size)
    return (draws[:, 2:] * (size - sizes + 1)).astype(int), sizes


def _scaled_parts(values: Array, space: LeafSpace, corners: Host, sizes: Host, size: tuple[int, int]) -> Array:
    scaled = []
    for row, (top, left, height, width) in enumerate(np.hstack([corners, sizes]).tolist()):
        spans = slice(top, top + height), slice(left, left + width)
        part = values[row : row + 1, ..., *spans, :] if len(space.shape) > 2 else values[row : row + 1, ..., *spans]
        scaled.append(scale_leaf(part, space, size, takes_nearest(space)))
    return backend_of(values).concatenate(scaled)


class RandomResizedCrop(RandomTransform, PictureTransform):
    """Cuts a random part out of each picture, and scales it. After `eval()`, it is the central part of the mean area.

    Args:
        size: The height and the width of the result, or one number for both.
        scale: The range of the part's share of the area.
        ratio: The range of its width over its height. By default it has the picture's aspect.
        seed: The seed of the draws, as for any `RandomTransform`.
        per_key: Whether each camera gets a draw of its own.

    Raises:
        ValueError: If `scale` is not a range within 0 to 1.

    Examples:
        >>> ud.open_dataset("demo").map(ui.RandomResizedCrop(64, scale=(0.9, 1)))[0]["camera"].shape
        (64, 64, 3)
    """

    def __init__(
        self,
        size: int | tuple[int, int],
        scale: tuple[float, float] = (0.8, 1.0),
        ratio: tuple[float, float] | None = None,
        seed: int | None = None,
        *,
        per_key: bool = False,
    ) -> None:
        super().__init__(seed, per_key=per_key)
        if len(scale) != 2 or not 0 < scale[0] <= scale[1] <= 1:
            raise ValueError(f"scale is the least and the greatest share of the area, above 0 and up to 1; got {scale}")
        if ratio is not None and (len(ratio) != 2 or not 0 < ratio[0] <= ratio[1] < np.inf):
            raise ValueError(f"ratio is the least and the greatest width over height; got {ratio}")
        self.size = check_size(size)
        self.scale = tuple(scale)
        self.ratio = None if ratio is None else tuple(ratio)

    def in_eval(self) -> LeafTransform:
        return _CentralResizedCrop(self)

    def leaf_output_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        return with_size(space, self.size)

    def apply_to_leaf(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        return _scaled_parts(values, space, *_parts(self, draws, picture_size(space)), self.size)

    def _add_to_pass(self, one_pass: PicturePass, space: LeafSpace, path: KeyPath, draws: Host) -> bool:
        return not takes_nearest(space) and one_pass.resize_parts(*_parts(self, draws, one_pass.size), self.size)


class _CentralResizedCrop(PictureTransform):
    """What a RandomResizedCrop does in the middle of each of its ranges."""

    def __init__(self, crop: RandomResizedCrop) -> None:
        self._crop = crop

    def _central_parts(self, count: int, size: tuple[int, int]) -> tuple[Host, Host]:
        _, sizes = _parts(self._crop, np.full((count, 4), 0.5), size)
        return (size - sizes) // 2, sizes

    def leaf_output_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        return with_size(space, self._crop.size)

    def apply_to_leaf(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        return _scaled_parts(values, space, *self._central_parts(len(values), picture_size(space)), self._crop.size)

    def _add_to_pass(self, one_pass: PicturePass, space: LeafSpace, path: KeyPath, draws: Host) -> bool:
        parts = self._central_parts(len(draws), one_pass.size)
        return not takes_nearest(space) and one_pass.resize_parts(*parts, self._crop.size)
