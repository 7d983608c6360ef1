"""Mends encoded pictures whose writer exchanged red and blue, as OpenCV does when it is given RGB."""

from collections.abc import Iterator

from ..storages import DictStorage, ImageStorage, JoinedStorage, PickedStorage, Storage
from ._base import DatasetParts, OpenRequest


def _pictures(storage: Storage) -> Iterator[ImageStorage]:
    if type(storage) is ImageStorage:
        yield storage
    elif isinstance(storage, PickedStorage):
        yield from _pictures(storage.source)
    elif isinstance(storage, DictStorage | JoinedStorage):
        for part in storage.parts_by_path.values() if isinstance(storage, DictStorage) else storage.storages:
            yield from _pictures(part)


def swap_red_and_blue(request: OpenRequest, contents: DatasetParts) -> None:
    """The option stays unused if the dataset has no encoded pictures."""
    for storage in (contents.storage, *contents.later.values()):
        for pictures in _pictures(storage):
            pictures.set_channels_swapped(bool(request.option("swap_red_blue")))
