"""Where each leaf of a step is kept.

Leaves on the host lie side by side in one record for each step, so that sampling a step touches few cache lines. An
observation that is stored once lies in a frame instead, to which the steps that show it refer. Any other leaf has a
storage of its own, which is indexed by slot or by frame likewise.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from uniframe_interface import BoxSpace, ComputeBackend, DictSpace, ObjectSpace, Space, get_backend
from uniframe_interface.arrays import Host, KeyPath, Leaves, describe_key, is_float, is_under
from uniframe_interface.backends import to_host
from uniframe_interface.spaces import LeafSpace

from ..common import KeyNames
from ..files import as_bytes
from ..storages import Choices, StorageSpec, TensorStorage, as_spec, chosen_nodes, to_bytes

_WORTH_SHARING_BYTES = 512
# Comparing observations pays for pictures, which would fill a device, but not for state vectors.
_WORTH_SHARING_ON_DEVICE_BYTES = 4096
_DIGEST_BYTES = 16
Sharing: TypeAlias = bool | list[str] | None


def with_matching_observations(space: Space, names: KeyNames) -> Space:
    """For an inferred space: `obs` and `next_obs` get a dtype that holds both, so that they can be compared."""
    leaves = dict(space.leaves)
    for path, leaf in space.leaves.items():
        later = (names.next_obs, *path[1:])
        other = leaves.get(later) if path[0] == names.obs else None
        if isinstance(leaf, BoxSpace) and isinstance(other, BoxSpace) and leaf.shape == other.shape:
            common = BoxSpace(None, None, leaf.shape, np.result_type(leaf.dtype, other.dtype))
            leaves[path] = leaves[later] = common
    return space.with_leaves(leaves)


def choose_storages(space: DictSpace, choices: Choices, names: KeyNames) -> dict[KeyPath, StorageSpec]:
    """`next_obs` follows `obs`. A single choice is for the observations, unless it is a device or there are none."""
    if choices is not None and not isinstance(choices, Mapping):
        is_for_all = as_spec(choices).storage is TensorStorage or names.obs not in space.keys()
        choices = {() if is_for_all else (names.obs,): choices}
    nodes = chosen_nodes(space.leaves, choices)
    tensor = as_spec("tensor")
    specs = {}

    def nearest(leaf: KeyPath) -> StorageSpec | None:
        node = max((node for node in nodes if is_under(leaf, node)), key=len, default=None)
        return None if node is None else nodes[node]

    for path, leaf in space.leaves.items():
        both = (names.obs, names.next_obs) if path[0] in (names.obs, names.next_obs) else ()
        twins = [(name, *path[1:]) for name in both if (name, *path[1:]) in space.leaves]
        named = [spec for spec in map(nearest, twins or [path]) if spec is not None]
        if named[1:] and named[0] != named[1]:
            raise ValueError(f"{describe_key(twins[0])} and its next value share one storage; name only that of obs")
        default = as_spec("object") if isinstance(leaf, ObjectSpace) else tensor
        specs[path] = named[0] if named and path not in names.flags else default
    return specs


def _offsets(sizes: Mapping[KeyPath, int]) -> tuple[dict[KeyPath, int], int]:
    """Where each field begins when they lie end to end, and their total size."""
    ends = np.cumsum([0, *sizes.values()]).tolist()
    return dict(zip(sizes, ends, strict=False)), ends[-1]


def _table(rows: Iterable[tuple[int, ...]], width: int) -> Host:
    return np.array(list(rows), np.int64).reshape(-1, width)


ORIGIN = np.frombuffer(bytes(1), np.uint8)
_ORIGIN_ADDRESS = ORIGIN.ctypes.data


class Columns(NamedTuple):
    """Arrays anywhere in memory, with the layout's `fields` and `pairs` that give their offsets from ORIGIN."""

    arrays: list[Host]
    fields: Host
    pairs: Host


