"""The Loader."""

import atexit
import copy
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from uniframe_interface.arrays import Tree
from uniframe_interface.backends import BatchShare, warn_if_traced

from ..batches import Batch, check_batch, is_live, is_on_device
from ..common import at_least, completely
from ..samplers import Reader, Sampler, WithoutReplacementSampler, reader_of
from ._epoch import Epoch, Settings
from ._job import detected_share, place_among_ranks, place_among_workers
from ._reading import Batches, Reading
from ._workers import plan_workers
from .blocks import BlockOptions

if TYPE_CHECKING:
    from .processes import WorkerPool

# What other loaders call their settings.
_MISTAKEN_SETTINGS = ("dataset", "epoch", "num_workers", "prefetch_factor")
_unfinished: "weakref.WeakSet[Generator[Tree, None, None]]" = weakref.WeakSet()


@atexit.register
def _close_unfinished() -> None:
    """Later on, the interpreter has emptied the modules that closing an epoch needs."""
    for batches in list(_unfinished):
        with suppress(ValueError):  # A daemon thread is inside it.
            batches.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unfinished.clear)


@dataclass
class _Start:
    """The epoch and the position at which an iterator will begin, and whether a trainer has set that epoch since."""

    place: tuple[int, int]
    was_set: bool = False


class _EpochSetter(NamedTuple):
    """Stands where trainers look for torch's DistributedSampler."""

    set_epoch: Callable[[int], None]


