"""Runs the benchmarks. docs/benchmarks.md has the method and what to install."""

import argparse
import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import report
from harness import Row

SUITES = sorted(path.stem for path in (Path(__file__).parent / "suites").glob("[a-z]*.py"))


def run_suite(name: str) -> list[Row]:
    rows = []
    for row in importlib.import_module(f"suites.{name}").run():
        print(report.line(row), flush=True)
        rows.append(row)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"all by default: {', '.join(SUITES)}")
    parser.add_argument("--write", action="store_true", help="put the results in docs/benchmarks.md")
    options = parser.parse_args()
    for suite in options.suites or SUITES:
        # In a process of its own, so that no suite inherits another's threads or memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            rows = process.submit(run_suite, suite).result()
        if options.write:
            report.write(suite, rows)
    if options.write:
        report.write_setup()
        report.write_summary()
        importlib.import_module("chart").draw()


if __name__ == "__main__":
    main()
