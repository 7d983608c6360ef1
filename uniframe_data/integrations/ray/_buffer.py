"""The RayReplayBuffer: the front that each process holds of the shards."""

import copy
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from uniframe_interface import ComputeBackend, DictSpace, Space, get_backend
from uniframe_interface.arrays import Tree, as_dict, tree_leaves
from uniframe_interface.backends import to_host

from ...batches import Batch, Node, is_live
from ...common import Rows, at_least, groups, positive, spans
from ...files import PathLike, absolute
from ...replay import (
    BufferBase,
    ReplayBuffer,
    core_of,
    flatten_leading,
    infer_step_space,
    is_empty_and_untyped,
)
from ...samplers import (
    EpisodeSampler,
    PrioritizedSampler,
    Sampler,
    UniformSampler,
    advice_for,
    check_assignment,
    check_change_is_not_traced,
    check_ids,
    check_sampling_is_not_traced,
    layers_of,
    without_padding,
)
from ...storages import Choices
from ._cluster import Cluster
from ._outbox import Outbox
from ._rows import ShardedNode, ShardLeases, answer
from ._sampling import ShardedReader, formula_of
from ._shard import Shard

_UNUSED = advice_for(
    *("capacity", "num_envs", "device", "seed", "n_step", "gamma", "frame_stack", "storage", "shards"),
    *("writers", "insert_batch", "prefetch", "checkpoint_dir", "checkpoint_seconds"),
)
_OF_THIS_PROCESS = ("_cluster", "_leases", "sample_reader")
_NO_KEYS = DictSpace({})


