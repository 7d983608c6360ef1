"""The torch backend, and all that differs between versions of torch."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from ..arrays import Array, DType, Host, Leaves, as_dtype, is_extended, object_array
from ._base import ComputeBackend, Fetch
from ._foreign import tensor_to_numpy
from ._xbarray import load_namespace

# torch stores these types but has few kernels for them, so their bits are moved as signed integers.
_SIGNED_TWIN = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_MOST_QUEUED_BYTES = 32 << 20  # torch keeps pinned memory for good, so a larger copy waits for the device instead.


@functools.cache
def _torch_dtype(dtype: DType) -> Any:
    return getattr(torch, dtype.name)  # numpy works a dtype's name out anew each time.


def _bits(tensor: Any) -> Any:
    twin = _SIGNED_TWIN.get(tensor.dtype)
    return tensor if twin is None else tensor.view(twin)


def _pinned(value: Any) -> Any:
    """A tensor, or each tensor among rows of varying length, in pinned memory. Text stays as it is."""
    if isinstance(value, torch.Tensor):
        return value.pin_memory()
    if isinstance(value, np.ndarray) and value.size and isinstance(value.flat[0], torch.Tensor):
        return object_array(map(_pinned, value.flat)).reshape(value.shape)
    return value


def _pinned_like(tensor: Any) -> Any:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)


def _is_dense_on_host(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.device.type == "cpu"
    return isinstance(value, np.ndarray) and not value.dtype.hasobject


def process_rank() -> tuple[int, int] | None:
    """This process's rank and the world size, if torch.distributed has a process group."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return None
    return torch.distributed.get_rank(), torch.distributed.get_world_size()


def current_gpu() -> int | None:
    return torch.cuda.current_device() if torch.cuda.is_initialized() else None


@contextmanager
def _working_on(gpu: int) -> Iterator[None]:
    """It does not set the thread back to GPU 0 afterwards, which would start CUDA there."""
    torch.cuda.set_device(gpu)
    yield


