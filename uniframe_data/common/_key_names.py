"""The keys of a step that have a meaning, under the user's own names."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class KeyNames(NamedTuple):
    """The name of the key that has each role."""

    obs: str = "obs"
    next_obs: str = "next_obs"
    action: str = "action"
    reward: str = "reward"
    terminated: str = "terminated"
    truncated: str = "truncated"
    is_last: str = "is_last"

    @staticmethod
    def of(roles: Mapping[str, str] | None) -> "KeyNames":
        """The next observation of `X` is `next_X`, unless it is named too."""
        roles = dict(roles or {})
        unknown = [role for role in roles if role not in KeyNames._fields]
        if unknown or not all(isinstance(name, str) for name in roles.values()):
            raise ValueError(f"roles= gives a key's name for some of {list(KeyNames._fields)}, got {roles}")
        names = KeyNames(**{"next_obs": f"next_{roles.get('obs', 'obs')}"} | roles)
        if len(set(names)) < len(names):
            raise ValueError(f"roles= gives one key two roles: {names.changed()}")
        return names

    @staticmethod
    def in_metadata(metadata: Mapping[str, Any]) -> "KeyNames":
        """A buffer has its roles there, and so have its views and its saves. A dataset may mean something else."""
        try:
            return KeyNames.of(metadata.get("roles"))
        except (ValueError, TypeError):
            return KeyNames()

    def changed(self) -> dict[str, str]:
        return {role: name for role, name in self._asdict().items() if name != role}

    @property
    def flags(self) -> tuple[tuple[str], ...]:
        """The paths of the flags by which a buffer lays out its episodes."""
        return (self.terminated,), (self.truncated,), (self.is_last,)
