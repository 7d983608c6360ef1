"""Where each leaf of a step is kept.

Leaves on the host lie side by side in one record for each step, so that sampling a step touches few cache lines. An
observation that is stored once lies in a frame instead, to which the steps that show it refer. Any other leaf has a
storage of its own, which is indexed by slot or by frame likewise.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace, ComputeBackend, DictSpace, ObjectSpace, Space, get_backend
from uniframe_interface.arrays import Host, KeyPath, Leaves, describe_key, is_float, is_under
from uniframe_interface.backends import to_host
from uniframe_interface.spaces import LeafSpace

from ..files import as_bytes
from ..storages import Choices, StorageSpec, TensorStorage, as_spec, chosen_nodes, to_bytes

OBS = "obs"
NEXT_OBS = "next_obs"
FLAGS = (("terminated",), ("truncated",), ("is_last",))
_WORTH_SHARING_BYTES = 512
# Observations are compared on the host. That pays for pictures, which would fill a device, but not for state vectors.
_WORTH_COMPARING_FROM_DEVICE_BYTES = 4096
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
            common = BoxSpace(None, None, leaf.shape, np.result_type(leaf.dtype, other.dtype))
            leaves[path] = leaves[next_of(path)] = common
    return space.with_leaves(leaves)


def choose_storages(space: DictSpace, choices: Choices) -> dict[KeyPath, StorageSpec]:
    """`next_obs` follows `obs`. A single choice is for the observations, unless it is a device or there are none."""
    if choices is not None and not isinstance(choices, Mapping):
        is_for_all = as_spec(choices).storage is TensorStorage or OBS not in space.keys()
        choices = {() if is_for_all else OBS: choices}
    nodes = chosen_nodes(space.leaves, choices)
    specs = {}

    def nearest(leaf: KeyPath) -> StorageSpec | None:
        node = max((node for node in nodes if is_under(leaf, node)), key=len, default=None)
        return None if node is None else nodes[node]

    for path, leaf in space.leaves.items():
        twins = [twin for twin in (obs_of(path), next_of(path)) if twin in space.leaves and path[0] in (OBS, NEXT_OBS)]
        named = [spec for spec in map(nearest, twins or [path]) if spec is not None]
        if named[1:] and named[0] != named[1]:
            raise ValueError(
                f"{describe_key(obs_of(path))} and its next value share one storage; name only that of obs"
            )
        default = as_spec("object" if isinstance(leaf, ObjectSpace) else "tensor")
        specs[path] = named[0] if named and path not in FLAGS else default
    return specs


def _offsets(sizes: Mapping[KeyPath, int]) -> tuple[dict[KeyPath, int], int]:
    """Where each field begins when they lie end to end, and their total size."""
    ends = np.cumsum([0, *sizes.values()]).tolist()
    return dict(zip(sizes, ends, strict=False)), ends[-1]


def _table(rows: Iterable[tuple[int, ...]], width: int) -> Host:
    return np.array(list(rows), np.int64).reshape(-1, width)


class Layout:
    """Says of each leaf of a step whether it lies in the record, in a frame or in a storage of its own.

    `device` is where tensors lie by default, if not on the host. `shares` overrules the choice to use frames.
    """

    def __init__(
        self,
        space: DictSpace,
        specs: dict[KeyPath, StorageSpec],
        frame_stack: int,
        device: ComputeBackend | None,
        shares: bool | None = None,
    ) -> None:
        leaves = space.leaves
        self.space = space
        self.leaves = leaves
        self.specs = specs
        self.frame_stack = frame_stack
        devices = {path: self._device_of(path, device) for path in leaves}
        self.devices = {path: backend for path, backend in devices.items() if backend is not None}
        self.observed = [path for path in leaves if path[0] == OBS]
        self.has_next = self._next_obs_matches()
        if frame_stack > 1 and not (self.observed and self.has_next == (NEXT_OBS in space.keys())):
            raise ValueError("frame_stack needs the key 'obs', and a 'next_obs', if any, of the same shapes and dtypes")
        for path in FLAGS:
            if path in leaves and leaves[path].dtype.hasobject:
                raise ValueError(f"{describe_key(path)} must be a flag, not {leaves[path]}")

        packed = [path for path in leaves if self._is_packed(path)]
        on_device = any(path in self.devices for path in self.observed)
        observed_bytes = sum(leaves[path].row_bytes for path in self.observed)
        if on_device:
            is_worth_it = self.has_next and observed_bytes >= _WORTH_COMPARING_FROM_DEVICE_BYTES
        else:
            is_packed = set(self.observed) <= set(packed)
            is_worth_it = self.has_next and (observed_bytes >= _WORTH_SHARING_BYTES or not is_packed)
        self.shares = (frame_stack > 1 or is_worth_it) if shares is None else shares
        self.depth = frame_stack + self.has_next if self.shares else 0  # The frames that a step shows.
        self.shared = {path for path in leaves if self.shares and obs_of(path) in self.observed}

        stored = [path for path in leaves if path not in self.shared or path[0] == OBS]
        sizes = {path: leaves[path].row_bytes for path in stored if path in packed}
        self.in_record, self.record_bytes = _offsets({p: size for p, size in sizes.items() if p not in self.shared})
        self.in_frame, self.frame_bytes = _offsets({p: size for p, size in sizes.items() if p in self.shared})
        self.in_own_storage = [path for path in stored if path not in packed]
        is_compared = self.shares or (self.has_next and not on_device)
        self._plan_payload(self.observed if is_compared else [])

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

    def _next_obs_matches(self) -> bool:
        def kinds(name: str) -> dict[KeyPath, object]:
            return {path[1:]: (leaf.shape, leaf.dtype) for path, leaf in self.leaves.items() if path[0] == name}

        return bool(self.observed) and kinds(OBS) == kinds(NEXT_OBS)

    def _plan_payload(self, compared: list[KeyPath]) -> None:
        """Lays out the bytes that the `commit` kernel gets of a step, and the tables that tell it what they are."""
        sent = {*self.in_record, *compared, *map(next_of, compared if self.has_next else [])}
        sizes = {
            path: _DIGEST_BYTES if leaf.dtype.hasobject else leaf.row_bytes
            for path, leaf in self.leaves.items()
            if path in sent
        }
        self.in_payload, self.payload_bytes = _offsets(sizes)
        self.in_last, self.last_bytes = _offsets({path: sizes[path] for path in compared if self.has_next})

        def pair(path: KeyPath) -> tuple[int, ...]:
            next_obs = self.in_payload[next_of(path)] if self.has_next else -1
            return sizes[path], self.in_payload[path], next_obs, self.in_last.get(path, 0), self.in_frame.get(path, -1)

        self.fields = _table(((sizes[path], self.in_payload[path], at) for path, at in self.in_record.items()), 3)
        self.pairs = _table(map(pair, compared), 5)
        self.flags = _table((entry for path in FLAGS if path in self.in_record for entry in self._flag_bits(path)), 2)

    def _flag_bits(self, path: KeyPath) -> Iterable[tuple[int, int]]:
        """Each byte of a flag in the record, and the mask of its bits that make the flag true."""
        dtype = self.leaves[path].dtype
        for offset in range(self.leaves[path].row_bytes):
            has_sign = is_float(dtype) and (offset + 1) % dtype.itemsize == 0  # Minus zero is false.
            yield self.in_record[path] + offset, 0x7F if has_sign else 0xFF

    def payload(self, leaves: Leaves) -> bytes:
        """These steps as the `commit` kernel takes them."""
        return b"".join(_leaf_buffer(self.leaves[path], leaves[path]) for path in self.in_payload)

    def shown_space(self) -> Space:
        """The space of the rows that are read, in which frames are stacked."""
        stacked = self.shared if self.frame_stack > 1 else ()
        return self.space.with_leaves(
            self.leaves | {path: self.leaves[path].stacked((self.frame_stack,)) for path in stacked}
        )

    def shown_frames(self, path: KeyPath) -> slice:
        """Which of a step's frames a shared leaf shows."""
        return slice(1, None) if path[0] == NEXT_OBS else slice(self.frame_stack)


def leaf_payload(space: LeafSpace, values: Host) -> bytes:
    """The bytes of one leaf of some steps. Text and objects are only compared, so a digest stands for each."""
    return bytes(_leaf_buffer(space, values))


def _leaf_buffer(space: LeafSpace, values: Host) -> Any:
    """As `leaf_payload`, but numbers are not copied where they need not be."""
    if space.dtype.hasobject:
        return b"".join(hashlib.blake2b(row, digest_size=_DIGEST_BYTES).digest() for row in to_bytes(space, values))
    return as_bytes(np.asarray(to_host(values), space.dtype)).data
