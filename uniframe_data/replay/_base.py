"""What the local, the shared and the Ray buffer have in common."""

from abc import abstractmethod
from typing import Any

from ..batches import Batch
from ..samplers import HasSampleReader


class BufferBase(Batch, HasSampleReader):
    """A Batch that steps are added to, and that samples itself."""

    capacity: int
    num_envs: int | None

    @abstractmethod
    def add(self, /, where: Any = None, **step: Any) -> None: ...

    @abstractmethod
    def end_episode(self, where: Any = None) -> None: ...
