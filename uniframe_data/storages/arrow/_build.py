"""numpy arrays as Arrow arrays, with no loop over rows for numbers."""

from typing import Any

import numpy as np
import pyarrow as pa

from uniframe_interface import RaggedSpace, TextSpace
from uniframe_interface.arrays import Host, KeyPath, describe_key, is_extended
from uniframe_interface.image_codecs import encode
from uniframe_interface.spaces import LeafSpace

from ...common import run_parallel

ENCODED = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def check_fits_arrow(path: KeyPath, leaf: LeafSpace) -> None:
    element = leaf.element if isinstance(leaf, RaggedSpace) else leaf
    is_odd = element.dtype.hasobject or element.dtype.kind == "c" or is_extended(element.dtype)
    if is_odd and not isinstance(leaf, TextSpace):
        raise ValueError(f"{describe_key(path)} is {leaf.summary()}, which Arrow cannot hold; cast it, or leave it out")


def _lists(entries: Any, lengths: Host) -> Any:
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)).astype(np.int32), entries)


def to_arrow(values: Host, leaf: LeafSpace) -> Any:
    """A vector is a list of fixed size, and anything of a higher rank is nested lists, as Hugging Face has them."""
    flat = values.reshape(-1)
    if isinstance(leaf, RaggedSpace):
        entries = np.concatenate([leaf.element.blank_rows(0), *map(np.asarray, flat)])
        array = _lists(to_arrow(entries, leaf.element), np.array(list(map(len, flat)), np.int64))
    else:
        array = pa.array(flat, pa.string() if isinstance(leaf, TextSpace) else None)
    if values.ndim == 2 and values.shape[1]:
        return pa.FixedSizeListArray.from_arrays(array, values.shape[1])
    for axis in range(values.ndim - 1, 0, -1):
        array = _lists(array, np.full(np.prod(values.shape[:axis]), values.shape[axis]))
    return array


def encoded_files(items: list[Any]) -> Any:
    return pa.StructArray.from_arrays(
        [pa.array(map(bytes, items), pa.binary()), pa.nulls(len(items), pa.string())], fields=ENCODED
    )


def encode_pictures(pixels: Host, format: str) -> list[bytes]:
    items = [b""] * len(pixels)
    run_parallel(lambda row: items.__setitem__(row, encode(pixels[row], format, 100)), range(len(pixels)))
    return items
