"""Datasets of many files: what opening trusts, what a read then checks, and what is remembered."""

import json
import os
import pickle
import shutil
import time

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import CAMERA, assert_same, edit_json, frame_numbers, numbered_frames, write_lerobot, write_video
from stores import FlakyFileSystem, everything

import uniframe_data as ud
from uniframe_data.formats import _remembered, opened_from
from uniframe_data.formats.lerobot import _trusting
from uniframe_data.storages.arrow import _numbers

from .test_robomimic import write_robomimic

LENGTHS = [4, 6, 5] * 8
STARTS = np.cumsum([0, *LENGTHS])
UNSAMPLED = 7
TABLE = f"data/chunk-000/episode_{UNSAMPLED:06d}.parquet"
VIDEO = f"videos/chunk-000/{CAMERA}/episode_{UNSAMPLED:06d}.mp4"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("large") / "robot"
    return root, write_lerobot(root, lengths=LENGTHS)


@pytest.fixture
def root(original, tmp_path, monkeypatch):
    monkeypatch.setattr(_trusting, "_FEW_LOCAL", 8)
    monkeypatch.setattr(_trusting, "_FEW_REMOTE", 8)
    return shutil.copytree(original[0], tmp_path / "robot")


@pytest.mark.parametrize(
    "choice", [{}, {"episodes": [9, 2]}, {"episodes": range(22, 3, -1)}, {"keys": ["task"]}], ids=str
)
def test_it_gives_what_checking_every_file_gives(root, choice):
    trusting = ud.open_dataset(root, **choice)
    checked = ud.open_dataset(root, check_files=True, **choice)
    assert (trusting.space, trusting.metadata) == (checked.space, checked.metadata)
    assert_same(everything(pickle.loads(pickle.dumps(trusting))), everything(checked))


@pytest.mark.parametrize("resident_bytes", [1 << 20, 0])
def test_rows_are_right_in_any_order_and_in_workers(root, original, monkeypatch, resident_bytes):
    monkeypatch.setattr(_numbers, "RESIDENT_BYTES", resident_bytes)
    with ud.Loader(ud.open_dataset(root), 16, workers=2, processes=resident_bytes > 0) as loader:
        for rows in loader:
            assert_same(frame_numbers(rows.pop(CAMERA)), rows["index"])
            assert_same(rows, {key: original[1][key][rows["index"]] for key in rows})


def test_opening_and_a_first_row_touch_few_files(root, monkeypatch):
    touched = set()
    monkeypatch.setattr(FlakyFileSystem, "on_request", lambda kind, path: touched.add(path))
    assert frame_numbers(ud.open_dataset(f"flaky://{root}")[STARTS[UNSAMPLED]][CAMERA]) == STARTS[UNSAMPLED]
    assert len([path for path in touched if "episode_" in path]) == 2 * 7


def change_table(root, change):
    pq.write_table(change(pq.read_table(root / TABLE)), root / TABLE)


def with_column(name, values):
    return lambda table: table.set_column(table.schema.get_field_index(name), name, pa.array(values))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: change_table(root, lambda table: table[:-1]), "has 5 rows, but the metadata says 6.*check_files"),
        (lambda root: change_table(root, lambda table: table.drop_columns("action")), "lacks this column"),
        (lambda root: change_table(root, with_column("action", np.full((6, 2), 0.1).tolist())), "has the type"),
        (lambda root: write_video(root / VIDEO, numbered_frames(3)), "has 3 frames"),
        (lambda root: write_video(root / VIDEO, numbered_frames(6, size=(32, 48))), "frames of size"),
        (lambda root: os.truncate(root / VIDEO, 900), "cut short"),
    ],
)
def test_a_file_that_belies_the_metadata_fails_when_it_is_read(root, damage, message):
    damage(root)
    dataset = ud.open_dataset(root)
    assert frame_numbers(dataset.episode(UNSAMPLED + 1)[:][CAMERA])[0] == STARTS[UNSAMPLED + 1]
    with pytest.raises(ud.CorruptDataError, match=f"episode_000007.*{message}"):
        dataset.episode(UNSAMPLED)[:]


def test_rows_of_an_unseen_episode_are_paired_with_frames_by_their_times(root, tmp_path):
    write_video(root / VIDEO, numbered_frames(14, 2000))
    change_table(root, with_column("timestamp", np.float32([0, 2, 4, 8, 6, 10]) / 30))
    dataset = ud.open_dataset(root)
    with pytest.warns(ud.DataWarning, match="longer than their tables"):
        assert frame_numbers(dataset.episode(UNSAMPLED)[:][CAMERA]).tolist() == [2000, 2002, 2004, 2008, 2006, 2010]
    ud.convert_dataset(dataset, tmp_path / "copy")
    assert_same(ud.open_dataset(tmp_path / "copy")[:][CAMERA], dataset[:][CAMERA])


