"""Converting, merging, exporting and verifying datasets.

`_sources` turns the arguments into one Batch, which `_to_native` or the folder `lerobot` writes. This folder uses
`formats`, `datasets`, `batches`, `storages`, `files` and `common`.
"""

from ._convert import convert_dataset
from ._report import KeyReport, stored_bytes
from ._verify import verify_dataset

__all__ = ["KeyReport", "convert_dataset", "stored_bytes", "verify_dataset"]
