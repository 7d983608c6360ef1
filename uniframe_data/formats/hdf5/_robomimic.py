"""robomimic and its family (robosuite, LIBERO, RoboCasa, Isaac Lab): episodes are the groups `data/demo_N`."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ...batches import ARRIVING, UNDECIDED
from ...common import some_of
from ...storages.hdf5 import attributes, plain_value
from .._base import OpenRequest
from .._groups import Group
from ._layout import Layout, numbered, stated_task


def _json_field(node: Any, attribute: str, name: str) -> Any:
    try:
        return json.loads(node.attrs[attribute])[name] if attribute in node.attrs else None
    except (KeyError, TypeError, ValueError):
        return None


def _differs(stated: Any, count: int) -> bool:
    """An attribute may be a number, its text or an array."""
    return np.ravel(plain_value(stated)).tolist() not in ([count], [str(count)])


def _observes_after_acting(demo: Any, is_libero: bool) -> bool:
    """LIBERO records `obs[t]` after `actions[t]`, and `states[t]` before. Copies that were replayed often do not."""
    joints = demo.get("obs/joint_states")
    states = demo.get("states")
    if "next_obs" in demo:
        return False
    if all(getattr(array, "ndim", 0) == 2 and array.dtype.kind == "f" for array in (joints, states)):
        rows = min(len(joints), len(states), 64)
        if rows > 2 and 0 < joints.shape[1] < states.shape[1]:
            seen = joints[: rows - 1]
            simulated = states[:rows, 1 : 1 + joints.shape[1]]  # The time comes first.
            error_now = np.abs(seen - simulated[:-1]).mean()
            error_next = np.abs(seen - simulated[1:]).mean()
            if min(error_now, error_next) < max(error_now, error_next) / 2:
                return bool(error_next < error_now)
    return is_libero


class Robomimic(Layout):
    """Also LIBERO, whose observations are one step ahead of its actions."""

    name = "robomimic"

    def __init__(self, request: OpenRequest) -> None:
        super().__init__(request)
        self._miscounted: list[str] = []
        self._file_tasks: dict[str, Any] = {}
        self._observes_after: dict[str, bool] = {}

    @staticmethod
    def fits(root: Any) -> bool:
        return bool(numbered(root.get("data"), "demo_"))

    def episodes(self, path: Path, root: Any) -> list[str]:
        data = root["data"]
        names = numbered(data, "demo_")
        own = attributes(data)
        others = sorted(set(data) - set(names))
        if others:
            self.request.note(f"data/ also holds {some_of(others)}, which are not demo_N and are left out")
        shared = {name: value for name, value in self.metadata.items() if repr(own.get(name)) == repr(value)}
        self.metadata = shared if self._file_tasks else own
        self._file_tasks[str(path)] = _json_field(data, "problem_info", "language_instruction") or stated_task(data)
        return [f"data/{name}" for name in names]

    def splits(self, root: Any, names: list[str]) -> dict[str, list[int]]:
        positions = {name.removeprefix("data/"): position for position, name in enumerate(names)}
        splits = {}
        for split, listed in root["mask"].items() if hasattr(root.get("mask"), "items") else ():
            if not hasattr(listed, "shape"):
                self.request.note(f"the mask {split!r} is no list of demos, and is left out")
                continue
            members = list(map(str, plain_value(listed[()].reshape(-1)))) if listed.shape and listed.size else []
            absent = [name for name in members if name not in positions]
            if absent:
                self.request.note(f"the mask {split!r} names {some_of(absent)}, which the file lacks")
            splits[split] = sorted({positions[name] for name in members if name in positions})
        return splits

    def complete(self, group: Group, root: Any) -> None:
        demo = root[group.name]
        group.length = group.count_steps()
        task = stated_task(demo) or _json_field(demo, "ep_meta", "lang") or self._file_tasks.get(group.file.path)
        # LIBERO's parser sometimes leaves the instruction as a list of words.
        task = " ".join(map(str, task)) if isinstance(task, list) else task
        group.task = task if isinstance(task, str) else None
        group.constants = {path for path in group.arrays if path[0] == "initial_state"}
        if group.file.path not in self._observes_after and not group.faults:
            is_libero = {"problem_info", "bddl_file_name"} <= set(root["data"].attrs)
            self._observes_after[group.file.path] = _observes_after_acting(demo, is_libero)
        if _differs(demo.attrs.get("num_samples", group.length), group.length):
            self._miscounted.append(group.name.removeprefix("data/"))

    def finish(self, groups: list[Group], is_whole: bool) -> None:
        if any(self._observes_after.values()):
            self.pairing = ARRIVING if all(self._observes_after.values()) else UNDECIDED
            self.metadata["leaving_keys"] = ["states"]
        if self._miscounted:
            names = some_of(self._miscounted)
            self.request.note(f"num_samples of {names} is not the number of rows, which is used instead")
        steps = sum(group.length for group in groups)
        if is_whole and _differs(self.metadata.get("total", steps), steps):
            self.request.note(f"total is {self.metadata['total']}, but there are {steps} steps")
