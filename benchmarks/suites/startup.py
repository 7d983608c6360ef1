"""The time that importing takes."""

import subprocess
import sys
from collections.abc import Iterator

from harness import Measure, Row, compare


def importing(module: str) -> Measure:
    code = f"import time; began = time.perf_counter(); import {module}; print(time.perf_counter() - began)"
    return lambda: float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)


def run() -> Iterator[Row]:
    yield compare(
        "import uniframe_data", importing("uniframe_data"), {"import numpy": importing("numpy")}, 1 / 3, None, 9
    )
