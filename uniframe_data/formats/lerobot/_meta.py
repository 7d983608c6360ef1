"""The files under `meta/`, which are hints: the rows and the videos are checked against them."""

import functools
import math
import re
import string
from pathlib import Path
from typing import Any, TypeGuard

from ..._errors import CorruptDataError, UnknownFormatError
from ...files._json import read_json, read_json_lines
from ...files._source import SourceFile, inside, walk
from ...storages.arrow._file import opened

_VERSIONS = ("v2.0", "v2.1", "v3.0")
_DEFAULT_TEMPLATES = {
    ("v2", "data_path"): "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
    ("v2", "video_path"): "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    ("v3", "data_path"): "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
    ("v3", "video_path"): "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
}


def is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _read_table(path: Path) -> list[dict[str, Any]]:
    with opened(SourceFile.at(path)) as table:
        return table.read([name for name in table.schema.names if not name.startswith("stats/")]).to_pylist()


def _by_number(rows: list[dict[str, Any]], field: str, path: Path) -> dict[int, dict[str, Any]]:
    found: dict[int, dict[str, Any]] = {}
    for row in rows:
        number = row.get(field)
        if not is_number(number) or number != int(number):
            raise CorruptDataError(f"has an entry with no whole {field}: {row!r:.80}", path)
        if found.setdefault(int(row[field]), row) != row:
            raise CorruptDataError(f"has two different entries for {field} {number}", path)
    return found


class Meta:
    def __init__(self, root: Path) -> None:
        self.root, self.info_path = root, root / "meta" / "info.json"
        self.info = read_json(self.info_path)
        self.version = self.info.get("codebase_version")
        if self.version not in _VERSIONS:
            cause = f"has the LeRobot version {self.version!r}; the known ones are {', '.join(_VERSIONS)}"
            raise UnknownFormatError(cause, self.info_path)
        self.is_v3 = self.version == "v3.0"
        if (layout := self.info.get("storage_format")) not in (None, "lerobot"):
            raise UnknownFormatError(
                f"has the storage layout {layout!r}; only parquet with MP4 is known", self.info_path
            )
        self.features: dict[str, dict[str, Any]] = self.info.get("features", {})
        if not isinstance(self.features, dict) or not all(isinstance(f, dict) for f in self.features.values()):
            raise CorruptDataError("'features' must map each key to an object", self.info_path)
        fps = self.info.get("fps")
        self.fps: float | None = fps if is_number(fps) and fps > 0 else None

    @functools.cached_property
    def episodes(self) -> dict[int, dict[str, Any]]:
        if self.is_v3:
            path = self.root / "meta" / "episodes"
            rows = [row for file in walk(path, ".parquet") for row in _read_table(file)]
        else:
            path = self.root / "meta" / "episodes.jsonl"
            rows = read_json_lines(path) if path.exists() else []
        return _by_number(rows, "episode_index", path)

    @functools.cached_property
    def tasks(self) -> tuple[dict[int, str], Path]:
        """The text of each task_index, and the file that it is from."""
        paths = [self.root / "meta" / name for name in ("tasks.parquet", "tasks.jsonl")]
        path = next((path for path in (paths if self.is_v3 else paths[::-1]) if path.exists()), None)
        if path is None:
            return {}, paths[not self.is_v3]
        rows = _read_table(path) if path.suffix == ".parquet" else read_json_lines(path)
        texts: dict[int, Any] = {}
        for number, row in _by_number(rows, "task_index", path).items():
            # The text is a pandas index, which older releases left unnamed.
            texts[number] = row.get("task", row.get("__index_level_0__"))
            if not isinstance(texts[number], str) or not 0 <= number < 1 << 63:
                raise CorruptDataError(f"has no text for task_index {number}", path)
        return texts, path

    def splits(self) -> dict[str, range]:
        if not isinstance(declared := self.info.get("splits") or {}, dict):
            raise CorruptDataError(f"'splits' must map each name to a range, but is {declared!r:.40}", self.info_path)
        spans = {name: re.fullmatch(r"(\d+):(\d+)", str(text)) for name, text in declared.items()}
        return {name: range(int(span[1]), int(span[2])) for name, span in spans.items() if span}

    def settings(self, key: str) -> dict[str, Any]:
        feature = self.features.get(key, {})
        parts = [feature.get("video_info"), feature.get("info")]
        return {name: value for part in parts if isinstance(part, dict) for name, value in part.items()}

    def names(self, key: str, shape: tuple[int, ...]) -> list[str] | None:
        """The declared names of a key's dimensions, if there is one for each."""
        names = self.features.get(key, {}).get("names")
        if isinstance(names, dict):
            names = [name for group in names.values() if isinstance(group, list) for name in group]
        if isinstance(names, list) and len(names) == 1 and isinstance(names[0], list):
            names = names[0]
        if isinstance(names, list) and len(shape) <= 1 and len(names) == math.prod(shape):
            return [str(name) for name in names]
        return None

    def path(self, template_name: str, episode: int, key: str | None = None) -> Path | None:
        """Where the metadata says that an episode's table or video is, if it says so."""
        template = self.info.get(template_name) or _DEFAULT_TEMPLATES[str(self.version)[:2], template_name]
        values: dict[str, Any] = {"video_key": key, "episode_index": episode}
        if self.is_v3:
            entry, prefix = self.episodes.get(episode, {}), "data" if key is None else f"videos/{key}"
            chunk, file = entry.get(f"{prefix}/chunk_index"), entry.get(f"{prefix}/file_index")
            if not (is_number(chunk) and is_number(file)):
                return None
            values |= {"chunk_index": int(chunk), "file_index": int(file)}
        else:
            size = self.info.get("chunks_size")
            values["episode_chunk"] = episode // (int(size) if is_number(size) and size >= 1 else 1000)
        try:
            # Only plain fields with short formats: str.format would also follow attributes and pad without limit.
            for _, name, spec, _ in string.Formatter().parse(template):
                if name is not None and (name not in values or not re.fullmatch(r"0?\d{0,2}[ds]?", spec or "")):
                    raise ValueError(f"unknown field {name!r}")
            return inside(self.root, template.format(**values), self.info_path)
        except (ValueError, TypeError) as error:
            raise CorruptDataError(f"cannot use {template_name} {template!r}: {error}", self.info_path) from None
