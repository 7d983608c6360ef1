"""The steps that one process has added and not yet sent, and which shard each goes to."""

import secrets
from collections import deque
from typing import NamedTuple

import numpy as np

from uniframe_interface.arrays import Host, Leaves

from ...common import KeyNames, Rows, completely, groups


class Message(NamedTuple):
    """Rows for one shard: their envs, and which begin an episode. `number` counts this writer's messages to it."""

    shard: int
    number: int
    leaves: Leaves
    envs: Rows
    cuts: Host


class Outbox:
    """An env moves on to the next shard when its episode ends; or with each message, if episodes do not matter."""

    def __init__(self, envs: int, shards: int, keeps_episodes: bool, names: KeyNames) -> None:
        self._flags = names.flags
        self.name = secrets.token_hex(8)
        self._shard_count = shards
        self._keeps_episodes = keeps_episodes
        self._shards = (np.arange(envs) + secrets.randbelow(shards)) % shards
        self._begins = np.ones(envs, bool)
        self._waiting: list[tuple[Leaves, Rows, Rows, Host]] = []
        self._sent = [0] * shards
        self.count = 0
        self.messages: deque[Message] = deque()  # Each stays until it has been sent.

    def put(self, leaves: Leaves, envs: Rows) -> None:
        """Takes rows in the order of time, which no one else changes."""
        ends = np.zeros(len(envs), bool)
        for flag in (flag for flag in self._flags if flag in leaves and len(envs)):
            ends |= leaves[flag].reshape(len(envs), -1).any(1)
        shards = self._shards[envs]
        cuts = np.zeros(len(envs), bool)
        next_shards = self._shards.copy()
        begins = self._begins.copy()
        for env, positions in groups(envs):
            cuts[positions[0]] = begins[env]
            begins[env] = ends[positions[-1]]
            moves = ends[positions] if self._keeps_episodes else np.arange(len(positions)) % 64 == 63
            cuts[positions[1:]] = moves[:-1]
            shards[positions] = (next_shards[env] + np.cumsum(moves) - moves) % self._shard_count
            next_shards[env] = (next_shards[env] + moves.sum()) % self._shard_count
        waiting = [*self._waiting, (leaves, envs, shards, cuts)]
        # One update, which Ctrl-C cannot divide.
        vars(self).update(_waiting=waiting, _shards=next_shards, _begins=begins, count=self.count + len(envs))

    def end_episodes(self, envs: Rows) -> None:
        shards = (self._shards[envs] + ~self._begins[envs]) % self._shard_count

        def end() -> None:
            self._shards[envs] = shards
            self._begins[envs] = True

        completely(end)

    def pack(self) -> None:
        """Turns the rows that wait into `messages`."""
        waiting = self._waiting
        if not waiting:
            return
        if not self._keeps_episodes:
            self.end_episodes(np.arange(len(self._shards)))
        leaves = {path: np.concatenate([entry[0][path] for entry in waiting]) for path in waiting[0][0]}
        envs, shards, cuts = (np.concatenate(column) for column in list(zip(*waiting, strict=True))[1:])
        messages = self.messages.copy()
        sent = self._sent.copy()
        for shard, at in groups(shards):
            sent[shard] += 1
            rows = {path: values[at] for path, values in leaves.items()}
            messages.append(Message(shard, sent[shard], rows, envs[at], cuts[at]))
        vars(self).update(_waiting=[], count=0, messages=messages, _sent=sent)
