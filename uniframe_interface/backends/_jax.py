"""The jax backend, and all that differs between versions of jax."""

import functools
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np

from ..arrays import LARGE_BYTES, Array, Host, Leaves, as_dtype, cast_exactly, describe_key
from ._base import ComputeBackend, Fetch
from ._foreign import is_torch_tensor, tensor_to_numpy
from ._xbarray import load_namespace

# A jitted identity hands over several small arrays five times as fast as device_put, but compiles for every new
# shape. So it is used only for shapes that keep coming back, and only for a bounded number of them.
_USES_BEFORE_COMPILING = 8
_MAX_SHAPES = 256

_take = jax.jit(lambda array, rows: array[rows])
# Donation turns the update into an in-place one.
_put = jax.jit(lambda array, rows, values: array.at[rows].set(values), donate_argnums=0)

# jax 0.8 moved this out of `experimental`.
enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64
# These two have no public names, so there is a fallback for a version that lacks them.
_has_started_devices = getattr(sys.modules.get("jax._src.xla_bridge"), "backends_are_initialized", lambda: False)
_is_outside_any_trace = getattr(sys.modules.get("jax._src.core"), "trace_state_clean", lambda: False)


def is_staging() -> bool:
    """Whether jax is recording this thread's operations to compile them, as under jit and scan, but not grad."""
    return not _is_outside_any_trace() and isinstance(jax.lax.neg(np.float32(0)), jax.core.Tracer)


def process_rank() -> tuple[int, int] | None:
    """This process's number and the count of processes, if jax has started its devices or joined a cluster."""
    # Asking any earlier would start the devices, after which `jax.distributed.initialize` fails.
    has_started = _has_started_devices() or jax.distributed.is_initialized()
    return (jax.process_index(), jax.process_count()) if has_started else None


def _single_device_sharding(device: Any) -> Any:
    make = getattr(jax.sharding, "make_single_device_sharding", None)  # The newest jax deprecates the class.
    return jax.sharding.SingleDeviceSharding(device) if make is None else make(device)


def _find_device(name: str) -> Any:
    platform, _, number = name.partition(":")
    try:
        return jax.local_devices(backend=platform)[int(number or 0)]
    except (RuntimeError, IndexError, ValueError) as error:
        raise ValueError(f"jax cannot use the device {name!r}: {error}") from None


