#!/usr/bin/env python3
"""Installs the last commit into each environment that users have, and runs the main job and the video tests there.

The wheel is built from a git URL, and everything runs outside the checkout. It needs `uv` (scripts/test installs one)
and `micromamba`, which provides the other versions of Python and a torch without CUDA.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
UV = shutil.which("uv", path=ROOT / ".venv" / "bin") or "uv"
TEST_TOOLS = ("hypothesis", "psutil", "pytest", "pytest-timeout")
TESTS_EVERYWHERE = ("test_video*.py", "test_released_formats.py")
PACKAGED_FILES = """
from importlib.resources import files

for path in ("uniframe_interface/py.typed", "uniframe_data/py.typed", "uniframe_data/viewer/page/app.js"):
    package, _, name = path.partition("/")
    if not (files(package) / name).is_file():
        raise SystemExit(f"the wheel lacks {path}")
"""


@dataclass(frozen=True)
class Environment:
    """What a user has before they install uniframe, and what is tested once they have."""

    python: str
    from_conda: tuple[str, ...] = ()
    stack: tuple[str, ...] = ()  # Installing uniframe must change none of the packages that these bring.
    extras: str = ""  # These are installed after the main job has run without them.
    tests: tuple[str, ...] = ()
    has_lowest_versions: bool = False


ENVIRONMENTS = {
    "lerobot": Environment(
        "3.12",
        from_conda=("pytorch-cpu", "torchvision", "torchcodec"),
        stack=("lerobot[dataset]==0.7.1",),
        tests=("test_beside_lerobot.py",),
    ),
    # With the pins of Isaac Lab, which fit beside those of openpi.
    "openpi": Environment(
        "3.11",
        stack=("numpy<2", "jax==0.5.3", "ml-dtypes==0.4.1", "gymnasium==1.2.1", "pillow==11.3.0"),
        extras="jax,gymnasium",
        tests=("test_backends.py", "test_gymnasium.py"),
    ),
    "lowest": Environment(
        "3.11",
        extras="gymnasium,zarr,imagecodecs,hub,s3,view",
        tests=("test_gymnasium.py", "test_lerobot.py", "test_real_formats.py"),
        has_lowest_versions=True,
    ),
    "python3.13": Environment("3.13"),
    "newest": Environment("3.14", extras="gymnasium,zarr", tests=("test_lerobot.py", "test_real_formats.py")),
}


class CheckFailed(Exception):
    """A step failed. The message has its output."""


def run(*command: object, cwd: Path | None = None) -> str:
    words = list(map(str, command))
    variables = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    }
    done = subprocess.run(words, cwd=cwd, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise CheckFailed(f"{' '.join(words)}\n{done.stdout}{done.stderr}")
    return done.stdout


def lowest_versions() -> str:
    """Each floor of pyproject.toml as a pin. zarr is left to the tests, which write their data with a newer one."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for lines in project["optional-dependencies"].values() for line in lines]
    floors = [line for line in project["dependencies"] + extras if ">=" in line and not line.startswith("zarr")]
    return "\n".join(line.replace(">=", "==").replace("[data]", "") for line in floors)


def new_python(environment: Environment, prefix: Path) -> Path:
    if environment.python == "{}.{}".format(*sys.version_info) and not environment.from_conda:
        run(UV, "venv", "--python", sys.executable, prefix)
    else:
        packages = (f"python={environment.python}", *environment.from_conda)
        run("micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", *packages)
    return prefix / "bin" / "python"


def versions(python: Path) -> dict[str, str]:
    listed = json.loads(run(UV, "pip", "list", "--python", python, "--format", "json"))
    return {package["name"]: package["version"] for package in listed}


def check(name: str, scratch: Path, runs_all_tests: bool) -> str:
    environment = ENVIRONMENTS[name]
    began = time.monotonic()
    python = new_python(environment, scratch / name)
    install = [UV, "pip", "install", "--python", python]
    if environment.has_lowest_versions:
        (scratch / "lowest.txt").write_text(lowest_versions())
        install += ["--constraint", scratch / "lowest.txt"]
    if environment.stack:
        run(*install, *environment.stack)

    before = versions(python)
    wheel = next(scratch.glob("*.whl"))
    run(*install, wheel)
    run(python, "-c", PACKAGED_FILES, cwd=scratch)
    run(python.with_name("uniframe"), "demo", scratch / f"{name}-demo", cwd=scratch)
    run(python.with_name("uniframe"), "verify", scratch / f"{name}-demo", cwd=scratch)
    run(*install, f"{wheel}[{environment.extras}]", *TEST_TOOLS)
    after = versions(python)
    changed = sorted(package for package, version in before.items() if after.get(package) != version)
    if changed:
        raise CheckFailed(f"installing uniframe changed {changed}")

    clone = scratch / "clone"
    patterns = ("test_*.py",) if runs_all_tests else TESTS_EVERYWHERE + environment.tests
    found = {pattern: sorted((clone / "tests").rglob(pattern)) for pattern in patterns}
    unmatched = [pattern for pattern in patterns if not found[pattern]]
    if unmatched:
        raise CheckFailed(f"{unmatched} match no test file")
    files = [file for pattern in patterns for file in found[pattern]]
    options = ["-q", "-m", "not slow", "-p", "no:cacheprovider", "--basetemp", scratch / f"{name}-tests"]
    summary = run(python, "-m", "pytest", *options, *files, cwd=clone).splitlines()[-1]
    used = ", ".join(f"{package} {after[package]}" for package in ("av", "numpy", "pyarrow"))
    return f"{name} (Python {environment.python}, {used}): {summary}; {time.monotonic() - began:.0f} s in all"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"all by default: {', '.join(ENVIRONMENTS)}")
    parser.add_argument("--all-tests", action="store_true", help="run the whole suite in each environment")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        scratch = Path(folder)
        clone = scratch / "clone"
        run("git", "clone", ROOT, clone)
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", scratch, f"git+{clone.as_uri()}")
        for package in ("uniframe_data", "uniframe_interface"):  # So that the tests find only the installed ones.
            shutil.rmtree(clone / package)
        checks = {name: pool.submit(check, name, scratch, options.all_tests) for name in options.names or ENVIRONMENTS}
        failed = []
        for name, outcome in checks.items():
            try:
                print(outcome.result(), flush=True)
            except CheckFailed as error:
                print(f"{name}: {error}", flush=True)
                failed.append(name)
    if failed:
        sys.exit(f"failed in: {', '.join(failed)}")


if __name__ == "__main__":
    main()
