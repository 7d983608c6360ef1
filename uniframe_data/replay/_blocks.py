"""A saved buffer's files: a manifest, and the blocks that it lists. A block never changes; a save replaces it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface import DictSpace, Space
from uniframe_interface.arrays import Host, KeyPath, as_dtype

from ..common import CorruptDataError, UniframeError, UnknownFormatError
from ..datasets import check_whole
from ..files import SourceFile, crc32, inside, read_json
from ..storages import FileFormat, StorageSpec, TensorStorage, spec_from_plain
from ._index import StepIndex
from ._slots import Slots

MANIFEST = "replay.json"
BLOCKS = "blocks"
SEGMENTS = "segments"
# A key whose storage is a user's class that can overwrite is saved as plain rows, and not in segments.
PLAIN_ROWS = "plain rows of a user's storage"
# Keys have roles under names of their own, or further keys lie in the frames.
OWN_KEYS = "roles and shared keys"
_NAME = "uniframe replay"
REPLAY_FORMAT = FileFormat(_NAME, version=2, features={PLAIN_ROWS: 2, OWN_KEYS: 2})


def read_manifest(root: Path) -> dict[str, Any]:
    manifest = read_json(root / MANIFEST)
    if manifest.get("format") != _NAME:
        raise UnknownFormatError("is no manifest of a saved buffer", root / MANIFEST)
    REPLAY_FORMAT.check(manifest, root / MANIFEST)
    check_whole(manifest, root / MANIFEST)
    return manifest


def block_file(root: Path, block: list[Any]) -> SourceFile:
    """`block` is a name, a size and a checksum."""
    file = SourceFile.at(inside(root / BLOCKS, block[0], root / MANIFEST))
    if file.size != block[1]:
        short = "is cut short: it " if file.size < block[1] else ""
        raise CorruptDataError(f"{short}has {file.size} bytes of {block[1]}", file.path)
    return file


def checked(data: Any, block: list[Any], file: SourceFile) -> Any:
    if crc32(data) != block[2]:
        raise CorruptDataError("does not have its checksum", file.path)
    return data


def read_block(root: Path, block: list[Any]) -> bytes:
    file = block_file(root, block)
    return checked(file.read(), block, file)


def read_array(root: Path, entry: Mapping[str, Any]) -> Host:
    return np.frombuffer(read_block(root, entry["block"]), as_dtype(entry["dtype"])).reshape(entry["shape"]).copy()


def spans_of(entry: Mapping[str, Any]) -> Iterator[tuple[int, int, list[Any]]]:
    """The first row, the end and the block of each part of a saved column."""
    starts = range(0, entry["rows"], entry["block_rows"])
    for start, block in zip(starts, entry["blocks"], strict=True):
        yield start, min(start + entry["block_rows"], entry["rows"]), block


def index_columns(index: StepIndex) -> dict[str, Slots]:
    """The index's tables that have a row for each slot, by their names in the manifest."""
    tables = {"steps": index.steps} | ({"refs": index.refs} if index.refs.size else {})
    return {name: Slots(TensorStorage(table), len(table)) for name, table in tables.items()}


def index_tables(index: StepIndex) -> dict[str, Host]:
    """The index's small tables, which are saved whole."""
    return {"head": index.head, "streams": index.streams, "tails": index.tails, "last": index.last}


def saved_space(manifest: Mapping[str, Any]) -> tuple[DictSpace, dict[KeyPath, StorageSpec]]:
    space = Space.from_json(manifest["space"])
    if not isinstance(space, DictSpace):
        raise ValueError("a step is no dict")
    return space, dict(zip(space.leaves, map(spec_from_plain, manifest["storages"]), strict=True))


def check_pickle_allowed(root: Path, spaces: Mapping[KeyPath, Space], allow_pickle: bool) -> None:
    for path, space in spaces.items():
        if space.type_name == "object" and not allow_pickle:
            cause = "holds pickled objects, which can run any code; pass allow_pickle=True if you trust the data"
            raise UniframeError(cause, root, "/".join(path))
