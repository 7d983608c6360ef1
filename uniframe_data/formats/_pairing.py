"""Tells from a file's values whether a row's action and reward led to its observation, or followed it."""

import re

import numpy as np

from uniframe_interface import BoxSpace
from uniframe_interface.arrays import Host

from ..batches import ARRIVING, REWARD_ARRIVING, UNDECIDED
from ..common import Parts, Rows
from ..common import step_names as names
from ..storages import FileStorage
from ._base import DATA_FAULTS, DatasetParts
from ._groups import Group

_SAMPLED_EPISODES = 16
_DREAMER_FILE = re.compile(r"\d{8}T\d{6}.*\.npz")  # Dreamer and DrQ-v2 begin the name with the time.


def _read(contents: DatasetParts, usual: tuple[str, ...], rows: Rows) -> Host | None:
    parts = contents.columns
    part = next((parts[name,] for name in usual if (name,) in parts), None)
    if part is None or not isinstance(part.space, BoxSpace):
        return None
    try:
        values = part.read_uncached(rows) if isinstance(part, FileStorage) else part.read(rows)
    except DATA_FAULTS:  # It shows again when the key is read.
        return None
    return np.asarray(values).reshape(len(rows), -1)


def _is_blank(values: Host) -> bool:
    return bool(((values == 0) | (values != values)).all())


def find_pairing(contents: DatasetParts, sample: Group) -> str | None:
    """None if nothing speaks against the usual pairing. `sample` is one of the files, with all its keys."""
    keys = {path[0] for path in sample.arrays}
    if contents.later or keys & {*names.NEXT_OBSERVATION, "next"} or not keys & {*names.REWARD, "discount", "is_first"}:
        return None
    episodes = Parts(contents.episode_lengths)
    starts = episodes.starts[episodes.lengths > 1][:_SAMPLED_EPISODES]
    if len(starts) and "is_first" in keys:  # A chunk of Dreamer's may begin in the middle of an episode.
        is_first = _read(contents, ("is_first",), starts)
        starts = starts if is_first is None else starts[is_first.any(1)]
    file_name = re.split(r"[/\\]", sample.file.path)[-1]
    is_dreamer = "stepid" in keys or (_DREAMER_FILE.fullmatch(file_name) and bool(keys & {"discount", "is_first"}))
    if not len(starts):
        return REWARD_ARRIVING if is_dreamer and "is_first" in keys else None
    actions = _read(contents, names.ACTION, starts)
    following = _read(contents, names.ACTION, starts + 1)
    rewards = _read(contents, names.REWARD, starts)
    if actions is None or following is None or (rewards is not None and not _is_blank(rewards)):
        return None
    if not _is_blank(actions) or "stepid" in keys:
        return REWARD_ARRIVING if is_dreamer and "is_first" in keys else None
    if is_dreamer or ("discount" in keys and file_name.endswith(f"_{sample.length - 1}.npz")):
        return ARRIVING
    if _is_blank(following):
        return None
    # A first action of zeros may be chance where actions are discrete, or a robot that starts at rest.
    has_step_types = bool(keys & {"discount", "is_first"})
    if (actions != actions).all() or (has_step_types and actions.dtype.kind == "f" and "is_last" not in keys):
        return ARRIVING
    is_unlikely = len(starts) >= (2 if actions.dtype.kind == "f" else 8)
    return UNDECIDED if has_step_types or (is_unlikely and rewards is not None) else None
