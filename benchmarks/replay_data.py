"""The transitions that every replay benchmark stores: those of a MuJoCo task, in episodes of 1,000 steps."""

import functools

import numpy as np

ROWS, BATCH, EPISODE = 1_000_000, 256, 1000


@functools.cache
def transitions(count: int = ROWS) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    obs = rng.random((count + 1, 17), np.float32)
    return {
        "obs": obs[:-1],
        "action": rng.random((count, 6), np.float32),
        "reward": rng.random(count, np.float32),
        "next_obs": obs[1:],
        "terminated": np.arange(count) % EPISODE == EPISODE - 1,
    }


def steps(count: int = 10 * EPISODE) -> list[dict[str, np.ndarray]]:
    """The first rows, one by one."""
    return [{key: values[row] for key, values in transitions().items()} for row in range(count)]
