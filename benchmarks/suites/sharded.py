"""What a shard and a client cost on Ray, beside the same work on a local buffer. All share this machine's cores."""

import itertools
import os
from collections.abc import Iterator

from harness import Row, calls, compare
from replay_data import BATCH, steps, transitions

import uniframe_data as ud


def run() -> Iterator[Row]:
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")  # Loopback only.
    import ray

    from uniframe_data.integrations.ray import RayReplayBuffer

    ray.init(include_dashboard=False, log_to_driver=False)
    try:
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
    finally:
        ray.shutdown()
