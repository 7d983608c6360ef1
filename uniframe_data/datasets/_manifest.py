"""The one file of a dataset that is ever replaced. It says how much of every other file counts."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ..common import CorruptDataError, UnknownFormatError, run_starts
from ..files import crc32, inside, read_json, replacing, writing
from ..storages import FileFormat

MANIFEST = "uniframe.json"
COLUMNS = "columns"
DATASET_FORMAT = FileFormat("uniframe", version=2, features={"edits": 2, "channels": 2})


def encode(manifest: dict[str, Any]) -> bytes:
    text = json.dumps({name: value for name, value in manifest.items() if name != "checksum"}, separators=(",", ":"))
    return f'{text[:-1]},"checksum":{crc32(text.encode())}}}'.encode()


def new_manifest(fps: float | None) -> dict[str, Any]:
    header = DATASET_FORMAT.header()
    return header | {"steps": 0, "episodes": {}, "fps": fps, "metadata": {}, "space": None, "columns": None}


def read_manifest(root: Path, name: str = MANIFEST) -> dict[str, Any]:
    """The caller calls `check_whole` once the errors that can say more have had their turn."""
    manifest = read_json(root / name)
    if manifest.get("format") != DATASET_FORMAT.name:
        raise UnknownFormatError("is no uniframe manifest", root / name)
    DATASET_FORMAT.check(manifest, root / name)
    return manifest


def data_root(root: Path, manifest: dict[str, Any]) -> Path:
    """The folder of the episodes and columns. Each compaction writes them to a new one."""
    return inside(root, str(manifest["folder"]), root / MANIFEST) if "folder" in manifest else root


def check_whole(manifest: dict[str, Any], path: Path) -> None:
    if not encode(manifest).endswith(f":{manifest.get('checksum')!r}}}".encode()):
        raise CorruptDataError("does not have its checksum: it is damaged, or was edited", path)


def splits_as_runs(splits: dict[str, list[int]]) -> dict[str, list[list[int]]]:
    """The optional entry `splits`: for each name, the start and the stop of each run of its episodes."""
    runs = {name: np.split(numbers, run_starts(np.array(numbers))[1:]) for name, numbers in splits.items()}
    return {name: [[int(run[0]), int(run[-1]) + 1] for run in runs[name]] for name in runs}


def splits_of(manifest: dict[str, Any], count: int) -> dict[str, list[int]]:
    """The episodes of each split, of the `count` that are there."""
    return {
        name: [number for start, stop in runs for number in range(count)[start:stop]]
        for name, runs in manifest.get("splits", {}).items()
    }


def publish(manifest: dict[str, Any], path: Path) -> None:
    with writing(path), replacing(path) as file:
        file.write(encode(manifest))
