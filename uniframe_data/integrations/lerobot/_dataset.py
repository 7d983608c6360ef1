"""A stand-in for LeRobot's dataset class."""

import functools
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from ...batches import Batch
from ...common import need
from ...files import PathLike
from .._torch_blocks import WorkersBatch, read_into_blocks
from .._torch_rows import lazy_rows, row_of
from ._items import ItemReader
from ._metadata import LeRobotDatasetMetadata
from ._names import KeyMap


class _RelativeIndices(Mapping[int, int]):
    """The position among some episodes' rows of each row of the whole dataset that is one of them."""

    def __init__(self, rows: Any) -> None:
        self._rows = rows

    def __getitem__(self, row: int) -> int:
        position = int(self._rows.searchsorted(row))
        if position == len(self._rows) or self._rows[position] != row:
            raise KeyError(row)
        return position

    def __iter__(self) -> Iterator[int]:
        return iter(self._rows.tolist())

    def __len__(self) -> int:
        return len(self._rows)


def _offsets(delta_timestamps: Mapping[str, Any], meta: LeRobotDatasetMetadata, tolerance: float) -> dict[str, Any]:
    offsets = {}
    for key, seconds in delta_timestamps.items():
        if key not in meta.features:
            raise KeyError(f"delta_timestamps names {key!r}, but the features are {list(meta.features)}")
        steps = np.array(list(seconds), float) * meta.fps
        if not (np.abs(steps - steps.round()) / meta.fps <= tolerance).all():
            raise ValueError(f"delta_timestamps of {key!r} must be within {tolerance} s of multiples of 1/{meta.fps} s")
        offsets[key] = steps.round().astype(int).tolist()
    return offsets


