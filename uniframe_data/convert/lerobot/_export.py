"""Writes the rows and the videos, in a hidden directory that takes its name only when it is whole."""

import math
import shutil
import tempfile
import warnings
from collections import Counter
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from uniframe_interface import TextSpace
from uniframe_interface.backends._lookup import to_host

from ..._errors import DataWarning, PathTakenError
from ..._rows import Rows, spans
from ...batches import Batch
from ...files._folder import writing
from ...formats import open_dataset
from ...storages import ImageStorage, VideoStorage
from ...storages.arrow._build import encode_pictures, encoded_files, to_arrow
from .._progress import progress_bar
from .._report import KeyReport, psnr_between, stored_bytes
from . import _meta as meta
from ._keys import COUNTERS, Key, episode_rows, plan_keys
from ._layout import DATA_PATH, FILE_MEGABYTES, place
from ._video import VideoFiles, codec_of, copyable_runs

_DEFAULT_FPS, _GROUP_BYTES = 30, 256 << 20
_FRAMES_FOR_ALL, _FRAMES_FOR_AN_EPISODE = 512, 16


def _default_encoding(key: Key) -> dict[str, Any]:
    """LeRobot's own, where AV1 takes the size. In the other codecs every frame is a keyframe, so that none is open."""
    suits_av1 = all(side >= 64 and side % 2 == 0 for side in key.leaf.shape[:2])
    codec = (key.spec and key.spec.options.get("codec")) or ("av1" if suits_av1 else "h264")
    return {"codec": codec, "gop": 2 if codec == "av1" else 1}


