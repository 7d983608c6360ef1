"""What every Batch promises."""

import copy
import multiprocessing
import operator
import pickle
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest

from uniframe_interface import ComputeBackend, Space
from uniframe_interface.arrays import Host, Tree, map_tree, tree_leaves

from ..batches import Batch, CombinedBatch, FrameStackBatch, SliceStackBatch, is_live
from ..loading import Loader
from ..samplers import Sampling
from ._rows import (
    BACKENDS,
    as_in_backend,
    assert_in_backend,
    assert_same,
    count_rows,
    installed_backend,
    overwrite,
    take,
)

_FEWEST_ROWS = 4


class Subject(NamedTuple):
    """A Batch under test, with the rows and the episode lengths that it should have."""

    batch: Batch
    rows: Tree
    episode_lengths: Host

    @property
    def size(self) -> int:
        return count_rows(self.rows)


_SUBJECT = pytest.StashKey[Subject]()


def _every_kind_of_index(count: int) -> list[Any]:
    return [
        0,
        -1,
        np.int32(3),
        np.array(2),
        ...,
        slice(2, 9),
        slice(None, None, -3),
        slice(5, 5),
        slice(-100 - count, 100 + count),
        [],
        [4 % count, -1, 4 % count, 0],
        range(1, min(count, 7), 2),
        np.array([[3, 1], [1, min(count - 1, 255)]], np.uint8),
        np.zeros((2, 0), int),
        np.arange(count) % 3 == 0,
        [False] * count,
    ]


def _windows(lengths: Host, offsets: list[int]) -> tuple[Host, Host]:
    """The rows of each row's window, with the edge repeated, and which of them are padding."""
    last = np.repeat(np.cumsum(lengths) - 1, lengths)[:, None]
    first = last + 1 - np.repeat(lengths, lengths)[:, None]
    wanted = np.arange(lengths.sum())[:, None] + offsets
    rows = np.clip(wanted, first, last)
    return rows, rows != wanted


