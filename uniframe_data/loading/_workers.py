"""Who reads the batches of a Loader, and how far ahead."""

from dataclasses import dataclass

from ..batches import Batch, is_on_device
from ..common import cores_of_rank
from ._prefetch import Pace
from .blocks import BATCHES_UNDER_WAY

_THREADS = 2  # Each shares its decoding with helpers on all the cores.
_PREFETCH = 3
_MOST_PER_TURN = 64
_TURN_BYTES = 2 << 20  # A batch keeps alive those that were read with it.
# Remote batches mostly wait for the server, so many are read at once.
_MOST_REMOTE_BATCHES = 12
_REMOTE_BYTES = 512 << 20
_FEW_CORES = 4  # With more than these, one is left to the trainer.


@dataclass(frozen=True)
class Workers:
    """`threads` work `depth` batches ahead; with none, the caller reads.

    If there are `processes`, they do the reading, `under_way` batches ahead, and a thread only sends it to a device.
    """

    threads: int
    depth: int
    pace: Pace
    processes: int
    under_way: int
    waits_for_server: bool
    pin_memory: bool
    is_for_device: bool


def plan_workers(
    batch: Batch, batch_size: int, count: int | None, processes: bool, prefetch: int | None, pin: bool, blocks: bool
) -> Workers:
    batch_bytes = max(1, batch_size * sum(leaf.row_bytes for leaf in batch.space.leaves.values()))
    is_remote = batch.read_node.is_remote
    is_for_device = is_on_device(batch.backend)
    is_sent = pin or is_for_device or batch.backend.share_of_batch() is not None
    # Blocks are loaded ahead in any case, and more threads would only compete with them.
    remote_depth = min(_MOST_REMOTE_BATCHES, _REMOTE_BYTES // batch_bytes) if is_remote and not blocks else 0
    depth = prefetch or max(_PREFETCH, remote_depth)
    depth = max(depth, BATCHES_UNDER_WAY * blocks)
    if processes and count != 0:
        cores = cores_of_rank()
        count = count or cores - (cores > _FEW_CORES)
        # With a second batch waiting for it, a worker need not idle until the trainer has taken its first.
        under_way = max(depth, count if prefetch else 2 * count)
        pace = Pace(1, may_inline=False)
        return Workers(int(is_sent), prefetch or _PREFETCH, pace, count, under_way, is_remote, pin, is_for_device)
    if count is None:
        count = depth if is_remote else _THREADS
    depth = max(depth, count)
    pace = Pace(max(1, min(_MOST_PER_TURN, _TURN_BYTES // batch_bytes)), may_inline=not (is_sent or is_remote))
    return Workers(count, depth, pace, 0, depth, is_remote, pin, is_for_device)
