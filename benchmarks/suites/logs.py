"""Training straight from a robot log, and recording at several rates."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import simplejpeg
from footage import footage, scratch
from fresh import in_new_process
from harness import Measure, Row, batches, calls, compare, elsewhere
from mcap.reader import make_reader
from robot_log import CAMERAS, START, TOPICS, TYPES, robot_log
from rosbags.highlevel import AnyReader

import uniframe_data as ud

FRAME_NS = 1_000_000_000 // 30


def _peak_kilobytes() -> int:
    """`getrusage` would give the peak of the parent."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def opening(path: str) -> list[float]:
    """The seconds until the log is open and until its first batch is read, and the memory that opening took."""
    from uniframe_data.formats import open_dataset
    from uniframe_data.logs.containers import _mcap  # noqa: F401  (Imports are not timed, as the peer's are not.)

    before = _peak_kilobytes()
    began = time.perf_counter()
    dataset = open_dataset(path)
    opened = time.perf_counter()
    memory = (_peak_kilobytes() - before) / 1024
    dataset[:64]
    return [opened - began, time.perf_counter() - began, memory]


def _fresh(path: Path, is_first: bool, figure: int = 0) -> Measure:
    def measure() -> float:
        if is_first:
            shutil.rmtree(scratch("log-cache"), ignore_errors=True)
        return in_new_process(opening, path, variables={"UNIFRAME_CACHE": scratch("log-cache")})[figure]

    return measure


def _deserialise(path: Path) -> Measure:
    def measure() -> float:
        began = time.perf_counter()
        with AnyReader([path]) as reader:
            for connection, _, data in reader.messages():
                reader.deserialize(data, connection.msgtype)
        return time.perf_counter() - began

    return measure


def _windows(dataset: ud.Batch) -> Measure:
    offsets = {"*image": [-1, 0], "*position": range(16)}
    return batches(ud.Loader(ud.SliceStackBatch(dataset.select(*offsets), offsets), 64, drop_last=True), 2)


def _seeking(path: Path) -> Measure:
    """The same windows, by the time range of each. Only the messages that a window needs are decoded."""
    reader = make_reader(open(path, "rb"))  # noqa: SIM115
    rng = np.random.default_rng(0)

    def window() -> None:
        now = START + int(rng.integers(2, 17_000)) * FRAME_NS
        found: dict[str, list[bytes]] = {topic: [] for topic in TOPICS}
        for _, channel, message in reader.iter_messages(start_time=now - FRAME_NS, end_time=now + 16 * FRAME_NS):
            found[channel.topic].append(message.data)
        for topic in CAMERAS:
            for data in found[topic][:2]:
                simplejpeg.decode_jpeg(TYPES.deserialize_cdr(data, TOPICS[topic]).data)
        np.stack(
            [TYPES.deserialize_cdr(data, TOPICS["/joint_states"]).position for data in found["/joint_states"][::17]]
        )

    one = calls(window, 1)
    return lambda: 64 * one()


def _record_in_real_time(seconds: int = 10) -> Row:
    frames = footage("arm")
    lateness = []

    def sensor(name: str, rate: int) -> None:
        for number in range(seconds * rate):
            due = began + number / rate
            time.sleep(max(0, due - time.perf_counter()))
            writer.add({"image": frames[number]} if rate == 30 else {"force": np.full(6, number)}, channel=name)
            lateness.append(time.perf_counter() - due)

    rates = {"left": 30, "right": 30, "wrist": 30, "force": 1000}
    with tempfile.TemporaryDirectory(dir=scratch("")) as folder:
        with ud.DatasetWriter(folder, 30, storage={"image": "video"}) as writer:
            threads = [threading.Thread(target=sensor, args=each) for each in rates.items()]
            began = time.perf_counter()
            for action in (threading.Thread.start, threading.Thread.join):
                list(map(action, threads))
        kept = sum(map(len, ud.open_channels(folder).values()))
    note = f"{kept:,} of {seconds * sum(rates.values()):,} rows kept"
    name = "Recording 1 kHz and three cameras: lateness of `add`, 99th percentile"
    return Row(name, [float(np.quantile(lateness, 0.99))], "the worst", [max(lateness)], note=note, is_cost=False)


def run() -> Iterator[Row]:
    path = robot_log(10)
    rosbags = {"a pass by rosbags": _deserialise(path)}
    yield compare("First open", _fresh(path, True), rosbags, 1, rounds=3)
    yield compare("Second open", _fresh(path, False), rosbags, 20, rounds=3)
    if python := os.environ.get("RERUN_PYTHON"):
        with elsewhere("rerun_align", path, python=python) as rerun:
            yield compare("From the file to the first aligned batch", _fresh(path, True, 1), {"Rerun": rerun}, rounds=3)

    native = scratch("log-as-native")
    if not native.exists():
        ud.convert_dataset(path, native)
    for name, log in (("plain", path), ("zstd", robot_log(10, "ZSTD"))):
        ours = _windows(ud.open_dataset(log))
        same = {"the same pictures, native": _windows(ud.open_dataset(native))}
        yield compare(f"Shuffled windows, {name} chunks", ours, same, 0.8, rounds=3)
        yield compare(f"Shuffled windows, {name} chunks", ours, {"seeking with mcap": _seeking(log)}, 20, rounds=3)

    long = robot_log(100)
    yield compare("First open of 100 minutes", _fresh(long, True), {"10 minutes": _fresh(path, True)}, 0.1, rounds=1)
    longer, shorter = ([_fresh(each, True, 2)()] for each in (long, path))
    yield Row("Peak memory of that", longer, "10 minutes", shorter, unit="MB", is_cost=False)
    yield _record_in_real_time()