class BatchSuite:
    """Tests a view, a format or any other Batch. Subclass it with a name that begins with Test, and write `make_batch`.

    Set `can_pickle = False` for a Batch that cannot go to another process, and `tolerance` to the largest error of a
    lossy one.

    Examples:
        >>> class TestSubset(BatchSuite):
        ...     def make_batch(self, path):
        ...         view = ud.from_arrays({"n": np.arange(9)}).subset(range(4))
        ...         return view, {"n": np.arange(4)}, [4]
    """

    can_pickle = True
    tolerance: float = 0

    def make_batch(self, path: Path) -> tuple[Batch, Tree, Any]:
        """The Batch, the rows that it should hold, and the lengths of its episodes. `path` is an empty directory.

        Work the rows out with numpy, not by reading the Batch. There must be four or more, stacked on axis 0.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a make_batch method")

    @pytest.fixture
    def subject(self, request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Subject:
        """What `make_batch` gave. The tests of one class share it."""
        owner = request.node.getparent(pytest.Class)
        if _SUBJECT not in owner.stash:
            batch, rows, lengths = self.make_batch(tmp_path_factory.mktemp("subject"))
            if count_rows(rows) < _FEWEST_ROWS:
                raise ValueError(f"the suite needs {_FEWEST_ROWS} rows or more, got {count_rows(rows)}")
            # The copy keeps the expected rows right, even if the Batch lets them be overwritten.
            owner.stash[_SUBJECT] = Subject(batch, copy.deepcopy(rows), np.array(lengths, np.int64))
            owner.addfinalizer(lambda: owner.stash.__delitem__(_SUBJECT))
        return owner.stash[_SUBJECT]

    @pytest.fixture(params=BACKENDS)
    def compute_backend(self, request: pytest.FixtureRequest) -> ComputeBackend:
        """Each backend that is installed."""
        return installed_backend(request.param)

    @pytest.fixture
    def other_process(self) -> Iterator[Executor]:
        """A process that is spawned, and so inherits nothing."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield pool

    def _check(self, got: Tree, expected: Tree, where: str = "rows") -> None:
        assert_same(got, expected, where, self.tolerance)

    def _check_in_threads(self, batch: Batch, rows: Tree) -> None:
        indices = np.random.default_rng(0).integers(0, len(batch), (24, 5))
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(batch.__getitem__, indices))
        for index, answer in zip(indices, answers, strict=True):
            self._check(answer, take(rows, index))

    def test_length_and_episodes(self, subject: Subject) -> None:
        batch, rows, lengths = subject
        starts = np.cumsum(lengths) - lengths
        assert len(batch) == lengths.sum() == subject.size
        assert_same(batch.episodes.lengths, lengths, "episodes.lengths")
        assert_same(batch.episodes.starts, starts, "episodes.starts")
        for number in (0, len(lengths) - 1):
            assert isinstance(batch.episodes.metadata(number), dict)
            steps = starts[number] + np.arange(lengths[number])
            self._check(batch.episode(number).to("numpy")[:], take(rows, steps), f"episode {number}")

    def test_indexing_is_numpys(self, subject: Subject) -> None:
        batch = subject.batch.to("numpy")
        for index in _every_kind_of_index(subject.size):
            self._check(batch[index], take(subject.rows, index), f"batch[{index!r}]")

    def test_bad_indices_are_refused(self, subject: Subject) -> None:
        count = subject.size
        for out_of_range in (count, -count - 1, [0, count], 2**70, np.uint64(2**63 + 1), [True, False], (1, 2)):
            with pytest.raises(IndexError):
                subject.batch[out_of_range]
        for no_index in (1.0, [0.5], np.zeros(0), "key", None, slice(0.5, 2)):
            with pytest.raises(TypeError):
                subject.batch[no_index]

    def test_every_backend(self, subject: Subject, compute_backend: ComputeBackend) -> None:
        batch = subject.batch.to(compute_backend)
        several = np.array([7, 0, 7]) % subject.size
        one = 5 % subject.size
        for index, rows in ((compute_backend.from_numpy(several.copy()), several), (one, one)):
            try:
                expected = as_in_backend(take(subject.rows, rows), compute_backend)
            except OverflowError:
                with pytest.raises(ValueError, match="x64"):
                    batch[index]
                continue
            got = batch[index]
            assert_in_backend(got, compute_backend)
            self._check(got, expected)
            overwrite(got)
            self._check(batch[index], expected, "rows after an earlier result was changed")

    def test_the_space_describes_the_rows(self, subject: Subject) -> None:
        batch = subject.batch
        assert batch.space.contains(batch[1])
        assert batch.space.batched(3).contains(batch[:3])
        assert Space.from_json(batch.space.to_json()) == batch.space
        for path, values in batch.space.split(subject.rows).items():
            leaf = batch.space.leaves[path]
            assert (leaf.shape, leaf.dtype) == (values.shape[1:], values.dtype), path

    def test_what_is_read_belongs_to_the_caller(self, subject: Subject) -> None:
        batch = subject.batch.to("numpy")
        kept = batch[2:6]
        for index in (3, slice(2, 6), [3, 3], slice(None)):
            overwrite(batch[index])
            self._check(kept, take(subject.rows, slice(2, 6)), "an earlier result")
            self._check(batch[:], subject.rows, f"rows after batch[{index!r}] was changed")

    def test_threads_read_at_once(self, subject: Subject) -> None:
        self._check_in_threads(subject.batch.to("numpy"), subject.rows)

    def test_a_pickled_copy_reads_here_and_in_another_process(self, subject: Subject, other_process: Executor) -> None:
        if not self.can_pickle:
            pytest.skip("can_pickle is False")
        batch = subject.batch.to("numpy")
        copied = pickle.loads(pickle.dumps(batch))
        assert_same(copied.episodes.lengths, subject.episode_lengths, "episodes.lengths")
        self._check_in_threads(copied, subject.rows)
        elsewhere = other_process.submit(operator.getitem, batch, slice(None, None, -1)).result()
        self._check(elsewhere, take(subject.rows, slice(None, None, -1)), "rows in another process")

    def test_subsets_and_combinations(self, subject: Subject) -> None:
        batch = subject.batch.to("numpy")
        order = np.random.default_rng(0).permutation(subject.size)
        combined = CombinedBatch([batch.subset(rows=order), batch])
        both = np.concatenate([order, np.arange(subject.size)])
        self._check(combined[::-1], take(subject.rows, both[::-1]))
        assert_same(combined.episodes.lengths[-len(subject.episode_lengths) :], subject.episode_lengths, "episodes")

    def test_windows_stay_in_their_episode(self, subject: Subject) -> None:
        batch = subject.batch.to("numpy")
        before, _ = _windows(subject.episode_lengths, [-1, 0])
        self._check(FrameStackBatch(batch, 2)[:], take(subject.rows, before), "a frame stack")
        around, is_padding = _windows(subject.episode_lengths, [-1, 0, 2])
        whole = around[~is_padding.any(axis=1)]
        self._check(SliceStackBatch(batch, [-1, 0, 2], pad="drop")[:], take(subject.rows, whole), "whole windows")

    def test_selecting_mapping_and_caching(self, subject: Subject) -> None:
        batch = subject.batch.to("numpy")
        index = [3, 0, 3]
        expected = take(subject.rows, index)
        self._check(batch.map(lambda rows: {"inner": rows})[index], {"inner": expected}, "mapped rows")
        if not is_live(batch):  # A replay buffer is in memory already.
            self._check(batch.cache()[index], expected, "cached rows")
        if isinstance(expected, dict):
            for key in expected:
                self._check(batch.select((key,))[index], {key: expected[key]}, "selected rows")

    def test_loading_and_sampling(self, subject: Subject) -> None:
        batch = subject.batch.to("numpy").map(lambda rows: {"inner": rows})
        if is_live(batch):
            pytest.skip("a replay buffer is sampled without end, and its ids are not its rows")
        parts = [rows["inner"] for rows in Loader(batch, 3, shuffle=False)]
        assert [len(tree_leaves(part)[0]) for part in parts[:-1]] == [3] * ((subject.size - 1) // 3)
        self._check(map_tree(lambda *arrays: np.concatenate(arrays), *parts), subject.rows, "an epoch")
        sample = Sampling(batch, seed=0).sample(8)
        self._check(sample["inner"], take(subject.rows, sample["index"]), "a sample")