class LeRobotDataset(Dataset):
    """LeRobot's dataset for reading, over anything that `open_dataset` opens. A DataLoader reads a batch at a time.

    It takes LeRobot's arguments, and gives its items and its `meta`. Those on writing, decoders and downloads have no
    effect. A dataset that is not LeRobot's gets LeRobot's names: `action`, `observation.state` and
    `observation.images.*`. Only the arguments that differ from LeRobot's are listed here.

    Args:
        root: A folder, a file, a URL or a Batch. Without it, `repo_id` says where the data is.
        storage_options: Options for the file system of a URL.
        key_map: For any of LeRobot's names, the key to use, or a list of keys to join.
        fps: The rate, in place of any that the dataset states.
        open_options: Options of `open_dataset`.

    Raises:
        MissingFileError: If `root` is not there.
        KeyError: If `key_map` names a key that is not there.

    Examples:
        >>> dataset = LeRobotDataset("me/demo", root="demo", key_map={"observation.state": "hand"})
        >>> dataset[0]["observation.images.camera"].shape
        torch.Size([3, 96, 96])
    """

    def __init__(
        self,
        repo_id: str,
        root: PathLike | Batch | None = None,
        episodes: Sequence[int] | None = None,
        episode_filter: Callable[[dict[str, Any]], bool] | None = None,
        image_transforms: Callable[[Any], Any] | None = None,
        delta_timestamps: Mapping[str, Sequence[float]] | None = None,
        tolerance_s: float = 1e-4,
        revision: str | None = None,
        force_cache_sync: bool = False,
        download_videos: bool = True,
        video_backend: str | None = None,
        return_uint8: bool = False,
        depth_output_unit: str = "mm",
        batch_encoding_size: int = 1,
        rgb_encoder: Any = None,
        depth_encoder: Any = None,
        encoder_threads: int | None = None,
        streaming_encoding: bool = False,
        encoder_queue_maxsize: int = 30,
        *,
        repo_type: str = "dataset",
        token: str | bool | None = None,
        video_decoder_cache_size: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        subfolder: str | None = None,
        key_map: KeyMap | None = None,
        fps: float | None = None,
        open_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.meta = LeRobotDatasetMetadata(
            repo_id,
            root,
            revision,
            repo_type=repo_type,
            token=token,
            storage_options=storage_options,
            subfolder=subfolder,
            key_map=key_map,
            fps=fps,
            open_options=open_options,
        )
        self.meta.rescale_depth_stats(depth_output_unit)
        self.repo_id = repo_id
        self.root = self.meta.root
        self.revision = revision
        self.fps = self.meta.fps
        self.features = self.meta.features
        self.delta_timestamps = delta_timestamps
        self.tolerance_s = tolerance_s
        self.depth_output_unit = depth_output_unit
        self.set_image_transforms(image_transforms)
        self.episodes = self._chosen_episodes(episodes, episode_filter)

        self._rows = self.meta.rows
        self.absolute_to_relative_idx: Mapping[int, int] | None = None
        if self.episodes is not None:
            is_chosen = np.isin(self.meta.source.numbers, self.episodes)  # As in LeRobot, rows keep the files' order.
            self._rows = self._rows.subset(episodes=np.flatnonzero(is_chosen))
            self.absolute_to_relative_idx = _RelativeIndices(
                np.flatnonzero(is_chosen.repeat(self.meta.rows.episodes.lengths))
            )
        self.num_frames = len(self._rows)
        self.num_episodes = len(self._rows.episodes)
        offsets = _offsets(delta_timestamps or {}, self.meta, tolerance_s)
        self._reader = ItemReader(self.meta, self._rows, offsets, return_uint8)

    def _chosen_episodes(self, episodes: Sequence[int] | None, keep: Any) -> list[int] | None:
        source = self.meta.source
        chosen = None if episodes is None else list(map(operator.index, episodes))
        absent = sorted(set(chosen or ()) - set(source.numbers))
        if source.fault is not None and (chosen is None or absent):
            raise source.fault
        if chosen is not None and absent:
            warnings.warn(f"the dataset has no episodes {absent}, which are left out", stacklevel=3)
            chosen = [number for number in chosen if number not in absent]
        if keep is not None:
            chosen = self.meta.filter_episodes(keep, chosen)
        if chosen == []:
            raise ValueError("episodes= and episode_filter= leave no episode")
        return chosen

    def set_image_transforms(self, image_transforms: Callable[[Any], Any] | None) -> None:
        """Sets the function that each colour camera of each item goes through."""
        if image_transforms is not None and not callable(image_transforms):
            raise TypeError(f"image_transforms is a function or None, got {image_transforms!r:.60}")
        self.image_transforms = image_transforms

    def clear_image_transforms(self) -> None:
        """Gives the pictures as they are stored again."""
        self.image_transforms = None

    @functools.cached_property
    def hf_dataset(self) -> Any:
        """The columns other than cameras, in memory, as a Hugging Face Dataset of tensors."""
        import pyarrow as pa

        from ...storages.arrow.tables import to_arrow

        columns = self._rows.select(*((key,) for key in self.features if key not in self.meta.camera_keys))
        arrays = {key: to_arrow(values, columns.space.leaves[key,]) for key, values in columns[:].items()}
        return need("datasets", "lerobot").Dataset(pa.table(arrays)).with_format("torch")

    def __len__(self) -> int:
        return self.num_frames

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(dict, self.__getitems__(range(len(self))[index])))
        return dict(self.__getitems__([operator.index(index)])[0])

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        is_shared = self.image_transforms is None and len(indices) > 1 and read_into_blocks()
        rows = self._reader.read(list(indices))
        if self.image_transforms is None:
            return lazy_rows(WorkersBatch(rows) if is_shared else rows, len(indices))
        items = [row_of(rows, position) for position in range(len(indices))]
        colour_keys = [key for key in self.meta.camera_keys if key not in self.meta.depth_keys]
        for item in items:  # In LeRobot's order, so that the same seed gives the same draws.
            item.update({key: self.image_transforms(item[key]) for key in colour_keys})
        return items

    def __repr__(self) -> str:
        counts = f"{self.num_episodes} episodes, {self.num_frames} frames"
        return f"LeRobotDataset({self.repo_id!r}: {counts}, features {list(self.features)})"
