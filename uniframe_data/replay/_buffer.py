"""The ReplayBuffer: the front that users see of a ReplayCore."""

import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

from uniframe_interface import ComputeBackend, DictSpace, Space, get_backend
from uniframe_interface.arrays import Tree, as_dict, path_text

from ..batches import Batch, Node
from ..common import KeyNames, positive, uninterrupted
from ..files import PathLike, absolute
from ..samplers import (
    Sampler,
    SampleReader,
    advice_for,
    check_assignment,
    check_change_is_not_traced,
    check_ids,
    check_sampling_is_not_traced,
)
from ..storages import Choices, as_specs
from ._base import BufferBase
from ._core import ReplayCore
from ._memory import Memory
from ._reading import BufferTimeline, CoreNode

T = TypeVar("T")

_FIXED = ("capacity", "num_envs", "frame_stack")
_NO_KEYS = DictSpace({})


def _sampling_setting(name: str) -> Any:
    """An attribute of a buffer that its SampleReader holds."""

    def get(buffer: Any) -> Any:
        return vars(buffer)[name] if name in vars(buffer) else getattr(buffer.sample_reader, name)

    def set_(buffer: Any, value: Any) -> None:
        is_made = "sample_reader" in vars(buffer)
        if is_made:
            setattr(buffer.sample_reader, name, value)
        if not is_made or name in vars(buffer):  # A subclass has noted a value before making the buffer.
            vars(buffer)[name] = value

    return property(get, set_)


