"""The writer of a conversion, which adds whole episodes, some of whose keys may be encoded already."""

from collections.abc import Iterable, Mapping
from typing import Any

from uniframe_interface.arrays import KeyPath, Leaves

from ..storages import DictColumn
from ._table import Finished
from ._writer import DatasetWriter


class ConversionWriter(DatasetWriter):
    """A DatasetWriter that was given its space, and commits nothing after an episode that failed."""

    def begin(self, **manifest_entries: Any) -> None:
        """Notes the conversion in the manifest, so that it can be resumed."""
        self._committer.allows_gaps = False
        self._committer.change(**manifest_entries)

    @property
    def columns(self) -> DictColumn:
        return self._columns_for(None, 0)

    @property
    def episode_count(self) -> int:
        """The number of episodes that have been committed."""
        return len(self._store)

    def add_chunks(
        self, chunks: Iterable[Leaves], encoded: Mapping[KeyPath, Iterable[Any]], metadata: Any, length: int
    ) -> None:
        """Adds an episode in the background. Its `chunks` lack the keys that come as `encoded` pieces."""
        self._confirm(self._write_episode(self.columns, chunks, encoded, metadata, length), wait=False)

    def commit_encoded(self, episodes: Iterable[tuple[Finished, Any]]) -> None:
        """Commits episodes that were encoded elsewhere, each with its plain metadata."""
        self._store.commit(episodes)
