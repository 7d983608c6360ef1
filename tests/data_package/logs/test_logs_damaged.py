"""Damaged and absurd logs get a quick refusal that names the file, under a cap on memory."""

import struct
import sys

import pytest
import zstandard
from helpers import run_python

import uniframe_data as ud

pytest.importorskip("rosbags")
from logs import START, write_mcap

from .test_logs import robot, write

FUZZING = """
    import resource, sys, warnings, numpy as np, psutil, uniframe_data as ud
    from pathlib import Path
    warnings.simplefilter("ignore", ud.DataWarning)

    def read(path):
        for channel in ud.open_channels(path).values():
            channel[:]

    source = Path(sys.argv[1])
    read(source)
    room = psutil.Process().memory_info().vms + (600 << 20)
    resource.setrlimit(resource.RLIMIT_AS, (room, room))
    original, rng, refused = source.read_bytes(), np.random.default_rng(0), 0
    used = np.flatnonzero(~np.isin(np.frombuffer(original, np.uint8), list(b" \\0")))  # Not a bag's padding.
    for trial in range(250):
        data = bytearray(original)
        for at in rng.choice(used, rng.integers(1, 4)).tolist():
            absurd = [b"\\xff" * 4, b"\\xff" * 7 + b"\\x7f", bytes(8), b"\\0\\0\\0\\x40", rng.bytes(1)][rng.integers(5)]
            data[at : at + len(absurd)] = absurd
        path = source.with_name(f"{trial}{source.suffix}")
        path.write_bytes(data[: rng.integers(len(data))] if trial % 5 == 0 else data)
        try:
            read(path)
        except ud.UniframeError as error:
            assert path.name in str(error), error
            refused += 1
    print(refused)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps the memory")
@pytest.mark.parametrize("kind", ["mcap without chunks", "mcap zstd", "mcap", "bag", "bag lz4", "db3"])
def test_fuzzing(tmp_path, kind):
    pytest.importorskip("psutil")
    path = write(tmp_path, kind, robot(2))
    assert 0 < int(run_python(FUZZING, next(path.glob("*.db3")) if path.is_dir() else path)) < 250


def doubling(levels):
    parts = [f"{'=' * 80}\nMSG: lab/T{n}\nT{n + 1} a\nT{n + 1} b\n" for n in range(1, levels)]
    return "T1 a\n" + "".join(parts) + f"{'=' * 80}\nMSG: lab/T{levels}\nint8 x\n"


@pytest.mark.parametrize(
    ("definition", "cause"),
    [
        ("Thing next", "holds itself"),
        (doubling(30), "too many fields"),
        ("float64[4000000000] values", "do not fit"),
        ("string[] names", "do not fit"),
        ("int8 x); open('ran', 'w'", "cannot be parsed"),
    ],
    ids=range(5),
)
def test_an_absurd_schema_costs_its_topic(tmp_path, definition, cause):
    schemas = {"/a": ("lab/msg/Thing", "ros2msg", definition.encode())}
    path = write_mcap(tmp_path / "a.mcap", "cdr", schemas, [("/a", START, b"\0\1\0\0" + b"\xff" * 4)])
    with pytest.warns(ud.DataWarning, match=cause):
        assert list(ud.open_channels(path).unreadable) == ["/a"]


def test_a_schemas_text_stays_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "lab/msg/Thing"
    definition = b"string A=''' + open('ran', 'w').name + '''\nstring B=\"\"\"\nint8 class\nint8 x 3"
    path = write_mcap(tmp_path / "a.mcap", "cdr", {"/a": (name, "ros2msg", definition)}, [("/a", 1, b"\0\1\0\0\7\5")])
    from rosbags.typesys.store import Typestore

    monkeypatch.setattr(Typestore, "register", lambda *_: pytest.fail("code was made from a schema"))
    assert ud.open_channels(path)["/a"][0]["class"] == 7 and not (tmp_path / "ran").exists()


def test_a_chunk_that_unpacks_to_more_than_it_states(tmp_path):
    def record(opcode, body):
        return struct.pack("<BQ", opcode, len(body)) + body

    bomb = zstandard.compress(bytes(64 << 20))
    chunk = struct.pack("<QQQII4sQ", 0, 0, 100, 0, 4, b"zstd", len(bomb)) + bomb
    magic = b"\x89MCAP0\r\n"
    (tmp_path / "a.mcap").write_bytes(magic + record(6, chunk) + record(2, bytes(20)) + magic)
    with pytest.raises(ud.CorruptDataError, match=r"a\.mcap.*more than 100 bytes"):
        ud.open_channels(tmp_path / "a.mcap")