class _Export:
    def __init__(self, source: Batch, root: Path, keys: list[Key], fps: float) -> None:
        self._source, self._root, self._fps = source, root, fps
        self._columns, self._cameras = ([key for key in keys if (key.kind == "video") == is_it] for is_it in (0, 1))
        rate = Fraction(fps).limit_denominator(1001)
        self.videos = {key.name: VideoFiles(root, key.name, rate) for key in self._cameras}
        self.tasks: dict[str, int] = {}
        self.episodes: list[dict[str, Any]] = []
        self.sizes = Counter[str]()
        self._writer: Any = None
        self._number, self._file_bytes = -1, 0

    def _values(self, key: Key, rows: Rows) -> Any:
        return to_host(self._source.select(key.path)._read_leaves(rows)[key.path])

    def _array(self, key: Key, rows: Rows) -> Any:
        if key.kind == "column":
            values = self._values(key, rows)
            return to_arrow(values.reshape(-1) if key.leaf.shape == (1,) else values, key.leaf)
        options = dict(key.spec.options) if key.spec else {}
        stored, stored_rows = self._source._origin(key.path, rows) or (None, rows)
        key.is_copied = not options and not key.is_depth and isinstance(stored, ImageStorage) and stored._is_plain
        if key.is_copied and isinstance(stored, ImageStorage):
            return encoded_files(stored._blobs.fetch(stored_rows))
        if options and not key.is_depth:
            (stored := ImageStorage.create(key.leaf, **options)).append(self._values(key, rows))
            return encoded_files(stored._blobs.fetch(np.arange(len(rows))))
        return encoded_files(encode_pictures(self._values(key, rows), "tiff" if key.is_depth else "png"))

    def _task_texts(self, rows: Rows) -> list[str]:
        if self._source.space._leaves.get(("task",)) == TextSpace():
            return self._source.select("task")._read_leaves(rows)["task",].tolist()
        task = self._source.episodes.metadata(len(self.episodes)).get("task")
        return [task if isinstance(task, str) else ""] * len(rows)

    def _write(self, table: Any, is_first: bool) -> None:
        if self._writer is None or (is_first and self._file_bytes > FILE_MEGABYTES["data"] << 20):
            self._close_table()
            self._number, self._file_bytes = self._number + 1, 0
            path = self._root / DATA_PATH.format(**place(self._number))
            path.parent.mkdir(parents=True, exist_ok=True)
            self._writer = pq.ParquetWriter(path, table.schema, compression="snappy")
        self._writer.write_table(table)
        self._file_bytes += table.nbytes
        self.sizes.update({name: table[name].nbytes for name in table.column_names})

    def _add_video(self, key: Key, episode: range) -> dict[str, Any]:
        origin = self._source._origin(key.path, np.array(episode))
        if key.spec is not None:
            options: dict[str, Any] = {"fps": self._fps, **_default_encoding(key), **key.spec.options}
            encoded = VideoStorage.create(key.leaf, **options)
            for rows in spans(episode.start, len(episode), key.leaf):
                encoded.append(self._values(key, rows))
            origin = encoded, np.arange(len(episode))
        if (runs := copyable_runs(origin)) is None:
            raise ValueError(
                f"key {key.name!r}: LeRobot needs H.264, HEVC or AV1, in a size that the codec takes as it is"
            )
        return self.videos[key.name].add(runs)

    def add(self, episode: range) -> None:
        tasks: dict[str, None] = {}
        for rows in spans(
            episode.start, len(episode), self._source.space._keep([k.path for k in self._columns]), _GROUP_BYTES
        ):
            texts, frames = self._task_texts(rows), rows - episode.start
            codes = np.array([self.tasks.setdefault(text, len(self.tasks)) for text in texts])
            counters = dict(zip(COUNTERS, (frames, np.full(len(rows), len(self.episodes)), rows, codes), strict=True))
            columns = {key.name: self._array(key, rows) for key in self._columns}
            self._write(
                pa.table(columns | {"timestamp": (frames / self._fps).astype(np.float32)} | counters), not tasks
            )
            tasks |= dict.fromkeys(texts)
        entry = {"episode_index": len(self.episodes), "tasks": list(tasks), "length": len(episode)}
        entry |= {f"data/{name}": number for name, number in place(self._number).items()}
        entry |= {"dataset_from_index": episode.start, "dataset_to_index": episode.stop}
        for key in self._cameras:
            entry |= self._add_video(key, episode)
        self.episodes.append(entry)

    def _close_table(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def close(self) -> None:
        self._close_table()
        for files in self.videos.values():
            files.close()


def _features(keys: list[Key], export: _Export, fps: float) -> dict[str, Any]:
    features = {key.name: key.feature() for key in keys}
    for name, files in export.videos.items():
        if stream := files.stream:
            settings = {"height": stream.height, "width": stream.width, "codec": codec_of(stream), "channels": 3}
            settings |= {"pix_fmt": stream.pixel_format, "fps": fps}
            features[name]["info"] |= {f"video.{name}": value for name, value in settings.items()} | {
                "has_audio": False
            }
    own = {"timestamp": "float32"} | dict.fromkeys(COUNTERS, "int64")
    return features | {name: {"dtype": dtype, "shape": [1], "names": None} for name, dtype in own.items()}


def _export(source: Batch, root: Path, keys: list[Key], fps: float, progress: bool) -> list[KeyReport]:
    export = _Export(source, root, keys, fps)
    try:
        with progress_bar("converting", len(source), progress) as bar:
            for episode in episode_rows(source):
                export.add(episode)
                bar.update(len(episode))
    finally:
        export.close()
    if slow := [name for name, files in export.videos.items() if files.has_open_keyframes]:
        remedy = "the storage video:codec=av1 encodes them anew, with loss"
        warnings.warn(f"{slow} are copied exactly, but LeRobot will seek slowly in them; {remedy}", DataWarning, 4)
    meta.write_episodes(root, export.episodes)
    meta.write_tasks(root, list(export.tasks))
    meta.write_info(root, source, fps, len(export.tasks), features := _features(keys, export, fps))
    result = open_dataset(root)  # The statistics are those of what LeRobot will read.
    meta.write_json(root / "meta/stats.json", meta.statistics(result, features, _FRAMES_FOR_ALL))
    for number, entry in enumerate(export.episodes):
        found = meta.statistics(result.episode(number), features, _FRAMES_FOR_AN_EPISODE)
        entry |= {f"stats/{key}/{name}": value for key in found for name, value in found[key].items()}
    meta.write_episodes(root, export.episodes)
    reports = []
    for key in keys:
        size = export.videos[key.name].total_bytes if key.kind == "video" else export.sizes[key.name]
        is_lossy = key.spec is not None and (key.kind == "video" or bool(key.spec.options))
        psnr = psnr_between(source.select(key.path), result.select((key.name,))) if is_lossy else None
        reports.append(KeyReport(key.name, key.kind, stored_bytes(source, key.path), size, key.is_copied, psnr))
    return reports


def to_lerobot(source: Batch, root: Path, storage: Any, progress: bool) -> list[KeyReport]:
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise PathTakenError("holds data already; choose a new or empty directory", root)
    if not (fps := source.metadata.get("fps")):
        warnings.warn(f"the source states no frame rate, so it is {_DEFAULT_FPS}; pass fps to choose", DataWarning, 3)
    fps = fps or _DEFAULT_FPS
    fps = round(fps) if math.isclose(fps, round(fps)) else fps
    keys = plan_keys(source, storage, fps)
    with writing(root):
        root.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f".{root.name}.", dir=root.parent))
    try:
        with writing(root):
            reports = _export(source, scratch / "dataset", keys, fps, progress)
            if root.exists():
                root.rmdir()
            (scratch / "dataset").rename(root)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return reports
