"""Streams a Batch into an Arrow file, which the Dataset then maps."""

import secrets
from collections.abc import Iterable
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from uniframe_interface import RaggedSpace, Space, TextSpace
from uniframe_interface.arrays import KeyPath, Pattern, describe_key, match_leaves
from uniframe_interface.backends import to_host
from uniframe_interface.spaces import CompositeSpace

from ...batches import Batch, check_batch, origin_of, read_leaves
from ...common import PathTakenError, Rows, groups, spans
from ...files import PathLike, absolute, replacing, scratch_directory, writing
from ...storages import ImageStorage
from ...storages.arrow.tables import check_fits_arrow, encode_pictures, encoded_files, to_arrow


def _feature(space: Any, path: KeyPath, images: list[KeyPath]) -> Any:
    if isinstance(space, CompositeSpace):
        return {name: _feature(child, (*path, name), images) for name, child in space.children.items()}
    if path in images:
        if space.dtype != np.uint8 or len(space.shape) != 3 or space.shape[2] not in (3, 4):
            raise ValueError(f"{describe_key(path)} is {space.summary()}, which is no RGB or RGBA picture")
        return datasets.Image()
    check_fits_arrow(path, space)
    rank = len(space.shape)
    is_ragged = isinstance(space, RaggedSpace)
    if 2 <= rank <= 5 and not space.dtype.hasobject and all(space.shape):
        return getattr(datasets, f"Array{rank}D")(space.shape, space.dtype.name)
    if is_ragged:  # An array type cannot lie in a list.
        feature = datasets.Value(space.element.dtype.name)
        for size in space.element.shape[::-1]:
            feature = datasets.List(feature, size if len(space.element.shape) == 1 and size else -1)
    else:
        feature = datasets.Value("string" if isinstance(space, TextSpace) else space.dtype.name)
    for size in (*space.shape, *[0] * is_ragged)[::-1]:
        feature = datasets.List(feature, size if rank == 1 and size else -1)
    return feature


def _pictures(batch: Batch, path: KeyPath, rows: Rows) -> Any:
    items = []
    for _, positions in groups(batch.episodes.parts.find(rows)):
        stored, stored_rows = origin_of(batch, path, rows[positions]) or (None, rows)
        files = stored.encoded_pictures(stored_rows) if isinstance(stored, ImageStorage) else None
        if files is not None:
            items += files
        else:
            items += encode_pictures(to_host(read_leaves(batch.select(path), rows[positions])[path]), "png")
    return encoded_files(items)


def _nested(space: Space, kind: Any, arrays: dict[KeyPath, Any], path: KeyPath) -> Any:
    if not isinstance(space, CompositeSpace):
        return kind.wrap_array(arrays[path]) if isinstance(kind, pa.ExtensionType) else arrays[path]
    children = [_nested(space.children[field.name], field.type, arrays, (*path, field.name)) for field in kind]
    return pa.StructArray.from_arrays(children, fields=list(kind))


def to_hf_dataset(
    batch: Batch, path: PathLike | None = None, *, images: Pattern | Iterable[Pattern] | None = None
) -> datasets.Dataset:
    """Writes the rows of a Batch to an Arrow file, a few megabytes at a time.

    Episodes are not kept, so add `episode_index` with `with_indices()` first.

    Args:
        batch: The dataset or view.
        path: A new file. By default it is a temporary one, which ends with the process.
        images: The keys that become `Image` columns, without loss. By default, those that the source declares as RGB.

    Returns:
        A Hugging Face Dataset over that file.

    Raises:
        FileExistsError: If the file is there already.

    Examples:
        >>> to_hf_dataset(ud.open_dataset("demo", keys=["action"]).with_indices()).column_names
        ['action', 'episode_index', 'step_index']
    """
    leaves = check_batch(batch).space.leaves
    if not isinstance(batch.space, CompositeSpace):
        raise TypeError("a Dataset has named columns; put the array in a dict")
    declared = [key for key, leaf in leaves.items() if getattr(leaf, "kind", None) == "rgb" and leaf.dtype == np.uint8]
    shown = [key for key in declared if len(leaves[key].shape) == 3] if images is None else match_leaves(leaves, images)
    schema = datasets.Features(_feature(batch.space, (), shown)).arrow_schema
    target = scratch_directory("datasets") / f"{secrets.token_hex(8)}.arrow" if path is None else absolute(path)
    if target.exists():
        raise PathTakenError("holds data already; choose another path", target)
    plain = batch.exclude(*shown)
    with writing(target), replacing(target) as file, pa.ipc.new_stream(file, schema) as writer:
        for rows in spans(0, len(batch), batch.space):
            arrays = {key: to_arrow(to_host(values), leaves[key]) for key, values in read_leaves(plain, rows).items()}
            arrays |= {key: _pictures(batch, key, rows) for key in shown}
            columns = _nested(batch.space, pa.struct(schema), arrays, ()).flatten()
            writer.write_batch(pa.record_batch(columns, schema=schema))
    return datasets.Dataset.from_file(str(target))
