"""Shared memory that a DataLoader's worker reads its batches into, and uses again.

torch copies each batch into new shared memory, and for pictures the new pages cost about as much as decoding them. Here
the first byte of a block says whether the trainer's process still has a tensor on it.
"""

import os
import threading
import weakref
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from uniframe_interface.arrays import Host, rounded_size, use_allocator

_HEADER = 64
_SMALLEST = 1 << 20
_MOST_SPARE = 4


class _Holder:
    """The base of the arrays on a block, so it ends when the last of them does."""

    def __init__(self, memory: Host) -> None:
        self._memory = memory
        self.__array_interface__ = memory.__array_interface__


class _Block:
    """Shared bytes, which are free once neither this process nor the trainer's has an array on them."""

    def __init__(self, size: int) -> None:
        self.tensor = torch.empty(_HEADER + size, dtype=torch.uint8).share_memory_()
        self.memory: Host = self.tensor.numpy()
        self.memory[0] = 0
        self.size = size
        self._holder: weakref.ref[_Holder] | None = None

    def is_free(self) -> bool:
        return (self._holder is None or self._holder() is None) and not self.memory[0]

    def take(self, size: int) -> Host:
        holder = _Holder(self.memory[_HEADER : _HEADER + size])
        self._holder = weakref.ref(holder)
        return np.asarray(holder)


class _Blocks:
    """The blocks of one worker process."""

    def __init__(self) -> None:
        self.owner = os.getpid()
        self.lock = threading.Lock()
        self.blocks: list[_Block] = []

    def allocate(self, size: int) -> Host | None:
        if size < _SMALLEST or os.getpid() != self.owner:
            return None
        with self.lock:
            free = [block for block in self.blocks if block.is_free()]
            block = next((block for block in free if block.size == rounded_size(size)), None)
            spare = [other for other in free if other is not block]
            self.blocks = [other for other in self.blocks if other not in spare[_MOST_SPARE:]]
            if block is None:
                block = _Block(rounded_size(size))
                self.blocks.append(block)
            return block.take(size)

    def lend(self, value: Any) -> _Block | None:
        """The block that a tensor fills from its start, now marked as the trainer's."""
        if type(value) is not torch.Tensor or not value.is_contiguous() or value.requires_grad:
            return None
        with self.lock:
            for block in self.blocks:
                if value.data_ptr() == block.tensor.data_ptr() + _HEADER and not block.memory[0]:
                    block.memory[0] = 1
                    return block
        return None


_blocks: _Blocks | None = None


class WorkersBatch(dict[str, Any]):
    """A batch in a worker. It arrives in the trainer's process as a plain dict, without a copy of its pictures."""


def read_into_blocks() -> bool:
    """In a DataLoader's worker, makes large reads go to shared blocks from now on. Returns whether this is one."""
    global _blocks
    if get_worker_info() is None:
        return False
    if _blocks is None or _blocks.owner != os.getpid():
        _blocks = _Blocks()
        use_allocator(_blocks.allocate)
    return True


def _give_back(memory: Host, borrower: int) -> None:
    if os.getpid() == borrower:  # A forked child has only a copy of the tensor.
        memory[0] = 0


def _received(values: dict[str, Any], lent: dict[str, tuple[Any, Any, tuple[int, ...]]]) -> dict[str, Any]:
    for key, (block, dtype, shape) in lent.items():
        memory = block.numpy()
        holder = _Holder(memory[_HEADER : _HEADER + int(np.prod(shape)) * dtype.itemsize])
        weakref.finalize(holder, _give_back, memory, os.getpid())
        values[key] = torch.from_numpy(np.asarray(holder)).view(dtype).reshape(shape)
    return values


def _sent(batch: WorkersBatch) -> tuple[Any, ...]:
    values = dict(batch)
    lent = {}
    for key, value in batch.items():
        block = None if _blocks is None else _blocks.lend(value)
        if block is not None:
            lent[key] = block.tensor, value.dtype, tuple(value.shape)
            values[key] = None
    return _received, (values, lent)


ForkingPickler.register(WorkersBatch, _sent)
