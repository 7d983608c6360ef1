"""HDF5 datasets of every layout read as h5py reads them, and never as bytes that they do not hold."""

import ctypes
import os
import pickle
import random
import shutil

import h5py
import numpy as np
import pytest
from helpers import encode_image, numbered_frames

import uniframe_data as ud
from uniframe_data.files._source import SourceFile
from uniframe_data.storages.hdf5._chunks import chunk_index
from uniframe_data.storages.hdf5._file import describe, opened
from uniframe_data.storages.hdf5._rows import DatasetRows

VALUES = np.arange(1, 25, dtype=np.float32).reshape(6, 4)
DTYPES = ["u1", "<i2", ">i2", "<u4", "<i8", "<f2", "<f4", ">f4", ">f8", "?", "<c8"]
FILTERS = [
    {},
    {"compression": "gzip"},
    {"shuffle": True},
    {"compression": "gzip", "shuffle": True},
    {"compression": "lzf"},
    {"compression": "gzip", "fletcher32": True},
]


def read(path, name="x", rows=slice(None)):
    return ud.StorageBatch(ud.HDF5Storage.open(path, name))[rows]


def described(path, name="x"):
    file = SourceFile.at(path)
    with opened(file) as root:
        return describe(file, root, name, root[name].id)


def write_generated(file, name, rng):
    shape = tuple(rng.randint(1, 7) for _ in range(rng.randint(1, 4)))
    dtype = np.dtype(rng.choice(DTYPES))
    values = (
        np.random.default_rng(rng.getrandbits(32)).integers(0, 2 if dtype.kind == "b" else 100, shape).astype(dtype)
    )
    options = {"fillvalue": dtype.type(1)} if rng.random() < 0.3 and dtype.kind != "c" else {}
    if rng.random() < 0.8:
        options["chunks"] = tuple(rng.randint(1, size) for size in shape)
        options["maxshape"] = tuple(rng.choice([size, size, size + 5, None]) for size in shape)
        options |= rng.choice(FILTERS)
    elif rng.random() < 0.3:
        options["dcpl"] = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        options["dcpl"].set_layout(h5py.h5d.COMPACT)
    if rng.random() < 0.2 and "dcpl" not in options:
        options["dcpl"] = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        options["dcpl"].set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    dataset = file.create_dataset(name, shape, dtype, **options)
    written = rng.choice([shape[0]] * 4 + [0, shape[0] // 2])
    dataset[:written] = values[:written]
    if dataset.chunks and rng.random() < 0.2:
        dataset.resize([rng.randint(1, limit or 9) for limit in dataset.maxshape])
    if dataset.compression == "gzip" and not dataset.fletcher32 and rng.random() < 0.2:
        raw = np.full(dataset.chunks, 1, dtype).tobytes()
        dataset.id.write_direct_chunk((0,) * len(shape), raw, filter_mask=0b11)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("userblock", [None, 512])
def test_generated_layouts_equal_h5py(tmp_path, libver, userblock):
    rng = random.Random(f"{libver} {userblock}")
    path = tmp_path / "a.h5"
    names = [f"x{number}" for number in range(30 if userblock else int(os.environ.get("UNIFRAME_FUZZ_TRIALS", 200)))]
    with h5py.File(path, "w", libver=libver, userblock_size=userblock) as file:
        for name in names:
            write_generated(file, name, rng)
    with h5py.File(path) as file:
        expected = {name: file[name][()] for name in names}
    for name, values in expected.items():
        rows = np.array(rng.choices(range(len(values)), k=9) + list(range(len(values))))
        found = read(path, name, rows)
        assert found.dtype == values.dtype.newbyteorder("=")
        assert np.array_equal(found, values[rows]), name


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_the_usual_layouts_are_read_without_the_library(tmp_path, libver):
    with h5py.File(tmp_path / "a.h5", "w", libver=libver) as file:
        file["x"] = VALUES
        file.create_dataset("grown", data=VALUES, chunks=(4, 4), maxshape=(None, 4), compression="gzip", shuffle=True)
        file.create_dataset("tiled", data=VALUES, chunks=(4, 3))
    assert described(tmp_path / "a.h5").offset is not None
    assert chunk_index(described(tmp_path / "a.h5", "grown")).nbytes
    assert chunk_index(described(tmp_path / "a.h5", "tiled")).nbytes


def test_element_types_that_are_not_numpys(tmp_path):
    narrow = h5py.h5t.STD_I16LE.copy()
    narrow.set_precision(12)
    narrow.set_offset(3)
    values = np.arange(-12, 12, dtype=np.int16).reshape(6, 4)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        h5py.Dataset(h5py.h5d.create(file.id, b"narrow", narrow, h5py.h5s.create_simple((6, 4))))[...] = values
        file.create_dataset("array", (6,), np.dtype(("i2", (4,))))[...] = values
        file.create_dataset("chunked_array", (6,), np.dtype(("i2", (4,))), chunks=(4,))[...] = values
        file.create_dataset("scaled", data=values, scaleoffset=0)
        file.create_dataset("enum", data=values, dtype=h5py.enum_dtype({"a": 0}, "i2"))
    for name in ("narrow", "array", "chunked_array", "scaled", "enum"):
        assert np.array_equal(read(tmp_path / "a.h5", name), values), name


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_edge_chunks_that_skip_the_filters(tmp_path, compression):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk((4, 4))
    properties.set_shuffle()
    if compression:
        properties.set_deflate(1)
    library = ctypes.CDLL(h5py.h5p.__file__)  # h5py does not wrap this option.
    if not hasattr(library, "H5Pset_chunk_opts"):
        pytest.skip("the HDF5 library cannot be reached")
    assert library.H5Pset_chunk_opts(ctypes.c_int64(properties.id), 2) == 0
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        space = h5py.h5s.create_simple(VALUES.shape)
        h5py.Dataset(h5py.h5d.create(file.id, b"x", h5py.h5t.IEEE_F32LE, space, properties))[...] = VALUES
    assert np.array_equal(read(tmp_path / "a.h5"), VALUES)


def test_one_odd_dataset_costs_only_its_key(tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        demo = file.create_group("data/demo_0")
        demo["actions"] = VALUES
        demo["latin"] = np.array([b"caf\xe9"] * 6)
        demo.create_dataset("vast", (6, 2**40), "u1", chunks=(1, 8))
        h5py.h5d.create(demo.id, b"clock", h5py.h5t.UNIX_D32LE, h5py.h5s.create_simple((6,)))
        packed = demo.create_dataset("packed", (6,), "u1", chunks=(6,), compression=32999, allow_unknown_filter=True)
        packed.id.write_direct_chunk((0,), b"abc")
    with pytest.warns(ud.DataWarning) as caught:
        rows = ud.open_dataset(tmp_path / "a.hdf5")[:]
    assert list(rows) == ["actions"] and np.array_equal(rows["actions"], VALUES)
    for word in ("latin", "vast", "clock", "packed", "install the package hdf5plugin"):
        assert word in str(caught[0].message)


def test_the_filters_of_hdf5plugin(tmp_path):
    hdf5plugin = pytest.importorskip("hdf5plugin")
    values = np.tile(VALUES, 100)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=values, **hdf5plugin.Zstd())
    assert np.array_equal(read(tmp_path / "a.h5"), values)


def write_joined(folder, kind):
    """`joined.h5`, whose dataset `x` lies in the file `part`."""
    folder.mkdir(exist_ok=True)
    if kind == "external storage":
        VALUES.tofile(folder / "part")
    else:
        with h5py.File(folder / "part", "w") as file:
            file["y"] = VALUES
    with h5py.File(folder / "joined.h5", "w", libver="latest") as file:
        if kind == "external storage":
            file.create_dataset("x", VALUES.shape, VALUES.dtype, external=[("part", 0, VALUES.nbytes)])
        elif kind == "link":
            file["x"] = h5py.ExternalLink("part", "y")
        else:
            layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
            source = h5py.VirtualSource("part", "y", VALUES.shape)
            for row in range(len(VALUES)):
                layout[row] = source[row]
            file.create_virtual_dataset("x", layout)
    return folder / "joined.h5"


@pytest.mark.parametrize("kind", ["virtual", "external storage", "link"])
def test_values_in_another_file(tmp_path, kind):
    write_joined(tmp_path / "first", kind)
    path = (tmp_path / "first").rename(tmp_path / "moved") / "joined.h5"
    unread = pickle.dumps(ud.StorageBatch(ud.HDF5Storage.open(path, "x")))
    assert np.array_equal(pickle.loads(unread)[[5, 0, 5]], VALUES[[5, 0, 5]])
    path.with_name("part").unlink()
    with pytest.raises(ud.MissingFileError, match="part"):
        pickle.loads(unread)[:]
    with pytest.raises(ud.UniframeError, match="part"):
        read(path)


def test_a_virtual_source_that_the_caller_has_open(tmp_path):
    path = write_joined(tmp_path, "virtual")
    with h5py.File(tmp_path / "part"):
        assert np.array_equal(read(path), VALUES)


def test_a_virtual_source_in_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    path = write_joined(tmp_path, "virtual").rename(tmp_path / "elsewhere/joined.h5")
    monkeypatch.chdir(tmp_path)
    batch = ud.StorageBatch(ud.HDF5Storage.open(path, "x"))
    monkeypatch.chdir(tmp_path.parent)
    assert np.array_equal(batch[:], VALUES)


def test_a_virtual_dataset_that_grows_with_its_source(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        source = h5py.VirtualSource(file.create_dataset("y", data=VALUES, maxshape=(None, 4)))
        layout = h5py.VirtualLayout((6, 4), VALUES.dtype, maxshape=(None, 4))
        layout[: h5py.h5s.UNLIMITED] = source[: h5py.h5s.UNLIMITED]
        file.create_virtual_dataset("x", layout)
    assert np.array_equal(read(tmp_path / "a.h5"), VALUES)


@pytest.mark.parametrize("content", [{"z": VALUES}, {"y": VALUES[:3]}, None])
def test_a_source_that_lacks_the_values(tmp_path, content):
    path = write_joined(tmp_path, "external storage" if content is None else "virtual")
    if content is None:
        VALUES[:3].tofile(tmp_path / "part")
    else:
        with h5py.File(tmp_path / "part", "w") as file:
            file.update(content)
    with pytest.raises(ud.UniframeError, match="part"):
        read(path)


@pytest.mark.parametrize("kind", ["virtual", "external storage"])
def test_a_remote_file_with_sources_needs_a_local_copy(tmp_path, kind):
    fsspec = pytest.importorskip("fsspec")
    path = write_joined(tmp_path / "a", kind)
    with h5py.File(path, "r+") as file:
        file["actions"] = VALUES
    archive = shutil.make_archive(tmp_path / "a", "zip", path.parent)
    with pytest.warns(ud.DataWarning, match="local copy"):
        assert ud.open_dataset(f"zip://joined.h5::{archive}", episode_groups="/").keys() == ["actions"]
    fsspec.filesystem("zip", fo=archive).get("/", f"{tmp_path}/copy", recursive=True)
    assert np.array_equal(ud.open_dataset(tmp_path / "copy/joined.h5", episode_groups="/")[:]["x"], VALUES)


def test_a_file_that_a_logger_left_open(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        file.create_dataset("x", data=VALUES, maxshape=(None, 4), compression="lzf")
        file.swmr_mode = True
        file.flush()
        shutil.copyfile(tmp_path / "a.h5", tmp_path / "left.h5")
    assert np.array_equal(read(tmp_path / "left.h5"), VALUES)


@pytest.mark.parametrize("layout", [{}, {"compression": "gzip"}, {"compression": "lzf"}])
def test_a_file_that_is_overwritten_under_a_reader(tmp_path, layout):
    for name, value in (("a.h5", 1), ("b.h5", 2)):
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("x", data=np.full((6 * value, 4096), value, "u1"), **layout)
    os.utime(tmp_path / "a.h5", (1, 1))
    batch = ud.StorageBatch(ud.HDF5Storage.open(tmp_path / "a.h5", "x"))
    assert (batch[0] == 1).all()
    shutil.copyfile(tmp_path / "b.h5", tmp_path / "a.h5")
    with pytest.raises(ud.CorruptDataError, match="has changed"):
        batch[5]


def test_a_damaged_heap_gives_the_row_or_an_error(tmp_path):
    """Only the structures are damaged here: HDF5 has no checksum of the bytes themselves."""
    rows = [encode_image(frame[:8, : 8 + number]) + bytes(number) for number, frame in enumerate(numbered_frames(9))]
    assert len(set(map(len, rows))) == len(rows)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", (len(rows) + 1,), h5py.vlen_dtype(np.uint8))
        for number, row in enumerate(rows):
            dataset[number] = np.frombuffer(row, np.uint8)
        references = dataset.id.get_offset()
    content = (tmp_path / "a.h5").read_bytes()
    assert list(map(bytes, DatasetRows([described(tmp_path / "a.h5")]).fetch(np.arange(10)))) == [*rows, b""]
    headers = [content.index(b"GCOL"), *(content.index(row) - 16 for row in rows)]
    starts = [*headers, *range(references, references + 16 * len(rows), 16)]
    rng = random.Random(0)
    refused = 0
    for trial in range(200):
        at = rng.choice(starts) + rng.randrange(13)
        noise = rng.choice([b"\xff" * 4, b"\0" * 4, rng.randbytes(1), bytes([rng.randrange(12)])])
        (path := tmp_path / f"{trial}.h5").write_bytes(content[:at] + noise + content[at + len(noise) :])
        column = DatasetRows([described(path)])
        for number, row in enumerate(rows):
            try:
                assert bytes(column.fetch(np.array([number]))[0]) == row, (trial, number)
            except ud.CorruptDataError:
                refused += 1
    assert refused


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_damaged_chunk_index_gives_what_h5py_gives_or_an_error(tmp_path, compression):
    """The index has no checksum, so damage that h5py reads past may be read past here too, but in no other way."""
    values = np.arange(240, dtype=np.float32).reshape(24, 10)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(4, 5), compression=compression)
    content = (tmp_path / "a.h5").read_bytes()
    entries = content.index(b"TREE\x01") + 24
    rng = random.Random(0)
    refused = 0
    for trial in range(100):
        at = entries + rng.randrange(12 * 40)
        path = tmp_path / f"{trial}.h5"
        path.write_bytes(content[:at] + rng.randbytes(1) + content[at + 1 :])
        try:
            found = ud.HDF5Storage.open(path, "x").read(np.arange(24))
        except ud.CorruptDataError:
            refused += 1
            continue
        if not np.array_equal(found, values):
            with h5py.File(path) as file:
                assert found.tobytes() == file["x"][:].tobytes(), trial
    assert refused
