"""A Batch for each of several sensors."""

from collections.abc import Iterator, Mapping

from ..common import UniframeError, some_of
from ._batch import Batch


class Channels(Mapping[str, Batch]):
    """The topics of a log, as a mapping from each name to a Batch. `open_channels` returns it.

    Each Batch has an episode for each recording. For a log, its metadata has the message `type`, and `notes`
    on whatever is odd about the topic. `unreadable` has the error of each topic that had to be left out.

    Examples:
        >>> with ud.DatasetWriter("run") as writer:
        ...     writer.add({"newtons": 1.5}, channel="force", time_ns=0)
        >>> channels = ud.open_channels("run")
        >>> list(channels), channels.unreadable
        (['force'], {})
    """

    def __init__(self, _batches: Mapping[str, Batch], _unreadable: Mapping[str, UniframeError] | None = None) -> None:
        self._batches = dict(_batches)
        self.unreadable = dict(_unreadable or {})

    def __getitem__(self, name: str) -> Batch:
        if name in self.unreadable:
            raise KeyError(str(self.unreadable[name]))
        if name not in self._batches:
            raise KeyError(f"there is no channel {name!r}; the channels are {list(self)}")
        return self._batches[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._batches)

    def __len__(self) -> int:
        return len(self._batches)

    def __repr__(self) -> str:
        return f"Channels({some_of([f'{name}: {len(batch)} rows' for name, batch in self.items()], 20)})"
