"""The names by which LeRobot's policies find the keys of a dataset that is not one of LeRobot's."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from uniframe_interface import RaggedSpace, TextSpace
from uniframe_interface.arrays import KeyPath, Pattern, is_numeric, match_leaves, path_text, pattern_list
from uniframe_interface.spaces import LeafSpace

from ...batches import Batch, pictures
from ...common import step_names
from ...convert.lerobot.features import COUNTERS

KeyMap: TypeAlias = Mapping[str, Pattern | Iterable[Pattern]]
# For each of LeRobot's keys, the leaves that it is made of. Several are joined into one vector.
Names: TypeAlias = dict[str, list[KeyPath]]

OWN_KEYS = ("timestamp", *COUNTERS, "task")
STATE = "observation.state"
_STATE_NAMES = ("state", "states", "agent_pos", "qpos", "proprio")


def _is_vector(leaf: LeafSpace) -> bool:
    return is_numeric(leaf.dtype) and len(leaf.shape) <= 1


def _fits_a_tensor(leaf: LeafSpace) -> bool:
    return leaf == TextSpace() or (leaf.dtype.kind in "biuf" and not isinstance(leaf, RaggedSpace))


def _dotted(path: KeyPath) -> str:
    return ".".join(path).replace("/", ".")


def _camera_name(path: KeyPath) -> str:
    parts = _dotted(path).split(".")
    if parts[0] == "observation" and len(parts) > 1 and parts[1] in ("image", "images"):
        return _dotted(path)
    inner = [part for part in parts if part not in (*step_names.OBSERVATION, "images")]
    return f"observation.images.{'_'.join(inner)}" if inner else "observation.image"


def _under(paths: list[KeyPath], names: Iterable[str]) -> list[KeyPath]:
    """The leaves of the first of `names` that has any."""
    for name in names:
        found = [path for path in paths if _dotted(path) == name]
        found = found or [path for path in paths if _dotted(path).startswith(f"{name}.")]
        if found:
            return found
    return []


def _state_paths(vectors: list[KeyPath]) -> list[KeyPath]:
    """A key that is called the state, or else all the vectors of the observation."""
    observed = _under(vectors, step_names.OBSERVATION)
    for name in _STATE_NAMES:
        named = [path for path in observed or vectors if _dotted(path).split(".")[-1] == name]
        if len(named) == 1:
            return named
    return observed


def _chosen_by_user(batch: Batch, key_map: KeyMap) -> Names:
    leaves = batch.space.leaves
    names = {}
    for name, patterns in key_map.items():
        paths = [path for pattern in pattern_list(leaves, patterns) for path in match_leaves(leaves, [pattern])]
        are_vectors = all(_is_vector(leaves[path]) for path in paths)
        if name in OWN_KEYS[:-1] or not paths or not (are_vectors or len(paths) == 1):
            raise ValueError(f"key_map cannot make {name!r} of {patterns!r}; it takes one key, or vectors to join")
        names[name] = paths
    return names


def name_keys(batch: Batch, key_map: KeyMap, is_lerobot: bool, notes: list[str]) -> Names:
    """LeRobot's own datasets keep their names, but for those in `key_map`."""
    leaves = batch.space.leaves
    names = _chosen_by_user(batch, key_map)
    used = {path for paths in names.values() for path in paths}
    unfit = [path_text(path) for path, leaf in leaves.items() if not _fits_a_tensor(leaf)]
    if unfit:
        notes.append(f"{unfit} are left out, since LeRobot has no tensor for them")
    paths = [path for path, leaf in leaves.items() if _fits_a_tensor(leaf) and path not in used]
    if is_lerobot:
        return {path[0]: [path] for path in paths} | names

    # The next observation is the next row's, and would only be decoded twice.
    paths = [path for path in paths if path[0] not in step_names.NEXT_OBSERVATION]
    cameras = [path for path in pictures(batch) if path in paths and len(leaves[path].shape) == 3]
    vectors = [path for path in paths if _is_vector(leaves[path])]
    usual = {
        "action": _under(vectors, step_names.ACTION),
        STATE: _state_paths(vectors),
        "next.reward": _under(vectors, step_names.REWARD),
    }
    for name, found in usual.items():
        if found and name not in names:
            names[name] = found
            if len(found) > 1:
                notes.append(f"{name!r} joins {list(map(path_text, found))}; pass key_map= to choose")
    used = {path for paths in names.values() for path in paths}
    is_a_copy = {("episode_index",), ("index",)} <= leaves.keys()  # Of a LeRobot dataset, whose counters are made anew.
    for path in paths:
        name = _camera_name(path) if path in cameras else _dotted(path)
        if path in used or (is_a_copy and name in OWN_KEYS[:-1]):
            continue
        if name in names or name in OWN_KEYS[:-1] or (name == "task" and leaves[path] != TextSpace()):
            name = f"source.{_dotted(path)}"
        if name in names:
            raise ValueError(f"two keys would be called {name!r}; name {path_text(path)!r} in key_map=")
        names[name] = [path]
    return names
