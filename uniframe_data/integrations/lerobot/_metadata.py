"""LeRobot's description of a dataset, which its policies and its trainer are built from."""

import copy
import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from uniframe_interface.transforms import looks_like_pictures

from ...batches import Batch, first_origin
from ...common import DataWarning, need
from ...convert.lerobot.features import Key
from ...files import PathLike
from ...storages import VideoStorage
from ._names import KeyMap, name_keys
from ._rows import Tasks, lerobot_rows, tasks_from_rows
from ._source import location_of, open_source, source_of_batch
from ._stats import dataset_stats

_DEFAULT_FPS = 30
_TASK_PATHS = [[("task",)], [("task_index",)]]


class _Info(dict[str, Any]):
    """The entries of `info.json`, by name as in older releases of LeRobot, and as attributes as in newer ones."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(dict(self))


def is_depth(feature: Mapping[str, Any]) -> bool:
    settings = {**(feature.get("video_info") or {}), **(feature.get("info") or {})}
    return bool(settings.get("is_depth_map") or settings.get("video.is_depth_map"))


class LeRobotDatasetMetadata:
    """What LeRobot's class of this name has for reading, for any dataset. It takes `LeRobotDataset`'s arguments.

    `features`, `info`, `fps`, `robot_type`, `total_episodes`, `total_frames`, `total_tasks` and the lists of keys are
    plain attributes. `stats` are those that the dataset stores; what it lacks is measured, and cached. `tasks` is a
    pandas DataFrame and `episodes` a Hugging Face Dataset, as in LeRobot.

    Raises:
        MissingFileError: If `root` is not there.

    Examples:
        >>> meta = LeRobotDatasetMetadata("me/demo", root="demo", key_map={"observation.state": "hand"})
        >>> meta.total_episodes, meta.camera_keys
        (60, ['observation.images.camera'])
    """

    storage_format = "uniframe"

    def __init__(
        self,
        repo_id: str,
        root: PathLike | Batch | None = None,
        revision: str | None = None,
        force_cache_sync: bool = False,
        *,
        repo_type: str = "dataset",
        token: str | bool | None = None,
        storage_options: Mapping[str, Any] | None = None,
        subfolder: str | None = None,
        key_map: KeyMap | None = None,
        fps: float | None = None,
        open_options: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(root, Batch):
            source = source_of_batch(root)
        else:
            location = location_of(repo_id, root, repo_type, subfolder)
            options = {"storage_options": storage_options, **(open_options or {})}
            if location.startswith("hf://"):
                with_token = {**(storage_options or {}), **({} if token is None else {"token": token})}
                options |= {"revision": revision, "storage_options": with_token}
            source = open_source(location, options)
        self.source = source
        self.repo_id = repo_id
        self.root = source.root
        self.revision = revision
        self.subfolder = subfolder

        batch = source.batch
        notes: list[str] = []
        self.fps = self._rate(fps, notes)
        self.robot_type = batch.metadata.get("robot_type")
        self._names = name_keys(batch, key_map or {}, source.stated is not None, notes)
        self._tasks = self._stored_tasks() or tasks_from_rows(batch, self._names)
        self.rows = lerobot_rows(batch, self._names, source.numbers, self.fps, self._tasks)
        self.features = {name: self._feature(name) for (name,) in self.rows.space.leaves if name != "task"}
        self.total_episodes = max(source.numbers, default=-1) + 1
        self.total_frames = len(batch)
        self.total_tasks = len(self._tasks.texts)
        self.video_keys = [key for key, feature in self.features.items() if feature["dtype"] == "video"]
        self.image_keys = [key for key, feature in self.features.items() if feature["dtype"] == "image"]
        self.camera_keys = [key for key in self.features if key in (*self.video_keys, *self.image_keys)]
        self.depth_keys = [key for key in self.camera_keys if is_depth(self.features[key])]
        self.has_language_columns = any(feature["dtype"] == "language" for feature in self.features.values())
        self.names = {key: feature["names"] for key, feature in self.features.items()}
        self.shapes = {key: feature["shape"] for key, feature in self.features.items()}
        self.info = _Info({"codebase_version": "v3.0", "splits": {}} if source.stated is None else source.stated.info)
        own = ("fps", "features", "robot_type", "total_episodes", "total_frames", "total_tasks")
        self.info.update({name: getattr(self, name) for name in own})
        self._depth_unit: str | None = None
        if notes:
            warnings.warn(f"{source.root or repo_id}: {'; '.join(notes)}", DataWarning, stacklevel=3)

    def _rate(self, fps: float | None, notes: list[str]) -> float:
        if fps is not None and not 0 < fps < np.inf:
            raise ValueError(f"fps must be a positive number, got {fps}")
        rate = fps or self.source.batch.metadata.get("fps")
        if not rate:
            notes.append(f"the dataset states no frame rate, so it is {_DEFAULT_FPS}; pass fps= to choose")
        rate = rate or _DEFAULT_FPS
        return int(rate) if rate == int(rate) else float(rate)

    def _stored_tasks(self) -> Tasks | None:
        batch, _, stated, numbers, _ = self.source
        texts = batch.metadata.get("tasks")
        if stated is None or not texts or [self._names.get(name) for name in ("task", "task_index")] != _TASK_PATHS:
            return None
        listed = [stated.episodes.get(number, {}).get("tasks") for number in numbers]
        of_episodes = [
            tasks if isinstance(tasks, list) else [batch.episodes.metadata(at)["task"]]
            for at, tasks in enumerate(listed)
        ]
        return Tasks(dict(sorted(texts.items())), of_episodes, None)

    def _feature(self, name: str) -> dict[str, Any]:
        """What the dataset declares, as far as that is true of its rows."""
        leaf = self.rows.space.leaves[name,]
        paths = self._names.get(name, [])
        stated = self.source.stated
        declared = copy.deepcopy(stated.features.get(paths[0][0], {})) if stated and len(paths) == 1 else {}
        kind = "column"
        if looks_like_pictures(leaf) and len(leaf.shape) == 3:
            is_video = declared.get("dtype") == "video" or isinstance(first_origin(self.rows, (name,)), VideoStorage)
            kind = "video" if is_video else "image"
        found = Key((name,), name, leaf, kind).feature()
        shape = declared.get("shape")
        if kind == "column":
            is_true = shape == found["shape"] and declared.get("dtype") == found["dtype"]
        else:
            axes = declared.get("names")
            has_channels_last = isinstance(axes, list) and axes[2:] in (["channel"], ["channels"])
            order = leaf.shape if has_channels_last else (leaf.shape[2], *leaf.shape[:2])
            is_true = shape == list(order) and isinstance(axes, list) and len(axes) == 3 and declared["dtype"] == kind
        feature: dict[str, Any] = {"names": None} | declared if is_true else found
        return feature | {"shape": tuple(feature["shape"])}

    @functools.cached_property
    def stats(self) -> dict[str, dict[str, Any]]:
        """For each key its mean, std, min, max and count, and for states and actions their quantiles too."""
        stats = dataset_stats(self.source, self.rows, self._names, self.features)
        for key in self.depth_keys:
            factor = self.depth_factor(key)
            stats[key] = {name: value if name == "count" else value * factor for name, value in stats[key].items()}
        return stats

    def rescale_depth_stats(self, output_unit: str) -> None:
        """Puts the statistics of depth in "m" or "mm"."""
        if output_unit not in ("m", "mm"):
            raise ValueError(f"the unit of depth is 'm' or 'mm', got {output_unit!r}")
        if self.depth_keys and output_unit != self._depth_unit:
            vars(self).pop("stats", None)
        self._depth_unit = output_unit

    def depth_unit_given(self, key: str) -> str | None:
        """The unit in which items have this key."""
        stored = getattr(self.rows.space.leaves[key,], "units", None)
        return stored and (self._depth_unit or stored)

    def depth_factor(self, key: str) -> float:
        """What turns a key's stored depth into the unit that was asked for. 1 if it states none."""
        units = getattr(self.rows.space.leaves[key,], "units", None), self._depth_unit
        return {("m", "mm"): 1000.0, ("mm", "m"): 0.001}.get(units, 1.0)  # type: ignore[arg-type]

    @functools.cached_property
    def tasks(self) -> Any:
        """The `task_index` of each task, whose text is the index."""
        pandas = need("pandas", "lerobot")
        texts = self._tasks.texts
        return pandas.DataFrame({"task_index": list(texts)}, index=pandas.Index(list(texts.values()), name="task"))

    @functools.cached_property
    def episodes(self) -> Any:
        """A row for each episode number. One that the dataset lacks has the length 0."""
        import pyarrow as pa

        lengths = np.zeros(self.total_episodes, np.int64)
        lengths[self.source.numbers] = self.rows.episodes.lengths
        tasks = dict(zip(self.source.numbers, self._tasks.of_episodes, strict=True))
        numbers = range(self.total_episodes)
        columns: dict[str, Any] = {}
        if self.source.stated is not None and self.source.stated.info.get("codebase_version") == "v3.0":
            entries = [self.source.stated.episodes.get(number, {}) for number in numbers]
            names = dict.fromkeys(name for entry in entries for name in entry)
            columns = {name: [entry.get(name) for entry in entries] for name in names}
        columns |= {"episode_index": list(numbers), "tasks": [tasks.get(number, []) for number in numbers]}
        ends = lengths.cumsum()
        columns |= {"length": lengths, "dataset_from_index": ends - lengths, "dataset_to_index": ends}
        return need("datasets", "lerobot").Dataset(pa.table(columns))

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The tools that the dataset's language columns may call."""
        return copy.deepcopy(self.info.get("tools") or [])

    def get_task_index(self, task: str) -> int | None:
        """The number of a task's text, or None."""
        return next((number for number, text in self._tasks.texts.items() if text == task), None)

    def filter_episodes(
        self, predicate: Callable[[dict[str, Any]], bool], candidates: list[int] | None = None
    ) -> list[int]:
        """The numbers of the episodes, among `candidates` if there are any, whose row `predicate` accepts."""
        present = set(self.source.numbers if candidates is None else candidates) & set(self.source.numbers)
        return [number for number, row in enumerate(self.episodes) if number in present and predicate(row)]

    def __repr__(self) -> str:
        counts = f"{self.total_episodes} episodes, {self.total_frames} frames"
        return f"LeRobotDatasetMetadata({self.repo_id!r}: {counts}, features {list(self.features)})"
