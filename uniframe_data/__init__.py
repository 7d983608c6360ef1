"""Storages, batches, views, dataset formats, replay and loading."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .batches import (
        Batch,
        Channels,
        CombinedBatch,
        Episodes,
        FrameStackBatch,
        SliceStackBatch,
        StorageBatch,
        View,
        align,
        from_arrays,
    )
    from .checks import Finding, Thresholds, check_dataset
    from .common import (
        CorruptDataError,
        DataWarning,
        HardwareError,
        MissingFileError,
        ReadError,
        UniframeError,
        UnknownFormatError,
        WriteError,
    )
    from .convert import convert_dataset, verify_dataset
    from .datasets import DatasetWriter
    from .editing import DatasetEdit, compact_dataset, edit_dataset
    from .formats import open_channels, open_dataset
    from .loading import Loader
    from .replay import ReplayBuffer, SharedReplayBuffer
    from .samplers import (
        Draw,
        EpisodeSampler,
        GoalSampler,
        HindsightSampler,
        MixtureSampler,
        NothingToSample,
        PrioritizedSampler,
        RecencySampler,
        Sampler,
        Sampling,
        SliceSampler,
        Timeline,
        UniformSampler,
        WithoutReplacementSampler,
        WrapperSampler,
    )
    from .storages import (
        ArrowStorage,
        CompressedStorage,
        DictStorage,
        FlattenedStorage,
        HDF5Storage,
        ImageStorage,
        ObjectStorage,
        Storage,
        TensorStorage,
        TransformedStorage,
        VideoStorage,
        register_storage,
        video_devices,
    )
    from .viewer import Viewer, write_film

__version__ = "0.1.0"

__all__ = [
    "ArrowStorage",
    "Batch",
    "Channels",
    "CombinedBatch",
    "CompressedStorage",
    "CorruptDataError",
    "DataWarning",
    "DatasetEdit",
    "DatasetWriter",
    "DictStorage",
    "Draw",
    "EpisodeSampler",
    "Episodes",
    "Finding",
    "FlattenedStorage",
    "FrameStackBatch",
    "GoalSampler",
    "HDF5Storage",
    "HardwareError",
    "HindsightSampler",
    "ImageStorage",
    "Loader",
    "MissingFileError",
    "MixtureSampler",
    "NothingToSample",
    "ObjectStorage",
    "PrioritizedSampler",
    "ReadError",
    "RecencySampler",
    "ReplayBuffer",
    "Sampler",
    "Sampling",
    "SharedReplayBuffer",
    "SliceSampler",
    "SliceStackBatch",
    "Storage",
    "StorageBatch",
    "TensorStorage",
    "Thresholds",
    "Timeline",
    "TransformedStorage",
    "UniformSampler",
    "UniframeError",
    "UnknownFormatError",
    "VideoStorage",
    "View",
    "Viewer",
    "WithoutReplacementSampler",
    "WrapperSampler",
    "WriteError",
    "align",
    "check_dataset",
    "compact_dataset",
    "convert_dataset",
    "edit_dataset",
    "from_arrays",
    "open_channels",
    "open_dataset",
    "register_storage",
    "verify_dataset",
    "video_devices",
    "write_film",
]

# A name is imported when it is first used, so a program pays for no folder below the ones that it needs.
_HOMES = (
    *("common", "storages", "batches", "samplers", "datasets", "replay", "formats", "loading"),
    *("convert", "editing", "checks", "viewer"),
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home in _HOMES if name in __all__ else ():
            module = importlib.import_module(f".{home}", __name__)
            if name in module.__all__:
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
