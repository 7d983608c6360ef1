"""Measures in a new interpreter, which has opened nothing yet."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any


def in_new_process(function: Callable[..., Any], *arguments: object, variables: Mapping[str, object] = {}) -> Any:
    """The result of a suite's function. Arguments arrive as text, and the result goes through JSON."""
    call = (
        f"import json, sys, {function.__module__} as suite; print(json.dumps(suite.{function.__name__}(*sys.argv[1:])))"
    )
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-c", call, *map(str, arguments)]
    output = subprocess.check_output(command, cwd=Path(__file__).parent, env=environment, text=True)
    return json.loads(output.splitlines()[-1])
