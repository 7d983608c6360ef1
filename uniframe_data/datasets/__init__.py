"""The native format: its manifest, its log of episodes, and the writer.

A `DatasetWriter` puts each episode's rows in a `Draft`, which encodes them in the background. The `Committer` then has
the `Store` append the pieces to the columns and publish the manifest. The reader is in `formats`.
`Edits` says which stored rows the episodes of an edited dataset are.

It may use `batches`, `storages`, `files` and `common`.
"""

from ._channels import channel_root
from ._conversion import ConversionWriter
from ._edited import EditedMetadata, edited_storage, expected_rows, folder_of
from ._edits import FOLDER as EDITS_FOLDER
from ._edits import LOG as EDITS_LOG
from ._edits import Edits, Layout, Piece, manifest_at, read_records, revision_name, revision_of
from ._intact import snapshot_of_dataset
from ._last_values import LAST_VALUES, read_last, without_last
from ._log import FOLDER as EPISODES_FOLDER
from ._log import EpisodeLog
from ._manifest import (
    COLUMNS,
    DATASET_FORMAT,
    MANIFEST,
    check_whole,
    data_root,
    publish,
    read_manifest,
    splits_as_runs,
    splits_of,
)
from ._metadata import BUILT_IN_METADATA, check_metadata, from_plain, to_plain
from ._writer import DatasetWriter

__all__ = [
    "BUILT_IN_METADATA",
    "COLUMNS",
    "DATASET_FORMAT",
    "EDITS_FOLDER",
    "EDITS_LOG",
    "EPISODES_FOLDER",
    "LAST_VALUES",
    "MANIFEST",
    "ConversionWriter",
    "DatasetWriter",
    "EditedMetadata",
    "Edits",
    "EpisodeLog",
    "Layout",
    "Piece",
    "channel_root",
    "check_metadata",
    "check_whole",
    "data_root",
    "edited_storage",
    "expected_rows",
    "folder_of",
    "from_plain",
    "manifest_at",
    "publish",
    "read_last",
    "read_manifest",
    "read_records",
    "revision_name",
    "revision_of",
    "snapshot_of_dataset",
    "splits_as_runs",
    "splits_of",
    "to_plain",
    "without_last",
]
