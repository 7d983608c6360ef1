"""Tells whether a destination holds the beginning of this conversion, or of another."""

import hashlib
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from uniframe_interface.arrays import KeyPath, describe_key
from uniframe_interface.backends import to_host

from ..batches import Batch, first_origin, read_leaves
from ..common import DataWarning, PathTakenError, spans
from ..datasets import MANIFEST, read_manifest
from ..files import absolute, as_bytes, is_url
from ..formats import open_to_inspect
from ..storages import to_bytes
from ._sources import Source

_SMALL_ROW_BYTES = 4096


def fingerprint(batch: Batch, sources: Sequence[Source], settings: object) -> str:
    """Tells whether a conversion is the one that was begun: the same files, settings, episodes and sampled rows."""
    paths = [str(source if is_url(source) else absolute(source)) for source in sources if not isinstance(source, Batch)]
    digest = hashlib.sha256(repr((paths, settings, batch.space.to_json())).encode())
    digest.update(as_bytes(batch.episodes.lengths))
    small = batch.exclude(*(p for p, leaf in batch.space.leaves.items() if leaf.row_bytes > _SMALL_ROW_BYTES))
    for part, rows in ((batch, np.array([0, len(batch) - 1])), (small, batch.episodes.starts)):
        for at in spans(0, len(rows), part.space):
            for path, values in read_leaves(part, rows[at]).items():
                leaf = part.space.leaves[path]
                if leaf.type_name != "object":
                    digest.update(b"".join(to_bytes(leaf, np.asarray(values))))
    return digest.hexdigest()[:32]


def _is_cheap_to_compare(source: Batch, path: KeyPath) -> bool:
    """Small keys are, unless they are computed, which is the work that resuming saves."""
    leaf = source.space.leaves[path]
    return leaf.row_bytes <= _SMALL_ROW_BYTES and leaf.type_name != "object" and first_origin(source, path) is not None


def fingerprint_of_export(batch: Batch, sources: Sequence[Source], settings: object) -> str:
    """As `fingerprint`, with all rows of the small stored keys, and the episodes' metadata."""
    digest = hashlib.sha256(fingerprint(batch, sources, (settings, batch.metadata)).encode())
    small = batch.select(*(path for path in batch.space.leaves if _is_cheap_to_compare(batch, path)))
    for rows in spans(0, len(small), small.space):
        for path, values in read_leaves(small, rows).items():
            digest.update(b"".join(to_bytes(small.space.leaves[path], to_host(values))))
    for episode in range(len(batch.episodes)):
        digest.update(repr(batch.episodes.metadata(episode)).encode(errors="replace"))
    return digest.hexdigest()[:32]


def check_rows_so_far(source: Batch, root: Path, job: str, exact: set[KeyPath]) -> None:
    """Refuses to go on if the source was edited since an earlier run. It compares the small keys among `exact`."""
    manifest = read_manifest(root) if (root / MANIFEST).exists() else {}
    if "edits" in manifest or not manifest.get("steps") or manifest.get("conversion", {}).get("job") != job:
        return
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # It says that it is unfinished.
        written = open_to_inspect(root)
    paths = [path for path in source.space.leaves if path in exact and _is_cheap_to_compare(source, path)]
    if not paths:
        return
    source = source.select(*paths)
    written = written.select(*paths)
    for rows in spans(0, len(written), written.space):
        before = read_leaves(written, rows)
        now = read_leaves(source, rows)
        for path in paths:
            leaf = source.space.leaves[path]
            if b"".join(to_bytes(leaf, before[path])) != b"".join(to_bytes(leaf, to_host(now[path]))):
                cause = f"holds a conversion of this source from before {describe_key(path)} changed"
                raise PathTakenError(f"{cause}; choose another path", root)
