"""Writes the rows and the videos, and then the metadata and the statistics."""

import math
import warnings
from collections import Counter
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from uniframe_interface.backends import to_host

from ...batches import Batch, origin_of, read_leaves
from ...common import DataWarning, Rows, spans
from ...formats import open_dataset
from ...storages import ImageStorage, VideoStorage
from ...storages.arrow.tables import encode_pictures, encoded_files, to_arrow
from .._numbering import TASK, TASK_INDEX, Note, TaskNumbers, has_integers, has_task_texts, task_list
from .._progress import progress_bar
from .._report import KeyReport, Notes, psnr_between, stored_bytes
from .._side_files import write_side_files
from .._sources import Gathered
from . import _meta as meta
from ._keys import COUNTERS, Key, episode_rows, plan_keys
from ._language import language_array
from ._layout import DATA_PATH, FILE_MEGABYTES, place
from ._publish import build_whole
from ._statistics import statistics
from ._video import VideoFiles, codec_of, copyable_runs

_DEFAULT_FPS = 30
_GROUP_BYTES = 256 << 20
# How many frames the statistics of a camera are measured on.
_FRAMES_FOR_ALL = 512
_FRAMES_FOR_AN_EPISODE = 16


def _default_encoding(key: Key) -> dict[str, Any]:
    """LeRobot's own, where AV1 takes the size. In the other codecs every frame is a keyframe, so that none is open."""
    suits_av1 = all(side >= 64 and side % 2 == 0 for side in key.leaf.shape[:2])
    codec = (key.spec and key.spec.options.get("codec")) or ("av1" if suits_av1 else "h264")
    return {"codec": codec, "gop": 2 if codec == "av1" else 1}


class _Export:
    """The tables and the videos that are being written, an episode at a time."""

    def __init__(self, source: Batch, root: Path, keys: list[Key], fps: float, tasks: TaskNumbers) -> None:
        self.source = source
        self.root = root
        self.keys = keys
        self.fps = fps
        self.tasks = tasks
        self._listed_tasks = task_list(source)
        self._columns = [key for key in keys if key.kind != "video"]
        self._cameras = [key for key in keys if key.kind == "video"]
        rate = Fraction(fps).limit_denominator(1001)
        self.videos = {key.name: VideoFiles(root, key.name, rate) for key in self._cameras}
        self.episodes: list[dict[str, Any]] = []
        self.sizes = Counter[str]()
        self._writer: Any = None
        self._file_number = -1
        self._file_bytes = 0

    def _values(self, key: Key, rows: Rows) -> Any:
        return to_host(read_leaves(self.source.select(key.path), rows)[key.path])

    def _array(self, key: Key, rows: Rows) -> Any:
        if key.is_language:
            return language_array(key.name, self._values(key, rows).tolist())
        if key.kind == "column":
            values = self._values(key, rows)
            return to_arrow(values.reshape(-1) if key.leaf.shape == (1,) else values, key.leaf)
        options = dict(key.spec.options) if key.spec else {}
        stored, stored_rows = origin_of(self.source, key.path, rows) or (None, rows)
        may_copy = not options and not key.is_depth
        files = stored.encoded_pictures(stored_rows) if may_copy and isinstance(stored, ImageStorage) else None
        key.is_copied = files is not None
        if files is not None:
            return encoded_files(files)
        if options and not key.is_depth:
            pictures = ImageStorage.create(key.leaf, **options)
            pictures.append(self._values(key, rows))
            return encoded_files(pictures.encoded_pictures(np.arange(len(rows))))
        return encoded_files(encode_pictures(self._values(key, rows), "tiff" if key.is_depth else "png"))

    def _task_texts(self, rows: Rows) -> list[str]:
        if has_task_texts(self.source):
            return read_leaves(self.source.select(TASK), rows)[TASK].tolist()
        if self._listed_tasks and has_integers(self.source, TASK_INDEX):
            numbers = to_host(read_leaves(self.source.select(TASK_INDEX), rows)[TASK_INDEX]).ravel().tolist()
            if all(number in self._listed_tasks for number in numbers):
                return [self._listed_tasks[number] for number in numbers]
        task = self.source.episodes.metadata(len(self.episodes)).get("task")
        return [task if isinstance(task, str) else ""] * len(rows)

    def _tasks_of_episode(self, used: list[str]) -> list[str]:
        """The source's own list, which may also have the texts of annotations, unless the rows contradict it."""
        listed = self.source.episodes.metadata(len(self.episodes)).get("tasks")
        if not isinstance(listed, list) or not all(isinstance(text, str) for text in listed):
            return used
        return listed if set(used) <= set(listed) <= self.tasks.by_text.keys() else used

    def _write(self, table: Any, begins_episode: bool) -> None:
        if self._writer is None or (begins_episode and self._file_bytes > FILE_MEGABYTES["data"] << 20):
            self._close_table()
            self._file_number += 1
            self._file_bytes = 0
            path = self.root / DATA_PATH.format(**place(self._file_number))
            path.parent.mkdir(parents=True, exist_ok=True)
            self._writer = pq.ParquetWriter(path, table.schema, compression="snappy")
        self._writer.write_table(table)
        self._file_bytes += table.nbytes
        self.sizes.update({name: table[name].nbytes for name in table.column_names})

    def _add_video(self, key: Key, episode: range) -> dict[str, Any]:
        origin = origin_of(self.source, key.path, np.array(episode))
        if key.spec is not None:
            options: dict[str, Any] = {"fps": self.fps, **_default_encoding(key), **key.spec.options}
            encoded = VideoStorage.create(key.leaf, **options)
            for rows in spans(episode.start, len(episode), key.leaf):
                encoded.append(self._values(key, rows))
            origin = encoded, np.arange(len(episode))
        runs = copyable_runs(origin)
        if runs is None:
            raise ValueError(
                f"key {key.name!r}: LeRobot needs H.264, HEVC or AV1, in a size that the codec takes as it is"
            )
        return self.videos[key.name].add(runs)

    def add(self, episode: range) -> None:
        tasks: dict[str, None] = {}
        space = self.source.space.with_only([key.path for key in self._columns])
        for rows in spans(episode.start, len(episode), space, _GROUP_BYTES):
            texts = self._task_texts(rows)
            frames = rows - episode.start
            codes = np.array([self.tasks.number(text) for text in texts])
            counters = dict(zip(COUNTERS, (frames, np.full(len(rows), len(self.episodes)), rows, codes), strict=True))
            columns = {key.name: self._array(key, rows) for key in self._columns}
            columns["timestamp"] = (frames / self.fps).astype(np.float32)
            self._write(pa.table(columns | counters), begins_episode=not tasks)
            tasks |= dict.fromkeys(texts)
        entry = {
            "episode_index": len(self.episodes),
            "tasks": self._tasks_of_episode(list(tasks)),
            "length": len(episode),
        }
        entry |= {f"data/{name}": number for name, number in place(self._file_number).items()}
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
        stream = files.stream
        if stream is not None:
            settings = {"height": stream.height, "width": stream.width, "codec": codec_of(stream), "channels": 3}
            settings |= {"pix_fmt": files.pixel_format(), "fps": fps}
            features[name]["info"] |= {f"video.{setting}": value for setting, value in settings.items()}
            features[name]["info"]["has_audio"] = False
    own = {"timestamp": "float32"} | dict.fromkeys(COUNTERS, "int64")
    return features | {name: {"dtype": dtype, "shape": [1], "names": None} for name, dtype in own.items()}


