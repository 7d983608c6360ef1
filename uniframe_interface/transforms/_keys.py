"""Transforms of which keys a row has."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array, Host, KeyPath, Pattern, Tree, describe_key, is_under, match_nodes
from ..spaces import BoxSpace, DictSpace, LeafSpace, Space
from ._base import needs_original_space
from ._positions import take_dimensions
from ._routed import Route, RoutedTransform, Routes, box_like

_PADDING_MASKS = "is_pad"  # Where SliceStackBatch puts them.


def _as_path(name: Pattern) -> KeyPath:
    return name if isinstance(name, tuple) else tuple(name.split("/"))


class Rename(RoutedTransform):
    """Moves leaves or subtrees to new paths.

    Args:
        names: The new path for each old one.

    Raises:
        KeyError: When it is mapped, if an old path is not there.
        ValueError: When it is mapped, if a new path is taken.

    Examples:
        >>> sorted(ud.open_dataset("demo").map(ui.Rename({"hand": "obs/state"})).keys())
        ['action', 'camera', 'obs/state']
    """

    def __init__(self, names: Mapping[Any, Pattern]) -> None:
        self.names = dict(names)

    def changed_leaves(self, space: Space) -> tuple[list[KeyPath], Routes]:
        routes: Routes = {}
        for old, new in self.names.items():
            for node in match_nodes(space.leaves, old):
                for path in (path for path in space.leaves if is_under(path, node)):
                    target = _as_path(new) + path[len(node) :]
                    if target in routes:
                        raise ValueError(f"two keys would be renamed to {describe_key(target)}")
                    routes[target] = Route(space.leaves[path], path)
        return [route.source or () for route in routes.values()], routes

    def invert(self, rows: Tree, space: Space) -> Tree:
        return self._undo_routes(self.leaf_routes(space), rows, space)


def _blank(space: LeafSpace, draws: Host, _: None) -> Host:
    return space.blank_rows(len(draws))


def _constant(value: Host, draws: Host, _: None) -> Host:
    return np.repeat(value[None], len(draws), 0)


def _gathered(positions: list[Host], values: Array) -> Array:
    """These positions of the last axis, or of the last two."""
    values = take_dimensions(values, positions[-1])
    if len(positions) == 1 or np.array_equal(positions[0], np.arange(values.shape[-2])):
        return values
    return take_dimensions(values.swapaxes(-1, -2), positions[0]).swapaxes(-1, -2)


def _spread(positions: list[Host], draws: Host, values: Array) -> Array:
    return _gathered(positions, values)


def _spread_padding_mask(positions: list[Host], draws: Host, values: Array) -> Array:
    return ~_gathered(positions, ~values)


def _positions(leaf: LeafSpace, target: LeafSpace, path: KeyPath) -> list[Host]:
    """For each axis, and each entry of the target on it, that of the source, or -1."""
    ours = getattr(leaf, "names", None)
    theirs = getattr(target, "names", None)
    is_by_name = ours and theirs and set(ours) <= set(theirs) and len(set(ours)) == len(ours)
    sizes = list(zip(leaf.shape, target.shape, strict=False))
    fits = len(leaf.shape) == len(target.shape) and all(size <= room for size, room in sizes)
    if not fits or (ours and theirs and not is_by_name and ours != theirs):
        raise ValueError(f"FillMissing: {describe_key(path)} is {leaf}, which does not fit into {target}")
    positions = [np.where(np.arange(room) < size, np.arange(room), -1) for size, room in sizes]
    if is_by_name and ours and theirs:
        positions[-1] = np.array([ours.index(name) if name in ours else -1 for name in theirs])
    return positions


class FillMissing(RoutedTransform):
    """Gives each row the keys of a common space, with zeros for what it lacks, so that different robots combine.

    A shorter vector is spread out by the names of its dimensions, or else padded at its end.

    Args:
        space: The space that the rows are to have.
        mask_key: The key that says what was there. It mirrors `space`, with a flag for each dimension of a vector, and
            one flag for anything else.
        windows: Whether a key of two axes is a window of vectors, such as a chunk of actions. It is then padded on both
            axes and has a flag for each entry, and the masks under `is_pad` count what was added as padding.

    Raises:
        ValueError: When it is mapped, if a key is larger than in `space`.

    Examples:
        >>> fill = ui.FillMissing(ui.DictSpace({"action": ui.BoxSpace(shape=(3,))}))
        >>> row = ud.from_arrays({"action": np.ones((1, 2), np.float32)}).map(fill)[0]
        >>> row["action"].tolist(), row["is_present"]["action"].tolist()
        ([1.0, 1.0, 0.0], [True, True, False])
    """

    windows = False  # As in what release 0.1 saved.

    def __init__(self, space: Space | Mapping[str, Space], mask_key: str = "is_present", windows: bool = False) -> None:
        self.space = space if isinstance(space, Space) else DictSpace(space)
        self.mask_key = mask_key
        self.windows = windows

    def _is_padded(self, target: LeafSpace) -> bool:
        is_window = self.windows and len(target.shape) == 2 and not getattr(target, "kind", None)
        return isinstance(target, BoxSpace) and (len(target.shape) == 1 or is_window)

    def changed_leaves(self, space: Space) -> tuple[list[KeyPath], Routes]:
        routes: Routes = {}
        for path, target in self.space.leaves.items():
            leaf = space.leaves.get(path)
            is_padded = self._is_padded(target)
            is_padding_mask = self.windows and is_padded and path[0] == _PADDING_MASKS and target.dtype == bool
            mask = np.full(target.shape if is_padded else (), leaf is not None)
            if leaf is None:
                fill = partial(_constant, ~mask) if is_padding_mask else partial(_blank, target)
                routes[path] = Route(target, None, fill, is_padding=True)
            elif leaf.dtype != target.dtype or not (is_padded or leaf.shape == target.shape):
                advice = "cast or resize it first" + (", or pass windows=True" if len(leaf.shape) == 2 else "")
                raise ValueError(f"FillMissing: {describe_key(path)} is {leaf}, not {target}; {advice}")
            elif is_padded:
                positions = _positions(leaf, target, path)
                mask = _gathered(positions, np.ones(leaf.shape, bool))
                spread = partial(_spread_padding_mask if is_padding_mask else _spread, positions)
                routes[path] = Route(box_like(target, None, None), path, spread)
            if not is_padding_mask:
                mask_space = BoxSpace(None, None, mask.shape, bool)
                routes[self.mask_key, *path] = Route(mask_space, None, partial(_constant, mask))
        return [path for path in routes if path in self.space.leaves and path in space.leaves], routes

    def invert(self, rows: Tree, space: Space) -> Tree:
        return self._undo_routes(self.leaf_routes(space), rows, space)

    def _undo_route(self, values: Array, space: LeafSpace, path: KeyPath) -> Array:
        spread = _positions(space, self.space.leaves[path], path)
        return _gathered([positions.argsort()[(positions < 0).sum() :] for positions in spread], values)

    def check_inverse_without_space(self) -> None:
        raise needs_original_space(self, "what was there before")
