"""What every Sampler promises."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from uniframe_interface import ComputeBackend
from uniframe_interface.arrays import Tree
from uniframe_interface.backends import to_host

from ..batches import Batch, from_arrays
from ..loading import Loader
from ..replay import ReplayBuffer
from ..samplers import Sampler, Sampling, SliceSampler
from ._rows import BACKENDS, as_in_backend, assert_in_backend, assert_same, installed_backend, take

_EPISODE_LENGTH = 8
_STEPS = 6 * _EPISODE_LENGTH
_CAPACITY = 20  # No multiple of the episodes' length, so that the oldest one is mostly cut short.
_COUNT = 5
_ERRORS = np.arange(1.0, _COUNT + 1) ** 2


class SamplerSuite:
    """Tests a Sampler. Subclass it with a name that begins with Test, and write `make_sampler`.

    Write `make_steps` too if the sampler reads keys of its own. List in `changed_keys` the keys whose values it
    changes, as hindsight does with goals. Set `can_be_base = False` if it cannot draw the first steps of slices, and
    `can_pickle = False` if it cannot go to another process.

    Examples:
        >>> class TestRecency(SamplerSuite):
        ...     def make_sampler(self):
        ...         return ud.RecencySampler(100)
    """

    changed_keys: tuple[str, ...] = ()
    can_be_base = True
    can_pickle = True

    def make_sampler(self) -> Sampler:
        """A new sampler. It must be able to draw from a single episode of eight steps."""
        raise NotImplementedError(f"{type(self).__name__} needs a make_sampler method")

    def make_steps(self, count: int) -> dict[str, Tree]:
        """The same `count` steps in numpy at each call, stacked on axis 0. The suite adds `step` and `terminated`."""
        obs = np.arange(count + 1, dtype=np.float32)[:, None] * np.array([1, -1], np.float32)
        return {"obs": obs[:-1], "next_obs": obs[1:], "action": -obs[:-1], "reward": obs[:-1, 0] % 3}

    @pytest.fixture
    def steps(self) -> dict[str, Tree]:
        """Steps that carry their own number, in episodes of eight."""
        numbers = np.arange(_STEPS)
        return self.make_steps(_STEPS) | {"step": numbers, "terminated": (numbers + 1) % _EPISODE_LENGTH == 0}

    @pytest.fixture(params=BACKENDS)
    def compute_backend(self, request: pytest.FixtureRequest) -> ComputeBackend:
        """Each backend that is installed."""
        return installed_backend(request.param)

    def _dataset(self, steps: Tree) -> Batch:
        return from_arrays(steps, [_EPISODE_LENGTH] * (_STEPS // _EPISODE_LENGTH))

    def _buffer(self, steps: Tree, sampler: Sampler, added: int, **options: Any) -> ReplayBuffer:
        buffer = ReplayBuffer(_CAPACITY, seed=1, sampler=sampler, **options)
        buffer.extend(**take(steps, slice(added)))
        return buffer

    def _check_rows(self, sample: Tree, steps: Tree, there: Any) -> None:
        """Checks that the sample has the values of steps among those that are `there`, and sound extras."""
        drawn = to_host(sample["step"])
        assert np.isin(drawn, there).all(), "a step that is not there was drawn"
        assert type(sample["index"]) is np.ndarray and sample["index"].dtype == np.int64
        assert sample["index"].shape == drawn.shape and len(drawn) == _COUNT
        for key in steps.keys() - set(self.changed_keys):
            assert_same(sample[key], take(steps[key], drawn), key)
        if "weight" in sample:
            weights = to_host(sample["weight"])
            assert len(weights) == _COUNT
            assert np.isfinite(weights).all() and (weights >= 0).all(), "weights must be finite and not negative"

    def _use(self, source: ReplayBuffer | Sampling) -> list[Tree]:
        """Samples a few times, and sets priorities if the sampler takes them."""
        samples = []
        for _ in range(4):
            samples.append(source.sample(_COUNT))
            self._set_priorities(source, samples[-1]["index"])
        return samples

    def _set_priorities(self, source: ReplayBuffer | Sampling, index: Any, errors: Any = _ERRORS) -> bool:
        """Whether the sampler took them. One that has no priorities says so with a TypeError."""
        try:
            source.update_priorities(index, errors)
        except TypeError as error:
            if "no priorities" not in str(error):
                raise
            return False
        return True

    def test_a_sample_has_the_rows_of_its_ids(self, steps: Tree, compute_backend: ComputeBackend) -> None:
        buffer = self._buffer(steps, self.make_sampler(), _CAPACITY + 2, backend=compute_backend)
        sampling = Sampling(self._dataset(steps).to(compute_backend), self.make_sampler(), seed=1)
        for source, there in ((buffer, range(2, _CAPACITY + 2)), (sampling, range(_STEPS))):
            assert source.can_sample(_COUNT)
            for sample in self._use(source):
                self._check_rows(sample, as_in_backend(steps, compute_backend), there)
                assert_in_backend({key: sample[key] for key in sample.keys() - {"index"}}, compute_backend)
                # Both sources number their steps in the order in which they came.
                assert sample["index"].tolist() == to_host(sample["step"]).tolist()

    def test_the_seed_alone_decides_even_if_a_sampler_is_shared(
        self, steps: Tree, compute_backend: ComputeBackend
    ) -> None:
        dataset = self._dataset(steps).to(compute_backend)
        expected = self._use(Sampling(dataset, self.make_sampler(), seed=1))
        shared = self.make_sampler()
        for sampling in [Sampling(dataset, shared, seed=1) for _ in range(2)]:
            assert_same(tuple(self._use(sampling)), tuple(expected), "samples with the same seed")

    def test_it_follows_a_buffer_that_fills_and_evicts(self, steps: Tree) -> None:
        buffer = ReplayBuffer(_CAPACITY, seed=1, sampler=self.make_sampler())
        assert not buffer.can_sample(_COUNT)
        buffer.extend(**take(steps, slice(_EPISODE_LENGTH)))
        oldest_index = buffer.sample(_COUNT)["index"]
        for step in range(_EPISODE_LENGTH, _STEPS):
            buffer.add(**take(steps, step))
            self._set_priorities(buffer, oldest_index)  # In time, these steps have been evicted.
            self._check_rows(buffer.sample(_COUNT), steps, range(step + 1)[-_CAPACITY:])

    def test_it_draws_from_several_envs(self, steps: Tree) -> None:
        buffer = ReplayBuffer(_CAPACITY * 2, num_envs=2, seed=1, sampler=self.make_sampler())
        by_env = np.arange(_STEPS).reshape(2, -1).T
        buffer.extend(**take(steps, by_env))
        for sample in self._use(buffer):
            self._check_rows(sample, steps, by_env[-_CAPACITY:])

    def test_it_still_draws_after_errors_of_zero_and_nan(self, steps: Tree) -> None:
        sampling = Sampling(self._dataset(steps), self.make_sampler(), seed=1)
        index = sampling.sample(_COUNT)["index"]
        if self._set_priorities(sampling, index, np.zeros(_COUNT)):
            with pytest.raises(ValueError, match=r"(?i)finite|nan"):
                sampling.update_priorities(index, np.full(_COUNT, np.nan))
        self._check_rows(sampling.sample(_COUNT), steps, range(_STEPS))

    def test_threads_sample_at_once(self, steps: Tree) -> None:
        buffer = self._buffer(steps, self.make_sampler(), _STEPS)
        with ThreadPoolExecutor(4) as pool:
            samples = list(pool.map(buffer.sample, [_COUNT] * 24))
        for sample in samples:
            self._check_rows(sample, steps, range(_STEPS)[-_CAPACITY:])

    def test_its_state_survives_a_save(self, steps: Tree, tmp_path: Path) -> None:
        buffer = self._buffer(steps, self.make_sampler(), _STEPS - 3)
        self._use(buffer)
        buffer.save(tmp_path / "buffer")
        loaded = ReplayBuffer.load(tmp_path / "buffer", sampler=self.make_sampler())
        for each in (buffer, loaded):
            each.extend(**take(steps, slice(-3, None)))
        assert_same(tuple(self._use(loaded)), tuple(self._use(buffer)), "samples after a load")

    def test_its_state_survives_pickling(self, steps: Tree) -> None:
        if not self.can_pickle:
            pytest.skip("can_pickle is False")
        buffer = self._buffer(steps, self.make_sampler(), _STEPS)
        self._use(buffer)
        copied = pickle.loads(pickle.dumps(buffer))
        assert_same(tuple(self._use(copied)), tuple(self._use(buffer)), "samples after pickling")

    def test_a_loader_resumes_where_it_was(self, steps: Tree) -> None:
        def make_loader() -> Loader:
            return Loader(self._dataset(steps), _COUNT, sampler=self.make_sampler(), seed=1)

        loader = make_loader()
        batches = iter(loader)
        for sample in itertools.islice(batches, 2):
            for key in steps.keys() - set(self.changed_keys):
                assert_same(sample[key], take(steps[key], sample["step"]), key)
        state = loader.state_dict()
        expected = tuple(itertools.islice(batches, 3))
        assert len(expected) == 3
        resumed = make_loader()
        resumed.load_state_dict(state)
        assert_same(tuple(itertools.islice(resumed, 3)), expected, "samples after resuming")

    def test_as_the_base_of_slices(self, steps: Tree, tmp_path: Path) -> None:
        if not self.can_be_base:
            pytest.skip("can_be_base is False")
        extras = self._buffer(steps, self.make_sampler(), _STEPS).sample(_COUNT).keys()
        buffer = self._buffer(steps, SliceSampler(3, base=self.make_sampler()), _STEPS)
        for sample in self._use(buffer):
            self._check_rows(sample, steps, range(_STEPS)[-_CAPACITY:])
            assert extras <= sample.keys()
            assert (sample["step"] == sample["step"][:, :1] + np.arange(3)).all()
            assert not sample["terminated"][:, :-1].any(), "a slice left its episode"
        buffer.save(tmp_path / "buffer")
        loaded = ReplayBuffer.load(tmp_path / "buffer", sampler=SliceSampler(3, base=self.make_sampler()))
        assert_same(tuple(self._use(loaded)), tuple(self._use(buffer)), "slices after a load")
