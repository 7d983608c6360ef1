"""Where each leaf of a step is kept.

Leaves on the host lie side by side in one record for each step, so that sampling a step touches few cache lines. An
observation that is stored once lies in a frame instead, to which the steps that show it refer. Any other leaf has a
column of its own, which is indexed by slot or by frame likewise.
"""

import hashlib
from collections.abc import Iterable, Mapping

import numpy as np

from uniframe_interface import BoxSpace, ComputeBackend, DictSpace, ObjectSpace, Space, get_backend
from uniframe_interface.arrays import Host, KeyPath, Leaves, describe_key, is_float, is_under
from uniframe_interface.backends import to_host
from uniframe_interface.spaces import LeafSpace

from ..storages import TensorStorage
from ..storages._row_bytes import to_bytes
from ..storages._spec import Choices, StorageSpec, as_spec, chosen_nodes

OBS, NEXT_OBS = "obs", "next_obs"
FLAGS = (("terminated",), ("truncated",), ("is_last",))
_WORTH_SHARING_BYTES = 512
_DIGEST_BYTES = 16


def next_of(path: KeyPath) -> KeyPath:
    return (NEXT_OBS, *path[1:])


def obs_of(path: KeyPath) -> KeyPath:
    return (OBS, *path[1:]) if path[0] == NEXT_OBS else path


def with_matching_observations(space: Space) -> Space:
    """For an inferred space: `obs` and `next_obs` get a dtype that holds both, so that they can be compared."""
    leaves = dict(space.leaves)
    for path, leaf in space.leaves.items():
        other = leaves.get(next_of(path)) if path[0] == OBS else None
        if isinstance(leaf, BoxSpace) and isinstance(other, BoxSpace) and leaf.shape == other.shape:
            leaves[path] = leaves[next_of(path)] = BoxSpace(
                None, None, leaf.shape, np.result_type(leaf.dtype, other.dtype)
            )
    return space.with_leaves(leaves)


def choose_storages(space: DictSpace, choices: Choices) -> dict[KeyPath, StorageSpec]:
    """`next_obs` follows `obs`. A single choice is for the observations, unless it is a device or there are none."""
    if choices is not None and not isinstance(choices, Mapping):
        is_for_all = as_spec(choices).storage is TensorStorage or OBS not in space.keys()
        choices = {() if is_for_all else OBS: choices}
    nodes, specs = chosen_nodes(space.leaves, choices), {}

    def nearest(leaf: KeyPath) -> StorageSpec | None:
        node = max((node for node in nodes if is_under(leaf, node)), key=len, default=None)
        return None if node is None else nodes[node]

    for path, leaf in space.leaves.items():
        twins = [twin for twin in (obs_of(path), next_of(path)) if twin in space.leaves and path[0] in (OBS, NEXT_OBS)]
        named = [spec for twin in twins or [path] if (spec := nearest(twin))]
        if named[1:] and named[0] != named[1]:
            raise ValueError(
                f"{describe_key(obs_of(path))} and its next value share one storage; name only that of obs"
            )
        default = as_spec("object" if isinstance(leaf, ObjectSpace) else "tensor")
        specs[path] = named[0] if named and path not in FLAGS else default
    return specs


def _offsets(sizes: Mapping[KeyPath, int]) -> tuple[dict[KeyPath, int], int]:
    ends = np.cumsum([0, *sizes.values()]).tolist()
    return dict(zip(sizes, ends, strict=False)), ends[-1]


def _table(rows: Iterable[tuple[int, ...]], width: int) -> Host:
    return np.array(list(rows), np.int64).reshape(-1, width)


