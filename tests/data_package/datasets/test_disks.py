"""Recording on other systems and file systems, which are simulated, and into unusual destinations."""

import errno
import gc
import os
import pickle
import socket
import stat
import sys
import tempfile

import numpy as np
import pytest
from helpers import run_python
from stores import WRITERS, everything

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_data.files import Folder, Pool, Scratch

fcntl = pytest.importorskip("fcntl")
NO_SUCH_PROCESS = 2**22 + 1  # Above the largest number that Linux or macOS gives out.


def failing(code):
    def fail(*arguments, **options):
        raise OSError(code, os.strerror(code))

    return fail


def record(path, number=1):
    with ud.DatasetWriter(path, mode="append") as writer:
        writer.add({"n": number})


def numbers_in(path):
    return ud.open_dataset(path)[:]["n"].tolist()


def store(path):
    storage = ud.TensorStorage.create(ui.DiscreteSpace(9), path)
    storage.append([1])
    storage.flush()
    return ud.StorageBatch(ud.TensorStorage.load(path))[:].tolist()


@pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOTSUP, errno.EACCES, errno.EBADF, errno.ENOSYS])
def test_a_refused_sync_does_not_fail_a_recording(tmp_path, monkeypatch, code):
    monkeypatch.setattr(os, "fsync", failing(code))
    record(tmp_path / "dataset")
    assert numbers_in(tmp_path / "dataset") == store(tmp_path / "storage") == [1]


@pytest.mark.parametrize("code", [errno.EIO, errno.ENOSPC])
@pytest.mark.parametrize("is_affected", [stat.S_ISDIR, stat.S_ISREG])
def test_a_failed_sync_does(tmp_path, monkeypatch, code, is_affected):
    with ud.DatasetWriter(tmp_path) as writer:
        monkeypatch.setattr(os, "fsync", lambda file: is_affected(os.fstat(file).st_mode) and failing(code)())
        with pytest.raises(ud.WriteError, match="not saved") as caught:
            writer.add_episode({"n": [1]})
    assert caught.value.errno == code and len(ud.open_dataset(tmp_path)) == 0


@pytest.mark.parametrize("is_refused", [False, True])
def test_macos_syncs_through_the_drive_cache_where_it_can(tmp_path, monkeypatch, is_refused):
    full, plain = set(), set()

    def control(descriptor, command):
        assert command == 51
        if is_refused:
            failing(errno.ENOTSUP)()
        full.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda descriptor: plain.add(os.fstat(descriptor).st_ino))
    record(tmp_path)
    written = {path.stat().st_ino for path in [tmp_path, *tmp_path.rglob("[!.]*")]}
    assert written <= (plain if is_refused else full) and not (full and plain)


@pytest.fixture(params=[errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, "no fcntl"])
def no_locks(request, monkeypatch):
    monkeypatch.setattr(os, "link", failing(errno.EPERM))
    if request.param == "no fcntl":
        monkeypatch.setitem(sys.modules, "fcntl", None)
    else:
        monkeypatch.setattr(fcntl, "flock", failing(request.param))


def test_without_locks_only_a_live_writer_keeps_others_out(tmp_path, no_locks):
    with ud.DatasetWriter(tmp_path), pytest.raises(ud.WriteError, match="another DatasetWriter"):
        record(tmp_path)
    lock = tmp_path / ".writer.lock"
    lock.write_text(f"{os.getppid()} {socket.gethostname()}")
    with pytest.raises(ud.WriteError, match="another DatasetWriter"):
        record(tmp_path)
    lock.write_text(f"{NO_SUCH_PROCESS} {socket.gethostname()}")
    record(tmp_path, 1)
    lock.write_text(f"{NO_SUCH_PROCESS} another-node")
    with pytest.raises(ud.WriteError, match=r"another-node.*delete \.writer\.lock"):
        record(tmp_path)
    lock.unlink()
    record(tmp_path, 2)
    assert numbers_in(tmp_path) == [1, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="lists the open files through /proc")
def test_recording_keeps_to_the_rules_of_windows(tmp_path, monkeypatch):
    def only_if_closed(function):
        def call(*paths, **options):
            held = {os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")}
            assert not held & set(map(os.path.realpath, paths))
            return function(*paths, **options)

        return call

    def open_no_directory(path, flags, *more, real=os.open, **options):
        if flags == os.O_RDONLY and os.path.isdir(path):
            failing(errno.EACCES)()
        return real(path, flags, *more, **options)

    def replace_once_the_reader_has_left(source, target, real=os.replace):
        if source not in refused:
            refused.add(source)
            failing(errno.EACCES)()
        real(source, target)

    refused = set()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "fcntl", None)
        for name in ("fork", "pread", "pwrite", "link"):
            patch.delattr(os, name)
        patch.setattr(os, "open", open_no_directory)
        patch.setattr(os, "replace", only_if_closed(replace_once_the_reader_has_left))
        patch.setattr(os, "unlink", only_if_closed(os.unlink))
        for number in (1, 2):
            with ud.DatasetWriter(tmp_path / "a", storage={"cam": "video", "h": "hdf5"}, mode="append") as writer:
                writer.add({"n": number, "h": number, "cam": np.zeros((16, 16, 3), np.uint8)})
        assert numbers_in(tmp_path / "a") == [1, 2] and store(tmp_path / "b") == [1]
        buffer = ud.ReplayBuffer(2)
        for number in (1, 2, 3):
            buffer.add(n=number, terminated=False)
            buffer.save(tmp_path / "c")
            buffer = ud.ReplayBuffer.load(tmp_path / "c")
        assert buffer[:]["n"].tolist() == [2, 3]


