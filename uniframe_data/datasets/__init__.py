"""The native format: its manifest, its log of episodes, and the writer.

A `DatasetWriter` puts each episode's rows in a `Draft`, which encodes them in the background. The `Committer` then has
the `Store` append the pieces to the columns and publish the manifest. The reader is in `formats`.

It may use `batches`, `storages`, `files` and `common`.
"""

from ._conversion import ConversionWriter
from ._intact import snapshot_of_dataset
from ._last_values import LAST_VALUES, read_last, without_last
from ._log import EpisodeLog
from ._manifest import COLUMNS, MANIFEST, check_whole, publish, read_manifest, splits_as_runs, splits_of
from ._metadata import check_metadata, from_plain, to_plain
from ._writer import DatasetWriter

__all__ = [
    "COLUMNS",
    "LAST_VALUES",
    "MANIFEST",
    "ConversionWriter",
    "DatasetWriter",
    "EpisodeLog",
    "check_metadata",
    "check_whole",
    "from_plain",
    "publish",
    "read_last",
    "read_manifest",
    "snapshot_of_dataset",
    "splits_as_runs",
    "splits_of",
    "to_plain",
    "without_last",
]
