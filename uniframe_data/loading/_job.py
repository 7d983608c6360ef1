"""What a Loader can find out about the training job that it is part of."""

import os
import sys
from typing import NamedTuple

from uniframe_interface.backends import framework_rank


class Place(NamedTuple):
    """One of `world_size` processes that run the same code. `rank` is None while only their count is known."""

    rank: int | None
    world_size: int


def _integer_variable(name: str) -> int | None:
    value = os.environ.get(name, "").strip()
    return int(value) if value.isdecimal() else None


def place_among_ranks() -> Place:
    """By torch.distributed, by jax, or by the variables that launchers set."""
    found = framework_rank()
    if found is not None:
        return Place(*found)
    count = _integer_variable("WORLD_SIZE") or 1
    return Place(_integer_variable("RANK") if count > 1 else 0, count)


def place_among_workers() -> tuple[int, int]:
    """This process's number among the workers of a torch DataLoader, and their count."""
    worker = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", lambda: None)()
    return (0, 1) if worker is None else (worker.id, worker.num_workers)


def detected_share() -> tuple[int, int]:
    """The rank and world size that give each rank, and each DataLoader worker in it, rows of its own."""
    rank, world_size = place_among_ranks()
    if rank is None or rank >= world_size:
        raise ValueError(
            f"rank='auto' finds WORLD_SIZE={world_size}, but RANK is {os.environ.get('RANK', 'not set')}; "
            "start the process group first, or pass rank= and world_size="
        )
    worker, workers = place_among_workers()
    return rank * workers + worker, world_size * workers
