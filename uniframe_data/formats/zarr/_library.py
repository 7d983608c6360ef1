"""Decodes with the zarr package the arrays that the built-in reader does not know.

The package sees one chunk's file at a time, as an array of one chunk in memory. So the rules for missing, remote and
changed files are those of every other array.
"""

import json
import warnings
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host

from ...common import UnknownFormatError
from ._description import Description


def _open(stated: dict[str, Any], chunk: tuple[int, ...], data: bytes | None) -> Any:
    import zarr
    from zarr.core.buffer import default_buffer_prototype

    one_chunk = stated | {"shape": chunk, "chunk_key_encoding": {"name": "default"}, "attributes": {}}
    files = {"zarr.json": json.dumps(one_chunk).encode()}
    if data is not None:
        files["/".join(["c", *"0" * len(chunk)])] = data
    buffers = {name: default_buffer_prototype().buffer.from_bytes(content) for name, content in files.items()}
    with warnings.catch_warnings():  # Its remarks on slow and unspecified codecs are for whoever writes the array.
        warnings.filterwarnings("ignore", module="(zarr|numcodecs)")
        warnings.filterwarnings("ignore", "Combining a `sharding_indexed`|Numcodecs codecs are not")
        return zarr.open_array(zarr.storage.MemoryStore(buffers, read_only=True), mode="r", zarr_format=3)


def check_decodable(stated: dict[str, Any], description: Description, origin: str) -> None:
    """Raises an error that names the package if it is absent, too old for format 3, or lacks a codec itself."""
    if "pickle" in json.dumps(stated["codecs"]):
        raise UnknownFormatError("it has the codec 'pickle', which could run any code, and is not read", origin)
    try:
        _open(stated, description.chunk, None)
    except ImportError as error:
        cause = f"it has {description.unknown}; install the package zarr, version 3 or later ({error})"
        raise UnknownFormatError(cause, origin) from None
    except Exception as error:  # Each codec has errors of its own.
        cause = f"it has {description.unknown}, which the zarr package cannot read either: {error}"
        raise UnknownFormatError(cause, origin) from None


def decode_file(stated: dict[str, Any], description: Description, data: bytes | None) -> Host:
    """The chunk that a file holds, or the fill value if there is no file."""
    return np.asarray(_open(stated, description.chunk, data)[...]).astype(description.dtype, copy=False)
