"""Ray Data."""

import functools
from typing import Any

import ray

from uniframe_interface.arrays import path_text
from uniframe_interface.backends import NUMPY

from ...batches import Batch, check_batch, is_live, read_leaves
from ...common import rows_within

_BLOCK_BYTES = 64 << 20


def _read(reference: Any, numbers: dict[str, Any]) -> dict[str, Any]:
    batch = ray.get(reference)
    leaves = NUMPY.hand_over(read_leaves(batch, numbers["id"]))
    return {path_text(path) or "item": leaves[path] for path in batch.space.leaves}


def to_ray_dataset(batch: Batch, blocks: int | None = None) -> Any:
    """Makes a Ray Dataset of a Batch. Its tasks read where they run, so every node needs the files.

    Args:
        batch: The dataset or view.
        blocks: The number of blocks. By default it follows from the size of the rows.

    Returns:
        A Ray Dataset with a column for each key.

    Raises:
        TypeError: If the Batch is a replay buffer, whose rows change.

    Examples:
        >>> import ray
        >>> context = ray.init(include_dashboard=False)
        >>> to_ray_dataset(ud.open_dataset("demo", keys=["action"])).count()
        1800
        >>> ray.shutdown()
    """
    if is_live(check_batch(batch)):
        raise TypeError("the rows of a replay buffer change; save it, and open the save")
    block_rows = rows_within(_BLOCK_BYTES, batch.space)
    numbers = ray.data.range(len(batch), override_num_blocks=blocks or max(1, -(-len(batch) // block_rows)))
    return numbers.map_batches(functools.partial(_read, ray.put(batch)), batch_size=block_rows)
