"""Shared memory beside cpprb's multi-process buffers, and how costs grow with the size of the data."""

import itertools
import multiprocessing
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cpprb
import huge
import numpy as np
from footage import real_data, scratch
from harness import ROUNDS, Measure, Row, batches, calls, compare
from replay_data import BATCH, ROWS, steps, transitions

import uniframe_data as ud

FIELDS = {key: {"shape": values.shape[1:] or 1, "dtype": values.dtype} for key, values in transitions().items()}
FORK = multiprocessing.get_context("fork")


def together(*jobs: Callable[[], object]) -> Measure:
    """Each job over and over in a process of its own. The cost is that of one call of the first kind, over all."""

    def measure() -> float:
        results = FORK.Array("d", len(jobs))
        workers = [
            FORK.Process(target=lambda n=n: results.__setitem__(n, calls(jobs[n], 0.5)())) for n in range(len(jobs))
        ]
        for action in ("start", "join"):
            for worker in workers:
                getattr(worker, action)()
        return 1 / sum(1 / cost for job, cost in zip(jobs, results, strict=True) if job is jobs[0])

    return measure


def _shared(is_prioritized: bool) -> Iterator[Row]:
    ours = ud.SharedReplayBuffer(ROWS, sampler=ud.PrioritizedSampler() if is_prioritized else None)
    theirs = (cpprb.MPPrioritizedReplayBuffer if is_prioritized else cpprb.MPReplayBuffer)(ROWS, FIELDS)
    ours.extend(**transitions()), theirs.add(**transitions())
    rows, errors = itertools.cycle(steps()), np.random.default_rng(0).exponential(size=BATCH).astype(np.float32)

    def jobs(buffer: Any) -> dict[str, tuple[Callable[[], object], ...]]:
        def add() -> None:
            buffer.add(**next(rows))

        def sample() -> None:
            found = buffer.sample(BATCH)
            if is_prioritized:
                buffer.update_priorities(found["index" if buffer is ours else "indexes"], errors)

        add(), sample()
        return {
            "add, 2 processes": (add, add),
            "add, beside sampling": (add, sample),
            "sample, beside adding": (sample, add),
        }

    for (name, mine), peer in zip(jobs(ours).items(), jobs(theirs).values(), strict=True):
        kind = "Prioritized" if is_prioritized else "Uniform"
        yield compare(f"{kind}, shared: {name}", together(*mine), {"cpprb": together(*peer)}, 1.5)


def _billion() -> Iterator[Row]:
    def start(count: int) -> list[float]:
        command = [sys.executable, huge.__file__, huge.sparse(count)]
        return list(map(float, subprocess.run(command, capture_output=True, check=True).stdout.split()))

    large, small = zip(*((start(10**9), start(10**6)) for _ in range(ROUNDS)), strict=True)
    yield Row("Open 1e9 steps, and the first batch", [r[0] for r in large], "1e6 steps", [r[0] for r in small], 1 / 20)
    yield Row("Private memory of that process", [r[1] / 1e6 for r in large], "a budget", [300] * ROUNDS, 1, unit="MB")


def _videos(count: int) -> Path:
    if not (root := scratch(f"videos-{count}")).exists():
        root.mkdir()
        for number in range(count):
            shutil.copyfile(next(real_data().glob("video/lerobot_pusht_444/*.mp4")), root / f"{number}.mp4")
    return root


def _growth() -> Iterator[Row]:
    def combined(count: int) -> Measure:
        rows = {key: values[:100] for key, values in transitions().items()}
        return batches(
            ud.Loader(ud.CombinedBatch(ud.from_arrays(rows) for _ in range(count)), BATCH, drop_last=True), 0.5
        )

    def episodes(count: int) -> Measure:
        view = ud.SliceStackBatch(ud.from_arrays(transitions(), [ROWS // count] * count), {"action": range(16)})
        return batches(ud.Loader(view, BATCH), 0.5)

    def replay(count: int) -> Measure:
        buffer, rows = ud.ReplayBuffer(count, sampler=ud.SliceSampler(64)), itertools.cycle(steps())
        for _ in range(-(-count // ROWS)):
            buffer.extend(**transitions())
        return calls(lambda: (buffer.add(**next(rows)), buffer.sample(16)))

    def files(count: int) -> Measure:
        return batches(ud.Loader(ud.open_dataset(_videos(count)), 64), 0.5)

    yield compare("256 rows of 10,000 combined sources", combined(10_000), {"1,000 sources": combined(1000)}, 1 / 2)
    yield compare("256 windows of 50,000 episodes", episodes(50_000), {"5,000 episodes": episodes(5000)})
    yield compare("Add and 16 slices, of 1e7 steps", replay(10**7), {"1e6 steps": replay(10**6)})
    yield compare("64 frames of 2,000 video files", files(2000), {"200 files": files(200)})


def run() -> Iterator[Row]:
    yield from _shared(False)
    yield from _shared(True)
    yield from _billion()
    yield from _growth()