class RayReplayBuffer(BufferBase):
    """A replay buffer in Ray actors, spread over the nodes. Call `ray.init` first, and pass it to tasks and actors.

    Each shard draws its share of a sample with a copy of the sampler, in proportion to its steps or its priorities. As
    a Batch, its rows are ordered by shard, then by writer and env, then oldest first. New steps wait during such a
    read. The arguments that are not listed here are those of a `ReplayBuffer`.

    Args:
        shards: The number of actors that hold the steps.
        writers: How many copies of the buffer may add.
        insert_batch: A copy sends its steps this many at a time, so call `flush` before it ends.
        prefetch: How many samples are drawn ahead, from the steps and priorities of that time.
        checkpoint_dir: A directory that all nodes see. A shard that dies starts again from its checkpoint there, and a
            DataWarning tells the loss.
        checkpoint_seconds: How often a shard writes its checkpoint.

    Raises:
        ValueError: If a setting is out of range, or a step does not fit the space.
        TypeError: If the sampler is an EpisodeSampler without a `length`.
        NothingToSample: From `sample`, if there is nothing to draw yet.

    Examples:
        >>> import ray
        >>> context = ray.init(include_dashboard=False)
        >>> buffer = RayReplayBuffer(1000, shards=2)
        >>> buffer.add(reward=1.0)
        >>> buffer.flush()
        >>> buffer.sample(2)["reward"].tolist()
        [1.0, 1.0]
        >>> ray.shutdown()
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
        roles: Mapping[str, str] | None = None,
        shards: int = 2,
        writers: int = 64,
        insert_batch: int = 64,
        prefetch: int = 2,
        checkpoint_dir: PathLike | None = None,
        checkpoint_seconds: float = 60,
    ) -> None:
        self.sampler: Any = sampler or UniformSampler()
        if any(isinstance(layer, EpisodeSampler) and layer.length is None for layer in layers_of(self.sampler)):
            raise TypeError("the shards must pad their episodes to one length; give the EpisodeSampler a length")
        options: dict[str, Any] = {"sampler": self.sampler, "n_step": n_step, "gamma": gamma}
        options |= {"frame_stack": frame_stack, "storage": storage, "roles": roles}
        # A buffer of one step refuses here what the shards would refuse later.
        self._example = ReplayBuffer(num_envs or 1, num_envs, space, **options)
        vars(self).update(capacity=capacity, num_envs=self._example.num_envs)
        self.backend = get_backend(backend, device)
        self.metadata = dict(self._example.metadata)
        self._formula = formula_of(self.sampler)
        self._insert_batch = positive("insert_batch", insert_batch)
        self._prefetch = at_least(0, "prefetch", prefetch)
        is_plain = type(self.sampler) in (UniformSampler, PrioritizedSampler)
        self._keeps_episodes = n_step is not None or frame_stack > 1 or not is_plain
        self._shards = []
        rng = np.random.default_rng(seed)
        # Ray puts an actor that asks for no resource on a random node, whatever node it would like.
        actor = ray.remote(num_cpus=0, memory=1 << 20, max_restarts=-1, max_task_retries=-1)(Shard)
        nodes = [node["NodeID"] for node in _nodes() if node["Alive"]]
        for number in range(positive("shards", shards)):
            own = {
                "capacity": positive("capacity of a shard", (capacity + number) // shards),
                "seed": rng.integers(1 << 62),
            }
            path = None if checkpoint_dir is None else str(absolute(checkpoint_dir) / f"shard-{number}-of-{shards}")
            place = NodeAffinitySchedulingStrategy(nodes[number % len(nodes)], soft=True)
            arguments = options | own, num_envs or 1, positive("writers", writers), path, checkpoint_seconds
            self._shards.append(actor.options(scheduling_strategy=place).remote(*arguments))
        self._begin_here(rng)
        self._cluster.refresh()

    def _begin_here(self, rng: np.random.Generator) -> None:
        names = core_of(self._example).names
        outbox = Outbox(self._example.num_envs or 1, len(self._shards), self._keeps_episodes, names)
        self._cluster = Cluster(self._shards, outbox)
        self._leases = ShardLeases(self._shards)
        front = weakref.proxy(self)  # So that the shards end as soon as the last copy is dropped.
        vars(self)["space"] = _NO_KEYS  # Making the reader must not wait for the shards.
        self.sample_reader = ShardedReader(
            front, self._cluster, self._example.sample_reader, self._formula, self._prefetch
        )
        self.sample_reader.sampler = self.sampler
        self.sample_reader.rng = rng
        del self.space

    def __setattr__(self, name: str, value: Any) -> None:
        check_assignment(self, name, value, ("sampler",), _UNUSED)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        shared = {name: value for name, value in vars(self).items() if name not in _OF_THIS_PROCESS}
        return shared | {"rng": self.sample_reader.rng.spawn(1)[0]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        rng = state.pop("rng")
        vars(self).update(state)
        self._begin_here(rng)

    def __getattr__(self, name: str) -> Any:
        """Gives `space`. The first step of any copy sets it, so the shards are asked until it is known."""
        if name != "space":
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        core = core_of(self._example)
        if core.store is None:
            spaces = answer([shard.step_space.remote() for shard in self._shards])
            known = next((space for space in spaces if space is not None), None)
            if known is None:
                return _NO_KEYS
            core.attach(core.new_store(known))
        return vars(self).setdefault("space", self._example.space)

    @property
    def read_node(self) -> Node:
        return ShardedNode(self, self._leases)

    @property
    def lost_steps(self) -> int:
        """How many steps this copy knows to have been lost with shards."""
        return self._cluster.lost_steps

    @lost_steps.setter
    def lost_steps(self, count: int) -> None:
        self._cluster.lost_steps = count

    def __len__(self) -> int:
        self._leases.call(self._cluster.refresh)
        return self._cluster.known_size

    def _put(self, steps: Tree, leading: tuple[int, ...], envs: Rows) -> None:
        core = core_of(self._example)
        store = core.store or core.new_store(infer_step_space(steps, len(leading), core.storage, core.names))
        space = store.layout.space
        leaves = flatten_leading(space.coerce(steps, leading), len(leading))
        if core.store is None:
            core.attach(store)
        chosen = np.flatnonzero(envs >= 0)
        copies = {path: copy.deepcopy(to_host(values)[chosen]) for path, values in leaves.items()}
        self._cluster.step_space = space
        self._cluster.outbox.put(copies, envs[chosen])
        if self._cluster.outbox.count >= self._insert_batch:
            self._cluster.send()

    def add(self, /, where: Any = None, **step: Any) -> None:
        """As for a ReplayBuffer."""
        check_change_is_not_traced("add")
        core = core_of(self._example)
        self._put(step, core.leading, core.streams_where(where))

    def extend(self, mapping: Batch | Mapping[str, Any] | None = None, /, **steps: Any) -> None:
        """As for a ReplayBuffer."""
        if (mapping is None) == (not steps) or not isinstance(mapping, Batch | Mapping | None):
            raise TypeError("pass either a Batch, a mapping or keyword arguments")
        check_change_is_not_traced("extend")
        if isinstance(mapping, Batch):
            self._extend_with(mapping)
            return
        steps = steps if mapping is None else as_dict(mapping)
        if is_empty_and_untyped(steps):
            return
        core = core_of(self._example)
        count = len(tree_leaves(steps)[0])
        self._put(steps, (count, *core.leading), np.tile(core.streams_where(None), count))

    def _extend_with(self, batch: Batch) -> None:
        """Deals the episodes out to the envs."""
        if is_live(batch):
            raise ValueError("the rows of a replay buffer may change meanwhile; read them first, as `batch[:]`")
        outbox = self._cluster.outbox
        episodes = zip(batch.episodes.starts.tolist(), batch.episodes.lengths.tolist(), strict=True)
        for number, (start, length) in enumerate(episodes):
            env = np.array([number % (self._example.num_envs or 1)])
            outbox.end_episodes(env)
            for rows in spans(start, length, batch.space):
                self._put(batch[rows], (len(rows),), env.repeat(len(rows)))
            outbox.end_episodes(env)

    def end_episode(self, where: Any = None) -> None:
        """As for a ReplayBuffer."""
        check_change_is_not_traced("end_episode")
        envs = core_of(self._example).streams_where(where)
        self._cluster.outbox.end_episodes(envs[envs >= 0])

    def flush(self) -> None:
        """Returns once the shards have all that this copy has added."""
        self._cluster.flush()

    def checkpoint(self) -> None:
        """Has every shard write its checkpoint now."""
        self.flush()
        for number, shard in enumerate(self._shards):
            self._cluster.expect(number, shard.checkpoint.remote())
        self._cluster.confirm(0)

    def can_sample(self, count: int = 1) -> bool:
        """Whether there are `count` steps."""
        return self.sample_reader.can_sample(count)

    def sample(self, count: int) -> Tree:
        """As for a ReplayBuffer. `weight` is exact for the probabilities with which the rows were really drawn."""
        check_sampling_is_not_traced()
        return self.sample_reader.sample(count)

    def update_priorities(self, index: Any, errors: Any) -> None:
        """As for a ReplayBuffer. The errors travel with this copy's next request for samples, or with a `flush`."""
        self.sample_reader.update_priorities(index, errors)

    def update(self, index: Any, /, **values: Any) -> None:
        """As for a ReplayBuffer. Samples that were drawn ahead have the old values."""
        check_change_is_not_traced("update")
        ids = check_ids(index)
        unknown = sorted(values.keys() - {path[0] for path in self.space.leaves})
        if unknown:
            raise KeyError(f"only keys that were added can be written, not {unknown}; there are {self.keys()}")
        space = self.space.with_only([path for path in self.space.leaves if path[0] in values])
        leaves = flatten_leading(space.coerce(values, ids.shape), ids.ndim)
        ids_there, shards = np.divmod(ids.ravel(), len(self._shards))
        is_real = without_padding(ids)
        asked = []
        for shard, at in groups(shards):
            at = at if is_real is None else at[is_real[at]]
            share = {path: to_host(rows)[at] for path, rows in leaves.items()}
            asked.append(self._shards[shard].update.remote(ids_there[at], space, share))
        answer(asked)

    def close(self) -> None:
        """Ends the shards, for every copy. They end with the process that made them, too."""
        for shard in self._shards:
            ray.kill(shard)


def _nodes() -> list[dict[str, Any]]:
    if not ray.is_initialized():
        ray.init()
    return ray.nodes()
