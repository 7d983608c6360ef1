"""Opens a dataset and learns which splits its episodes are in, which a Batch does not tell."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from uniframe_interface import get_backend

from ..batches import Batch
from ..common import UniframeError
from ..files import PathLike, locate
from ._base import OpenRequest
from ._open import _open, open_dataset


class Opened(NamedTuple):
    """A dataset, where it was found, and the splits of each episode. The last two are None where they are unknown."""

    batch: Batch
    root: Path | None
    splits: list[list[str]] | None


class _WatchedRequest(OpenRequest):
    """Follows the splits of the episodes that a format chooses."""

    splits_of_chosen: list[list[str]] | None = None

    def choose_episodes(self, count: int, splits: Mapping[str, Sequence[int]] | None = None) -> list[int]:
        chosen = super().choose_episodes(count, splits)
        if splits:
            members = {name: set(positions) for name, positions in splits.items()}
            self.splits_of_chosen = [[name for name in members if episode in members[name]] for episode in chosen]
        return chosen

    def drop_incomplete(self, chosen: Sequence[int], faults: Mapping[int, UniframeError]) -> list[int]:
        complete = super().drop_incomplete(chosen, faults)
        if self.splits_of_chosen is not None and len(self.splits_of_chosen) == len(chosen):
            pairs = zip(chosen, self.splits_of_chosen, strict=True)
            self.splits_of_chosen = [names for episode, names in pairs if episode not in faults]
        return complete


def open_with_splits(path: PathLike, **options: Any) -> Opened:
    """`options` are those of `open_dataset`."""
    stream = options.pop("stream", False)
    location = locate(path, options.pop("revision", None), options.pop("storage_options", None), stream)
    backend = get_backend(options.pop("backend", "numpy"), options.pop("device", None))
    shared = {field.name for field in dataclasses.fields(OpenRequest)} - {"options"}
    shared &= inspect.signature(open_dataset).parameters.keys()
    common = {name: options.pop(name) for name in list(options) if name in shared}
    request = _WatchedRequest(location, options=options, **common)
    batch = _open(request, backend)
    splits = request.splits_of_chosen
    return Opened(batch, request.path, splits if splits and len(splits) == len(batch.episodes) else None)
