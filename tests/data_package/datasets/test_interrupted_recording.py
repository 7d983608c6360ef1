"""A DatasetWriter and storages by themselves after Ctrl-C at any line."""

import errno
import itertools
import os
import threading

import numpy as np
import pytest
from helpers import frame_numbers, numbered_frames, objects
from interrupting import at_every_line, in_another_thread

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_data.datasets import _draft

# An interrupt may come between the opening of a file and its `with` block, and then the collector closes it.
pytestmark = pytest.mark.filterwarnings("ignore:.*(unclosed file|finalizing file|FileIO)")

WRITER = ("datasets/", "_interrupts.py", "_threads.py")


@pytest.fixture(autouse=True)
def quick_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def paths(tmp_path):
    return (tmp_path / str(number) for number in itertools.count())


def episodes_in(path):
    dataset = ud.open_dataset(path)
    if not len(dataset):
        return []
    rows = dataset[:]
    assert (rows["twice"] == 2 * rows["n"]).all()
    return [part.tolist() for part in np.split(rows["n"], dataset.episodes.starts[1:])]


def row(n):
    return {"n": n, "twice": 2 * n}


def go_on(writer):
    writer.add(row(9))
    writer.close()


# Each call meets the ended episode [0] and the open one [1]. Then 9 is added: (if it did nothing, if it finished).
CALLS = {
    "add": (lambda writer: writer.add(row(2)), [[0], [1, 2, 9]]),
    "add to a new stream": (lambda writer: writer.add(row(2), stream=1), [[0], [1, 9], [2]]),
    "end_episode": (lambda writer: writer.end_episode(), [[0], [1], [9]]),
    "add_episode": (lambda writer: writer.add_episode(row(np.array([2, 3])), wait=False), [[0], [2, 3], [1, 9]]),
    "discard_episode": (lambda writer: writer.discard_episode(), [[0], [9]]),
    "flush": (lambda writer: writer.flush(), [[0], [1, 9]]),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_of_the_writer_finishes_or_changes_nothing(paths, monkeypatch, name):
    monkeypatch.setattr(_draft, "_CHUNK_ROWS", 2)
    call, finished = CALLS[name]
    for interrupt in at_every_line(*WRITER, visits=1):
        path = next(paths)
        writer = ud.DatasetWriter(path, storage={"twice": "compressed"})
        writer.add(row(0))
        writer.end_episode(wait=False)
        writer.add(row(1))
        with interrupt:
            call(writer)
        in_another_thread(go_on, writer)
        assert episodes_in(path) in ([[0], [1, 9]], finished), interrupt
    assert episodes_in(path) == finished


def test_an_interrupted_first_row_sets_the_space_only_if_it_is_kept(paths):
    for interrupt in at_every_line("datasets/_writer.py", visits=1):
        path = next(paths)
        with ud.DatasetWriter(path) as writer:
            with interrupt:
                writer.add(row(1))
            has_space = writer.space is not None
        assert episodes_in(path) == ([[1]] if has_space else []), interrupt


@pytest.mark.parametrize("real_signal", [False, True])
def test_an_interrupted_constructor_lets_the_next_writer_in(tmp_path, real_signal):
    with ud.DatasetWriter(tmp_path) as writer:
        writer.add(row(0))
    for interrupt in at_every_line(*WRITER, visits=1, real_signal=real_signal):
        with interrupt:
            writer = ud.DatasetWriter(tmp_path, mode="append")
        writer.close()
        ud.DatasetWriter(tmp_path, mode="append").close()
    assert episodes_in(tmp_path) == [[0]]


def test_leaving_the_block_closes_the_writer_once_it_has_begun(paths):
    left_open = []
    for interrupt in at_every_line(*WRITER, visits=1):
        path = next(paths)
        writer = ud.DatasetWriter(path)
        writer.add_episode(row(np.array([0])), wait=False)
        writer.add(row(1))
        with interrupt:
            writer.__exit__(None, None, None)
        try:
            ud.DatasetWriter(path, mode="append").close()
        except ud.WriteError:
            left_open.append(interrupt)
        in_another_thread(writer.close)
        assert episodes_in(path) == [[0], [1]], interrupt
    assert len(left_open) <= 1  # No function can guard its own first line.


def test_a_failed_commit_does_not_take_the_place_of_the_interrupt(tmp_path, monkeypatch):
    has_returned = threading.Event()

    def full(descriptor):
        has_returned.wait()  # Otherwise `end_episode` itself might raise the failure.
        raise OSError(errno.ENOSPC, "No space left on device")

    with (
        pytest.warns(RuntimeWarning, match="No space left.*not saved"),
        pytest.raises(KeyboardInterrupt),
        ud.DatasetWriter(tmp_path) as writer,
    ):
        writer.add(row(0))
        monkeypatch.setattr(os, "fsync", full)
        writer.end_episode(wait=False)
        has_returned.set()
        raise KeyboardInterrupt


def columns(numbers, keys):
    numbers = np.array(numbers)
    frames = np.concatenate([numbered_frames(1, number, (16, 96)) for number in numbers])
    made = {"n": numbers, "text": objects(map(str, numbers)), "video": frames, "image": frames}
    return {key: made.get(key, numbers) for key in keys}


def numbers_of(storage):
    """The rows' numbers, on which all keys must agree."""
    found = set()
    for key, values in ud.StorageBatch(storage)[:].items():
        found.add(tuple(map(int, frame_numbers(values) if key in ("video", "image") else values)))
    (numbers,) = found
    return list(numbers)


def new_storage(path, keys):
    space = ui.infer_space(columns([0], keys), batched=True)
    if path is None:
        return ud.TensorStorage.create(space)
    choices = {key: key for key in keys if key in ("compressed", "hdf5", "video")}
    if "image" in keys:
        choices["image"] = ud.ImageStorage.spec(packed=False)
    return ud.DictStorage.create(space, path, storage=choices, fps=30)


@pytest.mark.parametrize(
    ("keys", "on_disk", "files"),
    [
        (["n", "text"], False, [""]),
        (["n", "compressed"], True, [""]),
        (["hdf5", "video"], True, ["storages/_kept.py", "storages/video/", "storages/hdf5/"]),
    ],
)
def test_an_append_reaches_all_keys_or_none(tmp_path, keys, on_disk, files):
    storage = new_storage(tmp_path if on_disk else None, keys)
    expected = []
    for number, interrupt in enumerate(at_every_line(*files, visits=1)):
        rows = columns([number, number + 1], keys)
        with interrupt:
            storage.append(rows)
        length = in_another_thread(len, storage)
        assert length in (len(expected), len(expected) + 2), interrupt
        if length > len(expected):
            expected += [number, number + 1]
    storage.flush()
    assert numbers_of(ud.DictStorage.load(tmp_path) if on_disk else storage) == expected


def test_the_read_or_flush_that_stores_waiting_frames_loses_none(tmp_path):
    keys = ["hdf5", "video"]
    storage = new_storage(tmp_path, keys)
    for number, interrupt in enumerate(at_every_line("storages/_column", "storages/video/_column.py", visits=1)):
        storage.append(columns([number], keys))
        with interrupt:
            storage.read(np.array([number]))
            storage.flush()
        assert in_another_thread(len, storage) == number + 1, interrupt
    assert numbers_of(ud.DictStorage.load(tmp_path)) == list(range(number + 1))


@pytest.mark.parametrize("keys", [["n", "text"], ["image", "hdf5"]])
def test_an_overwrite_reaches_all_rows_and_keys_or_none(tmp_path, keys):
    storage = new_storage(tmp_path, keys)
    storage.append(columns([0, 0, 0], keys))
    before = [0, 0, 0]
    files = ("storages/_dict.py", "storages/_kept.py", "storages/_packed.py", "files/_npy.py", "files/_atomic.py")
    for number, interrupt in enumerate(at_every_line(*files, visits=1), 1):
        rows = columns([number, number], keys)
        with interrupt:
            storage.write(np.array([0, 2]), rows)
        after = in_another_thread(numbers_of, storage)
        assert after in (before, [number, 0, number]), interrupt
        before = after


def test_an_interrupted_create_leaves_a_whole_storage_or_room_for_one(paths):
    space = ui.BoxSpace(0, 9, (), "int64")
    for interrupt in at_every_line("storages/_persist.py", "_interrupts.py", visits=1):
        path = next(paths)
        with interrupt:
            ud.TensorStorage.create(space, path)
        is_made = (path / "storage.json").exists()
        assert len(ud.TensorStorage.load(path) if is_made else ud.TensorStorage.create(space, path)) == 0
