"""The revisions of a native dataset."""

from pathlib import Path
from typing import NamedTuple

from ..datasets import data_root, read_manifest, read_records, revision_of
from ..files import Access, Folder


class Revision(NamedTuple):
    """A revision that can be opened, and when and by what changes it was made. The oldest has no time."""

    number: int
    time: float | None
    summary: str


def revisions_of(root: Path) -> list[Revision]:
    manifest = read_manifest(root)
    records = read_records(Folder(Access(data_root(root, manifest), read_only=True)), manifest)
    first = revision_of(manifest) - len(records)
    later = [Revision(number, record["time"], record["summary"]) for number, record in enumerate(records, first + 1)]
    return [Revision(first, None, "as compacted" if first else "as first written"), *later]
