import json

import h5py
import numpy as np
import pytest
from helpers import assert_same, decode_image, encode_image, numbered_frames, objects, take

import uniframe_data as ud

NUMBERS, LENGTHS = [0, 2, 10], [5, 9, 4]
LAYOUTS = {
    "contiguous": {},
    "chunked": {"chunks": True},
    "gzip": {"compression": "gzip"},
    "shuffled": {"compression": "gzip", "shuffle": True},
    "lzf": {"compression": "lzf"},
    "checksummed": {"fletcher32": True},
}


def write_robomimic(path, **layout):
    count = sum(LENGTHS)
    columns = {
        "actions": np.random.default_rng(0).normal(size=(count, 7)),
        "dones": np.arange(count) % 3 == 0,
        "obs": {"image": numbered_frames(count), "joints": np.arange(count * 2, dtype=">f4").reshape(count, 2)},
    }
    with h5py.File(path, "w") as file:
        for number, start, length in zip(NUMBERS, np.cumsum([0, *LENGTHS]), LENGTHS, strict=False):
            demo, rows = file.create_group(f"data/demo_{number}"), take(columns, slice(start, start + length))
            demo.attrs.update(num_samples=length, ep_meta=json.dumps({"lang": f"task {number}"}))
            for key, values in [("actions", rows["actions"]), ("dones", rows["dones"]), *rows["obs"].items()]:
                demo.create_dataset(key if key in rows else f"obs/{key}", data=values, **layout)
            demo["initial_state"] = [[number]]
        file["mask/valid"] = np.array([b"demo_10", b"demo_0"])
    columns["obs"]["joints"] = columns["obs"]["joints"].astype(np.float32)
    return columns | {"task": objects(f"task {number}" for number in np.repeat(NUMBERS, LENGTHS))}


@pytest.mark.parametrize("name", ["robosuite_lift", "robosuite_wipe"])
def test_real_files_equal_h5py(real_data, name, backend):
    path = real_data / "robomimic_hdf5" / name / "demo.hdf5"
    dataset = ud.open_dataset(path, backend)
    with h5py.File(path) as file:
        demos = list(file["data"].values())
        expected = {key: np.concatenate([demo[key] for demo in demos]) for key in demos[0]}
        assert dataset.episodes.lengths.tolist() == [len(demo["actions"]) for demo in demos]
        assert dataset.episodes.metadata(0)["model_file"] == demos[0].attrs["model_file"]
    order = np.random.default_rng(0).permutation(len(dataset))
    assert_same(dataset[order], take(expected, order))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reads_in_any_order(tmp_path, layout):
    columns = write_robomimic(tmp_path / "a.hdf5", **LAYOUTS[layout])
    dataset, rows = ud.open_dataset(tmp_path / "a.hdf5"), np.random.default_rng(0).integers(0, 18, 50)
    assert dataset.episodes.lengths.tolist() == LENGTHS
    assert_same(dataset[rows], take(columns, rows))
    assert dataset.episodes.metadata(2)["initial_state"].tolist() == [[10]]
    assert_same(ud.open_dataset(tmp_path, split="valid")[:], take(columns, np.r_[0:5, 14:18]))


@pytest.mark.parametrize("form", ["variable", "padded", "strings"])
def test_jpeg_bytes(tmp_path, form):
    pictures = [encode_image(frame, "JPEG") for frame in numbered_frames(6)]
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file["data/demo_0/actions"], name = np.zeros((6, 2)), "data/demo_0/obs/image"
        if form == "variable":
            values = objects(np.frombuffer(picture, np.uint8) for picture in pictures)
            file.create_dataset(name, data=values, dtype=h5py.vlen_dtype(np.uint8))
        else:
            file[name] = np.array(pictures) if form == "strings" else np.array(pictures)[:, None].view(np.uint8)
    expected = np.stack(list(map(decode_image, pictures)))
    assert_same(ud.open_dataset(tmp_path / "a.hdf5")[[5, 0, 5, 2]]["obs"]["image"], expected[[5, 0, 5, 2]])


def test_a_key_that_some_demos_lack_is_reported(tmp_path):
    write_robomimic(path := tmp_path / "a.hdf5")
    with h5py.File(path, "r+") as file:
        del file["data/demo_2/obs/image"]
    with pytest.warns(ud.DataWarning, match=r"obs/image.*demo_2"):
        assert "obs/image" not in ud.open_dataset(path).keys()
    with pytest.raises(ud.CorruptDataError, match=r"obs/image.*demo_2"):
        ud.open_dataset(path, keys=["obs"])
    with pytest.warns(ud.DataWarning, match="skipped"):
        assert ud.open_dataset(path, keys=["obs"], missing="skip").episodes.lengths.tolist() == [5, 4]


def test_damage_is_named(tmp_path):
    write_robomimic(path := tmp_path / "a.hdf5", compression="gzip")
    with h5py.File(path) as file:
        offset = file["data/demo_2/obs/image"].id.get_chunk_info(0).byte_offset
    data = path.read_bytes()
    path.write_bytes(data[: offset + 20] + bytes(20) + data[offset + 40 :])
    with pytest.raises(ud.CorruptDataError, match=r"a\.hdf5.*obs/image.*damaged"):
        ud.open_dataset(path)[5]
    (tmp_path / "b.hdf5").write_bytes(data[: len(data) // 2])
    with pytest.raises(ud.CorruptDataError, match=r"b\.hdf5.*truncated"):
        ud.open_dataset(tmp_path / "b.hdf5")


@pytest.mark.parametrize("layout", ["contiguous", "gzip"])
def test_many_unsorted_repeated_indices(tmp_path, layout):
    values = np.random.default_rng(0).normal(size=(20_000, 5))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=values, **LAYOUTS[layout])
    rows = np.random.default_rng(1).integers(0, len(values), 100_000)
    assert_same(ud.StorageBatch(ud.HDF5Storage.open(tmp_path / "a.h5", "x"))[rows], values[rows])


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (None, ud.MissingFileError, "no such file"),
        (b"", ud.UnknownFormatError, "empty"),
        (b"hello, world", ud.UnknownFormatError, "unknown layout"),
        (b"version https://git-lfs.github.com/spec/v1\n", ud.MissingFileError, "git lfs pull"),
    ],
)
def test_what_is_no_dataset_says_so(tmp_path, content, error, message):
    if content is not None:
        (tmp_path / "a.hdf5").write_bytes(content)
    with pytest.raises(error, match=rf"a\.hdf5.*{message}"):
        ud.open_dataset(tmp_path / "a.hdf5")
