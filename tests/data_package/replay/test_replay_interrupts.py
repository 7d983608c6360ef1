"""Ctrl-C at every line of a call leaves a buffer as it was before the call or after it, and fit for further use."""

import itertools
import os
import pickle
import signal
import struct

import numpy as np
import pytest
from interrupting import at_every_line, in_another_thread

import uniframe_data as ud

FILES = ("replay/", "samplers/")
KINDS = {
    "plain": lambda path: ud.ReplayBuffer(8, n_step=2),
    "compressed": lambda path: ud.ReplayBuffer(8, storage="compressed", frame_stack=2),
    "on disk": lambda path: ud.ReplayBuffer(8, path=path, frame_stack=2),
    "vectorised": lambda path: ud.ReplayBuffer(8, num_envs=2, frame_stack=2),
    "shared": lambda path: ud.SharedReplayBuffer(8, writers=2, frame_stack=2),
    "device": lambda path: ud.ReplayBuffer(
        8, num_envs=2, frame_stack=2, storage=ud.TensorStorage.spec(backend="torch")
    ),
    "segments": lambda path: ud.ReplayBuffer(8, storage="hdf5", path=path),
}


def steps(buffer, start, stop):
    numbers = np.arange(start, stop) if buffer.num_envs is None else np.arange(start, stop)[:, None] + [0, 100]
    obs = numbers[..., None].repeat(3, -1)
    return {"obs": obs, "next_obs": obs + 1, "reward": np.float32(numbers), "note": numbers, "terminated": numbers == 4}


def add(buffer, number):
    buffer.add(**{key: values[0] for key, values in steps(buffer, number, number + 1).items()})


def filled(buffer):
    buffer.extend(**steps(buffer, 0, 6))
    add(buffer, 6)  # A plain buffer has not stored this one yet.
    return buffer


def later_state(buffer):
    """What the buffer holds now, and after more steps have shown whether its episode was still open."""
    states = []
    for number in (7, 8):
        states.append(([values.tolist() for values in buffer[:].values()], buffer.episodes.lengths.tolist()))
        add(buffer, number)
    return states


OTHER = ud.from_arrays(steps(ud.ReplayBuffer(1), 20, 31), [5, 6])
CALLS = {
    "add": lambda buffer: add(buffer, 7),
    "extend": lambda buffer: buffer.extend(**steps(buffer, 7, 17)),
    "extend by a batch": lambda buffer: buffer.extend(OTHER),
    "sample": lambda buffer: buffer.sample(4),
    "update": lambda buffer: buffer.update([5, 6], reward=[-1, -2], note=[-3, -4]),
    "end_episode": lambda buffer: buffer.end_episode(),
    "clear": lambda buffer: buffer.clear(),
}
PAIRS = [("plain", call) for call in CALLS]
PAIRS += itertools.product(["compressed", "shared"], ["add", "clear"])
PAIRS += itertools.product(["device"], ["add", "extend", "end_episode", "clear"])
PAIRS += [("vectorised", "extend"), ("on disk", "sample"), ("shared", "sample"), ("segments", "add")]


@pytest.mark.parametrize(("kind", "call"), PAIRS)
def test_a_call_finishes_or_changes_nothing(kind, call, tmp_path):
    def make():
        return filled(KINDS[kind](tmp_path))

    changed = make()
    CALLS[call](changed)
    allowed = [later_state(make()), later_state(changed)]
    for interrupt in at_every_line(*FILES, visits=2 if "extend" in call else 1):
        buffer = make()
        with interrupt:
            CALLS[call](buffer)
        assert in_another_thread(later_state, buffer) in allowed, interrupt


def test_the_first_step_is_taken_whole_or_not_at_all():
    for interrupt in at_every_line("replay/_buffer.py", visits=1):
        buffer = ud.ReplayBuffer(8)
        with interrupt:
            add(buffer, 0)
        add(buffer, 1)
        assert buffer[:]["note"].tolist() in ([1], [0, 1]), interrupt


def test_rows_that_an_interrupted_add_left_out_stay_out():
    for interrupt in at_every_line("replay/_store.py", visits=2):
        buffer = ud.ReplayBuffer(6, num_envs=3)
        for number in range(4):  # The first env outgrows its share, so a table must grow on the way.
            buffer.add(where=[True, False, False], n=[number, -1, -1])
        with interrupt:
            buffer.add(where=[True, False, True], n=[4, -1, 5])
        assert buffer[:]["n"].tolist() in ([0, 1, 2, 3], [0, 1, 2, 3, 4, 5]), interrupt


