"""Where the metadata says that an episode's table and videos are."""

import itertools
import re
import string
from pathlib import Path
from typing import Any

from ...common import CorruptDataError, some_of
from ...files import inside
from .._base import OpenRequest
from ._meta import EPISODE_FILE, Meta
from ._values import as_whole

_USUAL = {
    ("v2", "data_path"): "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
    ("v2", "video_path"): "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    ("v3", "data_path"): "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
    ("v3", "video_path"): "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
}
_CHUNK_FIELDS = ("episode_chunk", "chunk_index", "chunk")
_FIELDS = {*_CHUNK_FIELDS, "file_index", "episode_index", "video_key"}


def files_by_episode(paths: list[Path]) -> dict[int, list[Path]]:
    """Files by the episode number in their names, for datasets whose path templates are wrong."""
    found: dict[int, list[Path]] = {}
    for path in paths:
        match = EPISODE_FILE.fullmatch(path.name)
        if match:
            found.setdefault(int(match[1]), []).append(path)
    return found


def pick_file(request: OpenRequest, declared: Path, found: list[Path], template: str) -> Path:
    if not found or declared in found or declared.exists():
        return declared
    if len(found) > 1:
        raise CorruptDataError(f"is missing, and any of {some_of(found)} could be meant", declared)
    request.note(f"{template} does not fit the files, which were found by their names")
    return found[0]


def _with_positions(template: str) -> str:
    """A v2 template that takes the episode, its chunk and the key by position, which is quicker to fill in."""
    positions = {"episode_index": 0, "file_index": 0, **dict.fromkeys(_CHUNK_FIELDS, 1), "video_key": 2}
    parts = []
    for text, name, spec, conversion in string.Formatter().parse(template):
        parts.append(text.replace("{", "{{").replace("}", "}}"))
        if name is not None:
            parts.append(f"{{{positions[name]}{'!' + conversion if conversion else ''}:{spec}}}")
    return "".join(parts)


class PathTemplate:
    """The `data_path` or the `video_path` of info.json. One that cannot be filled in gives way to the usual one."""

    def __init__(self, request: OpenRequest, meta: Meta, name: str) -> None:
        self._meta = meta
        self._name = name
        usual = _USUAL[meta.version[:2], name]
        self._template = meta.info.get(name) or usual
        fields = self._checked_fields()
        if fields is None:
            request.note(f"{name} {self._template!r:.100} cannot be filled in, so the usual one is used")
            self._template = usual
            fields = self._checked_fields()
        self._fields = fields or set()
        self._by_position = _with_positions(self._template)
        self._paths: dict[str, Path] = {}  # Many episodes share a file, and a path is slow to make.
        self._chunk_size = max(as_whole(meta.info.get("chunks_size")) or 1000, 1)

    def _checked_fields(self) -> set[str] | None:
        if not isinstance(self._template, str) or self._template.startswith("/"):
            return None
        try:
            parts = [(name, spec) for _, name, spec, _ in string.Formatter().parse(self._template) if name is not None]
        except ValueError:
            return None
        for name, spec in parts:
            # Only plain fields with short formats: str.format would also follow attributes and pad without limit.
            if not re.fullmatch(r"\w*", name) or not re.fullmatch(r"0?\d{0,2}[ds]?", spec or ""):
                raise self._unusable(f"unknown field {name!r}")
        fields = {name for name, _ in parts}
        return fields if fields <= _FIELDS else None

    def _unusable(self, cause: object) -> CorruptDataError:
        return CorruptDataError(f"cannot use {self._name} {self._template!r}: {cause}", self._meta.info_path)

    def names(self, episodes: list[int], key: str | None = None) -> list[str]:
        """The files of these episodes of a v2 dataset, below its root. Text is much quicker to make than paths."""
        chunks = [episode // self._chunk_size for episode in episodes]
        try:
            return list(map(self._by_position.format, episodes, chunks, itertools.repeat(key or "")))
        except ValueError as error:
            raise self._unusable(error) from None

    def path(self, episode: int, key: str | None = None) -> Path | None:
        """None if the table of episodes lacks a number that the template needs."""
        name = self._shared_file(episode, key) if self._meta.is_v3 else self.names([episode], key)[0]
        if name is None:
            return None
        if name not in self._paths:
            self._paths[name] = inside(self._meta.root, name, self._meta.info_path)
        return self._paths[name]

    def _shared_file(self, episode: int, key: str | None) -> str | None:
        values: dict[str, Any] = {"video_key": key or "", "episode_index": episode}
        entry = self._meta.episodes.get(episode, {})
        prefix = "data" if key is None else f"videos/{key}"
        values |= dict.fromkeys(_CHUNK_FIELDS, as_whole(entry.get(f"{prefix}/chunk_index")))
        values["file_index"] = as_whole(entry.get(f"{prefix}/file_index"))
        if any(values[field] is None for field in self._fields):
            return None
        try:
            return str(self._template.format(**values))
        except ValueError as error:
            raise self._unusable(error) from None