class Layout:
    """Says of each leaf of a step whether it lies in the record, in a frame or in a storage of its own.

    `device` is where tensors lie by default, if not on the host. `shares` overrules the choice to use frames:
    it is a flag, or the names of the keys beside the observation that lie in them, which `sharing` gives.
    `sole_device` is the device that holds every array of a step, flags too, if there is one.
    """

    def __init__(
        self,
        space: DictSpace,
        specs: dict[KeyPath, StorageSpec],
        frame_stack: int,
        device: ComputeBackend | None,
        names: KeyNames,
        shares: Sharing = None,
    ) -> None:
        leaves = space.leaves
        self.space = space
        self.leaves = leaves
        self.names = names
        self.specs = specs
        self.frame_stack = frame_stack
        self.observed = [path for path in leaves if path[0] == names.obs]
        devices = {path: self._device_of(path, device) for path in leaves if path not in names.flags}
        self.sole_device = None if isinstance(shares, list) else self._sole_device_of(devices)
        devices |= {path: self.sole_device for path in names.flags if path in leaves}
        self.devices = {path: backend for path, backend in devices.items() if backend is not None}
        self.has_next = self._has_twin(names.obs, names.next_obs)
        if frame_stack > 1 and not (self.observed and self.has_next == (names.next_obs in space.keys())):
            raise ValueError("frame_stack needs the key 'obs', and a 'next_obs', if any, of the same shapes and dtypes")
        for path in names.flags:
            if path in leaves and leaves[path].dtype.hasobject:
                raise ValueError(f"{describe_key(path)} must be a flag, not {leaves[path]}")

        packed = [path for path in leaves if self._is_packed(path)]
        on_device = any(path in self.devices for path in self.observed)
        observed_bytes = sum(leaves[path].row_bytes for path in self.observed)
        if on_device:
            is_worth_it = self.has_next and observed_bytes >= _WORTH_SHARING_ON_DEVICE_BYTES
        else:
            is_packed = set(self.observed) <= set(packed)
            is_worth_it = self.has_next and (observed_bytes >= _WORTH_SHARING_BYTES or not is_packed)
        others = self._others_worth_sharing(packed) if shares is None else shares if isinstance(shares, list) else []
        self.shares = (frame_stack > 1 or is_worth_it or bool(others)) if shares is None else bool(shares)
        self.sharing = others or self.shares
        self._next_names = {names.obs: names.next_obs} | {name: f"next_{name}" for name in others}
        self._present_names = {later: name for name, later in self._next_names.items()}
        self.observed += [path for path in leaves if path[0] in others]
        self.has_next |= bool(others)
        self.depth = frame_stack + self.has_next if self.shares else 0  # The frames that a step shows.
        self.shared = {path for path in leaves if self.shares and self.obs_of(path) in self.observed}

        stored = [path for path in leaves if path not in self.shared or path in self.observed]
        sizes = {path: leaves[path].row_bytes for path in stored if path in packed}
        self.in_record, self.record_bytes = _offsets({p: size for p, size in sizes.items() if p not in self.shared})
        self.in_frame, self.frame_bytes = _offsets({p: size for p, size in sizes.items() if p in self.shared})
        self.in_own_storage = [path for path in stored if path not in packed]
        is_compared_on_host = (self.shares and self.sole_device is None) or (self.has_next and not on_device)
        self._plan_payload(self.observed if is_compared_on_host else [])

    def next_of(self, path: KeyPath) -> KeyPath:
        """For a leaf that is observed."""
        return (self._next_names[path[0]], *path[1:])

    def obs_of(self, path: KeyPath) -> KeyPath:
        return (self._present_names.get(path[0], path[0]), *path[1:])

    def _others_worth_sharing(self, packed: list[KeyPath]) -> list[str]:
        """Each large `X` beside a `next_X`. They join the observation's frame, so all must be plain and unstacked."""
        if self.frame_stack > 1 or not set(self.observed) <= set(packed) or (self.observed and not self.has_next):
            return []
        found = []
        for name in (name for name in self.space.keys() if name not in self.names):
            paths = [path for path in self.leaves if path[0] in (name, f"next_{name}")]
            is_large = sum(self.leaves[path].row_bytes for path in paths) >= 2 * _WORTH_SHARING_BYTES
            is_free = f"next_{name}" not in self.names and not name.startswith("next_")
            if is_large and is_free and set(paths) <= set(packed) and self._has_twin(name, f"next_{name}"):
                found.append(name)
        return found

    def _device_of(self, path: KeyPath, default: ComputeBackend | None) -> ComputeBackend | None:
        spec = self.specs[path]
        if spec.storage is not TensorStorage or self.leaves[path].dtype.hasobject:
            return None
        if not any(spec.options.values()):
            return default
        backend = get_backend(spec.options.get("backend") or "numpy", spec.options.get("device"))
        return None if backend.name == "numpy" else backend

    def _sole_device_of(self, devices: dict[KeyPath, ComputeBackend | None]) -> ComputeBackend | None:
        """Text may stay on the host, unless it is observed, and so must be compared."""
        found = {
            each for path, each in devices.items() if path in self.observed or not self.leaves[path].dtype.hasobject
        }
        device = found.pop() if len(found) == 1 else None
        return device if device is not None and device.name in ("torch", "jax") and device.unsharded is device else None

    def _is_packed(self, path: KeyPath) -> bool:
        is_tensor = self.specs[path].storage is TensorStorage
        return is_tensor and path not in self.devices and not self.leaves[path].dtype.hasobject

    def _has_twin(self, present: str, later: str) -> bool:
        def kinds(name: str) -> dict[KeyPath, object]:
            return {path[1:]: (leaf.shape, leaf.dtype) for path, leaf in self.leaves.items() if path[0] == name}

        return bool(kinds(present)) and kinds(present) == kinds(later)

    def _plan_payload(self, compared: list[KeyPath]) -> None:
        """Lays out the bytes that the `commit` kernel gets of a step, and the tables that tell it what they are."""
        sent = {*self.in_record, *compared, *map(self.next_of, compared if self.has_next else [])}
        sizes = {
            path: _DIGEST_BYTES if leaf.dtype.hasobject else leaf.row_bytes
            for path, leaf in self.leaves.items()
            if path in sent
        }
        self.in_payload, self.payload_bytes = _offsets(sizes)
        self.in_last, self.last_bytes = _offsets({path: sizes[path] for path in compared if self.has_next})

        def pair(path: KeyPath) -> tuple[int, ...]:
            next_obs = self.in_payload[self.next_of(path)] if self.has_next else -1
            places = self.in_payload[path], next_obs, self.in_last.get(path, 0), self.in_frame.get(path, -1)
            return sizes[path], *places, path[0] == self.names.obs

        self.fields = _table(((sizes[path], self.in_payload[path], at) for path, at in self.in_record.items()), 3)
        self.pairs = _table(map(pair, compared), 6)
        flags = [path for path in self.names.flags if path in self.in_record]
        self.flags = _table((entry for path in flags for entry in self._flag_bits(path)), 2)
        columns = list(self.in_payload)
        self._field_columns = np.array([columns.index(path) for path in self.in_record], np.int64)
        twins = [(path, self.next_of(path) if self.has_next else path) for path in compared]
        self._pair_columns = _table((tuple(map(columns.index, each)) for each in twins), 2)

    def _flag_bits(self, path: KeyPath) -> Iterable[tuple[int, int]]:
        """Each byte of a flag in the record, and the mask of its bits that make the flag true."""
        dtype = self.leaves[path].dtype
        for offset in range(self.leaves[path].row_bytes):
            has_sign = is_float(dtype) and (offset + 1) % dtype.itemsize == 0  # Minus zero is false.
            yield self.in_record[path] + offset, 0x7F if has_sign else 0xFF

    def in_place(self, leaves: Leaves) -> "Columns":
        """These steps as the `commit` kernel takes them, without a copy of any array that is plain already."""
        arrays = [np.frombuffer(_leaf_buffer(self.leaves[path], leaves[path]), np.uint8) for path in self.in_payload]
        return self.columns_of(arrays)

    def columns_of(self, arrays: list[Host]) -> "Columns":
        """For contiguous arrays in the order of the payload."""
        offsets = np.array([array.ctypes.data - _ORIGIN_ADDRESS for array in arrays], np.int64)
        fields = self.fields.copy()
        fields[:, 1] = offsets[self._field_columns]
        pairs = self.pairs.copy()
        pairs[:, 1:3] = offsets[self._pair_columns]
        return Columns(arrays, fields, pairs)

    def shown_space(self) -> Space:
        """The space of the rows that are read, in which frames are stacked."""
        stacked = self.shared if self.frame_stack > 1 else ()
        return self.space.with_leaves(
            self.leaves | {path: self.leaves[path].stacked((self.frame_stack,)) for path in stacked}
        )

    def shown_frames(self, path: KeyPath) -> slice:
        """Which of a step's frames a shared leaf shows."""
        return slice(1, None) if path[0] in self._present_names else slice(self.frame_stack)


def leaf_payload(space: LeafSpace, values: Host) -> bytes:
    """The bytes of one leaf of some steps. Text and objects are only compared, so a digest stands for each."""
    return bytes(_leaf_buffer(space, values))


def _leaf_buffer(space: LeafSpace, values: Host) -> Any:
    """As `leaf_payload`, but numbers are not copied where they need not be."""
    if space.dtype.hasobject:
        return b"".join(hashlib.blake2b(row, digest_size=_DIGEST_BYTES).digest() for row in to_bytes(space, values))
    return as_bytes(np.asarray(to_host(values), space.dtype)).data
