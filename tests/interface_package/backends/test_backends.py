import pickle

import ml_dtypes
import numpy as np
import pytest
from helpers import assert_same, host, objects, run_python, tree_map

import uniframe_data as ud
import uniframe_interface as ui

DTYPES = ["bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float16", "float64"]


def extremes(dtype):
    if dtype == "bool":
        return np.array([True, False, True, False])
    info = np.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
    return np.array([info.min, 0, 1, info.max], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_survive_every_operation(backend, dtype):
    compute, values = ui.get_backend(backend), extremes(dtype)
    array = compute.from_numpy(values.copy())
    assert compute.owns(array) and array.dtype == compute.dtype(dtype)
    assert_same(compute.to_numpy(array), values)
    assert_same(compute.gather({"a": (array,)}, np.array([3, 3, 0])), {"a": (values[[3, 3, 0]],)})
    assert_same(compute.concatenate([array, array]), np.concatenate([values, values]))
    assert_same(compute.scatter({"a": array}, np.array([0, 1]), {"a": values[2:]}), {"a": values[[2, 3, 2, 3]]})


def test_bfloat16_keeps_its_bits(backend):
    compute, values = ui.get_backend(backend), np.array([1.5, -3e38, 1e-38], ml_dtypes.bfloat16)
    array = compute.from_numpy(values)
    assert "bfloat16" in str(array.dtype) and array.dtype == compute.dtype("bfloat16")
    back = ud.from_arrays({"x": array}).to("numpy")[::-1]["x"]
    assert back.dtype == values.dtype and back.tobytes() == values[::-1].tobytes()


@pytest.mark.parametrize("array", [np.arange(6)[::-1], np.arange(6, dtype=">i4"), np.broadcast_to(3, 6), np.int16(4)])
def test_awkward_arrays_are_handed_over(backend, array):
    assert host(ui.get_backend(backend).convert(array)).tolist() == array.tolist()


def test_text_stays_a_numpy_object_array(backend):
    rows = ud.from_arrays({"task": np.array(["a", "bc"])}).to(backend)
    assert_same(rows[[1, 0]]["task"], objects(["bc", "a"]))
    assert type(rows[1]["task"]) is str


def test_torch_shares_memory_and_detaches():
    torch = pytest.importorskip("torch")
    array = np.zeros(3, np.float32)
    assert ui.get_backend("torch").from_numpy(array).data_ptr() == array.ctypes.data
    assert_same(ud.from_arrays(torch.ones(3, requires_grad=True)).to("numpy")[:], np.ones(3, np.float32))


def test_jax_adopts_a_large_read_without_a_copy():
    pytest.importorskip("jax")
    array = ud.from_arrays(np.ones((50, 100_000), np.uint8))[::2]
    assert ui.get_backend("jax").from_numpy(array).unsafe_buffer_pointer() == array.ctypes.data


def test_jax_without_x64_narrows_floats_and_refuses_large_integers():
    pytest.importorskip("jax")
    batch = ud.from_arrays({"x": np.array([0.1, 0.2]), "n": np.array([7, 2**40 + 5])}).to("jax")
    for _ in range(12):  # Also once the hand-over is compiled.
        assert_same(batch[:1], {"x": np.float32([0.1]), "n": np.int32([7])})
        with pytest.raises(ValueError, match=r"'n'.*1099511627781.*x64"):
            batch[1:]


@pytest.mark.parametrize(("name", "device"), [("numpy", "cuda"), ("torch", "warp"), ("jax", "warp"), ("tf", None)])
def test_unknown_names_and_devices(name, device):
    if device:
        pytest.importorskip(name)
    with pytest.raises(ValueError, match=device or name):
        ui.get_backend(name, device)


def test_backends_pickle_and_have_a_namespace(backend):
    compute = ui.get_backend(backend, "cpu")
    assert pickle.loads(pickle.dumps(compute)).device == compute.device
    assert float(compute.xp.sum(compute.from_numpy(np.arange(4.0)))) == 6


def test_no_framework_is_imported_until_it_is_asked_for():
    code = """
        import sys, numpy as np, uniframe_data as ud, uniframe_interface as ui
        ud.SliceStackBatch(ud.from_arrays({"a": np.arange(9)}), [0, 1])[:]
        [getattr(ud, name) for name in ud.__all__]
        ui.get_backend("numpy").xp.sum(np.ones(3))
        print(sorted({"torch", "jax", "av", "h5py", "pyarrow", "numba"} & set(sys.modules)))
    """
    assert run_python(code).strip() == "[]"


def test_xbarray_stays_whole_for_its_other_users():
    pytest.importorskip("torch")
    code = """
        import sys, uniframe_interface as ui
        ui.get_backend("numpy").xp, ui.get_backend("torch").xp
        print("jax" in sys.modules)
        import torch, xbarray
        print(xbarray.get_backend_from_tensor(torch.ones(1)).__name__)
    """
    assert run_python(code).split() == ["False", "PyTorchComputeBackend"]


class Boxed:
    def __init__(self, array):
        self.array = array


class BoxedBackend(ui.ComputeBackend):
    name = "boxed"

    def owns(self, array):
        return isinstance(array, Boxed)

    def from_numpy(self, array):
        return Boxed(array)

    def to_numpy(self, array):
        return array.array


VIEWS = {
    "plain": lambda batch: batch,
    "combined": lambda batch: ud.CombinedBatch([batch, batch]),
    "frames": lambda batch: ud.FrameStackBatch(batch, 2, pad="zero"),
    "slices": lambda batch: ud.SliceStackBatch(batch, {"a": [0, 1]}),
    "rows": lambda batch: batch.subset(rows=[4, 1, 2]),
    "episodes": lambda batch: batch.subset(episodes=[1]),
    "select": lambda batch: batch.select("a"),
    "exclude": lambda batch: batch.exclude("b"),
    "map": lambda batch: batch.map(lambda rows: {"a": rows["b"]}),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_every_view_reads_through_a_backend_of_ones_own(view):
    batch = ud.from_arrays({"a": np.arange(6), "b": np.arange(6.0)}, [2, 4])
    ours, plain = view(batch.to(BoxedBackend())), view(batch)
    for index in (1, slice(None), [[2], [0]]):
        assert_same(tree_map(lambda box: box.array, ours[index]), plain[index])
    assert_same(tree_map(lambda box: box.array, next(iter(ud.Loader(ours, 3, shuffle=False)))), plain[:3])


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_rows_on_a_gpu(name):
    pytest.importorskip(name)
    try:
        compute = ui.get_backend(name, "cuda")
    except ValueError:
        pytest.skip("no CUDA device")
    values = {"x": np.arange(12, dtype=np.float32), "depth": extremes("uint16").repeat(3)}
    on_device = ud.FrameStackBatch(ud.from_arrays(compute.convert(values), [5, 7]), 2, pad="zero")
    assert on_device[:]["x"].device == compute.device
    assert_same(on_device.to("numpy")[:], ud.FrameStackBatch(ud.from_arrays(values, [5, 7]), 2, pad="zero")[:])


def test_a_tensordict_counts_as_a_dict():
    torch, tensordict = pytest.importorskip("torch"), pytest.importorskip("tensordict")
    expected = {"arm": {"x": np.arange(6.0).reshape(3, 2)}, "n": np.arange(3)}
    rows = tensordict.TensorDict(tree_map(torch.tensor, expected), batch_size=[3])
    assert_same(ui.get_backend("numpy").convert(rows), expected)
    assert_same(ud.from_arrays(rows)[:], expected)
    batch = ud.from_arrays(tree_map(np.zeros_like, expected))
    batch[:] = rows
    assert_same(batch[:], expected)
    assert batch.space.contains(rows[0]) and not batch.space.contains(rows[0].exclude("n"))
