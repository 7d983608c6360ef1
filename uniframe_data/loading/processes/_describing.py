"""Pickles a Batch and its reader for the workers."""

import io
from typing import Any, NamedTuple

import cloudpickle

from uniframe_interface.backends import NUMPY, ComputeBackend, get_backend

from ...batches import Batch, Node, node_of
from ...samplers import Reader
from ...storages import Storage


class Description(NamedTuple):
    """`may_go_stale` says that the rows can be overwritten, which the pickle need not show."""

    content: bytes
    may_go_stale: bool


def _needs_its_framework(node: Node) -> bool:
    return (node.computes_in_backend and node.backend.name != "numpy") or any(map(_needs_its_framework, node.parents()))


class _Pickler(cloudpickle.Pickler):
    """If only the hand-over needs torch or jax, the workers get a numpy Batch. They then import neither, nor CUDA."""

    def __init__(self, file: io.BytesIO, is_numpy_enough: bool) -> None:
        super().__init__(file, 5)
        self._is_numpy_enough = is_numpy_enough
        self.may_go_stale = False

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if Storage in kind.__mro__:
            self.may_go_stale |= value.can_overwrite or any(map(value.can_overwrite_leaf, value.space.leaves))
        if ComputeBackend in kind.__mro__ and value.unsharded is not value:  # A worker has no part in the mesh.
            return get_backend, (value.unsharded,)
        is_ours = kind.__module__.startswith("uniframe_data.")
        if self._is_numpy_enough and is_ours and (Node in kind.__mro__ or Batch in kind.__mro__):
            make, arguments, state, *rest = value.__reduce_ex__(5)
            return make, arguments, state | {"backend": NUMPY}, *rest
        return super().reducer_override(value)


def describe(batch: Batch, reader: Reader | None) -> Description:
    file = io.BytesIO()
    pickler = _Pickler(file, not _needs_its_framework(node_of(batch)))
    pickler.dump((batch, reader))
    return Description(file.getvalue(), pickler.may_go_stale)
