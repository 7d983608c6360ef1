"""Builds a dataset in scratch on the destination's own disk, and moves it into place only when it is whole."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ...common import UniframeError, WriteError, uninterrupted
from ...files import Scratch, prepare_destination, remove_abandoned, sync, sync_directory

T = TypeVar("T")
_REFUSAL = "holds data already; choose a new or empty directory"


def _make_durable(built: Path) -> None:
    """Otherwise a power cut after the move could leave a dataset whose files are empty."""
    for folder, _, names in os.walk(built):
        for name in names:
            with open(Path(folder, name), "r+b") as file:
                sync(file.fileno())
        sync_directory(Path(folder))


def _move_into_place(built: Path, root: Path) -> None:
    if not os.path.lexists(root):
        built.rename(root)
        return
    # The directory may be a link or a mount point, so its entries are moved. Until meta/ is there, it is no dataset.
    prepare_destination(root, refusal=_REFUSAL)
    moved = []
    try:
        for name in sorted(os.listdir(built), key=lambda name: name == "meta"):
            (built / name).rename(root / name)
            moved.append(name)
    except OSError:
        for name in moved:
            (root / name).rename(built / name)
        raise


def _new_scratch(root: Path) -> Scratch:
    if os.path.lexists(root):
        prepare_destination(root, refusal=_REFUSAL)
        remove_abandoned(root.parent)
        return Scratch(root)
    root.parent.mkdir(parents=True, exist_ok=True)
    return Scratch(root.parent)


def build_whole(root: Path, build: Callable[[Path], T]) -> T:
    """Calls `build` with an empty folder, whose content becomes that of `root`. What cannot work is refused first."""
    made: list[Scratch] = []

    def finish() -> None:
        _move_into_place(made[0].path, root)
        made.pop().remove()
        sync_directory(root)
        sync_directory(root.parent)

    def discard() -> None:
        while made:
            made.pop().remove()

    try:
        uninterrupted(lambda: made.append(_new_scratch(root)))
        result = build(made[0].path)
        _make_durable(made[0].path)
        uninterrupted(finish)
    except BaseException as error:
        uninterrupted(discard)
        if isinstance(error, OSError) and not isinstance(error, UniframeError):
            raise WriteError.of(error, root) from error
        raise
    return result
