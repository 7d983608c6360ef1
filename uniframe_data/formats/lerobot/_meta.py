"""The files under `meta/`, which are hints: the rows and the videos are checked against them."""

import copy
import functools
import re
from pathlib import Path
from typing import Any

from uniframe_interface import Space

from ...common import CorruptDataError, UnknownFormatError
from ...datasets import from_plain
from ...files import SourceFile, is_there, read_json, read_json_lines, walk
from ...storages.arrow.tables import opened
from ...storages.video import VIDEO_SUFFIXES
from .._base import DATA_FAULTS, OpenRequest
from ._names import EXTRAS, MODALITY
from ._values import as_number, as_whole

EPISODE_FILE = re.compile(r"episode[_-]?(\d{1,18})\.\w+", re.IGNORECASE)

_VERSIONS = ("v2.0", "v2.1", "v3.0")
_USUAL_ENTRIES = {
    *("codebase_version", "robot_type", "fps", "splits", "features", "data_path", "video_path", "storage_format"),
    *("total_episodes", "total_frames", "total_tasks", "total_videos", "total_chunks"),
    *("chunks_size", "data_files_size_in_mb", "video_files_size_in_mb"),
}
_NUMBER_NAMES = {
    "episode_index": ("episode_index", "episode_id", "episode_idx", "episode", "index", "id"),
    "task_index": ("task_index", "task_id", "task_idx", "index", "id"),
}
# LeRobot keeps the text as a pandas index, which older releases left unnamed.
_TEXT_NAMES = ("task", "__index_level_0__", "tasks", "task_name", "task_description", "instruction", "text", "name")


def _read_entries(path: Path) -> list[dict[str, Any]]:
    if path.suffix != ".parquet":
        return read_json_lines(path)
    with opened(SourceFile.at(path)) as table:
        return table.read([name for name in table.schema.names if not name.startswith("stats/")]).to_pylist()


def _by_number(rows: list[dict[str, Any]], field: str, path: Path) -> dict[int, dict[str, Any]]:
    """Entries by their number. If none has one, they count from 0."""
    spelling = next((name for name in _NUMBER_NAMES[field] if any(name in row for row in rows)), None)
    found: dict[int, dict[str, Any]] = {}
    for position, row in enumerate(rows):
        number = position if spelling is None else as_whole(row.get(spelling))
        if number is None:
            raise CorruptDataError(f"has an entry with no whole {field}: {row!r:.80}", path)
        if found.setdefault(number, row) != row:
            raise CorruptDataError(f"has two different entries for {field} {number}", path)
    return found