def _export(export: _Export, description: meta.Description, progress: bool) -> list[KeyReport]:
    source = export.source
    root = export.root
    try:
        with progress_bar("converting", len(source), progress) as bar:
            for episode in episode_rows(source):
                export.add(episode)
                bar.update(len(episode))
        export.close()
    except BaseException:
        with suppress(Exception):  # The files are thrown away, and the first error is the one that matters.
            export.close()
        raise
    slow = [name for name, files in export.videos.items() if files.has_open_keyframes]
    if slow:
        remedy = "the storage video:codec=av1 encodes them anew, with loss"
        warnings.warn(f"{slow} are copied exactly, but LeRobot will seek slowly in them; {remedy}", DataWarning, 6)
    features = _features(export.keys, export, export.fps)
    meta.write_episodes(root, export.episodes)
    meta.write_tasks(root, list(export.tasks.by_text))
    description.write(root, export.fps, len(export.tasks.by_text), features)
    result = open_dataset(root)  # The statistics are those of what LeRobot will read.
    meta.write_json(root / "meta/stats.json", statistics(result, features, _FRAMES_FOR_ALL))
    for number, entry in enumerate(export.episodes):
        found = statistics(result.episode(number), features, _FRAMES_FOR_AN_EPISODE)
        entry |= {f"stats/{key}/{name}": value for key in found for name, value in found[key].items()}
    meta.write_episodes(root, export.episodes)
    reports = []
    for key in export.keys:
        size = export.videos[key.name].total_bytes if key.kind == "video" else export.sizes[key.name]
        is_lossy = key.spec is not None and (key.kind == "video" or bool(key.spec.options))
        psnr = psnr_between(source.select(key.path), result.select((key.name,))) if is_lossy else None
        reports.append(KeyReport(key.name, key.kind, stored_bytes(source, key.path), size, key.is_copied, psnr))
    return reports


def _rate(source: Batch, note: Note) -> float:
    fps = source.metadata.get("fps")
    if not fps:
        note(f"the source states no frame rate, so it is {_DEFAULT_FPS}; pass fps to choose")
        return _DEFAULT_FPS
    if math.isclose(fps, round(fps)):
        return round(fps)
    whole = max(round(fps), 1)
    note(f"LeRobot reads a dataset of {fps:g} fps, but adds video only to one of a whole rate; fps={whole} states one")
    return float(fps)


def to_lerobot(gathered: Gathered, root: Path, storage: Any, progress: bool, notes: Notes) -> list[KeyReport]:
    """Writes a dataset that appears at `root` whole or not at all, and reports on each key."""

    def build(folder: Path) -> list[KeyReport]:
        tasks = TaskNumbers(notes.add)
        tasks.add(gathered.batch)
        source = tasks.with_annotations(gathered.batch)
        fps = _rate(source, notes.add)
        keys = plan_keys(source, storage, fps, notes.add)
        description = meta.Description(source, keys, gathered.splits, notes.add)
        notes.warn(stacklevel=5)
        write_side_files(gathered.side_files, folder)
        return _export(_Export(source, folder, keys, fps, tasks), description, progress)

    return build_whole(root, build)
