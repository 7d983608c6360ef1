"""Recording sensors at their own rates."""

import errno
import os
import sys
import threading

import numpy as np
import pytest
from helpers import frame_numbers, numbered_frames, run_python

import uniframe_data as ud

MS = 1_000_000
CAMERAS = ("left", "right", "wrist")


def test_numbers_at_1_khz_beside_three_cameras_from_four_threads(tmp_path):
    frames = numbered_frames(60)

    def camera(name, first):
        for number in range(first, first + 30):
            writer.add({"image": frames[number]}, channel=name, time_ns=number * 33 * MS + 1)

    def force(first):
        for number in range(first, first + 990):
            writer.add({"force": np.float32([number, 0])}, channel="sensor", time_ns=number * MS)

    storage = {"left/image": "video", "right": "video", "image": "image"}
    with ud.DatasetWriter(tmp_path, 30, storage=storage, metadata={"robot": "arm"}) as writer:
        for episode in range(2):
            threads = [threading.Thread(target=camera, args=(name, 30 * episode)) for name in CAMERAS]
            threads.append(threading.Thread(target=force, args=(990 * episode,)))
            for action in (threading.Thread.start, threading.Thread.join):
                list(map(action, threads))
            writer.end_episode({"task": f"task {episode}"})
    channels = ud.open_channels(tmp_path)
    assert channels["sensor"][:]["force"][:, 0].tolist() == list(range(1980))
    assert len(list(tmp_path.rglob("*.mp4"))) == 2 and ud.verify_dataset(tmp_path) == []

    dataset = ud.open_dataset(tmp_path, offsets={"sensor": [0, 0.001]})
    assert dataset.episodes.metadata(1)["task"] == "task 1" and dataset.metadata["robot"] == "arm"
    assert dataset[:]["sensor"]["force"][..., 0].tolist() == [[33 * n, 33 * n + 1] for n in range(60)]
    for fps, step in ((None, 1), (1000 / 66, 2)):
        ud.convert_dataset(tmp_path, copy := tmp_path.with_name(f"{tmp_path.name}-{step}"), fps=fps)
        rows = ud.open_dataset(copy)[:]
        assert all(frame_numbers(rows[name]["image"]).tolist() == list(range(0, 60, step)) for name in CAMERAS)


def test_appending_late_channels_and_times_out_of_order(tmp_path):
    with ud.DatasetWriter(tmp_path) as writer:
        for time in (3, 1, 2):
            writer.add({"n": time}, channel="/a", time_ns=time)
    with ud.DatasetWriter(tmp_path, mode="append") as writer:
        writer.add({"text": "lost"}, channel="c", time_ns=5)
        writer.discard_episode()
        writer.add({"text": "hi"}, channel="b", time_ns=5)
        with pytest.raises(ValueError, match="has channels"):
            writer.add({"n": 1})
        with pytest.raises(ValueError, match="n"):
            writer.add({"n": [1, 2]}, channel="/a", time_ns=6)
        with pytest.raises(TypeError, match="integer"):
            writer.add({"n": 1}, channel="/a", time_ns=6.5)
    channels = ud.open_channels(tmp_path)
    assert {name: each.episodes.lengths.tolist() for name, each in channels.items()} == {"/a": [3, 0], "b": [0, 1]}
    assert channels["/a"][:]["n"].tolist() == [1, 2, 3]


def test_a_changed_byte_and_a_storage_for_no_key_are_named(tmp_path):
    with pytest.warns(UserWarning, match="imgae"), ud.DatasetWriter(tmp_path, storage={"imgae": "video"}) as writer:
        writer.add({"n": 1}, channel="a")
    path = next(tmp_path.rglob("*-n/rows.npy"))
    path.write_bytes(path.read_bytes()[:-1] + b"\1")
    (fault,) = ud.verify_dataset(tmp_path)
    assert str(path) in str(fault)


def test_a_full_disk_at_each_sync_commits_all_channels_or_none(tmp_path, monkeypatch):
    real = os.fsync
    left = -1

    def failing(file):
        nonlocal left
        if (left := left - 1) == -1:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(file)

    with ud.DatasetWriter(tmp_path) as writer:
        monkeypatch.setattr(os, "fsync", failing)
        for left in range(45):
            number = left
            for name in "ab":
                writer.add({"n": number}, channel=name, time_ns=0)
            try:
                writer.end_episode()
            except ud.WriteError as error:
                assert "No space left" in str(error)
        left = -1
    channels = ud.open_channels(tmp_path)
    kept = channels["a"][:]["n"].tolist()
    assert kept == channels["b"][:]["n"].tolist() and kept[-1] == 44 and kept[0] > 0
    assert ud.verify_dataset(tmp_path) == []


KILLING = """
    import os, signal, sys, time, numpy as np, uniframe_data as ud
    from helpers import frame_numbers, numbered_frames

    def record(path, first, report):
        with ud.DatasetWriter(path, 30, storage={"cam": "video"}, mode="append") as writer:
            for episode in range(first, 4000):
                writer.add({"image": numbered_frames(1, episode, (16, 96))[0]}, channel="cam", time_ns=0)
                for step in range(30):
                    writer.add({"n": episode}, channel="force", time_ns=step)
                writer.end_episode()
                os.write(report, b".")

    def count(path, promised):
        channels = ud.open_channels(path)
        total = len(channels["cam"])
        assert total >= promised and frame_numbers(channels["cam"][:]["image"]).tolist() == list(range(total))
        assert channels["force"][:]["n"].tolist() == np.arange(total).repeat(30).tolist()
        return total

    rng, total = np.random.default_rng(0), 0
    for kill in range(25):
        reports, report = os.pipe()
        if not (child := os.fork()):
            try: record(sys.argv[1], total, report)
            except BaseException: sys.excepthook(*sys.exc_info())
            os._exit(1)
        os.close(report)
        said = os.read(reports, 1)
        time.sleep(rng.uniform(0, 0.04))
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        total = count(sys.argv[1], total + len(said + os.read(reports, 1 << 16)))
    assert ud.verify_dataset(sys.argv[1]) == []
    print(total)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks and kills")
def test_kill_9_loses_no_finished_episode(tmp_path):
    assert int(run_python(KILLING, tmp_path)) >= 25
