"""Transforms of which keys a row has."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array, Host, KeyPath, Pattern, Tree, describe_key, is_under, match_nodes
from ..spaces import BoxSpace, DictSpace, LeafSpace, Space
from ._dimensions import take_dimensions
from ._routed import Route, RoutedTransform, Routes, box_like


def _as_path(name: Pattern) -> KeyPath:
    return name if isinstance(name, tuple) else tuple(name.split("/"))


class Rename(RoutedTransform):
    """Moves each leaf or subtree in `names` to its new path."""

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
        leaves = self.output_space(space).split(rows)
        return space.assemble({route.source or (): leaves[path] for path, route in self.leaf_routes(space).items()})


def _blank(space: LeafSpace, draws: Host, _: None) -> Host:
    return space.blank_rows(len(draws))


def _constant(value: Host, draws: Host, _: None) -> Host:
    return np.repeat(value[None], len(draws), 0)


def _spread(positions: Host, draws: Host, values: Array) -> Array:
    return take_dimensions(values, positions)


def _positions(leaf: LeafSpace, target: LeafSpace, path: KeyPath) -> Host:
    """For each dimension of the target, that of the source, or -1."""
    ours = getattr(leaf, "names", None)
    theirs = getattr(target, "names", None)
    is_by_name = ours and theirs and set(ours) <= set(theirs) and len(set(ours)) == len(ours)
    if len(leaf.shape) != 1 or leaf.shape > target.shape or (ours and theirs and not is_by_name and ours != theirs):
        raise ValueError(f"FillMissing: {describe_key(path)} is {leaf}, which does not fit into {target}")
    if is_by_name and ours and theirs:
        return np.array([ours.index(name) if name in ours else -1 for name in theirs])
    return np.where(np.arange(target.shape[0]) < leaf.shape[0], np.arange(target.shape[0]), -1)


class FillMissing(RoutedTransform):
    """Gives each row the keys of `space`, with zeros for what it lacks, so that different robots combine.

    A shorter vector is spread out by its dimensions' names, or else padded at its end. `row[mask_key]` mirrors `space`
    and says what was there: a flag for each dimension of a vector, and one flag for anything else.
    """

    def __init__(self, space: Space | Mapping[str, Space], mask_key: str = "is_present") -> None:
        self.space = space if isinstance(space, Space) else DictSpace(space)
        self.mask_key = mask_key

    def changed_leaves(self, space: Space) -> tuple[list[KeyPath], Routes]:
        routes: Routes = {}
        for path, target in self.space.leaves.items():
            leaf = space.leaves.get(path)
            is_vector = len(target.shape) == 1 and isinstance(target, BoxSpace)
            mask = np.full(target.shape if is_vector else (), leaf is not None)
            if leaf is None:
                routes[path] = Route(target, None, partial(_blank, target), is_padding=True)
            elif leaf.dtype != target.dtype or not (is_vector or leaf.shape == target.shape):
                raise ValueError(f"FillMissing: {describe_key(path)} is {leaf}, not {target}; cast or resize it first")
            elif is_vector:
                positions = _positions(leaf, target, path)
                mask = positions >= 0
                routes[path] = Route(box_like(target, None, None), path, partial(_spread, positions))
            routes[self.mask_key, *path] = Route(BoxSpace(None, None, mask.shape, bool), None, partial(_constant, mask))
        return [path for path in routes if path in self.space.leaves and path in space.leaves], routes
