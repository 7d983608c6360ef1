"""Worker processes that last, share memory, and are replaced; and blocks together with them and with samplers."""

import copy
import itertools
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import assert_distribution, assert_same, frame_numbers, numbered_frames, write_video

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_data.common import _cores
from uniframe_data.files import SharedFile, nameless_file
from uniframe_data.files._shelf import _Shelf

only_linux = pytest.mark.skipif(sys.platform != "linux", reason="it looks at what Linux says of a process")
STEPS = 300


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for number in range(4):
        write_video(folder / f"{number}.mp4", numbered_frames(STEPS, STEPS * number), options={"preset": "ultrafast"})
    return ud.open_dataset(folder)


def with_pid(view):
    return view.map(lambda rows: rows | {"pid": np.full(len(rows["video"]), os.getpid())})


def pids_in(batches):
    return {int(rows["pid"][0]) for rows in batches}


def counted(view, log):
    """The view of a storage that notes in a file each row that it reads, in whichever process."""

    class Counted(ud.Storage):
        space = view.space

        def __len__(self):
            return len(view)

        def read(self, rows):
            with open(log, "ab") as file:
                file.write(rows.tobytes())
            return view[rows]

    return ud.StorageBatch(Counted(), view.episodes.lengths)


def test_workers_last_until_the_loader_is_closed(videos):
    with ud.Loader(with_pid(videos), 64, workers=2, processes=True) as loader:
        pids = pids_in(loader)
        assert len(pids) == 2 and pids_in(itertools.islice(loader, 4)) <= pids and pids_in(loader) == pids
        assert len(copy.deepcopy(loader)) == len(loader)
    assert not any(map(psutil.pid_exists, pids))


def test_batches_belong_to_the_caller_across_epochs_and_after_the_end(videos):
    view = ud.FrameStackBatch(videos, 2).map(ui.Chain([ui.RandomCrop(40), ui.ColorJitter()]))
    threads = ud.Loader(view, 100, workers=1)
    with ud.Loader(view, 100, workers=2, processes=True) as loader:
        kept = [rows for _ in range(3) for number, rows in enumerate(loader) if number % 3 == 0]
        next(iter(loader))["video"][:] = 0
    assert_same(tuple(kept), tuple(rows for _ in range(3) for rows in list(threads)[::3]))


@only_linux
def test_pixels_are_not_copied_and_their_memory_is_used_again(videos):
    with ud.Loader(videos.to("torch"), 64, workers=1, processes=True) as loader:
        addresses = {rows["video"].data_ptr() for _ in range(4) for rows in loader}
        (worker,) = (child for child in psutil.Process().children() if "._serving" in " ".join(child.cmdline()))
        assert not any("libtorch" in region.path for region in worker.memory_maps())
        lines = [
            line.split() for line in Path("/proc/self/maps").read_text().splitlines() if "uniframe-batches" in line
        ]
        regions = [range(*(int(end, 16) for end in line[0].split("-"))) for line in lines]
        assert len(addresses) < 12 and all(any(address in region for region in regions) for address in addresses)
        assert not any(line[5].startswith("/dev/shm") for line in lines)


@only_linux
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_keeps_the_batch_that_it_inherited(videos):
    with ud.Loader(videos, 64, workers=1, processes=True) as loader:
        batches = iter(loader)
        frames = next(batches)["video"]
        expected = frames.copy()
        reading, writing = os.pipe()
        if not (child := os.fork()):
            os.read(reading, 1)
            os._exit(int(not np.array_equal(frames, expected)))
        del frames
        assert sum(1 for _ in batches) > 10
        os.write(writing, b".")
        assert os.waitpid(child, 0)[1] == 0
    os.close(reading), os.close(writing)


def test_a_change_between_epochs_reaches_the_workers(videos):
    jitter = ui.ColorJitter(0.1)
    loaders = [ud.Loader(videos.map(jitter), 400, workers=1, processes=processes) for processes in (False, True)]
    for epoch, brightness in ((0, 0.1), (1, 0.9), (7, 0.9)):
        jitter.brightness = brightness
        for loader in loaders:
            loader.set_epoch(epoch)
        assert_same(*map(tuple, loaders))
    loaders[1].close()


def test_rows_that_are_overwritten_between_epochs_are_read_anew(tmp_path):
    storage = ud.TensorStorage.create(ui.BoxSpace(None, None, (), "int64"), tmp_path)
    storage.append(np.zeros(8, np.int64))
    batch = ud.StorageBatch(storage)
    with ud.Loader(batch, 2, workers=1, processes=True) as loader:
        for value in range(3):
            batch[:] = np.full(8, value)
            assert np.concatenate(list(loader)).tolist() == [value] * 8


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_a_killed_worker_is_replaced_and_no_batch_is_lost(videos, shuffle, caplog):
    expected = [rows["video"] for rows in ud.Loader(videos, 50, shuffle, pool_bytes=8 << 20)]
    got, killed = [], set()
    with ud.Loader(with_pid(videos), 50, shuffle, workers=2, processes=True, pool_bytes=8 << 20) as loader:
        for number, rows in enumerate(loader):
            got.append(rows["video"])
            if number in (0, 10) and int(rows["pid"][0]) not in killed:
                killed.add(int(rows["pid"][0]))
                os.kill(int(rows["pid"][0]), getattr(signal, "SIGKILL", signal.SIGTERM))
    assert_same(tuple(got), tuple(expected))
    assert "is replaced" in caplog.text


