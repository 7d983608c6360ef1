"""The one suite that every Storage and every Batch passes. A new one joins with a line in `subjects.py`."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_same, take, tree_map
from subjects import BATCHES, COUNT, SAMPLERS, STORAGES

import uniframe_data as ud
import uniframe_interface as ui

INDICES = [
    0,
    -1,
    np.int32(3),
    np.array(2),
    ...,
    slice(2, 9),
    slice(None, None, -3),
    slice(5, 5),
    slice(-100, 100),
    [],
    [4, -1, 4, 0],
    range(1, 7, 2),
    np.array([[3, 1], [1, 11]], np.uint8),
    np.zeros((2, 0), int),
    np.arange(COUNT) % 3 == 0,
    [False] * COUNT,
]


@pytest.fixture(scope="module", params=[*STORAGES, *BATCHES])
def subject(request, tmp_path_factory):
    """A Batch of COUNT rows, and those rows in numpy."""
    made, rows = (STORAGES | BATCHES)[request.param](tmp_path_factory.mktemp("subject"))
    return (ud.StorageBatch(made) if isinstance(made, ud.Storage) else made), rows


def test_indexing_is_numpys(subject):
    batch, rows = subject
    assert len(batch) == batch.episodes.lengths.sum() == COUNT
    assert batch.episodes.starts.dtype == batch.episodes.lengths.dtype == np.int64
    for index in INDICES:
        assert_same(batch.to("numpy")[index], take(rows, index), repr(index))


def test_every_backend(subject, backend):
    batch, rows = subject
    index = ui.get_backend(backend).from_numpy(np.array([7, 0, 7]))
    assert_same(batch.to(backend)[index], take(rows, [7, 0, 7]))
    assert_same(batch.to(backend)[5], take(rows, 5))


def test_the_space_describes_the_rows(subject):
    batch, _ = subject
    assert batch.space.contains(batch[1]) and batch.space.batched(3).contains(batch[:3])
    assert ui.Space.from_json(batch.space.to_json()) == batch.space


def test_bad_indices(subject):
    batch, _ = subject
    for index in (COUNT, -COUNT - 1, [0, COUNT], 2**70, np.uint64(2**63 + 1), [True, False], (1, 2)):
        with pytest.raises(IndexError):
            batch[index]
    for index in (1.0, [0.5], np.zeros(0), "key", None, slice(0.5, 2)):
        with pytest.raises(TypeError):
            batch[index]


def scribble(value):
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        for item in value.flat:
            scribble(item)
    if isinstance(value, np.ndarray) and value.flags.writeable:
        value[...] = 1


def test_what_is_read_belongs_to_the_caller(subject):
    batch, rows = subject[0].to("numpy"), copy.deepcopy(subject[1])
    kept = batch[2:6]
    for index in (3, slice(2, 6), [3, 3]):
        tree_map(scribble, batch[index])
    assert_same(kept, take(rows, slice(2, 6)))
    assert_same(batch[:], rows)


def test_threads_and_pickling(subject):
    batch, rows = subject
    indices = np.random.default_rng(0).integers(0, COUNT, (24, 5))
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(pickle.loads(pickle.dumps(batch.to("numpy"))).__getitem__, indices))
    for index, answer in zip(indices, answers, strict=True):
        assert_same(answer, take(rows, index))


@pytest.mark.parametrize("name", STORAGES)
def test_a_storage_overwrites_or_says_that_it_cannot(tmp_path, name):
    storage, rows = STORAGES[name](tmp_path)
    rows, batch = copy.deepcopy(rows), ud.StorageBatch(storage, backend="numpy")
    order, before = np.arange(COUNT), batch[1]
    if storage.can_overwrite:
        batch[[1, 8]] = take(rows, [5, 6])
        order[[1, 8]] = 5, 6
    else:
        with pytest.raises(TypeError):
            batch[[1, 8]] = take(rows, [5, 6])
    assert_same(batch[:], take(rows, order))
    assert_same(before, take(rows, 1))


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_sampler_is_seeded_and_gives_the_rows_of_its_ids(name, backend):
    steps = {"n": np.arange(COUNT), "terminated": np.arange(COUNT) % 4 == 3}
    buffer = ud.ReplayBuffer(COUNT - 2, backend=backend, seed=1, sampler=SAMPLERS[name])
    buffer.extend(**steps)
    twins = [ud.Sampling(ud.from_arrays(steps, [4, 4, 4]).to(backend), SAMPLERS[name], seed=1) for _ in range(2)]
    for _ in range(5):
        live, first, second = (source.sample(5) for source in (buffer, *twins))
        assert_same(first, second)
        for rows, oldest in ((live, 2), (first, 0)):
            assert_same(rows["n"], rows["index"])
            assert len(rows["index"]) == 5 and rows["index"].min() >= oldest
