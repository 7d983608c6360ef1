"""What an edit writes, keeps and refuses."""

import json
import os
import pickle
import shutil

import numpy as np
import pytest
from every_storage import LENGTHS, STORAGE, steps
from helpers import CAMERA, FIXTURES, TASKS, assert_same, frame_numbers, numbered_frames, take, write_lerobot

import uniframe_data as ud
from uniframe_data.cli import main


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def bytes_written(before, after):
    """All of each file that is new or has changed, even if it only grew."""
    return sum(len(data) for path, data in after.items() if before.get(path) != data)


@pytest.fixture
def small(tmp_path):
    with ud.DatasetWriter(tmp_path / "small", 10, storage={"camera": "video"}) as writer:
        for first in (0, 10, 20):
            writer.add_episode({"n": first + np.arange(10), "camera": numbered_frames(10, first)}, {"task": "old"})
    return tmp_path / "small"


@pytest.fixture
def format_1(tmp_path):
    shutil.unpack_archive(FIXTURES / "format-1.zip", tmp_path)
    return tmp_path


def test_released_data_in_every_storage_is_edited_bit_for_bit(format_1):
    def rows(**options):
        values = ud.open_dataset(format_1, allow_pickle=True, **options)[:]
        return values | {"object": np.array([each["number"] for each in values["object"]])}

    before = rows()
    assert set(STORAGE) < set(before) and LENGTHS == [3, 9, 2]
    with ud.edit_dataset(format_1) as edit:
        edit.drop_episodes([0])
        edit.trim(1, 2, -1)
        edit.split(1, at=5)
    kept = [5, 6, 7, 8, 9, 10, 12, 13]
    assert_same(rows(), take(before, kept))
    assert_same(rows(revision=0), before)
    ud.compact_dataset(format_1)
    assert_same(rows(), take(before, kept))
    dataset = ud.open_dataset(format_1, allow_pickle=True)
    assert dataset.episodes.lengths.tolist() == [3, 3, 2] and dataset.episodes.metadata(2)["gain"].tolist() == [0.5, 2]
    with ud.DatasetWriter(format_1, mode="append") as writer:
        writer.add_episode(steps(14, 2))
    assert frame_numbers(rows()["av1"]).tolist() == [*kept, 14, 15] and ud.verify_dataset(format_1) == []


def test_a_change_of_one_episode_in_ten_thousand_writes_little(tmp_path):
    ud.convert_dataset(ud.from_arrays({"n": np.arange(30_000)}, [3] * 10_000), tmp_path)
    changes = [
        lambda edit: edit.drop_episodes([5000]),
        lambda edit: edit.trim(17, 1),
        lambda edit: edit.set_metadata(9000, task="fold"),
        lambda edit: edit.annotate(9000, 0, 2, subtask="grasp"),
    ]
    for change in changes:
        before = contents(tmp_path)
        with ud.edit_dataset(tmp_path) as edit:
            change(edit)
        assert 0 < bytes_written(before, contents(tmp_path)) < 10_000

    embedding = np.random.default_rng(0).normal(size=(29_996, 8)).astype(np.float32)
    before = contents(tmp_path)
    with ud.edit_dataset(tmp_path) as edit:
        edit.add_key("embedding", embedding)
    assert bytes_written(before, contents(tmp_path)) < 1.02 * embedding.nbytes
    assert_same(ud.open_dataset(tmp_path)[:]["embedding"], embedding)


def test_compacting_frees_the_space_of_what_was_dropped(small):
    before = sum(map(len, contents(small).values()))
    with ud.edit_dataset(small) as edit:
        edit.drop_episodes([0, 1])
    edited = sum(map(len, contents(small).values()))
    freed = ud.compact_dataset(small)
    after = sum(map(len, contents(small).values()))
    assert after < 0.5 * before and freed == edited - after and ud.compact_dataset(small) == 0


