import contextlib
import gc
import multiprocessing
import os
import pickle
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, run_python
from tagged import check_whole, space_of, step_of, write

import uniframe_data as ud
from uniframe_data.replay._index import StepIndex


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_each_processs_episodes_stay_apart(method, tmp_path):
    buffer = ud.SharedReplayBuffer(1000, space=space_of(6), n_step=3, gamma=1, writers=3)
    write(buffer, 0, 10, 6)
    for pair in ((1, 2), (3, 4)):  # The second pair takes over the streams of the first.
        writers = [multiprocessing.get_context(method).Process(target=write, args=(buffer, n, 10, 6)) for n in pair]
        for action in ("start", "join"):
            for writer in writers:
                getattr(writer, action)()
    episodes = sorted(buffer.episode(number)[:]["obs"][:, 0].tolist() for number in range(len(buffer.episodes)))
    assert episodes == [[n * 10**9 + step for step in span] for n in range(5) for span in (range(7), range(7, 10))]
    assert len(set(check_whole(buffer.sample(2000)).tolist())) == 50
    buffer.save(tmp_path)
    for kind in (ud.SharedReplayBuffer, ud.ReplayBuffer):
        assert_same(kind.load(tmp_path)[:], buffer[:])


def shared_memory_in_use():
    """The files of shared buffers that this process has open or mapped. They have no name in any folder."""
    inodes = {line.split()[4] for line in Path("/proc/self/maps").read_text().splitlines() if "memfd:uniframe" in line}
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "memfd:uniframe" in os.readlink(descriptor):
                inodes.add(str(descriptor.stat().st_ino))
    return inodes


on_linux = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="it looks into Linux's /proc")


@on_linux
@pytest.mark.parametrize("leak", ["descriptor", "map"])
def test_a_planted_leak_of_shared_memory_is_found(leak):
    gc.collect()
    before = shared_memory_in_use()
    buffer = ud.SharedReplayBuffer(10, space=space_of(3))
    kept = open(os.dup(buffer._memory.descriptor), "rb") if leak == "descriptor" else buffer._memory.table((1,), int)  # noqa: SIM115
    del buffer
    assert len(shared_memory_in_use() - before) == 1
    if leak == "descriptor":
        kept.close()
    del kept
    assert shared_memory_in_use() == before


def kill_writers():
    """Goes on until enough writers have been seen, and one has died in the middle of a commit."""
    repairs, rebuild = multiprocessing.RawValue("i"), StepIndex.rebuild
    StepIndex.rebuild = lambda self: (setattr(repairs, "value", repairs.value + 1), rebuild(self))
    rng = np.random.default_rng(0)
    context = multiprocessing.get_context("fork")
    buffer = ud.SharedReplayBuffer(300, space=space_of(), n_step=3, gamma=1, sampler=ud.PrioritizedSampler(), writers=5)
    write(buffer, 0, 1)
    writers, started, seen, end = [], 0, set(), time.monotonic() + 300
    try:
        while (len(seen) <= 50 or not repairs.value) and time.monotonic() < end:
            while len(writers) < 4:
                writers.append(context.Process(target=write, args=(buffer, started := started + 1)))
                writers[-1].start()
            for _ in range(rng.integers(1, 10)):
                seen.update((check_whole(rows := buffer.sample(32)) // 10**9).tolist())
                buffer.update_priorities(rows["index"], rng.random(32))
            time.sleep(rng.random() / 50)
            (victim := writers.pop(rng.integers(4))).kill()
            victim.join()
            assert victim.exitcode == -9
    finally:
        for writer in writers:
            writer.kill()
            writer.join()
    assert len(seen) > 50 and repairs.value > 0
    assert len(shared_memory_in_use()) == 1
    del buffer
    assert not shared_memory_in_use() and not multiprocessing.active_children()


@on_linux
@pytest.mark.slow
def test_writers_that_are_killed_at_random_tear_no_row():
    # In a new interpreter: this one grows large, and slow to fork.
    run_python("from data_package.replay.test_shared import kill_writers; kill_writers()")


def test_the_limit_on_samples_per_insert():
    buffer = ud.SharedReplayBuffer(100, space=space_of(3), samples_per_insert=4, slack=9, timeout=0.05)
    with pytest.raises(TimeoutError, match="too little has been sampled"):
        write(buffer, 0, 20, 3)
    assert len(buffer) == 10 and [len(buffer.sample(20)["obs"]) for _ in range(2)] == [20, 20]
    with pytest.raises(TimeoutError, match="too little has been added"):
        next(iter(ud.Loader(buffer.select("obs"), 1)))
    patient = ud.SharedReplayBuffer(100, space=space_of(3), samples_per_insert=4, slack=2)
    (writer := threading.Thread(target=write, args=(patient, 0, 50, 3))).start()
    for count in range(1, 51):
        patient.sample(4)
        assert count <= len(patient) <= count + 3
    writer.join()


def test_a_pickle_is_a_handle_and_the_memory_goes_with_the_buffer():
    gc.collect()
    before = len(os.listdir("/dev/fd"))
    buffer = ud.SharedReplayBuffer(10**6, space=space_of(3))
    handle = pickle.dumps(buffer)
    assert len(handle) < 3000 and pickle.loads(handle) is buffer
    run_python(
        "import pickle, sys, tagged; tagged.write(pickle.loads(bytes.fromhex(sys.argv[1])), 1, 5, 3)", handle.hex()
    )
    assert len(buffer) == 5
    del buffer
    assert len(os.listdir("/dev/fd")) <= before
    with pytest.raises(ValueError, match="is gone"):
        pickle.loads(handle)


def test_bad_use_is_named():
    buffer = ud.SharedReplayBuffer(10)
    with pytest.raises(ValueError, match="'task' is no plain array"):
        buffer.add(task="pick")
    buffer.add(**step_of(0, 0, 3))
    with pytest.raises(ValueError, match="'obs' has shape"):
        buffer.add(**step_of(0, 1, 4))
    assert len(buffer) == 1


def test_a_buffer_for_one_writer_loads_again(tmp_path):
    buffer = ud.SharedReplayBuffer(10, writers=1)
    buffer.extend(n=np.arange(4))
    buffer.save(tmp_path / "buffer")
    assert ud.SharedReplayBuffer.load(tmp_path / "buffer")[:]["n"].tolist() == [0, 1, 2, 3]
