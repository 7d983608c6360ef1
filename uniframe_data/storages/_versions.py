"""The versions of the formats that uniframe writes. A dataset, a storage and a saved buffer each have their own."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..common import CorruptDataError, UnknownFormatError
from ..files import PathLike


@dataclass(frozen=True)
class FileFormat:
    """What this release knows of one format.

    `version` is the newest that it reads; it reads every older one too. `features` gives, for each thing that a file
    may require of its reader, the version that brought it.
    """

    name: str
    version: int
    features: Mapping[str, int] = field(default_factory=dict)

    def header(self, requires: Iterable[str] = ()) -> dict[str, Any]:
        """The first entries of a manifest. Its version is the oldest that has these features, to suit old readers."""
        used = sorted(set(requires))
        header = {"format": self.name, "version": max((self.features[name] for name in used), default=1)}
        return header | {"requires": used} if used else header

    def check(self, manifest: Mapping[str, Any], path: PathLike) -> None:
        """Refuses a manifest that needs a later release."""
        requires = manifest.get("requires", [])
        if not isinstance(requires, list) or not all(isinstance(name, str) for name in requires):
            raise CorruptDataError(f"its entry 'requires' is {requires!r:.60}, and not a list of names", path)
        lacking = [name for name in requires if name not in self.features]
        if lacking:
            names = ", ".join(map(repr, lacking))
            raise UnknownFormatError(f"requires features that this release lacks: {names}; upgrade uniframe", path)
        version = manifest.get("version")
        if type(version) is not int or not 1 <= version <= self.version:
            cause = f"has format version {version!r}, and this release reads up to version {self.version}"
            raise UnknownFormatError(f"{cause}; upgrade uniframe", path)


STORAGE_FORMAT = FileFormat("uniframe storage", version=1)
