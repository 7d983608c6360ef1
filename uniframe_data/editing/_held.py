"""A native dataset that no one else may write to for now."""

import os
import shutil
from pathlib import Path
from typing import Any

from ..batches import Batch
from ..common import MissingFileError, UnknownFormatError, WriteError
from ..datasets import (
    COLUMNS,
    DATASET_FORMAT,
    EDITS_FOLDER,
    EPISODES_FOLDER,
    MANIFEST,
    Edits,
    EpisodeLog,
    check_whole,
    data_root,
    publish,
    read_manifest,
    read_records,
)
from ..files import Access, Folder, PathLike, absolute, claim_for_writing, is_url, remove_unfinished, writing
from ..formats import open_to_inspect

GENERATION = "compacted-"


def native_root(path: PathLike) -> Path:
    root = Path(str(path)) if is_url(path) else absolute(path)
    if not is_url(path) and not root.exists():
        raise MissingFileError("there is no such file or directory", root)
    if is_url(path) or not (root / MANIFEST).exists():
        advice = "convert it with link=True to get one, for the cost of its numbers"
        raise UnknownFormatError(f"only a native dataset on a local disk can be edited; {advice}", path)
    return root


class Held:
    """The dataset as it is while this holds the writer's claim. `release` ends that."""

    def __init__(self, path: PathLike) -> None:
        self.root = native_root(path)
        self._claim = claim_for_writing(self.root)
        try:
            self._read()
            self.remove_leftovers()
        except BaseException:
            self.release()
            raise

    def _read(self) -> None:
        self.manifest = read_manifest(self.root)
        check_whole(self.manifest, self.root / MANIFEST)
        self.folder = Folder(Access(data_root(self.root, self.manifest), in_dataset=True, is_edited=True))
        self.log = EpisodeLog(self.folder, self.manifest["episodes"])
        if len(self.log) < self.manifest.get("conversion", {}).get("episodes", 0):
            raise WriteError("its conversion has not finished; run it again first", self.root)
        if "channels" in self.manifest:
            raise WriteError("has channels at their own rates; convert it to get rows that can be edited", self.root)
        if self.manifest["columns"] is None:
            raise WriteError("has nothing in it to change", self.root)
        self.edits = Edits(read_records(self.folder, self.manifest), self.log.lengths())
        self.layout = self.edits.layout()

    @property
    def state(self) -> dict[str, Any]:
        """The manifest's entry `edits`."""
        unedited = {"revision": 0, "first": 0, "bytes": 0, "checksum": 0, "annotations": []}
        return self.manifest.get("edits") or unedited | {"folders": len(self.manifest["columns"]["state"]["parts"])}

    def open(self, **options: Any) -> Batch:
        return open_to_inspect(self.root, format="uniframe", **options)

    def publish(self, changes: dict[str, Any]) -> None:
        header = DATASET_FORMAT.header(["edits"])
        publish(self.manifest | header | changes, self.root / MANIFEST)

    def remove_leftovers(self) -> None:
        """Removes what the manifest on disk has no part in: what a killed job wrote, or what was compacted away."""
        self.manifest = read_manifest(self.root)
        current = data_root(self.root, self.manifest)
        unused = [path for path in self.root.glob(f"{GENERATION}*") if path != current]
        if current != self.root:
            unused += [self.root / name for name in (COLUMNS, EPISODES_FOLDER, EDITS_FOLDER)]
        for name in os.listdir(current / COLUMNS) if (current / COLUMNS).exists() else ():
            number = name.partition("-")[0]
            if number.isdecimal() and int(number) >= self.state["folders"]:
                unused.append(current / COLUMNS / name)
        with writing(self.root):
            remove_unfinished(self.root / MANIFEST)
            for path in filter(Path.exists, unused):
                shutil.rmtree(path)

    def release(self) -> None:
        self._claim.release()