class ReplayBuffer(BufferBase):
    """The last `capacity` steps of all envs. As a Batch, its rows are ordered by env, then oldest first.

    `sampler`, `n_step` and `gamma` may be set between samples.

    Args:
        capacity: How many steps it holds, over all envs.
        num_envs: The number of envs. If it is given, each argument of `add` has a leading axis of this length.
        space: The space of a step as it is added. Without it, the first step sets the space.
        backend: The framework of the samples: "numpy", "torch" or "jax".
        device: The device of the samples. An accelerator also holds the steps.
        seed: The seed for sampling.
        sampler: How steps are drawn. By default, they are drawn uniformly.
        n_step: The number of rewards to sum, as for `Sampling`.
        gamma: The discount of that sum.
        frame_stack: The number of frames in an observation. Single frames are added, and stacks are read.
        storage: The name or spec of a storage for the observations, or a dict that has one for each key.
        path: A directory in which to keep the tensors as memory-mapped scratch files.
        roles: Your own name for any of `obs`, `next_obs`, `action`, `reward`, `terminated`, `truncated` and `is_last`.

    Raises:
        ValueError: If a setting is out of range, or a step does not fit the space. The step is then refused whole.
        MemoryError: If the steps would not fit in memory.
        NothingToSample: From `sample`, if there is nothing to draw yet.

    Examples:
        >>> buffer = ud.ReplayBuffer(1000)
        >>> buffer.add(obs=[0.0, 1.0], action=1, reward=0.5, next_obs=[0.1, 0.9], terminated=False)
        >>> buffer.sample(32)["obs"].shape
        (32, 2)
    """

    sample_reader: SampleReader
    sampler = _sampling_setting("sampler")
    n_step = _sampling_setting("n_step")
    gamma = _sampling_setting("gamma")

    _unused = advice_for("seed", "device", "storage", "path", "roles")
    _is_made = False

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
        path: PathLike | None = None,
        *,
        roles: Mapping[str, str] | None = None,
    ) -> None:
        self.capacity = positive("capacity", capacity)
        self.frame_stack = positive("frame_stack", frame_stack)
        self.num_envs = None if num_envs is None else positive("num_envs", num_envs)
        if self.capacity < (self.num_envs or 1):
            raise ValueError(f"a capacity of {capacity} does not hold one step of each of {num_envs} envs")
        as_specs(storage)  # Refuses an unknown name now, not at the first step.
        self.backend = get_backend(backend, device)
        self.space = _NO_KEYS
        changed = KeyNames.of(roles).changed()
        self.metadata = {"roles": changed} if changed else {}
        front = weakref.proxy(self)  # So that the memory is given back as soon as the buffer is dropped.
        core = self._replay_core = self._make_replay_core(front, storage, path)
        timeline = BufferTimeline(front, core)
        self.sample_reader = SampleReader(front, sampler, seed, n_step=n_step, gamma=gamma, timeline=timeline)
        if space is not None:
            core.attach(core.new_store(space))
        self._gives_jax = self.backend.name == "jax"
        self._is_made = True

    def __setattr__(self, name: str, value: Any) -> None:
        check_assignment(self, name, value, _FIXED if self._is_made else (), self._unused)
        super().__setattr__(name, value)

    def _make_replay_core(self, front: Any, storage: Choices, path: PathLike | None) -> ReplayCore:
        return ReplayCore(front, storage, Memory(None if path is None else absolute(path)))

    @property
    def read_node(self) -> Node:
        return CoreNode(self, self._replay_core)

    def __len__(self) -> int:
        return self._replay_core.call(self._replay_core.count_steps)

    @property
    def nbytes(self) -> int:
        """About what the steps that are there take, in memory, on the device and in files, without priorities."""
        core = self._replay_core
        return core.call(lambda: 0 if core.store is None else core.store.bytes_of(len(self)))

    @property
    def nbytes_when_full(self) -> int:
        """What `nbytes` will be. It needs the space, and for encoded keys some steps to go by."""
        store = self._replay_core.known_store()
        encoded = [path_text(path) for path in store.layout.in_own_storage if path not in store.layout.devices]
        if encoded and not len(self):
            warnings.warn(
                f"the size of {encoded} is not known before some steps are added; "
                "arrays are counted as if they were not encoded, and rows of varying size as empty",
                stacklevel=2,
            )
        return self._replay_core.call(store.bytes_of, self.capacity)

    def add(self, /, where: Any = None, **step: Any) -> None:
        """Copies one step of each env, or of those where `where` is true. A bad step is refused whole.

        `terminated`, `truncated` or `is_last` ends an episode. So does an `obs` that is not the last `next_obs`.
        """
        if self._gives_jax:
            check_change_is_not_traced("add")
        core = self._replay_core
        if where is None and core.packer is not None:
            payload = core.packer.pack(step)
            if payload is not None:
                core.pending.append(payload)
                if len(core.pending) >= core.most_pending:
                    core.call(core.count_steps)  # Holding the core commits them.
                return
        check_change_is_not_traced("add")
        core.call(core.add, where, step)

    def extend(self, batch: Batch | Mapping[str, Any] | None = None, /, **steps: Any) -> None:
        """Adds many steps: the keys of `add` with a leading time axis, or a Batch, whose episodes stay apart."""
        if (batch is None) == (not steps) or not isinstance(batch, Batch | Mapping | None):
            raise TypeError("pass either a Batch, a mapping or keyword arguments")
        check_change_is_not_traced("extend")
        core = self._replay_core
        if isinstance(batch, Batch):
            core.call(core.extend_with, batch)
        else:
            core.call(core.extend, steps if batch is None else as_dict(batch))

    def end_episode(self, where: Any = None) -> None:
        """Makes each env's next step begin an episode, as after a reset that no flag announced."""
        check_change_is_not_traced("end_episode")
        self._replay_core.call(self._replay_core.end_episodes, where)

    def can_sample(self, count: int = 1) -> bool:
        """Whether there are `count` steps; or, for slices and episodes, one of them."""
        return self.sample_reader.can_sample(count)

    def sample(self, count: int) -> Tree:
        """The keys that were added, `index` (an id for each step, in numpy), and what the sampler adds."""
        check_sampling_is_not_traced()
        return self.sample_reader.sample(count)

    def update_priorities(self, index: Any, errors: Any) -> None:
        """Sets priorities from errors of any framework, one for each id or slice. Evicted steps are skipped."""
        self.sample_reader.update_priorities(index, errors)

    def update(self, index: Any, /, **values: Any) -> None:
        """Overwrites keys of the steps that a sample's `index` names. Evicted steps and padding are skipped."""
        check_change_is_not_traced("update")
        self._replay_core.call(self._replay_core.update, check_ids(index), values)

    def clear(self) -> None:
        """Evicts every step. The keys stay, and no id is given twice."""
        check_change_is_not_traced("clear")
        self._replay_core.call(self._replay_core.clear)

    def save(self, path: PathLike) -> None:
        """Saves all that `load` needs to the directory `path`, whole or not at all. Again, only what has changed."""
        from ._saving import save

        self._write_files(save, self._replay_core, absolute(path))

    def _write_files(self, function: Callable[..., T], *arguments: Any) -> T:
        """Holds the core, on a thread where Ctrl-C can leave no file open or locked."""
        core = self._replay_core
        if core.is_held_by_caller():  # A signal handler saves, and another thread would wait for ever.
            return function(*arguments)
        return uninterrupted(lambda: core.call(function, *arguments))

    @classmethod
    def load(
        cls,
        source: PathLike,
        backend: str | ComputeBackend | None = None,
        device: Any = None,
        *,
        sampler: Sampler | None = None,
        path: PathLike | None = None,
        allow_pickle: bool = False,
    ) -> Self:
        """The buffer as it was saved, so that it samples what that one would have, by default in the same backend.

        A sampler that holds code of yours is not saved: pass it again. `path` is as for a new buffer.
        """
        from ._loading import load

        return load(cls, absolute(source), backend, device, sampler, path, allow_pickle)

    def __reduce__(self) -> tuple[Any, ...]:
        from ._loading import reduce

        return self._write_files(reduce, self)
