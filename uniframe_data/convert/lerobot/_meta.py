"""The files under `meta/`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...batches import CONVENTIONS, Batch
from ...datasets import BUILT_IN_METADATA, to_plain
from ...formats.lerobot import EXTRAS, MODALITY
from .._numbering import TASK, Note, has_task_texts, task_list
from ._keys import Key
from ._layout import CHUNK_SIZE, DATA_PATH, FILE_MEGABYTES, V2_DATA_PATH, V2_VIDEO_PATH, VIDEO_PATH

_OF_LEROBOT_EPISODES = ("episode_index", "tasks", "task", "length")
# LeRobot reads the tasks with pandas, and takes the text from the index.
_TASK_FRAME = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=4), "utf-8")


def write_episodes(root: Path, episodes: list[dict[str, Any]]) -> None:
    path = root / "meta/episodes/chunk-000/file-000.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    own_place = {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
    pq.write_table(pa.Table.from_pylist([episode | own_place for episode in episodes]), path)


def _write_lines(path: Path, entries: Iterable[Any]) -> None:
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries), "utf-8")


def write_v2_lists(root: Path, episodes: list[dict[str, Any]], stats: list[Any], tasks: list[str]) -> None:
    (root / "meta").mkdir(exist_ok=True)
    listed = ({name: entry[name] for name in ("episode_index", "tasks", "length")} for entry in episodes)
    _write_lines(root / "meta/episodes.jsonl", listed)
    _write_lines(
        root / "meta/episodes_stats.jsonl", ({"episode_index": at, "stats": each} for at, each in enumerate(stats))
    )
    _write_lines(root / "meta/tasks.jsonl", ({"task_index": at, "task": text} for at, text in enumerate(tasks)))


def write_tasks(root: Path, tasks: list[str]) -> None:
    table = pa.table({"task_index": np.arange(len(tasks)), "task": tasks}, metadata={"pandas": json.dumps(_TASK_FRAME)})
    pq.write_table(table, root / "meta/tasks.parquet")


def _as_range(numbers: list[int]) -> str | None:
    return f"{numbers[0]}:{numbers[-1] + 1}" if numbers == list(range(numbers[0], numbers[-1] + 1)) else None


def _plain_entries(metadata: dict[str, Any], note: Note) -> Any:
    kept = {}
    for name, value in metadata.items():
        try:
            to_plain(value)
        except TypeError:
            note(f"the metadata {name!r} is not kept, since no file can hold a {type(value).__name__}")
        else:
            kept[name] = value
    return to_plain(kept)


def _first_task(source: Batch, number: int) -> Any:
    """The `task` that the exported episode will have in its metadata."""
    if has_task_texts(source):
        return source.select(TASK)[int(source.episodes.starts[number])]["task"]
    task = source.episodes.metadata(number).get("task")
    return task if isinstance(task, str) else ""


def _of_episode(source: Batch, number: int, note: Note) -> dict[str, Any]:
    """The metadata of an episode that LeRobot's table of episodes will not have."""
    metadata = source.episodes.metadata(number)
    own = {name: value for name, value in metadata.items() if name not in _OF_LEROBOT_EPISODES}
    if "episode_index" in metadata:
        return own  # It is from LeRobot, so those names mean what they will mean in the export.
    if "tasks" in metadata:
        own["tasks"] = metadata["tasks"]
    for name in sorted(metadata.keys() & {"task", "length"}):
        exported = _first_task(source, number) if name == "task" else source.episodes.lengths[number]
        if not (np.isscalar(metadata[name]) and metadata[name] == exported):
            note(f"LeRobot's episodes have a {name!r} of their own, so the source's is 'source.{name}'")
            own[f"source.{name}"] = metadata[name]
    return own


class Description:
    """What the source says of itself, sorted into what LeRobot has a place for and what goes to our own file."""

    def __init__(self, source: Batch, keys: list[Key], splits: dict[str, list[int]], note: Note) -> None:
        self._source = source
        rest = {name: value for name, value in source.metadata.items() if name not in BUILT_IN_METADATA}
        if task_list(source):
            del rest["tasks"]
        self._robot = rest.pop("robot_type", None) if isinstance(rest.get("robot_type"), str | None) else None
        self._modality = rest.pop("modality") if isinstance(rest.get("modality"), dict) else None
        self._more_info = rest.pop("lerobot_info") if isinstance(rest.get("lerobot_info"), dict) else {}
        if any(len(path) > 1 for path in source.space.leaves):
            for name in sorted(rest.keys() & set(CONVENTIONS) - {"pairing"}):
                note(f"{name!r} is not kept, since it names keys that LeRobot cannot nest; name them in transitions()")
                del rest[name]

        ranges = {name: _as_range(numbers) for name, numbers in splits.items()}
        scattered = {name: splits[name] for name, text in ranges.items() if text is None}
        self._ranges = {name: text for name, text in ranges.items() if text is not None}
        if not splits:
            self._ranges = {"train": f"0:{len(source.episodes)}"}
        if scattered:
            note(f"the splits {list(scattered)} are no ranges of episodes, so only uniframe will find them")

        extras = {
            "metadata": _plain_entries(rest, note),
            "splits": scattered,
            "spaces": {key.name: key.leaf.to_json() for key in keys if key.says_more_than_feature},
            "episodes": [_plain_entries(_of_episode(source, at, note), note) for at in range(len(source.episodes))],
        }
        self._extras: dict[str, Any] = {name: part for name, part in extras.items() if any(part)}

    def _layout(self, videos: int, is_v3: bool) -> dict[str, Any]:
        episodes = len(self._source.episodes)
        if is_v3:
            sizes = {f"{kind}_files_size_in_mb": size for kind, size in FILE_MEGABYTES.items()}
            return sizes | {"data_path": DATA_PATH, "video_path": VIDEO_PATH if videos else None}
        totals = {"total_videos": episodes * videos, "total_chunks": -(-episodes // CHUNK_SIZE)}
        return totals | {"data_path": V2_DATA_PATH, "video_path": V2_VIDEO_PATH if videos else None}

    def note_spare_frames(self) -> None:
        """Says that a video may go on after its episode's last row, so that reading it draws no warning."""
        self._extras["has_spare_frames"] = True

    def write(self, root: Path, fps: float, tasks: int, features: dict[str, Any], is_v3: bool) -> None:
        info = {
            "codebase_version": "v3.0" if is_v3 else "v2.1",
            "robot_type": self._robot,
            "fps": fps,
            "total_episodes": len(self._source.episodes),
            "total_frames": len(self._source),
            "total_tasks": tasks,
            "chunks_size": CHUNK_SIZE,
            **self._layout(sum(feature["dtype"] == "video" for feature in features.values()), is_v3),
            "splits": self._ranges,
            "features": features,
        }
        more = {name: value for name, value in self._more_info.items() if name not in info}
        write_json(root / "meta/info.json", info | more)
        if self._modality is not None:
            write_json(root / MODALITY, self._modality)
        if self._extras:
            write_json(root / EXTRAS, self._extras)
