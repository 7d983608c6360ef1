"""Opens a dataset of any format."""

import functools
import operator
import time
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np

from uniframe_interface import ComputeBackend, get_backend
from uniframe_interface.arrays import Pattern

from ..batches import PAIRINGS, Batch, Episodes, OpenedFrom, StorageBatch, in_pieces, node_of
from ..common import DataWarning, MissingFileError
from ..files import PathLike, SourceFile, hiding_no_fault, is_remote, is_there, locate, stamp
from ..storages import DictStorage, opening_pictures
from ..storages.video import GpuVideo, for_backend
from ._base import Choice, DatasetParts, OpenRequest
from ._colours import swap_red_and_blue
from ._detect import detect, format_named, root_of
from ._modality import with_named_slices
from ._remembered import open_or_recall

_OWN_FORMATS = ("uniframe", "replay")


def open_dataset(
    path: PathLike,
    backend: str | ComputeBackend = "numpy",
    device: Any = None,
    *,
    format: str | None = None,
    keys: Pattern | Iterable[Pattern] | None = None,
    episodes: Any = None,
    split: str | None = None,
    missing: str = "error",
    hwaccel: str | None = None,
    allow_pickle: bool = False,
    video_size: tuple[int, int] | None = None,
    revision: str | int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    stream: bool = False,
    **options: Any,
) -> Batch:
    """Opens a dataset of any format in place, for reading.

    Only the files of the chosen keys and episodes need to be there. Metadata that is wrong but plain in meaning gives
    one DataWarning. A robot log, or a recording with channels, is aligned on its slowest camera.

    Args:
        path: A file, a folder, `hf://datasets/owner/name`, or any URL of fsspec.
        backend: The framework of the rows that are read: "numpy", "torch" or "jax".
        device: Their device, such as "cuda".
        format: The name of the format. By default it is detected from the content.
        keys: The keys to open, in which `*` matches any characters.
        episodes: The positions of the episodes to open, within the split if there is one.
        split: The name of the split to open.
        missing: "skip" leaves out episodes whose files are missing or cut short, which are otherwise an error.
        hwaccel: "auto", or a device such as "cuda", to decode video in hardware.
        allow_pickle: Whether keys of Python objects may be loaded, which lets the data run code.
        video_size: A height and a width to scale video to as it is decoded, in video files and LeRobot datasets.
        revision: A branch, tag or commit on the Hub. For a native dataset, an integer opens it as it was after that
            many edits.
        storage_options: Options for the file system of a URL.
        stream: Whether the Hub's files are fetched by range as those of other URLs are, and not whole.
        **options: Options of one format. `episode_groups` is for any HDF5 file, and `end_flags`, `episode_lengths` and
            `leading_axes` are among those for HDF5, npz, zarr and TensorDict. `pairing` says which observation a row's
            action and reward go with. `swap_red_blue` and `image_mode` say how to read encoded pictures. `check_files`
            checks every file of a large LeRobot dataset now, and not when it is read. A log takes the options of
            `align` and of `open_channels`; there `markers` is a topic's name, and `topics` may also map a new name to
            each topic.

    Returns:
        A Batch with the source's own key names and dtypes.

    Raises:
        MissingFileError: If the path, or a file of a chosen episode, is not there.
        UnknownFormatError: If the path holds no dataset that uniframe can read.
        CorruptDataError: If a file is damaged, or contradicts another.
        ReadError: If a disk or a server fails.
        KeyError: If a key or the split is not there.
        TypeError: If the format has no use for an option.

    Examples:
        >>> dataset = ud.open_dataset("demo", "torch", keys=["action"], episodes=[0, 3])
        >>> dataset[:]["action"].shape
        torch.Size([60, 2])
    """
    on_hub, of_edits = _revisions(path, revision)
    location = locate(path, on_hub, storage_options, stream)
    compute = get_backend(backend, device)
    hwaccel = for_backend(hwaccel, compute)
    request = OpenRequest(location, format, keys, episodes, split, missing, video_size, hwaccel, allow_pickle, options)
    request.revision = of_edits
    return _open(request, compute)


def open_to_inspect(path: PathLike, is_thorough: bool = False, **options: Any) -> Batch:
    """Opens a dataset even if it has pickled keys, which then refuse to be read."""
    on_hub, of_edits = _revisions(path, options.pop("revision", None))
    location = locate(path, on_hub, options.pop("storage_options", None), options.pop("stream", False))
    common = {name: options.pop(name) for name in list(options) if name in OpenRequest.__dataclass_fields__}
    request = OpenRequest(
        location, options=options, will_read=False, is_thorough=is_thorough, revision=of_edits, **common
    )
    return _open(request, get_backend())


