"""The directory that a job is to write to."""

import os
import tempfile
from pathlib import Path

from ..common import PathTakenError, WriteError, some_of
from ._atomic import sync_directory
from ._claim import Claim, owner_of
from ._folder import writing
from ._scratch import SCRATCH_PREFIX, remove_abandoned

_WRITER_LOCK = ".writer.lock"
# What file systems, file managers and network drives put into a folder by themselves, besides hidden files.
_CLUTTER = {
    "#recycle",
    "#snapshot",
    "$recycle.bin",
    "@eadir",
    "__macosx",
    "desktop.ini",
    "ehthumbs.db",
    "icon\r",
    "lost+found",
    "system volume information",
    "thumbs.db",
}


def is_clutter(name: str) -> bool:
    """Whether an entry of this name leaves a folder as good as empty."""
    return name.startswith((".", SCRATCH_PREFIX)) or name.lower() in _CLUTTER


def prepare_destination(
    root: Path, marker: str | None = None, refusal: str = "holds other data; choose a new or empty directory"
) -> None:
    """Makes `root` a directory that can be written, or raises before any work is done.

    It may be new, a link (even one whose target is still to be made), a mount point, or a folder with only clutter.
    Other content is a PathTakenError with the text `refusal`, unless the file `marker` shows that it is the caller's.
    Write into `root`, and never remove it or rename over it.
    """
    with writing(root):
        target = Path(os.path.realpath(root))
        if not target.exists():
            _make_durably(target)
        if not target.is_dir():
            raise PathTakenError(f"{refusal} (it is a file)", root)
        if marker is None or not (target / marker).exists():
            content = sorted(name for name in os.listdir(target) if not is_clutter(name))
            if content:
                raise PathTakenError(f"{refusal} (it has {some_of(content, 3)})", root)
        remove_abandoned(target)
        # Permissions do not tell of a read-only mount or a share's own rules, and trying does.
        tempfile.TemporaryFile(dir=target, prefix=".").close()


def claim_for_writing(root: Path, rival: str = "another DatasetWriter or an edit") -> Claim:
    """Keeps other writers out of the directory until the claim is released."""
    claim = Claim(root / _WRITER_LOCK)
    with writing(root):
        if claim.acquire():
            return claim
        owner = owner_of(claim.path)
    cause = f"{rival} has it open"
    if owner is not None and not owner.is_on_this_host:
        cause += f" (process {owner.process} on {owner.host}); if that process has ended, delete {_WRITER_LOCK}"
    raise WriteError(cause, root)


def _make_durably(directory: Path) -> None:
    missing = [folder for folder in (directory, *directory.parents) if not folder.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    for folder in missing:
        sync_directory(folder.parent)
