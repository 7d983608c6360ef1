"""Which entries of a vector a transform is about."""

import operator
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from ..arrays import Array, Host
from ..backends import backend_of
from ..spaces import LeafSpace
from ._routed import numeric

# A position, a slice, or a declared name of a dimension or of a slice.
Dimension: TypeAlias = int | str | slice | range
Dimensions: TypeAlias = slice | str | Iterable[Dimension]


def kept_dimensions(dimensions: Dimensions) -> slice | list[Dimension]:
    """The argument as a transform keeps and saves it."""
    if isinstance(dimensions, slice):
        return dimensions
    items = [dimensions] if isinstance(dimensions, str) else dimensions
    return [part for item in items for part in (item if isinstance(item, range | list) else [item])]


def vector_size(space: LeafSpace) -> int:
    if not numeric(space).shape:
        raise ValueError("is a single number, which has no dimensions")
    return space.shape[-1]


def positions_in(space: LeafSpace, dimensions: slice | list[Dimension] | None) -> Host:
    """The positions on the last axis, in the order given. None stands for all."""
    size = vector_size(space)
    names = getattr(space, "names", None) or ()
    slices = getattr(space, "slices", None) or {}
    positions: list[int] = []
    for item in dimensions if isinstance(dimensions, list) else [dimensions or slice(None)]:
        if isinstance(item, slice):
            positions += range(size)[item]
        elif isinstance(item, str) and item in names:
            positions.append(names.index(item))
        elif isinstance(item, str) and item in slices:
            positions += range(*slices[item])
        elif not isinstance(item, str | range) and -size <= operator.index(item) < size:
            positions.append(operator.index(item) % size)
        else:
            raise ValueError(f"has no dimension {item!r} among its {size} {[*slices, *names] or ''}")
    return np.array(positions, int)


def distinct_positions_in(space: LeafSpace, dimensions: slice | list[Dimension] | None) -> Host:
    """As `positions_in`, for a transform that changes these entries, and so needs each just once."""
    positions = positions_in(space, dimensions)
    if not len(positions) or len(set(positions.tolist())) < len(positions):
        raise ValueError(f"is given the dimensions {positions.tolist()}; there must be some, and none twice")
    return positions


def slices_after(space: LeafSpace, origins: Host) -> dict[str, tuple[int, int]]:
    """The named slices that are still whole in a vector whose entries come from these positions."""
    listed = origins.tolist()
    kept = {}
    for name, (start, stop) in (getattr(space, "slices", None) or {}).items():
        at = listed.index(start) if start in listed else len(listed)
        if listed[at : at + stop - start] == list(range(start, stop)):
            kept[name] = at, at + stop - start
    return kept


def take_dimensions(values: Array, positions: Host) -> Array:
    """These positions of the last axis. Position -1 gives zeros."""
    backend = backend_of(values)
    size = values.shape[-1]
    if (positions < 0).any():
        values = backend.concatenate([values, backend.zeros((*values.shape[:-1], 1), values.dtype)], -1)
    positions = np.where(positions < 0, size, positions)
    if isinstance(values, np.ndarray):
        return values.take(positions, -1)
    if getattr(values, "requires_grad", False):  # A loss may be taken after an inverse.
        return values[..., backend.from_numpy(positions)]
    return backend.take_rows(values.swapaxes(0, -1), positions).swapaxes(0, -1)
