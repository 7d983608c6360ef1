import json
import pickle

import numpy as np
import pytest
from helpers import assert_same, objects, tree_map

import uniframe_data as ud
import uniframe_interface as ui

NUMERIC = [
    ui.BoxSpace(-1, 1, (2, 3), names=["x", "y", "z"], units="m"),
    ui.BoxSpace([0, -np.inf], [np.inf, 5], dtype="float64"),
    ui.BoxSpace(0, 255, (4, 4, 3), "uint8", kind="rgb"),
    ui.BoxSpace(None, None, (), "uint64"),
    ui.BoxSpace(None, None, 3, bool),
    ui.DiscreteSpace(5, start=-2),
    ui.MultiDiscreteSpace([[2, 3], [4, 5]], start=1),
    ui.MultiBinarySpace(4),
]
NESTED = ui.DictSpace({"a": NUMERIC[0], "b": ui.TupleSpace([NUMERIC[5], ui.DictSpace({"c": NUMERIC[7]})])})
SPACES = [*NUMERIC, NESTED, ui.TextSpace(), ui.RaggedSpace(ui.BoxSpace(0, 1, 3)), ui.BoxSpace(0, 1, 2, "bfloat16")]


@pytest.mark.parametrize("space", SPACES, ids=repr)
def test_samples_json_and_batching(space):
    assert all(space.contains(space.sample(seed)) for seed in range(10))
    assert not space.contains(None)
    assert_same(space.sample(3), space.sample(3))
    assert ui.Space.from_json(json.loads(json.dumps(space.to_json(), allow_nan=False))) == space
    assert pickle.loads(pickle.dumps(space)) == space and space.batched(2) != space
    rows = space.batched(4).sample(0)
    assert all(space.contains(tree_map(lambda array, row=row: array[row], rows)) for row in range(4))


@pytest.mark.parametrize(
    ("space", "outside"),
    [
        (ui.BoxSpace(0, 1, 2), [[0, 1.5], [0], [0, np.nan], "ab", [[0, 1]]]),
        (ui.DiscreteSpace(3), [3, -1, 1.5, [1]]),
        (ui.MultiBinarySpace(2), [[0, 2], [256, 0]]),
        (ui.TextSpace(), [b"a", 3, ["a"]]),
        (ui.RaggedSpace(ui.BoxSpace(0, 1, 2)), [np.zeros((3, 3)), np.full((1, 2), 2.0), 0.5]),
        (ui.DictSpace({"a": ui.DiscreteSpace(2)}), [{}, {"a": 0, "b": 0}, (0,)]),
    ],
)
def test_what_is_not_contained(space, outside):
    assert [space.contains(value) for value in outside] == [False] * len(outside)


def test_flatten_and_back(backend):
    rows = NESTED.batched(5, 2).sample(0)
    expected = np.concatenate([rows["a"].reshape(5, 2, 6), rows["b"][0][..., None], rows["b"][1]["c"]], -1)
    flat = NESTED.flatten(ui.get_backend(backend).convert(rows))
    assert_same(flat, expected)
    assert_same(NESTED.unflatten(flat), rows)
    assert NESTED.flat_space.contains(flat[0, 0])


def test_any_batch_reads_as_flat_vectors(backend):
    batch = ud.from_arrays({"a": np.arange(6.0).reshape(3, 2), "b": np.float32([7, 8, 9])}).to(backend)
    assert_same(batch.map(ui.Flatten())[[2, 0]], np.array([[4.0, 5, 9], [0, 1, 7]]))


def test_flattening_never_loses_a_value_in_silence():
    space = ui.DictSpace({"id": ui.BoxSpace(dtype="int64"), "x": ui.BoxSpace()})
    with pytest.raises(ValueError, match="'id'"):
        space.flatten({"id": 2**60 + 1, "x": np.float32(0)})
    with pytest.raises(ValueError, match=r"'task'.*exclude"):
        ui.DictSpace({"task": ui.TextSpace()}).flatten({"task": "a"})


def test_inference_guesses_nothing():
    example = {"picture": np.zeros((64, 64, 3), np.uint8), "pair": (1, "text"), "x": 0.5}
    pair = ui.TupleSpace([ui.BoxSpace(dtype="int64"), ui.TextSpace()])
    expected = {"picture": ui.BoxSpace(0, 255, (64, 64, 3), "uint8"), "pair": pair, "x": ui.BoxSpace(dtype="float64")}
    assert ui.infer_space(example) == ui.DictSpace(expected)
    clouds = objects([np.zeros((2, 3), np.float32), np.zeros((5, 3), np.float32)])
    assert ui.infer_space(clouds, batched=True) == ui.RaggedSpace(ui.BoxSpace(shape=3))
    with pytest.raises(TypeError, match="'a/b'"):
        ui.infer_space({"a": {"b": None}})


@pytest.mark.parametrize("data", [{}, {"type": "os.system"}, {"type": "box"}, {"type": "dict", "spaces": 3}])
def test_bad_json_is_a_value_error(data):
    with pytest.raises(ValueError, match="space"):
        ui.Space.from_json(data)
