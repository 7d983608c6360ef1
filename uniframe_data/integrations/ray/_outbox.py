"""The steps that one process has added and not yet sent, and which shard each goes to."""

import secrets
from collections.abc import Iterator

import numpy as np

from uniframe_interface._dtypes import Host
from uniframe_interface._trees import Leaves

from ..._rows import Rows, groups
from ...replay._layout import FLAGS


class Outbox:
    """An env moves on to the next shard when its episode ends; or with each message, if episodes do not matter."""

    def __init__(self, envs: int, shards: int, keeps_episodes: bool) -> None:
        self.name, self._shard_count, self._keeps_episodes = secrets.token_hex(8), shards, keeps_episodes
        self._shards = (np.arange(envs) + secrets.randbelow(shards)) % shards
        self._begins = np.ones(envs, bool)
        self._waiting: list[tuple[Leaves, Rows, Rows, Host]] = []
        self._sent = [0] * shards
        self.count = 0

    def put(self, leaves: Leaves, envs: Rows) -> None:
        """Takes rows in the order of time, which no one else changes."""
        ends = np.zeros(len(envs), bool)
        for flag in (flag for flag in FLAGS if flag in leaves and len(envs)):
            ends |= leaves[flag].reshape(len(envs), -1).any(1)
        shards, cuts = self._shards[envs], np.zeros(len(envs), bool)
        for env, positions in groups(envs):
            cuts[positions[0]], self._begins[env] = self._begins[env], ends[positions[-1]]
            moves = ends[positions] if self._keeps_episodes else np.arange(len(positions)) % 64 == 63
            cuts[positions[1:]] = moves[:-1]
            shards[positions] = (self._shards[env] + np.cumsum(moves) - moves) % self._shard_count
            self._shards[env] = (self._shards[env] + moves.sum()) % self._shard_count
        self._waiting.append((leaves, envs, shards, cuts))
        self.count += len(envs)

    def end_episodes(self, envs: Rows) -> None:
        self._shards[envs] = (self._shards[envs] + ~self._begins[envs]) % self._shard_count
        self._begins[envs] = True

    def take(self) -> Iterator[tuple[int, int, Leaves, Rows, Host]]:
        """For each message: its shard, its number there, its rows, their envs, and which begin an episode."""
        waiting, self._waiting, self.count = self._waiting, [], 0
        if not waiting:
            return
        if not self._keeps_episodes:
            self.end_episodes(np.arange(len(self._shards)))
        leaves = {path: np.concatenate([entry[0][path] for entry in waiting]) for path in waiting[0][0]}
        envs, shards, cuts = (np.concatenate(column) for column in list(zip(*waiting, strict=True))[1:])
        for shard, at in groups(shards):
            self._sent[shard] += 1
            yield shard, self._sent[shard], {path: values[at] for path, values in leaves.items()}, envs[at], cuts[at]
