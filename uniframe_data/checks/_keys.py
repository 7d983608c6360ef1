"""What each key of a dataset is, as far as the checks care."""

import math
from typing import NamedTuple

from uniframe_interface import TextSpace
from uniframe_interface.arrays import KeyPath, is_float
from uniframe_interface.spaces import LeafSpace, NumericSpace, RaggedSpace

from ..batches import Node, camera_paths
from ..common import step_names

_TIME_NAMES = ("timestamp", "timestamps", "time", "time_ns", "timestamp_ns", "stamp")
_COUNTERS = {"index", "task_index", *step_names.STEP_COUNTER, *step_names.EPISODE_ID, *_TIME_NAMES}
_OUTCOMES = {*step_names.REWARD, *step_names.DONE, *step_names.TERMINATED, *step_names.TRUNCATED, "discount", "success"}
_NOT_OF_THE_ROBOT = ("info", "embedding", "next_obs", "reward", "contact", "force", "torque", "effort")
_MOST_JOINTS = 512


def _last_name(path: KeyPath) -> str:
    return path[-1].rpartition(".")[2] if path else ""


def is_counter(path: KeyPath) -> bool:
    """Whether a key only says where or when a row is."""
    return _last_name(path) in _COUNTERS


def _is_time(path: KeyPath, leaf: LeafSpace) -> bool:
    return _last_name(path) in _TIME_NAMES and leaf.shape in ((), (1,)) and leaf.dtype.kind in "fiu"


def _is_motion(path: KeyPath, leaf: LeafSpace) -> bool:
    """Floats that change smoothly, as joints and poses do."""
    name = "/".join(path).lower()
    is_other = is_counter(path) or _last_name(path) in _OUTCOMES or any(word in name for word in _NOT_OF_THE_ROBOT)
    return is_float(leaf.dtype) and 0 < math.prod(leaf.shape) <= _MOST_JOINTS and not is_other


class Keys(NamedTuple):
    """`numbers` has all keys of real numbers that are no cameras, and so also `times` and `motion`.

    `driving` are the keys that tell whether the robot is idle: its actions, or else all its motion.
    """

    cameras: list[KeyPath]
    numbers: list[KeyPath]
    ragged: list[KeyPath]
    times: list[KeyPath]
    motion: list[KeyPath]
    driving: list[KeyPath]
    task: KeyPath | None


def keys_of(node: Node) -> Keys:
    leaves = node.space.leaves
    cameras = camera_paths(node)
    numbers = [
        path
        for path, leaf in leaves.items()
        if isinstance(leaf, NumericSpace) and leaf.dtype.kind != "c" and all(leaf.shape) and path not in cameras
    ]
    ragged = [path for path, leaf in leaves.items() if isinstance(leaf, RaggedSpace) and is_float(leaf.element.dtype)]
    motion = [path for path in numbers if _is_motion(path, leaves[path])]
    actions = [path for path in motion if path and path[0].partition(".")[0] in step_names.ACTION]
    times = [path for path in numbers if _is_time(path, leaves[path])]
    task = ("task",) if leaves.get(("task",)) == TextSpace() else None
    return Keys(cameras, numbers, ragged, times, motion, actions or motion, task)
