"""The time that importing takes, with compiled bytecode as an installation has it."""

import os
import subprocess
import sys
from collections.abc import Iterator

from footage import scratch
from harness import Measure, Row, compare


def running(statement: str) -> Measure:
    code = f"import time; began = time.perf_counter(); {statement}; print(time.perf_counter() - began)"
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(scratch("bytecode"))}

    def measure() -> float:
        return float(subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True).stdout)

    measure()
    return measure


def run() -> Iterator[Row]:
    ours, numpy = running("from uniframe_data import *"), running("import numpy")
    yield compare("Import every public name", ours, {"import numpy": numpy}, 1 / 3, None, 9)
