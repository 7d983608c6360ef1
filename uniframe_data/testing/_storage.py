"""What every Storage promises."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from uniframe_interface import DictSpace, ObjectSpace, Space, infer_space
from uniframe_interface.arrays import Tree, map_tree

from ..batches import Batch, StorageBatch
from ..convert import verify_dataset
from ..datasets import DatasetWriter
from ..formats import open_dataset
from ..replay import ReplayBuffer
from ..storages import DictStorage, Storage, StorageSpec
from ._batch import BatchSuite
from ._rows import assert_in_backend, assert_same, count_rows, overwrite, take


def _two_episodes(count: int) -> list[int]:
    return [(count - 1) // 2, count - (count - 1) // 2]


def _holds_objects(space: Space) -> bool:
    return any(isinstance(leaf, ObjectSpace) for leaf in space.leaves.values())


class StorageSuite(BatchSuite):
    """Tests a Storage, alone and as a Batch. Subclass it with a name that begins with Test.

    For a storage that can be written, write `make_spec`, and `make_rows` unless it takes arrays of floats. For one that
    only reads, write `make_storage` instead. Set `can_load = False` for a storage that lives in memory and takes no
    path, and `can_replay = False` for one that cannot serve a ReplayBuffer. See also BatchSuite.

    Examples:
        >>> class TestCompressed(StorageSuite):
        ...     def make_spec(self):
        ...         return ud.CompressedStorage.spec(codec="lz4")
    """

    can_load = True
    can_replay = True

    def make_spec(self) -> StorageSpec | None:
        """The class and its options, such as `MyStorage.spec(level=3)`. None declares that it cannot be written."""
        return None

    def make_rows(self) -> Tree:
        """Four or more distinct rows in numpy that suit the storage, stacked on axis 0."""
        return np.random.default_rng(0).normal(size=(12, 2, 3)).astype(np.float32)

    def make_space(self) -> Space:
        """The space of one of those rows, if `infer_space` does not give it."""
        return infer_space(self.make_rows(), batched=True)

    def make_storage(self, path: Path) -> tuple[Storage, Tree]:
        """A storage, and the rows that it should hold. By default `make_rows` are written with `make_spec`."""
        spec = self.make_spec()
        if spec is None:
            raise NotImplementedError(f"{type(self).__name__} needs a make_spec or a make_storage method")
        rows = self.make_rows()
        first = _two_episodes(count_rows(rows))[0]
        storage = self._create(spec, path)
        storage.append(take(self.make_rows(), slice(first)))
        storage = self._reopen(spec, storage, path)
        storage.append(take(self.make_rows(), slice(first, -1)))
        storage.append(take(self.make_rows(), slice(-1, None)))
        return self._reopen(spec, storage, path), rows

    def make_batch(self, path: Path) -> tuple[Batch, Tree, Any]:
        storage, rows = self.make_storage(path)
        lengths = _two_episodes(count_rows(rows))
        assert len(storage) == count_rows(rows)
        return StorageBatch(storage, lengths), rows, lengths

    @pytest.fixture
    def spec(self) -> StorageSpec:
        """What `make_spec` gives, for the tests that write."""
        spec = self.make_spec()
        if spec is None:
            pytest.skip("make_spec gives None, so the storage cannot be written")
        return spec

    def _create(self, spec: StorageSpec, path: Path) -> Any:
        return spec.storage.create(self.make_space(), path / "storage" if self.can_load else None, **spec.options)

    def _load(self, spec: StorageSpec, path: Path) -> Any:
        options: dict[str, Any] = {"allow_pickle": True} if _holds_objects(self.make_space()) else {}
        return spec.storage.load(path / "storage", **options)

    def _reopen(self, spec: StorageSpec, storage: Storage, path: Path) -> Any:
        storage.flush()
        return self._load(spec, path) if self.can_load else storage

    def _check_holds(self, storage: Storage, rows: Tree, where: str) -> None:
        assert len(storage) == count_rows(rows), where
        self._check(storage.read(np.arange(len(storage), dtype=np.int64)), rows, where)

    def test_read_takes_any_valid_rows_and_gives_new_arrays(self, tmp_path: Path) -> None:
        storage, rows = self.make_storage(tmp_path)
        rows = copy.deepcopy(rows)
        count = count_rows(rows)
        for listed in ([], [2], [1, 2, 3], [count - 1, 0, 2, 2, 0], range(count)):
            index = np.array(listed, np.int64)
            got = storage.read(index)
            assert index.tolist() == list(listed), "read changed its argument"
            assert_in_backend(got, storage.backend)
            self._check(got, take(rows, index), f"read({listed})")
            overwrite(got)
        self._check_holds(storage, rows, "rows after the results of reads were changed")

    def test_it_overwrites_or_says_that_it_cannot(self, tmp_path: Path) -> None:
        storage, rows = self.make_storage(tmp_path)
        rows = copy.deepcopy(rows)
        batch = StorageBatch(storage, backend="numpy")
        order = np.arange(count_rows(rows))
        before = batch[1]
        values = copy.deepcopy(take(rows, [2, 0]))
        if storage.can_overwrite:
            batch[[-1, 1]] = values
            order[[-1, 1]] = 2, 0
        else:
            with pytest.raises(TypeError):
                batch[[-1, 1]] = values
        overwrite(values)
        self._check(batch[:], take(rows, order))
        self._check(before, take(rows, 1), "a result from before the write")

    def test_appended_rows_are_copied_and_can_be_read_at_once(self, spec: StorageSpec, tmp_path: Path) -> None:
        rows = self.make_rows()
        storage = self._create(spec, tmp_path)
        assert isinstance(storage, spec.storage if () in storage.space.leaves else (spec.storage, DictStorage))
        assert len(storage) == 0
        for start, stop in ((0, 1), (1, 1), (1, 3), (3, count_rows(rows))):
            given = copy.deepcopy(take(rows, slice(start, stop)))
            storage.append(given)
            overwrite(given)
            self._check_holds(storage, take(rows, slice(stop)), f"rows after {stop} were appended")

    def test_bad_rows_are_refused_and_change_nothing(self, spec: StorageSpec, tmp_path: Path) -> None:
        rows = self.make_rows()
        if _holds_objects(self.make_space()):
            pytest.skip("a space of Python objects takes any row")
        storage = self._create(spec, tmp_path)
        storage.append(take(rows, slice(2)))
        misshapen = map_tree(lambda array: np.zeros((2, *array.shape[1:], 7, 5), np.uint8), rows)
        with pytest.raises((ValueError, TypeError)):
            storage.append(misshapen)
        storage.append(take(rows, slice(2, None)))
        self._check_holds(self._reopen(spec, storage, tmp_path), rows, "rows after a refused append")

    def test_load_finds_what_was_flushed_and_can_append(self, spec: StorageSpec, tmp_path: Path) -> None:
        if not self.can_load:
            pytest.skip("can_load is False")
        rows = self.make_rows()
        storage = self._create(spec, tmp_path)
        space = storage.space
        for start, stop in ((0, 3), (3, count_rows(rows))):
            storage.append(take(rows, slice(start, stop)))
            storage.flush()
            storage.flush()
            storage = self._load(spec, tmp_path)
            assert storage.space == space
            self._check_holds(storage, take(rows, slice(stop)), f"rows after {stop} were flushed")

    def test_in_a_dataset(self, spec: StorageSpec, tmp_path: Path) -> None:
        if not self.can_load:
            pytest.skip("can_load is False")
        count = count_rows(self.make_rows())
        steps = {"value": self.make_rows(), "step": np.arange(count)}
        space = DictSpace({"value": self.make_space(), "step": infer_space(steps["step"], batched=True)})
        first, second = _two_episodes(count - 1)
        with DatasetWriter(tmp_path / "dataset", space=space, storage={"value": spec}) as writer:
            writer.add_episode(take(steps, slice(first)))
            writer.add(take(steps, 0))
            writer.discard_episode()
            for step in range(first, count - 1):
                writer.add(take(steps, step))
        with DatasetWriter(tmp_path / "dataset", mode="append") as writer:
            writer.add_episode(take(steps, slice(-1, None)))
        dataset = open_dataset(tmp_path / "dataset", allow_pickle=True)
        order = np.random.default_rng(0).permutation(count)
        assert dataset.episodes.lengths.tolist() == [first, second, 1]
        self._check(dataset[order], take(steps, order))
        assert verify_dataset(tmp_path / "dataset", allow_pickle=True) == []

    def test_in_a_replay_buffer(self, spec: StorageSpec, tmp_path: Path) -> None:
        if not self.can_replay:
            pytest.skip("can_replay is False")
        rows = self.make_rows()
        capacity = count_rows(rows) - 1
        numbers = np.arange(3 * capacity)
        steps = {
            "obs": take(rows, numbers % (capacity + 1)),
            "next_obs": take(rows, (numbers + 1) % (capacity + 1)),
            "step": numbers,
            "terminated": numbers % 5 == 4,
        }
        spaces = {key: infer_space(steps[key], batched=True) for key in ("step", "terminated")}
        space = DictSpace({"obs": self.make_space(), "next_obs": self.make_space(), **spaces})
        buffer = ReplayBuffer(capacity, space=space, seed=0, storage={"obs": spec})

        def add_and_check(buffer: ReplayBuffer, start: int, stop: int) -> None:
            for step in range(start, stop):
                buffer.add(**take(steps, step))
            self._check(buffer[:], take(steps, numbers[:stop][-capacity:]), f"the buffer after {stop} steps")
            sample = buffer.sample(8)
            del sample["index"]
            self._check(sample, take(steps, sample["step"]), f"a sample after {stop} steps")

        add_and_check(buffer, 0, 2)
        add_and_check(buffer, 2, 2 * capacity + 1)
        buffer.save(tmp_path / "buffer")
        loaded = ReplayBuffer.load(tmp_path / "buffer", allow_pickle=True)
        add_and_check(loaded, 2 * capacity + 1, 2 * capacity + 1)
        add_and_check(loaded, 2 * capacity + 1, 3 * capacity)
        assert_same(buffer[:]["step"], numbers[capacity + 1 : 2 * capacity + 1], "the buffer that was saved")
