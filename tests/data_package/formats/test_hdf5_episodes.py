"""Links as episodes and as keys, and the order of colours."""

import h5py
import numpy as np
import pytest
from helpers import decode_image, encode_image

import uniframe_data as ud
from uniframe_data.files._source import SourceFile


def write_index(folder, prefix):
    with h5py.File(folder / "index.h5", "w") as index:
        for number in range(3):
            with h5py.File(folder / f"{number}.part", "w") as part:
                part[f"{prefix}0/actions"] = np.full(2, number)
                part[f"{prefix}0"].attrs["day"] = number
            index[f"{prefix}{number}"] = h5py.ExternalLink(f"{number}.part", f"{prefix}0")
        index[f"{prefix}3"] = h5py.SoftLink(f"/{prefix}1")
    return folder / "index.h5"


@pytest.mark.parametrize(("prefix", "options"), [("runs/", {"episode_groups": "runs/*"}), ("data/demo_", {})])
def test_links_are_episodes(tmp_path, prefix, options):
    path = write_index(tmp_path, prefix)
    dataset = ud.open_dataset(path, **options)
    assert dataset[:]["actions"].tolist() == [0, 0, 1, 1, 2, 2, 1, 1]
    assert [dataset.episodes.metadata(number)["day"] for number in range(4)] == [0, 1, 2, 1]
    (tmp_path / "2.part").unlink()
    with pytest.raises(ud.MissingFileError, match=r"episodes 2 .*2\.part"):
        ud.open_dataset(path, **options)
    with pytest.warns(ud.DataWarning, match="skipped"):
        assert ud.open_dataset(path, missing="skip", **options)[:]["actions"].tolist() == [0, 0, 1, 1, 1, 1]


def test_a_link_in_a_remote_file_never_gives_another_episode(tmp_path):
    fsspec = pytest.importorskip("fsspec")
    fsspec.filesystem("memory").pipe("/links/index.h5", write_index(tmp_path, "runs/").read_bytes())
    with pytest.raises(ud.UnknownFormatError, match=r"episodes 0, 1, 2, 3 .*download the files"):
        ud.open_dataset("memory://links/index.h5", episode_groups="runs/*")


def test_an_odd_link_costs_its_key(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data/demo_0/actions"] = np.arange(3)
        file["data/demo_0/obs/loop"] = h5py.SoftLink("/data/demo_0")
        file["data/demo_0/itself"] = h5py.SoftLink("/data/demo_0/itself")
        file["data/demo_0/gone"] = h5py.ExternalLink("gone.h5", "x")
    with pytest.warns(ud.DataWarning, match=r"'gone' is left out.*gone\.h5.*'itself'.*'obs/loop'"):
        assert ud.open_dataset(tmp_path / "a.h5").keys() == ["actions"]


@pytest.mark.parametrize("suffix", ["npz", "h5"])
def test_a_file_that_may_not_be_read_is_not_skipped(tmp_path, monkeypatch, suffix):
    for number in range(3):
        if suffix == "npz":
            np.savez(tmp_path / f"{number}.npz", actions=np.ones((3, 2)))
        else:
            with h5py.File(tmp_path / f"{number}.h5", "w") as file:
                file["data/demo_0/actions"] = np.ones((3, 2))

    file_at = SourceFile.at

    def refuse_one(path):
        if str(path).endswith(f"1.{suffix}"):
            raise ud.ReadError("cannot be read: Permission denied", path)
        return file_at(path)

    monkeypatch.setattr(SourceFile, "at", staticmethod(refuse_one))
    with pytest.raises(ud.ReadError, match=rf"1\.{suffix}.*Permission denied"):
        ud.open_dataset(tmp_path, missing="skip")


@pytest.mark.parametrize(
    ("keys", "options", "is_swapped"),
    [
        (("observation/head/rgb", "joint_action/vector"), {}, True),
        (("observation/head/rgb", "joint_action/vector"), {"episode_groups": "/"}, True),
        (("data/demo_0/obs/rgb", "data/demo_0/actions"), {}, False),
        (("rgb", "actions"), {"episode_groups": "/"}, False),
        (("rgb", "actions"), {"episode_lengths": [1, 2]}, False),
    ],
)
def test_red_and_blue(tmp_path, keys, options, is_swapped):
    encoded = encode_image(np.full((8, 8, 3), (250, 100, 0), np.uint8), "JPEG")
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file[keys[0]] = np.array([encoded] * 3)
        file[keys[1]] = np.ones((3, 2))
    for given in ({}, {"swap_red_blue": True}, {"swap_red_blue": False}):
        dataset = ud.open_dataset(tmp_path, **options, **given)
        pixels = dataset[2]
        for name in next(key for key in dataset.keys() if key.endswith("rgb")).split("/"):
            pixels = pixels[name]
        order = -1 if given.get("swap_red_blue", is_swapped) else 1
        np.testing.assert_array_equal(pixels, decode_image(encoded)[..., ::order])


def test_the_unwritten_rows_of_a_torchrl_checkpoint_are_left_out(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"_storage_shape": [5, 2], "shift": 2, "is_full": False})
        for number, length in enumerate([2, 3, 1, 1, 3]):
            file[f"traj_{number}/done"] = np.zeros(length, bool)
            file[f"traj_{number}/action"] = np.full(length, number)
    assert ud.open_dataset(tmp_path)[:]["action"].tolist() == [0, 0, 2, 3]
