"""Storages by themselves, beyond what the conformance suite covers."""

import ml_dtypes
import numpy as np
import pytest
from helpers import assert_same, numbered_frames, objects

import uniframe_data as ud
import uniframe_interface as ui


def filled(kind, rows, path=None, **options):
    storage = kind.create(ui.infer_space(rows, batched=True), path, **options)
    storage.append(rows)
    storage.flush()
    return storage


@pytest.mark.parametrize("dtype", [bool, "uint16", "float16", ml_dtypes.bfloat16, "int64", "complex64"])
@pytest.mark.parametrize("kind", [ud.TensorStorage, ud.CompressedStorage])
def test_any_dtype(tmp_path, kind, dtype):
    rows = np.arange(24).reshape(4, 2, 3).astype(dtype)
    filled(kind, rows, tmp_path)
    assert_same(ud.StorageBatch(kind.load(tmp_path))[::-1], rows[::-1])


@pytest.mark.parametrize("kind", [ud.TensorStorage, ud.HDF5Storage, ud.CompressedStorage, ud.ImageStorage])
def test_overwriting_through_views_reaches_the_files(tmp_path, kind):
    frames = numbered_frames(8)
    storages = [filled(kind, {"cam": half}, tmp_path / str(n)) for n, half in enumerate(np.split(frames, 2))]
    view = ud.CombinedBatch(map(ud.StorageBatch, storages)).subset(rows=[6, 1, 2])
    view[:2] = {"cam": frames[[0, 7]]}
    for storage in storages:
        storage.flush()
    loaded = ud.CombinedBatch(ud.StorageBatch(kind.load(tmp_path / name)) for name in "01")
    assert_same(loaded[:]["cam"], frames[[0, 7, 2, 3, 4, 5, 0, 7]])


def test_a_dict_of_storages_refuses_a_row_whole(tmp_path):
    depth = ud.VideoStorage.create(ui.BoxSpace(0, 9, (4, 4)), tmp_path, depth_range=(0, 1))
    store = ud.DictStorage({"n": ud.TensorStorage.create(ui.DiscreteSpace(9)), "depth": depth})
    with pytest.raises(ValueError, match=r"'depth'.*outside"):
        store.append({"n": [1], "depth": np.full((1, 4, 4), 5.0)})
    store.append({"n": [2], "depth": np.ones((1, 4, 4))})
    assert ud.StorageBatch(store)[:]["n"].tolist() == [2]


def test_only_flushed_rows_are_loaded(tmp_path):
    filled(ud.TensorStorage, np.arange(3), tmp_path).append(np.array([7, 8]))
    loaded = ud.TensorStorage.load(tmp_path)
    loaded.append(np.array([9]))
    assert ud.StorageBatch(loaded)[:].tolist() == np.load(tmp_path / "rows.npy").tolist() == [0, 1, 2, 9]
    with pytest.raises(FileExistsError):
        ud.TensorStorage.create(loaded.space, tmp_path)
    with pytest.raises(ud.UnknownFormatError, match="tensor storage"):
        ud.VideoStorage.load(tmp_path)


def test_objects_load_only_with_permission(tmp_path):
    storage = ud.ObjectStorage.create(path=tmp_path)
    storage.append(objects([lambda x: x + 1, {1, 2}]))
    storage.flush()
    with pytest.raises(ud.UniframeError, match="allow_pickle"):
        ud.ObjectStorage.load(tmp_path)
    function, members = ud.StorageBatch(ud.ObjectStorage.load(tmp_path, allow_pickle=True))[:]
    assert function(1) == 2 and members == {1, 2}


def test_transformed_storages_read_back_in_their_own_space(tmp_path):
    space, rows = ui.BoxSpace(-1, 1, (8, 8, 1)), np.linspace(-1, 1, 192, dtype=np.float32).reshape(3, 8, 8, 1)
    storage = ud.TransformedStorage.create(space, tmp_path, transform=ui.Rescale(0, 255, "uint8"), storage="image")
    storage.append(rows)
    with pytest.raises(ValueError, match="cannot hold"):
        storage.append(rows * 2)
    storage.flush()
    loaded = ud.StorageBatch(ud.TransformedStorage.load(tmp_path))
    assert loaded.space == space and np.abs(loaded[:] - rows).max() <= 1.001 / 255

    small = filled(ud.TransformedStorage, numbered_frames(2), transform=ui.Resize((24, 48)))
    assert np.abs(ud.StorageBatch(small)[:].astype(int) - numbered_frames(2)).mean() < 12


def test_an_npz_with_pickles_is_not_run(tmp_path):
    np.savez(tmp_path / "a.npz", rows=objects([{}]))
    with pytest.raises(ud.UnknownFormatError, match="pickled"):
        ud.CompressedStorage.load(tmp_path / "a.npz")
