"""Runs the benchmarks. docs/performance.md has the method and what to install."""

import argparse
import importlib
from pathlib import Path

import report

SUITES = sorted(path.stem for path in (Path(__file__).parent / "suites").glob("[a-z]*.py"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"all by default: {', '.join(SUITES)}")
    parser.add_argument("--write", action="store_true", help="put the results in docs/performance.md")
    options = parser.parse_args()
    for suite in options.suites or SUITES:
        rows = []
        for row in importlib.import_module(f"suites.{suite}").run():
            print(report.line(row), flush=True)
            rows.append(row)
        if options.write:
            report.write(suite, rows)


if __name__ == "__main__":
    main()
