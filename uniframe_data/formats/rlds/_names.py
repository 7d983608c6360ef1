"""Which split and which shard a file's name stands for."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ...common import some_of
from ...files import children, files_below
from .._base import OpenRequest

_USUAL_NAME = re.compile(r"(?P<stem>.*-.+)\.tfrecord-(?P<number>\d+)(?:-of-(?P<total>\d+))?")
USUAL_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


class Split(NamedTuple):
    """What `dataset_info.json` says of a split: the episodes in each shard, and how the shards are named."""

    lengths: list[int]
    template: str = USUAL_TEMPLATE


class ShardFile(NamedTuple):
    """A file of records. `total` is the number of shards that its name states, or 0."""

    path: Path
    split: str
    number: int
    total: int


def _split_of(stem: str, dataset: str, declared: Mapping[str, Split]) -> str:
    """The name of the dataset and that of the split may both have hyphens."""
    own = stem.removeprefix(f"{dataset}-")
    if own != stem:
        return own
    fitting = [split for split in declared if stem.endswith(f"-{split}")]
    return max(fitting, key=len, default=stem.rpartition("-")[2])


def _pattern(template: str, split: str) -> re.Pattern[str]:
    fields = {
        "{DATASET}": "[^/]+",
        "{SPLIT}": re.escape(split),
        "{FILEFORMAT}": "tfrecord",
        "{SHARD_INDEX}": r"(?P<number>\d+)",
        "{NUM_SHARDS}": r"(?P<total>\d+)",
    }
    pieces = re.split(r"(\{\w+\})", template.replace("{SHARD_X_OF_Y}", "{SHARD_INDEX}-of-{NUM_SHARDS}"))
    pattern = ""
    for piece in pieces:
        pattern += fields.get(piece) or re.escape(piece)
        if piece in ("{SHARD_INDEX}", "{NUM_SHARDS}"):
            fields[piece] = r"\d+"  # A pattern names each group once.
    return re.compile(pattern)


def _shard_file(path: Path, split: str, match: re.Match[str]) -> ShardFile:
    numbers = match.groupdict()
    return ShardFile(path, split, int(numbers.get("number") or 0), int(numbers.get("total") or 0))


def _candidates(root: Path, dataset: str, declared: Mapping[str, Split]) -> list[ShardFile]:
    patterns = {name: _pattern(split.template, name) for name, split in declared.items()}
    unusual = [name for name, split in declared.items() if split.template != USUAL_TEMPLATE]
    found = {}
    for name, _ in children(root):
        match = _USUAL_NAME.fullmatch(name)
        if match:
            found[name] = _shard_file(root / name, _split_of(match["stem"], dataset, declared), match)
    for path in files_below(root) if unusual else ():
        name = "/".join(path.parts[len(root.parts) :])
        for split in sorted(unusual, key=len):  # The longest name that fits is the last.
            match = patterns[split].fullmatch(name)
            if match:
                found[name] = _shard_file(path, split, match)
    return list(found.values())


def find_shards(request: OpenRequest, dataset: str, declared: Mapping[str, Split]) -> dict[str, dict[int, ShardFile]]:
    """The files of each split by number. Those that an earlier build left behind are named in a note."""
    by_split: dict[str, list[ShardFile]] = {}
    for file in _candidates(request.path, dataset, declared):
        by_split.setdefault(file.split, []).append(file)
    found: dict[str, dict[int, ShardFile]] = {}
    for split, files in by_split.items():
        count = len(declared[split].lengths) if split in declared else 0
        current = [file for file in files if file.total == count] or files
        own = [file for file in current if file.path.name.startswith(f"{dataset}-")] or current
        found[split] = {file.number: file for file in own}
        left_out = [file.path.name for file in files if found[split].get(file.number) is not file]
        if left_out:
            request.note(f"{some_of(left_out, 3)} are not the declared shards of the split {split!r}, and are left out")
    return found