def test_a_reader_that_is_sent_to_a_worker_keeps_its_revision(small):
    sent = pickle.dumps(ud.open_dataset(small))
    with ud.edit_dataset(small) as edit:
        edit.drop_episodes([0])
    edited = pickle.dumps(ud.open_dataset(small))
    with ud.edit_dataset(small) as edit:
        edit.drop_keys("n")
    for data, first in ((sent, 0), (edited, 10)):
        rows = pickle.loads(data)[:]
        assert rows["n"].tolist() == frame_numbers(rows["camera"]).tolist() == list(range(first, 30))


def test_a_reader_from_before_a_compaction_is_right_or_raises(small):
    with ud.edit_dataset(small) as edit:
        edit.drop_episodes([0])
    reader = ud.open_dataset(small)
    ud.compact_dataset(small)
    try:
        rows = reader[:]
    except ud.UniframeError as error:
        assert str(small) in str(error)
    else:
        assert rows["n"].tolist() == frame_numbers(rows["camera"]).tolist() == list(range(10, 30))


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        (lambda edit: edit.drop_episodes([3]), IndexError, "3"),
        (lambda edit: edit.trim(0, 4, 11), IndexError, "has 10 steps"),
        (lambda edit: edit.trim(0, 4, 4), ValueError, "no step"),
        (lambda edit: edit.split(0, 0), ValueError, "empty"),
        (lambda edit: edit.add_key("x", np.zeros(29)), ValueError, "'x'.*30 steps"),
        (lambda edit: edit.add_key("n", np.zeros(30)), ValueError, "drop it first"),
        (lambda edit: edit.annotate(0, 0, 2, n="text"), ValueError, "'n' is int64"),
        (lambda edit: edit.drop_keys("nothing"), KeyError, "nothing"),
        (lambda edit: edit.drop_keys("*"), ValueError, "at least one key"),
        (lambda edit: edit.rename_keys({"n": "camera"}), ValueError, "camera"),
    ],
)
def test_a_bad_change_commits_nothing(small, change, kind, message):
    before = contents(small)
    with pytest.raises(kind, match=message), ud.edit_dataset(small) as edit:
        edit.set_metadata(1, success=True)
        edit.add_key("fine", np.arange(30))
        change(edit)
    assert contents(small) == before


def test_a_writer_and_an_edit_exclude_each_other(small):
    with ud.DatasetWriter(small, mode="append"), pytest.raises(ud.UniframeError):
        ud.edit_dataset(small)
    with ud.edit_dataset(small), pytest.raises(ud.UniframeError):
        ud.DatasetWriter(small, mode="append")


def test_a_damaged_log_of_edits_is_named(small):
    with ud.edit_dataset(small) as edit:
        edit.trim(0, 3)
    log = small / "edits/log.jsonl"
    log.write_bytes(log.read_bytes().replace(b"[[3,", b"[[4,"))
    with pytest.raises(ud.CorruptDataError, match=r"log\.jsonl"):
        ud.open_dataset(small)
    assert ud.verify_dataset(small)


def test_a_trim_ends_windows_and_transitions(small):
    with ud.edit_dataset(small) as edit:
        edit.trim(0, 2, 5)
    dataset = ud.open_dataset(small).select("n")
    assert ud.FrameStackBatch(dataset, 2)[:4]["n"].tolist() == [[2, 2], [2, 3], [3, 4], [10, 10]]


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_linked_dataset_is_edited_and_its_source_is_not(tmp_path, version):
    rows = write_lerobot(tmp_path / "source", version)
    source = contents(tmp_path / "source")
    with pytest.raises(ud.UnknownFormatError, match="link=True"):
        ud.edit_dataset(tmp_path / "source")
    view = ud.open_dataset(tmp_path / "source").subset(rows=np.r_[2:7, 7:12, 13:20])
    ud.convert_dataset(view, tmp_path / "own", link=True)
    videos = {os.stat(path).st_ino for path in source if path.suffix == ".mp4"}
    assert {path.stat().st_ino for path in (tmp_path / "own").rglob("*.video")} == videos

    with ud.edit_dataset(tmp_path / "own") as edit:
        edit.drop_episodes([1])
        edit.set_metadata(0, task="stack the cups")
    with ud.DatasetWriter(tmp_path / "own", mode="append") as writer:
        writer.add_episode(view[5:10])
    ud.compact_dataset(tmp_path / "own")
    assert contents(tmp_path / "source") == source
    shutil.rmtree(tmp_path / "source")

    kept = np.r_[2:7, 13:20, 7:12]
    ud.convert_dataset(tmp_path / "own", tmp_path / "back", to="lerobot")
    for name in ("own", "back"):
        got = ud.open_dataset(tmp_path / name)[:]
        assert frame_numbers(got[CAMERA]).tolist() == kept.tolist()
        assert got["task"].tolist() == ["stack the cups"] * 5 + [TASKS[0]] * 7 + [TASKS[1]] * 5
        assert_same(got["action"], rows["action"][kept])