def narrow(array: Host) -> Host:
    """Narrows as jax would without x64, but refuses the integers that jax would wrap."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype if array.dtype.isnative else as_dtype(array.dtype))
    if dtype == array.dtype:
        return array
    if dtype.kind not in "iu":
        with np.errstate(over="ignore"):
            return array.astype(dtype)
    try:
        return cast_exactly(array, dtype)
    except ValueError as error:
        raise ValueError(f"the array {error}; set jax_enable_x64 to keep 64-bit integers") from None


@contextmanager
def _settings(x64: bool, device: Any) -> Iterator[None]:
    with enable_x64(x64), jax.default_device(device):
        yield


class JaxBackend(ComputeBackend):
    """jax arrays on one device, or on jax's default device."""

    name = "jax"

    def __init__(self, device: Any = None) -> None:
        self.device = _find_device(device) if isinstance(device, str) else device
        if device is not None and not isinstance(self.device, jax.Device):
            raise ValueError(f"{device!r} is no jax device; pass one of jax.devices(), its name or a NamedSharding")
        sharding = None if device is None else _single_device_sharding(self.device)
        self._identity = jax.jit(lambda *arrays: arrays, out_shardings=sharding)
        self._shape_uses: Counter[Any] = Counter()
        self._plain_signatures: set[Any] = set()  # Of reads that need no narrowing, with x64 or without.

    @property
    def xp(self) -> Any:
        return load_namespace("jax", "JaxComputeBackend")

    def dtype(self, dtype: Any) -> Any:
        return jax.dtypes.canonicalize_dtype(as_dtype(dtype))

    def owns(self, array: Any) -> bool:
        return isinstance(array, jax.Array)

    def from_numpy(self, array: Host) -> Array:
        return jax.device_put(narrow(array), self.device)

    def to_numpy(self, array: Array) -> Host:
        return np.asarray(array)

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return jnp.zeros(shape, self.dtype(dtype), device=self.device)

    def concatenate(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return jnp.concatenate(list(arrays), axis)

    def astype(self, array: Array, dtype: Any) -> Array:
        return jnp.astype(array, self.dtype(dtype))

    def take_rows(self, array: Array, rows: Array) -> Array:
        # The copy lets the caller reuse its index array while jax is still working.
        return _take(array, narrow(rows.copy()) if isinstance(rows, np.ndarray) else rows)

    def put_rows(self, array: Array, rows: Array, values: Array) -> Array:
        result = _put(array, self.adopt_to_put(rows), values)
        # On the host, `values` may lie in the memory of a numpy array, which the caller is about to reuse.
        return result.block_until_ready() if self.is_on_host(result) else result

    def adopt_to_put(self, value: Any) -> Any:
        if is_torch_tensor(value):
            value = tensor_to_numpy(value)
        # jax may read host memory after the call has returned.
        return self.adopt_array(value.copy() if isinstance(value, np.ndarray) else value)

    def start_fetch(self, array: Array) -> Fetch:
        array.copy_to_host_async()
        return Fetch(array.is_ready, lambda: self.to_numpy(array))

    def _move(self, array: Array) -> Array:
        return array if self.device is None else jax.device_put(array, self.device)

    def is_on_host(self, array: Array) -> bool:
        return getattr(getattr(array, "device", None), "platform", None) == "cpu"  # A traced array has no device.

    def hand_over(self, leaves: Leaves) -> Leaves:
        kinds = [
            (type(value), getattr(value, "shape", None), getattr(value, "dtype", None)) for value in leaves.values()
        ]
        signature = tuple(kinds)
        if signature in self._plain_signatures:
            return dict(zip(leaves, self._identity(*leaves.values()), strict=True))
        small = {}
        for path, value in leaves.items():
            if type(value) is np.ndarray and value.nbytes < LARGE_BYTES and not value.dtype.hasobject:
                try:
                    small[path] = narrow(value)
                except ValueError as error:
                    raise ValueError(f"{describe_key(path)}: {error}") from None
        result = dict(zip(small, self._put_small(tuple(small.values())), strict=True))
        is_plain = len(small) == len(leaves) and all(a.dtype.itemsize <= 4 and a is leaves[p] for p, a in small.items())
        if is_plain and self._shape_uses[tuple(kind[1:] for kind in kinds)] >= _USES_BEFORE_COMPILING:
            self._plain_signatures.add(signature)
        if len(small) < len(leaves):
            result.update(super().hand_over({path: value for path, value in leaves.items() if path not in small}))
        return result

    def _put_small(self, arrays: tuple[Host, ...]) -> Sequence[Array]:
        shapes = tuple((array.shape, array.dtype) for array in arrays)
        if self._shape_uses[shapes] >= _USES_BEFORE_COMPILING:
            return self._identity(*arrays)
        if shapes in self._shape_uses or len(self._shape_uses) < _MAX_SHAPES:
            self._shape_uses[shapes] += 1
        return jax.device_put(arrays, self.device)

    def worker_environment(self) -> dict[str, str]:
        return {"JAX_ENABLE_X64": str(int(jax.config.jax_enable_x64)), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

    def capture_settings(self) -> Callable[[], AbstractContextManager[Any]]:
        return functools.partial(_settings, jax.config.jax_enable_x64, jax.config.jax_default_device)

    @property
    def device_name(self) -> str | None:
        if self.device is None:
            return None
        return f"{self.device.platform}:{jax.local_devices(backend=self.device.platform).index(self.device)}"
