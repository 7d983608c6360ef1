"""What the names of a step's keys mean for a transition that spans several steps."""

import re
import warnings
from dataclasses import dataclass, field

from uniframe_interface import Space
from uniframe_interface.arrays import KeyPath, path_text
from uniframe_interface.spaces import LeafSpace

from ..common import DataWarning, KeyNames

_ENDS = {
    *("terminated", "truncated", "is_last"),
    *("done", "dones", "is_done", "terminal", "terminals", "is_terminal", "termination", "terminations"),
    *("truncation", "truncations"),
}
_ENDS_IF_BOOLEAN = {"timeout", "timeouts", "time_outs"}  # A number under such a name may be a duration.
_GOES_ON = {"not_done", "not_dones", "nonterminal", "nonterminals", "not_terminal"}
_BEGINS = {"is_first", "is_init", "episode_start", "episode_starts"}
_LOOKS_LATER = re.compile(r"(^|[^a-z])(next|tp1|prime|new_(obs|state)[a-z]*|obs2|state_?2|s2)([^a-z]|$)")
_LOOKS_LIKE_AN_END = re.compile(r"(^|[^a-z])(dones?|termin[a-z]+|trunc[a-z]*|timeouts?)([^a-z]|$)")
_MAY_MARK_AN_END = {"mask", "masks", "cont", "continue", "continues", "discounts", "d"}


@dataclass
class Roles:
    """The leaves of a step, sorted by what n-step sums do with them. All others are those of the first step."""

    of_last_step: set[KeyPath] = field(default_factory=set)
    ends: list[KeyPath] = field(default_factory=list)  # True on an episode's last step.
    goes_on: list[KeyPath] = field(default_factory=list)  # False on an episode's last step.
    begins: list[KeyPath] = field(default_factory=list)  # True on an episode's first step.
    unclear: list[KeyPath] = field(default_factory=list)

    @property
    def boundaries(self) -> list[KeyPath]:
        return [*self.ends, *self.goes_on, *self.begins]


def roles_of(space: Space, names: KeyNames) -> Roles:
    roles = Roles()
    nodes = {path[:depth] for path in space.leaves for depth in range(1, len(path) + 1)}
    for path, leaf in space.leaves.items():
        if path[0] in (names.obs, names.action, names.reward):
            continue
        name = _flag_name(path) if not leaf.dtype.hasobject else None
        if name in _ENDS or path in names.flags or (name in _ENDS_IF_BOOLEAN and leaf.dtype == bool):
            roles.ends.append(path)
            roles.of_last_step.add(path)
        elif name in _GOES_ON:
            roles.goes_on.append(path)
            roles.of_last_step.add(path)
        elif name is not None and path[0] in _BEGINS:
            roles.begins.append(path)
        elif path[0] == names.next_obs or _is_next_of_another(path, nodes, names.reward):
            roles.of_last_step.add(path)
        elif _is_unclear(path, leaf):
            roles.unclear.append(path)
    return roles


def _flag_name(path: KeyPath) -> str:
    """TorchRL writes `next/done`, and LeRobot `next.done`."""
    return path[1] if path[0] == "next" and len(path) > 1 else path[0].removeprefix("next.")


def _is_next_of_another(path: KeyPath, nodes: set[KeyPath], reward: str) -> bool:
    """Whether the leaf is, or lies under, a `next_X` or a `next/X` that has an `X` beside it."""
    for depth, name in enumerate(path):
        present = path[depth + 1] if name == "next" and depth + 1 < len(path) else name.removeprefix("next_")
        if present not in (name, reward) and (*path[:depth], present) in nodes:
            return True
    return False


def _is_unclear(path: KeyPath, leaf: LeafSpace) -> bool:
    text = path_text(path).lower()
    if _LOOKS_LATER.search(text) or _LOOKS_LIKE_AN_END.search(text):
        return True
    return text in _MAY_MARK_AN_END and leaf.shape in ((), (1,))


def warn_of_unclear_keys(space: Space, names: KeyNames) -> None:
    unclear = roles_of(space, names).unclear
    if unclear:
        warnings.warn(
            f"n_step cannot place the keys {[path_text(path) for path in unclear]}, so they keep the values of the "
            "first summed step. For those of the last, name a key next_X beside a key X; mark an episode's end with "
            "terminated or truncated, or name your keys in roles=",
            DataWarning,
            stacklevel=4,
        )


def warn_of_unused_boundaries(space: Space, names: KeyNames) -> None:
    """For a buffer that reads stacks or sequences, which only its own flags and a jump in `obs` keep in one episode."""
    has_own_flag = any(path in space.leaves for path in names.flags)
    if has_own_flag or {names.obs, names.next_obs} <= {path[0] for path in space.leaves}:
        return
    boundaries = roles_of(space, names).boundaries
    if boundaries:
        warnings.warn(
            f"the keys {[path_text(path) for path in boundaries]} do not end a buffer's episodes, so stacks and "
            "sequences may run across them; give one the role terminated or truncated in roles=, or call end_episode",
            DataWarning,
            stacklevel=4,
        )
