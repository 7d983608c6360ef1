"""What the conformance suites run on. Each storage and each Batch has COUNT rows."""

import h5py
import numpy as np
import pyarrow as pa
import pytest
from helpers import (
    CAMERA,
    decode_image,
    decode_in_order,
    encode_image,
    numbered_frames,
    objects,
    take,
    tree_map,
    write_lerobot,
    write_table,
    write_video,
)
from user_storages import NpyStorage

import uniframe_data as ud
import uniframe_interface as ui

COUNT = 12


def floats():
    return np.random.default_rng(0).normal(size=(COUNT, 2, 3)).astype(np.float32)


def texts():
    return objects("é" * row for row in range(COUNT))


def clouds():
    return objects(np.arange(row * 3, dtype=np.float32).reshape(row, 3) for row in range(COUNT))


def frames():
    return numbered_frames(COUNT)


def depths():
    return np.random.default_rng(0).choice([0, 1, 4095, 40000, 65535], (COUNT, 17, 23, 1)).astype(np.uint16)


def tree():
    return {"obs": {"x": floats(), "pair": (np.arange(COUNT), clouds())}, "task": texts()}


def tensor(values, backend="numpy"):
    def make(folder):
        pytest.importorskip(backend)
        return ud.TensorStorage(ui.get_backend(backend).convert(values())), values()

    return make


def mapped(folder):
    np.save(folder / "a.npy", floats())
    return ud.TensorStorage(np.load(folder / "a.npy", "r+")), floats()


def hdf5(values, **layout):
    def make(folder):
        with h5py.File(folder / "a.h5", "w") as file:
            for name, part in (("a", values()[:5]), ("b", values()[5:])):
                file.create_dataset(name, data=part, **layout)
        return ud.HDF5Storage.open(folder / "a.h5", ["a", "b"]), values()

    return make


def images(values, kind, as_files=False):
    def make(folder):
        items = [encode_image(np.squeeze(pixels), kind) for pixels in values()]
        expected = np.stack(list(map(decode_image, items))).reshape(values().shape)
        if as_files:
            for row, data in enumerate(items):
                (folder / str(row)).write_bytes(data)
            items = [folder / str(row) for row in range(COUNT)]
        return ud.ImageStorage.open(items), expected

    return make


def video(folder):
    paths = [write_video(folder / f"{n}.mp4", part) for n, part in enumerate(np.split(frames(), [5]))]
    return ud.VideoStorage.open(paths), np.concatenate(list(map(decode_in_order, paths)))


def arrow(suffix):
    def make(folder):
        rows = {"x": floats(), "task": texts(), "cloud": clouds(), "flag": np.arange(COUNT) % 2 == 0}
        cube = pa.list_(pa.list_(pa.float32()))
        lists = {key: pa.array([row.tolist() for row in rows[key]], cube) for key in ("x", "cloud")}
        table = pa.table(rows | lists).slice(1)
        table = pa.concat_tables([table.slice(2, 1), table])  # The first row tells the shape of an element.
        if suffix == "parquet":
            write_table(folder / "a", table, row_group_size=5)
        else:
            with pa.ipc.new_file(folder / "a", table.schema) as writer:
                writer.write_table(table, 5)
        return ud.ArrowStorage.open(folder / "a"), take(rows, [3, *range(1, COUNT)])

    return make


def nested(folder):
    parts = {"camera": video(folder), "state": mapped(folder)}
    storage = ud.DictStorage({"obs": {key: part[0] for key, part in parts.items()}})
    return storage, {"obs": {key: part[1] for key, part in parts.items()}}


ud.register_storage("npy", NpyStorage)


def written(kind, values, on_disk=True, **options):
    return kind.spec(**options), values, on_disk


def npz(save):
    def make(folder):
        save(folder / "a.npz", frames=frames())
        return ud.CompressedStorage.load(folder / "a.npz"), frames()

    return make


def numbers():
    return {"x": floats(), "small": np.arange(COUNT, dtype=np.int16)}


def whole_floats():
    return np.arange(COUNT * 2.0).reshape(COUNT, 2)


class CountingStorage(ud.CompressedStorage):
    """A subclass that overrides nothing of the rows."""

    def count(self):
        return len(self)


class NegatedStorage(ud.CompressedStorage):
    """A subclass whose rows differ from what it stores, so that any way round its methods shows."""

    def read(self, rows):
        return -super().read(rows)

    def append(self, rows):
        super().append(-rows)

    def write(self, rows, values):
        super().write(rows, -values)


class OverwritingStorage(NpyStorage):
    """A storage of a user's that a replay buffer can overwrite in place."""

    can_overwrite = True

    def write(self, rows, values):
        self._rows[rows] = values


ud.register_storage("overwriting", OverwritingStorage)

