"""Where a conversion may write, and what it leaves when it is stopped."""

import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
from interrupting import at_every_line

import uniframe_data as ud

SOURCE = ud.from_arrays({"n": np.arange(4)}, [2, 2])


def convert(root, to, source=SOURCE):
    ud.convert_dataset(source, root, to=to, fps=10)


def numbers(root):
    return ud.open_dataset(root)[:]["n"].tolist()


@pytest.mark.parametrize("to", ["uniframe", "lerobot"])
@pytest.mark.parametrize("kind", ["link", "dangling link", "clutter"])
def test_a_destination_stays_what_it_is(tmp_path, to, kind):
    disk = tmp_path / "disk"
    root = disk if kind == "clutter" else tmp_path / "link"
    if kind != "dangling link":
        (disk / "lost+found").mkdir(parents=True)
        (disk / ".DS_Store").write_bytes(b"")
    if kind != "clutter":
        root.symlink_to(disk)
    convert(root, to)
    assert numbers(disk) == [0, 1, 2, 3] and not list(tmp_path.rglob("uniframe-scratch-*"))
    assert kind == "dangling link" or (disk / "lost+found").is_dir()


@pytest.mark.parametrize("name", ["", "notes.txt", "notes.txt/below"])
def test_an_export_that_cannot_land_reads_no_row(tmp_path, name):
    (tmp_path / "notes.txt").write_text("mine")
    seen = []
    source = SOURCE.map(lambda rows: seen.append(rows) or rows)
    seen.clear()
    with pytest.raises(ud.UniframeError):
        convert(tmp_path / name, "lerobot", source)
    assert not seen and os.listdir(tmp_path) == ["notes.txt"]


STALLED_EXPORT = """
import sys, numpy as np, uniframe_data as ud
def stall(rows):
    if rows["action"].tolist() == [2, 3]:
        print(flush=True)
        sys.stdin.read()
    return rows
ud.convert_dataset(ud.from_arrays({"action": np.arange(4)}, [2, 2]).map(stall), sys.argv[1], to=sys.argv[2], fps=10)
"""
EXPORTS = ["lerobot", "lerobot-v2", "robomimic"]


@pytest.mark.parametrize("to", EXPORTS)
@pytest.mark.parametrize("is_same_job", [True, False])
def test_a_killed_export_goes_on_unless_the_source_has_changed(tmp_path, to, is_same_job):
    expected = np.arange(4) + 10 * (not is_same_job)
    seen = []
    source = ud.from_arrays({"action": expected}, [2, 2]).map(lambda rows: seen.append(rows["action"].tolist()) or rows)
    with subprocess.Popen(
        [sys.executable, "-c", STALLED_EXPORT, tmp_path / "out", to], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as job:
        job.stdout.readline()
        with pytest.raises(ud.UniframeError, match="another export"):
            convert(tmp_path / "out", to, source)
        job.kill()
    convert(tmp_path / "out", to, source)
    assert (expected[:2].tolist() not in seen) == is_same_job
    (values,) = ud.open_dataset(tmp_path / "out").select("action*")[:].values()
    assert values.tolist() == expected.tolist() and os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize("exists", [False, True])
def test_an_interrupted_export_is_whole_or_absent(tmp_path, exists):
    files = ["convert/_workshop.py", *([] if exists else ["convert/lerobot/export.py"])]
    for number, interrupt in enumerate(at_every_line(*files, visits=1)):
        root = tmp_path / str(number) / "out"
        (root if exists else root.parent).mkdir(parents=True)
        with interrupt:
            convert(root, "lerobot")
        visible = sorted(path.name for path in root.glob("[!.]*"))
        assert visible in ([], ["data", "meta"]) and root.exists() == bool(exists or visible), interrupt
        if not visible:
            convert(root, "lerobot")
        assert sorted(os.listdir(root)) == ["data", "meta"] and numbers(root) == [0, 1, 2, 3], interrupt
        assert os.listdir(root.parent) == ["out"], interrupt


def test_an_interrupted_conversion_can_be_run_again(tmp_path):
    for number, interrupt in enumerate(at_every_line("convert/_to_native.py", visits=1)):
        root = tmp_path / str(number)
        with interrupt:
            convert(root, "uniframe")
        if (root / "uniframe.json").exists():
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                steps = len(ud.open_dataset(root))
            assert steps in (0, 4) or "run it again" in str(caught[0].message), interrupt
            convert(root, "uniframe")
            assert numbers(root) == [0, 1, 2, 3], interrupt


def test_a_source_named_by_url_is_not_written_to(tmp_path):
    convert(tmp_path, "lerobot")
    with pytest.raises(ValueError, match="lies in the source"):
        convert(tmp_path / "data/copy", "lerobot", tmp_path.as_uri())


def test_an_export_is_synced_before_it_appears(tmp_path, monkeypatch):
    root = tmp_path / "out"
    synced = set()

    def fsync(descriptor):
        if not root.exists():
            synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.delattr("fcntl.F_FULLFSYNC", raising=False)
    monkeypatch.setattr(os, "fsync", fsync)
    convert(root, "lerobot")
    written = {path.stat().st_ino for path in root.rglob("*")}
    assert len(written) > 5 and written <= synced
