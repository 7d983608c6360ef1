"""GR00T's modality.json, which names the slices of the state and action vectors."""

from typing import Any

from uniframe_interface import BoxSpace, Space
from uniframe_interface.arrays import KeyPath

from ._base import OpenRequest

_USUAL_KEYS = {"state": "observation.state", "action": "action"}


def with_named_slices(request: OpenRequest, space: Space, modality: Any) -> Space:
    """`space` with the slices that `modality` names, but for keys that declare their own."""
    slices: dict[KeyPath, dict[str, tuple[int, int]]] = {}
    for kind, usual_key in _USUAL_KEYS.items():
        entries = modality.get(kind) if isinstance(modality, dict) else None
        for name, entry in entries.items() if isinstance(entries, dict) else ():
            entry = entry if isinstance(entry, dict) else {}
            path = (str(entry.get("original_key") or usual_key),)
            leaf = space.leaves.get(path)
            if not isinstance(leaf, BoxSpace) or not leaf.shape or leaf.slices:
                continue
            start, stop = entry.get("start"), entry.get("end")
            if isinstance(start, int) and isinstance(stop, int) and 0 <= start < stop <= leaf.shape[-1]:
                slices.setdefault(path, {})[name] = start, stop
            else:
                request.note(f"modality.json's slice {name!r}, {start}:{stop}, is left out: {path[0]!r} has no such")
    leaves: dict[KeyPath, Any] = space.leaves
    declared = {path: leaves[path].declaring(slices=named) for path, named in slices.items()}
    return space.with_leaves(leaves | declared) if declared else space