WRITTEN = {
    "tensor": written(ud.TensorStorage, floats),
    "tensor-memory": written(ud.TensorStorage, tree, on_disk=False),
    "text": written(ud.TensorStorage, texts),
    "ragged": written(ud.TensorStorage, clouds),
    "hdf5": written(ud.HDF5Storage, floats),
    "hdf5-gzip": written(ud.HDF5Storage, frames, compression="gzip"),
    "hdf5-text": written(ud.HDF5Storage, texts),
    "png": written(ud.ImageStorage, frames),
    "png-memory": written(ud.ImageStorage, frames, on_disk=False),
    "png-16-files": written(ud.ImageStorage, depths, packed=False),
    "zstd": written(ud.CompressedStorage, frames),
    "lz4-memory": written(ud.CompressedStorage, floats, on_disk=False, codec="lz4"),
    "zstd-ragged": written(ud.CompressedStorage, clouds),
    "video": written(ud.VideoStorage, frames, lossless=True),
    "depth-video": written(ud.VideoStorage, depths),
    "dict": written(ud.DictStorage, tree, storage={"obs/x": "hdf5", "task": "compressed"}),
    "transformed": written(ud.TransformedStorage, whole_floats, transform=ui.Cast("uint8"), storage="hdf5"),
    "flattened": written(ud.FlattenedStorage, numbers),
    "custom": written(NpyStorage, floats),
    "custom-overwriting": written(OverwritingStorage, floats),
    "subclass": written(CountingStorage, frames),
    "subclass-with-overrides": written(NegatedStorage, floats),
}

STORAGES = {
    "npz": npz(np.savez),
    "npz-compressed": npz(np.savez_compressed),
    "tensor": tensor(floats),
    "tensor-text": tensor(texts),
    "tensor-ragged": tensor(clouds),
    "tensor-torch": tensor(depths, "torch"),
    "tensor-jax": tensor(floats, "jax"),
    "tensor-mapped": mapped,
    "hdf5": hdf5(floats),
    "hdf5-frames": hdf5(frames),
    "hdf5-gzip": hdf5(frames, chunks=(2, 20, 50, 2), compression="gzip", shuffle=True),
    "hdf5-lzf": hdf5(frames, compression="lzf"),
    "hdf5-text": hdf5(texts, dtype=h5py.string_dtype()),
    "image-jpeg": images(frames, "JPEG"),
    "image-png-files": images(frames, "PNG", as_files=True),
    "image-png-16": images(depths, "PNG"),
    "image-tiff": images(depths, "TIFF"),
    "video": video,
    "parquet": arrow("parquet"),
    "arrow": arrow("arrow"),
    "dict": nested,
}


def view(make, model, lengths=(5, 7)):
    return lambda folder: (make(ud.from_arrays(tree(), [5, 7])), model(tree()), lengths)


def lerobot(folder):
    rows = write_lerobot(folder, "v3.0", [3, 4, 5])
    rows[CAMERA] = np.concatenate([decode_in_order(path) for path in sorted(folder.rglob("*.mp4"))])
    return ud.open_dataset(folder), rows, [3, 4, 5]


def native(folder):
    with ud.DatasetWriter(folder, storage={"obs/x": "npy", "task": "hdf5"}) as writer:
        writer.add_episode(take(tree(), slice(5)))
        for row in range(5, COUNT):
            writer.add(take(tree(), row))
    return ud.open_dataset(folder), tree(), [5, 7]


def buffer(kind, **options):
    """Full, and past its first lap."""

    def make(folder):
        rows = {"x": floats(), "terminated": np.arange(COUNT) == 4}
        made = kind(COUNT, **options)
        made.extend(**take(rows, slice(5)))
        made.extend(**rows)
        return made, rows, [5, 7]

    return make


def saved_buffer(folder):
    made, rows, lengths = buffer(ud.ReplayBuffer, storage={"x": "compressed"})(folder)
    made.save(folder)
    return ud.open_dataset(folder), rows, lengths


BEFORE = np.array([[0, 0], [0, 1], [1, 2], [2, 3], [3, 4], [5, 5], [5, 6], [6, 7], [7, 8], [8, 9], [9, 10], [10, 11]])
SWAPPED = np.r_[5:12, 0:5]

BATCHES = {
    "arrays": view(lambda batch: batch, lambda rows: rows),
    "combined": view(
        lambda b: ud.CombinedBatch([b.episode(1), b.episode(0)]), lambda rows: take(rows, SWAPPED), [7, 5]
    ),
    "subset": view(lambda batch: batch.subset(rows=SWAPPED), lambda rows: take(rows, SWAPPED), [7, 5]),
    "select": view(lambda batch: batch.select("obs"), lambda rows: {"obs": rows["obs"]}),
    "frame-stack": view(lambda batch: ud.FrameStackBatch(batch, 2), lambda rows: take(rows, BEFORE)),
    "slice-stack": view(
        lambda batch: ud.SliceStackBatch(batch, [-1, 0]),
        lambda rows: take(rows, BEFORE) | {"is_pad": np.arange(COUNT)[:, None] + [-1, 0] != BEFORE},
    ),
    "map": view(
        lambda batch: batch.select("obs/x").map(lambda rows: tree_map(abs, rows)),
        lambda rows: {"obs": {"x": abs(rows["obs"]["x"])}},
    ),
    "lerobot": lerobot,
    "native": native,
    "buffer": buffer(ud.ReplayBuffer),
    "shared-buffer": buffer(ud.SharedReplayBuffer),
    "saved-buffer": saved_buffer,
}


class Newest(ud.Sampler):
    """A sampler as a user would write one."""

    def draw(self, ids, count, rng):
        return rng.choice(ids[-3:], count)


SAMPLERS = {
    "uniform": ud.UniformSampler,
    "without-replacement": ud.WithoutReplacementSampler,
    "prioritized": ud.PrioritizedSampler,
    "slices": lambda: ud.SliceSampler(3),
    "crossing-prioritized-slices": lambda: ud.SliceSampler(3, True, ud.PrioritizedSampler()),
    "episodes": ud.EpisodeSampler,
    "custom": Newest,
}