@only_linux
def test_no_worker_outlives_a_trainer_that_is_killed():
    code = """if True:
        import os, time, numpy, uniframe_data as ud
        batches = iter(ud.Loader(ud.from_arrays({"n": numpy.arange(99)}), 4, workers=2, processes=True))
        next(batches)
        print(os.fork() or time.sleep(60), flush=True)  # The child keeps the workers' pipes open.
        time.sleep(60)
    """
    with subprocess.Popen([sys.executable, "-W", "ignore", "-c", code], stdout=subprocess.PIPE) as job:
        forked = psutil.Process(int(job.stdout.readline()))
        workers = set(psutil.Process(job.pid).children()) - {forked}
        job.kill()
        deadline = time.monotonic() + 20
        while (alive := list(filter(is_alive, workers))) and time.monotonic() < deadline:
            time.sleep(0.05)
        forked.kill()
    assert len(workers) == 2 and not alive


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_workers_share_one_pool_of_blocks(videos, tmp_path):
    view = ud.FrameStackBatch(counted(videos, tmp_path / "log"), 2)
    options = {"shuffle": "blocks", "pool_bytes": 12 << 20, "rank": 0}
    expected = list(ud.Loader(view, 32, workers=0, **options))
    (tmp_path / "log").unlink()
    with ud.Loader(view, 32, workers=3, processes=True, **options) as loader:
        got = list(itertools.islice(loader, 25))
    assert len(np.fromfile(tmp_path / "log", np.int64)) < 1.4 * len(videos)
    assert_same(tuple(got), tuple(expected[:25]))


def mixture(videos):
    sources = [videos.subset(episodes=[0]), videos.subset(episodes=[1, 2, 3])]
    return ud.CombinedBatch(sources), ud.MixtureSampler([3, 1], [ud.SliceSampler(3)] * 2)


def test_a_mixture_of_slices_in_blocks_is_the_same_in_processes_and_resumes(videos):
    view, sampler = mixture(videos)
    options = {"seed": 2, "sampler": sampler, "rank": 1, "world_size": 2, "pool_bytes": 8 << 20}
    whole = ud.Loader(view, 32, "blocks", workers=0, **options)
    batches = iter(whole)
    next(batches)
    with ud.Loader(view, 32, "blocks", workers=2, processes=True, **options) as loader:
        loader.load_state_dict(whole.state_dict())
        assert_same(tuple(loader), rest := tuple(batches))
    for rows in rest:
        numbers = frame_numbers(rows["video"])
        assert_same(numbers, numbers[:, :1] + np.arange(3))
        assert_same(rows["source"], (numbers[:, 0] >= STEPS).astype(np.int64))
        assert (rows["source"] == 0).sum() == 24 and (numbers[:, 0] // STEPS == numbers[:, 2] // STEPS).all()


def test_slices_in_blocks_decode_each_frame_about_once(videos, tmp_path):
    loader = ud.Loader(counted(videos, tmp_path / "log"), 32, "blocks", sampler=ud.SliceSampler(4))
    firsts = np.concatenate([frame_numbers(rows["video"])[:, 0] for rows in loader])
    assert len(set(firsts.tolist())) > 0.95 * len(videos)
    assert len(np.fromfile(tmp_path / "log", np.int64)) < 1.3 * len(videos)  # Without blocks it is four times.


@pytest.mark.filterwarnings("ignore:4 episodes")
def test_slices_in_blocks_begin_at_each_allowed_step_equally_often():
    batch = ud.from_arrays({"n": np.arange(400)}, [5, 95] * 4)
    loader = ud.Loader(batch, 16, "blocks", sampler=ud.SliceSampler(6), pool_bytes=4000)
    firsts = [rows["n"][:, 0] for _ in range(30) for rows in loader]
    assert_distribution(np.concatenate(firsts), np.tile([0] * 5 + [1] * 90 + [0] * 5, 4))


def test_blocks_that_a_sampler_has_no_use_for_are_reported():
    with pytest.warns(UserWarning, match="chooses the steps itself"):
        loader = ud.Loader(ud.from_arrays({"n": np.arange(8)}), 4, "blocks", sampler=ud.PrioritizedSampler())
    assert len(list(loader)) == 2


@only_linux
def test_a_table_is_made_once_and_shared_without_a_copy():
    file = SharedFile(nameless_file("test"))
    first, second = (_Shelf(SharedFile(os.dup(file.descriptor))) for _ in range(2))
    made = Counter()
    for shelf, name in itertools.product((first, second), "ab"):
        table = shelf.get(name, lambda name=name: made.update(name) or {"rows": np.arange(1000) * ord(name)})
        assert_same(table["rows"], np.arange(1000) * ord(name))
        assert not table["rows"].flags.owndata and not table["rows"].flags.writeable
    assert made == {"a": 1, "b": 1}


@only_linux
@pytest.mark.parametrize(
    ("own", "launcher", "ranks", "quota", "expected"),
    [(96, 96, "", "max", 96), (96, 96, "8", "max", 12), (12, 96, "8", "max", 12), (96, 96, "2", "1600000", 8)],
)
def test_defaults_follow_the_cores_of_this_rank(monkeypatch, tmp_path, own, launcher, ranks, quota, expected):
    (tmp_path / "cpu.max").write_text(f"{quota} 100000\n")
    monkeypatch.setattr(_cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(_cores, "_quota", _cores._quota.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(launcher if process else own)))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    assert ud.Loader(ud.from_arrays(np.arange(9)), processes=True)._workers.processes == expected - 1


def test_workers_share_the_threads_that_the_user_allows(monkeypatch):
    monkeypatch.setenv("UNIFRAME_THREADS", "12")
    view = ud.from_arrays({"n": np.arange(4)}).map(
        lambda rows: {"n": 0 * rows["n"] + int(os.environ["UNIFRAME_THREADS"])}
    )
    with ud.Loader(view, 4, workers=2, processes=True) as loader:
        assert next(iter(loader))["n"].tolist() == [6] * 4
