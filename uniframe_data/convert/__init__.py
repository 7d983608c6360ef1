"""Converting, merging, exporting and verifying datasets.

`_sources` turns the arguments into one Batch, which `_to_native`, `_to_robomimic` or the folder `lerobot` writes. An
export keeps its finished episodes in a `Workshop`, from which it can go on.
This folder uses `formats`, `datasets`, `batches`, `storages`, `files` and `common`.
"""

from ._convert import TARGETS, convert_dataset
from ._numbering import TASK, TASK_INDEX, annotation_keys, has_integers, task_list
from ._progress import progress_bar
from ._report import KeyReport, stored_bytes
from ._storages import storage_for_copy
from ._verify import verify_dataset

__all__ = [
    "TARGETS",
    "TASK",
    "TASK_INDEX",
    "KeyReport",
    "annotation_keys",
    "convert_dataset",
    "has_integers",
    "progress_bar",
    "storage_for_copy",
    "stored_bytes",
    "task_list",
    "verify_dataset",
]
