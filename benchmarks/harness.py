"""Times uniframe beside its peers, in interleaved rounds."""

import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

os.environ.setdefault("UNIFRAME_WAIT_FOR_COMPILER", "1")

Measure = Callable[[], float]  # Runs one round, and returns its cost: seconds for one operation, or bytes.
ROUNDS = 5


@dataclass
class Row:
    """The cost in each round. `target` is the least ratio of the peer's cost to ours that the project aims for."""

    name: str
    ours: list[float]
    peer_name: str
    peer: list[float]
    target: float | None = None
    floor: list[float] = field(default_factory=list)
    unit: str = "s"
    note: str = ""
    is_cost: bool = True  # Otherwise the two figures only stand side by side.

    @property
    def ratios(self) -> list[float]:
        return [theirs / ours for ours, theirs in zip(self.ours, self.peer, strict=True)]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)


def compare(
    name: str,
    ours: Measure,
    peers: dict[str, Measure],
    target: float | None = None,
    floor: Measure | None = None,
    rounds: int = ROUNDS,
) -> Row:
    """Runs all in turn, round after round, and keeps the fastest of the peers."""
    measures = {"ours": ours, **peers, **({"floor": floor} if floor else {})}
    costs: dict[str, list[float]] = {label: [] for label in measures}
    for _ in range(rounds):
        for label, measure in measures.items():
            costs[label].append(measure())
    best = min(peers, key=lambda label: statistics.median(costs[label]))
    return Row(name, costs["ours"], best, costs[best], target, costs.get("floor", []))


def calls(function: Callable[[], object], seconds: float = 0.3, warm_up: int = 20) -> Measure:
    """The time of one call."""

    def measure() -> float:
        began = time.perf_counter()
        for _ in range(warm_up):
            function()
            if time.perf_counter() - began > seconds:
                break
        count, began = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - began) < seconds:
            for _ in range(step := 1 + count // 8):
                function()
            count += step
        return elapsed / count

    return measure


def batches(epochs: Iterable[Any], seconds: float = 1.0, warm_up: int = 4) -> Measure:
    """The time of one batch in a steady state, over as many epochs as it takes. Workers deliver in pairs."""

    def measure() -> float:
        stream = itertools.chain.from_iterable(itertools.repeat(epochs))
        for _ in range(warm_up):
            next(stream)
        count, began = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - began) < seconds:
            next(stream), next(stream)
            count += 2
        return elapsed / count

    return measure


def whole_epoch(loader: Iterable[Any], clock: Callable[[], float] = time.perf_counter) -> Measure:
    """The time of one batch over a whole epoch, with whatever its start costs."""

    def measure() -> float:
        began = clock()
        count = sum(1 for _ in loader)
        return (clock() - began) / count

    return measure


def peer_python() -> str:
    """The interpreter of the environment that has LeRobot, torchcodec and TorchRL."""
    if not os.environ.get("LEROBOT_PYTHON"):
        raise SystemExit("set LEROBOT_PYTHON to the Python of LeRobot's environment; see docs/benchmarks.md")
    return os.environ["LEROBOT_PYTHON"]


@contextmanager
def elsewhere(script: str, *arguments: object, python: str | None = None) -> Iterator[Callable[..., float]]:
    """A measure that a script in `peers/` takes in the peers' environment. It sleeps between rounds."""
    command = [python or peer_python(), "-m", f"peers.{script}", *map(str, arguments)]
    quiet = {
        "HF_HUB_OFFLINE": "1",
        "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
        "SVT_LOG": "0",
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "RL_LOGGING_LEVEL": "ERROR",
        "PYTHONWARNINGS": "ignore",
    }
    options: dict[str, Any] = {"cwd": Path(__file__).parent, "env": os.environ | quiet, "text": True}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as process:

        def answer() -> str:
            for line in process.stdout or ():
                if line.startswith("answer "):
                    return line.split()[1]
            raise RuntimeError(f"{script} failed")

        def measure(*words: str) -> float:
            print(*words, file=process.stdin, flush=True)
            return float(answer())

        answer()
        yield measure


@contextmanager
def torchrl_releases(job: str, storage: str, sampler: str, *more: object) -> Iterator[dict[str, Callable[..., float]]]:
    """The newest TorchRL, and the one beside LeRobot. Only that one's priorities load with the torch that it has."""
    pythons = {"TorchRL, older": peer_python()} | ({} if sampler == "prioritized" else {"TorchRL": sys.executable})
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(elsewhere("torchrl_replay", job, storage, sampler, *more, python=python))
            for name, python in pythons.items()
        }


def serve(measure: Callable[..., float]) -> None:
    """The other end of `elsewhere`."""
    print("\nanswer ready", flush=True)
    for line in sys.stdin:
        print("\nanswer", measure(*line.split()), flush=True)
