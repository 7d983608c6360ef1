"""The move to a device. Pictures cross as uint8, a quarter of their size as floats, and are transformed there."""

from dataclasses import replace

from uniframe_interface import ComputeBackend
from uniframe_interface.arrays import Array, Leaves
from uniframe_interface.transforms import PendingPictures

from ...common import Request
from ._node import Node
from ._plan import Finish, ReadPlan
from ._view import ViewNode


def is_on_device(backend: ComputeBackend) -> bool:
    """Whether views compute on a device. Sharded arrays are made from the finished rows."""
    return backend.unsharded is backend and not backend.is_on_host(backend.zeros((0,), "uint8"))


def finish_on(backend: ComputeBackend, values: Array | PendingPictures) -> Array:
    """Does any steps that are pending, on the backend's device."""
    if not isinstance(values, PendingPictures):
        return values
    return replace(values, values=backend.adopt_array(values.values)).finish()


class _DeviceNode(ViewNode):
    """The same rows on a device, which takes over the transforms of pictures that lie just below."""

    def plan(self, request: Request, plan: ReadPlan) -> Finish:
        answer = self.parent.plan_lazily(request, plan, request)

        def finish() -> Leaves:
            return {path: finish_on(self.backend, values) for path, values in answer().items()}

        return finish


def in_backend(node: Node, backend: ComputeBackend) -> Node:
    return (_DeviceNode if is_on_device(backend) else ViewNode)(node, backend=backend)
