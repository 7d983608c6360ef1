"""A saved ReplayBuffer, read where it lies."""

from ..replay import SavedBuffer
from ._base import DatasetParts, Format, OpenRequest


def _open(request: OpenRequest) -> DatasetParts:
    saved = SavedBuffer(request.path)
    paths = request.choose_keys(saved.layout.leaves)
    if request.will_read:
        saved.check_readable(paths, request.allow_pickle)
    parts = DatasetParts(saved.storage(paths, request.allow_pickle), saved.episode_lengths())
    if roles := saved.layout.names.changed():
        parts.metadata["roles"] = roles
    if request.episodes is not None or request.split is not None:
        parts.chosen = request.choose_episodes(len(parts.episode_lengths))
    return parts


FORMAT = Format("replay", SavedBuffer.is_at, _open)
