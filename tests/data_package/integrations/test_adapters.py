"""torch's and Hugging Face's datasets."""

import pickle

import numpy as np
import pytest
from helpers import assert_same, numbered_frames, objects, take, tree_map

import uniframe_data as ud

torch, datasets = pytest.importorskip("torch"), pytest.importorskip("datasets")

from uniframe_data.integrations.huggingface import from_hf_dataset, to_hf_dataset  # noqa: E402
from uniframe_data.integrations.torch import as_torch_dataset, from_torch_dataset  # noqa: E402

COUNT = 20
DTYPES = ("uint8", "uint16", "float16", "int64", "float64", "bool")


def numbers():
    values = np.arange(COUNT * 6).reshape(COUNT, 2, 3) * 500
    return {"row": np.arange(COUNT), "obs": {name: values.astype(name) for name in DTYPES}, "flat": values[:, 0] / 7}


def everything():
    clouds = objects(np.ones((row % 4, 3), np.float32) * row for row in range(COUNT))
    return numbers() | {
        "task": objects(f"t{row}" for row in range(COUNT)),
        "cloud": clouds,
        "cam": numbered_frames(COUNT),
    }


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_a_stock_dataloader(context):
    dataset = as_torch_dataset(ud.from_arrays(numbers() | {"task": everything()["task"]}))
    loader = torch.utils.data.DataLoader(
        dataset, 8, True, num_workers=2 * bool(context), multiprocessing_context=context
    )
    seen = []
    for rows in loader:
        seen += (chosen := rows["row"].tolist())
        assert rows.pop("task") == [f"t{row}" for row in chosen] and type(rows) is dict
        assert_same(rows, take(numbers(), chosen))
    assert sorted(seen) == list(range(COUNT))


def test_distributed_samplers_subsets_and_collates_of_ones_own():
    data, dataset = torch.utils.data, as_torch_dataset(ud.from_arrays(numbers()))
    loaders = [data.DataLoader(dataset, 4, sampler=data.DistributedSampler(dataset, 2, rank)) for rank in (0, 1)]
    assert sorted(row for loader in loaders for rows in loader for row in rows["row"].tolist()) == list(range(COUNT))

    def collate(rows):
        rows[0]["row"] = torch.tensor(-1)
        return data.default_collate(rows[::-1])

    assert next(iter(data.DataLoader(data.Subset(dataset, [5, 6, 9]), 3, collate_fn=collate)))["row"].tolist() == [
        9,
        6,
        -1,
    ]
    assert next(iter(data.DataLoader(dataset + dataset, 30)))["row"][-1] == 9


def test_from_torch_dataset():
    items = [{"x": torch.full((2,), row), "pair": (row / 2, f"t{row}")} for row in range(6)]
    batch = from_torch_dataset(items, [2, 4])
    assert_same(ud.FrameStackBatch(batch, 2)[[2, 5]]["x"][..., 0], np.array([[2, 2], [4, 5]]))
    assert batch[3]["pair"][1] == "t3" and batch[[]]["x"].shape == (0, 2)
    assert from_torch_dataset(torch.utils.data.TensorDataset(torch.arange(3), torch.ones(3)))[2][0] == 2
    items[4]["x"] = torch.ones(3)
    with pytest.raises(ValueError, match=r"item 4.*'x' has shape"):
        batch[4]


def test_to_hf_dataset_and_back(tmp_path):
    rows = everything()
    theirs = to_hf_dataset(ud.from_arrays(rows), tmp_path / "a.arrow", images="cam")
    features = theirs.features
    assert features["obs"]["uint16"] == datasets.Array2D((2, 3), "uint16") and features["cam"] == datasets.Image()
    assert features["flat"] == datasets.List(datasets.Value("float64"), 3) and features["task"] == datasets.Value(
        "string"
    )
    row = theirs[7]
    assert (row["task"], row["cloud"], row["obs"]["uint16"]) == ("t7", [[7] * 3] * 3, rows["obs"]["uint16"][7].tolist())
    assert_same(np.asarray(row["cam"]), rows["cam"][7])
    for batch in (from_hf_dataset(theirs), pickle.loads(pickle.dumps(from_hf_dataset(theirs)))):
        assert_same(batch[::-1], take(rows, slice(None, None, -1)))
    assert isinstance(to_hf_dataset(ud.from_arrays(rows)).features["cam"], datasets.Array3D)


def test_from_hf_dataset_honours_select_shuffle_and_filter(backend):
    plain = {"row": np.arange(COUNT), "episode_index": np.arange(COUNT) // 8, "x": numbers()["obs"]["float64"]}
    whole = datasets.Dataset.from_dict(tree_map(np.ndarray.tolist, plain))
    whole = datasets.concatenate_datasets([whole.select(range(7)), whole.select(range(7, COUNT))])
    assert from_hf_dataset(whole).episodes.lengths.tolist() == [8, 8, 4]
    for theirs in (whole.select(range(3, 9)), whole.shuffle(0).filter(lambda row: row["row"] % 3).select([5, 1, 1])):
        assert_same(from_hf_dataset(theirs, backend)[:], take(plain, list(theirs["row"])))


def test_what_has_no_array_is_reported():
    theirs = datasets.Dataset.from_dict({"x": [1.0, None], "words": [["a"], ["a", "b"]]})
    with pytest.warns(ud.DataWarning, match="'words' is left out"):
        batch = from_hf_dataset(theirs)
    assert batch[0]["x"] == 1
    with pytest.raises(ud.CorruptDataError, match=r"'x'.*null"):
        batch[1]
