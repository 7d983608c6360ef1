"""What a shard and a client cost on Ray, beside the same work on a local buffer. All share this machine's cores."""

import itertools
import runpy
from collections.abc import Iterator
from pathlib import Path

from harness import Row, calls, compare
from replay_data import BATCH, steps, transitions

import uniframe_data as ud


def run() -> Iterator[Row]:
    local_ray = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "local_ray.py"))["local_ray"]
    with local_ray(log_to_driver=False):
        from uniframe_data.integrations.ray import RayReplayBuffer

        buffers = [
            kind(200_000, sampler=ud.PrioritizedSampler(), n_step=3) for kind in (RayReplayBuffer, ud.ReplayBuffer)
        ]
        rows, chunk = itertools.cycle(steps()), transitions(1000)
        for buffer in buffers:
            buffer.extend(**transitions(100_000))
        jobs = {
            "add a step": lambda buffer: buffer.add(**next(rows)),
            "extend by 1,000 steps": lambda buffer: buffer.extend(**chunk),
            "sample 256 and update": lambda buffer: buffer.update_priorities(
                buffer.sample(BATCH)["index"], chunk["reward"][:BATCH]
            ),
        }
        for name, job in jobs.items():
            ours, local = (calls(lambda buffer=buffer, job=job: job(buffer), 1) for buffer in buffers)
            yield compare(f"2 shards: {name}", ours, {"a local buffer": local}, rounds=3)
