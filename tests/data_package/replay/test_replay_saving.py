import pickle
import signal
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pytest
from helpers import assert_same, numbered_frames, run_python, take
from subjects import SAMPLERS

import uniframe_data as ud

from .test_replay import episode, filled

STORAGES = [None, "compressed", "image", "hdf5", "video"]


def camera_buffer(storage, sampler):
    buffer, frames = ud.ReplayBuffer(90, seed=1, sampler=sampler, storage=storage), numbered_frames(101, size=(16, 24))
    buffer.extend(obs=frames[:-1], next_obs=frames[1:], n=np.arange(100), terminated=np.arange(100) % 40 == 39)
    if "weight" in (rows := buffer.sample(7)):
        buffer.update_priorities(rows["index"], np.arange(7.0))
    return buffer


def test_every_storage_and_sampler_goes_on_in_a_new_process(tmp_path):
    expected = []
    for storage in STORAGES:
        for sampler in (make() for name, make in SAMPLERS.items() if name != "custom"):
            (buffer := camera_buffer(storage, sampler)).save(tmp_path / str(len(expected)))
            expected.append(tuple(buffer.sample(3) for _ in range(10)))
    code = """
        import pickle, sys, uniframe_data as ud
        buffers = [ud.ReplayBuffer.load(f"{sys.argv[1]}/{n}") for n in range(int(sys.argv[2]))]
        with open(f"{sys.argv[1]}/got", "wb") as file:
            pickle.dump(tuple(tuple(buffer.sample(3) for _ in range(10)) for buffer in buffers), file)
    """
    run_python(code, tmp_path, len(expected))
    assert_same(pickle.loads((tmp_path / "got").read_bytes()), tuple(expected))


def test_an_open_episode_goes_on_unless_the_env_was_reset(tmp_path):
    rows, buffer = episode(0, 6), ud.ReplayBuffer(20)
    buffer.extend(**take(rows, slice(3)))
    buffer.save(tmp_path)
    resumed, reset = ud.ReplayBuffer.load(tmp_path), ud.ReplayBuffer.load(tmp_path)
    resumed.extend(**take(rows, slice(3, 6)))
    reset.extend(**episode(1, 2))
    assert (resumed.episodes.lengths.tolist(), reset.episodes.lengths.tolist()) == ([6], [3, 2])


def test_saved_from_torch_and_loaded_elsewhere(tmp_path, backend):
    pytest.importorskip("torch")
    filled(9, 5, backend="torch", storage=ud.TensorStorage.spec(backend="torch")).save(tmp_path)
    assert_same(ud.ReplayBuffer.load(tmp_path, backend)[:], episode(0, 5))
    assert ud.ReplayBuffer.load(tmp_path, backend).backend.name == backend
    assert ud.ReplayBuffer.load(tmp_path).backend.name == "torch"


def test_a_second_save_writes_only_what_changed(tmp_path):
    buffer = filled(200_000, 200_000)
    buffer.save(tmp_path)
    before = set(tmp_path.rglob("*.bin"))
    buffer.extend(**episode(1, 100))
    buffer.update([100_000], action=[-1])
    buffer.save(tmp_path)
    sizes = {path: path.stat().st_size for path in tmp_path.rglob("*.bin")}
    assert sum(size for path, size in sizes.items() if path not in before) < sum(sizes.values()) / 20
    assert_same(ud.ReplayBuffer.load(tmp_path)[:], buffer[:])


def test_saving_and_loading_take_little_extra_memory(tmp_path):
    buffer = ud.ReplayBuffer(25_000)
    buffer.extend(x=np.broadcast_to(np.arange(1000), (25_000, 1000)))
    tracemalloc.start()
    buffer.save(tmp_path)
    saving = tracemalloc.get_traced_memory()[1]
    loaded = ud.ReplayBuffer.load(tmp_path)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert loaded.nbytes > 200e6 and saving < 20e6 and peak - kept < 20e6


SAVER = """
import sys, numpy as np, uniframe_data as ud
buffer = ud.ReplayBuffer(3000, sampler=ud.PrioritizedSampler())
for n in range(10**9):
    buffer.extend(x=np.arange(n * 700, (n + 1) * 700)[:, None].repeat(50, 1))
    buffer.save(sys.argv[1])
    print(n, flush=True)
"""


def test_a_killed_save_leaves_a_whole_one(tmp_path):
    for delay in np.random.default_rng(0).uniform(0, 0.1, 5):
        with subprocess.Popen([sys.executable, "-c", SAVER, tmp_path], stdout=subprocess.PIPE) as saver:
            saver.stdout.readline(), time.sleep(delay), saver.send_signal(signal.SIGKILL)
            finished = 1 + len(saver.stdout.readlines())
        x = ud.ReplayBuffer.load(tmp_path)[:]["x"]
        assert (x == np.arange(x[0, 0], x[0, 0] + len(x))[:, None]).all() and x[-1, 0] >= finished * 700 - 1


def test_damage_is_named(tmp_path):
    filled(9, 5).save(tmp_path)
    for block in (path for path in tmp_path.rglob("*.bin") if path.stat().st_size):
        block.write_bytes(bytes([(sound := block.read_bytes())[0] ^ 1]) + sound[1:])
        with pytest.raises(ud.CorruptDataError, match=block.name):
            ud.ReplayBuffer.load(tmp_path)
        block.write_bytes(sound)


def test_other_data_is_not_overwritten(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError):
        filled(9, 5).save(tmp_path)


def test_a_sampler_with_numpy_settings_is_saved(tmp_path):
    buffer = ud.ReplayBuffer(10, sampler=ud.GoalSampler(gamma=np.float32(0.5)))
    buffer.extend(obs=np.arange(4.0))
    buffer.save(tmp_path / "buffer")
    assert ud.ReplayBuffer.load(tmp_path / "buffer").sampler.gamma == 0.5