class Layout:
    """`device` is where tensors lie by default, if not on the host. `shares` overrules the choice to use frames."""

    def __init__(
        self,
        space: DictSpace,
        specs: dict[KeyPath, StorageSpec],
        frame_stack: int,
        device: ComputeBackend | None,
        shares: bool | None = None,
    ) -> None:
        self.space, self.specs, self.frame_stack = space, specs, frame_stack
        leaves = self.leaves = space.leaves
        self.devices = {path: found for path in leaves if (found := self._device_of(path, device))}
        self.observed = [path for path in leaves if path[0] == OBS]
        self.has_next = self._pairs_up()
        if frame_stack > 1 and not (self.observed and self.has_next == (NEXT_OBS in space.keys())):
            raise ValueError("frame_stack needs the key 'obs', and a 'next_obs', if any, of the same shapes and dtypes")
        for path in FLAGS:
            if path in leaves and leaves[path].dtype.hasobject:
                raise ValueError(f"{describe_key(path)} must be a flag, not {leaves[path]}")

        packed = [path for path in leaves if self._is_packed(path)]
        on_device = any(path in self.devices for path in self.observed)
        is_large = sum(leaves[path].row_bytes for path in self.observed) >= _WORTH_SHARING_BYTES
        is_worth_it = self.has_next and not on_device and (is_large or not set(self.observed) <= set(packed))
        self.shares = (frame_stack > 1 or is_worth_it) if shares is None else shares
        self.depth = frame_stack + self.has_next if self.shares else 0
        self.shared = {path for path in leaves if self.shares and obs_of(path) in self.observed}
        self.in_record, self.record_bytes = _offsets({p: leaves[p].row_bytes for p in packed if p not in self.shared})
        self.in_frame, self.frame_bytes = _offsets(
            {path: leaves[path].row_bytes for path in packed if path in self.shared and path[0] == OBS}
        )
        self.columns = [path for path in leaves if path not in packed and (path not in self.shared or path[0] == OBS)]
        self._plan_wire(self.observed if self.shares or (self.has_next and not on_device) else [])

    def _device_of(self, path: KeyPath, default: ComputeBackend | None) -> ComputeBackend | None:
        spec = self.specs[path]
        if spec.storage is not TensorStorage or path in FLAGS or self.leaves[path].dtype.hasobject:
            return None
        if not any(spec.options.values()):
            return default
        backend = get_backend(spec.options.get("backend") or "numpy", spec.options.get("device"))
        return None if backend.name == "numpy" else backend

    def _is_packed(self, path: KeyPath) -> bool:
        is_tensor = self.specs[path].storage is TensorStorage
        return is_tensor and path not in self.devices and not self.leaves[path].dtype.hasobject

    def _pairs_up(self) -> bool:
        def kinds(name: str) -> dict[KeyPath, object]:
            return {path[1:]: (leaf.shape, leaf.dtype) for path, leaf in self.leaves.items() if path[0] == name}

        return bool(self.observed) and kinds(OBS) == kinds(NEXT_OBS)

    def _plan_wire(self, compared: list[KeyPath]) -> None:
        """The bytes that `commit` gets of a row, and the tables that tell it what they are."""
        sent = {*self.in_record, *compared, *map(next_of, compared if self.has_next else [])}
        sizes = {
            path: _DIGEST_BYTES if leaf.dtype.hasobject else leaf.row_bytes
            for path, leaf in self.leaves.items()
            if path in sent
        }
        self.in_wire, self.wire_bytes = _offsets(sizes)
        self.in_last, self.last_bytes = _offsets({path: sizes[path] for path in compared if self.has_next})
        self.fields = _table(((sizes[path], self.in_wire[path], at) for path, at in self.in_record.items()), 3)
        self.pairs = _table(
            (
                (
                    sizes[p],
                    self.in_wire[p],
                    self.in_wire[next_of(p)] if self.has_next else -1,
                    self.in_last.get(p, 0),
                    self.in_frame.get(p, -1),
                )
                for p in compared
            ),
            5,
        )
        self.flags = _table((entry for path in FLAGS if path in self.in_record for entry in self._flag_bits(path)), 2)

    def _flag_bits(self, path: KeyPath) -> Iterable[tuple[int, int]]:
        dtype = self.leaves[path].dtype
        for offset in range(self.leaves[path].row_bytes):
            has_sign = is_float(dtype) and (offset + 1) % dtype.itemsize == 0  # Minus zero is false.
            yield self.in_record[path] + offset, 0x7F if has_sign else 0xFF

    def wire(self, leaves: Leaves) -> bytes:
        return b"".join(wire_bytes(self.leaves[path], leaves[path]) for path in self.in_wire)

    def shown_space(self) -> Space:
        """That of the rows that are read."""
        stacked = self.shared if self.frame_stack > 1 else ()
        return self.space.with_leaves(
            self.leaves | {path: self.leaves[path].stacked((self.frame_stack,)) for path in stacked}
        )

    def frame_columns(self, path: KeyPath) -> slice:
        """Which of a step's frames a shared leaf shows."""
        return slice(1, None) if path[0] == NEXT_OBS else slice(self.frame_stack)


def wire_bytes(space: LeafSpace, values: Host) -> bytes:
    """What cannot be compared byte for byte is compared by its digest."""
    if space.dtype.hasobject:
        return b"".join(hashlib.blake2b(row, digest_size=_DIGEST_BYTES).digest() for row in to_bytes(space, values))
    return np.asarray(to_host(values), space.dtype).tobytes()
