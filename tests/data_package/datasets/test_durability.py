"""Crashes, full disks and damaged files."""

import errno
import json
import os
import shutil
import sys

import av
import numpy as np
import pytest
from every_storage import LENGTHS, check_steps, record, steps
from helpers import edit_json, run_python

import uniframe_data as ud
from uniframe_data.files._folder import Folder
from uniframe_data.storages.video._session import Session

KEYS = ["n", "text", "hdf5", "png_files", "zstd", "h264"]

KILLING = f"""
    import os, signal, sys, time, numpy as np, uniframe_data as ud
    from every_storage import STORAGE, check_steps, steps
    KEYS = {KEYS}

    def record(path, report):
        with ud.DatasetWriter(path, 30, storage={{k: STORAGE[k] for k in KEYS[2:]}}, mode="append") as writer:
            total = len(ud.open_dataset(path))
            while True:
                rows = steps(total, length := 1 + total % 5)
                for row in range(length):
                    writer.add({{key: rows[key][row] for key in KEYS}})
                writer.end_episode()
                os.write(report, b"%d " % (total := total + length))
                if total < 0 or report == 2: return

    def in_child(function, *arguments):
        if not (child := os.fork()):
            try: function(*arguments)
            except BaseException: sys.excepthook(*sys.exc_info()); os._exit(1)
            os._exit(0)
        return child

    def check(path, promised):
        dataset = ud.open_dataset(path)
        assert len(dataset) >= promised and ud.verify_dataset(path) == []
        if len(dataset):
            assert (dataset.episodes.lengths == 1 + dataset.episodes.starts % 5).all()
            check_steps(dataset[:], 0, len(dataset))

    record(sys.argv[1] + "/warm", 2), check(sys.argv[1] + "/warm", 1)
    rng, with_episodes = np.random.default_rng(0), 0
    for kill in range(200):
        path = f"{{sys.argv[1]}}/{{kill // 10}}"
        reports, report = os.pipe()
        child = in_child(record, path, report)
        os.close(report)
        said = os.read(reports, 1) if kill % 10 > 1 else b""  # Most kills come once the recording is under way.
        time.sleep(rng.uniform(0, 0.04))
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        promised = [0, *map(int, (said + os.read(reports, 1 << 16)).split())][-1]
        os.close(reports)
        with_episodes += promised > 0
        if promised or os.path.exists(path + "/uniframe.json"):
            assert os.waitpid(in_child(check, path, promised), 0)[1] == 0
    print(with_episodes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks and kills")
@pytest.mark.slow
def test_kill_9_at_200_moments(tmp_path):
    assert int(run_python(KILLING, tmp_path)) >= 160


def episode(first, count):
    return {key: values for key, values in steps(first, count).items() if key in KEYS}


def check_all(path, count):
    dataset = ud.open_dataset(path)
    assert len(dataset) == count and ud.verify_dataset(path) == []
    check_steps(dataset[:], 0, count)


@pytest.mark.parametrize("point", ["open", "fsync", "replace"])
def test_a_full_disk_at_each_write_of_a_commit(tmp_path, monkeypatch, point):
    total, owner = sum(LENGTHS), Folder if point == "open" else os
    real, left, failures = getattr(owner, point), -1, 0

    def failing(*arguments):
        nonlocal left
        if (left := left - 1) == -1:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    with ud.DatasetWriter(record(tmp_path, KEYS), mode="append") as writer:
        monkeypatch.setattr(owner, point, failing)
        while True:
            left = failures
            try:
                writer.add_episode(episode(total, 3))
            except ud.WriteError as error:
                assert "No space left" in str(error) and "not saved" in str(error)
                failures += 1
                check_all(tmp_path, total := len(ud.open_dataset(tmp_path)))
            else:
                break
        left = -1
    assert failures and total - sum(LENGTHS) in (0, 3)  # The very last sync follows the commit itself.
    check_all(tmp_path, total + 3)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.parametrize("storage", ["tensor", "hdf5", "image", "video", "compressed"])
def test_the_system_refuses_a_write_half_way(tmp_path, storage):
    code = """
        import resource, sys, numpy as np, uniframe_data as ud
        frames = np.random.default_rng(0).integers(0, 255, (400, 48, 64, 3), np.uint8)
        with ud.DatasetWriter(sys.argv[1], storage=sys.argv[2]) as writer:
            writer.add_episode({"cam": frames[:2]})
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, -1))
            try: writer.add_episode({"cam": frames})
            except ud.WriteError as error: print(error)
            resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
            writer.add_episode({"cam": frames[:3]})
    """
    assert "File too large" in run_python(code, tmp_path, storage)
    assert ud.open_dataset(tmp_path).episodes.lengths.tolist() == [2, 3] and ud.verify_dataset(tmp_path) == []


@pytest.mark.parametrize("wait", [True, False])
def test_a_failing_encoder_costs_only_its_episode(tmp_path, monkeypatch, wait):
    def fail(session, pixels):
        raise av.error.ExternalError(1, "out of luck")

    with ud.DatasetWriter(record(tmp_path, KEYS), mode="append") as writer:
        with monkeypatch.context() as patch, pytest.raises(ud.WriteError, match=r"'h264'.*out of luck.*not saved"):
            patch.setattr(Session, "encode", fail)
            writer.add_episode(episode(99, 5), wait=wait)
            writer.flush()
        writer.add_episode(episode(sum(LENGTHS), 2))
    check_all(tmp_path, sum(LENGTHS) + 2)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return record(tmp_path_factory.mktemp("original"))


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def files_of(root):
    return sorted(path for path in root.rglob("*") if path.is_file() and path.stat().st_size)


@pytest.mark.parametrize("damage", ["cut", "remove"])
def test_a_truncated_or_missing_file_is_named(copy, damage):
    for path in files_of(copy):
        content = path.read_bytes()
        path.write_bytes(content[:-1]) if damage == "cut" else path.unlink()
        with pytest.raises(ud.UniframeError, match="custom" if "custom" in str(path) else path.name):
            ud.open_dataset(copy, allow_pickle=True)[:]
        path.write_bytes(content)


def test_the_complete_episodes_of_a_truncated_dataset_open(copy):
    video = next(copy.glob("columns/*h264/*.mp4"))
    os.truncate(video, video.stat().st_size - 10)
    with pytest.raises(ud.CorruptDataError, match=r'episodes 2 .*missing="skip"'):
        ud.open_dataset(copy, keys=KEYS)
    with pytest.warns(ud.DataWarning, match="skipped"):
        check_steps(ud.open_dataset(copy, keys=KEYS, missing="skip")[:], 0, sum(LENGTHS[:2]))


def part(manifest, key):
    return next(part for part in manifest["columns"]["state"]["parts"] if part["path"] == [key])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: m.update(version=3), "version 3.*upgrade"),
        (lambda m: part(m, "n").update(folder="../../elsewhere"), "leaves the dataset"),
        (lambda m: part(m, "n").update(folder="/etc"), "leaves the dataset"),
        (lambda m: part(m, "n").update(storage="os.system"), "unknown storage"),
        (lambda m: m["space"]["spaces"]["hdf5"].update(shape=[10**9, 10**9]), "larger than the limit"),
        (lambda m: m["space"]["spaces"]["zstd"].update(shape=[-1]), "negative"),
        (lambda m: m["space"]["spaces"]["n"].update(dtype="float64"), "checksum"),
        (lambda m: part(m, "n")["state"].update(rows=10**15), "equally many rows"),
    ],
)
def test_a_bad_manifest_is_named(copy, change, cause):
    edit_json(copy / "uniframe.json", change)
    with pytest.raises(ud.UniframeError, match=cause):
        ud.open_dataset(copy, allow_pickle=True)


def test_a_manifest_that_was_only_reformatted_opens(copy):
    manifest = copy / "uniframe.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()), indent=2), "utf-8-sig", newline="\r\n")
    assert len(ud.open_dataset(copy, keys="n")) == sum(LENGTHS)


def check_that_altered_bytes_are_found(root, files):
    assert files
    rng = np.random.default_rng(0)
    for path in files:
        content = path.read_bytes()
        # The user's own class has no use for the padding in its file's header, and only its rows are known.
        first = 128 if "custom" in str(path) else 0
        for position in {first, len(content) - 1, *rng.integers(first, len(content), 3).tolist()}:
            path.write_bytes(content[:position] + bytes([content[position] ^ 4]) + content[position + 1 :])
            faults = ud.verify_dataset(root)
            assert faults and all("episode" in str(fault) for fault in faults), (path, position)
        path.write_bytes(content)


@pytest.mark.parametrize("key", steps(0, 1))
def test_verify_finds_any_altered_byte_of_a_column(tmp_path, key):
    check_that_altered_bytes_are_found(record(tmp_path, [key]), files_of(tmp_path / "columns"))


def test_verify_finds_any_altered_byte_beside_the_columns(copy):
    check_that_altered_bytes_are_found(copy, sorted(set(files_of(copy)) - set(files_of(copy / "columns"))))


def test_verify_names_just_the_affected_episodes(copy):
    rows = np.load(next(copy.glob("columns/*-n/rows.npy")), "r+")
    rows[5] = 99
    rows.flush()
    (fault,) = ud.verify_dataset(copy)
    assert fault.key == "n" and str(fault).endswith("this affects episode 1")