def opened_from(batch: Batch) -> OpenedFrom:
    """For a Batch just as it was opened."""
    return cast(OpenedFrom, batch.read_node.opened)


def _revisions(path: PathLike, revision: str | int | None) -> tuple[str | None, int | None]:
    """That of the Hub, and that of a native dataset. The command line gives either as text."""
    if revision is None or (isinstance(revision, str) and (str(path).startswith("hf://") or not revision.isdecimal())):
        return revision, None
    return None, int(revision) if isinstance(revision, str) else operator.index(revision)


def _note_source(batch: Batch, request: OpenRequest, name: str) -> None:
    count = len(batch.episodes)
    choice = request.choice
    if choice is None or len(choice.positions) != count:
        choice = Choice(count, range(count), {}, {})
    positions = np.arange(count) if isinstance(choice.positions, range) else np.array(choice.positions, np.int64)
    found = choice.total, positions, choice.splits, choice.skipped, request.revision, request.was_renumbered
    batch.read_node.opened = OpenedFrom(request.path, name, *found)


def _keep_frames_on_gpu(contents: DatasetParts, backend: ComputeBackend) -> None:
    columns = contents.columns
    videos = {path: GpuVideo(part, backend) for path, part in columns.items() if GpuVideo.suits(part, backend)}
    if videos:
        contents.storage = DictStorage.from_parts(contents.storage.space, columns | videos)


def _as_batch(contents: DatasetParts, backend: ComputeBackend, provenance: Any) -> Batch:
    stored = StorageBatch(
        contents.storage, Episodes(contents.episode_lengths, contents.describe_episode), backend=backend
    )
    stored.metadata = contents.metadata
    stored.read_node.later = contents.later
    stored.read_node.stamp = provenance
    batch: Batch = stored
    if contents.pieces is not None:
        layout, describe = contents.pieces
        batch = Batch(in_pieces(node_of(stored), *layout, describe))
    if contents.chosen is not None:
        batch = batch.subset(episodes=contents.chosen)
    return batch if contents.paths in (None, list(batch.space.leaves)) else batch.select(*contents.paths or ())


def _open(request: OpenRequest, backend: ComputeBackend) -> Batch:
    location = request.path
    with hiding_no_fault(location):
        batch = _open_quietly(request, backend)
    if request.notes:
        warnings.warn(f"{location}: {'; '.join(request.notes)}", DataWarning, stacklevel=3)
    return batch


def _open_quietly(request: OpenRequest, backend: ComputeBackend) -> Batch:
    location = request.path
    began = time.time_ns()
    pairing = request.option("pairing")
    if pairing is not None and pairing not in PAIRINGS:
        raise ValueError(f"pairing is one of {PAIRINGS}, got {pairing!r}")
    if not location.is_dir():
        if not is_there(location):
            raise MissingFileError("there is no such file or directory", location)
        SourceFile.at(location)
    if request.format is None:
        layout, request.path = detect(location)
    else:
        layout = format_named(request.format)
        request.path = root_of(layout, location)
    if request.revision is not None and layout.name != "uniframe":
        raise ValueError(f"{location} has the format {layout.name}; only a native dataset has numbered revisions")
    # What uniframe wrote itself has its spaces declared, so its pictures have no mode to choose.
    ask_mode = (lambda: None) if layout.name in _OWN_FORMATS else functools.partial(request.option, "image_mode")
    try:
        with opening_pictures(ask_mode):
            contents = open_or_recall(layout, request, began)
    except KeyError as error:
        # The key may be one that was left out, and the notes say why.
        raise KeyError("; ".join([str(error.args[0]), *request.notes])) from None
    if isinstance(contents, Batch):
        name = layout.name
        batch = contents.to(backend)
    else:
        pairing = pairing or contents.pairing
        if "swap_red_blue" in request.unused_options():
            swap_red_and_blue(request, contents)
        if request.hwaccel is not None:
            _keep_frames_on_gpu(contents, backend)
        provenance = (
            functools.partial(stamp, request.path, began, request.choices()) if request.is_self_contained else None
        )
        name = contents.format or layout.name
        batch = _as_batch(contents, backend, provenance)
    unused = request.unused_options()
    if unused:
        raise TypeError(f"{location} has the format {name}, for which open_dataset has no use for {unused}")
    if request.video_size is not None and name in (*_OWN_FORMATS, "log"):
        request.note(f"video_size= has no effect on the format {name}; map a Resize over the dataset instead")
    batch.metadata = {**batch.metadata, "format": name} | ({"pairing": pairing} if pairing else {})
    batch.space = with_named_slices(request, batch.space, batch.metadata.get("modality"))
    batch.read_node.is_remote = is_remote(location)
    _note_source(batch, request, name)
    return batch
