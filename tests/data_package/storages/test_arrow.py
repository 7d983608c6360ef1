"""ArrowStorage over parquet and Arrow files as other programs write them."""

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from helpers import assert_same

import uniframe_data as ud


@pytest.fixture(params=[".parquet", ".arrow"])
def write(request, tmp_path):
    def write(table, name="table"):
        path = tmp_path / f"{name}{request.param}"
        (pq.write_table if request.param == ".parquet" else pyarrow.feather.write_feather)(pa.table(table), path)
        return path

    return write


def rows_of(storage):
    return ud.StorageBatch(storage)[:]


def test_a_tensor_column_keeps_its_shape(write):
    values = np.arange(24.0).reshape(4, 2, 3)
    path = write({"pose": pa.FixedShapeTensorArray.from_numpy_ndarray(values)})
    assert_same(rows_of(ud.ArrowStorage.open(path, "pose")), {"pose": values})


def test_a_permuted_tensor_costs_only_itself(write):
    kind = pa.fixed_shape_tensor(pa.int64(), [1, 2], permutation=[1, 0])
    path = write({"pose": pa.ExtensionArray.from_storage(kind, pa.array([[1, 2]], kind.storage_type)), "n": [7]})
    with pytest.warns(ud.DataWarning, match="'pose' is left out.*permuted"):
        assert_same(rows_of(ud.ArrowStorage.open(path)), {"n": np.array([7])})


def test_a_repeated_name_costs_only_itself(write):
    path = write(pa.table([[1], [2], [3]], names=["a", "a", "b"]))
    with pytest.warns(ud.DataWarning, match="'a' is left out.*several columns"):
        assert_same(rows_of(ud.ArrowStorage.open(path)), {"b": np.array([3])})


def test_a_column_that_some_files_lack_costs_only_itself(write):
    paths = [write({"a": [1], "b": [2]}, "first"), write({"a": [3], "c": [4]}, "second")]
    with pytest.warns(ud.DataWarning, match="'b' is left out.*second.*'c' is left out.*first"):
        assert_same(rows_of(ud.ArrowStorage.open(paths)), {"a": np.array([1, 3])})
    with pytest.raises(ud.CorruptDataError, match=r"second.*'b'"):
        ud.ArrowStorage.open(paths, ["b"])


def test_a_url_opens_as_its_path_does(write, tmp_path):
    path = write({"a": [[1, 2], [3, 4]]})
    url = f"memory://{tmp_path.name}/{path.name}"
    fsspec.filesystem("memory").pipe(url, path.read_bytes())
    try:
        assert_same(rows_of(ud.ArrowStorage.open(url)), {"a": np.array([[1, 2], [3, 4]])})
    finally:
        fsspec.filesystem("memory").rm(url)


def test_a_footer_that_counts_more_rows_than_there_are(tmp_path):
    path = tmp_path / "table.parquet"
    pq.write_table(pa.table({"a": np.zeros(1000)}), path)
    content = path.read_bytes()
    footer = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    thousand = b"\x16\xd0\x0f"  # A field of 64 bits in Thrift's compact encoding.
    assert thousand in content[footer:]
    path.write_bytes(content[:footer] + content[footer:].replace(thousand, b"\x16\xd0\x1f"))
    with pytest.raises(ud.CorruptDataError, match=r"table\.parquet"):
        rows_of(ud.ArrowStorage.open(path))
