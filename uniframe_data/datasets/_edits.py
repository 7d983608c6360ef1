"""The edits of a dataset: which stored rows its episodes are now, and what has been written over them.

An edit changes no stored row. It appends one line to a log, and keeps the manifest that it replaces, which still
describes the revision before it.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..common import CorruptDataError, Parts, Rows
from ..files import Extent, Folder, SourceFile, crc32
from ._manifest import check_whole, data_root, read_manifest

FOLDER = "edits"
LOG = "edits/log.jsonl"


class Piece(NamedTuple):
    """Steps of a stored episode that are an episode now, and the entries of its metadata that were set, as JSON."""

    start: int
    stop: int
    metadata: dict[str, Any]


class Layout(NamedTuple):
    """For each episode: the stored episode that it is from, its first stored row, and its length."""

    origins: Rows
    starts: Rows
    lengths: Rows


class Coverage(NamedTuple):
    """The stored rows that a key which was added later has, as runs in the order of its own rows."""

    starts: Rows
    lengths: Rows

    def own_rows(self, rows: Rows, parts: Parts) -> Rows:
        """Its rows for these stored rows, and -1 for those that it lacks. `parts` is `Parts(lengths)`."""
        runs = self.starts.searchsorted(rows, "right") - 1
        offsets = rows - self.starts[runs]
        return np.where((runs >= 0) & (offsets < self.lengths[runs]), parts.starts[runs] + offsets, -1)


def revision_of(manifest: dict[str, Any]) -> int:
    return int(manifest.get("edits", {}).get("revision", 0))


def revision_name(revision: int) -> str:
    return f"{FOLDER}/{revision:06d}.json"


def manifest_at(root: Path, manifest: dict[str, Any], revision: int) -> dict[str, Any]:
    """The manifest as it was just before the edit that ended this revision."""
    first = int(manifest.get("edits", {}).get("first", 0))
    if not first <= revision <= revision_of(manifest):
        gone = "; it was compacted away" if 0 <= revision < first else ""
        raise ValueError(f"{root} has the revisions {first} to {revision_of(manifest)}, not {revision}{gone}")
    if revision == revision_of(manifest):
        return manifest
    folder = data_root(root, manifest)
    earlier = read_manifest(folder, revision_name(revision))
    check_whole(earlier, folder / revision_name(revision))
    return earlier


def read_records(folder: Folder, manifest: dict[str, Any]) -> list[dict[str, Any]]:
    """A record for each edit since the last compaction, oldest first."""
    state = manifest.get("edits", {})
    if not state.get("bytes"):
        return []
    file: SourceFile = folder.source(LOG, state["bytes"])
    text = file.read()
    if crc32(text) != state["checksum"]:
        raise CorruptDataError("does not have its checksum", file.path)
    return list(map(json.loads, text.splitlines()))


class Edits:
    """All the records, applied to stored episodes of these `lengths`. Keys go by their folders' fixed names."""

    def __init__(self, records: list[dict[str, Any]], lengths: Rows) -> None:
        self.stored = Parts(lengths)
        self.pieces: dict[int, list[Piece]] = {}
        self.spans: dict[str, list[tuple[int, int, Any]]] = {}
        self.coverage: dict[str, Coverage] = {}
        self.extents: list[Extent] = []
        for record in records:
            self._apply(record)

    def _apply(self, record: dict[str, Any]) -> None:
        count = record["stored_episodes"]
        for folder, has_rows in record.get("added", {}).items():
            _, starts, lengths = self.layout(count if has_rows else 0)
            appended_from = int(self.stored.lengths[:count].sum())
            appended = self.stored.total - appended_from
            self.coverage[folder] = Coverage(np.append(starts, appended_from), np.append(lengths, appended))
        for origin, pieces in record.get("episodes", {}).items():
            self.pieces[int(origin)] = [Piece(*piece) for piece in pieces]
        for folder, spans in record.get("spans", {}).items():
            self.spans.setdefault(folder, []).extend(spans)
        self.extents += [Extent(*extent) for extent in record.get("extents", ())]

    def layout(self, count: int | None = None) -> Layout:
        """The episodes that are made of the first `count` stored ones, by default of all."""
        counts = np.ones(len(self.stored) if count is None else count, np.int64)
        changed = {origin: pieces for origin, pieces in sorted(self.pieces.items()) if origin < len(counts)}
        counts[list(changed)] = list(map(len, changed.values()))
        origins = np.arange(len(counts)).repeat(counts)
        starts = self.stored.starts[origins]
        lengths = self.stored.lengths[origins]
        is_changed = np.isin(origins, list(changed))
        bounds = np.array([piece[:2] for pieces in changed.values() for piece in pieces], np.int64).reshape(-1, 2)
        starts[is_changed] += bounds[:, 0]
        lengths[is_changed] = bounds[:, 1] - bounds[:, 0]
        return Layout(origins, starts, lengths)

    def pieces_of(self, origin: int) -> list[Piece]:
        return self.pieces.get(origin, [Piece(0, int(self.stored.lengths[origin]), {})])