@pytest.mark.parametrize("kind", ["link", "dangling link", "below a dangling link", "clutter"])
def test_unusual_destinations(tmp_path, kind):
    for name, write in (("dataset", record), ("storage", store)):
        path, target = tmp_path / name, tmp_path / "disk" / name
        if kind == "clutter":
            (path / "lost+found").mkdir(parents=True)
            for file in (".DS_Store", "Thumbs.db", "desktop.ini"):
                (path / file).touch()
        else:
            path.symlink_to(target)
        if kind == "link":
            target.mkdir(parents=True)
        write(path / "below" if kind.startswith("below") else path)
        assert (path / "Thumbs.db").exists() if kind == "clutter" else path.is_symlink() and any(target.iterdir())
    assert numbers_in(tmp_path / "dataset" / ("below" if kind.startswith("below") else "")) == [1]


@pytest.mark.parametrize("begin", [ud.DatasetWriter, store])
def test_a_destination_that_cannot_work_is_refused_at_once(tmp_path, monkeypatch, begin):
    (tmp_path / "notes.txt").touch()
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        begin(tmp_path)
    with pytest.raises(FileExistsError, match="is a file"):
        begin(tmp_path / "notes.txt")
    for path in (tmp_path / "notes.txt" / "below", tmp_path / "loop"):
        with pytest.raises(ud.WriteError, match=path.name):
            begin(path)
    monkeypatch.setattr(os, "open", failing(errno.EROFS))
    with pytest.raises(ud.WriteError, match="Read-only"):
        begin(tmp_path / "read-only")


def test_the_next_job_removes_what_a_killed_one_left(tmp_path):
    code = """
        import os, pathlib, sys, numpy as np, uniframe_data as ud
        from uniframe_data.files._scratch import Scratch
        root = pathlib.Path(sys.argv[1])
        scratch = Scratch(root / "scratch")
        (scratch.path / "dead").touch()
        writer = ud.DatasetWriter(root / "dataset")
        writer.add({"n": np.zeros(1 << 20)})
        os.replace = lambda *_: os._exit(0)
        writer.end_episode()
    """
    (tmp_path / "scratch").mkdir()
    live = Scratch(tmp_path / "scratch")
    (live.path / "live").touch()
    run_python(code, tmp_path)
    assert (live.path / "live").exists() and any(tmp_path.rglob("dead")) and any(tmp_path.rglob("*.tmp"))
    record(tmp_path / "scratch")
    assert (live.path / "live").exists() and not any(tmp_path.rglob("dead"))
    ud.DatasetWriter(tmp_path / "dataset").close()
    assert sorted(os.listdir(tmp_path / "dataset")) == [".writer.lock", "uniframe.json"]


@pytest.mark.parametrize(
    ("process", "host", "is_kept"),
    [(os.getppid(), socket.gethostname(), True), (NO_SUCH_PROCESS, socket.gethostname(), False), (1, "node-2", True)],
    ids=["live", "dead", "elsewhere"],
)
def test_scratch_without_locks_goes_only_if_its_job_is_known_to_be_dead(tmp_path, no_locks, process, host, is_kept):
    area = tmp_path / "uniframe-scratch-other"
    area.mkdir()
    (area / "owner.lock").write_text(f"{process} {host}")
    Scratch(tmp_path).remove()
    assert list(tmp_path.iterdir()) == [area] * is_kept


