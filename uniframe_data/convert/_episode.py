"""One episode of a source on its way to the native format."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from uniframe_interface.arrays import KeyPath, Leaves
from uniframe_interface.backends import to_host

from ..batches import Batch, next_values, origin_of, read_leaves
from ..common import spans
from ..datasets import LAST_VALUES, check_metadata
from ..storages import DictColumn, copied_pieces

_READ_BYTES = 16 << 20


@dataclass
class SourceEpisodes:
    """Reads a source an episode at a time, for `columns`.

    The keys `copyable` may keep their encoding. The keys `longer` have a value after each episode's last step.
    """

    source: Batch
    columns: DictColumn
    copyable: set[KeyPath]
    longer: list[KeyPath]
    link: bool = False

    def rows(self, number: int) -> range:
        start = int(self.source.episodes.starts[number])
        return range(start, start + int(self.source.episodes.lengths[number]))

    def copied(self, number: int) -> dict[KeyPath, Iterable[Any]]:
        origins = {path: origin_of(self.source, path, np.array(self.rows(number))) for path in self.copyable}
        parts = self.columns.parts
        found = {path: copied_pieces(parts[path], *origin, self.link) for path, origin in origins.items() if origin}
        return {path: pieces for path, pieces in found.items() if pieces is not None}

    def chunks(self, number: int, without: Iterable[KeyPath]) -> Iterator[Leaves]:
        batch = self.source.exclude(*without)
        episode = self.rows(number)
        for rows in spans(episode.start, len(episode), batch.space, _READ_BYTES):
            yield {path: to_host(values) for path, values in read_leaves(batch, rows).items()}

    def metadata(self, number: int) -> Any:
        metadata = self.source.episodes.metadata(number)
        later = next_values(self.source, self.longer) if self.longer else None
        if later is not None:
            last = read_leaves(later, np.array(self.rows(number)[-1:]))
            metadata[LAST_VALUES] = [to_host(last[path])[0] for path in self.longer]
        return check_metadata(metadata)
