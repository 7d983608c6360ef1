"""What TorchRL's flat and nested checkpointers write: each env's steps in turn, and each observation once."""

import math
from pathlib import Path

import numpy as np

from ..common import CorruptDataError, Parts
from ..files import read_json
from ..storages import described_in
from ._base import DatasetParts, OpenRequest
from ._cut import Cut, Placement
from ._flat import open_flat, read_whole
from ._groups import Group, Medium
from ._marks import lengths_between
from ._tensordict_files import META

STATE_KEYS = ("_storage_shape", "shift", "is_full")


def open_compact(request: OpenRequest, folder: Path, group: Group, medium: Medium) -> DatasetParts:
    """The whole storage is saved, oldest step first. If it is not full, only `shift` steps of each env count."""
    with described_in(folder / META):
        shape, shift, is_full = (read_json(folder / key / META)["data"] for key in STATE_KEYS)
        room, *envs = np.atleast_1d(shape).tolist()
        streams = math.prod(envs)
        steps = room if is_full else int(shift)
        if ("done",) in group.faults:
            raise group.faults["done",]
        if group.rows_of(("done",)) != streams * room or not 0 < steps <= room:
            raise CorruptDataError(f"'done' and the cursor {shift} do not fit the shape {shape}", folder)
    is_last = np.asarray(read_whole(medium, group.arrays["done",]).reshape(streams, room, -1).all(2))
    is_last[:, steps - 1] = True
    observation_rows = streams * room + int(is_last.sum())
    rows_before: np.ndarray = np.cumsum(is_last) - is_last.reshape(-1)  # The last observations that precede each step.
    lengths = lengths_between(is_last[:, :steps].reshape(-1))
    stream, step = np.divmod(Parts(lengths).starts, steps)
    starts = stream * room + step
    placements = {}
    for path in group.arrays:
        if group.rows_of(path) == streams * room:
            placements[path] = Placement(starts)
        elif group.rows_of(path) == observation_rows:
            placements[path] = Placement(starts + rows_before[starts], has_next=True)
    return open_flat(request, {0: group}, {0: Cut(lengths, placements)}, medium)
