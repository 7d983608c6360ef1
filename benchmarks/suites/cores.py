"""What decides how many cores a Loader can use, which two cores cannot show directly."""

import ctypes
import itertools
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from footage import scratch
from fresh import in_new_process
from harness import ROUNDS, Row, batches, compare
from suites.blocks import native
from suites.lerobot import CAMERAS, windows, written_by_lerobot


def cpu_with_and_without_gil(root: str) -> tuple[float, float]:
    """For one batch: the CPU time with the GIL held, and all of it."""
    without = ctypes.c_double.in_dll(ctypes.CDLL(os.environ["LD_PRELOAD"]), "seconds_without_gil")
    stream = iter(windows(Path(root), backend="numpy"))
    list(itertools.islice(stream, 3))
    without.value, began = 0, time.process_time()
    count = sum(1 for _ in stream)
    total = time.process_time() - began
    if not without.value:
        raise SystemExit("this needs a Python that is linked against libpython as a shared library")
    return (total - without.value) / count, total / count


def _gil(name: str, root: Path, target: float | None) -> Row:
    library = scratch("gil_time.so")
    subprocess.run(
        ["gcc", "-O2", "-shared", "-fPIC", "-o", library, Path(__file__).parents[1] / "gil_time.c"], check=True
    )
    rounds = [in_new_process(cpu_with_and_without_gil, root, variables={"LD_PRELOAD": library}) for _ in range(ROUNDS)]
    held, total = map(list, zip(*rounds, strict=True))
    return Row(f"CPU time with the GIL held, {name}", held, "all its CPU time", total, target)


def _workers_cpu() -> float:
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def _processes(root: Path) -> Iterator[Row]:
    trainer, workers, waits, usual = [], [], [], []
    with windows(root, processes=True) as loader:
        sum(1 for _ in loader)
        for _ in range(ROUNDS):
            began, own_cpu, their_cpu = time.perf_counter(), time.process_time(), _workers_cpu()
            arrivals = [time.perf_counter() - began for _ in loader]
            trainer.append((time.process_time() - own_cpu) / len(arrivals))
            workers.append((_workers_cpu() - their_cpu) / len(arrivals))
            waits.append(arrivals[0])
            usual.append(2 * arrivals[-1] / len(arrivals))
    yield Row("With processes, the trainer's CPU time for a batch", trainer, "the workers'", workers, 50)
    yield Row("With processes, the wait for a later epoch's first batch", waits, "two batches", usual, 1)


def memory_by_epoch(root: str, kind: str) -> list[float]:
    """The most that the trainer and its workers take in each epoch, with shared pages counted once."""
    peaks = []
    with windows(Path(root), processes=kind == "processes", backend="numpy") as loader:
        for _ in range(20):
            family = [psutil.Process(), *psutil.Process().children()]
            samples = (family for _ in itertools.islice(loader, 5, None, 10))
            peaks.append(max(sum(member.memory_full_info().pss for member in each) for each in samples) / 1e6)
    return peaks


def run() -> Iterator[Row]:
    root = written_by_lerobot(CAMERAS)
    yield _gil("LeRobot's files", root, 100 / 7)
    yield _gil("native format", native().with_name("native-once"), None)
    yield from _processes(root)

    def in_processes() -> float:
        with windows(root, processes=True) as loader:
            return batches(loader, 2, 8)()

    yield compare("Shuffled windows with processes", in_processes, {"threads": batches(windows(root), 2)}, rounds=3)
    for kind in ("threads", "processes"):
        peaks = in_new_process(memory_by_epoch, root, kind)
        name = f"Most memory in epochs 16 to 20, with {kind}"
        yield Row(name, [max(peaks[15:])], "epochs 2 to 6", [max(peaks[1:6])], unit="MB", is_cost=False)
