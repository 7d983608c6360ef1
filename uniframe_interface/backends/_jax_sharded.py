"""jax arrays that are split over several devices, and perhaps over several hosts."""

import math
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ..arrays import Array, Host, Leaves, describe_key
from ._base import BatchShare, ComputeBackend
from ._jax import JaxBackend, narrow


def named_sharding(device_ids: Host, axis_names: Any, axis_types: Any, spec: tuple[Any, ...]) -> Any:
    """The sharding that `ShardedJaxBackend.description` describes."""
    by_id = {device.id: device for device in jax.devices()}
    if not by_id.keys() >= set(device_ids.flat):
        raise ValueError(f"the Batch is sharded over the devices {device_ids.tolist()}, but jax has {list(by_id)}")
    devices = np.array([by_id[number] for number in device_ids.flat]).reshape(device_ids.shape)
    return NamedSharding(Mesh(devices, axis_names, axis_types=axis_types), PartitionSpec(*spec))


class ShardedJaxBackend(JaxBackend):
    """Hands arrays over with a NamedSharding. An axis that an array lacks, or that does not divide, is not split.

    A read is the whole array on every host. A Loader's batch is only this host's part of a global one.
    """

    def __init__(self, sharding: Any, unsharded: ComputeBackend) -> None:
        super().__init__()
        self.device = sharding
        self._unsharded = unsharded

    def description(self) -> tuple[Any, ...]:
        """The sharding as plain data, since devices do not pickle."""
        mesh = self.device.mesh
        return mesh.device_ids, mesh.axis_names, mesh.axis_types, tuple(self.device.spec)

    @property
    def unsharded(self) -> ComputeBackend:
        return self._unsharded

    def _pieces(self, mesh_axes: Any) -> int:
        names = mesh_axes if isinstance(mesh_axes, tuple) else (mesh_axes,)
        return math.prod(self.device.mesh.shape[name] for name in names if name is not None)

    def _sharding_for(self, shape: tuple[int, ...]) -> Any:
        spec = [
            None if size % self._pieces(axes) else axes for axes, size in zip(self.device.spec, shape, strict=False)
        ]
        return self.device if spec == list(self.device.spec) else NamedSharding(self.device.mesh, PartitionSpec(*spec))

    def _rows_of_processes(self) -> dict[int, frozenset[int]]:
        """The pieces of the batch axis that each process holds."""
        pieces = self._pieces(self.device.spec[0]) if len(self.device.spec) else 1
        held: dict[int, frozenset[int]] = {}
        for device, (rows,) in self._sharding_for((pieces,)).devices_indices_map((pieces,)).items():
            held[device.process_index] = held.get(device.process_index, frozenset()) | {rows.start or 0}
        return held

    def share_of_batch(self) -> BatchShare:
        held = self._rows_of_processes()
        parts = sorted(set(held.values()), key=min)
        if sum(map(len, parts)) != len(frozenset().union(*parts)) or len(set(map(len, parts))) > 1:
            raise ValueError(f"the hosts' parts of a batch overlap or differ in size under {self.device}")
        own = held[jax.process_index()]
        return BatchShare(parts.index(own), len(parts), len(own), len(held) > 1)

    def from_numpy(self, array: Host) -> Array:
        array = narrow(array)
        return jax.make_array_from_callback(array.shape, self._sharding_for(array.shape), array.__getitem__)

    def _move(self, array: Array) -> Array:
        if self.device.is_fully_addressable or not array.is_fully_addressable:
            return jax.device_put(array, self._sharding_for(array.shape))
        return self.from_numpy(np.asarray(array))

    def hand_over(self, leaves: Leaves) -> Leaves:
        return ComputeBackend.hand_over(self, leaves)

    def send_ahead(self, leaves: Leaves, pin: bool) -> Leaves:
        share = self.share_of_batch()
        if share.world_size == 1:
            return self.hand_over(leaves)
        sent = {}
        for path, value in leaves.items():
            try:
                sent[path] = self._as_part_of_global(value, share.world_size)
            except ValueError as error:
                raise ValueError(f"{describe_key(path)}: {error}") from None
        return sent

    def _as_part_of_global(self, value: Any, hosts: int) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return self._unsharded.adopt_array(value)
        local = narrow(np.asarray(value))
        shape = (len(local) * hosts, *local.shape[1:])
        return jax.make_array_from_process_local_data(self._sharding_for(shape), local, shape)

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self._unsharded.zeros(shape, dtype)

    @property
    def device_name(self) -> None:
        """A sharding has no name."""
