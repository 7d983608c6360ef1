"""LeRobot datasets as other programs than LeRobot write them."""

import json
import shutil
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import CAMERA, TASKS, edit_json, encode_image, frame_numbers, numbered_frames, write_lerobot

import uniframe_data as ud

from .test_lerobot import edit_episodes
from .test_lerobot_pairing import set_columns, set_video


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    roots = {version: tmp_path_factory.mktemp("clean") for version in ("v2.1", "v3.0")}
    for version, root in roots.items():
        write_lerobot(root, version, [3, 2, 4])
    return roots


def open_quietly(root, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dataset = ud.open_dataset(root, **options)
    return dataset, " ".join(str(warning.message) for warning in caught)


def info(**entries):
    return lambda root: edit_json(root / "meta/info.json", lambda content: content.update(entries))


def entries(change):
    def edit(rows):
        rows[:] = map(change, rows)

    return lambda root: edit_episodes(root, edit)


def without(*parts):
    return entries(lambda row: {name: value for name, value in row.items() if not any(p in name for p in parts)})


def as_windows_saves(root):
    for path in root.glob("meta/*.json*"):
        path.write_bytes(("\n" + path.read_text() + "\n\n").replace("\n", "\r\n").encode("utf-8-sig"))


def tasks_by_position(root):
    (root / "meta/tasks.parquet").unlink(missing_ok=True)
    (root / "meta/tasks.jsonl").write_text("\n".join(json.dumps({"instruction": task}) for task in TASKS))


def without_episode_column(root):
    for path in root.glob("data/*/*"):
        pq.write_table(pq.read_table(path).drop_columns(["episode_index"]), path)


CHANGES = {
    "version as a number": info(codebase_version=3),
    "other version": info(codebase_version="V2.1"),
    "no version": info(codebase_version=None),
    "numbers as text": info(fps="30", chunks_size="1000", total_frames="9"),
    "no rate": info(fps=None),
    "absurd numbers": info(fps=10**400, chunks_size=10**400, total_episodes=1e308, splits={"a": "0:" + "9" * 5000}),
    "tiny rate": info(fps=5e-324),
    "no features": info(features=None),
    "splits as a list": info(splits=["train"]),
    "unknown fields": info(data_path="data/{part}/{n}.parquet", video_path="videos/{camera}/{n}.mp4"),
    "absolute templates": info(data_path="/home/a/{episode_index}.parquet", video_path=7),
    "other padding": info(video_path="videos/{video_key}/chunk-{chunk_index:06d}/file-{file_index:06d}.mp4"),
    "saved on Windows": as_windows_saves,
    "entries as text": entries(lambda row: {k: v if k == "tasks" else str(v) for k, v in row.items()}),
    "absurd lengths": entries(lambda row: row | {"length": 1e300}),
    "no numbers": without("episode_index"),
    "no lengths": without("length"),
    "no video columns": without("videos/"),
    "no times": without("timestamp"),
    "all times zero": entries(lambda row: {k: 0.0 if "timestamp" in k else v for k, v in row.items()}),
    "no data columns": without("data/"),
    "no table of episodes": lambda root: [p.unlink() for p in root.glob("meta/episodes*/*/*")],
    "tasks by position": tasks_by_position,
    "damaged tasks": lambda root: next(root.glob("meta/tasks.*")).write_text("{"),
    "no episode column": without_episode_column,
}


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize("change", CHANGES)
def test_plain_meaning_opens(clean, tmp_path, version, change):
    root = shutil.copytree(clean[version], tmp_path / "set")
    CHANGES[change](root)
    dataset, _ = open_quietly(root)
    assert dataset.episodes.lengths.tolist() == [3, 2, 4]
    assert frame_numbers(dataset[:][CAMERA]).tolist() == list(range(9))
    assert dataset[[0, 3, 5]]["task"].tolist() == [*TASKS, TASKS[0]]
    assert frame_numbers(open_quietly(root, episodes=[1])[0][:][CAMERA]).tolist() == [3, 4]


def test_episodes_without_times_need_a_frame_for_each_row(tmp_path):
    write_lerobot(tmp_path, "v3.0", [3, 2])
    without("videos/")(tmp_path)
    set_video(tmp_path, 6, 30)
    with pytest.raises(ud.CorruptDataError, match="does not say where episodes 0, 1 begin"):
        ud.open_dataset(tmp_path)


def test_a_task_index_without_text_costs_only_the_task(tmp_path):
    write_lerobot(tmp_path, lengths=[3], camera=False)
    set_columns(tmp_path, task_index=[0, 7, 0])
    without("tasks")(tmp_path)
    dataset, said = open_quietly(tmp_path)
    assert "no text for task_index 7" in said and "task" not in dataset[:]
    assert "task_index 7" in str(ud.verify_dataset(tmp_path)[0])


PICTURE = {"bytes": encode_image(numbered_frames(1)[0]), "path": None}
KEPT = {
    "binary": ([b"\x01\x02", b"", b"\x03"], [[1, 2], [], [3]]),
    "ragged with the count of an even one": ([[1, 2], [3], [4, 5, 6]], [[1, 2], [3], [4, 5, 6]]),
    "empty lists": ([[1], [], [2]], [[1], [], [2]]),
    "null float": ([1.0, None, 2.0], [1, np.nan, 2]),
    "null vector": ([None, [1.0, None], [2.0, 3.0]], [[np.nan, np.nan], [1, np.nan], [2, 3]]),
}
AS_JSON = {
    "struct": [{"a": 1, "b": "✓"}, None, {"a": 2, "b": None}],
    "events": [[], [{"role": "user", "content": "stop"}], []],
    "words": [["a"], ["b", "c"], []],
}
LEFT_OUT = {
    "null integer": [1, None, 2],
    "null text": ["a", None, "b"],
    "only nulls": [None, None, None],
    "null picture": [PICTURE, None, PICTURE],
    "no picture": [{"bytes": b"RIFF", "path": "a.wav"}] * 3,
    "absent picture": pa.array([{"path": "a.png"}] * 3, pa.struct([("bytes", pa.binary()), ("path", pa.string())])),
    "uneven matrix": [[[1], [2, 3]], [[1]], [[2]]],
    "dates": pa.array([1, 2, 3], pa.timestamp("s")),
}


def with_odd_column(root, values):
    columns = write_lerobot(root, lengths=[3], camera=False)
    set_columns(root, odd=values)
    dataset, said = open_quietly(root)
    rows = dataset[:]
    assert rows["action"].tolist() == columns["action"].tolist()
    return rows, said


@pytest.mark.parametrize("kind", KEPT)
def test_odd_numbers_are_read(tmp_path, kind):
    values, expected = KEPT[kind]
    rows, said = with_odd_column(tmp_path, values)
    np.testing.assert_equal([row.tolist() for row in rows["odd"]], expected)
    assert ("NaN" in said) if "null" in kind else not said


@pytest.mark.parametrize("kind", AS_JSON)
def test_nested_values_are_json_text(tmp_path, kind):
    rows, said = with_odd_column(tmp_path, AS_JSON[kind])
    assert list(map(json.loads, rows["odd"])) == AS_JSON[kind] and not said


@pytest.mark.parametrize("kind", LEFT_OUT)
def test_an_odd_column_costs_only_itself(tmp_path, kind):
    rows, said = with_odd_column(tmp_path, LEFT_OUT[kind])
    assert "odd" not in rows and "'odd' is left out" in said
    with pytest.raises(ud.UniframeError, match="odd"):
        ud.open_dataset(tmp_path, keys="odd")


def test_a_column_whose_type_differs_between_files(tmp_path):
    write_lerobot(tmp_path, lengths=[1, 1], camera=False)
    for path, reward, odd in zip(sorted(tmp_path.glob("data/*/*")), [1, 0.5], [1, "a"], strict=True):
        pq.write_table(pq.read_table(path).append_column("reward", [[reward]]).append_column("odd", [[odd]]), path)
    dataset, said = open_quietly(tmp_path)
    assert dataset[:]["reward"].tolist() == [1, 0.5] and "'odd' is left out" in said


@pytest.mark.parametrize("name", ["episode_000001.parquet", "episode_000001.mp4", "tasks.jsonl"])
def test_a_fault_is_not_a_skipped_episode(clean, monkeypatch, name):
    from uniframe_data.files._source import SourceFile

    def at(path, at=SourceFile.at):
        if str(path).endswith(name):
            raise ud.ReadError("cannot be read: timed out", path)
        return at(path)

    monkeypatch.setattr(SourceFile, "at", staticmethod(at))
    with pytest.raises(ud.ReadError, match="timed out"):
        ud.open_dataset(clean["v2.1"], missing="skip")


def test_a_damaged_list_of_episodes_costs_only_itself(clean, tmp_path):
    root = shutil.copytree(clean["v2.1"], tmp_path / "set")
    path = root / "meta/episodes.jsonl"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.warns(ud.DataWarning, match=r"list of episodes is left out.*episodes\.jsonl"):
        dataset = ud.open_dataset(root)
    assert dataset.episodes.lengths.tolist() == [3, 2, 4]
    assert frame_numbers(dataset[:][CAMERA]).tolist() == list(range(9))


def test_shared_videos_need_their_list_of_episodes_whole(clean, tmp_path):
    root = shutil.copytree(clean["v3.0"], tmp_path / "set")
    path = root / "meta/episodes/chunk-000/file-000.parquet"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ud.CorruptDataError, match=r"episodes.*file-000\.parquet"):
        ud.open_dataset(root)


def test_rows_out_of_order_keep_their_frames_and_are_reported(clean, tmp_path):
    root = shutil.copytree(clean["v2.1"], tmp_path / "set")
    path = root / "data/chunk-000/episode_000000.parquet"
    pq.write_table(pq.read_table(path).take([2, 0, 1]), path)
    with pytest.warns(ud.DataWarning, match="frame_index goes backwards in episodes 0"):
        assert frame_numbers(ud.open_dataset(root)[:3][CAMERA]).tolist() == [2, 0, 1]