def test_segments_stay_readable(tmp_path, monkeypatch):
    monkeypatch.setattr("uniframe_data.replay._segments._MOST_ROWS", 4)
    for interrupt in at_every_line("replay/_segments.py", visits=1):
        buffer = ud.ReplayBuffer(4, storage="hdf5", path=tmp_path)
        buffer.extend(obs=np.arange(4))
        with interrupt:
            buffer.extend(obs=np.arange(4, 8))
        assert buffer[:]["obs"].tolist() in ([0, 1, 2, 3], [4, 5, 6, 7]), interrupt


def test_priorities_change_all_or_none():
    def shares(buffer):
        add(buffer, 7)  # It gets the largest priority.
        rows = buffer.sample(500)
        return dict(zip(rows["note"].tolist(), rows["weight"].tolist(), strict=True))

    before = dict.fromkeys(range(8), 1.0)
    after = before | {2: 0.5, 5: 0.25, 7: 0.25}
    for interrupt in at_every_line(*FILES, visits=1):
        buffer = filled(ud.ReplayBuffer(8, sampler=ud.PrioritizedSampler(1, 1, 0), seed=0))
        with interrupt:
            buffer.update_priorities([2, 5], [2, 4])
        assert in_another_thread(shares, buffer) in (before, after), interrupt


def test_steps_that_a_slice_set_aside_get_their_priority_back():
    for interrupt in at_every_line("samplers/_prioritized.py"):
        buffer = ud.ReplayBuffer(8, sampler=ud.SliceSampler(3, base=ud.PrioritizedSampler()), seed=0)
        buffer.extend(n=np.arange(4))
        with interrupt:
            buffer.sample(8)
        buffer.extend(n=np.arange(4, 6))
        assert set(buffer.sample(200)["n"][:, 0].tolist()) == {0, 1, 2, 3}, interrupt


def test_a_pass_without_replacement_goes_on():
    for interrupt in at_every_line("samplers/", visits=1):
        sampling = ud.Sampling(ud.from_arrays({"n": np.arange(6)}), ud.WithoutReplacementSampler(), seed=0)
        first = sampling.sample(2)["n"].tolist()
        with interrupt:
            sampling.sample(2)
        assert len({*first, *in_another_thread(sampling.sample, 2)["n"].tolist()}) == 4, interrupt


def test_a_save_is_whole_and_the_folder_free(tmp_path):
    buffer = filled(ud.ReplayBuffer(8))
    buffer.save(tmp_path)
    for number, interrupt in enumerate(at_every_line(visits=1), 7):
        add(buffer, number)
        with interrupt:
            buffer.save(tmp_path)
        assert ud.ReplayBuffer.load(tmp_path)[-1]["note"] in (number - 1, number), interrupt
        in_another_thread(buffer.save, tmp_path)
    assert pickle.loads(pickle.dumps(buffer))[-1]["note"] == number


def test_other_processes_get_the_shared_lock():
    fcntl = pytest.importorskip("fcntl")
    buffer = filled(ud.SharedReplayBuffer(8, writers=2))
    # A lock of an open file description conflicts with this process's own, as another process's would.
    if not hasattr(fcntl, "F_OFD_GETLK"):
        pytest.skip("only Linux can ask")
    query = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 1, 0)

    def is_free():
        answer = fcntl.fcntl(buffer._memory.descriptor, fcntl.F_OFD_GETLK, query)
        return struct.unpack("hhqqi4x", answer)[0] == fcntl.F_UNLCK

    assert not buffer._replay_core.call(is_free)
    for interrupt in at_every_line(*FILES, visits=1):
        with interrupt:
            add(buffer, 7)
            buffer.sample(2)
        assert is_free(), interrupt


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="there is no timer")
def test_a_real_signal_comes_out_as_itself():
    """numba turns one that arrives as a kernel returns into a SystemError."""
    buffer = filled(ud.ReplayBuffer(4096, sampler=ud.PrioritizedSampler(), n_step=3))
    buffer.sample(1)
    earlier = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for _ in range(40):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)
                while True:
                    buffer.sample(4096)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)
    assert in_another_thread(len, buffer) == 7
