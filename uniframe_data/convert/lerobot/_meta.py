"""The files under `meta/`."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from uniframe_interface.spaces._base import LeafSpace

from ...batches import Batch
from ...batches._moments import QUANTILES
from ...batches._stats import measure
from ._layout import CHUNK_SIZE, DATA_PATH, FILE_MEGABYTES, VIDEO_PATH

_FIGURES = ("min", "max", "mean", "std", *QUANTILES)
# LeRobot reads the tasks with pandas, and takes the text from the index.
_TASK_FRAME = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


def _figures(found: dict[str, Any], leaf: LeafSpace, is_picture: bool) -> dict[str, Any]:
    if is_picture:
        shaped = {name: found[name].reshape(-1, 1, 1) / (255 if leaf.dtype == np.uint8 else 1) for name in _FIGURES}
    else:
        shaped = {name: np.atleast_1d(found[name]) for name in _FIGURES}
    return {name: values.tolist() for name, values in shaped.items()} | {"count": [found["count"]]}


def statistics(batch: Batch, features: dict[str, Any], frames: int) -> dict[str, Any]:
    """`batch` has LeRobot's keys."""
    paths = [(name,) for name, feature in features.items() if feature["dtype"] != "string"]
    is_picture = {name: feature["dtype"] in ("image", "video") for name, feature in features.items()}
    found = measure(batch, list(paths), frames)
    return {path[0]: _figures(found[path], batch.space._leaves[path], is_picture[path[0]]) for path in paths}


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=4), "utf-8")


def write_episodes(root: Path, episodes: list[dict[str, Any]]) -> None:
    path = root / "meta/episodes/chunk-000/file-000.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    own_place = {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
    pq.write_table(pa.Table.from_pylist([episode | own_place for episode in episodes]), path)


def write_tasks(root: Path, tasks: list[str]) -> None:
    table = pa.table({"task_index": np.arange(len(tasks)), "task": tasks}, metadata={"pandas": json.dumps(_TASK_FRAME)})
    pq.write_table(table, root / "meta/tasks.parquet")


def write_info(root: Path, source: Batch, fps: float, tasks: int, features: dict[str, Any]) -> None:
    robot, episodes = source.metadata.get("robot_type"), len(source.episodes)
    info = {"codebase_version": "v3.0", "robot_type": robot if isinstance(robot, str) else None, "fps": fps}
    info |= {"total_episodes": episodes, "total_frames": len(source), "total_tasks": tasks, "chunks_size": CHUNK_SIZE}
    info |= {f"{kind}_files_size_in_mb": size for kind, size in FILE_MEGABYTES.items()}
    has_video = any(feature["dtype"] == "video" for feature in features.values())
    paths = {"data_path": DATA_PATH, "video_path": VIDEO_PATH if has_video else None}
    write_json(root / "meta/info.json", info | paths | {"splits": {"train": f"0:{episodes}"}, "features": features})
