"""One episode of a source on its way to the native format."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from uniframe_interface.arrays import KeyPath, Leaves
from uniframe_interface.backends import to_host

from ..batches import Batch
from ..common import spans
from ..datasets._last_values import LAST_VALUES
from ..datasets._metadata import check_metadata
from ..storages._kept_dict import KeptDict

_READ_BYTES = 16 << 20


@dataclass
class Episodes:
    """`longer` are the keys that have a value after the last step."""

    source: Batch
    columns: KeptDict
    copyable: set[KeyPath]
    longer: list[KeyPath]

    def rows(self, number: int) -> range:
        start = int(self.source.episodes.starts[number])
        return range(start, start + int(self.source.episodes.lengths[number]))

    def copied(self, number: int) -> dict[KeyPath, Iterable[Any]]:
        origins = {path: self.source._origin(path, np.array(self.rows(number))) for path in self.copyable}
        found = {path: self.columns._kept[path]._copied_pieces(*origin) for path, origin in origins.items() if origin}
        return {path: pieces for path, pieces in found.items() if pieces is not None}

    def chunks(self, number: int, without: Iterable[KeyPath]) -> Iterator[Leaves]:
        batch, episode = self.source.exclude(*without), self.rows(number)
        for rows in spans(episode.start, len(episode), batch.space, _READ_BYTES):
            yield {path: to_host(values) for path, values in batch._read_leaves(rows).items()}

    def metadata(self, number: int) -> Any:
        metadata = self.source.episodes.metadata(number)
        if self.longer and (later := self.source._one_step_on(self.longer)) is not None:
            last = later.select(*self.longer)._read_leaves(np.array(self.rows(number)[-1:]))
            metadata[LAST_VALUES] = [to_host(last[path])[0] for path in self.longer]
        return check_metadata(metadata)
