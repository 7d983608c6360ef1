"""The RayReplayBuffer: what each process holds of the shards."""

import copy
import warnings
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from uniframe_interface import ComputeBackend, Space, get_backend
from uniframe_interface.arrays import Tree, as_dict, tree_leaves
from uniframe_interface.backends import to_host

from ...common import DataWarning, Rows, completely, groups
from ...files import PathLike, absolute
from ...replay import ReplayBuffer
from ...replay._buffer import _flat, _positive, is_empty_and_untyped, with_plain_dicts
from ...replay._layout import with_matching_observations
from ...samplers import PrioritizedSampler, Sampler, UniformSampler
from ...samplers._sampling import check_ids
from ...samplers._settings import advice_for, check_assignment
from ...samplers._tracing import check_change_is_not_traced, check_sampling_is_not_traced
from ...storages._first_row import space_of_first
from ...storages._spec import Choices
from ._outbox import Outbox
from ._shard import Shard, Status

_MOST_UNCONFIRMED = 32
_UNUSED = advice_for(
    *("capacity", "num_envs", "space", "device", "seed", "n_step", "gamma", "frame_stack", "storage", "shards"),
    *("writers", "insert_batch", "prefetch", "checkpoint_dir", "checkpoint_seconds"),
)


class RayReplayBuffer:
    """A replay buffer in `shards` Ray actors, spread over the nodes. Call `ray.init` first; pass it to tasks and
    actors.

    The arguments that a ReplayBuffer has mean the same; the sampler is uniform or prioritized. Each copy that adds is
    one of `writers`, and sends its steps `insert_batch` at a time, so call `flush` before it ends. `prefetch` samples
    are drawn ahead, from the steps and priorities of that time. A shard that dies starts again from its checkpoint,
    which it writes under `checkpoint_dir` (on a disk that all nodes see) every `checkpoint_seconds`; a DataWarning
    tells the loss.
    """

    def __init__(
        self,
        capacity: int,
        num_envs: int | None = None,
        space: Space | None = None,
        backend: str | ComputeBackend = "numpy",
        device: Any = None,
        seed: int | None = None,
        sampler: Sampler | None = None,
        n_step: int | None = None,
        gamma: float = 0.99,
        frame_stack: int = 1,
        storage: Choices = None,
        *,
        shards: int = 2,
        writers: int = 64,
        insert_batch: int = 64,
        prefetch: int = 2,
        checkpoint_dir: PathLike | None = None,
        checkpoint_seconds: float = 60,
    ) -> None:
        self.sampler: Any = sampler or UniformSampler()
        if type(self.sampler) not in (UniformSampler, PrioritizedSampler):
            raise TypeError(f"shards are sampled uniformly or by priority, not by {sampler!r}")
        self._formula = _formula_of(self.sampler)
        options: dict[str, Any] = {"sampler": self.sampler, "n_step": n_step, "gamma": gamma}
        options |= {"frame_stack": frame_stack, "storage": storage}
        # A buffer of one step refuses here what the shards would refuse later.
        self._trial = ReplayBuffer(num_envs or 1, num_envs, space, **options)
        self.backend, self._space, self._leading = get_backend(backend, device), space, self._trial._leading
        self._insert_batch, self._prefetch = _positive("insert_batch", insert_batch), prefetch
        self._keeps_episodes, self._rng = n_step is not None or frame_stack > 1, np.random.default_rng(seed)
        # Ray puts an actor that asks for no resource on a random node, whatever node it would like.
        actor, self._shards = ray.remote(num_cpus=0, memory=1 << 20, max_restarts=-1, max_task_retries=-1)(Shard), []
        nodes = [node["NodeID"] for node in _nodes() if node["Alive"]]
        for number in range(_positive("shards", shards)):
            own = {
                "capacity": _positive("capacity of a shard", (capacity + number) // shards),
                "seed": self._rng.integers(1 << 62),
            }
            path = None if checkpoint_dir is None else str(absolute(checkpoint_dir) / f"shard-{number}-of-{shards}")
            place = NodeAffinitySchedulingStrategy(nodes[number % len(nodes)], soft=True)
            arguments = options | own, num_envs or 1, _positive("writers", writers), path, checkpoint_seconds
            self._shards.append(actor.options(scheduling_strategy=place).remote(*arguments))
        self._begin_here()
        self._refresh()

    def __setattr__(self, name: str, value: Any) -> None:
        check_assignment(self, name, value, ("sampler",), _UNUSED)
        super().__setattr__(name, value)

    def _check_formula(self) -> None:
        if _formula_of(self.sampler) != self._formula:
            raise ValueError(
                f"alpha and eps cannot change, since each shard has its own sampler; set them back to {self._formula}"
            )

    def _begin_here(self) -> None:
        self._outbox = Outbox(self._trial.num_envs or 1, len(self._shards), self._keeps_episodes)
        self._unconfirmed: deque[tuple[int, Any]] = deque()
        self._ahead: deque[tuple[int, Any, list[Any]]] = deque()
        self._known: dict[int, Status] = {}
        self._ended_lives: set[tuple[int, int]] = set()
        self._largest = 0.0
        self.lost_steps = 0
        """How many steps this copy knows to have been lost with shards."""

    def __getstate__(self) -> dict[str, Any]:
        own = ("_outbox", "_unconfirmed", "_ahead")
        return {name: value for name, value in vars(self).items() if name not in own} | {"_rng": self._rng.spawn(1)[0]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._begin_here()

    def _note(self, shard: int, status: Status) -> None:
        known = self._known.get(shard, status)
        if (shard, status.life) in self._ended_lives or (known.life == status.life and known.added > status.added):
            return
        self._known[shard], self._largest = status, max(self._largest, status.largest)
        if known.life != status.life:
            self._ended_lives.add((shard, known.life))
            self.lost_steps += (lost := max(0, known.added - status.restored))
            origin = "from its checkpoint" if status.restored else "empty"
            warnings.warn(
                f"shard {shard} died and started again {origin}; {lost} or more steps are lost", DataWarning, 4
            )

    def _confirm(self, leave: int) -> None:
        while len(self._unconfirmed) > leave:
            shard, answer = self._unconfirmed.popleft()
            self._note(shard, ray.get(answer))

    def _send(self) -> None:
        self._outbox.pack()
        messages = self._outbox.messages
        while messages:
            shard, number, *rows = messages[0]
            answer = self._shards[shard].insert.remote(self._outbox.name, number, self._space, *rows, self._largest)
            self._unconfirmed.append((shard, answer))
            messages.popleft()
        self._confirm(_MOST_UNCONFIRMED)

    def _refresh(self) -> None:
        self.flush()
        self._unconfirmed += [(number, shard.status.remote(self._largest)) for number, shard in enumerate(self._shards)]
        self._confirm(0)

    def _put(self, steps: Tree, leading: tuple[int, ...], envs: Rows) -> None:
        space = self._space
        if space is None:
            space = with_matching_observations(
                space_of_first(with_plain_dicts(steps), len(leading), self._trial._storage)
            )
        leaves = _flat(space.coerce(steps, leading), len(leading))
        if self._space is None:
            self._trial._contents_for(space)
        self._space, chosen = space, np.flatnonzero(envs >= 0)
        self._outbox.put(
            {path: copy.deepcopy(to_host(values)[chosen]) for path, values in leaves.items()}, envs[chosen]
        )
        if self._outbox.count >= self._insert_batch:
            self._send()

    def add(self, /, where: Any = None, **step: Any) -> None:
        """As for a ReplayBuffer."""
        check_change_is_not_traced("add")
        self._put(step, self._leading, self._trial._streams_where(where))

    def extend(self, mapping: Mapping[str, Any] | None = None, /, **steps: Any) -> None:
        """The keys of `add`, with a leading time axis, as a mapping or as keyword arguments."""
        if (mapping is None) == (not steps) or not isinstance(mapping, Mapping | None):
            raise TypeError("pass either a mapping or keyword arguments; for a Batch, pass its rows, `batch[:]`")
        check_change_is_not_traced("extend")
        steps = steps if mapping is None else as_dict(mapping)
        if is_empty_and_untyped(steps):
            return
        first = tree_leaves(steps)[0]
        self._put(steps, (len(first), *self._leading), np.tile(self._trial._streams_where(None), len(first)))

    def end_episode(self, where: Any = None) -> None:
        """As for a ReplayBuffer."""
        envs = self._trial._streams_where(where)
        self._outbox.end_episodes(envs[envs >= 0])

    def flush(self) -> None:
        """Returns once the shards have all that this copy has added."""
        self._send()
        self._confirm(0)

    def checkpoint(self) -> None:
        """Has every shard write its checkpoint now."""
        self.flush()
        self._unconfirmed += [(number, shard.checkpoint.remote()) for number, shard in enumerate(self._shards)]
        self._confirm(0)

    def __len__(self) -> int:
        self._refresh()
        return sum(status.size for status in self._known.values())

    def can_sample(self, count: int = 1) -> bool:
        """Whether there are `count` steps."""
        return sum(status.size for status in self._known.values()) >= max(1, count) or len(self) >= max(1, count)

    def _ask(self, count: int) -> None:
        masses = np.array([self._known[shard].mass for shard in range(len(self._shards))], float)
        counts = self._rng.multinomial(count, masses / masses.sum()) if masses.sum() else np.zeros(len(masses), int)
        # A shard that gives no rows is asked too, so that its mass is known for the next draw.
        asked = [
            shard.sample.remote(int(share), self._largest) for shard, share in zip(self._shards, counts, strict=True)
        ]
        self._ahead.append((count, masses, asked))

    def sample(self, count: int) -> Tree:
        """As for a ReplayBuffer. `weight` is exact for the probabilities with which the rows were really drawn."""
        check_sampling_is_not_traced()
        self._check_formula()
        if self._ahead and self._ahead[0][0] != _positive("count", count):
            self._ahead.clear()
        while True:
            if not self._ahead:
                self._refresh()
                if not any(status.mass for status in self._known.values()):
                    raise ValueError("there is nothing to sample: it is empty")
            self._send()
            while len(self._ahead) <= self._prefetch:
                self._ask(_positive("count", count))
            _, believed, asked = self._ahead.popleft()
            answers = ray.get(asked)
            for shard, (status, _) in enumerate(answers):
                self._note(shard, status)
            parts = {shard: answer for shard, answer in enumerate(answers) if answer[1] is not None}
            if sum(len(sample.ids) for _, sample in parts.values()) == count:
                return self._join(parts, believed)
            self._ahead.clear()  # A shard has lost the steps that it was to give.

    def _join(self, parts: dict[int, Any], believed: Any) -> Tree:
        samples = [sample for _, sample in parts.values()]
        ids = np.concatenate([sample.ids * len(self._shards) + shard for shard, (_, sample) in parts.items()])
        order, space = self._rng.permutation(len(ids)), samples[0].space
        leaves = {
            path: np.concatenate([sample.leaves[path] for sample in samples])[order] for path in samples[0].leaves
        }
        if ("weight",) in leaves and ("weight",) not in space.leaves:
            chances = np.concatenate([s.masses * believed[shard] / status.mass for shard, (status, s) in parts.items()])
            leaves["weight",] = ((chances.min() / chances[order]) ** self.sampler.beta).astype(np.float32)
        leaves = self.backend.hand_over(leaves)
        added = {path[0]: values for path, values in leaves.items() if path not in space.leaves}
        return space.assemble(leaves) | added | {"index": ids[order]}

    def update_priorities(self, index: Any, errors: Any) -> None:
        """As for a ReplayBuffer. It does not wait for the shards."""
        check_change_is_not_traced("update_priorities")
        self._check_formula()
        ids, values = check_ids(index).ravel(), np.array(to_host(errors), float).ravel()
        if not isinstance(self.sampler, PrioritizedSampler):
            raise TypeError("a UniformSampler has no priorities; use a PrioritizedSampler")
        if ids.shape != values.shape or not np.isfinite(values).all():
            raise ValueError(f"expected a finite error for each of {len(ids)} ids, got {values}")
        largest = float(np.abs(values).max(initial=0) + self.sampler.eps) ** self.sampler.alpha

        def send() -> None:
            self._largest = max(self._largest, largest)
            for shard, at in groups(ids % len(self._shards)):
                answer = self._shards[shard].update.remote(ids[at] // len(self._shards), values[at])
                self._unconfirmed.append((shard, answer))

        completely(send)
        self._confirm(_MOST_UNCONFIRMED)

    def close(self) -> None:
        """Ends the shards, for every copy. They end with the process that made them, too."""
        for shard in self._shards:
            ray.kill(shard)


def _formula_of(sampler: Sampler) -> tuple[float, float] | None:
    return (sampler.alpha, sampler.eps) if isinstance(sampler, PrioritizedSampler) else None


def _nodes() -> list[dict[str, Any]]:
    if not ray.is_initialized():
        ray.init()
    return ray.nodes()