class TorchBackend(ComputeBackend):
    """torch tensors on one device."""

    name = "torch"

    def __init__(self, device: Any = None) -> None:
        try:
            self.device = torch.empty(0, device="cpu" if device is None else device).device
        except (RuntimeError, AssertionError) as error:
            raise ValueError(f"torch cannot use the device {device!r}: {error}") from None
        self._on_host = self.device.type == "cpu"

    @property
    def xp(self) -> Any:
        return load_namespace("pytorch", "PyTorchComputeBackend")

    def dtype(self, dtype: Any) -> Any:
        return _torch_dtype(as_dtype(dtype))

    def owns(self, array: Any) -> bool:
        return isinstance(array, torch.Tensor)

    def from_numpy(self, array: Host) -> Array:
        if not array.flags.carray or not array.dtype.isnative:
            array = np.array(array, as_dtype(array.dtype), order="C")
        try:
            tensor = torch.from_numpy(array)
        except ValueError:  # An axis of length one counts as contiguous even with a negative stride.
            tensor = torch.from_numpy(array.copy())
        except TypeError:
            if not is_extended(array.dtype):
                raise ValueError(f"torch has no dtype for {array.dtype}") from None
            tensor = torch.from_numpy(array.view(f"i{array.itemsize}")).view(self.dtype(array.dtype))
        return tensor if self._on_host else self._move(tensor)

    def hand_over(self, leaves: Leaves) -> Leaves:
        if self._on_host:
            try:  # What a read gives is nearly always fresh arrays of plain numbers, which need none of the checks.
                return {
                    path: torch.from_numpy(value)
                    if value.flags.carray and not value.dtype.hasobject
                    else self.adopt_array(value)
                    for path, value in leaves.items()
                }
            except (AttributeError, TypeError, ValueError):
                pass
        return super().hand_over(leaves)

    @functools.cached_property
    def _copy_stream(self) -> Any:
        return torch.cuda.Stream(self.device)

    @functools.cached_property
    def _host_backend(self) -> "TorchBackend":
        return TorchBackend("cpu")

    def send_ahead(self, leaves: Leaves, pin: bool) -> Leaves:
        if pin and self._on_host and torch.cuda.is_available():
            return {path: _pinned(value) for path, value in self.hand_over(leaves).items()}
        if self.device.type != "cuda":
            return self.hand_over(leaves)
        arrays = {path: value for path, value in leaves.items() if _is_dense_on_host(value)}
        pinned = {path: tensor.pin_memory() for path, tensor in self._host_backend.hand_over(arrays).items()}
        with torch.cuda.stream(self._copy_stream):  # On the default stream the copy would wait for the training.
            sent = {path: tensor.to(self.device, non_blocking=True) for path, tensor in pinned.items()}
        self._copy_stream.synchronize()
        return self.hand_over(leaves | sent)

    def receive_sent(self, leaves: Leaves) -> None:
        if self.device.type != "cuda":
            return
        current = torch.cuda.current_stream(self.device)
        default = torch.cuda.default_stream(self.device)
        if current != default:  # The Loader's threads have queued their own work there.
            current.wait_stream(default)
        for tensor in filter(self.owns, leaves.values()):
            tensor.record_stream(current)  # Otherwise its memory could go to the next copy while it is still in use.

    def capture_settings(self) -> Callable[[], AbstractContextManager[Any]]:
        # A new thread is on GPU 0, where even pinning memory would make a context for each rank.
        gpu = self.device.index if self.device.type == "cuda" else current_gpu()
        return nullcontext if gpu is None else functools.partial(_working_on, gpu)

    def from_dlpack(self, array: Any) -> Array:
        """A tensor on another library's memory. No stream is named, since PyAV refuses any."""
        return torch.from_dlpack(array.__dlpack__())

    def made_on_default_stream(self, make: Callable[[], Array | None]) -> Array | None:
        """The result of `make`, whose work is queued where FFmpeg queues its own, ready for the current stream."""
        if self.device.type != "cuda":
            return make()
        default = torch.cuda.default_stream(self.device)
        current = torch.cuda.current_stream(self.device)
        with torch.cuda.stream(default):
            tensor = make()
        current.wait_stream(default)
        if tensor is not None:
            tensor.record_stream(current)
        return tensor

    def to_numpy(self, array: Array) -> Host:
        return tensor_to_numpy(array)

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Array:
        with torch.inference_mode(False):  # A buffer that a rollout begins must be writable after that, too.
            return torch.zeros(shape, dtype=self.dtype(dtype), device=self.device)

    def concatenate(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return torch.cat([_bits(array) for array in arrays], axis).view(arrays[0].dtype)

    def astype(self, array: Array, dtype: Any) -> Array:
        return array.to(self.dtype(dtype))

    def take_rows(self, array: Array, rows: Array) -> Array:
        rows = self.adopt_array(rows)
        bits = _bits(array.detach())
        return (bits.index_select(0, rows) if rows.ndim == 1 else bits[rows]).view(array.dtype)

    def put_rows(self, array: Array, rows: Array, values: Array) -> Array:
        _bits(array.detach())[self.adopt_array(rows)] = _bits(values.detach().to(array.dtype))
        return array

    def _move(self, array: Array) -> Array:
        is_upload = self.device.type == "cuda" and array.device.type == "cpu" and array.layout == torch.strided
        if not is_upload or array.numel() * array.element_size() > _MOST_QUEUED_BYTES:
            return array.to(self.device)
        # Only a copy from pinned memory leaves the host free. It is new memory, since the caller may reuse its own.
        return _pinned_like(array).copy_(array).to(self.device, non_blocking=True)

    def start_fetch(self, array: Array) -> Fetch:
        if self.device.type != "cuda":
            return super().start_fetch(array)
        target = _pinned_like(array).copy_(array, non_blocking=True)
        copied = torch.cuda.current_stream(self.device).record_event()

        def wait() -> Host:
            copied.synchronize()
            return tensor_to_numpy(target)

        return Fetch(copied.query, wait)

    def is_on_host(self, array: Array) -> bool:
        return array.device.type == "cpu"