def only_text(value: Any) -> str | None:
    """A text, or the one text in a list."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return value if isinstance(value, str) else None


def _as_rate(value: Any) -> float | None:
    rate = as_number(value)
    return rate if rate is not None and 1e-6 <= rate <= 1e9 else None


class Meta:
    """What a dataset says of itself. Whatever is off but plain in meaning is noted on the request."""

    def __init__(self, request: OpenRequest, trusts_version: bool = False) -> None:
        self.request = request
        self.root = request.path
        self.info_path = self.root / "meta" / "info.json"
        self.info = read_json(self.info_path)
        declared = self._declared_version()
        layout = self.info.get("storage_format")
        if layout not in (None, "lerobot"):
            cause = f"has the storage layout {layout!r}; only parquet with MP4 is known"
            raise UnknownFormatError(cause, self.info_path)
        self.features = self._features()
        self.fps = self._fps()
        self.version = (declared or "") if trusts_version else self._version_of_files(declared)
        self.is_v3 = self.version == "v3.0"

    @functools.cached_property
    def tables(self) -> list[Path]:
        return walk(self.root / "data", ".parquet")

    @functools.cached_property
    def videos(self) -> list[Path]:
        return walk(self.root / "videos", *VIDEO_SUFFIXES)

    def only(self, numbers: list[int], tables: list[Path], videos: list[Path]) -> "Meta":
        """The metadata of a dataset that had only these episodes and files."""
        part = copy.copy(self)
        part.info = {name: value for name, value in self.info.items() if not name.startswith(("total_", "splits"))}
        part.episodes = {number: self.episodes[number] for number in numbers}
        part.extras = self.extras | {"splits": {}, "episodes": {}}
        part.tables = tables
        part.videos = videos
        return part

    def _declared_version(self) -> str | None:
        stated = self.info.get("codebase_version")
        if stated is None:
            return None
        match = re.fullmatch(r"v?(\d)(?:\.(\d))?(?:\.0)?", str(stated).strip().lower())
        version = match and f"v{match[1]}.{match[2] or 0}"
        if version not in _VERSIONS:
            cause = f"has the LeRobot version {stated!r}; the known ones are {', '.join(_VERSIONS)}"
            raise UnknownFormatError(cause, self.info_path)
        return version

    def _version_of_files(self, declared: str | None) -> str:
        """The declared version, unless the files are plainly laid out in the other way."""
        if declared is None and not self.tables:
            raise UnknownFormatError("states no LeRobot version, and there are no tables to tell it", self.info_path)
        are_episodes = bool(self.tables) and all(EPISODE_FILE.fullmatch(path.name) for path in self.tables)
        are_shared = bool(self.tables) and all(path.name.startswith("file") for path in self.tables)
        if declared is None:
            version = "v2.1" if are_episodes else "v3.0"
        elif declared == "v3.0":
            version = "v2.1" if are_episodes and not (self.root / "meta" / "episodes").is_dir() else declared
        else:
            version = "v3.0" if are_shared and "{episode_index" not in str(self.info.get("data_path")) else declared
        if version != declared:
            self.request.note(f"codebase_version is {declared}, but the files are laid out as in {version}")
        return version

    def _features(self) -> dict[str, dict[str, Any]]:
        declared = self.info.get("features")
        if declared is None:
            return {}
        if not isinstance(declared, dict):
            raise CorruptDataError("'features' must map each key to an object", self.info_path)
        features = {}
        for key, feature in declared.items():
            if isinstance(feature, str):
                feature = {"dtype": feature}
            if isinstance(feature, dict):
                features[key] = feature
            else:
                self.request.note(f"the feature {key!r} is described as {feature!r:.40}, which is ignored")
        return features

    def _fps(self) -> float | None:
        stated = self.info.get("fps")
        rate = _as_rate(stated)
        if rate is None and stated is not None:
            self.request.note(f"fps is {stated!r:.40}, which is no rate and is ignored")
        return rate

    def kind(self, key: str) -> str:
        """A key's declared dtype, such as "video"."""
        return str(self.features.get(key, {}).get("dtype")).lower()

    def _first_there(self, *names: str) -> Path | None:
        paths = (self.root / "meta" / name for name in names)
        return next((path for path in paths if path.exists()), None)

    @functools.cached_property
    def episodes(self) -> dict[int, dict[str, Any]]:
        place = self.root / "meta" / "episodes"
        files = walk(place, ".parquet") if self.is_v3 else []
        if not files:
            single = self._first_there("episodes.jsonl", "episodes.parquet")
            files = [] if single is None else [single]
            place = single or place
        entries = []
        for file in files:
            try:
                entries += _read_entries(file)
            except DATA_FAULTS as error:
                if self.is_v3 and any(self.kind(key) == "video" for key in self.features):
                    raise  # Nothing else says where an episode's frames are.
                self.pass_over(error, "the list of episodes")
        return _by_number(entries, "episode_index", place)

    def length(self, number: int) -> int | None:
        """The declared length of an episode."""
        return as_whole(self.episodes.get(number, {}).get("length"))

    @functools.cached_property
    def tasks(self) -> tuple[dict[int, str], Path]:
        """The text of each task_index, and the file that it is from."""
        names = ["tasks.parquet", "tasks.jsonl"] if self.is_v3 else ["tasks.jsonl", "tasks.parquet"]
        path = self._first_there(*names)
        if path is None:
            return {}, self.root / "meta" / names[0]
        try:
            entries = _by_number(_read_entries(path), "task_index", path)
        except DATA_FAULTS as error:
            self.pass_over(error, "the list of tasks")
            return {}, path
        texts = {}
        for number, entry in entries.items():
            spellings = (only_text(entry.get(name)) for name in _TEXT_NAMES)
            text = next((text for text in spellings if text is not None), None)
            if text is not None:
                texts[number] = text
        return texts, path

    def pass_over(self, error: Exception, what: str) -> None:
        """Notes the fault of a part that the rest can do without. A verification reports it instead."""
        if self.request.is_thorough:
            raise error
        self.request.note(f"{what} is left out ({error})")

    def splits(self) -> dict[str, range]:
        declared = self.info.get("splits") or {}
        if not isinstance(declared, dict):
            self.request.note(f"'splits' is {declared!r:.40}, which maps no name to a range and is ignored")
            return {}
        spans = {}
        for name, text in declared.items():
            match = re.fullmatch(r"\[?(\d{0,18}):(\d{0,18})\]?", str(text).replace(" ", ""))
            if match:
                last = max(self.episodes, default=len(self.tables) - 1)
                spans[name] = range(int(match[1] or 0), int(match[2] or last + 1))
            else:
                self.request.note(f"the split {name!r} is {text!r:.40}, not a range such as '0:50', and is left out")
        return spans

    def _side_file(self, name: str) -> dict[str, Any]:
        path = self.root / name
        if not is_there(path):
            return {}
        try:
            return read_json(path)
        except DATA_FAULTS as error:
            self.pass_over(error, name)
            return {}

    @functools.cached_property
    def extras(self) -> dict[str, Any]:
        """What an export kept that LeRobot has no place for: "metadata", "splits", "spaces" and "episodes".

        "has_spare_frames" says that videos go on after their last rows, with frames that those depend on.
        """
        content = self._side_file(EXTRAS)
        try:
            return {
                "metadata": dict(from_plain(content.get("metadata", {}))),
                "splits": {name: set(numbers) for name, numbers in content.get("splits", {}).items()},
                "spaces": {key: Space.from_json(kept) for key, kept in content.get("spaces", {}).items()},
                "episodes": {number: dict(from_plain(kept)) for number, kept in enumerate(content.get("episodes", []))},
                "has_spare_frames": bool(content.get("has_spare_frames")),
            }
        except (TypeError, ValueError, AttributeError, LookupError) as error:
            self.pass_over(CorruptDataError(f"is damaged: {error}", self.root / EXTRAS), EXTRAS)
            return {"metadata": {}, "splits": {}, "spaces": {}, "episodes": {}, "has_spare_frames": False}

    def of_dataset(self) -> dict[str, Any]:
        """The metadata of the dataset as a whole."""
        usual = {"version": self.version, "fps": self.fps, "robot_type": self.info.get("robot_type")}
        optional = {
            "tasks": self.tasks[0],
            "modality": self._side_file(MODALITY),
            "lerobot_info": {name: value for name, value in self.info.items() if name not in _USUAL_ENTRIES},
        }
        return usual | {name: value for name, value in optional.items() if value} | self.extras["metadata"]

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
        if isinstance(names, list) and len(shape) <= 1 and len(names) == (shape[0] if shape else 1):
            return [str(name) for name in names]
        return None
