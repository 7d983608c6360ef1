"""A saved buffer's files: a manifest, and the blocks that it lists. A block never changes; a save replaces it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace, DictSpace, Space
from uniframe_interface.arrays import Host, KeyPath, as_dtype

from ..common import CorruptDataError, UniframeError, UnknownFormatError
from ..datasets._manifest import check_whole
from ..files import SourceFile, crc32, inside, read_json
from ..storages._persist import check_version, spec_from_plain
from ..storages._spec import StorageSpec
from ._columns import Column, PackedColumn
from ._ledger import Ledger

MANIFEST, BLOCKS, SEGMENTS = "replay.json", "blocks", "segments"
FORMAT_NAME = "uniframe replay"


def read_manifest(root: Path) -> dict[str, Any]:
    manifest = read_json(root / MANIFEST)
    if manifest.get("format") != FORMAT_NAME:
        raise UnknownFormatError("is no manifest of a saved buffer", root / MANIFEST)
    check_version(manifest, root / MANIFEST)
    check_whole(manifest, root / MANIFEST)
    return manifest


def block_file(root: Path, block: list[Any]) -> SourceFile:
    """`block` is a name, a size and a checksum."""
    file = SourceFile.at(inside(root / BLOCKS, block[0], root / MANIFEST))
    if file.size != block[1]:
        raise CorruptDataError(
            f"{'is cut short: it ' * (file.size < block[1])}has {file.size} bytes of {block[1]}", file.path
        )
    return file


def checked(data: Any, block: list[Any], file: SourceFile) -> Any:
    if crc32(data) != block[2]:
        raise CorruptDataError("does not have its checksum", file.path)
    return data


def read_block(root: Path, block: list[Any]) -> bytes:
    return checked((file := block_file(root, block)).read(), block, file)


def read_array(root: Path, entry: Mapping[str, Any]) -> Host:
    return np.frombuffer(read_block(root, entry["block"]), as_dtype(entry["dtype"])).reshape(entry["shape"]).copy()


def spans_of(entry: Mapping[str, Any]) -> Iterator[tuple[int, int, list[Any]]]:
    starts = range(0, entry["rows"], entry["block_rows"])
    for start, block in zip(starts, entry["blocks"], strict=True):
        yield start, min(start + entry["block_rows"], entry["rows"]), block


class _Bytes:
    def __init__(self, table: Host) -> None:
        self.rows = np.ndarray((len(table), table[:1].nbytes), np.uint8, table)


def ledger_columns(ledger: Ledger) -> dict[str, Column]:
    """The ledger's tables that have a row for each slot."""
    tables = {"steps": ledger.steps} | ({"refs": ledger.refs} if ledger.refs.size else {})
    return {
        name: PackedColumn(BoxSpace(None, None, table.shape[1:], table.dtype), len(table), _Bytes(table), "rows", 0)
        for name, table in tables.items()
    }


def saved_space(manifest: Mapping[str, Any]) -> tuple[DictSpace, dict[KeyPath, StorageSpec]]:
    if not isinstance(space := Space.from_json(manifest["space"]), DictSpace):
        raise ValueError("a step is no dict")
    return space, dict(zip(space.leaves, map(spec_from_plain, manifest["storages"]), strict=True))


def check_pickle_allowed(root: Path, spaces: Mapping[KeyPath, Space], allow_pickle: bool) -> None:
    for path, space in spaces.items():
        if space.type_name == "object" and not allow_pickle:
            cause = "holds pickled objects, which can run any code; pass allow_pickle=True if you trust the data"
            raise UniframeError(cause, root, "/".join(path))
