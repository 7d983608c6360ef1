"""`open_dataset`, and a module or folder for each format. A format finds the episodes and keys; storages read them.

`_detect` chooses a `Format`, which turns an `OpenRequest` into `DatasetParts`, and `_open` makes a Batch of those.
HDF5, npz, zarr and TensorDict share the code that finds episodes, which begins in `_containers`.

May use common, files, storages, batches, datasets, logs and replay. `formats.lerobot` is part of the interface too.
"""

from ._base import side_by_side
from ._channels import open_channels, timing_of
from ._native import restore_columns
from ._open import open_dataset, open_to_inspect, opened_from
from ._timed import has_channels

__all__ = [
    "has_channels",
    "open_channels",
    "open_dataset",
    "open_to_inspect",
    "opened_from",
    "restore_columns",
    "side_by_side",
    "timing_of",
]
