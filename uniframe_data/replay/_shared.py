"""The SharedReplayBuffer."""

import os
import weakref
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from uniframe_interface import ComputeBackend, Space
from uniframe_interface.arrays import KeyPath, describe_key

from ..batches import Batch
from ..common import Rows
from ..files import PathLike
from ..samplers import Sampler
from ..samplers._settings import advice_for
from ..samplers._tracing import check_change_is_not_traced
from ..storages._spec import StorageSpec
from ._buffer import ReplayBuffer, _positive
from ._contents import Contents, Insertion
from ._limiter import Limiter
from ._shared_memory import SharedMemory, SharedRing

# A process's locks do not keep out the process itself, so it has one object for each buffer.
_here: "weakref.WeakValueDictionary[bytes, SharedReplayBuffer]" = weakref.WeakValueDictionary()


def _has_file_locks() -> bool:
    try:
        import fcntl
    except ImportError:
        return False
    return hasattr(fcntl, "lockf")


class SharedReplayBuffer(ReplayBuffer):
    """A ReplayBuffer of plain arrays in shared memory. Pass it to other processes, by fork or as an argument.

    Up to `writers` processes may add at a time, and each has episodes of its own. One that is killed leaves no trace
    but its whole steps. Priorities belong to the process that samples. With `samples_per_insert`, `sample` waits until
    that ratio allows it, and `add` waits once it is `slack` steps ahead; after `timeout` seconds either is a
    TimeoutError.
    """

    _ring: SharedRing
    _memory: SharedMemory
    _unused = advice_for("seed", "device", "writers", "samples_per_insert", "slack", "timeout")

    def __init__(
        self,
        capacity: int,
        num_envs: int | None = None,
        space: Space | None = None,
        backend: str | ComputeBackend = "numpy",
        device: Any = None,
        seed: int | None = None,
        sampler: Sampler | None = None,
        n_step: int | None = None,
        gamma: float = 0.99,
        frame_stack: int = 1,
        *,
        writers: int = 32,
        samples_per_insert: float | None = None,
        slack: int = 10_000,
        timeout: float = 60,
        _memory: SharedMemory | None = None,
    ) -> None:
        if os.name != "posix" or not hasattr(os, "pread") or not _has_file_locks():
            raise OSError(
                "a SharedReplayBuffer needs the file locks of Linux or macOS (fcntl); "
                "here, use a ReplayBuffer with threads, or a RayReplayBuffer"
            )
        self._memory, self._writers = _memory or SharedMemory(), _positive("writers", writers)
        self._limits = {"samples_per_insert": samples_per_insert, "slack": slack, "timeout": timeout}
        super().__init__(capacity, num_envs, space, backend, device, seed, sampler, n_step, gamma, frame_stack)
        self._limiter = None if samples_per_insert is None else Limiter(self._ring, samples_per_insert, slack, timeout)
        self._sampling._gate = self._limiter.before_sampling if self._limiter else None
        _here[self._memory.token] = self

    def _make_home(self, path: PathLike | None) -> tuple[SharedMemory, SharedRing]:
        self._stream_count *= self._writers
        return self._memory, SharedRing(self._memory, self.num_envs or 1, self._writers)

    def _contents_for(
        self, space: Space, specs: dict[KeyPath, StorageSpec] | None = None, shares: bool | None = None
    ) -> Contents:
        self._memory.start_again()
        contents = super()._contents_for(space, specs, shares)
        if contents.layout.columns:
            raise ValueError(f"{describe_key(contents.layout.columns[0])} is no plain array, so it cannot be shared")
        return contents

    def _streams_where(self, where: Any) -> Rows:
        self._ring.claim_streams()
        return super()._streams_where(where)

    def add(self, /, where: Any = None, **step: Any) -> None:
        """As for a ReplayBuffer. When it returns, every process sees the step."""
        if self._limiter is not None:
            self._limiter.before_adding()
        wire = self._packer.pack(step) if where is None and self._packer is not None else None
        if wire is None or self._gives_jax:
            check_change_is_not_traced("add")
        if wire is None:
            self._ring.call(self._add_checking, where, step)
        else:
            self._ring.call(self._add_packed, wire)

    def _add_packed(self, wire: bytes) -> None:
        ring = self._ring
        streams = ring.streams if ring.has_streams else ring.claim_streams()
        # The tables never grow, so the step is stored in one call of the kernel, which no interrupt can divide.
        self._contents.store(Insertion(wire, len(streams), len(streams), streams))

    def extend(self, batch: Batch | Mapping[str, Any] | None = None, /, **steps: Any) -> None:
        if self._limiter is not None:
            self._limiter.before_adding()
        super().extend(batch, **steps)

    def save(self, path: PathLike) -> None:
        """As for a ReplayBuffer, but always whole. Other processes wait meanwhile."""
        self._saves.clear()
        super().save(path)

    @classmethod
    def _new_for_loading(cls, manifest: dict[str, Any], **options: Any) -> Self:
        if options.pop("path") or options.pop("storage") or manifest["streams"] == (manifest["num_envs"] or 1):
            raise ValueError("only a SharedReplayBuffer's save loads as one; extend() a new one with another's rows")
        return cls(
            manifest["capacity"],
            manifest["num_envs"],
            writers=manifest["streams"] // (manifest["num_envs"] or 1),
            **options,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        layout, sampling = self._contents.layout, self._sampling
        options = {"backend": self.backend, "sampler": self.sampler, "n_step": sampling.n_step, "gamma": sampling.gamma}
        options |= {"capacity": self.capacity, "num_envs": self.num_envs, "frame_stack": self.frame_stack}
        options |= {"writers": self._writers, **self._limits}
        return _attach, (self._memory.ticket(), self._memory.token, layout.space, layout.shares, options)


def _attach(ticket: Any, token: bytes, space: Space, shares: bool, options: dict[str, Any]) -> SharedReplayBuffer:
    if (buffer := _here.get(token)) is None:
        buffer = SharedReplayBuffer(**options, _memory=SharedMemory.attach(ticket, token))
        buffer._attach(buffer._contents_for(space, None, shares))
    return buffer


def _reseed() -> None:
    """Forked processes would all draw the same samples."""
    for buffer in _here.values():
        buffer._sampling._rng = np.random.default_rng()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reseed)
