"""Times this checkout beside another one, such as the last release, on uniframe's side of each benchmark.

Each checkout runs a suite in a process of its own, and the two take turns round by round, so that both meet the same
load on the machine. No peer is timed.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import harness
from footage import scratch
from run import SUITES

HERE = Path(__file__).resolve().parent
TOLERANCE = 1.1
_start_peer = harness.elsewhere


def end_turn(row: harness.Row | None = None) -> None:
    """Reports a finished row, if there is one, and sleeps while the other checkout has its turn."""
    report = None if row is None or not row.is_cost else {"name": row.name, "costs": row.ours}
    print("\nturn", json.dumps(report), flush=True)
    sys.stdin.readline()


@contextmanager
def peer_on_demand(*arguments: Any, **options: Any) -> Iterator[Callable[..., float]]:
    """Starts a peer only if it is called, as those that write a suite's data are."""
    with ExitStack() as stack:
        yield lambda *words: stack.enter_context(_start_peer(*arguments, **options))(*words)


def take_turns(suite: str, rounds: int) -> None:
    def time_ours(name: str, ours: harness.Measure, *_: Any, **__: Any) -> harness.Row:
        costs = []
        for _round in range(rounds):
            end_turn()
            costs.append(ours())
        return harness.Row(name, costs, "", [])

    harness.compare = time_ours
    harness.elsewhere = peer_on_demand
    end_turn()
    for row in importlib.import_module(f"suites.{suite}").run():
        end_turn(row)


def turns(checkout: Path, label: str, suite: str, rounds: int) -> Iterator[dict[str, Any] | None]:
    """Gives a checkout one turn for each item. It keeps its own data, since some suites write theirs anew."""
    variables = os.environ | {"PYTHONPATH": str(checkout), "UNIFRAME_BENCHMARK_DIR": str(scratch(label))}
    command = [sys.executable, "-c", f"import beside_release; beside_release.take_turns({suite!r}, {rounds})"]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=HERE, env=variables, **pipes) as process:
        for line in process.stdout:
            if line.startswith("turn "):
                yield json.loads(line.removeprefix("turn "))
                print(file=process.stdin, flush=True)
    if process.returncode:
        raise SystemExit(f"the suite {suite} failed in {checkout}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="the other checkout, as `git worktree add` makes one")
    parser.add_argument("suites", nargs="*", help=f"all by default: {', '.join(SUITES)}")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    slower = []
    print("| Job | The release | This checkout | Its cost over the release's (range) |\n|---|--:|--:|--:|")
    for suite in options.suites or SUITES:
        release = turns(options.release.resolve(), "release", suite, options.rounds)
        checkout = turns(HERE.parent, "checkout", suite, options.rounds)
        for old, new in zip(release, checkout, strict=True):
            if old is None or new is None:
                continue
            ratios = [now / before for before, now in zip(old["costs"], new["costs"], strict=True)]
            ratio = statistics.median(ratios)
            costs = " | ".join(f"{statistics.median(row['costs']):.3g}" for row in (old, new))
            print(f"| {new['name']} | {costs} | {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |", flush=True)
            if ratio > TOLERANCE:
                slower.append(new["name"])
    if slower:
        sys.exit(f"more than 10% slower: {slower}")


if __name__ == "__main__":
    main()