class Loader:
    """Batches of rows, read ahead in the background. Each iteration is the next epoch.

    A batch is a function of the seed, the epoch and its position alone, whatever reads it. With a `sampler`, an epoch
    has as many batches as without. A replay buffer is sampled without end, by default with its own sampler.

    If the Batch has a jax sharding over several hosts, that decides the ranks. Each host reads `batch_size` rows, and
    gets global arrays that hold the rows of all.

    Args:
        batch: The dataset, view or buffer to read.
        batch_size: The number of rows in a batch, on each rank.
        shuffle: Whether to shuffle. "blocks" reads runs of neighbouring rows and mixes them in a pool, which is much
            quicker on video with few keyframes.
        seed: It decides the order of the rows, and the draws of random transforms.
        sampler: A Sampler that draws each batch, in place of the shuffle.
        drop_last: Whether to leave out a last batch that is too short.
        rank: This process's rank. "auto" takes it and the world size from torch.distributed, from jax, or from RANK and
            WORLD_SIZE. With no rank, a Loader warns if it is one of several.
        world_size: The number of ranks. Each gets equally many rows, which leaves out `len(batch) % world_size` of them
            in each epoch.
        workers: The number of threads or processes that read. By default there are two threads (more for remote data),
            or a process for each core of this rank.
        processes: Whether the workers are processes. They last until `close`, the end of a `with` block or that of the
            Loader.
        prefetch: How many batches are read ahead and moved to the Batch's device. The default is three, and more for
            remote data or if a batch takes under a few milliseconds. It is never below the number of workers,
            nor below six with blocks.
        pin_memory: Whether to pin torch's host tensors.
        pool_bytes: The size of the pool for `shuffle="blocks"`.

    Raises:
        ValueError: If a setting is out of range, or a loaded state belongs to a Loader with other settings.
        RuntimeError: If one batch kills three worker processes in a row.

    Examples:
        >>> loader = ud.Loader(ud.open_dataset("demo", keys=["action"]), batch_size=1000, seed=0)
        >>> [len(rows["action"]) for rows in loader]
        [1000, 800]
    """

    batch_sampler = None  # Lightning expects this of whatever has a `sampler`.
    _unstarted: _Start | None = None

    def __init__(
        self,
        batch: Batch,
        batch_size: int = 64,
        shuffle: bool | Literal["blocks"] = True,
        seed: int = 0,
        sampler: Sampler | None = None,
        drop_last: bool = False,
        rank: int | Literal["auto"] | None = None,
        world_size: int = 1,
        *,
        workers: int | None = None,
        processes: bool = False,
        prefetch: int | None = None,
        pin_memory: bool = False,
        pool_bytes: int = 1 << 30,
    ) -> None:
        if not isinstance(shuffle, bool) and shuffle != "blocks":
            raise ValueError(f"shuffle is True, False or 'blocks', got {shuffle!r}")
        self._arguments = {
            "batch": batch,
            "batch_size": batch_size,
            "shuffle": shuffle,
            "seed": seed,
            "sampler": sampler,
            "drop_last": drop_last,
            "rank": rank or 0,
            "world_size": world_size,
            "workers": workers,
            "processes": processes,
            "prefetch": prefetch,
            "pin_memory": pin_memory,
            "pool_bytes": pool_bytes,
        }
        self._batch = batch if isinstance(batch, Batch) else check_batch(batch)
        self._is_live = is_live(batch)
        self._is_rank_detected = isinstance(rank, str)
        self._is_rank_given = rank is not None
        if isinstance(rank, str) and (rank != "auto" or world_size != 1):
            raise ValueError(f"rank is a number, or 'auto' with no world_size; got {rank!r} and {world_size}")
        rank = 0 if rank is None or isinstance(rank, str) else rank
        if not at_least(0, "rank", rank) < at_least(1, "world_size", world_size):
            raise ValueError(f"rank {rank} is not one of {world_size}")
        share = batch.backend.share_of_batch()
        if share is not None and share.spans_processes:
            if world_size != 1 and (rank, world_size) != share[:2]:
                raise ValueError(f"the sharding makes this rank {share.rank} of {share.world_size}; leave out rank=")
            rank, world_size = share.rank, share.world_size
            self._is_rank_detected = False
            self._is_rank_given = True
        if shuffle == "blocks" and self._is_live:
            raise ValueError("shuffle='blocks' is for datasets; a replay buffer is sampled by its sampler")
        if type(sampler) is WithoutReplacementSampler and not self._is_live:
            sampler = None
            shuffle = shuffle or True  # The same thing, and so it is shared out among ranks.
        self._settings = Settings(
            batch_size=at_least(1, "batch_size", batch_size),
            shuffle=shuffle,
            seed=at_least(0, "seed", seed),
            rank=int(rank),
            world_size=int(world_size),
            pool_bytes=at_least(1, "pool_bytes", pool_bytes),
            is_lazy=is_on_device(batch.backend),
        )
        self._reader: Reader | None = None if sampler is None and not self._is_live else reader_of(batch, sampler)
        self._drop_last = drop_last
        if share is not None:
            self._check_sharding(share)
        if shuffle == "blocks" and self._reader is not None and not self._reader.can_draw_in_turn:
            warnings.warn(f"shuffle='blocks' has no effect where {sampler!r} chooses the steps itself", stacklevel=2)
        workers = None if workers is None else at_least(0, "workers", workers)
        prefetch = None if prefetch is None else at_least(1, "prefetch", prefetch)
        if self._reader is not None and not self._reader.is_stateless:
            workers = 0  # A batch that was drawn ahead would miss the newest rows and priorities.
        self._workers = plan_workers(batch, batch_size, workers, processes, prefetch, pin_memory, shuffle == "blocks")
        self._pool: WorkerPool | None = None
        if pin_memory and batch.backend.name != "torch":
            warnings.warn(
                f"pin_memory has no effect on {batch.backend.name} arrays; use batch.to('torch')", stacklevel=2
            )
        self._next = self._reached = 0, 0  # Each is an epoch and a position in it.
        self._made_in_process = os.getpid()
        self._warned_in_process: int | None = None
        self._check_share()

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] != "_":
            arguments = vars(self).get("_arguments", {})
            if name in _MISTAKEN_SETTINGS or (name in arguments and arguments[name] != value):
                warnings.warn(f"setting `{name}` has no effect on a Loader; make a new Loader", stacklevel=2)
        object.__setattr__(self, name, value)

    def _check_sharding(self, share: BatchShare) -> None:
        size = self._settings.batch_size
        if size % share.shards:
            raise ValueError(f"a batch of {size} rows does not divide among the {share.shards} shards of this host")
        last = 0 if self._reader or self._drop_last else len(self._batch) // share.world_size % size
        if share.world_size > 1 and last % share.shards:
            raise ValueError(f"the last batch, of {last} rows, does not divide among the shards; pass drop_last=True")

    def _current_settings(self) -> Settings:
        """A trainer may start its processes after the Loader was made, so a rank is detected when it is needed."""
        if not self._is_rank_detected:
            return self._settings
        rank, world_size = detected_share()
        return replace(self._settings, rank=rank, world_size=world_size)

    def _check_share(self) -> None:
        """Warns, once in each process, if other processes would read the same rows as this one."""
        if self._is_rank_detected or self._warned_in_process == os.getpid():
            return
        _, workers = place_among_workers()
        ranks = 1 if self._is_rank_given else place_among_ranks().world_size
        if workers > 1 and (not self._is_rank_given or self._made_in_process != os.getpid()):
            others = f"{workers} DataLoader workers"
        elif ranks > 1:
            others = f"{ranks} ranks"
        else:
            return
        warnings.warn(
            f"this Loader runs in one of {others}, which would all read the same rows; pass rank='auto' to share the "
            "rows out, or make it there with rank=0 and world_size=1 if each is meant to read them all",
            stacklevel=3,
        )
        self._warned_in_process = os.getpid()

    def __len__(self) -> int:
        if self._is_live:
            raise TypeError("a Loader samples a replay buffer without end, so it has no length")
        return self._batch_count(self._current_settings())

    def _batch_count(self, settings: Settings) -> int:
        whole, rest = divmod(len(self._batch) // settings.world_size, settings.batch_size)
        return whole + (rest > 0 and not self._drop_last)

    def _fixed(self) -> dict[str, Any]:
        """What a position only has meaning with."""
        settings = self._current_settings()
        reader = self._reader
        fixed = {name: getattr(settings, name) for name in ("batch_size", "shuffle", "world_size")}
        fixed |= {
            "rows": None if self._is_live else len(self._batch),
            "sampler": reader and type(reader.sampler).__name__,
        }
        return fixed | ({"pool_bytes": settings.pool_bytes} if settings.shuffle == "blocks" else {})

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was given out, and any priorities. It is the same on every rank."""
        state = {"epoch": self._reached[0], "position": self._reached[1], "seed": self._settings.seed, **self._fixed()}
        if self._reader is not None and not self._reader.is_stateless and not self._is_live:
            state["sampling"] = copy.deepcopy(self._reader.holding(self._reader.saved_state))
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration give the rest of that epoch: nothing, if the state is from its last batch."""
        odd = [f"{name} {state.get(name)!r}, not {v!r}" for name, v in self._fixed().items() if state.get(name) != v]
        if odd:
            raise ValueError(f"the state is that of a Loader with {'; '.join(odd)}")
        epoch = at_least(0, "the epoch", state["epoch"])
        position = at_least(0, "the position", state["position"])
        settings = replace(self._settings, seed=at_least(0, "the seed", state["seed"]))

        def restore() -> None:
            if self._reader is not None and "sampling" in state:
                self._reader.restore(copy.deepcopy(state["sampling"]))
            self._settings = settings
            self._next = self._reached = epoch, position
            self._unstarted = None

        completely(restore)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next iteration that epoch. If a state from within it has just been loaded, it goes on there."""
        if at_least(0, "the epoch", epoch) != self._next[0]:
            self._next = self._reached = int(epoch), 0

    @property
    def sampler(self) -> _EpochSetter:
        """Has only `set_epoch`, since Lightning and many training loops call `loader.sampler.set_epoch(n)`."""
        return _EpochSetter(self._set_epoch_of_unstarted)

    @sampler.setter
    def sampler(self, _: object) -> None:
        """`__setattr__` has said that this has no effect."""

    def _set_epoch_of_unstarted(self, epoch: int) -> None:
        """Lightning makes its first iterator before it sets the epoch, and takes no batch in between."""
        start = self._unstarted
        if start is None:
            self.set_epoch(epoch)
            return
        if at_least(0, "the epoch", epoch) != start.place[0]:
            start.place = int(epoch), 0
        start.was_set = True
        self._next = self._reached = start.place

    def close(self) -> None:
        """Ends the worker processes, if there are any. Another iteration would start new ones."""
        if self._pool is not None:
            self._pool.close()
        self._pool = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pool": None}

    def update_priorities(self, index: Any, errors: Any) -> None:
        """As `ReplayBuffer.update_priorities`, for a prioritized sampler."""
        if self._reader is None:
            raise TypeError("this Loader has no priorities; give it a PrioritizedSampler")
        self._reader.update_priorities(index, errors)

    def __iter__(self) -> Iterator[Tree]:
        self._check_share()
        before = self._next, self._reached
        start = _Start(self._next)
        batches = self._batches(self._current_settings(), start)
        _unfinished.add(batches)
        try:
            self._reached = start.place
            self._next = start.place[0] + 1, 0
            self._unstarted = start
            return batches
        except KeyboardInterrupt:
            self._next, self._reached = before
            self._unstarted = None
            raise

    def _batches(self, settings: Settings, start: _Start) -> Generator[Tree, None, None]:
        epoch, first = start.place
        if self._unstarted is start:
            self._unstarted = None
            if start.was_set:
                self._next = epoch + 1, 0
        positions = range(first, sys.maxsize if self._is_live else self._batch_count(settings))
        reading = Reading(self._epoch(settings, epoch, positions), positions, self._batch.backend, self._workers)
        try:
            yield from self._given_out(reading, epoch, positions)
            reading.close()
        except BaseException:
            completely(reading.close)
            raise
        self._reached = epoch + 1, 0

    def _epoch(self, settings: Settings, number: int, positions: range) -> Batches:
        if not self._workers.processes:
            return Epoch(self._batch, self._reader, settings, number, BlockOptions(self._workers.under_way))
        if self._pool is None or self._pool.owner != os.getpid():
            from .processes import WorkerPool

            self._pool = WorkerPool(self._batch, self._reader, self._workers)
        return self._pool.epoch(settings, number, positions)

    def _given_out(self, reading: Reading, epoch: int, positions: range) -> Generator[Tree, None, None]:
        backend = self._batch.backend
        space = self._batch.space
        for position in positions:
            warn_if_traced("taking a batch from a Loader", stacklevel=3)
            leaves, ids = reading.take()
            backend.receive_sent(leaves)
            rows = space.assemble(leaves) if self._reader is None else self._reader.assemble(leaves, ids)
            try:
                self._reached = epoch, position + 1
                yield rows
            except KeyboardInterrupt:  # It came before the caller had the batch.
                self._reached = epoch, position
                raise
