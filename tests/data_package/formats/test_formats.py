"""What every foreign format promises, and the traps of each."""

import hashlib
import json
import os
import pickle
import shutil

import foreign
import h5py
import numpy as np
import pytest
from foreign import EPISODES, FORMATS, IS_LAST, LENGTHS, NOW, TOTAL, floats, put
from helpers import FIXTURES, assert_same, edit_json, encode_image, numbered_frames, run_python, take

import uniframe_data as ud


def digest(folder):
    return {path: path.is_file() and hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*")}


@pytest.mark.parametrize("name", FORMATS)
def test_it_opens_with_no_arguments_and_is_left_as_it_was(tmp_path, name):
    folder = tmp_path / "my data ü"
    folder.mkdir()
    path, rows, _ = FORMATS[name](folder)
    for directory in [folder, *(entry for entry in folder.rglob("*") if entry.is_dir())]:
        for stray in [".DS_Store", *(f"._{entry.name}" for entry in directory.iterdir())]:
            (directory / stray).write_bytes(b"\0\5\x16\7")
        directory.chmod(0o555)
    before, dataset = digest(folder), ud.open_dataset(path)
    assert dataset.metadata["format"] == name.split("-")[0] and dataset.episodes.lengths.tolist() == LENGTHS
    order = np.random.default_rng(0).integers(TOTAL, size=30)
    for batch in (dataset, pickle.loads(pickle.dumps(dataset)), dataset.cache()):
        assert_same(batch[order], take(rows, order))
    assert_same(
        ud.open_dataset(path, episodes=[2, 0], format=dataset.metadata["format"])[:], take(rows, np.r_[8:14, 0:5])
    )
    assert isinstance(dataset.episodes.metadata(2), dict) and ud.verify_dataset(path) == []
    assert digest(folder) == before


@pytest.mark.parametrize("name", FORMATS)
def test_links_as_in_the_cache_of_the_hub_and_byte_order_marks(tmp_path, name):
    (folder := tmp_path / "snapshot").mkdir()
    path, rows, _ = FORMATS[name](folder)
    for number, file in enumerate([file for file in folder.rglob("*") if file.is_file()]):
        if file.suffix == ".json" or file.name == ".zarray":
            file.write_bytes(b"\xef\xbb\xbf\r\n" + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n\r\n")
        file.symlink_to(os.path.relpath(shutil.move(file, tmp_path / f"blob{number}"), file.parent))
    assert_same(ud.open_dataset(path)[:], rows)


@pytest.mark.parametrize("damage", ["cut", "pointer", "link"])
@pytest.mark.parametrize(
    "name", ["aloha", "robomimic-tree", "roboset", "minari-arrow", "npz", "images", "video", "rlds"]
)
def test_half_downloaded(tmp_path, name, damage):
    path, rows, last = FORMATS[name](tmp_path)
    content = last.read_bytes()
    if damage == "link":
        last.unlink()
        last.symlink_to("nowhere")
    else:
        last.write_bytes(
            content[: len(content) // 2 * (name != "images")]
            if damage == "cut"
            else b"version https://git-lfs.github.com/spec/v1\n"
        )
    with pytest.raises(ud.UniframeError, match=r"episodes \[?2\]? are incomplete") as caught:
        ud.open_dataset(path)
    assert last.name in str(caught.value)
    with pytest.warns(ud.DataWarning, match="skipped") as warned:
        assert_same(ud.open_dataset(path, missing="skip")[:], take(rows, slice(8)))
    assert len(warned) == 1
    assert_same(ud.open_dataset(path, episodes=[1])[:], take(rows, EPISODES[1]))


@pytest.mark.parametrize(("name", "key", "width"), [("maniskill", "agent", 5), ("npz", None, 3), ("roboset", None, 4)])
def test_the_last_observation_is_the_next_one(tmp_path, name, key, width):
    (folder := tmp_path / "source").mkdir()
    dataset = ud.open_dataset(FORMATS[name](folder)[0])
    ud.convert_dataset(dataset, tmp_path / "native")
    native, expected = ud.open_dataset(tmp_path / "native"), floats(width, TOTAL + 3)[NOW + 1]
    for batch in (dataset, dataset.cache(), native, ud.CombinedBatch([native]).subset(episodes=[0, 1, 2])):
        following = batch.transitions(reward=None if name != "npz" else 0)[:]["next_obs"]
        following = following[key] if key else following
        np.testing.assert_array_equal(following, expected.astype(following.dtype))
    assert native.episodes.metadata(0).keys() == dataset.episodes.metadata(0).keys()


def test_roboset_rewards_are_shifted(tmp_path):
    rows = ud.open_dataset(foreign.roboset(tmp_path)[0]).transitions()[:]
    assert rows["reward"].tolist() == ((NOW + 1) / 2).tolist() and np.isfinite(rows["action"]).all()
    assert np.flatnonzero(rows["terminated"]).tolist() == [13] and np.flatnonzero(rows["truncated"]).tolist() == [4, 7]


def test_a_flat_file_never_takes_the_next_observation_from_another_episode(tmp_path):
    dataset = ud.open_dataset(foreign.d4rl(tmp_path)[0])
    with pytest.warns(ud.DataWarning, match="left out"):
        rows = dataset.transitions()[:]
    assert_same(rows["next_obs"], floats(4)[np.flatnonzero(~IS_LAST) + 1])
    kept = dataset.transitions(keep_terminal=True)[4]
    assert kept["terminated"] and not kept["next_obs"].any() and dataset.metadata["metadata/weights"].shape == (2, 2)


def test_rlds_splits_metadata_and_transitions(tmp_path):
    path, rows, last = foreign.rlds(tmp_path)
    dataset = ud.open_dataset(path)
    assert dataset.episodes.metadata(2) == {"episode_id": -2, "task": "place"}
    assert len(ud.open_dataset(path, split="val")) == 6
    steps, found = np.flatnonzero(~IS_LAST), dataset.transitions()[:]
    assert_same(found["next_obs"], take(rows["observation"], steps + 1))
    assert np.flatnonzero(found["terminated"]).tolist() == [3] and np.flatnonzero(found["truncated"]).tolist() == [
        5,
        10,
    ]
    content = bytearray(last.read_bytes())
    content[content.index(rows["observation"]["state"][9].tobytes())] ^= 1
    last.write_bytes(content)
    with pytest.raises(ud.CorruptDataError, match="record at byte 0 is damaged"):
        ud.open_dataset(path)
    last.unlink()
    with pytest.warns(ud.DataWarning, match="split 'val' has no files"):
        assert len(ud.open_dataset(path)) == 8


def test_tensordict_transitions_and_a_file_that_is_cut_short(tmp_path):
    path, rows, _ = foreign.tensordict(tmp_path)
    found = ud.open_dataset(path).transitions()[:]
    assert_same((found["next_obs"], found["reward"]), (rows["next"]["observation"], rows["next"]["reward"][:, 0]))
    os.truncate(path / "action.memmap", 8 * 9)
    with pytest.raises(ud.CorruptDataError, match=r"episodes 2 .*action\.memmap"):
        ud.open_dataset(path)
    with pytest.warns(ud.DataWarning, match="skipped"):
        assert_same(ud.open_dataset(path, missing="skip")[:], take(rows, slice(8)))


@pytest.mark.parametrize("name", ["ring", "envs", "partial-envs", "trajectories"])
def test_buffers_that_torchrl_dumped(tmp_path, name):
    """scripts/write_torchrl_fixture.py wrote them. A step's number is 100 times its env, plus its time."""
    shutil.unpack_archive(FIXTURES / "torchrl.zip", tmp_path)
    expected = {
        "ring": [[3, 4], [5, 6, 7, 8, 9], [10, 11, 12]],
        "envs": [[3, 4], [5, 6, 7], [103, 104], [105, 106, 107]],
        "partial-envs": [[0, 1, 2], [100, 101, 102]],
        "trajectories": [[0, 1, 2], [100, 101, 102]],
    }[name]
    dataset = ud.open_dataset(tmp_path / name)
    assert [dataset.episode(n)[:]["number"].tolist() for n in range(len(dataset.episodes))] == expected


def test_any_hdf5_file_opens_given_its_groups_or_its_flags(tmp_path):
    with h5py.File(tmp_path / "groups.h5", "w") as file:
        for number, span in zip(foreign.NUMBERS, EPISODES, strict=True):
            put(file.create_group(f"runs/run{number}"), {"u": floats(2)[span], "gain": np.array(number)})
    with pytest.raises(ud.UnknownFormatError, match=r"groups\.h5.*runs.*episode_groups=.*end_flags="):
        ud.open_dataset(tmp_path / "groups.h5")
    dataset = ud.open_dataset(tmp_path / "groups.h5", episode_groups="runs/*")
    assert_same(dataset[:], {"u": floats(2)})
    assert dataset.episodes.metadata(2) == {"name": "run10", "gain": 10}
    with h5py.File(tmp_path / "flags.h5", "w") as file:
        put(file, {"u": floats(2), "stop": IS_LAST.astype(float)})
    assert ud.open_dataset(tmp_path / "flags.h5", end_flags="stop").episodes.lengths.tolist() == LENGTHS
    limited = ud.open_dataset(tmp_path / "flags.h5", end_flags="stop", max_episode_steps=3)
    assert limited.episodes.lengths.tolist() == [3, 2, 3, 3, 3]
    with pytest.raises(TypeError, match="swap_red_blue"):
        ud.open_dataset(tmp_path / "flags.h5", end_flags="stop", swap_red_blue=False)


def test_metadata_and_options_of_episode_files(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
    (path, rows, _), (other, _, _) = foreign.aloha(tmp_path / "a"), foreign.rollouts(tmp_path / "b")
    plain = ud.open_dataset(path, swap_red_blue=False)[0]["observations"]["images"]["top"]
    assert_same(plain, rows["observations"]["images"]["top"][0, ..., ::-1])
    assert ud.open_dataset(other).filter_episodes(success=False).episodes.metadata(0)["file"] == "episode_2.hdf5"
    with pytest.raises(ud.UnknownFormatError, match="rollouts layout, not aloha"):
        ud.open_dataset(tmp_path)
    with h5py.File(other / "episode_2.hdf5", "a") as file:
        del file["primary_images_jpeg"], file["proprio"]
        file["primary_images"] = numbered_frames(3, 900)
    with pytest.warns(ud.DataWarning, match=r"'proprio' is left out, because episode_2\.hdf5 lacks"):
        assert_same(ud.open_dataset(other)[5:8]["primary_images"], numbered_frames(3, 900))


def test_zarr_chunks_that_are_missing_and_codecs_that_are(tmp_path):
    path, rows, _ = FORMATS["zarr-2"](tmp_path)
    (path / "data/img/6.0.0.0").unlink()
    with pytest.raises(ud.MissingFileError, match=r"episodes 2 .*6\.0\.0\.0.*fill_missing_chunks"):
        ud.open_dataset(path)
    with pytest.warns(ud.DataWarning, match="skipped"):
        assert_same(ud.open_dataset(path, missing="skip")[:], take(rows, slice(8)))
    assert not ud.open_dataset(path, fill_missing_chunks=True)[12]["img"].any()
    for codec, message in (
        ("imagecodecs_unheard", "install the package imagecodecs"),
        ("pickle", "could run any code"),
    ):
        edit_json(path / "data/img/.zarray", lambda array, codec=codec: array.update(compressor={"id": codec}))
        dataset = ud.open_dataset(path, episodes=[0])
        assert_same(dataset.exclude("img")[0]["action"], rows["action"][0])
        with pytest.raises(ud.UnknownFormatError, match=rf"'img'.*{message}"):
            dataset[0]


def test_a_zarr_shard_whose_index_names_another_chunk(tmp_path):
    path, _, _ = FORMATS["zarr-3-shards"](tmp_path)
    data = bytearray((shard := path / "data/img/c/0/0/0/0").read_bytes())
    data[-68:-52] = data[-52:-36]  # Four entries of 16 bytes, then the checksum.
    shard.write_bytes(data)
    with pytest.raises(ud.CorruptDataError, match=r"c/0/0/0/0.*checksum"):
        ud.open_dataset(path)[0]


def test_zarr_chunks_that_are_image_files(tmp_path):
    imagecodecs, (path, rows, _) = pytest.importorskip("imagecodecs"), FORMATS["zarr-2"](tmp_path)
    codec = {"id": "imagecodecs_jpegxl", "level": 99, "numthreads": 1}
    edit_json(path / "data/img/.zarray", lambda array: array.update(compressor=codec, chunks=[1, 48, 96, 3], order="C"))
    for row, frame in enumerate(rows["img"]):
        (path / f"data/img/{row}.0.0.0").write_bytes(imagecodecs.jpegxl_encode(frame, lossless=True))
    assert_same(ud.open_dataset(path)[:], rows)


@pytest.mark.parametrize(
    ("names", "keys", "lengths"),
    [
        (["9.png", "10.png"], ["image"], [2]),
        (["cam0_001.png", "cam0_002.png", "cam1_001.png", "cam1_002.png"], ["cam0", "cam1"], [2]),
        (["rgb/frame_1.png", "depth/frame_1.png"], ["depth", "rgb"], [1]),
        (["pick/images/1.png", "pick/images/2.png", "place/images/1.png"], ["image"], [2, 1]),
        (["top/ep1/1.png", "top/ep2/1.png", "wrist/ep1/1.png", "wrist/ep2/1.png"], ["top", "wrist"], [1, 1]),
    ],
)
def test_names_of_pictures(tmp_path, names, keys, lengths):
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(encode_image(numbered_frames(1)[0]))
    dataset = ud.open_dataset(tmp_path)
    assert (dataset.keys(), dataset.episodes.lengths.tolist()) == (keys, lengths)


def test_a_folder_of_several_datasets_names_them(tmp_path):
    for name in ("one", "two"):
        foreign.rlds(tmp_path / name)
    with pytest.raises(ud.UnknownFormatError, match=r"several datasets \(one/sample/1.0.0, two/sample/1.0.0\)"):
        ud.open_dataset(tmp_path)


def test_a_format_from_an_entry_point(tmp_path, monkeypatch):
    (info := tmp_path / "tables-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: tables\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[uniframe.formats]\ntable = table_format\n")
    (tmp_path / "table_format.py").write_text(
        "import json, numpy, uniframe_data\n"
        "detect = lambda path: path.suffix == '.table'\n"
        "open = lambda path: uniframe_data.from_arrays({'a': numpy.array(json.loads(path.read_text()))}, [1, 2])\n"
    )
    (tmp_path / "x.table").write_text(json.dumps([4, 5, 6]))
    monkeypatch.syspath_prepend(tmp_path)
    dataset = ud.open_dataset(tmp_path / "x.table", episodes=[1])
    assert (dataset.metadata["format"], dataset[:]["a"].tolist()) == ("table", [5, 6])


def test_a_missing_package_names_its_extra(tmp_path):
    code = """
        import sys, uniframe_data as ud
        sys.modules["numcodecs"] = None
        try:
            ud.open_dataset(sys.argv[1])
        except ImportError as error:
            print(error)
    """
    assert "pip install 'uniframe[zarr]'" in run_python(code, FORMATS["zarr-2"](tmp_path)[0])


def test_a_process_that_has_read_hdf5_metadata_exits_cleanly(tmp_path):
    code = "import sys, uniframe_data as ud; print(ud.open_dataset(sys.argv[1]).episodes.metadata(1)['success'])"
    assert run_python(code, foreign.rollouts(tmp_path)[0]) == "False\n"


def test_cached_keys_need_no_files_and_stay_compressed(tmp_path):
    with ud.DatasetWriter(tmp_path / "a", storage={"video": "video", "png": "image", "zstd": "compressed"}) as writer:
        for first in (0, 300):
            writer.add_episode(dict.fromkeys(("video", "png", "zstd"), numbered_frames(300, first)))
    windows = ud.FrameStackBatch(ud.open_dataset(tmp_path / "a").subset(rows=slice(5, 590)), 2)
    expected, cached = windows[::7], windows.cache()
    shutil.rmtree(tmp_path / "a")
    assert_same(cached[::7], expected)
    assert_same([cached[row]["video"] for row in range(40)][35], expected["video"][5])
    held = cached.read_node.parent.sources["video",].node.storage.parts_by_path
    assert all(part.count_stored_bytes(np.arange(585)) < 585 * 48 * 96 * 3 / 4 for part in held.values())