def test_a_temporary_storage_ends_with_its_last_user(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    storage = ud.HDF5Storage.create(ui.DiscreteSpace(9))
    storage.append([3])
    assert ud.StorageBatch(pickle.loads(pickle.dumps(storage)))[:].tolist() == [3]
    gc.collect()
    assert ud.StorageBatch(storage)[:].tolist() == [3]
    del storage
    gc.collect()
    assert not any(tmp_path.iterdir())


def test_a_write_that_fails_in_one_key_spares_the_flushed_rows(tmp_path, monkeypatch):
    storage = ud.DictStorage.create(ui.DictSpace(dict.fromkeys("ab", ui.DiscreteSpace(9))), tmp_path)
    storage.append({"a": [1], "b": [1]})
    storage.flush()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        real = Folder.open
        patch.setattr(Folder, "open", lambda f, name: failing(errno.ENOSPC)() if "-b" in f.prefix else real(f, name))
        storage.append({"a": [2], "b": [2]})
    with pytest.raises(ud.WriteError, match="load the storage again"):
        storage.flush()
    storage = ud.DictStorage.load(tmp_path)
    storage.append({"a": [3], "b": [3]})
    assert [values.tolist() for values in ud.StorageBatch(storage)[:].values()] == [[1, 3], [1, 3]]


def test_ended_episodes_are_saved_when_python_exits_without_a_close(tmp_path):
    code = """
        import atexit, sys, uniframe_data as ud
        atexit.register(lambda: closed_late.close())
        never_closed, closed_late = (ud.DatasetWriter(f"{sys.argv[1]}/{name}") for name in "ab")
        closed_late.add({"n": 2})
        never_closed.add({"n": 1})
        never_closed.end_episode(wait=False)
    """
    run_python(code, tmp_path)
    assert numbers_in(tmp_path / "a") == [1] and numbers_in(tmp_path / "b") == [2]


def test_all_but_shared_buffers_works_without_the_calls_that_windows_lacks(tmp_path):
    expected = {}
    for name, write in WRITERS.items():
        (tmp_path / name).mkdir()
        path = write(tmp_path / name)
        expected[str(path)] = everything(ud.open_dataset(path))
    (tmp_path / "expected").write_bytes(pickle.dumps(expected))
    code = """
        import mmap, os, pathlib, pickle, shutil, signal, sys
        # Other packages go by the name of the platform, so they are imported first.
        import aiohttp, av, concurrent.futures.thread, fsspec.asyn, h5py, numba, numcodecs, pyarrow.dataset, pytest
        import numpy as np

        usage = shutil.disk_usage(sys.argv[1])
        shutil.disk_usage = lambda path: usage  # Python has another way to it on Windows.
        sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
        lacking = {
            os: ("fork", "register_at_fork", "pread", "pwrite", "readv", "writev", "posix_f", "fdatasync", "sched_",
                 "memfd_", "sysconf", "statvfs", "fstatvfs", "getuid", "geteuid", "killpg", "lockf", "sendfile",
                 "O_CLOEXEC", "O_DIRECT", "O_NOFOLLOW", "O_NONBLOCK", "O_SYNC"),
            mmap: ("MAP_", "PROT_", "MADV_"),
            signal: ("SIGKILL", "SIGHUP", "SIGPIPE", "SIGALRM", "SIGUSR", "SIGBUS", "pthread_", "alarm", "setitimer"),
        }
        for module, starts in lacking.items():
            for name in [name for name in vars(module) if name.startswith(starts)]:
                delattr(module, name)

        import uniframe_data as ud
        from helpers import assert_same
        from stores import everything, web_server, write_native, write_replay

        root = pathlib.Path(sys.argv[1])
        expected = pickle.loads((root / "expected").read_bytes())
        for path, rows in expected.items():
            assert_same(everything(ud.open_dataset(path)), rows)
        for name, write in (("native", write_native), ("replay", write_replay)):
            path = write(root / "again")
            assert_same(ud.open_dataset(path)[:], expected[str(root / name / name)]["rows"])
        with web_server(root) as server:
            assert_same(ud.open_dataset(f"{server.url}/again/native")[:], ud.open_dataset(root / "again/native")[:])
        ud.convert_dataset(root / "again" / "replay", root / "converted")
        assert_same(ud.open_dataset(root / "converted")[:]["terminated"], np.arange(8) % 4 == 3)
        assert sum(len(rows["terminated"]) for rows in ud.Loader(ud.open_dataset(root / "converted"), 4)) == 8
        for options in ({}, {"path": root / "ring"}):
            buffer = ud.ReplayBuffer(8, **options)
            buffer.extend(n=np.arange(12), terminated=np.arange(12) % 4 == 3)
            assert set(buffer.sample(500)["n"].tolist()) == set(range(4, 12))
            buffer.save(root / "saved")
            assert ud.ReplayBuffer.load(root / "saved")[:]["n"].tolist() == list(range(4, 12))
        with pytest.raises(Exception, match="Linux or macOS"):
            ud.SharedReplayBuffer(8)
    """
    run_python(code, tmp_path)


def test_local_files_need_none_of_the_remote_modules(tmp_path):
    record(tmp_path)
    code = "import sys, uniframe_data as ud; ud.open_dataset(sys.argv[1])[:]; print(*sys.modules)"
    loaded = set(run_python(code, tmp_path).split())
    ours = [f"uniframe_data.files._{name}" for name in ("remote", "ranged", "mirror", "retry", "fsspec", "http", "hub")]
    assert "uniframe_data.files" in loaded and not loaded & {*ours, "fsspec", "aiohttp", "huggingface_hub"}


def test_a_pool_keeps_what_is_used_within_its_capacity():
    pool = Pool(6, len)
    for key in "abc":
        pool.put(key, key * 2)
    for key in "defg":
        assert pool.get("a", list) == "aa"
        pool.put(key, key * 2)
    assert [key for key in "abcdefg" if pool.has(key)] == ["a", "f", "g"]
    pool.put("h", "h" * 9)
    assert [key for key in "abcdefgh" if pool.has(key)] == ["h"]
