"""The Loader in a training job: resuming, ranks, processes, samplers and blocks."""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from collections import Counter

import numpy as np
import psutil
import pytest
from helpers import assert_distribution, assert_same, frame_numbers, host, numbered_frames, write_video

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_data.loading.blocks._order import BlockOrder


def augmented(count=60):
    return ud.from_arrays({"n": np.arange(count), "cam": numbered_frames(count)}, [20, count - 20]).map(
        ui.RandomShift()
    )


def assert_same_batches(got, expected):
    assert_same(tuple(got), tuple(expected))


KINDS = {
    "plain": {"shuffle": False},
    "shuffled": {},
    "blocks": {"shuffle": "blocks", "pool_bytes": 1 << 20},
    "slices": {"sampler": ud.SliceSampler(3)},
    "passes": {"sampler": ud.SliceSampler(3, base=ud.WithoutReplacementSampler())},
}


@pytest.mark.parametrize("kind", KINDS)
def test_resuming_gives_exactly_the_remaining_batches_whatever_reads_them(kind):
    whole = ud.Loader(augmented(), 8, seed=5, workers=0, **KINDS[kind])
    expected = [list(whole) for _ in range(3)]
    assert (expected[0][0]["cam"] != expected[1][0]["cam"]).any()
    for stop in (0, 3, len(whole), None):
        first, second = (ud.Loader(augmented(), 8, seed=seed, workers=seed, **KINDS[kind]) for seed in (5, 1))
        assert_same_batches(first, expected[0])
        assert_same_batches(itertools.islice(first, stop), expected[1][:stop])
        second.load_state_dict(first.state_dict() if kind == "passes" else json.loads(json.dumps(first.state_dict())))
        if stop is not None:
            assert_same_batches(second, expected[1][stop:])
        assert_same_batches(second, expected[2])
    with pytest.raises(ValueError, match="batch_size 8, not 4"):
        ud.Loader(augmented(), 4, **KINDS[kind]).load_state_dict(whole.state_dict())


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize(("count", "world_size"), [(2, 3), (101, 2), (5003, 3)])
def test_ranks_are_disjoint_and_equal(shuffle, count, world_size):
    batch = ud.from_arrays({"n": np.arange(count)})
    loaders = [
        ud.Loader(batch, 16, shuffle, rank=rank, world_size=world_size, pool_bytes=9000) for rank in range(world_size)
    ]
    shares = [[n for rows in loader for n in rows["n"].tolist()] for loader in loaders]
    assert set(map(len, shares)) == {count // world_size} and len(set().union(*shares)) == count - count % world_size


def test_a_torchrun_job(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "job.py").write_text(
        "import json, numpy, torch.distributed as dist, uniframe_data as ud\n"
        "dist.init_process_group('gloo')\n"
        "loader = ud.Loader(ud.from_arrays({'n': numpy.arange(101)}), 8, rank='auto')\n"
        "for epoch in range(2):\n"
        "    seen = []\n"
        "    for rows in loader:\n"
        "        dist.all_gather_object(both := [None, None], rows['n'].tolist())\n"
        "        seen += both[0] + both[1]\n"
        "    dist.get_rank() or print(json.dumps(seen))\n"
        "dist.destroy_process_group()\n"
    )
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    job = subprocess.run(
        [sys.executable, *launcher, tmp_path / "job.py"], capture_output=True, text=True, timeout=300, env=environment
    )
    epochs = [json.loads(line) for line in job.stdout.splitlines() if line.startswith("[") and line[1].isdigit()]
    assert [(len(seen), len(set(seen))) for seen in epochs] == [(100, 100)] * 2 and epochs[0] != epochs[1], job.stderr


def running():
    """Earlier tests in this process may have left threads and processes of their own, so tests compare two of these."""
    threads = {thread for thread in threading.enumerate() if thread.name.startswith("uniframe-")}
    return threads | set(psutil.Process().children())


def test_processes_give_the_same_batches_and_leave_nothing_behind(backend):
    before = running()
    view = augmented().map(lambda rows: rows | {"pid": rows["n"] * 0 + os.getpid()}).to(backend)
    workers = 2 if backend == "numpy" else 1  # Each worker imports the framework, which takes seconds.
    expected, got = (list(ud.Loader(view, 8, workers=workers, processes=processes)) for processes in (False, True))
    assert os.getpid() not in {int(rows.pop("pid")[0]) for rows in got}
    assert_same_batches(got, ({key: host(rows[key]) for key in ("n", "cam")} for rows in expected))
    assert running() <= before


def test_processes_that_are_left_early_leave_nothing_behind():
    before = running()
    for _ in ud.Loader(augmented(), 8, processes=True):
        break
    assert running() <= before


def failing(rows):
    if 17 in rows["n"]:
        raise KeyError("no such task") from OSError("the table is gone")
    return rows


def test_a_workers_error_comes_with_its_cause():
    view = ud.from_arrays({"n": np.arange(40)})
    for processes in (False, True):
        batches = iter(ud.Loader(view.map(failing), 8, False, workers=1, processes=processes))
        assert [next(batches)["n"][0] for _ in range(2)] == [0, 8]
        with pytest.raises(KeyError, match="no such task") as caught:
            next(batches)
        assert "the table is gone" in str(caught.value.__cause__)
    with pytest.raises(RuntimeError, match="ended with status 9"):
        list(
            ud.Loader(view.map(lambda rows: os._exit(9) if len(rows["n"]) > 1 else rows), 8, workers=1, processes=True)
        )


def test_a_program_that_ends_in_the_middle_of_an_epoch_ends_quietly():
    code = """
import numpy as np, uniframe_data as ud
# It outlives the module's globals.
np.kept = iter(ud.Loader(ud.from_arrays({"x": np.arange(1000)}), 4)), ud.common._threads
for _ in range(5):
    next(np.kept[0])
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")


def test_ctrl_c_leaves_no_process():
    code = """if True:
        import time, numpy, uniframe_data as ud
        slow = ud.from_arrays({"n": numpy.arange(99)}).map(lambda rows: time.sleep(600 * (rows["n"][0] > 0)) or rows)
        for rows in ud.Loader(slow, 4, False, processes=True):
            print("began", flush=True)
    """
    reset = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=reset
    ) as job:
        job.stdout.readline()
        workers = psutil.Process(job.pid).children()
        job.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in job.communicate(timeout=60)[1]
    assert workers and not psutil.wait_procs(workers, 5)[1]


def test_priorities_are_updated_and_resumed():
    first, second = (
        ud.Loader(ud.from_arrays({"n": np.arange(4)}), 4000, sampler=ud.PrioritizedSampler(1)) for _ in "ab"
    )
    first.update_priorities(np.arange(4), [1, 2, 3, 4])
    second.load_state_dict(first.state_dict())
    assert_same_batches(second, batches := list(first))
    assert_distribution(batches[0]["n"], [1, 2, 3, 4])


def test_a_live_buffer_is_sampled_without_end_in_its_own_way():
    buffer = ud.ReplayBuffer(2, sampler=ud.PrioritizedSampler(1))
    buffer.extend(n=np.arange(2))
    batches = iter(ud.Loader(buffer.map(ui.Cast("float32")), 50))
    for step in range(2, 30):
        buffer.add(n=step)
        assert set(next(batches)["n"].tolist()) == {step - 1, step}
    buffer.update_priorities([28], [0])
    assert set(next(batches)["n"].tolist()) == {29}


@pytest.mark.parametrize(
    ("size", "run_rows", "lanes"), [(1, 1, 64), (1000, 7, 64), (64 * 20 * 5, 20, 64), (99_991, 50, 70)]
)
def test_the_block_order_is_a_permutation_that_keeps_few_runs_open(size, run_rows, lanes):
    order = BlockOrder(size, run_rows, lanes, (0, 1), 0, size)
    rows = order(np.arange(size))
    assert sorted(rows.tolist()) == list(range(size))
    if size > 1000:
        assert min(len(order.runs_of(rows[start : start + 64])) for start in range(0, size - 64, 64)) >= 48
        assert len(order.runs_of(rows[: 10 * lanes])) < 2 * lanes


def test_blocks_decode_each_frame_about_once_within_the_budget(tmp_path, monkeypatch):
    for number in range(4):
        write_video(tmp_path / f"{number}.mp4", numbered_frames(1000, 1000 * number), options={"preset": "ultrafast"})
    decoded, read = Counter(), ud.VideoStorage.read
    monkeypatch.setattr(ud.VideoStorage, "read", lambda self, rows: decoded.update(rows.tolist()) or read(self, rows))
    windows, seen = ud.FrameStackBatch(ud.open_dataset(tmp_path), 2).with_indices(), []
    for rows in ud.Loader(windows, 32, "blocks", pool_bytes=14 << 20):
        now = rows["episode_index"] * 1000 + rows["step_index"]
        assert_same(frame_numbers(rows["video"]), np.stack([now - (rows["step_index"] > 0), now], 1))
        seen += now.tolist()
    assert sorted(seen) == list(range(4000)) and decoded.total() < 1.6 * 4000


def test_batches_arrive_pinned_or_on_the_gpu():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    assert next(iter(ud.Loader(augmented().to("torch"), pin_memory=True)))["cam"].is_pinned()
    for ours, expected in zip(ud.Loader(augmented().to("torch", "cuda"), 8), ud.Loader(augmented(), 8), strict=True):
        assert ours["cam"].is_cuda
        assert_same(ours["cam"].cpu(), expected["cam"])
