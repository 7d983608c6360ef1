"""Editing and checking, beside LeRobot's dataset tools and a sequential decode."""

import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
from footage import scratch
from harness import Measure, Row, batches, calls, compare, elsewhere
from suites.lerobot import CAMERAS, windows, written_by_lerobot

import uniframe_data as ud


def _linked(source: Path, name: str) -> Path:
    root = scratch(name)
    shutil.rmtree(root, ignore_errors=True)
    ud.convert_dataset(source, root, link=True)
    return root


def _edit(source: Path, change: Callable[[ud.DatasetEdit], None], with_conversion: bool) -> Measure:
    def measure() -> float:
        shutil.rmtree(scratch("edited"), ignore_errors=True)
        began = time.perf_counter()
        root = _linked(source, "edited")
        began = began if with_conversion else time.perf_counter()
        with ud.edit_dataset(root) as edit:
            change(edit)
        ud.open_dataset(root)  # LeRobot's tools open their result too.
        return time.perf_counter() - began

    return measure


def _decode(path: Path) -> None:
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            frame.to_ndarray(format="rgb24")


def _decode_all(root: Path) -> None:
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(_decode, root.rglob("*.mp4")))


def _after_many_edits(root: Path) -> None:
    """Each edit trims, annotates or relabels an episode."""
    rng = np.random.default_rng(0)
    lengths = ud.open_dataset(root).episodes.lengths.copy()
    for number in range(1000):
        episode = int(rng.integers(len(lengths)))
        with ud.edit_dataset(root) as edit:
            if number % 3 == 0 and lengths[episode] > 100:
                edit.trim(episode, 1)
                lengths[episode] -= 1
            elif number % 3 == 1:
                start = int(rng.integers(lengths[episode] - 20))
                edit.annotate(episode, start, start + 20, task=f"part {number}")
            else:
                edit.set_metadata(episode, score=number)


def run() -> Iterator[Row]:
    source = written_by_lerobot(CAMERAS)
    values = np.random.default_rng(0).normal(size=(len(ud.open_dataset(source)), 384)).astype(np.float32)
    jobs: dict[str, tuple[str, Callable[[ud.DatasetEdit], None]]] = {
        "delete": ("Deleting two episodes", lambda edit: edit.drop_episodes([1, 3])),
        "add": ("Adding an embedding of 384 floats", lambda edit: edit.add_key("embedding", values)),
    }
    with elsewhere("lerobot_edit", source) as theirs:
        for job, (name, change) in jobs.items():
            peer = {"LeRobot's dataset tools": lambda job=job: theirs(job)}
            yield compare(name, _edit(source, change, False), peer, 20, rounds=3)
            yield compare("The same, with the linked conversion", _edit(source, change, True), peer, rounds=3)

    decoding = {"PyAV in order, a thread for each camera": calls(lambda: _decode_all(source), warm_up=0)}
    ud.check_dataset(source)
    yield compare("`check_dataset`", calls(lambda: ud.check_dataset(source), warm_up=0), decoding, 1 / 1.3, rounds=3)

    plain, edited = _linked(source, "unedited"), _linked(source, "edited")
    _after_many_edits(edited)
    before = {"before them": batches(windows(plain), 2)}
    yield compare("Windows after 1,000 edits", batches(windows(edited), 2), before, 1 / 1.1)
    numbers = [ud.open_dataset(root, keys=["action", "observation.state", "task"]) for root in (edited, plain)]
    rows = np.random.default_rng(0).integers(len(numbers[0]), size=256)
    after, unedited = (calls(lambda each=each: each[rows]) for each in numbers)
    yield compare("256 rows of numbers and text after 1,000 edits", after, {"before them": unedited}, 1 / 1.1)
