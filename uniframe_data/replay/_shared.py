"""The SharedReplayBuffer."""

import os
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from uniframe_interface import ComputeBackend, Space

from ..batches import Batch
from ..common import positive
from ..files import PathLike
from ..samplers import Sampler, advice_for, check_change_is_not_traced
from ..storages import Choices
from ._buffer import ReplayBuffer
from ._limiter import Limiter
from ._reading import core_of
from ._shared_memory import InSharedMemory, SharedCore, SharedMemory

# A process's locks do not keep out the process itself, so it has one object for each buffer.
_here: "weakref.WeakValueDictionary[bytes, SharedReplayBuffer]" = weakref.WeakValueDictionary()


def _has_file_locks() -> bool:
    try:
        import fcntl
    except ImportError:
        return False
    return hasattr(fcntl, "lockf")


class SharedReplayBuffer(ReplayBuffer, InSharedMemory):
    """A ReplayBuffer of arrays in shared memory. Pass it to other processes, by fork or as an argument.

    Each process that adds has episodes of its own. One that is killed leaves no trace but its whole steps. Priorities
    belong to the process that samples. The arguments that are not listed here are those of a `ReplayBuffer`.

    Args:
        space: The space of a step. Without it, add a step before you pass the buffer to another process.
        storage: "compressed" or "image", if the observations are to be encoded.
        writers: How many processes may add at a time.
        samples_per_insert: With it, `sample` waits until this many rows have been allowed for each step that was added.
        slack: With `samples_per_insert`, `add` waits once it is this many steps ahead.
        timeout: How many seconds either of them waits.

    Raises:
        TimeoutError: If `add` or `sample` has waited for longer than `timeout`.

    Examples:
        >>> shared = ud.SharedReplayBuffer(1000, space=ui.infer_space({"reward": 0.0}))
        >>> shared.add(reward=1.0)  # In this process, or in any that was given `shared`.
        >>> len(shared)
        1
    """

    _replay_core: SharedCore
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
        storage: Choices = None,
        roles: Mapping[str, str] | None = None,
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
        self._memory = _memory or SharedMemory()
        self._writers = positive("writers", writers)
        self._limits = {"samples_per_insert": samples_per_insert, "slack": slack, "timeout": timeout}
        super().__init__(
            capacity, num_envs, space, backend, device, seed, sampler, n_step, gamma, frame_stack, storage, roles=roles
        )
        self._limiter = None
        if samples_per_insert is not None:
            self._limiter = Limiter(self._replay_core, samples_per_insert, slack, timeout)
            self.sample_reader.gate = self._limiter.before_sampling
        _here[self._memory.token] = self

    def _make_replay_core(self, front: Any, storage: Choices, path: PathLike | None) -> SharedCore:
        return SharedCore(front, storage, self._memory, self._writers)

    def add(self, /, where: Any = None, **step: Any) -> None:
        """As for a ReplayBuffer. When it returns, every process sees the step."""
        if self._limiter is not None:
            self._limiter.before_adding()
        core = self._replay_core
        payload = core.packer.pack(step) if where is None and core.packer is not None else None
        if payload is None or self._gives_jax:
            check_change_is_not_traced("add")
        if payload is None:
            core.call(core.add, where, step)
        else:
            core.call(core.add_packed, payload)

    def extend(self, batch: Batch | Mapping[str, Any] | None = None, /, **steps: Any) -> None:
        if self._limiter is not None:
            self._limiter.before_adding()
        super().extend(batch, **steps)

    def save(self, path: PathLike) -> None:
        """As for a ReplayBuffer, but always whole. Other processes wait meanwhile."""
        self._replay_core.saves.clear()
        super().save(path)

    def __reduce__(self) -> tuple[Any, ...]:
        layout = self._replay_core.known_store().layout
        reader = self.sample_reader
        options = {"backend": self.backend, "sampler": self.sampler, "n_step": reader.n_step, "gamma": reader.gamma}
        options |= {"capacity": self.capacity, "num_envs": self.num_envs, "frame_stack": self.frame_stack}
        options |= {"writers": self._writers, "storage": layout.specs, "roles": layout.names.changed(), **self._limits}
        return _attach, (self._memory.ticket(), self._memory.token, layout.space, layout.sharing, options)


def _attach(ticket: Any, token: bytes, space: Space, shares: Any, options: dict[str, Any]) -> SharedReplayBuffer:
    buffer = _here.get(token)
    if buffer is None:
        buffer = SharedReplayBuffer(**options, _memory=SharedMemory.attach(ticket, token))
        core = core_of(buffer)
        core.attach(core.new_store(space, shares=shares))
    return buffer


def _reseed() -> None:
    """Forked processes would all draw the same samples."""
    for buffer in _here.values():
        buffer.sample_reader.rng = np.random.default_rng()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reseed)