def test_what_the_names_or_the_totals_give_away_is_dealt_with_at_opening(root):
    change_table(root, lambda table: table[:-1])
    edit_json(root / "meta/info.json", lambda info: info.update(total_frames=info["total_frames"] - 1))
    with pytest.warns(ud.DataWarning, match="declared length of episodes 7"):
        assert ud.open_dataset(root, keys="action").episodes.lengths[UNSAMPLED] == 5


def test_missing_and_unlisted_files_are_found_at_opening(root):
    shutil.copy(root / TABLE, root / "data/chunk-000/episode_000024.parquet")
    with pytest.warns(ud.DataWarning, match="does not list the episodes 24"):
        assert len(ud.open_dataset(root, keys="action").episodes) == 25
    (root / "data/chunk-000/episode_000024.parquet").unlink()
    (root / VIDEO).unlink()
    with pytest.raises(ud.MissingFileError, match="episodes 7 are incomplete"):
        ud.open_dataset(root)


def test_a_file_that_is_replaced_before_its_first_read_is_an_error_but_a_new_link_is_not(root, tmp_path):
    dataset = ud.open_dataset(root)
    time.sleep(0.02)  # The times of files go in ticks.
    os.link(root / TABLE, tmp_path / "link")
    assert len(dataset.episode(UNSAMPLED).select("action")[:]["action"]) == 6
    os.replace(root / VIDEO.replace("07", "10"), root / VIDEO)
    with pytest.raises(ud.CorruptDataError, match="has changed"):
        dataset.episode(UNSAMPLED)[:]


@pytest.fixture
def remembering(monkeypatch, tmp_path):
    monkeypatch.setattr(_remembered, "_SLOW_SECONDS", 0)
    monkeypatch.setenv("UNIFRAME_CACHE", str(tmp_path / "cache"))


def test_a_second_opening_looks_at_no_episode_until_the_file_changes(tmp_path, remembering, monkeypatch):
    rows = write_robomimic(path := tmp_path / "demo.hdf5")
    first = ud.open_dataset(path)
    with monkeypatch.context() as patch:
        patch.setattr("uniframe_data.formats.hdf5._open._scan", lambda *_: pytest.fail("the file was scanned"))
        assert_same(everything(ud.open_dataset(path)), everything(first))
    assert_same(ud.open_dataset(path, split="valid", keys="actions")[:5]["actions"], rows["actions"][:5])
    before = path.stat()
    with h5py.File(path, "r+") as file:
        del file["data/demo_2"]
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len(ud.open_dataset(path).episodes) == 2


def test_a_remembered_opening_warns_again(root, remembering):
    (root / VIDEO).unlink()
    for _ in range(2):
        with pytest.warns(ud.DataWarning, match="episodes 7 are incomplete"):
            dataset = ud.open_dataset(root, missing="skip")
        assert_same(frame_numbers(dataset[:][CAMERA]), dataset[:]["index"])


@pytest.mark.skipif(os.name != "posix", reason="it changes permissions")
def test_a_memory_that_others_could_have_written_is_not_loaded(tmp_path, remembering):
    write_robomimic(path := tmp_path / "demo.hdf5")
    ud.open_dataset(path)
    (memory,) = (tmp_path / "cache").rglob("*.pickle")
    with open(memory, "r+b") as file:
        file.seek(len(file.readline()) + len(file.readline()))
        file.write(b"cos\nmkdir\n(V" + json.dumps(str(tmp_path / "ran")).strip('"').encode() + b"\ntR.")
    memory.chmod(0o666)
    assert len(ud.open_dataset(path).episodes) == 3 and not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore::uniframe_data.DataWarning")
def test_real_datasets_give_the_same_rows_when_they_are_trusted(real_data, monkeypatch, tmp_path):
    monkeypatch.setenv("UNIFRAME_CACHE", str(tmp_path))  # An example's process may have remembered a full opening.
    monkeypatch.setattr(_trusting, "_FEW_LOCAL", 0)
    monkeypatch.setattr(_trusting, "_SAMPLE", 1)
    trusted = 0
    for root in sorted(real_data.glob("lerobot/*")):
        dataset = ud.open_dataset(root)
        checked = ud.open_dataset(root, check_files=True)
        rows = np.random.default_rng(0).integers(len(checked), size=12)
        assert_same(dataset[rows], checked[rows], root.name)
        trusted += b"UnseenEpisodes" in pickle.dumps(dataset)
    assert trusted


def test_a_trusted_dataset_keeps_its_splits_and_the_numbers_of_its_episodes(root, tmp_path):
    edit_json(root / "meta/info.json", lambda info: info.update(splits={"train": "0:20", "test": "20:24"}))
    ud.convert_dataset(root, tmp_path / "native", keys=["action"])
    assert ud.open_dataset(tmp_path / "native", split="test").episodes.lengths.tolist() == LENGTHS[20:]
    assert opened_from(ud.open_dataset(root, episodes=[9, 2])).positions.tolist() == [9, 2]
