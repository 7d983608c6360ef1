"""Situations that break other tools, and that no test of one feature covers."""

import fcntl
import threading
import tracemalloc

import numpy as np
import psutil
import pytest
from foreign import d4rl
from helpers import assert_same, frame_numbers, numbered_frames

import uniframe_data as ud
from uniframe_data.datasets import _draft
from uniframe_data.files import _pool
from uniframe_data.replay._index import StepIndex
from uniframe_data.storages.video._encoder import VideoEncoder


def test_add_waits_for_a_slow_encoder(tmp_path, monkeypatch):
    frames, may_encode, encode, added = numbered_frames(200), threading.Event(), VideoEncoder.encode, []
    monkeypatch.setattr(_draft, "_BACKLOG_BYTES", 1 << 19)
    with ud.DatasetWriter(tmp_path, storage="video") as writer:
        writer.add({"cam": frames[0]})
        monkeypatch.setattr(VideoEncoder, "encode", lambda self, leaves: may_encode.wait() and encode(self, leaves))
        (camera := threading.Thread(target=lambda: [added.append(writer.add({"cam": f})) for f in frames[1:]])).start()
        camera.join(0.5)
        waited_at = len(added)
        may_encode.set()
        camera.join()
    assert waited_at < 100 and frame_numbers(ud.open_dataset(tmp_path)[:]["cam"]).tolist() == list(range(200))


def test_memory_after_200_episodes_is_that_after_20(tmp_path):
    sizes = []
    with ud.DatasetWriter(tmp_path, storage={"cam": "video"}) as writer:
        for count in (20, 180):
            for _ in range(count):
                writer.add_episode({"cam": numbered_frames(30), "x": np.zeros((30, 1000))})
            sizes.append(psutil.Process().memory_info().rss)
    assert sizes[1] - sizes[0] < 30e6  # The rows take 118 MB.


def test_passes_over_ten_times_the_cache_stay_near_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(_pool.UNPACKED, "_capacity", 4 << 20)
    for number in range(40):
        np.savez_compressed(tmp_path / f"{number}.npz", x=np.full((64, 2048), number))
    tracemalloc.start()
    for _ in range(3):
        assert sum(int(rows["x"][:, 0].sum()) for rows in ud.Loader(ud.open_dataset(tmp_path), 32, False)) == 64 * 780
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20


def test_slices_look_at_as_many_steps_of_a_large_buffer_as_of_a_small_one(monkeypatch):
    looked_at, slices = [], StepIndex.slices
    followed, ahead = [], StepIndex.ahead
    monkeypatch.setattr(
        StepIndex, "ahead", lambda self, ids, *more: followed.append(len(ids)) or ahead(self, ids, *more)
    )
    monkeypatch.setattr(
        StepIndex, "slices", lambda self, ids, *more: looked_at.append(len(ids)) or slices(self, ids, *more)
    )
    for size in (10**5, 10**7):
        buffer = ud.ReplayBuffer(size, seed=0, sampler=ud.SliceSampler(64))
        buffer.extend(terminated=np.arange(size) % 1000 == 999)
        for _ in range(3):
            buffer.add(terminated=False)
            buffer.sample(16)
    assert len(looked_at) == 6 and max(looked_at) < 100
    assert len(followed) == 2  # Only the first sample of each buffer looks for episodes that are too short.


def test_restoring_twice_doubles_nothing(tmp_path):
    buffer = ud.ReplayBuffer(9, seed=0, sampler=ud.PrioritizedSampler())
    buffer.extend(x=np.arange(5))
    buffer.update_priorities([1], [9])
    buffer.save(tmp_path)
    ud.ReplayBuffer.load(tmp_path).save(tmp_path)
    again = ud.ReplayBuffer.load(tmp_path)
    assert len(again) == 5
    assert_same(again.sample(20), buffer.sample(20))


def test_hdf5_opens_where_no_lock_can_be_had(tmp_path):
    path, rows, _ = d4rl(tmp_path)
    with open(path) as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        assert_same(ud.open_dataset(path)[:], rows)


def test_transitions_name_what_they_cannot_find():
    batch = ud.from_arrays({"x": np.arange(5.0), "u": np.arange(5)}, [2, 3])
    with pytest.raises(KeyError, match="name it with action="):
        batch.transitions()
    with pytest.warns(ud.DataWarning, match="no key holds a reward"):
        rows = batch.transitions(action="u")[:]
    assert (rows["obs"].tolist(), rows["next_obs"].tolist()) == ([0, 2, 3], [1, 3, 4])
    assert rows["truncated"].tolist() == [True, False, True] and not rows["terminated"].any()
