"""The Loader."""

import atexit
import copy
import itertools
import operator
import os
import weakref
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any, Literal

from uniframe_interface._trees import Leaves, Tree

from .._threads import retire_helpers
from ..batches import Batch
from ..batches._view import check_batch
from ..samplers import Sampler, Sampling, WithoutReplacementSampler
from ..samplers._sampling import sampling_of
from ._block_pool import BATCHES_UNDER_WAY
from ._epoch import IDS, Epoch, Settings
from ._prefetch import Pace, prefetch

_MOST_PER_TURN, _TURN_BYTES = 64, 2 << 20  # A batch keeps alive those that were read with it.
_unfinished: "weakref.WeakSet[Generator[Tree, None, None]]" = weakref.WeakSet()


@atexit.register
def _close_unfinished() -> None:
    """Later on, the interpreter has emptied the modules that closing an epoch needs."""
    for batches in list(_unfinished):
        with suppress(ValueError):  # A daemon thread is inside it.
            batches.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unfinished.clear)


def _at_least(minimum: int, name: str, value: int) -> int:
    if operator.index(value) < minimum:
        raise ValueError(f"{name} must be {minimum} or more, got {value}")
    return int(value)


class Loader:
    """Batches of rows, read ahead in the background. Each iteration is the next epoch.

    A batch is a function of `seed`, the epoch and its position alone, whatever reads it. `shuffle="blocks"` reads runs
    of neighbouring rows, and mixes them in a pool of `pool_bytes`. With a `sampler`, an epoch has as many batches as
    without. A replay buffer is sampled without end, by default with its own sampler. Each of `world_size` ranks gets
    equally many rows, which leaves out `len(batch) % world_size` of them in each epoch.

    `workers` threads, or with `processes` that many processes, read at most `prefetch` batches ahead (more, if a batch
    takes under a few milliseconds), and move them to the Batch's device. `pin_memory` pins torch's host tensors.
    """

    def __init__(
        self,
        batch: Batch,
        batch_size: int = 64,
        shuffle: bool | Literal["blocks"] = True,
        seed: int = 0,
        sampler: Sampler | None = None,
        drop_last: bool = False,
        rank: int = 0,
        world_size: int = 1,
        *,
        workers: int = 2,
        processes: bool = False,
        prefetch: int = 3,
        pin_memory: bool = False,
        pool_bytes: int = 1 << 30,
    ) -> None:
        if not isinstance(shuffle, bool) and shuffle != "blocks":
            raise ValueError(f"shuffle is True, False or 'blocks', got {shuffle!r}")
        if not _at_least(0, "rank", rank) < _at_least(1, "world_size", world_size):
            raise ValueError(f"rank {rank} is not one of {world_size}")
        if shuffle == "blocks" and (sampler is not None or processes or batch._live):
            raise ValueError(
                "shuffle='blocks' takes no sampler, no replay buffer, and no processes, which share no pool"
            )
        if type(sampler) is WithoutReplacementSampler and not batch._live:
            sampler, shuffle = None, True  # The same thing, and so it is shared out among ranks.
        sizes = (
            _at_least(1, "batch_size", batch_size),
            _at_least(0, "seed", seed),
            _at_least(1, "pool_bytes", pool_bytes),
        )
        self._settings = Settings(sizes[0], shuffle, sizes[1], int(rank), int(world_size), sizes[2])
        self._batch = batch if isinstance(batch, Batch) else check_batch(batch)
        self._sampling: Sampling | None = None if sampler is None and not batch._live else sampling_of(batch, sampler)
        self._drop_last, self._processes, self._pin_memory = drop_last, processes, pin_memory
        self._workers, self._prefetch = _at_least(0, "workers", workers), _at_least(1, "prefetch", prefetch)
        if self._sampling is not None and not self._sampling._is_stateless:
            self._workers = 0  # A batch that was drawn ahead would miss the newest rows and priorities.
        batch_bytes = batch_size * sum(leaf._row_bytes for leaf in batch.space._leaves.values())
        most_per_turn = max(1, min(_MOST_PER_TURN, _TURN_BYTES // max(1, batch_bytes)))
        is_on_host = not pin_memory and batch.backend._is_on_host(batch.backend.zeros((0,), "uint8"))
        self._pace = Pace(1 if processes else most_per_turn, may_inline=is_on_host and not processes)
        self._next = self._reached = 0, 0  # Each is an epoch and a position in it.

    def __len__(self) -> int:
        if self._batch._live:
            raise TypeError("a Loader samples a replay buffer without end, so it has no length")
        whole, rest = divmod(len(self._batch) // self._settings.world_size, self._settings.batch_size)
        return whole + (rest > 0 and not self._drop_last)

    def _fixed(self) -> dict[str, Any]:
        """What a position only has meaning with."""
        settings, sampling = self._settings, self._sampling
        fixed = {name: getattr(settings, name) for name in ("batch_size", "shuffle", "world_size")}
        fixed |= {
            "rows": None if self._batch._live else len(self._batch),
            "sampler": sampling and type(sampling.sampler).__name__,
        }
        return fixed | ({"pool_bytes": settings.pool_bytes} if settings.shuffle == "blocks" else {})

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was given out, and any priorities. It is the same on every rank."""
        state = {"epoch": self._reached[0], "position": self._reached[1], "seed": self._settings.seed, **self._fixed()}
        if self._sampling is not None and not self._sampling._is_stateless and not self._batch._live:
            state["sampling"] = copy.deepcopy(self._sampling._state)
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from there."""
        if odd := [
            f"{name} {state.get(name)!r}, not {v!r}" for name, v in self._fixed().items() if state.get(name) != v
        ]:
            raise ValueError(f"the state is that of a Loader with {'; '.join(odd)}")
        place = _at_least(0, "the epoch", state["epoch"]), _at_least(0, "the position", state["position"])
        if self._sampling is not None and "sampling" in state:
            self._sampling._restore(copy.deepcopy(state["sampling"]))
        self._settings, self._next, self._reached = replace(self._settings, seed=state["seed"]), place, place

    def update_priorities(self, index: Any, errors: Any) -> None:
        """As `ReplayBuffer.update_priorities`, for a prioritized sampler."""
        if self._sampling is None:
            raise TypeError("this Loader has no priorities; give it a PrioritizedSampler")
        self._sampling.update_priorities(index, errors)

    def __iter__(self) -> Iterator[Tree]:
        (epoch, first), self._reached = self._next, self._next
        self._next = epoch + 1, 0
        _unfinished.add(batches := self._batches(epoch, first))
        return batches

    def _batches(self, number: int, first: int) -> Generator[Tree, None, None]:
        backend, space = self._batch.backend, self._batch.space
        with closing(self._leaves(Epoch(self._batch, self._settings, number, self._sampling), first)) as batches:
            for position, (leaves, ids) in enumerate(batches, first + 1):
                self._reached = number, position
                backend._receive(leaves)
                yield space._assemble(leaves) if self._sampling is None else self._sampling._rows(leaves, ids)
        self._reached = number + 1, 0

    def _sent(self, leaves: Leaves) -> tuple[Leaves, Any]:
        ids = leaves.pop(IDS, None)
        return self._batch.backend._send_ahead(leaves, self._pin_memory), ids

    def _leaves(self, epoch: Epoch, first: int) -> Any:
        backend = self._batch.backend
        with ExitStack() as stack:
            stack.callback(retire_helpers)
            if not self._workers:
                for number in itertools.count(first) if self._batch._live else range(first, len(self)):
                    yield from map(self._sent, epoch.read(range(number, number + 1)))
                return
            reader: Any = epoch
            if self._processes:
                from ._processes import Processes

                reader = Processes(epoch, self._workers, backend._environment())
                stack.callback(reader.close)

            def read(numbers: range) -> Iterable[Any]:
                return map(self._sent, reader.read(numbers))

            depth = max(self._prefetch, self._workers, BATCHES_UNDER_WAY * (self._settings.shuffle == "blocks"))
            stop = reader.stop if self._processes else None
            yield from prefetch(
                read, range(first, len(self)), self._workers, depth, self._pace, backend._capture_settings(), stop
            )