def test_splits_follow_their_episodes(tmp_path):
    write_lerobot(tmp_path / "source", "v3.0", [3, 4, 5], camera=False)
    info = json.loads((tmp_path / "source/meta/info.json").read_text())
    (tmp_path / "source/meta/info.json").write_text(json.dumps(info | {"splits": {"train": "0:2", "valid": "2:3"}}))
    ud.convert_dataset(tmp_path / "source", tmp_path / "own")
    with ud.edit_dataset(tmp_path / "own") as edit:
        edit.drop_episodes([0])
        edit.split(2, 2)
    for _ in range(2):
        assert ud.open_dataset(tmp_path / "own", split="train").episodes.lengths.tolist() == [4]
        assert ud.open_dataset(tmp_path / "own", split="valid").episodes.lengths.tolist() == [2, 3]
        ud.compact_dataset(tmp_path / "own")


def test_the_command_line(small, tmp_path, capsys):
    np.save(tmp_path / "values.npy", np.arange(30) / 2)
    changes = "--drop-episodes 0 --trim 1 2:-1 --split 2 4 --set 1 success=false --annotate 1 2:4 subtask=grasp"
    more = ["--rename", "camera", "wrist", "--add-key", "half", str(tmp_path / "values.npy")]
    assert main(["edit", str(small), *changes.split(), *more]) == 0
    assert "revision 1 has 17 steps in 3 episodes" in capsys.readouterr().out
    dataset = ud.open_dataset(small)
    rows = dataset[:]
    assert rows["n"].tolist() == frame_numbers(rows["wrist"]).tolist() == [*range(12, 19), *range(20, 30)]
    assert (2 * rows["half"] == rows["n"]).all() and rows["subtask"].tolist() == ["grasp"] * 2 + [""] * 15
    assert dataset.episodes.metadata(0) == {"task": "old", "success": False}

    assert main(["info", str(small)]) == 0
    assert "as first written" in capsys.readouterr().out
    assert main(["edit", str(small), "--trim", "0", ":3"]) == 0
    assert main(["edit", str(small), "--trim", "0", "5:"]) == 1
    assert "episode 0 has 3 steps" in capsys.readouterr().err
    assert main(["compact", str(small)]) == 0
    assert "freed" in capsys.readouterr().out


def test_idle_ends_are_left_out_by_a_view():
    first = [7, 7, 7, 7, 1, 2, 3, 3, 3]
    action = np.array([*first, 5, 5, 5, 1, 2, 3], np.float32)[:, None]
    moving = ud.from_arrays({"action": action, "n": np.arange(15)}, [9, 3, 3]).without_idle("action")
    assert [moving.episode(number)[:]["n"].tolist() for number in (0, 1)] == [[3, 4, 5, 6], [12, 13, 14]]
    assert len(moving.episodes) == 2


def test_episodes_to_drop_may_come_from_a_generator_or_from_repeated_flags(demo_dataset, tmp_path):
    flags = ["--episodes", "0:6", "--drop-episodes", "1", "--drop-episodes", "2"]
    assert main(["convert", str(demo_dataset), str(tmp_path / "data"), *flags]) == 0
    with ud.edit_dataset(tmp_path / "data") as edit:
        edit.drop_episodes(number for number in (0, 3))
    assert_same(ud.open_dataset(tmp_path / "data")[:], ud.open_dataset(demo_dataset, episodes=[3, 4])[:])
